//! Finding an element by its place, its key or its value, and counting elements.

use arrow::array::ArrayRef;
use headrace_plan::{DataType, Error, Result};

use super::arrays::index_of_zero;
use super::lists::{Lists, Matcher, pick_one};
use super::{Widening, common_element, element_type, entry_types, unify_with_elements, wider};
use crate::coercion::tightest;
use crate::errors::mismatch;
use crate::types::sql_name;
use crate::{Args, Call, Family, Function, Kernel, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("[]", 2, 2, subscript).named(|naming| format!("{}[{}]", naming.arg(0), naming.arg(1))),
        Function::scalar("get", 2, 2, |mut call| {
            if *call.type_of(0) == DataType::Null {
                return Err(call.wrong_type(0, "an array"));
            }
            call.cast_arg(1, &DataType::Int)?;
            element(call, &FROM_ZERO, false)
        }),
        Function::scalar("element_at", 2, 2, |call| element_at(call.semantics.ansi, call)),
        Function::scalar("try_element_at", 2, 2, |call| element_at(false, call)),
        Function::scalar("size cardinality", 1, 1, |call| match call.type_of(0) {
            DataType::Array(_) | DataType::Map(..) if call.semantics.ansi => call.run(&SIZE, DataType::Int),
            DataType::Array(_) | DataType::Map(..) => {
                Ok(Typed { nullable: false, ..call.run(&LEGACY_SIZE, DataType::Int)? })
            }
            DataType::Null if call.semantics.ansi => Ok(Typed::null(DataType::Int)),
            DataType::Null => Ok(Typed::int(-1)),
            _ => Err(call.wrong_type(0, "an array or a map")),
        }),
        Function::scalar("array_size", 1, 1, |mut call| {
            element_type(&mut call, 0)?;
            call.run(&SIZE, DataType::Int)
        }),
        Function::scalar("array_contains", 2, 2, |call| {
            refuse_bare_null(&call).and_then(|()| search(call, wider, &CONTAINS, DataType::Boolean))
        }),
        Function::scalar("array_position", 2, 2, |call| search(call, tightest, &POSITION, DataType::Long)),
        Function::scalar("map_contains_key", 2, 2, |mut call| {
            refuse_bare_null(&call)?;
            unify_with_keys(&mut call, wider)?;
            let keys = call.semantics.call("map_keys", vec![call.take(0)])?;
            CONTAINS.call(vec![keys, call.take(1)], DataType::Boolean, call.semantics)
        }),
    ],
    kernels: &[&FROM_ZERO, &FROM_ONE, &MAP_VALUE, &SIZE, &LEGACY_SIZE, &CONTAINS, &POSITION],
};

fn subscript(mut call: Call) -> Result<Typed> {
    match call.type_of(0) {
        DataType::Null => Ok(call.take(0)),
        DataType::Map(..) => {
            let (key, value) = entry_types(&mut call, 0)?;
            call.cast_arg(1, &key)?;
            call.force_arg(1, &key)?;
            call.run(&MAP_VALUE, value)
        }
        DataType::Array(_) if call.type_of(1).is_integral() || *call.type_of(1) == DataType::Null => {
            let fails = call.semantics.ansi;
            element(call, &FROM_ZERO, fails)
        }
        DataType::Array(_) => Err(call.wrong_type(1, "an integer")),
        DataType::Struct(_) => Err(Error::analysis(
            "INVALID_EXTRACT_FIELD_TYPE",
            "A struct's field is chosen by a string literal, as in `s['name']`.",
        )),
        other => Err(Error::analysis(
            "INVALID_EXTRACT_BASE_FIELD_TYPE",
            format!("Only an array, a map or a struct takes a subscript, and this is {}.", sql_name(other)),
        )),
    }
}

fn element_at(fails: bool, mut call: Call) -> Result<Typed> {
    match call.type_of(0) {
        DataType::Map(..) => {
            let value = unify_with_keys(&mut call, tightest)?;
            call.run(&MAP_VALUE, value)
        }
        DataType::Array(_) if matches!(call.type_of(1), DataType::Byte | DataType::Short | DataType::Int) => {
            element(call, &FROM_ONE, fails)
        }
        DataType::Array(_) => Err(call.wrong_type(1, "INT")),
        _ => Err(call.wrong_type(0, "an array or a map")),
    }
}

