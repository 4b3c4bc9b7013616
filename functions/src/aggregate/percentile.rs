//! Percentiles, exact and approximate. Both work on doubles, as Spark's do.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, ListArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType as ArrowType, Float64Type, Int64Type};
use datafusion::common::ScalarValue;
use headrace_plan::DataType::{self, *};
use headrace_plan::{Error, Result};
use serde::{Deserialize, Serialize};

use super::lists::ranges;
use super::quantiles::QUANTILES;
use crate::cast::{CastMode, cast_array};
use crate::errors::mismatch;
use crate::kernel::{Args, Kernel, primitive_array, stored_values};
use crate::time::zone::Zone;
use crate::types::{item_field, to_arrow};
use crate::{Call, Family, Function, Naming, Semantics, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::aggregate("percentile", 2, 3, |call| exact(call, true, false)).showing_defaults(&["1"]),
        Function::aggregate("median", 1, 1, |mut call| {
            call.require_whole_partition()?;
 call.args.push(Typed::double(0.5));
            exact(call, true, false)
        }),
        Function::aggregate("percentile_cont percentile_disc", 1, 1, within_group).with_order().named(within_group_name),
        Function::aggregate("percentile_approx approx_percentile", 2, 3, approximate).showing_defaults(&["10000"]).differing(
            "Past a few thousand rows the result depends on how they are partitioned, as it does in Spark. It is within \
             the same error.",
        ),
    ],
    kernels: &[&EXACT, &STORED_AS_DOUBLE, &DOUBLES_AS],
};

/// The fractions that are asked for, and whether they were given as an array.
#[derive(Serialize, Deserialize)]
pub(super) struct Fractions {
    pub fractions: Vec<f64>,
    is_array: bool,
}

impl Fractions {
    fn of(call: &mut Call) -> Result<Self> {
        let is_array = matches!(call.type_of(1), Array(_));
        call.cast_arg(1, &if is_array { DataType::array(Double) } else { Double })?;
        let fractions: Option<Vec<f64>> = match call.fold_arg(1)?.as_literal() {
            Some(ScalarValue::Float64(fraction)) => fraction.map(|fraction| vec![fraction]),
            Some(list @ ScalarValue::List(fractions)) if !list.is_null() => {
                Some(fractions.value(0).as_primitive::<Float64Type>().iter().map(Option::unwrap_or_default).collect())
            }
            _ => None,
        };
        let fractions = fractions
            .ok_or_else(|| mismatch("UNEXPECTED_NULL", format!("The fraction of `{}` cannot be NULL.", call.name)))?;
        if let Some(fraction) = fractions.iter().find(|fraction| !(0.0..=1.0).contains(*fraction)) {
            return Err(mismatch(
                "VALUE_OUT_OF_RANGE",
                format!("The fraction of `{}` must be from 0 to 1, not {fraction}.", call.name),
            ));
        }
        Ok(Self { fractions, is_array })
    }

    fn result_type(&self, element: DataType) -> DataType {
        if self.is_array { DataType::array(element) } else { element }
    }

    /// `append` adds a group's percentiles, or nothing if the group is empty.
    pub fn results(
        &self,
        groups: usize,
        mut append: impl FnMut(usize, &mut Vec<f64>) -> Result<()>,
    ) -> Result<ArrayRef> {
        let (mut values, mut is_valid) = (Vec::new(), Vec::with_capacity(groups));
        for group in 0..groups {
            append(group, &mut values)?;
            is_valid.push(values.len() > group * self.fractions.len());
            values.resize((group + 1) * self.fractions.len(), 0.0);
        }
        let nulls = Some(NullBuffer::from(is_valid));
        if !self.is_array {
            return Ok(Arc::new(Float64Array::new(values.into(), nulls)));
        }
        let offsets = OffsetBuffer::from_repeated_length(self.fractions.len(), groups);
        Ok(Arc::new(ListArray::new(
            item_field(ArrowType::Float64),
            offsets,
            Arc::new(Float64Array::from(values)),
            nulls,
        )))
    }
}

fn to_double(value: Typed, semantics: &Semantics) -> Result<Typed> {
    if value.data_type.is_numeric() {
        semantics.cast(value, &Double)
    } else {
        STORED_AS_DOUBLE.call(vec![value], Double, semantics)
    }
}

fn from_doubles(doubles: Typed, element: DataType, fractions: &Fractions, semantics: &Semantics) -> Result<Typed> {
    if element == Double {
        Ok(doubles)
    } else {
        DOUBLES_AS.call(vec![doubles], fractions.result_type(element), semantics)
    }
}

/// The first argument as a double, and the type that it had: a number, an instant or an interval.
pub(super) fn take_measure(call: &mut Call) -> Result<(Typed, DataType)> {
    if !matches!(call.type_of(0), Date | Time | Timestamp | TimestampNtz | YearMonthInterval(..) | DayTimeInterval(..))
    {
        call.cast_arg_to_number(0)?;
    }
    let data_type = call.type_of(0).clone();
    Ok((to_double(call.take(0), call.semantics)?, data_type))
}

static STORED_AS_DOUBLE: Kernel = Kernel::new("stored_as_double", |args| match args.type_of(0) {
    Date | YearMonthInterval(..) => args.map1(|value: i32| f64::from(value)),
    _ => args.map1(|value: i64| value as f64),
})
.strict();

static DOUBLES_AS: Kernel = Kernel::new("doubles_as", |args| doubles_as(&args.array(0)?, &args.setup.result)).strict();

