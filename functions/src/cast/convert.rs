//! Casts arrays. Each conversion gives NULL where it fails, and ANSI mode then turns the first new
//! NULL into its error.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, StructArray, UInt32Array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{cast as arrow_cast, take};
use arrow::datatypes::{DataType as ArrowType, Float64Type};
use headrace_plan::DataType::{self, *};
use headrace_plan::types::IntervalField;
use headrace_plan::{Error, Result};

use super::format::interval_unit;
use super::text::{print_all, printer};
use super::{CastMode, parse};
use crate::access::struct_column;
use crate::decimal::{self, Rounding, shift, within};
use crate::errors::OrError;
use crate::kernel::{Native, Output, primitive_array, stored_values};
use crate::time::calendar::{MICROS_PER_SECOND, join_day, split_day};
use crate::time::zone::Zone;
use crate::types::{contains, entries_field, entry_fields, item_field, sql_name, struct_fields, to_arrow};

/// Casts an array whose Arrow type is that of `from`. Text is read and written in `zone`.
pub fn cast_array(array: &ArrayRef, from: &DataType, to: &DataType, mode: CastMode, zone: Zone) -> Result<ArrayRef> {
    if from == to {
        return Ok(Arc::clone(array));
    }
    let cast = Cast { from: stored_as(from), to: stored_as(to), target: to_arrow(to), mode, zone };
    if array.logical_null_count() == array.len() {
        return Ok(new_null_array(&cast.target, array.len()));
    }
    let result = cast.convert(array)?;
    // Intervals are newer than the legacy mode, and a calendar interval's text was never checked.
    let is_checked = match mode {
        _ if *to == CalendarInterval => false,
        CastMode::Legacy if to.is_timestamp() && (*from == Date || from.is_timestamp()) => true,
        CastMode::Legacy => from.is_interval() || to.is_interval(),
        other => other == CastMode::Ansi,
    };
    if is_checked && result.null_count() > array.null_count() {
        cast.check(array, &result)?;
    }
    Ok(result)
}

fn stored_as(data_type: &DataType) -> &DataType {
    match data_type {
        HugeInt => &Decimal(DataType::MAX_PRECISION, 0),
        Char(_) | Varchar(_) => &String,
        other => other,
    }
}

struct Cast<'a> {
    from: &'a DataType,
    to: &'a DataType,
    target: ArrowType,
    mode: CastMode,
    zone: Zone,
}

