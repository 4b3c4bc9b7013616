//! Tells random functions which partition they are drawing for.
//!
//! As in Spark, each partition has a sequence of its own, so a seed gives a row the same value whichever partition
//! runs first, and when a task runs again. DataFusion does not tell a function its partition, so a node above it does.

use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, Statistics, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::{StreamExt, stream};
use headrace_functions::random::{draws, in_partition};

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(crate) struct SeedPartitions;

fn has_random_values(node: &Plan) -> bool {
    match node.downcast_ref::<ProjectionExec>() {
        Some(projection) => projection.expr().iter().any(|each| draws(&each.expr)),
        None => node.downcast_ref::<FilterExec>().is_some_and(|filter| draws(filter.predicate())),
    }
}

impl PhysicalOptimizerRule for SeedPartitions {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        if !plan.exists(|node| Ok(node.output_partitioning().partition_count() > 1 && has_random_values(node)))? {
            return Ok(plan);
        }
        // A node of one partition needs it too, since it may be polled from inside another's.
        let wrap = |node: Plan| match has_random_values(&node) {
            true => Ok(Transformed::yes(Arc::new(SeededExec(node)) as Plan)),
            false => Ok(Transformed::no(node)),
        };
        plan.transform_up(wrap).data()
    }

    fn name(&self) -> &str {
        "seed_partitions"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct SeededExec(Plan);

/// Whether each task of the stage must have one partition, since a task knows only the number of its first.
pub fn is_seeded(stage: &Plan) -> bool {
    stage.exists(|node| Ok(node.is::<SeededExec>())).unwrap_or(true)
}

impl DisplayAs for SeededExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for SeededExec {
    fn name(&self) -> &str {
        "SeededExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self(children.swap_remove(0))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut input = self.0.execute(partition, context)?;
        let batches = stream::poll_fn(move |waker| in_partition(partition as u32, || input.poll_next_unpin(waker)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(Arc::clone(&inputs[0]))
    }
}

#[derive(Debug)]
pub(crate) struct SeededCodec;

impl PhysicalExtensionCodec for SeededCodec {
    fn try_encode(&self, node: Plan, _: &mut Vec<u8>, _: &dyn PhysicalProtoConverterExtension) -> Result<()> {
        if node.is::<SeededExec>() { Ok(()) } else { internal_err!("{} draws no random values.", node.name()) }
    }

    fn try_decode(
        &self,
        _: &[u8],
        inputs: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let [input] = inputs else { return internal_err!("SeededExec has one child.") };
        Ok(Arc::new(SeededExec(Arc::clone(input))))
    }
}
