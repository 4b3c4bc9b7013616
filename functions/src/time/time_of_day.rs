//! Functions of the type `TIME`.

use headrace_plan::DataType::{Decimal, Double, Int, Long, Time};
use headrace_plan::{DataType, Error, Result};

use super::calendar::{MICROS_PER_DAY, MICROS_PER_MILLI, MICROS_PER_SECOND};
use super::cast_exactly;
use super::epoch::TO_COUNT;
use super::make::{SECONDS, out_of_bounds, time_of_day};
use super::units::Unit;
use crate::kernel::body;
use crate::text::prepared::Prepared;
use crate::{Call, Family, Function, Kernel, Typed};

const STRING: DataType = DataType::String;

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("make_time", 3, 3, |mut call| {
            cast_exactly(&mut call, &[Int, Int, SECONDS])?;
            call.run(&MAKE, Time)
        }),
        Function::simple("time_trunc", &[STRING, Time], &Time, &TRUNCATE),
        Function::simple("time_diff", &[STRING, Time, Time], &Long, &DIFFERENCE),
        Function::scalar("time_from_seconds", 1, 1, |call| from_count(call, MICROS_PER_SECOND)),
        Function::scalar("time_from_millis", 1, 1, |call| from_count(call, MICROS_PER_MILLI)),
        Function::scalar("time_from_micros", 1, 1, |call| from_count(call, 1)),
        Function::simple("time_to_seconds", &[Time], &Decimal(14, 6), &TO_SECONDS),
        Function::scalar("time_to_millis", 1, 1, |call| to_count(call, MICROS_PER_MILLI)),
        Function::scalar("time_to_micros", 1, 1, |call| to_count(call, 1)),
    ],
    kernels: &[&MAKE, &TRUNCATE, &DIFFERENCE, &FROM_COUNT, &TO_SECONDS],
};

static MAKE: Kernel = Kernel::new("make_time", |args| {
    args.try_map3(|hour, minute, micros: i128| time_of_day(hour, minute, micros as i64).map(Some))
})
.strict()
.raising();

fn unit_size(name: &str) -> Result<i64> {
    let Some(Unit::Micros(size)) = Unit::named(name) else {
        let message = format!("`{name}` is not HOUR, MINUTE, SECOND, MILLISECOND or MICROSECOND.");
        return Err(Error::runtime("INVALID_PARAMETER_VALUE", message));
    };
    Ok(size)
}

static TRUNCATE: Kernel = Kernel::new("time_trunc", |args| {
    let (mut sizes, times) = (Prepared::new(args, 0, unit_size)?, args.column::<i64>(1)?);
    args.map_rows(|row| Ok(Some(times.value(row) - times.value(row) % *sizes.get(row)?)))
})
.strict();

static DIFFERENCE: Kernel = Kernel::new("time_diff", |args| {
    let (mut sizes, starts, ends) =
        (Prepared::new(args, 0, unit_size)?, args.column::<i64>(1)?, args.column::<i64>(2)?);
    args.map_rows(|row| Ok(Some((ends.value(row) - starts.value(row)) / *sizes.get(row)?)))
})
.strict();

fn from_count(mut call: Call, unit: i64) -> Result<Typed> {
    let takes_fraction = unit == MICROS_PER_SECOND;
    match call.type_of(0) {
        Decimal(..) if takes_fraction => {}
        count => call.cast_arg(0, if takes_fraction && !count.is_integral() { &Double } else { &Long })?,
    }
    call.run_with(&FROM_COUNT, &unit, Time)
}

static FROM_COUNT: Kernel = Kernel::prepared("time_from_count", |setup| {
    let unit = i128::from(setup.parameters::<i64>()?);
    let time = |micros: Option<i128>| {
        let within_day = micros.filter(|micros| (0..MICROS_PER_DAY.into()).contains(micros));
        within_day.map(|micros| Some(micros as i64)).ok_or_else(|| out_of_bounds("time so far from midnight"))
    };
    body(move |args| match *args.type_of(0) {
        Decimal(_, scale) => {
            args.try_map1(|count: i128| time(count.checked_mul(unit).map(|micros| micros / 10i128.pow(scale.into()))))
        }
        Double => args.try_map1(|count: f64| time(count.is_finite().then_some((count * unit as f64) as i128))),
        _ => args.try_map1(|count: i64| time(Some(i128::from(count) * unit))),
    })
})
.strict()
.raising();

fn to_count(mut call: Call, unit: i64) -> Result<Typed> {
    call.cast_arg(0, &Time)?;
    call.run_with(&TO_COUNT, &unit, Long)
}

static TO_SECONDS: Kernel = Kernel::new("time_to_seconds", |args| args.map1(|micros: i64| i128::from(micros))).strict();
