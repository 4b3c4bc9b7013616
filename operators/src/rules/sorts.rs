//! Spreads over all cores what DataFusion does in one task: a sort of many rows, or a window without `PARTITION BY`.
//!
//! ```text
//! SortPreservingMergeExec        SortPreservingMergeExec   (left out where nothing needs one stream)
//!   SortExec                =>     FinishExec: sort
//!                                    ScatterExec: sort
//!                                      FinishExec: ranges
//!                                        ScatterExec: ranges
//! ```
//!
//! A sort under a `LIMIT` keeps only its first rows, and is left alone.

use std::slice::from_ref;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, Statistics};
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, replace_children_if_necessary};

use super::bucketing::{Bucketing, statistics, window_exprs};
use crate::Mode;
use crate::exec::{FinishExec, ScatterExec};
use crate::operation::{Operation, Role};
use crate::sort::Sort;
use crate::window::{Totals, Window};

/// Fewer are sorted sooner than two exchanges would take.
const LEAST_ROWS: usize = if cfg!(test) { 1000 } else { 1_000_000 };
const LEAST_BYTES: usize = 64 << 20;

type Plan = Arc<dyn ExecutionPlan>;
/// How many partitions to finish some rows in.
type Partitions<'a> = &'a dyn Fn(&Plan) -> usize;

#[derive(Debug)]
pub(super) struct Sorts(pub Mode);

