//! Writing and reading dates and times by patterns.

use headrace_plan::DataType::{Date, Long, Time, Timestamp, TimestampNtz};
use headrace_plan::{DataType, Error, Result};

use super::calendar::MICROS_PER_SECOND;
use super::epoch::now;
use super::pattern::{Formatter, Parser};
use super::{is_try, run_or_try, zone_for};
use crate::cast::{CastMode, cast};
use crate::text::prepared::Prepared;
use crate::{Call, Family, Function, Kernel, Typed};

const STRING: DataType = DataType::String;
const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";
const READABLE: &[DataType] = &[STRING, Date, Timestamp, TimestampNtz];

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("date_format", 2, 2, |mut call| {
            call.cast_arg_to_any(0, &[Timestamp, Time])?;
            call.cast_arg(1, &STRING)?;
            call.run(&FORMAT, STRING)
        }),
        Function::scalar("from_unixtime", 1, 2, |mut call| {
            call.default_arg(1, Typed::string(DEFAULT_PATTERN));
            call.cast_args(&[Long, STRING])?;
            call.run(&FORMAT, STRING)
        })
        .showing_defaults(&[DEFAULT_PATTERN]),
        Function::scalar("to_date try_to_date", 1, 2, |call| convert(call, Date)),
        Function::scalar("to_timestamp try_to_timestamp to_timestamp_ltz", 1, 2, |call| convert(call, Timestamp)),
        Function::scalar("to_timestamp_ntz", 1, 2, |call| convert(call, TimestampNtz)),
        Function::scalar("to_time try_to_time", 1, 2, to_time),
        Function::scalar("unix_timestamp", 0, 2, unix_timestamp)
            .showing_defaults(&["current_timestamp()", DEFAULT_PATTERN]),
        Function::scalar("to_unix_timestamp", 1, 2, unix_timestamp).showing_defaults(&[DEFAULT_PATTERN]),
    ],
    kernels: &[&FORMAT, &PARSE, &PARSE_TIME, &RELABEL],
};

/// The first argument is a timestamp, a time, or a count of seconds.
static FORMAT: Kernel = Kernel::new("date_format", |args| {
    let (data_type, unit) =
        if *args.type_of(0) == Long { (&Timestamp, MICROS_PER_SECOND) } else { (args.type_of(0), 1) };
    let (values, zone) = (args.column::<i64>(0)?, zone_for(data_type, args)?);
    let mut formatters = Prepared::new(args, 1, |pattern| Formatter::new(pattern, data_type, zone))?;
    args.write_strings(|row, out| {
        formatters.get(row)?.write(values.value(row).wrapping_mul(unit), out);
        Ok(true)
    })
})
.strict();

fn convert(mut call: Call, to: DataType) -> Result<Typed> {
    if !(to == Timestamp && call.args.len() == 1 && call.type_of(0).is_numeric()) {
        call.cast_arg_to_any(0, READABLE)?;
    }
    let semantics = call.semantics;
    let mode = if is_try(&call) { CastMode::Legacy } else { semantics.cast_mode() };
    if call.args.len() == 1 {
        return cast(call.take(0), &to, mode, semantics);
    }
    call.cast_arg(1, &STRING)?;
    if *call.type_of(0) == STRING {
        return run_or_try(call, &PARSE, to);
    }
    // Spark ignores the pattern, and keeps the number of microseconds whatever the zone.
    if *call.type_of(0) == Date {
        call.force_arg(0, &Timestamp)?;
    }
    call.args.truncate(1);
    cast(call.run(&RELABEL, if to == Date { Timestamp } else { to.clone() })?, &to, mode, semantics)
}

fn unix_timestamp(mut call: Call) -> Result<Typed> {
    call.default_arg(0, now(&call, Timestamp)?);
    call.default_arg(1, Typed::string(DEFAULT_PATTERN));
    if !READABLE.contains(call.type_of(0)) && *call.type_of(0) != DataType::Null {
        return Err(call.wrong_type(0, "a string, a date or a timestamp"));
    }
    call.cast_arg_to_any(0, READABLE)?;
    call.expect_arg(1, &STRING)?;
    match call.type_of(0) {
        DataType::String => return call.run(&PARSE, Long),
        Date => call.force_arg(0, &Timestamp)?,
        _ => {}
    }
    call.args.truncate(1);
    call.run(&RELABEL, Long)
}

/// Makes a timestamp one of the other kind, or whole seconds.
static RELABEL: Kernel = Kernel::new("unix_timestamp", |args| match args.setup.result {
    Long => args.map1(|micros: i64| micros / MICROS_PER_SECOND),
    _ => args.map1(|micros: i64| micros),
})
.strict();

static PARSE: Kernel = Kernel::new("parse_timestamp", |args| {
    let (texts, patterns) = (args.column::<&str>(0)?, args.column::<&str>(1)?);
    let (mut parsers, zone) = (Prepared::new(args, 1, Parser::new)?, zone_for(&Timestamp, args)?);
    let result = &args.setup.result;
    let mut parse = |row: usize| {
        let (parser, text) = (parsers.get(row)?, texts.value(row));
        match if *result == TimestampNtz { parser.timestamp_ntz(text, true) } else { parser.timestamp(text, zone) } {
            None if parser.fits(text) => Err(super::overflow()),
            None if args.ansi() => {
                let message = format!(
                    "`{text}` is not a date or timestamp of the pattern `{}`. Use `try_to_timestamp` to get NULL instead.",
                    patterns.value(row)
                );
                Err(Error::runtime("CANNOT_PARSE_TIMESTAMP", message))
            }
            parsed => Ok(parsed),
        }
    };
    match result {
        Date => args.map_rows(|row| Ok(parse(row)?.map(|instant| zone.date_of(instant)))),
        Long => args.map_rows(|row| Ok(parse(row)?.map(|instant| instant / MICROS_PER_SECOND))),
        _ => args.map_rows(parse),
    }
}).raising();

fn to_time(mut call: Call) -> Result<Typed> {
    call.cast_args(&[STRING])?;
    let semantics = call.semantics.spark(!is_try(&call));
    PARSE_TIME.call(call.args, Time, &semantics)
}

static PARSE_TIME: Kernel = Kernel::new("to_time", |args| {
    let texts = args.column::<&str>(0)?;
    let mut parsers = (args.count() > 1).then(|| Prepared::new(args, 1, Parser::new)).transpose()?;
    args.map_rows(|row| {
        let text = texts.value(row);
        let time = match &mut parsers {
            Some(parsers) => parsers.get(row)?.time(text),
            None => crate::cast::parse::parse_time(text),
        };
        if time.is_none() && args.ansi() {
            return Err(Error::runtime(
                "CANNOT_PARSE_TIME",
                format!("`{text}` is not a time. Use `try_to_time` to get NULL instead."),
            ));
        }
        Ok(time)
    })
})
.raising();
