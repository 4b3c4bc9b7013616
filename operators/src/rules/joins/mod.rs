//! Orders joins, and chooses each one's build side and whether that is broadcast. It replaces DataFusion's
//! `JoinSelection`.
//!
//! `graph` takes a tree of inner, semi and anti joins apart, `order` finds the cheapest way to put it together, and
//! `assemble` does so. `reduce` then has the keys of a join's smaller side filter its larger one early.

mod assemble;
mod graph;
mod order;
mod reduce;
mod trace;

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::projection::{ProjectionExec, try_embed_projection};
pub(super) use graph::with_columns;
pub(super) use trace::with_key_filter;

use self::graph::Graph;
use super::estimate::Estimate;
use crate::join::can_broadcast;

/// A hash table of more keys than this misses the cache so often that scattering both sides is quicker.
const MOST_HASHED_ROWS: f64 = 1e6;
/// A side with fewer rows is broadcast even to a smaller one, if the join's type allows nothing else.
const FEW_ROWS: f64 = 1e5;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(super) struct Joins;

impl PhysicalOptimizerRule for Joins {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        reduce::reduce(ordered(plan, config)?, config)
    }

    fn name(&self) -> &str {
        "joins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn ordered(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    if let Some(mut graph) = Graph::of(&plan)? {
        graph.prepare(|input| ordered(input, config))?;
        if let Some(tree) = order::cheapest(&graph, config) {
            return assemble::assemble(&graph, &tree, &plan.schema(), config);
        }
    }
    with_sides(plan.map_children(|child| ordered(child, config).map(Transformed::yes)).data()?, config)
}

/// A join with the side that it should hold on its left. Any other node stays as it is.
fn with_sides(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let sides = || [0, 1].map(|side| Estimate::of(plan.children()[side]));
    let is_left_larger =
        |[left, right]: &[Estimate; 2]| weight(left.rows, left.width()) > weight(right.rows, right.width());
    if let Some(join) = plan.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware) {
        let (sides, kind) = (sides(), *join.join_type());
        let has_integer_key = has_integer_key(join.on().iter().map(|(key, _)| key), &join.left().schema());
        let suits = |side: usize| {
            let (held, other) = (&sides[side], &sides[1 - side]);
            can_broadcast(if side == 0 { kind } else { kind.swap() })
                && fits(held.rows, held.width(), has_integer_key, config)
                && held.rows <= FEW_ROWS.max(2.0 * other.rows)
        };
        let smaller = usize::from(is_left_larger(&sides));
        let (side, mode) = match [smaller, 1 - smaller].into_iter().find(|&side| suits(side)) {
            Some(side) => (side, PartitionMode::CollectLeft),
            None => (smaller, PartitionMode::Partitioned),
        };
        return if side == 0 { join.builder().with_partition_mode(mode).build_exec() } else { join.swap_inputs(mode) };
    }
    if let Some(join) = plan.downcast_ref::<CrossJoinExec>() {
        // If written rows are all filtered out, Spark never runs a scalar subquery over them. Nor does a cross join
        // that holds them run its other side.
        let sides = sides();
        let swaps = match [join.left(), join.right()].map(is_written) {
            [false, true] if sides[0].rows <= 1.0 => true,
            [true, false] if sides[1].rows <= 1.0 => false,
            _ => is_left_larger(&sides),
        };
        return if swaps { join.swap_inputs() } else { Ok(plan) };
    }
    match plan.downcast_ref::<NestedLoopJoinExec>() {
        Some(join) if join.join_type().supports_swap() && is_left_larger(&sides()) => join.swap_inputs(),
        _ => Ok(plan),
    }
}

/// Whether the rows are among those that the plan itself carries, as of `VALUES`.
fn is_written(plan: &Plan) -> bool {
    let is_row_by_row = plan.is::<ProjectionExec>() || plan.is::<FilterExec>();
    plan.is::<DataSourceExec>() || (is_row_by_row && is_written(plan.children()[0]))
}

/// About the nanoseconds that it takes to hold some rows for a join.
fn weight(rows: f64, width: f64) -> f64 {
    rows * (20.0 + width / 2.0)
}

fn has_integer_key<'a>(mut keys: impl ExactSizeIterator<Item = &'a PhysicalExprRef>, input: &Schema) -> bool {
    keys.len() == 1 && keys.all(|key| key.data_type(input).is_ok_and(|key| key.is_integer()))
}

/// Whether a side is small enough to broadcast.
fn fits(rows: f64, width: f64, has_integer_key: bool, config: &ConfigOptions) -> bool {
    rows * width < config.optimizer.hash_join_single_partition_threshold as f64
        && (has_integer_key || rows <= MOST_HASHED_ROWS)
}

pub(super) fn is_broadcast(join: &HashJoinExec) -> bool {
    *join.partition_mode() == PartitionMode::CollectLeft && can_broadcast(*join.join_type())
}

/// For a projection of a join, the same with a join that makes only the columns that are used.
pub(super) fn narrowed_join(plan: &Plan) -> Result<Option<Plan>> {
    let Some(projection) = plan.downcast_ref::<ProjectionExec>() else { return Ok(None) };
    match projection.input().downcast_ref::<HashJoinExec>() {
        Some(join) if !join.contains_projection() => try_embed_projection(projection, join),
        _ => Ok(None),
    }
}
