//! Text as Spark's casts read it. Each function gives `None` for text that Spark rejects.

use std::str::FromStr;

use arrow::datatypes::IntervalMonthDayNano;
use headrace_plan::types::IntervalField;

use super::format::{interval_fields, interval_unit};
use crate::decimal::{Rounding, shift, within};
use crate::time::calendar::{Civil, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, join_day};
use crate::time::zone::Zone;

/// Drops white space and control characters from both ends.
#[inline]
fn trim(text: &str) -> &str {
    let is_kept = |byte: u8| byte > b' ' && byte != 0x7f;
    let start = text.bytes().position(is_kept).unwrap_or(0);
    &text[start..text.bytes().rposition(is_kept).map_or(0, |last| last + 1)]
}

/// Whether there is a minus sign, and what follows any sign.
#[inline]
fn split_sign(text: &str) -> (bool, &str) {
    text.strip_prefix('-').map_or_else(|| (false, text.strip_prefix('+').unwrap_or(text)), |rest| (true, rest))
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

pub fn parse_boolean(text: &str) -> Option<bool> {
    boolean_word(trim(text))
}

pub(crate) fn boolean_word(text: &str) -> Option<bool> {
    let is_one_of = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_one_of(["true", "t", "yes", "y", "1"]) {
        return Some(true);
    }
    is_one_of(["false", "f", "no", "n", "0"]).then_some(false)
}

/// With `drop_fraction`, as with ANSI off, `1.9` is 1.
#[inline]
pub fn parse_long(text: &str, drop_fraction: bool) -> Option<i64> {
    let text = trim(text);
    text.parse().ok().or_else(|| {
        let (whole, _) = text.split_once('.').filter(|(_, fraction)| drop_fraction && is_digits(fraction))?;
        if split_sign(whole).1.is_empty() { Some(0) } else { whole.parse().ok() }
    })
}

#[inline]
pub fn parse_double(text: &str) -> Option<f64> {
    parse_floating(text, |wide| wide)
}

#[inline]
pub fn parse_float(text: &str) -> Option<f32> {
    parse_floating(text, |wide| wide as f32)
}

#[inline]
fn parse_floating<T: FromStr>(text: &str, narrow: fn(f64) -> T) -> Option<T> {
    let text = text.trim_matches(|c| c <= ' ');
    if text.ends_with(['n', 'N']) {
        return (text.eq_ignore_ascii_case("nan") || split_sign(text).1 == "NaN").then(|| narrow(f64::NAN));
    }
    text.parse().ok().or_else(|| {
        let number = text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text);
        let is_number = number.ends_with(|c: char| c.is_ascii_digit() || c == '.');
        is_number.then(|| number.parse().ok().or_else(|| parse_hexadecimal(number).map(narrow)))?
    })
}

/// `0x1.8p3`.
fn parse_hexadecimal(text: &str) -> Option<f64> {
    let (is_negative, text) = split_sign(text);
    let (digits, power) = text.strip_prefix("0x").or(text.strip_prefix("0X"))?.split_once(['p', 'P'])?;
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let mantissa = u128::from_str_radix(&[whole, fraction].concat(), 16).ok()?;
    let power = f64::from(power.parse::<i32>().ok()?) - 4.0 * fraction.len() as f64;
    Some(mantissa as f64 * power.exp2() * if is_negative { -1.0 } else { 1.0 })
}

/// The unscaled value, rounded half up.
pub fn parse_decimal(text: &str, precision: u8, scale: u8) -> Option<i128> {
    within(parse_unscaled(text, scale)??, precision)
}

/// `Some(None)` is a number that is too large.
pub(super) fn parse_unscaled(text: &str, scale: u8) -> Option<Option<i128>> {
    parse_ascii_unscaled(text, scale).or_else(|| parse_ascii_unscaled(&with_ascii_digits(text)?, scale))
}

/// Java's `BigDecimal` reads the digits of any script in the basic plane. `None` if the text is ASCII already.
#[cold]
fn with_ascii_digits(text: &str) -> Option<String> {
    const ZEROS: [u32; 36] = [
        0x660, 0x6f0, 0x7c0, 0x966, 0x9e6, 0xa66, 0xae6, 0xb66, 0xbe6, 0xc66, 0xce6, 0xd66, 0xde6, 0xe50, 0xed0, 0xf20,
        0x1040, 0x1090, 0x17e0, 0x1810, 0x1946, 0x19d0, 0x1a80, 0x1a90, 0x1b50, 0x1bb0, 0x1c40, 0x1c50, 0xa620, 0xa8d0,
        0xa900, 0xa9d0, 0xa9f0, 0xaa50, 0xabf0, 0xff10,
    ];
    let ascii = |c: char| ZEROS.iter().find_map(|zero| char::from_digit(u32::from(c).checked_sub(*zero)?, 10));
    (!text.is_ascii()).then(|| text.chars().map(|c| ascii(c).unwrap_or(c)).collect())
}

