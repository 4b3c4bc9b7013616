//! Functions of lists, and the series that make them.

use arrow::datatypes::IntervalMonthDayNano;
use headrace_plan::DataType::{self, Boolean, CalendarInterval, Double, Int, Long};
use headrace_plan::{Error, Result};

use super::aggregates::{JOIN, MODE, PRODUCT, median_of, sum_type};
use super::coercion::{combined_type, expect, expect_arg, unify, wrong_type};
use super::dates::expect_instant;
use super::{as_long, as_spark, constant_text, spark};
use crate::collections::element_type;
use crate::collections::generators::explode;
use crate::collections::lambdas::{AGGREGATE, FILTER, TRANSFORM};
use crate::collections::lists::{Lists, Matcher, check_length};
use crate::collections::ordering::sorted;
use crate::collections::sequence::{Step, count_from, fill_lists};
use crate::conditional::{case_when, coalesce, raise};
use crate::kernel::{BoundLambda, body};
use crate::time::zone::Zone;
use crate::{Call, Family, Function, Kernel, Lambda, MANY, Semantics, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("list_value list_pack", 0, MANY, |mut call| {
            unify(&mut call)?;
            as_spark(call, "array")
        }),
        Function::generator("unnest unlist", 1, 1, false, |mut call| {
            element_type(&mut call, 0)?;
            explode(call, "unnest", false)
        }),
        Function::scalar("array_length", 1, 1, |mut call| {
            as_long(spark(call.semantics, "array_size", [call.take(0)])?, call.semantics)
        }),
        Function::scalar("list_contains list_has array_contains array_has", 2, 2, |mut call| {
            unify_with_elements(&mut call)?;
            call.run(&CONTAINS, Boolean)
        }),
        Function::scalar("list_position list_indexof array_position array_indexof", 2, 2, |mut call| {
            unify_with_elements(&mut call)?;
            call.run(&POSITION, Int)
        }),
        Function::scalar("list_any_equal", 2, 2, |mut call| {
            unify_with_elements(&mut call)?;
            call.run(&ANY_EQUAL, Boolean)
        }),
        Function::scalar("list_concat list_cat array_concat array_cat", 1, MANY, concat),
        Function::scalar("list_append array_append array_push_back", 2, 2, |call| concat_one(call, 1)),
        Function::scalar("list_prepend array_prepend", 2, 2, |call| concat_one(call, 0)),
        Function::scalar("array_pop_back", 1, 1, |call| trimmed(call, 1, -2)),
        Function::scalar("array_pop_front", 1, 1, |call| trimmed(call, 2, -1)),
        Function::scalar("list_reverse array_reverse", 1, 1, crate::collections::reverse_array),
        Function::scalar("list_sort array_sort", 1, 3, |call| {
            let (ascending, nulls_first) =
                (option(&call, 1, ["ASC", "DESC"])?, !option(&call, 2, ["NULLS LAST", "NULLS FIRST"])?);
            sorted(call, ascending, nulls_first)
        }),
        Function::scalar("list_reverse_sort array_reverse_sort", 1, 2, |call| {
            let nulls_first = !option(&call, 1, ["NULLS LAST", "NULLS FIRST"])?;
            sorted(call, false, nulls_first)
        }),
        Function::scalar("list_distinct array_distinct", 1, 1, |call| without_nulls(call, "array_distinct")),
        Function::scalar("list_unique array_unique", 1, 1, |call| {
            call.semantics.call("array_length", vec![call.semantics.call("list_distinct", call.args)?])
        }),
        Function::scalar("list_intersect array_intersect", 2, 2, |call| without_nulls(call, "array_intersect")),
        Function::scalar("list_has_any array_has_any &&", 2, 2, |call| without_nulls(call, "arrays_overlap")),
        Function::scalar("list_has_all array_has_all @> <@", 2, 2, |mut call| {
            if call.name != "<@" {
                call.args.swap(0, 1);
            }
            let semantics = call.semantics;
            spark(semantics, "=", [spark(semantics, "size", [without_nulls(call, "array_except")?])?, Typed::int(0)])
        }),
        Function::scalar("flatten", 1, 1, |call| without_nulls(call, "flatten")),
        Function::scalar("array_to_string", 2, 2, |call| aggregate("string_agg", call)),
        Function::scalar("list_aggregate list_aggr array_aggregate array_aggr aggregate", 2, 3, |mut call| {
            let name = constant_text(&call, 1)?.to_lowercase();
            call.args.remove(1);
            aggregate(&name, call)
        }),
        Function::scalar(
            "list_sum list_avg list_min list_max list_count list_first list_last list_any_value list_bool_and list_bool_or \
             list_product list_median list_mode list_string_agg",
            1,
            1,
            |call| aggregate(&call.name["list_".len()..], call),
        ),
        Function::higher_order("list_transform list_apply array_transform array_apply apply", 2, 2, |mut call| {
            let lambda = bind_elements(&mut call)?;
            let result = DataType::array(lambda.body.data_type.clone());
            TRANSFORM.call_with_lambdas(&(), call.args, vec![lambda], result, call.semantics)
        }),
        Function::higher_order("list_filter array_filter filter", 2, 2, |mut call| {
            let mut lambda = bind_elements(&mut call)?;
            lambda.body = call.semantics.cast(lambda.body, &Boolean)?;
            let result = call.type_of(0).clone();
            FILTER.call_with_lambdas(&(), call.args, vec![lambda], result, call.semantics)
        }),
        Function::higher_order("list_reduce array_reduce reduce", 2, 3, reduce),
        Function::scalar("range generate_series", 1, 3, series),
    ],
    kernels: &[&CONTAINS, &POSITION, &ANY_EQUAL, &INTEGERS, &INSTANTS],
};

