//! Columns of any type as integers or byte strings, and the tables that number their distinct values.

mod form;
mod grouper;
mod hash;
mod packing;
mod scale;
mod strings;
mod vector;

pub(crate) use form::Form;
pub(crate) use grouper::{Domain, Grouper, by_group};
pub(crate) use hash::{SEED, mix};
pub(crate) use packing::{Packing, Slot, Span};
pub(crate) use scale::Scale;
pub(crate) use strings::{INLINE_BYTES, StringTable, Strings};
pub(crate) use vector::{Lane, Vector, Words, null_rows, views_over};
