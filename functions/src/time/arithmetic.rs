//! Adding to and subtracting dates and timestamps.

use arrow::datatypes::IntervalMonthDayNano;
use headrace_plan::DataType::{
    Byte, CalendarInterval, Date, DayTimeInterval, Int, Null, Short, Time, Timestamp, TimestampNtz, YearMonthInterval,
};
use headrace_plan::types::IntervalField::{Day, Hour, Second};
use headrace_plan::{DataType, Error, Result};
use serde::{Deserialize, Serialize};

use super::calendar::{Civil, MICROS_PER_DAY, join_day, split_day};
use super::zone::Zone;
use super::{TIMESTAMPS, date_overflow, exact, intervals, is_try, overflow, zone_for};
use crate::errors::mismatch;
use crate::kernel::body;
use crate::types::sql_name;
use crate::{Call, CastMode, Family, Function, Kernel, Naming, Typed, cast};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("date_add dateadd", 2, 2, |call| add_days(call, &ADD_DAYS)).shown_as("date_add"),
        Function::scalar("date_sub", 2, 2, |call| add_days(call, &SUBTRACT_DAYS)),
        Function::simple("datediff date_diff", &[Date, Date], &Int, &SUBTRACT_DAYS),
        Function::simple("add_months", &[Date, Int], &Date, &ADD_MONTHS),
    ],
    kernels: &[&ADD_DAYS, &SUBTRACT_DAYS, &ADD_MONTHS, &ADD_INTERVAL, &ELAPSED],
};

/// `+ - * / div`, their `try_` forms, `negative` and `abs`, where an operand is a date, a time, a
/// timestamp or an interval.
pub fn arithmetic(mut call: Call) -> Result<Typed> {
    let is_subtraction = match call.name {
        "+" | "try_add" => false,
        "-" | "try_subtract" => true,
        _ => return intervals::scale(call),
    };
    if !is_subtraction && is_moved_first(call.type_of(0), call.type_of(1)) {
        call.args.swap(0, 1);
    }
    let options = Addition { is_subtraction, is_try: is_try(&call) };
    let (left, right) = (call.type_of(0).clone(), call.type_of(1).clone());
    match (&left, &right) {
        (Null, YearMonthInterval(..) | DayTimeInterval(..)) => intervals::add(call, is_subtraction),
        _ if left.is_interval() => intervals::add(call, is_subtraction),
        (Date, DayTimeInterval(_, last)) if *last != Day => {
            call.force_arg(0, &Timestamp)?;
            call.run_with(&ADD_INTERVAL, &options, Timestamp)
        }
        (Date | Timestamp | TimestampNtz, _) | (Time, DayTimeInterval(..)) if right.is_interval() => {
            call.run_with(&ADD_INTERVAL, &options, left)
        }
        (DataType::String | Null, DayTimeInterval(..) | CalendarInterval) => {
            let semantics = call.semantics;
            let mode = if options.is_try { CastMode::Try } else { semantics.cast_mode() };
            call.args[0] = cast(call.take(0), &Timestamp, mode, semantics)?;
            let sum = call.run_with(&ADD_INTERVAL, &options, Timestamp)?;
            if left == Null { Ok(sum) } else { semantics.cast(sum, &left) }
        }
        (Date | Timestamp | TimestampNtz, Null) | (Null, Timestamp | TimestampNtz) if !is_subtraction => {
            Ok(Typed::null(if left == TimestampNtz || right == TimestampNtz { TimestampNtz } else { Timestamp }))
        }
        (Date, Null) => elapsed(call, &Date, DayTimeInterval(Day, Day)),
        (Time, Time | Null) | (Null, Time) if is_subtraction => elapsed(call, &Time, DayTimeInterval(Hour, Second)),
        _ if is_subtraction && (left.is_timestamp() || right.is_timestamp()) => {
            let is_string = |operand: &DataType| *operand == DataType::String;
            if !call.semantics.ansi && (is_string(&left) || is_string(&right)) {
                return Err(wrong_operands(&call));
            }
            (0..2).try_for_each(
                |index| if is_string(call.type_of(index)) { Ok(()) } else { check_instant(&call, index) },
            )?;
            let common = if left == TimestampNtz || right == TimestampNtz { &TIMESTAMPS[1] } else { &TIMESTAMPS[0] };
            elapsed(call, common, DataType::DAY_TO_SECOND)
        }
        (_, Date) if is_subtraction => elapsed(call, &Date, DayTimeInterval(Day, Day)),
        (Date, DataType::String) if is_subtraction && call.semantics.ansi => {
            elapsed(call, &Date, DayTimeInterval(Day, Day))
        }
        (Date, _) if right != DataType::String => {
            add_days(call, if is_subtraction { &SUBTRACT_DAYS } else { &ADD_DAYS })
        }
        _ => Err(wrong_operands(&call)),
    }
}

