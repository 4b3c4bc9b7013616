//! `count`, `sum`, `avg`, `min` and `max`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray};

use arrow::datatypes::{DataType as ArrowType, Decimal128Type, Decimal256Type};
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr_fn;
use headrace_plan::DataType::{self, *};
use headrace_plan::{Dialect, Error, Result};

use super::fold::{Fold, folded};
use super::pick::{self, Choice};
use super::udaf::Aggregator;
use crate::bitwise::BitOperation;
use crate::coercion::as_decimal;
use crate::conditional::null_where;
use crate::decimal::{Rounding, divide, divide_wide, shift, widen, within};
use crate::errors::OrError;
use crate::kernel::{Args, Kernel, Output, primitive_array};
use crate::keys::comparable_rows;
use crate::types::sql_name;
use crate::{Call, Family, Function, MANY, Naming, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::aggregate("count", 0, MANY, count).named(count_name),
        Function::aggregate("count_if", 1, 1, count_if),
        Function::aggregate("sum try_sum", 1, 1, sum),
        Function::aggregate("avg mean try_avg", 1, 1, average),
        Function::aggregate("min max", 1, 1, extreme),
    ],
    kernels: &[&ROW_KEY, &INTERVAL_AMOUNT, &FINISH_TOTAL],
};

fn count_name(call: &Naming) -> std::string::String {
    call.as_call("count", if call.args.is_empty() { &["1"] } else { &[] })
}

pub(super) fn count(mut call: Call) -> Result<Typed> {
    let value = match &call.args[..] {
        [] => Typed::long(1),
        [only] if only.as_literal().is_some_and(|value| !value.is_null()) && !call.distinct => Typed::long(1),
        [only] if only.data_type == Null => call.semantics.cast(call.take(0), &Long)?,
        [only] if !(call.distinct && only.data_type.is_nested()) => call.take(0),
        _ => ROW_KEY.call(std::mem::take(&mut call.args), Binary, call.semantics)?,
    };
    count_values(&call, value)
}

fn count_values(call: &Call, value: Typed) -> Result<Typed> {
    Ok(Typed { nullable: false, ..call.aggregate(count_udaf(), vec![value], Long)? })
}

/// Bytes that are equal where the arguments are, and NULL where any is.
static ROW_KEY: Kernel = Kernel::new("row_key", |args| {
    let (offsets, bytes, _) = comparable_rows(&args.arrays()?, &[])?.try_into_binary().or_error()?.into_parts();
    Ok(Arc::new(BinaryArray::new(offsets, bytes, args.nulls())))
})
.strict();

fn count_if(mut call: Call) -> Result<Typed> {
    call.cast_arg(0, &Boolean)?;
    let is_false = call.semantics.call("not", call.args.clone())?;
    let value = null_where(call.take(0), is_false, call.semantics)?;
    count_values(&call, value)
}

fn cast_to_addable(call: &mut Call) -> Result<()> {
    match call.type_of(0) {
        YearMonthInterval(..) | DayTimeInterval(..) => Ok(()),
        Timestamp => call.force_arg(0, &Double),
        _ => call.cast_arg_to_number(0),
    }
}

fn sum(mut call: Call) -> Result<Typed> {
    cast_to_addable(&mut call)?;
    let checks = call.semantics.ansi || call.name == "try_sum";
    let (result, is_native) = match *call.type_of(0) {
        Float | Double => (Double, true),
        // It would take over 2^32 rows to overflow.
        Byte | Short | Int => (Long, true),
        Long => (Long, !checks),
        Decimal(precision, scale) => {
            (Decimal(bounded(precision + 10), scale), precision + 10 <= DataType::MAX_PRECISION)
        }
        ref other => (other.clone(), false),
    };
    if !is_native {
        return exact_total(call, false, result);
    }
    if result == Double {
        return float_total(call, false);
    }
    if result == Long {
        call.force_arg(0, &result)?;
    }
    call.aggregate(sum_udaf(), call.args.clone(), result)
}

