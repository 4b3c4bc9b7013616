//! DuckDB 1.4's functions, operators, casts and coercions.
//!
//! The dialect knows a name only if a family here defines it or [`shares`] lists it, so none of
//! Spark's functions answers by accident. Where the two agree on values, a builder here checks the
//! arguments by DuckDB's rules and hands them to Spark's builder.

mod aggregates;
mod arithmetic;
mod casts;
mod coercion;
mod date_parts;
mod dates;
mod format;
mod json;
mod lists;
mod math;
mod nested;
mod print;
mod read;
mod regexp;
mod strftime;
mod strings;

pub use casts::cast;
pub use coercion::{combined_type, common_type};
pub use dates::interval_length;
use headrace_plan::{DataType, Dialect, Error, Result};

use crate::{Call, Family, Naming, Semantics, Typed, lookup};

/// These come before Spark's functions of the same names.
pub static FAMILIES: &[&Family] = &[
    &aggregates::FAMILY,
    &arithmetic::FAMILY,
    &casts::FAMILY,
    &coercion::FAMILY,
    &date_parts::FAMILY,
    &dates::FAMILY,
    &format::FAMILY,
    &json::FAMILY,
    &lists::FAMILY,
    &math::FAMILY,
    &nested::FAMILY,
    &regexp::FAMILY,
    &strftime::FAMILY,
    &strings::FAMILY,
];

/// Whether Spark's function of this name, in ANSI mode, is also DuckDB's.
pub fn shares(name: &str) -> bool {
    const SHARED: &str = "and or not isnull isnotnull if coalesce ifnull nullif pi current_date current_timestamp now \
        map_keys map_values map_entries map_from_entries";
    SHARED.split(' ').any(|shared| shared == name)
}

/// The parser names select items. This serves for the rest, such as a pivot's aggregates.
pub fn column_name(naming: &Naming) -> String {
    naming.as_call(if naming.name == "count" && naming.args.is_empty() { "count_star" } else { naming.name }, &[])
}

/// Builds the call as Spark's function `name` would be in ANSI mode.
fn as_spark(call: Call, name: &str) -> Result<Typed> {
    let semantics = call.semantics.spark(true);
    lookup(name, Dialect::Spark)?.build(Call { name, semantics: &semantics, ..call })
}

fn spark<const N: usize>(semantics: &Semantics, name: &str, args: [Typed; N]) -> Result<Typed> {
    semantics.spark(true).call(name, args.into())
}

/// Most of DuckDB's counts and positions are `BIGINT`, where Spark's are `INT`.
fn as_long(value: Typed, semantics: &Semantics) -> Result<Typed> {
    semantics.cast(value, &DataType::Long)
}

/// An argument that must be a constant string, such as a unit or a format.
fn constant_text(call: &Call, index: usize) -> Result<String> {
    call.args[index].constant_string().ok_or_else(|| {
        Error::unsupported(format!(
            "Argument {} of `{}` must be a constant string that is not NULL.",
            index + 1,
            call.name
        ))
    })
}

fn out_of_range(what: impl std::fmt::Display) -> Error {
    Error::runtime("ARITHMETIC_OVERFLOW", format!("{what} is out of range."))
}

/// A kernel's result where `None` means overflow.
fn in_range<T>(value: Option<T>, what: &str) -> Result<Option<T>> {
    value.map(Some).ok_or_else(|| out_of_range(what))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{find, function_names};

    #[test]
    fn the_manual_lists_every_function() {
        const SYNTAX: &str = "and or not isnull isnotnull negative positive in between like ilike list_any_equal";
        let manual = std::fs::read_to_string("../docs/duckdb.md").unwrap();
        let names = function_names(Dialect::DuckDb).into_iter().filter(|name| name.starts_with(char::is_alphabetic));
        let is_listed =
            |name: &&str| manual.contains(&format!("`{name}`")) || SYNTAX.split(' ').any(|word| word == *name);
        assert_eq!(names.filter(|name| !is_listed(name)).collect::<Vec<_>>(), [""; 0]);
    }

    #[test]
    fn functions_that_only_spark_has_are_unknown() {
        for name in ["date_format", "nvl", "hash", "explode", "to_date", "size", "try_divide", "div", "rlike"] {
            assert!(find(name, Dialect::Spark).is_some() && find(name, Dialect::DuckDb).is_none(), "{name}");
        }
    }
}
