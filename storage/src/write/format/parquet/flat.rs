//! Writes a flat column of numbers or text as Snappy pages, a batch at a time.
//!
//! The library's writer lists, gathers, compares and codes each value in turn, which costs more than compressing it.
//! It still makes the chunk's statistics, from only the NULLs and the extreme values of each batch.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, NullBufferBuilder, UInt32Array, new_null_array};
use arrow::compute::{filter, take};
use arrow::datatypes::{DataType, FieldRef};
use parquet::arrow::arrow_writer::{ArrowColumnWriter, compute_leaves};
use parquet::basic::{Compression, Encoding, Type};
use parquet::column::page::Page;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

use super::pages::Pages;
use super::runs::{put_codes, put_presence};
use super::values::Values;

const PAGE_ROWS: usize = 1 << 16;
/// Also the size past which a dictionary is given up.
const PAGE_BYTES: usize = 1 << 20;

pub(super) struct FlatWriter {
    field: FieldRef,
    column: ColumnDescPtr,
    statistics: Option<ArrowColumnWriter>,
    values: Values,
    /// For each row of the open page.
    present: NullBufferBuilder,
    pages: Pages,
    /// Of the pages that have ended.
    rows: u64,
    text_bytes: usize,
}

impl FlatWriter {
    pub fn takes(field: &FieldRef, column: &ColumnDescriptor, properties: &WriterProperties) -> bool {
        let is_known = matches!(
            (column.physical_type(), field.data_type()),
            (Type::INT32, DataType::Int32 | DataType::Date32 | DataType::Decimal128(..))
                | (Type::INT64, DataType::Int64 | DataType::Timestamp(..) | DataType::Decimal128(..))
                | (Type::FLOAT, DataType::Float32)
                | (Type::DOUBLE, DataType::Float64)
                | (Type::BYTE_ARRAY, DataType::Utf8View)
        );
        is_known && field.is_nullable() && properties.compression(column.path()) == Compression::SNAPPY
    }

    pub fn new(
        field: &FieldRef,
        column: ColumnDescPtr,
        library: ArrowColumnWriter,
        properties: &WriterProperties,
        is_coded: bool,
    ) -> Self {
        let has_statistics = properties.statistics_enabled(column.path()) != EnabledStatistics::None;
        Self {
            field: Arc::clone(field),
            values: Values::new(is_coded, has_statistics),
            statistics: has_statistics.then_some(library),
            column,
            present: NullBufferBuilder::new(0),
            pages: Pages::default(),
            rows: 0,
            text_bytes: 0,
        }
    }

    pub fn is_coded(&self) -> bool {
        self.values.is_coded
    }

    pub fn bytes(&self) -> usize {
        self.pages.size + self.values.bytes()
    }

    pub fn write(&mut self, array: &ArrayRef) -> Result<()> {
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        let dense = &match nulls {
            Some(nulls) => filter(array, &BooleanArray::new(nulls.inner().clone(), None))?,
            None => Arc::clone(array),
        };
        let text_bytes = dense.as_string_view_opt().map_or(0, |text| text.lengths().map(|n| n as usize).sum());
        if text_bytes > PAGE_BYTES && array.len() > 1 {
            let half = array.len() / 2;
            self.write(&array.slice(0, half))?;
            return self.write(&array.slice(half, array.len() - half));
        }
        self.text_bytes += text_bytes;
        match nulls {
            Some(nulls) => self.present.append_buffer(nulls),
            None => self.present.append_n_non_nulls(array.len()),
        }
        let extremes = self.values.append(dense, self.column.physical_type());
        if let Some(statistics) = &mut self.statistics {
            let extremes = take(dense, &UInt32Array::from(extremes), None)?;
            for shown in [extremes, new_null_array(array.data_type(), array.null_count())] {
                if !shown.is_empty() {
                    compute_leaves(&self.field, &shown)?.iter().try_for_each(|leaf| statistics.write(leaf))?;
                }
            }
        }
        let has_outgrown = self.values.is_coded && self.values.dictionary.len() > PAGE_BYTES;
        if has_outgrown || self.present.len() >= PAGE_ROWS || self.values.plain.len() >= PAGE_BYTES {
            self.end_page()?;
        }
        self.values.is_coded &= !has_outgrown;
        Ok(())
    }

    fn end_page(&mut self) -> Result<()> {
        let rows = self.present.len();
        if rows == 0 {
            return Ok(());
        }
        let mut page = Vec::new();
        put_presence(&mut page, rows, self.present.finish().as_ref());
        let encoding = if self.values.is_coded {
            put_codes(&mut page, &self.values.codes, self.values.entries());
            self.values.codes.clear();
            Encoding::RLE_DICTIONARY
        } else {
            page.append(&mut self.values.plain);
            Encoding::PLAIN
        };
        self.rows += rows as u64;
        self.pages.push(&page, |buf| Page::DataPage {
            buf,
            num_values: rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })
    }

    /// The chunk's bytes, and its description.
    pub fn close(mut self) -> Result<(Pages, ColumnCloseResult)> {
        self.end_page()?;
        let has_dictionary = self.pages.kinds.iter().any(|kind| kind.encoding == Encoding::RLE_DICTIONARY);
        let mut pages = Pages::default();
        if has_dictionary {
            let (num_values, encoding) = (self.values.entries(), Encoding::PLAIN);
            pages.push(&self.values.dictionary, |buf| Page::DictionaryPage {
                buf,
                num_values,
                encoding,
                is_sorted: false,
            })?;
        }
        let data_offset = pages.size;
        pages.append(self.pages);

        let is_text = self.column.physical_type() == Type::BYTE_ARRAY;
        let mut metadata = ColumnChunkMetaData::builder(self.column)
            .set_compression(Compression::SNAPPY)
            .set_encodings(pages.kinds.iter().map(|kind| kind.encoding).chain([Encoding::RLE]).collect())
            .set_page_encoding_stats(pages.kinds.clone())
            .set_num_values(self.rows as i64)
            .set_total_compressed_size(pages.size as i64)
            .set_total_uncompressed_size(pages.uncompressed_size as i64)
            .set_dictionary_page_offset(has_dictionary.then_some(0))
            .set_data_page_offset(data_offset as i64)
            .set_unencoded_byte_array_data_bytes(is_text.then_some(self.text_bytes as i64));
        let shown = self.statistics.map(ArrowColumnWriter::close).transpose()?;
        if let Some(statistics) = shown.as_ref().and_then(|shown| shown.close().metadata.statistics()) {
            metadata = metadata.set_statistics(statistics.clone());
        }
        let chunk = ColumnCloseResult {
            bytes_written: pages.size as u64,
            rows_written: self.rows,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok((pages, chunk))
    }
}
