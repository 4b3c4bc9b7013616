//! Functions that take lambdas. A lambda runs once for a whole batch, over all its rows' elements.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat;
use headrace_plan::{DataType, Error, Result};

use super::arrays::aligned;
use super::lists::{Lists, Picks, gather, indices_in, pool};
use super::maps::{Entries, make_map, map_maker};
use super::value_set::ValueSet;
use super::{element_type, entry_types};
use crate::coercion::common_type_without_strings;
use crate::errors::{OrError, mismatch};
use crate::kernel::BoundLambda;
use crate::types::sql_name;
use crate::{Args, Call, Family, Function, Kernel, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::higher_order("transform", 2, 2, |mut call| {
            let lambda = bind_elements(&mut call)?;
            let result = DataType::array(lambda.body.data_type.clone());
            run(call, &TRANSFORM, lambda, result)
        }),
        Function::higher_order("filter", 2, 2, |mut call| {
            let mut lambda = bind_elements(&mut call)?;
            expect_result(&call, &mut lambda, &DataType::Boolean)?;
            let result = call.type_of(0).clone();
            run(call, &FILTER, lambda, result)
        }),
        Function::higher_order("exists", 2, 2, |call| quantify(call, &EXISTS)),
        Function::higher_order("forall", 2, 2, |call| quantify(call, &FORALL)),
        Function::higher_order("aggregate reduce", 3, 4, aggregate)
            .showing_defaults(&["lambdafunction(namedlambdavariable(), namedlambdavariable())"]),
        Function::higher_order("zip_with", 3, 3, |mut call| {
            expect_shape(&call, 2)?;
            let elements = [element_type(&mut call, 0)?, element_type(&mut call, 1)?];
            let lambda = call.lambdas[0].bind(&elements)?;
            let result = DataType::array(lambda.body.data_type.clone());
            run(call, &ZIP_WITH, lambda, result)
        }),
        Function::higher_order("map_filter", 2, 2, |mut call| {
            let (mut lambda, key, value) = bind_entries(&mut call)?;
            expect_result(&call, &mut lambda, &DataType::Boolean)?;
            run(call, &MAP_FILTER, lambda, DataType::map(key, value))
        }),
        Function::higher_order("transform_keys", 2, 2, |mut call| {
            let (lambda, _, value) = bind_entries(&mut call)?;
            let key = lambda.body.data_type.clone();
            make_map(call, &TRANSFORM_KEYS, vec![lambda], key, value)
        }),
        Function::higher_order("transform_values", 2, 2, |mut call| {
            let (lambda, key, _) = bind_entries(&mut call)?;
            let result = DataType::map(key, lambda.body.data_type.clone());
            run(call, &TRANSFORM_VALUES, lambda, result)
        }),
        Function::higher_order("map_zip_with", 3, 3, map_zip_with),
    ],
    kernels: &[
        &TRANSFORM,
        &FILTER,
        &EXISTS,
        &FORALL,
        &AGGREGATE,
        &ZIP_WITH,
        &MAP_FILTER,
        &TRANSFORM_KEYS,
        &TRANSFORM_VALUES,
        &MAP_ZIP_WITH,
    ],
};

/// Fails unless `values` arguments come before the lambdas.
pub(super) fn expect_shape(call: &Call, values: usize) -> Result<()> {
    if call.args.len() == values {
        let collections = if call.name.ends_with("zip_with") { values } else { 1 };
        let untyped = (0..collections).find(|index| *call.type_of(*index) == DataType::Null);
        return untyped.map_or(Ok(()), |index| Err(call.wrong_type(index, "an array or a map")));
    }
    let message = format!("Argument {} of `{}` must be its first lambda, such as `x -> x + 1`.", values + 1, call.name);
    Err(Error::analysis("INVALID_LAMBDA_FUNCTION_CALL", message))
}

/// Binds `x -> ...` or `(x, index) -> ...`.
fn bind_elements(call: &mut Call) -> Result<BoundLambda> {
    expect_shape(call, 1)?;
    let parameters = [element_type(call, 0)?, DataType::Int];
    call.lambdas[0].bind(&parameters[..call.lambdas[0].parameter_count.clamp(1, 2)])
}

fn bind_entries(call: &mut Call) -> Result<(BoundLambda, DataType, DataType)> {
    expect_shape(call, 1)?;
    let (key, value) = entry_types(call, 0)?;
    Ok((call.lambdas[0].bind(&[key.clone(), value.clone()])?, key, value))
}

/// Whether two types differ at most in the names of their fields.
fn same_structure(left: &DataType, right: &DataType) -> bool {
    match (left, right) {
        (DataType::Array(left), DataType::Array(right)) => same_structure(left, right),
        (DataType::Map(left_key, left), DataType::Map(right_key, right)) => {
            same_structure(left_key, right_key) && same_structure(left, right)
        }
        (DataType::Struct(left), DataType::Struct(right)) => {
            left.len() == right.len()
                && left.iter().zip(right).all(|(left, right)| same_structure(&left.data_type, &right.data_type))
        }
        _ => left == right,
    }
}

