//! Reads values from text as DuckDB's casts do.

use std::borrow::Cow;
use std::str::FromStr;

use arrow::datatypes::IntervalMonthDayNano;

use super::date_parts::Part;
use crate::cast::parse::parse_decimal;
use crate::time::calendar::{Civil, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, join_day};
use crate::time::zone::Zone;

/// Trims a number, and drops each `_` that stands between digits; `None` if there is another.
pub(super) fn without_separators(text: &str) -> Option<Cow<'_, str>> {
    let text = text.trim_ascii();
    if !text.contains('_') {
        return Some(text.into());
    }
    let is_digit = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
    text.match_indices('_')
        .all(|(at, _)| is_digit(at.wrapping_sub(1)) && is_digit(at + 1))
        .then(|| text.replace('_', "").into())
}

/// A fraction is rounded.
pub(super) fn long(text: &str) -> Option<i64> {
    text.parse().ok().or_else(|| {
        let text = without_separators(text)?;
        match text.as_bytes() {
            [b'0', b'x' | b'X', b'0'..=b'z', ..] => i64::from_str_radix(&text[2..], 16).ok(),
            [b'0', b'b' | b'B', b'0'..=b'z', ..] => i64::from_str_radix(&text[2..], 2).ok(),
            _ => parse_decimal(&text, 38, 0)?.try_into().ok(),
        }
    })
}

pub(super) fn float<T: FromStr>(text: &str) -> Option<T> {
    without_separators(text)?.parse().ok()
}

/// ASCII, with `\xAB` for any other byte.
pub(super) fn blob(text: &str) -> Option<Vec<u8>> {
    let mut parts = text.split('\\');
    let mut bytes = parts.next().filter(|_| text.is_ascii())?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.strip_prefix('x')?.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    Some(bytes)
}

/// Takes from one to `most` digits off the front of `text`.
#[inline]
pub(super) fn take_number(text: &mut &str, most: usize) -> Option<i64> {
    let count = text.bytes().take(most).take_while(u8::is_ascii_digit).count();
    let (digits, rest) = text.split_at(count);
    *text = rest;
    (count > 0).then(|| digits.bytes().fold(0, |number, digit| number * 10 + i64::from(digit - b'0')))
}

/// Takes the digits of a fraction of a second, and gives microseconds.
pub(super) fn take_fraction(text: &mut &str, most: usize) -> Option<i64> {
    let before = text.len();
    let digits = take_number(text, most.min(6))?;
    let micros = digits * 10_i64.pow(6 - (before - text.len()) as u32);
    *text = &text[text.bytes().take(most.saturating_sub(6)).take_while(u8::is_ascii_digit).count()..];
    Some(micros)
}

fn take_prefix(text: &mut &str, prefix: char) -> Option<()> {
    *text = text.strip_prefix(prefix)?;
    Some(())
}

/// Days since 1970, and the text after the date.
pub(super) fn date(text: &str) -> Option<(i32, &str)> {
    let text = text.trim_ascii_start();
    let mut rest = text.strip_prefix('-').unwrap_or(text);
    let (sign, before) = (if rest.len() < text.len() { -1 } else { 1 }, rest.len());
    let year = take_number(&mut rest, 7).filter(|_| before - rest.len() >= 2)?;
    let separator = rest.chars().next().filter(|c| matches!(c, '-' | '/' | '\\' | ' '))?;
    take_prefix(&mut rest, separator)?;
    let month = take_number(&mut rest, 2)?;
    take_prefix(&mut rest, separator)?;
    let day = take_number(&mut rest, 2).filter(|_| !rest.starts_with(|c: char| c.is_ascii_digit()))?;
    let (year, rest) = rest.strip_prefix(" (BC)").map_or((sign * year, rest), |rest| (1 - year, rest));
    Some((Civil::new(year, month, day)?.to_days().try_into().ok()?, rest))
}

/// Takes `H:MM[:SS[.ffffff]]`, whose hours may have `hour_digits` digits.
fn take_clock(text: &mut &str, hour_digits: usize) -> Option<i64> {
    let below_sixty = |text: &mut &str| take_number(text, 2).filter(|number| *number < 60);
    let mut micros = take_number(text, hour_digits)? * MICROS_PER_HOUR;
    take_prefix(text, ':')?;
    micros += below_sixty(text)? * MICROS_PER_MINUTE;
    if take_prefix(text, ':').is_some() {
        micros += below_sixty(text)? * MICROS_PER_SECOND;
        if take_prefix(text, '.').is_some() {
            micros += take_fraction(text, usize::MAX).unwrap_or(0);
        }
    }
    Some(micros)
}

pub(super) fn time(text: &str) -> Option<i64> {
    take_clock(&mut text.trim_ascii(), 2).filter(|micros| *micros <= MICROS_PER_DAY)
}

/// A wall-clock time, and the zone that follows it if one does.
pub(super) fn timestamp(text: &str) -> Option<(i64, Option<Zone>)> {
    let (days, rest) = date(text.trim_ascii_end())?;
    if rest.is_empty() {
        return Some((join_day(days.into(), 0)?, None));
    }
    let mut rest = rest.strip_prefix([' ', 'T'])?.trim_ascii_start();
    let micros = take_clock(&mut rest, 2).filter(|micros| *micros <= MICROS_PER_DAY)?;
    let zone = if rest.is_empty() { None } else { Some(Zone::lookup(rest.trim_ascii_start())?) };
    Some((join_day(days.into(), micros)?, zone))
}

/// `1 year 2.5 days 03:04:05 ago`.
pub(super) fn interval(text: &str) -> Option<IntervalMonthDayNano> {
    let text = text.trim_ascii().trim_start_matches('@');
    let (mut rest, sign) = text.strip_suffix("ago").map_or((text, 1), |rest| (rest, -1));
    let (mut months, mut days, mut micros) = (0_i128, 0_i128, 0_i128);
    loop {
        rest = rest.trim_ascii_start();
        let sign = if take_prefix(&mut rest, '-').is_some() { -sign } else { sign };
        let mut after_clock = rest;
        if let Some(clock) = take_clock(&mut after_clock, 9) {
            (micros, rest) = (micros + sign * i128::from(clock), after_clock);
        } else {
            const ONE: i128 = 1_000_000;
            let whole = take_number(&mut rest, 18)?;
            let fraction = take_prefix(&mut rest, '.').map_or(Some(0), |()| take_fraction(&mut rest, usize::MAX))?;
            let amount = sign * (i128::from(whole) * ONE + i128::from(fraction));
            rest = rest.trim_ascii_start();
            let (unit, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
            let part = Part::named(unit)?;
            rest = after;
            // A fraction of a month is in days, and of a day in microseconds.
            match (part.months(), part.micros()) {
                (Some(size), _) => {
                    let amount = amount * i128::from(size);
                    months += amount / ONE;
                    days += if size <= 3 { amount % ONE * 30 / ONE } else { 0 };
                }
                (_, Some(size)) if size >= MICROS_PER_DAY => {
                    let amount = amount * i128::from(size / MICROS_PER_DAY);
                    days += amount / ONE;
                    micros += amount % ONE * i128::from(MICROS_PER_DAY) / ONE;
                }
                (_, size) => micros += amount * i128::from(size?) / ONE,
            }
        }
        if rest.trim_ascii().is_empty() {
            return super::dates::interval(months, days, micros);
        }
    }
}
