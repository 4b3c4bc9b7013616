//! Values as Spark's casts print them. Each function appends to `out`.

use arrow::datatypes::IntervalMonthDayNano;
use headrace_plan::types::IntervalField;

use super::digits::Digits;
use crate::time::calendar::{Civil, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, split_day};

pub fn write_integer(out: &mut String, value: impl itoa::Integer) {
    out.push_str(itoa::Buffer::new().format(value));
}

fn write_zeros(out: &mut String, count: usize) {
    out.extend(std::iter::repeat_n('0', count));
}

fn write_padded(out: &mut String, value: u64, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    write_zeros(out, width.saturating_sub(digits.len()));
    out.push_str(digits);
}

/// As Java's `Double.toString`.
pub fn write_double(out: &mut String, value: f64) {
    write_floating(out, value, || Digits::of_double(value));
}

/// As Java's `Float.toString`.
pub fn write_float(out: &mut String, value: f32) {
    write_floating(out, value.into(), || Digits::of_float(value));
}

fn write_floating(out: &mut String, value: f64, digits: impl FnOnce() -> Digits) {
    if value.is_nan() {
        return out.push_str("NaN");
    }
    if value.is_sign_negative() {
        out.push('-');
    }
    if value.is_infinite() {
        return out.push_str("Infinity");
    }
    let Digits { significand, exponent } = digits();
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(significand);
    let magnitude = digits.len() as i32 - 1 + exponent;
    if !(-3..7).contains(&magnitude) {
        write_scientific(out, digits, ".0", magnitude);
    } else if exponent >= 0 {
        out.push_str(digits);
        write_zeros(out, exponent as usize);
        out.push_str(".0");
    } else {
        write_with_point(out, digits, -exponent as usize);
    }
}

fn write_scientific(out: &mut String, digits: &str, after_lone_digit: &str, magnitude: i32) {
    write_with_point(out, digits, digits.len() - 1);
    if digits.len() == 1 {
        out.push_str(after_lone_digit);
    }
    out.push('E');
    write_integer(out, magnitude);
}

fn write_with_point(out: &mut String, digits: &str, scale: usize) {
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.push_str(if whole.is_empty() { "0" } else { whole });
    if scale > 0 {
        out.push('.');
        write_zeros(out, scale - fraction.len());
        out.push_str(fraction);
    }
}

/// With no exponent.
pub fn write_decimal(out: &mut String, unscaled: i128, scale: u8) {
    if unscaled < 0 {
        out.push('-');
    }
    write_with_point(out, itoa::Buffer::new().format(unscaled.unsigned_abs()), scale.into());
}

/// As Java's `BigDecimal.toString`, which gives an exponent to anything under 0.000001.
pub fn write_java_decimal(out: &mut String, unscaled: i128, scale: u8) {
    let magnitude = unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) as i32 - i32::from(scale);
    if magnitude >= -6 {
        return write_decimal(out, unscaled, scale);
    }
    if unscaled < 0 {
        out.push('-');
    }
    write_scientific(out, itoa::Buffer::new().format(unscaled.unsigned_abs()), "", magnitude);
}

pub fn write_date(out: &mut String, days: i32) {
    let Civil { year, month, day } = Civil::from_days(days);
    match year {
        ..0 => out.push('-'),
        10_000.. => out.push('+'),
        _ => {}
    }
    write_padded(out, year.unsigned_abs().into(), 4);
    write_two_digits(out, '-', month.into());
    write_two_digits(out, '-', day.into());
}

fn write_two_digits(out: &mut String, before: char, value: i64) {
    out.extend([before, char::from(b'0' + (value / 10) as u8), char::from(b'0' + (value % 10) as u8)]);
}

/// A wall-clock time, in microseconds since 1970.
pub fn write_timestamp(out: &mut String, local_micros: i64) {
    let (days, micros) = split_day(local_micros);
    write_date(out, days);
    out.push(' ');
    write_time(out, micros);
}

pub fn write_time(out: &mut String, micros_of_day: i64) {
    let seconds = micros_of_day / MICROS_PER_SECOND;
    write_padded(out, (seconds / 3600) as u64, 2);
    write_two_digits(out, ':', seconds / 60 % 60);
    write_two_digits(out, ':', seconds % 60);
    write_fraction(out, micros_of_day.unsigned_abs());
}

/// The fraction of a second, if there is one, with no zeros at its end.
fn write_fraction(out: &mut String, micros: u64) {
    let fraction = micros % MICROS_PER_SECOND as u64;
    if fraction != 0 {
        out.push('.');
        write_padded(out, fraction, 6);
        out.truncate(out.trim_end_matches('0').len());
    }
}

/// The months or microseconds in one of `field`.
pub fn interval_unit(field: IntervalField) -> i64 {
    [12, 1, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND][field as usize]
}

/// The fields from `first` to `last`, each with the character that comes before it in a literal.
pub(super) fn interval_fields(
    first: IntervalField,
    last: IntervalField,
) -> impl Iterator<Item = (IntervalField, char)> {
    use IntervalField::*;
    let all = [(Year, ' '), (Month, '-'), (Day, ' '), (Hour, ' '), (Minute, ':'), (Second, ':')];
    all.into_iter().filter(move |(field, _)| (first..=last).contains(field))
}

/// `INTERVAL '1-2' YEAR TO MONTH`.
pub fn write_year_month(out: &mut String, months: i32, first: IntervalField, last: IntervalField) {
    write_day_time(out, months.into(), first, last);
}

/// `INTERVAL '1 02:03:04.5' DAY TO SECOND`.
pub fn write_day_time(out: &mut String, micros: i64, first: IntervalField, last: IntervalField) {
    out.push_str(if micros < 0 { "INTERVAL '-" } else { "INTERVAL '" });
    let mut rest = micros.unsigned_abs();
    for (field, separator) in interval_fields(first, last) {
        if field != first {
            out.push(separator);
        }
        let unit = interval_unit(field) as u64;
        write_padded(out, rest / unit, if field > IntervalField::Day { 2 } else { 1 });
        rest %= unit;
    }
    if last == IntervalField::Second {
        write_fraction(out, rest);
    }
    let fields = if first == last { format!("' {first}") } else { format!("' {first} to {last}") };
    out.push_str(&fields.to_uppercase());
}

/// `1 years 2 days 3.5 seconds`.
pub fn write_calendar_interval(out: &mut String, interval: IntervalMonthDayNano) {
    let (months, micros) = (i64::from(interval.months), interval.nanoseconds / 1000);
    let start = out.len();
    let parts = [
        (months / 12, " years "),
        (months % 12, " months "),
        (interval.days.into(), " days "),
        (micros / MICROS_PER_HOUR, " hours "),
        (micros % MICROS_PER_HOUR / MICROS_PER_MINUTE, " minutes "),
    ];
    for (count, unit) in parts.into_iter().filter(|(count, _)| *count != 0) {
        write_integer(out, count);
        out.push_str(unit);
    }
    let rest = micros % MICROS_PER_MINUTE;
    if rest == 0 && out.len() > start {
        out.pop();
        return;
    }
    if rest < 0 {
        out.push('-');
    }
    write_integer(out, rest.abs() / MICROS_PER_SECOND);
    write_fraction(out, rest.unsigned_abs());
    out.push_str(" seconds");
}
