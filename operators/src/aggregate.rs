//! Grouped aggregation, and DISTINCT, which is the same without aggregates.
//!
//! While few groups cover many rows, the feeder aggregates them and scatters the accumulators' states.
//! Otherwise it scatters the aggregates' arguments. A bucket may hold both.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::utils::normalize_float_zero;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{CastExpr, Literal};
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExprRef};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::empty::EmptyExec;
use futures::{StreamExt, stream};
use itertools::Itertools;

use crate::buckets::{Bucket, PIECE_BYTES, Scatter, Shape};
use crate::columns::{Grouper, Vector};
use crate::memory;
use crate::operation::{Batches, Carried, Feeder, Operation, Payoff, Workspace, concat_columns, size_of_columns};
use crate::subtotals::Subtotals;

/// Beyond this many groups, a table before the exchange no longer fits the cache.
const MOST_EARLY_GROUPS: usize = if cfg!(test) { 500 } else { 200_000 };

#[derive(Debug)]
pub(crate) struct Aggregation {
    template: Arc<AggregateExec>,
    /// The keys and arguments. In the shape, the states follow them.
    carried: Carried,
    calls: Vec<Call>,
    shape: Arc<Shape>,
}

#[derive(Debug)]
struct Call {
    arguments: Vec<Argument>,
    filter: Option<usize>,
    states: usize,
}

#[derive(Debug)]
enum Argument {
    Carried(usize),
    /// A number that is widened after the exchange, since it packs into fewer bits as it is.
    Cast(usize, DataType, CastOptions<'static>),
    Constant(ScalarValue),
}

impl Argument {
    fn new(expr: &PhysicalExprRef, input: &Schema, carried: &mut Carried) -> Self {
        if let Some(literal) = expr.downcast_ref::<Literal>() {
            return Self::Constant(literal.value().clone());
        }
        let is_numeric = |cast: &&CastExpr| {
            cast.cast_type().is_numeric() && cast.expr().data_type(input).is_ok_and(|from| from.is_numeric())
        };
        match expr.downcast_ref::<CastExpr>().filter(is_numeric) {
            Some(cast) => Self::Cast(carried.add(cast.expr()), cast.cast_type().clone(), cast.cast_options().clone()),
            None => Self::Carried(carried.add(expr)),
        }
    }
}

impl Aggregation {
    /// Does all the work of an aggregate that reads raw rows, or returns `None` if it is not one that we run.
    pub fn new(plan: &AggregateExec) -> Result<Option<Self>> {
        let (group_by, input) = (plan.group_expr(), plan.input().schema());
        if group_by.expr().is_empty()
            || !group_by.is_single()
            || plan.limit_options().is_some()
            || plan.aggr_expr().iter().any(|aggregate| !aggregate.order_bys().is_empty())
        {
            return Ok(None);
        }
        let mut carried = Carried::new(group_by.input_exprs());
        let (mut calls, mut state_types) = (Vec::new(), Vec::new());
        for (aggregate, filter) in plan.aggr_expr().iter().zip(plan.filter_expr()) {
            let arguments =
                aggregate.expressions().iter().map(|expr| Argument::new(expr, &input, &mut carried)).collect();
            let states = aggregate.state_fields()?;
            state_types.extend(states.iter().map(|field| field.data_type().clone()));
            calls.push(Call {
                arguments,
                filter: filter.as_ref().map(|filter| carried.add(filter)),
                states: states.len(),
            });
        }
        let types = [carried.types(&input)?, state_types].concat();
        let Some(shape) = Shape::new(&types, group_by.expr().len()) else { return Ok(None) };
        let template = AggregateExec::try_new(
            AggregateMode::Single,
            group_by.clone(),
            plan.aggr_expr().to_vec(),
            plan.filter_expr().to_vec(),
            Arc::new(EmptyExec::new(Arc::clone(&input))),
            input,
        )?;
        Ok(Some(Self { template: Arc::new(template), carried, calls, shape }))
    }
}

impl fmt::Display for Aggregation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let keys = self.template.group_expr().expr().iter().map(|(expr, _)| expr).format(", ");
        let aggregates = self.template.aggr_expr().iter().map(|aggregate| aggregate.name()).format(", ");
        write!(f, "aggregate, keys=[{keys}], aggregates=[{aggregates}]")
    }
}

