//! The warehouse folder as a registry.
//!
//! `DIR/db.db/t/` is the table `db.t`, and `DIR/t/` is `default.t`. A folder of data files or a Delta
//! table is found as it is. What its files cannot say, such as declared types, another location or a
//! view's query, is in a hidden document in that folder.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use headrace_delta::write::has_log;
use headrace_plan::{Error, Result, Settings};
use headrace_storage::write::{drop_folder, files, first_file, settled};
use headrace_storage::{FileIndex, Folder, Format, Location, Partition, PartitionValues, Partitions, Stores, io_error};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::entry::{Content, Database, Definition, Entry, Name};
use crate::registry::{Registry, all_partitions};
use crate::session::DEFAULT_DATABASE;

const TABLE_DOCUMENT: &str = "_headrace_table.json";
const DATABASE_DOCUMENT: &str = "_headrace_database.json";
const DOCUMENT_VERSION: u32 = 1;
const DATABASE_SUFFIX: &str = ".db";
pub(crate) const FEATURE_STORE: &str = "_feature_store";
/// Folders of the warehouse that are not tables.
const RESERVED: [&str; 4] = [FEATURE_STORE, "_flows", "_headrace", "_delta_log"];
const CONCURRENT_LOOKUPS: usize = 16;

pub(crate) struct Warehouse {
    pub stores: Arc<Stores>,
    pub settings: Arc<Settings>,
    pub root: Location,
}

#[derive(Serialize, Deserialize)]
struct TableDocument {
    version: u32,
    #[serde(flatten)]
    definition: Definition,
    /// An external table's.
    location: Option<Location>,
    /// All of an external table's, and those of a managed table that have no folder of files in it.
    partitions: Vec<StoredPartition>,
}

#[derive(Serialize, Deserialize)]
struct StoredPartition {
    values: PartitionValues,
    /// Unless it is the usual one.
    location: Option<Location>,
}

#[derive(Default, Serialize, Deserialize)]
struct DatabaseDocument {
    version: u32,
    location: Option<Location>,
    comment: Option<String>,
}

/// Whether `name` can only mean one folder directly inside another.
fn is_plain(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('.')
        && !name.contains(|c: char| c == '/' || c.is_control())
        && name.len() < 250
}

fn is_table_name(name: &str) -> bool {
    is_plain(name) && !RESERVED.contains(&name) && !name.ends_with(DATABASE_SUFFIX)
}

fn encode(document: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec_pretty(document).map_err(Error::internal)
}

impl Warehouse {
    async fn read<T: DeserializeOwned>(&self, folder: &Location, name: &str) -> Result<Option<T>> {
        let file = folder.join(name)?;
        let Some(content) = files::get(&self.stores, &file).await? else { return Ok(None) };
        let unreadable = |error| Error::failed(format!("The definition in `{file}` cannot be read: {error}."));
        let document: serde_json::Value = serde_json::from_slice(&content).map_err(unreadable)?;
        if document["version"] != DOCUMENT_VERSION {
            let version = &document["version"];
            return Err(Error::unsupported(format!(
                "`{file}` has version {version}, and this Headrace reads {DOCUMENT_VERSION}."
            )));
        }
        serde_json::from_value(document).map(Some).map_err(unreadable)
    }

    /// The folder in `parent` that has `name`, in any case.
    async fn find_folder(&self, parent: &Location, name: &str) -> Result<Option<Location>> {
        let exact = parent.join(name)?;
        if self.stores.is_folder(&exact).await? {
            return Ok(Some(exact));
        }
        Ok(self.stores.children(parent).await?.folders.into_iter().find(|folder| folder.name().to_lowercase() == name))
    }

    async fn database_folder(&self, name: &str) -> Result<Option<Location>> {
        if !is_plain(name) {
            return Ok(None);
        }
        self.find_folder(&self.root, &format!("{name}{DATABASE_SUFFIX}")).await
    }

    /// The folder that has or will have the table's document.
    async fn home(&self, entry: &Entry) -> Result<Location> {
        let Name { database, table } = &entry.name;
        if !is_table_name(table) {
            return Err(Error::invalid(format!("The warehouse keeps the name `{table}` for itself. Choose another.")));
        }
        if !entry.external {
            return Ok(entry.location.clone());
        }
        let database = self.database_for_output(database).await?.ok_or_else(|| Error::internal("no database"))?;
        self.find_folder(&database.location, table).await?.map_or_else(|| database.location.join(table), Ok)
    }

