//! `SHOW` and `DESCRIBE`, with Spark's result columns.

use headrace_delta::write::Definition as DeltaDefinition;
use headrace_plan::command::PartitionSpec;
use headrace_plan::relation::{Options, TableName};
use headrace_plan::{Error, Field, Relation, Result, secrets};
use itertools::Itertools;
use regex::RegexBuilder;
use serde_json::{Value, json};

use super::Run;
use crate::entry::{CATALOG, Content, Entry, Name};
use crate::runner::Outcome;

const DESCRIPTION: &str = "col_name STRING NOT NULL, data_type STRING NOT NULL, comment STRING";

/// Spark's patterns: regular expressions between `|`, in which `*` is any text.
pub fn matching(names: Vec<String>, pattern: Option<&str>) -> Vec<String> {
    let alternatives = pattern.unwrap_or("*").trim().split('|');
    let regex = |part: &str| {
        RegexBuilder::new(&format!("^(?:{})$", part.replace('*', ".*"))).case_insensitive(true).build().ok()
    };
    let regexes: Vec<_> = alternatives.filter_map(regex).collect();
    names.into_iter().filter(|name| regexes.iter().any(|regex| regex.is_match(name))).sorted().dedup().collect()
}

fn describe(field: &Field) -> Value {
    json!([field.name, field.data_type.to_string(), null])
}

/// Hides the values of properties that look like secrets, as Spark does.
fn redacted(name: &str, value: &str) -> String {
    let lower = name.to_lowercase();
    let is_secret = ["secret", "password", "token", "access.key", "accesskey"].iter().any(|word| lower.contains(word));
    if is_secret { secrets::REDACTED.to_owned() } else { secrets::shown(name, value) }
}

fn bracketed<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Option<String> {
    let text = pairs.map(|(name, value)| format!("{name}={}", redacted(name, value))).join(", ");
    (!text.is_empty()).then(|| format!("[{text}]"))
}

