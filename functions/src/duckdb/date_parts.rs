//! The parts of dates, times and intervals: extracting them, truncating to them and counting them.

use arrow::datatypes::IntervalMonthDayNano;
use headrace_plan::{DataType, Error, Result};
use serde::{Deserialize, Serialize};

use super::coercion::wrong_type;
use super::dates::{expect_instant, wall_clock};
use super::{constant_text, in_range};
use crate::kernel::body;
use crate::time::calendar::{
    Civil, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MILLI, MICROS_PER_MINUTE, MICROS_PER_SECOND, iso_week, join_day,
    split_day, weekday,
};
use crate::time::zone::Zone;
use crate::{Call, Family, Function, Kernel, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar(
            "millennium century decade year quarter month week weekofyear day dayofmonth hour minute second millisecond \
             microsecond dayofweek weekday isodow dayofyear isoyear yearweek era epoch julian",
            1,
            1,
            |call| extract(part_named(call.name)?, call),
        ),
        Function::scalar("date_part datepart extract", 2, 2, |mut call| extract(take_part(&mut call)?, call)),
        Function::scalar("date_trunc datetrunc", 2, 2, truncate),
        Function::scalar("date_diff datediff", 3, 3, |call| count(call, &BOUNDARIES)),
        Function::scalar("date_sub datesub", 3, 3, |call| count(call, &WHOLE_UNITS)),
    ],
    kernels: &[&EXTRACT, &TRUNCATE, &BOUNDARIES, &WHOLE_UNITS],
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Part {
    Millennium,
    Century,
    Decade,
    Year,
    Quarter,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    YearWeek,
    Era,
    Epoch,
    Julian,
}

const NAMES: [(Part, &str); 21] = [
    (Part::Millennium, "millennium millennia millenniums millenium mil mils"),
    (Part::Century, "century centuries cent c"),
    (Part::Decade, "decade decades dec decs"),
    (Part::Year, "year years yr yrs y"),
    (Part::Quarter, "quarter quarters"),
    (Part::Month, "month months mon mons"),
    (Part::Week, "week weeks w weekofyear"),
    (Part::Day, "day days d dayofmonth"),
    (Part::Hour, "hour hours hr hrs h"),
    (Part::Minute, "minute minutes min mins m"),
    (Part::Second, "second seconds sec secs s"),
    (Part::Millisecond, "millisecond milliseconds ms msec msecs msecond mseconds"),
    (Part::Microsecond, "microsecond microseconds us usec usecs usecond useconds"),
    (Part::DayOfWeek, "dayofweek dow weekday"),
    (Part::IsoDayOfWeek, "isodow"),
    (Part::DayOfYear, "dayofyear doy"),
    (Part::IsoYear, "isoyear"),
    (Part::YearWeek, "yearweek"),
    (Part::Era, "era"),
    (Part::Epoch, "epoch"),
    (Part::Julian, "julian jd"),
];

impl Part {
    pub fn named(name: &str) -> Option<Self> {
        NAMES
            .iter()
            .find(|(_, names)| names.split(' ').any(|known| known.eq_ignore_ascii_case(name)))
            .map(|(part, _)| *part)
    }

    /// The length of a unit that is made of months.
    pub fn months(self) -> Option<i64> {
        [12_000, 1200, 120, 12, 3, 1].get(self as usize).copied()
    }

    /// The length of any other unit.
    pub fn micros(self) -> Option<i64> {
        const SIZES: [i64; 7] = [
            7 * MICROS_PER_DAY,
            MICROS_PER_DAY,
            MICROS_PER_HOUR,
            MICROS_PER_MINUTE,
            MICROS_PER_SECOND,
            MICROS_PER_MILLI,
            1,
        ];
        SIZES.get((self as usize).checked_sub(Self::Week as usize)?).copied()
    }

    fn is_of_clock(self) -> bool {
        self.micros().is_some_and(|size| size < MICROS_PER_DAY)
    }

