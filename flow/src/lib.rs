//! Seeknal Flows to the unresolved plan.

use async_trait::async_trait;
use headrace_plan::job::RunArguments;
use headrace_plan::relation::TableName;
use headrace_plan::{Error, Field, Relation, Result, Settings, Statement};

/// What a few stages must know about their input before they can be planned.
#[async_trait]
pub trait Inspector: Send + Sync {
    /// The columns that `relation` gives.
    async fn columns(&self, relation: &Relation) -> Result<Vec<Field>>;

    /// The partition columns of a catalog table, outermost first.
    async fn partition_columns(&self, table: &TableName) -> Result<Vec<String>>;
}

/// A translated Flow.
#[derive(Debug, Clone, PartialEq)]
pub struct Flow {
    pub name: String,
    /// A write, or a query if the Flow's output is a data frame (`submit` prints its first 20 rows).
    pub statement: Statement,
}

/// Translates the YAML `text`. With `output`, the result goes to that Parquet folder (mode `error`), in place of
/// the Flow's own output.
pub async fn translate(
    _text: &str,
    _arguments: &RunArguments,
    _output: Option<&str>,
    _settings: &Settings,
    _inspector: &dyn Inspector,
) -> Result<Flow> {
    Err(Error::unsupported("Flows are not translated yet."))
}

/// The `name` of the Flow in `text`.
pub fn name_of(_text: &str) -> Result<String> {
    Err(Error::unsupported("Flows are not translated yet."))
}
