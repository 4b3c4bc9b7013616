//! Sorts more rows than fit in memory: in runs, which are written to disk and then merged.
//!
//! DataFusion's own external sort fails when its merge outgrows the memory that it had set aside. Here the pieces
//! that a merge holds are cut to fit.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, UnboundedMemoryPool};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::buckets::{Extent, Spill};
use crate::memory;
use crate::operation::{Batches, size_of_columns};
use crate::streams::{cooperative, decode, encode, in_chunks};
use crate::window::RowOrder;

/// The most runs in one merge.
const FAN_IN: usize = if cfg!(test) { 4 } else { 64 };

/// A sorted run's pieces.
type Run = Vec<Extent>;

/// Sorts a stream within a small share of the memory pool. Equal rows keep their order.
pub fn sort_on_disk(
    input: SendableRecordBatchStream,
    ordering: LexOrdering,
    context: Arc<TaskContext>,
) -> SendableRecordBatchStream {
    let reservation = MemoryConsumer::new("Sort on disk").register(context.memory_pool());
    let (schema, run_bytes) = (input.schema(), memory::set_aside(&context, &reservation));
    let sorted = DiskSort { schema: Arc::clone(&schema), ordering, run_bytes, context }.sort(input.boxed());
    let sorted = sorted.inspect(move |_| {
        let _held_until_the_end = &reservation;
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, sorted))
}

#[derive(Clone)]
pub(crate) struct DiskSort {
    pub schema: SchemaRef,
    pub ordering: LexOrdering,
    /// It holds about three times this much.
    pub run_bytes: usize,
    pub context: Arc<TaskContext>,
}

impl DiskSort {
    /// Equal rows keep their order.
    pub fn sort(self, batches: Batches) -> Batches {
        let sorted = async move {
            let (mut spill, mut runs) = (Spill::create(&self.context)?, Vec::new());
            let mut chunks = in_chunks(cooperative(&self.schema, batches), self.run_bytes);
            while let Some(chunk) = chunks.try_next().await? {
                runs.push(self.write(&chunk, &self.order(&chunk)?, &mut spill)?);
            }
            spill.finish()?;
            while runs.len() > FAN_IN {
                runs = self.merge_into_fewer(runs).await?;
            }
            self.merge(runs)
        };
        stream::once(sorted).try_flatten().boxed()
    }

    fn order(&self, chunk: &RecordBatch) -> Result<UInt32Array> {
        let keys =
            self.ordering.iter().map(|key| key.evaluate_to_sort_column(chunk).map(|it| (it.values, key.options)));
        RowOrder::sorted_rows(&keys.try_collect::<_, Vec<_>, _>()?, chunk.num_rows())
    }

    /// Writes the given rows in pieces, small enough that a merge can hold one of each run.
    fn write(&self, batch: &RecordBatch, rows: &UInt32Array, spill: &mut Spill) -> Result<Run> {
        let pieces = size_of_columns(batch.columns()).div_ceil(self.run_bytes / FAN_IN).max(1);
        let step = rows.len().div_ceil(pieces).max(1);
        let piece = |start: usize| take_record_batch(batch, &rows.slice(start, step.min(rows.len() - start)));
        (0..rows.len()).step_by(step).map(|start| spill.append(&encode(&piece(start)?)?)).collect()
    }

    async fn merge_into_fewer(&self, runs: Vec<Run>) -> Result<Vec<Run>> {
        let (mut spill, mut longer) = (Spill::create(&self.context)?, Vec::new());
        for group in runs.chunks(FAN_IN) {
            let (mut merged, mut run) = (self.merge(group.to_vec())?, Run::new());
            while let Some(batch) = merged.try_next().await? {
                run.extend(self.write(&batch, &(0..batch.num_rows() as u32).collect(), &mut spill)?);
            }
            longer.push(run);
        }
        spill.finish()?;
        Ok(longer)
    }

    fn merge(&self, runs: Vec<Run>) -> Result<Batches> {
        if runs.is_empty() {
            return Ok(stream::empty().boxed());
        }
        let read = |run: Run| {
            let pieces = stream::iter(run).map(|piece| decode(piece.load()?));
            make_cooperative(Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), pieces)))
        };
        // The caller has reserved what the pieces take.
        let uncounted: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
        let merge = StreamingMergeBuilder::new()
            .with_streams(runs.into_iter().map(read).collect())
            .with_schema(Arc::clone(&self.schema))
            .with_expressions(&self.ordering)
            .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
            .with_batch_size(self.context.session_config().batch_size())
            .with_reservation(MemoryConsumer::new("Merge").register(&uncounted))
            .with_round_robin_tie_breaker(false);
        Ok(merge.build()?.boxed())
    }
}
