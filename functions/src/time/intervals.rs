//! Making intervals, and arithmetic on them.

use std::mem::discriminant;

use arrow::array::ArrayRef;
use arrow::datatypes::{IntervalMonthDayNano, i256};
use headrace_plan::DataType::{CalendarInterval, DayTimeInterval, Decimal, Double, Int, Long, Null, YearMonthInterval};
use headrace_plan::{DataType, Error, Result};
use serde::{Deserialize, Serialize};

use super::arithmetic::wrong_operands;
use super::calendar::{MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE};
use super::{cast_exactly, is_try, run_or_try};
use crate::kernel::{Input, Native, Output, body};
use crate::{Args, Call, Family, Function, Kernel, Typed};

const SECONDS: DataType = Decimal(18, 6);

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("make_interval", 0, 7, make_calendar)
            .showing_defaults(&["0", "0", "0", "0", "0", "0", "0.000000"]),
        Function::scalar("try_make_interval", 1, 7, make_calendar)
            .showing_defaults(&["0", "0", "0", "0", "0", "0.000000"]),
        Function::scalar("make_dt_interval", 0, 4, |mut call| {
            fill_with_zeros(&mut call, &[Int, Int, Int, SECONDS])?;
            call.run(&MAKE_DAY_TIME, DataType::DAY_TO_SECOND)
        })
        .showing_defaults(&["0", "0", "0", "0.000000"]),
        Function::scalar("make_ym_interval", 0, 2, |mut call| {
            fill_with_zeros(&mut call, &[Int, Int])?;
            call.run(&MAKE_YEAR_MONTH, DataType::YEAR_TO_MONTH)
        })
        .showing_defaults(&["0", "0"]),
    ],
    kernels: &[&MAKE_CALENDAR, &MAKE_DAY_TIME, &MAKE_YEAR_MONTH, &ARITHMETIC],
};

fn overflow() -> Error {
    Error::runtime("INTERVAL_ARITHMETIC_OVERFLOW", "The result is too large for an interval.")
}

fn fill_with_zeros(call: &mut Call, types: &[DataType]) -> Result<()> {
    call.args.resize(types.len(), Typed::int(0));
    cast_exactly(call, types)
}

fn make_calendar(mut call: Call) -> Result<Typed> {
    fill_with_zeros(&mut call, &[Int, Int, Int, Int, Int, Int, SECONDS])?;
    run_or_try(call, &MAKE_CALENDAR, CalendarInterval)
}

/// The sum of the arguments from `first` on, each times its weight.
fn weighted<'a>(args: &'a Args, first: usize, weights: &'a [i64]) -> Result<impl Fn(usize) -> i128> {
    let columns = (first..first + weights.len()).map(|index| args.column::<i32>(index)).collect::<Result<Vec<_>>>()?;
    Ok(move |row| {
        columns.iter().zip(weights).map(|(column, weight)| i128::from(column.value(row)) * i128::from(*weight)).sum()
    })
}

fn calendar(months: i128, days: i128, micros: i128) -> Result<Option<IntervalMonthDayNano>> {
    let (Ok(months), Ok(days), Ok(micros)) = (months.try_into(), days.try_into(), i64::try_from(micros)) else {
        return Ok(None);
    };
    let nanos = micros
        .checked_mul(1000)
        .ok_or_else(|| Error::unsupported("The time part of an interval must be under 292 years."))?;
    Ok(Some(IntervalMonthDayNano::new(months, days, nanos)))
}

fn or_overflow(interval: Option<IntervalMonthDayNano>, fails: bool) -> Result<Option<IntervalMonthDayNano>> {
    if interval.is_none() && fails { Err(overflow().with_class("ARITHMETIC_OVERFLOW")) } else { Ok(interval) }
}

static MAKE_CALENDAR: Kernel = Kernel::new("make_interval", |args| {
    let (months, days) = (weighted(args, 0, &[12, 1])?, weighted(args, 2, &[7, 1])?);
    let (micros, seconds) = (weighted(args, 4, &[MICROS_PER_HOUR, MICROS_PER_MINUTE])?, args.column::<i128>(6)?);
    args.map_rows(|row| or_overflow(calendar(months(row), days(row), micros(row) + seconds.value(row))?, args.ansi()))
})
.raising();