    /// This part of a day, and of the microseconds since its midnight.
    #[inline]
    fn of(self, days: i32, micros: i64) -> i64 {
        let year = || i64::from(Civil::from_days(days).year);
        let ordinal = |years: i64| if year() > 0 { (year() - 1) / years + 1 } else { year() / years - 1 };
        match self {
            Self::Millennium => ordinal(1000),
            Self::Century => ordinal(100),
            Self::Decade => year() / 10,
            Self::Year => year(),
            Self::Quarter => Civil::from_days(days).quarter().into(),
            Self::Month => Civil::from_days(days).month.into(),
            Self::Week => iso_week(days).1.into(),
            Self::Day => Civil::from_days(days).day.into(),
            Self::Hour => micros / MICROS_PER_HOUR,
            Self::Minute => micros % MICROS_PER_HOUR / MICROS_PER_MINUTE,
            Self::Second => micros % MICROS_PER_MINUTE / MICROS_PER_SECOND,
            Self::Millisecond => micros % MICROS_PER_MINUTE / MICROS_PER_MILLI,
            Self::Microsecond | Self::Epoch | Self::Julian => micros % MICROS_PER_MINUTE,
            Self::DayOfWeek => ((weekday(days.into()) + 1) % 7).into(),
            Self::IsoDayOfWeek => (weekday(days.into()) + 1).into(),
            Self::DayOfYear => Civil::from_days(days).day_of_year().into(),
            Self::IsoYear => iso_week(days).0.into(),
            Self::YearWeek => Self::IsoYear.of(days, 0) * 100 + Self::Week.of(days, 0),
            Self::Era => (year() > 0).into(),
        }
    }

    fn of_interval(self, IntervalMonthDayNano { months, days, nanoseconds }: IntervalMonthDayNano) -> i64 {
        match (self, self.months()) {
            (Self::Quarter, _) => i64::from(months % 12 / 3 + 1),
            (Self::Month, _) => i64::from(months % 12),
            (Self::Day, _) => days.into(),
            (_, Some(size)) => i64::from(months) / size,
            _ => self.of(0, nanoseconds / 1000),
        }
    }
}

fn part_named(name: &str) -> Result<Part> {
    Part::named(name).ok_or_else(|| {
        let known = NAMES.iter().flat_map(|(_, names)| names.split(' '));
        Error::analysis("INVALID_EXTRACT_FIELD", format!("`{name}` is not a part of a date or a time."))
            .suggesting(name, known)
    })
}

fn take_part(call: &mut Call) -> Result<Part> {
    let part = part_named(&constant_text(call, 0)?)?;
    call.args.remove(0);
    Ok(part)
}

fn take_unit(call: &mut Call) -> Result<Part> {
    match take_part(call)? {
        Part::DayOfWeek | Part::IsoDayOfWeek | Part::DayOfYear | Part::Julian => Ok(Part::Day),
        Part::YearWeek => Ok(Part::Week),
        Part::Epoch => Ok(Part::Second),
        Part::IsoYear | Part::Era => {
            Err(Error::unsupported(format!("Headrace's `{}` does not take this part.", call.name)))
        }
        unit => Ok(unit),
    }
}

fn extract(part: Part, mut call: Call) -> Result<Typed> {
    match call.type_of(0) {
        DataType::Time if part.is_of_clock() || part == Part::Epoch => {}
        interval if interval.is_interval() => {
            if !(part.is_of_clock() || part.months().is_some() || matches!(part, Part::Day | Part::Epoch)) {
                return Err(wrong_type(&call, 0, "a date or a timestamp"));
            }
            call.force_arg(0, &DataType::CalendarInterval)?;
        }
        DataType::Timestamp if part == Part::Epoch => {}
        DataType::Date if !matches!(part, Part::Epoch | Part::Julian) => {}
        _ => wall_clock(&mut call, 0)?,
    }
    call.run_with(
        &EXTRACT,
        &part,
        if matches!(part, Part::Epoch | Part::Julian) { DataType::Double } else { DataType::Long },
    )
}

static EXTRACT: Kernel = Kernel::prepared("duckdb_extract", |setup| {
    let part: Part = setup.parameters()?;
    body(move |args| match (args.type_of(0), part) {
        (DataType::CalendarInterval, Part::Epoch) => args.map1(|IntervalMonthDayNano { months, days, nanoseconds }| {
            let days = f64::from(months / 12) * 365.25 + f64::from(months % 12 * 30) + f64::from(days);
            days * 86_400.0 + (nanoseconds / 1000) as f64 / 1e6
        }),
        (DataType::CalendarInterval, _) => args.map1(|interval| part.of_interval(interval)),
        (DataType::Date, _) => args.map1(|days: i32| part.of(days, 0)),
        (_, Part::Epoch) => args.map1(|micros: i64| micros as f64 / 1e6),
        (_, Part::Julian) => args.map1(|local: i64| local as f64 / MICROS_PER_DAY as f64 + 2_440_588.0),
        _ => args.map1(|local: i64| {
            let (days, micros) = split_day(local);
            part.of(days, micros)
        }),
    })
})
.strict();

