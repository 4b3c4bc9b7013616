//! Taking a field out of a date, a time or an interval.

use arrow::datatypes::IntervalMonthDayNano;
use headrace_plan::types::IntervalField;
use headrace_plan::{DataType, Error, Result};
use serde::{Deserialize, Serialize};

use super::calendar::{
    Civil, DAY_NAMES, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, MONTH_NAMES, iso_week,
    weekday,
};
use super::zone_for;
use crate::kernel::body;
use crate::types::sql_name;
use crate::{Call, Family, Function, Kernel, Typed};

const DATE: &[DataType] = &[DataType::Date];
const SECONDS: DataType = DataType::Decimal(8, 6);

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("year", 1, 1, |call| part(call, Part::Year)),
        Function::scalar("quarter", 1, 1, |call| part(call, Part::Quarter)),
        Function::scalar("month", 1, 1, |call| part(call, Part::Month)),
        Function::scalar("day dayofmonth", 1, 1, |call| part(call, Part::Day)),
        Function::scalar("dayofyear", 1, 1, |call| part(call, Part::DayOfYear)),
        Function::scalar("dayofweek", 1, 1, |call| part(call, Part::DayFromSunday)),
        Function::scalar("weekday", 1, 1, |call| part(call, Part::Weekday)),
        Function::scalar("weekofyear", 1, 1, |call| part(call, Part::Week)),
        Function::scalar("hour", 1, 1, |call| part(call, Part::Hour)),
        Function::scalar("minute", 1, 1, |call| part(call, Part::Minute)),
        Function::scalar("second", 1, 1, |call| part(call, Part::Second)),
        Function::simple("dayname", DATE, &DataType::String, &DAY_NAME),
        Function::simple("monthname", DATE, &DataType::String, &MONTH_NAME),
        Function::scalar("extract datepart", 2, 2, extract)
            .named(|naming| format!("{}({} FROM {})", naming.name, naming.arg(0), naming.arg(1))),
        Function::scalar("date_part", 2, 2, extract),
    ],
    kernels: &[&PART, &DAY_NAME, &MONTH_NAME, &INTERVAL_PART],
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Serialize, Deserialize)]
enum Part {
    Year,
    YearOfWeek,
    Quarter,
    Month,
    Week,
    Day,
    DayOfYear,
    DayFromSunday,
    DayFromMonday,
    /// From 0 on Monday.
    Weekday,
    Hour,
    Minute,
    Second,
    SecondWithFraction,
}

fn part(mut call: Call, part: Part) -> Result<Typed> {
    let with_time = &[DataType::Timestamp, DataType::TimestampNtz, DataType::Time];
    call.cast_arg_to_any(0, if part < Part::Hour { DATE } else { with_time })?;
    call.run_with(&PART, &part, if part == Part::SecondWithFraction { SECONDS } else { DataType::Int })
}

static PART: Kernel = Kernel::prepared("date_part", |setup| {
    let part: Part = setup.parameters()?;
    body(move |args| {
        let zone = zone_for(args.type_of(0), args)?;
        let time = |micros: i64| zone.split(micros).1;
        match part {
            Part::Year => args.map1(|days| Civil::from_days(days).year),
            Part::YearOfWeek => args.map1(|days| iso_week(days).0),
            Part::Quarter => args.map1(|days| Civil::from_days(days).quarter() as i32),
            Part::Month => args.map1(|days| Civil::from_days(days).month as i32),
            Part::Week => args.map1(|days| iso_week(days).1 as i32),
            Part::Day => args.map1(|days| Civil::from_days(days).day as i32),
            Part::DayOfYear => args.map1(|days| Civil::from_days(days).day_of_year() as i32),
            Part::DayFromSunday => args.map1(|days: i32| weekday(i64::from(days) + 1) as i32 + 1),
            Part::DayFromMonday => args.map1(|days: i32| weekday(days.into()) as i32 + 1),
            Part::Weekday => args.map1(|days: i32| weekday(days.into()) as i32),
            Part::Hour => args.map1(|micros| (time(micros) / MICROS_PER_HOUR) as i32),
            Part::Minute => args.map1(|micros| (time(micros) / MICROS_PER_MINUTE % 60) as i32),
            Part::Second => args.map1(|micros| (time(micros) / MICROS_PER_SECOND % 60) as i32),
            Part::SecondWithFraction => args.map1(|micros| i128::from(time(micros) % MICROS_PER_MINUTE)),
        }
    })
})
.strict();

static DAY_NAME: Kernel =
    Kernel::new("dayname", |args| args.try_map1(|days: i32| Ok(Some(&DAY_NAMES[weekday(days.into()) as usize][..3]))))
        .strict();

