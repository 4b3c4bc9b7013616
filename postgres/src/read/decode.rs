//! From the rows of a binary `COPY` to Arrow.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, BooleanBuilder, Date32Builder, Decimal128Builder, Float32Builder, Float64Builder,
    Int16Builder, Int32Builder, Int64Builder, ListArray, NullBufferBuilder, RecordBatch, RecordBatchOptions,
    StringViewBuilder, Time64MicrosecondBuilder, TimestampMicrosecondBuilder,
};
use arrow::buffer::OffsetBuffer;
use headrace_functions::errors::OrError;
use headrace_functions::time::calendar::MICROS_PER_DAY;
use headrace_functions::types::{item_field, to_arrow, to_arrow_schema};
use headrace_plan::{DataType, Error, Field, Result};

use super::Mapping;
use crate::{COPY_HEADER, COPY_TRAILER, EPOCH_DAYS, EPOCH_MICROS, NEGATIVE};

/// What Spark makes of `-infinity` and `infinity`: 0001-01-03, and the last millisecond of 9999.
const EXTREME_DAYS: [i32; 2] = [-719_160, 2_932_896];
const EXTREME_MICROS: [i64; 2] =
    [EXTREME_DAYS[0] as i64 * MICROS_PER_DAY, (EXTREME_DAYS[1] as i64 + 1) * MICROS_PER_DAY - 1000];

/// What a column holds that its type cannot.
type Decoded<T = ()> = Result<T, &'static str>;
const MALFORMED: &str = "a malformed value";
const TOO_LARGE: &str = "a value that is too large";

pub struct Decoder {
    fields: Vec<Field>,
    columns: Vec<Builder>,
    mapping: Mapping,
    has_begun: bool,
    pub rows: usize,
    pub bytes: usize,
}

impl Decoder {
    pub fn new(fields: &[Field], mapping: Mapping) -> Result<Self> {
        let columns = fields.iter().map(|field| Builder::new(&field.data_type, mapping)).collect::<Result<_>>()?;
        Ok(Self { fields: fields.to_vec(), columns, mapping, has_begun: false, rows: 0, bytes: 0 })
    }

    /// The server sends each row as one message, and the header with the first.
    pub fn push(&mut self, mut message: &[u8]) -> Result<()> {
        let malformed = || Error::failed("PostgreSQL sent a malformed row.");
        if !self.has_begun {
            message = message.strip_prefix(COPY_HEADER).ok_or_else(malformed)?;
        }
        self.has_begun = message != COPY_TRAILER;
        if !self.has_begun {
            return Ok(());
        }
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + message.len());
        if take(&mut message).map(u16::from_be_bytes) != Ok(self.columns.len() as u16) {
            return Err(malformed());
        }
        for (column, field) in self.columns.iter_mut().zip(&self.fields) {
            value(&mut message).and_then(|value| column.push(value)).map_err(|what| {
                let Field { name, data_type, .. } = field;
                let remedy =
                    if self.mapping == Mapping::DuckDb { "VARCHAR in `columns`" } else { "STRING in `customSchema`" };
                Error::failed(format!(
                    "The column `{name}` holds {what}, which cannot be read as {data_type}. \
                     Declare it {remedy}, or convert it in a `query`."
                ))
            })?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        (self.rows, self.bytes) = (0, 0);
        let columns = self.columns.iter_mut().map(Builder::finish).collect::<Result<_>>()?;
        RecordBatch::try_new_with_options(to_arrow_schema(&self.fields), columns, &options).or_error()
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Decoded<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk().ok_or(MALFORMED)?;
    *bytes = rest;
    Ok(*first)
}

/// The next value, which follows its length.
fn value<'a>(bytes: &mut &'a [u8]) -> Decoded<Option<&'a [u8]>> {
    let Ok(length) = usize::try_from(i32::from_be_bytes(take(bytes)?)) else { return Ok(None) };
    bytes.split_off(..length).map(Some).ok_or(MALFORMED)
}

fn fixed<const N: usize, T>(value: Option<&[u8]>, read: impl Fn([u8; N]) -> T) -> Decoded<Option<T>> {
    value.map(|bytes| bytes.try_into().map(read).map_err(|_| MALFORMED)).transpose()
}

