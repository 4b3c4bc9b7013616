//! The two plan nodes of every bucketed operator.

mod finish;
mod scatter;

pub(crate) use finish::{FinishExec, Gathering};
pub(crate) use scatter::ScatterExec;
