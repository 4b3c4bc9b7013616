//! The decimal digits of any number, for the functions that format one.

use crate::cast::digits::Digits;

/// The magnitude `significand * 10^exponent`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Magnitude {
    pub significand: u128,
    pub exponent: i32,
}

impl Magnitude {
    pub fn of_decimal(unscaled: i128, scale: u8) -> Self {
        Self { significand: unscaled.unsigned_abs(), exponent: -i32::from(scale) }
    }

    /// With the digits that Java prints for a finite double.
    pub fn of_double(value: f64) -> Self {
        let Digits { significand, exponent } = Digits::of_double(value);
        Self { significand: significand.into(), exponent }
    }

    /// The power of ten of the first digit; 0 for zero.
    pub fn order(self) -> i32 {
        self.significand.checked_ilog10().map_or(0, |digits| digits as i32 + self.exponent)
    }

    #[must_use]
    pub fn times_power_of_ten(self, power: i32) -> Self {
        Self { exponent: self.exponent + power, ..self }
    }

    /// Keeps `places` after the point. `raises_tie` is given the digits that are kept.
    #[must_use]
    pub fn rounded(self, places: i32, raises_tie: impl FnOnce(u128) -> bool) -> Self {
        let Ok(dropped @ 1..) = u32::try_from(-i64::from(places) - i64::from(self.exponent)) else { return self };
        let Some(unit) = 10u128.checked_pow(dropped) else { return Self { significand: 0, exponent: -places } };
        let kept = self.significand / unit;
        let rest = self.significand - kept * unit;
        let is_raised = rest > unit / 2 || (rest == unit / 2 && raises_tie(kept));
        Self { significand: kept + u128::from(is_raised), exponent: -places }
    }

    /// Writes at least `layout.whole` digits before the point and `layout.fraction` after it, and
    /// others unless they are zeros at either end.
    pub fn write(self, layout: Layout, out: &mut String) {
        let mut buffer = itoa::Buffer::new();
        let all = buffer.format(self.significand);
        let digits = all.trim_end_matches('0').as_bytes();
        // The number of digits before the point, which is negative below 0.1.
        let point = if digits.is_empty() { 0 } else { all.len() as i64 + i64::from(self.exponent) };
        let digit = |index: i64| {
            char::from(usize::try_from(index).ok().and_then(|index| digits.get(index)).map_or(b'0', |digit| *digit))
        };
        let fraction = (digits.len() as i64 - point).max(layout.fraction as i64);
        let whole = point.max(layout.whole as i64).max(i64::from(fraction == 0));
        for left in (0..whole).rev() {
            out.push(digit(point - 1 - left));
            out.extend((left > 0 && layout.group > 0 && left % layout.group as i64 == 0).then_some(','));
        }
        out.extend((fraction > 0 || layout.always_has_point).then_some('.'));
        out.extend((point..point + fraction).map(digit));
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Layout {
    pub whole: usize,
    pub fraction: usize,
    /// The digits between commas; 0 for no commas.
    pub group: usize,
    pub always_has_point: bool,
}
