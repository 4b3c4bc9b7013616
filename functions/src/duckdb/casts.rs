//! Casts. DuckDB rounds where Spark truncates, has its own text for values, and casts structs by name.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, new_null_array};
use arrow::datatypes::IntervalMonthDayNano;
use headrace_plan::DataType::{self, *};
use headrace_plan::{Error, Result, StructField};
use headrace_sql::duckdb_type_name;

use super::coercion::{as_decimal, is_unnamed};
use super::print::printer;
use super::read;
use crate::access::struct_column;
use crate::cast::{cast_array, parse, print_all};
use crate::collections::lists::Lists;
use crate::decimal::{POWERS_OF_TEN, Rounding, shift, within};
use crate::errors::{OrError, mismatch};
use crate::kernel::{Input, Output, body};
use crate::time::calendar::{MICROS_PER_DAY, split_day};
use crate::time::zone::Zone;
use crate::types::{struct_fields, to_arrow};
use crate::{CastMode, Family, Function, Kernel, Semantics, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("date", 1, 1, |mut call| call.semantics.cast(call.take(0), &Date)),
        Function::scalar("typeof", 1, 1, |call| Ok(Typed::string(duckdb_type_name(call.type_of(0))))),
    ],
    kernels: &[&CAST],
};

/// A cast in DuckDB's dialect, or `None` where it is Spark's.
pub fn cast(value: &Typed, to: &DataType, mode: CastMode, semantics: &Semantics) -> Result<Option<Typed>> {
    if is_as_in_spark(&value.data_type, to) {
        return Ok(None);
    }
    check(&value.data_type, to)?;
    let cast = CAST.call_with(&mode, vec![value.clone()], to.clone(), semantics)?;
    Ok(Some(if value.as_literal().is_some() { cast.folded() } else { cast }))
}

fn is_as_in_spark(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (Null, _) | (Boolean | Byte | Short | Int | Long | HugeInt | Date | Time | TimestampNtz, String) => true,
        (Date | Timestamp | TimestampNtz, Date | Timestamp | TimestampNtz) => true,
        (Float | Double, Decimal(..)) => false,
        (Float | Double | Decimal(..), integer) if integer.is_integral() => false,
        _ => from == to || (from.is_numeric() || *from == Boolean) && (to.is_numeric() || *to == Boolean),
    }
}

fn check(from: &DataType, to: &DataType) -> Result<()> {
    let names = || format!("{} to {}", duckdb_type_name(from), duckdb_type_name(to));
    match (from, to) {
        _ if is_as_in_spark(from, to) || from.is_numeric() && to.is_numeric() => Ok(()),
        (String, Array(_) | Map(..) | Struct(_)) => {
            Err(Error::unsupported(format!("Headrace does not cast {}.", names())))
        }
        (String, _)
        | (_, String)
        | (TimestampNtz, Time)
        | (YearMonthInterval(..) | DayTimeInterval(..), CalendarInterval) => Ok(()),
        (Array(from), Array(to)) => check(from, to),
        (Map(from_key, from), Map(to_key, to)) => check(from_key, to_key).and(check(from, to)),
        (Struct(from), Struct(to)) if sources(from, to).any(|source| source.is_some()) => {
            let pairs = sources(from, to).zip(to);
            pairs
                .filter_map(|(source, to)| Some((&from[source?], to)))
                .try_for_each(|(from, to)| check(&from.data_type, &to.data_type))
        }
        _ => Err(mismatch("CAST_WITHOUT_SUGGESTION", format!("There is no cast from {}.", names()))),
    }
}

/// For each field of `to`, the one of `from` that it is cast from.
fn sources<'a>(from: &'a [StructField], to: &'a [StructField]) -> impl Iterator<Item = Option<usize>> + 'a {
    to.iter().enumerate().map(move |(index, field)| match is_unnamed(from) || is_unnamed(to) {
        true => (from.len() == to.len()).then_some(index),
        false => from.iter().position(|source| source.name.eq_ignore_ascii_case(&field.name)),
    })
}

static CAST: Kernel = Kernel::prepared("duckdb_cast", |setup| {
    let cast = Cast { mode: setup.parameters()?, zone: Zone::parse(&setup.time_zone)? };
    body(move |args| cast.array(&args.array(0)?, args.type_of(0), &args.setup.result))
})
.raising();

struct Cast {
    mode: CastMode,
    zone: Zone,
}

/// What `convert` makes of each value, as an array of `to`.
fn each<'a, A: Input<'a>, O: Output>(
    array: &'a ArrayRef,
    data: &'a arrow::array::ArrayData,
    to: &DataType,
    convert: impl Fn(A) -> Option<O>,
) -> Result<ArrayRef> {
    let source =
        A::source(array, data).ok_or_else(|| Error::internal("a cast was given another type than it expected."))?;
    let mut builder = O::builder(array.len());
    for row in 0..array.len() {
        O::append(&mut builder, if data.is_valid(row) { convert(A::read(source, row)) } else { None });
    }
    O::finish(builder, &to_arrow(to))
}

