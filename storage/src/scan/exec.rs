//! The scan operator, and its encoding.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_datafusion_err, internal_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalExprRef};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::TryStreamExt;
use headrace_functions::errors::to_datafusion;
use headrace_functions::types::to_arrow_schema;
use itertools::Itertools;

use super::{ScanSpec, stream};

/// Begins an encoded scan. The number is the encoding's version.
const TAG: &[u8] = b"FileScan3";

/// Reads the splits that the rows of its one child describe, partition for partition.
#[derive(Debug, Clone)]
pub struct FileScanExec {
    spec: Arc<ScanSpec>,
    splits: Arc<dyn ExecutionPlan>,
    /// Estimates for the whole scan, however few of its partitions a task is left with.
    statistics: Statistics,
    /// What joins ask of an output column, which each reads as its column 0. They are not encoded: a join that is
    /// decoded gives them again.
    key_filters: Vec<(usize, PhysicalExprRef)>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl FileScanExec {
    pub(super) fn new(spec: Arc<ScanSpec>, splits: Arc<dyn ExecutionPlan>, statistics: Statistics) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(spec.schema()),
            Partitioning::UnknownPartitioning(splits.properties().output_partitioning().partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let properties = Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative));
        Self { spec, splits, statistics, key_filters: Vec::new(), properties, metrics: ExecutionPlanMetricsSet::new() }
    }

    /// About how many rows the whole scan has to go through.
    pub fn unfiltered_rows(&self) -> u64 {
        self.spec.all_rows
    }
}

impl ScanSpec {
    pub(super) fn schema(&self) -> arrow::datatypes::SchemaRef {
        to_arrow_schema(&self.outputs.iter().map(|(field, _)| field.clone()).collect_vec())
    }
}

impl DisplayAs for FileScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Two scans of the same splits give the same rows if this is the same.
        if format == DisplayFormatType::Verbose {
            return write!(f, "FileScanExec: {}", serde_json::to_string(&self.spec).map_err(|_| fmt::Error)?);
        }
        let columns = self.spec.outputs.iter().map(|(field, _)| &field.name).format(", ");
        write!(f, "FileScanExec: {}, columns=[{columns}]", self.spec.summary)?;
        if !self.key_filters.is_empty() {
            let keys = self.key_filters.iter().map(|(column, _)| &self.spec.outputs[*column].0.name).format(", ");
            write!(f, ", join_filters=[{keys}]")?;
        }
        self.spec.limit.map_or(Ok(()), |limit| write!(f, ", limit={limit}"))
    }
}

impl ExecutionPlan for FileScanExec {
    fn name(&self) -> &str {
        "FileScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.splits]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let [splits] = children.as_slice() else { return internal_err!("A scan has one child.") };
        let scan = Self::new(Arc::clone(&self.spec), Arc::clone(splits), self.statistics.clone());
        Ok(Arc::new(Self { key_filters: self.key_filters.clone(), ..scan }))
    }

    /// Takes a join's filter: a `PhysicalExprRef` whose one child is a column. The scan may ignore it.
    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<Arc<dyn ExecutionPlan>> {
        let filter = state.downcast_ref::<PhysicalExprRef>().filter(|_| self.spec.limit.is_none())?;
        let column = filter.children().first()?.downcast_ref::<Column>()?.index();
        let alone = Arc::new(Column::new(&self.spec.outputs[column].0.name, 0));
        let mut scan = self.clone();
        scan.key_filters.push((column, Arc::clone(filter).with_new_children(vec![alone]).ok()?));
        Some(Arc::new(scan))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let splits = self.splits.execute(partition, Arc::clone(&context))?;
        let metrics = stream::Metrics::new(&self.metrics, partition);
        let batches = stream::read(&self.spec, &self.key_filters, splits, &context, metrics).map_err(to_datafusion)?;
        let batches = RecordBatchStreamAdapter::new(self.schema(), batches.map_err(to_datafusion));
        // Empty batches count towards yielding, so that a scan in which nothing passes can be stopped.
        let batches = make_cooperative(Box::pin(batches)).try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let shares = args.partition().map_or(1, |_| self.properties.output_partitioning().partition_count().max(1));
        let mut statistics = self.statistics.clone();
        statistics.num_rows = statistics.num_rows.map(|rows| rows.div_ceil(shares));
        statistics.total_byte_size = statistics.total_byte_size.map(|bytes| bytes.div_ceil(shares));
        Ok(Arc::new(statistics))
    }
}

/// Encodes [`FileScanExec`], and fails on any other node.
#[derive(Debug, Default)]
pub struct ScanCodec;

impl PhysicalExtensionCodec for ScanCodec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        buf: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(scan) = node.downcast_ref::<FileScanExec>() else {
            return internal_err!("{} is not a scan.", node.name());
        };
        let Statistics { num_rows, total_byte_size, .. } = &scan.statistics;
        buf.extend_from_slice(TAG);
        serde_json::to_writer(buf, &(&scan.spec, num_rows.get_value(), total_byte_size.get_value()))
            .map_err(|error| internal_datafusion_err!("{error}"))
    }

    fn try_decode(
        &self,
        buf: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (Some(json), [splits]) = (buf.strip_prefix(TAG), inputs) else {
            return internal_err!("The node is not a scan.");
        };
        let (spec, rows, bytes): (Arc<ScanSpec>, Option<usize>, Option<usize>) =
            serde_json::from_slice(json).map_err(|error| internal_datafusion_err!("{error}"))?;
        let estimate = |value: Option<usize>| value.map_or(Precision::Absent, Precision::Inexact);
        let statistics =
            Statistics::new_unknown(&spec.schema()).with_num_rows(estimate(rows)).with_total_byte_size(estimate(bytes));
        Ok(Arc::new(FileScanExec::new(spec, Arc::clone(splits), statistics)))
    }
}
