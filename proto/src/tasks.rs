//! The service for executors.
//!
//! An executor holds one call open for as long as it belongs to the cluster. When that call ends, for
//! any reason, both sides take its tasks and its shuffle data as lost, and it joins again under a new
//! id. So no report is ever lost while its sender is still trusted.

use headrace_plan::Error;
use headrace_plan::job::Reading;
use headrace_plan::profile::Operator;
use serde::{Deserialize, Serialize};

use crate::Address;

#[allow(clippy::all, clippy::unwrap_used)]
mod generated {
    use super::{FromExecutor, ToExecutor};
    include!(concat!(env!("OUT_DIR"), "/headrace.Tasks.rs"));
}

pub use generated::tasks_client::TasksClient;
pub use generated::tasks_server::{Tasks, TasksServer};

/// Plans name functions and operators, so all nodes must run the same version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// One try at one task, and the output that it left. Ballista's own task ids start again when a
/// stage is rerun; a scheduler never repeats these.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AttemptId(pub u64);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum FromExecutor {
    /// Always the first.
    Hello(Hello),
    Progress {
        tasks: Vec<TaskProgress>,
        reserved_bytes: u64,
    },
    /// Follows every `Run`, even after a `Cancel`.
    Finished(AttemptId, Result<TaskOutput, TaskFailure>),
    /// It wants to leave, and waits for [`ToExecutor::Release`].
    Draining,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TaskProgress {
    pub attempt: AttemptId,
    pub reading: Reading,
    /// Empty in most reports. Only the first that has any gives their texts.
    pub operators: Vec<Operator>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hello {
    pub id: String,
    pub version: String,
    /// Where its shuffle data is served.
    pub flight: Address,
    pub cores: u32,
    /// What its operators and shuffle data may reserve.
    pub pool_bytes: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TaskOutput {
    /// Those that are not empty.
    pub partitions: Vec<PartitionSize>,
    pub rows_read: u64,
    pub bytes_fetched: u64,
    /// With texts, unless a [`TaskProgress`] has given them.
    pub operators: Vec<Operator>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct PartitionSize {
    pub partition: u32,
    pub rows: u64,
    pub bytes: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum TaskFailure {
    /// Another try would fail in the same way.
    Fatal(Error),
    /// A disk or a store failed, and another try may pass.
    Transient(Error),
    InputLost(InputLost),
    Cancelled,
}

impl std::fmt::Display for TaskFailure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Fatal(error) | Self::Transient(error) => error.fmt(f),
            Self::InputLost(lost) => lost.fmt(f),
            Self::Cancelled => f.write_str("It was cancelled."),
        }
    }
}

/// An earlier stage's output could not be read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct InputLost {
    pub executor: String,
    pub stage: u32,
    pub cause: String,
}

impl std::fmt::Display for InputLost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "The output of stage {} on executor {} was lost. {}", self.stage, self.executor, self.cause)
    }
}

impl std::error::Error for InputLost {}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ToExecutor {
    Run(Task),
    Cancel(AttemptId),
    /// Nobody will read these outputs again.
    Discard(Vec<AttemptId>),
    /// No job needs this draining executor any more.
    Release,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Task {
    pub attempt: AttemptId,
    /// The job and the stage, for the log.
    pub job: String,
    pub stage: u32,
    /// The stage, cut down to this task's partitions.
    #[serde(with = "serde_bytes")]
    pub plan: Vec<u8>,
    /// The first of the stage's partitions that the task reads.
    pub first_partition: u32,
    /// What the plan's partitions are called in the whole stage, if it does not hash its output.
    pub partitions: Vec<u32>,
    /// Outputs that `plan` names, but that a later attempt has replaced.
    pub superseded: Vec<AttemptId>,
}
