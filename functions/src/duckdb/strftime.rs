//! Formatting and parsing dates by `%` patterns.

use headrace_plan::{DataType, Error, Result};

use super::coercion::{expect_arg, is_string_literal};
use super::constant_text;
use super::dates::expect_instant;
use super::print::{append, write_offset};
use super::read::{take_fraction, take_number};
use crate::kernel::body;
use crate::time::calendar::{
    Civil, DAY_NAMES, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, MONTH_NAMES, iso_week, join_day,
    split_day, weekday,
};
use crate::time::zone::Zone;
use crate::{Call, Family, Function, Kernel, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("strftime", 2, 2, strftime),
        Function::scalar("dayname monthname", 1, 1, |mut call| {
            call.args.push(Typed::string(if call.name == "dayname" { "%A" } else { "%B" }));
            strftime(call)
        }),
        Function::scalar("strptime try_strptime", 2, 2, strptime),
    ],
    kernels: &[&FORMAT, &PARSE],
};

#[derive(Clone, Copy)]
enum Item {
    Literal(char),
    /// The letter after `%`, and whether its number has leading zeros.
    Field(char, bool),
}

const FORMATTED: &str = "aAwudbBhmyYGHIpMSfgnzZjUWV";
const PARSED: &str = "aAdbBhmyYHIpMSfgnzZj";

fn compile(pattern: &str, letters: &str) -> Result<Vec<Item>> {
    let (mut items, mut chars) = (Vec::new(), pattern.chars().peekable());
    while let Some(c) = chars.next() {
        if c != '%' {
            items.push(Item::Literal(c));
            continue;
        }
        let padded = chars.next_if_eq(&'-').is_none();
        match chars.next() {
            Some('%') => items.push(Item::Literal('%')),
            Some('c') => items.extend(compile("%Y-%m-%d %H:%M:%S", letters)?),
            Some('x') => items.extend(compile("%Y-%m-%d", letters)?),
            Some('X' | 'T') => items.extend(compile("%H:%M:%S", letters)?),
            Some(letter) if letters.contains(letter) => items.push(Item::Field(letter, padded)),
            other => {
                let letter = other.map(String::from).unwrap_or_default();
                return Err(Error::analysis(
                    "INVALID_DATETIME_PATTERN",
                    format!("The format '{pattern}' cannot have `%{letter}`."),
                ));
            }
        }
    }
    Ok(items)
}

/// The format may come first or second.
fn strftime(mut call: Call) -> Result<Typed> {
    if is_string_literal(&call.args[0]) && *call.type_of(1) != DataType::String {
        call.args.swap(0, 1);
    }
    let pattern = constant_text(&call, 1)?;
    compile(&pattern, FORMATTED)?;
    expect_instant(&mut call, 0)?;
    call.args.truncate(1);
    call.run_with(&FORMAT, &pattern, DataType::String)
}

static FORMAT: Kernel = Kernel::prepared("duckdb_strftime", |setup| {
    let items = compile(&setup.parameters::<String>()?, FORMATTED)?;
    let has_zone = setup.arguments[0] == DataType::Timestamp;
    let zone = if has_zone { Zone::parse(&setup.time_zone)? } else { Zone::UTC };
    body(move |args| {
        let (instants, zone_name) = (args.column::<i64>(0)?, if has_zone { args.setup.time_zone.as_str() } else { "" });
        args.write_strings(|row, out| {
            format(&items, instants.value(row), zone, zone_name, out);
            Ok(true)
        })
    })
})
.strict();

fn format(items: &[Item], instant: i64, zone: Zone, zone_name: &str, out: &mut String) {
    let (days, micros) = split_day(zone.to_local(instant));
    let (date, hour, day_of_week) = (Civil::from_days(days), micros / MICROS_PER_HOUR, weekday(days.into()));
    let week_from = |first_day: u32| i64::from((date.day_of_year() + 6 - (day_of_week + 7 - first_day) % 7) / 7);
    for &item in items {
        let (letter, padded) = match item {
            Item::Field(letter, padded) => (letter, padded),
            Item::Literal(c) => {
                out.push(c);
                continue;
            }
        };
        let (number, width) = match letter {
            'Y' => (date.year.into(), 4),
            'y' => (i64::from(date.year).abs() % 100, 2),
            'm' => (date.month.into(), 2),
            'd' => (date.day.into(), 2),
            'j' => (date.day_of_year().into(), 3),
            'G' => (iso_week(days).0.into(), 4),
            'V' => (iso_week(days).1.into(), 2),
            'U' => (week_from(6), 2),
            'W' => (week_from(0), 2),
            'u' => ((day_of_week + 1).into(), 1),
            'w' => (((day_of_week + 1) % 7).into(), 1),
            'H' => (hour, 2),
            'I' => ((hour + 11) % 12 + 1, 2),
            'M' => (micros / MICROS_PER_MINUTE % 60, 2),
            'S' => (micros / MICROS_PER_SECOND % 60, 2),
            'g' => (micros % MICROS_PER_SECOND / 1000, 3),
            'f' => (micros % MICROS_PER_SECOND, 6),
            'n' => (micros % MICROS_PER_SECOND * 1000, 9),
            _ => {
                let (day, month) = (DAY_NAMES[day_of_week as usize], MONTH_NAMES[date.month as usize - 1]);
                match letter {
                    'a' => out.push_str(&day[..3]),
                    'A' => out.push_str(day),
                    'b' | 'h' => out.push_str(&month[..3]),
                    'B' => out.push_str(month),
                    'p' => out.push_str(if hour < 12 { "AM" } else { "PM" }),
                    'Z' => out.push_str(zone_name),
                    _ => write_offset(out, zone.offset_at(instant)),
                }
                continue;
            }
        };
        if number < 0 {
            append(out, format_args!("{number}"));
            continue;
        }
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(number);
        out.extend(std::iter::repeat_n('0', if padded { usize::saturating_sub(width, digits.len()) } else { 0 }));
        out.push_str(digits);
    }
}

