//! `ALTER TABLE` and `MSCK REPAIR TABLE`.

use std::collections::HashSet;

use headrace_plan::command::{PartitionSpec, TableChange};
use headrace_plan::relation::TableName;
use headrace_plan::{Error, Field, Result};
use headrace_storage::write::Encoding;
use headrace_storage::{Partition, PartitionValues};

use super::Run;
use super::partitions::partitions_not_found;
use crate::entry::{Entry, check_new_name};
use crate::registry::discover_partitions;
use crate::runner::Outcome;
use crate::steps::Step;

impl Run<'_> {
    pub(super) async fn alter(&self, name: &TableName, change: TableChange) -> Result<Outcome> {
        let entry = self.catalog.entry(name).await?;
        match change {
            TableChange::Rename(to) => self.rename(&entry, &to).await?,
            TableChange::AddPartitions { partitions, if_not_exists } => {
                self.add_partitions(self.partitioned(entry, "ADD PARTITION").await?, partitions, if_not_exists).await?;
            }
            TableChange::DropPartitions { partitions, if_exists } => {
                self.drop_partitions(self.partitioned(entry, "DROP PARTITION").await?, &partitions, if_exists).await?;
            }
            change if entry.is_delta() => self.alter_delta(&entry, change).await?,
            change => self.redefine(self.catalog.with_columns(entry).await?, change).await?,
        }
        Ok(Outcome::Done)
    }

    async fn redefine(&self, mut entry: Entry, change: TableChange) -> Result<()> {
        match change {
            TableChange::AddColumns(columns) => {
                Encoding::check_types(entry.file_format("ADD COLUMNS")?.kind, &columns)?;
                let end_of_data = entry.definition.fields.len() - entry.definition.partition_columns.len();
                self.check_added(&entry.definition.fields, &columns)?;
                entry.definition.fields.splice(end_of_data..end_of_data, columns);
            }
            TableChange::SetProperties(properties) => entry.definition.properties.extend(properties),
            TableChange::UnsetProperties(names) => entry.definition.properties.retain(|name, _| !names.contains(name)),
            _ => {
                return Err(Error::unsupported(format!(
                    "Only Delta tables have constraints, and {} is none.",
                    entry.name
                )));
            }
        }
        if entry.is_jdbc() {
            // A cluster would store the step, and the table's password with it.
            return self.catalog.registry()?.alter_table(&entry).await;
        }
        self.afterwards(Step::AlterTable(entry));
        Ok(())
    }

    pub(super) fn check_added(&self, fields: &[Field], added: &[Field]) -> Result<()> {
        if let Some(field) = added.iter().find(|field| !field.nullable) {
            return Err(Error::invalid(format!(
                "The new column `{}` cannot be NOT NULL, as old rows have no value.",
                field.name
            )));
        }
        self.check_distinct(&[fields, added].concat())
    }

    async fn rename(&self, entry: &Entry, to: &TableName) -> Result<()> {
        let registry = self.catalog.registry()?;
        let mut name = self.catalog.qualify(to)?;
        if to.0.len() == 1 {
            name.database.clone_from(&entry.name.database);
        }
        check_new_name(&name.table)?;
        if registry.table(&entry.name).await?.is_none() {
            return Err(Error::invalid(format!("{} is in no catalog, so it cannot be renamed.", entry.name)));
        }
        let database = self.catalog.database(&name.database).await?;
        if registry.table(&name).await?.is_some() {
            return Err(name.already_exists());
        }
        self.afterwards(Step::RenameTable { entry: entry.clone().without_jdbc_options(), to: name, database });
        Ok(())
    }

    async fn add_partitions(
        &self,
        entry: Entry,
        specs: Vec<(PartitionSpec, Option<String>)>,
        if_not_exists: bool,
    ) -> Result<()> {
        let columns = &entry.definition.partition_columns;
        let mut known = self.known_values(&entry).await?;
        let mut added = Vec::new();
        for (spec, path) in specs {
            let Some(values) = self.select(&spec, entry.definition.partition_fields())?.whole(columns.len()) else {
                return Err(Error::invalid(format!(
                    "A new partition needs a value for each of: {}.",
                    columns.join(", ")
                )));
            };
            if known.insert(values.clone()) {
                let usual = entry.partition(values)?;
                let location = path.map(|path| self.catalog.locate(&path)).transpose()?;
                added.push(Partition { location: location.unwrap_or(usual.location), ..usual });
            } else if !if_not_exists {
                let message =
                    format!("The table {} already has the partition `{}`.", entry.name, entry.partition_path(&values));
                return Err(Error::analysis("PARTITIONS_ALREADY_EXIST", message));
            }
        }
        self.afterwards(Step::AddPartitions(entry, added));
        Ok(())
    }

    async fn drop_partitions(&self, entry: Entry, specs: &[PartitionSpec], if_exists: bool) -> Result<()> {
        let mut kept = self.known_partitions(&entry).await?;
        let mut dropped = Vec::new();
        for spec in specs {
            let selection = self.select(spec, entry.definition.partition_fields())?;
            if selection.0.len() < spec.len() {
                return Err(Error::invalid("Each column in DROP PARTITION needs a value."));
            }
            let before = dropped.len();
            dropped
                .extend(kept.extract_if(.., |(values, _)| selection.matches(values)).map(|(_, partition)| partition));
            if dropped.len() == before && !if_exists {
                return Err(partitions_not_found(&entry, spec));
            }
        }
        let entry = self.declared(entry).await?;
        self.afterwards(Step::DropPartitions(entry.clone(), dropped.clone()));
        if entry.external { Ok(()) } else { self.clear(&entry, Some(&dropped)).await }
    }

    pub(super) async fn repair(&self, name: &TableName) -> Result<Outcome> {
        let entry = self.partitioned(self.catalog.entry(name).await?, "MSCK REPAIR TABLE").await;
        let entry = entry.map_err(|error| match error.class.as_deref() {
            Some(class) if class.starts_with("INVALID_PARTITION_OPERATION") => {
                error.with_class("NOT_A_PARTITIONED_TABLE")
            }
            _ => error,
        })?;
        let mut known = self.known_values(&entry).await?;
        let mut found = discover_partitions(&self.catalog.stores, &entry).await?;
        found
            .retain(|partition| known.insert(self.respell_all(&partition.values, entry.definition.partition_fields())));
        self.afterwards(Step::AddPartitions(entry, found));
        Ok(Outcome::Done)
    }

    async fn known_values(&self, entry: &Entry) -> Result<HashSet<PartitionValues>> {
        Ok(self.known_partitions(entry).await?.into_iter().map(|(values, _)| values).collect())
    }
}