/// The generated column name of an operation for which Spark has a date function of its own.
pub fn arithmetic_name(naming: &Naming, mut types: [&DataType; 2]) -> Option<String> {
    let (mut left, mut right) = (naming.arg(0), naming.arg(1));
    let is_swapped = match naming.name {
        "+" => is_moved_first(types[0], types[1]) || (*types[0] == Null && types[1].is_timestamp()),
        "*" => types[1].is_interval(),
        _ => false,
    };
    if is_swapped {
        (left, right, types) = (right, left, [types[1], types[0]]);
    }
    Some(match (naming.name, types) {
        ("*", _) => format!("({left} * {right})"),
        ("+", [Date, DayTimeInterval(Day, Day)]) => format!("date_add({left}, extractansiintervaldays({right}))"),
        ("-", [Date, DayTimeInterval(Day, Day)]) => format!("date_add({left}, (- extractansiintervaldays({right})))"),
        ("+", [Date, Int | Short | Byte]) => format!("date_add({left}, {right})"),
        ("-", [Date, Int | Short | Byte]) => format!("date_sub({left}, {right})"),
        ("+", [Date | Timestamp | TimestampNtz, Null]) => format!("{left} + {right}"),
        (_, [Null, YearMonthInterval(..) | DayTimeInterval(..)]) => return None,
        (sign @ ("+" | "-"), [time, interval]) if interval.is_interval() && !time.is_interval() => {
            format!("{left} {sign} {right}")
        }
        _ => return None,
    })
}

/// Whether an addition has its date or timestamp on the right.
fn is_moved_first(left: &DataType, right: &DataType) -> bool {
    if left.is_interval() { !right.is_interval() && *right != Null } else { *right == Date && *left != Date }
}

fn check_instant(call: &Call, index: usize) -> Result<()> {
    if matches!(call.type_of(index), Date | Timestamp | TimestampNtz | Null) {
        Ok(())
    } else {
        Err(wrong_operands(call))
    }
}

pub(super) fn wrong_operands(call: &Call) -> Error {
    let types: Vec<String> = call.args.iter().map(|arg| sql_name(&arg.data_type)).collect();
    mismatch("BINARY_OP_DIFF_TYPES", format!("`{}` does not apply to {}.", call.name, types.join(" and ")))
}

fn add_days(mut call: Call, kernel: &'static Kernel) -> Result<Typed> {
    call.cast_arg(0, &Date)?;
    let days = &call.args[1];
    match days.data_type {
        Int | Short | Byte | Null => {}
        DataType::String if call.semantics.ansi => {}
        DataType::String if days.is_foldable() => {
            if days.constant_string().is_some_and(|text| text.trim().parse::<i32>().is_err()) {
                let message = format!("The second argument of `{}` must be a whole number of days.", call.name);
                return Err(Error::analysis("SECOND_FUNCTION_ARGUMENT_NOT_INTEGER", message));
            }
        }
        _ => return Err(call.wrong_type(1, "INT, SMALLINT or TINYINT")),
    }
    call.force_arg(1, &Int)?;
    call.run(kernel, Date)
}

static ADD_DAYS: Kernel = Kernel::new("date_add", |args| args.map2(i32::wrapping_add)).strict();
static SUBTRACT_DAYS: Kernel = Kernel::new("date_sub", |args| args.map2(i32::wrapping_sub)).strict();
static ADD_MONTHS: Kernel = Kernel::new("add_months", |args| {
    args.try_map2(|days, months| add_months(days, months).map(Some).ok_or_else(date_overflow))
})
.strict()
.raising();

