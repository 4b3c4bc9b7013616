//! Reading dates and times by a pattern.

use chrono_tz::TZ_VARIANTS;
use headrace_plan::Result;

use super::{Field, Item, Number, OffsetStyle, Purpose, Sign, compile, zone_names};
use crate::time::calendar::{Civil, MICROS_PER_SECOND, join_day};
use crate::time::zone::{MAX_OFFSET_SECONDS, Zone};

/// Reads text by one pattern: strictly, but in any case. Each method gives `None` unless the whole
/// text fits the pattern and names a real date and time. Absent fields are those of 1970-01-01 00:00.
#[derive(Debug, Clone)]
pub struct Parser {
    items: Vec<Item>,
}

impl Parser {
    pub fn new(pattern: &str) -> Result<Self> {
        let mut items = compile(pattern, Purpose::Parsing)?;
        reserve_adjacent_digits(&mut items);
        Ok(Self { items })
    }

    /// An instant. `zone` applies if the text has none.
    pub fn timestamp(&self, text: &str, zone: Zone) -> Option<i64> {
        let fields = self.fields(text)?;
        fields.zone()?.unwrap_or(zone).join(fields.days()?, fields.time()?)
    }

    /// Whether the text names a real date and time, even if no timestamp can hold it.
    pub fn fits(&self, text: &str) -> bool {
        self.fields(text).and_then(|fields| fields.zone().and(fields.days()).and(fields.time())).is_some()
    }

    /// A wall-clock time. A zone in the text is ignored if `allow_zone`, and a failure otherwise.
    pub fn timestamp_ntz(&self, text: &str, allow_zone: bool) -> Option<i64> {
        let fields = self.fields(text)?;
        if fields.zone()?.is_some() && !allow_zone { None } else { fields.local() }
    }

    /// Days since 1970.
    pub fn date(&self, text: &str) -> Option<i32> {
        let fields = self.fields(text)?;
        fields.time()?;
        fields.days()?.try_into().ok()
    }

    /// Microseconds since midnight.
    pub fn time(&self, text: &str) -> Option<i64> {
        self.fields(text)?.time()
    }

    #[inline]
    fn fields(&self, text: &str) -> Option<Fields> {
        let mut fields = Fields::default();
        read_items(&self.items, text.as_bytes(), &mut fields)?.is_empty().then_some(fields)
    }
}

