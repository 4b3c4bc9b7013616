//! Stores round values as small integers: prices that are whole cents, and times that are whole milliseconds.
//!
//! Every byte that a row takes is fresh memory, which costs more to touch than this arithmetic does.

use arrow::datatypes::DataType;

use super::Lane;

/// Adding this rounds a double below 2^51, and leaves the integer in the sum's low bits.
const ROUNDER: f64 = (3u64 << 51) as f64;
const MOST_ROUNDED: f64 = (1u64 << 50) as f64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub(crate) enum Scale {
    Exact = 0,
    /// Doubles with at most this many decimal places.
    WholeDoubles = 1,
    TwoPlaces = 2,
    SixPlaces = 3,
    /// Integers that are multiples of this.
    Millions = 4,
    Thousands = 5,
}

impl Scale {
    /// The first to try.
    pub fn coarsest(data_type: &DataType) -> Self {
        match data_type {
            DataType::Float64 => Self::WholeDoubles,
            DataType::Timestamp(..) | DataType::Duration(_) | DataType::Time64(_) => Self::Millions,
            _ => Self::Exact,
        }
    }

    /// The next to try.
    pub fn finer(self) -> Self {
        match self {
            Self::WholeDoubles => Self::TwoPlaces,
            Self::TwoPlaces => Self::SixPlaces,
            Self::Millions => Self::Thousands,
            Self::SixPlaces | Self::Thousands | Self::Exact => Self::Exact,
        }
    }

    /// Returns `None` unless [`Self::restore`] gives back every bit of every value.
    pub fn shrink(self, lane: &Lane) -> Option<Lane> {
        match self {
            Self::Exact => Some(lane.clone()),
            Self::WholeDoubles => round(lane, 1.0),
            Self::TwoPlaces => round(lane, 1e2),
            Self::SixPlaces => round(lane, 1e6),
            Self::Millions => divide::<1_000_000>(lane),
            Self::Thousands => divide::<1_000>(lane),
        }
    }

    pub fn restore(self, values: &mut [i64]) {
        let unround = |values: &mut [i64], factor| values.iter_mut().for_each(|value| *value = double(*value, factor));
        let multiply = |values: &mut [i64], unit| values.iter_mut().for_each(|value| *value = value.wrapping_mul(unit));
        match self {
            Self::Exact => {}
            Self::WholeDoubles => unround(values, 1.0),
            Self::TwoPlaces => unround(values, 1e2),
            Self::SixPlaces => unround(values, 1e6),
            Self::Millions => multiply(values, 1_000_000),
            Self::Thousands => multiply(values, 1_000),
        }
    }
}

/// The bits of `integer / factor`.
#[inline(always)]
fn double(integer: i64, factor: f64) -> i64 {
    ((f64::from_bits(ROUNDER.to_bits().wrapping_add(integer as u64)) - ROUNDER) / factor).to_bits() as i64
}

fn round(lane: &[i64], factor: f64) -> Option<Lane> {
    let integer = |&bits: &i64| {
        let scaled = f64::from_bits(bits as u64) * factor;
        let rounded = (scaled + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i64;
        if scaled.abs() < MOST_ROUNDED { rounded } else { 0 }
    };
    let integers: Vec<i64> = lane.iter().map(integer).collect();
    let lost = integers.iter().zip(lane).fold(0, |lost, (&integer, bits)| lost | (double(integer, factor) ^ bits));
    (lost == 0).then(|| integers.into())
}

fn divide<const UNIT: i64>(lane: &[i64]) -> Option<Lane> {
    let quotients: Vec<i64> = lane.iter().map(|value| value / UNIT).collect();
    let lost = quotients.iter().zip(lane).fold(0, |lost, (quotient, value)| lost | ((quotient * UNIT) ^ value));
    (lost == 0).then(|| quotients.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(data_type: &DataType, values: Vec<i64>) -> Scale {
        let lane = Lane::from(values);
        let mut scales = std::iter::successors(Some(Scale::coarsest(data_type)), |scale| Some(scale.finer()));
        let (scale, mut shrunk) = scales.find_map(|scale| Some((scale, scale.shrink(&lane)?.to_vec()))).unwrap();
        scale.restore(&mut shrunk);
        assert_eq!(shrunk, &lane[..]);
        scale
    }

    #[test]
    fn the_coarsest_scale_that_loses_nothing_is_chosen() {
        let of_doubles =
            |last: f64| chosen(&DataType::Float64, [0.0, -7.0, last].map(|x: f64| x.to_bits() as i64).into());
        assert_eq!([1e9, -19.99, 0.001].map(of_doubles), [Scale::WholeDoubles, Scale::TwoPlaces, Scale::SixPlaces]);
        assert_eq!([-0.0, 0.1 + 0.2, 1e300, 5e-324, f64::NAN, f64::INFINITY].map(of_doubles), [Scale::Exact; 6]);
        let of_times = |last| chosen(&DataType::Duration(arrow::datatypes::TimeUnit::Microsecond), vec![0, last]);
        assert_eq!([-3_000_000, 5_000, i64::MIN].map(of_times), [Scale::Millions, Scale::Thousands, Scale::Exact]);
    }
}
