//! Rows between the engine's Arrow types and those that clients send and read.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options, concat_batches};
use arrow::datatypes::{DataType as ArrowType, Field as ArrowField, Fields, Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use datafusion::catalog::MemTable;
use headrace_functions::errors::OrError;
use headrace_functions::types::{entries_field, item_field, to_arrow, value_type};
use headrace_plan::dataframe::{FrameRelation, Opaque};
use headrace_plan::{DataType, Error, Field, Relation, Result};
use headrace_resolver::Table;

/// Rows that a plan carries. Their columns are matched with `fields` by position.
pub fn table(mut fields: Vec<Field>, batches: &[RecordBatch]) -> Result<Relation> {
    fields.iter_mut().for_each(|field| field.data_type = value_type(&field.data_type));
    let column = |(index, field): (usize, &Field)| ArrowField::new(index.to_string(), to_arrow(&field.data_type), true);
    let schema = Arc::new(Schema::new(fields.iter().enumerate().map(column).collect::<Fields>()));
    let batches = batches.iter().map(|batch| converted(batch, &schema)).collect::<Result<Vec<_>>>()?;
    // DataFusion would deal several batches out to partitions, and the rows would lose their order.
    let whole = concat_batches(&schema, &batches).or_error()?;
    let provider = Arc::new(MemTable::try_new(schema, vec![vec![whole]]).or_error()?);
    Ok(FrameRelation::Table(Opaque(Arc::new(Table::Data { provider, fields, qualifier: Vec::new() }))).into())
}

pub fn client_schema(fields: &[Field]) -> SchemaRef {
    let column = |field: &Field| ArrowField::new(&field.name, client_type(&field.data_type), true);
    Arc::new(Schema::new(fields.iter().map(column).collect::<Fields>()))
}

pub fn for_client(batch: &RecordBatch, fields: &[Field]) -> Result<RecordBatch> {
    converted(batch, &client_schema(fields))
}

fn client_type(data_type: &DataType) -> ArrowType {
    match data_type {
        DataType::String | DataType::Char(_) | DataType::Varchar(_) => ArrowType::Utf8,
        DataType::Array(element) => ArrowType::List(item_field(client_type(element))),
        DataType::Map(key, value) => ArrowType::Map(entries_field(client_type(key), client_type(value)), false),
        DataType::Struct(fields) => {
            // PySpark expects a struct's repeated names to be numbered.
            let namesakes =
                |name: &str, before: usize| fields[..before].iter().filter(|field| field.name == name).count();
            let member = |(index, field): (usize, &headrace_plan::StructField)| {
                let is_repeated = namesakes(&field.name, fields.len()) > 1;
                let name = if is_repeated {
                    format!("{}_{}", field.name, namesakes(&field.name, index))
                } else {
                    field.name.clone()
                };
                ArrowField::new(name, client_type(&field.data_type), true)
            };
            ArrowType::Struct(fields.iter().enumerate().map(member).collect())
        }
        other => to_arrow(other),
    }
}

fn converted(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    if batch.num_columns() != schema.fields().len() {
        let (given, wanted) = (batch.num_columns(), schema.fields().len());
        return Err(Error::invalid(format!("The rows have {given} columns, and their schema has {wanted}.")));
    }
    let columns = batch.columns().iter().zip(schema.fields()).map(|(array, field)| cast(array, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect::<Result<_>>()?, &options).or_error()
}

fn cast(array: &ArrayRef, to: &ArrowType) -> Result<ArrayRef> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() }).or_error()
}

/// An IPC stream of one batch.
pub fn encode(batch: &RecordBatch) -> Result<Bytes> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref()).or_error()?;
    writer.write(batch).or_error()?;
    Ok(writer.into_inner().or_error()?.into())
}

pub fn decode(stream: &[u8]) -> Result<(SchemaRef, Vec<RecordBatch>)> {
    let unreadable = |error| Error::invalid(format!("The rows are not an Arrow stream: {error}."));
    let reader = StreamReader::try_new(stream, None).map_err(unreadable)?;
    Ok((reader.schema(), reader.collect::<Result<_, _>>().map_err(unreadable)?))
}

/// Each row's values as text.
pub fn texts(batches: &[RecordBatch]) -> Result<Vec<Vec<Option<String>>>> {
    let mut rows = Vec::new();
    for batch in batches {
        let first = rows.len();
        rows.resize(first + batch.num_rows(), Vec::new());
        for column in batch.columns() {
            let column = cast(column, &ArrowType::Utf8)?;
            let values = column.as_string::<i32>().iter().map(|value| value.map(str::to_owned));
            rows[first..].iter_mut().zip(values).for_each(|(row, value)| row.push(value));
        }
    }
    Ok(rows)
}
