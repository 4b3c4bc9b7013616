//! Where definitions are kept.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use headrace_plan::Result;
use headrace_storage::write::settled;
use headrace_storage::{FileIndex, Location, Partition, Stores, partition};

use crate::entry::{Database, Entry, Name};

/// A registry keeps definitions only. Commands check what exists, and see to the data files.
#[async_trait]
pub(crate) trait Registry: Send + Sync {
    async fn database_names(&self) -> Result<Vec<String>>;

    async fn database(&self, name: &str) -> Result<Option<Database>>;

    async fn create_database(&self, name: &str, location: Option<Location>, comment: Option<String>) -> Result<()>;

    /// The database has no tables.
    async fn drop_database(&self, database: &Database) -> Result<()>;

    /// The database that a Flow may write a table to.
    async fn database_for_output(&self, name: &str) -> Result<Option<Database>> {
        self.database(name).await
    }

    /// Tables and views.
    async fn table_names(&self, database: &Database) -> Result<Vec<String>>;

    async fn table(&self, name: &Name) -> Result<Option<Entry>>;

    async fn is_view(&self, name: &Name) -> Result<bool> {
        Ok(self.table(name).await?.is_some_and(|entry| entry.is_view()))
    }

    /// Fails if the name is taken.
    async fn create_table(&self, entry: &Entry) -> Result<()>;

    async fn alter_table(&self, entry: &Entry) -> Result<()>;

    /// Moves a managed table's files too.
    async fn rename_table(&self, entry: &Entry, to: &Name, database: &Database) -> Result<()>;

    async fn drop_table(&self, entry: &Entry) -> Result<()>;

    /// Called after a write to the table and these partitions of it, so that no planner trusts old counts.
    async fn forget_statistics(&self, _entry: &Entry, _partitions: &[Partition]) -> Result<()> {
        Ok(())
    }

    /// If the definition lives among the table's files, the file that holds it. Committing that with
    /// the data takes the place of creating or altering the table.
    fn document(&self, _entry: &Entry) -> Result<Option<(String, Vec<u8>)>> {
        Ok(None)
    }

    /// Whether a partition exists by being registered, and not by having a folder.
    fn registers_partitions(&self, entry: &Entry) -> bool;

    /// Unless it [registers](Self::registers_partitions) them, a table also has a partition for each folder.
    async fn recorded_partitions(&self, entry: &Entry) -> Result<Vec<Partition>>;

    /// None of them exists yet.
    async fn add_partitions(&self, entry: &Entry, partitions: &[Partition]) -> Result<()>;

    async fn drop_partitions(&self, entry: &Entry, partitions: &[Partition]) -> Result<()>;

    /// Finds the files of a partitioned table for each scan.
    async fn partition_index(&self, entry: &Entry) -> Result<Arc<dyn FileIndex>>;
}

/// The recorded partitions, and those that exist by having a folder.
pub(crate) async fn all_partitions(registry: &dyn Registry, stores: &Stores, entry: &Entry) -> Result<Vec<Partition>> {
    let mut partitions = registry.recorded_partitions(entry).await?;
    if !registry.registers_partitions(entry) {
        let recorded: HashSet<Location> = partitions.iter().map(|partition| partition.location.clone()).collect();
        let found = discover_partitions(stores, entry).await?;
        partitions.extend(found.into_iter().filter(|partition| !recorded.contains(&partition.location)));
    }
    Ok(partitions)
}

/// The partitions that have folders with files in the table.
pub(crate) async fn discover_partitions(stores: &Stores, entry: &Entry) -> Result<Vec<Partition>> {
    let columns = &entry.definition.partition_columns;
    let mut partitions: Vec<Partition> = Vec::new();
    for file in settled(stores, &entry.location, || stores.list(&entry.location)).await?.files {
        let folders: Vec<&str> = file.location.relative_to(&entry.location).unwrap_or_default().split('/').collect();
        let Some(folders) = folders[..folders.len() - 1].get(..columns.len()) else { continue };
        let value = |(folder, column): (&&str, &String)| {
            partition::parse_segment(folder)
                .filter(|(name, _)| name.to_lowercase() == column.to_lowercase())
                .map(|(_, value)| value)
        };
        let Some(values) = folders.iter().zip(columns).map(value).collect() else { continue };
        let location = entry.location.join(&folders.join("/"))?;
        if partitions.last().is_none_or(|last| last.location != location) {
            partitions.push(Partition { values, location, format: None });
        }
    }
    Ok(partitions)
}
