//! One commit to the log.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::DataType as ArrowType;
use deltalake_core::checkpoints;
use deltalake_core::kernel::EagerSnapshot;
use deltalake_core::table::config::TablePropertiesExt;
use deltalake_core::table::state::DeltaTableState;
use headrace_functions::errors::OrError;
use headrace_plan::{Error, Result, Settings};
use headrace_storage::write::{DirectWrite, WriteMark, WrittenFile, files};
use headrace_storage::{Location, Stores};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};

use super::definition::{Definition, Metadata};
use super::takeover::{Witness, app_id, draft, is_by, is_undecided};
use super::{has_log, log_entry, parse_entry, unreadable_log};
use crate::DeltaTable;
use crate::log::log_store;

const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'=');
/// Spark's default.
const CHECKPOINT_INTERVAL: u64 = 10;

/// What a change depends on, besides the table's definition and the files that it removes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reads {
    Nothing,
    /// The rows of the partitions that it adds files to or removes files from.
    Partitions,
    /// All rows, though it may take its turn before a concurrent append.
    Table,
    /// That nobody else commits first.
    Version,
}

#[derive(Debug)]
pub struct Change {
    /// Spark's name for it, such as `WRITE` or `MERGE`.
    pub operation: &'static str,
    pub parameters: BTreeMap<&'static str, String>,
    pub metrics: BTreeMap<&'static str, u64>,
    pub user_metadata: Option<String>,
    pub reads: Reads,
    pub added: Vec<WrittenFile>,
    /// Positions in [`DeltaTable::files`].
    pub removed: Vec<usize>,
    /// False if rows only move between files.
    pub changes_data: bool,
}

impl Change {
    pub fn new(operation: &'static str, reads: Reads) -> Self {
        Self {
            operation,
            parameters: BTreeMap::new(),
            metrics: BTreeMap::new(),
            user_metadata: None,
            reads,
            added: Vec::new(),
            removed: Vec::new(),
            changes_data: true,
        }
    }
}

pub struct Transaction<'a> {
    stores: Arc<Stores>,
    location: Location,
    /// The version that the change was planned on, unless the table is new.
    base: Option<&'a DeltaTable>,
    pub write: DirectWrite,
}

/// Whether a failed commit may have reached the log.
enum Failure {
    Refused(Error),
    Unknown(Error),
}

impl<'a> Transaction<'a> {
    pub async fn begin(
        stores: &Arc<Stores>,
        location: &Location,
        base: Option<&'a DeltaTable>,
        settings: &Settings,
    ) -> Result<Self> {
        let write = DirectWrite::begin(stores, location, settings).await?;
        let transaction = Self { stores: Arc::clone(stores), location: location.clone(), base, write };
        match transaction.clear_dead_writes().await {
            Ok(()) => Ok(transaction),
            Err(error) => {
                transaction.write.finish().await;
                Err(error)
            }
        }
    }

    async fn clear_dead_writes(&self) -> Result<()> {
        let mut dead = Vec::new();
        for id in self.write.dead_writes().await? {
            let write = WriteMark { table: self.location.clone(), id };
            if !is_undecided(&self.stores, &write).await? {
                dead.push(write.id);
            }
        }
        if dead.is_empty() {
            return Ok(());
        }
        // A write may have committed after `base` was read, and then died.
        let log = log_store(&self.stores, &self.location)?;
        let latest = match has_log(&self.stores, &self.location).await? {
            true => Some(EagerSnapshot::try_new(log.as_ref(), None).await.map_err(unreadable_log)?),
            false => None,
        };
        for id in dead {
            let committed = match &latest {
                Some(latest) => {
                    latest.log_data().iter().any(|file| file.path().contains(&id))
                        || latest
                            .transaction_version(log.as_ref(), app_id(&id))
                            .await
                            .map_err(unreadable_log)?
                            .is_some()
                }
                None => false,
            };
            self.write.clear(&id, committed).await?;
        }
        Ok(())
    }

