//! PostgreSQL as a project's source and target.

use std::collections::BTreeMap;
use std::sync::Arc;

use headrace_flow::item::{Fields, Item};
use headrace_flow::spans::{Kind as Span, spans};
use headrace_flow::yaml::Value;
use headrace_plan::dataframe::{FrameRelation, Opaque};
use headrace_plan::shorthand::same_name;
use headrace_plan::{DataType, Dialect, Relation, Result};
use headrace_postgres::{Connection, Load, Mapping, Mode, Rows, Source, TableName, read_marks, roots};
use serde::{Deserialize, Serialize};

use super::profile::{expanded, when_needed};
use super::target::Receipt;
use super::template::Filler;
use crate::driver::Driver;

const TYPES: [&str; 2] = ["postgresql", "postgres"];
const TARGET_KEYS: [&str; 10] = [
    "type",
    "connection",
    "table",
    "mode",
    "create_table",
    "enabled",
    "cascade",
    "unique_keys",
    "time_column",
    "lookback",
];
/// Keys of libpq that a source's params must not pass off as values for templates.
const REFUSED_KEYS: [&str; 4] = ["sslcert", "sslkey", "sslcrl", "channel_binding"];

type Keys = BTreeMap<String, String>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Input {
    connection: Connection,
    rows: Rows,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Output {
    connection: Connection,
    table: TableName,
    /// The table's, for messages.
    pub name: String,
    mode: Mode,
    may_create: bool,
}

/// The keys of the connection that `name` is in the profile, or of a URL.
fn named(name: &str, filler: Filler<'_>) -> Result<Keys> {
    if roots::is_url(name) {
        return Ok(Connection::keys_of_url(name)?.into_iter().collect());
    }
    filler.profile.connection(name, &TYPES)?.ok_or_else(|| filler.profile.lacks(name))
}

fn value(item: &Item<'_>, filler: Filler<'_>) -> Result<String> {
    expanded(&filler.text(item)?, false).map_err(|error| item.locate(error))
}

/// A node's `connection`, which may also be a mapping.
fn keys_of(item: Item<'_>, filler: Filler<'_>) -> Result<Keys> {
    if !item.is_mapping() {
        return named(&value(&item, filler)?, filler).map_err(|error| item.locate(error));
    }
    let given = item.mapping()?.iter().filter(|item| item.key != "type");
    given.map(|item| Ok((item.key.to_owned(), value(&item, filler)?))).collect()
}

/// The connection, and the schema of tables that name none.
fn connect(mut keys: Keys, filler: Filler<'_>) -> Result<(Connection, String)> {
    let schema = keys.remove("schema").unwrap_or_else(|| "public".to_owned());
    keys.remove("description");
    let password = std::env::var("PGPASSWORD").ok().map(|password| ("password".to_owned(), password));
    let connection = Connection::new(password.into_iter().chain(keys), &filler.profile.root).map_err(when_needed)?;
    Ok((connection, schema))
}

fn table_name(item: Item<'_>, schema: String, filler: Filler<'_>) -> Result<TableName> {
    let name = TableName::exact(&filler.text(&item)?).map_err(|error| item.locate(error))?;
    Ok(TableName { schema: name.schema.or(Some(schema)), ..name })
}

impl Input {
    /// The node's own keys win over its connection's. The profile's defaults give way to a connection that it names.
    pub fn read(keys: Fields<'_>, filler: Filler<'_>) -> Result<Self> {
        let either = |key: &str| keys.filled(key).or(filler.params.filled(key));
        let is_of_connection =
            |key: &str| Connection::KEYS.contains(&key) || REFUSED_KEYS.contains(&key) || key == "schema";
        let mut defaults = Keys::new();
        for name in TYPES {
            defaults.extend(filler.profile.defaults(name)?);
        }
        let usual = defaults.remove("connection");
        defaults.retain(|key, _| is_of_connection(key));
        let has_host = filler.params.get("host").is_some();
        let mut all = match (either("connection"), usual) {
            (Some(item), _) => defaults.into_iter().chain(keys_of(item, filler)?).collect(),
            // Its password is not for another host.
            (None, Some(name)) if !has_host => named(&name, filler)?.into_iter().chain(defaults).collect(),
            (None, _) => defaults,
        };
        for item in filler.params.iter().filter(|item| is_of_connection(item.key) && *item.value != Value::Null) {
            all.insert(item.key.to_owned(), value(&item, filler)?);
        }
        if all.is_empty() && either("connection").is_none() {
            return Err(when_needed(keys.missing("connection")));
        }
        let (connection, schema) = connect(all, filler)?;
        let rows = match (either("query"), keys.filled("table")) {
            (Some(item), _) => {
                let query = filler.sql(&item)?;
                let code = spans(&query, Dialect::DuckDb).into_iter();
                let code = code.filter(|(kind, _)| *kind == Span::Code).map(|(_, text)| text);
                let start =
                    code.collect::<String>().trim_start_matches(|c: char| c == '(' || c.is_whitespace()).to_lowercase();
                if !["select", "with"].iter().any(|word| start.starts_with(word)) {
                    return Err(item.invalid("A source's `query` must be a SELECT or a WITH."));
                }
                Rows::of_query(&query)
            }
            (None, Some(item)) => Rows::Table(table_name(item, schema, filler)?),
            (None, None) => return Err(keys.missing("table")),
        };
        Ok(Self { connection, rows })
    }

    pub fn is_table(&self) -> bool {
        matches!(self.rows, Rows::Table(_))
    }

    /// Says which table this is, of all servers'.
    pub fn place(&self) -> String {
        match &self.rows {
            Rows::Table(table) => format!("{table} at {}", self.connection),
            Rows::Sql(_) => self.connection.to_string(),
        }
    }
}

impl Output {
    pub fn read(keys: Fields<'_>, filler: Filler<'_>) -> Result<Self> {
        keys.only(&TARGET_KEYS, &["description"])?;
        let may_create = keys.flag_or("create_table", true)?;
        let modes = ["full", "upsert_by_key", "incremental_by_time"].map(|name| (name, name));
        let mode = match keys.optional("mode", |item| item.choice(&modes))?.unwrap_or("full") {
            "full" if may_create => Mode::Recreate { cascades: keys.flag_or("cascade", false)? },
            "full" => Mode::Truncate { cascades: false },
            "upsert_by_key" => {
                Mode::Upsert { keys: keys.filled("unique_keys").ok_or_else(|| keys.missing("unique_keys"))?.names()? }
            }
            _ => Mode::ByTime { column: keys.name("time_column")?, lookback: keys.number_or("lookback", 0)? },
        };
        let table = keys.need("table")?;
        let (connection, schema) = connect(keys_of(keys.need("connection").map_err(when_needed)?, filler)?, filler)?;
        let table = table_name(table, schema, filler)?;
        Ok(Self { connection, name: table.to_string(), table, mode, may_create })
    }

    pub fn move_to(&mut self, environment: &str) {
        self.table.schema = self.table.schema.take().map(|schema| format!("{environment}_{schema}"));
        (self.name, self.may_create) = (self.table.to_string(), true);
        if matches!(self.mode, Mode::Truncate { .. }) {
            self.mode = Mode::Recreate { cascades: false };
        }
    }

    pub fn place(&self) -> String {
        format!("{} at {}", self.table, self.connection)
    }

    pub fn loss(&self, time_column: &str) -> Option<String> {
        match &self.mode {
            Mode::Upsert { .. } => None,
            Mode::ByTime { lookback: 1.., .. } => Some("`lookback` deletes them".to_owned()),
            Mode::ByTime { column, .. } => (!same_name(column, time_column))
                .then(|| format!("`incremental_by_time` deletes by `{column}`, and they are read by `{time_column}`")),
            _ => Some("`full` replaces them".to_owned()),
        }
    }

    pub fn deletes_by_time(&self) -> bool {
        matches!(self.mode, Mode::ByTime { .. })
    }

    /// The table keeps its definition, as in the mode that it had.
    pub fn replace_rows(&mut self) {
        self.mode = Mode::Truncate { cascades: false };
    }

    pub async fn receipt(&self, key: &str) -> Result<Option<String>> {
        read_marks(&self.connection, &self.table, key).await
    }
}

impl Driver<'_> {
    pub(super) async fn open_postgres(&self, input: &Input, declared: &[(String, DataType)]) -> Result<Relation> {
        let Input { connection, rows } = input.clone();
        let table =
            Source::new(connection, rows, Mapping::DuckDb, &self.semantics().time_zone, declared).open().await?;
        Ok(FrameRelation::Table(Opaque(Arc::new(headrace_catalog::postgres_data(table, Vec::new())))).into())
    }

    pub(super) async fn write_postgres(
        &self,
        rows: Relation,
        output: &Output,
        journal: &str,
        receipt: Option<&Receipt>,
    ) -> Result<()> {
        let Output { connection, table, mode, may_create, .. } = output.clone();
        if let Mode::Upsert { keys } = &mode {
            self.check_unique(&rows, keys).await?;
        }
        let load = Load {
            may_create,
            may_create_schema: true,
            marks: receipt.map(|Receipt { key, text }| (key.clone(), text.clone())),
            ..Load::new(connection, table, mode, &self.semantics().time_zone)
        };
        self.once_with(journal, |catalog| async move { catalog.load(&rows, &load, self).await }).await.map(drop)
    }
}
