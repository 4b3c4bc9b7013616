//! Commits that another driver can finish.
//!
//! Before each try at a version, the writer leaves a draft of the log entry in its scratch folder, and tells
//! its [`Witness`]. A successor copies that draft into the log. Both then create the same entry, so the change
//! is committed once, whichever of them is first.

use async_trait::async_trait;
use headrace_plan::Result;
use headrace_storage::write::{WriteMark, files};
use headrace_storage::{Location, Stores};
use serde_json::Value;

use super::{has_log, log_entry, parse_entry};

const DRAFT: &str = ".entry";

/// Hears of each version before a commit tries it, and may forbid that.
#[async_trait]
pub trait Witness: Sync {
    async fn permit(&self, version: u64) -> Result<()>;
}

pub(super) fn draft(write: &WriteMark, version: u64) -> Result<Location> {
    write.scratch()?.join(&format!("{version}{DRAFT}"))
}

pub(super) fn app_id(write_id: &str) -> String {
    format!("headrace-{write_id}")
}

pub(super) fn is_by(write_id: &str, entry: &[Value]) -> bool {
    entry.iter().any(|action| action["txn"]["appId"] == app_id(write_id))
}

/// Whether the write has a draft of a version that is still free, so that it may yet commit.
pub(super) async fn is_undecided(stores: &Stores, write: &WriteMark) -> Result<bool> {
    for file in stores.children(&write.scratch()?).await?.files {
        if let Some(version) = file.location.name().strip_suffix(DRAFT).and_then(|stem| stem.parse().ok())
            && stores.file(&log_entry(&write.table, version)?).await?.is_none()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Ends a write whose witness last permitted `version`, and permits no more. Says whether it has committed.
pub async fn settle(stores: &Stores, write: &WriteMark, version: Option<u64>) -> Result<bool> {
    let has_committed = match version {
        Some(version) => decide(stores, write, version).await?,
        None => false,
    };
    if !has_committed {
        write.delete_files(stores).await?;
    }
    // Its tasks may still add files. Until there is a log, only the lease says that those do not count.
    if has_log(stores, &write.table).await? {
        write.forget(stores).await?;
    }
    Ok(has_committed)
}

async fn decide(stores: &Stores, write: &WriteMark, version: u64) -> Result<bool> {
    let entry = log_entry(&write.table, version)?;
    loop {
        // A draft is deleted only once its version is taken, so it is read first.
        let content = files::get(stores, &draft(write, version)?).await?;
        if let Some(winner) = files::get(stores, &entry).await? {
            return Ok(is_by(&write.id, &parse_entry(&winner)?));
        }
        let Some(content) = content else { return Ok(false) };
        files::put_new(stores, &entry, content.into()).await?;
    }
}