impl Operation for Aggregation {
    fn template(&self) -> Arc<dyn ExecutionPlan> {
        Arc::clone(&self.template) as _
    }

    fn shape(&self) -> &Arc<Shape> {
        &self.shape
    }

    fn feeder(self: Arc<Self>, _input: usize, limit: usize) -> Result<Box<dyn Feeder>> {
        let mut grouper = Grouper::default();
        grouper.reset(&self.shape.key_domains());
        let table = Table::new(self)?;
        Ok(Box::new(EarlyAggregation { table, grouper, groups: Vec::new(), rows: 0, limit, payoff: Payoff::default() }))
    }

    fn finish(self: Arc<Self>, bucket: Bucket, workspace: &mut Workspace) -> Result<Batches> {
        let Workspace { grouper, groups, reservation, .. } = workspace;
        grouper.reset(bucket.key_domains());
        let mut table = Table::new(Arc::clone(&self))?;
        for piece in bucket.pieces(PIECE_BYTES) {
            let reader = piece.reader()?;
            let keys = reader.keys();
            table.add_keys(&keys, grouper, groups)?;
            let payload = reader.payload().map(|position| reader.array(position, None)).collect::<Result<Vec<_>>>()?;
            if reader.payload().end > self.carried.len() {
                table.merge(&payload, groups, grouper.groups())?;
            } else {
                let column = |position: usize| match position.checked_sub(keys.len()) {
                    Some(index) => Ok(Arc::clone(&payload[index])),
                    None => self.shape.forms[position].array(keys[position].clone()),
                };
                table.update(column, groups, grouper.groups())?;
            }
            memory::require(reservation, table.size() + grouper.size())?;
        }
        let Table { mut keys, mut accumulators, .. } = table;
        if !accumulators.is_empty() {
            let mut columns = concat_columns(&keys)?;
            for accumulator in &mut accumulators {
                columns.push(accumulator.evaluate(EmitTo::All)?);
            }
            keys = vec![columns];
        }
        let schema = self.template.schema();
        Ok(stream::iter(keys).map(move |columns| Ok(RecordBatch::try_new(Arc::clone(&schema), columns)?)).boxed())
    }
}

/// An accumulator of many groups at once, for any aggregate.
pub(crate) fn groups_accumulator(aggregate: &AggregateFunctionExpr) -> Result<Box<dyn GroupsAccumulator>> {
    if aggregate.groups_accumulator_supported() {
        return aggregate.create_groups_accumulator();
    }
    let aggregate = aggregate.clone();
    Ok(Box::new(GroupsAccumulatorAdapter::new(move || aggregate.create_accumulator())))
}

/// Each group's key and accumulators.
struct Table {
    aggregation: Arc<Aggregation>,
    /// The key columns, in pieces, in order of group.
    keys: Vec<Vec<ArrayRef>>,
    keys_size: usize,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
}

impl Table {
    fn new(aggregation: Arc<Aggregation>) -> Result<Self> {
        let aggregates = aggregation.template.aggr_expr().iter();
        let accumulators = aggregates.map(|aggregate| groups_accumulator(aggregate)).collect::<Result<_>>()?;
        Ok(Self { aggregation, keys: Vec::new(), keys_size: 0, accumulators })
    }

    fn size(&self) -> usize {
        self.keys_size + self.accumulators.iter().map(|accumulator| accumulator.size()).sum::<usize>()
    }

    fn add_keys(&mut self, keys: &[Vector], grouper: &mut Grouper, groups: &mut Vec<usize>) -> Result<()> {
        let first_rows = grouper.intern_new(keys, groups);
        if !first_rows.is_empty() {
            let mut columns = Vec::new();
            for (key, form) in keys.iter().zip(&self.aggregation.shape.forms) {
                let new = key.take(&first_rows);
                self.keys_size += first_rows.len() * form.width() + new.heap_size();
                columns.push(form.array(new)?);
            }
            self.keys.push(columns);
        }
        Ok(())
    }

