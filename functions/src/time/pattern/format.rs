//! Writing dates and times by a pattern.

use headrace_plan::{DataType, Error, Result};

use super::{Field, Item, Number, OffsetStyle, Purpose, Sign, compile, zone_names};
use crate::time::calendar::{Civil, MICROS_PER_SECOND, weekday};
use crate::time::zone::{Zone, split_shifted};

const USUAL_STARTS: [(&str, u8); 2] = [("yyyy-MM-dd HH:mm:ss", b' '), ("yyyy-MM-dd'T'HH:mm:ss", b'T')];
const USUAL_ITEMS: usize = 11;

/// Writes the values of one type by one pattern.
#[derive(Debug, Clone)]
pub struct Formatter {
    items: Vec<Item>,
    /// What parts the date from the time, if the first items are `yyyy-MM-dd HH:mm:ss`. They are then written at once.
    usual_start: Option<u8>,
    is_date: bool,
    /// UTC for the types that have no zone.
    zone: Zone,
    /// Short and then full, each for standard and daylight time.
    zone_names: [[String; 2]; 2],
}

/// A value, taken apart.
struct Moment {
    days: i32,
    date: Civil,
    second_of_day: u32,
    micros: u32,
    offset: i32,
}

impl Formatter {
    /// `data_type` is `DATE`, `TIME` or a timestamp type; `zone` matters only for `TIMESTAMP`.
    pub fn new(pattern: &str, data_type: &DataType, zone: Zone) -> Result<Self> {
        let items = applicable(compile(pattern, Purpose::Formatting)?, data_type).ok_or_else(|| {
            Error::failed(format!("The pattern `{pattern}` asks for a field that a {data_type} does not have."))
        })?;
        let zone = if *data_type == DataType::Timestamp { zone } else { Zone::UTC };
        let names_zone = items.iter().any(|item| matches!(item, Item::ZoneName { .. }));
        let zone_names = if names_zone {
            [false, true].map(|is_full| zone_names::written(zone, is_full))
        } else {
            Default::default()
        };
        let items = items
            .into_iter()
            .map(|item| if matches!(item, Item::ZoneId) { Item::Literal(zone.to_string()) } else { item });
        let usual_start = USUAL_STARTS.iter().find(|(start, _)| pattern.starts_with(start)).map(|(_, mark)| *mark);
        Ok(Self { items: items.collect(), usual_start, is_date: *data_type == DataType::Date, zone, zone_names })
    }

    /// Appends `value`: days for a date, and microseconds otherwise.
    pub fn write(&self, value: i64, out: &mut String) {
        let offset = self.zone.offset_at(value);
        let (days, time) = if self.is_date { (value as i32, 0) } else { split_shifted(value, offset) };
        let (second_of_day, micros) = ((time / MICROS_PER_SECOND) as u32, (time % MICROS_PER_SECOND) as u32);
        let moment = Moment { days, date: Civil::from_days(days), second_of_day, micros, offset };
        let mut items = self.items.as_slice();
        if let (Some(mark), 1..=9999) = (self.usual_start, moment.date.year) {
            moment.write_usual(mark, out);
            items = &items[USUAL_ITEMS..];
        }
        for item in items {
            match item {
                Item::Literal(text) if text.len() == 1 => out.push(char::from(text.as_bytes()[0] & 0x7f)),
                Item::Literal(text) => out.push_str(text),
                Item::Number(number) => write_number(number, moment.get(number.field), out),
                Item::Text { field, first, names } => {
                    out.push_str(names[(i64::from(moment.get(*field)) - first) as usize])
                }
                Item::Fraction { digits } => {
                    write_padded(moment.micros * 1000 / 10u32.pow(9 - *digits as u32), *digits, out);
                }
                Item::Offset(style) => write_offset(*style, offset, out),
                Item::GmtOffset { is_full } => write_gmt_offset(*is_full, offset, out),
                Item::ZoneName { is_full } => {
                    out.push_str(
                        &self.zone_names[usize::from(*is_full)][usize::from(self.zone.is_daylight_time(value))],
                    );
                }
                // The constructor has replaced these.
                Item::ZoneId | Item::Optional(_) => {}
            }
        }
    }
}

/// Flattens the optional sections that the type can fill and drops the rest. `None` if the type
/// lacks a field that is not optional.
fn applicable(items: Vec<Item>, data_type: &DataType) -> Option<Vec<Item>> {
    let has = |field: Field| *data_type != if field.is_of_date() { DataType::Time } else { DataType::Date };
    let mut kept = Vec::new();
    for item in items {
        let is_available = match item {
            Item::Optional(inner) => {
                kept.extend(applicable(inner, data_type).unwrap_or_default());
                continue;
            }
            Item::Literal(_) => true,
            Item::Number(Number { field, .. }) | Item::Text { field, .. } => has(field),
            Item::Fraction { .. } => has(Field::Nanosecond),
            Item::Offset(_) | Item::GmtOffset { .. } | Item::ZoneId | Item::ZoneName { .. } => {
                *data_type == DataType::Timestamp
            }
        };
        kept.push(is_available.then_some(item)?);
    }
    Some(kept)
}

