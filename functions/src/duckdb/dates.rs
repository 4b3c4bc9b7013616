//! Making dates, timestamps and intervals, and their arithmetic.

use arrow::datatypes::IntervalMonthDayNano as Interval;
use headrace_plan::DataType::{self, *};
use headrace_plan::{Error, Result};

use super::arithmetic::wrong_operands;
use super::coercion::{expect, expect_arg, wrong_type};
use super::date_parts::{Part, first_of_month, month_number};
use super::{as_long, as_spark, in_range, spark};
use crate::collections::sequence::Step;
use crate::kernel::body;
use crate::time::calendar::{Civil, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, join_day, split_day};
use crate::time::zone::Zone;
use crate::{Call, Family, Function, Kernel, Semantics, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("today", 0, 0, |call| as_spark(call, "current_date")),
        Function::scalar("get_current_timestamp transaction_timestamp", 0, 0, |call| as_spark(call, "now")),
        Function::scalar("localtimestamp current_localtimestamp", 0, 0, |call| as_spark(call, "localtimestamp")),
        Function::scalar("date_add", 2, 2, |call| call.semantics.call("+", call.args)),
        Function::scalar("last_day", 1, 1, |mut call| {
            wall_clock(&mut call, 0)?;
            as_spark(call, "last_day")
        }),
        Function::scalar("make_date", 1, 3, |mut call| {
            expect(&mut call, &[Long])?;
            let name = if call.args.len() == 1 { "date_from_unix_date" } else { "make_date" };
            as_spark(call, name)
        }),
        Function::scalar("make_time", 3, 3, |mut call| {
            expect(&mut call, &[Long, Long, Double])?;
            call.run(&MAKE_TIME, Time)
        }),
        Function::scalar("make_timestamp", 1, 6, make_timestamp),
        Function::scalar("to_timestamp", 1, 1, |mut call| {
            expect(&mut call, &[Double])?;
            call.run(&FROM_SECONDS, Timestamp)
        }),
        Function::scalar("epoch_ms", 1, 1, |call| match call.type_of(0).is_integral() {
            true => from_epoch(call, 1000),
            false => to_epoch(call, 1_000_000),
        }),
        Function::scalar("make_timestamp_ms", 1, 1, |call| from_epoch(call, 1000)),
        Function::scalar("epoch_us", 1, 1, |call| to_epoch(call, 1000)),
        Function::scalar("epoch_ns", 1, 1, |call| to_epoch(call, 1)),
        Function::scalar("timezone", 2, 2, |mut call| {
            expect_arg(&mut call, 0, &String)?;
            let result = if expect_instant(&mut call, 1)? == Timestamp { TimestampNtz } else { Timestamp };
            call.run(&AT_ZONE, result)
        }),
        Function::scalar(
            "to_millennia to_centuries to_decades to_years to_quarters to_months to_weeks to_days to_hours to_minutes \
             to_seconds to_milliseconds to_microseconds",
            1,
            1,
            |mut call| {
                let unit = Part::named(&call.name["to_".len()..]);
                expect(
                    &mut call,
                    &[if matches!(unit, Some(Part::Second | Part::Millisecond)) { Double } else { Long }],
                )?;
                call.force_arg(0, &Double)?;
                Ok(call.run_with(&TO_INTERVAL, &unit, CalendarInterval)?.folded())
            },
        ),
        Function::scalar("age", 1, 2, |mut call| {
            if call.args.len() == 1 {
                call.args.insert(0, spark(call.semantics, "current_date", [])?);
            }
            (0..2).try_for_each(|index| wall_clock(&mut call, index))?;
            call.run(&AGE, CalendarInterval)
        }),
        Function::scalar("time_bucket", 2, 3, time_bucket),
    ],
    kernels: &[
        &MAKE_TIME,
        &JOIN,
        &FROM_SECONDS,
        &FROM_EPOCH,
        &TO_EPOCH,
        &AT_ZONE,
        &TO_INTERVAL,
        &AGE,
        &BUCKET,
        &ELAPSED,
        &ADD_INTERVALS,
        &SCALE,
        &DIVIDE,
        &LENGTH,
        &ADD_TO_TIME,
    ],
};

