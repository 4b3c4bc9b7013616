//! What `spark.catalog` says of databases, tables, columns and functions.

use headrace_catalog::CATALOG;
use headrace_engine::Rows;
use headrace_functions::function_names;
use headrace_plan::relation::TableName;
use headrace_plan::{Command, Dialect, Error, Relation, Result};
use serde_json::{Value, json};

use super::catalog::{found, result};
use crate::run::Run;
use crate::uses::{Query, Uses};

pub const DATABASE: &str = "name STRING, catalog STRING, description STRING, locationUri STRING";
pub const TABLE: &str =
    "name STRING, catalog STRING, namespace ARRAY<STRING>, description STRING, tableType STRING, isTemporary BOOLEAN";
pub const FUNCTION: &str =
    "name STRING, catalog STRING, namespace ARRAY<STRING>, description STRING, className STRING, isTemporary BOOLEAN";
const COLUMN: &str = "name STRING, description STRING, dataType STRING, nullable BOOLEAN, \
                      isPartition BOOLEAN, isBucket BOOLEAN, isCluster BOOLEAN";

type Described = [Vec<Option<String>>];

/// The value in the last row of a description that has this name. Columns come first, and may have any name.
fn detail<'a>(rows: &'a Described, name: &str) -> Option<&'a str> {
    rows.iter().rfind(|row| row[0].as_deref() == Some(name))?[1].as_deref()
}

/// The rows of a description after a heading.
fn section<'a>(rows: &'a Described, heading: &str) -> &'a Described {
    rows.iter().position(|row| row[0].as_deref() == Some(heading)).map_or(&[], |start| &rows[start + 1..])
}

impl Run {
    pub(super) async fn databases(&self, pattern: Option<String>) -> Result<Vec<Value>> {
        let mut databases = Vec::new();
        for name in self.texts(Command::ShowDatabases { pattern }).await?.concat().into_iter().flatten() {
            databases.push(self.database(name).await?);
        }
        Ok(databases)
    }

    pub(super) async fn database(&self, name: String) -> Result<Value> {
        let rows = self.texts(Command::DescribeDatabase { name }).await?;
        Ok(json!([detail(&rows, "Namespace Name"), CATALOG, detail(&rows, "Comment"), detail(&rows, "Location")]))
    }

    /// `show` lists their names.
    pub(super) async fn tables(&self, mut show: Command) -> Result<Vec<Value>> {
        let (Command::ShowTables { database, .. } | Command::ShowViews { database, .. }) = &mut show else {
            return Ok(Vec::new());
        };
        let wants_global = database.take_if(|name| name.eq_ignore_ascii_case("global_temp")).is_some();
        let mut tables = Vec::new();
        for row in self.texts(show).await? {
            let name: Vec<String> = row.into_iter().take(2).flatten().filter(|part| !part.is_empty()).collect();
            let is_global = name[0].starts_with("global_temp.");
            if if wants_global { name.len() == 1 } else { !is_global } {
                tables.push(self.table(TableName(name)).await?);
            }
        }
        Ok(tables)
    }

    fn temporary(&self, name: &TableName) -> Option<String> {
        Some(name.0.join(".").to_lowercase()).filter(|key| self.snapshot().scope.temp_views.contains_key(key))
    }

    pub(super) async fn table(&self, name: TableName) -> Result<Value> {
        if let Some(key) = self.temporary(&name) {
            let (namespace, name) =
                key.strip_prefix("global_temp.").map_or((vec![], &*key), |name| (vec!["global_temp"], name));
            return Ok(json!([name, null, namespace, null, "TEMPORARY", true]));
        }
        let rows = self.texts(Command::DescribeTable { name, extended: true }).await?;
        let own = |name| detail(section(&rows, "# Detailed Table Information"), name);
        Ok(json!([own("Table"), CATALOG, [own("Database")], own("Comment"), own("Type"), false]))
    }

    pub(super) async fn table_exists(&self, name: &TableName) -> Result<bool> {
        found(self.table(name.clone()).await)
    }

    pub(super) async fn table_columns(&self, name: TableName) -> Result<Rows> {
        let fields = self.columns(&Query { relation: Relation::table(name.clone()), uses: Uses::default() }).await?;
        let rows = match self.temporary(&name) {
            Some(_) => Vec::new(),
            None => self.texts(Command::DescribeTable { name, extended: false }).await?,
        };
        let column = |(index, field): (usize, &headrace_plan::Field)| {
            let is_partition = detail(section(&rows, "# Partition Information"), &field.name).is_some();
            let comment = rows.get(index).and_then(|row| row[2].as_deref());
            json!([field.name, comment, field.data_type.to_string(), field.nullable, is_partition, false, false])
        };
        result(COLUMN, fields.iter().enumerate().map(column))
    }

    pub(super) fn functions(&self, pattern: Option<&str>) -> Vec<Value> {
        let built_in = function_names(Dialect::Spark).into_iter().map(str::to_owned);
        let names = built_in.chain(self.snapshot().scope.functions.keys().cloned()).collect();
        headrace_catalog::matching(names, pattern)
            .into_iter()
            .map(|name| json!([name, null, null, null, "", true]))
            .collect()
    }

    pub(super) fn function(&self, name: &str) -> Result<Value> {
        let found = self.functions(None).into_iter().find(|function| function[0] == name.to_lowercase());
        found.ok_or_else(|| Error::analysis("UNRESOLVED_ROUTINE", format!("There is no function named `{name}`.")))
    }
}
