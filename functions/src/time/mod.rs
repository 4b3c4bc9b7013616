//! Dates, times, timestamps and intervals.
//!
//! [`calendar`], [`zone`] and [`pattern`] work on plain numbers and serve casts and file formats too.
//! The other modules are families of SQL functions.

pub(crate) mod arithmetic;
pub mod calendar;
mod epoch;
mod fields;
pub mod formats;
mod intervals;
mod make;
pub mod pattern;
mod text;
mod time_of_day;
mod units;
mod windows;
pub mod zone;

pub use arithmetic::{arithmetic, arithmetic_name};
use headrace_plan::{DataType, Error, Result};
pub use windows::{interval_micros, time_windows};

use self::zone::Zone;
use crate::{Args, Call, Family};

pub static FAMILIES: &[&Family] = &[
    &arithmetic::FAMILY,
    &epoch::FAMILY,
    &fields::FAMILY,
    &intervals::FAMILY,
    &make::FAMILY,
    &text::FAMILY,
    &time_of_day::FAMILY,
    &units::FAMILY,
    &windows::FAMILY,
];

/// Spark's `AnyTimestampType`.
const TIMESTAMPS: &[DataType] = &[DataType::Timestamp, DataType::TimestampNtz];

/// The zone whose wall clock a value of this type follows.
fn zone_for(data_type: &DataType, args: &Args) -> Result<Zone> {
    if *data_type == DataType::Timestamp { Zone::parse(&args.setup.time_zone) } else { Ok(Zone::UTC) }
}

/// Casts implicitly, and gives a number of seconds exactly the precision and scale of its type.
fn cast_exactly(call: &mut Call, types: &[DataType]) -> Result<()> {
    call.cast_args(types)?;
    types.iter().enumerate().try_for_each(|(index, to)| call.force_arg(index, to))
}

/// Whether a `try_` form was called.
fn is_try(call: &Call) -> bool {
    call.name.starts_with("try_")
}

/// The call's own rules for a `try_` form, under which a failure is NULL.
fn run_or_try(call: Call, kernel: &'static crate::Kernel, result: DataType) -> Result<crate::Typed> {
    if is_try(&call) { kernel.call(call.args, result, &call.semantics.spark(false)) } else { call.run(kernel, result) }
}

fn overflow() -> Error {
    Error::runtime("DATETIME_OVERFLOW", "The result is beyond the range of dates and timestamps.")
}

/// Spark has another class for a number of days that is too large.
fn date_overflow() -> Error {
    overflow().with_class("ARITHMETIC_OVERFLOW")
}

/// The result of an operation that fails on overflow in either mode.
#[inline]
fn exact<T>(value: Option<T>) -> Result<Option<T>> {
    value.map(Some).ok_or_else(overflow)
}
