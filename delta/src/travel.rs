//! Which version `versionAsOf` or `timestampAsOf` means.

use deltalake_core::logstore::LogStoreRef;
use headrace_functions::Semantics;
use headrace_functions::cast::format::write_timestamp;
use headrace_functions::cast::parse::parse_timestamp;
use headrace_functions::time::zone::Zone;
use headrace_plan::relation::Options;
use headrace_plan::{Error, Result};
use headrace_storage::{Location, Stores};
use serde_json::Value;

use crate::log::{LOG_FOLDER, log_error};

struct Commit {
    version: u64,
    /// When its file was written, in milliseconds.
    written: i64,
}

/// `None` is the latest.
pub(crate) async fn version(
    stores: &Stores,
    location: &Location,
    log: &LogStoreRef,
    options: &Options,
    semantics: &Semantics,
) -> Result<Option<u64>> {
    let (version, timestamp) = (options.get("versionAsOf"), options.get("timestampAsOf"));
    if version.is_none() && timestamp.is_none() {
        return Ok(None);
    }
    let commits = commits(stores, location).await?;
    let [first, last] = [commits.first(), commits.last()].map(|commit| commit.map(|commit| commit.version));
    let Some((first, last)) = first.zip(last) else { return Ok(None) };
    match (version, timestamp) {
        (Some(text), None) => match text.trim().parse() {
            Ok(version) if (first..=last).contains(&version) => Ok(Some(version)),
            _ => Err(Error::analysis(
                "DELTA_VERSION_NOT_FOUND",
                format!("`{location}` has no version {text}. Its versions run from {first} to {last}."),
            )),
        },
        (None, Some(text)) => {
            at_time(location, log, &commits, text, Zone::parse(&semantics.time_zone)?).await.map(Some)
        }
        _ => Err(Error::analysis("INVALID_TIME_TRAVEL_SPEC", "Give `versionAsOf` or `timestampAsOf`, not both.")),
    }
}

/// In order, with times made to rise as Delta does.
async fn commits(stores: &Stores, location: &Location) -> Result<Vec<Commit>> {
    let files = stores.children(&location.join(LOG_FOLDER)?).await?.files;
    let mut written = i64::MIN;
    let commits = files.iter().filter_map(|file| {
        let version = file.location.name().strip_suffix(".json")?.parse().ok()?;
        written = file.modified.timestamp_millis().max(written + 1);
        Some(Commit { version, written })
    });
    Ok(commits.collect())
}

/// The last version that was committed by then.
async fn at_time(location: &Location, log: &LogStoreRef, commits: &[Commit], text: &str, zone: Zone) -> Result<u64> {
    let wanted = parse_timestamp(text, zone)
        .ok_or_else(|| Error::analysis("INVALID_TIME_TRAVEL_TIMESTAMP_EXPR", format!("`{text}` is not a timestamp.")))?
        .div_euclid(1000);
    let refusal = |class: &str, side: &str, millis: i64| {
        let mut time = String::new();
        write_timestamp(&mut time, zone.to_local(millis.saturating_mul(1000)));
        Error::analysis(class, format!("{text} is {side} commit of `{location}`, which was at {time}."))
    };
    let latest = commit_time(location, log, &commits[commits.len() - 1]).await?;
    if wanted > latest {
        return Err(refusal("DELTA_TIMESTAMP_GREATER_THAN_COMMIT", "after the latest", latest));
    }
    let (mut low, mut high) = (0, commits.len());
    while low < high {
        let middle = low.midpoint(high);
        if commit_time(location, log, &commits[middle]).await? <= wanted { low = middle + 1 } else { high = middle }
    }
    match low.checked_sub(1) {
        Some(found) => Ok(commits[found].version),
        None => {
            let earliest = commit_time(location, log, &commits[0]).await?;
            Err(refusal("DELTA_TIMESTAMP_EARLIER_THAN_COMMIT_RETENTION", "before the earliest", earliest))
        }
    }
}

/// A commit that records its own time does so in its first action.
async fn commit_time(location: &Location, log: &LogStoreRef, commit: &Commit) -> Result<i64> {
    let actions =
        log.read_commit_entry(commit.version).await.map_err(|error| log_error(location, error))?.unwrap_or_default();
    let first = serde_json::Deserializer::from_slice(&actions).into_iter::<Value>().next().and_then(Result::ok);
    Ok(first.and_then(|action| action["commitInfo"]["inCommitTimestamp"].as_i64()).unwrap_or(commit.written))
}
