//! What a Parquet footer says: the schema, the calendar, and the bounds of row groups and pages.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray, UInt64Array};
use arrow::datatypes::{DataType as ArrowType, Schema, TimeUnit};
use headrace_functions::errors::OrError;
use headrace_functions::time::zone::Zone;
use headrace_functions::types::from_arrow_schema;
use headrace_plan::settings::{PARQUET_DATETIME_REBASE, PARQUET_INT96_REBASE};
use headrace_plan::{DataType, Error, Field, Result};
use itertools::Itertools;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::async_reader::MetadataFetch;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};

use super::{cache, leaves, unreadable};
use crate::conform::{Conformer, map_leaves};
use crate::formats::Request;
use crate::formats::calendar::Calendar;
use crate::input::Input;
use crate::prune::Bounds;
use crate::spark_schema;

/// Marks the arrays that were INT96, which has a calendar of its own.
const INT96_ZONE: &str = "+00:00";
/// With this option, 16 fixed bytes in a string column are a UUID, as they are in an Iceberg table.
pub const UUIDS_AS_TEXT: &str = "headrace.uuidsAsText";

/// A file whose columns have been matched with those that a scan wants.
#[derive(Clone)]
pub(crate) struct ParquetFile {
    pub(super) input: Input,
    pub(super) metadata: ArrowReaderMetadata,
    /// For each wanted column, its position among the file's top-level columns.
    pub(super) roots: Vec<Option<usize>>,
    /// For each wanted column, the leaf columns that are read of it.
    leaves: Vec<Vec<usize>>,
    pub(super) conformer: Conformer,
    pub(super) types: Vec<DataType>,
}

/// The schema that Spark infers: its own record of it, or else one from Parquet's types. Arrow's record is ignored.
pub(in crate::formats) async fn schema(input: Input, binary_as_string: bool) -> Result<Vec<Field>> {
    let metadata = load(&input.with_tail().await?).await?;
    if let Some(Ok(fields)) = property(&metadata, spark_schema::PARQUET_FOOTER_KEY).map(spark_schema::parse) {
        return Ok(fields);
    }
    let mut fields = from_arrow_schema(&decoding_schema(&metadata)?)?;
    for field in fields.iter_mut().filter(|_| binary_as_string) {
        let as_string = |leaf: &DataType| if *leaf == DataType::Binary { DataType::String } else { leaf.clone() };
        field.data_type = field.data_type.map_leaves(&as_string);
    }
    Ok(fields)
}

async fn load(mut input: &Input) -> Result<Arc<ParquetMetaData>> {
    let before = |end: u64, length: usize| match end.checked_sub(length as u64) {
        Some(start) => Ok(start..end),
        None => Err(ParquetError::EOF("the file is shorter than its footer".to_owned())),
    };
    let loading = async move {
        let tail = before(input.size, FOOTER_SIZE)?;
        let length = FooterTail::try_from(&input.fetch(tail.clone()).await?[..])?;
        if length.is_encrypted_footer() {
            return Err(ParquetError::General("its footer is encrypted".to_owned()));
        }
        cache::parse(&input.fetch(before(tail.start, length.metadata_length())?).await?)
    };
    loading.await.map_err(unreadable_footer)
}

fn unreadable_footer(error: ParquetError) -> Error {
    unreadable(error).with_class("FAILED_READ_FILE.CANNOT_READ_FILE_FOOTER")
}

fn property<'a>(metadata: &'a ParquetMetaData, key: &str) -> Option<&'a str> {
    let entry = metadata.file_metadata().key_value_metadata()?.iter().find(|entry| entry.key == key)?;
    Some(entry.value.as_deref().unwrap_or_default())
}

/// The Arrow types to decode into: strings as views, and INT96 as microseconds, which hold every year.
fn decoding_schema(metadata: &ParquetMetaData) -> Result<Schema> {
    let columns = metadata.file_metadata().schema_descr();
    let mut physical_types = columns.columns().iter().map(|column| column.physical_type());
    let mut replace = |leaf: &ArrowType| match (physical_types.next(), leaf) {
        (Some(PhysicalType::INT96), _) => ArrowType::Timestamp(TimeUnit::Microsecond, Some(INT96_ZONE.into())),
        (_, ArrowType::Utf8) => ArrowType::Utf8View,
        _ => leaf.clone(),
    };
    let plain = parquet_to_arrow_schema(columns, None).map_err(unreadable)?;
    Ok(Schema::new(plain.fields().iter().map(|field| map_leaves(field, &mut replace)).collect::<Vec<_>>()))
}