/// Makes an argument one of the two timestamps, and says which.
pub(super) fn expect_instant(call: &mut Call, index: usize) -> Result<DataType> {
    if !call.type_of(index).is_timestamp() {
        expect_arg(call, index, &TimestampNtz).map_err(|_| wrong_type(call, index, "a date or a timestamp"))?;
    }
    Ok(call.type_of(index).clone())
}

/// Makes an argument a time on the session's clock.
pub(super) fn wall_clock(call: &mut Call, index: usize) -> Result<()> {
    expect_instant(call, index)?;
    call.force_arg(index, &TimestampNtz)
}

pub(super) fn interval(months: i128, days: i128, micros: i128) -> Option<Interval> {
    Some(Interval::new(months.try_into().ok()?, days.try_into().ok()?, micros.checked_mul(1000)?.try_into().ok()?))
}

fn checked_interval(months: i128, days: i128, micros: i128) -> Result<Option<Interval>> {
    in_range(interval(months, days, micros), "The interval")
}

fn parts(Interval { months, days, nanoseconds }: Interval) -> (i128, i128, i128) {
    (months.into(), days.into(), (nanoseconds / 1000).into())
}

/// An operator with a date, a time, a timestamp or an interval on either side.
pub(super) fn arithmetic(mut call: Call, operator: &str) -> Result<Typed> {
    let semantics = call.semantics;
    for index in 0..2 {
        if call.type_of(index).is_interval() {
            call.force_arg(index, &CalendarInterval)?;
        }
    }
    let rank = |index| {
        [Date, TimestampNtz, Timestamp, Time, CalendarInterval]
            .iter()
            .position(|t| t == call.type_of(index))
            .unwrap_or(9)
    };
    if matches!(operator, "+" | "*") && rank(1) < rank(0) {
        call.args.swap(0, 1);
    }
    let subtracts = operator == "-";
    match (call.type_of(0), operator, call.type_of(1)) {
        (Date, "+" | "-", Byte | Short | Int | Null) => as_spark(call, if subtracts { "date_sub" } else { "date_add" }),
        (Date, "-", Date) => as_long(as_spark(call, "datediff")?, semantics),
        (Date, "+", Time) => call.run(&JOIN, TimestampNtz),
        (Date | TimestampNtz | Timestamp, "+" | "-", CalendarInterval | Null) => {
            expect_instant(&mut call, 0)?;
            call.force_arg(1, &CalendarInterval)?;
            as_spark(call, operator)
        }
        (Date | TimestampNtz | Timestamp, "-", Date | TimestampNtz | Timestamp) => {
            (0..2).try_for_each(|index| wall_clock(&mut call, index))?;
            call.run(&ELAPSED, CalendarInterval)
        }
        (Time, "+" | "-", CalendarInterval) => call.run_with(&ADD_TO_TIME, &subtracts, Time),
        (CalendarInterval, "+" | "-", CalendarInterval) => call.run_with(&ADD_INTERVALS, &subtracts, CalendarInterval),
        (CalendarInterval, "*", factor) if factor.is_numeric() => {
            call.force_arg(1, &Double)?;
            call.run(&SCALE, CalendarInterval)
        }
        (CalendarInterval, "/", Byte | Short | Int | Long) => {
            call.force_arg(1, &Long)?;
            call.run(&DIVIDE, CalendarInterval)
        }
        _ => Err(wrong_operands(&call)),
    }
}

static JOIN: Kernel = Kernel::new("duckdb_date_and_time", |args| {
    args.try_map2(|days: i32, micros: i64| in_range(join_day(days.into(), micros), "The timestamp"))
})
.strict();

static ELAPSED: Kernel = Kernel::new("duckdb_elapsed", |args| {
    args.try_map2(|end: i64, start: i64| {
        let (micros, day) = (i128::from(end) - i128::from(start), i128::from(MICROS_PER_DAY));
        checked_interval(0, micros / day, micros % day)
    })
})
.strict();

static ADD_TO_TIME: Kernel = Kernel::prepared("duckdb_add_to_time", |setup| {
    let sign = if setup.parameters()? { -1 } else { 1 };
    body(move |args| {
        args.map2(|time: i64, by: Interval| {
            time.wrapping_add(sign * (by.nanoseconds / 1000)).rem_euclid(MICROS_PER_DAY)
        })
    })
})
.strict();

