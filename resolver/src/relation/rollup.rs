//! Aggregates the rows of a `ROLLUP` or `CUBE` by all of its keys first, so that each grouping set repeats those
//! groups and not the rows.

use std::sync::Arc;

use arrow::datatypes::DataType as ArrowType;
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, ExprSchemable, cast, lit, when};
use headrace_functions::errors::OrError;
use headrace_plan::Result;

use crate::build::{Plan, Values, column};
use crate::resolver::Resolver;

/// Some aggregates, in three steps.
#[derive(Default)]
pub(super) struct Rollup {
    /// Over the rows.
    pub parts: Values,
    /// Over the repeated `parts`.
    pub totals: Values,
    /// Each aggregate, from the `totals`.
    pub results: Values,
}

impl Rollup {
    /// Returns `None` unless every aggregate follows from its results for parts of a group.
    pub fn of(resolver: &Resolver, aggregates: &Values, rows: &Plan) -> Result<Option<Self>> {
        let mut rollup = Self::default();
        for (id, expr) in aggregates {
            let Expr::AggregateFunction(call) = expr else { return Ok(None) };
            if call.params.distinct || !call.params.order_by.is_empty() || expr.is_volatile() {
                return Ok(None);
            }
            let data_type = expr.get_type(rows.schema()).or_error()?;
            let mut total = |part: Arc<AggregateUDF>, combiner: Arc<AggregateUDF>| {
                let (part_id, total_id) = (resolver.new_id("part"), resolver.new_id("total"));
                let part = AggregateFunction { func: part, params: call.params.clone() };
                rollup.totals.push((total_id.clone(), combiner.call(vec![column(&part_id)])));
                rollup.parts.push((part_id, Expr::AggregateFunction(part)));
                column(&total_id)
            };
            let result = if call.func == count_udaf() {
                // It is never NULL, which the plan's schema must say too.
                let count = total(count_udaf(), sum_udaf());
                when(count.clone().is_not_null(), count).otherwise(lit(0_i64)).or_error()?
            } else if call.func == avg_udaf() && data_type == ArrowType::Float64 {
                total(sum_udaf(), sum_udaf()) / cast(total(count_udaf(), sum_udaf()), data_type)
            } else if [sum_udaf(), min_udaf(), max_udaf()].contains(&call.func) {
                // A sum of decimal sums is wider.
                cast(total(Arc::clone(&call.func), Arc::clone(&call.func)), data_type)
            } else {
                return Ok(None);
            };
            rollup.results.push((id.clone(), result));
        }
        Ok(Some(rollup))
    }
}
