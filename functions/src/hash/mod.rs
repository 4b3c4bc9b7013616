//! Hashes of values, digests of bytes, and encryption.

mod aes;
mod digests;
mod values;

pub(crate) use values::murmur3_bytes;

use crate::Family;

pub static FAMILIES: &[&Family] = &[&aes::FAMILY, &digests::FAMILY, &values::FAMILY];
