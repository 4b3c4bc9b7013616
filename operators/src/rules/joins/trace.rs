//! Follows a column down a plan, as far as rows can be dropped by it without changing any other row.

use std::sync::Arc;

use datafusion::common::{JoinSide, JoinType, NullEquality, Result};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion::physical_plan::union::UnionExec;

use super::Plan;
use crate::exec::BroadcastJoinExec;
use crate::join::{KeyFilter, KeySlot};
use crate::rules::estimate::column_of;

/// The column of a projection's or filter's input that `column` is.
pub(super) fn through_rows(plan: &Plan, column: usize) -> Option<usize> {
    // Which value a volatile function gives depends on the rows before.
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let is_steady = !projection.expr().iter().any(|each| is_volatile(&each.expr));
        return column_of(&projection.expr()[column].expr, &projection.input().schema()).filter(|_| is_steady);
    }
    let filter =
        plan.downcast_ref::<FilterExec>().filter(|it| plan.fetch().is_none() && !is_volatile(it.predicate()))?;
    Some(filter.projection().as_ref().map_or(column, |picked| picked[column]))
}

/// The side and column that a join's output `column` is, or is equal to. The right side is preferred.
pub(super) fn through_join(join: &HashJoinExec, column: usize) -> Option<(usize, usize)> {
    use JoinType::*;
    let (kind, left, right) = (*join.join_type(), join.left().schema(), join.right().schema());
    if join.null_aware || join.filter().is_some_and(|filter| is_volatile(filter.expression())) {
        return None;
    }
    let outputs = build_join_schema(&left, &right, &kind).1;
    let source = &outputs[join.projection.as_ref().map_or(column, |picked| picked[column])];
    match (source.side, kind) {
        (JoinSide::Right, Inner | Right | RightSemi | RightAnti | RightMark) => Some((1, source.index)),
        (JoinSide::Left, Inner) if join.null_equality() == NullEquality::NullEqualsNothing => {
            let mut keys = join.on().iter().filter(|(key, _)| column_of(key, &left) == Some(source.index));
            Some(keys.find_map(|(_, key)| column_of(key, &right)).map_or((0, source.index), |equal| (1, equal)))
        }
        (JoinSide::Left, Left | LeftSemi | LeftAnti | LeftMark) => Some((0, source.index)),
        _ => None,
    }
}

/// `plan` with a filter on the keys in `slot` given to the scans that `column` comes from with no exchange between, if any takes it.
pub fn with_key_filter(plan: &Plan, column: usize, slot: &Arc<KeySlot>) -> Result<Option<Plan>> {
    let mut children: Vec<Plan> = plan.children().into_iter().cloned().collect();
    let sources: Vec<(usize, usize)> = if let Some(join) = plan.downcast_ref::<BroadcastJoinExec>() {
        through_join(join.join.plan(), column).filter(|(side, _)| *side == 1).into_iter().collect()
    } else if plan.is::<UnionExec>() {
        (0..children.len()).map(|child| (child, column)).collect()
    } else if let Some(column) = through_rows(plan, column) {
        vec![(0, column)]
    } else {
        let field = plan.schema().field(column).clone();
        let (column, data_type) = (Arc::new(Column::new(field.name(), column)), field.data_type().clone());
        let filter: PhysicalExprRef = Arc::new(KeyFilter { column, data_type, slot: Arc::clone(slot) });
        return Ok(plan.with_new_state(Arc::new(filter)));
    };
    let mut is_taken = false;
    for (child, column) in sources {
        if let Some(filtered) = with_key_filter(&children[child], column, slot)? {
            (children[child], is_taken) = (filtered, true);
        }
    }
    is_taken.then(|| replace_children_if_necessary(Arc::clone(plan), children)).transpose()
}
