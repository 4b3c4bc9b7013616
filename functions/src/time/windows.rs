//! Buckets of time: `time_bucket`, and `window(time, duration, slide, start)`.

use std::sync::Arc;

use arrow::array::{ListArray, StructArray};
use arrow::buffer::OffsetBuffer;
use datafusion::common::ScalarValue;
use headrace_plan::{DataType, Error, Result, StructField};

use super::arithmetic::shift;
use super::calendar::{MICROS_PER_DAY, join_day};
use super::{TIMESTAMPS, exact, zone_for};
use crate::cast::parse::parse_calendar_interval;
use crate::errors::{OrError, mismatch};
use crate::kernel::{body, primitive_array};
use crate::types::{item_field, sql_name, struct_fields, to_arrow};
use crate::{Call, Family, Function, Kernel, Typed, field};

/// The most windows that one row may fall in.
const MAX_OVERLAP: i64 = 50_000;

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("time_bucket", 2, 3, time_bucket).named(|naming| {
            let epoch = format!("{} '1970-01-01 00:00:00'", naming.types.get(1).map(sql_name).unwrap_or_default());
            format!("time_bucket({}, {}, {})", naming.arg(0), naming.arg(1), naming.arg_or(2, &epoch))
        }),
        Function::scalar("window_time", 1, 1, |mut call| {
            let last_moment = Typed::scalar(ScalarValue::DurationMicrosecond(Some(1)), DataType::DAY_TO_SECOND);
            call.semantics.call("-", vec![field(call.take(0), "end", call.semantics)?, last_moment])
        }),
    ],
    kernels: &[&BUCKET, &WINDOWS],
};

fn time_bucket(mut call: Call) -> Result<Typed> {
    let size = match call.fold_arg(0)?.as_literal() {
        Some(ScalarValue::IntervalYearMonth(months)) => months.map(|months| (months, 0)),
        Some(ScalarValue::DurationMicrosecond(micros)) => micros.map(|micros| (0, micros)),
        _ => return Err(call.wrong_type(0, "an interval")),
    };
    call.args.remove(0);
    if !call.type_of(0).is_timestamp() {
        return Err(call.wrong_type(0, "a timestamp"));
    }
    let result = call.type_of(0).clone();
    call.default_arg(1, call.semantics.cast(Typed::string("1970-01-01"), &result)?);
    if call.fold_arg(1)?.data_type != result {
        return Err(call.differing_types());
    }
    match size {
        None => Ok(Typed::null(result)),
        Some(size @ ((1.., _) | (_, 1..))) => call.run_with(&BUCKET, &size, result),
        Some(_) => Err(mismatch("VALUE_OUT_OF_RANGE", "The size of a bucket must be positive.")),
    }
}

static BUCKET: Kernel = Kernel::prepared("time_bucket", |setup| {
    const AVERAGE_MONTH: i64 = MICROS_PER_DAY * 146_097 / 4800;
    let (months, micros): (i32, i64) = setup.parameters()?;
    body(move |args| {
        let zone = zone_for(args.type_of(0), args)?;
        let bucket = |time: i64, origin: i64| {
            // Months and whole days follow the wall clock, so a guess from the usual length may be one off.
            let guess = time.checked_sub(origin)?.div_euclid(AVERAGE_MONTH.saturating_mul(months.into()).max(micros));
            let start = |index: i64| {
                let days = index.checked_mul(micros / MICROS_PER_DAY)?.try_into().ok()?;
                shift(
                    origin,
                    index.checked_mul(months.into())?.try_into().ok()?,
                    days,
                    index.checked_mul(micros % MICROS_PER_DAY)?,
                    zone,
                )
            };
            (guess - 2..=guess.saturating_add(1)).rev().filter_map(start).find(|start| *start <= time)
        };
        args.try_map2(|time, origin| exact(bucket(time, origin)))
    })
})
.strict();

/// The length of a constant duration such as `'10 minutes'`.
pub fn interval_micros(duration: &Typed) -> Result<i64> {
    let parsed = match duration.constant()? {
        Some(ScalarValue::Utf8View(Some(text))) => parse_calendar_interval(&text),
        Some(ScalarValue::IntervalMonthDayNano(interval)) => interval,
        Some(ScalarValue::DurationMicrosecond(Some(micros))) => return Ok(micros),
        _ => None,
    };
    let micros = parsed
        .filter(|parsed| parsed.months == 0)
        .and_then(|parsed| join_day(parsed.days.into(), parsed.nanoseconds / 1000));
    duration.constant_integer().or(micros).ok_or_else(|| {
        Error::analysis(
            "CANNOT_PARSE_INTERVAL",
            "A window's duration must be a constant without months, such as '10 minutes'.",
        )
    })
}

fn bounds(time: &DataType) -> Vec<StructField> {
    ["start", "end"].map(|name| StructField { name: name.to_owned(), data_type: time.clone() }).into()
}

/// Takes the arguments of `window`, and gives the `ARRAY<STRUCT<start, end>>` of the windows that
/// hold each row. It is empty for a NULL time.
pub fn time_windows(mut call: Call) -> Result<Typed> {
    if !(2..=4).contains(&call.args.len()) {
        return Err(call.wrong_count("2 to 4"));
    }
    let lengths = call.args.drain(1..).map(|length| interval_micros(&length)).collect::<Result<Vec<_>>>()?;
    let (duration, slide, start) = (lengths[0], *lengths.get(1).unwrap_or(&lengths[0]), *lengths.get(2).unwrap_or(&0));
    if slide <= 0 || slide > duration || start.saturating_abs() >= slide {
        let message = "A window's slide must be positive, at most its duration, and longer than its start time.";
        return Err(mismatch("PARAMETER_CONSTRAINT_VIOLATION", message));
    }
    if duration / slide > MAX_OVERLAP {
        return Err(Error::unsupported(format!(
            "A row may fall in at most {MAX_OVERLAP} windows. Use a longer slide."
        )));
    }
    call.cast_arg_to_any(0, TIMESTAMPS)?;
    let result = DataType::array(DataType::Struct(bounds(call.type_of(0))));
    call.run_with(&WINDOWS, &(duration, slide, start), result)
}

static WINDOWS: Kernel = Kernel::prepared("time_windows", |setup| {
    let (duration, slide, offset): (i64, i64, i64) = setup.parameters()?;
    body(move |args| {
        let (times, mut starts) = (args.column::<i64>(0)?, Vec::new());
        let offsets = OffsetBuffer::from_lengths((0..args.rows()).map(|row| {
            let Some(time) = times.get(row) else { return 0 };
            let before = starts.len();
            let elapsed = (time.wrapping_sub(offset).rem_euclid(slide)..duration).step_by(slide as usize);
            starts.extend(elapsed.map(|elapsed| time.wrapping_sub(elapsed)));
            starts.len() - before
        }));
        let ends: Vec<i64> = starts.iter().map(|start| start.wrapping_add(duration)).collect();
        let time_type = to_arrow(args.type_of(0));
        let columns = vec![primitive_array(starts, None, &time_type)?, primitive_array(ends, None, &time_type)?];
        let windows = StructArray::try_new(struct_fields(&bounds(args.type_of(0))), columns, None).or_error()?;
        let item = item_field(arrow::datatypes::DataType::Struct(windows.fields().clone()));
        Ok(Arc::new(ListArray::try_new(item, offsets, Arc::new(windows), None).or_error()?))
    })
});
