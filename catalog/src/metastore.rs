//! A Hive Metastore as a registry.

use std::sync::Arc;

use async_trait::async_trait;
use headrace_metastore::{self as hive, Metastore};
use headrace_plan::Result;
use headrace_storage::{FileIndex, Folder, Location, Partition, Stores};

use crate::entry::{Content, Database, Definition, Entry, Name, ViewText};
use crate::registry::Registry;

pub(crate) struct HiveRegistry {
    pub metastore: Metastore,
    pub stores: Arc<Stores>,
    /// Where new databases go.
    pub warehouse: Location,
}

fn to_table(entry: &Entry) -> Result<hive::Table> {
    let Definition { content, fields, partition_columns, comment, properties, unlisted_partitions, bucketed } =
        entry.definition.clone();
    Ok(hive::Table {
        database: entry.name.database.clone(),
        name: entry.name.table.clone(),
        location: (!entry.is_view()).then(|| entry.location.clone()),
        external: entry.external,
        content: match content {
            Content::Files { format, hive } => hive::Content::Files { format, hive },
            Content::Delta => hive::Content::Delta,
            Content::Jdbc { .. } => return Err(no_jdbc()),
            Content::View(ViewText { text, dialect, database, query_columns }) => {
                hive::Content::View(hive::View { text, dialect, database, query_columns })
            }
        },
        fields,
        registers_partitions: !unlisted_partitions && !partition_columns.is_empty(),
        partition_columns,
        bucketed,
        comment,
        properties,
    })
}

pub(crate) fn no_jdbc() -> headrace_plan::Error {
    headrace_plan::Error::unsupported("Headrace keeps no `jdbc` table in a Hive Metastore. Use a TEMPORARY VIEW.")
}

impl HiveRegistry {
    fn to_entry(&self, table: hive::Table) -> Entry {
        let hive::Table {
            database,
            name,
            location,
            external,
            content,
            fields,
            partition_columns,
            registers_partitions,
            bucketed,
            comment,
            properties,
        } = table;
        let content = match content {
            hive::Content::Files { format, hive } => Content::Files { format, hive },
            hive::Content::Delta => Content::Delta,
            hive::Content::View(hive::View { text, dialect, database, query_columns }) => {
                Content::View(ViewText { text, dialect, database, query_columns })
            }
        };
        let unlisted_partitions = !registers_partitions && (fields.is_empty() || !partition_columns.is_empty());
        Entry {
            name: Name { database, table: name },
            location: location.unwrap_or_else(|| self.warehouse.clone()),
            external,
            declared: true,
            definition: Definition {
                content,
                fields,
                partition_columns,
                comment,
                properties,
                unlisted_partitions,
                bucketed,
            },
        }
    }
}

#[async_trait]
impl Registry for HiveRegistry {
    async fn database_names(&self) -> Result<Vec<String>> {
        self.metastore.database_names().await
    }

    async fn database(&self, name: &str) -> Result<Option<Database>> {
        let found = self.metastore.database(name).await?;
        Ok(found.map(|hive::Database { name, location, comment }| Database { name, location, comment }))
    }

    async fn create_database(&self, name: &str, location: Option<Location>, comment: Option<String>) -> Result<()> {
        let location = location.map_or_else(|| self.warehouse.join(&format!("{name}.db")), Ok)?;
        self.metastore.create_database(&hive::Database { name: name.to_owned(), location, comment }).await
    }

    async fn drop_database(&self, database: &Database) -> Result<()> {
        self.metastore.drop_database(&database.name).await?;
        // Only an empty folder goes.
        if headrace_storage::confinement::check_change(&database.location).is_ok() {
            let _ = database.location.local_path().map(std::fs::remove_dir);
        }
        Ok(())
    }

    async fn table_names(&self, database: &Database) -> Result<Vec<String>> {
        self.metastore.table_names(&database.name).await
    }

    async fn table(&self, name: &Name) -> Result<Option<Entry>> {
        Ok(self.metastore.table(&name.database, &name.table).await?.map(|table| self.to_entry(table)))
    }

    async fn is_view(&self, name: &Name) -> Result<bool> {
        self.metastore.is_view(&name.database, &name.table).await
    }

    async fn create_table(&self, entry: &Entry) -> Result<()> {
        self.metastore.create_table(&to_table(entry)?).await
    }

    async fn alter_table(&self, entry: &Entry) -> Result<()> {
        self.metastore.alter_table(&to_table(entry)?).await
    }

    async fn rename_table(&self, entry: &Entry, to: &Name, _: &Database) -> Result<()> {
        self.metastore.rename_table(&to_table(entry)?, &to.database, &to.table).await
    }

    async fn drop_table(&self, entry: &Entry) -> Result<()> {
        self.metastore.drop_table(&entry.name.database, &entry.name.table).await
    }

    async fn forget_statistics(&self, entry: &Entry, partitions: &[Partition]) -> Result<()> {
        let table = to_table(entry)?;
        if table.registers_partitions && !partitions.is_empty() {
            self.metastore.alter_partitions(&table, partitions).await?;
        }
        self.metastore.alter_table(&table).await
    }

    fn registers_partitions(&self, entry: &Entry) -> bool {
        !entry.definition.unlisted_partitions
    }

    async fn recorded_partitions(&self, entry: &Entry) -> Result<Vec<Partition>> {
        if self.registers_partitions(entry) {
            self.metastore.partitions(&to_table(entry)?).await
        } else {
            Ok(Vec::new())
        }
    }

    async fn add_partitions(&self, entry: &Entry, partitions: &[Partition]) -> Result<()> {
        if self.registers_partitions(entry) {
            self.metastore.add_partitions(&to_table(entry)?, partitions).await
        } else {
            Ok(())
        }
    }

    async fn drop_partitions(&self, entry: &Entry, partitions: &[Partition]) -> Result<()> {
        if self.registers_partitions(entry) {
            self.metastore.drop_partitions(&to_table(entry)?, partitions).await
        } else {
            Ok(())
        }
    }

    async fn partition_index(&self, entry: &Entry) -> Result<Arc<dyn FileIndex>> {
        if self.registers_partitions(entry) {
            return Ok(self.metastore.partition_index(&to_table(entry)?, &self.stores));
        }
        let (stores, columns) = (Arc::clone(&self.stores), entry.definition.partition_columns.clone());
        Ok(Arc::new(Folder { stores, root: entry.location.clone(), columns }))
    }
}