fn conformer(metadata: &ParquetMetaData, request: &Request) -> Result<Conformer> {
    let zone = Zone::parse(property(metadata, "org.apache.spark.timeZone").unwrap_or(&request.settings.time_zone))?;
    let calendar = |since: &str, marker: &str, mode: &str, setting| match property(metadata, "org.apache.spark.version")
    {
        Some(version) if version < since || property(metadata, marker).is_some() => Ok(Calendar::Hybrid(zone)),
        Some(_) => Ok(Calendar::Proleptic),
        None => Calendar::of_mode(mode, setting, zone),
    };
    let Request { format, settings, .. } = request;
    let mode = format.options.get("datetimeRebaseMode").unwrap_or(&settings.datetime_rebase);
    let general = calendar("3.0.0", "org.apache.spark.legacyDateTime", mode, PARQUET_DATETIME_REBASE.name)?;
    let mode = format.options.get("int96RebaseMode").unwrap_or(&settings.int96_rebase);
    let int96 = calendar("3.1.0", "org.apache.spark.legacyINT96", mode, PARQUET_INT96_REBASE.name)?;
    let has_uuids = format.options.get(UUIDS_AS_TEXT).is_some();
    let rebase = move |array: ArrayRef, to: &DataType| match array.data_type() {
        ArrowType::FixedSizeBinary(16) if has_uuids && *to == DataType::String => Ok(uuid_texts(&array)),
        ArrowType::Timestamp(_, None) => Ok(array),
        ArrowType::Timestamp(_, Some(zone)) if &**zone == INT96_ZONE => int96.rebase(array),
        ArrowType::Timestamp(TimeUnit::Millisecond, zone) => general.rebase(
            arrow::compute::cast(&array, &ArrowType::Timestamp(TimeUnit::Microsecond, zone.clone())).or_error()?,
        ),
        _ => general.rebase(array),
    };
    Ok(Conformer { case_sensitive: settings.case_sensitive, leaf_rule: Arc::new(rebase) })
}

fn uuid_texts(array: &ArrayRef) -> ArrayRef {
    let uuids = array.as_fixed_size_binary().iter().map(|bytes| uuid::Uuid::from_slice(bytes?).ok());
    Arc::new(uuids.map(|uuid| Some(uuid?.to_string())).collect::<StringViewArray>())
}

impl ParquetFile {
    pub async fn open(input: Input, request: &Request) -> Result<Self> {
        let input = input.with_tail().await?;
        let metadata = load(&input).await?;
        let conformer = conformer(&metadata, request)?;
        let schema = Arc::new(decoding_schema(&metadata)?);
        let roots = request.stored_names.iter().map(|name| name.find(schema.fields(), conformer.case_sensitive));
        let roots = roots.collect::<Result<Vec<_>>>()?;
        let leaves = leaves::wanted(request, schema.fields(), &roots)?;
        let options = ArrowReaderOptions::new().with_schema(schema);
        let metadata = ArrowReaderMetadata::try_new(metadata, options).map_err(unreadable)?;
        let types = request.wanted_fields().into_iter().map(|field| field.data_type).collect();
        Ok(Self { input, metadata, roots, leaves, conformer, types })
    }

    /// Reads the page index, if there is one.
    pub(super) async fn load_page_bounds(&mut self) -> Result<()> {
        let loader = ParquetMetaDataReader::new_with_metadata(self.metadata.metadata().as_ref().clone());
        let mut loader = loader.with_page_index_policy(PageIndexPolicy::Optional);
        loader.load_page_index(&self.input).await.map_err(unreadable_footer)?;
        let options = ArrowReaderOptions::new().with_schema(Arc::clone(self.metadata.schema()));
        let metadata = Arc::new(loader.finish().map_err(unreadable_footer)?);
        self.metadata = ArrowReaderMetadata::try_new(metadata, options).map_err(unreadable)?;
        Ok(())
    }

    pub fn rows(&self) -> u64 {
        self.row_groups().iter().map(|group| group.num_rows() as u64).sum()
    }

    pub fn size(&self) -> u64 {
        self.input.size
    }

    pub(super) fn row_groups(&self) -> &[RowGroupMetaData] {
        self.metadata.metadata().row_groups()
    }

    /// The positions of the leaf columns that make up these wanted columns.
    pub(super) fn leaves(&self, columns: impl IntoIterator<Item = usize>) -> Vec<usize> {
        columns.into_iter().flat_map(|column| &self.leaves[column]).copied().sorted_unstable().dedup().collect()
    }