#[inline]
fn parse_ascii_unscaled(text: &str, scale: u8) -> Option<Option<i128>> {
    let (is_negative, text) = split_sign(text.trim_matches(|c| c <= ' '));
    let (digits, exponent) = match text.bytes().position(|byte| byte | 0x20 == b'e') {
        Some(at) => (&text[..at], text[at + 1..].parse::<i32>().ok()?),
        None => (text, 0),
    };
    let (whole, fraction) =
        digits.bytes().position(|byte| byte == b'.').map_or((digits, ""), |at| (&digits[..at], &digits[at + 1..]));
    if whole.len() + fraction.len() == 0 || !is_digits(whole) || !is_digits(fraction) {
        return None;
    }
    let kept = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    let mut digits = whole.bytes().chain(fraction.bytes()).map(|digit| i128::from(digit - b'0'));
    let mut value = 0_i128;
    for digit in digits.by_ref().take(kept.max(0) as usize) {
        if within(value, 37).is_none() {
            return Some(None);
        }
        value = value * 10 + digit;
    }
    value += i128::from(kept >= 0 && digits.next().is_some_and(|next| next >= 5));
    let zeros = (kept - (whole.len() + fraction.len()) as i64).clamp(0, 99) as i32;
    Some(shift(if is_negative { -value } else { value }, zeros, Rounding::Down))
}

/// Text that is read from its front.
struct Cursor<'a>(&'a str);

impl Cursor<'_> {
    #[inline]
    fn eat(&mut self, expected: char) -> bool {
        self.0.strip_prefix(expected).map(|rest| self.0 = rest).is_some()
    }

    #[inline]
    fn digits(&mut self) -> &[u8] {
        let (digits, rest) = self.0.split_at(self.0.bytes().take_while(u8::is_ascii_digit).count());
        self.0 = rest;
        digits.as_bytes()
    }

    /// A number of `least` to `most` digits.
    #[inline]
    fn number(&mut self, least: usize, most: usize) -> Option<i64> {
        let digits = self.digits();
        (least..=most)
            .contains(&digits.len())
            .then(|| digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')))
    }

    /// The microseconds in the digits after a point.
    fn fraction(&mut self) -> i64 {
        let places = [100_000, 10_000, 1000, 100, 10, 1];
        self.digits().iter().zip(places).map(|(digit, place)| i64::from(digit - b'0') * place).sum()
    }

    /// `yyyy-mm-dd hh:mm:ss[.fraction]`, as days and microseconds. It is most timestamps, and needs no searching.
    #[inline]
    fn full_date_and_time(&mut self) -> Option<(i64, i64)> {
        let text: &[u8; 19] = self.0.as_bytes().first_chunk()?;
        let pair = |at: usize| {
            let (tens, ones) = (text[at].wrapping_sub(b'0'), text[at + 1].wrapping_sub(b'0'));
            (tens < 10 && ones < 10).then(|| i64::from(tens * 10 + ones))
        };
        let (year, month, day) = (pair(0)? * 100 + pair(2)?, pair(5)?, pair(8)?);
        let (hour, minute, second) = (pair(11)?, pair(14)?, pair(17)?);
        let has_marks = [text[4], text[7], text[13], text[16]] == *b"--::" && matches!(text[10], b' ' | b'T');
        if !has_marks || hour > 23 || minute > 59 || second > 59 {
            return None;
        }
        let days = Civil::new(year, month, day)?.to_days();
        self.0 = &self.0[text.len()..];
        let fraction = if self.eat('.') { self.fraction() } else { 0 };
        Some((days, hour * MICROS_PER_HOUR + minute * MICROS_PER_MINUTE + second * MICROS_PER_SECOND + fraction))
    }

    /// Any timestamp's, of which the day may be missing.
    fn date_and_time(&mut self) -> Option<(Option<i64>, i64)> {
        let is_only_time = self.eat('T') || self.0.bytes().take(3).any(|byte| byte == b':');
        let days = if is_only_time { None } else { Some(self.date(6)?) };
        let has_time = is_only_time || self.eat(' ') || self.eat('T');
        Some((days, if has_time { self.time()? } else { self.0.is_empty().then_some(0)? }))
    }

    /// `[+-]yyyy[-[m]m[-[d]d]]`, as days since 1970. Only a whole date may have text after it.
    #[inline]
    fn date(&mut self, most_year_digits: usize) -> Option<i64> {
        let (is_negative, rest) = split_sign(self.0);
        self.0 = rest;
        let year = self.number(4, most_year_digits)?;
        let mut next = || if self.0.is_empty() { Some(1) } else { self.eat('-').then(|| self.number(1, 2))? };
        let (month, day) = (next()?, next()?);
        Some(Civil::new(if is_negative { -year } else { year }, month, day)?.to_days())
    }

    /// `[h]h[:[m]m[:[s]s[.fraction]]]`, as microseconds. Only a whole time may have text after it.
    #[inline]
    fn time(&mut self) -> Option<i64> {
        let hour = self.number(1, 2)?;
        let mut next = || if self.0.is_empty() { Some(0) } else { self.eat(':').then(|| self.number(1, 2))? };
        let (minute, second) = (next()?, next()?);
        let fraction = if self.eat('.') { self.fraction() } else { 0 };
        (hour < 24 && minute < 60 && second < 60)
            .then_some(hour * MICROS_PER_HOUR + minute * MICROS_PER_MINUTE + second * MICROS_PER_SECOND + fraction)
    }
}

