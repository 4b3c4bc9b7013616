//! Variance, higher moments, covariance and linear regression, each in one pass by Welford's method.

use arrow::datatypes::DataType as ArrowType;
use headrace_plan::{DataType, Result};
use serde::{Deserialize, Serialize};

use super::fold::{Fold, folded};
use super::udaf::Aggregator;
use crate::{Call, Family, Function, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::aggregate("var_samp variance", 1, 1, |call| of(call, &MOMENTS, Moment::Variance(1))),
        Function::aggregate("var_pop", 1, 1, |call| of(call, &MOMENTS, Moment::Variance(0))),
        Function::aggregate("stddev_samp stddev std", 1, 1, |call| of(call, &MOMENTS, Moment::Deviation(1))),
        Function::aggregate("stddev_pop", 1, 1, |call| of(call, &MOMENTS, Moment::Deviation(0))),
        Function::aggregate("skewness", 1, 1, |call| of(call, &MOMENTS, Moment::Skewness)),
        Function::aggregate("kurtosis", 1, 1, |call| of(call, &MOMENTS, Moment::Kurtosis)),
        Function::aggregate("covar_samp", 2, 2, |call| of(call, &CO_MOMENTS, CoMoment::Covariance(1))),
        Function::aggregate("covar_pop", 2, 2, |call| of(call, &CO_MOMENTS, CoMoment::Covariance(0))),
        Function::aggregate("corr", 2, 2, |call| of(call, &CO_MOMENTS, CoMoment::Correlation)),
        Function::aggregate("regr_slope", 2, 2, |call| of(call, &CO_MOMENTS, CoMoment::Slope)),
        Function::aggregate("regr_intercept", 2, 2, |call| of(call, &CO_MOMENTS, CoMoment::Intercept)),
        Function::aggregate("regr_r2", 2, 2, |call| of(call, &CO_MOMENTS, CoMoment::Determination)),
        Function::aggregate("regr_sxx", 2, 2, |call| of(call, &CO_MOMENTS, CoMoment::SquaresOfX)),
        Function::aggregate("regr_syy", 2, 2, |call| of(call, &CO_MOMENTS, CoMoment::SquaresOfY)),
        Function::aggregate("regr_sxy", 2, 2, |call| of(call, &CO_MOMENTS, CoMoment::Products)),
        Function::aggregate("regr_count", 2, 2, |mut call| {
            (0..2).try_for_each(|index| call.cast_arg_to_number(index))?;
            super::basic::count(call)
        }),
        Function::aggregate("regr_avgx regr_avgy", 2, 2, mean_of_pairs),
    ],
    kernels: &[],
};

fn of(mut call: Call, aggregator: &Aggregator, statistic: impl Serialize) -> Result<Typed> {
    call.cast_args(&[DataType::Double])?;
    call.run_aggregator(aggregator, &statistic, call.args.clone(), DataType::Double)
}

fn mean_of_pairs(mut call: Call) -> Result<Typed> {
    (0..2).try_for_each(|index| call.cast_arg_to_number(index))?;
    let wanted = usize::from(call.name == "regr_avgx");
    let lacks_other = call.semantics.call("isnull", vec![call.take(1 - wanted)])?;
    call.args = vec![crate::conditional::null_where(call.take(wanted), lacks_other, call.semantics)?];
    super::basic::average(call)
}

/// A number is the degrees of freedom that are lost: 1 for a sample, 0 for a population.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Moment {
    Variance(u8),
    Deviation(u8),
    Skewness,
    Kurtosis,
}

pub(super) static MOMENTS: Aggregator = Aggregator {
    name: "moments",
    create: |setup| {
        Ok(match setup.parameters()? {
            moment @ (Moment::Skewness | Moment::Kurtosis) => folded::<_, f64, 5>(moment, ArrowType::Float64),
            moment => folded::<_, f64, 3>(moment, ArrowType::Float64),
        })
    },
};

fn ratio(dividend: f64, divisor: f64) -> Option<f64> {
    (divisor != 0.0).then(|| dividend / divisor)
}

fn per_degree_of_freedom(sum: f64, count: f64, lost: u8) -> Option<f64> {
    ratio(sum, (count - f64::from(lost)).max(0.0))
}

