//! Unscaled decimal values: rescaling, rounding and conversion.

use arrow::datatypes::i256;
use serde::{Deserialize, Serialize};

use crate::cast::digits::Digits;

/// Every power of ten that an `i128` holds.
pub const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rounding {
    HalfUp,
    HalfEven,
    Floor,
    Ceiling,
    /// Towards zero.
    Down,
}

/// `value`, if it has at most `precision` digits.
#[inline]
pub fn within(value: i128, precision: u8) -> Option<i128> {
    (value.unsigned_abs() < POWERS_OF_TEN[usize::from(precision)] as u128).then_some(value)
}

/// `dividend / divisor`, for a divisor other than zero.
#[inline]
pub fn divide(dividend: i128, divisor: i128, rounding: Rounding) -> i128 {
    let (top, bottom) = (dividend.unsigned_abs(), divisor.unsigned_abs());
    let quotient = match (u64::try_from(top), u64::try_from(bottom)) {
        (Ok(top), Ok(bottom)) => u128::from(top / bottom),
        _ => top / bottom,
    };
    let rest = top - quotient * bottom;
    let is_negative = (dividend < 0) != (divisor < 0);
    let moves_away = match rounding {
        Rounding::HalfUp => rest >= bottom - rest,
        Rounding::HalfEven => rest > bottom - rest || (rest == bottom - rest && quotient % 2 == 1),
        Rounding::Floor => rest != 0 && is_negative,
        Rounding::Ceiling => rest != 0 && !is_negative,
        Rounding::Down => false,
    };
    let magnitude = (quotient + u128::from(moves_away)) as i128;
    if is_negative { magnitude.wrapping_neg() } else { magnitude }
}

/// `value * 10^places`, rounded; `None` on overflow.
#[inline]
pub fn shift(value: i128, places: i32, rounding: Rounding) -> Option<i128> {
    match POWERS_OF_TEN.get(places.unsigned_abs() as usize) {
        _ if places == 0 || value == 0 => Some(value),
        Some(power) if places > 0 => multiply(value, *power),
        Some(power) => Some(divide(value, *power, rounding)),
        None if places > 0 => None,
        // Only the sign is left to matter.
        None => Some(divide(value.signum(), 10, rounding)),
    }
}

/// A checked product, which is quick for factors of 64 bits.
#[inline]
pub fn multiply(left: i128, right: i128) -> Option<i128> {
    match (i64::try_from(left), i64::try_from(right)) {
        (Ok(left), Ok(right)) => Some(i128::from(left) * i128::from(right)),
        _ => left.checked_mul(right),
    }
}

/// `value * 10^places` in 256 bits; `None` on overflow.
pub fn widen(value: i128, places: u32) -> Option<i256> {
    i256::from_i128(10).checked_pow(places)?.checked_mul(i256::from_i128(value))
}

/// `dividend / divisor`, rounded half up; `None` if it does not fit.
pub fn divide_wide(dividend: i256, divisor: i256) -> Option<i128> {
    let rest = dividend.checked_rem(divisor)?.wrapping_abs();
    let away = if rest >= divisor.wrapping_abs() - rest { dividend.signum() * divisor.signum() } else { i256::ZERO };
    (dividend.checked_div(divisor)? + away).to_i128()
}

/// The double nearest to `unscaled / 10^scale`.
#[inline]
pub fn to_double(unscaled: i128, scale: i32) -> f64 {
    if unscaled.unsigned_abs() < 1 << 53 && (0..=22).contains(&scale) {
        // Both are exact, so the quotient is rounded once.
        return unscaled as i64 as f64 / DOUBLE_POWERS_OF_TEN[scale as usize];
    }
    format!("{unscaled}e{}", -scale).parse().unwrap_or(f64::NAN)
}

/// The float nearest to `unscaled / 10^scale`.
pub fn to_float(unscaled: i128, scale: i32) -> f32 {
    if unscaled.unsigned_abs() < 1 << 24 && (0..=10).contains(&scale) {
        return unscaled as i32 as f32 / DOUBLE_POWERS_OF_TEN[scale as usize] as f32;
    }
    format!("{unscaled}e{}", -scale).parse().unwrap_or(f32::NAN)
}

const DOUBLE_POWERS_OF_TEN: [f64; 23] = {
    let mut powers = [1.0; 23];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10.0;
        exponent += 1;
    }
    powers
};

/// The unscaled value of a double's printed digits at `scale`; `None` if it is not finite or does not fit.
#[inline]
pub fn from_double(value: f64, scale: i32, rounding: Rounding) -> Option<i128> {
    if matches!(rounding, Rounding::HalfUp | Rounding::HalfEven)
        && let Some(power) = DOUBLE_POWERS_OF_TEN.get(scale as usize)
    {
        // Away from a tie, the product's own error cannot change the result.
        let scaled = value * power;
        let nearest = (scaled + 0.5_f64.copysign(scaled)) as i64;
        if scaled.abs() < 1e12 && (scaled - nearest as f64).abs() < 0.499 {
            return Some(nearest.into());
        }
    }
    let digits = value.is_finite().then(|| Digits::of_double(value))?;
    let significand = i128::from(digits.significand);
    shift(if value < 0.0 { -significand } else { significand }, digits.exponent.saturating_add(scale), rounding)
}
