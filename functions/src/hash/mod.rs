//! To be filled.

use crate::Family;

pub static FAMILIES: &[&Family] = &[];