/// Lets `yyyyMMdd` work: a number leaves enough digits for the fixed-width ones right after it.
fn reserve_adjacent_digits(items: &mut [Item]) {
    let mut following = 0;
    for item in items.iter_mut().rev() {
        match item {
            Item::Number(number) if number.min_digits == number.max_digits => following += number.max_digits,
            Item::Fraction { digits: 1 } => following += 1,
            Item::Number(number) => number.reserved = std::mem::take(&mut following),
            Item::Optional(inner) => {
                reserve_adjacent_digits(inner);
                following = 0;
            }
            _ => following = 0,
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Fields {
    values: [i32; Field::COUNT],
    /// A bit for each field that was read.
    present: u32,
    zone: Option<Zone>,
}

impl Fields {
    #[inline]
    fn get(&self, field: Field) -> Option<i64> {
        (self.present & 1 << field as u32 != 0).then(|| self.values[field as usize].into())
    }

    /// Fails if the field was read before, with another value.
    #[inline]
    fn set(&mut self, field: Field, value: i64) -> Option<()> {
        if self.get(field).is_some_and(|earlier| earlier != value) {
            return None;
        }
        self.values[field as usize] = value.try_into().ok()?;
        self.present |= 1 << field as u32;
        Some(())
    }

    /// The outer `None` is a value out of range.
    #[inline]
    fn within(&self, field: Field, low: i64, high: i64) -> Option<Option<i64>> {
        let value = self.get(field);
        value.is_none_or(|value| (low..=high).contains(&value)).then_some(value)
    }

    #[inline]
    fn zone(&self) -> Option<Option<Zone>> {
        let limit = i64::from(MAX_OFFSET_SECONDS);
        let offset = self.within(Field::Offset, -limit, limit)?;
        Some(self.zone.or(offset.map(|seconds| Zone::fixed(seconds as i32))))
    }

    #[inline]
    fn local(&self) -> Option<i64> {
        join_day(self.days()?, self.time()?)
    }

    #[inline]
    fn days(&self) -> Option<i64> {
        let year = match (self.within(Field::YearOfEra, 1, i64::MAX)?, self.get(Field::Era)) {
            (Some(year), Some(0)) => 1 - year,
            (Some(year), Some(_)) => year,
            _ => self.get(Field::Year).unwrap_or(1970),
        };
        let (month, day) = (self.get(Field::Month), self.get(Field::Day));
        let Some(day_of_year) = self.within(Field::DayOfYear, 1, 366)? else {
            return Some(Civil::new(year, month.unwrap_or(1), day.unwrap_or(1))?.to_days());
        };
        let days = Civil::new(year, 1, 1)?.to_days() + day_of_year - 1;
        let date = Civil::from_days(days.try_into().ok()?);
        let agrees = |given: Option<i64>, found: u32| given.is_none_or(|given| given == i64::from(found));
        (i64::from(date.year) == year && agrees(month, date.month) && agrees(day, date.day)).then_some(days)
    }

    #[inline]
    fn time(&self) -> Option<i64> {
        let of_day = agreed(self.within(Field::Hour, 0, 23)?, self.within(Field::ClockHour, 1, 24)?.map(|h| h % 24))?;
        let of_half = self.within(Field::ClockHourOfHalfDay, 1, 12)?.map(|hour| hour % 12);
        let of_half = agreed(self.within(Field::HourOfHalfDay, 0, 11)?, of_half)?;
        let half = self.get(Field::HalfDay);
        let hour = match of_day {
            Some(hour) => agreed(half, Some(hour / 12)).and(agreed(of_half, Some(hour % 12))).map(|_| hour)?,
            None => half.unwrap_or(0) * 12 + of_half.unwrap_or(0),
        };
        let minute = self.within(Field::Minute, 0, 59)?.unwrap_or(0);
        let second = self.within(Field::Second, 0, 59)?.unwrap_or(0);
        Some(((hour * 60 + minute) * 60 + second) * MICROS_PER_SECOND + self.get(Field::Nanosecond).unwrap_or(0) / 1000)
    }
}

/// The outer `None` is a disagreement.
#[inline]
fn agreed(first: Option<i64>, second: Option<i64>) -> Option<Option<i64>> {
    match (first, second) {
        (Some(first), Some(second)) if first != second => None,
        _ => Some(first.or(second)),
    }
}

/// Like all the readers here, gives the text that is left.
fn read_items<'a>(items: &[Item], mut text: &'a [u8], fields: &mut Fields) -> Option<&'a [u8]> {
    for item in items {
        text = match item {
            Item::Literal(literal) => strip(text, literal)?,
            Item::Number(number) => {
                let (value, rest) = read_number(number, text)?;
                fields.set(number.field, value).map(|()| rest)?
            }
            Item::Text { field, first, names } => {
                let index = names.iter().position(|name| starts_with(text, name))?;
                fields.set(*field, first + index as i64).map(|()| &text[names[index].len()..])?
            }
            Item::Fraction { digits } => {
                let count = Some(count_digits(text, *digits)).filter(|count| *count > 0)?;
                let (value, rest) = read_digits(text, count)?;
                fields.set(Field::Nanosecond, value * 10i64.pow(9 - count as u32)).map(|()| rest)?
            }
            Item::Offset(style) => {
                let (seconds, rest) = read_offset(*style, text)?;
                fields.set(Field::Offset, seconds).map(|()| rest)?
            }
            Item::GmtOffset { is_full } => {
                let (seconds, rest) = read_gmt_offset(*is_full, text)?;
                fields.set(Field::Offset, seconds).map(|()| rest)?
            }
            Item::ZoneId => read_zone(text, None, fields)?,
            Item::ZoneName { is_full } => read_zone(text, zone_names::read(text, *is_full), fields)?,
            Item::Optional(inner) => {
                let before = *fields;
                read_items(inner, text, fields).unwrap_or_else(|| {
                    *fields = before;
                    text
                })
            }
        };
    }
    Some(text)
}

#[inline]
pub(super) fn starts_with(text: &[u8], prefix: &str) -> bool {
    text.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
}

#[inline]
fn strip<'a>(text: &'a [u8], prefix: &str) -> Option<&'a [u8]> {
    starts_with(text, prefix).then(|| &text[prefix.len()..])
}

#[inline]
fn count_digits(text: &[u8], most: usize) -> usize {
    text.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count()
}