/// The inverse of [`take_measure`].
pub(super) fn doubles_as(doubles: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let nulls = doubles.nulls().cloned();
    match to {
        number if number.is_numeric() => cast_array(doubles, &Double, number, CastMode::Legacy, Zone::UTC),
        Array(element) => {
            let list = doubles.as_list::<i32>();
            let values = doubles_as(list.values(), element)?;
            Ok(Arc::new(ListArray::new(item_field(to_arrow(element)), list.offsets().clone(), values, nulls)))
        }
        Date | YearMonthInterval(..) => {
            primitive_array(stored_values::<f64>(doubles).iter().map(|x| *x as i32).collect(), nulls, &to_arrow(to))
        }
        _ => primitive_array(stored_values::<f64>(doubles).iter().map(|x| *x as i64).collect(), nulls, &to_arrow(to)),
    }
}

fn approximate(mut call: Call) -> Result<Typed> {
    let ((value, element), fractions) = (take_measure(&mut call)?, Fractions::of(&mut call)?);
    call.default_arg(2, Typed::int(10_000));
    if !call.type_of(2).is_integral() && *call.type_of(2) != Null {
        return Err(call.wrong_type(2, "an integer"));
    }
    let accuracy = call.constant_arg_within(2, 1..=i32::MAX.into())?;
    let doubles =
        call.run_aggregator(&QUANTILES, &(&fractions, accuracy), vec![value], fractions.result_type(Double))?;
    from_doubles(doubles, element, &fractions, call.semantics)
}

fn within_group(mut call: Call) -> Result<Typed> {
    call.require_whole_partition()?;
    let (value, ascending) = call.ordered_value()?;
    call.args.insert(0, value);
    let is_discrete = call.name == "percentile_disc";
    exact(call, ascending, is_discrete)
}

fn within_group_name(call: &Naming) -> std::string::String {
    let (key, ascends) = call.order_by.first().map_or(("", true), |(key, ascends)| (key, *ascends));
    format!("{} WITHIN GROUP (ORDER BY {key}{})", call.as_call(call.name, &[]), if ascends { "" } else { " DESC" })
}

fn exact(mut call: Call, ascending: bool, is_discrete: bool) -> Result<Typed> {
    let element = match call.type_of(0) {
        YearMonthInterval(..) => DataType::YEAR_TO_MONTH,
        DayTimeInterval(..) => DataType::DAY_TO_SECOND,
        Time => Time,
        _ => call.cast_arg_to_number(0).map(|()| Double)?,
    };
    let fractions = Fractions::of(&mut call)?;
    let mut values = vec![to_double(call.take(0), call.semantics)?];
    if call.args.len() == 3 {
        if !call.type_of(2).is_integral() {
            return Err(call.wrong_type(2, "an integer"));
        }
        values.push(call.semantics.cast(call.take(2), &Long)?);
    }
    let doubles =
        call.collect_then(values, &EXACT, &(&fractions, ascending, is_discrete), fractions.result_type(Double))?;
    from_doubles(doubles, element, &fractions, call.semantics)
}

static EXACT: Kernel = Kernel::new("percentile", exact_percentiles);

fn exact_percentiles(args: &Args) -> Result<ArrayRef> {
    let (fractions, ascending, is_discrete): (Fractions, bool, bool) = args.setup.parameters()?;
    let list = args.raw(0).as_list::<i32>();
    let mut values: Vec<f64> =
        stored_values::<f64>(list.values()).iter().map(|x| if x.is_nan() { f64::NAN } else { *x }).collect();
    let frequencies = (args.count() == 2).then(|| args.raw(1).as_list::<i32>().values().as_primitive::<Int64Type>());
    let order = |a: &f64, b: &f64| if ascending { a.total_cmp(b) } else { b.total_cmp(a) };
    let ranges: Vec<_> = ranges(list).collect();
    fractions.results(args.rows(), |group, out| {
        let range = ranges[group].clone();
        let values = &mut values[range.clone()];
        let Some(frequencies) = frequencies else {
            let count = values.len() as i64;
            let mut nth = |rank: i64| *values.select_nth_unstable_by(rank as usize, order).1;
            out.extend(
                fractions.fractions.iter().filter_map(|fraction| percentile(*fraction, count, is_discrete, &mut nth)),
            );
            return Ok(());
        };
        let mut weighted: Vec<(f64, i64)> = values
            .iter()
            .copied()
            .zip(frequencies.slice(range.start, range.len()).iter().map(Option::unwrap_or_default))
            .collect();
        weighted.sort_unstable_by(|(a, _), (b, _)| order(a, b));
        let mut count = 0_i64;
        for (_, frequency) in &mut weighted {
            if *frequency < 0 {
                return Err(Error::runtime(
                    "NEGATIVE_VALUES_IN_FREQUENCY_EXPRESSION",
                    format!("A frequency cannot be negative, as {frequency} is."),
                ));
            }
            count = count.saturating_add(*frequency);
            *frequency = count;
        }
        let mut nth = |rank: i64| weighted[weighted.partition_point(|(_, passed)| *passed <= rank)].0;
        out.extend(
            fractions.fractions.iter().filter_map(|fraction| percentile(*fraction, count, is_discrete, &mut nth)),
        );
        Ok(())
    })
}

/// `nth` gives the value of a rank from zero.
fn percentile(fraction: f64, count: i64, is_discrete: bool, nth: &mut dyn FnMut(i64) -> f64) -> Option<f64> {
    let last = Some(count - 1).filter(|last| *last >= 0)?;
    if is_discrete {
        return Some(nth(((count as f64 * fraction).ceil() as i64 - 1).clamp(0, last)));
    }
    let position = last as f64 * fraction;
    let (below, above) = (position.floor(), position.ceil());
    let low = nth((below as i64).min(last));
    let high = if above == below { low } else { nth((above as i64).min(last)) };
    Some(if low == high { low } else { (above - position) * low + (position - below) * high })
}
