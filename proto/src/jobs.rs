//! The service for clients.
//!
//! `Run` streams a job's updates, and the job ends if its caller goes away. `Submit` starts a job that
//! needs no client; `Follow` streams the updates of any job, and may be dropped freely. After a
//! takeover, `Rejoin` gives a job of `Run` its spec and its caller again. A standby answers only `Role`.

use std::collections::BTreeMap;
use std::fmt;

use chrono::{DateTime, Local, SecondsFormat};
use headrace_plan::job::{Event, Progress, Report};
use headrace_plan::{ErrorKind, JobSpec, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Address;

#[allow(clippy::all, clippy::unwrap_used)]
mod generated {
    use super::{AllJobs, JobId, JobList, JobLog, JobStatus, Receipt, Role, Submission, Update, WhoLeads};
    include!(concat!(env!("OUT_DIR"), "/headrace.Jobs.rs"));
}

pub use generated::jobs_client::JobsClient;
pub use generated::jobs_server::{Jobs, JobsServer};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JobId(pub String);

impl JobId {
    pub fn random() -> Self {
        Self(format!("job-{:016x}", rand::random::<u64>()))
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The client picks the id, so sending a submission twice runs it once.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Submission {
    pub id: JobId,
    pub spec: JobSpec,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Update {
    /// Always the first. A durable job outlasts its scheduler.
    Accepted {
        is_durable: bool,
    },
    Event(Event),
    /// The events that follow belong to this statement, and those before it have ended. If the scheduler has
    /// not stored their output, it waits for a [`Receipt`].
    Statement {
        index: usize,
        needs_receipt: bool,
    },
    /// Always the last.
    Ended(Result<Report>),
}

/// The client has the output of all statements before this one.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Receipt {
    pub id: JobId,
    pub statement: usize,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct WhoLeads;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Role {
    /// A scheduler that runs alone has no epoch.
    Leader {
        epoch: Option<i64>,
    },
    Standby(Option<LeaderInfo>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LeaderInfo {
    pub address: Address,
    pub http_url: String,
    /// Rises with each election.
    #[serde(default)]
    pub epoch: i64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct AllJobs;

/// Oldest first.
pub type JobList = Vec<JobStatus>;

pub type JobLog = Vec<String>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct JobStatus {
    pub id: JobId,
    pub name: String,
    /// Milliseconds since 1970.
    pub submitted_at: i64,
    pub seconds: f64,
    /// How often a scheduler has resumed it.
    pub takeovers: u32,
    pub progress: Option<Progress>,
    /// The stages of each plan that has finished.
    pub stages: Vec<StageStatus>,
    /// `None` while the job runs.
    pub outcome: Option<Result<Report>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StageStatus {
    /// How many tasks each executor finished, those that had to run again included.
    pub tasks: BTreeMap<String, usize>,
    pub rows_read: u64,
    pub shuffle_bytes_written: u64,
    /// Bytes fetched from other executors.
    pub shuffle_bytes_fetched: u64,
    pub spilled_bytes: u64,
    /// Summed over tasks.
    pub task_seconds: f64,
}

impl JobStatus {
    pub fn submitted(&self) -> DateTime<Local> {
        DateTime::from_timestamp_millis(self.submitted_at).unwrap_or_default().into()
    }

    /// The form that the command line and the HTTP API both give.
    pub fn to_json(&self) -> Value {
        let outcome = self.outcome.as_ref();
        json!({
            "id": self.id,
            "name": self.name,
            "state": self.state(),
            "submitted": self.submitted().to_rfc3339_opts(SecondsFormat::Millis, true),
            "seconds": self.seconds,
            "takeovers": self.takeovers,
            "progress": self.progress,
            "stages": self.stages,
            "writes": outcome.and_then(|outcome| outcome.as_ref().ok()).map(|report| &report.writes),
            "error": outcome.and_then(|outcome| outcome.as_ref().err()).map(ToString::to_string),
        })
    }

    pub fn state(&self) -> &'static str {
        match &self.outcome {
            None => "running",
            Some(Ok(_)) => "succeeded",
            Some(Err(error)) if error.kind == ErrorKind::Cancelled => "killed",
            Some(Err(_)) => "failed",
        }
    }
}
