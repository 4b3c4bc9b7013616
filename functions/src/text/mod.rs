//! Strings and binary values.
//!
//! Positions and lengths count code points in a string, and bytes in a binary value. A function
//! whose result is a part of its argument shares that argument's buffers; see [`views`].

mod characters;
pub mod collation;
mod digits;
pub mod encodings;
mod format_number;
mod format_string;
mod join;
mod like;
mod number_pattern;
pub mod prepared;
pub mod regex;
pub mod regexp;
mod search;
mod sentences;
mod substring;
mod url;
pub mod views;
mod xml;

use headrace_plan::{DataType, Error, Result};

use crate::{Call, Family};

pub static FAMILIES: &[&Family] = &[
    &characters::FAMILY,
    &collation::FAMILY,
    &encodings::FAMILY,
    &format_number::FAMILY,
    &format_string::FAMILY,
    &join::FAMILY,
    &like::FAMILY,
    &number_pattern::FAMILY,
    &regexp::FAMILY,
    &search::FAMILY,
    &sentences::FAMILY,
    &substring::FAMILY,
    &url::FAMILY,
    &xml::FAMILY,
    &xml::xpath::FAMILY,
];

const STRING: DataType = DataType::String;
const STRING_OR_BINARY: &[DataType] = &[STRING, DataType::Binary];

/// Casts the arguments at `indices` to strings unless they are all binary, and gives their type.
fn strings_or_binaries(call: &mut Call, indices: impl Iterator<Item = usize> + Clone) -> Result<DataType> {
    let is_binary =
        indices.clone().next().is_some() && indices.clone().all(|index| *call.type_of(index) == DataType::Binary);
    let common = if is_binary { DataType::Binary } else { STRING };
    indices.into_iter().try_for_each(|index| call.cast_arg(index, &common))?;
    Ok(common)
}

/// For the functions that cast nothing to a string but a NULL.
pub(crate) fn expect_strings(call: &mut Call) -> Result<()> {
    (0..call.args.len()).try_for_each(|index| call.expect_arg(index, &STRING))
}

/// Refuses to make a value longer than Arrow, or Spark, can hold.
fn check_length(bytes: usize) -> Result<()> {
    if bytes < i32::MAX as usize { Ok(()) } else { Err(Error::failed("The result would be longer than 2 GiB.")) }
}
