//! The commits that the log still holds.

use futures::{StreamExt, TryStreamExt, stream};
use headrace_plan::Result;
use headrace_storage::write::files;
use headrace_storage::{Location, Stores};
use serde_json::{Value, json};

use super::{LOG_FOLDER, parse_entry};

const CONCURRENT_READS: usize = 16;

/// Whether a version has been committed. A first commit that died can leave the log's folder empty.
pub async fn has_log(stores: &Stores, table: &Location) -> Result<bool> {
    let log = table.join(LOG_FOLDER)?;
    if log.local_path().is_none() {
        return stores.is_folder(&log).await;
    }
    Ok(stores.children(&log).await?.files.iter().any(|file| !file.location.name().starts_with('.')))
}

/// Each commit's `commitInfo`, newest first, with its `version` and with the `timestamp` of its file.
pub async fn history(stores: &Stores, table: &Location, limit: Option<usize>) -> Result<Vec<Value>> {
    let entries = stores.children(&table.join(LOG_FOLDER)?).await?.files.into_iter();
    let mut entries: Vec<_> = entries
        .filter_map(|file| Some((file.location.name().strip_suffix(".json")?.parse::<u64>().ok()?, file)))
        .collect();
    entries.sort_unstable_by_key(|(version, _)| std::cmp::Reverse(*version));
    entries.truncate(limit.unwrap_or(usize::MAX));
    let commits = stream::iter(entries).map(|(version, file)| async move {
        let actions = parse_entry(&files::get(stores, &file.location).await?.unwrap_or_default())?;
        let info = actions.iter().find_map(|action| action.get("commitInfo").filter(|info| info.is_object()));
        let mut info = info.cloned().unwrap_or(json!({}));
        info["version"] = version.into();
        info["timestamp"] = info["inCommitTimestamp"].as_i64().unwrap_or(file.modified.timestamp_millis()).into();
        Ok(info)
    });
    commits.buffered(CONCURRENT_READS).try_collect().await
}