impl PhysicalOptimizerRule for Sorts {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let partitions =
            &|rows: &Plan| Bucketing(self.0).partitions(from_ref(rows), config.execution.target_partitions);
        let spread = |plan: Plan| {
            let replacement = match window_exprs(&plan) {
                Some(exprs) => window(&plan, exprs, partitions)?,
                None => sort(&plan, partitions)?,
            };
            Ok(replacement.map_or_else(|| Transformed::no(plan), Transformed::yes))
        };
        let feed_scatters = |plan: Plan| {
            if !plan.is::<ScatterExec>() {
                return Ok(Transformed::no(plan));
            }
            plan.map_children(|input| keep_partitions(input).map(Transformed::yes))
        };
        plan.transform_down_up(spread, feed_scatters).data()
    }

    fn name(&self) -> &str {
        "sorts"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// The same rows, left in the partitions that sorted them. Read one after the other, those are in order.
pub fn keep_partitions(plan: Plan) -> Result<Plan> {
    let is_spread = |finish: &FinishExec| matches!(finish.operation.role(), Role::Sort | Role::Totals);
    let kept = beneath_rows(&plan, &|merge| {
        if !is_merge(merge) {
            return Ok(None);
        }
        beneath_rows(merge.children()[0], &|node| {
            Ok(node.downcast_ref::<FinishExec>().is_some_and(is_spread).then(|| Arc::clone(node)))
        })
    })?;
    Ok(kept.unwrap_or(plan))
}

fn is_merge(plan: &Plan) -> bool {
    plan.fetch().is_none() && (plan.is::<SortPreservingMergeExec>() || plan.is::<CoalescePartitionsExec>())
}

/// The plan with a replacement for its first node that does not work row by row, if `replace` has one.
fn beneath_rows(plan: &Plan, replace: &dyn Fn(&Plan) -> Result<Option<Plan>>) -> Result<Option<Plan>> {
    if plan.fetch().is_some() || !(plan.is::<ProjectionExec>() || plan.is::<FilterExec>()) {
        return replace(plan);
    }
    let input = beneath_rows(plan.children()[0], replace)?;
    input.map(|input| replace_children_if_necessary(Arc::clone(plan), vec![input])).transpose()
}

fn without_merge(plan: &Plan) -> &Plan {
    if is_merge(plan) { plan.children()[0] } else { plan }
}

fn is_large(plan: &Plan) -> bool {
    let Ok(all) = statistics(plan) else { return false };
    let has_many_rows = all.num_rows.get_value().map(|&rows| rows >= LEAST_ROWS);
    has_many_rows.unwrap_or(plan.output_partitioning().partition_count() > 1)
        || all.total_byte_size.get_value().is_some_and(|&bytes| bytes >= LEAST_BYTES)
}

/// The node as a sort that keeps all of many rows, and where those come from.
fn large_sort(plan: &Plan) -> Option<(&SortExec, &Plan)> {
    let sort = plan.downcast_ref::<SortExec>().filter(|sort| sort.fetch().is_none())?;
    Some((sort, without_merge(sort.input()))).filter(|(_, rows)| is_large(rows))
}

fn bucketed(rows: &Plan, operation: Arc<dyn Operation>, partitions: usize, replaced: &Plan) -> Result<Plan> {
    FinishExec::over(vec![Arc::clone(rows)], operation, partitions, statistics(replaced)?)
}

fn sorted(rows: &Plan, sort: Sort, partitions: usize, replaced: &Plan) -> Result<Plan> {
    let unknown = Arc::new(Statistics::new_unknown(&sort.ranges.schema()));
    let ranged = FinishExec::over(vec![Arc::clone(rows)], Arc::clone(&sort.ranges) as _, partitions, unknown)?;
    let partitions = if sort.sequential_window().is_some() { 1 } else { partitions };
    bucketed(&ranged, Arc::new(sort), partitions, replaced)
}

/// One stream of all partitions, in their order if they have one.
fn merged(plan: Plan) -> Plan {
    match plan.output_ordering().cloned() {
        _ if plan.output_partitioning().partition_count() == 1 => plan,
        Some(ordering) => Arc::new(SortPreservingMergeExec::new(ordering, plan)),
        None => Arc::new(CoalescePartitionsExec::new(plan)),
    }
}

fn sort(plan: &Plan, partitions: Partitions) -> Result<Option<Plan>> {
    let ours = |node: &Plan| {
        let Some((sort, rows)) = large_sort(node) else { return Ok(None) };
        Sort::new(sort.expr().clone(), rows.schema())?
            .map(|sort| sorted(rows, sort, partitions(rows), node))
            .transpose()
    };
    if is_merge(plan) && plan.is::<SortPreservingMergeExec>() {
        let input = beneath_rows(plan.children()[0], &ours)?;
        return input.map(|input| replace_children_if_necessary(Arc::clone(plan), vec![input])).transpose();
    }
    // A sort of several partitions with no merge above it must keep them apart.
    Ok(if plan.output_partitioning().partition_count() == 1 { ours(plan)?.map(merged) } else { None })
}

fn window(plan: &Plan, exprs: &[Arc<dyn WindowExpr>], partitions: Partitions) -> Result<Option<Plan>> {
    let (input, order) = (plan.children()[0], exprs[0].order_by());
    // Whatever order the input has, nodes above may rely on it.
    let has_own_order = input.output_ordering().map_or(order.is_empty(), |given| **given == *order);
    if !has_own_order || exprs.iter().any(|expr| !expr.partition_by().is_empty()) {
        return Ok(None);
    }
    let unsorted = |node: &Plan| Ok(large_sort(node).map(|(_, rows)| Arc::clone(rows)));
    let rows = beneath_rows(input, &|node| match without_merge(node) {
        rows if order.is_empty() => Ok(is_large(rows).then(|| Arc::clone(rows))),
        sorted => beneath_rows(sorted, &unsorted),
    })?;
    let Some(rows) = rows else { return Ok(None) };
    let replacement = if let Some(sort) = Sort::windowed(exprs, rows.schema())? {
        sorted(&rows, sort, partitions(&rows), plan)?
    } else if let Some(totals) = Totals::new(exprs, rows.schema())? {
        bucketed(&rows, Arc::new(totals), partitions(&rows), plan)?
    } else if let Some(window) = Window::new(exprs, rows.schema(), None)?.filter(|_| order.is_empty()) {
        // DataFusion would hold all rows in memory. As one key, they spill.
        bucketed(&rows, Arc::new(window), 1, plan)?
    } else {
        return Ok(None);
    };
    Ok((replacement.schema() == plan.schema()).then(|| merged(replacement)))
}