    /// Deletes the files that were written, and leaves the table as it was.
    pub async fn abort(self) {
        self.write.abort().await;
    }

    /// `definition` is the table's after the change.
    pub async fn commit(self, definition: &Definition, change: Change, witness: Option<&dyn Witness>) -> Result<()> {
        match self.append_entry(definition, &change, witness).await {
            Ok(version) => {
                self.write.finish().await;
                if let Err(error) = checkpoint(&self.stores, &self.location, definition, version).await {
                    log::warn!(
                        "Version {version} of `{}` is committed, but its checkpoint failed: {error}",
                        self.location
                    );
                }
                Ok(())
            }
            Err(Failure::Refused(error)) => {
                self.abort().await;
                Err(error)
            }
            Err(Failure::Unknown(error)) => Err(error),
        }
    }

    async fn append_entry(
        &self,
        definition: &Definition,
        change: &Change,
        witness: Option<&dyn Witness>,
    ) -> Result<u64, Failure> {
        self.write.verify(&change.added).await.map_err(Failure::Refused)?;
        let mut known = self.base.map(Definition::of).transpose().map_err(Failure::Refused)?;
        let file_actions = self.file_actions(definition, change).map_err(Failure::Refused)?;
        let mut version = self.base.map_or(0, |base| base.version() + 1);
        loop {
            let mut actions = vec![self.commit_info(definition, change)];
            if known.as_ref().is_none_or(|known| known.protocol != definition.protocol) {
                actions.push(json!({"protocol": definition.protocol}));
            }
            if known.as_ref().is_none_or(|known| known.metadata != definition.metadata) {
                actions.push(json!({"metaData": definition.metadata}));
            }
            let now = chrono::Utc::now().timestamp_millis();
            actions.push(json!({"txn": {"appId": app_id(self.write.id()), "version": 1, "lastUpdated": now}}));
            let content: String = actions.iter().chain(&file_actions).map(|action| format!("{action}\n")).collect();

            let entry = log_entry(&self.location, version).map_err(Failure::Refused)?;
            if let Some(witness) = witness {
                let draft = draft(&self.write.mark(), version).map_err(Failure::Refused)?;
                files::put(&self.stores, &draft, content.clone().into_bytes()).await.map_err(Failure::Unknown)?;
                // A successor may have the draft's version even if this fails.
                witness.permit(version).await.map_err(Failure::Unknown)?;
            }
            if files::put_new(&self.stores, &entry, content.into_bytes()).await.map_err(Failure::Unknown)? {
                return Ok(version);
            }
            // A store may refuse while a racing request is still under way; then the version is tried again.
            let Some(winner) = files::get(&self.stores, &entry).await.map_err(Failure::Unknown)? else { continue };
            let winner = parse_entry(&winner).map_err(Failure::Unknown)?;
            // A request that was retried can lose to itself.
            if is_by(self.write.id(), &winner) {
                return Ok(version);
            }
            if let Some(class) = conflict(definition, change.reads, &file_actions, &winner) {
                let message = format!(
                    "Another writer committed version {version} of `{}` first, and the two changes conflict. \
                     Run the job again.",
                    self.location
                );
                return Err(Failure::Refused(Error::runtime(class, message)));
            }
            if winner.iter().any(|action| action.get("metaData").is_some()) {
                known = Some(definition.clone());
            }
            version += 1;
        }
    }

