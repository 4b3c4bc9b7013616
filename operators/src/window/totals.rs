//! Aggregates over all rows, as in `sum(x) OVER ()`, on every core.
//!
//! Each task aggregates the rows that it scatters, and tells every destination its states.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::buffer::Buffer;
use arrow::compute::take_arrays;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::windows::WindowAggExec;
use futures::{StreamExt, stream};
use itertools::Itertools;

use super::frames::FramedAggregate;
use crate::aggregate::groups_accumulator;
use crate::buckets::{Bucket, PIECE_BYTES, Scatter, Shape};
use crate::operation::{Batches, Feeder, Operation, Role, Workspace};
use crate::streams::{decode, encode};

/// An aggregate whose frame is one whole partition.
pub(super) struct Total {
    expr: Arc<dyn WindowExpr>,
    accumulator: Box<dyn GroupsAccumulator>,
    states: usize,
}

impl Total {
    pub fn new(expr: &Arc<dyn WindowExpr>) -> Result<Option<Self>> {
        let Some(aggregate) = FramedAggregate::of(expr.as_ref()).and_then(FramedAggregate::over_partition) else {
            return Ok(None);
        };
        let (accumulator, states) = (groups_accumulator(&aggregate)?, aggregate.state_fields()?.len());
        Ok(Some(Self { expr: Arc::clone(expr), accumulator, states }))
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        self.accumulator.update_batch(&self.expr.evaluate_args(batch)?, &vec![0; batch.num_rows()], None, 1)
    }

    /// One row.
    pub fn value(mut self) -> Result<ArrayRef> {
        self.accumulator.evaluate(EmitTo::All)
    }
}

/// Columns of one row, as columns of `rows`.
pub(super) fn repeated(values: &[ArrayRef], rows: usize) -> Result<Vec<ArrayRef>> {
    Ok(take_arrays(values, &UInt32Array::from(vec![0; rows]), None)?)
}

#[derive(Debug, Clone)]
pub(crate) struct Totals {
    template: Arc<WindowAggExec>,
    /// Every column is a key, which spreads the rows evenly, and alike on every attempt.
    shape: Arc<Shape>,
    /// Known once all rows have been scattered.
    values: Vec<ArrayRef>,
}

impl Totals {
    /// Returns `None` unless each expression is an aggregate of all rows in any order, and we can carry the input.
    pub fn new(exprs: &[Arc<dyn WindowExpr>], input: SchemaRef) -> Result<Option<Self>> {
        let is_plain = |expr: &Arc<dyn WindowExpr>| expr.partition_by().is_empty() && expr.order_by().is_empty();
        let types: Vec<_> = input.fields().iter().map(|field| field.data_type().clone()).collect();
        let Some(shape) = Shape::new(&types, types.len()).filter(|_| !types.is_empty()) else { return Ok(None) };
        let template = Arc::new(WindowAggExec::try_new(exprs.to_vec(), Arc::new(EmptyExec::new(input)), false)?);
        let totals = Self { template, shape, values: Vec::new() };
        Ok((exprs.iter().all(is_plain) && totals.start()?.len() == exprs.len()).then_some(totals))
    }

    fn start(&self) -> Result<Vec<Total>> {
        self.template.window_expr().iter().map(Total::new).flatten_ok().collect()
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "totals, functions=[{}]", self.template.window_expr().iter().map(|expr| expr.name()).format(", "))
    }
}

impl Operation for Totals {
    fn template(&self) -> Arc<dyn ExecutionPlan> {
        Arc::clone(&self.template) as _
    }

    fn role(&self) -> Role {
        Role::Totals
    }

    fn shape(&self) -> &Arc<Shape> {
        &self.shape
    }

    fn feeder(self: Arc<Self>, _input: usize, _limit: usize) -> Result<Box<dyn Feeder>> {
        Ok(Box::new(TotalsFeeder { totals: self.start()?, has_rows: false }))
    }

    fn informed(&self, notes: &[Buffer]) -> Result<Arc<dyn Operation>> {
        let mut totals = self.start()?;
        for note in notes {
            let states = decode(note.clone())?;
            let mut rest = states.columns();
            for total in &mut totals {
                let own;
                (own, rest) = rest.split_at(total.states);
                total.accumulator.merge_batch(own, &[0], 1)?;
            }
        }
        Ok(Arc::new(Self { values: totals.into_iter().map(Total::value).try_collect()?, ..self.clone() }))
    }

    fn finish(self: Arc<Self>, bucket: Bucket, _: &mut Workspace) -> Result<Batches> {
        let extend = move |piece: Bucket| {
            let columns = [piece.reader()?.arrays(None)?, repeated(&self.values, piece.rows())?].concat();
            Ok(RecordBatch::try_new(self.template.schema(), columns)?)
        };
        Ok(stream::iter(bucket.pieces(PIECE_BYTES)).map(extend).boxed())
    }
}

struct TotalsFeeder {
    totals: Vec<Total>,
    has_rows: bool,
}

impl Feeder for TotalsFeeder {
    fn push(&mut self, batch: RecordBatch, scatter: &mut Scatter) -> Result<()> {
        self.has_rows = true;
        self.totals.iter_mut().try_for_each(|total| total.add(&batch))?;
        scatter.push(batch.columns(), batch.num_columns())
    }

    fn note(&mut self, _destinations: usize) -> Result<Option<Vec<u8>>> {
        if !self.has_rows {
            return Ok(None);
        }
        let states = self.totals.iter_mut().map(|total| total.accumulator.state(EmitTo::All)).flatten_ok();
        let states: Vec<_> = states.map_ok(|state| ("", state)).try_collect()?;
        encode(&RecordBatch::try_from_iter(states)?).map(Some)
    }

    fn size(&self) -> usize {
        self.totals.iter().map(|total| total.accumulator.size()).sum()
    }
}