impl Cast<'_> {
    fn wraps(&self) -> bool {
        self.mode == CastMode::Legacy
    }

    fn convert(&self, array: &ArrayRef) -> Result<ArrayRef> {
        let zone = self.zone;
        match (self.from, self.to) {
            (String, String) => Ok(Arc::clone(array)),
            (_, String) => {
                let texts = print_all(array, &printer(array, self.from, zone, !self.wraps()));
                self.check_utf8(array, &texts).map(|()| texts)
            }
            (String, _) => self.parse(array),
            (Array(_) | Map(..) | Struct(_), _) => self.nested(array),
            (Byte | Short | Int | Long, Binary) => {
                let width = array.data_type().primitive_width().unwrap_or(8);
                self.each(&widen(array, &ArrowType::Int64)?, |x: i64| Some(x.to_be_bytes()[8 - width..].to_vec()))
            }
            (Boolean, Timestamp) => self.each(&widen(array, &ArrowType::Int64)?, |micros: i64| Some(micros)),
            (Boolean | Byte | Short | Int | Long, _) => self.whole(&widen(array, &ArrowType::Int64)?),
            (Float | Double, _) => self.floating(&widen(array, &ArrowType::Float64)?),
            (Decimal(_, scale), _) => self.decimal(array, i32::from(*scale)),
            (Date, Timestamp) => self.each(array, |days| zone.start_of_day(days)),
            (Date, TimestampNtz) => self.each(array, |days: i32| join_day(days.into(), 0)),
            (Date, _) => Ok(new_null_array(&self.target, array.len())),
            (Timestamp, Date) => self.each(array, |instant| Some(zone.date_of(instant))),
            (Timestamp, TimestampNtz) => self.each(array, |instant| i64::try_from(zone.wide_local(instant)).ok()),
            (Timestamp, Boolean) => self.whole(array),
            (TimestampNtz, Date) => self.each(array, |local| Some(split_day(local).0)),
            (TimestampNtz, Timestamp) => self.each(array, |local| zone.exact_instant(local)),
            (Timestamp | Time, Byte | Short | Int | Long) => {
                self.integers(array, false, |micros: i64| Some(micros.div_euclid(MICROS_PER_SECOND)))
            }
            (Timestamp, Float | Double) => {
                self.floating(&map(array, &ArrowType::Float64, |micros: i64| micros as f64 / 1e6)?)
            }
            (Timestamp | Time, _) => {
                self.decimal(&map(array, &ArrowType::Decimal128(38, 6), |micros: i64| i128::from(micros))?, 6)
            }
            (YearMonthInterval(_, last), _) => {
                self.interval(&map(array, &ArrowType::Int64, |months: i32| i64::from(months))?, *last)
            }
            (DayTimeInterval(_, last), _) => self.interval(array, *last),
            _ => Err(self.impossible()),
        }
    }

    /// Spark keeps bytes that are not UTF-8 in a string, and Arrow cannot. Printing has replaced them.
    fn check_utf8(&self, array: &ArrayRef, texts: &ArrayRef) -> Result<()> {
        let is_lossy = match array.as_binary_opt::<i32>() {
            Some(values) => values.iter().flatten().any(|bytes| str::from_utf8(bytes).is_err()),
            None => {
                contains(self.from, &|inner| *inner == Binary)
                    && texts.as_string_view().iter().flatten().any(|text| text.contains(char::REPLACEMENT_CHARACTER))
            }
        };
        if !is_lossy {
            return Ok(());
        }
        Err(Error::unsupported(
            "Bytes that are not UTF-8 cannot be cast to STRING. Use `make_valid_utf8` to replace them, \
             `try_validate_utf8` to get NULL, or `hex`.",
        ))
    }

    fn impossible(&self) -> Error {
        super::refusal(self.from, self.to, self.mode)
    }

    fn each<A: Native, O: Output>(&self, array: &ArrayRef, f: impl Fn(A) -> Option<O>) -> Result<ArrayRef> {
        let (mut builder, nulls) = (O::builder(array.len()), array.nulls());
        for (row, value) in stored_values::<A>(array).iter().enumerate() {
            O::append(&mut builder, if nulls.is_none_or(|nulls| nulls.is_valid(row)) { f(*value) } else { None });
        }
        O::finish(builder, &self.target)
    }

    fn each_text<O: Output>(&self, array: &ArrayRef, f: impl Fn(&str) -> Option<O>) -> Result<ArrayRef> {
        let mut builder = O::builder(array.len());
        array.as_string_view().iter().for_each(|text| O::append(&mut builder, text.and_then(&f)));
        O::finish(builder, &self.target)
    }

    fn parse(&self, array: &ArrayRef) -> Result<ArrayRef> {
        match *self.to {
            Binary => widen(array, &self.target),
            Boolean => self.each_text(array, parse::parse_boolean),
            Byte | Short | Int | Long => {
                let longs = Cast { target: ArrowType::Int64, ..*self }
                    .each_text(array, |text| parse::parse_long(text, self.wraps()))?;
                self.narrow(&longs, false)
            }
            Float => self.each_text(array, parse::parse_float),
            Double => self.each_text(array, parse::parse_double),
            Decimal(precision, scale) => self.each_text(array, |text| parse::parse_decimal(text, precision, scale)),
            Date => self.each_text(array, parse::parse_date),
            Time => self.each_text(array, parse::parse_time),
            Timestamp => self.each_text(array, |text| parse::parse_timestamp(text, self.zone)),
            TimestampNtz => self.each_text(array, parse::parse_timestamp_ntz),
            YearMonthInterval(first, last) => self.each_text(array, |text| parse::parse_year_month(text, first, last)),
            DayTimeInterval(first, last) => self.each_text(array, |text| parse::parse_day_time(text, first, last)),
            CalendarInterval => self.each_text(array, parse::parse_calendar_interval),
            _ => Err(self.impossible()),
        }
    }

    /// Makes 64-bit integers, then narrows them.
    fn integers<A: Native>(&self, array: &ArrayRef, wraps: bool, f: impl Fn(A) -> Option<i64>) -> Result<ArrayRef> {
        self.narrow(&Cast { target: ArrowType::Int64, ..*self }.each(array, f)?, wraps)
    }

    /// From 64-bit integers to a type that is stored as an integer.
    fn narrow(&self, longs: &ArrayRef, wraps: bool) -> Result<ArrayRef> {
        let (values, width) = (stored_values::<i64>(longs), self.target.primitive_width().unwrap_or(8));
        let spare_bits = 64 - 8 * width;
        let fits = |row: usize| (values[row] << spare_bits) >> spare_bits == values[row];
        let fitting = (!wraps).then(|| NullBuffer::new(BooleanBuffer::collect_bool(values.len(), fits)));
        let nulls = NullBuffer::union(longs.nulls(), fitting.as_ref());
        match width {
            1 => primitive_array(values.iter().map(|x| *x as i8).collect(), nulls, &self.target),
            2 => primitive_array(values.iter().map(|x| *x as i16).collect(), nulls, &self.target),
            4 => primitive_array(values.iter().map(|x| *x as i32).collect(), nulls, &self.target),
            _ => primitive_array(values.to_vec(), nulls, &self.target),
        }
    }

    fn whole(&self, longs: &ArrayRef) -> Result<ArrayRef> {
        match *self.to {
            Boolean => Ok(non_zero::<i64>(longs)),
            Byte | Short | Int | Long => self.narrow(longs, self.wraps()),
            Float => map(longs, &self.target, |x: i64| x as f32),
            Double => map(longs, &self.target, |x: i64| x as f64),
            Timestamp => map(longs, &self.target, |seconds: i64| seconds.saturating_mul(MICROS_PER_SECOND)),
            _ => self.decimal(&map(longs, &ArrowType::Decimal128(38, 0), |x: i64| i128::from(x))?, 0),
        }
    }

    fn floating(&self, doubles: &ArrayRef) -> Result<ArrayRef> {
        let to_long = |x: f64| (i64::MIN as f64..=i64::MAX as f64).contains(&x).then_some(x as i64);
        match *self.to {
            Boolean => Ok(non_zero::<f64>(doubles)),
            Long if self.wraps() => map(doubles, &self.target, |x: f64| x as i64),
            // The JVM saturates at 32 bits, then wraps.
            Byte | Short | Int if self.wraps() => {
                self.narrow(&map(doubles, &ArrowType::Int64, |x: f64| i64::from(x as i32))?, true)
            }
            Byte | Short | Int | Long => self.integers(doubles, false, to_long),
            Float => map(doubles, &self.target, |x: f64| x as f32),
            Double => Ok(Arc::clone(doubles)),
            Decimal(precision, scale) => {
                self.each(doubles, |x| within(decimal::from_double(x, scale.into(), Rounding::HalfUp)?, precision))
            }
            Timestamp if self.wraps() => self.each(doubles, |x: f64| x.is_finite().then_some((x * 1e6) as i64)),
            Timestamp => self.each(doubles, |x: f64| to_long(x * 1e6)),
            _ => Err(self.impossible()),
        }
    }

    fn decimal(&self, array: &ArrayRef, scale: i32) -> Result<ArrayRef> {
        let wraps = self.wraps();
        match *self.to {
            Boolean => Ok(non_zero::<i128>(array)),
            Byte | Short | Int | Long => self.integers(array, wraps, |x| {
                let whole = shift(x, -scale, Rounding::Down)?;
                if wraps { Some(whole as i64) } else { whole.try_into().ok() }
            }),
            Float => self.each(array, |x| Some(decimal::to_float(x, scale))),
            Double => self.each(array, |x| Some(decimal::to_double(x, scale))),
            Decimal(precision, new_scale) => {
                self.each(array, |x| within(shift(x, i32::from(new_scale) - scale, Rounding::HalfUp)?, precision))
            }
            Timestamp => self.each(array, |x: i128| {
                // Scala's product keeps 34 digits.
                let dropped = x.unsigned_abs().checked_ilog10().unwrap_or(0).saturating_sub(33) as i32;
                let x = shift(x, -dropped, Rounding::HalfEven)?;
                match 6 - scale + dropped {
                    places @ 0.. => Some((x as i64).wrapping_mul(10_i64.pow(places as u32))),
                    places => Some(shift(x, places, Rounding::Down)? as i64),
                }
            }),
            YearMonthInterval(_, last) | DayTimeInterval(_, last) => self.integers(array, false, |x: i128| {
                let amount = decimal::widen(x, 0)?.checked_mul(interval_unit(last).into())?;
                decimal::divide_wide(amount, decimal::widen(1, scale as u32)?)?.try_into().ok()
            }),
            _ => Err(self.impossible()),
        }
    }

    /// From months or microseconds, which count in units of their `last` field.
    fn interval(&self, longs: &ArrayRef, last: IntervalField) -> Result<ArrayRef> {
        let unit = interval_unit(last);
        match *self.to {
            YearMonthInterval(_, new_last) | DayTimeInterval(_, new_last) => {
                let step = if new_last == IntervalField::Second { 1 } else { interval_unit(new_last) };
                self.integers(longs, false, |x: i64| Some(x - x % step))
            }
            Decimal(..) => {
                let (divisor, scale) = if last == IntervalField::Second { (1, 6) } else { (unit, 0) };
                self.decimal(&map(longs, &ArrowType::Decimal128(38, 0), |x: i64| i128::from(x / divisor))?, scale)
            }
            _ => self.integers(longs, false, |x: i64| Some(x / unit)),
        }
    }

    fn nested(&self, array: &ArrayRef) -> Result<ArrayRef> {
        let inner =
            |array: &ArrayRef, from: &DataType, to: &DataType| cast_array(array, from, to, self.mode, self.zone);
        // This leaves out the children that a slice or a NULL hides, which must not fail the cast.
        let visible = || {
            let rows = UInt32Array::new((0..array.len() as u32).collect(), array.nulls().cloned());
            take(array, &rows, None).or_error()
        };
        Ok(match (self.from, self.to) {
            (Array(from), Array(to)) => {
                let (_, offsets, values, nulls) = visible()?.as_list::<i32>().clone().into_parts();
                Arc::new(
                    ListArray::try_new(item_field(to_arrow(to)), offsets, inner(&values, from, to)?, nulls)
                        .or_error()?,
                )
            }
            (Map(from_key, from_value), Map(key, value)) => {
                let (_, offsets, entries, nulls, _) = visible()?.as_map().clone().into_parts();
                let columns =
                    vec![inner(entries.column(0), from_key, key)?, inner(entries.column(1), from_value, value)?];
                if columns[0].null_count() > 0 {
                    return Err(Error::runtime("NULL_MAP_KEY", "The cast makes a map's key NULL."));
                }
                let entries =
                    StructArray::try_new(entry_fields(to_arrow(key), to_arrow(value)), columns, None).or_error()?;
                let field = entries_field(to_arrow(key), to_arrow(value));
                Arc::new(MapArray::try_new(field, offsets, entries, nulls, false).or_error()?)
            }
            (Struct(from), Struct(to)) if from.len() == to.len() => {
                let column = |index: usize| {
                    inner(&struct_column(array.as_struct(), index)?, &from[index].data_type, &to[index].data_type)
                };
                let columns = (0..to.len()).map(column).collect::<Result<_>>()?;
                let nulls = array.nulls().cloned();
                Arc::new(StructArray::try_new_with_length(struct_fields(to), columns, nulls, array.len()).or_error()?)
            }
            _ => return Err(self.impossible()),
        })
    }

    /// Fails on the first value that became NULL.
    fn check(&self, array: &ArrayRef, result: &ArrayRef) -> Result<()> {
        let doubles = self.from.is_floating().then(|| widen(array, &ArrowType::Float64)).transpose()?;
        let is_finite =
            |row| doubles.as_ref().is_none_or(|doubles| doubles.as_primitive::<Float64Type>().value(row).is_finite());
        let is_failure = |row: &usize| {
            // No decimal is NaN or infinite, and even ANSI mode makes those NULL.
            array.is_valid(*row) && result.is_null(*row) && (is_finite(*row) || !matches!(self.to, Decimal(..)))
        };
        let Some(row) = (0..array.len()).find(is_failure) else { return Ok(()) };
        let mut value = std::string::String::new();
        printer(array, self.from, self.zone, true)(row, &mut value);
        let too_large = "it is out of range";
        let (class, cause) = match (self.from, self.to) {
            (String, Decimal(_, scale)) if parse::parse_unscaled(&value, *scale).is_none() => {
                ("CAST_INVALID_INPUT", "it is malformed")
            }
            (String, Decimal(..)) if parse::parse_decimal(&value, DataType::MAX_PRECISION, 0).is_none() => {
                ("NUMERIC_OUT_OF_SUPPORTED_RANGE", too_large)
            }
            (_, Decimal(..)) => ("NUMERIC_VALUE_OUT_OF_RANGE.WITH_SUGGESTION", too_large),
            (String, YearMonthInterval(..) | DayTimeInterval(..)) => ("INVALID_INTERVAL_FORMAT", "it is malformed"),
            (String, _) => ("CAST_INVALID_INPUT", "it is malformed"),
            (_, Timestamp) if !is_finite(row) => ("CAST_INVALID_INPUT", "it is not finite"),
            _ => ("CAST_OVERFLOW", too_large),
        };
        let quote = if *self.from == String { "'" } else { "" };
        let message = format!(
            "The {} value {quote}{value:.200}{quote} cannot be cast to {} because {cause}. Correct the value, or use \
             `try_cast` to get NULL.",
            sql_name(self.from),
            sql_name(self.to)
        );
        Err(Error::runtime(class, message))
    }
}

/// A cast that loses nothing, and so is the same in Arrow.
fn widen(array: &ArrayRef, to: &ArrowType) -> Result<ArrayRef> {
    arrow_cast(array, to).or_error()
}

fn map<A: Native, O: Native>(array: &ArrayRef, to: &ArrowType, f: impl Fn(A) -> O) -> Result<ArrayRef> {
    primitive_array(stored_values::<A>(array).iter().map(|x| f(*x)).collect(), array.nulls().cloned(), to)
}

fn non_zero<A: Native>(array: &ArrayRef) -> ArrayRef {
    let values = stored_values::<A>(array);
    let is_true = BooleanBuffer::collect_bool(values.len(), |row| values[row] != A::default());
    Arc::new(BooleanArray::new(is_true, array.nulls().cloned()))
}
