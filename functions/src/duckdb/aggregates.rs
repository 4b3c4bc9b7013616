//! Aggregate and window functions.

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::compute::SortOptions;
use arrow::datatypes::{Decimal128Type, Float64Type, TimestampMicrosecondType};
use datafusion::common::ScalarValue;
use hashbrown::HashMap;
use headrace_plan::DataType::{self, *};
use headrace_plan::{Dialect, Error, Result};
use serde::{Deserialize, Serialize};

use super::coercion::{expect, expect_number, wrong_type};
use super::{as_long, spark};
use crate::collections::lists::{Lists, Picks, comparator, gather, hash_keys, pick_one};
use crate::conditional::{case_when, coalesce, null_where};
use crate::kernel::{body, primitive_array};
use crate::{Args, Call, Family, Function, Kernel, Ordering, Semantics, Typed, lookup};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::aggregate("count count_star", 0, 1, |call| unordered("count", call)),
        Function::aggregate("count_if countif", 1, 1, |mut call| {
            call.force_arg(0, &Boolean)?;
            sum(call)
        }),
        Function::aggregate("sum", 1, 1, sum),
        Function::aggregate("fsum sumkahan kahan_sum", 1, 1, |call| on_doubles("sum", call)),
        Function::aggregate("avg mean favg", 1, 1, average),
        Function::aggregate("min max", 1, 2, |mut call| {
            if call.args.len() == 1 {
                return unordered(call.name, call);
            }
            call.args.insert(0, call.args[0].clone());
            by_key(call)
        }),
        Function::aggregate("arg_min argmin min_by arg_max argmax max_by arg_min_null arg_max_null", 2, 3, by_key),
        Function::aggregate("first arbitrary first_value", 1, 1, |call| rebuilt("first", call)).with_null_treatment(),
        Function::aggregate("last last_value", 1, 1, |call| rebuilt("last", call)).with_null_treatment(),
        Function::aggregate("any_value", 1, 1, |call| rebuilt("first", Call { ignore_nulls: Some(true), ..call })),
        Function::aggregate("bool_and bool_or", 1, 1, |mut call| {
            expect(&mut call, &[Boolean]).and_then(|()| unordered(call.name, call))
        }),
        Function::aggregate("bit_and bit_or bit_xor", 1, 1, |call| unordered(call.name, call)),
        Function::aggregate("stddev stddev_samp stddev_pop variance var_samp var_pop", 1, 1, |call| {
            on_doubles(call.name, call)
        }),
        Function::aggregate(
            "covar_samp covar_pop regr_count regr_avgx regr_avgy regr_sxx regr_syy regr_sxy regr_r2 regr_intercept",
            2,
            2,
            |call| on_doubles(call.name, call),
        ),
        Function::aggregate("corr regr_slope", 2, 2, nan_without_variance),
        Function::aggregate("skewness kurtosis", 1, 1, sample_shape),
        Function::aggregate("kurtosis_pop", 1, 1, |call| on_doubles("kurtosis", call)),
        Function::aggregate("sem", 1, 1, |call| {
            let semantics = call.semantics;
            let root = semantics.call("sqrt", vec![unordered("count", sibling(&call))?])?;
            semantics.call("/", vec![on_doubles("stddev_pop", call)?, root])
        }),
        Function::aggregate("geomean geometric_mean", 1, 1, |mut call| {
            let semantics = call.semantics;
            call.args = vec![semantics.call("ln", call.args)?];
            semantics.call("exp", vec![average(call)?])
        }),
        Function::aggregate("product", 1, 1, |mut call| {
            expect(&mut call, &[Double])?;
            call.collect_then(call.args.clone(), &PRODUCT, &(), Double)
        }),
        Function::aggregate("list array_agg", 1, 1, |call| {
            let list = call.collect(call.args[0].clone(), true)?;
            null_if_empty(list, call.semantics)
        }),
        Function::aggregate("string_agg listagg group_concat", 1, 2, |mut call| {
            call.default_arg(1, Typed::string(","));
            let separator = super::constant_text(&call, 1)?;
            call.force_arg(0, &String)?;
            call.collect_then(vec![call.args[0].clone()], &JOIN, &separator, String)
        }),
        Function::aggregate("median", 1, 1, |call| {
            let (value, quantiles) = median(call.args[0].clone(), call.semantics)?;
            let result = value.data_type.clone();
            call.collect_then(vec![value], &QUANTILE, &quantiles, result)
        }),
        Function::aggregate("quantile quantile_disc quantile_cont", 2, 2, |call| quantile(call, true)),
        Function::aggregate("percentile_cont percentile_disc", 1, 1, |mut call| {
            let Ordering { key, ascending, nulls_first: _ } = take_ordering(&mut call)?;
            call.args.insert(0, key);
            quantile(call, ascending)
        }),
        Function::aggregate("mode", 0, 1, |mut call| {
            let value = if call.args.is_empty() { take_ordering(&mut call)?.key } else { call.take(0) };
            let result = value.data_type.clone();
            call.collect_then(vec![value], &MODE, &(), result)
        }),
        Function::aggregate("entropy", 1, 1, |call| call.collect_then(call.args.clone(), &ENTROPY, &(), Double)),
        Function::aggregate("histogram", 1, 1, |mut call| {
            call.order_by = vec![Ordering { key: call.args[0].clone(), ascending: true, nulls_first: false }];
            call.collect_then(call.args.clone(), &HISTOGRAM, &(), DataType::map(call.type_of(0).clone(), Long))
        }),
        Function::window("row_number rank dense_rank", 0, 0, |call| numbered(call.name, call)),
        Function::window("rank_dense", 0, 0, |call| numbered("dense_rank", call)),
        Function::window("ntile", 1, 1, |mut call| call.force_arg(0, &Int).and_then(|()| numbered("ntile", call))),
        Function::window("percent_rank cume_dist", 0, 0, |call| rebuilt(call.name, call)),
        Function::window("nth_value", 2, 2, |call| rebuilt("nth_value", call)).with_null_treatment(),
        Function::window("lag lead", 1, 3, |mut call| {
            if call.args.len() == 3 {
                call.force_arg(2, &call.type_of(0).clone())?;
            }
            rebuilt(call.name, call)
        })
        .with_null_treatment(),
    ],
    kernels: &[&PRODUCT, &JOIN, &QUANTILE, &MODE, &ENTROPY, &HISTOGRAM, &SAMPLE_SHAPE],
};

