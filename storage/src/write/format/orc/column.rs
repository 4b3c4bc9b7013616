//! One column of an ORC stripe, with those nested in it.

use std::mem::take;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute;
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, DurationMicrosecondType, Float32Type, Float64Type, Int8Type,
    Int16Type, Int32Type, Int64Type, IntervalYearMonthType, Time64MicrosecondType, TimestampMicrosecondType,
};
use datafusion::common::internal_err;
use datafusion::error::Result;
use headrace_plan::DataType;
use orc_rust::proto::stream::Kind as Stream;
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{self, column_encoding};

use super::runs::{put_bits, put_bytes, put_signed, put_unsigned, put_varint, zigzag};

/// Where Spark keeps a type that ORC stores as a plain integer.
const SPARK_TYPE_KEY: &str = "spark.sql.catalyst.type";

pub(super) struct Column {
    id: u32,
    data_type: DataType,
    children: Vec<Column>,
    /// The instant from which timestamps count, in seconds.
    epoch: i64,
    present: Vec<bool>,
    /// Booleans, which can be packed only once the stripe is whole.
    bits: Vec<bool>,
    data: Vec<u8>,
    /// Lengths, nanoseconds or scales.
    second: Vec<u8>,
    file_values: u64,
    file_has_null: bool,
}

impl Column {
    pub(super) fn new(data_type: &DataType, epoch: i64, next_id: &mut u32) -> Self {
        let id = *next_id;
        *next_id += 1;
        let child_types: Vec<&DataType> = match data_type {
            DataType::Array(element) => vec![element],
            DataType::Map(key, value) => vec![key, value],
            DataType::Struct(fields) => fields.iter().map(|field| &field.data_type).collect(),
            _ => Vec::new(),
        };
        Self {
            id,
            data_type: data_type.clone(),
            children: child_types.into_iter().map(|child| Self::new(child, epoch, next_id)).collect(),
            epoch,
            present: Vec::new(),
            bits: Vec::new(),
            data: Vec::new(),
            second: Vec::new(),
            file_values: 0,
            file_has_null: false,
        }
    }

    pub(super) fn append(&mut self, array: &dyn Array) -> Result<()> {
        self.file_values += (array.len() - array.null_count()) as u64;
        let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else {
            self.present.resize(self.present.len() + array.len(), true);
            return self.append_values(array);
        };
        self.file_has_null = true;
        self.present.extend(nulls.iter());
        self.append_values(&compute::filter(array, &BooleanArray::new(nulls.inner().clone(), None))?)
    }

    /// `array` has no NULLs.
    fn append_values(&mut self, array: &dyn Array) -> Result<()> {
        let data = &mut self.data;
        match &self.data_type {
            DataType::Boolean => self.bits.extend(array.as_boolean().values()),
            DataType::Byte => put_bytes(data, array.as_primitive::<Int8Type>().values().inner()),
            DataType::Short => put_signed(data, integers::<Int16Type>(array)),
            DataType::Int => put_signed(data, integers::<Int32Type>(array)),
            DataType::Long => put_signed(data, integers::<Int64Type>(array)),
            DataType::Date => put_signed(data, integers::<Date32Type>(array)),
            DataType::Time => put_signed(data, integers::<Time64MicrosecondType>(array).map(|micros| micros * 1000)),
            DataType::TimestampNtz => put_signed(data, integers::<TimestampMicrosecondType>(array)),
            DataType::YearMonthInterval(..) => put_signed(data, integers::<IntervalYearMonthType>(array)),
            DataType::DayTimeInterval(..) => put_signed(data, integers::<DurationMicrosecondType>(array)),
            DataType::Float => data.extend_from_slice(array.as_primitive::<Float32Type>().values().inner()),
            DataType::Double => data.extend_from_slice(array.as_primitive::<Float64Type>().values().inner()),
            DataType::String => self.append_bytes(array.as_string_view().bytes_iter()),
            DataType::Binary => self.append_bytes(array.as_binary::<i32>().iter().flatten()),
            DataType::Timestamp => self.append_timestamps(array),
            DataType::Decimal(_, scale) => {
                array.as_primitive::<Decimal128Type>().values().iter().for_each(|x| put_varint(data, zigzag(*x)));
                put_signed(&mut self.second, std::iter::repeat_n(i64::from(*scale), array.len()));
            }
            DataType::Array(_) => {
                let list = array.as_list::<i32>();
                self.append_entries(list.offsets(), std::slice::from_ref(list.values()))?;
            }
            DataType::Map(..) => self.append_entries(array.as_map().offsets(), array.as_map().entries().columns())?,
            DataType::Struct(_) => {
                let mut fields = self.children.iter_mut().zip(array.as_struct().columns());
                fields.try_for_each(|(child, values)| child.append(values))?;
            }
            other => return internal_err!("a column of type {other} reached the ORC writer"),
        }
        Ok(())
    }

