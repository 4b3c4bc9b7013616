//! A batch as a self-contained Arrow IPC stream, which is how rows are spilled and shuffled.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;

pub fn write<W: Write>(batch: &RecordBatch, sink: W) -> Result<W, ArrowError> {
    let mut writer = StreamWriter::try_new(sink, batch.schema_ref())?;
    writer.write(batch)?;
    writer.into_inner()
}

/// The batch shares the stream's memory, where that is aligned.
pub fn read(mut stream: Buffer) -> Result<RecordBatch, ArrowError> {
    let batch = StreamDecoder::new().decode(&mut stream)?;
    batch.ok_or_else(|| ArrowError::IpcError("a stored batch was cut short".to_owned()))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, ListBuilder, StringViewArray, StringViewBuilder, UInt32Array};
    use arrow::compute::take_record_batch;

    use super::*;
    use crate::compacted;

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

        let mut block = write(&compacted(&part).unwrap(), Vec::new()).unwrap();
        assert!(block.len() < 4000, "{} bytes", block.len());
        assert_eq!(read(Buffer::from_vec(block.clone())).unwrap(), part);
        block.truncate(block.len() / 2);
        assert!(read(Buffer::from_vec(block)).is_err());
    }
}