/// Casts a list's elements and the second argument to their combined type.
fn unify_with_elements(call: &mut Call) -> Result<()> {
    let element = Typed::new(datafusion::prelude::col("element"), element_type(call, 0)?, true);
    let common = combined_type([&element, &call.args[1]])?;
    call.force_arg(1, &common)?;
    call.force_arg(0, &DataType::array(common))
}

static CONTAINS: Kernel = Kernel::new("duckdb_list_contains", |args| {
    let lists = Lists::arg(args, 0);
    let matcher = Matcher::new(&lists.values, args, 1)?;
    args.map_rows(|row| Ok(Some(matcher.find(&lists, row).is_some())))
})
.strict();

/// Finds a NULL too.
static POSITION: Kernel = Kernel::new("duckdb_list_position", |args| {
    let lists = Lists::arg(args, 0);
    let matcher = Matcher::new(&lists.values, args, 1)?;
    args.map_all_rows(|row| {
        Ok(matcher.find(&lists, row).map(|position| (position + 1 - lists.range(row).start) as i32))
    })
});

/// `value = ANY(list)`, which is `IN` over the list's elements.
static ANY_EQUAL: Kernel = Kernel::new("duckdb_any_equal", |args| {
    let (lists, nulls) = (Lists::arg(args, 0), args.nulls());
    let matcher = Matcher::new(&lists.values, args, 1)?;
    args.map_all_rows(|row| {
        let found = matcher.find(&lists, row).is_some();
        let is_known =
            nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) && (found || !lists.has_null_element(row));
        Ok((is_known || lists.range(row).is_empty()).then_some(found))
    })
});

/// A NULL list counts as an empty one.
fn concat(mut call: Call) -> Result<Typed> {
    (0..call.args.len()).try_for_each(|index| element_type(&mut call, index).map(drop))?;
    unify(&mut call)?;
    let semantics = call.semantics;
    let or_empty = |list| coalesce(vec![list, spark(semantics, "array", [])?.folded()], semantics);
    call.args = call.args.into_iter().map(or_empty).collect::<Result<_>>()?;
    as_spark(call, "concat")
}

fn concat_one(mut call: Call, element: usize) -> Result<Typed> {
    call.args[element] = spark(call.semantics, "array", [call.take(element)])?;
    concat(call)
}

fn trimmed(mut call: Call, from: i64, to: i64) -> Result<Typed> {
    call.semantics.call("list_slice", vec![call.take(0), Typed::long(from), Typed::long(to)])
}

/// Whether an optional argument is left out, or is the first of two choices.
fn option(call: &Call, index: usize, [default, other]: [&str; 2]) -> Result<bool> {
    match (index < call.args.len()).then(|| constant_text(call, index)).transpose()?.map(|text| text.to_uppercase()) {
        Some(text) if text == other => Ok(false),
        Some(text) if text != default => Err(wrong_type(call, index, &format!("'{default}' or '{other}'"))),
        _ => Ok(true),
    }
}