/// Days since 1970. Anything may follow a space or a `T`.
pub fn parse_date(text: &str) -> Option<i32> {
    let mut cursor = Cursor(trim(text));
    let days = cursor.date(7)?;
    (cursor.0.is_empty() || cursor.0.starts_with([' ', 'T'])).then(|| days.try_into().ok())?
}

/// The parts of a timestamp, of which the day or the zone may be missing.
struct TimestampParts {
    days: Option<i64>,
    micros: i64,
    zone: Option<Zone>,
}

#[inline]
fn parse_timestamp_parts(text: &str) -> Option<TimestampParts> {
    let mut cursor = Cursor(trim(text));
    let (days, micros) = match cursor.full_date_and_time() {
        Some((days, micros)) => (Some(days), micros),
        None => cursor.date_and_time()?,
    };
    let zone = match cursor.0 {
        "" => None,
        "Z" => Some(Zone::fixed(0)),
        name => Some(Zone::lookup(trim(name))?),
    };
    Some(TimestampParts { days, micros, zone })
}

/// An instant. Text that names no zone is in `zone`, and a time alone is today's.
pub fn parse_timestamp(text: &str, zone: Zone) -> Option<i64> {
    let parts = parse_timestamp_parts(text)?;
    let zone = parts.zone.unwrap_or(zone);
    let days = parts.days.unwrap_or_else(|| zone.date_of(chrono::Utc::now().timestamp_micros()).into());
    zone.join(days, parts.micros)
}

/// A wall-clock time; any zone in the text is dropped.
pub fn parse_timestamp_ntz(text: &str) -> Option<i64> {
    let parts = parse_timestamp_parts(text)?;
    join_day(parts.days?, parts.micros)
}

/// Microseconds since midnight. `AM` or `PM` may follow.
pub fn parse_time(text: &str) -> Option<i64> {
    let text = trim(text);
    let half = text.split_at_checked(text.len().saturating_sub(2)).and_then(|(clock, suffix)| {
        ["am", "pm"].iter().position(|half| half.eq_ignore_ascii_case(suffix)).map(|half| (clock, half as i64))
    });
    let parts = parse_timestamp_parts(half.map_or(text, |(clock, _)| clock))?;
    let micros = (parts.days.is_none() && parts.zone.is_none()).then_some(parts.micros)?;
    let Some((_, half)) = half else { return Some(micros) };
    let half_day = 12 * MICROS_PER_HOUR;
    (1..=12).contains(&(micros / MICROS_PER_HOUR)).then_some(micros % half_day + half * half_day)
}

/// Months, from `1-2` or `INTERVAL '1-2' YEAR TO MONTH`.
pub fn parse_year_month(text: &str, first: IntervalField, last: IntervalField) -> Option<i32> {
    parse_day_time(text, first, last)?.try_into().ok()
}