static ADD_INTERVALS: Kernel = Kernel::prepared("duckdb_add_intervals", |setup| {
    let sign = if setup.parameters()? { -1 } else { 1 };
    body(move |args| {
        args.try_map2(|left, right| {
            let (left, right) = (parts(left), parts(right));
            checked_interval(left.0 + sign * right.0, left.1 + sign * right.1, left.2 + sign * right.2)
        })
    })
})
.strict();

/// Fractions of months become days, at 30 to the month, and fractions of days become time.
static SCALE: Kernel = Kernel::new("duckdb_scale_interval", |args| {
    args.try_map2(|Interval { months, days, nanoseconds }, factor: f64| {
        let tidy = |value: f64| (value * 1e6).round() / 1e6;
        let (months, days) = (f64::from(months) * factor, f64::from(days) * factor);
        let spilled_days = tidy(months.fract() * 30.0);
        let seconds = tidy((days.fract() + spilled_days.fract()) * 86_400.0);
        let micros = ((nanoseconds / 1000) as f64 * factor + seconds % 86_400.0 * 1e6).round_ties_even();
        let days = days.trunc() + spilled_days.trunc() + (seconds / 86_400.0).trunc();
        in_range(interval(months as i128, days as i128, micros as i128).filter(|_| factor.is_finite()), "The interval")
    })
})
.strict();

static DIVIDE: Kernel = Kernel::new("duckdb_divide_interval", |args| {
    args.try_map2(|dividend, divisor: i64| {
        let ((months, days, micros), divisor) = (parts(dividend), i128::from(divisor));
        if divisor == 0 {
            return Ok(None);
        }
        let spilled_days = days % divisor + months % divisor * 30;
        let micros = micros / divisor + spilled_days % divisor * i128::from(MICROS_PER_DAY) / divisor;
        checked_interval(months / divisor, days / divisor + spilled_days / divisor, micros)
    })
});

/// Intervals compare by their length, with 30 days to the month.
pub fn interval_length(interval: Typed, semantics: &Semantics) -> Result<Typed> {
    Ok(LENGTH.call(vec![interval], HugeInt, semantics)?.folded())
}

static LENGTH: Kernel =
    Kernel::new("duckdb_interval_length", |args| args.map1(|interval: Interval| Step::from(interval).length(30)))
        .strict();

static TO_INTERVAL: Kernel = Kernel::prepared("duckdb_to_interval", |setup| {
    let unit: Part = setup.parameters()?;
    body(move |args| {
        args.try_map1(|amount: f64| {
            let times = |size: i64| (amount * size as f64).round() as i128;
            match (unit.months(), unit.micros().unwrap_or(1)) {
                (Some(months), _) => checked_interval(times(months), 0, 0),
                (None, micros) if micros >= MICROS_PER_DAY => checked_interval(0, times(micros / MICROS_PER_DAY), 0),
                (None, micros) => checked_interval(0, 0, times(micros)),
            }
        })
    })
})
.strict();

/// Field by field, borrowing from the month of the earlier one.
static AGE: Kernel = Kernel::new("duckdb_age", |args| {
    args.try_map2(|end: i64, start: i64| {
        let ((first_day, first_time), (last_day, last_time)) = (split_day(start.min(end)), split_day(start.max(end)));
        let (first, last) = (Civil::from_days(first_day), Civil::from_days(last_day));
        let micros = last_time - first_time;
        let days = i64::from(last.day) - i64::from(first.day) - i64::from(micros < 0);
        let months = last.month_number() - first.month_number() - i64::from(days < 0);
        let signed = |value: i64| i128::from(if end < start { -value } else { value });
        let days = if days < 0 { days + i64::from(first.month_length()) } else { days };
        checked_interval(signed(months), signed(days), signed(micros.rem_euclid(MICROS_PER_DAY)))
    })
})
.strict();

static MAKE_TIME: Kernel = Kernel::new("duckdb_make_time", |args| {
    args.try_map3(|hour: i64, minute: i64, second: f64| {
        let is_valid = (0..24).contains(&hour) && (0..60).contains(&minute) && (0.0..=60.0).contains(&second);
        let time =
            is_valid.then(|| hour * MICROS_PER_HOUR + minute * MICROS_PER_MINUTE + (second * 1e6).round() as i64);
        time.map(Some).ok_or_else(|| Error::failed(format!("There is no time {hour}:{minute}:{second}.")))
    })
})
.strict()
.raising();