#[inline]
fn read_digits(text: &[u8], count: usize) -> Option<(i64, &[u8])> {
    let (digits, rest) = text.split_at_checked(count)?;
    let add = |total: i64, byte: &u8| {
        byte.is_ascii_digit().then(|| total.saturating_mul(10).saturating_add((byte - b'0').into()))
    };
    Some((digits.iter().try_fold(0, add)?, rest))
}

#[inline]
fn read_number<'a>(number: &Number, text: &'a [u8]) -> Option<(i64, &'a [u8])> {
    if number.min_digits == number.max_digits {
        let (value, rest) = read_digits(text, number.max_digits)?;
        return Some((if number.is_short_year { 2000 + value } else { value }, rest));
    }
    let sign = text.first().copied().filter(|byte| matches!(byte, b'+' | b'-'));
    let text = &text[usize::from(sign.is_some())..];
    let available = count_digits(text, number.max_digits + number.reserved);
    let count = available.saturating_sub(number.reserved).max(number.min_digits);
    let (value, rest) = read_digits(text, count)?;
    let needs_plus = number.sign == Sign::IfWide && count > number.min_digits;
    match sign {
        Some(b'-') => (number.sign != Sign::Never && value != 0).then_some((-value, rest)),
        _ => (sign.is_some() == needs_plus).then_some((value, rest)),
    }
}

fn read_sign(text: &[u8]) -> Option<(i64, &[u8])> {
    strip(text, "+").map(|rest| (1, rest)).or_else(|| strip(text, "-").map(|rest| (-1, rest)))
}

/// The minutes and seconds after the hours of an offset, in seconds.
fn read_offset_tail(style: OffsetStyle, text: &[u8]) -> Option<(i64, &[u8])> {
    let part =
        |text| read_digits(strip(text, if style.has_colons { ":" } else { "" })?, 2).filter(|(value, _)| *value < 60);
    let Some((minutes, rest)) = part(text) else { return (!style.needs_minutes).then_some((0, text)) };
    let (seconds, rest) = part(rest).filter(|_| style.has_seconds).unwrap_or((0, rest));
    Some((minutes * 60 + seconds, rest))
}

fn read_offset(style: OffsetStyle, text: &[u8]) -> Option<(i64, &[u8])> {
    if let Some(rest) = strip(text, style.zero) {
        return Some((0, rest));
    }
    let (sign, text) = read_sign(text)?;
    let (hours, text) = read_digits(text, 2)?;
    read_offset_tail(style, text).map(|(tail, rest)| (sign * (hours * 3600 + tail), rest))
}

const FULL_OFFSET: OffsetStyle = OffsetStyle { zero: "Z", has_colons: true, needs_minutes: true, has_seconds: true };

fn read_gmt_offset(is_full: bool, text: &[u8]) -> Option<(i64, &[u8])> {
    let text = strip(text, "GMT")?;
    let Some((sign, text)) = read_sign(text) else { return Some((0, text)) };
    let (hours, text) = read_digits(text, if is_full { 2 } else { count_digits(text, 2).max(1) })?;
    let style = OffsetStyle { needs_minutes: is_full, ..FULL_OFFSET };
    read_offset_tail(style, text).map(|(tail, rest)| (sign * (hours * 3600 + tail), rest))
}

/// Reads an offset, a region's id, or the `name` that the text starts with, whichever is longest.
fn read_zone<'a>(text: &'a [u8], name: Option<(&'static str, usize)>, fields: &mut Fields) -> Option<&'a [u8]> {
    let after_prefix = ["UTC", "GMT", "UT"].iter().find_map(|prefix| strip(text, prefix));
    let signed = Some(after_prefix.unwrap_or(text)).filter(|rest| read_sign(rest).is_some());
    let (zone, rest) = match (signed.and_then(|rest| read_offset(FULL_OFFSET, rest)), after_prefix) {
        (Some((seconds, rest)), _) => {
            ((seconds.abs() <= MAX_OFFSET_SECONDS.into()).then_some(Zone::fixed(seconds as i32))?, rest)
        }
        (None, Some(rest)) => (Zone::UTC, rest),
        (None, None) => {
            let ids = TZ_VARIANTS.iter().map(|tz| tz.name()).filter(|id| !matches!(*id, "EST" | "MST" | "HST"));
            let ids = ids.chain(["Z"]).filter(|id| starts_with(text, id)).map(|id| (id, id.len()));
            let (id, length) = ids.chain(name).max_by_key(|(_, length)| *length)?;
            (Zone::lookup(id)?, &text[length..])
        }
    };
    fields.zone = Some(zone);
    Some(rest)
}