/// Spark's function, on lists without their NULLs.
fn without_nulls(mut call: Call, name: &str) -> Result<Typed> {
    unify(&mut call)?;
    call.args =
        call.args.into_iter().map(|list| spark(call.semantics, "array_compact", [list])).collect::<Result<_>>()?;
    as_spark(call, name)
}

/// Combines the elements that are not NULL, as values of `state`, with an operator.
fn fold(list: Typed, state: &DataType, operator: &str, semantics: &Semantics) -> Result<Typed> {
    let list = spark(semantics, "array_compact", [semantics.cast(list, &DataType::array(state.clone()))?])?;
    let step = |pair: Vec<Typed>| {
        let (is_first, element) = (spark(semantics, "isnull", [pair[0].clone()])?, pair[1].clone());
        case_when(vec![(is_first, element)], Some(semantics.cast(semantics.call(operator, pair)?, state)?), semantics)
    };
    let step = Lambda { parameter_count: 2, resolve: Box::new(step) }.bind(&[state.clone(), state.clone()])?;
    AGGREGATE.call_with_lambdas(&false, vec![list, Typed::null(state.clone())], vec![step], state.clone(), semantics)
}

/// An aggregate function over a list's elements.
fn aggregate(name: &str, mut call: Call) -> Result<Typed> {
    let (element, semantics) = (element_type(&mut call, 0)?, call.semantics);
    let list = call.take(0);
    let present = || spark(semantics, "array_compact", [list.clone()]);
    let at = |list, index| semantics.call("[]", vec![list, Typed::long(index)]);
    match name {
        "string_agg" | "listagg" | "group_concat" => {
            call.default_arg(1, Typed::string(","));
            let list = semantics.cast(list, &DataType::array(DataType::String))?;
            JOIN.call_with(&constant_text(&call, 1)?, vec![list], DataType::String, semantics)
        }
        _ if call.args.len() > 1 => Err(call.wrong_count("2")),
        "min" | "max" => spark(semantics, &format!("array_{name}"), [list]),
        "count" => semantics.call("array_length", vec![present()?]),
        "first" => at(list, 1),
        "last" => at(list, -1),
        "any_value" => at(present()?, 1),
        "bool_and" | "bool_or" => fold(list, &Boolean, &name["bool_".len()..], semantics),
        "product" => PRODUCT.call(vec![semantics.cast(list, &DataType::array(Double))?], Double, semantics),
        "sum" => fold(
            list,
            &sum_type(&element).ok_or_else(|| Error::invalid("`sum` takes a list of numbers."))?,
            "+",
            semantics,
        ),
        "avg" | "mean" => {
            let [sum, count] = ["list_sum", "list_count"].map(|name| semantics.call(name, vec![list.clone()]));
            semantics.call("/", vec![sum?, count?])
        }
        "median" => median_of(list, element, semantics),
        "mode" => MODE.call(vec![list], element, semantics),
        _ => Err(Error::unsupported(format!("Headrace does not support the aggregate `{name}` over a list."))),
    }
}

fn expect_lambda(call: &Call) -> Result<()> {
    match call.lambdas.len() {
        1 => Ok(()),
        _ => Err(Error::analysis(
            "INVALID_LAMBDA_FUNCTION_CALL",
            format!("`{}` takes a list and a lambda, such as `lambda x: x + 1`.", call.name),
        )),
    }
}

/// Binds `x` or `(x, index)`, where the index is a `BIGINT` from 1.
fn bind_elements(call: &mut Call) -> Result<BoundLambda> {
    expect_lambda(call)?;
    let parameters = [element_type(call, 0)?, Int];
    let (Lambda { parameter_count, resolve }, semantics) = (&call.lambdas[0], call.semantics);
    let from_one = |mut values: Vec<Typed>| {
        if let Some(index) = values.get_mut(1) {
            *index = semantics.spark(false).call("+", vec![index.clone(), Typed::long(1)])?;
        }
        resolve(values)
    };
    Lambda { parameter_count: *parameter_count, resolve: Box::new(from_one) }
        .bind(&parameters[..(*parameter_count).clamp(1, 2)])
}

