//! Making arrays, and rearranging their elements.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StructArray, new_empty_array};
use headrace_plan::{DataType, Error, Result, StructField};

use super::lists::{Lists, Matcher, Picks, pool, row_mask};
use super::{element_type, expect_typed, unify_with_elements};
use crate::coercion::{common_type, tightest};
use crate::errors::OrError;
use crate::types::{struct_fields, to_arrow};
use crate::{Args, Call, Family, Function, Kernel, MANY, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("array", 0, MANY, array),
        Function::scalar("array_append", 2, 2, |call| insert_at_end(call, -1)),
        Function::scalar("array_prepend", 2, 2, |call| insert_at_end(call, 1)),
        Function::scalar("array_insert", 3, 3, |mut call| {
            if !matches!(call.type_of(1), DataType::Byte | DataType::Short | DataType::Int) {
                return Err(call.wrong_type(1, "INT"));
            }
            call.force_arg(1, &DataType::Int)?;
            let result = unify_with_elements(&mut call, 0, 2, tightest)?;
            call.run(&INSERT, result)
        }),
        Function::scalar("array_remove", 2, 2, |mut call| {
            let result = unify_with_elements(&mut call, 0, 1, tightest)?;
            call.require_orderable(&result)?;
            call.run(&REMOVE, result)
        }),
        Function::scalar("array_compact", 1, 1, |call| rearrange(call, &COMPACT)),
        Function::scalar("array_repeat", 2, 2, |mut call| {
            call.expect_arg(1, &DataType::Int)?;
            let result = DataType::array(call.type_of(0).clone());
            call.run(&REPEAT, result)
        }),
        Function::scalar("slice", 3, 3, |mut call| {
            (1..3).try_for_each(|index| call.cast_arg(index, &DataType::Int))?;
            rearrange(call, &SLICE)
        }),
        Function::scalar("flatten", 1, 1, |mut call| match element_type(&mut call, 0)? {
            inner @ DataType::Array(_) => call.run(&FLATTEN, inner),
            _ => Err(call.wrong_type(0, "an array of arrays")),
        }),
        Function::scalar("arrays_zip", 0, MANY, zip),
        Function::scalar("array_join", 2, 3, |mut call| {
            element_type(&mut call, 0)?;
            call.cast_arg(0, &DataType::array(DataType::String))?;
            (1..call.args.len()).try_for_each(|index| call.expect_arg(index, &DataType::String))?;
            call.run(&JOIN, DataType::String)
        }),
    ],
    kernels: &[&ARRAY, &CONCAT, &REVERSE, &INSERT, &REMOVE, &COMPACT, &REPEAT, &SLICE, &FLATTEN, &ZIP, &JOIN],
};

/// Casts the arguments at `indices` to their common type, and returns it.
pub(super) fn unify(call: &mut Call, indices: impl Iterator<Item = usize> + Clone) -> Result<DataType> {
    let types = indices.clone().map(|index| call.type_of(index));
    let common = common_type(types, call.semantics).ok_or_else(|| call.differing_types())?;
    indices.into_iter().try_for_each(|index| call.force_arg(index, &common))?;
    Ok(common)
}

/// Calls a kernel whose result has the type of its first argument, an array.
fn rearrange(mut call: Call, kernel: &'static Kernel) -> Result<Typed> {
    let result = DataType::array(element_type(&mut call, 0)?);
    call.run(kernel, result)
}

fn array(mut call: Call) -> Result<Typed> {
    let count = call.args.len();
    let element = unify(&mut call, 0..count)?;
    Ok(Typed { nullable: false, ..call.run(&ARRAY, DataType::array(element))? })
}

static ARRAY: Kernel = Kernel::new("array", |args| {
    let (picks, values) = side_by_side(args, 0..args.count())?;
    picks.lists(&values)
});

/// For each row, the values of the arguments at `indices`.
pub(super) fn side_by_side(args: &Args, indices: impl Iterator<Item = usize> + Clone) -> Result<(Picks, ArrayRef)> {
    let (values, starts) = match args.count() {
        0 => (new_empty_array(&to_arrow(&DataType::Null)), Vec::new()),
        _ => pool(indices.clone().map(|index| args.raw(index)))?,
    };
    let sources: Vec<_> = starts.into_iter().zip(indices.map(|index| row_mask(args, index))).collect();
    let picks = Picks::by_row(args, |row, picks| {
        picks.extend(sources.iter().map(|(start, mask)| start + (row & mask)));
        Ok(true)
    })?;
    Ok((picks, values))
}

