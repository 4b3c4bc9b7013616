//! The plan nodes: the two of every bucketed operator, the broadcast join, `range()` and the reader of a shared subplan.

mod batches;
mod broadcast;
mod finish;
mod range;
mod scatter;
mod shared;
mod spool;

pub(crate) use broadcast::BroadcastJoinExec;
pub(crate) use finish::{FinishExec, Gathering};
pub(crate) use range::RangeExec;
pub(crate) use scatter::ScatterExec;
pub use spool::SharedExec;
