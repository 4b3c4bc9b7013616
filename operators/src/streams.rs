//! Streams of batches that an operation sorts or stores by itself, when they do not fit in memory.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use crate::operation::{Batches, compact};

/// A plan that gives `batches`, once.
pub(crate) fn source(
    schema: &SchemaRef,
    ordering: Option<LexOrdering>,
    batches: Batches,
) -> Result<Arc<dyn ExecutionPlan>> {
    let once = Arc::new(Once { schema: Arc::clone(schema), batches: Mutex::new(Some(batches)) });
    Ok(Arc::new(StreamingTableExec::try_new(Arc::clone(schema), vec![once], None, ordering, false, None)?))
}

/// DataFusion's external sort.
pub(crate) fn sort_on_disk(
    schema: &SchemaRef,
    ordering: LexOrdering,
    batches: Batches,
    context: &Arc<TaskContext>,
) -> Result<Batches> {
    Ok(SortExec::new(ordering, source(schema, None, batches)?).execute(0, Arc::clone(context))?.boxed())
}

/// A batch that may have no columns.
pub(crate) fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

/// The same rows, without the strings of others.
pub(crate) fn compacted(batch: &RecordBatch) -> Result<RecordBatch> {
    batch_of(batch.schema_ref(), batch.columns().iter().cloned().map(compact).collect(), batch.num_rows())
}

pub(crate) fn encode(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(&compacted(batch)?)?;
    Ok(writer.into_inner()?)
}

pub(crate) fn decode(mut bytes: Buffer) -> Result<RecordBatch> {
    StreamDecoder::new().decode(&mut bytes)?.ok_or_else(|| internal_datafusion_err!("A stored batch was cut short"))
}

struct Once {
    schema: SchemaRef,
    batches: Mutex<Option<Batches>>,
}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Rows of a bucket")
    }
}

impl PartitionStream for Once {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = stream::iter(self.batches.lock().take()).flatten();
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches))
    }
}
