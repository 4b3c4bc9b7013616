//! Gathers partitions one after another, as Spark does.
//!
//! Nothing promises it, but programs rely on a union's first input coming first, and on `head` giving a file's first
//! rows. DataFusion takes whichever partition is ready.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, replace_children_if_necessary};
use headrace_functions::errors::OrError;
use headrace_plan::Result;

type Plan = Arc<dyn ExecutionPlan>;

fn has<T: ExecutionPlan>(plan: &Plan) -> bool {
    plan.exists(|node| Ok(node.is::<T>())).unwrap_or(false)
}

pub fn has_union(plan: &Plan) -> bool {
    has::<UnionExec>(plan)
}

/// One partition. The rows of an exchange have no order to keep.
pub fn gathered(plan: Plan) -> Plan {
    let constant = LexOrdering::new([PhysicalSortExpr::new_default(lit(0))]);
    match constant.filter(|_| has_union(&plan) || !has::<RepartitionExec>(&plan)) {
        _ if plan.output_partitioning().partition_count() == 1 => plan,
        // Every row ties, and a tie goes to the first partition.
        Some(constant) => Arc::new(SortPreservingMergeExec::new(constant, plan).with_round_robin_repartition(false)),
        None => Arc::new(CoalescePartitionsExec::new(plan)),
    }
}

/// A limit at the top of `plan` takes the first rows.
pub fn with_ordered_limit(plan: Plan) -> Result<Plan> {
    if let Some(gather) = plan.downcast_ref::<CoalescePartitionsExec>() {
        return Ok(Arc::new(GlobalLimitExec::new(gathered(Arc::clone(gather.input())), 0, plan.fetch())));
    }
    if !plan.is::<ProjectionExec>() && !plan.is::<GlobalLimitExec>() {
        return Ok(plan);
    }
    let inputs =
        plan.children().into_iter().map(|input| with_ordered_limit(Arc::clone(input))).collect::<Result<_>>()?;
    replace_children_if_necessary(plan, inputs).or_error()
}
