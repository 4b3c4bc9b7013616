//! Old dates in files written with Java's hybrid calendar, which is Julian before 15 October 1582.
//!
//! Rebasing keeps a value's year, month, day and time, and changes its number.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::min;
use arrow::datatypes::{Date32Type, TimestampMicrosecondType};
use headrace_functions::time::calendar::{Civil, join_day, split_day};
use headrace_functions::time::zone::Zone;
use headrace_plan::{Error, Result};

/// 15 October 1582.
const FIRST_GREGORIAN_DAY: i32 = -141_427;
/// 1 January 1900. Java's two calendars also differ over zones' offsets until then.
const FIRST_AGREED_INSTANT: i64 = -2_208_988_800_000_000;

#[derive(Clone, Copy)]
pub(super) enum Calendar {
    Proleptic,
    /// With the writer's zone.
    Hybrid(Zone),
    /// Old values are refused, until the user sets the named setting.
    Unknown(&'static str),
}

impl Calendar {
    /// What one of Spark's rebase modes means.
    pub fn of_mode(mode: &str, setting: &'static str, zone: Zone) -> Result<Self> {
        match mode.trim().to_uppercase().as_str() {
            "CORRECTED" => Ok(Self::Proleptic),
            "LEGACY" => Ok(Self::Hybrid(zone)),
            "EXCEPTION" => Ok(Self::Unknown(setting)),
            _ => Err(Error::invalid(format!("A rebase mode is EXCEPTION, LEGACY or CORRECTED, not `{mode}`."))),
        }
    }

    /// Rebases dates and timestamps in microseconds, and passes any other array.
    pub fn rebase(self, array: ArrayRef) -> Result<ArrayRef> {
        if matches!(self, Self::Proleptic) {
            return Ok(array);
        }
        if let Some(days) = array.as_primitive_opt::<Date32Type>()
            && min(days).is_some_and(|first| first < FIRST_GREGORIAN_DAY)
        {
            self.writer_zone()?;
            return Ok(Arc::new(days.unary::<_, Date32Type>(rebase_day)));
        }
        if let Some(instants) = array.as_primitive_opt::<TimestampMicrosecondType>()
            && min(instants).is_some_and(|first| first < FIRST_AGREED_INSTANT)
        {
            let zone = self.writer_zone()?;
            if zone.fixed_offset().is_none() {
                return Err(Error::unsupported(
                    "The file has a timestamp before 1900 in Spark's legacy calendar, and its writer's time zone had \
                     no fixed offset. Rewrite it with Spark 3 or later.",
                ));
            }
            let rebase = |instant| zone.adjust(instant, rebase_local).unwrap_or(instant);
            let rebased = instants.unary::<_, TimestampMicrosecondType>(rebase);
            return Ok(Arc::new(rebased.with_data_type(array.data_type().clone())));
        }
        Ok(array)
    }

    fn writer_zone(self) -> Result<Zone> {
        match self {
            Self::Hybrid(zone) => Ok(zone),
            Self::Proleptic => Zone::parse("UTC"),
            Self::Unknown(setting) => Err(Error::runtime(
                "INCONSISTENT_BEHAVIOR_CROSS_VERSION.READ_ANCIENT_DATETIME",
                format!(
                    "The file has a date before 1582-10-15 or a timestamp before 1900, and does not name its calendar. \
                     Set `{setting}` to LEGACY or CORRECTED."
                ),
            )),
        }
    }
}

pub(super) fn rebase_local(micros: i64) -> Option<i64> {
    let (day, time) = split_day(micros);
    join_day(rebase_day(day).into(), time)
}

fn rebase_day(day: i32) -> i32 {
    if day >= FIRST_GREGORIAN_DAY {
        return day;
    }
    // Counts from 1 March of the Julian year 0, so that a leap day ends its year.
    let elapsed = i64::from(day) + 719_470;
    let year = (4 * elapsed + 3).div_euclid(1461);
    let day_of_year = elapsed - (1461 * year).div_euclid(4);
    let month = (5 * day_of_year + 2) / 153;
    let day_of_month = day_of_year - (153 * month + 2) / 5;
    // A Julian 29 February that the Gregorian calendar lacks becomes 1 March, as in Spark.
    let first = Civil::new(year + month / 10, (month + 2) % 12 + 1, 1);
    first.and_then(|first| i32::try_from(first.to_days() + day_of_month).ok()).unwrap_or(day)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_written_date() {
        let gregorian = |year, month, day| Civil::new(year, month, day).unwrap().to_days() as i32;
        assert_eq!(rebase_day(FIRST_GREGORIAN_DAY - 1), gregorian(1582, 10, 4));
        assert_eq!(rebase_day(FIRST_GREGORIAN_DAY), gregorian(1582, 10, 15));
        assert_eq!(rebase_day(-719_164), gregorian(1, 1, 1));
    }
}
