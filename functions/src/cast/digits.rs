//! The decimal digits that Java 17 gives a float. Spark prints them, and also rounds and makes
//! decimals from them. They are usually the fewest that identify the float, but not always:
//! 1.2345e21 has the digits 12344999999999999.

use std::cmp::Ordering;

use num_bigint::BigUint;

/// `significand * 10^exponent`, with no zero at the end of the significand unless it is zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Digits {
    pub significand: u64,
    pub exponent: i32,
}

impl Digits {
    /// Of the magnitude of a finite double.
    pub fn of_double(value: f64) -> Self {
        let value = value.abs();
        // Only one decimal of up to 15 digits reads back as a double, and most have few places.
        let millionths = (value * 1e6 + 0.5) as i64;
        if (1e-3..1e9).contains(&value) && millionths as f64 / 1e6 == value {
            let (millionths, hundredths) = (millionths as u64, millionths as u64 / 10_000);
            return if hundredths * 10_000 == millionths {
                Self::new(hundredths, -2)
            } else {
                Self::new(millionths, -6)
            };
        }
        let shortest = (1e-3..1e15).contains(&value).then(|| Self::read(ryu::Buffer::new().format_finite(value)));
        shortest.filter(|digits| digits.significand < 10_u64.pow(15)).unwrap_or_else(|| {
            let (biased, fraction) = ((value.to_bits() >> 52) as i32, value.to_bits() & ((1 << 52) - 1));
            Self::generate(fraction | (u64::from(biased > 0) << 52), biased.max(1) - 1075)
        })
    }

    /// Of the magnitude of a finite float.
    pub fn of_float(value: f32) -> Self {
        let bits = value.abs().to_bits();
        let (biased, fraction) = ((bits >> 23) as i32, u64::from(bits & ((1 << 23) - 1)));
        Self::generate(fraction | (u64::from(biased > 0) << 23), biased.max(1) - 150)
    }

    fn new(mut significand: u64, mut exponent: i32) -> Self {
        while significand != 0 && significand.is_multiple_of(10) {
            significand /= 10;
            exponent += 1;
        }
        Self { significand, exponent }
    }

    /// Reads plain digits around a point.
    fn read(text: &str) -> Self {
        let significand =
            text.bytes().filter(u8::is_ascii_digit).fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'));
        Self::new(significand, text.find('.').map_or(0, |point| point as i32 + 1 - text.len() as i32))
    }

    /// Of `mantissa * 2^power`.
    fn generate(mantissa: u64, power: i32) -> Self {
        if mantissa == 0 {
            return Self::new(0, 0);
        }
        let precision = mantissa.ilog2() as i32 + 1;
        let magnitude = power + precision - 1;
        let odd = mantissa >> mantissa.trailing_zeros();
        let odd_power = power + mantissa.trailing_zeros() as i32;
        if odd_power >= 0 && magnitude <= 62 {
            // A whole number keeps every digit that is larger than a quarter of the float's spacing.
            let dropped = if power > 3 { (1_u64 << (power - 2)).ilog10() } else { 0 };
            let unit = 10_u64.pow(dropped);
            return Self::new(((odd << odd_power) + unit / 2) / unit, dropped as i32);
        }

        // Scale so that value / 10^estimate = value_part / unit, with half the spacing as the margin.
        let normalized = mantissa as f64 / (1_u64 << (precision - 1)) as f64;
        #[expect(clippy::approx_constant, reason = "the estimate must be Java's, digit for digit")]
        let estimate =
            ((normalized - 1.5) * 0.289529654 + 0.176091259 + f64::from(magnitude) * 0.301029995663981).floor() as i32;
        let (value_fives, unit_fives) = ((-estimate).max(0), estimate.max(0));
        let margin_power = power - 1 - i32::from(odd == 1);
        let lowest = margin_power.min(estimate);
        let (value_twos, unit_twos, margin_twos) = (odd_power - lowest, estimate - lowest, margin_power - lowest);

        let bits_of_fives = |count: i32| match count {
            0 => 0,
            1..27 => 5_u64.pow(count as u32).ilog2() as i32 + 1,
            _ => count * 3,
        };
        let value_bits = odd.ilog2() as i32 + 1 + value_twos + bits_of_fives(value_fives);
        let bits = value_bits.max(unit_twos + 1 + bits_of_fives(unit_fives + 1));
        let parts = [(odd, value_fives, value_twos), (1, unit_fives, unit_twos), (1, value_fives, margin_twos)];
        if bits < 120 {
            let [rest, unit, margin] =
                parts.map(|(factor, fives, twos)| (i128::from(factor) * 5_i128.pow(fives as u32)) << twos);
            if bits >= 64 {
                return Self::divide(estimate, wide_steps(rest, unit, margin));
            }
            Self::divide(estimate, word_steps(rest as i64, unit as i64, margin as i64, if bits < 32 { 32 } else { 64 }))
        } else {
            let [rest, unit, margin] =
                parts.map(|(factor, fives, twos)| (BigUint::from(5_u8).pow(fives as u32) * factor) << twos);
            Self::divide(estimate, large_steps(rest, unit, margin))
        }
    }