    async fn entry_in(&self, name: &Name, folder: &Location) -> Result<Option<Entry>> {
        let entry = |definition, location: Option<Location>, declared| Entry {
            name: name.clone(),
            external: location.is_some(),
            location: location.unwrap_or_else(|| folder.clone()),
            declared,
            definition,
        };
        if let Some(document) = self.read::<TableDocument>(folder, TABLE_DOCUMENT).await? {
            return Ok(Some(entry(document.definition, document.location, true)));
        }
        // In this order, as a new Delta table's files show only once it has a log.
        let first = first_file(&self.stores, folder).await?;
        if has_log(&self.stores, folder).await? {
            return Ok(Some(entry(Definition::of(Content::Delta), None, true)));
        }
        let Some(file) = first else { return Ok(None) };
        let extensions: Vec<&str> = file.name().split('.').skip(1).collect();
        let format =
            [Format::Orc, Format::Csv, Format::Json].into_iter().find(|format| extensions.contains(&format.name()));
        let content = Content::Files { format: format.unwrap_or(Format::Parquet).into(), hive: false };
        Ok(Some(entry(Definition::of(content), None, false)))
    }

    fn encode_table(entry: &Entry, partitions: &[Partition]) -> Result<Vec<u8>> {
        let stored = |Partition { values, location, .. }: &Partition| {
            let usual = entry.partition(values.clone())?.location;
            Ok(StoredPartition { values: values.clone(), location: (*location != usual).then(|| location.clone()) })
        };
        encode(&TableDocument {
            version: DOCUMENT_VERSION,
            definition: entry.definition.clone(),
            location: entry.external.then(|| entry.location.clone()),
            partitions: partitions.iter().map(stored).collect::<Result<_>>()?,
        })
    }

    async fn store(&self, entry: &Entry, partitions: &[Partition]) -> Result<()> {
        let file = self.home(entry).await?.join(TABLE_DOCUMENT)?;
        files::put(&self.stores, &file, Self::encode_table(entry, partitions)?).await
    }
}

#[async_trait]
impl Registry for Warehouse {
    async fn database_names(&self) -> Result<Vec<String>> {
        let folders = self.stores.children(&self.root).await?.folders;
        let names =
            folders.iter().filter_map(|folder| folder.name().strip_suffix(DATABASE_SUFFIX)).map(str::to_lowercase);
        Ok(names
            .filter(|name| is_plain(name) && name != DEFAULT_DATABASE)
            .chain([DEFAULT_DATABASE.to_owned()])
            .collect())
    }

    async fn database(&self, name: &str) -> Result<Option<Database>> {
        if name == DEFAULT_DATABASE {
            let comment = Some("default database".to_owned());
            return Ok(Some(Database { name: name.to_owned(), location: self.root.clone(), comment }));
        }
        let Some(folder) = self.database_folder(name).await? else { return Ok(None) };
        let DatabaseDocument { location, comment, .. } =
            self.read(&folder, DATABASE_DOCUMENT).await?.unwrap_or_default();
        Ok(Some(Database { name: name.to_owned(), location: location.unwrap_or(folder), comment }))
    }

    async fn create_database(&self, name: &str, location: Option<Location>, comment: Option<String>) -> Result<()> {
        let file = self.root.join(&format!("{name}{DATABASE_SUFFIX}/{DATABASE_DOCUMENT}"))?;
        let document = DatabaseDocument { version: DOCUMENT_VERSION, location, comment };
        files::put_new(&self.stores, &file, encode(&document)?).await.map(drop)
    }

    async fn drop_database(&self, database: &Database) -> Result<()> {
        let Some(folder) = self.database_folder(&database.name).await? else { return Ok(()) };
        if let Some(file) = first_file(&self.stores, &folder).await? {
            let message =
                format!("The database's folder still holds `{file}`, which belongs to no table. Move it first.");
            return Err(Error::analysis("SCHEMA_NOT_EMPTY", message));
        }
        drop_folder(&self.stores, &folder, None, &self.settings).await
    }

    /// A Flow has no way to make a database, so its output does.
    async fn database_for_output(&self, name: &str) -> Result<Option<Database>> {
        if let Some(database) = self.database(name).await? {
            return Ok(Some(database));
        }
        crate::entry::check_new_name(name)?;
        let location = self.root.join(&format!("{name}{DATABASE_SUFFIX}"))?;
        Ok(Some(Database { name: name.to_owned(), location, comment: None }))
    }