/// Spark's builder, under DuckDB's rules for casts and clauses.
fn rebuilt(name: &str, call: Call) -> Result<Typed> {
    lookup(name, Dialect::Spark)?.build(Call { name, ..call })
}

/// As [`rebuilt`], for an aggregate to which an `ORDER BY` makes no difference.
fn unordered(name: &str, call: Call) -> Result<Typed> {
    rebuilt(name, Call { order_by: Vec::new(), ..call })
}

fn on_doubles(name: &str, mut call: Call) -> Result<Typed> {
    expect(&mut call, &[Double])?;
    unordered(name, call)
}

fn numbered(name: &str, call: Call) -> Result<Typed> {
    let semantics = call.semantics;
    as_long(rebuilt(name, call)?, semantics)
}

/// Another aggregate of the same rows.
fn sibling<'a>(call: &Call<'a>) -> Call<'a> {
    Call {
        distinct: call.distinct,
        filter: call.filter.clone(),
        over: call.over.clone(),
        ..Call::new(call.name, call.args.clone(), call.semantics)
    }
}

pub(super) fn sum_type(addend: &DataType) -> Option<DataType> {
    match addend {
        Float | Double => Some(Double),
        Decimal(_, scale) => Some(Decimal(DataType::MAX_PRECISION, *scale)),
        Null | Boolean | Byte | Short | Int | Long | HugeInt => Some(HugeInt),
        _ => None,
    }
}

fn sum(mut call: Call) -> Result<Typed> {
    let (semantics, result) =
        (call.semantics, sum_type(call.type_of(0)).ok_or_else(|| wrong_type(&call, 0, "a number"))?);
    match call.type_of(0) {
        Null | Boolean => call.force_arg(0, &Int)?,
        Long => call.force_arg(0, &Decimal(20, 0))?,
        _ => {}
    }
    semantics.spark(true).cast(unordered("sum", call)?, &result)
}

