//! The arithmetic operators: which types they take and give, and when they fail.

mod decimals;
mod numbers;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Operator, binary_expr};
use headrace_plan::DataType::{self, *};
use headrace_plan::{Dialect, Error, Result};
use serde::{Deserialize, Serialize};

use decimals::decimal_operation;

pub(crate) use self::numbers::CHECKED;
use crate::coercion::{as_decimal, common_type_without_strings, literal_as_decimal, string_meets};
use crate::conditional::only_where;
use crate::errors::mismatch;
use crate::logic::is_raising;
use crate::names::infix;
use crate::size::expr_size;
use crate::types::sql_name;
use crate::{Call, CastMode, Family, Function, Naming, Typed, cast, time};

pub(crate) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("+ - * / % div", 2, 2, binary).named(operator_name),
        Function::scalar("mod pmod try_add try_subtract try_multiply try_divide try_mod", 2, 2, binary),
        Function::scalar("negative", 1, 1, unary).named(|call| format!("(- {})", call.arg(0))),
        // What the parser makes of `negative(x)`, whose column is not named as the operator's is.
        Function::scalar("negative_by_name", 1, 1, |call| unary(Call { name: "negative", ..call }))
            .shown_as("negative"),
        Function::scalar("positive", 1, 1, unary).named(|call| format!("(+ {})", call.arg(0))),
        Function::scalar("abs", 1, 1, unary),
    ],
    kernels: &[&numbers::CHECKED, &numbers::DIVIDE, &numbers::SIGN_CHANGE, &decimals::ARITHMETIC, &decimals::DIVIDE],
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// `div`.
    Quotient,
    Remainder,
    /// `pmod`.
    Modulus,
}

impl Operation {
    fn divides(self) -> bool {
        !matches!(self, Self::Add | Self::Subtract | Self::Multiply)
    }

    /// Its symbol, and the function that gives NULL where it fails.
    fn spellings(self) -> (&'static str, &'static str) {
        match self {
            Self::Add => ("+", "try_add"),
            Self::Subtract => ("-", "try_subtract"),
            Self::Multiply => ("*", "try_multiply"),
            Self::Divide => ("/", "try_divide"),
            Self::Quotient => ("div", "try_divide"),
            Self::Remainder | Self::Modulus => ("%", "try_mod"),
        }
    }

    fn by_zero(self) -> Error {
        let class =
            if matches!(self, Self::Remainder | Self::Modulus) { "REMAINDER_BY_ZERO" } else { "DIVIDE_BY_ZERO" };
        Error::runtime(class, format!("Division by zero. Use `{}` to get NULL for it.", self.spellings().1))
    }
}

fn operator_name(call: &Naming) -> std::string::String {
    let temporal = call.types.first_chunk().and_then(|[left, right]| time::arithmetic_name(call, [left, right]));
    temporal.unwrap_or_else(|| infix(call))
}

fn is_temporal(data_type: &DataType) -> bool {
    matches!(data_type, Date | Time) || data_type.is_timestamp() || data_type.is_interval()
}

fn binary(mut call: Call) -> Result<Typed> {
    let operation = match call.name {
        "+" | "try_add" => Operation::Add,
        "-" | "try_subtract" => Operation::Subtract,
        "*" | "try_multiply" => Operation::Multiply,
        "/" | "try_divide" => Operation::Divide,
        "div" => Operation::Quotient,
        "pmod" => Operation::Modulus,
        _ => Operation::Remainder,
    };
    if call.args.iter().any(|arg| is_temporal(&arg.data_type))
        && !matches!(operation, Operation::Remainder | Operation::Modulus)
    {
        return time::arithmetic(call);
    }
    let semantics = call.semantics;
    let mode = if call.name.starts_with("try_") { CastMode::Try } else { semantics.cast_mode() };
    let common = operand_type(&mut call, "numbers", DataType::is_numeric)?;
    let common = match (operation, common) {
        (Operation::Divide, _) if *call.type_of(0) == Null => Double,
        (_, decimal @ Decimal(..)) => decimal,
        (Operation::Quotient, Null | Byte | Short | Int | Long) => Long,
        (Operation::Quotient, Float | Double) => {
            return Err(wrong_operands(&call, "integers, decimals or intervals", true));
        }
        (Operation::Divide, _) | (_, Null) => Double,
        (_, other) => other,
    };
    if let Decimal(..) | HugeInt = common {
        literal_as_decimal(&mut call.args, semantics)?;
        for index in 0..2 {
            let own =
                as_decimal(call.type_of(index)).map_or(common.clone(), |(precision, scale)| Decimal(precision, scale));
            call.force_arg(index, &own)?;
        }
        skip_beside_null(&mut call, operation);
        let result = decimal_operation(operation, mode, call.take(0), call.take(1), semantics)?;
        return Ok(if common == HugeInt && result.data_type != Long {
            Typed { data_type: HugeInt, ..result }
        } else {
            result
        });
    }
    (0..2).try_for_each(|index| call.force_arg(index, &common))?;
    skip_beside_null(&mut call, operation);
    let nullable = operation.divides() || mode == CastMode::Try || call.args.iter().any(|arg| arg.nullable);
    if let Some(operator) = native_operator(operation, mode, &call.args[1]) {
        return Ok(Typed::new(binary_expr(call.take(0).expr, operator, call.take(1).expr), common, nullable));
    }
    let kernel = if operation.divides() { &numbers::DIVIDE } else { &numbers::CHECKED };
    Ok(Typed { nullable, ..call.run_with(kernel, &(operation, mode), common)? })
}

