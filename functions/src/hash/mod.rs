//! Hashes of values, and digests of bytes.

mod digests;
mod values;

pub(crate) use values::murmur3_bytes;

use crate::Family;

pub static FAMILIES: &[&Family] = &[&digests::FAMILY, &values::FAMILY];
