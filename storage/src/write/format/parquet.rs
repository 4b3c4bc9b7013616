//! Parquet files as Spark lays them out, with each column's encoding chosen from the first rows.

mod flat;
mod groups;
mod pages;
mod runs;
mod values;

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, RecordBatch, make_array};
use arrow::datatypes::{DataType as ArrowType, Field as ArrowField, FieldRef, Fields, IntervalUnit, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use datafusion::error::Result;
use hashbrown::HashSet;
use headrace_plan::Field;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, PARQUET_FIELD_ID_META_KEY};
use parquet::basic::{BrotliLevel, Compression as Codec, GzipLevel, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use self::groups::GroupWriter;
use super::statistics::DeltaStatistics;
use super::{Compression, Encoder, Encoding, chunks};
use crate::names::StoredName;
use crate::spark_schema::{self, PARQUET_FOOTER_KEY};
use crate::write::sink::Sink;

/// The rows of a file that decide its encodings.
pub(in crate::write) const SAMPLE_ROWS: usize = 4096;
/// Values drawn evenly from as many as a dictionary holds repeat about this rarely in a sample.
const VALUES_PER_REPEAT: usize = 64;

pub(super) struct ParquetEncoder {
    writer: GroupWriter,
    /// The schema to relabel batches with, if it is not their own.
    relabelled: Option<SchemaRef>,
    statistics: Option<DeltaStatistics>,
    has_ids: bool,
}

impl ParquetEncoder {
    pub(super) fn new(sink: Sink, fields: &[Field], sample: &RecordBatch, encoding: &Encoding) -> Result<Self> {
        let (compression, statistics_columns) = (encoding.compression, encoding.delta_statistics);
        let has_ids = !encoding.field_ids.is_empty();
        let schema = Arc::new(Schema::new(stored_fields(sample.schema_ref().fields(), &encoding.field_ids)));
        let mut properties = WriterProperties::builder()
            .set_compression(codec(compression))
            .set_coerce_types(true)
            .set_offset_index_disabled(true)
            .set_write_batch_size(8192)
            .set_data_page_row_count_limit(65_536)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_key_value_metadata(Some(vec![KeyValue::new(
                PARQUET_FOOTER_KEY.to_owned(),
                spark_schema::to_json(fields),
            )]));
        let leaves = ArrowSchemaConverter::new().with_coerce_types(true).convert(&schema)?;
        for (leaf, column) in leaves.columns().iter().zip(sample.columns().iter().flat_map(leaf_values)) {
            let (column, path) = (column.slice(0, column.len().min(SAMPLE_ROWS)), leaf.path().clone());
            properties = properties.set_column_dictionary_enabled(path.clone(), repeats_often(&column)?);
            if statistics_columns.is_none() && !has_ids && (leaf.max_rep_level() > 0 || !bounds_can_prune(&column)) {
                properties = properties.set_column_statistics_enabled(path, EnabledStatistics::None);
            }
        }
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_schema_root("spark_schema".to_owned())
            .with_skip_arrow_metadata(true);
        Ok(Self {
            writer: GroupWriter::new(sink, Arc::clone(&schema), options)?,
            relabelled: (schema.fields() != sample.schema_ref().fields()).then_some(schema),
            statistics: statistics_columns.map(|columns| DeltaStatistics::new(fields, columns)),
            has_ids,
        })
    }
}

impl Encoder for ParquetEncoder {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if let Some(statistics) = &mut self.statistics {
            statistics.observe(batch);
        }
        let Some(schema) = &self.relabelled else { return Ok(self.writer.write(batch)?) };
        let columns = batch.columns().iter().zip(schema.fields());
        let columns = columns.map(|(column, field)| Ok(make_array(relabel(column.to_data(), field.data_type())?)));
        Ok(self.writer.write(&RecordBatch::try_new(Arc::clone(schema), columns.collect::<Result<_>>()?)?)?)
    }

    fn buffered_bytes(&self) -> usize {
        self.writer.memory_size()
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.writer.flush()?)
    }

    fn finish(self: Box<Self>) -> Result<Option<String>> {
        let footer = self.writer.close()?;
        if self.has_ids {
            return Ok(Some(chunks::to_json(&footer)));
        }
        Ok(self.statistics.map(|statistics| statistics.to_json(&footer)))
    }
}

fn codec(compression: Compression) -> Codec {
    match compression {
        Compression::None => Codec::UNCOMPRESSED,
        Compression::Gzip => Codec::GZIP(GzipLevel::default()),
        Compression::Zstd => Codec::ZSTD(ZstdLevel::default()),
        Compression::Lz4 => Codec::LZ4,
        Compression::Lz4Raw => Codec::LZ4_RAW,
        Compression::Brotli => Codec::BROTLI(BrotliLevel::default()),
        // `Encoding::new` gives Parquet neither of the last two.
        Compression::Snappy | Compression::Zlib | Compression::Bzip2 => Codec::SNAPPY,
    }
}

