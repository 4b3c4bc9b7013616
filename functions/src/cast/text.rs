//! Any array's values as text.

use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::IntervalMonthDayNano;
use headrace_plan::DataType;

use super::format::*;
use crate::kernel::{Native, stored_values};
use crate::time::zone::Zone;

/// Appends the value in a row, or `null`.
pub type Printer = Box<dyn Fn(usize, &mut String)>;

/// Prints as a cast to `STRING` does. Without `plain_decimals`, as with ANSI off, tiny decimals have an exponent.
pub fn printer(array: &ArrayRef, data_type: &DataType, zone: Zone, plain_decimals: bool) -> Printer {
    styled_printer(array, data_type, &Style { zone, plain_decimals, null: Rc::new(|out| out.push_str("null")) })
}

pub struct Style {
    pub zone: Zone,
    pub plain_decimals: bool,
    /// Appends a NULL.
    pub null: Rc<dyn Fn(&mut String)>,
}

pub fn styled_printer(array: &ArrayRef, data_type: &DataType, style: &Style) -> Printer {
    let (print, null) = (value_printer(array, data_type, style), Rc::clone(&style.null));
    match array.logical_nulls() {
        None => print,
        Some(nulls) => Box::new(move |row, out| if nulls.is_null(row) { null(out) } else { print(row, out) }),
    }
}

/// The text of each value that is not NULL.
pub fn print_all(array: &ArrayRef, print: &Printer) -> ArrayRef {
    let (mut builder, mut text) = (StringViewBuilder::with_capacity(array.len()), String::new());
    for row in 0..array.len() {
        text.clear();
        print(row, &mut text);
        builder.append_option(array.is_valid(row).then_some(&text));
    }
    Arc::new(builder.finish())
}

fn each<T: Native>(array: &ArrayRef, write: impl Fn(&mut String, T) + 'static) -> Printer {
    let values: ScalarBuffer<T> = stored_values(array);
    Box::new(move |row, out| write(out, values[row]))
}

fn value_printer(array: &ArrayRef, data_type: &DataType, style: &Style) -> Printer {
    let Style { zone, plain_decimals, .. } = *style;
    let inner = |array: &ArrayRef, data_type: &DataType| styled_printer(array, data_type, style);
    match *data_type {
        DataType::Null => Box::new(|_, _| ()),
        DataType::Boolean => {
            let values = array.as_boolean().clone();
            Box::new(move |row, out| out.push_str(if values.value(row) { "true" } else { "false" }))
        }
        DataType::Byte => each::<i8>(array, write_integer),
        DataType::Short => each::<i16>(array, write_integer),
        DataType::Int => each::<i32>(array, write_integer),
        DataType::Long => each::<i64>(array, write_integer),
        DataType::HugeInt => each::<i128>(array, write_integer),
        DataType::Float => each(array, write_float),
        DataType::Double => each(array, write_double),
        DataType::Decimal(_, scale) => {
            let write = if plain_decimals { write_decimal } else { write_java_decimal };
            each(array, move |out, value| write(out, value, scale))
        }
        DataType::String | DataType::Char(_) | DataType::Varchar(_) => {
            let values = array.as_string_view().clone();
            Box::new(move |row, out| out.push_str(values.value(row)))
        }
        DataType::Binary => {
            let values = array.as_binary::<i32>().clone();
            Box::new(move |row, out| out.push_str(&String::from_utf8_lossy(values.value(row))))
        }
        DataType::Date => each(array, write_date),
        DataType::Time => each(array, write_time),
        DataType::Timestamp => each(array, move |out, instant| {
            let (days, time) = zone.split(instant);
            write_date(out, days);
            out.push(' ');
            write_time(out, time);
        }),
        DataType::TimestampNtz => each(array, write_timestamp),
        DataType::YearMonthInterval(first, last) => {
            each(array, move |out, months| write_year_month(out, months, first, last))
        }
        DataType::DayTimeInterval(first, last) => {
            each(array, move |out, micros| write_day_time(out, micros, first, last))
        }
        DataType::CalendarInterval => each::<IntervalMonthDayNano>(array, write_calendar_interval),
        DataType::Array(ref element) => {
            let list = array.as_list::<i32>();
            let (offsets, element) = (list.offsets().clone(), inner(list.values(), element));
            Box::new(move |row, out| write_all(out, ['[', ']'], offsets[row]..offsets[row + 1], &element))
        }
        DataType::Map(ref key, ref value) => {
            let map = array.as_map();
            let (offsets, key, value) = (map.offsets().clone(), inner(map.keys(), key), inner(map.values(), value));
            Box::new(move |row, out| {
                write_all(out, ['{', '}'], offsets[row]..offsets[row + 1], &|entry, out| {
                    key(entry, out);
                    out.push_str(" -> ");
                    value(entry, out);
                });
            })
        }
        DataType::Struct(ref fields) => {
            let columns = array.as_struct().columns().iter().zip(fields);
            let fields: Vec<Printer> = columns.map(|(column, field)| inner(column, &field.data_type)).collect();
            Box::new(move |row, out| {
                write_all(out, ['{', '}'], 0..fields.len() as i32, &|index, out| fields[index](row, out))
            })
        }
    }
}

fn write_all(
    out: &mut String,
    [open, close]: [char; 2],
    items: std::ops::Range<i32>,
    item: &dyn Fn(usize, &mut String),
) {
    out.push(open);
    for index in items.clone() {
        if index > items.start {
            out.push_str(", ");
        }
        item(index as usize, out);
    }
    out.push(close);
}