impl Moment {
    /// The year has at most four digits.
    #[inline]
    fn write_usual(&self, mark: u8, out: &mut String) {
        let (Civil { year, month, day }, second) = (self.date, self.second_of_day);
        let numbers = [year as u32 / 100, year as u32 % 100, month, day, second / 3600, second / 60 % 60, second % 60];
        let mut text = *b"0000-00-00 00:00:00";
        text[10] = mark;
        for (at, number) in [0, 2, 5, 8, 11, 14, 17].into_iter().zip(numbers) {
            text[at] += (number / 10) as u8;
            text[at + 1] += (number % 10) as u8;
        }
        // SAFETY: each number is under 100, so the bytes are ASCII digits and marks.
        out.push_str(unsafe { std::str::from_utf8_unchecked(&text) });
    }

    #[inline]
    fn get(&self, field: Field) -> i32 {
        let Civil { year, month, day } = self.date;
        let hour = self.second_of_day / 3600;
        let unsigned = match field {
            Field::Year => return year,
            Field::YearOfEra => return if year > 0 { year } else { 1 - year },
            Field::Offset => return self.offset,
            Field::Era => u32::from(year > 0),
            Field::Quarter => self.date.quarter(),
            Field::Month => month,
            Field::DayOfYear => self.date.day_of_year(),
            Field::Day => day,
            Field::AlignedDayOfWeek => (day - 1) % 7 + 1,
            Field::DayOfWeek => weekday(self.days.into()) + 1,
            Field::HalfDay => hour / 12,
            Field::Hour => hour,
            Field::ClockHour => (hour + 23) % 24 + 1,
            Field::HourOfHalfDay => hour % 12,
            Field::ClockHourOfHalfDay => (hour + 11) % 12 + 1,
            Field::Minute => self.second_of_day / 60 % 60,
            Field::Second => self.second_of_day % 60,
            Field::Nanosecond => self.micros * 1000,
        };
        unsigned as i32
    }
}

#[inline]
fn write_number(number: &Number, value: i32, out: &mut String) {
    let size = value.unsigned_abs();
    if number.max_digits == 2 {
        return write_pair(size % 100, out);
    }
    if value < 0 {
        out.push('-');
    } else if number.sign == Sign::IfWide && size >= 10u32.pow(number.min_digits as u32) {
        out.push('+');
    }
    write_padded(size, number.min_digits, out);
}

#[inline]
fn write_pair(value: u32, out: &mut String) {
    out.push(char::from(b'0' + (value / 10 % 10) as u8));
    out.push(char::from(b'0' + (value % 10) as u8));
}

#[inline]
fn write_padded(value: u32, width: usize, out: &mut String) {
    if width == 4 && value < 10_000 {
        write_pair(value / 100, out);
        return write_pair(value % 100, out);
    }
    if width == 3 && value < 1000 {
        out.push(char::from(b'0' + (value / 100) as u8));
        return write_pair(value % 100, out);
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    out.extend(std::iter::repeat_n('0', width.saturating_sub(digits.len())));
    out.push_str(digits);
}

fn split_offset(offset: i32) -> (char, u32, u32, u32) {
    let size = offset.unsigned_abs();
    (if offset < 0 { '-' } else { '+' }, size / 3600, size / 60 % 60, size % 60)
}

fn write_offset(style: OffsetStyle, offset: i32, out: &mut String) {
    let (sign, hours, minutes, seconds) = split_offset(offset);
    let shows_seconds = style.has_seconds && seconds > 0;
    if hours == 0 && minutes == 0 && !shows_seconds {
        return out.push_str(style.zero);
    }
    out.push(sign);
    write_pair(hours, out);
    for (is_shown, value) in [(style.needs_minutes || minutes > 0, minutes), (shows_seconds, seconds)] {
        if is_shown {
            out.extend(style.has_colons.then_some(':'));
            write_pair(value, out);
        }
    }
}

fn write_gmt_offset(is_full: bool, offset: i32, out: &mut String) {
    out.push_str("GMT");
    if offset == 0 {
        return;
    }
    let (sign, hours, minutes, seconds) = split_offset(offset);
    out.push(sign);
    write_padded(hours, 1 + usize::from(is_full), out);
    for (is_shown, value) in [(is_full || minutes + seconds > 0, minutes), (seconds > 0, seconds)] {
        if is_shown {
            out.push(':');
            write_pair(value, out);
        }
    }
}
