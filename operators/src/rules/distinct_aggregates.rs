//! Turns DISTINCT aggregates into two plain groupings, which are bucketed and spill, instead of a set per group.
//!
//! ```text
//! Aggregate [k]: count(DISTINCT a), sum(DISTINCT b), max(c)
//!   =>
//! Aggregate [k]: count(a) FILTER (copy = 0), sum(b) FILTER (copy = 1), max(m)
//!   Aggregate [k, copy, a if copy = 0, b if copy = 1]: max(c) FILTER (copy = 0) AS m
//!     CrossJoin: VALUES (0), (1) AS copy
//! ```
//!
//! Each different DISTINCT argument gets its own copy of the rows. So do the other aggregates together, unless
//! their results can be combined. One copy needs no join.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, DFSchema, Result};
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::functions_nested::expr_fn::array_element;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Aggregate, AggregateUDF, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, lit, when,
};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use itertools::Itertools;

#[derive(Debug)]
pub(super) struct DistinctAggregates;

impl OptimizerRule for DistinctAggregates {
    fn name(&self) -> &str {
        "distinct_aggregates"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Aggregate(aggregate) = &plan else { return Ok(Transformed::no(plan)) };
        Ok(match calls(aggregate) {
            Some(calls) => Transformed::yes(Rewrite::new(aggregate, &calls, config).plan(&calls)?),
            None => Transformed::no(plan),
        })
    }
}

/// The aggregate's calls, if this rule applies to it.
fn calls(aggregate: &Aggregate) -> Option<Vec<&AggregateFunction>> {
    fn call(expr: &Expr) -> Option<&AggregateFunction> {
        match expr {
            Expr::Alias(alias) => call(&alias.expr),
            Expr::AggregateFunction(call) => Some(call).filter(|call| call.params.order_by.is_empty()),
            _ => None,
        }
    }
    let calls = aggregate.aggr_expr.iter().map(call).collect::<Option<Vec<_>>>()?;
    let is_flat = |expr: &Expr| expr.get_type(aggregate.input.schema()).is_ok_and(|data_type| !data_type.is_nested());
    let fits = |call: &&AggregateFunction| match call.params.distinct {
        true => {
            call.params.args.iter().all(is_flat) && !call.params.args.iter().all(|arg| matches!(arg, Expr::Literal(..)))
        }
        // With no keys and no rows, the inner grouping has no result to pass on, and NULL must be the right one.
        false => {
            combiner(call).is_some()
                || (call.func.is_nullable() && (!aggregate.group_expr.is_empty() || call.func.name() == "avg"))
        }
    };
    let has_sets = aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_)));
    (calls.iter().any(|call| call.params.distinct) && calls.iter().all(fits) && !has_sets).then_some(calls)
}

/// The function that combines this one's results for parts of a group.
fn combiner(call: &AggregateFunction) -> Option<Arc<AggregateUDF>> {
    if call.func == count_udaf() {
        return Some(sum_udaf());
    }
    [sum_udaf(), min_udaf(), max_udaf()].into_iter().find(|function| *function == call.func)
}

struct Rewrite<'a> {
    aggregate: &'a Aggregate,
    config: &'a dyn OptimizerConfig,
    /// The arguments and filter of each copy that removes duplicates.
    arguments: Vec<(&'a [Expr], Option<&'a Expr>)>,
    copies: usize,
    copy: Column,
    inner_keys: Vec<Expr>,
    inner_calls: Vec<Expr>,
}

