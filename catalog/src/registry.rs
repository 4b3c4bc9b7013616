//! Where definitions are kept.

use std::sync::Arc;

use async_trait::async_trait;
use headrace_plan::Result;
use headrace_storage::{FileIndex, Location, Partition};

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

    async fn partitions(&self, entry: &Entry) -> Result<Vec<Partition>>;

    /// None of them exists yet.
    async fn add_partitions(&self, entry: &Entry, partitions: &[Partition]) -> Result<()>;

    async fn drop_partitions(&self, entry: &Entry, partitions: &[Partition]) -> Result<()>;

    /// Finds the files of a partitioned table for each scan.
    async fn partition_index(&self, entry: &Entry) -> Result<Arc<dyn FileIndex>>;
}
