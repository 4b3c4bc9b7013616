//! Streams of batches that an operation stores by itself, when they do not fit in memory.

use std::fmt;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, GenericByteViewArray, RecordBatch, RecordBatchOptions, make_array,
};
use arrow::buffer::Buffer;
use arrow::compute::concat_batches;
use arrow::datatypes::{ByteViewType, DataType, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::stream::Fuse;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use crate::ipc;
use crate::operation::{Batches, size_of_columns};

/// Yields now and then. Reading a bucket never waits, so without this a job could not be stopped.
pub(crate) fn cooperative(schema: &SchemaRef, batches: Batches) -> Batches {
    make_cooperative(Box::pin(RecordBatchStreamAdapter::new(Arc::clone(schema), batches))).boxed()
}

/// The same rows, in batches of at least `bytes` but for the last.
pub(crate) fn in_chunks(batches: Batches, bytes: usize) -> Batches {
    let next = move |mut batches: Fuse<Batches>| async move {
        let (mut waiting, mut size) = (Vec::new(), 0);
        while size < bytes
            && let Some(batch) = batches.try_next().await?
        {
            size += size_of_columns(batch.columns()).max(batch.num_rows());
            waiting.extend((batch.num_rows() > 0).then_some(batch));
        }
        let Some(first) = waiting.first() else { return Ok(None) };
        Ok(Some((concat_batches(first.schema_ref(), &waiting)?, batches)))
    };
    stream::try_unfold(batches.fuse(), next).boxed()
}

/// A batch that may have no columns.
pub(crate) fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

/// The same rows, without the bytes that none refers to. A filtered or split batch shares the strings of the whole.
pub fn compacted(batch: &RecordBatch) -> Result<RecordBatch> {
    batch_of(batch.schema_ref(), batch.columns().iter().map(compact_array).collect::<Result<_>>()?, batch.num_rows())
}

pub(crate) fn compact_array(array: &ArrayRef) -> Result<ArrayRef> {
    fn compact_views<T: ByteViewType>(views: &GenericByteViewArray<T>) -> ArrayRef {
        let held: usize = views.data_buffers().iter().map(Buffer::len).sum();
        let is_sparse = held > 0 && views.total_buffer_bytes_used() < held - held / 4;
        Arc::new(if is_sparse { views.gc() } else { views.clone() })
    }
    Ok(match array.data_type() {
        DataType::Utf8View => compact_views(array.as_string_view()),
        DataType::BinaryView => compact_views(array.as_binary_view()),
        nested if nested.is_nested() => {
            let data = array.to_data();
            let compact_child = |child: &ArrayData| Ok(compact_array(&make_array(child.clone()))?.to_data());
            let children = data.child_data().iter().map(compact_child).collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => Arc::clone(array),
    })
}

pub(crate) fn encode(batch: &RecordBatch) -> Result<Vec<u8>> {
    Ok(ipc::write(&compacted(batch)?, Vec::new())?)
}

pub(crate) fn decode(bytes: Buffer) -> Result<RecordBatch> {
    Ok(ipc::read(bytes)?)
}

/// A plan that gives `batches`, once.
pub(crate) fn source(schema: &SchemaRef, batches: Batches) -> Result<Arc<dyn ExecutionPlan>> {
    let once = Arc::new(Once { schema: Arc::clone(schema), batches: Mutex::new(Some(batches)) });
    Ok(Arc::new(StreamingTableExec::try_new(Arc::clone(schema), vec![once], None, [], false, None)?))
}

struct Once {
    schema: SchemaRef,
    batches: Mutex<Option<Batches>>,
}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Rows in a stream")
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
