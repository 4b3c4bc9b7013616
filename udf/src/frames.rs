//! The messages between an operator and its worker: a tag, a length in 8 bytes, and that many bytes.
//!
//! The operator sends `WORK`, an empty `BATCH` of the results' types, a `PICKLE` for each function, the input's
//! `BATCH`es and `END`. The worker answers with `BATCH`es as it goes, and then `END` or `ERROR`.

use std::io;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::buffer::Buffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType as ArrowType, Field, FieldRef, Fields, Schema};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::{ReadHalf, WriteHalf};

pub const WORK: u8 = b'W';
pub const PICKLE: u8 = b'P';
/// An Arrow stream of one batch.
pub const BATCH: u8 = b'B';
pub const END: u8 = b'E';
/// A traceback.
pub const ERROR: u8 = b'X';

pub async fn send(socket: &mut WriteHalf<'_>, tag: u8, body: &[u8]) -> io::Result<()> {
    socket.write_all(&[&[tag][..], &(body.len() as u64).to_le_bytes()].concat()).await?;
    socket.write_all(body).await
}

pub async fn receive(socket: &mut ReadHalf<'_>) -> io::Result<(u8, Vec<u8>)> {
    let (tag, length) = (socket.read_u8().await?, socket.read_u64_le().await?);
    let mut body = Vec::new();
    body.try_reserve_exact(length as usize)?;
    if socket.take(length).read_to_end(&mut body).await? as u64 != length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok((tag, body))
}

pub fn encode(columns: &[ArrayRef], rows: usize, zone: &str) -> Result<Vec<u8>, ArrowError> {
    let columns = columns.iter().map(|column| cast(column, &as_spark_sends(column.data_type(), zone)));
    let columns: Vec<ArrayRef> = columns.collect::<Result<_, _>>()?;
    let field = |(place, column): (usize, &ArrayRef)| Field::new(format!("_{place}"), column.data_type().clone(), true);
    let schema = Arc::new(Schema::new(columns.iter().enumerate().map(field).collect::<Fields>()));
    let batch =
        RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))?;
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(&batch)?;
    writer.into_inner()
}

pub fn decode(body: Vec<u8>) -> Result<RecordBatch, ArrowError> {
    let batch = StreamDecoder::new().decode(&mut Buffer::from_vec(body))?;
    batch.ok_or_else(|| ArrowError::IpcError("a Python worker sent no batch".to_owned()))
}

/// Users' code expects plain strings, and timestamps that name the session's zone.
fn as_spark_sends(data_type: &ArrowType, zone: &str) -> ArrowType {
    let inner =
        |field: &FieldRef| Arc::new(field.as_ref().clone().with_data_type(as_spark_sends(field.data_type(), zone)));
    match data_type {
        ArrowType::Utf8View => ArrowType::Utf8,
        ArrowType::Timestamp(unit, Some(_)) => ArrowType::Timestamp(*unit, Some(zone.into())),
        ArrowType::List(item) => ArrowType::List(inner(item)),
        ArrowType::Map(entries, sorted) => ArrowType::Map(inner(entries), *sorted),
        ArrowType::Struct(fields) => ArrowType::Struct(fields.iter().map(inner).collect()),
        other => other.clone(),
    }
}
