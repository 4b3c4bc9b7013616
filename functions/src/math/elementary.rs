//! Powers, logarithms and trigonometry. Where Spark calls Java's `StrictMath`, `libm` has nearly
//! the same algorithms, and so most often the same last digit.

use std::f64::consts::{E, LN_2, PI};

use arrow::array::ArrayRef;
use headrace_plan::DataType::{self, *};
use headrace_plan::{Error, Result};

use crate::kernel::{Args, Kernel, body};
use crate::names::upper_case;
use crate::{Call, Family, Function, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar(
            "acos acosh asin asinh atan atanh cbrt cos cosh cot csc degrees exp expm1 radians sec sin sinh sqrt tan tanh",
            1,
            1,
            of_one,
        )
        .named(upper_case),
        Function::scalar("rint", 1, 1, of_one),
        Function::scalar("signum", 1, 1, sign).named(upper_case),
        Function::scalar("sign", 1, 1, sign),
        Function::scalar("ln", 1, 1, logarithm),
        Function::scalar("log10 log2 log1p", 1, 1, logarithm).named(upper_case),
        Function::scalar("log", 1, 2, log).named(|call| match call.args {
            [value] => format!("LOG(E(), {value})"),
            _ => upper_case(call),
        }),
        Function::simple("pow", &[Double, Double], &Double, &POWER),
        Function::simple("power", &[Double, Double], &Double, &POWER).named(upper_case),
        Function::simple("atan2", &[Double, Double], &Double, &ATAN2).named(upper_case),
        Function::simple("hypot", &[Double, Double], &Double, &HYPOT).named(upper_case),
        Function::scalar("e", 0, 0, |_| Ok(Typed::double(E))).named(upper_case),
        Function::scalar("pi", 0, 0, |_| Ok(Typed::double(PI))).named(upper_case),
        Function::simple("factorial", &[Int], &Long, &FACTORIAL),
        Function::scalar("isnan", 1, 1, |mut call| {
            call.cast_arg(0, &Double)?;
            Ok(Typed { nullable: false, ..call.run(&IS_NAN, Boolean)? })
        }),
        Function::scalar("width_bucket", 4, 4, width_bucket),
    ],
    kernels: &[&OF_ONE, &LOGARITHM, &LOG_IN_BASE, &POWER, &ATAN2, &HYPOT, &FACTORIAL, &IS_NAN, &WIDTH_BUCKET],
};

fn of_one(mut call: Call) -> Result<Typed> {
    call.cast_arg(0, &Double)?;
    OF_ONE.call_with(&call.name, call.args, Double, call.semantics)
}

/// An interval as a number of its smallest units.
fn interval_as_double(call: &mut Call, index: usize) -> Result<()> {
    let finest =
        if let YearMonthInterval(..) = call.type_of(index) { DataType::YEAR_TO_MONTH } else { DataType::DAY_TO_SECOND };
    [finest, Decimal(38, 6), Double].iter().try_for_each(|to| call.force_arg(index, to))
}

fn sign(mut call: Call) -> Result<Typed> {
    if matches!(call.type_of(0), YearMonthInterval(..) | DayTimeInterval(..)) {
        interval_as_double(&mut call, 0)?;
    }
    of_one(Call { name: "sign", ..call })
}

static OF_ONE: Kernel = Kernel::prepared("math", |setup| {
    let function: fn(f64) -> f64 = match setup.parameters::<std::string::String>()?.as_str() {
        "sqrt" => return body(|args| args.map1(f64::sqrt)),
        "sign" => return body(|args| args.map1(|x: f64| if x == 0.0 { x } else { x.signum() })),
        "acos" => libm::acos,
        "acosh" => |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) },
        "asin" => libm::asin,
        "asinh" => libm::asinh,
        "atan" => libm::atan,
        "atanh" => |x| 0.5 * (libm::log1p(x) - libm::log1p(-x)),
        "cbrt" => f64::cbrt,
        "cos" => f64::cos,
        "cosh" => libm::cosh,
        "cot" => |x| 1.0 / x.tan(),
        "csc" => |x| 1.0 / x.sin(),
        "degrees" => f64::to_degrees,
        "exp" => libm::exp,
        "expm1" => libm::expm1,
        "radians" => f64::to_radians,
        "rint" => f64::round_ties_even,
        "sec" => |x| 1.0 / x.cos(),
        "sin" => f64::sin,
        "sinh" => libm::sinh,
        "tan" => f64::tan,
        "tanh" => libm::tanh,
        other => return Err(Error::internal(format!("`{other}` is not a function of one double."))),
    };
    body(move |args| args.map1(function))
})
.strict();

