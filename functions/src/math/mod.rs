//! Mathematical functions.

mod elementary;
mod radix;
mod rounding;
pub(crate) mod vectors;

use crate::Family;

pub(crate) static FAMILIES: &[&Family] = &[&elementary::FAMILY, &radix::FAMILY, &rounding::FAMILY, &vectors::FAMILY];
