//! Spark's implicit conversions: the legacy rules, and the stricter ones of ANSI mode.

use std::mem::discriminant;

use headrace_plan::DataType::{self, *};
use headrace_plan::{Dialect, Result, StructField};

use crate::cast::{CastMode, can_cast};
use crate::{Semantics, Typed, duckdb};

/// The type of a `UNION`'s column, a `CASE` or an array's elements. With ANSI off, strings and
/// other simple types meet as strings.
pub fn common_type<'a>(types: impl IntoIterator<Item = &'a DataType>, semantics: &Semantics) -> Option<DataType> {
    // Widening is not associative, and Spark takes the strings first.
    let has_string = |mut data_type: &DataType| {
        while let Array(element) = data_type {
            data_type = element;
        }
        *data_type == String
    };
    let (strings, others): (Vec<_>, Vec<_>) = types.into_iter().partition(|t| !semantics.ansi && has_string(t));
    strings.into_iter().chain(others).try_fold(Null, |common, next| wider(&common, next, true, semantics))
}

/// The type of `greatest` or a `VALUES` column, where a string meets only a string.
pub fn common_type_without_strings<'a>(
    types: impl IntoIterator<Item = &'a DataType>,
    semantics: &Semantics,
) -> Option<DataType> {
    types.into_iter().try_fold(Null, |common, next| wider(&common, next, false, semantics))
}

fn wider(left: &DataType, right: &DataType, promote_strings: bool, semantics: &Semantics) -> Option<DataType> {
    if left == right {
        return Some(left.clone());
    }
    if semantics.dialect == Dialect::DuckDb
        && let Some(common) = duckdb::common_type(left, right)
    {
        return Some(common);
    }
    let widen = |left: &DataType, right: &DataType| wider(left, right, promote_strings, semantics);
    tightest(left, right, semantics).or_else(|| match (left, right) {
        (Decimal(..), Float | Double) | (Float | Double, Decimal(..)) => Some(Double),
        (Decimal(..), _) | (_, Decimal(..)) if left.is_numeric() && right.is_numeric() => {
            let ((left_precision, left_scale), (right_precision, right_scale)) =
                (as_decimal(left)?, as_decimal(right)?);
            let whole_digits = (left_precision - left_scale).max(right_precision - right_scale);
            let scale = left_scale.max(right_scale).min(DataType::MAX_PRECISION - whole_digits);
            Some(Decimal(whole_digits + scale, scale))
        }
        (String, other) | (other, String) if promote_strings => string_meets(other, semantics.ansi),
        _ => nested(left, right, semantics, &widen),
    })
}

/// What a string and a value of another type are both cast to.
pub(crate) fn string_meets(other: &DataType, ansi: bool) -> Option<DataType> {
    match other {
        Null | String => Some(String),
        _ if other.is_nested() || *other == CalendarInterval => None,
        Boolean | Binary if !ansi => None,
        _ if !ansi => Some(String),
        _ if other.is_interval() => None,
        Byte | Short | Int | Long => Some(Long),
        Float | Double | Decimal(..) => Some(Double),
        _ => Some(other.clone()),
    }
}

/// The common type that loses nothing, but for the precision of a float.
pub fn tightest(left: &DataType, right: &DataType, semantics: &Semantics) -> Option<DataType> {
    const NUMBERS: [DataType; 7] = [Byte, Short, Int, Long, HugeInt, Float, Double];
    const INSTANTS: [DataType; 3] = [Date, TimestampNtz, Timestamp];

    match (left, right) {
        _ if left == right => Some(left.clone()),
        (Null, other) | (other, Null) => Some(other.clone()),
        (decimal @ Decimal(precision, scale), whole) | (whole, decimal @ Decimal(precision, scale)) => {
            (whole.is_integral() && as_decimal(whole)?.0 <= precision - scale).then(|| decimal.clone())
        }
        (Float, whole) | (whole, Float) if semantics.ansi && whole.is_integral() => Some(Double),
        (YearMonthInterval(a, b), YearMonthInterval(c, d)) => Some(YearMonthInterval(*a.min(c), *b.max(d))),
        (DayTimeInterval(a, b), DayTimeInterval(c, d)) => Some(DayTimeInterval(*a.min(c), *b.max(d))),
        _ => later_in(&NUMBERS, left, right)
            .or_else(|| later_in(&INSTANTS, left, right))
            .or_else(|| nested(left, right, semantics, &|left, right| tightest(left, right, semantics))),
    }
}

