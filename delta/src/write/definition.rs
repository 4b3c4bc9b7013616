//! A table's schema, properties and protocol.

use std::collections::BTreeMap;

use headrace_functions::types::contains;
use headrace_plan::{DataType, Error, Field, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::protocol::{CHECK_CONSTRAINTS, Protocol, TIMESTAMP_NTZ, unsupported_feature};
use super::{schema, unreadable_log};
use crate::DeltaTable;

const CONSTRAINT_PREFIX: &str = "delta.constraints.";
/// The `delta.` properties that may be given any value. Others may only be switched off.
const SETTABLE: [&str; 11] = [
    "delta.appendOnly",
    "delta.autoOptimize.autoCompact",
    "delta.autoOptimize.optimizeWrite",
    "delta.checkpointInterval",
    "delta.dataSkippingNumIndexedCols",
    "delta.deletedFileRetentionDuration",
    "delta.enableExpiredLogCleanup",
    "delta.isolationLevel",
    "delta.logRetentionDuration",
    "delta.setTransactionRetentionDuration",
    "delta.targetFileSize",
];

#[derive(Debug, Clone, PartialEq)]
pub struct Definition {
    pub(super) metadata: Metadata,
    pub(super) protocol: Protocol,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Metadata {
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    format: Value,
    schema_string: String,
    partition_columns: Vec<String>,
    configuration: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    created_time: Option<i64>,
}

/// A condition that every row must make true.
#[derive(Debug, Clone)]
pub struct Rule {
    /// Spark SQL over the table's columns.
    pub condition: String,
    pub failure: Error,
}

impl Metadata {
    /// Whether files that suit one suit the other.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let schema = |metadata: &Self| serde_json::from_str::<Value>(&metadata.schema_string).ok();
        schema(self) == schema(other)
            && (&self.partition_columns, &self.configuration) == (&other.partition_columns, &other.configuration)
    }
}

impl Definition {
    /// A new table's.
    pub fn new(fields: &[Field], partition_columns: &[String]) -> Result<Self> {
        let metadata = Metadata {
            id: Uuid::new_v4().to_string(),
            name: None,
            description: None,
            format: json!({"provider": "parquet", "options": {}}),
            schema_string: String::new(),
            partition_columns: Vec::new(),
            configuration: BTreeMap::new(),
            created_time: Some(chrono::Utc::now().timestamp_millis()),
        };
        let mut definition = Self { metadata, protocol: Protocol::default() };
        definition.replace_schema(fields, partition_columns)?;
        Ok(definition)
    }

    pub fn of(table: &DeltaTable) -> Result<Self> {
        let snapshot = &table.snapshot;
        Ok(Self {
            metadata: serde_json::from_value(json!(snapshot.metadata())).map_err(unreadable_log)?,
            protocol: serde_json::from_value(json!(snapshot.protocol())).map_err(unreadable_log)?,
        })
    }

    /// Refuses a table that demands of its writers what Headrace does not do.
    pub fn check_writable(&self) -> Result<()> {
        self.protocol.check()?;
        if self.property("delta.columnMapping.mode").is_some_and(|mode| !mode.eq_ignore_ascii_case("none")) {
            return Err(unsupported_feature("columnMapping"));
        }
        let schema = self.schema()?;
        for (key, feature) in
            [("delta.generationExpression", "generatedColumns"), ("delta.identity.start", "identityColumns")]
        {
            if schema::all_fields(&schema).iter().any(|field| field["metadata"].get(key).is_some()) {
                return Err(unsupported_feature(feature));
            }
        }
        Ok(())
    }

    /// Refuses to remove rows where that is forbidden. Rewriting part of a file needs change files,
    /// if the table has a change feed.
    pub fn check_removal(&self, rewrites_files: bool) -> Result<()> {
        if self.is_on("delta.appendOnly") {
            let message = "The table has `delta.appendOnly`, so its rows cannot be changed or removed.";
            return Err(Error::analysis("DELTA_CANNOT_MODIFY_APPEND_ONLY", message));
        }
        if rewrites_files && self.is_on("delta.enableChangeDataFeed") {
            return Err(unsupported_feature("changeDataFeed"));
        }
        Ok(())
    }

    fn schema(&self) -> Result<Value> {
        serde_json::from_str(&self.metadata.schema_string).map_err(unreadable_log)
    }

    /// The columns, with their declared types and nullability.
    pub fn fields(&self) -> Result<Vec<Field>> {
        schema::to_fields(&self.schema()?)
    }

    pub fn partition_columns(&self) -> &[String] {
        &self.metadata.partition_columns
    }

    pub fn replace_schema(&mut self, fields: &[Field], partition_columns: &[String]) -> Result<()> {
        self.metadata.partition_columns = partition_columns.to_vec();
        self.set_schema(&schema::from_fields(fields)?)
    }

    /// Adds those of `fields`, and of the fields inside them, that the table lacks.
    pub fn merge_schema(&mut self, fields: &[Field]) -> Result<()> {
        let old = self.schema()?;
        let mut merged = old.clone();
        // A column of NULLs has no type to add.
        let typed: Vec<Field> = fields.iter().filter(|field| field.data_type != DataType::Null).cloned().collect();
        schema::merge(&mut merged, &schema::from_fields(&typed)?);
        if merged == old { Ok(()) } else { self.set_schema(&merged) }
    }

    fn set_schema(&mut self, schema: &Value) -> Result<()> {
        self.metadata.schema_string = schema.to_string();
        if self.fields()?.iter().any(|field| contains(&field.data_type, &|inner| *inner == DataType::TimestampNtz)) {
            self.protocol.require(TIMESTAMP_NTZ);
        }
        Ok(())
    }

    pub fn comment(&self) -> Option<&str> {
        self.metadata.description.as_deref()
    }

    pub fn set_comment(&mut self, comment: Option<String>) {
        self.metadata.description = comment;
    }

    pub fn properties(&self) -> &BTreeMap<String, String> {
        &self.metadata.configuration
    }

    pub(super) fn property(&self, name: &str) -> Option<&str> {
        self.metadata.configuration.get(name).map(String::as_str)
    }

    pub(super) fn is_serializable(&self) -> bool {
        self.property("delta.isolationLevel").is_some_and(|level| level.eq_ignore_ascii_case("Serializable"))
    }

    fn is_on(&self, name: &str) -> bool {
        self.property(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn set_property(&mut self, name: &str, value: &str) -> Result<()> {
        let known = SETTABLE.into_iter().find(|known| known.eq_ignore_ascii_case(name));
        let turns_off = name.starts_with("delta.enable") && value.eq_ignore_ascii_case("false");
        if known.is_none() && name.to_lowercase().starts_with("delta.") && !turns_off {
            let message = format!("Headrace cannot give a Delta table the property `{name}`.");
            return Err(Error::unsupported(message).suggesting(name, SETTABLE));
        }
        self.metadata.configuration.insert(known.unwrap_or(name).to_owned(), value.to_owned());
        Ok(())
    }

    pub fn clear_properties(&mut self) {
        self.metadata.configuration.clear();
    }

    /// Returns whether it was set.
    pub fn unset_property(&mut self, name: &str) -> bool {
        self.metadata.configuration.remove(name).is_some()
    }

    pub fn add_constraint(&mut self, name: &str, condition: &str) -> Result<()> {
        let key = format!("{CONSTRAINT_PREFIX}{}", name.to_lowercase());
        if let Some(old) = self.metadata.configuration.insert(key, condition.to_owned()) {
            let message = format!("The table already has the constraint `{name}`: {old}. Drop it first.");
            return Err(Error::analysis("DELTA_CONSTRAINT_ALREADY_EXISTS", message));
        }
        self.protocol.require(CHECK_CONSTRAINTS);
        Ok(())
    }

    /// Returns whether it existed.
    pub fn drop_constraint(&mut self, name: &str) -> bool {
        self.unset_property(&format!("{CONSTRAINT_PREFIX}{}", name.to_lowercase()))
    }

    /// `NOT NULL` columns and `CHECK` constraints.
    pub fn rules(&self) -> Result<Vec<Rule>> {
        let schema = self.schema()?;
        let not_null = schema::not_null_rules(&schema, None, "").into_iter().map(|(path, condition)| {
            let message = format!("The column `{path}` is NOT NULL, and a row has no value for it.");
            Rule { condition, failure: Error::runtime("DELTA_NOT_NULL_CONSTRAINT_VIOLATED", message) }
        });
        let named = self.properties().iter();
        let named =
            named.filter_map(|(key, condition)| Some((key.strip_prefix(CONSTRAINT_PREFIX)?, condition.clone())));
        let invariants = schema::invariants(&schema)?.into_iter().map(|condition| ("invariant", condition));
        let checks = named.chain(invariants).map(|(name, condition)| {
            let message = format!("A row violates the CHECK constraint `{name}`: {condition}.");
            Rule { condition, failure: Error::runtime("DELTA_VIOLATE_CONSTRAINT_WITH_VALUES", message) }
        });
        Ok(not_null.chain(checks).collect())
    }

    /// How many columns of each file get statistics.
    pub fn statistics_columns(&self) -> usize {
        let given = self.property("delta.dataSkippingNumIndexedCols").and_then(|count| count.parse::<i64>().ok());
        usize::try_from(given.unwrap_or(32)).unwrap_or(usize::MAX)
    }
}
