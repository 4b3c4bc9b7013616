//! What a registry knows of a database, a table or a view.

use std::collections::BTreeMap;
use std::fmt;

use headrace_plan::relation::TableName;
use headrace_plan::{Dialect, Error, Field, Result};
use headrace_storage::write::Ownership;
use headrace_storage::{FileFormat, Format, Location, partition};
use serde::{Deserialize, Serialize};

/// The only catalog's name.
pub const CATALOG: &str = "spark_catalog";
const MAX_NAME_BYTES: usize = 200;

/// In lower case, as Spark keeps them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Name {
    pub database: String,
    pub table: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Database {
    pub name: String,
    /// Where its managed tables go.
    pub location: Location,
    pub comment: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub name: Name,
    /// Unused for a view.
    pub location: Location,
    /// Dropping it leaves its files.
    pub external: bool,
    /// False for a folder that is taken as a table only because of where it is.
    pub declared: bool,
    #[serde(with = "whole_definition")]
    pub definition: Definition,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub content: Content,
    /// Partition columns come last. Empty where the files or a Delta log are to be asked.
    #[serde(with = "spark_json")]
    pub fields: Vec<Field>,
    pub partition_columns: Vec<String>,
    pub comment: Option<String>,
    pub properties: BTreeMap<String, String>,
    /// A metastore's table whose partitions are its folders, as early versions of Spark made them.
    #[serde(skip)]
    pub unlisted_partitions: bool,
    /// A metastore's table whose rows are hashed into its files.
    #[serde(skip)]
    pub bucketed: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub(crate) enum Content {
    /// `hive` tables are those made with `STORED AS`, which follow Hive's rule for overwrites.
    Files {
        format: FileFormat,
        hive: bool,
    },
    Delta,
    /// A table of PostgreSQL.
    Jdbc {
        options: headrace_plan::relation::Options,
    },
    View(ViewText),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ViewText {
    pub text: String,
    pub dialect: Dialect,
    /// The current database when the view was made.
    pub database: String,
    /// The query's own names for the view's columns, which keep a `*` from growing with its table.
    pub query_columns: Vec<String>,
}

impl Name {
    pub fn qualifier(&self) -> Vec<String> {
        vec![CATALOG.to_owned(), self.database.clone(), self.table.clone()]
    }

    pub fn already_exists(&self) -> Error {
        let message =
            format!("The table or view {self} already exists. Choose another name or mode, or drop it first.");
        Error::analysis("TABLE_OR_VIEW_ALREADY_EXISTS", message)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        TableName(vec![self.database.clone(), self.table.clone()]).fmt(f)
    }
}

/// Refuses what Spark refuses as the name of a new table or database.
pub(crate) fn check_new_name(name: &str) -> Result<()> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Ok(());
    }
    Err(Error::analysis(
        "INVALID_SCHEMA_OR_RELATION_NAME",
        format!(
            "`{name}` cannot name a table or a database. Use up to {MAX_NAME_BYTES} letters, digits and underscores."
        ),
    ))
}

impl Definition {
    pub fn of(content: Content) -> Self {
        Self {
            content,
            fields: Vec::new(),
            partition_columns: Vec::new(),
            comment: None,
            properties: BTreeMap::new(),
            unlisted_partitions: false,
            bucketed: false,
        }
    }

    pub fn partition_fields(&self) -> &[Field] {
        &self.fields[self.fields.len().saturating_sub(self.partition_columns.len())..]
    }
}

impl Content {
    /// What `USING name` or `format(name)` means.
    pub fn named(format: &str, options: headrace_plan::relation::Options) -> Result<Self> {
        if format.eq_ignore_ascii_case("delta") {
            return Ok(Self::Delta);
        }
        if headrace_postgres::jdbc::is_format(format) {
            return Ok(Self::Jdbc { options });
        }
        Ok(Self::Files { format: FileFormat { kind: Format::named(format)?, options }, hive: false })
    }

    pub fn format_name(&self) -> &'static str {
        match self {
            Self::Files { format, .. } => format.kind.name(),
            Self::Delta => "delta",
            Self::Jdbc { .. } => "jdbc",
            Self::View(_) => "view",
        }
    }
}

impl Entry {
    pub fn is_view(&self) -> bool {
        matches!(self.definition.content, Content::View(_))
    }

    pub fn is_delta(&self) -> bool {
        matches!(self.definition.content, Content::Delta)
    }

    pub fn is_jdbc(&self) -> bool {
        matches!(self.definition.content, Content::Jdbc { .. })
    }

    /// For a step that needs only its name and place. A cluster stores steps, and these options hold a password.
    pub fn without_jdbc_options(mut self) -> Self {
        if let Content::Jdbc { options } = &mut self.definition.content {
            *options = headrace_plan::relation::Options::default();
        }
        self
    }

    /// The format of a table of plain files, which `operation` needs.
    pub fn file_format(&self, operation: &str) -> Result<&FileFormat> {
        match &self.definition.content {
            Content::Files { format, .. } => Ok(format),
            Content::View(_) => Err(self.not_a_table(operation)),
            Content::Jdbc { .. } => {
                Err(Error::unsupported(format!("{operation} does not apply to the `jdbc` table {}.", self.name)))
            }
            Content::Delta => Err(Error::analysis(
                "DELTA_OPERATION_NOT_ALLOWED",
                format!("{operation} does not apply to the Delta table {}.", self.name),
            )),
        }
    }

    pub fn not_a_table(&self, operation: &str) -> Error {
        let message = format!("{operation} needs a table, and {} is a view.", self.name);
        Error::analysis("EXPECT_TABLE_NOT_VIEW.NO_ALTERNATIVE", message)
    }

    pub fn ownership(&self) -> Option<Ownership> {
        let Content::Files { format, .. } = &self.definition.content else { return None };
        Some(Ownership { format: format.kind, declared: self.declared })
    }

    /// Such as `day=1/region=north`.
    pub fn partition_path(&self, values: &[Option<String>]) -> String {
        let columns = self.definition.partition_columns.iter().map(String::as_str);
        partition::path(columns.zip(values.iter().map(Option::as_deref)))
    }

    /// The partition of these values, in its usual place.
    pub fn partition(&self, values: Vec<Option<String>>) -> Result<headrace_storage::Partition> {
        let location = self.location.join(&self.partition_path(&values))?;
        Ok(headrace_storage::Partition { values, location, format: None })
    }
}

/// Stores columns in Spark's form, which does not change with our types.
mod spark_json {
    use headrace_plan::Field;
    use headrace_storage::spark_schema;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
    use serde_json::Value;

    pub(super) fn serialize<S: Serializer>(fields: &[Field], serializer: S) -> Result<S::Ok, S::Error> {
        spark_schema::to_json(fields).parse::<Value>().map_err(ser::Error::custom)?.serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Field>, D::Error> {
        spark_schema::parse(&Value::deserialize(deserializer)?.to_string()).map_err(de::Error::custom)
    }
}

/// A definition together with what a warehouse's documents leave out.
mod whole_definition {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Definition;

    pub(super) fn serialize<S: Serializer>(definition: &Definition, serializer: S) -> Result<S::Ok, S::Error> {
        (definition, definition.unlisted_partitions, definition.bucketed).serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Definition, D::Error> {
        let (definition, unlisted_partitions, bucketed) = <(Definition, bool, bool)>::deserialize(deserializer)?;
        Ok(Definition { unlisted_partitions, bucketed, ..definition })
    }
}