/// `concat` of arrays.
pub fn concat_arrays(mut call: Call) -> Result<Typed> {
    expect_typed(&call, "an array")?;
    let count = call.args.len();
    (0..count).try_for_each(|index| element_type(&mut call, index).map(drop))?;
    let result = unify(&mut call, 0..count)?;
    call.run(&CONCAT, result)
}

static CONCAT: Kernel = Kernel::new("concat_arrays", |args| {
    let (picks, values) = end_to_end(args)?;
    picks.lists(&values)
})
.strict();

/// For each row, the elements or entries of all the arguments.
pub(super) fn end_to_end(args: &Args) -> Result<(Picks, ArrayRef)> {
    let parts: Vec<Lists> = (0..args.count()).map(|index| Lists::arg(args, index)).collect();
    let (values, starts) = pool(parts.iter().map(|part| &part.values))?;
    let picks = Picks::strict(args, |row, picks| {
        parts
            .iter()
            .zip(&starts)
            .for_each(|(part, start)| picks.extend(part.range(row).map(|position| start + position)));
        Ok(true)
    })?;
    Ok((picks, values))
}

/// `reverse` of an array.
pub fn reverse_array(call: Call) -> Result<Typed> {
    rearrange(call, &REVERSE)
}

/// The elements of the first argument that `choose` gives for each row.
pub(crate) fn choose<I: Iterator<Item = usize>>(
    args: &Args,
    lists: &Lists,
    mut choose: impl FnMut(usize) -> Result<I>,
) -> Result<ArrayRef> {
    let picks = Picks::strict(args, |row, picks| {
        picks.extend(choose(row)?);
        Ok(true)
    })?;
    picks.lists(&lists.values)
}

static REVERSE: Kernel = Kernel::new("reverse_array", |args| {
    let lists = Lists::arg(args, 0);
    choose(args, &lists, |row| Ok(lists.range(row).rev()))
})
.strict();

static COMPACT: Kernel = Kernel::new("array_compact", |args| {
    let lists = Lists::arg(args, 0);
    choose(args, &lists, |row| Ok(lists.present(row)))
})
.strict();

static REMOVE: Kernel = Kernel::new("array_remove", |args| {
    let lists = Lists::arg(args, 0);
    let matcher = &Matcher::new(&lists.values, args, 1)?;
    choose(args, &lists, |row| Ok(lists.range(row).filter(move |position| !matcher.matches(row, *position))))
})
.strict();

static SLICE: Kernel = Kernel::new("slice", |args| {
    let (lists, starts, lengths) = (Lists::arg(args, 0), args.column::<i32>(1)?, args.column::<i32>(2)?);
    choose(args, &lists, |row| {
        let (range, start) = (lists.range(row), starts.value(row));
        let skipped = match start {
            0 => {
                return Err(Error::runtime(
                    "INVALID_PARAMETER_VALUE.START",
                    "The start of a `slice` counts from 1, and is never 0.",
                ));
            }
            1.. => start as usize - 1,
            _ => range.len().checked_sub(start.unsigned_abs() as usize).unwrap_or(range.len()),
        };
        let length = usize::try_from(lengths.value(row)).map_err(|_| {
            Error::runtime("INVALID_PARAMETER_VALUE.LENGTH", "The length of a `slice` cannot be negative.")
        })?;
        Ok(range.skip(skipped).take(length))
    })
})
.strict()
.raising();

fn insert_at_end(mut call: Call, position: i32) -> Result<Typed> {
    let result = unify_with_elements(&mut call, 0, 1, tightest)?;
    call.args.insert(1, Typed::int(position));
    call.run(&INSERT, result)
}

pub(super) fn index_of_zero() -> Error {
    Error::runtime("INVALID_INDEX_OF_ZERO", "There is no index 0 here: the first element is 1, and the last is -1.")
}

/// A place past either end leaves NULLs between the array and the new element.
static INSERT: Kernel = Kernel::new("array_insert", |args| {
    let (lists, places, item_mask) = (Lists::arg(args, 0), args.column::<i32>(1)?, row_mask(args, 2));
    let (values, starts) = pool([&lists.values, args.raw(2)])?;
    let picks = Picks::by_row(args, |row, picks| {
        let Some(place) = places.get(row).filter(|_| !lists.is_null(row)) else { return Ok(false) };
        let range = lists.range(row);
        let passed = (place.unsigned_abs() as usize).checked_sub(1).ok_or_else(index_of_zero)?;
        let (inside, gap) = (passed.min(range.len()), passed.saturating_sub(range.len()));
        let split = if place > 0 { range.start + inside } else { range.end - inside };
        picks.check_room(gap)?;
        picks.extend(range.start..split);
        picks.push_nulls(if place > 0 { gap } else { 0 });
        picks.push(starts[1] + (row & item_mask));
        picks.push_nulls(if place > 0 { 0 } else { gap });
        picks.extend(split..range.end);
        Ok(true)
    })?;
    picks.lists(&values)
})
.raising();

