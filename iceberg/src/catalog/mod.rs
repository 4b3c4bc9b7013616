//! A table's name in a catalog, which says what its latest metadata is.

mod auth;
mod hive;
mod rest;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use headrace_plan::relation::TableName;
use headrace_plan::{Error, Result, Settings};
use headrace_storage::Stores;
use iceberg::spec::TableMetadata;
use iceberg::{TableCreation, TableUpdate};
use serde_json::Value;

use crate::connection::{Connection, Kind};
use crate::table::IcebergTable;

const NEWEST_FORMAT: u64 = 3;

#[derive(Clone)]
pub struct TableRef {
    pub name: TableName,
    pub(crate) stores: Arc<Stores>,
    pub(crate) catalog: Arc<dyn Catalog>,
}

/// One state of a table's metadata.
#[derive(Clone)]
pub(crate) struct Version {
    pub metadata: Arc<TableMetadata>,
    /// `None` for a table that its first commit will create.
    pub file: Option<String>,
}

pub(crate) enum Verdict {
    Committed,
    /// The table is no longer as it was.
    Lost,
    Unknown(Error),
}

/// A catalog's work for one table.
#[async_trait]
pub(crate) trait Catalog: Send + Sync {
    async fn load(&self) -> Result<Option<Version>>;

    /// Makes the namespace if there is none, and settles the new table's metadata. `None` if the name is taken.
    async fn stage(&self, creation: TableCreation) -> Result<Option<Version>>;

    /// Moves the table from `base` to `next`, which `updates` make of it. After an error it has not moved.
    async fn commit(&self, base: &Version, updates: Vec<TableUpdate>, next: &TableMetadata) -> Result<Verdict>;

    /// Leaves its files.
    async fn drop_table(&self) -> Result<()>;
}

impl TableRef {
    /// `name` is the catalog's, then each level of the namespace, then the table's.
    pub async fn connect(
        connection: &Connection,
        name: TableName,
        stores: &Arc<Stores>,
        settings: &Settings,
    ) -> Result<Self> {
        let (namespace, table) = Self::split(&name)?;
        connection.check_addresses(settings)?;
        connection.check_store(settings)?;
        let catalog: Arc<dyn Catalog> = match connection.kind(settings)? {
            Kind::Rest(uri) => Arc::new(rest::Rest::connect(connection, uri, namespace, table, settings).await?),
            Kind::Hive(uris) => Arc::new(hive::Hive::new(connection, uris, namespace, table, stores)?),
        };
        Ok(Self { name, stores: Arc::clone(stores), catalog })
    }

    /// The namespace's levels and the table's own name.
    pub fn split(name: &TableName) -> Result<(&[String], &str)> {
        let is_usable = |part: &String| !["", ".", ".."].contains(&part.as_str()) && !part.contains(['/', '\x1f']);
        match name.0.as_slice() {
            [_, namespace @ .., table] if !namespace.is_empty() && name.0.iter().all(is_usable) => {
                Ok((namespace, table))
            }
            _ => Err(Error::invalid(format!("An Iceberg table's name is `catalog.namespace.table`, and not {name}."))),
        }
    }

    /// The table's latest snapshot, unless there is no such table.
    pub async fn load(&self) -> Result<Option<IcebergTable>> {
        let loaded = self.catalog.load().await;
        let table = loaded.and_then(|found| found.map(|version| IcebergTable::new(self, version)).transpose());
        table.map_err(|error| error.at(self))
    }

    pub async fn open(&self) -> Result<IcebergTable> {
        self.load().await?.ok_or_else(|| self.not_found())
    }

    /// It need not be one that Headrace can read.
    pub async fn exists(&self) -> Result<bool> {
        Ok(self.catalog.load().await?.is_some())
    }

    pub async fn drop_table(&self) -> Result<()> {
        self.catalog.drop_table().await
    }

    pub fn not_found(&self) -> Error {
        Error::analysis("TABLE_OR_VIEW_NOT_FOUND", format!("The Iceberg table {} cannot be found.", self.name))
    }
}

impl fmt::Display for TableRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the Iceberg table {}", self.name)
    }
}

fn parse_metadata(json: Value) -> Result<Arc<TableMetadata>> {
    if let Some(version) = json["format-version"].as_u64().filter(|version| *version > NEWEST_FORMAT) {
        return Err(Error::unsupported(format!(
            "The table has Iceberg's format version {version}, and Headrace reads up to {NEWEST_FORMAT}."
        )));
    }
    serde_json::from_value(json).map(Arc::new).map_err(|error| {
        Error::unsupported(format!("The table's metadata is damaged, or has a type that Headrace lacks ({error})."))
    })
}
