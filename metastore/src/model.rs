//! Definitions, as the catalog sees them.

use std::collections::BTreeMap;

use headrace_plan::{Dialect, Field};
use headrace_storage::{FileFormat, Location};

#[derive(Debug, Clone)]
pub struct Database {
    pub name: String,
    pub location: Location,
    pub comment: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Table {
    pub database: String,
    pub name: String,
    /// A view has none.
    pub location: Option<Location>,
    pub external: bool,
    pub content: Content,
    /// Partition columns come last. Empty where the files or a Delta log are to be asked.
    pub fields: Vec<Field>,
    pub partition_columns: Vec<String>,
    /// Whether the metastore lists the partitions. Otherwise they are the table's folders.
    pub registers_partitions: bool,
    /// Its rows are hashed into files, so other engines would misread files that are not.
    pub bucketed: bool,
    pub comment: Option<String>,
    /// The user's own, without those in which Spark and Hive keep the rest of the definition.
    pub properties: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Content {
    /// `hive` tables are made with `STORED AS`, and the others with `USING`.
    Files {
        format: FileFormat,
        hive: bool,
    },
    Delta,
    View(View),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct View {
    pub text: String,
    pub dialect: Dialect,
    /// The current database when the view was made.
    pub database: String,
    /// The query's own names for the view's columns. Empty if Hive made the view.
    pub query_columns: Vec<String>,
}