/// Without an initial value, starts from the first element.
fn reduce(mut call: Call) -> Result<Typed> {
    expect_lambda(&call)?;
    let semantics = call.semantics;
    if call.args.len() == 1 {
        let list = call.take(0);
        let is_empty = spark(semantics, "=", [spark(semantics, "array_size", [list.clone()])?, Typed::int(0)])?;
        let first = semantics.call("[]", vec![list.clone(), Typed::long(1)])?;
        let failure = raise(
            Error::failed("`list_reduce` needs an initial value for an empty list."),
            first.data_type.clone(),
            semantics,
        )?;
        call.args = vec![
            semantics.call("array_pop_front", vec![list])?,
            case_when(vec![(is_empty, failure)], Some(first), semantics)?,
        ];
    }
    unify_with_elements(&mut call)?;
    let state = call.type_of(1).clone();
    let mut step = call.lambdas[0].bind(&[state.clone(), state.clone()])?;
    step.body = semantics.cast(step.body, &state)?;
    AGGREGATE.call_with_lambdas(&false, call.args, vec![step], state, semantics)
}

/// `range` stops before its end, and `generate_series` at it.
fn series(mut call: Call) -> Result<Typed> {
    let inclusive = call.name == "generate_series";
    if call.args.len() == 3 && (call.type_of(2).is_interval() || *call.type_of(2) == DataType::String) {
        let element = combined_type(&call.args[..2])?;
        (0..2).try_for_each(|index| {
            call.force_arg(index, &element).and_then(|()| expect_instant(&mut call, index).map(drop))
        })?;
        expect_arg(&mut call, 2, &CalendarInterval)?;
        let result = DataType::array(call.type_of(0).clone());
        return call.run_with(&INSTANTS, &inclusive, result);
    }
    if call.args.len() == 1 {
        call.args.insert(0, Typed::long(0));
    }
    call.default_arg(2, Typed::long(1));
    expect(&mut call, &[Long])?;
    call.run_with(&INTEGERS, &inclusive, DataType::array(Long))
}

/// How many steps from `start` stay within `stop`.
fn step_count(start: i64, stop: i64, step: i128, inclusive: bool) -> i128 {
    let distance = (i128::from(stop) - i128::from(start)) * step.signum() - i128::from(!inclusive);
    if step == 0 || distance < 0 { 0 } else { distance / step.abs() + 1 }
}

static INTEGERS: Kernel = Kernel::prepared("duckdb_range", |setup| {
    let inclusive: bool = setup.parameters()?;
    body(move |args| {
        let (starts, stops, steps) = (args.column::<i64>(0)?, args.column::<i64>(1)?, args.column::<i64>(2)?);
        fill_lists(args, |row, out| {
            let (start, step) = (starts.value(row), steps.value(row));
            count_from(start, step, step_count(start, stops.value(row), step.into(), inclusive), out)
        })
    })
})
.strict();

/// Each is a step after the one before, so a day that a short month cuts stays cut.
static INSTANTS: Kernel = Kernel::prepared("duckdb_range_of_instants", |setup| {
    let inclusive: bool = setup.parameters()?;
    let zone = if setup.arguments[0] == DataType::Timestamp { Zone::parse(&setup.time_zone)? } else { Zone::UTC };
    body(move |args| {
        let (starts, stops, steps) =
            (args.column::<i64>(0)?, args.column::<i64>(1)?, args.column::<IntervalMonthDayNano>(2)?);
        fill_lists(args, |row, out| {
            let (start, stop, step) = (starts.value(row), stops.value(row), Step::from(steps.value(row)));
            let signs = [step.months, step.days, step.micros].map(i64::signum);
            if signs.contains(&1) && signs.contains(&-1) {
                return Err(Error::failed("The step of a series cannot have both positive and negative parts."));
            }
            let length = step.length(28);
            check_length(
                usize::try_from(step_count(start, stop, length, inclusive))
                    .unwrap_or(usize::MAX)
                    .saturating_add(out.len()),
            )?;
            let instants = std::iter::successors(Some(start), |instant| step.advance(*instant, 1, zone));
            out.extend(instants.take_while(|instant| step_count(*instant, stop, length, inclusive) > 0));
            Ok(())
        })
    })
})
.strict();
