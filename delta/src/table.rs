//! One version of a table.

use std::sync::Arc;

use deltalake_core::kernel::{EagerSnapshot, LogicalFileView};
use deltalake_core::logstore::LogStoreRef;
use futures::TryStreamExt;
use headrace_functions::Semantics;
use headrace_plan::relation::Options;
use headrace_plan::{Error, Field, Result};
use headrace_storage::{FileTable, Format, Location, StoredName, Stores, spark_schema};

use crate::index::SnapshotIndex;
use crate::log::{log_error, log_store};
use crate::{mapping, travel};

/// A table that has a variant column is refused for that type, so the feature alone does no harm.
const READER_FEATURES: [&str; 9] = [
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
];

#[derive(Clone)]
pub struct DeltaTable {
    pub location: Location,
    pub log_store: LogStoreRef,
    pub snapshot: EagerSnapshot,
    /// Every column, in the table's order.
    pub fields: Vec<Field>,
    /// What each field is called in data files and in the log's file entries.
    pub stored_names: Vec<StoredName>,
    files: Arc<[LogicalFileView]>,
}

impl DeltaTable {
    /// Opens the latest version, or the one that the option `versionAsOf` or `timestampAsOf` names.
    pub async fn open(stores: &Stores, location: &Location, options: &Options, semantics: &Semantics) -> Result<Self> {
        if options.flag("readChangeFeed")?.or(options.flag("readChangeData")?) == Some(true) {
            return Err(Error::unsupported("Headrace does not read a Delta table's change feed."));
        }
        if !stores.is_folder(location).await? {
            return Err(Error::analysis("PATH_NOT_FOUND", format!("The path `{location}` does not exist.")));
        }
        let log_store = log_store(stores, location)?;
        let version = travel::version(stores, location, &log_store, options, semantics).await?;
        let failed = |error| log_error(location, error);
        let snapshot = EagerSnapshot::try_new(log_store.as_ref(), version).await.map_err(failed)?;
        check_features(&snapshot).map_err(|error| error.at(location))?;

        let schema = serde_json::to_value(snapshot.schema().as_ref()).map_err(Error::internal)?;
        let fields = spark_schema::parse(&schema.to_string()).map_err(|error| error.at(location))?;
        let mode = snapshot.metadata().configuration().get("delta.columnMapping.mode");
        let stored_names = mapping::stored_names(&schema, mode.map(String::as_str));
        let files: Vec<_> = snapshot.file_views(log_store.as_ref(), None).try_collect().await.map_err(failed)?;
        Ok(Self { location: location.clone(), log_store, snapshot, fields, stored_names, files: files.into() })
    }

    pub fn version(&self) -> u64 {
        self.snapshot.version()
    }

    pub fn partition_columns(&self) -> Vec<String> {
        self.snapshot.metadata().partition_columns().to_vec()
    }

    pub fn files(&self) -> &[LogicalFileView] {
        &self.files
    }

    pub fn scan(&self, semantics: &Semantics) -> Result<FileTable> {
        self.file_table(None, semantics)
    }

    /// Also gives each row's file, as a position in [`files`](Self::files), and its position in that
    /// file. `only` limits the scan to some of the files.
    pub fn scan_with_row_ids(&self, only: Option<&[usize]>, semantics: &Semantics) -> Result<FileTable> {
        self.file_table(only, semantics).map(FileTable::with_row_ids)
    }

    fn file_table(&self, only: Option<&[usize]>, semantics: &Semantics) -> Result<FileTable> {
        let chosen = only.map_or_else(|| (0..self.files.len()).collect(), <[usize]>::to_vec);
        let index = Arc::new(SnapshotIndex { table: self.clone(), chosen });
        let table = FileTable::new(Format::Parquet.into(), &self.fields, &self.partition_columns(), index, semantics)?;
        Ok(table.with_stored_names(&self.stored_names))
    }

    pub(crate) fn stored_name<'a>(&'a self, column: &'a str) -> &'a str {
        self.fields.iter().position(|field| field.name == column).map_or(column, |at| &self.stored_names[at].name)
    }
}

fn check_features(snapshot: &EagerSnapshot) -> Result<()> {
    let features = snapshot.protocol().reader_features().into_iter().flatten().map(ToString::to_string);
    let unknown: Vec<String> = features.filter(|feature| !READER_FEATURES.contains(&feature.as_str())).collect();
    if unknown.is_empty() {
        return Ok(());
    }
    let message = format!("Headrace cannot read Delta tables with the feature `{}`.", unknown.join("` or `"));
    Err(Error::unsupported(message).with_class("DELTA_UNSUPPORTED_FEATURES_FOR_READ"))
}
