//! Reads a flat, dictionary-encoded column chunk as its dictionary and its codes.
//!
//! Arrow's reader gives only values, so a filter would test every row, and every row would be looked up.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, NullBufferBuilder, StringViewArray, make_array, make_view,
};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use bytes::Bytes;
use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::runs::{self, Runs};
use crate::input::Input;

/// How many rows are decoded at once on the way to a later row of the same page.
const SKIP_ROWS: usize = 8 << 10;

/// For each eight rows' flags: which of the next eight codes each row takes, or 8 if it is NULL.
static SOURCES: [[u8; 8]; 256] = {
    let (mut sources, mut place) = ([[8; 8]; 256], 0_usize);
    while place < 256 * 8 {
        let (flags, row) = (place / 8, place % 8);
        if flags >> row & 1 == 1 {
            sources[flags][row] = (flags & ((1 << row) - 1)).count_ones() as u8;
        }
        place += 1;
    }
    sources
};

pub(super) struct CodedChunk {
    pages: SerializedPageReader<Input>,
    rows: usize,
    has_levels: bool,
    /// In the type in which the file stores it. [`widened`] gives the column's own.
    pub dictionary: ArrayRef,
    /// The NULLs and the codes of the current page.
    page: Option<(Option<NullBuffer>, Runs)>,
    /// What is left of the current page.
    rest: Range<usize>,
}

/// Each row's position in the dictionary, or the dictionary's length where it is NULL.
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
        Ok(Some(Self { pages, rows, has_levels, dictionary, page: None, rest: 0..0 }))
    }

    /// The codes of `rows`, which follow all that were read before, or `None` on meeting a page of another encoding.
    pub fn read(&mut self, rows: Range<usize>) -> Result<Option<Codes>> {
        let (mut codes, mut present) = (vec![0; rows.len() + 8], 0);
        let (mut nulls, mut row) = (NullBufferBuilder::new(rows.len()), rows.start);
        while row < rows.end {
            if self.rest.end <= row && !self.turn_to(row)? {
                return Ok(None);
            }
            while self.rest.start < row {
                let count = SKIP_ROWS.min(row - self.rest.start);
                self.decode(count, &mut vec![0; count], &mut NullBufferBuilder::new(count))?;
            }
            let count = self.rest.end.min(rows.end) - row;
            present += self.decode(count, &mut codes[present..], &mut nulls)?;
            row += count;
        }
        if codes[..present].iter().fold(0, |most, &code| code.max(most)) as usize >= self.dictionary.len() {
            return Err(damaged("dictionary"));
        }
        let nulls = nulls.finish().filter(|_| present < rows.len());
        if let Some(nulls) = &nulls {
            codes = spaced(&codes, nulls, self.dictionary.len() as u32);
        }
        codes.truncate(rows.len());
        Ok(Some(Codes { codes, nulls }))
    }

    /// Decodes the page's next `rows`. Only those with a value get a code, and it returns how many they are.
    fn decode(&mut self, rows: usize, codes: &mut [u32], nulls: &mut NullBufferBuilder) -> Result<usize> {
        let (in_page, runs) = self.page.as_mut().ok_or_else(|| damaged("chunk"))?;
        let own = in_page.as_ref().map(|all| all.slice(all.len() - self.rest.len(), rows));
        match &own {
            Some(own) => nulls.append_buffer(own),
            None => nulls.append_n_non_nulls(rows),
        }
        self.rest.start += rows;
        let present = rows - own.map_or(0, |own| own.null_count());
        runs.fill(&mut codes[..present]).map(|()| present)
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
        if rows > self.rows.saturating_sub(start) {
            return Err(ParquetError::General("a page has more rows than its row group".to_owned()));
        }
        self.page = Some((if self.has_levels { runs::nulls(&bytes[levels], rows)? } else { None }, codes));
        self.rest = start..start + rows;
        Ok(true)
    }
}

/// Moves `codes`, which end in eight more than are used, to the rows that have a value, and gives the others `null`.
fn spaced(codes: &[u32], nulls: &NullBuffer, null: u32) -> Vec<u32> {
    let (mut next, flags) = (0, nulls.inner().sliced());
    let groups = flags[..nulls.len().div_ceil(8)].iter().map(move |&flags| {
        let group = codes[next..].first_chunk().map_or([null; 8], |next| spread(*next, flags, null));
        next += flags.count_ones() as usize;
        group
    });
    groups.collect::<Vec<_>>().into_flattened()
}

/// Gives the rows whose flag is set the first of `codes`, in order.
#[inline]
fn spread(codes: [u32; 8], flags: u8, null: u32) -> [u32; 8] {
    let sources = SOURCES[usize::from(flags)];
    #[cfg(all(target_arch = "x86_64", target_feature = "avx2"))]
    // SAFETY: the build has AVX2, and any 32 bytes are both a vector and eight integers.
    unsafe {
        use std::arch::x86_64::*;
        let sources = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(i64::from_le_bytes(sources)));
        let moved = _mm256_permutevar8x32_epi32(std::mem::transmute::<[u32; 8], __m256i>(codes), sources);
        let is_null = _mm256_cmpeq_epi32(sources, _mm256_set1_epi32(8));
        std::mem::transmute::<__m256i, [u32; 8]>(_mm256_blendv_epi8(moved, _mm256_set1_epi32(null as i32), is_null))
    }
    #[cfg(not(all(target_arch = "x86_64", target_feature = "avx2")))]
    sources.map(|source| codes.get(usize::from(source)).copied().unwrap_or(null))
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