/// Takes a format or a list of them, to try in turn. One with a zone makes the result an instant.
fn strptime(mut call: Call) -> Result<Typed> {
    expect_arg(&mut call, 0, &DataType::String)?;
    if let DataType::Array(_) = call.type_of(1) {
        call.args[1] = super::spark(call.semantics, "array_join", [call.take(1), Typed::string("\0")])?;
    }
    let patterns = constant_text(&call, 1)?;
    let mut has_zone = false;
    for pattern in patterns.split('\0') {
        has_zone |= compile(pattern, PARSED)?.iter().any(|item| matches!(item, Item::Field('z' | 'Z', _)));
    }
    call.args.truncate(1);
    let is_try = call.name == "try_strptime";
    call.run_with(&PARSE, &(patterns, is_try), if has_zone { DataType::Timestamp } else { DataType::TimestampNtz })
}

static PARSE: Kernel = Kernel::prepared("duckdb_strptime", |setup| {
    let (patterns, is_try): (String, bool) = setup.parameters()?;
    let formats = patterns.split('\0').map(|pattern| compile(pattern, PARSED)).collect::<Result<Vec<_>>>()?;
    let zone = if setup.result == DataType::Timestamp { Zone::parse(&setup.time_zone)? } else { Zone::UTC };
    body(move |args| {
        args.try_map1(|text: &str| match formats.iter().find_map(|items| parse(items, text, zone)) {
            None if !is_try => {
                let patterns = patterns.replace('\0', "' or '");
                let message =
                    format!("'{text}' does not have the format '{patterns}'. Use `try_strptime` to get NULL instead.");
                Err(Error::runtime("CANNOT_PARSE_TIMESTAMP", message))
            }
            instant => Ok(instant),
        })
    })
})
.raising();

/// Takes one of `names`, cut to `length` bytes, and gives its index.
fn take_name(text: &mut &str, names: &[&str], length: usize) -> Option<i64> {
    names.iter().zip(0..).find_map(|(name, index)| {
        let name = &name[..length.min(name.len())];
        let (start, rest) = text.split_at_checked(name.len())?;
        start.eq_ignore_ascii_case(name).then(|| *text = rest).map(|()| index)
    })
}

fn parse(items: &[Item], text: &str, mut zone: Zone) -> Option<i64> {
    let text = &mut text.trim_ascii();
    let [mut year, mut month, mut day, mut hour, mut minute, mut second, mut fraction] = [1900, 1, 1, 0, 0, 0, 0];
    let (mut day_of_year, mut half_day) = (None, None);
    for &item in items {
        match item {
            Item::Literal(c) if c.is_ascii_whitespace() => *text = text.trim_ascii_start(),
            Item::Literal(c) => *text = text.strip_prefix(c)?,
            Item::Field(letter, _) => match letter {
                'Y' => year = take_number(text, 4)?,
                'y' => year = take_number(text, 2).map(|short| short + if short >= 69 { 1900 } else { 2000 })?,
                'm' => month = take_number(text, 2)?,
                'd' => day = take_number(text, 2)?,
                'j' => day_of_year = Some(take_number(text, 3).filter(|day| (1..=366).contains(day))?),
                'H' => hour = take_number(text, 2).filter(|hour| *hour < 24)?,
                'I' => hour = take_number(text, 2).filter(|hour| (1..=12).contains(hour))?,
                'M' => minute = take_number(text, 2).filter(|minute| *minute < 60)?,
                'S' => second = take_number(text, 2).filter(|second| *second < 60)?,
                'g' => fraction = take_fraction(text, 3)?,
                'f' => fraction = take_fraction(text, 6)?,
                'n' => fraction = take_fraction(text, 9)?,
                'b' | 'h' => month = take_name(text, &MONTH_NAMES, 3)? + 1,
                'B' => month = take_name(text, &MONTH_NAMES, usize::MAX)? + 1,
                'a' => drop(take_name(text, &DAY_NAMES, 3)?),
                'A' => drop(take_name(text, &DAY_NAMES, usize::MAX)?),
                'p' => half_day = Some(take_name(text, &["AM", "PM"], 2)?),
                _ => {
                    let (name, rest) = text.split_at(text.find(' ').unwrap_or(text.len()));
                    (zone, *text) = (Zone::lookup(name)?, rest);
                }
            },
        }
    }
    if let Some(half) = half_day {
        hour = Some(hour).filter(|hour| *hour <= 12)? % 12 + 12 * half;
    }
    let days = Civil::new(year, month, day).filter(|_| text.is_empty())?.to_days();
    let days = day_of_year.map_or(days, |day| Civil::new_year(year as i32).to_days() + day - 1);
    let micros = hour * MICROS_PER_HOUR + minute * MICROS_PER_MINUTE + second * MICROS_PER_SECOND + fraction;
    join_day(days, micros).map(|local| zone.to_instant(local))
}