    /// About how many bytes a wanted column's values take.
    pub fn decoded_bytes(&self, column: usize) -> u64 {
        let leaves = self.leaves([column]);
        let chunks = self.row_groups().iter().flat_map(|group| leaves.iter().map(|&leaf| group.column(leaf)));
        chunks.map(|chunk| chunk.unencoded_byte_array_data_bytes().unwrap_or(chunk.uncompressed_size()) as u64).sum()
    }

    /// The one leaf of a wanted column that is not nested.
    pub(super) fn flat_leaf(&self, column: usize) -> Option<usize> {
        let is_flat = !self.metadata.schema().field(self.roots[column]?).data_type().is_nested();
        self.leaves[column].first().copied().filter(|_| is_flat)
    }

    /// For each row group, about how many values a wanted column's dictionary has, and the group's rows.
    pub fn distinct_in_groups(&self, column: usize) -> impl Iterator<Item = (u64, u64)> {
        let leaf = self.flat_leaf(column);
        self.row_groups().iter().map(move |group| {
            let values = leaf.map(|leaf| group.column(leaf)).and_then(|chunk| {
                if let Some(count) = chunk.statistics().and_then(|statistics| statistics.distinct_count_opt()) {
                    return Some(count as i64);
                }
                let width = match chunk.column_type() {
                    PhysicalType::INT32 | PhysicalType::FLOAT => 4,
                    PhysicalType::BYTE_ARRAY => {
                        4 + chunk.unencoded_byte_array_data_bytes().unwrap_or(0) / group.num_rows().max(1)
                    }
                    _ => 8,
                };
                // Codes hardly compress, so all that compression saved is put down to the dictionary.
                let compressed = chunk.data_page_offset() - chunk.dictionary_page_offset().filter(|&at| at > 0)?;
                Some((compressed + (chunk.uncompressed_size() - chunk.compressed_size()).max(0)) / width.max(1))
            });
            (
                values.filter(|&values| values > 0).unwrap_or(i64::MAX).min(group.num_rows()) as u64,
                group.num_rows() as u64,
            )
        })
    }

    pub fn row_group_bounds(&self, column: usize) -> Option<Bounds> {
        let (converter, _) = self.converter(column)?;
        let groups = self.row_groups();
        let (min, max) = (converter.row_group_mins(groups).ok()?, converter.row_group_maxes(groups).ok()?);
        self.bounds(column, min, max, converter.row_group_null_counts(groups).ok()?)
    }

    /// The rows of each of a column's pages in one row group, with their bounds.
    pub(super) fn page_bounds(&self, column: usize, group: usize) -> Option<(Vec<Range<usize>>, Bounds)> {
        let (index, offsets) = (self.metadata.metadata().column_index()?, self.metadata.metadata().offset_index()?);
        let (converter, leaf) = self.converter(column)?;
        let starts = offsets.get(group)?.get(leaf)?.page_locations().iter().map(|page| page.first_row_index as usize);
        let ends: Vec<usize> = starts.chain([self.row_groups()[group].num_rows() as usize]).collect();
        let min = converter.data_page_mins(index, offsets, [&group]).ok()?;
        let max = converter.data_page_maxes(index, offsets, [&group]).ok()?;
        let null_counts = converter.data_page_null_counts(index, offsets, [&group]).ok()?;
        let pages: Vec<_> = ends.windows(2).map(|ends| ends[0]..ends[1]).collect();
        let is_whole = !pages.is_empty() && [min.len(), max.len(), null_counts.len()] == [pages.len(); 3];
        Some((pages, self.bounds(column, min, max, null_counts).filter(|_| is_whole)?))
    }

    fn converter(&self, column: usize) -> Option<(StatisticsConverter<'_>, usize)> {
        let field = self.metadata.schema().fields().get(self.roots[column]?)?;
        let leaf = self.flat_leaf(column)?;
        let schema = self.metadata.parquet_schema();
        // Old writers ordered bytes as if they were signed, and INT96 has no order.
        let is_old =
            |group: &RowGroupMetaData| group.column(leaf).statistics().is_some_and(|s| s.is_min_max_deprecated());
        let is_ordered = match schema.column(leaf).physical_type() {
            PhysicalType::INT96 => false,
            PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY => !self.row_groups().iter().any(is_old),
            _ => true,
        };
        let converter = StatisticsConverter::from_column_index(leaf, field, schema).ok().filter(|_| is_ordered)?;
        Some((converter.with_missing_null_counts_as_zero(false), leaf))
    }

    fn bounds(&self, column: usize, min: ArrayRef, max: ArrayRef, null_counts: UInt64Array) -> Option<Bounds> {
        let conform = |array| self.conformer.conform(&array, &self.types[column], &Default::default()).ok();
        Some(Bounds { min: conform(min)?, max: conform(max)?, null_counts })
    }
}