pub(super) fn average(mut call: Call) -> Result<Typed> {
    cast_to_addable(&mut call)?;
    match *call.type_of(0) {
        Decimal(precision, scale) => exact_total(call, true, Decimal(bounded(precision + 4), bounded(scale + 4))),
        YearMonthInterval(..) => exact_total(call, true, DataType::YEAR_TO_MONTH),
        DayTimeInterval(..) => exact_total(call, true, DataType::DAY_TO_SECOND),
        _ => float_total(call, true),
    }
}

fn float_total(mut call: Call, is_mean: bool) -> Result<Typed> {
    call.force_arg(0, &Double)?;
    // DataFusion subtracts the rows that leave a frame, which cannot undo a NaN or a rounding.
    if call.over.as_ref().is_some_and(|over| !over.frame.start_bound.is_unbounded()) {
        return call.run_aggregator(&FLOAT_TOTAL, &is_mean, call.args.clone(), Double);
    }
    call.aggregate(if is_mean { avg_udaf() } else { sum_udaf() }, call.args.clone(), Double)
}

pub(super) static FLOAT_TOTAL: Aggregator = Aggregator {
    name: "float_total",
    create: |setup| Ok(folded(FloatTotal { is_mean: setup.parameters()? }, ArrowType::Float64)),
};

struct FloatTotal {
    is_mean: bool,
}

impl Fold<f64, 2> for FloatTotal {
    #[inline]
    fn update(&self, state: &mut [f64; 2], value: f64, _: f64) {
        self.merge(state, [1.0, value]);
    }

    #[inline]
    fn merge(&self, [count, total]: &mut [f64; 2], other: [f64; 2]) {
        *count += other[0];
        *total += other[1];
    }

    fn result(&self, [count, total]: [f64; 2]) -> Option<f64> {
        (count > 0.0).then(|| if self.is_mean { total / count } else { total })
    }
}

fn bounded(digits: u8) -> u8 {
    digits.min(DataType::MAX_PRECISION)
}

/// Sums in a decimal that is too wide to overflow, and checks the total, or its mean, at the end.
fn exact_total(mut call: Call, is_mean: bool, result: DataType) -> Result<Typed> {
    let mut value = call.take(0);
    let must_fit = !call.name.starts_with("try_") && (call.semantics.ansi || value.data_type.is_interval());
    if value.data_type.is_interval() {
        value = INTERVAL_AMOUNT.call(vec![value], Long, call.semantics)?;
    }
    let (precision, scale) = as_decimal(&value.data_type).unwrap_or_default();
    let wide = match precision + 10 <= DataType::MAX_PRECISION {
        true => ArrowType::Decimal128(precision, scale as i8),
        false => ArrowType::Decimal256(precision, scale as i8),
    };
    let widened = Typed { expr: expr_fn::cast(value.expr.clone(), wide), ..value.clone() };
    let total = call.aggregate(sum_udaf(), vec![widened], Decimal(bounded(precision + 10), scale))?;
    let divisor = if is_mean { count_values(&call, value)? } else { Typed::long(1) };
    FINISH_TOTAL.call_with(&must_fit, vec![total, divisor], result, call.semantics)
}

/// An interval's months or microseconds.
static INTERVAL_AMOUNT: Kernel = Kernel::new("interval_amount", |args| match args.type_of(0) {
    YearMonthInterval(..) => args.map1(|months: i32| i64::from(months)),
    _ => primitive_array(args.slice::<i64>(0)?.to_vec(), args.nulls(), args.result_type()),
})
.strict();

/// Its first argument may be a decimal of 256 bits.
static FINISH_TOTAL: Kernel = Kernel::new("finish_total", |args| match args.setup.result {
    YearMonthInterval(..) => finish_totals::<i32>(args),
    Long | DayTimeInterval(..) => finish_totals::<i64>(args),
    _ => finish_totals::<i128>(args),
});

