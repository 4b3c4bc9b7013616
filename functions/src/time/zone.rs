//! Time zones, as `java.time.ZoneId` has them.
//!
//! An *instant* counts microseconds since 1970 in UTC. A *local* time counts them on the zone's
//! wall clock, as `TIMESTAMP_NTZ` does.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{LazyLock, OnceLock};

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::{OffsetComponents, TZ_VARIANTS, Tz, TzOffset};
use headrace_plan::{Error, Result};
use serde::{Deserialize, Serialize};

use super::calendar::{Civil, MICROS_PER_SECOND, SECONDS_PER_DAY, is_leap_year, join_day, split_day, weekday};

/// Java's `ZoneId.SHORT_IDS`.
const SHORT_IDS: &[(&str, &str)] = &[
    ("ACT", "Australia/Darwin"),
    ("AET", "Australia/Sydney"),
    ("AGT", "America/Argentina/Buenos_Aires"),
    ("ART", "Africa/Cairo"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("BST", "Asia/Dhaka"),
    ("CAT", "Africa/Harare"),
    ("CNT", "America/St_Johns"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("EAT", "Africa/Addis_Ababa"),
    ("ECT", "Europe/Paris"),
    ("EST", "-05:00"),
    ("HST", "-10:00"),
    ("IET", "America/Indiana/Indianapolis"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MIT", "Pacific/Apia"),
    ("MST", "-07:00"),
    ("NET", "Asia/Yerevan"),
    ("NST", "Pacific/Auckland"),
    ("PLT", "Asia/Karachi"),
    ("PNT", "America/Phoenix"),
    ("PRT", "America/Puerto_Rico"),
    ("PST", "America/Los_Angeles"),
    ("SST", "Pacific/Guadalcanal"),
    ("VST", "Asia/Ho_Chi_Minh"),
];

pub(super) const MAX_OFFSET_SECONDS: i32 = 18 * 3600;

/// A time zone. It is cheap to copy, and serialises as its id.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Zone(Rules);

#[derive(Clone, Copy)]
enum Rules {
    Fixed { prefix: Prefix, seconds: i32 },
    Region(&'static Region),
}

/// `UTC`, `GMT`, `UT` or nothing, before an offset.
type Prefix = &'static str;

impl Zone {
    pub const UTC: Self = Self(Rules::Fixed { prefix: "UTC", seconds: 0 });

    /// Reads `Asia/Jakarta`, `+07:00`, `GMT+7`, `PST` and Spark's other spellings.
    pub fn parse(id: &str) -> Result<Self> {
        Self::lookup(id).ok_or_else(|| {
            let message = format!(
                "The time zone `{id}` is invalid. Give a region such as `America/Los_Angeles`, or an offset from \
                 -18:00 to +18:00."
            );
            Error::runtime("INVALID_TIMEZONE", message).suggesting(id, TZ_VARIANTS.iter().map(|tz| tz.name()))
        })
    }

    /// [`Zone::parse`] without the cost of an error.
    pub fn lookup(id: &str) -> Option<Self> {
        if id == "Z" {
            return Some(Self::fixed(0));
        }
        for prefix in ["", "UTC", "GMT", "UT"] {
            match id.strip_prefix(prefix) {
                Some("") if !prefix.is_empty() => return Some(Self(Rules::Fixed { prefix, seconds: 0 })),
                Some(offset) if offset.starts_with(['+', '-']) => {
                    return parse_offset(offset).map(|seconds| Self(Rules::Fixed { prefix, seconds }));
                }
                _ => {}
            }
        }
        if let Some((_, long)) = SHORT_IDS.iter().find(|(short, _)| *short == id) {
            return Self::lookup(long);
        }
        // Java's copy of the database leaves this one out.
        id.parse().ok().filter(|tz| *tz != Tz::ROC).map(|tz| Self(Rules::Region(Region::of(tz))))
    }

    /// The zone that is always `seconds` ahead of UTC.
    pub const fn fixed(seconds: i32) -> Self {
        Self(Rules::Fixed { prefix: "", seconds })
    }

    /// The seconds by which this zone is ahead of UTC, if that never changes.
    pub fn fixed_offset(self) -> Option<i32> {
        match self.0 {
            Rules::Fixed { seconds, .. } => Some(seconds),
            Rules::Region(_) => None,
        }
    }

    /// The seconds by which this zone is ahead of UTC at `instant`.
    #[inline]
    pub fn offset_at(self, instant: i64) -> i32 {
        match self.0 {
            Rules::Fixed { seconds, .. } => seconds,
            Rules::Region(region) => region.offset_at(instant.div_euclid(MICROS_PER_SECOND)),
        }
    }

    #[inline]
    pub fn to_local(self, instant: i64) -> i64 {
        instant.saturating_add(i64::from(self.offset_at(instant)) * MICROS_PER_SECOND)
    }

    /// The wall-clock time, which near the ends of the timestamps may be past them.
    #[inline]
    pub fn wide_local(self, instant: i64) -> i128 {
        i128::from(instant) + i128::from(i64::from(self.offset_at(instant)) * MICROS_PER_SECOND)
    }

    /// The day on which `instant` falls here, and the microseconds since its midnight.
    #[inline]
    pub fn split(self, instant: i64) -> (i32, i64) {
        split_shifted(instant, self.offset_at(instant))
    }

    /// The inverse of [`Zone::split`]; `None` if no timestamp can hold it.
    #[inline]
    pub fn join(self, days: i64, micros: i64) -> Option<i64> {
        let second = i64::from(i32::try_from(days).ok()?) * SECONDS_PER_DAY + micros.div_euclid(MICROS_PER_SECOND);
        join_day(days, micros - i64::from(self.offset_for_local(second)) * MICROS_PER_SECOND)
    }

    /// As [`Zone::to_instant`]; `None` if no timestamp can hold it.
    #[inline]
    pub fn exact_instant(self, local: i64) -> Option<i64> {
        local.checked_sub(i64::from(self.offset_for_local(local.div_euclid(MICROS_PER_SECOND))) * MICROS_PER_SECOND)
    }

    #[inline]
    fn offset_for_local(self, local_second: i64) -> i32 {
        match self.0 {
            Rules::Fixed { seconds, .. } => seconds,
            Rules::Region(region) => region.offset_for_local(local_second),
        }
    }

    /// A time that the clocks skipped moves later by the gap's length. Of a repeated time, the
    /// first is meant.
    #[inline]
    pub fn to_instant(self, local: i64) -> i64 {
        self.exact_instant(local).unwrap_or(if local < 0 { i64::MIN } else { i64::MAX })
    }

    /// Changes the wall-clock time of `instant`. As in `ZonedDateTime`, the offset is kept where
    /// the new time is repeated.
    #[inline]
    pub fn adjust(self, instant: i64, change: impl FnOnce(i64) -> Option<i64>) -> Option<i64> {
        let offset = self.offset_at(instant);
        let shift = i64::from(offset) * MICROS_PER_SECOND;
        let local = change(instant.checked_add(shift)?)?;
        let kept = local.checked_sub(shift)?;
        if self.offset_at(kept) == offset { Some(kept) } else { self.exact_instant(local) }
    }

    /// The day, counted from 1970, on which `instant` falls here.
    #[inline]
    pub fn date_of(self, instant: i64) -> i32 {
        self.split(instant).0
    }

    /// The first instant of a day; `None` if no timestamp can hold it.
    #[inline]
    pub fn start_of_day(self, days: i32) -> Option<i64> {
        self.join(days.into(), 0)
    }

    pub(super) fn is_daylight_time(self, instant: i64) -> bool {
        let Rules::Region(region) = self.0 else { return false };
        !tabulated(region.tz, instant.div_euclid(MICROS_PER_SECOND)).dst_offset().is_zero()
    }
}

/// As [`Zone::split`], for an offset that is known.
#[inline]
pub(super) fn split_shifted(instant: i64, offset: i32) -> (i32, i64) {
    let shift = i64::from(offset) * MICROS_PER_SECOND;
    instant.checked_add(shift).map(split_day).unwrap_or_else(|| {
        let (days, time) = split_day(instant);
        let (more_days, time) = split_day(time + shift);
        (days + more_days, time)
    })
}

/// `+h`, `+hh`, `+hhmm`, `+hhmmss`, `+h:m` or `+h:mm:ss`.
fn parse_offset(text: &str) -> Option<i32> {
    let (sign, body) = text.split_at(1);
    if !body.bytes().all(|byte| byte.is_ascii_digit() || byte == b':') {
        return None;
    }
    let parts = match (body.split_once(':'), body.len()) {
        (None, 1 | 2) => [body, "0", "0"],
        (None, 4) => [&body[..2], &body[2..], "0"],
        (None, 6) => [&body[..2], &body[2..4], &body[4..]],
        (Some((hours, rest)), _) => match rest.split_once(':') {
            None => [hours, rest, "0"],
            Some((minutes, seconds)) if minutes.len() == 2 && seconds.len() == 2 => [hours, minutes, seconds],
            Some(_) => return None,
        },
        _ => return None,
    };
    let total = parts.iter().try_fold(0, |total, part| {
        part.parse::<i32>().ok().filter(|value| part.len() <= 2 && *value < 60).map(|value| total * 60 + value)
    })?;
    (total <= MAX_OFFSET_SECONDS).then_some(if sign == "-" { -total } else { total })
}

/// A region's rules, with a table that spares most instants a search.
struct Region {
    tz: Tz,
    /// For each span of about three days from 1970 on, the offset if it holds throughout. Most jobs never need it.
    steady_offsets: OnceLock<Vec<Option<i32>>>,
}

const SPAN_BITS: u32 = 18;
/// The database lists transitions up to the end of this year.
const LAST_TABULATED_YEAR: i32 = 2099;
const END_OF_TABLES: i64 = 4_102_444_800;

impl Region {
    fn of(tz: Tz) -> &'static Self {
        static REGIONS: LazyLock<Vec<OnceLock<Region>>> =
            LazyLock::new(|| TZ_VARIANTS.iter().map(|_| OnceLock::new()).collect());
        REGIONS[tz as usize].get_or_init(|| Self { tz, steady_offsets: OnceLock::new() })
    }

    fn tabulate(&self) -> Vec<Option<i32>> {
        let edges: Vec<i32> = (0..END_OF_TABLES >> SPAN_BITS).map(|span| search(self.tz, span << SPAN_BITS)).collect();
        edges.windows(2).map(|edge| (edge[0] == edge[1]).then_some(edge[0])).collect()
    }

    #[inline]
    fn offset_at(&self, second: i64) -> i32 {
        let steady_offsets = self.steady_offsets.get_or_init(|| self.tabulate());
        let steady = steady_offsets.get((second >> SPAN_BITS) as usize).copied().flatten();
        steady.unwrap_or_else(|| search(self.tz, second))
    }

    /// Both in a gap and in an overlap, the offset from before the transition applies.
    #[inline]
    fn offset_for_local(&self, local_second: i64) -> i32 {
        let before = self.offset_at(local_second - SECONDS_PER_DAY);
        let after = self.offset_at(local_second - i64::from(before));
        if after != before && self.offset_at(local_second - i64::from(after)) == after { after } else { before }
    }
}

fn search(tz: Tz, second: i64) -> i32 {
    tabulated(tz, second).fix().local_minus_utc()
}

fn tabulated(tz: Tz, second: i64) -> TzOffset {
    let second = if second >= END_OF_TABLES { in_like_year(second) } else { second };
    let time = DateTime::from_timestamp(second, 0).unwrap_or(DateTime::<chrono::Utc>::MIN_UTC);
    tz.offset_from_utc_datetime(&time.naive_utc())
}

/// The same moment in the last tabulated year that has the same calendar, and so the same transitions.
fn in_like_year(second: i64) -> i64 {
    let start = |year| Civil::new_year(year).to_days();
    let calendar = |year| (is_leap_year(year), weekday(start(year)));
    let year = Civil::from_days((second / SECONDS_PER_DAY) as i32).year;
    let like = (0..=LAST_TABULATED_YEAR).rev().find(|like| calendar(*like) == calendar(year));
    second - (start(year) - start(like.unwrap_or(LAST_TABULATED_YEAR))) * SECONDS_PER_DAY
}

/// Java's id of the zone.
impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Rules::Region(region) => f.write_str(region.tz.name()),
            Rules::Fixed { prefix, seconds: 0 } => f.write_str(if prefix.is_empty() { "Z" } else { prefix }),
            Rules::Fixed { prefix, seconds } => {
                let size = seconds.abs();
                write!(f, "{prefix}{}{:02}:{:02}", if seconds < 0 { '-' } else { '+' }, size / 3600, size / 60 % 60)?;
                if size % 60 == 0 { Ok(()) } else { write!(f, ":{:02}", size % 60) }
            }
        }
    }
}

