//! Reaching a table's log through Headrace's own stores.

use std::sync::Arc;

use deltalake_core::DeltaTableError;
use deltalake_core::logstore::{LogStoreRef, StorageConfig, default_logstore};
use headrace_plan::{Error, Result};
use headrace_storage::{Location, Stores, store_error, without_queries};
use object_store::prefix::PrefixStore;

pub(crate) const LOG_FOLDER: &str = "_delta_log";

/// The log of the table at `location`, which need not exist yet. Commits are create-only puts.
pub(crate) fn log_store(stores: &Stores, location: &Location) -> Result<LogStoreRef> {
    let root = stores.store(location)?;
    let prefixed = Arc::new(PrefixStore::new(Arc::clone(&root), location.path().clone()));
    Ok(default_logstore(prefixed, root, &location.url(), &StorageConfig::default()))
}

/// Explains a failure of delta-rs on the table at `location`.
pub(crate) fn log_error(location: &Location, error: DeltaTableError) -> Error {
    match error {
        DeltaTableError::NotATable(_) => {
            Error::analysis("DELTA_MISSING_DELTA_TABLE", format!("`{location}` is not a Delta table: it has no log."))
        }
        DeltaTableError::ObjectStore { source } => store_error(location, source),
        error => Error::failed(format!(
            "The Delta log of `{location}` cannot be used: {}",
            without_queries(&error.to_string())
        )),
    }
}