    fn commit_info(&self, definition: &Definition, change: &Change) -> Value {
        let totals = [
            ("numFiles", change.added.len() as u64),
            ("numRemovedFiles", change.removed.len() as u64),
            ("numOutputRows", change.added.iter().map(|file| file.rows).sum()),
            ("numOutputBytes", change.added.iter().map(|file| file.size).sum()),
        ];
        let metrics = change.metrics.clone().into_iter().chain(totals).map(|(name, count)| (name, count.to_string()));
        let mut info = json!({
            "timestamp": chrono::Utc::now().timestamp_millis(),
            "operation": change.operation,
            "operationParameters": change.parameters,
            "readVersion": self.base.map(DeltaTable::version),
            "isolationLevel": if definition.is_serializable() { "Serializable" } else { "WriteSerializable" },
            "isBlindAppend": change.reads == Reads::Nothing && change.removed.is_empty(),
            "operationMetrics": metrics.collect::<BTreeMap<_, _>>(),
            "userMetadata": change.user_metadata,
            "engineInfo": concat!("Headrace/", env!("CARGO_PKG_VERSION")),
        });
        if let Some(members) = info.as_object_mut() {
            members.retain(|_, value| !value.is_null());
        }
        json!({"commitInfo": info})
    }

    fn file_actions(&self, definition: &Definition, change: &Change) -> Result<Vec<Value>> {
        let now = chrono::Utc::now().timestamp_millis();
        let mut actions = Vec::new();
        if let Some(base) = self.base.filter(|_| !change.removed.is_empty()) {
            let spellings = path_spellings(&base.snapshot)?;
            for file in change.removed.iter().map(|position| &base.files()[*position]) {
                let mut remove = json!(file.remove_action(change.changes_data));
                remove["path"] =
                    spellings.get(file.path().as_ref()).cloned().ok_or_else(|| unreadable_log(file.path()))?.into();
                actions.push(json!({"remove": remove}));
            }
        }
        for file in &change.added {
            let values: BTreeMap<_, _> = definition.partition_columns().iter().zip(&file.partition_values).collect();
            actions.push(json!({"add": {
                "path": utf8_percent_encode(&file.path, ESCAPED_IN_PATHS).to_string(),
                "partitionValues": values,
                "size": file.size,
                "modificationTime": now,
                "dataChange": change.changes_data,
                "stats": file.statistics,
            }}));
        }
        Ok(actions)
    }
}

/// Each file's path with its spelling in the log. Readers match a `remove` to its `add` by that
/// spelling, and writers differ in what they escape.
fn path_spellings(snapshot: &EagerSnapshot) -> Result<HashMap<String, String>> {
    let mut spellings = HashMap::new();
    for batch in DeltaTableState::new(snapshot.clone()).add_actions_batches(false).map_err(unreadable_log)? {
        let paths = batch.column_by_name("path").ok_or_else(|| unreadable_log("files have no paths"))?;
        let paths = arrow::compute::cast(paths, &ArrowType::Utf8).or_error()?;
        let decoded = |path: &str| (percent_decode_str(path).decode_utf8_lossy().into_owned(), path.to_owned());
        spellings.extend(paths.as_string::<i32>().iter().flatten().map(decoded));
    }
    Ok(spellings)
}

