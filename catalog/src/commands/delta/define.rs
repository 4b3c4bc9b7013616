//! `CREATE TABLE` and `ALTER TABLE`.

use headrace_delta::write::{Change, Definition, Reads, has_log};
use headrace_plan::command::TableChange;
use headrace_plan::relation::Options;
use headrace_plan::shorthand::Steps;
use headrace_plan::{Dialect, Error, Result};
use headrace_resolver::Resolved;

use super::rewrite::is_not_true;
use super::{DeltaWrite, Removal, Run};
use crate::commands::partitions::Replaces;
use crate::entry::{self, Entry};
use crate::runner::Outcome;
use crate::steps::Step;

impl Run<'_> {
    /// `entry` has the statement's columns and properties, which go into the log.
    pub(in crate::commands) async fn create_delta(
        &self,
        entry: &Entry,
        rows: Option<Resolved>,
        may_replace: bool,
        is_new_name: bool,
    ) -> Result<Outcome> {
        let entry::Definition { fields, partition_columns, comment, properties, .. } = &entry.definition;
        let base = match has_log(&self.catalog.stores, &entry.location).await? {
            true => Some(self.catalog.open_delta(&entry.location, &Options::default()).await?),
            false => None,
        };
        let mut definition = match &base {
            Some(base) if !may_replace => {
                self.check_adoption(entry, &Definition::of(base)?, rows.is_some())?;
                self.register_delta(entry);
                return Ok(Outcome::Done);
            }
            _ if fields.is_empty() => {
                let message =
                    format!("`{}` holds no Delta table, so the new one needs columns or a query.", entry.location);
                return Err(Error::analysis("DELTA_CREATE_EXTERNAL_TABLE_WITHOUT_SCHEMA", message));
            }
            Some(base) => Definition::of(base)?,
            None => {
                self.check_vacant(entry).await?;
                Definition::new(fields, partition_columns)?
            }
        };
        definition.replace_schema(fields, partition_columns)?;
        definition.set_comment(comment.clone());
        definition.clear_properties();
        properties.iter().try_for_each(|(name, value)| definition.set_property(name, value))?;
        let operation = match (may_replace, rows.is_some()) {
            (false, false) => "CREATE TABLE",
            (false, true) => "CREATE TABLE AS SELECT",
            (true, false) => "CREATE OR REPLACE TABLE",
            (true, true) => "CREATE OR REPLACE TABLE AS SELECT",
        };
        let removal = Removal::Partitions(Replaces::EVERYTHING);
        let mut write =
            DeltaWrite::new(&entry.location, base.as_ref(), definition, rows, removal, entry.name.to_string());
        (write.operation, write.is_exclusive) = (operation, base.is_none());
        if is_new_name {
            self.register_delta(entry);
        }
        self.write_delta(write).await
    }

    /// A statement may give a name to a table that exists, if it says nothing else of it.
    fn check_adoption(&self, entry: &Entry, stored: &Definition, has_query: bool) -> Result<()> {
        let entry::Definition { fields, partition_columns, properties, .. } = &entry.definition;
        let (class, difference) = if has_query {
            ("DELTA_CREATE_TABLE_WITH_NON_EMPTY_LOCATION", "rows")
        } else if !fields.is_empty() && *fields != stored.fields()? {
            ("DELTA_CREATE_TABLE_SCHEME_MISMATCH", "columns")
        } else if !fields.is_empty() && partition_columns != stored.partition_columns() {
            ("DELTA_CREATE_TABLE_WITH_DIFFERENT_PARTITIONING", "partition columns")
        } else if !properties.is_empty() && properties != stored.properties() {
            ("DELTA_CREATE_TABLE_WITH_DIFFERENT_PROPERTY", "properties")
        } else {
            return Ok(());
        };
        Err(Error::analysis(
            class,
            format!("`{}` already holds a Delta table, with other {difference}.", entry.location),
        ))
    }

    /// Gives a Delta table its name, unless it goes by its path. Its log holds the rest.
    pub(in crate::commands) fn register_delta(&self, entry: &Entry) {
        if entry.declared {
            let definition = entry::Definition::of(entry::Content::Delta);
            self.afterwards(Step::CreateTable(Entry { definition, ..entry.clone() }));
        }
    }

    pub(in crate::commands) async fn alter_delta(&self, entry: &Entry, change: TableChange) -> Result<()> {
        let table = self.catalog.open_delta(&entry.location, &Options::default()).await?;
        let mut definition = Definition::of(&table)?;
        definition.check_writable()?;
        let operation = match change {
            TableChange::AddColumns(columns) => {
                self.check_added(&definition.fields()?, &columns)?;
                definition.merge_schema(&columns)?;
                "ADD COLUMNS"
            }
            TableChange::SetProperties(properties) => {
                properties.iter().try_for_each(|(name, value)| definition.set_property(name, value))?;
                "SET TBLPROPERTIES"
            }
            TableChange::UnsetProperties(names) => {
                names.iter().for_each(|name| _ = definition.unset_property(name));
                "UNSET TBLPROPERTIES"
            }
            TableChange::AddConstraint { name, condition } => {
                definition.add_constraint(&name, &condition)?;
                let rows = self.read(table.scan(&self.spark)?, Vec::new());
                let violations = rows.filter(is_not_true(headrace_sql::parse_expr(&condition, Dialect::Spark)?));

                if self.collect(&violations.limit(1)).await?.iter().any(|batch| batch.num_rows() > 0) {
                    let message = format!("Rows of {} violate the new CHECK constraint: {condition}.", entry.name);
                    return Err(Error::analysis("DELTA_NEW_CHECK_CONSTRAINT_VIOLATION", message));
                }
                "ADD CONSTRAINT"
            }
            TableChange::DropConstraint { name, if_exists } => {
                if !definition.drop_constraint(&name) && !if_exists {
                    return Err(Error::analysis(
                        "DELTA_CONSTRAINT_DOES_NOT_EXIST",
                        format!("{} has no constraint `{name}`.", entry.name),
                    ));
                }
                "DROP CONSTRAINT"
            }
            TableChange::AddPartitions { .. } | TableChange::DropPartitions { .. } | TableChange::Rename(_) => {
                return Err(Error::internal("the change is not one to a Delta log"));
            }
        };
        let transaction = self.transaction(&entry.location, Some(&table)).await?;
        let change = Change::new(operation, Reads::Version);
        self.commit_delta(transaction, &definition, Ok(Some(change)), Outcome::Done).await.map(drop)
    }
}
