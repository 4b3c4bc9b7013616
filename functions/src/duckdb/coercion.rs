//! DuckDB's implicit casts, and the functions that do no more than compare their arguments.
//!
//! A string literal becomes any type, and an integer literal any integer type that holds it.
//! Other values only widen, and nothing becomes a string unasked.

use arrow::compute::SortOptions;
use headrace_plan::DataType::{self, *};
use headrace_plan::{Dialect, Error, Result, StructField};
use headrace_sql::duckdb_type_name;

use super::as_spark;
use crate::coercion::later_in;
use crate::collections::lists::comparator;
use crate::errors::mismatch;
use crate::{Call, Family, Function, Kernel, MANY, Typed, lookup};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("= <=> < <= > >=", 2, 2, compare),
        Function::scalar("in", 2, MANY, compare),
        Function::scalar("between", 3, 3, between),
        Function::scalar("greatest least", 1, MANY, |mut call| {
            unify(&mut call)?;
            let name = call.name;
            if call.args.len() == 1 { Ok(call.take(0)) } else { as_spark(call, name) }
        }),
    ],
    kernels: &[&NESTED_ORDER],
};

const INTEGERS: [DataType; 5] = [Byte, Short, Int, Long, HugeInt];
const INSTANTS: [DataType; 3] = [Date, TimestampNtz, Timestamp];

/// The precision and scale of the decimal that an exact number becomes.
pub(super) fn as_decimal(number: &DataType) -> Option<(u8, u8)> {
    match number {
        Long => Some((19, 0)),
        Float | Double => None,
        other => crate::coercion::as_decimal(other),
    }
}

/// The type of a `UNION`'s column, where a string meets anything; `None` if there is none.
pub fn common_type(left: &DataType, right: &DataType) -> Option<DataType> {
    wider(left, right).or_else(|| (*left == String || *right == String).then_some(String))
}

fn wider(left: &DataType, right: &DataType) -> Option<DataType> {
    match (left, right) {
        _ if left == right => Some(left.clone()),
        (Null, other) | (other, Null) => Some(other.clone()),
        (Boolean, number) | (number, Boolean) => number.is_integral().then(|| number.clone()),
        (Double, number) | (number, Double) => number.is_numeric().then_some(Double),
        (Float, number) | (number, Float) => number.is_numeric().then_some(Float),
        (Decimal(..), _) | (_, Decimal(..)) => {
            let ((left_width, left_scale), (right_width, right_scale)) = (as_decimal(left)?, as_decimal(right)?);
            let (whole, scale) =
                ((left_width - left_scale).max(right_width - right_scale), left_scale.max(right_scale));
            let width = (whole + scale).min(DataType::MAX_PRECISION);
            Some(Decimal(width, if left.is_integral() || right.is_integral() { scale } else { width - whole }))
        }
        _ if left.is_interval() && right.is_interval() => Some(CalendarInterval),
        (Array(left), Array(right)) => wider(left, right).map(DataType::array),
        (Map(left_key, left), Map(right_key, right)) => {
            Some(DataType::map(wider(left_key, right_key)?, wider(left, right)?))
        }
        (Struct(left), Struct(right)) => wider_struct(left, right).map(Struct),
        _ => later_in(&INTEGERS, left, right).or_else(|| later_in(&INSTANTS, left, right)),
    }
}

/// Fields meet by name, or by position if one side is a `row(...)`, which has no names.
fn wider_struct(left: &[StructField], right: &[StructField]) -> Option<Vec<StructField>> {
    if is_unnamed(left) || is_unnamed(right) {
        let field = |(left, right): (&StructField, &StructField)| {
            Some(StructField {
                name: left.name.clone().max(right.name.clone()),
                data_type: wider(&left.data_type, &right.data_type)?,
            })
        };
        return left.iter().zip(right).map(field).collect::<Option<_>>().filter(|_| left.len() == right.len());
    }
    let mut fields = left.to_vec();
    for field in right {
        match fields.iter_mut().find(|known| known.name.eq_ignore_ascii_case(&field.name)) {
            Some(known) => known.data_type = wider(&known.data_type, &field.data_type)?,
            None => fields.push(field.clone()),
        }
    }
    Some(fields)
}

pub(super) fn is_unnamed(fields: &[StructField]) -> bool {
    fields.iter().all(|field| field.name.is_empty())
}

pub(super) fn is_string_literal(value: &Typed) -> bool {
    value.data_type == String && value.as_literal().is_some()
}

