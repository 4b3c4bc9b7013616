//! Mathematical functions.

mod elementary;
mod radix;
mod rounding;

use crate::Family;

pub(crate) static FAMILIES: &[&Family] = &[&elementary::FAMILY, &radix::FAMILY, &rounding::FAMILY];