static MAKE_DAY_TIME: Kernel = Kernel::new("make_dt_interval", |args| {
    let (micros, seconds) =
        (weighted(args, 0, &[MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE])?, args.column::<i128>(3)?);
    args.map_rows(|row| i64::try_from(micros(row) + seconds.value(row)).map(Some).map_err(|_| overflow()))
})
.strict()
.raising();

static MAKE_YEAR_MONTH: Kernel = Kernel::new("make_ym_interval", |args| {
    let months = weighted(args, 0, &[12, 1])?;
    args.map_rows(|row| i32::try_from(months(row)).map(Some).map_err(|_| overflow()))
})
.strict()
.raising();

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// `div`, of two intervals.
    Quotient,
    Negate,
    Abs,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Operation {
    operator: Operator,
    is_try: bool,
}

fn run(call: Call, operator: Operator, result: DataType) -> Result<Typed> {
    let operation = Operation { operator, is_try: is_try(&call) };
    call.run_with(&ARITHMETIC, &operation, result)
}

/// Checks that both operands are intervals of one kind, and gives the type that spans their fields.
fn unify(call: &mut Call) -> Result<DataType> {
    for index in 0..2 {
        if *call.type_of(index) == Null {
            call.args[index] = Typed::null(call.type_of(1 - index).clone());
        }
    }
    match (call.type_of(0), call.type_of(1)) {
        (YearMonthInterval(a, b), YearMonthInterval(c, d)) => Ok(YearMonthInterval(*a.min(c), *b.max(d))),
        (DayTimeInterval(a, b), DayTimeInterval(c, d)) => Ok(DayTimeInterval(*a.min(c), *b.max(d))),
        (CalendarInterval, CalendarInterval) => Ok(CalendarInterval),
        _ => Err(wrong_operands(call)),
    }
}

pub(super) fn add(mut call: Call, is_subtraction: bool) -> Result<Typed> {
    let result = unify(&mut call)?;
    run(call, if is_subtraction { Operator::Subtract } else { Operator::Add }, result)
}

/// Every operator but `+` and `-`.
pub(super) fn scale(mut call: Call) -> Result<Typed> {
    let is_product = matches!(call.name, "*" | "try_multiply");
    if is_product && !call.type_of(0).is_interval() {
        call.args.swap(0, 1);
    }
    let interval = call.type_of(0).clone();
    match call.name {
        "div" if interval != CalendarInterval => unify(&mut call).and_then(|_| run(call, Operator::Quotient, Long)),
        _ if !interval.is_interval() => Err(wrong_operands(&call)),
        "negative" => run(call, Operator::Negate, interval),
        "abs" if interval != CalendarInterval => run(call, Operator::Abs, interval),
        "*" | "try_multiply" | "/" | "try_divide" => {
            call.cast_arg_to_number(1)?;
            match call.type_of(1) {
                factor if interval == CalendarInterval || factor.is_floating() => call.force_arg(1, &Double)?,
                Decimal(..) => {}
                _ => call.force_arg(1, &Long)?,
            }
            let widest = [DataType::YEAR_TO_MONTH, DataType::DAY_TO_SECOND];
            let result =
                widest.into_iter().find(|kind| discriminant(kind) == discriminant(&interval)).unwrap_or(interval);
            run(call, if is_product { Operator::Multiply } else { Operator::Divide }, result)
        }
        _ => Err(wrong_operands(&call)),
    }
}

static ARITHMETIC: Kernel = Kernel::prepared("interval_arithmetic", |setup| {
    let operation: Operation = setup.parameters()?;
    body(move |args| match args.type_of(0) {
        YearMonthInterval(..) => operation.on_counts::<i32>(args),
        DayTimeInterval(..) => operation.on_counts::<i64>(args),
        _ => operation.on_calendar(args),
    })
})
.raising();

