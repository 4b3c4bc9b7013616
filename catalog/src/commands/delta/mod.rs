//! Commands on Delta tables.

mod define;
mod maintain;
mod merge;
mod narrow;
mod rewrite;
mod write;

use headrace_delta::DeltaTable;
use headrace_delta::write::{Change, Definition, Transaction};
use headrace_plan::relation::{Options, TableName};
use headrace_plan::{Dialect, Error, Expr, Field, Result};
use headrace_resolver::Resolved;
use headrace_storage::{FileFormat, Format, Location};

pub(super) use self::write::{DeltaWrite, Removal};
use super::Run;
use super::planned::{Planned, Storage};
use crate::journal::Write;

/// A Delta table that a statement names, in its latest version.
struct Target {
    table: DeltaTable,
    definition: Definition,
    /// What the statement's expressions may qualify its columns with.
    qualifier: Vec<String>,
}

impl Run<'_> {
    async fn delta_target(&self, name: &TableName, alias: Option<String>, operation: &str) -> Result<Target> {
        let entry = self.catalog.entry(name).await?;
        if entry.is_view() {
            return Err(entry.not_a_table(operation));
        }
        if !entry.is_delta() {
            let message = format!("{operation} works only on Delta tables, and {} is none.", entry.name);
            return Err(Error::analysis("UNSUPPORTED_FEATURE.TABLE_OPERATION", message));
        }
        let table = self.catalog.open_delta(&entry.location, &Options::default()).await?;
        let qualifier = alias.map_or_else(|| entry.name.qualifier(), |alias| vec![alias]);
        Ok(Target { definition: Definition::of(&table)?, table, qualifier })
    }

    pub(super) fn delta_partition_fields(&self, definition: &Definition) -> Result<Vec<Field>> {
        let fields = definition.fields()?;
        let field = |name: &String| self.position(&fields, name).map(|position| fields[position].clone());
        let found: Option<Vec<Field>> = definition.partition_columns().iter().map(field).collect();
        found.ok_or_else(|| Error::failed("The Delta table is partitioned by a column that it does not have."))
    }

    /// `rows` has the table's columns. They must meet its rules, and the further `checks`.
    async fn plan_delta_write(
        &self,
        rows: &Resolved,
        definition: &Definition,
        options: &Options,
        mut checks: Vec<(Expr, Error)>,
    ) -> Result<Planned> {
        for rule in definition.rules()? {
            checks.push((headrace_sql::parse_expr(&rule.condition, Dialect::Spark)?, rule.failure));
        }
        let storage = Storage {
            format: FileFormat { kind: Format::Parquet, options: options.clone() },
            partition_columns: definition.partition_columns(),
            checks,
            delta_statistics: Some(definition.statistics_columns()),
        };
        self.plan_write(rows, storage).await
    }

    async fn transaction<'t>(&self, location: &Location, base: Option<&'t DeltaTable>) -> Result<Transaction<'t>> {
        let transaction = Transaction::begin(&self.catalog.stores, location, base, self.settings()).await?;
        match self.note(Some(Write::Delta(transaction.write.mark(), None)), None).await {
            Ok(()) => Ok(transaction),
            Err(error) => {
                transaction.abort().await;
                Err(error)
            }
        }
    }
}

/// `change`, unless it would commit nothing.
fn if_any(change: Change) -> Option<Change> {
    (!change.added.is_empty() || !change.removed.is_empty()).then_some(change)
}
