//! Kernels for integers and floats.

use std::fmt::Display;

use arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, make_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use headrace_plan::{DataType, Error, Result};

use super::Operation;
use crate::CastMode;
use crate::errors::OrError;
use crate::kernel::{Args, Body, Kernel, Native, Setup, body};
use crate::types::sql_name;

trait Number: Native + ArrowNativeTypeOp + Display {
    /// The wrapped result, and whether it wrapped.
    fn overflowing(self, operation: Operation, other: Self) -> (Self, bool);

    fn magnitude(self) -> Self;
}

macro_rules! numbers {
    (integers: $($integer:ty),+; floats: $($float:ty),+) => {
        $(impl Number for $integer {
            #[inline(always)]
            fn overflowing(self, operation: Operation, other: Self) -> (Self, bool) {
                match operation {
                    Operation::Add => self.overflowing_add(other),
                    Operation::Subtract => self.overflowing_sub(other),
                    Operation::Multiply => self.overflowing_mul(other),
                    _ if other == 0 => (0, false),
                    Operation::Divide | Operation::Quotient => self.overflowing_div(other),
                    Operation::Remainder | Operation::Modulus => (self.wrapping_rem(other), false),
                }
            }

            fn magnitude(self) -> Self {
                self.wrapping_abs()
            }
        })+

        $(impl Number for $float {
            #[inline(always)]
            fn overflowing(self, operation: Operation, other: Self) -> (Self, bool) {
                let result = match operation {
                    Operation::Add => self + other,
                    Operation::Subtract => self - other,
                    Operation::Multiply => self * other,
                    Operation::Divide | Operation::Quotient => self / other,
                    Operation::Remainder | Operation::Modulus => self % other,
                };
                (result, false)
            }

            fn magnitude(self) -> Self {
                self.abs()
            }
        })+
    };
}

numbers!(integers: i8, i16, i32, i64, i128; floats: f32, f64);

/// The instance of a generic function for a number's type.
macro_rules! for_number {
    ($data_type:expr, $function:ident) => {
        match $data_type {
            DataType::Byte => $function::<i8>,
            DataType::Short => $function::<i16>,
            DataType::Int => $function::<i32>,
            DataType::Long => $function::<i64>,
            DataType::Float => $function::<f32>,
            DataType::Double => $function::<f64>,
            _ => $function::<i128>,
        }
    };
}

pub(crate) static CHECKED: Kernel = Kernel::prepared("checked_arithmetic", prepare);
pub(super) static DIVIDE: Kernel = Kernel::prepared("divide", prepare).raising();

fn prepare(setup: &Setup) -> Result<Body> {
    let (operation, mode) = setup.parameters()?;
    let run = for_number!(setup.result, calculate);
    body(move |args| run(args, operation, mode))
}

/// Calculates every row without a branch, and looks for the rows that failed only if some did.
fn calculate<T: Number>(args: &Args, operation: Operation, mode: CastMode) -> Result<ArrayRef> {
    let mut any_overflow = false;
    let mut step = |operation, a: T, b: T| {
        let (result, overflows) = a.overflowing(operation, b);
        any_overflow |= overflows;
        result
    };
    let result = match operation {
        Operation::Add => args.map2(|a, b| step(Operation::Add, a, b)),
        Operation::Subtract => args.map2(|a, b| step(Operation::Subtract, a, b)),
        Operation::Multiply => args.map2(|a, b| step(Operation::Multiply, a, b)),
        Operation::Divide | Operation::Quotient => args.map2(|a, b| step(Operation::Divide, a, b)),
        Operation::Remainder | Operation::Modulus => args.map2(|a, b| match step(Operation::Remainder, a, b) {
            // Java adds narrow integers as INT, where a negative divisor gives the rest back.
            rest if size_of::<T>() < 4 && b < T::ZERO => rest,
            rest if operation == Operation::Modulus && rest < T::ZERO => {
                step(Operation::Remainder, rest.add_wrapping(b), b)
            }
            rest => rest,
        }),
    }?;
    let (left, right) = (args.slice::<T>(0)?, args.slice::<T>(1)?);
    let checks_overflow = any_overflow && mode != CastMode::Legacy;
    if !(checks_overflow || (operation.divides() && right.contains(&T::ZERO))) {
        return Ok(result);
    }
    let operands = |row: usize| (left[row.min(left.len() - 1)], right[row.min(right.len() - 1)]);
    let is_fine = BooleanBuffer::collect_bool(args.rows(), |row| {
        let (a, b) = operands(row);
        !((operation.divides() && b == T::ZERO) || (checks_overflow && a.overflowing(operation, b).1))
    });
    if mode != CastMode::Ansi {
        let nulls = NullBuffer::union(result.nulls(), Some(&NullBuffer::new(is_fine)));
        return result.to_data().into_builder().nulls(nulls).build().map(make_array).or_error();
    }
    match (!&is_fine).set_indices().find(|row| result.is_valid(*row)).map(operands) {
        None => Ok(result),
        Some((_, b)) if operation.divides() && b == T::ZERO => Err(operation.by_zero()),
        Some((a, b)) => {
            let (symbol, lenient) = operation.spellings();
            let data_type = &args.setup.result;
            let class = if size_of::<T>() < 4 { "BINARY_ARITHMETIC_OVERFLOW" } else { "ARITHMETIC_OVERFLOW" };
            let message = format!(
                "{a} {symbol} {b} overflows {}. Cast to a wider type, or use `{lenient}` to get NULL.",
                sql_name(data_type)
            );
            Err(Error::runtime(class, message))
        }
    }
}

/// `abs` if its parameter is true, and otherwise negation.
pub(super) static SIGN_CHANGE: Kernel = Kernel::prepared("sign_change", |setup| {
    let (is_abs, run) = (setup.parameters()?, for_number!(setup.result, change_sign));
    body(move |args| run(args, is_abs))
})
.strict();

fn change_sign<T: Number>(args: &Args, is_abs: bool) -> Result<ArrayRef> {
    let (values, array) = (args.slice::<T>(0)?, args.raw(0));
    let overflows = |row: &usize| T::ZERO.overflowing(Operation::Subtract, values[*row]).1 && array.is_valid(*row);
    if args.ansi()
        && let Some(row) = (0..values.len()).find(overflows)
    {
        let message = format!(
            "The opposite of {} overflows {}. Cast to a wider type.",
            values[row],
            sql_name(&args.setup.result)
        );
        return Err(Error::runtime("ARITHMETIC_OVERFLOW", message));
    }
    if is_abs { args.map1(T::magnitude) } else { args.map1(T::neg_wrapping) }
}
