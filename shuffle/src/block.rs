//! Batches as self-contained Arrow IPC streams.

use std::io::Write;

use arrow::array::{Array, ArrayData, RecordBatch};
use arrow::buffer::Buffer;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;

type Result<T> = std::result::Result<T, ArrowError>;

pub fn write(batch: &RecordBatch, sink: impl Write) -> Result<()> {
    let mut writer = StreamWriter::try_new(sink, batch.schema_ref())?;
    writer.write(batch)?;
    writer.finish()
}

/// The batch shares the block's memory, where that is aligned.
pub fn read(block: Bytes) -> Result<RecordBatch> {
    StreamDecoder::new()
        .decode(&mut Buffer::from(block))?
        .ok_or_else(|| ArrowError::IpcError("a shuffle block was cut short".to_owned()))
}

/// About how many bytes a compact batch takes as a block.
pub fn size(batch: &RecordBatch) -> usize {
    fn data_size(data: &ArrayData) -> usize {
        let own: usize = data.buffers().iter().map(Buffer::len).sum();
        own + data.child_data().iter().map(data_size).sum::<usize>()
    }
    batch.columns().iter().map(|column| data_size(&column.to_data())).sum()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, ListBuilder, StringViewArray, StringViewBuilder, UInt32Array};
    use arrow::compute::take_record_batch;
    use headrace_operators::compacted;

    use super::*;

    #[test]
    fn a_part_of_a_batch_carries_only_its_own_strings() {
        let texts: Vec<String> = (0..1000).map(|n| format!("{n:0100}")).collect();
        let mut lists = ListBuilder::new(StringViewBuilder::new());
        texts.iter().for_each(|text| lists.append_value([Some(text), None]));
        let whole = RecordBatch::try_from_iter([
            ("text", Arc::new(StringViewArray::from_iter_values(&texts)) as ArrayRef),
            ("list", Arc::new(lists.finish())),
        ]);
        let part = take_record_batch(&whole.unwrap(), &UInt32Array::from(vec![7, 500])).unwrap();

        let mut block = Vec::new();
        write(&compacted(&part).unwrap(), &mut block).unwrap();
        assert!(block.len() < 4000, "{} bytes", block.len());
        assert_eq!(read(block.clone().into()).unwrap(), part);
        block.truncate(block.len() / 2);
        assert!(read(block.into()).is_err());
    }
}
