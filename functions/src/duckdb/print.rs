//! Writes values as DuckDB's cast to `VARCHAR` does.

use std::fmt::{Debug, Write};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    Decimal128Type, Float32Type, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, TimestampMicrosecondType,
};
use headrace_plan::{DataType, StructField};

use super::coercion::is_unnamed;
use crate::cast::Printer;
use crate::cast::format::{write_decimal, write_time, write_timestamp};
use crate::collections::lists::Lists;
use crate::time::calendar::MICROS_PER_HOUR;
use crate::time::zone::Zone;

/// Appends the value in a row, or `NULL`.
pub(super) fn printer(array: &ArrayRef, data_type: &DataType, zone: Zone) -> Printer {
    let (print, nulls) = (value_printer(Arc::clone(array), data_type, zone), array.logical_nulls());
    Box::new(move |row, out| {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) { out.push_str("NULL") } else { print(row, out) }
    })
}

fn value_printer(array: ArrayRef, data_type: &DataType, zone: Zone) -> Printer {
    match *data_type {
        DataType::Float => Box::new(move |row, out| write_float(out, array.as_primitive::<Float32Type>().value(row))),
        DataType::Double => Box::new(move |row, out| write_float(out, array.as_primitive::<Float64Type>().value(row))),
        DataType::Decimal(width, scale) if width == scale => Box::new(move |row, out| {
            write_decimal(out, array.as_primitive::<Decimal128Type>().value(row), scale);
            out.remove(out.len() - usize::from(scale) - 2);
        }),
        DataType::Timestamp => Box::new(move |row, out| {
            let instant = array.as_primitive::<TimestampMicrosecondType>().value(row);
            write_timestamp(out, zone.to_local(instant));
            write_offset(out, zone.offset_at(instant));
        }),
        DataType::CalendarInterval => {
            Box::new(move |row, out| write_interval(out, array.as_primitive::<IntervalMonthDayNanoType>().value(row)))
        }
        DataType::Binary => Box::new(move |row, out| {
            for &byte in array.as_binary::<i32>().value(row) {
                match byte {
                    b' '..=b'~' if !b"\\'\"".contains(&byte) => out.push(byte.into()),
                    _ => append(out, format_args!("\\x{byte:02X}")),
                }
            }
        }),
        DataType::Array(ref element) => {
            let lists = Lists::of(&array);
            let element = member_printer(&lists.values, element, zone);
            Box::new(move |row, out| write_list(out, ['[', ']'], lists.range(row), &element))
        }
        DataType::Map(ref key, ref value) => {
            let maps = Lists::of(&array);
            let (key, value) =
                (member_printer(maps.entry_column(0), key, zone), member_printer(maps.entry_column(1), value, zone));
            Box::new(move |row, out| {
                write_list(out, ['{', '}'], maps.range(row), |entry, out| {
                    key(entry, out);
                    out.push('=');
                    value(entry, out);
                });
            })
        }
        DataType::Struct(ref fields) => struct_printer(&array, fields.clone(), zone),
        _ => crate::cast::printer(&array, data_type, zone, true),
    }
}

fn struct_printer(array: &ArrayRef, fields: Vec<StructField>, zone: Zone) -> Printer {
    let columns = array.as_struct().columns().iter().zip(&fields);
    let members: Vec<Printer> = columns.map(|(column, field)| member_printer(column, &field.data_type, zone)).collect();
    let has_names = !is_unnamed(&fields);
    Box::new(move |row, out| {
        write_list(out, if has_names { ['{', '}'] } else { ['(', ')'] }, 0..fields.len(), |index, out| {
            if has_names {
                write_quoted(out, &fields[index].name);
                out.push_str(": ");
            }
            members[index](row, out);
        });
    })
}

/// Inside a list, a map or a struct, text that could be misread is quoted.
fn member_printer(array: &ArrayRef, data_type: &DataType, zone: Zone) -> Printer {
    let (print, array) = (printer(array, data_type, zone), Arc::clone(array));
    if data_type.is_nested() || *data_type == DataType::Null {
        return print;
    }
    Box::new(move |row, out| {
        let start = out.len();
        print(row, out);
        let text = &out[start..];
        let is_plain = !text.is_empty()
            && text.trim_ascii().len() == text.len()
            && !text.eq_ignore_ascii_case("null")
            && !text.contains(['"', '\'', '(', ')', ',', ':', '=', '[', ']', '{', '}']);
        if !is_plain && array.is_valid(row) {
            let text = out.split_off(start);
            write_quoted(out, &text);
        }
    })
}

fn write_quoted(out: &mut String, text: &str) {
    append(out, format_args!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'")));
}

fn write_list(
    out: &mut String,
    [open, close]: [char; 2],
    items: std::ops::Range<usize>,
    write: impl Fn(usize, &mut String),
) {
    out.push(open);
    for item in items.clone() {
        out.push_str(if item == items.start { "" } else { ", " });
        write(item, out);
    }
    out.push(close);
}

/// `write!` to a string, which cannot fail.
pub(super) fn append(out: &mut String, text: std::fmt::Arguments) {
    let _ = out.write_fmt(text);
}

/// The shortest digits, with an exponent below 1e-4 and from 1e16.
pub(super) fn write_float<T: Into<f64> + Copy + Debug>(out: &mut String, value: T) {
    let number: f64 = value.into();
    if number.is_nan() {
        return out.push_str("nan");
    }
    let start = out.len();
    append(out, format_args!("{value:?}"));
    widen_exponent(out, start);
}

/// Turns Rust's `1e5`, if that is what follows `start`, into C's `1e+05`.
pub(super) fn widen_exponent(out: &mut String, start: usize) {
    if let Some(at) = out[start..].find('e').map(|at| start + at + 1)
        && let Ok(exponent) = out[at..].parse::<i32>()
    {
        out.truncate(at);
        append(out, format_args!("{exponent:+03}"));
    }
}

/// `+07` or `+05:30`.
pub(super) fn write_offset(out: &mut String, seconds: i32) {
    let minutes = seconds.abs() / 60;
    append(out, format_args!("{}{:02}", if seconds < 0 { '-' } else { '+' }, minutes / 60));
    if minutes % 60 != 0 {
        append(out, format_args!(":{:02}", minutes % 60));
    }
}

/// `1 year 2 months 3 days 04:05:06.5`.
fn write_interval(out: &mut String, IntervalMonthDayNano { months, days, nanoseconds }: IntervalMonthDayNano) {
    let start = out.len();
    for (count, unit) in [(months / 12, "year"), (months % 12, "month"), (days, "day")] {
        if count != 0 {
            append(out, format_args!("{count} {unit}{} ", if count.abs() == 1 { "" } else { "s" }));
        }
    }
    if nanoseconds == 0 && out.len() > start {
        out.pop();
        return;
    }
    let micros = (nanoseconds / 1000).abs();
    append(out, format_args!("{}{:02}", if nanoseconds < 0 { "-" } else { "" }, micros / MICROS_PER_HOUR));
    let hours_at = out.len();
    write_time(out, micros % MICROS_PER_HOUR);
    out.replace_range(hours_at..hours_at + 2, "");
}