    /// Takes digits until they, or they with the last one raised, fall within the margin.
    fn divide(estimate: i32, mut next: impl FnMut() -> Step) -> Self {
        let mut step = next();
        let (mut significand, mut exponent) = (step.digit, estimate);
        let magnitude = estimate - i32::from(step.digit == 0 && !step.high);
        let mut needs_more = !(-3..8).contains(&magnitude);
        while needs_more || !(step.low || step.high) {
            step = next();
            (significand, exponent, needs_more) = (significand * 10 + step.digit, exponent - 1, false);
        }
        let is_nearer_above = step.rest_to_half.then((significand % 2).cmp(&0)).is_gt();
        Self::new(significand + u64::from(step.high && (!step.low || is_nearer_above)), exponent)
    }
}

/// One digit of a long division.
struct Step {
    digit: u64,
    /// The digits so far are within the margin.
    low: bool,
    /// So are they with the last one raised.
    high: bool,
    rest_to_half: Ordering,
}

/// Java divides in 32 or 64 bits when the operands fit, where the margin can overflow and end it.
fn word_steps(mut rest: i64, unit: i64, mut margin: i64, word: u32) -> impl FnMut() -> Step {
    let wrap = move |value: i64| (value << (64 - word)) >> (64 - word);
    let ten_units = unit * 10;
    move || {
        let digit = rest as u64 / unit as u64;
        rest = (rest - digit as i64 * unit) * 10;
        margin = wrap(margin.wrapping_mul(10));
        Step {
            digit,
            low: margin <= 0 || rest < margin,
            high: margin <= 0 || wrap(rest.wrapping_add(margin)) > ten_units,
            rest_to_half: wrap(rest.wrapping_mul(2).wrapping_sub(ten_units)).cmp(&0),
        }
    }
}

fn wide_steps(mut rest: i128, unit: i128, mut margin: i128) -> impl FnMut() -> Step {
    let ten_units = unit * 10;
    move || {
        // Dividing 128 bits is slow, and the digit has only four bits.
        let mut digit = 0;
        for bit in (0..4).rev() {
            let fits = rest >= unit << bit;
            rest -= if fits { unit << bit } else { 0 };
            digit |= u64::from(fits) << bit;
        }
        rest *= 10;
        margin *= 10;
        Step { digit, low: rest < margin, high: rest + margin >= ten_units, rest_to_half: (rest * 2).cmp(&ten_units) }
    }
}

fn large_steps(mut rest: BigUint, unit: BigUint, mut margin: BigUint) -> impl FnMut() -> Step {
    let ten_units = &unit * 10_u8;
    move || {
        let digit = u64::try_from(&rest / &unit).unwrap_or_default();
        rest = (&rest % &unit) * 10_u8;
        margin *= 10_u8;
        Step {
            digit,
            low: rest < margin,
            high: &rest + &margin >= ten_units,
            rest_to_half: (&rest * 2_u8).cmp(&ten_units),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::XorShift;

    #[test]
    fn digits_read_back_as_the_same_float() {
        let mut random = XorShift::new(1);
        for _ in 0..5_000 {
            let bits = random.next_long() as u64;
            let (double, float) = (f64::from_bits(bits).abs(), f32::from_bits(bits as u32).abs());
            let text = |digits: Digits| format!("{}e{}", digits.significand, digits.exponent);
            assert!(!double.is_finite() || text(Digits::of_double(double)).parse() == Ok(double), "{double:e}");
            assert!(!float.is_finite() || text(Digits::of_float(float)).parse() == Ok(float), "{float:e}");
        }
    }

    #[test]
    fn keeps_the_extra_digits_of_java_17() {
        assert_eq!(Digits::of_double(2e23), Digits { significand: 19999999999999998, exponent: 7 });
        assert_eq!(Digits::of_double(5e-324), Digits { significand: 49, exponent: -325 });
    }
}