/// Whichever type comes later in `order`, if both are there.
pub(crate) fn later_in(order: &[DataType], left: &DataType, right: &DataType) -> Option<DataType> {
    let place = |data_type| order.iter().position(|entry| entry == data_type);
    Some(order[place(left)?.max(place(right)?)].clone())
}

fn nested(
    left: &DataType,
    right: &DataType,
    semantics: &Semantics,
    common: &dyn Fn(&DataType, &DataType) -> Option<DataType>,
) -> Option<DataType> {
    match (left, right) {
        (Array(left), Array(right)) => Some(DataType::array(common(left, right)?)),
        (Map(left_key, left_value), Map(right_key, right_value)) => {
            let map = DataType::map(common(left_key, right_key)?, common(left_value, right_value)?);
            // No cast may make a key NULL.
            [left, right].iter().all(|side| can_cast(side, &map, CastMode::Legacy)).then_some(map)
        }
        (Struct(left), Struct(right)) if left.len() == right.len() => {
            let field = |(left, right): (&StructField, &StructField)| {
                let data_type = common(&left.data_type, &right.data_type)?;
                semantics.same_name(&left.name, &right.name).then(|| StructField { name: left.name.clone(), data_type })
            };
            left.iter().zip(right).map(field).collect::<Option<_>>().map(Struct)
        }
        _ => None,
    }
}

/// The precision and scale of the decimal that a number implicitly becomes.
pub fn as_decimal(number: &DataType) -> Option<(u8, u8)> {
    Some(match number {
        Byte => (3, 0),
        Short => (5, 0),
        Int => (10, 0),
        Long => (20, 0),
        HugeInt => (38, 0),
        Float => (14, 7),
        Double => (30, 15),
        Decimal(precision, scale) => (*precision, *scale),
        _ => return None,
    })
}

/// What an argument of type `from` becomes for a function that accepts one of `accepted`. An
/// accepted decimal or interval stands for all of its kind.
pub fn implicit_type(from: &DataType, accepted: &[DataType], semantics: &Semantics) -> Option<DataType> {
    let is_accepted = |to: &DataType| if to.is_nested() { to == from } else { discriminant(to) == discriminant(from) };
    if accepted.iter().any(is_accepted) {
        return Some(from.clone());
    }
    accepted.iter().find_map(|to| implicit_cast(from, to, semantics))
}

fn implicit_cast(from: &DataType, to: &DataType, semantics: &Semantics) -> Option<DataType> {
    let is_instant = |data_type: &DataType| *data_type == Date || data_type.is_timestamp();
    let inner = |from: &DataType, to: &DataType| implicit_type(from, std::slice::from_ref(to), semantics);
    let allowed = match (from, to) {
        (Null, _) => true,
        (_, Decimal(..)) if from.is_numeric() => {
            return as_decimal(from).map(|(precision, scale)| Decimal(precision, scale));
        }
        (String, Decimal(..)) => return Some(Decimal(38, 18)),
        (Array(from), Array(to)) => return inner(from, to).map(DataType::array),
        (Map(from_key, from_value), Map(key, value)) => {
            return Some(DataType::map(inner(from_key, key)?, inner(from_value, value)?));
        }
        (String, Binary | Time) => true,
        (String, Boolean | YearMonthInterval(..) | DayTimeInterval(..)) => semantics.ansi,
        (String, _) => to.is_numeric() || is_instant(to),
        (_, String) => !from.is_nested() && *from != CalendarInterval,
        _ => (from.is_numeric() && to.is_numeric()) || (is_instant(from) && is_instant(to)),
    };
    allowed.then(|| to.clone())
}

/// Gives an integer literal beside a decimal just the digits that it has, as Spark's operators do.
pub(crate) fn literal_as_decimal(operands: &mut [Typed], semantics: &Semantics) -> Result<()> {
    if semantics.dialect == Dialect::Spark && operands.iter().any(|operand| matches!(operand.data_type, Decimal(..))) {
        for operand in operands.iter_mut().filter(|operand| operand.data_type != Byte && operand.as_literal().is_some())
        {
            if let Some(value) = operand.constant_integer() {
                let digits = value.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1;
                *operand = semantics.cast(operand.clone(), &Decimal(digits, 0))?;
            }
        }
    }
    Ok(())
}
