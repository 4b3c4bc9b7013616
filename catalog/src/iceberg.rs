//! From names to Iceberg tables: those of a catalog in the settings, and those in the session's metastore.

use headrace_iceberg::{Connection, TableRef};
use headrace_metastore::ICEBERG_TABLE;
use headrace_plan::relation::{Options, TableName};
use headrace_plan::{Error, Field, Result};
use headrace_resolver::Table;

pub use crate::commands::{IcebergWrite, Replaced};
use crate::entry::CATALOG;
use crate::session::{SessionCatalog, data};

/// Begins each option that is a key of the table's catalog. Such options take the place of the catalog's settings.
pub const CATALOG_OPTION: &str = "catalog.";

pub(crate) fn is_iceberg_format(format: &str) -> bool {
    format.eq_ignore_ascii_case("iceberg")
}

/// Whether looking for an entry led to an Iceberg table, which has none.
pub(crate) fn is_iceberg_table(error: &Error) -> bool {
    error.class.as_deref() == Some(ICEBERG_TABLE)
}

/// The table that `load` or `save` is given in place of a path.
pub(crate) fn iceberg_name(path: &str) -> Result<TableName> {
    if path.contains('/') {
        return Err(Error::unsupported("Headrace finds an Iceberg table by its name in a catalog, and not by a path."));
    }
    headrace_sql::parse_table_name(path)
}

impl SessionCatalog {
    /// The keys of the Iceberg catalog that `name` begins with.
    pub(crate) fn iceberg_keys(&self, name: &TableName) -> Option<Vec<(&str, &str)>> {
        let [catalog, _, _, ..] = name.0.as_slice() else { return None };
        self.semantics.settings.iceberg_catalog(catalog)
    }

    /// Whether `name` is an Iceberg table's, or would be if the table existed.
    pub(crate) async fn is_iceberg(&self, name: &TableName) -> bool {
        let has_metastore = self.registry_address().is_ok_and(|address| address.metastore.is_some());
        self.iceberg_keys(name).is_some() || has_metastore && self.find(name).await.is_err_and(|e| is_iceberg_table(&e))
    }

    /// Takes `name` as an Iceberg table's.
    pub async fn iceberg_table(&self, name: &TableName, options: &Options) -> Result<TableRef> {
        let own = options.iter().filter_map(|(key, value)| Some((key.strip_prefix(CATALOG_OPTION)?, value)));
        let own = Some(own.collect::<Vec<_>>()).filter(|own| !own.is_empty());
        let (keys, name) = match (own.or_else(|| self.iceberg_keys(name)), name.0.as_slice()) {
            (Some(keys), _) => (keys, name.clone()),
            (None, [catalog, _, _, ..]) if !catalog.eq_ignore_ascii_case(CATALOG) => {
                let message =
                    format!("There is no Iceberg catalog `{catalog}`. Set `spark.sql.catalog.{catalog}.uri`.");
                return Err(Error::analysis("CATALOG_NOT_FOUND", message));
            }
            (None, _) => (Vec::new(), TableName(self.qualify(name)?.qualifier())),
        };
        TableRef::connect(&Connection::new(keys)?, name, &self.stores, &self.semantics.settings).await
    }

    /// A statement that runs again sees the snapshot that it saw the first time.
    pub(crate) async fn open_iceberg(&self, name: &TableName, options: &Options) -> Result<Table> {
        let latest = self.iceberg_table(name, options).await?.open().await?;
        let journal = self.journal.as_ref().filter(|journal| journal.is_durable());
        let table = match (latest.as_of(options, &self.semantics.time_zone)?, journal.zip(latest.snapshot_id())) {
            (Some(earlier), _) => earlier,
            (None, Some((journal, id))) => {
                let location = latest.location()?;
                let id = journal.pinned(&location).unwrap_or(id as u64);
                journal.pin(&location, id).await.map(|()| latest.pinned(id as i64))?
            }
            (None, None) => latest,
        };
        Ok(data(table.scan(&self.semantics).await?, table.at.name.0.clone()))
    }

    /// What `format("iceberg").load` reads.
    pub(crate) async fn load_iceberg(
        &self,
        paths: &[String],
        schema: Option<&[Field]>,
        options: &Options,
    ) -> Result<Table> {
        match (paths, schema) {
            ([name], None) => self.open_iceberg(&iceberg_name(name)?, options).await,
            _ => Err(Error::invalid("An Iceberg table is read by exactly one name, and has its own schema.")),
        }
    }
}