/// Microseconds, from `1 02:03:04` or `INTERVAL '1 02:03:04' DAY TO SECOND`.
pub fn parse_day_time(text: &str, first: IntervalField, last: IntervalField) -> Option<i64> {
    let text = trim(text);
    let (is_negated, text) = match text.split('\'').collect::<Vec<_>>()[..] {
        [bare] => (false, bare),
        [before, quoted, after] => {
            let (keyword, sign) = before.split_once(char::is_whitespace)?;
            let fields = if first == last { first.to_string() } else { format!("{first} to {last}") };
            let is_literal = keyword.eq_ignore_ascii_case("interval")
                && matches!(sign.trim_start(), "" | "+" | "-")
                && after.to_lowercase().split_whitespace().eq(fields.split(' '));
            is_literal.then_some((sign.ends_with('-'), quoted))?
        }
        _ => return None,
    };
    let (is_negative, text) = split_sign(text);
    let mut cursor = Cursor(text);
    let (mut total, mut limit) = (0_i128, i128::MAX);
    for (field, separator) in interval_fields(first, last) {
        let count = if field == first {
            cursor.number(1, 18)?
        } else {
            cursor.eat(separator).then(|| cursor.number(1, 2))??
        };
        let unit = i128::from(interval_unit(field));
        total += Some(i128::from(count) * unit).filter(|amount| *amount < limit)?;
        limit = unit;
    }
    if last == IntervalField::Second && cursor.eat('.') {
        total += i128::from((1..=9).contains(&cursor.0.len()).then(|| cursor.fraction())?);
    }
    cursor.0.is_empty().then(|| if is_negative == is_negated { total } else { -total })?.try_into().ok()
}

/// `[interval] 1 year -2 days 3.5 seconds`.
pub fn parse_calendar_interval(text: &str) -> Option<IntervalMonthDayNano> {
    let text = trim(text).to_lowercase();
    let mut words = text.split_whitespace().peekable();
    words.next_if_eq(&"interval");
    words.peek()?;
    let mut totals = [0_i128; 3];
    while let Some(word) = words.next() {
        let (is_negative, number) = split_sign(word);
        let number = if number.is_empty() { words.next()? } else { number };
        let unit = words.next()?;
        let (part, size) = match unit.strip_suffix('s').unwrap_or(unit) {
            "year" => (0, 12),
            "month" => (0, 1),
            "week" => (1, 7),
            "day" => (1, 1),
            "hour" => (2, MICROS_PER_HOUR),
            "minute" => (2, MICROS_PER_MINUTE),
            "second" => (2, MICROS_PER_SECOND),
            "millisecond" => (2, 1000),
            "microsecond" => (2, 1),
            _ => return None,
        };
        let mut cursor = Cursor(number);
        let mut amount = i128::from(cursor.number(0, 18)?) * i128::from(size);
        if size == MICROS_PER_SECOND && cursor.eat('.') {
            amount += i128::from(cursor.fraction());
        }
        totals[part] += cursor.0.is_empty().then_some(if is_negative { -amount } else { amount })?;
    }
    let [months, days, micros] = totals;
    Some(IntervalMonthDayNano::new(months.try_into().ok()?, days.try_into().ok()?, (micros * 1000).try_into().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cast::format;
    use crate::random::XorShift;

    fn written(write: impl FnOnce(&mut String)) -> String {
        let mut text = String::new();
        write(&mut text);
        text
    }

    #[test]
    fn reads_what_is_written() {
        use IntervalField::{Day, Month, Second, Year};
        let mut random = XorShift::new(2);
        for round in 0..2_000 {
            let value = random.next_long() >> (round % 64);
            let (days, scale) = (value as i32, (round % 39) as u8);
            assert_eq!(parse_date(&written(|out| format::write_date(out, days))), Some(days));
            assert_eq!(parse_timestamp_ntz(&written(|out| format::write_timestamp(out, value))), Some(value));
            assert_eq!(
                parse_day_time(&written(|out| format::write_day_time(out, value, Day, Second)), Day, Second),
                Some(value)
            );
            assert_eq!(
                parse_year_month(&written(|out| format::write_year_month(out, days, Year, Month)), Year, Month),
                Some(days)
            );
            let decimal = written(|out| format::write_java_decimal(out, value.into(), scale));
            assert_eq!(parse_decimal(&decimal, 38, scale), Some(value.into()));
            let double = value as f64 / 1000.0;
            assert_eq!(parse_double(&written(|out| format::write_double(out, double))), Some(double));
        }
    }
}
