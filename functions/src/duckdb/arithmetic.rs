//! Operators on numbers. Integers and decimals fail on overflow; a zero divisor gives NULL for
//! them, and infinity or NaN for floats.

use arrow::array::ArrayRef;
use headrace_plan::DataType::{self, *};
use headrace_plan::{Error, Result};
use headrace_sql::duckdb_type_name;

use super::coercion::{as_decimal, combined_type, expect, expect_number, unify, wrong_type};
use super::{as_spark, dates, out_of_range, spark};
use crate::decimal::{multiply, within};
use crate::errors::mismatch;
use crate::kernel::body;
use crate::types::to_arrow;
use crate::{Args, Call, Family, Function, Kernel, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("+ add", 2, 2, |call| binary(call, "+")),
        Function::scalar("- subtract", 2, 2, |call| binary(call, "-")),
        Function::scalar("* multiply", 2, 2, |call| binary(call, "*")),
        Function::scalar("/", 2, 2, |call| binary(call, "/")),
        Function::scalar("// divide", 2, 2, |call| binary(call, "//")),
        Function::scalar("% mod", 2, 2, |call| binary(call, "%")),
        Function::scalar("negative", 1, 1, |call| match call.type_of(0).is_interval() {
            true => call.semantics.call("*", vec![call.args[0].clone(), Typed::int(-1)]),
            false => unary(call, "negative"),
        }),
        Function::scalar("positive", 1, 1, |call| unary(call, "positive")),
        Function::scalar("abs @", 1, 1, |call| unary(call, "abs")),
        Function::scalar("& | ~", 1, 2, |call| bitwise(call.name, call)),
        Function::scalar("xor", 2, 2, |call| bitwise("^", call)),
        Function::scalar("bit_count", 1, 1, |mut call| {
            let (semantics, bits) =
                (call.semantics, to_arrow(&integer_operands(&mut call)?).primitive_width().unwrap_or(8) * 8);
            expect(&mut call, &[Long])?;
            let own_bits = semantics.call("&", vec![call.take(0), Typed::long((u64::MAX >> (64 - bits)) as i64)])?;
            semantics.cast(spark(semantics, "bit_count", [own_bits])?, &Byte)
        }),
        Function::scalar("<< >>", 2, 2, shift),
    ],
    kernels: &[&FLOATS, &EXACT, &SHIFT_LEFT, &SHIFT_RIGHT],
};

fn unary(mut call: Call, name: &str) -> Result<Typed> {
    expect_number(&mut call, 0, &Long)?;
    as_spark(call, name)
}

pub(super) fn wrong_operands(call: &Call) -> Error {
    let (left, right) = (duckdb_type_name(call.type_of(0)), duckdb_type_name(call.type_of(1)));
    mismatch("BINARY_OP_DIFF_TYPES", format!("`{}` does not apply to {left} and {right}. Add a CAST.", call.name))
}

fn binary(mut call: Call, operator: &'static str) -> Result<Typed> {
    if call
        .args
        .iter()
        .any(|arg| matches!(arg.data_type, Date | Time | Timestamp | TimestampNtz) || arg.data_type.is_interval())
    {
        return dates::arithmetic(call, operator);
    }
    let has_boolean = call.args.iter().any(|arg| arg.data_type == Boolean);
    let common = match combined_type(&call.args) {
        Ok(Null) => Long,
        Ok(number) if number.is_numeric() && !has_boolean => number,
        _ => return Err(wrong_operands(&call)),
    };
    let common = match (operator, common) {
        (_, Float) => Float,
        ("/", _) | ("//", Decimal(..)) => Double,
        ("+" | "-" | "*", common @ Decimal(..)) => return decimals(call, operator, &common),
        (_, common) => common,
    };
    (0..2).try_for_each(|index| call.force_arg(index, &common))?;
    match (operator, &common) {
        (_, Decimal(..) | HugeInt) => call.run_with(&EXACT, &operator, common),
        ("+" | "-" | "*", _) => as_spark(call, operator),
        (_, Float | Double) => call.run_with(&FLOATS, &operator, common),
        _ => {
            let result = call.semantics.spark(false).call(if operator == "%" { "%" } else { "div" }, call.args)?;
            call.semantics.cast(result, &common)
        }
    }
}

