//! Arrays of evenly spaced numbers, dates or timestamps.

use arrow::array::ArrayRef;
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType as ArrowType, IntervalMonthDayNano};
use headrace_plan::{DataType, Error, Result};

use super::arrays::unify;
use super::lists::{check_length, list_array};
use crate::errors::{OrError, mismatch};
use crate::kernel::{body, primitive_array};
use crate::time::calendar::{Civil, MICROS_PER_DAY, join_day, split_day};
use crate::time::zone::Zone;
use crate::types::to_arrow;
use crate::{Args, Call, Family, Function, Kernel, Typed};

pub(super) static FAMILY: Family =
    Family { functions: &[Function::scalar("sequence", 2, 3, sequence)], kernels: &[&INTEGERS, &INSTANTS] };

fn sequence(mut call: Call) -> Result<Typed> {
    let count = call.args.len();
    let has_interval = count == 3 && call.type_of(2).is_interval();
    let element = unify(&mut call, 0..count - usize::from(has_interval))?;
    if element.is_integral() && !has_interval {
        (0..count).try_for_each(|index| call.force_arg(index, &DataType::Long))?;
        return call.run(&INTEGERS, DataType::array(element));
    }
    if (element == DataType::Date || element.is_timestamp()) && (has_interval || count == 2) {
        return call.run(&INSTANTS, DataType::array(element));
    }
    let message = "`sequence` takes integers, or two dates or timestamps with an interval as the step.";
    Err(mismatch("SEQUENCE_WRONG_INPUT_TYPES", message))
}

/// Lists of what `fill` appends for each row, NULL where an argument is. The values are of any type that fits `i64`.
pub(crate) fn fill_lists(args: &Args, mut fill: impl FnMut(usize, &mut Vec<i64>) -> Result<()>) -> Result<ArrayRef> {
    let (mut values, mut offsets, nulls) = (Vec::new(), vec![0], args.nulls());
    for row in 0..args.rows() {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            fill(row, &mut values)?;
        }
        offsets.push(values.len() as i32);
    }
    let DataType::Array(element) = &args.setup.result else { return Err(Error::internal("a sequence is an array.")) };
    let values =
        arrow::compute::cast(&primitive_array(values, None, &ArrowType::Int64)?, &to_arrow(element)).or_error()?;
    list_array(OffsetBuffer::new(offsets.into()), values, nulls)
}

/// Appends `count` numbers.
pub(crate) fn count_from(start: i64, step: i64, count: i128, out: &mut Vec<i64>) -> Result<()> {
    check_length(usize::try_from(count).unwrap_or(usize::MAX).saturating_add(out.len()))?;
    out.extend((0..count as i64).map(|index| start.wrapping_add(index.wrapping_mul(step))));
    Ok(())
}

fn check_direction(start: i64, stop: i64, step: i128) -> Result<()> {
    if start == stop || step.signum() == (i128::from(stop) - i128::from(start)).signum() {
        return Ok(());
    }
    Err(Error::failed(
        "Illegal sequence boundaries: the step of a `sequence` must lead from its start toward its stop.",
    ))
}

static INTEGERS: Kernel = Kernel::new("sequence", |args| {
    let (starts, stops) = (args.column::<i64>(0)?, args.column::<i64>(1)?);
    let steps = (args.count() == 3).then(|| args.column::<i64>(2)).transpose()?;
    fill_lists(args, |row, out| {
        let (start, stop) = (starts.value(row), stops.value(row));
        let step = steps.map_or(if start <= stop { 1 } else { -1 }, |steps| steps.value(row));
        check_direction(start, stop, step.into())?;
        count_from(start, step, (i128::from(stop) - i128::from(start)).checked_div(step.into()).unwrap_or(0) + 1, out)
    })
})
.strict()
.raising();

/// Months and days move the wall clock, and microseconds the instant.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub months: i64,
    pub days: i64,
    pub micros: i64,
}