fn average(mut call: Call) -> Result<Typed> {
    let semantics = call.semantics;
    match call.type_of(0) {
        Decimal(..) | HugeInt => semantics.call("/", vec![sum(sibling(&call))?, unordered("count", call)?]),
        Date | TimestampNtz | Timestamp => {
            let result = super::dates::expect_instant(&mut call, 0)?;
            call.args = vec![semantics.call("epoch_us", call.args)?];
            let total = semantics.cast(sum(sibling(&call))?, &Decimal(DataType::MAX_PRECISION, 0))?;
            let mean = semantics.cast(spark(semantics, "/", [total, unordered("count", call)?])?, &Long)?;
            let mean = semantics.call("make_timestamp", vec![mean])?;
            if result == Timestamp { semantics.call("timezone", vec![Typed::string("UTC"), mean]) } else { Ok(mean) }
        }
        _ => on_doubles("avg", call),
    }
}

/// Rows whose value is NULL are skipped, but by the `_null` forms.
fn by_key(mut call: Call) -> Result<Typed> {
    if !call.name.ends_with("_null") {
        call.args[1] =
            null_where(call.take(1), call.semantics.call("isnull", vec![call.args[0].clone()])?, call.semantics)?;
    }
    // Spark takes the last of equal keys, and DuckDB the first.
    call.order_by.iter_mut().for_each(|key| (key.ascending, key.nulls_first) = (!key.ascending, !key.nulls_first));
    rebuilt(if call.name.contains("min") { "min_by" } else { "max_by" }, call)
}

fn nan_without_variance(call: Call) -> Result<Typed> {
    let semantics = call.semantics;
    let lenient = semantics.spark(false);
    let has_rows = semantics.call(">", vec![on_doubles("regr_count", sibling(&call))?, Typed::long(0)])?;
    let value = on_doubles(call.name, Call { semantics: &lenient, ..call })?;
    coalesce(vec![value, case_when(vec![(has_rows, Typed::double(f64::NAN))], None, semantics)?], semantics)
}

/// Spark's are of a population, and DuckDB's of a sample.
fn sample_shape(call: Call) -> Result<Typed> {
    let (name, semantics) = (call.name, call.semantics);
    let args = vec![unordered("count", sibling(&call))?, on_doubles(name, call)?];
    SAMPLE_SHAPE.call_with(&(name == "skewness"), args, Double, semantics)
}

static SAMPLE_SHAPE: Kernel = Kernel::prepared("duckdb_sample_shape", |setup| {
    let is_skewness: bool = setup.parameters()?;
    body(move |args| {
        args.try_map2(|count: i64, shape: f64| {
            let n = count as f64;
            Ok(match is_skewness {
                true => (count > 2).then(|| shape * (n * (n - 1.0)).sqrt() / (n - 2.0)),
                false => (count > 3).then(|| ((n + 1.0) * shape + 6.0) * (n - 1.0) / ((n - 2.0) * (n - 3.0))),
            })
        })
    })
});

fn null_if_empty(list: Typed, semantics: &Semantics) -> Result<Typed> {
    let is_empty = spark(semantics, "=", [spark(semantics, "size", [list.clone()])?, Typed::int(0)])?;
    null_where(list, is_empty, semantics)
}

pub(super) static PRODUCT: Kernel = Kernel::new("duckdb_product", |args| {
    let lists = Lists::arg(args, 0);
    let values = lists.values.as_primitive::<Float64Type>();
    args.map_rows(|row| {
        Ok(lists.present(row).map(|position| values.value(position)).reduce(|product, value| product * value))
    })
});

pub(super) static JOIN: Kernel = Kernel::prepared("duckdb_string_agg", |setup| {
    let separator: std::string::String = setup.parameters()?;
    body(move |args| crate::collections::arrays::join(args, |_| &separator, |_| None, false))
});

fn take_ordering(call: &mut Call) -> Result<Ordering> {
    match (call.order_by.pop(), call.order_by.is_empty()) {
        (Some(ordering), true) => Ok(ordering),
        _ => Err(Error::invalid(format!("`{}` needs WITHIN GROUP (ORDER BY ...) with one key.", call.name))),
    }
}

