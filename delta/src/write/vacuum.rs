//! Deleting the files that no retained version needs.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use deltalake_core::table::config::TablePropertiesExt;
use deltalake_core::table::state::DeltaTableState;
use futures::TryStreamExt;
use headrace_plan::settings::VACUUM_RETENTION_CHECK;
use headrace_plan::{Error, Result, Settings};
use headrace_storage::write::{DirectWrite, files};
use headrace_storage::{Location, Stores, is_hidden};

use super::definition::Definition;
use super::transaction::Transaction;
use super::unreadable_log;
use crate::DeltaTable;

/// Returns the files that are deleted or, with `dry_run`, that would be.
pub async fn vacuum(
    stores: &Arc<Stores>,
    table: &DeltaTable,
    retain: Option<Duration>,
    dry_run: bool,
    settings: &Settings,
) -> Result<Vec<Location>> {
    Definition::of(table)?.protocol.check()?;
    let safe = table.snapshot.table_properties().deleted_file_retention_duration();
    let retain = retain.unwrap_or(safe);
    if retain < safe && settings.flag(&VACUUM_RETENTION_CHECK) {
        return Err(Error::analysis(
            "DELTA_VACUUM_RETENTION_PERIOD_TOO_SHORT",
            format!(
                "The table keeps removed files for {} hours, and deleting them sooner can break running jobs. \
                 If none is running, set `{}` to false.",
                safe.as_secs_f64() / 3600.0,
                VACUUM_RETENTION_CHECK.name
            ),
        ));
    }
    let cutoff =
        chrono::Utc::now().timestamp_millis().saturating_sub(retain.as_millis().try_into().unwrap_or(i64::MAX));

    // In this order, a file is either known to a running write or to the log, or it is dead.
    let found = files::walk(stores, &table.location).await?;
    let running = DirectWrite::writes_in(stores, &table.location).await?;
    let latest = DeltaTableState::try_new(table.log_store.as_ref(), None).await.map_err(unreadable_log)?;
    let tombstones: Vec<_> =
        latest.all_tombstones(table.log_store.as_ref()).try_collect().await.map_err(unreadable_log)?;
    let retained = tombstones.iter().filter(|file| file.deletion_timestamp().unwrap_or(0) > cutoff);
    let mut needed: Vec<String> = retained.map(|file| file.path().into_owned()).collect();
    // The log does not say here which vectors the removed files had.
    let needs_vectors =
        !needed.is_empty() || latest.log_data().iter().any(|file| file.deletion_vector_descriptor().is_some());
    needed.extend(latest.log_data().iter().map(|file| file.path().into_owned()));
    // Names are unique, and unlike paths they have one spelling.
    let needed: HashSet<&str> = needed.iter().filter_map(|path| path.rsplit('/').next()).collect();

    let is_garbage = |entry: &files::Entry| {
        let name = entry.location.name();
        let is_needed = needed.contains(name)
            || (needs_vectors && name.starts_with("deletion_vector_"))
            || running.iter().any(|id| name.contains(id));
        entry.modified <= cutoff && !is_needed && !entry.path.split('/').any(is_hidden)
    };
    let garbage: Vec<Location> = found.into_iter().filter(is_garbage).map(|entry| entry.location).collect();
    if !dry_run {
        files::delete(stores, &table.location, garbage.clone()).await?;
        // Beginning a transaction clears what dead writes left.
        Transaction::begin(stores, &table.location, Some(table), settings).await?.write.finish().await;
    }
    Ok(garbage)
}