static REPEAT: Kernel = Kernel::new("array_repeat", |args| {
    let (counts, mask) = (args.column::<i32>(1)?, row_mask(args, 0));
    let picks = Picks::by_row(args, |row, picks| {
        let Some(count) = counts.get(row).map(|count| count.max(0) as usize) else { return Ok(false) };
        picks.check_room(count)?;
        picks.extend(repeat_n(row & mask, count));
        Ok(true)
    })?;
    picks.lists(args.raw(0))
});

static FLATTEN: Kernel = Kernel::new("flatten", |args| {
    let outer = Lists::arg(args, 0);
    let inner = Lists::of(&outer.values);
    let picks = Picks::strict(args, |row, picks| {
        let is_whole = !outer.has_null_element(row);
        if is_whole {
            outer.range(row).for_each(|part| picks.extend(inner.range(part)));
        }
        Ok(is_whole)
    })?;
    picks.lists(&inner.values)
});

fn zip(mut call: Call) -> Result<Typed> {
    let count = call.args.len();
    let field = |index: usize| {
        let name = call.labels.get(index).cloned().flatten().unwrap_or_else(|| index.to_string());
        Ok(StructField { name, data_type: element_type(&mut call, index)? })
    };
    let fields = (0..count).map(field).collect::<Result<_>>()?;
    call.run(&ZIP, DataType::array(DataType::Struct(fields)))
}

/// The elements of each array argument, padded with NULLs to the length of the row's longest.
pub(super) fn aligned(args: &Args) -> Result<(Picks, Vec<ArrayRef>)> {
    let parts: Vec<Lists> = (0..args.count()).map(|index| Lists::arg(args, index)).collect();
    let padded = |part: Option<&Lists>| {
        Picks::strict(args, |row, picks| {
            let range = part.map_or(0..0, |part| part.range(row));
            let longest = parts.iter().map(|part| part.range(row).len()).max().unwrap_or(0);
            picks.extend(range.clone());
            picks.push_nulls(longest - range.len());
            Ok(true)
        })
    };
    let columns = parts.iter().map(|part| padded(Some(part))?.take(&part.values)).collect::<Result<_>>()?;
    Ok((padded(parts.first())?, columns))
}

static ZIP: Kernel = Kernel::new("arrays_zip", |args| {
    let (shape, columns) = aligned(args)?;
    shape.around(row_structs(args, columns, shape.positions.len())?)
})
.strict();

/// Structs for a kernel whose result is an array of them.
pub(super) fn row_structs(args: &Args, columns: Vec<ArrayRef>, length: usize) -> Result<ArrayRef> {
    let fields = match &args.setup.result {
        DataType::Array(element) if let DataType::Struct(fields) = &**element => struct_fields(fields),
        _ => return Err(Error::internal("the result is not an array of structs.")),
    };
    Ok(Arc::new(StructArray::try_new_with_length(fields, columns, None, length).or_error()?))
}

static JOIN: Kernel = Kernel::new("array_join", |args| {
    let separators = args.column::<&str>(1)?;
    let replacements = (args.count() == 3).then(|| args.column::<&str>(2)).transpose()?;
    join(args, |row| separators.value(row), |row| replacements.map(|replacements| replacements.value(row)), true)
})
.strict();

/// Joins the strings of the first argument. Without `allows_empty`, nothing to join gives NULL.
pub(crate) fn join<'a>(
    args: &Args,
    separator: impl Fn(usize) -> &'a str,
    null_replacement: impl Fn(usize) -> Option<&'a str>,
    allows_empty: bool,
) -> Result<ArrayRef> {
    let lists = Lists::arg(args, 0);
    let texts = lists.values.as_string_view();
    args.write_strings(|row, out| {
        let text = |position| {
            if lists.is_null_element(position) { null_replacement(row) } else { Some(texts.value(position)) }
        };
        let mut is_first = true;
        for text in lists.range(row).filter_map(text) {
            out.push_str(if std::mem::take(&mut is_first) { "" } else { separator(row) });
            out.push_str(text);
        }
        Ok(allows_empty || !is_first)
    })
}
