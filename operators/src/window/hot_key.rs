//! Computes window functions over one partition that does not fit in memory.
//!
//! The rows are sorted on disk. Functions that look only a little ahead then stream over them. For the others the
//! sorted rows are stored in chunks and read again, forwards or backwards.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{FieldRef, Schema, SchemaRef, UInt64Type};
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::windows::WindowAggExec;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::picker::Picker;
use super::shares::Share;
use super::streaming;
use super::totals::{Total, repeated};
use crate::buckets::{Extent, Spill};
use crate::disk_sort::DiskSort;
use crate::operation::Batches;
use crate::streams::{batch_of, cooperative, decode, encode, in_chunks};

type Expr = Arc<dyn WindowExpr>;

pub(crate) struct HotKey {
    pub template: Arc<WindowAggExec>,
    pub chunk_bytes: usize,
    pub context: Arc<TaskContext>,
}

/// The functions by how they are computed, each with its position in the window. Their columns come in this order.
#[derive(Default)]
struct Passes {
    totals: Vec<(usize, Total)>,
    picked: Vec<(usize, Picker)>,
    backward: Vec<(usize, Expr)>,
    forward: Vec<(usize, Expr)>,
}

impl Passes {
    fn new(exprs: &[Expr]) -> Result<Self> {
        let mut passes = Self::default();
        for (index, expr) in exprs.iter().enumerate() {
            if let Some(share) = Share::of(expr.as_ref()) {
                let pass = if share.counts_backward() { &mut passes.backward } else { &mut passes.forward };
                pass.push((index, share.ranking_expr(expr.as_ref())?));
            } else if let Some(total) = Total::new(expr)? {
                passes.totals.push((index, total));
            } else if expr.uses_bounded_memory() {
                passes.forward.push((index, Arc::clone(expr)));
            } else if let Some(picker) = Picker::new(expr) {
                passes.picked.push((index, picker));
            } else if let Some(reversed) = expr.get_reverse_expr().filter(|reversed| reversed.uses_bounded_memory()) {
                passes.backward.push((index, reversed));
            } else {
                passes.forward.push((index, Arc::clone(expr)));
            }
        }
        Ok(passes)
    }

    fn positions(&self) -> Vec<usize> {
        let stored = self.totals.iter().map(|total| total.0).chain(self.picked.iter().map(|picked| picked.0));
        stored.chain(self.backward.iter().chain(&self.forward).map(|streamed| streamed.0)).collect()
    }
}

impl HotKey {
    pub fn sort_and_evaluate(self, batches: Batches) -> Batches {
        let Some(ordering) = LexOrdering::new(self.template.window_expr()[0].order_by().to_vec()) else {
            return self.evaluate(batches);
        };
        let (schema, context) = (self.template.input().schema(), Arc::clone(&self.context));
        let sorted = DiskSort { schema, ordering, run_bytes: self.chunk_bytes, context }.sort(batches);
        self.evaluate(sorted)
    }

    /// `batches` are in the window's order.
    pub fn evaluate(self, batches: Batches) -> Batches {
        stream::once(self.start(batches)).try_flatten().boxed()
    }

    async fn start(self, batches: Batches) -> Result<Batches> {
        let (exprs, mut schema) = (self.template.window_expr(), self.template.input().schema());
        let (inputs, mut batches, mut rows) = (schema.fields().len(), cooperative(&schema, batches), 0);
        let shares: Vec<_> = exprs.iter().map(|expr| Share::of(expr.as_ref())).collect();
        let passes = Passes::new(exprs)?;
        let positions = passes.positions();
        let Passes { mut totals, mut picked, backward, forward } = passes;

        if forward.len() < exprs.len() || shares.iter().any(Option::is_some) {
            let observe = |chunk: &RecordBatch| {
                rows += chunk.num_rows() as u64;
                totals.iter_mut().try_for_each(|(_, total)| total.add(chunk))?;
                picked.iter_mut().try_for_each(|(_, picker)| picker.observe(chunk))
            };
            let chunks = self.store(batches, observe).await?;
            if chunks.is_empty() {
                return Ok(stream::empty().boxed());
            }
            let totals: Vec<_> = totals.into_iter().map(|(_, total)| total.value()).try_collect()?;
            let added = positions[..totals.len() + picked.len()].iter().map(|&index| exprs[index].field());
            schema = extended(&schema, added.try_collect()?);
            let wider = Arc::clone(&schema);
            let extend = move |(index, chunk): (usize, Extent)| {
                let chunk = decode(chunk.load()?)?;
                let mut columns = [chunk.columns().to_vec(), repeated(&totals, chunk.num_rows())?].concat();
                for (_, picker) in &picked {
                    columns.push(picker.evaluate(index, &chunk)?);
                }
                batch_of(&wider, columns, chunk.num_rows())
            };
            let chunks = chunks.into_iter().enumerate();
            if backward.is_empty() {
                batches = stream::iter(chunks).map(extend).boxed();
            } else {
                batches = stream::iter(chunks.rev()).map(move |chunk| reversed(extend(chunk)?)).boxed();
                (schema, batches) = stream_over(&schema, batches, backward)?;
                let chunks = self.store(batches, |_| Ok(())).await?;
                batches = stream::iter(chunks.into_iter().rev()).map(|chunk| reversed(decode(chunk.load()?)?)).boxed();
            }
        }
        if !forward.is_empty() {
            (_, batches) = stream_over(&schema, batches, forward)?;
        }

        let schema = self.template.schema();
        let arrange = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let computed = positions.iter().zip(&batch.columns()[inputs..]).sorted_by_key(|(index, _)| **index);
            let computed = computed.map(|(&index, column)| match shares[index] {
                Some(share) => share.values(column.as_primitive::<UInt64Type>().values().iter().map(|&at| (at, rows))),
                None => Arc::clone(column),
            });
            batch_of(&schema, batch.columns()[..inputs].iter().cloned().chain(computed).collect(), batch.num_rows())
        };
        Ok(batches.map(arrange).boxed())
    }

    /// Writes the rows to disk in chunks, each of which `observe` sees.
    async fn store(
        &self,
        batches: Batches,
        mut observe: impl FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<Vec<Extent>> {
        let (mut spill, mut stored) = (Spill::create(&self.context)?, Vec::new());
        let mut chunks = in_chunks(batches, self.chunk_bytes);
        while let Some(chunk) = chunks.try_next().await? {
            observe(&chunk)?;
            stored.push(spill.append(&encode(&chunk)?)?);
        }
        spill.finish()?;
        Ok(stored)
    }
}

/// Adds the functions' columns to rows that are in their order.
fn stream_over(schema: &SchemaRef, batches: Batches, exprs: Vec<(usize, Expr)>) -> Result<(SchemaRef, Batches)> {
    let exprs: Vec<_> = exprs.into_iter().map(|(_, expr)| expr).collect();
    let schema = extended(schema, exprs.iter().map(|expr| expr.field()).try_collect()?);
    Ok((Arc::clone(&schema), streaming::evaluate(exprs, schema, batches)))
}

fn extended(schema: &Schema, added: Vec<FieldRef>) -> SchemaRef {
    Arc::new(Schema::new([schema.fields().to_vec(), added].concat()))
}

fn reversed(batch: RecordBatch) -> Result<RecordBatch> {
    let rows = UInt32Array::from_iter_values((0..batch.num_rows() as u32).rev());
    let columns: Vec<ArrayRef> = take_arrays(batch.columns(), &rows, None)?;
    batch_of(batch.schema_ref(), columns, batch.num_rows())
}