    fn append_bytes<'a>(&mut self, values: impl Iterator<Item = &'a [u8]>) {
        let copied = values.inspect(|value| self.data.extend_from_slice(value));
        put_unsigned(&mut self.second, copied.map(|value| value.len() as u64));
    }

    fn append_timestamps(&mut self, array: &dyn Array) {
        let seconds = integers::<TimestampMicrosecondType>(array).map(|micros| {
            // Readers take a second off a time before 1970 that has whole milliseconds.
            let compensation = i64::from(micros < 0 && micros.rem_euclid(1_000_000) >= 1000);
            micros.div_euclid(1_000_000) + compensation - self.epoch
        });
        put_signed(&mut self.data, seconds);
        // The low three bits count the trailing zeros that are left out, less one.
        let fractions = integers::<TimestampMicrosecondType>(array).map(|micros| micros.rem_euclid(1_000_000) as u64);
        put_unsigned(&mut self.second, fractions.map(|micros| if micros == 0 { 0 } else { micros << 3 | 2 }));
    }

    fn append_entries(&mut self, offsets: &OffsetBuffer<i32>, values: &[ArrayRef]) -> Result<()> {
        put_unsigned(&mut self.second, offsets.lengths().map(|length| length as u64));
        let used = UInt32Array::from_iter_values(offsets[0] as u32..offsets[offsets.len() - 1] as u32);
        let mut children = self.children.iter_mut().zip(values);
        children.try_for_each(|(child, values)| child.append(&compute::take(values, &used, None)?))
    }

    pub(super) fn buffered_bytes(&self) -> usize {
        let own = self.present.len() + self.bits.len() + self.data.len() + self.second.len();
        own + self.children.iter().map(Self::buffered_bytes).sum::<usize>()
    }

    /// Ends the stripe: adds each stream with its column's id, and each column's encoding.
    pub(super) fn take_streams(
        &mut self,
        streams: &mut Vec<(u32, Stream, Vec<u8>)>,
        encodings: &mut Vec<proto::ColumnEncoding>,
    ) {
        let present = take(&mut self.present);
        if present.contains(&false) {
            let mut packed = Vec::new();
            put_bits(&mut packed, &present);
            streams.push((self.id, Stream::Present, packed));
        }
        put_bits(&mut self.data, &take(&mut self.bits));
        if !self.data_type.is_nested() {
            streams.push((self.id, Stream::Data, take(&mut self.data)));
        }
        let second = match self.data_type {
            DataType::String | DataType::Binary | DataType::Array(_) | DataType::Map(..) => Some(Stream::Length),
            DataType::Timestamp | DataType::Decimal(..) => Some(Stream::Secondary),
            _ => None,
        };
        streams.extend(second.map(|kind| (self.id, kind, take(&mut self.second))));
        encodings
            .push(proto::ColumnEncoding { kind: Some(column_encoding::Kind::Direct.into()), ..Default::default() });
        self.children.iter_mut().for_each(|child| child.take_streams(streams, encodings));
    }

    /// Adds the types and counts of this column and its children to the file's footer.
    pub(super) fn describe(&self, footer: &mut proto::Footer) {
        let mut entry = proto::Type { subtypes: self.children.iter().map(|c| c.id).collect(), ..Default::default() };
        let kind = match &self.data_type {
            DataType::Boolean => Kind::Boolean,
            DataType::Byte => Kind::Byte,
            DataType::Short => Kind::Short,
            DataType::Int => Kind::Int,
            DataType::Long => Kind::Long,
            DataType::Float => Kind::Float,
            DataType::Double => Kind::Double,
            DataType::String => Kind::String,
            DataType::Binary => Kind::Binary,
            DataType::Date => Kind::Date,
            DataType::Timestamp => Kind::Timestamp,
            DataType::Array(_) => Kind::List,
            DataType::Map(..) => Kind::Map,
            DataType::Decimal(precision, scale) => {
                (entry.precision, entry.scale) = (Some(u32::from(*precision)), Some(u32::from(*scale)));
                Kind::Decimal
            }
            DataType::Struct(fields) => {
                entry.field_names = fields.iter().map(|field| field.name.clone()).collect();
                Kind::Struct
            }
            other => {
                let (key, value) = (Some(SPARK_TYPE_KEY.to_owned()), Some(other.to_string()));
                entry.attributes.push(proto::StringPair { key, value });
                if matches!(other, DataType::YearMonthInterval(..)) { Kind::Int } else { Kind::Long }
            }
        };
        entry.set_kind(kind);
        footer.types.push(entry);
        footer.statistics.push(proto::ColumnStatistics {
            number_of_values: Some(self.file_values),
            has_null: Some(self.file_has_null),
            ..Default::default()
        });
        self.children.iter().for_each(|child| child.describe(footer));
    }
}

fn integers<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &dyn Array) -> impl Iterator<Item = i64> {
    array.as_primitive::<T>().values().iter().map(|value| (*value).into())
}