impl From<IntervalMonthDayNano> for Step {
    fn from(interval: IntervalMonthDayNano) -> Self {
        Self { months: interval.months.into(), days: interval.days.into(), micros: interval.nanoseconds / 1000 }
    }
}

impl Step {
    /// Its length if a month has `month_days` days.
    pub fn length(self, month_days: i64) -> i128 {
        i128::from(self.months * month_days + self.days) * i128::from(MICROS_PER_DAY) + i128::from(self.micros)
    }

    /// The instant `times` steps after `start`; `None` on overflow.
    pub fn advance(self, start: i64, times: i64, zone: Zone) -> Option<i64> {
        let shift = |local| {
            let (day, time) = split_day(local);
            let months = i32::try_from(self.months.checked_mul(times)?).ok()?;
            let day = if months == 0 { day.into() } else { Civil::from_days(day).plus_months(months).to_days() };
            join_day(day.checked_add(self.days.checked_mul(times)?)?, time)
        };
        let moved = if self.months == 0 && self.days == 0 { start } else { zone.adjust(start, shift)? };
        moved.checked_add(self.micros.checked_mul(times)?)
    }
}

/// Reads the step of each row, whatever its kind of interval.
fn steps<'a>(args: &'a Args) -> Result<Box<dyn Fn(usize, bool) -> Step + 'a>> {
    Ok(match args.setup.arguments.get(2) {
        None => Box::new(|_, ascends| Step { months: 0, days: if ascends { 1 } else { -1 }, micros: 0 }),
        Some(DataType::YearMonthInterval(..)) => {
            let months = args.column::<i32>(2)?;
            Box::new(move |row, _| Step { months: months.value(row).into(), days: 0, micros: 0 })
        }
        Some(DataType::DayTimeInterval(..)) => {
            let micros = args.column::<i64>(2)?;
            Box::new(move |row, _| Step {
                months: 0,
                days: micros.value(row) / MICROS_PER_DAY,
                micros: micros.value(row) % MICROS_PER_DAY,
            })
        }
        Some(_) => {
            let intervals = args.column::<IntervalMonthDayNano>(2)?;
            Box::new(move |row, _| intervals.value(row).into())
        }
    })
}

static INSTANTS: Kernel = Kernel::prepared("sequence_of_instants", |setup| {
    let zone = if setup.arguments[0] == DataType::Timestamp { Zone::parse(&setup.time_zone)? } else { Zone::UTC };
    let is_date = setup.arguments[0] == DataType::Date;
    body(move |args| {
        let bound = |index| -> Result<Box<dyn Fn(usize) -> i64>> {
            if !is_date {
                return args.column::<i64>(index).map(|instants| Box::new(move |row| instants.value(row)) as _);
            }
            args.column::<i32>(index)
                .map(|days| Box::new(move |row| MICROS_PER_DAY.saturating_mul(days.value(row).into())) as _)
        };
        let (starts, stops, steps) = (bound(0)?, bound(1)?, steps(args)?);
        fill_lists(args, |row, out| {
            let (start, stop) = (starts(row), stops(row));
            let step = steps(row, start <= stop);
            if is_date && step.months == 0 && step.days == 0 {
                return Err(Error::failed("The step of a `sequence` of dates must be at least a day."));
            }
            let length = step.length(28);
            check_direction(start, stop, length)?;
            // A day may be shorter than 24 hours, so two more might fit.
            let most = (i128::from(stop) - i128::from(start)).checked_div(length).map_or(1, |steps| steps + 3);
            check_length(usize::try_from(most).unwrap_or(usize::MAX).saturating_add(out.len()))?;
            let instants = (0..most as i64).map_while(|times| step.advance(start, times, zone));
            let instants = instants.take_while(|instant| if length > 0 { *instant <= stop } else { *instant >= stop });
            out.extend(instants.map(|instant| if is_date { split_day(instant).0.into() } else { instant }));
            Ok(())
        })
    })
})
.strict()
.raising();