/// Whether `value` is an integer literal that the integer type `to` holds.
fn fits(value: &Typed, to: &DataType) -> bool {
    let bits = match to {
        Byte => 8,
        Short => 16,
        Int => 32,
        _ => return false,
    };
    value.as_literal().is_some()
        && value.constant_integer().is_some_and(|number| matches!(number >> (bits - 1), 0 | -1))
}

/// The type of a `CASE`, a `coalesce` or a list's elements.
pub fn combined_type<'a>(values: impl IntoIterator<Item = &'a Typed>) -> Result<DataType> {
    let (literals, others): (Vec<_>, Vec<_>) = values
        .into_iter()
        .partition(|value| value.as_literal().is_some() && matches!(value.data_type, String | Int | Long));
    let (strings, integers): (Vec<_>, Vec<_>) = literals.into_iter().partition(|value| value.data_type == String);
    let mut common = Null;
    for value in others.into_iter().chain(integers) {
        if !fits(value, &common) {
            common = wider(&common, &value.data_type).ok_or_else(|| {
                let (left, right) = (duckdb_type_name(&common), duckdb_type_name(&value.data_type));
                mismatch("DATA_DIFF_TYPES", format!("Values of {left} and {right} cannot be mixed. Add a CAST."))
            })?;
        }
    }
    Ok(if common == Null && !strings.is_empty() { String } else { common })
}

/// Casts all the arguments to their combined type, and returns it.
pub(super) fn unify(call: &mut Call) -> Result<DataType> {
    let common = combined_type(&call.args)?;
    (0..call.args.len()).try_for_each(|index| call.force_arg(index, &common))?;
    Ok(common)
}

/// Casts an argument in place, if DuckDB does so implicitly.
pub(super) fn expect_arg(call: &mut Call, index: usize, to: &DataType) -> Result<()> {
    let value = &call.args[index];
    let widens = value.data_type != Boolean && wider(&value.data_type, to).as_ref() == Some(to);
    if value.data_type == *to || widens || is_string_literal(value) || fits(value, to) {
        return call.force_arg(index, to);
    }
    Err(wrong_type(call, index, &duckdb_type_name(to)))
}

/// Casts each argument implicitly. The last type serves for any further arguments.
pub(super) fn expect(call: &mut Call, types: &[DataType]) -> Result<()> {
    let repeated = types.iter().chain(types.last().into_iter().cycle());
    (0..call.args.len()).zip(repeated).try_for_each(|(index, to)| expect_arg(call, index, to))
}

/// Keeps a number, and gives a NULL the type `default`.
pub(super) fn expect_number(call: &mut Call, index: usize, default: &DataType) -> Result<DataType> {
    if !call.type_of(index).is_numeric() {
        expect_arg(call, index, default).map_err(|_| wrong_type(call, index, "a number"))?;
    }
    Ok(call.type_of(index).clone())
}

pub(super) fn wrong_type(call: &Call, index: usize, wanted: &str) -> Error {
    let (name, found) = (call.name, duckdb_type_name(call.type_of(index)));
    mismatch(
        "UNEXPECTED_INPUT_TYPE",
        format!("Argument {} of `{name}` must be {wanted}, not {found}. Add a CAST.", index + 1),
    )
}

/// In a test for equality, a string that is not a literal is cast to the other side's type too.
fn compare(mut call: Call) -> Result<Typed> {
    let name = call.name;
    if matches!(name, "=" | "<=>" | "in") && call.args.iter().any(|arg| !matches!(arg.data_type, String | Null)) {
        let common = combined_type(call.args.iter().filter(|arg| arg.data_type != String))?;
        (0..call.args.len()).try_for_each(|index| call.force_arg(index, &common))?;
    }
    if unify(&mut call)? == CalendarInterval {
        let lengths = call.args.into_iter().map(|interval| super::dates::interval_length(interval, call.semantics));
        return call.semantics.spark(true).call(name, lengths.collect::<Result<_>>()?);
    }
    if call.type_of(0).is_nested() && !matches!(name, "=" | "<=>" | "in") {
        let sign = NESTED_ORDER.call(call.args, Int, call.semantics)?;
        return call.semantics.call(name, vec![sign, Typed::int(0)]);
    }
    as_spark(call, name)
}

/// -1, 0 or 1. Inside a list or a struct, NULL is above every value.
static NESTED_ORDER: Kernel = Kernel::new("duckdb_nested_order", |args| {
    let compare = comparator(&args.array(0)?, &args.array(1)?, SortOptions { descending: false, nulls_first: false })?;
    args.map_rows(|row| Ok(Some(compare(row, row) as i32)))
})
.strict();

fn between(mut call: Call) -> Result<Typed> {
    unify(&mut call)?;
    lookup("between", Dialect::Spark)?.build(call)
}