/// The count, the mean, then the sums of the deviations' squares and, if there is room, higher powers.
impl<const N: usize> Fold<f64, N> for Moment {
    #[inline]
    fn update(&self, state: &mut [f64; N], value: f64, _: f64) {
        state[0] += 1.0;
        let delta = value - state[1];
        let step = delta / state[0];
        state[1] += step;
        state[2] += delta * (delta - step);
        if let [_, _, m2, m3, m4] = state.as_mut_slice() {
            let (delta2, step2) = (delta * delta, step * step);
            *m3 = *m3 - 3.0 * step * *m2 + delta * (delta2 - step2);
            *m4 = *m4 - 4.0 * step * *m3 - 6.0 * step2 * *m2 + delta * (delta * delta2 - step * step2);
        }
    }

    fn merge(&self, state: &mut [f64; N], other: [f64; N]) {
        let (n1, n2, delta) = (state[0], other[0], other[1] - state[1]);
        let step = ratio(delta, n1 + n2).unwrap_or(0.0);
        if let ([_, _, m2, m3, m4], &[_, _, other_m2, other_m3, other_m4]) = (state.as_mut_slice(), other.as_slice()) {
            *m4 = *m4
                + other_m4
                + step * step * step * delta * n1 * n2 * (n1 * n1 - n1 * n2 + n2 * n2)
                + 6.0 * step * step * (n1 * n1 * other_m2 + n2 * n2 * *m2)
                + 4.0 * step * (n1 * other_m3 - n2 * *m3);
            *m3 = *m3 + other_m3 + step * step * delta * n1 * n2 * (n1 - n2) + 3.0 * step * (n1 * other_m2 - n2 * *m2);
        }
        state[0] += n2;
        state[1] += step * n2;
        state[2] = state[2] + other[2] + delta * step * n1 * n2;
    }

    fn result(&self, state: [f64; N]) -> Option<f64> {
        let (count, m2) = (state[0], state[2]);
        match *self {
            Self::Variance(lost) => per_degree_of_freedom(m2, count, lost),
            Self::Deviation(lost) => per_degree_of_freedom(m2, count, lost).map(f64::sqrt),
            Self::Skewness => ratio(count.sqrt() * state.get(3)?, (m2 * m2 * m2).sqrt()),
            Self::Kurtosis => Some(ratio(count * state.get(4)?, m2 * m2)? - 3.0),
        }
    }
}

/// Of the arguments `y` and `x`, in that order.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum CoMoment {
    Covariance(u8),
    Correlation,
    Slope,
    Intercept,
    Determination,
    SquaresOfX,
    SquaresOfY,
    Products,
}

pub(super) static CO_MOMENTS: Aggregator =
    Aggregator { name: "co_moments", create: |setup| Ok(folded(setup.parameters::<CoMoment>()?, ArrowType::Float64)) };

impl Fold<f64, 6> for CoMoment {
    #[inline]
    fn update(&self, [count, mean_y, mean_x, products, squares_y, squares_x]: &mut [f64; 6], y: f64, x: f64) {
        *count += 1.0;
        let (dy, dx) = (y - *mean_y, x - *mean_x);
        *mean_y += dy / *count;
        *mean_x += dx / *count;
        *products += dy * (x - *mean_x);
        *squares_y += dy * (y - *mean_y);
        *squares_x += dx * (x - *mean_x);
    }

    fn merge(&self, [count, mean_y, mean_x, products, squares_y, squares_x]: &mut [f64; 6], other: [f64; 6]) {
        let (n1, n2, dy, dx) = (*count, other[0], other[1] - *mean_y, other[2] - *mean_x);
        *count += n2;
        let [step_y, step_x] = [dy, dx].map(|delta| ratio(delta, *count).unwrap_or(0.0));
        *mean_y += step_y * n2;
        *mean_x += step_x * n2;
        *products = *products + other[3] + dy * step_x * n1 * n2;
        *squares_y = *squares_y + other[4] + dy * step_y * n1 * n2;
        *squares_x = *squares_x + other[5] + dx * step_x * n1 * n2;
    }

    fn result(&self, [count, mean_y, mean_x, products, squares_y, squares_x]: [f64; 6]) -> Option<f64> {
        let correlation = || ratio(products, (squares_y * squares_x).sqrt());
        match *self {
            _ if count == 0.0 => None,
            Self::Covariance(lost) => per_degree_of_freedom(products, count, lost),
            Self::Correlation => correlation(),
            Self::Slope => ratio(products, squares_x),
            Self::Intercept => Some(mean_y - ratio(products, squares_x)? * mean_x),
            Self::Determination => (squares_x != 0.0).then(|| correlation().map_or(1.0, |r| r * r)),
            Self::SquaresOfX => Some(squares_x),
            Self::SquaresOfY => Some(squares_y),
            Self::Products => Some(products),
        }
    }
}
