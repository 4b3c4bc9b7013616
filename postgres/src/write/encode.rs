//! From Arrow to the rows of a binary `COPY`.

use arrow::array::{Array, AsArray, BinaryArray, BooleanArray, ListArray, RecordBatch, StringViewArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
    Time64MicrosecondType, TimestampMicrosecondType,
};
use headrace_functions::types::sql_name;
use headrace_plan::{DataType, Error, Field, Result};
use tokio_postgres::types::Type;

use crate::{EPOCH_DAYS, EPOCH_MICROS, NEGATIVE};

const NULL: [u8; 4] = (-1_i32).to_be_bytes();

/// The type in which a column is sent.
pub struct Wire {
    /// Of the values, or of an array's items.
    pub leaf: Type,
    pub is_array: bool,
    /// As a new table declares it.
    pub declaration: String,
}

impl Wire {
    pub fn of(name: &str, data_type: &DataType) -> Result<Self> {
        let (leaf, modifier) = match data_type {
            DataType::Boolean => (Type::BOOL, None),
            DataType::Byte | DataType::Short => (Type::INT2, None),
            DataType::Int => (Type::INT4, None),
            DataType::Long => (Type::INT8, None),
            DataType::Float => (Type::FLOAT4, None),
            DataType::Double => (Type::FLOAT8, None),
            DataType::HugeInt => (Type::NUMERIC, Some("38".to_owned())),
            DataType::Decimal(precision, scale) => (Type::NUMERIC, Some(format!("{precision},{scale}"))),
            DataType::String => (Type::TEXT, None),
            DataType::Char(length) => (Type::BPCHAR, Some(length.to_string())),
            DataType::Varchar(length) => (Type::VARCHAR, Some(length.to_string())),
            DataType::Binary => (Type::BYTEA, None),
            DataType::Date => (Type::DATE, None),
            DataType::Time => (Type::TIME, None),
            DataType::Timestamp => (Type::TIMESTAMPTZ, None),
            DataType::TimestampNtz => (Type::TIMESTAMP, None),
            DataType::Array(item) => {
                let item = Self::of(name, item)?;
                return Ok(Self { leaf: item.leaf, is_array: true, declaration: item.declaration + "[]" });
            }
            other => {
                return Err(Error::unsupported(format!(
                    "The column `{name}` holds {}, which Headrace does not write to PostgreSQL. \
                     Cast it, or convert it with `to_json`.",
                    sql_name(other)
                )));
            }
        };
        let declaration = modifier.map_or(leaf.name().to_owned(), |modifier| format!("{}({modifier})", leaf.name()));
        Ok(Self { leaf, is_array: false, declaration })
    }
}

pub fn encode(batch: &RecordBatch, fields: &[Field], out: &mut Vec<u8>) -> Result<()> {
    let columns = batch.columns().iter().zip(fields).map(|(array, field)| Column::new(array, &field.data_type));
    let columns: Vec<Column<'_>> = columns.collect::<Result<_>>()?;
    for row in 0..batch.num_rows() {
        out.extend_from_slice(&(columns.len() as i16).to_be_bytes());
        for (column, field) in columns.iter().zip(fields) {
            if !column.put(row, out) {
                return Err(Error::failed(format!(
                    "The column `{}` holds arrays of different lengths, or a NULL one, inside an array. \
                     PostgreSQL's arrays are rectangular.",
                    field.name
                )));
            }
        }
    }
    Ok(())
}

struct Column<'a> {
    nulls: Option<&'a NullBuffer>,
    values: Values<'a>,
}

