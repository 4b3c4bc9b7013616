//! Iceberg tables as a project's sources and targets.

use std::collections::BTreeMap;
use std::path::Path;

use headrace_catalog::iceberg::{CATALOG_OPTION, IcebergWrite, Replaced};
use headrace_flow::item::{Fields, Item};
use headrace_iceberg::{Connection, NewTable, Stamp, TableRef};
use headrace_plan::command::IfExists;
use headrace_plan::relation::{Options, TableName};
use headrace_plan::{Error, Relation, Result};
use serde::{Deserialize, Serialize};

use super::profile::{expanded, when_needed};
use super::target::{Files, Mode, Receipt};
use super::template::Filler;
use crate::driver::{Driver, read_files};

/// The name of the session's Hive Metastore, which needs no connection.
const SESSION_CATALOG: &str = "spark_catalog";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Table {
    name: Vec<String>,
    /// As options. A bare `token` or `credential` would not be known for a secret in the job's text.
    connection: BTreeMap<String, String>,
}

impl Table {
    pub fn of_source(keys: Fields<'_>, filler: Filler<'_>) -> Result<Self> {
        if let Some(item) = keys.get("query").or(filler.params.get("query")) {
            return Err(item.invalid("An `iceberg` source has no `query`. Put it in a transform."));
        }
        let value = |item: &Item<'_>| expanded(&filler.text(item)?, false).map_err(|error| item.locate(error));
        let own = filler.params.iter().filter_map(|item| Some((Connection::key(item.key)?, item)));
        let own = own.map(|(key, item)| Ok((key, value(&item)?))).collect::<Result<_>>()?;
        let named = keys.filled("connection").or(filler.params.filled("connection")).as_ref().map(value).transpose()?;
        Self::read(keys, named, own, filler)
    }

    pub fn of_target(keys: Fields<'_>, filler: Filler<'_>) -> Result<Self> {
        Self::read(keys, None, BTreeMap::new(), filler)
    }

    /// The node's `own` keys win over those of the connection, for which the profile's defaults stand in.
    fn read(
        keys: Fields<'_>,
        named: Option<String>,
        own: BTreeMap<String, String>,
        filler: Filler<'_>,
    ) -> Result<Self> {
        let item = keys.need("table")?;
        let name = TableName(filler.text(&item)?.trim().split('.').map(str::to_owned).collect());
        TableRef::split(&name).map_err(|error| item.locate(when_needed(error)))?;
        let (profile, catalog) = (filler.profile, named.as_ref().unwrap_or(&name.0[0]));
        let (given, is_known) = match profile.connection(catalog, &["iceberg"])? {
            Some(given) => (given, true),
            None if catalog == SESSION_CATALOG => (BTreeMap::new(), true),
            None if named.is_some() => return Err(item.locate(profile.lacks(catalog))),
            None => (
                profile.defaults("iceberg")?.into_iter().filter(|(key, _)| Connection::key(key).is_some()).collect(),
                false,
            ),
        };
        let mut all: BTreeMap<_, _> =
            given.into_iter().map(|(key, value)| (Connection::key(&key).unwrap_or(key), value)).collect();
        // Its secrets are not for another server.
        if all
            .get("uri")
            .zip(own.get("uri"))
            .is_some_and(|(one, other)| one.trim_end_matches('/') != other.trim_end_matches('/'))
        {
            all.clear();
        }
        all.extend(own);
        if !all.contains_key("uri") {
            if !is_known {
                let Error { message, .. } = profile.lacks(catalog);
                return Err(
                    item.unsupported(format!("An `iceberg` table's first part names its catalog, but {message}"))
                );
            }
            all.insert("type".to_owned(), "hive".to_owned());
        }
        Connection::new(all.iter().map(|(key, value)| (key.as_str(), value.as_str()))).map_err(when_needed)?;
        let connection = all.into_iter().map(|(key, value)| (format!("{CATALOG_OPTION}{key}"), value)).collect();
        Ok(Self { name: name.0, connection })
    }

    pub fn name(&self) -> String {
        self.name.join(".")
    }

    /// Says which table this is, of all catalogs'.
    pub fn place(&self) -> String {
        let keys = ["uri", "warehouse", "prefix"].map(|key| self.connection.get(&format!("{CATALOG_OPTION}{key}")));
        format!("{} at {}", self.name[1..].join("."), itertools::join(keys.into_iter().flatten(), " "))
    }

    pub fn move_to(&mut self, environment: &str) {
        self.name[1] = format!("{environment}_{}", self.name[1]);
    }

    pub fn rows(&self) -> Relation {
        read_files("iceberg", vec![TableName(self.name.clone()).to_string()], None, self.options())
    }

    fn options(&self) -> Options {
        self.connection.iter().collect()
    }
}

impl Driver<'_> {
    async fn find_iceberg(&self, table: &Table) -> Result<TableRef> {
        self.catalog.iceberg_table(&TableName(table.name.clone()), &table.options()).await
    }

    pub(super) async fn iceberg_version(&self, table: &Table) -> Result<String> {
        Ok(self.find_iceberg(table).await?.open().await?.version())
    }

    pub(super) async fn iceberg_receipt(&self, table: &Table, key: &str) -> Result<Option<String>> {
        Ok(self.find_iceberg(table).await?.load().await?.and_then(|table| table.mark(key).map(str::to_owned)))
    }

    /// The last segment of `journal` stands for this result and this target, so it is the write's id.
    pub(super) async fn write_iceberg(
        &self,
        rows: Relation,
        (how, table): (&Files, &Table),
        journal: &str,
        receipt: Option<&Receipt>,
    ) -> Result<()> {
        let replaced = match how.mode {
            Mode::Append => Replaced::Nothing,
            // Whoever creates the table decides its columns.
            Mode::Overwrite if how.may_create => Replaced::RowsAndColumns,
            Mode::Overwrite => Replaced::Rows,
            Mode::InsertOverwrite => Replaced::Partitions(how.partition_by.clone()),
            Mode::Upsert => {
                self.check_unique(&rows, &how.unique_keys).await?;
                Replaced::Keys(how.unique_keys.clone())
            }
        };
        let stamp = Stamp {
            id: Path::new(journal).file_name().unwrap_or_default().to_string_lossy().into_owned(),
            marks: receipt.iter().map(|Receipt { key, text }| (key.clone(), text.clone())).collect(),
        };
        let table = self.find_iceberg(table).await?;
        if !how.may_create && !table.exists().await? {
            return Err(Error::invalid(format!("{} does not exist, and `create_table` is false.", table.name)));
        }
        let new = how.may_create.then(|| NewTable { partition_by: how.partition_by.clone(), ..NewTable::default() });
        let write = IcebergWrite { table, replaced, new, existing: IfExists::Replace, stamp: Some(stamp) };
        self.catalog.write_iceberg(&rows, &write, self).await.map(drop)
    }
}