/// Spark evaluates a divisor or a left operand first, and the other only where that is not NULL.
fn skip_beside_null(call: &mut Call, operation: Operation) {
    /// The first operand is repeated, which in a chain doubles at each step.
    const LARGEST_REPEATED: usize = 20;
    let (first, second) = if operation.divides() { (1, 0) } else { (0, 1) };
    let (guard, guarded) = (&call.args[first], &call.args[second]);
    if call.semantics.dialect == Dialect::Spark
        && guard.nullable
        && is_raising(&guarded.expr)
        && !(guarded.is_foldable() || guard.expr.is_volatile() || expr_size(&guard.expr) > LARGEST_REPEATED)
    {
        let is_needed = guard.expr.clone().is_not_null();
        call.args[second] = only_where(is_needed, call.take(second));
    }
}

/// DataFusion's operator, where it cannot differ: its integers wrap, and it fails on a zero divisor.
fn native_operator(operation: Operation, mode: CastMode, right: &Typed) -> Option<Operator> {
    let may_wrap = mode == CastMode::Legacy || right.data_type.is_floating();
    let is_safe_divisor = || match right.as_literal() {
        Some(ScalarValue::Float64(Some(divisor))) => *divisor != 0.0,
        Some(_) => right.constant_integer().is_some_and(|divisor| divisor > 0),
        None => false,
    };
    match operation {
        Operation::Add if may_wrap => Some(Operator::Plus),
        Operation::Subtract if may_wrap => Some(Operator::Minus),
        Operation::Multiply if may_wrap => Some(Operator::Multiply),
        Operation::Divide | Operation::Quotient if is_safe_divisor() => Some(Operator::Divide),
        Operation::Remainder if is_safe_divisor() => Some(Operator::Modulo),
        _ => None,
    }
}

/// Casts a string among two operands to a number, and finds their common type, which must be
/// `Null` or pass `accepts`.
pub(crate) fn operand_type(call: &mut Call, wanted: &str, accepts: fn(&DataType) -> bool) -> Result<DataType> {
    let semantics = call.semantics;
    for (index, other) in [(0, 1), (1, 0)] {
        if *call.type_of(index) == String {
            let number = if semantics.ansi { string_meets(call.type_of(other), true) } else { Some(Double) };
            if let Some(number) = number.filter(DataType::is_numeric) {
                let mode = if call.name.starts_with("try_") { CastMode::Try } else { semantics.cast_mode() };
                call.args[index] = cast(call.take(index), &number, mode, semantics)?;
            }
        }
    }
    match common_type_without_strings([call.type_of(0), call.type_of(1)], semantics) {
        Some(common) if common == Null || accepts(&common) => Ok(common),
        common => Err(wrong_operands(call, wanted, common.is_some())),
    }
}

fn wrong_operands(call: &Call, wanted: &str, have_common_type: bool) -> Error {
    let (left, right) = (sql_name(call.type_of(0)), sql_name(call.type_of(1)));
    let subclass = if have_common_type { "BINARY_OP_WRONG_TYPE" } else { "BINARY_OP_DIFF_TYPES" };
    mismatch(subclass, format!("`{}` takes {wanted}, not {left} and {right}.", call.name))
}

fn unary(mut call: Call) -> Result<Typed> {
    if call.type_of(0).is_interval() {
        return if call.name == "positive" { Ok(call.take(0)) } else { time::arithmetic(call) };
    }
    call.cast_arg_to_number(0)?;
    if call.name == "positive" {
        return Ok(call.take(0));
    }
    let (is_abs, data_type) = (call.name == "abs", call.type_of(0).clone());
    call.run_with(&numbers::SIGN_CHANGE, &is_abs, data_type)
}
