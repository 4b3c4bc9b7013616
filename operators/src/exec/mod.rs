//! The plan nodes: the two of every bucketed operator, and the broadcast join.

mod batches;
mod broadcast;
mod finish;
mod scatter;
mod shared;

pub(crate) use broadcast::BroadcastJoinExec;
pub(crate) use finish::{FinishExec, Gathering};
pub(crate) use scatter::ScatterExec;