pub(super) fn expect_result(call: &Call, lambda: &mut BoundLambda, wanted: &DataType) -> Result<()> {
    let found = &lambda.body.data_type;
    if !same_structure(found, wanted) && *found != DataType::Null {
        let message = format!("The lambda of `{}` must give {}, not {}.", call.name, sql_name(wanted), sql_name(found));
        return Err(mismatch("UNEXPECTED_INPUT_TYPE", message));
    }
    lambda.body = call.semantics.cast(lambda.body.clone(), wanted)?;
    Ok(())
}

fn run(call: Call, kernel: &'static Kernel, lambda: BoundLambda, result: DataType) -> Result<Typed> {
    kernel.call_with_lambdas(&(), call.args, vec![lambda], result, call.semantics)
}

/// The first argument's elements or entries, and the lambda's result for each.
struct Applied {
    shape: Picks,
    elements: ArrayRef,
    results: ArrayRef,
}

fn apply_to_each(args: &Args) -> Result<Applied> {
    let lists = Lists::arg(args, 0);
    let shape = lists.all(args)?;
    let is_in_place = !args.is_constant(0) && shape.positions.len() == lists.values.len();
    let elements = if is_in_place { lists.values } else { shape.take(&lists.values)? };
    let parameters = match args.type_of(0) {
        DataType::Map(..) => elements.as_struct().columns().to_vec(),
        _ => vec![Arc::clone(&elements), Arc::new(indices_in(&shape.offsets))],
    };
    Ok(Applied { results: args.apply(0, &parameters, &shape.rows())?, shape, elements })
}

pub(crate) static TRANSFORM: Kernel = Kernel::new("transform", |args| {
    let Applied { shape, elements: _, results } = apply_to_each(args)?;
    shape.around(results)
})
.strict();

/// Set where one of `verdicts` is `wanted`, and not NULL.
fn equal_to(verdicts: &ArrayRef, wanted: bool) -> BooleanBuffer {
    let values = verdicts.as_boolean().values();
    let equal = if wanted { values.clone() } else { !values };
    verdicts.nulls().map_or_else(|| equal.clone(), |valid| &equal & valid.inner())
}

fn kept(args: &Args) -> Result<(Picks, ArrayRef)> {
    let Applied { shape, elements, results } = apply_to_each(args)?;
    let is_kept = equal_to(&results, true);
    let picks = Picks::strict(args, |row, picks| {
        picks.extend_where(shape.range(row), |position| is_kept.value(position));
        Ok(true)
    })?;
    Ok((picks, elements))
}

pub(crate) static FILTER: Kernel =
    Kernel::new("filter", |args| kept(args).and_then(|(picks, elements)| picks.lists(&elements))).strict();

static MAP_FILTER: Kernel = Kernel::new("map_filter", |args| {
    kept(args).and_then(|(picks, entries)| Entries::picked(picks, &entries)?.into_maps())
})
.strict();

static TRANSFORM_KEYS: Kernel = Kernel::prepared("transform_keys", |setup| {
    map_maker(setup, |args| {
        let Applied { shape, elements, results } = apply_to_each(args)?;
        Ok(Entries::new(shape, results, Arc::clone(elements.as_struct().column(1))))
    })
})
.strict()
.raising();

static TRANSFORM_VALUES: Kernel = Kernel::new("transform_values", |args| {
    let Applied { shape, elements, results } = apply_to_each(args)?;
    Entries::new(shape, Arc::clone(elements.as_struct().column(0)), results).into_maps()
})
.strict();

fn quantify(mut call: Call, kernel: &'static Kernel) -> Result<Typed> {
    expect_shape(&call, 1)?;
    let element = element_type(&mut call, 0)?;
    let mut lambda = call.lambdas[0].bind(&[element])?;
    expect_result(&call, &mut lambda, &DataType::Boolean)?;
    run(call, kernel, lambda, DataType::Boolean)
}

/// `decisive` if any element gives that, else NULL if any gives NULL, else its opposite.
fn decide(args: &Args, decisive: bool) -> Result<ArrayRef> {
    let Applied { shape, elements: _, results } = apply_to_each(args)?;
    let (decides, nulls) = (equal_to(&results, decisive), results.nulls());
    args.map_rows(|row| {
        let is_decided = shape.range(row).any(|position| decides.value(position));
        let is_known = nulls.is_none_or(|nulls| shape.range(row).all(|position| nulls.is_valid(position)));
        Ok((is_known || is_decided).then_some(is_decided == decisive))
    })
}

static EXISTS: Kernel = Kernel::new("exists", |args| decide(args, true));

static FORALL: Kernel = Kernel::new("forall", |args| decide(args, false));