    /// `column` gives the carried column at a position.
    fn update(&mut self, column: impl Fn(usize) -> Result<ArrayRef>, groups: &[usize], total: usize) -> Result<()> {
        let (mut subtotals, aggregates) = (Subtotals::new(groups, total), self.aggregation.template.aggr_expr());
        for ((call, accumulator), aggregate) in
            self.aggregation.calls.iter().zip(&mut self.accumulators).zip(aggregates)
        {
            if let (Some(subtotals), [Argument::Cast(position, wide, _)], None) =
                (&mut subtotals, &call.arguments[..], call.filter)
                && let Some(state) = subtotals.widened_state(aggregate, column(*position)?, wide)
            {
                accumulator.merge_batch(&[state], &subtotals.groups, total)?;
                continue;
            }
            let arguments = call.arguments.iter().map(|argument| match argument {
                Argument::Carried(position) => column(*position),
                Argument::Cast(position, to, options) => Ok(cast_with_options(&column(*position)?, to, options)?),
                Argument::Constant(value) => value.to_array_of_size(groups.len()),
            });
            let arguments = arguments.collect::<Result<Vec<_>>>()?;
            if let Some(subtotals) = subtotals.as_mut().filter(|_| call.filter.is_none())
                && let Some(state) = subtotals.state(aggregate, &arguments)
            {
                accumulator.merge_batch(&[state], &subtotals.groups, total)?;
                continue;
            }
            let filter = call.filter.map(&column).transpose()?;
            accumulator.update_batch(&arguments, groups, filter.as_ref().map(AsArray::as_boolean), total)?;
        }
        Ok(())
    }

    fn merge(&mut self, mut states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        for (call, accumulator) in self.aggregation.calls.iter().zip(&mut self.accumulators) {
            let (own, rest) = states.split_at(call.states);
            accumulator.merge_batch(own, groups, total)?;
            states = rest;
        }
        Ok(())
    }
}

struct EarlyAggregation {
    table: Table,
    grouper: Grouper,
    groups: Vec<usize>,
    /// How many the table has taken in.
    rows: usize,
    limit: usize,
    payoff: Payoff,
}

impl Feeder for EarlyAggregation {
    fn push(&mut self, batch: RecordBatch, scatter: &mut Scatter) -> Result<()> {
        let Aggregation { carried, shape, .. } = self.table.aggregation.as_ref();
        let mut columns = carried.evaluate(&batch)?;
        columns[..shape.keys].iter_mut().for_each(|key| *key = normalize_float_zero(key));
        if self.payoff.passes(batch.num_rows()) {
            return scatter.push(&columns, shape.keys);
        }
        let keys = shape.key_vectors(&columns)?;
        let known = self.grouper.groups();
        self.table.add_keys(&keys, &mut self.grouper, &mut self.groups)?;
        self.table.update(|position| Ok(Arc::clone(&columns[position])), &self.groups, self.grouper.groups())?;
        self.rows += batch.num_rows();
        // Rows that come in runs of one key never return to an old group, so a small table does as well.
        let is_in_runs = known > MOST_EARLY_GROUPS / 16
            && self.rows >= 3 * self.grouper.groups()
            && self.groups.iter().all(|&group| group + 1 >= known);
        if self.grouper.groups() > MOST_EARLY_GROUPS || is_in_runs {
            self.payoff.record(self.rows, self.grouper.groups());
        } else if self.size() > self.limit {
            // States that grow with their rows, as a list does, save nothing however few the groups.
            let row_size = size_of_columns(&columns).div_ceil(batch.num_rows());
            self.payoff.record(self.rows, self.table.size() / row_size.max(1));
        } else {
            return Ok(());
        }
        self.flush(scatter)
    }

    fn flush(&mut self, scatter: &mut Scatter) -> Result<()> {
        if self.rows == 0 {
            return Ok(());
        }
        let aggregation = Arc::clone(&self.table.aggregation);
        let table = std::mem::replace(&mut self.table, Table::new(Arc::clone(&aggregation))?);
        let mut columns = concat_columns(&table.keys)?;
        for mut accumulator in table.accumulators {
            columns.extend(accumulator.state(EmitTo::All)?);
        }
        self.grouper.reset(&aggregation.shape.key_domains());
        self.rows = 0;
        scatter.push(&columns, aggregation.carried.len())
    }

    fn size(&self) -> usize {
        self.table.size() + self.grouper.size()
    }
}
