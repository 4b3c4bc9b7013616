//! CSV records, as Spark reads and writes them.
//!
//! [`Tokens`] cuts a record into values, the [`CsvDecoder`] converts them into Arrow columns,
//! [`CsvInference`] finds their types, and the [`CsvWriter`] does the reverse. The file format and
//! the SQL functions share them. Cutting a file into records is left to the caller.

mod columns;
mod decode;
mod functions;
mod infer;
mod options;
mod tokens;
mod write;

pub use decode::CsvDecoder;
pub use infer::{CsvInference, column_names};
pub use options::CsvOptions;
pub use tokens::Tokens;
pub use write::CsvWriter;

use crate::Family;

pub static FAMILIES: &[&Family] = &[&functions::FAMILY];