/// `fails` makes an index past the end an error.
fn element(mut call: Call, kernel: &'static Kernel, fails: bool) -> Result<Typed> {
    let result = element_type(&mut call, 0)?;
    call.force_arg(1, &DataType::Long)?;
    kernel.call(call.args, result, &call.semantics.spark(fails))
}

/// Casts a map's keys and the second argument to their common type, and gives the type of the values.
fn unify_with_keys(call: &mut Call, common: Widening) -> Result<DataType> {
    let (key, value) = entry_types(call, 0)?;
    let common = common_element(call, &key, call.type_of(1), common).ok_or_else(|| {
        let message =
            format!("The map's keys are {}, so it has none of {}.", sql_name(&key), sql_name(call.type_of(1)));
        mismatch("MAP_FUNCTION_DIFF_TYPES", message)
    })?;
    call.force_arg(1, &common)?;
    call.force_arg(0, &DataType::map(common, value.clone()))?;
    Ok(value)
}

/// `skipped` turns an index and the array's length into the number of elements before it.
fn by_index(args: &Args, class: &str, remedy: &str, skipped: impl Fn(i64, i64) -> Result<i64>) -> Result<ArrayRef> {
    let (lists, indices) = (Lists::arg(args, 0), args.column::<i64>(1)?);
    pick_one(args, &lists.values, |row| {
        let (mut range, index) = (lists.range(row), indices.value(row));
        let length = range.len();
        match usize::try_from(skipped(index, length as i64)?).ok().and_then(|skipped| range.nth(skipped)) {
            None if args.ansi() => Err(Error::runtime(
                class,
                format!(
                    "The index {index} is out of bounds for an array of {length}. Use `{remedy}` to get NULL instead."
                ),
            )),
            position => Ok(position),
        }
    })
}

static FROM_ZERO: Kernel =
    Kernel::new("array_item", |args| by_index(args, "INVALID_ARRAY_INDEX", "get", |index, _| Ok(index))).raising();

static FROM_ONE: Kernel = Kernel::new("element_at", |args| {
    by_index(args, "INVALID_ARRAY_INDEX_IN_ELEMENT_AT", "try_element_at", |index, length| match index {
        0 => Err(index_of_zero()),
        1.. => Ok(index - 1),
        _ => Ok(length + index),
    })
})
.raising();

static MAP_VALUE: Kernel = Kernel::new("map_value", |args| {
    let maps = Lists::arg(args, 0);
    let matcher = Matcher::new(maps.entry_column(0), args, 1)?;
    pick_one(args, maps.entry_column(1), |row| Ok(matcher.find(&maps, row)))
});

static SIZE: Kernel = Kernel::new("size", |args| {
    let lists = Lists::arg(args, 0);
    args.map_rows(|row| Ok(Some(lists.range(row).len() as i32)))
})
.strict();

static LEGACY_SIZE: Kernel = Kernel::new("legacy_size", |args| {
    let lists = Lists::arg(args, 0);
    args.map_all_rows(|row| Ok(Some(if lists.is_null(row) { -1 } else { lists.range(row).len() as i32 })))
});

fn refuse_bare_null(call: &Call) -> Result<()> {
    if call.args.iter().any(|arg| arg.data_type == DataType::Null) {
        return Err(mismatch("NULL_TYPE", format!("`{}` does not take a NULL without a type. Cast it.", call.name)));
    }
    Ok(())
}

fn search(mut call: Call, common: Widening, kernel: &'static Kernel, result: DataType) -> Result<Typed> {
    let array = unify_with_elements(&mut call, 0, 1, common)?;
    call.require_orderable(&array)?;
    call.run(kernel, result)
}

static CONTAINS: Kernel = Kernel::new("array_contains", |args| {
    let lists = Lists::arg(args, 0);
    let matcher = Matcher::new(&lists.values, args, 1)?;
    args.map_rows(|row| {
        let found = matcher.find(&lists, row).is_some();
        Ok((found || !lists.has_null_element(row)).then_some(found))
    })
});

static POSITION: Kernel = Kernel::new("array_position", |args| {
    let lists = Lists::arg(args, 0);
    let matcher = Matcher::new(&lists.values, args, 1)?;
    args.map_rows(|row| {
        Ok(Some(matcher.find(&lists, row).map_or(0, |position| position + 1 - lists.range(row).start) as i64))
    })
})
.strict();
