//! Making dates and timestamps from their fields, and moving them between zones.

use headrace_plan::DataType::{Date, Int, Time, Timestamp, TimestampNtz};
use headrace_plan::{DataType, Error, Result};

use super::calendar::{Civil, MICROS_PER_MINUTE, MICROS_PER_SECOND};
use super::zone::Zone;
use super::{cast_exactly, date_overflow, exact, run_or_try};
use crate::text::prepared::Prepared;
use crate::{Args, Call, Family, Function, Kernel, Typed};

const STRING: DataType = DataType::String;
pub(super) const SECONDS: DataType = DataType::Decimal(16, 6);

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::simple("make_date", &[Int, Int, Int], &Date, &MAKE_DATE),
        Function::scalar("make_timestamp try_make_timestamp make_timestamp_ltz try_make_timestamp_ltz", 1, 7, |call| {
            make_timestamp(call, Timestamp)
        })
        .named(|naming| match naming.args {
            [fields @ .., _zone] if fields.len() == 6 && naming.name == "try_make_timestamp" => {
                format!("{}({})", naming.name, fields.join(", "))
            }
            _ => naming.as_call(naming.name, &[]),
        }),
        Function::scalar("make_timestamp_ntz try_make_timestamp_ntz", 2, 6, |call| make_timestamp(call, TimestampNtz)),
        Function::simple("from_utc_timestamp", &[Timestamp, STRING], &Timestamp, &FROM_UTC),
        Function::simple("to_utc_timestamp", &[Timestamp, STRING], &Timestamp, &TO_UTC),
        Function::scalar("convert_timezone", 2, 3, |mut call| {
            if call.args.len() == 2 {
                call.args.insert(0, session_zone(&call));
            }
            call.cast_args(&[STRING, STRING, TimestampNtz])?;
            call.run(&CONVERT, TimestampNtz)
        })
        .named(|naming| match naming.args {
            [target, source] => format!("convert_timezone(current_timezone(), {target}, {source})"),
            _ => naming.as_call(naming.name, &[]),
        }),
    ],
    kernels: &[&MAKE_DATE, &MAKE_TIMESTAMP, &JOIN, &FROM_UTC, &TO_UTC, &CONVERT],
};

fn session_zone(call: &Call) -> Typed {
    Typed::string(&call.semantics.time_zone)
}

pub(super) fn out_of_bounds(what: &str) -> Error {
    Error::runtime("DATETIME_FIELD_OUT_OF_BOUNDS", format!("There is no {what}."))
}

/// Reads the year, month and day in the first three arguments.
fn dates(args: &Args) -> Result<impl Fn(usize) -> Result<Option<i64>>> {
    let (years, months, days) = (args.column::<i32>(0)?, args.column::<i32>(1)?, args.column::<i32>(2)?);
    Ok(move |row| {
        let (year, month, day) = (years.value(row), months.value(row), days.value(row));
        match Civil::new(year.into(), month.into(), day.into()) {
            None if args.ansi() => {
                Err(out_of_bounds(&format!("date with the year {year}, month {month} and day {day}")))
            }
            date => Ok(date.map(Civil::to_days)),
        }
    })
}

static MAKE_DATE: Kernel = Kernel::new("make_date", |args| {
    let date = dates(args)?;
    args.map_rows(|row| date(row)?.map_or(Ok(None), |days| i32::try_from(days).map(Some).map_err(|_| date_overflow())))
})
.raising();

fn make_timestamp(mut call: Call, result: DataType) -> Result<Typed> {
    let zone = if result == Timestamp { session_zone(&call) } else { Typed::string("UTC") };
    match call.args.len() {
        1..=3 if call.args.len() < 3 || result == Timestamp => {
            call.default_arg(1, call.semantics.cast(Typed::string("00:00:00"), &Time)?);
            call.default_arg(2, zone);
            call.cast_args(&[Date, Time, STRING])?;
            run_or_try(call, &JOIN, result)
        }
        6 | 7 => {
            call.default_arg(6, zone);
            cast_exactly(&mut call, &[Int, Int, Int, Int, Int, SECONDS, STRING])?;
            run_or_try(call, &MAKE_TIMESTAMP, result)
        }
        _ => Err(call.wrong_count("a date and a time, or six or seven")),
    }
}

static JOIN: Kernel = Kernel::new("make_timestamp_from_date", |args| {
    let (dates, times) = (args.column::<i32>(0)?, args.column::<i64>(1)?);
    let mut zones = Prepared::new(args, 2, Zone::parse)?;
    args.map_rows(|row| exact(zones.get(row)?.join(dates.value(row).into(), times.value(row))))
})
.raising();

static MAKE_TIMESTAMP: Kernel = Kernel::new("make_timestamp", |args| {
    let (date, hours, minutes, seconds) =
        (dates(args)?, args.column::<i32>(3)?, args.column::<i32>(4)?, args.column::<i128>(5)?);
    let mut zones = Prepared::new(args, 6, Zone::parse)?;
    args.map_rows(|row| {
        let zone = *zones.get(row)?;
        let (hour, minute, micros) = (hours.value(row), minutes.value(row), seconds.value(row) as i64);
        // Exactly 60 seconds is the next minute.
        let is_leap_second = micros == MICROS_PER_MINUTE;
        let time = match time_of_day(hour, minute, if is_leap_second { 0 } else { micros }) {
            Ok(time) => time + if is_leap_second { micros } else { 0 },
            Err(_) if !args.ansi() => return Ok(None),
            Err(error) if micros / MICROS_PER_SECOND == 60 && !is_leap_second => {
                return Err(error.with_class("INVALID_FRACTION_OF_SECOND"));
            }
            Err(error) => return Err(error),
        };
        let Some(days) = date(row)? else { return Ok(None) };
        exact(zone.join(days, time))
    })
})
.raising();

pub(super) fn time_of_day(hour: i32, minute: i32, micros: i64) -> Result<i64> {
    if !((0..24).contains(&hour) && (0..60).contains(&minute) && (0..MICROS_PER_MINUTE).contains(&micros)) {
        let seconds = micros as f64 / MICROS_PER_SECOND as f64;
        return Err(out_of_bounds(&format!("time with the hour {hour}, minute {minute} and second {seconds}")));
    }
    Ok(i64::from(hour * 60 + minute) * MICROS_PER_MINUTE + micros)
}

fn convert_by_zone(args: &Args, convert: impl Fn(Zone, i64) -> Option<i64>) -> Result<arrow::array::ArrayRef> {
    let (values, mut zones) = (args.column::<i64>(0)?, Prepared::new(args, 1, Zone::parse)?);
    args.map_rows(|row| exact(convert(*zones.get(row)?, values.value(row))))
}

static FROM_UTC: Kernel = Kernel::new("from_utc_timestamp", |args| {
    convert_by_zone(args, |zone, instant| zone.wide_local(instant).try_into().ok())
})
.strict()
.raising();
static TO_UTC: Kernel =
    Kernel::new("to_utc_timestamp", |args| convert_by_zone(args, Zone::exact_instant)).strict().raising();

static CONVERT: Kernel = Kernel::new("convert_timezone", |args| {
    let (mut sources, mut targets) = (Prepared::new(args, 0, Zone::parse)?, Prepared::new(args, 1, Zone::parse)?);
    let values = args.column::<i64>(2)?;
    args.map_rows(|row| {
        let (instant, target) = (sources.get(row)?.exact_instant(values.value(row)), *targets.get(row)?);
        exact(instant.and_then(|instant| i64::try_from(target.wide_local(instant)).ok()))
    })
})
.strict()
.raising();