impl Cast {
    fn array(&self, array: &ArrayRef, from: &DataType, to: &DataType) -> Result<ArrayRef> {
        if is_as_in_spark(from, to) {
            return cast_array(array, from, to, self.mode, self.zone);
        }
        let result = self.convert(array, from, to)?;
        if self.mode == CastMode::Ansi
            && result.null_count() > array.null_count()
            && let Some(row) = (0..array.len()).find(|row| array.is_valid(*row) && result.is_null(*row))
        {
            let mut text = std::string::String::new();
            printer(array, from, self.zone)(row, &mut text);
            let message =
                format!("'{text}' cannot be cast to {}. Use TRY_CAST to get NULL instead.", duckdb_type_name(to));
            return Err(Error::runtime(if *from == String { "CAST_INVALID_INPUT" } else { "CAST_OVERFLOW" }, message));
        }
        Ok(result)
    }

    /// NULL where it fails.
    fn convert(&self, array: &ArrayRef, from: &DataType, to: &DataType) -> Result<ArrayRef> {
        let data = &array.to_data();
        let narrow = |wide: ArrayRef, wide_type| cast_array(&wide, wide_type, to, CastMode::Try, self.zone);
        let interval = |months, micros: i64| {
            IntervalMonthDayNano::new(months, (micros / MICROS_PER_DAY) as i32, micros % MICROS_PER_DAY * 1000)
        };
        match (from, to) {
            (_, String) => Ok(print_all(array, &printer(array, from, self.zone))),
            (String, _) => self.parse(array, to),
            (Float, _) => self.convert(&cast_array(array, from, &Double, self.mode, self.zone)?, &Double, to),
            (Double, Decimal(width, scale)) => {
                let factor = POWERS_OF_TEN[usize::from(*scale)] as f64;
                each(array, data, to, |x: f64| within((x * factor).round() as i128, *width).filter(|_| x.is_finite()))
            }
            (Double, HugeInt) => {
                each(array, data, to, |x: f64| within(x.round_ties_even() as i128, 38).filter(|_| x.is_finite()))
            }
            (Double, _) => narrow(
                each(array, data, &Long, |x: f64| (x.abs() < i64::MAX as f64).then(|| x.round_ties_even() as i64))?,
                &Long,
            ),
            (Decimal(_, scale), _) => {
                narrow(each(array, data, &HugeInt, |x: i128| shift(x, -i32::from(*scale), Rounding::HalfUp))?, &HugeInt)
            }
            (TimestampNtz, _) => each(array, data, to, |local: i64| Some(split_day(local).1)),
            (YearMonthInterval(..), _) => each(array, data, to, |months: i32| Some(interval(months, 0))),
            (DayTimeInterval(..), _) => each(array, data, to, |micros: i64| Some(interval(0, micros))),
            (Array(from), Array(to)) => {
                let lists = Lists::of(array);
                lists.with_values(self.array(&lists.values, from, to)?)
            }
            (Map(from_key, from), Map(to_key, to)) => {
                let maps = Lists::of(array);
                let keys = Self { mode: CastMode::Ansi, ..*self }.array(maps.entry_column(0), from_key, to_key)?;
                maps.with_entries(keys, self.array(maps.entry_column(1), from, to)?)
            }
            (Struct(from), Struct(to)) => self.structs(array.as_struct(), from, to),
            _ => check(from, to).and(Err(Error::internal("a cast has no conversion."))),
        }
    }

    fn structs(&self, structs: &StructArray, from: &[StructField], to: &[StructField]) -> Result<ArrayRef> {
        let column = |(source, field): (Option<usize>, &StructField)| match source {
            Some(index) => self.array(&struct_column(structs, index)?, &from[index].data_type, &field.data_type),
            None => Ok(new_null_array(&to_arrow(&field.data_type), structs.len())),
        };
        let columns = sources(from, to).zip(to).map(column).collect::<Result<_>>()?;
        Ok(Arc::new(StructArray::try_new(struct_fields(to), columns, structs.nulls().cloned()).or_error()?))
    }

    fn parse(&self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let data = &array.to_data();
        match to {
            Boolean => each(array, data, to, parse::boolean_word),
            Byte | Short | Int | Long => {
                cast_array(&each(array, data, &Long, read::long)?, &Long, to, CastMode::Try, self.zone)
            }
            Float => each(array, data, to, read::float::<f32>),
            Double => each(array, data, to, read::float::<f64>),
            Binary => each(array, data, to, read::blob),
            Date => each(array, data, to, |text| read::date(text).map(|(days, _)| days)),
            Time => each(array, data, to, |text| {
                read::time(text).or_else(|| read::timestamp(text).map(|(local, _)| split_day(local).1))
            }),
            TimestampNtz => each(array, data, to, |text| read::timestamp(text).map(|(local, _)| local)),
            Timestamp => each(array, data, to, |text| {
                read::timestamp(text).map(|(local, zone)| zone.unwrap_or(self.zone).to_instant(local))
            }),
            CalendarInterval => each(array, data, to, read::interval),
            _ => {
                let (width, scale) = as_decimal(to).unwrap_or_default();
                each(array, data, to, |text| parse::parse_decimal(&read::without_separators(text)?, width, scale))
            }
        }
    }
}