static MONTH_NAME: Kernel = Kernel::new("monthname", |args| {
    args.try_map1(|days: i32| Ok(Some(&MONTH_NAMES[Civil::from_days(days).month as usize - 1][..3])))
})
.strict();

fn named_part(name: &str) -> Option<Part> {
    Some(match name.to_uppercase().as_str() {
        "YEAR" | "Y" | "YEARS" | "YR" | "YRS" => Part::Year,
        "YEAROFWEEK" => Part::YearOfWeek,
        "QUARTER" | "QTR" => Part::Quarter,
        "MONTH" | "MON" | "MONS" | "MONTHS" => Part::Month,
        "WEEK" | "W" | "WEEKS" => Part::Week,
        "DAY" | "D" | "DAYS" => Part::Day,
        "DAYOFWEEK" | "DOW" => Part::DayFromSunday,
        "DAYOFWEEK_ISO" | "DOW_ISO" => Part::DayFromMonday,
        "DOY" => Part::DayOfYear,
        "HOUR" | "H" | "HOURS" | "HR" | "HRS" => Part::Hour,
        "MINUTE" | "M" | "MIN" | "MINS" | "MINUTES" => Part::Minute,
        "SECOND" | "S" | "SEC" | "SECONDS" | "SECS" => Part::SecondWithFraction,
        _ => return None,
    })
}

fn extract(mut call: Call) -> Result<Typed> {
    if !call.args[0].is_foldable() {
        let message = format!("The field of `{}` must be a constant string.", call.name);
        return Err(Error::analysis("NON_FOLDABLE_ARGUMENT", message));
    }
    call.cast_arg(0, &DataType::String)?;
    let Some(name) = call.args.remove(0).constant_string() else { return Ok(Typed::null(DataType::Double)) };
    let source = call.type_of(0).clone();
    let invalid =
        || Error::analysis("INVALID_EXTRACT_FIELD", format!("A {} has no field `{name}`.", sql_name(&source)));
    let wanted =
        named_part(&name).filter(|part| source != DataType::Time || *part >= Part::Hour).ok_or_else(invalid)?;
    let (first, last) = match source {
        DataType::YearMonthInterval(first, last) | DataType::DayTimeInterval(first, last) => (first, last),
        DataType::CalendarInterval => (IntervalField::Year, IntervalField::Second),
        _ => return part(call, wanted),
    };
    let (field, result) = match wanted {
        Part::Year => (IntervalField::Year, DataType::Int),
        Part::Month => (IntervalField::Month, DataType::Byte),
        Part::Day => (IntervalField::Day, DataType::Int),
        Part::Hour => (IntervalField::Hour, DataType::Byte),
        Part::Minute => (IntervalField::Minute, DataType::Byte),
        Part::SecondWithFraction => (IntervalField::Second, SECONDS),
        _ => return Err(invalid()),
    };
    if (first..=last).contains(&field) { call.run_with(&INTERVAL_PART, &field, result) } else { Err(invalid()) }
}

static INTERVAL_PART: Kernel = Kernel::prepared("interval_part", |setup| {
    let field: IntervalField = setup.parameters()?;
    body(move |args| {
        let parts: Vec<(i32, i32, i64)> = match args.type_of(0) {
            DataType::YearMonthInterval(..) => args.slice::<i32>(0)?.iter().map(|months| (*months, 0, 0)).collect(),
            DataType::DayTimeInterval(..) => args.slice::<i64>(0)?.iter().map(|micros| (0, 0, *micros)).collect(),
            _ => args
                .slice::<IntervalMonthDayNano>(0)?
                .iter()
                .map(|i| (i.months, i.days, i.nanoseconds / 1000))
                .collect(),
        };
        match field {
            IntervalField::Year => args.map_rows(|row| Ok(Some(parts[row].0 / 12))),
            IntervalField::Month => args.map_rows(|row| Ok(Some((parts[row].0 % 12) as i8))),
            IntervalField::Day => {
                args.map_rows(|row| Ok(Some(parts[row].1.wrapping_add((parts[row].2 / MICROS_PER_DAY) as i32))))
            }
            IntervalField::Hour => args.map_rows(|row| Ok(Some((parts[row].2 / MICROS_PER_HOUR % 24) as i8))),
            IntervalField::Minute => args.map_rows(|row| Ok(Some((parts[row].2 / MICROS_PER_MINUTE % 60) as i8))),
            IntervalField::Second => args.map_rows(|row| Ok(Some(i128::from(parts[row].2 % MICROS_PER_MINUTE)))),
        }
    })
})
.strict();
