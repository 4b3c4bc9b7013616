//! Mathematical functions, which fail outside their domains where Spark's give NULL or NaN.

use arrow::array::ArrayRef;
use headrace_plan::DataType::{self, *};
use headrace_plan::{Error, Result};

use super::coercion::{expect, expect_arg, expect_number};
use super::{as_spark, in_range, spark};
use crate::decimal::{Rounding, shift};
use crate::kernel::body;
use crate::{Args, Call, Family, Function, Kernel, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar(
            "exp cbrt atan sinh cosh tanh asinh acosh degrees radians sin cos tan cot isnan",
            1,
            1,
            on_doubles,
        ),
        Function::scalar("atan2", 2, 2, on_doubles),
        Function::scalar("pow power ** ^", 2, 2, |call| run_on_doubles(call, &POWER, Double)),
        Function::scalar("sqrt ln log10 log2 asin acos atanh", 1, 1, |mut call| {
            expect(&mut call, &[Double])?;
            let name = call.name;
            call.run_with(&PARTIAL, &name, Double)
        }),
        Function::scalar("log", 1, 2, |call| {
            let logarithms = call.args.into_iter().rev().map(|value| call.semantics.call("log10", vec![value]));
            let mut logarithms = logarithms.collect::<Result<Vec<_>>>()?;
            if logarithms.len() == 1 {
                Ok(logarithms.remove(0))
            } else {
                spark(call.semantics, "/", [logarithms.remove(0), logarithms.remove(0)])
            }
        }),
        Function::scalar("round trunc round_even roundbankers", 1, 2, round),
        Function::scalar("floor ceil ceiling", 1, 1, round),
        Function::scalar("even", 1, 1, |call| run_on_doubles(call, &EVEN, Double)),
        Function::scalar("sign", 1, 1, |call| run_on_doubles(call, &SIGN, Byte)),
        Function::scalar("isinf", 1, 1, |call| run_on_doubles(call, &IS_INFINITE, Boolean)),
        Function::scalar("isfinite", 1, 1, |call| run_on_doubles(call, &IS_FINITE, Boolean)),
        Function::scalar("fdiv", 2, 2, |call| run_on_doubles(call, &FLOOR_QUOTIENT, Double)),
        Function::scalar("fmod", 2, 2, |call| run_on_doubles(call, &FLOOR_REMAINDER, Double)),
        Function::scalar("gcd greatest_common_divisor", 2, 2, |call| run_on_longs(call, &GCD, Long)),
        Function::scalar("lcm least_common_multiple", 2, 2, |call| run_on_longs(call, &LCM, Long)),
        Function::scalar("factorial", 1, 1, |call| run_on_longs(call, &FACTORIAL, HugeInt)),
        Function::scalar("random", 0, 0, |call| as_spark(call, "rand")),
    ],
    kernels: &[
        &POWER,
        &PARTIAL,
        &ROUND,
        &EVEN,
        &SIGN,
        &IS_INFINITE,
        &IS_FINITE,
        &FLOOR_QUOTIENT,
        &FLOOR_REMAINDER,
        &GCD,
        &LCM,
        &FACTORIAL,
    ],
};

fn on_doubles(mut call: Call) -> Result<Typed> {
    expect(&mut call, &[Double])?;
    let (name, value, semantics) = (call.name, call.args[0].clone(), call.semantics);
    let result = as_spark(call, name)?;
    // Spark's `isnan` is false for NULL.
    if name == "isnan" {
        crate::conditional::null_where(result, spark(semantics, "isnull", [value])?, semantics)
    } else {
        Ok(result)
    }
}

fn run_on_doubles(mut call: Call, kernel: &'static Kernel, result: DataType) -> Result<Typed> {
    expect(&mut call, &[Double])?;
    call.run(kernel, result)
}

fn run_on_longs(mut call: Call, kernel: &'static Kernel, result: DataType) -> Result<Typed> {
    expect(&mut call, &[Long])?;
    call.run(kernel, result)
}

static POWER: Kernel = Kernel::new("duckdb_power", |args| args.map2(f64::powf)).strict();
static EVEN: Kernel =
    Kernel::new("duckdb_even", |args| args.map1(|x: f64| ((x.abs() / 2.0).ceil() * 2.0).copysign(x))).strict();
static SIGN: Kernel =
    Kernel::new("duckdb_sign", |args| args.map1(|x: f64| i8::from(x > 0.0) - i8::from(x < 0.0))).strict();
static IS_INFINITE: Kernel =
    Kernel::new("duckdb_isinf", |args| args.try_map1(|x: f64| Ok(Some(x.is_infinite())))).strict();
static IS_FINITE: Kernel =
    Kernel::new("duckdb_isfinite", |args| args.try_map1(|x: f64| Ok(Some(x.is_finite())))).strict();
static FLOOR_QUOTIENT: Kernel = Kernel::new("duckdb_fdiv", |args| args.map2(|a: f64, b: f64| (a / b).floor())).strict();
static FLOOR_REMAINDER: Kernel =
    Kernel::new("duckdb_fmod", |args| args.map2(|a: f64, b: f64| a - b * (a / b).floor())).strict();

