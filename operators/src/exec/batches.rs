//! Gives the operators that follow batches of a useful size.

use arrow::array::RecordBatch;
use arrow::compute::BatchCoalescer;
use datafusion::common::Result;
use datafusion::execution::{RecordBatchStream, SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{TryStreamExt, stream};

/// Batches of less than this part of the batch size are worth copying into larger ones.
const SMALL_PART: usize = 8;

/// Slices large batches and joins small ones, keeping the rows' order. Both sides yield, so that a job can be stopped.
pub(super) fn resized(
    input: impl RecordBatchStream + Send + 'static,
    context: &TaskContext,
) -> SendableRecordBatchStream {
    let (schema, size) = (input.schema(), context.session_config().batch_size());
    let small = BatchCoalescer::new(input.schema(), size);
    let resizer = Resizer { input: Some(make_cooperative(Box::pin(input))), small, large: None, size };
    make_cooperative(Box::pin(RecordBatchStreamAdapter::new(schema, stream::try_unfold(resizer, Resizer::next))))
}

struct Resizer {
    /// Until it ends.
    input: Option<SendableRecordBatchStream>,
    small: BatchCoalescer,
    /// What is left of the latest large batch.
    large: Option<RecordBatch>,
    size: usize,
}

impl Resizer {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        loop {
            if let Some(batch) = self.small.next_completed_batch() {
                return Ok(Some((batch, self)));
            }
            if let Some(batch) = self.large.take() {
                let Some(rest) = batch.num_rows().checked_sub(self.size).filter(|&rest| rest > 0) else {
                    return Ok(Some((batch, self)));
                };
                self.large = Some(batch.slice(self.size, rest));
                return Ok(Some((batch.slice(0, self.size), self)));
            }
            let Some(input) = &mut self.input else { return Ok(None) };
            match input.try_next().await? {
                Some(batch) if batch.num_rows() <= self.size / SMALL_PART => self.small.push_batch(batch)?,
                large_or_end => {
                    self.small.finish_buffered_batch()?;
                    self.input.take_if(|_| large_or_end.is_none());
                    self.large = large_or_end;
                }
            }
        }
    }
}
