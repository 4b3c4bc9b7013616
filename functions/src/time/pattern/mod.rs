//! Java's `DateTimeFormatter` patterns, as Spark restricts and resolves them, in English.
//!
//! A pattern is compiled once, into a [`Formatter`] or a [`Parser`]; neither allocates per value.

mod format;
mod parse;
mod zone_names;

pub use format::Formatter;
use headrace_plan::{Error, Result};
pub use parse::Parser;

use super::calendar::{DAY_NAMES, MONTH_NAMES};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Field {
    Era,
    Year,
    YearOfEra,
    Quarter,
    Month,
    DayOfYear,
    Day,
    /// The day's place in a week that starts on the first of the month.
    AlignedDayOfWeek,
    DayOfWeek,
    HalfDay,
    Hour,
    /// 1 to 24.
    ClockHour,
    HourOfHalfDay,
    /// 1 to 12.
    ClockHourOfHalfDay,
    Minute,
    Second,
    Nanosecond,
    Offset,
}

impl Field {
    const COUNT: usize = Self::Offset as usize + 1;

    fn is_of_date(self) -> bool {
        (self as usize) < Self::HalfDay as usize
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Sign {
    Never,
    IfNegative,
    /// Also `+`, if there are more digits than the least.
    IfWide,
}

#[derive(Debug, Clone, Copy)]
struct Number {
    field: Field,
    min_digits: usize,
    max_digits: usize,
    sign: Sign,
    /// Digits to leave for the numbers of fixed width that follow directly.
    reserved: usize,
    /// The last two digits of a year from 2000 to 2099.
    is_short_year: bool,
}

#[derive(Debug, Clone, Copy)]
struct OffsetStyle {
    zero: &'static str,
    has_colons: bool,
    needs_minutes: bool,
    has_seconds: bool,
}

#[derive(Debug, Clone)]
enum Item {
    Literal(String),
    Number(Number),
    /// `names[0]` stands for the value `first`.
    Text {
        field: Field,
        first: i64,
        names: Vec<&'static str>,
    },
    Fraction {
        digits: usize,
    },
    Offset(OffsetStyle),
    /// `GMT+8`, or in full `GMT+08:00`.
    GmtOffset {
        is_full: bool,
    },
    ZoneId,
    ZoneName {
        is_full: bool,
    },
    Optional(Vec<Item>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Formatting,
    Parsing,
}

fn compile(pattern: &str, purpose: Purpose) -> Result<Vec<Item>> {
    let has_era = unquoted(pattern).any(|part| part.contains('G'));
    let mut sections = vec![Vec::new()];
    let mut chars = pattern.chars().peekable();
    while let Some(c) = chars.next() {
        let item = match c {
            '[' => {
                sections.push(Vec::new());
                continue;
            }
            ']' if sections.len() > 1 => Item::Optional(sections.pop().unwrap_or_default()),
            ']' => return Err(invalid(pattern, "`]` has no `[` before it")),
            '{' | '}' | '#' => return Err(invalid(pattern, &format!("`{c}` is reserved, so put it in quotes"))),
            '\'' => {
                let mut text = String::new();
                loop {
                    match chars.next() {
                        None => return Err(invalid(pattern, "a quote is not closed")),
                        Some('\'') if chars.next_if_eq(&'\'').is_none() => break,
                        Some(c) => text.push(c),
                    }
                }
                Item::Literal(if text.is_empty() { "'".to_owned() } else { text })
            }
            letter if letter.is_ascii_alphabetic() => {
                let count = 1 + std::iter::from_fn(|| chars.next_if_eq(&letter)).count();
                if "YWwuec".contains(letter) {
                    return Err(invalid(
                        pattern,
                        "week-based letters are not allowed; the year is `yyyy` and the day `dd`, and `extract` gives weeks",
                    ));
                }
                if purpose == Purpose::Parsing && "EFqQ".contains(letter) {
                    return Err(invalid(pattern, &format!("`{letter}` can be written, but not read")));
                }
                if "vg".contains(letter) {
                    return Err(Error::unsupported(format!("Headrace lacks the date pattern letter `{letter}`.")));
                }
                letter_item(letter, count, has_era)
                    .ok_or_else(|| invalid(pattern, &format!("`{}` means nothing", letter.to_string().repeat(count))))?
            }
            other => Item::Literal(other.to_string()),
        };
        if let Some(section) = sections.last_mut() {
            section.push(item);
        }
    }
    let close = |inner, mut outer: Vec<Item>| {
        outer.push(Item::Optional(inner));
        outer
    };
    Ok(sections.into_iter().rev().reduce(close).unwrap_or_default())
}

fn letter_item(letter: char, count: usize, has_era: bool) -> Option<Item> {
    let digits = |field, min_digits, max_digits, sign| {
        Item::Number(Number { field, min_digits, max_digits, sign, reserved: 0, is_short_year: false })
    };
    let number =
        |field| if count == 1 { digits(field, 1, 19, Sign::IfNegative) } else { digits(field, 2, 2, Sign::Never) };
    let text = |field, first, names: &[&'static str]| Item::Text { field, first, names: names.to_vec() };
    let named = |field, names: &[&'static str]| Item::Text {
        field,
        first: 1,
        names: names.iter().map(|name| if count == 4 { name } else { &name[..3] }).collect(),
    };
    let offset = |zero, count: usize| {
        let has_colons = matches!(count, 3 | 5);
        Item::Offset(OffsetStyle { zero, has_colons, needs_minutes: count > 1, has_seconds: count > 3 })
    };
    let year = if has_era { Field::YearOfEra } else { Field::Year };
    Some(match (letter, count) {
        ('G', 1..=3) => text(Field::Era, 0, &["BC", "AD"]),
        ('G', 4) => text(Field::Era, 0, &["Before Christ", "Anno Domini"]),
        ('y', 2) => Item::Number(Number {
            field: year,
            min_digits: 2,
            max_digits: 2,
            sign: Sign::Never,
            reserved: 0,
            is_short_year: true,
        }),
        ('y', 1 | 3) => digits(year, count, 19, Sign::IfNegative),
        ('y', 4..=6) => digits(year, count, 19, Sign::IfWide),
        ('Q' | 'q', 1 | 2) => number(Field::Quarter),
        ('Q' | 'q', 3) => text(Field::Quarter, 1, &["Q1", "Q2", "Q3", "Q4"]),
        ('Q' | 'q', 4) => text(Field::Quarter, 1, &["1st quarter", "2nd quarter", "3rd quarter", "4th quarter"]),
        ('M' | 'L', 1 | 2) => number(Field::Month),
        ('M' | 'L', 3 | 4) => named(Field::Month, &MONTH_NAMES),
        ('D', 1) => number(Field::DayOfYear),
        ('D', 2 | 3) => digits(Field::DayOfYear, count, 3, Sign::Never),
        ('d', 1 | 2) => number(Field::Day),
        ('F', 1) => number(Field::AlignedDayOfWeek),
        ('E', 1..=4) => named(Field::DayOfWeek, &DAY_NAMES),
        ('a', 1) => text(Field::HalfDay, 0, &["AM", "PM"]),
        ('H', 1 | 2) => number(Field::Hour),
        ('k', 1 | 2) => number(Field::ClockHour),
        ('K', 1 | 2) => number(Field::HourOfHalfDay),
        ('h', 1 | 2) => number(Field::ClockHourOfHalfDay),
        ('m', 1 | 2) => number(Field::Minute),
        ('s', 1 | 2) => number(Field::Second),
        ('S', 1..=9) => Item::Fraction { digits: count },
        ('V', 2) => Item::ZoneId,
        ('z', 1..=4) => Item::ZoneName { is_full: count == 4 },
        ('O', 1 | 4) | ('Z', 4) => Item::GmtOffset { is_full: count == 4 },
        ('X', 1..=5) | ('Z', 5) => offset("Z", count),
        ('x', 1) => offset("+00", count),
        ('x', 2 | 4) => offset("+0000", count),
        ('x', 3 | 5) => offset("+00:00", count),
        ('Z', 1..=3) => offset("+0000", 2),
        _ => return None,
    })
}

fn unquoted(pattern: &str) -> impl Iterator<Item = &str> {
    pattern.split('\'').step_by(2)
}

/// Spark's class for a bad pattern depends on whether Spark 2 took it.
fn invalid(pattern: &str, reason: &str) -> Error {
    let is_old_letter = |c: char| !c.is_ascii_alphabetic() || "GyMdkHmsSEDFwWahKzZYuXL".contains(c);
    let was_valid = pattern.matches('\'').count().is_multiple_of(2)
        && unquoted(pattern).all(|part| part.chars().all(is_old_letter) && !part.contains("XXXX"));
    let is_week_based = unquoted(pattern).any(|part| part.contains(['Y', 'W', 'w', 'u', 'e', 'c']));
    let class =
        if was_valid || is_week_based { "INCONSISTENT_BEHAVIOR_CROSS_VERSION" } else { "INVALID_DATETIME_PATTERN" };
    Error::runtime(class, format!("The date pattern `{pattern}` is invalid: {reason}."))
}

#[cfg(test)]
mod tests {
    use headrace_plan::DataType;
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::super::zone::Zone;
    use super::*;

    #[test]
    fn reads_what_it_writes() {
        let zone = Zone::parse("Australia/Lord_Howe").unwrap();
        let mut random = StdRng::seed_from_u64(7);
        for pattern in
            ["yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXXXX", "G y DDD h:m:s a SSSSSS O", "d MMMM y[ k.mmss.SSSSSS] ZZZZ"]
        {
            let formatter = Formatter::new(pattern, &DataType::Timestamp, zone).unwrap();
            let parser = Parser::new(pattern).unwrap();
            for _ in 0..500 {
                let instant = random.random_range(-1i64 << 58..1 << 58);
                let mut text = String::new();
                formatter.write(instant, &mut text);
                assert_eq!(parser.timestamp(&text, Zone::UTC), Some(instant), "{text}");
            }
        }
    }

    #[test]
    fn parsing_is_strict() {
        let parser = Parser::new("yyyyMMdd").unwrap();
        assert_eq!(parser.date("19700102"), Some(1));
        for text in ["19700230", "1970012", "197001021", "19700102 ", ""] {
            assert_eq!(parser.date(text), None, "{text}");
        }
    }

    #[test]
    fn dates_skip_optional_times_and_refuse_others() {
        let mut text = String::new();
        Formatter::new("yyyy[ HH]", &DataType::Date, Zone::UTC).unwrap().write(0, &mut text);
        assert_eq!(text, "1970");
        assert!(Formatter::new("yyyy HH", &DataType::Date, Zone::UTC).is_err());
    }
}