static PARTIAL: Kernel = Kernel::prepared("duckdb_partial", |setup| {
    let name: std::string::String = setup.parameters()?;
    type Partial = (fn(f64) -> f64, fn(f64) -> bool);
    let (function, is_outside): Partial = match name.as_str() {
        "sqrt" => (f64::sqrt, |x| x < 0.0),
        "ln" => (f64::ln, |x| x <= 0.0),
        "log10" => (f64::log10, |x| x <= 0.0),
        "log2" => (f64::log2, |x| x <= 0.0),
        "asin" => (f64::asin, |x| x.abs() > 1.0),
        "acos" => (f64::acos, |x| x.abs() > 1.0),
        _ => (f64::atanh, |x| x.abs() > 1.0),
    };
    body(move |args| {
        args.try_map1(|x: f64| match is_outside(x) {
            true => Err(Error::failed(format!(
                "`{name}` is not defined for {x}. Keep such values from it with CASE or `nullif`."
            ))),
            false => Ok(Some(function(x))),
        })
    })
})
.strict()
.raising();

/// A decimal keeps its width and loses places. An integer stays one, but for `floor` and `ceil`.
fn round(mut call: Call) -> Result<Typed> {
    let (name, semantics) = (call.name, call.semantics);
    let mut from = expect_number(&mut call, 0, &Long)?;
    let is_even = matches!(name, "round_even" | "roundbankers");
    if is_even || from.is_integral() && !matches!(name, "round" | "trunc") {
        from = Double;
    }
    call.default_arg(1, Typed::int(0));
    expect_arg(&mut call, 1, &Int)?;
    let (stored, result) = match from {
        Float | Double => (Double, Double),
        Decimal(width, scale) => {
            let places = call.fold_arg(1)?.constant_integer().unwrap_or(0);
            (from.clone(), Decimal(width, places.clamp(0, scale.into()) as u8))
        }
        _ => (HugeInt, HugeInt),
    };
    call.force_arg(0, &stored)?;
    let rounded = call.run_with(&ROUND, &name, result)?;
    if matches!(from, Decimal(..)) { Ok(rounded) } else { semantics.cast(rounded, &from) }
}

static ROUND: Kernel = Kernel::prepared("duckdb_round", |setup| {
    let name: std::string::String = setup.parameters()?;
    body(move |args| match (name.as_str(), args.type_of(0)) {
        ("round", Double) => round_doubles(args, f64::round),
        ("trunc", Double) => round_doubles(args, f64::trunc),
        ("floor", Double) => args.map2(|x: f64, _: i32| x.floor()),
        ("ceil" | "ceiling", Double) => args.map2(|x: f64, _: i32| x.ceil()),
        (_, Double) => round_doubles(args, f64::round_ties_even),
        ("round", _) => round_exact(args, Rounding::HalfUp),
        ("trunc", _) => round_exact(args, Rounding::Down),
        ("floor", _) => round_exact(args, Rounding::Floor),
        _ => round_exact(args, Rounding::Ceiling),
    })
})
.strict();

fn round_doubles(args: &Args, round: impl Fn(f64) -> f64) -> Result<ArrayRef> {
    let mut last = (0, 1.0);
    args.map2(|x: f64, places: i32| {
        if places != last.0 {
            last = (places, 10_f64.powf(f64::from(places).abs()));
        }
        let (rounded, fallback) =
            if places < 0 { (round(x / last.1) * last.1, 0.0) } else { (round(x * last.1) / last.1, x) };
        if rounded.is_finite() || !x.is_finite() && places == 0 { rounded } else { fallback }
    })
}

fn round_exact(args: &Args, rounding: Rounding) -> Result<ArrayRef> {
    let scale_of = |data_type: &DataType| if let Decimal(_, scale) = data_type { i32::from(*scale) } else { 0 };
    let (scale, new_scale) = (scale_of(args.type_of(0)), scale_of(&args.setup.result));
    args.try_map2(|value: i128, places: i32| {
        let places = places.clamp(-39, scale);
        in_range(
            shift(value, places - scale, rounding).and_then(|kept| shift(kept, new_scale - places, rounding)),
            "The rounded number",
        )
    })
}

fn gcd(a: i64, b: i64) -> u64 {
    let (mut a, mut b) = (a.unsigned_abs(), b.unsigned_abs());
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

static GCD: Kernel =
    Kernel::new("duckdb_gcd", |args| args.try_map2(|a, b| in_range(i64::try_from(gcd(a, b)).ok(), "The `gcd`")))
        .strict();

static LCM: Kernel = Kernel::new("duckdb_lcm", |args| {
    args.try_map2(|a: i64, b: i64| {
        let multiple = (i128::from(a) * i128::from(b)).abs().checked_div(gcd(a, b).into()).unwrap_or(0);
        in_range(i64::try_from(multiple).ok(), "The `lcm`")
    })
})
.strict();

static FACTORIAL: Kernel = Kernel::new("duckdb_factorial", |args| {
    args.try_map1(|n: i64| in_range((2..=n.into()).try_fold(1_i128, i128::checked_mul), "The factorial"))
})
.strict();
