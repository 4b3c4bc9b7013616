//! Spark's and DuckDB's functions, casts and coercions over Arrow.

pub mod collections;
pub mod csv;
pub mod duckdb;
pub mod hash;
pub mod json;
pub mod text;
pub mod time;
