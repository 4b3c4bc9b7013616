//! A job's form in the store: a byte for the version, and then MessagePack compressed with Zstandard.
//!
//! `KEY.job` is its [`StoredJob`]. `KEY.spec` is the spec of a detached job that has not ended.

use headrace_engine::Checkpoint;
use headrace_plan::job::Event;
use headrace_plan::{Error, Result};
use headrace_proto::jobs::JobStatus;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::store::JobStore;
use crate::trace::JobDetail;

const VERSION: u8 = 1;
pub const JOB: &str = "job";
pub const SPEC: &str = "spec";
pub const PARTS: [&str; 2] = [JOB, SPEC];

#[derive(Serialize, Deserialize)]
pub struct StoredJob {
    pub status: JobStatus,
    pub kept: Kept,
    /// Absent if the job has ended or cannot be resumed.
    pub checkpoint: Option<Checkpoint>,
    pub is_detached: bool,
    pub has_secrets: bool,
    /// Empty until the job ends.
    pub detail: JobDetail,
}

/// Notes and output, for clients that come later.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Kept {
    /// Each with the index of its statement.
    pub events: Vec<(usize, Event)>,
    /// Of all, kept or not.
    pub bytes: usize,
}

/// Names a job's values. Keys sort by the time of submission, and hold nothing that a client chose.
#[derive(Clone)]
pub struct Key(pub String);

impl Key {
    pub fn new() -> Self {
        Self(format!("{:017}-{:08x}", chrono::Utc::now().timestamp_micros(), rand::random::<u32>()))
    }

    pub fn of(&self, part: &str) -> String {
        format!("{}.{part}", self.0)
    }

    pub async fn put(&self, store: &dyn JobStore, part: &str, value: &(impl Serialize + Sync)) -> Result<()> {
        if !store.is_lasting() {
            return Ok(());
        }
        let packed = zstd::bulk::compress(&encode(value)?, 1).map_err(Error::internal)?;
        store.put(&self.of(part), [&[VERSION], packed.as_slice()].concat()).await
    }

    /// The outer failure is the store's, and the inner one the value's.
    pub async fn get<T: DeserializeOwned>(&self, store: &dyn JobStore, part: &str) -> Result<Result<T>> {
        let name = self.of(part);
        let unreadable = |cause: &dyn std::fmt::Display| Error::failed(format!("Cannot read `{name}`: {cause}."));
        Ok(match store.get(&name).await?.as_deref() {
            Some([VERSION, packed @ ..]) => zstd::decode_all(packed)
                .map_err(|error| unreadable(&error))
                .and_then(|bytes| rmp_serde::from_slice(&bytes).map_err(|error| unreadable(&error))),
            Some([version, ..]) => {
                Err(unreadable(&format!("it has version {version}, and this Headrace reads {VERSION}")))
            }
            _ => Err(unreadable(&"it is missing")),
        })
    }
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    rmp_serde::to_vec_named(value).map_err(Error::internal)
}
