//! Functions that round to, add or count a named unit of time.

use headrace_plan::{DataType, Error, Result};
use serde::{Deserialize, Serialize};

use super::arithmetic::shift;
use super::calendar::{
    Civil, DAY_NAMES, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MILLI, MICROS_PER_MINUTE, MICROS_PER_SECOND,
    SECONDS_PER_DAY,
};
use super::zone::Zone;
use super::{TIMESTAMPS, date_overflow, exact, overflow, zone_for};
use crate::kernel::body;
use crate::text::prepared::Prepared;
use crate::{Call, Family, Function, Kernel, Typed};

const DATE: DataType = DataType::Date;
const STRING: DataType = DataType::String;
const TIMESTAMP: DataType = DataType::Timestamp;

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::simple("trunc", &[DATE, STRING], &DATE, &TRUNCATE_DATE),
        Function::simple("date_trunc", &[STRING, TIMESTAMP], &TIMESTAMP, &TRUNCATE),
        Function::simple("last_day", &[DATE], &DATE, &LAST_DAY),
        Function::simple("next_day", &[DATE, STRING], &DATE, &NEXT_DAY),
        Function::scalar("timestampadd", 3, 3, timestamp_add),
        Function::scalar("timestampdiff", 3, 3, timestamp_diff),
        Function::scalar("months_between", 2, 3, |mut call| {
            call.default_arg(2, Typed::boolean(true));
            call.cast_args(&[TIMESTAMP, TIMESTAMP, DataType::Boolean])?;
            call.run(&MONTHS_BETWEEN, DataType::Double)
        })
        .showing_defaults(&["true"]),
    ],
    kernels: &[&TRUNCATE_DATE, &TRUNCATE, &LAST_DAY, &NEXT_DAY, &ADD, &DIFFERENCE, &MONTHS_BETWEEN],
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Unit {
    Micros(i64),
    Days(i32),
    Months(i32),
}

impl Unit {
    pub(super) fn named(name: &str) -> Option<Self> {
        Some(match name.to_uppercase().as_str() {
            "MICROSECOND" => Self::Micros(1),
            "MILLISECOND" => Self::Micros(MICROS_PER_MILLI),
            "SECOND" => Self::Micros(MICROS_PER_SECOND),
            "MINUTE" => Self::Micros(MICROS_PER_MINUTE),
            "HOUR" => Self::Micros(MICROS_PER_HOUR),
            "DAY" => Self::Days(1),
            "WEEK" => Self::Days(7),
            "MONTH" => Self::Months(1),
            "QUARTER" => Self::Months(3),
            "YEAR" => Self::Months(12),
            _ => return None,
        })
    }

    fn for_truncation(name: &str) -> Option<Self> {
        Self::named(match name.to_uppercase().as_str() {
            "DD" => "DAY",
            "MM" | "MON" => "MONTH",
            "YY" | "YYYY" => "YEAR",
            _ => name,
        })
    }

    /// The first day of the week, month, quarter or year; `None` for a shorter unit.
    #[inline]
    fn first_day(self, days: i32) -> Option<i32> {
        match self {
            Self::Days(7) => Some(next_weekday(days.wrapping_sub(7), 0)),
            Self::Months(1) => Some(days.wrapping_sub(Civil::from_days(days).day as i32 - 1)),
            Self::Months(months) => {
                let Civil { year, month, .. } = Civil::from_days(days);
                Some(Civil { year, month: month - (month - 1) % months as u32, day: 1 }.to_days() as i32)
            }
            Self::Days(_) | Self::Micros(_) => None,
        }
    }

    #[inline]
    fn truncate(self, instant: i64, zone: Zone) -> Option<i64> {
        let floor = |size: i64| zone.adjust(instant, |local| local.checked_sub(local.rem_euclid(size)));
        match self {
            Self::Micros(size) => floor(size),
            Self::Days(1) => floor(MICROS_PER_DAY),
            _ => zone.start_of_day(self.first_day(zone.date_of(instant))?),
        }
    }
}

/// The first day after `days` that is `wanted` days after a Monday. It wraps where Spark's does.
#[inline]
fn next_weekday(days: i32, wanted: i32) -> i32 {
    days.wrapping_add(1 + ((wanted + 4) % 7 - 1).wrapping_sub(days).rem_euclid(7))
}

static TRUNCATE_DATE: Kernel = Kernel::new("trunc", |args| {
    let (dates, mut units) = (args.column::<i32>(0)?, Prepared::new(args, 1, |name| Ok(Unit::for_truncation(name)))?);
    args.map_rows(|row| {
        let (unit, date) = (*units.get(row)?, dates.value(row));
        match unit.and_then(|unit| unit.first_day(date)) {
            Some(first) if first > date && unit == Some(Unit::Months(3)) => Err(date_overflow()),
            first => Ok(first),
        }
    })
});

static TRUNCATE: Kernel = Kernel::new("date_trunc", |args| {
    let (mut units, instants) =
        (Prepared::new(args, 0, |name| Ok(Unit::for_truncation(name)))?, args.column::<i64>(1)?);
    let zone = zone_for(args.type_of(1), args)?;
    args.map_rows(|row| units.get(row)?.map_or(Ok(None), |unit| exact(unit.truncate(instants.value(row), zone))))
});

static LAST_DAY: Kernel = Kernel::new("last_day", |args| {
    args.map1(|days: i32| {
        let date = Civil::from_days(days);
        days.wrapping_add((date.month_length() - date.day) as i32)
    })
})
.strict();