impl Operation {
    /// For the intervals that are one count of months or microseconds.
    fn on_counts<'a, T: Native + Input<'a> + Output + Into<i128> + TryFrom<i128>>(
        self,
        args: &'a Args,
    ) -> Result<ArrayRef> {
        let narrow =
            |value: Option<i128>| self.or_null(value.and_then(|value| T::try_from(value).ok()).ok_or_else(overflow));
        match (self.operator, args.setup.arguments.get(1)) {
            (Operator::Negate, _) => args.try_map1(|a: T| narrow(Some(-a.into()))),
            (Operator::Abs, _) => args.try_map1(|a: T| narrow(Some(a.into().abs()))),
            (Operator::Add, _) => args.try_map2(|a: T, b: T| narrow(Some(a.into() + b.into()))),
            (Operator::Subtract, _) => args.try_map2(|a: T, b: T| narrow(Some(a.into() - b.into()))),
            (Operator::Quotient, _) => args.try_map2(|a: T, b: T| match a.into().checked_div(b.into()) {
                None if args.ansi() => Err(divided_by_zero().with_class("DIVIDE_BY_ZERO")),
                quotient => Ok(quotient.map(|quotient| quotient as i64)),
            }),
            (_, Some(Double)) => args.try_map2(|a: T, b: f64| match self.operator {
                Operator::Divide if b == 0.0 => self.or_null(Err(divided_by_zero())),
                _ => narrow(
                    Some(self.scaled(a.into() as f64, b).round())
                        .filter(|value| value.is_finite())
                        .map(|value| value as i128),
                ),
            }),
            (_, factor_type) => {
                let by_fraction = |a: T, numerator: i128, denominator: i128| match self.operator {
                    Operator::Divide if numerator == 0 => self.or_null(Err(divided_by_zero())),
                    Operator::Divide => narrow(times_fraction(a.into(), denominator, numerator)),
                    _ => narrow(times_fraction(a.into(), numerator, denominator)),
                };
                match factor_type {
                    Some(Decimal(_, scale)) => {
                        args.try_map2(|a: T, b: i128| by_fraction(a, b, 10i128.pow((*scale).into())))
                    }
                    _ => args.try_map2(|a: T, b: i64| by_fraction(a, b.into(), 1)),
                }
            }
        }
    }

    fn on_calendar(self, args: &Args) -> Result<ArrayRef> {
        type Interval = IntervalMonthDayNano;
        let parts = |interval: Interval| {
            [interval.months.into(), interval.days.into(), i128::from(interval.nanoseconds / 1000)]
        };
        let join = |[months, days, micros]: [i128; 3]| or_overflow(calendar(months, days, micros)?, !self.is_try);
        match self.operator {
            Operator::Negate => args.try_map1(|a: Interval| join(parts(a).map(|part| -part))),
            Operator::Add | Operator::Subtract => args.try_map2(|a: Interval, b: Interval| {
                let sign = if self.operator == Operator::Add { 1 } else { -1 };
                join(std::array::from_fn(|index| parts(a)[index] + sign * parts(b)[index]))
            }),
            _ => args.try_map2(|a: Interval, b: f64| {
                if self.operator == Operator::Divide && b == 0.0 {
                    return if args.ansi() { self.or_null(Err(divided_by_zero())) } else { Ok(None) };
                }
                // A fraction of a month is lost, and one of a day becomes time.
                let [months, days, micros] = parts(a).map(|part| self.scaled(part as f64, b));
                join(
                    [months, days, (micros + MICROS_PER_DAY as f64 * days.fract() + 0.5).floor()]
                        .map(|part| part as i128),
                )
            }),
        }
    }

    fn scaled(self, value: f64, factor: f64) -> f64 {
        if self.operator == Operator::Divide { value / factor } else { value * factor }
    }

    fn or_null<T>(self, result: Result<T>) -> Result<Option<T>> {
        if self.is_try { Ok(result.ok()) } else { result.map(Some) }
    }
}

fn divided_by_zero() -> Error {
    Error::runtime("INTERVAL_DIVIDED_BY_ZERO", "An interval was divided by zero. Use `try_divide` to get NULL instead.")
}

/// Rounds halves away from zero.
#[inline]
fn times_fraction(value: i128, numerator: i128, denominator: i128) -> Option<i128> {
    if denominator == 1 {
        return value.checked_mul(numerator);
    }
    let (product, denominator) = (i256::from_i128(value) * i256::from_i128(numerator), i256::from_i128(denominator));
    let twice = (product + product) / denominator;
    (twice - twice / i256::from_i128(2)).to_i128()
}
