//! Decimal arithmetic, with Spark's result types. Results are exact until their one rounding.

use arrow::datatypes::i256;
use headrace_plan::settings::ALLOW_PRECISION_LOSS;
use headrace_plan::{DataType, Error, Result};

use super::Operation;
use crate::cast::format::write_decimal;
use crate::coercion::as_decimal;
use crate::decimal::{POWERS_OF_TEN, Rounding, divide, divide_wide, multiply, shift, widen, within};
use crate::kernel::{Body, Kernel, Setup, body};
use crate::types::sql_name;
use crate::{CastMode, Semantics, Typed};

const MAX: i32 = DataType::MAX_PRECISION as i32;
/// The fractional digits that a result keeps, however many whole ones it could have.
const KEPT_SCALE: i32 = 6;

fn digits_of(data_type: &DataType) -> (i32, i32) {
    as_decimal(data_type).map_or((MAX, 0), |(precision, scale)| (precision.into(), scale.into()))
}

/// Both operands are decimals.
pub(crate) fn decimal_operation(
    operation: Operation,
    mode: CastMode,
    left: Typed,
    right: Typed,
    semantics: &Semantics,
) -> Result<Typed> {
    let result =
        result_type(operation, &left.data_type, &right.data_type, semantics.settings.flag(&ALLOW_PRECISION_LOSS));
    let kernel = if operation.divides() { &DIVIDE } else { &ARITHMETIC };
    kernel.call_with(&(operation, mode), vec![left, right], result, semantics)
}

fn result_type(operation: Operation, left: &DataType, right: &DataType, may_lose_scale: bool) -> DataType {
    let ((p1, s1), (p2, s2)) = (digits_of(left), digits_of(right));
    let (whole, scale) = match operation {
        Operation::Add | Operation::Subtract => ((p1 - s1).max(p2 - s2) + 1, s1.max(s2)),
        Operation::Multiply => (p1 - s1 + p2 - s2 + 1, s1 + s2),
        Operation::Divide if may_lose_scale => (p1 - s1 + s2, KEPT_SCALE.max(s1 + p2 + 1)),
        Operation::Divide => {
            let (whole, scale) = (MAX.min(p1 - s1 + s2), (s1 + p2 + 1).clamp(KEPT_SCALE, MAX));
            let excess = whole + scale - MAX;
            if excess > 0 { (MAX, scale - excess / 2 - 1) } else { (whole, scale) }
        }
        Operation::Quotient => return DataType::Long,
        Operation::Remainder | Operation::Modulus => ((p1 - s1).min(p2 - s2), s1.max(s2)),
    };
    let kept =
        if may_lose_scale && whole + scale > MAX { (MAX - whole).max(scale.min(KEPT_SCALE)) } else { scale.min(MAX) };
    DataType::Decimal((whole + scale).clamp(1, MAX) as u8, kept as u8)
}

pub(super) static ARITHMETIC: Kernel = Kernel::prepared("decimal_arithmetic", prepare);
pub(super) static DIVIDE: Kernel = Kernel::prepared("decimal_divide", prepare).raising();

fn prepare(setup: &Setup) -> Result<Body> {
    let (operation, mode): (Operation, CastMode) = setup.parameters()?;
    let ((p1, s1), (p2, s2), (precision, scale)) =
        (digits_of(&setup.arguments[0]), digits_of(&setup.arguments[1]), digits_of(&setup.result));
    let scales = Scales { left: s1, right: s2, result: scale };
    // Where the result's type holds every result, nothing is rounded or checked.
    match operation {
        Operation::Add | Operation::Subtract if (p1 - s1).max(p2 - s2) + s1.max(s2) < MAX => {
            let sign = if operation == Operation::Add { 1 } else { -1 };
            let (left, right) = (POWERS_OF_TEN[(scale - s1) as usize], sign * POWERS_OF_TEN[(scale - s2) as usize]);
            return match (left, right) {
                (1, 1) => body(|args| args.map2(i128::wrapping_add)),
                (1, -1) => body(|args| args.map2(i128::wrapping_sub)),
                // This multiplies only a constant in `1 - discount`, and that once for a batch.
                (_, 1) => body(move |args| args.map2(|a: i128, b: i128| a.wrapping_mul(left).wrapping_add(b))),
                (_, -1) => body(move |args| args.map2(|a: i128, b: i128| a.wrapping_mul(left).wrapping_sub(b))),
                _ => body(move |args| args.map2(|a: i128, b: i128| a.wrapping_add(b.wrapping_mul(right)))),
            };
        }
        Operation::Multiply if p1 + p2 < MAX => return body(|args| args.map2(i128::wrapping_mul)),
        _ => {}
    }
    let calculate = move |a: i128, b: i128, result_type: &DataType| {
        if operation.divides() && b == 0 {
            return if mode == CastMode::Ansi { Err(operation.by_zero()) } else { Ok(None) };
        }
        let result = scales.narrow(operation, a, b).or_else(|| scales.wide(operation, a, b));
        let most_digits = if operation == Operation::Quotient { MAX } else { precision };
        match result.and_then(|result| within(result, most_digits as u8)) {
            None if mode == CastMode::Ansi => Err(scales.overflow(operation, a, b, result_type)),
            result => Ok(result),
        }
    };
    let keeps_products = operation == Operation::Multiply && scale == s1 + s2 && precision == MAX;
    body(move |args| {
        // A product of 64-bit factors has at most 38 digits.
        if keeps_products {
            let mut high_bits = 0;
            let products = args.map2(|a: i128, b: i128| {
                let (narrow_a, narrow_b) = (i128::from(a as i64), i128::from(b as i64));
                high_bits |= (((a ^ narrow_a) | (b ^ narrow_b)) >> 64) as u64;
                narrow_a * narrow_b
            })?;
            if high_bits == 0 {
                return Ok(products);
            }
        }
        match &args.setup.result {
            long @ DataType::Long => args.try_map2(|a, b| Ok(calculate(a, b, long)?.map(|quotient| quotient as i64))),
            decimal => args.try_map2(|a, b| calculate(a, b, decimal)),
        }
    })
}