impl fmt::Debug for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Eq for Zone {}

impl Hash for Zone {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.to_string().hash(state);
    }
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.to_string()
    }
}

impl TryFrom<String> for Zone {
    type Error = Error;

    fn try_from(id: String) -> Result<Self> {
        Self::parse(&id)
    }
}

#[cfg(test)]
mod tests {
    use super::super::calendar::MICROS_PER_HOUR;
    use super::*;

    fn at(year: i32, month: u32, day: u32, half_hours: i64) -> i64 {
        join_day(Civil { year, month, day }.to_days(), half_hours * MICROS_PER_HOUR / 2).unwrap()
    }

    #[test]
    fn reads_sparks_spellings() {
        for (text, id) in [("GMT+7", "GMT+07:00"), ("-8:5", "-08:05"), ("PST", "America/Los_Angeles"), ("+00", "Z")] {
            assert_eq!(Zone::parse(text).unwrap().to_string(), id);
        }
        for text in ["", "utc", "+19:00", "+123", "Mars/Olympus", "UTC+", "+07:60"] {
            assert_eq!(Zone::lookup(text), None, "{text}");
        }
    }

    #[test]
    fn gaps_move_later_and_overlaps_take_the_first() {
        let zone = Zone::parse("America/New_York").unwrap();
        assert_eq!(zone.to_instant(at(2024, 3, 10, 5)), at(2024, 3, 10, 15));
        assert_eq!(zone.to_instant(at(2024, 11, 3, 3)), at(2024, 11, 3, 11));
        assert_eq!(zone.to_instant(at(2024, 11, 3, 4)), at(2024, 11, 3, 14));
    }

    #[test]
    fn daylight_time_goes_on_for_ever() {
        let zone = Zone::parse("America/New_York").unwrap();
        assert_eq!(zone.offset_at(at(2150, 7, 1, 0)), -4 * 3600);
        assert_eq!(zone.offset_at(at(9999, 1, 1, 0)), -5 * 3600);
    }

    #[test]
    fn every_region_has_its_own_slot() {
        assert!(TZ_VARIANTS.iter().all(|tz| (*tz as usize) < TZ_VARIANTS.len()));
    }
}
