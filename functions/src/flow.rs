//! What Flow stages need and Spark's functions lack.

use headrace_plan::{DataType, Error};

use crate::kernel::{Kernel, body};
use crate::time::pattern::Parser;
use crate::{Family, Function};

pub static FAMILY: Family = Family {
    functions: &[
        Function::simple(
            "flow_truncate",
            &[DataType::Double, DataType::Int, DataType::Boolean],
            &DataType::Double,
            &TRUNCATE,
        )
        .differing("Not Spark's: the Flow stage `TruncateDecimal`."),
        Function::scalar("flow_text", 1, 1, |mut call| crate::cast::shown(call.take(0), call.semantics))
            .differing("Not Spark's: a cast to `STRING` that replaces bytes that are not UTF-8."),
        Function::scalar("flow_to_timestamp", 2, 2, |mut call| {
            call.cast_args(&[DataType::String])?;
            let pattern = call.fold_arg(1)?.constant_string().unwrap_or_default();
            Parser::new(&pattern)?;
            call.args.truncate(1);
            PARSE.call_with(&pattern, call.args, DataType::TimestampNtz, &call.semantics.spark(true))
        })
        .differing(
            "Not Spark's: `to_timestamp_ntz` for a Flow's date stages, which fails on bad text even with ANSI off.",
        ),
    ],
    kernels: &[&TRUNCATE, &PARSE],
};

static PARSE: Kernel = Kernel::prepared("flow_to_timestamp", |setup| {
    let pattern: String = setup.parameters()?;
    let parser = Parser::new(&pattern)?;
    body(move |args| {
        // A date column holds long runs of one value.
        let mut last: Option<(&str, i64)> = None;
        args.try_map1(|text: &str| {
            if last.is_none_or(|(last_text, _)| last_text != text) {
                let moment = parser.timestamp_ntz(text, true).ok_or_else(|| {
                    let message =
                        format!("`{text}` is not a date of the pattern `{pattern}`. Filter out such rows first.");
                    Error::runtime("CANNOT_PARSE_TIMESTAMP", message)
                })?;
                last = Some((text, moment));
            }
            Ok(last.map(|(_, moment)| moment))
        })
    })
})
.strict()
.raising();

static TRUNCATE: Kernel = Kernel::new("flow_truncate", |args| {
    args.try_map3(|value: f64, places: i32, away_from_zero: bool| Ok(Some(truncate(value, places, away_from_zero))))
})
.strict();

/// Cuts the shortest decimal text of `value`, so 1.15 stays 1.15 although the double is a little less.
fn truncate(value: f64, places: i32, away_from_zero: bool) -> f64 {
    if value == 0.0 || !value.is_finite() {
        return value + 0.0;
    }
    let size = value.abs();
    let cut = cut_by_arithmetic(size, places, away_from_zero).unwrap_or_else(|| cut_text(size, places, away_from_zero));
    // Adding zero turns -0.0 into 0.0.
    cut.copysign(value) + 0.0
}

/// While the scaled value and the scale are exact integers, their quotient is the double nearest to that decimal.
fn cut_by_arithmetic(size: f64, places: i32, away_from_zero: bool) -> Option<f64> {
    let scale = 10_u64.checked_pow(places.try_into().ok()?)? as f64;
    let nearest = (size * scale).round();
    let step = match (nearest / scale).total_cmp(&size) {
        std::cmp::Ordering::Less if away_from_zero => 1.0,
        std::cmp::Ordering::Greater if !away_from_zero => -1.0,
        _ => 0.0,
    };
    (nearest < 1e14).then_some((nearest + step) / scale)
}

fn cut_text(size: f64, places: i32, away_from_zero: bool) -> f64 {
    let cut = || -> Option<f64> {
        let text = format!("{size:e}");
        let (mantissa, exponent) = text.split_once('e')?;
        let digits = mantissa.replace('.', "");
        let kept = (exponent.parse::<i64>().ok()? + 1 + i64::from(places)).max(0) as usize;
        let kept = digits.get(..kept).filter(|kept| kept.len() < digits.len())?.parse::<u64>().unwrap_or(0);
        format!("{}e{}", kept + u64::from(away_from_zero), -i64::from(places)).parse().ok()
    };
    cut().unwrap_or(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_the_shortest_text() {
        assert_eq!(truncate(1.15, 2, false), 1.15);
        assert_eq!(truncate(1.15, 2, true), 1.15);
        assert_eq!(truncate(-1.159, 2, false), -1.15);
        assert_eq!(truncate(-1.151, 2, true), -1.16);
        assert_eq!(truncate(1e-300, 2, true), 0.01);
        assert_eq!(truncate(1234.5, -2, true), 1300.0);
        assert_eq!(truncate(1e300, 2, false), 1e300);
        assert!(truncate(-0.001, 2, false).is_sign_positive());
    }

    #[test]
    fn arithmetic_agrees_with_text() {
        for n in 1..20_000_u32 {
            let decimal = f64::from(n.wrapping_mul(2_654_435_761) % 1_000_000 + 1) / 10_f64.powi((n % 8) as i32);
            for size in [decimal, decimal.next_up(), decimal.next_down()] {
                let (places, away) = ((n % 7) as i32, n % 3 == 0);
                assert_eq!(
                    cut_by_arithmetic(size, places, away),
                    Some(cut_text(size, places, away)),
                    "{size} {places}"
                );
            }
        }
    }
}