fn finish_totals<T: Output + TryFrom<i128>>(args: &Args) -> Result<ArrayRef> {
    let (must_fit, result): (bool, _) = (args.setup.parameters()?, &args.setup.result);
    let (_, scale) = as_decimal(args.type_of(0)).unwrap_or_default();
    let (precision, new_scale) =
        if let Decimal(precision, scale) = *result { (precision, scale) } else { (DataType::MAX_PRECISION, 0) };
    let (totals, divisors) = (args.array(0)?, args.column::<i64>(1)?);
    let (narrow, wide) = (totals.as_primitive_opt::<Decimal128Type>(), totals.as_primitive_opt::<Decimal256Type>());
    let overflow = |class| match must_fit {
        true => Err(Error::runtime(
            class,
            format!("A sum overflows {}. Use `try_sum` or `try_avg` to get NULL.", sql_name(result)),
        )),
        false => Ok(None),
    };
    let class = if result.is_interval() { "INTERVAL_ARITHMETIC_OVERFLOW" } else { "ARITHMETIC_OVERFLOW" };
    args.map_rows(|row| {
        let total = narrow.map(|totals| totals.value(row)).or_else(|| wide?.value(row).to_i128());
        let Some(total) = total.and_then(|total| within(total, DataType::MAX_PRECISION)) else {
            return overflow(class);
        };
        let (places, divisor) = (new_scale - scale, divisors.value(row));
        let mean = match shift(total, places.into(), Rounding::Down) {
            Some(scaled) => Some(divide(scaled, divisor.max(1).into(), Rounding::HalfUp)),
            None => widen(total, places.into()).and_then(|scaled| divide_wide(scaled, divisor.into())),
        };
        let Some(mean) = mean.and_then(|mean| within(mean, precision)) else {
            return overflow("NUMERIC_VALUE_OUT_OF_RANGE.WITH_SUGGESTION");
        };
        T::try_from(mean).map_or_else(|_| overflow(class), |mean| Ok(Some(mean)))
    })
}

fn extreme(mut call: Call) -> Result<Typed> {
    let (data_type, is_max) = (call.type_of(0).clone(), call.name == "max");
    if call.semantics.dialect == Dialect::Spark {
        call.require_orderable(&data_type)?;
    }
    (call.distinct, call.order_by) = (false, Vec::new());
    match data_type {
        Boolean => super::bits::booleans(call, if is_max { BitOperation::Or } else { BitOperation::And }),
        // DataFusion's lose infinities and NaN.
        Float | Double => {
            call.force_arg(0, &Double)?;
            call.semantics
                .spark(false)
                .cast(call.run_aggregator(&FLOAT_EXTREME, &is_max, call.args.clone(), Double)?, &data_type)
        }
        Null | Array(_) | Struct(_) | Map(..) => {
            pick::pick(&call, if is_max { Choice::Greatest } else { Choice::Least }, true)
        }
        _ => call.aggregate(if is_max { max_udaf() } else { min_udaf() }, call.args.clone(), data_type),
    }
}

pub(super) static FLOAT_EXTREME: Aggregator = Aggregator {
    name: "float_extreme",
    create: |setup| Ok(folded(FloatExtreme { is_max: setup.parameters()? }, ArrowType::Float64)),
};

struct FloatExtreme {
    is_max: bool,
}

impl Fold<f64, 2> for FloatExtreme {
    #[inline]
    fn update(&self, [is_seen, best]: &mut [f64; 2], value: f64, _: f64) {
        let (low, high) = if self.is_max { (*best, value) } else { (value, *best) };
        if (*is_seen == 0.0) | (low < high) | high.is_nan() {
            (*is_seen, *best) = (1.0, value);
        }
    }

    fn merge(&self, state: &mut [f64; 2], [is_seen, best]: [f64; 2]) {
        if is_seen != 0.0 {
            self.update(state, best, best);
        }
    }

    fn result(&self, [is_seen, best]: [f64; 2]) -> Option<f64> {
        (is_seen != 0.0).then_some(best)
    }
}
