//! Arrays, maps, structs, the functions that take lambdas, and generators.
//!
//! Most kernels here never touch a value. They read offsets through [`lists::Lists`], note which
//! elements each result is made of in a [`lists::Picks`], and gather those with one `take`. So each
//! is written once for every element type.

pub(crate) mod arrays;
pub mod generators;
pub(crate) mod lambdas;
pub(crate) mod lists;
mod lookup;
pub(crate) mod maps;
pub(crate) mod ordering;
pub(crate) mod sequence;
mod sets;
pub(crate) mod structs;
mod value_set;

pub use arrays::{concat_arrays, reverse_array};
use headrace_plan::{DataType, Dialect, Result};

use crate::coercion::common_type_without_strings;
use crate::errors::mismatch;
use crate::types::sql_name;
use crate::{Call, Family, Semantics};

pub static FAMILIES: &[&Family] = &[
    &arrays::FAMILY,
    &generators::FAMILY,
    &lambdas::FAMILY,
    &lookup::FAMILY,
    &maps::FAMILY,
    &ordering::FAMILY,
    &sequence::FAMILY,
    &sets::FAMILY,
    &structs::FAMILY,
];

/// The element type of an argument that must be an array. A bare NULL becomes one.
pub(crate) fn element_type(call: &mut Call, index: usize) -> Result<DataType> {
    match call.type_of(index) {
        DataType::Array(element) => Ok((**element).clone()),
        DataType::Null => call.force_arg(index, &DataType::array(DataType::Null)).map(|()| DataType::Null),
        _ => Err(call.wrong_type(index, "an array")),
    }
}

/// The key and value types of an argument that must be a map. A bare NULL becomes one.
pub(crate) fn entry_types(call: &mut Call, index: usize) -> Result<(DataType, DataType)> {
    if *call.type_of(index) == DataType::Null {
        call.force_arg(index, &DataType::map(DataType::Null, DataType::Null))?;
    }
    match call.type_of(index) {
        DataType::Map(key, value) => Ok(((**key).clone(), (**value).clone())),
        _ => Err(call.wrong_type(index, "a map")),
    }
}

/// How a function finds the common type of two: [`tightest`](crate::coercion::tightest) or [`wider`].
type Widening = fn(&DataType, &DataType, &Semantics) -> Option<DataType>;

fn wider(left: &DataType, right: &DataType, semantics: &Semantics) -> Option<DataType> {
    common_type_without_strings([left, right], semantics)
}

/// Spark widens elements as with ANSI off, and does not cast one kind of interval to another.
fn common_element(call: &Call, left: &DataType, right: &DataType, common: Widening) -> Option<DataType> {
    match call.semantics.dialect {
        Dialect::Spark if left.is_interval() && right.is_interval() && left != right => None,
        Dialect::Spark => common(left, right, &call.semantics.spark(false)),
        Dialect::DuckDb => wider(left, right, call.semantics),
    }
}

/// Fails on a bare NULL among several arguments, which Spark does not take for an array or a map there.
fn expect_typed(call: &Call, wanted: &str) -> Result<()> {
    match call.args.iter().position(|arg| arg.data_type == DataType::Null) {
        Some(index) if call.args.len() > 1 => Err(call.wrong_type(index, wanted)),
        _ => Ok(()),
    }
}

/// Casts an array argument's elements and another argument to their common type, and gives the array's.
fn unify_with_elements(call: &mut Call, array: usize, value: usize, common: Widening) -> Result<DataType> {
    if call.semantics.dialect == Dialect::Spark && *call.type_of(array) == DataType::Null {
        return Err(call.wrong_type(array, "an array"));
    }
    let element = element_type(call, array)?;
    let common = common_element(call, &element, call.type_of(value), common).ok_or_else(|| {
        let (name, element, value) = (call.name, sql_name(&element), sql_name(call.type_of(value)));
        mismatch(
            "ARRAY_FUNCTION_DIFF_TYPES",
            format!("`{name}` was given an array of {element} and a value of {value}."),
        )
    })?;
    call.force_arg(value, &common)?;
    let common = DataType::array(common);
    call.force_arg(array, &common)?;
    Ok(common)
}