fn logarithm(mut call: Call) -> Result<Typed> {
    call.cast_arg(0, &Double)?;
    LOGARITHM.call_with(&call.name, call.args, Double, call.semantics)
}

static LOGARITHM: Kernel = Kernel::prepared("logarithm", |setup| {
    let (function, asymptote): (fn(f64) -> f64, f64) = match setup.parameters::<std::string::String>()?.as_str() {
        "log10" => (libm::log10, 0.0),
        "log2" => (|x| libm::log(x) / LN_2, 0.0),
        "log1p" => (libm::log1p, -1.0),
        _ => (libm::log, 0.0),
    };
    body(move |args| args.try_map1(|x: f64| Ok(if x <= asymptote { None } else { Some(function(x)) })))
});

fn log(mut call: Call) -> Result<Typed> {
    if call.args.len() == 1 {
        return logarithm(call);
    }
    call.cast_args(&[Double])?;
    call.run(&LOG_IN_BASE, Double)
}

static LOG_IN_BASE: Kernel = Kernel::new("log_in_base", |args| {
    args.try_map2(|base: f64, x: f64| {
        Ok(if base <= 0.0 || x <= 0.0 { None } else { Some(libm::log(x) / libm::log(base)) })
    })
});

static POWER: Kernel = Kernel::new("power", |args| {
    // Java has no value for 1 to an endless power.
    args.map2(
        |base: f64, power: f64| if base.abs() == 1.0 && !power.is_finite() { f64::NAN } else { libm::pow(base, power) },
    )
})
.strict();

static ATAN2: Kernel = Kernel::new("atan2", |args| args.map2(|y: f64, x: f64| libm::atan2(y + 0.0, x + 0.0))).strict();
static HYPOT: Kernel = Kernel::new("hypot", |args| args.map2(libm::hypot)).strict();

static FACTORIAL: Kernel = Kernel::new("factorial", |args| {
    args.try_map1(|n: i32| Ok((0..=20).contains(&n).then(|| (1..=i64::from(n)).product::<i64>())))
});

static IS_NAN: Kernel = Kernel::new("isnan", |args| {
    let values = args.column::<f64>(0)?;
    args.map_all_rows(|row| Ok(Some(values.get(row).is_some_and(f64::is_nan))))
});

fn width_bucket(mut call: Call) -> Result<Typed> {
    let all_are = |test: fn(&DataType) -> bool| call.args[..3].iter().all(|arg| test(&arg.data_type));
    if all_are(|t| matches!(t, YearMonthInterval(..))) || all_are(|t| matches!(t, DayTimeInterval(..))) {
        (0..3).try_for_each(|index| interval_as_double(&mut call, index))?;
    }
    call.cast_args(&[Double, Double, Double, Long])?;
    call.run(&WIDTH_BUCKET, Long)
}

static WIDTH_BUCKET: Kernel = Kernel::new("width_bucket", bucket_numbers);

fn bucket_numbers(args: &Args) -> Result<ArrayRef> {
    let (values, starts, ends) = (args.column::<f64>(0)?, args.column::<f64>(1)?, args.column::<f64>(2)?);
    let counts = args.column::<i64>(3)?;
    args.map_rows(|row| {
        let (value, start, end, count) = (values.value(row), starts.value(row), ends.value(row), counts.value(row));
        if !(1..i64::MAX).contains(&count) || value.is_nan() || start == end || !start.is_finite() || !end.is_finite() {
            return Ok(None);
        }
        let direction = if start < end { 1.0 } else { -1.0 };
        let (value, start, end) = (value * direction, start * direction, end * direction);
        Ok(Some(match value {
            _ if value < start => 0,
            _ if value >= end => count + 1,
            _ => ((count as f64 * (value - start) / (end - start)) as i64).wrapping_add(1),
        }))
    })
}
