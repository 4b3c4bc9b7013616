//! Reads a flat, dictionary-encoded column chunk as its dictionary and its codes.
//!
//! Arrow's reader gives only values, so a filter would test every row, and every row would be looked up.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, StringViewArray, make_array, make_view};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use bytes::Bytes;
use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::runs::Runs;
use crate::input::Input;

/// How many rows are decoded at once on the way to a later row of the same page.
const SKIP_ROWS: usize = 8 << 10;

pub(super) struct CodedChunk {
    pages: SerializedPageReader<Input>,
    has_levels: bool,
    /// In the type in which the file stores it. [`widened`] gives the column's own.
    pub dictionary: ArrayRef,
    /// The NULL flags and the codes of the current page.
    page: Option<(Option<Runs>, Runs)>,
    /// What is left of the current page.
    rest: Range<usize>,
    levels: Vec<u32>,
}

/// Each row's position in the dictionary, or 0 where it is NULL.
pub(super) struct Codes {
    pub codes: Vec<u32>,
    pub nulls: Option<NullBuffer>,
}

fn damaged(what: &str) -> ParquetError {
    ParquetError::General(format!("a column's {what} is cut short"))
}

fn is_coded(encoding: Encoding) -> bool {
    matches!(encoding, Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY)
}

impl CodedChunk {
    /// Returns `None` unless the chunk starts with a dictionary of a type that we read.
    pub fn open(input: &Input, chunk: &ColumnChunkMetaData, rows: usize, data_type: &DataType) -> Result<Option<Self>> {
        let column = chunk.column_descr();
        let is_known = match (chunk.column_type(), data_type) {
            (Type::INT32, DataType::Int32 | DataType::Date32 | DataType::Decimal128(..)) => true,
            (Type::INT64, DataType::Int64 | DataType::Timestamp(..) | DataType::Decimal128(..)) => true,
            (Type::FLOAT, DataType::Float32) | (Type::DOUBLE, DataType::Float64) => true,
            (Type::BYTE_ARRAY, DataType::Utf8View) => true,
            (Type::FIXED_LEN_BYTE_ARRAY, DataType::Decimal128(..)) => (1..=16).contains(&column.type_length()),
            _ => false,
        };
        let turns_plain = chunk.page_encoding_stats_mask().is_some_and(|used| !used.encodings().all(is_coded));
        if !is_known || turns_plain || !chunk.encodings().any(is_coded) || column.max_rep_level() > 0 {
            return Ok(None);
        }
        let mut pages = SerializedPageReader::new(Arc::new(input.clone()), chunk, rows, None)?;
        let Some(Page::DictionaryPage { buf, num_values: count @ 1.., .. }) = pages.get_next_page()? else {
            return Ok(None);
        };
        let dictionary = match (chunk.column_type(), data_type) {
            (Type::BYTE_ARRAY, _) => strings(buf, count as usize)?,
            (Type::FIXED_LEN_BYTE_ARRAY, _) => wide_decimals(&buf, count as usize, column.type_length() as usize)?,
            (Type::INT32, DataType::Decimal128(..)) => numbers(buf, count as usize, DataType::Int32)?,
            (Type::INT64, DataType::Decimal128(..)) => numbers(buf, count as usize, DataType::Int64)?,
            _ => numbers(buf, count as usize, data_type.clone())?,
        };
        let has_levels = column.max_def_level() > 0;
        Ok(Some(Self { pages, has_levels, dictionary, page: None, rest: 0..0, levels: Vec::new() }))
    }

    /// The codes of `rows`, which follow all that were read before, or `None` on meeting a page of another encoding.
    pub fn read(&mut self, rows: Range<usize>) -> Result<Option<Codes>> {
        let (mut codes, mut row) = (vec![0; rows.len()], rows.start);
        self.levels.clear();
        while row < rows.end {
            if self.rest.end <= row && !self.turn_to(row)? {
                return Ok(None);
            }
            while self.rest.start < row {
                self.decode(&mut vec![0; SKIP_ROWS.min(row - self.rest.start)], 0)?;
                self.levels.clear();
            }
            let (done, count) = (row - rows.start, self.rest.end.min(rows.end) - row);
            self.decode(&mut codes[done..done + count], done)?;
            row += count;
        }
        if codes.iter().fold(0, |most, &code| code.max(most)) as usize >= self.dictionary.len() {
            return Err(damaged("dictionary"));
        }
        let nulls = (!self.levels.is_empty()).then(|| {
            self.levels.resize(codes.len(), 1);
            NullBuffer::new(BooleanBuffer::collect_bool(codes.len(), |row| self.levels[row] != 0))
        });
        Ok(Some(Codes { codes, nulls: nulls.filter(|nulls| nulls.null_count() > 0) }))
    }

