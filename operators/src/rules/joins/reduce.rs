//! Drops the rows of a join's larger side that have no match, before they are aggregated or exchanged.
//!
//! ```text
//! join                    join
//!   small                   SharedExec: small
//!   aggregate      =>       aggregate
//!     scan                    broadcast semi join
//!                               keys of SharedExec
//!                               scan
//! ```
//!
//! The semi join is in the scan's own stage, so it hands the scan its keys as any broadcast join does.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{Column, cast};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::joins::{HashJoinExec, HashJoinExecBuilder, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::replace_children_if_necessary;

use super::trace::{through_join, through_rows};
use super::{Plan, fits, has_integer_key, is_broadcast};
use crate::exec::SharedExec;
use crate::rules::estimate::{Estimate, column_of};
use crate::rules::repeats::shared;

/// Fewer rows are exchanged sooner than a stage could be added.
const LEAST_ROWS: f64 = if cfg!(test) { 500.0 } else { 500_000.0 };
const MOST_PASSING: f64 = 0.4;

/// A column of the left side, and the one that must equal it.
type Key = (usize, usize);

pub(super) fn reduce(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let visit = |node: Plan| {
        let reduced = node.downcast_ref::<HashJoinExec>().map(|join| reduced_sides(join, config)).transpose()?;
        match reduced.flatten() {
            Some(sides) => replace_children_if_necessary(node, sides).map(Transformed::yes),
            None => Ok(Transformed::no(node)),
        }
    };
    plan.transform_down(visit).data()
}

fn reduced_sides(join: &HashJoinExec, config: &ConfigOptions) -> Result<Option<Vec<Plan>>> {
    use JoinType::*;
    let drops_unmatched = matches!(join.join_type(), Inner | Left | LeftSemi | LeftAnti | LeftMark | RightSemi);
    if !drops_unmatched || join.null_aware || join.null_equality() == NullEquality::NullEqualsNull {
        return Ok(None);
    }
    let (left, right) = (join.left().schema(), join.right().schema());
    let keys = join.on().iter().filter_map(|(a, b)| column_of(a, &left).zip(column_of(b, &right))).collect();
    let mut path = Vec::new();
    let (target, keys, is_beyond_exchange) = descend(join.right(), keys, &mut path);
    let is_half_done = target.downcast_ref::<AggregateExec>().is_some_and(|it| *it.mode() == AggregateMode::Partial);
    if keys.is_empty() || is_half_done || (is_broadcast(join) && !is_beyond_exchange) {
        return Ok(None);
    }
    let (small, large) = (Estimate::of(join.left()), Estimate::of(target));
    let passing = |&(a, b): &Key| small.columns[a].meet(large.columns[b]).matched[1];
    let Some(&best) = keys.iter().min_by(|a, b| passing(a).total_cmp(&passing(b))) else { return Ok(None) };
    if large.rows < LEAST_ROWS.max(2.0 * small.rows) || passing(&best) > MOST_PASSING || may_vary(join.left()) {
        return Ok(None);
    }
    let column =
        |plan: &Plan, index| Arc::new(Column::new(plan.schema().field(index).name(), index)) as PhysicalExprRef;
    let key = column(join.left(), best.0);
    if !fits(small.rows, small.columns[best.0].width, has_integer_key([&key].into_iter(), &left), config) {
        return Ok(None);
    }
    let mut uses = shared(join.left(), 2, config).into_iter();
    let (Some(whole), Some(again)) = (uses.next(), uses.next()) else { return Ok(None) };
    let only_key: Plan = Arc::new(ProjectionExec::try_new([(key, "key".to_owned())], again)?);
    let mut on = [column(&only_key, 0), column(target, best.1)];
    // Only integers are followed through a cast.
    if only_key.schema().field(0).data_type() != target.schema().field(best.1).data_type() {
        for (key, plan) in on.iter_mut().zip([&only_key, target]) {
            *key = cast(Arc::clone(key), &plan.schema(), DataType::Int64)?;
        }
    }
    let semi = HashJoinExecBuilder::new(only_key, Arc::clone(target), vec![on.into()], RightSemi);
    let mut reduced = semi.with_partition_mode(PartitionMode::CollectLeft).build_exec()?;
    for (parent, child) in path.into_iter().rev() {
        let mut children: Vec<Plan> = parent.children().into_iter().cloned().collect();
        children[child] = reduced;
        reduced = replace_children_if_necessary(Arc::clone(parent), children)?;
    }
    Ok(Some(vec![whole, reduced]))
}

/// Whether the plan could give other rows if a lost stage ran again, after its keys had been used.
fn may_vary(plan: &Plan) -> bool {
    let stop_at_volatile = &mut |expr: &PhysicalExprRef| {
        Ok(if is_volatile(expr) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    plan.fetch().is_some()
        || !matches!(plan.apply_expressions(stop_at_volatile), Ok(TreeNodeRecursion::Continue))
        || plan.children().into_iter().any(may_vary)
}

/// The lowest node that has any of the keys, those keys, and whether an exchange lies on the `path` to it.
fn descend<'a>(plan: &'a Plan, keys: Vec<Key>, path: &mut Vec<(&'a Plan, usize)>) -> (&'a Plan, Vec<Key>, bool) {
    let join = plan.downcast_ref::<HashJoinExec>();
    let aggregate = plan.downcast_ref::<AggregateExec>();
    let source = |column: usize| match (join, aggregate) {
        _ if plan.fetch().is_some() || plan.is::<SharedExec>() => None,
        (Some(join), _) => through_join(join, column),
        (_, Some(aggregate)) if aggregate.group_expr().is_single() && aggregate.limit_options().is_none() => {
            let arguments = aggregate.aggr_expr().iter().flat_map(|call| call.expressions());
            let is_steady = arguments.chain(aggregate.group_expr().input_exprs()).all(|expr| !is_volatile(&expr));
            let key = &aggregate.group_expr().expr().get(column).filter(|_| is_steady)?.0;
            column_of(key, &aggregate.input().schema()).map(|column| (0, column))
        }
        _ => through_rows(plan, column).map(|column| (0, column)),
    };
    let sources: Vec<_> = keys.iter().filter_map(|&(own, column)| Some((own, source(column)?))).collect();
    let Some(child) = sources.iter().map(|(_, (child, _))| *child).max() else { return (plan, keys, false) };
    let keys = sources.into_iter().filter(|(_, source)| source.0 == child).map(|(own, source)| (own, source.1));
    path.push((plan, child));
    let (target, keys, is_beyond) = descend(plan.children()[child], keys.collect(), path);
    (target, keys, is_beyond || aggregate.is_some() || join.is_some_and(|join| child == 0 || !is_broadcast(join)))
}
