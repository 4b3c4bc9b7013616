//! The present moment, and counts of units since 1970.

use headrace_plan::DataType::{Date, Decimal, Double, Int, Long, Null, Time, Timestamp, TimestampNtz};
use headrace_plan::{DataType, Error, Result};

use super::calendar::{MICROS_PER_MILLI, MICROS_PER_SECOND, split_day};
use super::exact;
use super::zone::Zone;
use crate::kernel::body;
use crate::types::sql_name;
use crate::{Call, Family, Function, Kernel, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("current_timestamp now", 0, 0, |call| now(&call, Timestamp)),
        Function::scalar("localtimestamp", 0, 0, |call| now(&call, TimestampNtz)),
        Function::scalar("current_date curdate", 0, 0, |call| now(&call, Date)).shown_as("current_date"),
        Function::scalar("current_time localtime", 0, 0, |call| now(&call, Time)).showing_defaults(&["6"]),
        Function::scalar("current_timezone", 0, 0, |call| Ok(Typed::string(&call.semantics.time_zone))),
        Function::scalar("timestamp_seconds", 1, 1, from_seconds),
        Function::scalar("timestamp_millis", 1, 1, |call| from_count(call, MICROS_PER_MILLI)),
        Function::scalar("timestamp_micros", 1, 1, |call| from_count(call, 1)),
        Function::scalar("unix_seconds", 1, 1, |call| to_count(call, MICROS_PER_SECOND)),
        Function::scalar("unix_millis", 1, 1, |call| to_count(call, MICROS_PER_MILLI)),
        Function::scalar("unix_micros", 1, 1, |call| to_count(call, 1)),
        Function::scalar("unix_date", 1, 1, |mut call| {
            expect(&mut call, &Date)?;
            call.run(&SAME_DAYS, Int)
        }),
        Function::simple("date_from_unix_date", &[Int], &Date, &SAME_DAYS),
    ],
    kernels: &[&FROM_COUNT, &FROM_FRACTION, &TO_COUNT, &SAME_DAYS],
};

/// The start of the job.
pub(super) fn now(call: &Call, data_type: DataType) -> Result<Typed> {
    use datafusion::common::ScalarValue;

    let instant = call.semantics.now;
    let local = Zone::parse(&call.semantics.time_zone)?.to_local(instant);
    let value = match data_type {
        Timestamp => ScalarValue::TimestampMicrosecond(Some(instant), Some("UTC".into())),
        TimestampNtz => ScalarValue::TimestampMicrosecond(Some(local), None),
        Date => ScalarValue::Date32(Some(split_day(local).0)),
        _ => ScalarValue::Time64Microsecond(Some(split_day(local).1)),
    };
    Ok(Typed::scalar(value, data_type))
}

/// These functions cast nothing but a NULL.
fn expect(call: &mut Call, wanted: &DataType) -> Result<()> {
    match call.type_of(0) {
        found if found == wanted || *found == Null || (found.is_integral() && *wanted == Long) => {
            call.force_arg(0, wanted)
        }
        _ => Err(call.wrong_type(0, &sql_name(wanted))),
    }
}

fn from_count(mut call: Call, unit: i64) -> Result<Typed> {
    expect(&mut call, &Long)?;
    call.run_with(&FROM_COUNT, &unit, Timestamp)
}

fn from_seconds(mut call: Call) -> Result<Typed> {
    match call.type_of(0) {
        Decimal(..) => {}
        seconds if seconds.is_floating() => call.force_arg(0, &Double)?,
        _ => return from_count(call, MICROS_PER_SECOND),
    }
    call.run(&FROM_FRACTION, Timestamp)
}

fn to_count(mut call: Call, unit: i64) -> Result<Typed> {
    if *call.type_of(0) != TimestampNtz {
        expect(&mut call, &Timestamp)?;
    }
    call.run_with(&TO_COUNT, &unit, Long)
}

static FROM_COUNT: Kernel = Kernel::prepared("timestamp_from_count", |setup| {
    let unit: i64 = setup.parameters()?;
    body(move |args| args.try_map1(|count: i64| exact(count.checked_mul(unit))))
})
.strict()
.raising();

static FROM_FRACTION: Kernel = Kernel::new("timestamp_seconds", |args| {
    let Decimal(_, scale) = *args.type_of(0) else {
        return args.try_map1(|seconds: f64| Ok(seconds.is_finite().then_some((seconds * 1e6) as i64)));
    };
    let (up, down) = (10i128.pow(6u8.saturating_sub(scale).into()), 10i128.pow(scale.saturating_sub(6).into()));
    args.try_map1(|unscaled: i128| {
        if unscaled % down != 0 {
            return Err(Error::failed(
                "`timestamp_seconds` takes at most six decimal places. Round its argument first.",
            ));
        }
        exact((unscaled / down).checked_mul(up).and_then(|micros| i64::try_from(micros).ok()))
    })
})
.raising();

pub(super) static TO_COUNT: Kernel = Kernel::prepared("timestamp_to_count", |setup| {
    let unit: i64 = setup.parameters()?;
    body(move |args| args.map1(|micros: i64| micros.div_euclid(unit)))
})
.strict();

static SAME_DAYS: Kernel = Kernel::new("unix_date", |args| args.map1(|days: i32| days)).strict();