enum Builder {
    Boolean(BooleanBuilder),
    Short(Int16Builder),
    Int(Int32Builder),
    Long(Int64Builder),
    Float(Float32Builder),
    Double(Float64Builder),
    /// With the least magnitude that is too large, and the scale.
    Decimal(Decimal128Builder, i128, i32),
    String(StringViewBuilder),
    Binary(BinaryBuilder),
    /// These two have what infinities become, if anything.
    Date(Date32Builder, Option<[i32; 2]>),
    Timestamp(TimestampMicrosecondBuilder, Option<[i64; 2]>),
    Time(Time64MicrosecondBuilder),
    List(Box<List>),
}

struct List {
    lengths: Vec<usize>,
    nulls: NullBufferBuilder,
    items: Builder,
}

impl Builder {
    fn new(data_type: &DataType, mapping: Mapping) -> Result<Self> {
        let is_spark = mapping != Mapping::DuckDb;
        Ok(match data_type {
            DataType::Boolean => Self::Boolean(BooleanBuilder::new()),
            DataType::Short => Self::Short(Int16Builder::new()),
            DataType::Int => Self::Int(Int32Builder::new()),
            DataType::Long => Self::Long(Int64Builder::new()),
            DataType::Float => Self::Float(Float32Builder::new()),
            DataType::Double => Self::Double(Float64Builder::new()),
            DataType::Decimal(precision, scale) => {
                let builder = Decimal128Builder::new().with_data_type(to_arrow(data_type));
                Self::Decimal(builder, 10_i128.pow((*precision).into()), (*scale).into())
            }
            DataType::String => Self::String(StringViewBuilder::new()),
            DataType::Binary => Self::Binary(BinaryBuilder::new()),
            DataType::Date => Self::Date(Date32Builder::new(), is_spark.then_some(EXTREME_DAYS)),
            DataType::Timestamp | DataType::TimestampNtz => {
                let builder = TimestampMicrosecondBuilder::new().with_data_type(to_arrow(data_type));
                Self::Timestamp(builder, is_spark.then_some(EXTREME_MICROS))
            }
            DataType::Time => Self::Time(Time64MicrosecondBuilder::new()),
            DataType::Array(item) => {
                let items = Self::new(item, mapping)?;
                Self::List(Box::new(List { lengths: Vec::new(), nulls: NullBufferBuilder::new(0), items }))
            }
            other => return Err(Error::internal(format!("no column of PostgreSQL is read as {other}"))),
        })
    }