impl Run<'_> {
    pub(super) async fn show_databases(&self, pattern: Option<String>) -> Result<Outcome> {
        let names = matching(self.catalog.registry()?.database_names().await?, pattern.as_deref());
        Outcome::rows("namespace STRING NOT NULL", names.iter().map(|name| json!([name])))
    }

    pub(super) async fn show_tables(
        &self,
        database: Option<String>,
        pattern: Option<String>,
        only_views: bool,
    ) -> Result<Outcome> {
        let registry = self.catalog.registry()?;
        let database = self.catalog.database(database.as_ref().unwrap_or(&self.catalog.current_database)).await?;
        let mut rows = Vec::new();
        for table in matching(registry.table_names(&database).await?, pattern.as_deref()) {
            let name = Name { database: database.name.clone(), table };
            if !only_views || registry.is_view(&name).await? {
                rows.push(json!([name.database, name.table, false]));
            }
        }
        let temporary = matching(self.context().scope.temp_views.keys().cloned().collect(), pattern.as_deref());
        rows.extend(temporary.iter().map(|name| json!(["", name, true])));
        let name = if only_views { "viewName" } else { "tableName" };
        Outcome::rows(&format!("namespace STRING NOT NULL, {name} STRING NOT NULL, isTemporary BOOLEAN NOT NULL"), rows)
    }

    /// The columns of a temporary view, an Iceberg table or files named by their path, which have no entry.
    async fn unregistered_fields(&self, name: &TableName) -> Result<Option<Vec<Field>>> {
        let is_temporary =
            matches!(name.0.as_slice(), [only] if self.context().scope.temp_views.contains_key(&only.to_lowercase()));
        if is_temporary
            || self.catalog.is_iceberg(name).await
            || self.catalog.as_path(name).await?.is_some_and(|(format, _)| !format.eq_ignore_ascii_case("delta"))
        {
            return Ok(Some(self.resolve(&Relation::table(name.clone())).await?.fields));
        }
        Ok(None)
    }

    /// The entry with all that its files or its log say.
    async fn described(&self, name: &TableName) -> Result<Entry> {
        let mut entry = self.catalog.with_columns(self.catalog.entry(name).await?).await?;
        if entry.is_delta() {
            let stored = DeltaDefinition::of(&self.catalog.open_delta(&entry.location, &Options::default()).await?)?;
            entry.definition.fields = stored.fields()?;
            entry.definition.partition_columns = stored.partition_columns().to_vec();
            entry.definition.comment = stored.comment().map(str::to_owned);
            entry.definition.properties = stored.properties().clone();
        }
        Ok(entry)
    }

    pub(super) async fn show_columns(&self, name: &TableName) -> Result<Outcome> {
        let fields = match self.unregistered_fields(name).await? {
            Some(fields) => fields,
            None => self.described(name).await?.definition.fields,
        };
        Outcome::rows("col_name STRING NOT NULL", fields.iter().map(|field| json!([field.name])))
    }

    pub(super) async fn show_partitions(&self, name: &TableName, spec: &PartitionSpec) -> Result<Outcome> {
        let entry = self.partitioned(self.catalog.entry(name).await?, "SHOW PARTITIONS").await?;
        let selection = self.select(spec, entry.definition.partition_fields())?;
        let partitions =
            self.known_partitions(&entry).await?.into_iter().filter(|(values, _)| selection.matches(values));
        let paths = partitions.map(|(_, partition)| entry.partition_path(&partition.values)).sorted().dedup();
        Outcome::rows("partition STRING NOT NULL", paths.map(|path| json!([path])))
    }

    pub(super) async fn show_properties(&self, name: &TableName, key: Option<String>) -> Result<Outcome> {
        let entry = self.described(name).await?;
        let properties = &entry.definition.properties;
        let rows = match key {
            None => properties.iter().map(|(key, value)| json!([key, redacted(key, value)])).collect(),
            Some(key) => {
                let missing = format!("Table {} does not have property: {key}", entry.name.qualifier().join("."));
                vec![json!([key, properties.get(&key).map_or(missing, |value| redacted(&key, value))])]
            }
        };
        Outcome::rows("key STRING NOT NULL, value STRING NOT NULL", rows)
    }

    pub(super) async fn describe_query(&self, query: &Relation) -> Result<Outcome> {
        Outcome::rows(DESCRIPTION, self.resolve(query).await?.fields.iter().map(describe))
    }

    pub(super) async fn describe_table(&self, name: &TableName, extended: bool) -> Result<Outcome> {
        if let Some(fields) = self.unregistered_fields(name).await? {
            return Outcome::rows(DESCRIPTION, fields.iter().map(describe));
        }
        let entry = self.described(name).await?;
        let definition = &entry.definition;
        let mut rows: Vec<Value> = definition.fields.iter().map(describe).collect();
        if !definition.partition_columns.is_empty() {
            rows.extend([json!(["# Partition Information", "", ""]), json!(["# col_name", "data_type", "comment"])]);
            for name in &definition.partition_columns {
                let position =
                    self.position(&definition.fields, name).ok_or_else(|| Error::internal("no partition column"))?;
                rows.push(describe(&definition.fields[position]));
            }
        }
        if extended {
            rows.extend([json!(["", "", ""]), json!(["# Detailed Table Information", "", ""])]);
            rows.extend(details(&entry).into_iter().filter_map(|(name, value)| Some(json!([name, value?, ""]))));
        }
        Outcome::rows(DESCRIPTION, rows)
    }

    pub(super) async fn describe_database(&self, name: &str) -> Result<Outcome> {
        let database = self.catalog.database(name).await?;
        let rows = [
            json!(["Catalog Name", CATALOG]),
            json!(["Namespace Name", database.name]),
            json!(["Comment", database.comment.unwrap_or_default()]),
            json!(["Location", database.location.qualified()]),
        ];
        Outcome::rows("info_name STRING NOT NULL, info_value STRING", rows)
    }
}

fn details(entry: &Entry) -> Vec<(&'static str, Option<String>)> {
    let definition = &entry.definition;
    let (kind, provider, text, options) = match &definition.content {
        Content::View(view) => ("VIEW", None, Some(view.text.clone()), None),
        content => {
            let (is_hive, options) = match content {
                Content::Files { format, hive } => (*hive, bracketed(format.options.iter())),
                _ => (false, None),
            };
            let provider = if is_hive { "hive" } else { content.format_name() };
            (if entry.external { "EXTERNAL" } else { "MANAGED" }, Some(provider.to_owned()), None, options)
        }
    };
    vec![
        ("Catalog", Some(CATALOG.to_owned())),
        ("Database", Some(entry.name.database.clone())),
        ("Table", Some(entry.name.table.clone())),
        ("Type", Some(kind.to_owned())),
        ("Provider", provider),
        ("Comment", definition.comment.clone()),
        ("View Text", text),
        (
            "Table Properties",
            bracketed(definition.properties.iter().map(|(name, value)| (name.as_str(), value.as_str()))),
        ),
        ("Location", (!entry.is_view()).then(|| entry.location.qualified())),
        ("Storage Properties", options),
    ]
}