#[inline]
fn add_months(days: i32, months: i32) -> Option<i32> {
    if months == 0 { Some(days) } else { Civil::from_days(days).plus_months(months).to_days().try_into().ok() }
}

/// Months and days move the wall clock, and microseconds the instant. `None` on overflow.
#[inline]
pub(crate) fn shift(mut instant: i64, months: i32, days: i32, micros: i64, zone: Zone) -> Option<i64> {
    if months != 0 {
        instant = zone.adjust(instant, |local| {
            let (day, time) = split_day(local);
            join_day(add_months(day, months)?.into(), time)
        })?;
    }
    if days != 0 {
        instant = zone.adjust(instant, |local| join_day(days.into(), local))?;
    }
    instant.checked_add(micros)
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Addition {
    is_subtraction: bool,
    is_try: bool,
}

static ADD_INTERVAL: Kernel = Kernel::prepared("add_interval", |setup| {
    let addition: Addition = setup.parameters()?;
    body(move |args| match args.type_of(1) {
        YearMonthInterval(..) => addition.run(args, |months: i32| (months, 0, 0)),
        DayTimeInterval(..) => {
            addition.run(args, |micros: i64| (0, (micros / MICROS_PER_DAY) as i32, micros % MICROS_PER_DAY))
        }
        _ => addition
            .run(args, |interval: IntervalMonthDayNano| (interval.months, interval.days, interval.nanoseconds / 1000)),
    })
})
.raising();

impl Addition {
    /// `split` gives an interval's months, days and microseconds.
    fn run<'a, I: crate::kernel::Input<'a>>(
        self,
        args: &'a crate::Args,
        split: impl Fn(I) -> (i32, i32, i64),
    ) -> Result<arrow::array::ArrayRef> {
        let signed = |interval: I| match split(interval) {
            (months, days, micros) if self.is_subtraction => (months.saturating_neg(), days.saturating_neg(), -micros),
            parts => parts,
        };
        match args.type_of(0) {
            Date => {
                let zone = zone_for(&Timestamp, args)?;
                args.try_map2(|date: i32, interval: I| match signed(interval) {
                    (months, days, 0) => self
                        .checked(add_months(date, months).and_then(|date| date.checked_add(days)))
                        .map_err(|_| date_overflow()),
                    _ if args.ansi() && !self.is_try => Err(Error::runtime(
                        "INVALID_INTERVAL_WITH_MICROSECONDS_ADDITION",
                        "An interval with hours, minutes or seconds cannot be added to a DATE. Cast it to TIMESTAMP.",
                    )),
                    _ if self.is_try => Ok(None),
                    (months, days, micros) => {
                        let moved = zone.start_of_day(date).and_then(|start| shift(start, months, days, micros, zone));
                        self.checked(moved.map(|instant| zone.date_of(instant)))
                    }
                })
            }
            Time => args.try_map2(|time: i64, interval: I| {
                let (_, days, micros) = signed(interval);
                self.checked(Some(time + micros).filter(|sum| days == 0 && (0..MICROS_PER_DAY).contains(sum)))
            }),
            timestamp => {
                let zone = zone_for(timestamp, args)?;
                args.try_map2(|instant: i64, interval: I| {
                    let (months, days, micros) = signed(interval);
                    self.checked(shift(instant, months, days, micros, zone))
                })
            }
        }
    }

    #[inline]
    fn checked<T>(self, value: Option<T>) -> Result<Option<T>> {
        if value.is_none() && !self.is_try { Err(overflow()) } else { Ok(value) }
    }
}

fn elapsed(mut call: Call, operands: &DataType, result: DataType) -> Result<Typed> {
    call.cast_args(std::slice::from_ref(operands))?;
    call.run(&ELAPSED, result)
}

/// The difference between two wall clocks.
static ELAPSED: Kernel = Kernel::new("elapsed", |args| {
    if *args.type_of(0) == Date {
        return args.try_map2(|end: i32, start: i32| exact(join_day(i64::from(end) - i64::from(start), 0)));
    }
    let zone = zone_for(args.type_of(0), args)?;
    args.try_map2(|end: i64, start: i64| exact(i64::try_from(zone.wide_local(end) - zone.wide_local(start)).ok()))
})
.strict();
