//! Sorting and shuffling arrays, and their least and greatest elements.

use std::ops::Range;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::compute::SortOptions;
use arrow::datatypes::Int32Type;
use headrace_plan::{DataType, Error, Result};

use super::element_type;
use super::lambdas::{expect_result, expect_shape};
use super::lists::{Lists, Picks, comparator, gather, pick_one};
use crate::kernel::body;
use crate::names::first_argument_only;
use crate::random::{Generators, SEEDED, Twister, seeded};
use crate::{Args, Call, Family, Function, Kernel, Typed};

const DEFAULT_COMPARATOR: &str = "lambdafunction((IF(((namedlambdavariable() IS NULL) AND (namedlambdavariable() IS NULL)), \
    0, (IF((namedlambdavariable() IS NULL), 1, (IF((namedlambdavariable() IS NULL), -1, (IF((namedlambdavariable() < \
    namedlambdavariable()), -1, (IF((namedlambdavariable() > namedlambdavariable()), 1, 0)))))))))), \
    namedlambdavariable(), namedlambdavariable())";

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("sort_array", 1, 2, |mut call| {
            call.default_arg(1, Typed::boolean(true));
            let ascending = call.args[1].constant_boolean().ok_or_else(|| call.wrong_type(1, "TRUE or FALSE"))?;
            sorted(call, ascending, ascending)
        })
        .showing_defaults(&["true"]),
        Function::higher_order("array_sort", 1, 2, array_sort).showing_defaults(&[DEFAULT_COMPARATOR]),
        Function::scalar("array_min", 1, 1, |call| extreme(call, &MIN)),
        Function::scalar("array_max", 1, 1, |call| extreme(call, &MAX)),
        Function::scalar("shuffle", 1, 2, |mut call| {
            let (result, array) = (DataType::array(element_type(&mut call, 0)?), call.take(0));
            seeded(&call, 1, &SHUFFLE, vec![array], result)
        })
        .named(first_argument_only)
        .differing(SEEDED),
    ],
    kernels: &[&SORT, &SORT_WITH, &MIN, &MAX, &SHUFFLE],
};

/// Sorts the first argument, and drops the others.
pub(crate) fn sorted(mut call: Call, ascending: bool, nulls_first: bool) -> Result<Typed> {
    let result = DataType::array(element_type(&mut call, 0)?);
    call.require_orderable(&result)?;
    call.args.truncate(1);
    call.run_with(&SORT, &(ascending, nulls_first), result)
}

/// Each row's elements, in the order in which `arrange` leaves their positions.
fn arranged(args: &Args, lists: &Lists, mut arrange: impl FnMut(&mut [u32])) -> Result<ArrayRef> {
    let picks = Picks::strict(args, |row, picks| {
        picks.extend(lists.range(row));
        arrange(picks.last_mut(lists.range(row).len()));
        Ok(true)
    })?;
    picks.lists(&lists.values)
}

static SORT: Kernel = Kernel::prepared("sort_array", |setup| {
    let (ascending, nulls_first): (bool, bool) = setup.parameters()?;
    body(move |args| {
        let lists = Lists::arg(args, 0);
        // Inside an element NULL is least, wherever NULL elements go.
        let compare =
            comparator(&lists.values, &lists.values, SortOptions { descending: !ascending, nulls_first: ascending })?;
        arranged(args, &lists, |positions| {
            positions.sort_by(|left, right| compare(*left as usize, *right as usize));
            if nulls_first != ascending {
                let nulls = positions.iter().filter(|position| lists.is_null_element(**position as usize)).count();
                if nulls_first { positions.rotate_right(nulls) } else { positions.rotate_left(nulls) }
            }
        })
    })
})
.strict();

static SHUFFLE: Kernel = Kernel::prepared("shuffle", |setup| {
    let generators = Generators::new(setup.parameters()?, setup, |seed| Twister::new(seed, 0));
    body(move |args| {
        let random = generators.current();
        let mut random = random.lock();
        arranged(args, &Lists::arg(args, 0), |positions| {
            (0..positions.len()).for_each(|next| positions.swap(next, random.below(next as u32 + 1) as usize));
        })
    })
})
.strict()
.volatile();

fn array_sort(mut call: Call) -> Result<Typed> {
    expect_shape(&call, 1)?;
    if call.lambdas.is_empty() {
        return sorted(call, true, false);
    }
    let element = element_type(&mut call, 0)?;
    let mut compare = call.lambdas[0].bind(&[element.clone(), element.clone()])?;
    expect_result(&call, &mut compare, &DataType::Int)?;
    SORT_WITH.call_with_lambdas(&(), call.args, vec![compare], DataType::array(element), call.semantics)
}

/// Two sorted runs that are becoming one.
struct Merge {
    row: u32,
    left: Range<usize>,
    right: Range<usize>,
    next: usize,
}

/// A merge sort of all rows in step, so that each call of the lambda makes many comparisons.
static SORT_WITH: Kernel = Kernel::new("array_sort", |args| {
    let lists = Lists::arg(args, 0);
    let shape = lists.all(args)?;
    let mut order = shape.positions.values().to_vec();
    let longest = shape.offsets.lengths().max().unwrap_or(0);
    for width in std::iter::successors(Some(1), |width| Some(width * 2)).take_while(|width| *width < longest) {
        let runs = order.clone();
        let mut merges = Vec::new();
        for row in 0..args.rows() {
            let Range { start, end } = shape.range(row);
            merges.extend((start + width..end).step_by(2 * width).map(|middle| Merge {
                row: row as u32,
                left: middle - width..middle,
                right: middle..end.min(middle + width),
                next: middle - width,
            }));
        }
        while !merges.is_empty() {
            let heads = |head: fn(&Merge) -> usize| {
                gather(&lists.values, &merges.iter().map(|merge| runs[head(merge)]).collect())
            };
            let rows = UInt32Array::from_iter_values(merges.iter().map(|merge| merge.row));
            let signs = args.apply(0, &[heads(|merge| merge.right.start)?, heads(|merge| merge.left.start)?], &rows)?;
            if signs.null_count() > 0 {
                return Err(Error::runtime(
                    "COMPARATOR_RETURNS_NULL",
                    "The comparator of `array_sort` gave NULL. It must give a number.",
                ));
            }
            let mut signs = signs.as_primitive::<Int32Type>().values().iter();
            merges.retain_mut(|Merge { row: _, left, right, next }| {
                let taken = if signs.next().is_some_and(|sign| *sign < 0) { right.next() } else { left.next() };
                let is_open = !Range::is_empty(left) && !Range::is_empty(right);
                let rest = left.clone().chain(right.clone()).take(if is_open { 0 } else { usize::MAX });
                for source in taken.into_iter().chain(rest) {
                    order[*next] = runs[source];
                    *next += 1;
                }
                is_open
            });
        }
    }
    shape.around(gather(&lists.values, &order.into())?)
})
.strict();

fn extreme(mut call: Call, kernel: &'static Kernel) -> Result<Typed> {
    let element = element_type(&mut call, 0)?;
    call.require_orderable(&element)?;
    call.run(kernel, element)
}

fn first_in_order(args: &Args, descending: bool) -> Result<ArrayRef> {
    let lists = Lists::arg(args, 0);
    let compare = comparator(&lists.values, &lists.values, SortOptions { descending, nulls_first: !descending })?;
    pick_one(args, &lists.values, |row| Ok(lists.present(row).min_by(|left, right| compare(*left, *right))))
}

static MIN: Kernel = Kernel::new("array_min", |args| first_in_order(args, false));

static MAX: Kernel = Kernel::new("array_max", |args| first_in_order(args, true));