/// Delta's class for the conflict, if a change with the actions `ours` cannot follow `winner`.
fn conflict(definition: &Definition, reads: Reads, ours: &[Value], winner: &[Value]) -> Option<&'static str> {
    let of_kind = |actions: &[Value], kind: &str| {
        actions.iter().filter_map(|action| action.get(kind).cloned()).collect::<Vec<_>>()
    };
    let is_other_protocol =
        |protocol: Value| serde_json::from_value(protocol).ok().as_ref() != Some(&definition.protocol);
    let is_other_metadata = |metadata: Value| {
        !serde_json::from_value(metadata).is_ok_and(|theirs: Metadata| theirs.is_like(&definition.metadata))
    };
    if reads == Reads::Version {
        return Some("DELTA_CONCURRENT_WRITE");
    }
    if of_kind(winner, "protocol").into_iter().any(is_other_protocol) {
        return Some("DELTA_PROTOCOL_CHANGED");
    }
    if of_kind(winner, "metaData").into_iter().any(is_other_metadata) {
        return Some("DELTA_METADATA_CHANGED");
    }
    let (our_removes, their_removes) = (of_kind(ours, "remove"), of_kind(winner, "remove"));
    let removed: HashSet<&Value> = our_removes.iter().map(|file| &file["path"]).collect();
    if their_removes.iter().any(|file| removed.contains(&file["path"])) {
        return Some("DELTA_CONCURRENT_DELETE_DELETE");
    }
    let partition =
        |file: &Value| serde_json::from_value::<BTreeMap<String, Option<String>>>(file["partitionValues"].clone()).ok();
    let touched: HashSet<_> = of_kind(ours, "add").iter().chain(&our_removes).map(partition).collect();
    let changes_what_was_read = |file: &Value| {
        file["dataChange"] != false
            && (reads == Reads::Table || (reads == Reads::Partitions && touched.contains(&partition(file))))
    };
    let is_blind_append = winner.iter().any(|action| action["commitInfo"]["isBlindAppend"] == true);
    if (!is_blind_append || definition.is_serializable()) && of_kind(winner, "add").iter().any(changes_what_was_read) {
        return Some("DELTA_CONCURRENT_APPEND");
    }
    their_removes.iter().any(changes_what_was_read).then_some("DELTA_CONCURRENT_DELETE_READ")
}

/// Writes a checkpoint if one is due at `version`, and then drops the entries that have expired.
async fn checkpoint(stores: &Arc<Stores>, location: &Location, definition: &Definition, version: u64) -> Result<()> {
    let interval = definition.property("delta.checkpointInterval").and_then(|text| text.parse().ok());
    if version == 0 || !version.is_multiple_of(interval.unwrap_or(CHECKPOINT_INTERVAL)) {
        return Ok(());
    }
    let mut table = deltalake_core::DeltaTable::new(log_store(stores, location)?);
    table.load_version(version).await.map_err(Error::failed)?;
    checkpoints::create_checkpoint(&table, None).await.map_err(Error::failed)?;
    if table.snapshot().map_err(Error::failed)?.table_config().enable_expired_log_cleanup() {
        checkpoints::cleanup_metadata(&table, None).await.map_err(Error::failed)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use headrace_plan::{DataType, Field};

    use super::*;

    #[test]
    fn only_overlapping_changes_conflict() {
        let definition = Definition::new(&[Field::nullable("day", DataType::Int)], &[]).unwrap();
        let file = |kind: &str, path: &str, day: &str| json!({kind: {"path": path, "partitionValues": {"day": day}}});
        let ours = [file("remove", "a", "1"), file("add", "b", "1")];
        let blind = json!({"commitInfo": {"isBlindAppend": true}});
        let against = |reads, winner: &[Value]| conflict(&definition, reads, &ours, winner);
        let append = [blind, file("add", "c", "1")];
        assert_eq!(against(Reads::Table, &append), None);
        let mut strict = definition.clone();
        strict.set_property("delta.isolationLevel", "Serializable").unwrap();
        assert_eq!(conflict(&strict, Reads::Table, &ours, &append), Some("DELTA_CONCURRENT_APPEND"));
        assert_eq!(against(Reads::Partitions, &[file("remove", "d", "2"), file("add", "c", "2")]), None);
        assert_eq!(against(Reads::Table, &[file("add", "c", "2")]), Some("DELTA_CONCURRENT_APPEND"));
        assert_eq!(against(Reads::Partitions, &[file("add", "c", "1")]), Some("DELTA_CONCURRENT_APPEND"));
        assert_eq!(against(Reads::Nothing, &[file("remove", "a", "1")]), Some("DELTA_CONCURRENT_DELETE_DELETE"));
        assert_eq!(against(Reads::Nothing, &[json!({"metaData": definition.metadata})]), None);
        let other = Definition::new(&[Field::nullable("day", DataType::Long)], &[]).unwrap();
        assert_eq!(against(Reads::Nothing, &[json!({"metaData": other.metadata})]), Some("DELTA_METADATA_CHANGED"));
    }
}