fn aggregate(mut call: Call) -> Result<Typed> {
    expect_shape(&call, 2)?;
    let (element, state) = (element_type(&mut call, 0)?, call.type_of(1).clone());
    let mut merge = call.lambdas[0].bind(&[state.clone(), element])?;
    expect_result(&call, &mut merge, &state)?;
    let finish = (call.lambdas.len() == 2).then(|| call.lambdas[1].bind(std::slice::from_ref(&state))).transpose()?;
    let result = finish.as_ref().map_or(state, |finish| finish.body.data_type.clone());
    let has_finish = finish.is_some();
    AGGREGATE.call_with_lambdas(
        &has_finish,
        call.args,
        [merge].into_iter().chain(finish).collect(),
        result,
        call.semantics,
    )
}

/// Step n folds the nth element of every row that has one. Longer rows come first, so those rows are a prefix.
pub(crate) static AGGREGATE: Kernel = Kernel::prepared("aggregate", |setup| {
    let has_finish: bool = setup.parameters()?;
    crate::kernel::body(move |args| {
        let lists = Lists::arg(args, 0);
        let length = |row: &u32| lists.range(*row as usize).len();
        let mut order: Vec<u32> = (0..args.rows() as u32).filter(|row| !lists.is_null(*row as usize)).collect();
        order.sort_by_key(|row| Reverse(length(row)));
        let rows = UInt32Array::from(order);
        let mut states = gather(&args.array(1)?, &rows)?;
        let mut finished = Vec::new();
        for step in 0..rows.values().first().map_or(0, length) {
            let active = rows.slice(0, rows.values().partition_point(|row| length(row) > step));
            if active.len() < states.len() {
                finished.push(states.slice(active.len(), states.len() - active.len()));
            }
            let positions = active.unary(|row| (lists.range(row as usize).start + step) as u32);
            states = args.apply(0, &[states.slice(0, active.len()), gather(&lists.values, &positions)?], &active)?;
        }
        finished.push(states);
        let mut results = concat(&finished.iter().rev().map(AsRef::as_ref).collect::<Vec<_>>()).or_error()?;
        if has_finish {
            results = args.apply(1, &[results], &rows)?;
        }
        let mut places = vec![None; args.rows()];
        rows.values().iter().enumerate().for_each(|(place, row)| places[*row as usize] = Some(place as u32));
        gather(&results, &places.into())
    })
});

static ZIP_WITH: Kernel = Kernel::new("zip_with", |args| {
    let (shape, columns) = aligned(args)?;
    shape.around(args.apply(0, &columns, &shape.rows())?)
})
.strict();

fn map_zip_with(mut call: Call) -> Result<Typed> {
    expect_shape(&call, 2)?;
    let ((left_key, left), (right_key, right)) = (entry_types(&mut call, 0)?, entry_types(&mut call, 1)?);
    let key = common_type_without_strings([&left_key, &right_key], call.semantics).ok_or_else(|| {
        let message = format!("The maps' keys have no common type: {}, {}.", sql_name(&left_key), sql_name(&right_key));
        mismatch("MAP_ZIP_WITH_DIFF_TYPES", message)
    })?;
    call.force_arg(0, &DataType::map(key.clone(), left.clone()))?;
    call.force_arg(1, &DataType::map(key.clone(), right.clone()))?;
    let lambda = call.lambdas[0].bind(&[key.clone(), left, right])?;
    let result = DataType::map(key, lambda.body.data_type.clone());
    run(call, &MAP_ZIP_WITH, lambda, result)
}

static MAP_ZIP_WITH: Kernel = Kernel::new("map_zip_with", |args| {
    let (left, right) = (Lists::arg(args, 0), Lists::arg(args, 1));
    let (keys, starts) = pool([left.entry_column(0), right.entry_column(0)])?;
    let mut seen = ValueSet::over(&keys)?;
    let (mut left_values, mut right_values) = (Vec::new(), Vec::new());
    let mut in_right: Vec<Option<u32>> = seen.table();
    let shape = Picks::strict(args, |row, picks| {
        seen.clear();
        right.range(row).for_each(|position| in_right[seen.code(starts[1] + position)] = Some(position as u32));
        for position in left.range(row).chain(right.range(row).map(|position| starts[1] + position)) {
            if seen.insert(position) {
                picks.push(position);
                left_values.push((position < starts[1]).then_some(position as u32));
                right_values.push(in_right[seen.code(position)].take());
            }
        }
        Ok(true)
    })?;
    let keys = shape.take(&keys)?;
    let values = [(left, left_values), (right, right_values)]
        .map(|(maps, positions)| gather(maps.entry_column(1), &positions.into()));
    let [left_values, right_values] = values;
    let results = args.apply(0, &[Arc::clone(&keys), left_values?, right_values?], &shape.rows())?;
    Entries::new(shape, keys, results).into_maps()
})
.strict();
