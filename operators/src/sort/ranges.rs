//! The first half of a sort: holds the rows until their keys have been sampled, then gives each its range.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::buffer::Buffer;
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::{StreamExt, stream};

use super::sample::{Sampler, Splitters};
use crate::buckets::{Bucket, PIECE_BYTES, Scatter, Shape};
use crate::operation::{Batches, Carried, Feeder, Operation, Role, Workspace};

#[derive(Debug, Clone)]
pub(crate) struct Ranges {
    pub ordering: LexOrdering,
    input: SchemaRef,
    carried: Arc<Carried>,
    /// Where each input column is in `carried`.
    inputs: Vec<usize>,
    /// The range, then the carried columns.
    schema: SchemaRef,
    shape: Arc<Shape>,
    /// Turns keys into bytes that compare as the keys do.
    converter: Arc<RowConverter>,
    splitters: Splitters,
}

impl Ranges {
    /// Returns `None` if we cannot carry the input.
    pub fn new(ordering: LexOrdering, input: SchemaRef) -> Result<Option<Self>> {
        let mut carried = Carried::new(ordering.iter().map(|key| Arc::clone(&key.expr)).collect());
        let inputs = carried.add_columns(&input);
        let types = carried.types(&input)?;
        let Some(shape) = Shape::new(&types, ordering.len()) else { return Ok(None) };
        let keys =
            types.iter().zip(ordering.iter()).map(|(of, key)| SortField::new_with_options(of.clone(), key.options));
        let converter = Arc::new(RowConverter::new(keys.collect())?);
        let fields = types.into_iter().enumerate().map(|(index, of)| Field::new(format!("c{index}"), of, true));
        let fields: Vec<_> = [Field::new("range", DataType::UInt32, false)].into_iter().chain(fields).collect();
        let (schema, carried) = (Arc::new(Schema::new(fields)), Arc::new(carried));
        Ok(Some(Self { ordering, input, carried, inputs, schema, shape, converter, splitters: Splitters::default() }))
    }

    /// The sort keys among this operation's output columns.
    pub fn keys<'a>(&self, columns: &'a [ArrayRef]) -> &'a [ArrayRef] {
        &columns[1..=self.ordering.len()]
    }

    pub fn options(&self) -> impl Iterator<Item = SortOptions> {
        self.ordering.iter().map(|key| key.options)
    }

    /// The input rows that this operation's output columns stand for.
    pub fn input_columns(&self, columns: &[ArrayRef]) -> Vec<ArrayRef> {
        self.inputs.iter().map(|&position| Arc::clone(&columns[1 + position])).collect()
    }
}

impl fmt::Display for Ranges {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ranges, order=[{}]", self.ordering)
    }
}

impl Operation for Ranges {
    fn template(&self) -> Arc<dyn ExecutionPlan> {
        Arc::new(SortExec::new(self.ordering.clone(), Arc::new(EmptyExec::new(Arc::clone(&self.input)))))
    }

    fn role(&self) -> Role {
        Role::Ranges
    }

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn shape(&self) -> &Arc<Shape> {
        &self.shape
    }

    fn feeder(self: Arc<Self>, _input: usize, _limit: usize) -> Result<Box<dyn Feeder>> {
        Ok(Box::new(SamplingFeeder { sampler: Sampler::new(Arc::clone(&self.converter)), ranges: self }))
    }

    fn informed(&self, notes: &[Buffer]) -> Result<Arc<dyn Operation>> {
        Ok(Arc::new(Self { splitters: Splitters::new(notes)?, ..self.clone() }))
    }

    fn finish(self: Arc<Self>, bucket: Bucket, _: &mut Workspace) -> Result<Batches> {
        let with_ranges = move |piece: Bucket| {
            let mut columns = piece.reader()?.arrays(None)?;
            let keys = self.converter.convert_columns(&columns[..self.shape.keys])?;
            let ranges = UInt32Array::from_iter_values(keys.iter().map(|key| self.splitters.range(key.data())));
            columns.insert(0, Arc::new(ranges));
            Ok(RecordBatch::try_new(self.schema(), columns)?)
        };
        Ok(stream::iter(bucket.pieces(PIECE_BYTES)).map(with_ranges).boxed())
    }
}

struct SamplingFeeder {
    ranges: Arc<Ranges>,
    sampler: Sampler,
}

impl Feeder for SamplingFeeder {
    fn push(&mut self, batch: RecordBatch, scatter: &mut Scatter) -> Result<()> {
        let (columns, keys) = (self.ranges.carried.evaluate(&batch)?, self.ranges.shape.keys);
        self.sampler.add(&columns[..keys])?;
        scatter.push(&columns, keys)
    }

    fn note(&mut self, destinations: usize) -> Result<Option<Vec<u8>>> {
        Ok(Some(self.sampler.finish(destinations)))
    }

    fn size(&self) -> usize {
        self.sampler.size()
    }
}
