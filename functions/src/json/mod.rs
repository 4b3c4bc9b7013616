//! JSON, as Spark reads and writes it with Jackson.
//!
//! Text is parsed onto a flat [`tape`] of tokens. The [`Decoder`] turns a tape of many records into
//! Arrow columns, one column at a time; [`Inference`] finds their schema; the [`Encoder`] writes
//! columns as text. The file formats and the SQL functions share all three.

mod columns;
mod decode;
mod encode;
pub(crate) mod functions;
mod infer;
mod options;
mod path;
pub(crate) mod tape;
pub mod variant;

pub use decode::Decoder;
pub use encode::Encoder;
pub use infer::Inference;
pub use options::{JsonOptions, ParseMode};

use crate::Family;

pub static FAMILIES: &[&Family] = &[&functions::FAMILY, &variant::FAMILY, &variant::edit::FAMILY];