#[derive(Serialize, Deserialize)]
struct Quantiles {
    fractions: Vec<f64>,
    is_list: bool,
    interpolates: bool,
    ascending: bool,
}

/// The type in which values of `data_type` are interpolated, if they can be.
fn continuous_type(data_type: &DataType) -> Option<DataType> {
    match data_type {
        Decimal(..) | Float | Timestamp | TimestampNtz => Some(data_type.clone()),
        Date => Some(TimestampNtz),
        other => (other.is_numeric() || *other == Null).then_some(Double),
    }
}

fn median(values: Typed, semantics: &Semantics) -> Result<(Typed, Quantiles)> {
    let continuous = continuous_type(&values.data_type);
    let quantiles =
        Quantiles { fractions: vec![0.5], is_list: false, interpolates: continuous.is_some(), ascending: true };
    let stored = continuous.unwrap_or(values.data_type.clone());
    Ok((semantics.cast(values, &stored)?, quantiles))
}

pub(super) fn median_of(list: Typed, element: DataType, semantics: &Semantics) -> Result<Typed> {
    let (Typed { data_type: element, .. }, quantiles) = median(Typed::null(element), semantics)?;
    QUANTILE.call_with(&quantiles, vec![semantics.cast(list, &DataType::array(element.clone()))?], element, semantics)
}

fn quantile(mut call: Call, ascending: bool) -> Result<Typed> {
    let interpolates = call.name.ends_with("_cont");
    if interpolates {
        let continuous =
            continuous_type(call.type_of(0)).ok_or_else(|| wrong_type(&call, 0, "a number, a date or a timestamp"))?;
        call.force_arg(0, &continuous)?;
    }
    let is_list = matches!(call.type_of(1), Array(_));
    if !is_list {
        expect_number(&mut call, 1, &Double)?;
        call.args[1] = spark(call.semantics, "array", [call.take(1)])?;
    }
    call.force_arg(1, &DataType::array(Double))?;
    let fractions = match call.fold_arg(1)?.as_literal() {
        Some(ScalarValue::List(list)) => {
            list.values().as_primitive::<Float64Type>().iter().collect::<Option<Vec<f64>>>()
        }
        _ => None,
    };
    let fractions = fractions
        .filter(|fractions| !fractions.is_empty() && fractions.iter().all(|fraction| (0.0..=1.0).contains(fraction)));
    let fractions =
        fractions.ok_or_else(|| Error::invalid(format!("The fractions of `{}` must be from 0 to 1.", call.name)))?;
    let result = if is_list { DataType::array(call.type_of(0).clone()) } else { call.type_of(0).clone() };
    call.collect_then(
        vec![call.args[0].clone()],
        &QUANTILE,
        &Quantiles { fractions, is_list, interpolates, ascending },
        result,
    )
}

/// Finds the values on each side of each quantile, and how far it is from the lower to the higher.
static QUANTILE: Kernel = Kernel::prepared("duckdb_quantile", |setup| {
    let Quantiles { fractions, is_list, interpolates, ascending } = setup.parameters()?;
    body(move |args| {
        let lists = Lists::arg(args, 0);
        let compare =
            comparator(&lists.values, &lists.values, SortOptions { descending: !ascending, nulls_first: false })?;
        let (mut positions, mut higher, mut weights) = (Vec::new(), Vec::new(), Vec::new());
        let lower = Picks::by_row(args, |row, picks| {
            positions.clear();
            positions.extend(lists.present(row));
            let count = positions.len() as f64;
            for fraction in fractions.iter().filter(|_| count > 0.0) {
                let rank = if interpolates {
                    (count - 1.0) * fraction
                } else {
                    (count - (count - count * fraction).floor()).max(1.0) - 1.0
                };
                let (_, low, above) =
                    positions.select_nth_unstable_by(rank as usize, |left, right| compare(*left, *right));
                let high =
                    if rank.fract() > 0.0 { above.iter().min_by(|left, right| compare(**left, **right)) } else { None };
                picks.push(*low);
                higher.push(*high.unwrap_or(low) as u32);
                weights.push(rank.fract());
            }
            Ok(count > 0.0)
        })?;
        let mut values = lower.take(&lists.values)?;
        if interpolates {
            values = interpolate(&values, &gather(&lists.values, &UInt32Array::from(higher))?, &weights)?;
        }
        if is_list { lower.around(values) } else { pick_one(args, &values, |row| Ok(lower.range(row).next())) }
    })
});