    fn push(&mut self, value: Option<&[u8]>) -> Decoded {
        match self {
            Self::Boolean(values) => values.append_option(fixed(value, |[byte]| byte != 0)?),
            Self::Short(values) => values.append_option(fixed(value, i16::from_be_bytes)?),
            Self::Int(values) => values.append_option(fixed(value, i32::from_be_bytes)?),
            Self::Long(values) => values.append_option(fixed(value, i64::from_be_bytes)?),
            Self::Float(values) => values.append_option(fixed(value, f32::from_be_bytes)?),
            Self::Double(values) => values.append_option(fixed(value, f64::from_be_bytes)?),
            Self::Decimal(values, limit, scale) => {
                values.append_option(value.map(|bytes| numeric(bytes, *limit, *scale)).transpose()?);
            }
            Self::String(values) => {
                values.append_option(value.map(simdutf8::basic::from_utf8).transpose().map_err(|_| MALFORMED)?);
            }
            Self::Binary(values) => values.append_option(value),
            Self::Date(values, extremes) => values.append_option(match fixed(value, i32::from_be_bytes)? {
                Some(days @ (i32::MIN | i32::MAX)) => Some(extremes.ok_or("infinity")?[usize::from(days > 0)]),
                days => days.map(|days| days.checked_add(EPOCH_DAYS).ok_or(TOO_LARGE)).transpose()?,
            }),
            Self::Timestamp(values, extremes) => values.append_option(match fixed(value, i64::from_be_bytes)? {
                Some(micros @ (i64::MIN | i64::MAX)) => Some(extremes.ok_or("infinity")?[usize::from(micros > 0)]),
                micros => micros.map(|micros| micros.checked_add(EPOCH_MICROS).ok_or(TOO_LARGE)).transpose()?,
            }),
            Self::Time(values) => match fixed(value, i64::from_be_bytes)? {
                Some(MICROS_PER_DAY) => return Err("24:00:00"),
                micros => values.append_option(micros),
            },
            Self::List(list) => return list.push(value),
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(match self {
            Self::Boolean(values) => Arc::new(values.finish()),
            Self::Short(values) => Arc::new(values.finish()),
            Self::Int(values) => Arc::new(values.finish()),
            Self::Long(values) => Arc::new(values.finish()),
            Self::Float(values) => Arc::new(values.finish()),
            Self::Double(values) => Arc::new(values.finish()),
            Self::Decimal(values, ..) => Arc::new(values.finish()),
            Self::String(values) => Arc::new(values.finish()),
            Self::Binary(values) => Arc::new(values.finish()),
            Self::Date(values, _) => Arc::new(values.finish()),
            Self::Timestamp(values, _) => Arc::new(values.finish()),
            Self::Time(values) => Arc::new(values.finish()),
            Self::List(list) => {
                let (items, offsets) = (list.items.finish()?, OffsetBuffer::from_lengths(list.lengths.drain(..)));
                let field = item_field(items.data_type().clone());
                Arc::new(ListArray::try_new(field, offsets, items, list.nulls.finish()).or_error()?)
            }
        })
    }
}

impl List {
    fn push(&mut self, array: Option<&[u8]>) -> Decoded {
        let Some(mut bytes) = array else {
            self.lengths.push(0);
            self.nulls.append_null();
            return Ok(());
        };
        // After the number of dimensions come a flag and the items' type, and after each length its first index.
        let number = |bytes: &mut &[u8]| take(bytes).map(|number| u32::from_be_bytes(number) as usize);
        let (dimensions, _) = (number(&mut bytes)?, take::<8>(&mut bytes)?);
        let length = |_| number(&mut bytes).and_then(|length| number(&mut bytes).map(|_| length));
        let lengths: Vec<usize> = (0..dimensions).map(length).collect::<Decoded<_>>()?;
        self.fill(if lengths.is_empty() { &[0] } else { &lengths }, &mut bytes)
    }

    fn fill(&mut self, lengths: &[usize], bytes: &mut &[u8]) -> Decoded {
        const MISSHAPEN: &str = "an array with another number of dimensions than it is declared with";
        let (&length, inner) = lengths.split_first().ok_or(MISSHAPEN)?;
        self.lengths.push(length);
        self.nulls.append_non_null();
        (0..length).try_for_each(|_| match &mut self.items {
            Builder::List(list) => list.fill(inner, bytes),
            items if inner.is_empty() => items.push(value(bytes)?),
            _ => Err(MISSHAPEN),
        })
    }
}

/// A `numeric` is digits of base 10,000, and the power of the first. Halves round away from zero.
fn numeric(mut bytes: &[u8], limit: i128, scale: i32) -> Decoded<i128> {
    let [_, _, w0, w1, s0, s1, _, _] = take(&mut bytes)?;
    let (weight, sign) = (i32::from(i16::from_be_bytes([w0, w1])), u16::from_be_bytes([s0, s1]));
    if sign > NEGATIVE {
        return Err("NaN or infinity");
    }
    // `place` is the power of ten, in the result, of the last digit that `sum` holds.
    let (mut sum, mut place) = (0_i128, 4 * (weight + 1) + scale);
    for digit in bytes.as_chunks().0.iter().map(|digit| u16::from_be_bytes(*digit)) {
        if place < 0 {
            break;
        }
        let (factor, kept) = match u32::try_from(4 - place) {
            Ok(dropped @ 1..) => (10_u16.pow(4 - dropped), (digit + 10_u16.pow(dropped) / 2) / 10_u16.pow(dropped)),
            _ => (10_000, digit),
        };
        sum = sum.checked_mul(factor.into()).and_then(|sum| sum.checked_add(kept.into())).ok_or(TOO_LARGE)?;
        place -= 4;
    }
    let factor = 10_i128.checked_pow(if sum == 0 { 0 } else { place.max(0).unsigned_abs() });
    let magnitude = factor.and_then(|factor| sum.checked_mul(factor)).filter(|sum| *sum < limit).ok_or(TOO_LARGE)?;
    Ok(if sign == NEGATIVE { -magnitude } else { magnitude })
}
