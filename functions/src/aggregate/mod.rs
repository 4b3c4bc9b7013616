//! Aggregate functions.
//!
//! `count`, `sum`, `avg`, `min` and `max` are DataFusion's wherever those are right. The others
//! rest on four kinds of state: a few numbers (`fold`), one chosen row (`pick`), all the rows
//! (`collect`), or a bounded summary of them (`sketch`, and `summaries` where that is the result).

mod basic;
mod bits;
mod collect;
mod distinct_count;
mod fold;
mod lists;
mod percentile;
mod pick;
mod quantiles;
mod sketch;
mod statistics;
pub(crate) mod summaries;
mod udaf;

use std::sync::Arc;

use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, WindowFunctionDefinition};
use headrace_plan::{DataType, Result};
use serde::Serialize;

use self::collect::{Collection, Finish};
use self::udaf::Aggregator;
pub use self::udaf::AggregatorUdf;
use crate::conditional::only_where;
use crate::kernel::{Kernel, Setup};
use crate::logic::is_raising;
use crate::{Call, Family, Typed, normalize_key};

pub(crate) static FAMILIES: &[&Family] = &[
    &basic::FAMILY,
    &bits::FAMILY,
    &distinct_count::FAMILY,
    &lists::FAMILY,
    &percentile::FAMILY,
    &pick::FAMILY,
    &statistics::FAMILY,
];

static AGGREGATORS: &[&Aggregator] = &[
    &basic::FLOAT_EXTREME,
    &basic::FLOAT_TOTAL,
    &bits::BITS,
    &collect::COLLECT,
    &distinct_count::HYPER_LOG_LOG,
    &pick::PICK,
    &quantiles::QUANTILES,
    &statistics::CO_MOMENTS,
    &statistics::MOMENTS,
    &summaries::SUMMARISE,
];

impl Call<'_> {
    /// Calls one of DataFusion's aggregates that skips NULLs and ignores order, with this call's
    /// `DISTINCT`, `FILTER` and window.
    pub fn aggregate(&self, function: Arc<AggregateUDF>, args: Vec<Typed>, result: DataType) -> Result<Typed> {
        let mut filter = self.filter_expr()?;
        let mut args = self.guarded(args)?;
        if self.distinct {
            args = args.into_iter().map(|arg| normalize_key(arg, self.semantics)).collect::<Result<_>>()?;
        }
        // A window's filter does not survive DataFusion's encoding.
        if let Some(filter) = filter.take_if(|_| self.over.is_some()) {
            args[0] = only_where(filter, args[0].clone());
        }
        let args = args.into_iter().map(|arg| arg.expr).collect();
        Ok(Typed::new(self.node(function, args, self.distinct, filter)?, result, true))
    }

    /// An array of the group's values, which is empty if there are none. It honours `DISTINCT`,
    /// `FILTER`, `ORDER BY` and the window.
    pub fn collect(&self, value: Typed, keep_nulls: bool) -> Result<Typed> {
        let result = DataType::array(value.data_type.clone());
        Ok(Typed { nullable: false, ..self.collect_into(vec![value], keep_nulls, Finish::List, result)? })
    }

    /// Collects each of `values` as [`Self::collect`] does, skipping the rows whose first is NULL,
    /// and calls `kernel` on the arrays. Unlike a call on the result of `collect`, this never
    /// copies a window's array to each of its rows.
    pub fn collect_then(
        &self,
        values: Vec<Typed>,
        kernel: &'static Kernel,
        parameters: &impl Serialize,
        result: DataType,
    ) -> Result<Typed> {
        let arrays: Vec<Typed> =
            values.iter().map(|value| Typed::null(DataType::array(value.data_type.clone()))).collect();
        let finish = Setup::new(kernel.name, parameters, &arrays, result.clone(), self.semantics)?;
        self.collect_into(values, false, Finish::Kernel(finish), result)
    }

    fn collect_into(
        &self,
        mut values: Vec<Typed>,
        keep_nulls: bool,
        finish: Finish,
        result: DataType,
    ) -> Result<Typed> {
        let order = self.order_by.iter().map(|key| (key.ascending, key.nulls_first)).collect();
        values.extend(self.order_by.iter().map(|ordering| ordering.key.clone()));
        let collection = Collection { distinct: self.distinct, keep_nulls, order, finish };
        self.call_aggregator(Setup::new(collect::COLLECT.name, &collection, &values, result, self.semantics)?, values)
    }

    /// Calls one of this crate's aggregators, with all of this call's clauses.
    fn run_aggregator(
        &self,
        aggregator: &Aggregator,
        parameters: &impl Serialize,
        args: Vec<Typed>,
        result: DataType,
    ) -> Result<Typed> {
        let setup = Setup::new(aggregator.name, parameters, &args, result.clone(), self.semantics)?;
        if self.distinct || !self.order_by.is_empty() {
            return self.collect_into(args, true, Finish::Aggregator(setup), result);
        }
        self.call_aggregator(setup, args)
    }

    fn call_aggregator(&self, setup: Setup, args: Vec<Typed>) -> Result<Typed> {
        let (result, mut filter) = (setup.result.clone(), self.filter_expr()?);
        let args = self
            .guarded(args)?
            .into_iter()
            .map(|arg| arg.expr)
            .chain(filter.take_if(|_| self.over.is_some()))
            .collect();
        Ok(Typed::new(self.node(AggregatorUdf::create(setup), args, false, filter)?, result, true))
    }

    fn filter_expr(&self) -> Result<Option<Expr>> {
        self.filter.clone().map(|filter| Ok(self.semantics.cast(filter, &DataType::Boolean)?.expr)).transpose()
    }

    /// Keeps the rows that the filter drops from the arguments that could fail on them.
    fn guarded(&self, args: Vec<Typed>) -> Result<Vec<Typed>> {
        let Some(filter) = self.filter_expr()? else { return Ok(args) };
        Ok(args
            .into_iter()
            .map(|arg| if is_raising(&arg.expr) { only_where(filter.clone(), arg) } else { arg })
            .collect())
    }

    fn node(&self, function: Arc<AggregateUDF>, args: Vec<Expr>, distinct: bool, filter: Option<Expr>) -> Result<Expr> {
        if self.over.is_none() {
            let call = AggregateFunction::new_udf(function, args, distinct, filter.map(Box::new), Vec::new(), None);
            return Ok(Expr::AggregateFunction(call));
        }
        self.window_node(WindowFunctionDefinition::AggregateUDF(function), args, distinct)
    }
}