/// DuckDB 1.4, which Flows follow, gives a DATE for a day or more; later versions give a TIMESTAMP.
fn truncate(mut call: Call) -> Result<Typed> {
    let (unit, semantics) = (take_unit(&mut call)?, call.semantics);
    let data_type = expect_instant(&mut call, 0)?;
    let gives_date = semantics.origin.is_some() && data_type == DataType::TimestampNtz && !unit.is_of_clock();
    let truncated = call.run_with(&TRUNCATE, &unit, data_type)?;
    if gives_date { semantics.cast(truncated, &DataType::Date) } else { Ok(truncated) }
}

pub(super) fn first_of_month(month_number: i64) -> Option<i64> {
    join_day(Civil::new(month_number.div_euclid(12), month_number.rem_euclid(12) + 1, 1)?.to_days(), 0)
}

pub(super) fn month_number(local: i64) -> i64 {
    Civil::from_days(split_day(local).0).month_number()
}

static TRUNCATE: Kernel = Kernel::prepared("duckdb_truncate", |setup| {
    let unit: Part = setup.parameters()?;
    let zone = if setup.result == DataType::Timestamp { Zone::parse(&setup.time_zone)? } else { Zone::UTC };
    let (months, micros) = (unit.months(), unit.micros().unwrap_or(1));
    // Weeks start on Monday, three days before 1970 began.
    let phase = if unit == Part::Week { 3 * MICROS_PER_DAY } else { 0 };
    let truncate = move |local: i64| match months {
        Some(size) => first_of_month(month_number(local).div_euclid(size) * size),
        None => local.checked_sub(local.checked_add(phase)?.rem_euclid(micros)),
    };
    body(move |args| args.try_map1(|instant: i64| in_range(zone.adjust(instant, truncate), "The truncated timestamp")))
})
.strict();

/// Hours and less are counted between instants, and days and more between wall clocks.
fn count(mut call: Call, kernel: &'static Kernel) -> Result<Typed> {
    let unit = take_unit(&mut call)?;
    let is_direct = |data_type: DataType| unit.is_of_clock() && call.args.iter().all(|arg| arg.data_type == data_type);
    if !(is_direct(DataType::Time) || is_direct(DataType::Timestamp)) {
        (0..2).try_for_each(|index| wall_clock(&mut call, index))?;
    }
    call.run_with(kernel, &unit, DataType::Long)
}

static BOUNDARIES: Kernel = Kernel::prepared("duckdb_date_diff", |setup| {
    let unit: Part = setup.parameters()?;
    body(move |args| match (unit.months(), unit.micros().unwrap_or(1)) {
        (Some(size), _) => {
            args.map2(|start, end| month_number(end).div_euclid(size) - month_number(start).div_euclid(size))
        }
        _ if unit == Part::Week => {
            args.map2(|start, end| (i64::from(split_day(end).0) - i64::from(split_day(start).0)) / 7)
        }
        (None, size) => args.map2(|start: i64, end: i64| end.div_euclid(size).wrapping_sub(start.div_euclid(size))),
    })
})
.strict();

/// The last day of a short month completes a month that began on a later day.
fn whole_months(start: i64, end: i64) -> i64 {
    if start > end {
        return -whole_months(end, start);
    }
    let ((start_day, start_time), (end_day, end_time)) = (split_day(start), split_day(end));
    let (first, last) = (Civil::from_days(start_day), Civil::from_days(end_day));
    let is_short = (last.day, end_time) < (first.day.min(last.month_length()), start_time);
    last.month_number() - first.month_number() - i64::from(is_short)
}

static WHOLE_UNITS: Kernel = Kernel::prepared("duckdb_date_sub", |setup| {
    let unit: Part = setup.parameters()?;
    body(move |args| match (unit.months(), unit.micros().unwrap_or(1)) {
        (Some(size), _) => args.map2(|start, end| whole_months(start, end) / size),
        (None, size) => args.map2(|start: i64, end: i64| end.wrapping_sub(start) / size),
    })
})
.strict();
