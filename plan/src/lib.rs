//! The vocabulary that every other crate shares, free of Arrow and DataFusion.
//!
//! Spark SQL, DuckDB SQL and Flows each translate into one unresolved plan: a [`Statement`] holds
//! [`Relation`]s, which hold [`Expr`]s. Names in it are not yet bound and types not yet known; the
//! resolver does that once, for all front ends. The shapes follow Spark Connect's. [`shorthand`] builds
//! plans in code, and [`quoting`] puts names and strings into SQL text.
//!
//! A client describes work as a [`JobSpec`], tunes it with [`Settings`], and hears of failure as an
//! [`Error`].

pub mod command;
pub mod dataframe;
pub mod error;
pub mod expr;
pub mod job;
mod pattern;
pub mod profile;
pub mod python;
pub mod quoting;
pub mod relation;
pub mod secrets;
pub mod settings;
pub mod shorthand;
pub mod statement;
pub mod types;

pub use command::Command;
pub use error::{Error, ErrorKind, Result};
pub use expr::{Expr, Literal};
pub use job::JobSpec;
pub use pattern::pattern;
pub use relation::Relation;
pub use settings::Settings;
pub use statement::Statement;
pub use types::{DataType, Dialect, Field, StructField};
