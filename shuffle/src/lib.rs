//! Moves the rows between a job's stages.
//!
//! A task's [`ShuffleWriteExec`] gathers its rows into blocks of about a megabyte, each for one output
//! partition. The executor's [`ShuffleStore`] keeps them in memory while there is room, and in files after
//! that, and serves them over Arrow Flight. A later task's [`ShuffleReadExec`] takes its own executor's
//! blocks from the store and fetches the rest.
//!
//! Ballista tracks where each output lies, and reruns the lost ones. Its own writer and reader are not
//! used: they name files by task ids that repeat when a stage is rerun, cannot send a token, hold a
//! whole remote partition in memory, and drop our functions from hash keys.

mod codec;
mod fetch;
mod read;
mod serve;
mod store;
mod wire;
mod write;

use std::collections::HashSet;
use std::sync::Arc;

pub use codec::ShuffleCodec;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
pub use fetch::{Fetcher, Location};
use headrace_proto::tasks::AttemptId;
pub use read::{FETCHED_BYTES, ShuffleReadExec};
pub use serve::flight_service;
pub use store::ShuffleStore;
pub use write::ShuffleWriteExec;

/// What a task's shuffle operators need of their executor, as an extension of the session's config.
pub struct TaskShuffle {
    pub executor: String,
    pub attempt: AttemptId,
    /// See [`headrace_proto::tasks::Task`].
    pub partitions: Vec<u32>,
    pub superseded: HashSet<AttemptId>,
    pub store: Arc<ShuffleStore>,
    pub fetcher: Arc<Fetcher>,
}

impl TaskShuffle {
    fn of(context: &TaskContext) -> Result<Arc<Self>> {
        context.session_config().get_extension().ok_or_else(|| internal_datafusion_err!("a shuffle ran outside a task"))
    }
}