/// DuckDB keeps a result within 18 digits if its operands are, and fails where it needs more.
fn decimals(mut call: Call, operator: &str, common: &DataType) -> Result<Typed> {
    const NARROW: u8 = 18;
    let digits = |index| as_decimal(call.type_of(index)).or(as_decimal(common)).unwrap_or_default();
    let operands @ [(left_width, left_scale), (right_width, right_scale)] = [digits(0), digits(1)];
    let (width, scale) = if operator == "*" {
        (left_width + right_width, left_scale + right_scale)
    } else {
        let scale = left_scale.max(right_scale);
        ((left_width - left_scale).max(right_width - right_scale) + scale + 1, scale)
    };
    if scale > DataType::MAX_PRECISION {
        return Err(Error::invalid(format!(
            "The product needs {scale} decimal places, and the most is 38. Cast to DOUBLE."
        )));
    }
    let is_narrow = left_width.max(right_width) <= NARROW && (operator != "*" || scale < NARROW);
    let result = Decimal(width.min(if is_narrow { NARROW } else { DataType::MAX_PRECISION }), scale);
    for (index, (width, scale)) in operands.into_iter().enumerate() {
        call.force_arg(index, &if operator == "*" { Decimal(width, scale) } else { result.clone() })?;
    }
    call.run_with(&EXACT, &operator, result)
}

static EXACT: Kernel = Kernel::prepared("duckdb_exact", |setup| {
    let operator: std::string::String = setup.parameters()?;
    body(move |args| match operator.as_str() {
        "+" => exact(args, i128::checked_add),
        "-" => exact(args, i128::checked_sub),
        "*" => exact(args, multiply),
        "//" => args.try_map2(|a: i128, b: i128| Ok(a.checked_div(b))),
        _ => args.try_map2(|a: i128, b: i128| Ok(a.checked_rem(b))),
    })
});

fn exact(args: &Args, operation: impl Fn(i128, i128) -> Option<i128>) -> Result<ArrayRef> {
    let (width, _) = as_decimal(&args.setup.result).unwrap_or_default();
    args.try_map2(|a, b| match operation(a, b).and_then(|result| within(result, width)) {
        None => Err(out_of_range(format!("A result of type {}", duckdb_type_name(&args.setup.result)))),
        result => Ok(result),
    })
}

static FLOATS: Kernel = Kernel::prepared("duckdb_divide", |setup| {
    let operator: std::string::String = setup.parameters()?;
    body(move |args| match (operator.as_str(), &args.setup.result) {
        ("%", Float) => args.map2(|a: f32, b: f32| a % b),
        ("%", _) => args.map2(|a: f64, b: f64| a % b),
        ("/", Float) => args.map2(|a: f32, b: f32| a / b),
        ("/", _) => args.map2(|a: f64, b: f64| a / b),
        (_, Float) => args.try_map2(|a: f32, b: f32| Ok((b != 0.0).then(|| a / b))),
        _ => args.try_map2(|a: f64, b: f64| Ok((b != 0.0).then(|| a / b))),
    })
});

fn integer_operands(call: &mut Call) -> Result<DataType> {
    match unify(call)? {
        Null => expect(call, &[Long]).map(|()| Long),
        integer @ (Byte | Short | Int | Long) => Ok(integer),
        _ => Err(wrong_type(call, 0, "an integer of at most 64 bits")),
    }
}

fn bitwise(name: &str, mut call: Call) -> Result<Typed> {
    integer_operands(&mut call)?;
    as_spark(call, name)
}

fn shift(mut call: Call) -> Result<Typed> {
    let (result, semantics) = (integer_operands(&mut call)?, call.semantics);
    expect(&mut call, &[Long])?;
    let kernel = if call.name == "<<" { &SHIFT_LEFT } else { &SHIFT_RIGHT };
    semantics.cast(call.run(kernel, Long)?, &result)
}

static SHIFT_LEFT: Kernel = Kernel::new("duckdb_shift_left", |args| {
    args.try_map2(|value: i64, places: i64| match value {
        0 if places >= 0 => Ok(Some(0)),
        1.. if (0..value.leading_zeros().into()).contains(&places) => Ok(Some(value << places)),
        _ => Err(out_of_range(format!("{value} << {places}"))),
    })
})
.strict();

static SHIFT_RIGHT: Kernel = Kernel::new("duckdb_shift_right", |args| {
    args.map2(|value: i64, places: i64| if (0..64).contains(&places) { value >> places } else { 0 })
})
.strict();
