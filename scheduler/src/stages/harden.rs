//! Rewrites the parts of an optimised plan that Ballista 55 would get wrong.

use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, replace_children_if_necessary};

use super::fence::Fence;

type Plan = Arc<dyn ExecutionPlan>;

pub fn harden(plan: Plan) -> Result<Plan> {
    visit(plan, false)
}

/// Ballista optimises a stage again if it ends in a hash exchange or a coalesce.
fn visit(node: Plan, is_reoptimised: bool) -> Result<Plan> {
    let below = is_reoptimised || node.is::<RepartitionExec>() || node.is::<CoalescePartitionsExec>();
    let mut inputs: Vec<Plan> =
        node.children().into_iter().map(|child| visit(Arc::clone(child), below)).collect::<Result<_>>()?;

    // The second optimisation does not know that a shuffle is sorted, and would drop the merge.
    if let Some(merge) = node.downcast_ref::<SortPreservingMergeExec>().filter(|_| is_reoptimised) {
        let gathered = Arc::new(CoalescePartitionsExec::new(inputs.remove(0)));
        return Ok(Arc::new(SortExec::new(merge.expr().clone(), gathered).with_fetch(merge.fetch())));
    }
    // A coalesce on a join's build side is dropped together with its limit.
    if let Some(rows) = node.fetch().filter(|_| node.is::<CoalescePartitionsExec>()) {
        return Ok(Arc::new(GlobalLimitExec::new(
            Arc::new(CoalescePartitionsExec::new(inputs.remove(0))),
            0,
            Some(rows),
        )));
    }
    // Cutting a memory source down to a task's partitions drops its limit.
    if let Some(rows) = node.fetch().filter(|_| node.is::<DataSourceExec>()) {
        let whole = node.with_fetch(None).ok_or_else(|| internal_datafusion_err!("a source kept its limit"))?;
        return Ok(Arc::new(LocalLimitExec::new(whole, rows)));
    }

    let hash_join = node.downcast_ref::<HashJoinExec>();
    if hash_join.is_some_and(|join| *join.partition_mode() == PartitionMode::CollectLeft) {
        inputs[0] = broadcast(Arc::clone(&inputs[0]));
    }
    // Swapping a join's sides by their measured sizes is welcome, unless the probe side's order is relied on.
    let is_join = hash_join.is_some() || node.is::<NestedLoopJoinExec>() || node.is::<CrossJoinExec>();
    if is_join && node.output_ordering().is_some() {
        inputs[1] = Fence::Opaque.around(Arc::clone(&inputs[1]));
    }
    // A count would be answered from statistics that include superseded outputs.
    if node.downcast_ref::<AggregateExec>().is_some_and(|aggregate| aggregate.group_expr().is_empty()) {
        inputs[0] = Fence::Opaque.around(Arc::clone(&inputs[0]));
    }
    replace_children_if_necessary(node, inputs)
}

/// Ballista looks for the build side's coalesce directly under the join.
fn broadcast(build: Plan) -> Plan {
    match build.downcast_ref::<CoalescePartitionsExec>() {
        Some(gather) => Arc::new(CoalescePartitionsExec::new(Fence::Broadcast.around(Arc::clone(gather.input())))),
        None => Fence::Broadcast.around(build),
    }
}
