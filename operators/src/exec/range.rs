//! The plan node of `range()`.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt64Array};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, UInt64Type};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::{TryStreamExt, stream};

type Plan = Arc<dyn ExecutionPlan>;

/// Counts up or down. Its child has a row for each partition: the first number, and how many there are.
#[derive(Debug)]
pub(crate) struct RangeExec {
    shares: Plan,
    pub step: i64,
    /// In each partition, about.
    pub rows_each: u64,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl RangeExec {
    pub fn in_shares(field: &Field, start: i64, step: i64, rows: u64, partitions: u64) -> Result<Self> {
        let schema = Arc::new(Schema::new(vec![field.clone(), Field::new("rows", DataType::UInt64, false)]));
        let rows_each = rows.div_ceil(partitions);
        let share = |partition: u64| {
            let before = partition.saturating_mul(rows_each).min(rows);
            let first: ArrayRef = Arc::new(Int64Array::from(vec![nth(start, step, before)]));
            let count = Arc::new(UInt64Array::from(vec![rows_each.min(rows - before)]));
            Ok(vec![RecordBatch::try_new(Arc::clone(&schema), vec![first, count])?])
        };
        let shares = (0..partitions).map(share).collect::<Result<Vec<_>>>()?;
        Self::new(MemorySourceConfig::try_new_exec(&shares, schema, None)?, step, rows_each)
    }

    pub fn new(shares: Plan, step: i64, rows_each: u64) -> Result<Self> {
        let schema = Arc::new(shares.schema().project(&[0])?);
        let column = Arc::new(Column::new(schema.field(0).name(), 0));
        let order = PhysicalSortExpr::new(column, SortOptions { descending: step < 0, nulls_first: step > 0 });
        let properties = PlanProperties::new(
            EquivalenceProperties::new_with_orderings(schema, [[order]]),
            Partitioning::UnknownPartitioning(shares.output_partitioning().partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let properties = Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative));
        Ok(Self { shares, step, rows_each, properties, metrics: ExecutionPlanMetricsSet::new() })
    }
}

/// Every number of the range fits, though the product may not.
fn nth(start: i64, step: i64, position: u64) -> i64 {
    start.wrapping_add(step.wrapping_mul(position as i64))
}

impl DisplayAs for RangeExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "RangeExec: step={}, rows in each partition={}", self.step, self.rows_each)
    }
}

impl ExecutionPlan for RangeExec {
    fn name(&self) -> &str {
        "RangeExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.shares]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(children.swap_remove(0), self.step, self.rows_each)?))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (step, size, schema) = (self.step, context.session_config().batch_size() as u64, self.schema());
        let numbers = self.shares.execute(partition, context)?.map_ok(move |share| {
            let start = share.column(0).as_primitive::<Int64Type>().value(0);
            let (rows, schema) = (share.column(1).as_primitive::<UInt64Type>().value(0), Arc::clone(&schema));
            stream::iter((0..rows).step_by(size as usize).map(move |before| {
                let (first, count) = (nth(start, step, before), size.min(rows - before));
                let numbers = Int64Array::from((0..count).map(|row| nth(first, step, row)).collect::<Vec<_>>());
                RecordBatch::try_new(Arc::clone(&schema), vec![Arc::new(numbers)]).map_err(DataFusionError::from)
            }))
        });
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let batches = numbers.try_flatten().inspect_ok(move |batch| metrics.record_output(batch.num_rows()));
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let partitions = args.partition().map_or(self.properties.partitioning.partition_count(), |_| 1);
        // DataFusion's estimates multiply these.
        let rows = (self.rows_each as usize).saturating_mul(partitions).min(1 << 48);
        let statistics = Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(rows));
        Ok(Arc::new(statistics.with_total_byte_size(Precision::Inexact(rows * size_of::<i64>()))))
    }
}
