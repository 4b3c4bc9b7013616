//! The proleptic Gregorian calendar over days and microseconds since 1970, for every year that
//! Spark's types can hold.

pub const MICROS_PER_MILLI: i64 = 1_000;
pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;
pub const MICROS_PER_HOUR: i64 = 60 * MICROS_PER_MINUTE;
pub const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;
pub const SECONDS_PER_DAY: i64 = 86_400;

pub const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

/// Indexed by [`weekday`].
pub const DAY_NAMES: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

const DAYS_PER_400_YEARS: i64 = 146_097;
/// From 1 March of the year 0 to 1 January 1970.
const DAYS_BEFORE_EPOCH: i64 = 719_468;
/// Added to dates so that the arithmetic is unsigned, which is faster.
const SHIFT_IN_400_YEARS: i64 = 1 << 23;

/// A year, month and day, of which the last two count from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Civil {
    pub year: i32,
    pub month: u32,
    pub day: u32,
}

impl Civil {
    /// `None` if there is no such date.
    #[inline]
    pub fn new(year: i64, month: i64, day: i64) -> Option<Self> {
        let year = i32::try_from(year).ok().filter(|year| year.unsigned_abs() <= 999_999_999)?;
        let is_valid = (1..=12).contains(&month) && (1..=days_in_month(year, month as u32).into()).contains(&day);
        is_valid.then_some(Self { year, month: month as u32, day: day as u32 })
    }

    #[inline]
    pub fn from_days(days: i32) -> Self {
        let shifted = (i64::from(days) + DAYS_BEFORE_EPOCH + SHIFT_IN_400_YEARS * DAYS_PER_400_YEARS) as u64;
        let quarter_days = 4 * shifted + 3;
        let century = (quarter_days / DAYS_PER_400_YEARS as u64) as i64;
        let in_century = (quarter_days % DAYS_PER_400_YEARS as u64) as u32 | 3;
        let since_march = in_century % 1461 / 4;
        let month_since_march = (5 * since_march + 2) / 153;
        let is_next_year = month_since_march >= 10;
        Self {
            year: (100 * century - 400 * SHIFT_IN_400_YEARS) as i32
                + (in_century / 1461 + u32::from(is_next_year)) as i32,
            month: if is_next_year { month_since_march - 9 } else { month_since_march + 3 },
            day: since_march - (153 * month_since_march + 2) / 5 + 1,
        }
    }

    #[inline]
    pub fn to_days(self) -> i64 {
        let year = (i64::from(self.year) - i64::from(self.month <= 2) + 400 * SHIFT_IN_400_YEARS) as u64;
        let month_since_march = if self.month <= 2 { self.month + 9 } else { self.month - 3 };
        let since_march = (153 * month_since_march + 2) / 5 + self.day - 1;
        let shifted = year * 365 + year / 4 - year / 100 + year / 400 + u64::from(since_march);
        shifted as i64 - DAYS_BEFORE_EPOCH - SHIFT_IN_400_YEARS * DAYS_PER_400_YEARS
    }

    pub fn new_year(year: i32) -> Self {
        Self { year, month: 1, day: 1 }
    }

    pub fn quarter(self) -> u32 {
        self.month.div_ceil(3)
    }

    pub fn day_of_year(self) -> u32 {
        (self.to_days() - Self::new_year(self.year).to_days()) as u32 + 1
    }

    pub fn month_length(self) -> u32 {
        days_in_month(self.year, self.month)
    }

    /// Months since January of the year 0.
    pub fn month_number(self) -> i64 {
        i64::from(self.year) * 12 + i64::from(self.month) - 1
    }

    /// A day that the new month lacks becomes its last.
    #[inline]
    #[must_use]
    pub fn plus_months(self, months: i32) -> Self {
        let number = self.month_number() + i64::from(months);
        let (year, month) = (number.div_euclid(12) as i32, number.rem_euclid(12) as u32 + 1);
        Self { year, month, day: self.day.min(days_in_month(year, month)) }
    }
}

#[inline]
pub fn is_leap_year(year: i32) -> bool {
    year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)
}

#[inline]
fn days_in_month(year: i32, month: u32) -> u32 {
    match month {
        2 => 28 + u32::from(is_leap_year(year)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

/// 0 is Monday and 6 is Sunday.
#[inline]
pub fn weekday(days: i64) -> u32 {
    (days + 3).rem_euclid(7) as u32
}

/// The ISO week-based year and the week in it.
pub fn iso_week(days: i32) -> (i32, u32) {
    let thursday = Civil::from_days(days.saturating_add(3 - weekday(days.into()) as i32));
    (thursday.year, thursday.day_of_year().div_ceil(7))
}

/// The day of a local time, and the microseconds since its midnight.
#[inline]
pub fn split_day(local_micros: i64) -> (i32, i64) {
    (local_micros.div_euclid(MICROS_PER_DAY) as i32, local_micros.rem_euclid(MICROS_PER_DAY))
}

/// The inverse of [`split_day`]; `None` on overflow.
#[inline]
pub fn join_day(days: i64, micros_of_day: i64) -> Option<i64> {
    i64::try_from(i128::from(days) * i128::from(MICROS_PER_DAY) + i128::from(micros_of_day)).ok()
}

#[cfg(test)]
mod tests {
    use chrono::{Datelike, NaiveDate};

    use super::*;

    #[test]
    fn agrees_with_chrono() {
        for days in (-1_000_000..3_000_000).step_by(97) {
            let expected = NaiveDate::from_num_days_from_ce_opt(days + 719_163).unwrap();
            let civil = Civil::from_days(days);
            assert_eq!((civil.year, civil.month, civil.day), (expected.year(), expected.month(), expected.day()));
            assert_eq!(civil.day_of_year(), expected.ordinal());
            assert_eq!(iso_week(days), (expected.iso_week().year(), expected.iso_week().week()));
        }
    }

    #[test]
    fn round_trips_the_whole_range() {
        for days in (i32::MIN..i32::MAX).step_by(1_000_003).chain([i32::MAX]) {
            assert_eq!(Civil::from_days(days).to_days(), i64::from(days));
        }
    }
}