static NEXT_DAY: Kernel = Kernel::new("next_day", |args| {
    let dates = args.column::<i32>(0)?;
    let mut weekdays = Prepared::new(args, 1, |name| {
        let is_named = |day: &&str| [&day[..2], &day[..3], day].iter().any(|form| form.eq_ignore_ascii_case(name));
        match DAY_NAMES.iter().position(is_named) {
            None if args.ansi() => {
                Err(Error::runtime("ILLEGAL_DAY_OF_WEEK", format!("`{name}` is not a day of the week.")))
            }
            found => Ok(found),
        }
    })?;
    args.map_rows(|row| Ok(weekdays.get(row)?.map(|wanted| next_weekday(dates.value(row), wanted as i32))))
})
.raising();

/// Removes the first argument, which the parser has made a string.
fn take_unit(call: &mut Call, extra: Option<(&str, Unit)>) -> Result<Unit> {
    let name = call.args.remove(0).constant_string().unwrap_or_default();
    Unit::named(&name).or(extra.filter(|(alias, _)| alias.eq_ignore_ascii_case(&name)).map(|(_, unit)| unit)).ok_or_else(|| {
        let message = format!(
            "The unit of `{}` must be YEAR, QUARTER, MONTH, WEEK, DAY, HOUR, MINUTE, SECOND, MILLISECOND or MICROSECOND.",
            call.name
        );
        Error::analysis("INVALID_PARAMETER_VALUE", message)
    })
}

fn timestamp_add(mut call: Call) -> Result<Typed> {
    let unit = take_unit(&mut call, Some(("DAYOFYEAR", Unit::Days(1))))?;
    call.cast_arg(0, &DataType::Long)?;
    call.cast_arg_to_any(1, TIMESTAMPS)?;
    let result = call.type_of(1).clone();
    call.run_with(&ADD, &unit, result)
}

static ADD: Kernel = Kernel::prepared("timestampadd", |setup| {
    let unit: Unit = setup.parameters()?;
    body(move |args| {
        let zone = zone_for(args.type_of(1), args)?;
        let add = |count: i64, instant: i64| match unit {
            Unit::Micros(size) => instant.checked_add(count.checked_mul(size)?),
            Unit::Days(size) => shift(instant, 0, size.checked_mul(count.try_into().ok()?)?, 0, zone),
            Unit::Months(size) => shift(instant, size.checked_mul(count.try_into().ok()?)?, 0, 0, zone),
        };
        args.try_map2(|count, instant| exact(add(count, instant)))
    })
})
.strict()
.raising();

fn timestamp_diff(mut call: Call) -> Result<Typed> {
    let unit = take_unit(&mut call, None)?;
    let has_no_zone = call.args.iter().all(|arg| arg.data_type == DataType::TimestampNtz);
    call.cast_args(&[if has_no_zone { DataType::TimestampNtz } else { TIMESTAMP }])?;
    call.run_with(&DIFFERENCE, &unit, DataType::Long)
}

static DIFFERENCE: Kernel = Kernel::prepared("timestampdiff", |setup| {
    let unit: Unit = setup.parameters()?;
    body(move |args| {
        let zone = zone_for(args.type_of(0), args)?;
        args.try_map2(|start: i64, end: i64| {
            let size = match unit {
                Unit::Micros(size) => size,
                Unit::Days(size) => MICROS_PER_DAY * i64::from(size),
                Unit::Months(size) => {
                    return Ok(Some(whole_months(zone.split(start), zone.split(end)) / i64::from(size)));
                }
            };
            let elapsed = zone.wide_local(end) - zone.wide_local(start);
            // Dividing 128 bits is slow.
            exact(
                i64::try_from(elapsed)
                    .map(|micros| micros / size)
                    .or_else(|_| (elapsed / i128::from(size)).try_into())
                    .ok(),
            )
        })
    })
})
.strict();

/// As `LocalDateTime.until` counts them.
fn whole_months((start_day, start_time): (i32, i64), (end_day, end_time): (i32, i64)) -> i64 {
    let end_day = end_day - i32::from(end_day > start_day && end_time < start_time)
        + i32::from(end_day < start_day && end_time > start_time);
    let packed = |date: Civil| date.month_number() * 32 + i64::from(date.day);
    (packed(Civil::from_days(end_day)) - packed(Civil::from_days(start_day))) / 32
}

static MONTHS_BETWEEN: Kernel = Kernel::new("months_between", |args| {
    let zone = zone_for(&TIMESTAMP, args)?;
    let split = |instant: i64| {
        let days = zone.date_of(instant);
        let date = Civil::from_days(days);
        let seconds = zone.start_of_day(days).map(|midnight| (instant - midnight) / MICROS_PER_SECOND);
        (date, seconds.map(|seconds| i64::from(date.day) * SECONDS_PER_DAY + seconds))
    };
    args.try_map3(|later: i64, earlier: i64, rounds: bool| {
        let ((later, later_second), (earlier, earlier_second)) = (split(later), split(earlier));
        let months = (later.month_number() - earlier.month_number()) as f64;
        if later.day == earlier.day || (later.day == later.month_length() && earlier.day == earlier.month_length()) {
            return Ok(Some(months));
        }
        let (later_second, earlier_second) = later_second.zip(earlier_second).ok_or_else(overflow)?;
        let exact = months + (later_second - earlier_second) as f64 / (31 * SECONDS_PER_DAY) as f64;
        Ok(Some(if rounds { (exact * 1e8 + 0.5).floor() / 1e8 } else { exact }))
    })
})
.strict();