fn interpolate(low: &ArrayRef, high: &ArrayRef, weights: &[f64]) -> Result<ArrayRef> {
    use arrow::datatypes::{ArrowPrimitiveType, DataType as ArrowType, Float32Type};

    fn between<T: ArrowPrimitiveType<Native: crate::kernel::Native>>(
        [low, high]: [&ArrayRef; 2],
        weights: &[f64],
        mix: impl Fn(T::Native, T::Native, f64) -> T::Native,
    ) -> Result<ArrayRef> {
        let pairs = low.as_primitive::<T>().values().iter().zip(high.as_primitive::<T>().values());
        let mixed =
            pairs.zip(weights).map(|((low, high), weight)| if low == high { *low } else { mix(*low, *high, *weight) });
        primitive_array(mixed.collect(), None, low.data_type())
    }
    let mix = |low: f64, high: f64, weight: f64| low * (1.0 - weight) + high * weight;
    match low.data_type() {
        ArrowType::Float64 => between::<Float64Type>([low, high], weights, mix),
        ArrowType::Float32 => between::<Float32Type>([low, high], weights, |low, high, weight| {
            mix(low.into(), high.into(), weight) as f32
        }),
        ArrowType::Decimal128(..) => between::<Decimal128Type>([low, high], weights, |low, high, weight| {
            mix(low as f64, high as f64, weight) as i128
        }),
        _ => between::<TimestampMicrosecondType>([low, high], weights, |low, high, weight| {
            mix(low as f64, high as f64, weight).round() as i64
        }),
    }
}

/// Gives `run` what lists a row's distinct values in order, as where each first is and how often it occurs.
fn with_frequencies<T>(
    args: &Args,
    run: impl FnOnce(&Lists, &mut dyn FnMut(usize, &mut Vec<(usize, i64)>)) -> Result<T>,
) -> Result<T> {
    let lists = Lists::arg(args, 0);
    let (keys, mut places) = (hash_keys(&lists.values)?, HashMap::new());
    run(&lists, &mut |row, counts| {
        counts.clear();
        places.clear();
        places.shrink_to(lists.range(row).len().max(256));
        for position in lists.present(row) {
            let place = *places.entry(keys.row(position)).or_insert(counts.len());
            counts.resize(counts.len().max(place + 1), (position, 0));
            counts[place].1 += 1;
        }
    })
}

/// Of values that are equally frequent, the one that came first.
pub(super) static MODE: Kernel = Kernel::new("duckdb_mode", |args| {
    let mut counts = Vec::new();
    with_frequencies(args, |lists, count| {
        pick_one(args, &lists.values, |row| {
            count(row, &mut counts);
            Ok(counts.iter().rev().max_by_key(|(_, count)| *count).map(|(position, _)| *position))
        })
    })
});

static ENTROPY: Kernel = Kernel::new("duckdb_entropy", |args| {
    let mut counts = Vec::new();
    with_frequencies(args, |lists, count| {
        args.map_rows(|row| {
            count(row, &mut counts);
            let total = lists.present(row).count() as f64;
            Ok(Some(
                counts.iter().fold(0.0, |sum, (_, count)| sum + *count as f64 / total * (total / *count as f64).log2()),
            ))
        })
    })
});

static HISTOGRAM: Kernel = Kernel::new("duckdb_histogram", |args| {
    let (mut counts, mut all_counts) = (Vec::new(), Vec::new());
    with_frequencies(args, |lists, count| {
        let keys = Picks::by_row(args, |row, picks| {
            count(row, &mut counts);
            picks.extend(counts.iter().map(|(position, _)| *position));
            all_counts.extend(counts.iter().map(|(_, count)| *count));
            Ok(!counts.is_empty())
        })?;
        let keys = Lists::of(&keys.lists(&lists.values)?);
        keys.with_entries(keys.values.clone(), primitive_array(all_counts, None, &crate::types::to_arrow(&Long))?)
    })
});