    /// Decodes the page's next rows. If any may be NULL, their flags go into `self.levels` from `offset`.
    fn decode(&mut self, codes: &mut [u32], offset: usize) -> Result<()> {
        let (levels, runs) = self.page.as_mut().ok_or_else(|| damaged("chunk"))?;
        self.rest.start += codes.len();
        let Some(levels) = levels.as_mut().filter(|_| !codes.is_empty()) else { return runs.fill(codes) };
        if levels.skip_run_of(1, codes.len())? {
            return runs.fill(codes);
        }
        self.levels.resize(offset + codes.len(), 1);
        let flags = &mut self.levels[offset..];
        levels.fill(flags)?;
        let mut present = flags.iter().filter(|&&flag| flag != 0).count();
        runs.fill(&mut codes[..present])?;
        for (row, &flag) in flags.iter().enumerate().rev() {
            present -= usize::from(flag != 0);
            codes[row] = codes[present] * u32::from(flag != 0);
        }
        Ok(())
    }

    /// Starts on the page that holds `row`, without decompressing those before it. Returns whether it holds codes.
    fn turn_to(&mut self, row: usize) -> Result<bool> {
        let mut start = self.rest.end;
        while start < row
            && let Some(count) = self.pages.peek_next_page()?.and_then(|page| page.num_levels)
            && start + count <= row
        {
            self.pages.skip_next_page()?;
            start += count;
        }
        let page = self.pages.get_next_page()?.ok_or_else(|| damaged("chunk"))?;
        let levels = match &page {
            _ if !is_coded(page.encoding()) => return Ok(false),
            Page::DataPage { .. } if !self.has_levels => 0..0,
            Page::DataPage { buf, def_level_encoding: Encoding::RLE, .. } => {
                4..4 + u32::from_le_bytes(*buf.first_chunk().ok_or_else(|| damaged("page"))?) as usize
            }
            Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len: 0, .. } => 0..*def_levels_byte_len as usize,
            _ => return Ok(false),
        };
        // A page of NULLs may have no codes at all.
        let (bytes, rows) = (page.buffer(), page.num_values() as usize);
        let width = bytes.get(levels.end..).ok_or_else(|| damaged("page"))?.first().copied().unwrap_or(0);
        let codes = Runs::new(bytes.slice((levels.end + 1).min(bytes.len())..), width)?;
        self.page = Some((self.has_levels.then(|| Runs::new(bytes.slice(levels), 1)).transpose()?, codes));
        self.rest = start..start + rows;
        Ok(true)
    }
}

/// Some of a dictionary's values, in the column's type.
pub(super) fn widened(values: ArrayRef, data_type: &DataType) -> ArrayRef {
    let decimals: Decimal128Array = match (values.data_type(), data_type) {
        (DataType::Int32, DataType::Decimal128(..)) => values.as_primitive::<Int32Type>().unary(i128::from),
        (DataType::Int64, DataType::Decimal128(..)) => values.as_primitive::<Int64Type>().unary(i128::from),
        (DataType::Decimal128(..), _) => values.as_primitive().clone(),
        _ => return values,
    };
    Arc::new(decimals.with_data_type(data_type.clone()))
}

fn numbers(page: Bytes, count: usize, data_type: DataType) -> Result<ArrayRef> {
    let data = arrow::array::ArrayData::builder(data_type).len(count).add_buffer(page.into());
    Ok(make_array(data.align_buffers(true).build()?))
}

fn wide_decimals(page: &[u8], count: usize, width: usize) -> Result<ArrayRef> {
    let value = |bytes: &[u8]| bytes[1..].iter().fold(i128::from(bytes[0] as i8), |high, &low| high << 8 | low as i128);
    let bytes = page.get(..count * width).ok_or_else(|| damaged("dictionary"))?;
    Ok(Arc::new(Decimal128Array::from_iter_values(bytes.chunks_exact(width).map(value))))
}

fn strings(page: Bytes, count: usize) -> Result<ArrayRef> {
    let (mut views, mut start) = (Vec::with_capacity(count.min(page.len())), 0);
    for _ in 0..count {
        let text = page[start..].split_first_chunk().and_then(|(n, rest)| rest.get(..u32::from_le_bytes(*n) as usize));
        let text = text.ok_or_else(|| damaged("dictionary"))?;
        views.push(make_view(text, 0, start as u32 + 4));
        start += 4 + text.len();
    }
    let (is_ascii, buffers) = (page.is_ascii(), vec![Buffer::from(page)]);
    if !is_ascii {
        return Ok(Arc::new(StringViewArray::try_new(views.into(), buffers, None)?));
    }
    // SAFETY: each view was made from bytes of the page, and any stretch of ASCII is UTF-8.
    Ok(Arc::new(unsafe { StringViewArray::new_unchecked(views.into(), buffers, None) }))
}
