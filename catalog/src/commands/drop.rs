//! `DROP` and `TRUNCATE`.

use std::sync::atomic::Ordering;

use headrace_plan::command::PartitionSpec;
use headrace_plan::relation::TableName;
use headrace_plan::{Error, Result};
use headrace_storage::Partition;

use super::Run;
use super::partitions::partitions_not_found;
use crate::entry::{Entry, Name};
use crate::runner::Outcome;
use crate::session::DEFAULT_DATABASE;
use crate::steps::Step;

impl Run<'_> {
    pub(super) async fn drop(&self, name: &TableName, if_exists: bool, as_view: bool) -> Result<Outcome> {
        if if_exists && self.catalog.find(name).await?.is_none() {
            return Ok(Outcome::Done);
        }
        let entry = self.catalog.entry(name).await?;
        if self.catalog.as_path(name).await?.is_some() {
            return Err(Error::invalid(format!("{name} is in no catalog, so it cannot be dropped.")));
        }
        if as_view && !entry.is_view() {
            let message = format!("{} is a table. Use DROP TABLE.", entry.name);
            return Err(Error::analysis("WRONG_COMMAND_FOR_OBJECT_TYPE", message));
        }
        self.drop_entry(entry);
        Ok(Outcome::Done)
    }

    fn drop_entry(&self, entry: Entry) {
        self.afterwards(Step::DropTable(entry.clone().without_jdbc_options()));
        if !entry.external && !entry.is_view() {
            self.afterwards(Step::DeleteFolder(entry));
        }
    }

    pub(super) async fn drop_database(&self, name: &str, if_exists: bool, cascade: bool) -> Result<Outcome> {
        let registry = self.catalog.registry()?;
        if if_exists && registry.database(&name.to_lowercase()).await?.is_none() {
            return Ok(Outcome::Done);
        }
        let database = self.catalog.database(name).await?;
        if database.name == DEFAULT_DATABASE {
            return Err(Error::analysis(
                "UNSUPPORTED_FEATURE.DROP_DATABASE",
                "The default database cannot be dropped.",
            ));
        }
        let tables = registry.table_names(&database).await?;
        if let Some(table) = tables.first().filter(|_| !cascade) {
            let message =
                format!("The database `{name}` still has the table `{table}`. Add CASCADE to drop its tables too.");
            return Err(Error::analysis("SCHEMA_NOT_EMPTY", message));
        }
        for table in tables {
            if let Some(entry) = registry.table(&Name { database: database.name.clone(), table }).await? {
                self.drop_entry(entry);
            }
        }
        self.afterwards(Step::DropDatabase(database));
        Ok(Outcome::Done)
    }

    pub(super) async fn truncate(&self, name: &TableName, spec: &PartitionSpec) -> Result<Outcome> {
        let entry = self.catalog.entry(name).await?;
        if entry.is_delta() && spec.is_empty() {
            self.is_silent.store(true, Ordering::Relaxed);
            return self.delete(name, None, None).await.map(|_| Outcome::Done);
        }
        entry.file_format("TRUNCATE TABLE")?;
        if entry.external {
            return Err(Error::invalid(format!("{} is an external table, which cannot be truncated.", entry.name)));
        }
        let (registry, entry) = (self.catalog.registry()?, self.declared(entry).await?);
        let selection = self.select(spec, entry.definition.partition_fields())?;
        if entry.definition.partition_columns.is_empty() {
            self.afterwards(Step::ForgetStatistics(entry.clone(), Vec::new()));
            return self.clear(&entry, None).await.map(|()| Outcome::Done);
        }
        let known = self.known_partitions(&entry).await?.into_iter();
        let partitions: Vec<Partition> =
            known.filter(|(values, _)| selection.matches(values)).map(|(_, partition)| partition).collect();
        if partitions.is_empty() && selection.whole(entry.definition.partition_columns.len()).is_some() {
            return Err(partitions_not_found(&entry, spec));
        }
        if !registry.registers_partitions(&entry) {
            // They outlive their files.
            registry.add_partitions(&entry, &partitions).await?;
        }
        self.afterwards(Step::ForgetStatistics(entry.clone(), partitions.clone()));
        self.clear(&entry, Some(&partitions)).await.map(|()| Outcome::Done)
    }

    /// Records the columns of a table that only its files describe, before they are changed or deleted.
    pub(super) async fn declared(&self, entry: Entry) -> Result<Entry> {
        let entry = self.catalog.with_columns(entry).await?;
        if !entry.declared {
            self.catalog.registry()?.alter_table(&entry).await?;
        }
        Ok(entry)
    }
}