impl<'a> Rewrite<'a> {
    fn new(aggregate: &'a Aggregate, calls: &[&'a AggregateFunction], config: &'a dyn OptimizerConfig) -> Self {
        let distinct = calls.iter().filter(|call| call.params.distinct);
        let arguments: Vec<_> =
            distinct.map(|call| (&call.params.args[..], call.params.filter.as_deref())).unique().collect();
        let needs_own_copy = calls.iter().any(|call| !call.params.distinct && combiner(call).is_none());
        let copies = arguments.len() + usize::from(needs_own_copy);
        let copy = Column::from_name(config.alias_generator().next("__copy"));
        Self { aggregate, config, arguments, copies, copy, inner_keys: Vec::new(), inner_calls: Vec::new() }
    }

    fn is_copy(&self, copy: usize) -> Option<Expr> {
        (self.copies > 1).then(|| Expr::Column(self.copy.clone()).eq(lit(copy as i32)))
    }

    /// Names an expression. Returns it, and the column by which the next node reads it.
    fn named(&self, expr: Expr) -> (Expr, Expr) {
        let name = self.config.alias_generator().next("__distinct");
        (expr.unalias().alias(&name), Expr::Column(Column::from_name(name)))
    }

    /// Adds a key to the inner grouping, unless it has it, and returns its column.
    fn key(&mut self, expr: Expr) -> Expr {
        let known = self.inner_keys.iter().find_map(|key| match key {
            Expr::Alias(alias) if *alias.expr == expr => Some(Expr::Column(Column::from_name(&alias.name))),
            _ => None,
        });
        known.unwrap_or_else(|| {
            let (key, column) = self.named(expr);
            self.inner_keys.push(key);
            column
        })
    }

    /// A key that is NULL in all other copies.
    fn key_in(&mut self, copy: usize, expr: &Expr) -> Result<Expr> {
        Ok(match (expr, self.is_copy(copy)) {
            (Expr::Literal(..), _) => expr.clone(),
            (_, Some(is_copy)) => self.key(when(is_copy, expr.clone()).end()?),
            (_, None) => self.key(expr.clone()),
        })
    }

    /// Adds what a call needs to the inner grouping, and returns its call in the outer one.
    fn split(&mut self, call: &AggregateFunction) -> Result<Expr> {
        let both = |a: Option<Expr>, b: Option<Expr>| a.into_iter().chain(b).reduce(Expr::and).map(Box::new);
        let mut call = call.clone();
        let filter = call.params.filter.take().map(|filter| *filter);
        if let Some(copy) = self
            .arguments
            .iter()
            .position(|&own| call.params.distinct && own == (&call.params.args[..], filter.as_ref()))
        {
            call.params.distinct = false;
            call.params.args = self.arguments[copy].0.iter().map(|arg| self.key_in(copy, arg)).try_collect()?;
            let filter = filter.map(|filter| self.key_in(copy, &filter)).transpose()?;
            call.params.filter = both(self.is_copy(copy), filter);
            return Ok(Expr::AggregateFunction(call));
        }
        let (combiner, is_last_copy) = (combiner(&call), self.is_copy(self.copies - 1));
        call.params.filter = both(is_last_copy.clone(), filter);
        let (inner, result) = self.named(Expr::AggregateFunction(call));
        self.inner_calls.push(inner);
        // Without a combiner the copy has one row for each group, and a list of one passes on any type unchanged.
        let function = combiner.unwrap_or_else(array_agg_udaf);
        Ok(Expr::AggregateFunction(AggregateFunction::new_udf(
            function,
            vec![result],
            false,
            is_last_copy.map(Box::new),
            Vec::new(),
            None,
        )))
    }

    fn plan(mut self, calls: &[&AggregateFunction]) -> Result<LogicalPlan> {
        let Aggregate { input, group_expr, schema, .. } = self.aggregate;
        let mut results: Vec<_> = group_expr.iter().map(|key| self.key(key.clone().unalias())).collect();
        let (keys, mut outer_calls) = (results.iter().unique().cloned().collect::<Vec<_>>(), Vec::new());
        for call in calls {
            let outer = self.split(call)?;
            let (outer, result) = self.named(outer);
            outer_calls.push(outer);
            results.push(match (call.params.distinct, combiner(call)) {
                (false, None) => array_element(result, lit(1i64)),
                (false, Some(_)) if call.func == count_udaf() => {
                    when(result.clone().is_not_null(), result).otherwise(lit(0i64))?
                }
                _ => result,
            });
        }
        let mut rows = LogicalPlanBuilder::from(Arc::clone(input));
        if self.copies > 1 {
            let copies = LogicalPlanBuilder::values((0..self.copies as i32).map(|copy| vec![lit(copy)]).collect())?;
            let number = Expr::Column(copies.schema().columns().swap_remove(0)).alias(&self.copy.name);
            rows = copies.project([number])?.cross_join(rows.build()?)?;
            self.inner_keys.push(Expr::Column(self.copy));
        }
        let inner = Aggregate::try_new(Arc::new(rows.build()?), self.inner_keys, self.inner_calls)?;
        let outer = Aggregate::try_new(Arc::new(LogicalPlan::Aggregate(inner)), keys, outer_calls)?;
        let results = restore(results, &outer.schema, schema)?;
        LogicalPlanBuilder::from(LogicalPlan::Aggregate(outer)).project(results)?.build()
    }
}

/// Gives each result the name and type that it had. A sum of decimal sums is wider.
fn restore(results: Vec<Expr>, input: &DFSchema, original: &DFSchema) -> Result<Vec<Expr>> {
    let restored = results.into_iter().zip(original.iter()).map(|(result, (qualifier, field))| {
        Ok(result.cast_to(field.data_type(), input)?.alias_qualified(qualifier.cloned(), field.name()))
    });
    restored.collect()
}
