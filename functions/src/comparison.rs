//! Comparisons and `IN`. NaN equals NaN and is above every other number, and -0.0 equals 0.0.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use headrace_plan::DataType::{self, *};
use headrace_plan::{Dialect, Result};
use itertools::Itertools;

use crate::cast::parse::parse_decimal;
use crate::coercion::{common_type, common_type_without_strings, literal_as_decimal, string_meets, tightest};
use crate::decimal::{Rounding, shift};
use crate::errors::mismatch;
use crate::kernel::{Args, Kernel, Native, body};
use crate::types::{contains, sql_name};
use crate::{Call, Family, Function, MANY, Naming, Semantics, Typed, normalize_key};

pub(crate) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("= == <=>", 2, 2, compare).named(equality_name),
        Function::scalar("< <= > >=", 2, 2, compare).named(inequality_name),
        Function::scalar("!= <>", 2, 2, |call| call.semantics.call("not", vec![call.semantics.call("=", call.args)?]))
            .named(|call| format!("(NOT {})", equality_name(call))),
        Function::scalar("equal_null", 2, 2, compare),
        Function::scalar("between", 3, 3, between),
        Function::scalar("in", 1, MANY, is_in)
            .named(|call| format!("({} IN ({}))", call.arg(0), call.args[1..].join(", "))),
    ],
    kernels: &[&FLOAT_BELOW],
};

/// Spark names a boolean that is compared with the literal 1 or 0 as itself, or as its opposite.
fn equality_name(call: &Naming) -> std::string::String {
    let operator = if call.name == "<=>" { "<=>" } else { "=" };
    let simplified = |index: usize| {
        let is_boolean = call.types.get(index) == Some(&Boolean) && call.types.get(1 - index)?.is_numeric();
        let (value, number) = (call.arg(index), call.arg(1 - index).parse::<f64>().ok().filter(|_| is_boolean)?);
        let test = if call.arg(1 - index).trim_end_matches(['0', '.']) == "1" && number == 1.0 {
            value.to_owned()
        } else {
            (number == 0.0).then(|| format!("(NOT {value})"))?
        };
        Some(if operator == "=" { test } else { format!("(({value} IS NOT NULL) AND {test})") })
    };
    (0..2).find_map(simplified).unwrap_or_else(|| format!("({} {operator} {})", call.arg(0), call.arg(1)))
}

/// Spark rounds a decimal literal that bounds an integer, and its name shows that: `i > 1.5` is `(i > 1)`.
fn inequality_name(call: &Naming) -> std::string::String {
    let bound = |index: usize| {
        let bounds_integer = matches!(call.types.get(index), Some(Decimal(..)))
            && call.types.get(1 - index).is_some_and(DataType::is_integral);
        let rounding =
            if matches!(call.name, ">" | "<=") == (index == 1) { Rounding::Floor } else { Rounding::Ceiling };
        shift(parse_decimal(call.arg(index), 38, 18).filter(|_| bounds_integer)?, -18, rounding)
    };
    if let Some(answer) = (0..2).find_map(|index| decided(call.name, index, bound(index)?)) {
        return answer.to_string();
    }
    let side = |index: usize| bound(index).map_or_else(|| call.arg(index).to_owned(), |bound| bound.to_string());
    format!("({} {} {})", side(0), call.name, side(1))
}

/// The result of an inequality whose operand at `index` is past every `BIGINT`. Spark gives it even for a NULL.
fn decided(operator: &str, index: usize, bound: i128) -> Option<bool> {
    i64::try_from(bound).is_err().then(|| operator.starts_with('<') == ((bound > 0) == (index == 1)))
}