enum Values<'a> {
    Boolean(&'a BooleanArray),
    Byte(&'a [i8]),
    Short(&'a [i16]),
    Int(&'a [i32]),
    Long(&'a [i64]),
    Float(&'a [f32]),
    Double(&'a [f64]),
    /// With the scale.
    Decimal(&'a [i128], u8),
    String(&'a StringViewArray),
    Binary(&'a BinaryArray),
    Date(&'a [i32]),
    Timestamp(&'a [i64]),
    /// With its items, and the number of their innermost type.
    List(&'a ListArray, Box<Column<'a>>, u32),
}

impl<'a> Column<'a> {
    fn new(array: &'a dyn Array, data_type: &DataType) -> Result<Self> {
        let values = match data_type {
            DataType::Boolean => Values::Boolean(array.as_boolean()),
            DataType::Byte => Values::Byte(array.as_primitive::<Int8Type>().values()),
            DataType::Short => Values::Short(array.as_primitive::<Int16Type>().values()),
            DataType::Int => Values::Int(array.as_primitive::<Int32Type>().values()),
            DataType::Long => Values::Long(array.as_primitive::<Int64Type>().values()),
            DataType::Float => Values::Float(array.as_primitive::<Float32Type>().values()),
            DataType::Double => Values::Double(array.as_primitive::<Float64Type>().values()),
            DataType::HugeInt => Values::Decimal(array.as_primitive::<Decimal128Type>().values(), 0),
            DataType::Decimal(_, scale) => Values::Decimal(array.as_primitive::<Decimal128Type>().values(), *scale),
            DataType::String | DataType::Char(_) | DataType::Varchar(_) => Values::String(array.as_string_view()),
            DataType::Binary => Values::Binary(array.as_binary()),
            DataType::Date => Values::Date(array.as_primitive::<Date32Type>().values()),
            DataType::Time => Values::Long(array.as_primitive::<Time64MicrosecondType>().values()),
            DataType::Timestamp | DataType::TimestampNtz => {
                Values::Timestamp(array.as_primitive::<TimestampMicrosecondType>().values())
            }
            DataType::Array(item) => {
                let list = array.as_list();
                Values::List(list, Box::new(Self::new(list.values(), item)?), Wire::of("", item)?.leaf.oid())
            }
            other => return Err(Error::internal(format!("{other} has no binary form"))),
        };
        Ok(Self { nulls: array.nulls(), values })
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    /// Adds a value after its length. Returns false for an array that is not rectangular.
    fn put(&self, row: usize, out: &mut Vec<u8>) -> bool {
        match &self.values {
            _ if self.is_null(row) => out.extend_from_slice(&NULL),
            Values::Boolean(values) => put(&[values.value(row).into()], out),
            Values::Byte(values) => put(&i16::from(values[row]).to_be_bytes(), out),
            Values::Short(values) => put(&values[row].to_be_bytes(), out),
            Values::Int(values) => put(&values[row].to_be_bytes(), out),
            Values::Long(values) => put(&values[row].to_be_bytes(), out),
            Values::Float(values) => put(&values[row].to_be_bytes(), out),
            Values::Double(values) => put(&values[row].to_be_bytes(), out),
            Values::Decimal(values, scale) => put_numeric(values[row], *scale, out),
            Values::String(values) => put(values.value(row).as_bytes(), out),
            Values::Binary(values) => put(values.value(row), out),
            Values::Date(values) => put(&values[row].saturating_sub(EPOCH_DAYS).to_be_bytes(), out),
            Values::Timestamp(values) => put(&values[row].saturating_sub(EPOCH_MICROS).to_be_bytes(), out),
            Values::List(.., item_type) => return self.put_array(row, *item_type, out),
        }
        true
    }

    fn put_array(&self, row: usize, item_type: u32, out: &mut Vec<u8>) -> bool {
        // At each depth, the items of a rectangular array lie together.
        let (mut column, mut rows, mut lengths) = (self, row..row + 1, Vec::new());
        while let (Values::List(list, items, _), false) = (&column.values, rows.is_empty()) {
            let length = list.value_length(rows.start);
            if rows.clone().any(|row| column.is_null(row) || list.value_length(row) != length) {
                return false;
            }
            lengths.push(length.unsigned_abs());
            let offsets = list.value_offsets();
            (column, rows) = (items, offsets[rows.start] as usize..offsets[rows.end] as usize);
        }
        let start = out.len();
        // Its length comes later. The server works out for itself whether any item is NULL.
        let header = [0, lengths.len() as u32, 0, item_type].into_iter();
        out.extend(header.chain(lengths.iter().flat_map(|length| [*length, 1])).flat_map(u32::to_be_bytes));
        rows.for_each(|item| _ = column.put(item, out));
        let length = (out.len() - start - 4) as u32;
        out[start..start + 4].copy_from_slice(&length.to_be_bytes());
        true
    }
}

#[inline(always)]
fn put(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
    out.extend_from_slice(bytes);
}

/// As digits of base 10,000, with the point between two of them.
fn put_numeric(unscaled: i128, scale: u8, out: &mut Vec<u8>) {
    // Dividing 128 bits is slow.
    let divide = |value: u128, by: u16| match u64::try_from(value) {
        Ok(small) => (u128::from(small / u64::from(by)), (small % u64::from(by)) as u16),
        Err(_) => (value / u128::from(by), (value % u128::from(by)) as u16),
    };
    let padding = 10_u16.pow(u32::from(scale.next_multiple_of(4) - scale));
    let (mut rest, last) = divide(unscaled.unsigned_abs(), 10_000 / padding);
    let (mut digits, mut count) = ([last * padding; 11], 1);
    while rest > 0 {
        (rest, digits[count]) = divide(rest, 10_000);
        count += 1;
    }
    let weight = count as i16 - 1 - i16::from(scale.div_ceil(4));
    out.extend_from_slice(&(8 + 2 * count as u32).to_be_bytes());
    let header = [count as u16, weight.cast_unsigned(), if unscaled < 0 { NEGATIVE } else { 0 }, scale.into()];
    for word in header.iter().chain(digits[..count].iter().rev()) {
        out.extend_from_slice(&word.to_be_bytes());
    }
}
