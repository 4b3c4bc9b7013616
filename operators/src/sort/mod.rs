//! `ORDER BY` over many rows, and the rankings of a window without `PARTITION BY`, on every core.
//!
//! The rows cross two exchanges. [`Ranges`] samples their keys on the way to the first, and after it gives each row
//! a range of keys. [`Sort`] scatters them by that range, so that its buckets, and its partitions, are in order.

mod oversized;
mod positions;
mod ranges;
mod sample;

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::buffer::Buffer;
use arrow::compute::take;
use arrow::datatypes::{SchemaRef, UInt32Type};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::windows::WindowAggExec;
use futures::{StreamExt, TryStreamExt, future, stream};
use itertools::Itertools;
use positions::{Counter, Position};
use prost::Message;
pub(crate) use ranges::Ranges;

use crate::buckets::{Bucket, RANGES, Scatter, Shape};
use crate::operation::{Batches, Feeder, Operation, Role, Workspace};
use crate::streams::batch_of;
use crate::window::{RowOrder, reserve};

#[derive(Debug, Clone)]
pub(crate) struct Sort {
    /// What makes this operation's input.
    pub ranges: Arc<Ranges>,
    template: Arc<dyn ExecutionPlan>,
    positions: Vec<Position>,
    shape: Arc<Shape>,
    /// The rows before each range, and then of all. Known once they have been scattered, if there are `positions`.
    starts: Vec<u64>,
}

impl Sort {
    /// Returns `None` if we cannot carry the input.
    pub fn new(ordering: LexOrdering, input: SchemaRef) -> Result<Option<Self>> {
        let Some(ranges) = Ranges::new(ordering, input)? else { return Ok(None) };
        let types: Vec<_> = ranges.schema().fields().iter().map(|field| field.data_type().clone()).collect();
        Ok(Shape::ranged(&types).map(|shape| Self {
            template: ranges.template(),
            ranges: Arc::new(ranges),
            positions: Vec::new(),
            shape,
            starts: Vec::new(),
        }))
    }

    /// Returns `None` unless each expression follows from a row's place in one order of all rows.
    pub fn ranking(exprs: &[Arc<dyn WindowExpr>], input: SchemaRef) -> Result<Option<Self>> {
        let order = exprs[0].order_by();
        let position = |expr: &Arc<dyn WindowExpr>| {
            Position::of(expr.as_ref()).filter(|_| expr.partition_by().is_empty() && expr.order_by() == order)
        };
        let Some((positions, ordering)) =
            exprs.iter().map(position).collect::<Option<_>>().zip(LexOrdering::new(order.to_vec()))
        else {
            return Ok(None);
        };
        let template = WindowAggExec::try_new(exprs.to_vec(), Arc::new(EmptyExec::new(Arc::clone(&input))), false)?;
        Ok(Self::new(ordering, input)?.map(|sort| Self { template: Arc::new(template), positions, ..sort }))
    }

    /// Sorts rows that have the columns of [`Ranges`].
    fn sorted(&self, columns: Vec<ArrayRef>) -> Result<RecordBatch> {
        let keys: Vec<_> = self.ranges.keys(&columns).iter().cloned().zip(self.ranges.options()).collect();
        let (order, mut entries) = RowOrder::new(&keys, columns[0].len())?;
        order.sort(&mut entries);
        let rows = UInt32Array::from_iter_values(entries.into_iter().map(|entry| order.position(entry)));
        drop((keys, order));
        // Each column is freed once it has been sorted.
        let columns = columns.into_iter().map(|column| take(&column, &rows, None)).try_collect()?;
        Ok(RecordBatch::try_new(self.ranges.schema(), columns)?)
    }
}

impl fmt::Display for Sort {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "sort, order=[{}]", self.ranges.ordering)?;
        match self.template.downcast_ref::<WindowAggExec>() {
            Some(window) => write!(f, ", functions=[{}]", window.window_expr().iter().map(|e| e.name()).format(", ")),
            None => Ok(()),
        }
    }
}

impl Operation for Sort {
    fn template(&self) -> Arc<dyn ExecutionPlan> {
        Arc::clone(&self.template)
    }

    fn role(&self) -> Role {
        Role::Sort
    }

    fn ordering(&self) -> Option<LexOrdering> {
        Some(self.ranges.ordering.clone())
    }

    fn shape(&self) -> &Arc<Shape> {
        &self.shape
    }

    fn feeder(self: Arc<Self>, _input: usize, _limit: usize) -> Result<Box<dyn Feeder>> {
        Ok(Box::new(SortFeeder((!self.positions.is_empty()).then(|| RangeSizes { rows: vec![0; RANGES] }))))
    }

    fn informed(&self, notes: &[Buffer]) -> Result<Arc<dyn Operation>> {
        let mut starts = vec![0; RANGES + 1];
        for note in notes {
            let sizes = RangeSizes::decode(note.as_slice()).map_err(|error| internal_datafusion_err!("{error}"))?;
            starts[1..].iter_mut().zip(sizes.rows).for_each(|(total, rows)| *total += rows);
        }
        (0..RANGES).for_each(|range| starts[range + 1] += starts[range]);
        Ok(Arc::new(Self { starts, ..self.clone() }))
    }

    fn finish(self: Arc<Self>, bucket: Bucket, workspace: &mut Workspace) -> Result<Batches> {
        let sorted = if reserve(workspace, bucket.size()) {
            stream::iter([self.sorted(bucket.reader()?.arrays(None)?)]).boxed()
        } else {
            oversized::sort(&self, bucket, workspace)?
        };
        let mut counter = Counter::default();
        let output = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let mut columns = self.ranges.input_columns(batch.columns());
            if !self.positions.is_empty() {
                let start = self.starts[range_column(&batch)[0] as usize];
                let keys = self.ranges.keys(batch.columns());
                columns.extend(counter.count(&self.positions, keys, start, self.starts[RANGES])?);
            }
            batch_of(&self.template.schema(), columns, batch.num_rows())
        };
        Ok(sorted.try_filter(|batch| future::ready(batch.num_rows() > 0)).map(output).boxed())
    }
}

fn range_column(batch: &RecordBatch) -> &[u32] {
    batch.column(0).as_primitive::<UInt32Type>().values()
}

#[derive(Clone, PartialEq, Message)]
struct RangeSizes {
    #[prost(uint64, repeated, tag = "1")]
    rows: Vec<u64>,
}

/// Counts each range's rows, if positions will need that.
struct SortFeeder(Option<RangeSizes>);

impl Feeder for SortFeeder {
    fn push(&mut self, batch: RecordBatch, scatter: &mut Scatter) -> Result<()> {
        if let Some(sizes) = &mut self.0 {
            range_column(&batch).iter().for_each(|&range| sizes.rows[range as usize] += 1);
        }
        scatter.push(batch.columns(), 1)
    }

    fn note(&mut self, _destinations: usize) -> Result<Option<Vec<u8>>> {
        Ok(self.0.as_ref().map(Message::encode_to_vec))
    }

    fn size(&self) -> usize {
        0
    }
}
