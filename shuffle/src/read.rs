//! The operator that feeds a task with an earlier stage's output.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::{TryStreamExt, stream};

use crate::{Location, TaskShuffle};

/// The metric that counts bytes from other executors.
pub const FETCHED_BYTES: &str = "fetched_bytes";

#[derive(Debug)]
pub struct ShuffleReadExec {
    pub(crate) partitions: Vec<Vec<Location>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ShuffleReadExec {
    pub fn new(partitions: Vec<Vec<Location>>, schema: SchemaRef, partitioning: Partitioning) -> Self {
        let columns = EquivalenceProperties::new(schema);
        let properties = PlanProperties::new(columns, partitioning, EmissionType::Incremental, Boundedness::Bounded);
        Self { partitions, properties: Arc::new(properties), metrics: ExecutionPlanMetricsSet::new() }
    }
}

impl DisplayAs for ShuffleReadExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for ShuffleReadExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let task = TaskShuffle::of(&context)?;
        let mut locations = self.partitions[partition].clone();
        locations.retain(|location| !task.superseded.contains(&location.attempt));
        // Each executor's share then takes one call.
        locations.sort_by(|a, b| (&a.executor, a.attempt).cmp(&(&b.executor, b.attempt)));

        let remote = locations.iter().filter(|location| location.executor != task.executor);
        let fetched = MetricBuilder::new(&self.metrics).counter(FETCHED_BYTES, partition);
        fetched.add(remote.map(|location| location.bytes as usize).sum());
        let rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        let batch_size = context.session_config().batch_size();
        let batches = task
            .fetcher
            .read(&locations, Some((&task.executor, &task.store)))
            .map_err(|lost| DataFusionError::External(Box::new(lost)))
            .inspect_ok(move |batch| rows.add(batch.num_rows()))
            .map_ok(move |batch| stream::iter(slices(batch, batch_size).map(Ok)))
            .try_flatten();
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema(), Box::pin(batches)))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let rows = self.partitions.iter().flatten().map(|location| location.rows as usize).sum();
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(rows))))
    }
}

/// A block of narrow rows holds more of them than operators work best with.
fn slices(batch: RecordBatch, size: usize) -> impl Iterator<Item = RecordBatch> {
    (0..batch.num_rows()).step_by(size).map(move |start| batch.slice(start, size.min(batch.num_rows() - start)))
}
