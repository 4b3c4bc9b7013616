//! Spark's and DuckDB's functions, casts and coercions over Arrow.
//!
//! The resolver [`lookup`]s a [`Function`] by name and hands it a [`Call`], whose arguments are
//! [`Typed`] expressions. The function's builder checks the types, makes every cast explicit and
//! returns another `Typed`. It uses DataFusion's own expression where the result is the same, since
//! pruning and join planning recognise those, and a [`kernel::Kernel`] elsewhere.
//!
//! Each file of functions has a [`Family`]: its table of names, and the kernels that they call.
//! [`codec`] carries a kernel's call to an executor as the kernel's name and parameters.
//!
//! Spark evaluates row by row and skips what it does not need, so a guarded value never fails there.
//! [`conditional`], `logic` and [`filters`] keep that promise over whole batches.
//!
//! DuckDB's dialect has its own tables in [`duckdb`], over the Spark functions that mean the same.

pub mod access;
pub mod aggregate;
mod arithmetic;
mod bitwise;
pub mod call;
pub mod cast;
pub mod codec;
pub mod coercion;
pub mod collections;
pub mod comparison;
pub mod conditional;
pub mod csv;
pub mod decimal;
pub mod duckdb;
pub mod errors;
pub mod filters;
mod flow;
pub mod function;
pub mod hash;
mod iceberg;
pub mod json;
pub mod kernel;
pub mod keys;
mod logic;
mod math;
mod misc;
pub mod names;
pub mod random;
mod reference;
pub mod semantics;
pub mod size;
pub mod spark_schema;
#[cfg(test)]
mod tests;
pub mod text;
pub mod time;
pub mod typed;
pub mod types;
pub mod window;

pub use access::{field, field_at, subscript};
pub use call::{Call, Ordering, Over};
pub use cast::{CastMode, cast, store_assignment, written_cast};
pub use coercion::{common_type, common_type_without_strings};
pub use function::{Family, Function, Kind, MANY, find, function_names, lookup};
pub use kernel::{Args, Kernel, Lambda};
pub use keys::normalize_key;
pub use logic::is_raising;
pub use misc::ARRIVAL;
pub use names::Naming;
pub use semantics::Semantics;
pub use typed::{Typed, literal};

fn spark_families() -> impl Iterator<Item = &'static Family> {
    static CORE: &[&Family] = &[
        &access::FAMILY,
        &arithmetic::FAMILY,
        &cast::FAMILY,
        &comparison::FAMILY,
        &conditional::FAMILY,
        &logic::FAMILY,
        &keys::FAMILY,
        &flow::FAMILY,
        &iceberg::FAMILY,
        &bitwise::FAMILY,
        &misc::FAMILY,
        &random::FAMILY,
        &window::FAMILY,
    ];
    let modules = [
        CORE,
        aggregate::FAMILIES,
        aggregate::summaries::FAMILIES,
        math::FAMILIES,
        collections::FAMILIES,
        csv::FAMILIES,
        hash::FAMILIES,
        json::FAMILIES,
        text::FAMILIES,
        time::FAMILIES,
    ];
    modules.into_iter().flatten().copied()
}
