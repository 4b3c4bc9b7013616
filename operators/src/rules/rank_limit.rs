//! Finds the filter that keeps only each key's best rows, such as `row_number() = 1` or `rank() <= 3`.
//!
//! The filter stays in the plan, so the window below may drop any of the rows that would fail it.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, Literal};
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;

use crate::window::{RankLimit, ranking};

/// Only rows where this integer column is at most `most` are wanted.
#[derive(Debug, Clone, Copy)]
pub(super) struct RankBound {
    column: usize,
    most: i64,
}

pub(super) fn rank_bounds(predicate: &PhysicalExprRef) -> Vec<RankBound> {
    let bound = |column: &PhysicalExprRef, operator: Operator, limit: &PhysicalExprRef| {
        let limit = Some(limit.downcast_ref::<Literal>()?.value()).filter(|limit| limit.data_type().is_integer())?;
        let limit = i64::try_from(limit.cast_to(&DataType::Int64).ok()?).ok()?;
        let most = match operator {
            Operator::Eq | Operator::LtEq => limit,
            Operator::Lt => limit.saturating_sub(1),
            _ => return None,
        };
        Some(RankBound { column: source_column(column)?, most })
    };
    let comparisons = split_conjunction(predicate).into_iter().filter_map(|expr| expr.downcast_ref::<BinaryExpr>());
    let bounds = comparisons.filter_map(|comparison| {
        let (left, operator, right) = (comparison.left(), *comparison.op(), comparison.right());
        bound(left, operator, right).or_else(|| bound(right, operator.swap()?, left))
    });
    bounds.collect()
}

/// The column whose value an expression has, if that is a rank.
fn source_column(expr: &PhysicalExprRef) -> Option<usize> {
    match expr.downcast_ref::<CastExpr>() {
        Some(cast) => source_column(cast.expr()).filter(|_| cast.cast_type().is_integer()),
        None => expr.downcast_ref::<Column>().map(Column::index),
    }
}

/// The bounds on a projection's input. No other operator passes them down.
pub(super) fn below_projection(plan: &Arc<dyn ExecutionPlan>, bounds: &[RankBound]) -> Vec<RankBound> {
    let Some(projection) = plan.downcast_ref::<ProjectionExec>() else { return Vec::new() };
    let below =
        |bound: &RankBound| Some(RankBound { column: source_column(&projection.expr()[bound.column].expr)?, ..*bound });
    bounds.iter().filter_map(below).collect()
}

/// The tightest limit on a window, whose results follow its `inputs` columns.
pub(super) fn rank_limit(exprs: &[Arc<dyn WindowExpr>], inputs: usize, bounds: &[RankBound]) -> Option<RankLimit> {
    // Any other function may depend on the rows that would be dropped.
    let rankings = exprs.iter().map(|expr| ranking(expr.as_ref())).collect::<Option<Vec<_>>>()?;
    let limits = bounds.iter().filter_map(|bound| {
        Some(RankLimit { ranking: rankings[bound.column.checked_sub(inputs)?], most: bound.most.max(1) as usize })
    });
    limits.min_by_key(|limit| limit.most)
}
