//! `ORDER BY` over many rows, and windows without `PARTITION BY`, on every core.
//!
//! The rows cross two exchanges. [`Ranges`] samples their keys on the way to the first, and after it gives each row
//! a range of keys. [`Sort`] scatters them by that range, so that its buckets, and its partitions, are in order.

mod oversized;
mod positions;
mod ranges;
mod sample;

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::buffer::Buffer;
use arrow::compute::take;
use arrow::datatypes::{SchemaRef, UInt32Type};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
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
use crate::memory;
use crate::operation::{Batches, Feeder, Operation, Role, Workspace};
use crate::streams::batch_of;
use crate::window::{HotKey, RowOrder, reserve};

#[derive(Debug, Clone)]
pub(crate) struct Sort {
    /// What makes this operation's input.
    pub ranges: Arc<Ranges>,
    window: Option<Arc<WindowAggExec>>,
    /// The window's functions, if every one follows from a row's place.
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
            window: None,
            ranges: Arc::new(ranges),
            positions: Vec::new(),
            shape,
            starts: Vec::new(),
        }))
    }

    /// Returns `None` unless the expressions share one order of all rows.
    pub fn windowed(exprs: &[Arc<dyn WindowExpr>], input: SchemaRef) -> Result<Option<Self>> {
        let order = exprs[0].order_by();
        let is_shared = exprs.iter().all(|expr| expr.partition_by().is_empty() && expr.order_by() == order);
        let Some(ordering) = LexOrdering::new(order.to_vec()).filter(|_| is_shared) else { return Ok(None) };
        let window = WindowAggExec::try_new(exprs.to_vec(), Arc::new(EmptyExec::new(Arc::clone(&input))), false)?;
        let positions = exprs.iter().map(|expr| Position::of(expr.as_ref())).collect::<Option<_>>().unwrap_or_default();
        Ok(Self::new(ordering, input)?.map(|sort| Self { window: Some(Arc::new(window)), positions, ..sort }))
    }

    /// The window, if its functions must see all rows in turn. The buckets are then finished in one partition.
    pub fn sequential_window(&self) -> Option<&Arc<WindowAggExec>> {
        self.window.as_ref().filter(|_| self.positions.is_empty())
    }

    /// Sorts rows that have the columns of [`Ranges`].
    fn sorted(&self, columns: Vec<ArrayRef>) -> Result<RecordBatch> {
        let keys: Vec<_> = self.ranges.keys(&columns).iter().cloned().zip(self.ranges.options()).collect();
        let rows = RowOrder::sorted_rows(&keys, columns[0].len())?;
        drop(keys);
        // Each column is freed once it has been sorted.
        let columns = columns.into_iter().map(|column| take(&column, &rows, None)).try_collect()?;
        Ok(RecordBatch::try_new(self.ranges.schema(), columns)?)
    }
}

impl fmt::Display for Sort {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "sort, order=[{}]", self.ranges.ordering)?;
        match &self.window {
            Some(window) => write!(f, ", functions=[{}]", window.window_expr().iter().map(|e| e.name()).format(", ")),
            None => Ok(()),
        }
    }
}

impl Operation for Sort {
    fn template(&self) -> Arc<dyn ExecutionPlan> {
        self.window.clone().map_or_else(|| self.ranges.template(), |window| window as _)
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
        let schema = self.sequential_window().map_or_else(|| self.schema(), |window| window.input().schema());
        let output = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let mut columns = self.ranges.input_columns(batch.columns());
            if !self.positions.is_empty() {
                let start = self.starts[range_column(&batch)[0] as usize];
                let keys = self.ranges.keys(batch.columns());
                columns.extend(counter.count(&self.positions, keys, start, self.starts[RANGES])?);
            }
            batch_of(&schema, columns, batch.num_rows())
        };
        Ok(sorted.try_filter(|batch| future::ready(batch.num_rows() > 0)).map(output).boxed())
    }

    fn complete(&self, finished: Batches, context: &Arc<TaskContext>) -> Batches {
        let Some(template) = self.sequential_window().cloned() else { return finished };
        HotKey { template, chunk_bytes: memory::working_limit(context, 1), context: Arc::clone(context) }
            .evaluate(finished)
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