#[derive(Clone, Copy)]
struct Scales {
    left: i32,
    right: i32,
    result: i32,
}

impl Scales {
    /// The result, if 128 bits are enough to find it.
    #[inline]
    fn narrow(self, operation: Operation, a: i128, b: i128) -> Option<i128> {
        let up = |value, places| shift(value, places, Rounding::Down);
        let common = self.left.max(self.right);
        let aligned = || up(a, common - self.left).zip(up(b, common - self.right));
        let (exact, scale) = match operation {
            Operation::Add => (aligned().and_then(|(a, b)| a.checked_add(b))?, common),
            Operation::Subtract => (aligned().and_then(|(a, b)| a.checked_sub(b))?, common),
            Operation::Multiply => (multiply(a, b)?, self.left + self.right),
            Operation::Divide => {
                let places = self.result + self.right - self.left;
                return Some(divide(up(a, places.max(0))?, up(b, (-places).max(0))?, Rounding::HalfUp));
            }
            Operation::Quotient => return aligned().map(|(a, b)| divide(a, b, Rounding::Down)),
            Operation::Remainder | Operation::Modulus => {
                let (a, b) = aligned()?;
                let rest = a % b;
                (if operation == Operation::Modulus && rest < 0 { rest.checked_add(b)? % b } else { rest }, common)
            }
        };
        shift(exact, self.result - scale, Rounding::HalfUp)
    }

    /// `None` if no decimal holds the result.
    #[cold]
    fn wide(self, operation: Operation, a: i128, b: i128) -> Option<i128> {
        let up = |value, places: i32| widen(value, places.max(0) as u32);
        let common = self.left.max(self.right);
        let (left, right) = (up(a, common - self.left)?, up(b, common - self.right)?);
        let (exact, scale) = match operation {
            Operation::Add => (left + right, common),
            Operation::Subtract => (left - right, common),
            Operation::Multiply => (up(a, 0)? * up(b, 0)?, self.left + self.right),
            Operation::Divide => {
                let places = self.result + self.right - self.left;
                return divide_wide(up(a, places)?, up(b, -places)?);
            }
            Operation::Quotient => return (left / right).to_i128(),
            Operation::Modulus if left % right < i256::ZERO => ((left % right + right) % right, common),
            Operation::Remainder | Operation::Modulus => (left % right, common),
        };
        divide_wide(exact, up(1, scale - self.result)?)
    }

    #[cold]
    fn overflow(self, operation: Operation, a: i128, b: i128, result: &DataType) -> Error {
        let (symbol, lenient) = operation.spellings();
        let mut sum = String::new();
        write_decimal(&mut sum, a, self.left as u8);
        sum.extend([" ", symbol, " "]);
        write_decimal(&mut sum, b, self.right as u8);
        let message = format!("{sum} does not fit in {}. Use `{lenient}` to get NULL for it.", sql_name(result));
        Error::runtime("NUMERIC_VALUE_OUT_OF_RANGE.WITH_SUGGESTION", message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::XorShift;

    #[test]
    fn narrow_and_wide_arithmetic_agree() {
        use Operation::*;
        let mut random = XorShift::new(3);
        for _ in 0..3_000 {
            let mut operand = || {
                let value = (i128::from(random.next_long()) * i128::from(random.next_long())) >> random.below(126);
                (value | 1, DataType::Decimal(38, random.below(39) as u8))
            };
            let ((a, left), (b, right)) = (operand(), operand());
            for operation in [Add, Subtract, Multiply, Divide, Quotient, Remainder, Modulus] {
                let result = digits_of(&result_type(operation, &left, &right, true)).1;
                let scales = Scales { left: digits_of(&left).1, right: digits_of(&right).1, result };
                if let Some(narrow) = scales.narrow(operation, a, b) {
                    assert_eq!(Some(narrow), scales.wide(operation, a, b), "{a} {operation:?} {b}");
                }
            }
        }
    }
}