/// The type in which Spark compares two values. `is_equality` is true of `=` and `<=>`.
pub fn comparison_type(
    left: &DataType,
    right: &DataType,
    is_equality: bool,
    semantics: &Semantics,
) -> Option<DataType> {
    match (left, right) {
        _ if semantics.dialect == Dialect::DuckDb => common_type([left, right], semantics),
        (String, other) | (other, String) if semantics.ansi => string_meets(other, true),
        (String, Decimal(..)) | (Decimal(..), String) => Some(Double),
        (String, Null) | (Null, String) => Some(String),
        (String, other) | (other, String) => (!other.is_nested() && !other.is_interval()).then(|| other.clone()),
        (Boolean, number) | (number, Boolean) if number.is_numeric() => {
            (is_equality && !semantics.ansi).then(|| number.clone())
        }
        _ if left.is_nested() => tightest(left, right, semantics),
        _ => common_type_without_strings([left, right], semantics),
    }
    .or_else(|| has_same_shape(left, right).then(|| left.clone()))
}

/// Whether the types differ only in the names of fields.
fn has_same_shape(left: &DataType, right: &DataType) -> bool {
    match (left, right) {
        (Array(left), Array(right)) => has_same_shape(left, right),
        (Struct(left), Struct(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(a, b)| has_same_shape(&a.data_type, &b.data_type))
        }
        _ => left == right,
    }
}

fn compare(mut call: Call) -> Result<Typed> {
    let operator = match call.name {
        "=" | "==" => Operator::Eq,
        "<" => Operator::Lt,
        "<=" => Operator::LtEq,
        ">" => Operator::Gt,
        ">=" => Operator::GtEq,
        _ => Operator::IsNotDistinctFrom,
    };
    let semantics = call.semantics;
    let is_equality = matches!(operator, Operator::Eq | Operator::IsNotDistinctFrom);
    let bound = |index: usize| match call.args[index].as_literal() {
        Some(ScalarValue::Decimal128(Some(value), _, scale)) if call.type_of(1 - index).is_integral() => {
            decided(call.name, index, shift(*value, -i32::from(*scale), Rounding::Down)?)
        }
        _ => None,
    };
    if let Some(answer) = (0..2).find_map(bound).filter(|_| !is_equality && semantics.dialect == Dialect::Spark) {
        return Ok(Typed::boolean(answer));
    }
    literal_as_decimal(&mut call.args, semantics)?;
    let common = comparison_type(call.type_of(0), call.type_of(1), is_equality, semantics).ok_or_else(|| {
        let (left, right) = (sql_name(call.type_of(0)), sql_name(call.type_of(1)));
        mismatch("BINARY_OP_DIFF_TYPES", format!("`{}` cannot compare {left} with {right}. Add a CAST.", call.name))
    })?;
    let common = comparable(common, &call)?;
    let (left, right) = (semantics.cast(call.take(0), &common)?, semantics.cast(call.take(1), &common)?);
    let nullable = operator != Operator::IsNotDistinctFrom && (left.nullable || right.nullable);
    let expr = if common.is_floating() {
        compare_floats(left.folded(), operator, right.folded(), semantics)?
    } else {
        binary_expr(normalize_key(left, semantics)?.expr, operator, normalize_key(right, semantics)?.expr)
    };
    Ok(Typed::new(expr, Boolean, nullable))
}

/// Checks that values of `common` can be compared, and gives NULLs a type in which Arrow can.
fn comparable(common: DataType, call: &Call) -> Result<DataType> {
    if call.semantics.dialect == Dialect::Spark {
        call.require_orderable(&common)?;
    }
    Ok(if common == Null { Boolean } else { common })
}

