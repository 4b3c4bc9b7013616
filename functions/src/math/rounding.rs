//! `round`, `bround`, `floor` and `ceil`. A float is rounded by its printed digits, so 2.675 is 2.68.

use arrow::array::ArrayRef;
use headrace_plan::DataType::{self, *};
use headrace_plan::{Error, Result};

use crate::coercion::as_decimal;
use crate::decimal::{Rounding, from_double, shift, to_double, to_float, within};
use crate::kernel::{Args, Kernel, Native, Output};
use crate::names::upper_case;
use crate::types::sql_name;
use crate::{Call, Family, Function, Naming, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("round", 1, 2, |call| round(call, Rounding::HalfUp)).showing_defaults(&["0"]),
        Function::scalar("bround", 1, 2, |call| round(call, Rounding::HalfEven)).showing_defaults(&["0"]),
        Function::scalar("floor", 1, 2, |call| towards(call, Rounding::Floor)).named(towards_name),
        Function::scalar("ceil ceiling", 1, 2, |call| towards(call, Rounding::Ceiling)).named(towards_name),
    ],
    kernels: &[&ROUND, &WHOLE],
};

fn towards_name(call: &Naming) -> std::string::String {
    if call.args.len() == 1 && call.name != "ceiling" { upper_case(call) } else { call.as_call(call.name, &[]) }
}

fn towards(mut call: Call, rounding: Rounding) -> Result<Typed> {
    if call.args.len() == 2 {
        if *call.type_of(1) != Int || call.args[1].constant_integer().is_none() {
            return Err(Error::analysis(
                "NON_FOLDABLE_ARGUMENT",
                format!("The scale of `{}` must be a constant INT.", call.name),
            ));
        }
        call.cast_arg(0, &Decimal(38, 18))?;
        return round(call, rounding);
    }
    call.cast_arg_to_number(0)?;
    match call.type_of(0) {
        Decimal(_, 0) | HugeInt => Ok(call.take(0)),
        Decimal(..) => round(call, rounding),
        Float | Double => {
            call.force_arg(0, &Double)?;
            call.run_with(&WHOLE, &rounding, Long)
        }
        _ => call.semantics.cast(call.take(0), &Long),
    }
}

static WHOLE: Kernel = Kernel::new("floor_or_ceil", |args| {
    let values = args.slice::<f64>(0)?;
    let overflows = |row: &usize| values[*row].abs() > i64::MAX as f64 && args.raw(0).is_valid(*row);
    if args.ansi()
        && let Some(row) = (0..values.len()).find(overflows)
    {
        return Err(Error::runtime("ARITHMETIC_OVERFLOW", format!("{:e} cannot be rounded to a BIGINT.", values[row])));
    }
    // Truncating and correcting needs no call of the C library.
    match args.setup.parameters()? {
        Rounding::Floor => args.map1(|x: f64| (x as i64).saturating_sub(i64::from(x as i64 as f64 > x))),
        _ => args.map1(|x: f64| (x as i64).saturating_add(i64::from((x as i64 as f64) < x))),
    }
})
.strict();

fn round(mut call: Call, rounding: Rounding) -> Result<Typed> {
    call.cast_arg_to_number(0)?;
    call.default_arg(1, Typed::int(0));
    call.cast_arg(1, &Int)?;
    // Past this no type has a digit left to keep or to drop.
    let given = call.fold_arg(1)?.constant_integer().map(|places| places.clamp(-400, 400) as i32);
    let (value, places) = (call.take(0), given.unwrap_or(0));
    let result = match value.data_type {
        Decimal(precision, scale) => {
            let (whole, scale) = (i32::from(precision - scale) + 1, places.clamp(0, scale.into()));
            Decimal((whole.max(1 - places) + scale).min(DataType::MAX_PRECISION.into()) as u8, scale as u8)
        }
        ref other => other.clone(),
    };
    match given {
        None => Ok(Typed::null(result)),
        Some(0..) if result.is_integral() => Ok(value),
        Some(_) => ROUND.call_with(&(places, rounding), vec![value], result, call.semantics),
    }
}

static ROUND: Kernel = Kernel::new("round", |args| {
    let (places, rounding): (i32, Rounding) = args.setup.parameters()?;
    // A float that is too large to scale has no digits that far down.
    let scaled = |x: f64| from_double(x, places, rounding);
    match args.type_of(0) {
        Double => args.map1(|x: f64| scaled(x).map_or(x, |unscaled| to_double(unscaled, places))),
        Float => args.map1(|x: f32| scaled(x.into()).map_or(x, |unscaled| to_float(unscaled, places))),
        Byte => round_exact(args, places, rounding, |x| x as i8),
        Short => round_exact(args, places, rounding, |x| x as i16),
        Int => round_exact(args, places, rounding, |x| x as i32),
        Long => round_exact(args, places, rounding, |x| x as i64),
        _ => round_exact(args, places, rounding, |x| x),
    }
});

fn round_exact<T: Native + Output + Into<i128>>(
    args: &Args,
    places: i32,
    rounding: Rounding,
    wrap: fn(i128) -> T,
) -> Result<ArrayRef> {
    let result = &args.setup.result;
    let scale = i32::from(as_decimal(args.type_of(0)).unwrap_or_default().1);
    let (values, kept) = (args.slice::<T>(0)?, places.min(scale));
    let precision = if let Decimal(precision, _) = result { *precision } else { DataType::MAX_PRECISION };
    args.map_rows(|row| {
        let rounded =
            shift(values[row].into(), kept - scale, rounding).and_then(|x| shift(x, (-kept).max(0), rounding));
        match rounded.and_then(|x| within(x, precision)) {
            Some(x) if !args.ansi() || wrap(x).into() == x => Ok(Some(wrap(x))),
            _ => {
                let class = if result.is_integral() {
                    "ARITHMETIC_OVERFLOW"
                } else {
                    "NUMERIC_VALUE_OUT_OF_RANGE.WITH_SUGGESTION"
                };
                Err(Error::runtime(
                    class,
                    format!("A rounded value does not fit in {}. Cast it to a wider type first.", sql_name(result)),
                ))
            }
        }
    })
}