    async fn table_names(&self, database: &Database) -> Result<Vec<String>> {
        let folders = self.stores.children(&database.location).await?.folders;
        let lookups = stream::iter(folders).map(|folder| async move {
            let name = Name { database: database.name.clone(), table: folder.name().to_lowercase() };
            let is_table = is_table_name(&name.table) && self.entry_in(&name, &folder).await?.is_some();
            Ok(Vec::from_iter(is_table.then_some(name.table)))
        });
        lookups.buffered(CONCURRENT_LOOKUPS).try_concat().await
    }

    async fn table(&self, name: &Name) -> Result<Option<Entry>> {
        let Some(database) = self.database(&name.database).await?.filter(|_| is_table_name(&name.table)) else {
            return Ok(None);
        };
        let Some(folder) = self.find_folder(&database.location, &name.table).await? else { return Ok(None) };
        settled(&self.stores, &folder, || self.entry_in(name, &folder)).await
    }

    async fn create_table(&self, entry: &Entry) -> Result<()> {
        let file = self.home(entry).await?.join(TABLE_DOCUMENT)?;
        // A managed Delta table is all in its log.
        if (entry.is_delta() && !entry.external)
            || files::put_new(&self.stores, &file, Self::encode_table(entry, &[])?).await?
        {
            return Ok(());
        }
        Err(entry.name.already_exists())
    }

    async fn alter_table(&self, entry: &Entry) -> Result<()> {
        if entry.is_delta() {
            return Ok(());
        }
        self.store(entry, &self.recorded_partitions(entry).await?).await
    }

    async fn rename_table(&self, entry: &Entry, to: &Name, database: &Database) -> Result<()> {
        let (from, target) = (self.home(entry).await?, database.location.join(&to.table)?);
        [&from, &target].into_iter().try_for_each(headrace_storage::confinement::check_change)?;
        let Some((from, to)) = from.local_path().zip(target.local_path()) else {
            return Err(Error::unsupported(
                "A table of a warehouse in an object store cannot be renamed. Copy it instead.",
            ));
        };
        std::fs::rename(from, to).map_err(|error| io_error(&target, error))
    }

    async fn drop_table(&self, entry: &Entry) -> Result<()> {
        let home = self.home(entry).await?;
        if entry.external || entry.is_view() {
            let database = home.parent().unwrap_or_else(|| home.clone());
            files::delete(&self.stores, &database, vec![home.join(TABLE_DOCUMENT)?]).await?;
        }
        Ok(())
    }

    fn document(&self, entry: &Entry) -> Result<Option<(String, Vec<u8>)>> {
        if entry.external || !is_table_name(&entry.name.table) {
            return Ok(None);
        }
        Ok(Some((TABLE_DOCUMENT.to_owned(), Self::encode_table(entry, &[])?)))
    }

    fn registers_partitions(&self, entry: &Entry) -> bool {
        entry.external
    }

    async fn recorded_partitions(&self, entry: &Entry) -> Result<Vec<Partition>> {
        let document = self.read::<TableDocument>(&self.home(entry).await?, TABLE_DOCUMENT).await?;
        let partition = |StoredPartition { values, location }| match location {
            Some(location) => Ok(Partition { values, location, format: None }),
            None => entry.partition(values),
        };
        document.into_iter().flat_map(|document| document.partitions).map(partition).collect()
    }

    async fn add_partitions(&self, entry: &Entry, partitions: &[Partition]) -> Result<()> {
        let mut stored = self.recorded_partitions(entry).await?;
        let known: HashSet<_> = stored.iter().map(|partition| partition.values.clone()).collect();
        stored.extend(partitions.iter().filter(|partition| !known.contains(&partition.values)).cloned());
        self.store(entry, &stored).await
    }

    async fn drop_partitions(&self, entry: &Entry, partitions: &[Partition]) -> Result<()> {
        let mut stored = self.recorded_partitions(entry).await?;
        let (before, dropped) = (stored.len(), partitions.iter().map(|partition| &partition.values));
        let dropped: HashSet<_> = dropped.collect();
        stored.retain(|partition| !dropped.contains(&partition.values));
        if stored.len() == before { Ok(()) } else { self.store(entry, &stored).await }
    }

    async fn partition_index(&self, entry: &Entry) -> Result<Arc<dyn FileIndex>> {
        let stores = Arc::clone(&self.stores);
        if entry.external || !self.recorded_partitions(entry).await?.is_empty() {
            return Ok(Arc::new(Partitions { stores, partitions: all_partitions(self, &self.stores, entry).await? }));
        }
        Ok(Arc::new(Folder {
            stores,
            root: entry.location.clone(),
            columns: entry.definition.partition_columns.clone(),
        }))
    }
}
