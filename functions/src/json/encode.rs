//! Writes Arrow columns as JSON.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type, Time64MicrosecondType, TimestampMicrosecondType,
};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use headrace_plan::{DataType, Error, Field, Result, StructField};
use itertools::Itertools;

use super::options::JsonOptions;
use super::tape::{escape_from, write_number, write_string};
use super::variant;
use crate::cast::format::{write_double, write_float, write_integer, write_java_decimal};
use crate::cast::{CastMode, cast_array};
use crate::time::formats::TimeWriter;
use crate::types::to_arrow;

/// Writes each row as an object on a line of its own.
#[derive(Debug, Clone)]
pub struct Encoder {
    row_type: DataType,
    options: JsonOptions,
}

impl Encoder {
    pub fn new(fields: &[Field], options: &JsonOptions) -> Result<Self> {
        let row_type = DataType::Struct(fields.iter().cloned().map(StructField::from).collect());
        // A bad pattern fails here, before any file is made.
        drop(value_writer(&arrow::array::new_empty_array(&to_arrow(&row_type)), &row_type, options)?);
        Ok(Self { row_type, options: options.clone() })
    }

    /// Appends UTF-8. Columns match the fields by position.
    pub fn encode(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let rows = StructArray::from(batch.clone());
        let write = value_writer(&rows, &self.row_type, &self.options)?;
        let separator = self.options.given.get("lineSep").unwrap_or("\n");
        let mut line = String::new();
        for row in 0..batch.num_rows() {
            line.clear();
            write(row, &mut line);
            line.push_str(separator);
            out.extend_from_slice(line.as_bytes());
        }
        Ok(())
    }
}

/// Appends the value in a row.
pub(super) type Writer<'a> = Box<dyn Fn(usize, &mut String) + 'a>;

pub(super) fn value_writer<'a>(
    array: &'a dyn Array,
    data_type: &DataType,
    options: &'a JsonOptions,
) -> Result<Writer<'a>> {
    let write = Builder { options }.nullable(array, data_type, 0)?;
    if !options.escapes_non_ascii {
        return Ok(write);
    }
    Ok(Box::new(move |row, out| {
        let start = out.len();
        write(row, out);
        escape_from(start, '\u{80}', out);
    }))
}

#[derive(Clone, Copy)]
struct Builder<'a> {
    options: &'a JsonOptions,
}

