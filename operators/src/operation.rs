//! What an operator adds to the bucketed mechanism: what to scatter, and how to finish a bucket.

use std::fmt::{Debug, Display};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::BoxStream;

use crate::buckets::{Bucket, Scatter, Shape};
use crate::columns::Grouper;
use crate::window::RankLimit;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

pub(crate) trait Operation: Debug + Display + Send + Sync {
    /// DataFusion's operator for the same work, over an empty input. It gives the schema and the encoding.
    fn template(&self) -> Arc<dyn ExecutionPlan>;

    fn role(&self) -> Role {
        Role::Whole
    }

    fn schema(&self) -> SchemaRef {
        self.template().schema()
    }

    /// Of each output partition.
    fn ordering(&self) -> Option<LexOrdering> {
        None
    }

    fn rank_limit(&self) -> Option<RankLimit> {
        None
    }

    fn shape(&self) -> &Arc<Shape>;

    /// A feeder for one of the inputs. It may hold about `limit` bytes.
    fn feeder(self: Arc<Self>, input: usize, limit: usize) -> Result<Box<dyn Feeder>>;

    /// The operation that finishes the buckets, if the feeders left notes. They come in an order that never varies.
    fn informed(&self, _notes: &[Buffer]) -> Result<Arc<dyn Operation>> {
        internal_err!("An operation was sent notes that it cannot read")
    }

    fn finish(self: Arc<Self>, bucket: Bucket, workspace: &mut Workspace) -> Result<Batches>;

    /// What is left to do over all of an output partition's finished buckets.
    fn complete(&self, finished: Batches, _context: &Arc<TaskContext>) -> Batches {
        finished
    }
}

/// Tells apart the operations that have the same kind of template.
#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub(crate) enum Role {
    /// It does its template's work key by key.
    Whole = 0,
    Ranges = 1,
    Sort = 2,
    Totals = 3,
}

/// Passes one input partition to the scatter, first making it smaller where that pays.
pub(crate) trait Feeder: Send {
    fn push(&mut self, batch: RecordBatch, scatter: &mut Scatter) -> Result<()>;

    /// Passes on all that it holds.
    fn flush(&mut self, _scatter: &mut Scatter) -> Result<()> {
        Ok(())
    }

    /// What every destination must know of this partition as a whole.
    fn note(&mut self, _destinations: usize) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    fn size(&self) -> usize;
}

/// What one output partition keeps from bucket to bucket.
pub(crate) struct Workspace {
    pub context: Arc<TaskContext>,
    /// Covers the bucket being finished.
    pub reservation: MemoryReservation,
    /// The size of a piece, when a bucket is too large to read at once.
    pub limit: usize,
    pub grouper: Grouper,
    pub groups: Vec<usize>,
}

/// Stops reducing rows before the exchange while too few of them go, and tries again ever more rarely.
#[derive(Debug, Default)]
pub(crate) struct Payoff {
    rows_to_pass: usize,
    failures: u32,
}

impl Payoff {
    /// Whether to send the next `rows` on as they are.
    pub fn passes(&mut self, rows: usize) -> bool {
        let passes = self.rows_to_pass > 0;
        self.rows_to_pass = self.rows_to_pass.saturating_sub(rows);
        passes
    }

    pub fn record(&mut self, rows_in: usize, rows_out: usize) {
        if rows_out * 3 <= rows_in {
            self.failures = 0;
        } else {
            self.rows_to_pass = rows_in * (16 << self.failures.min(6));
            self.failures += 1;
        }
    }
}

/// The expressions whose values cross the exchange: the keys, then each other one once.
#[derive(Debug)]
pub(crate) struct Carried(Vec<PhysicalExprRef>);

impl Carried {
    pub fn new(keys: Vec<PhysicalExprRef>) -> Self {
        Self(keys)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Returns the expression's position.
    pub fn add(&mut self, expr: &PhysicalExprRef) -> usize {
        let known = self.0.iter().position(|known| known == expr).filter(|_| !is_volatile(expr));
        known.unwrap_or_else(|| {
            self.0.push(Arc::clone(expr));
            self.0.len() - 1
        })
    }

    /// Adds each column of the input, and returns their positions.
    pub fn add_columns(&mut self, input: &Schema) -> Vec<usize> {
        let columns = input.fields().iter().enumerate().map(|(index, field)| Column::new(field.name(), index));
        columns.map(|column| self.add(&(Arc::new(column) as PhysicalExprRef))).collect()
    }

    pub fn types(&self, input: &Schema) -> Result<Vec<DataType>> {
        self.0.iter().map(|expr| expr.data_type(input)).collect()
    }

    pub fn evaluate(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        evaluate_expressions_to_arrays(&self.0, batch)
    }
}

/// Joins the pieces of some columns, of which there is at least one.
pub(crate) fn concat_columns(pieces: &[Vec<ArrayRef>]) -> Result<Vec<ArrayRef>> {
    let column = |index: usize| {
        let arrays: Vec<_> = pieces.iter().map(|piece| piece[index].as_ref()).collect();
        Ok(arrow::compute::concat(&arrays)?)
    };
    (0..pieces[0].len()).map(column).collect()
}

/// Roughly the bytes of the arrays' own rows, even if they are slices of larger buffers.
pub(crate) fn size_of_columns(arrays: &[ArrayRef]) -> usize {
    let size = |array: &ArrayRef| match array.as_string_view_opt() {
        Some(strings) => strings.total_buffer_bytes_used() + strings.views().len() * 16,
        None => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size()),
    };
    arrays.iter().map(size).sum()
}