/// DataFusion orders floats by their bits, which puts a NaN with its sign set below everything.
fn compare_floats(left: Typed, operator: Operator, right: Typed, semantics: &Semantics) -> Result<Expr> {
    let is_number = |value: &Typed| match value.as_literal() {
        Some(ScalarValue::Float32(Some(value))) => !value.is_nan() && *value != 0.0,
        Some(ScalarValue::Float64(Some(value))) => !value.is_nan() && *value != 0.0,
        _ => false,
    };
    Ok(match operator {
        Operator::Gt => compare_floats(right, Operator::Lt, left, semantics)?,
        Operator::GtEq => compare_floats(right, Operator::LtEq, left, semantics)?,
        // Files can be skipped by this. They cannot by a lower bound, as their statistics leave NaN out.
        Operator::Lt | Operator::LtEq if matches!(left.expr, Expr::Column(_)) && is_number(&right) => {
            let lowest = semantics.cast(Typed::double(f64::NEG_INFINITY), &left.data_type)?;
            binary_expr(left.expr.clone(), operator, right.expr).and(left.expr.gt_eq(lowest.expr))
        }
        Operator::Lt | Operator::LtEq => {
            FLOAT_BELOW.call_with(&(operator == Operator::LtEq), vec![left, right], Boolean, semantics)?.expr
        }
        _ if is_number(&left) || is_number(&right) => binary_expr(left.expr, operator, right.expr),
        _ => binary_expr(normalize_key(left, semantics)?.expr, operator, normalize_key(right, semantics)?.expr),
    })
}

static FLOAT_BELOW: Kernel = Kernel::prepared("float_below", |setup| {
    let or_equal: bool = setup.parameters()?;
    let run = if setup.arguments[0] == Float { float_below::<f32> } else { float_below::<f64> };
    body(move |args| run(args, or_equal))
})
.strict();

fn float_below<T: Native + Into<f64>>(args: &Args, or_equal: bool) -> Result<ArrayRef> {
    // `a <= b` is `NOT b < a`.
    let (low, high) = (args.slice::<T>(usize::from(or_equal))?, args.slice::<T>(usize::from(!or_equal))?);
    let below = |a: T, b: T| (a < b) | (b.into().is_nan() & !a.into().is_nan());
    let values = match (low, high) {
        (_, &[b]) => BooleanBuffer::collect_bool(low.len(), |row| below(low[row], b)),
        (&[a], _) => BooleanBuffer::collect_bool(high.len(), |row| below(a, high[row])),
        _ => BooleanBuffer::collect_bool(low.len(), |row| below(low[row], high[row])),
    };
    Ok(Arc::new(BooleanArray::new(if or_equal { !&values } else { values }, args.nulls())))
}

fn between(mut call: Call) -> Result<Typed> {
    let (semantics, value) = (call.semantics, call.take(0));
    let above = semantics.call(">=", vec![value.clone(), call.take(1)])?;
    semantics.call("and", vec![above, semantics.call("<=", vec![value, call.take(2)])?])
}

fn is_in(call: Call) -> Result<Typed> {
    let semantics = call.semantics;
    let mut types: Vec<&DataType> = call.args.iter().map(|arg| &arg.data_type).collect();
    types.dedup();
    let common = common_type(types.iter().copied(), semantics)
        .or_else(|| types.iter().all(|other| has_same_shape(types[0], other)).then(|| types[0].clone()))
        .ok_or_else(|| call.differing_types())?;
    let common = comparable(common, &call)?;
    let has_floats = contains(&common, &DataType::is_floating);
    let mut nullable = false;
    let operand = |value: Typed| {
        let value = semantics.cast(value, &common)?;
        nullable |= value.nullable;
        Ok(if has_floats { normalize_key(value, semantics)?.folded().expr } else { value.expr })
    };
    let mut list: Vec<Expr> = call.args.into_iter().map(operand).collect::<Result<_>>()?;
    let value = list.remove(0);
    // DataFusion tries each item on no rows, and takes a CASE that then gives one value for a constant.
    let varies = |item: &Expr| item.any_column_refs() || item.contains_outer() || item.is_volatile();
    let (varying, constants): (Vec<_>, Vec<_>) =
        list.into_iter().partition(|item| varies(item) && !value.is_volatile());
    let among_constants = (!constants.is_empty()).then(|| value.clone().in_list(constants, false));
    let tests = among_constants.into_iter().chain(varying.into_iter().map(|item| value.clone().eq(item)));
    let expr = tests.tree_reduce(Expr::or).unwrap_or(Typed::boolean(false).expr);
    Ok(Typed::new(expr, Boolean, nullable))
}