impl<'a> Builder<'a> {
    /// `depth` counts the enclosing objects, for the option `pretty`.
    fn nullable(self, array: &'a dyn Array, data_type: &DataType, depth: usize) -> Result<Writer<'a>> {
        let write = self.not_null(array, data_type, depth)?;
        Ok(match array.logical_nulls() {
            None => write,
            Some(nulls) => {
                Box::new(move |row, out| if nulls.is_null(row) { out.push_str("null") } else { write(row, out) })
            }
        })
    }

    fn not_null(self, array: &'a dyn Array, data_type: &DataType, depth: usize) -> Result<Writer<'a>> {
        Ok(match data_type {
            DataType::Null => Box::new(|_, _| {}),
            DataType::Boolean => {
                let values = array.as_boolean();
                Box::new(|row, out| out.push_str(if values.value(row) { "true" } else { "false" }))
            }
            DataType::Byte => primitive::<Int8Type>(array, |value, out| write_integer(out, value)),
            DataType::Short => primitive::<Int16Type>(array, |value, out| write_integer(out, value)),
            DataType::Int => primitive::<Int32Type>(array, |value, out| write_integer(out, value)),
            DataType::Long => primitive::<Int64Type>(array, |value, out| write_integer(out, value)),
            DataType::HugeInt => primitive::<Decimal128Type>(array, |value, out| write_integer(out, value)),
            DataType::Float => primitive::<Float32Type>(array, |value, out| write_number(value, write_float, out)),
            DataType::Double => primitive::<Float64Type>(array, |value, out| write_number(value, write_double, out)),
            &DataType::Decimal(_, scale) => {
                primitive::<Decimal128Type>(array, move |value, out| write_java_decimal(out, value, scale))
            }
            DataType::String | DataType::Char(_) | DataType::Varchar(_) => {
                let values = array.as_string_view();
                Box::new(|row, out| write_string(values.value(row), out))
            }
            DataType::Binary => {
                let values = array.as_binary::<i32>();
                Box::new(|row, out| quote(out, |out| BASE64_STANDARD.encode_string(values.value(row), out)))
            }
            DataType::Date => self.times::<Date32Type>(array, data_type)?,
            DataType::Time => self.times::<Time64MicrosecondType>(array, data_type)?,
            DataType::Timestamp | DataType::TimestampNtz => self.times::<TimestampMicrosecondType>(array, data_type)?,
            DataType::YearMonthInterval(..) | DataType::DayTimeInterval(..) | DataType::CalendarInterval => {
                self.as_strings(&array.slice(0, array.len()), data_type)?
            }
            DataType::Array(element) => {
                let lists = array.as_list::<i32>();
                let write = self.nullable(lists.values(), element, depth)?;
                let (separator, padding) = if self.options.is_pretty { (", ", " ") } else { (",", "") };
                Box::new(move |row, out| {
                    let items = span(lists.offsets(), row);
                    out.push('[');
                    for item in items.clone() {
                        out.push_str(if item == items.start { padding } else { separator });
                        write(item, out);
                    }
                    out.extend([padding, "]"]);
                })
            }
            DataType::Map(key, value) => {
                let (maps, layout) = (array.as_map(), Layout::new(self.options, depth));
                let write_key = self.keys(maps.keys(), key)?;
                let write_value = self.nullable(maps.values(), value, depth + 1)?;
                Box::new(move |row, out| {
                    let write = |entry, out: &mut String| {
                        write_key(entry, out);
                        out.push_str(layout.colon);
                        write_value(entry, out);
                    };
                    if !self.options.sorts_keys {
                        return layout.write(span(maps.offsets(), row), out, write);
                    }
                    let sorted = span(maps.offsets(), row).sorted_by_cached_key(|entry| {
                        let mut quoted = String::new();
                        write_key(*entry, &mut quoted);
                        quoted.pop();
                        quoted
                    });
                    layout.write(sorted, out, write);
                })
            }
            DataType::Struct(_) if variant::is_variant(data_type) => {
                let (tape, roots) = variant::load(array)?;
                Box::new(move |row, out| variant::write(&tape, roots[row], out))
            }
            DataType::Struct(fields) => self.structs(array.as_struct(), fields, depth)?,
        })
    }

    fn structs(self, structs: &'a StructArray, fields: &[StructField], depth: usize) -> Result<Writer<'a>> {
        let layout = Layout::new(self.options, depth);
        let mut members = Vec::new();
        let columns = fields.iter().zip(structs.columns());
        for (field, column) in columns.sorted_by_key(|(field, _)| self.options.sorts_keys.then_some(&field.name)) {
            let mut label = String::new();
            write_string(&field.name, &mut label);
            let omitted = column.logical_nulls().filter(|_| self.options.omits_null_fields);
            members.push((label + layout.colon, omitted, self.nullable(column, &field.data_type, depth + 1)?));
        }
        Ok(Box::new(move |row, out| {
            let shown =
                members.iter().filter(|(_, omitted, _)| omitted.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
            layout.write(shown, out, |(label, _, write), out| {
                out.push_str(label);
                write(row, out);
            });
        }))
    }

    /// Spark writes a key as it stores it, so a date is its number of days.
    fn keys(self, keys: &'a ArrayRef, key_type: &DataType) -> Result<Writer<'a>> {
        Ok(match key_type {
            DataType::Date => primitive::<Date32Type>(keys, |days, out| quote(out, |out| write_integer(out, days))),
            DataType::Timestamp | DataType::TimestampNtz => {
                primitive::<TimestampMicrosecondType>(keys, |micros, out| quote(out, |out| write_integer(out, micros)))
            }
            nested if nested.is_nested() => {
                return Err(Error::unsupported(format!("A key in JSON cannot be a {nested}.")));
            }
            _ => self.as_strings(keys, key_type)?,
        })
    }

    fn as_strings(self, array: &ArrayRef, data_type: &DataType) -> Result<Writer<'a>> {
        let texts = cast_array(array, data_type, &DataType::String, CastMode::Legacy, self.options.session_zone)?;
        Ok(Box::new(move |row, out| write_string(texts.as_string_view().value(row), out)))
    }

    fn times<T: ArrowPrimitiveType<Native: Into<i64>>>(
        self,
        array: &'a dyn Array,
        data_type: &DataType,
    ) -> Result<Writer<'a>> {
        let writer = TimeWriter::new(data_type, &self.options.given, self.options.session_zone)?;
        // Only a pattern's literal text can need escapes, and every value has that.
        let mut sample = String::new();
        writer.write(0, &mut sample);
        let needs_escapes = sample.bytes().any(|byte| matches!(byte, ..b' ' | b'"' | b'\\'));
        Ok(primitive::<T>(array, move |value, out| {
            if !needs_escapes {
                return quote(out, |out| writer.write(value.into(), out));
            }
            let mut text = String::new();
            writer.write(value.into(), &mut text);
            write_string(&text, out);
        }))
    }
}

/// The punctuation of an object.
struct Layout {
    before_member: String,
    colon: &'static str,
    close: String,
    close_empty: &'static str,
}

impl Layout {
    fn new(options: &JsonOptions, depth: usize) -> Self {
        if !options.is_pretty {
            return Self { before_member: String::new(), colon: ":", close: "}".to_owned(), close_empty: "}" };
        }
        let indent = "  ".repeat(depth);
        Self { before_member: format!("\n{indent}  "), colon: " : ", close: format!("\n{indent}}}"), close_empty: " }" }
    }

    #[inline]
    fn write<T>(&self, members: impl Iterator<Item = T>, out: &mut String, write: impl Fn(T, &mut String)) {
        let mut is_empty = true;
        out.push('{');
        for member in members {
            if !std::mem::take(&mut is_empty) {
                out.push(',');
            }
            if !self.before_member.is_empty() {
                out.push_str(&self.before_member);
            }
            write(member, out);
        }
        out.push_str(if is_empty { self.close_empty } else { &self.close });
    }
}

fn primitive<'a, T: ArrowPrimitiveType>(
    array: &'a dyn Array,
    write: impl Fn(T::Native, &mut String) + 'a,
) -> Writer<'a> {
    let values = array.as_primitive::<T>().values();
    Box::new(move |row, out| write(values[row], out))
}

fn span(offsets: &[i32], row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

fn quote(out: &mut String, write: impl FnOnce(&mut String)) {
    out.push('"');
    write(out);
    out.push('"');
}