fn make_timestamp(mut call: Call) -> Result<Typed> {
    match call.args.len() {
        1 => from_epoch(call, 1),
        6 => {
            let time = call.semantics.call("make_time", call.args.split_off(3))?;
            JOIN.call(vec![call.semantics.call("make_date", call.args)?, time], TimestampNtz, call.semantics)
        }
        _ => Err(call.wrong_count("1 or 6")),
    }
}

static FROM_SECONDS: Kernel = Kernel::new("duckdb_to_timestamp", |args| {
    args.try_map1(|seconds: f64| {
        in_range((seconds.abs() < 9.2e12).then(|| (seconds * 1e6).round_ties_even() as i64), "The timestamp")
    })
})
.strict()
.raising();

fn from_epoch(mut call: Call, micros_per_unit: i64) -> Result<Typed> {
    expect(&mut call, &[Long])?;
    call.args.push(Typed::long(micros_per_unit));
    call.run(&FROM_EPOCH, TimestampNtz)
}

static FROM_EPOCH: Kernel = Kernel::new("duckdb_from_epoch", |args| {
    args.try_map2(|count: i64, size| in_range(count.checked_mul(size), "The timestamp"))
})
.strict()
.raising();

fn to_epoch(mut call: Call, nanos_per_unit: i64) -> Result<Typed> {
    expect_instant(&mut call, 0)?;
    call.args.push(Typed::long(nanos_per_unit));
    call.run(&TO_EPOCH, Long)
}

static TO_EPOCH: Kernel = Kernel::new("duckdb_to_epoch", |args| {
    args.try_map2(|micros: i64, nanos_per_unit: i64| match nanos_per_unit {
        1 => in_range(micros.checked_mul(1000), "The count of nanoseconds"),
        _ => Ok(Some(micros / (nanos_per_unit / 1000))),
    })
})
.strict();

static AT_ZONE: Kernel = Kernel::new("duckdb_timezone", |args| {
    let (mut zones, values) = (crate::text::prepared::Prepared::new(args, 0, Zone::parse)?, args.column::<i64>(1)?);
    let convert = if *args.type_of(1) == Timestamp { Zone::to_local } else { Zone::to_instant };
    args.map_rows(|row| Ok(Some(convert(*zones.get(row)?, values.value(row)))))
})
.strict();

/// The third argument is where a bucket starts. Without it, one does in January 2000: on the 1st
/// for months, and otherwise on Monday the 3rd. Instants are bucketed in UTC.
fn time_bucket(mut call: Call) -> Result<Typed> {
    let (semantics, given) = (call.semantics, call.type_of(1).clone());
    expect_arg(&mut call, 0, &CalendarInterval)?;
    let data_type = expect_instant(&mut call, 1)?;
    if call.args.len() == 3 {
        if data_type == Timestamp || call.type_of(2).is_interval() {
            return Err(Error::unsupported(
                "Headrace's `time_bucket` takes an origin without a zone, and no offset or zone.",
            ));
        }
        expect_arg(&mut call, 2, &data_type)?;
    }
    let bucket = call.run(&BUCKET, data_type)?;
    if given == Date { semantics.cast(bucket, &Date) } else { Ok(bucket) }
}

static BUCKET: Kernel = Kernel::new("duckdb_time_bucket", |args| {
    const MONDAY: i64 = 10_959 * MICROS_PER_DAY;
    let (widths, values) = (args.column::<Interval>(0)?, args.column::<i64>(1)?);
    let origins = (args.count() == 3).then(|| args.column::<i64>(2)).transpose()?;
    args.map_rows(|row| {
        let (width, value, origin) =
            (Step::from(widths.value(row)), values.value(row), origins.map_or(MONDAY, |origins| origins.value(row)));
        let start = match (width.months, i64::try_from(width.length(0))) {
            (1.., Ok(0)) => first_of_month(
                month_number(value) - (month_number(value) - month_number(origin)).rem_euclid(width.months),
            ),
            (0, Ok(micros @ 1..)) => {
                value.checked_sub(origin).and_then(|since| value.checked_sub(since.rem_euclid(micros)))
            }
            _ => {
                return Err(Error::failed(
                    "The width of a `time_bucket` must be positive, and either months or days and time.",
                ));
            }
        };
        in_range(start, "The bucket")
    })
})
.strict();