/// In the order of a file's columns.
fn leaf_values(array: &ArrayRef) -> Vec<ArrayRef> {
    match array.data_type() {
        ArrowType::List(_) => leaf_values(array.as_list::<i32>().values()),
        ArrowType::Map(..) => array.as_map().entries().columns().iter().flat_map(leaf_values).collect(),
        ArrowType::Struct(_) => array.as_struct().columns().iter().flat_map(leaf_values).collect(),
        _ => vec![Arc::clone(array)],
    }
}

/// Codes are smaller than values and quicker to compress, but a dictionary is wasted on a column that outgrows it.
fn repeats_often(sample: &ArrayRef) -> Result<bool> {
    let converter = RowConverter::new(vec![SortField::new(sample.data_type().clone())])?;
    let rows = converter.convert_columns(std::slice::from_ref(sample))?;
    let (nulls, distinct) = (sample.logical_null_count(), rows.iter().collect::<HashSet<_>>().len());
    let values = sample.len() - nulls;
    let repeats = (values + usize::from(nulls > 0)).saturating_sub(distinct);
    // A sample that is not full is the whole file, in which a dictionary pays only if most values are repeats.
    Ok(repeats > 0 && repeats * if sample.len() < SAMPLE_ROWS { 2 } else { VALUES_PER_REPEAT } >= values)
}

/// Whether a row group's least and greatest value are worth finding. Text is slow to compare, and
/// its bounds prune only if it is in order. Bounds of floats leave out NaN, which for Spark is the
/// greatest value, so that Spark would skip rows that match.
fn bounds_can_prune(sample: &ArrayRef) -> bool {
    match sample.data_type() {
        ArrowType::Utf8View => {
            let values = || sample.as_string_view().iter().flatten();
            values().is_sorted() || values().rev().is_sorted()
        }
        ArrowType::Binary | ArrowType::Float32 | ArrowType::Float64 => false,
        _ => true,
    }
}

/// `ids` is empty, or has an entry for each field.
fn stored_fields(fields: &Fields, ids: &[StoredName]) -> Fields {
    let own = ids.iter().map(Some).chain(std::iter::repeat(None));
    let stored = |(field, own): (_, Option<&StoredName>)| {
        stored_field(field, own.and_then(|own| own.id), own.map_or(&[], |own| &own.children))
    };
    fields.iter().zip(own).map(stored).collect()
}

/// Spark stores a year-month interval as its number of months.
fn stored_field(field: &FieldRef, id: Option<i32>, parts: &[StoredName]) -> FieldRef {
    let stored = match field.data_type() {
        ArrowType::Interval(IntervalUnit::YearMonth) => ArrowType::Int32,
        ArrowType::List(item) => ArrowType::List(Arc::clone(&stored_fields(&[Arc::clone(item)].into(), parts)[0])),
        ArrowType::Map(entries, sorted) => ArrowType::Map(stored_field(entries, None, parts), *sorted),
        ArrowType::Struct(fields) => ArrowType::Struct(stored_fields(fields, parts)),
        other => other.clone(),
    };
    let metadata = id.map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())).into_iter().collect();
    Arc::new(ArrowField::new(field.name(), stored, field.is_nullable()).with_metadata(metadata))
}

/// The same buffers under a type of the same layout.
fn relabel(data: ArrayData, to: &ArrowType) -> Result<ArrayData> {
    if data.data_type() == to {
        return Ok(data);
    }
    let child_fields = match to {
        ArrowType::List(child) | ArrowType::Map(child, _) => std::slice::from_ref(child),
        ArrowType::Struct(fields) => fields,
        _ => &[],
    };
    let children = data.child_data().iter().zip(child_fields);
    let children = children.map(|(child, field)| relabel(child.clone(), field.data_type())).collect::<Result<_>>()?;
    Ok(data.into_builder().data_type(to.clone()).child_data(children).build()?)
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int64Array, StringViewArray};

    use super::*;

    #[test]
    fn encodings_follow_the_sample() {
        let unique: ArrayRef = Arc::new(Int64Array::from_iter_values(0..1000));
        let labels: ArrayRef = Arc::new(StringViewArray::from_iter_values(["b", "a", "c"].iter().cycle().take(1000)));
        let ordered: ArrayRef = Arc::new(StringViewArray::from_iter([Some("a"), None, Some("b")]));
        assert!(!repeats_often(&unique).unwrap() && bounds_can_prune(&unique));
        assert!(repeats_often(&labels).unwrap() && !bounds_can_prune(&labels));
        assert!(bounds_can_prune(&ordered));
    }
}
