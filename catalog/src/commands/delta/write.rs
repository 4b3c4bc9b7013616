//! Appends and overwrites.

use std::collections::{HashMap, HashSet};

use headrace_delta::DeltaTable;
use headrace_delta::write::{Change, Definition, Reads, has_log};
use headrace_functions::types::{sql_name, value_type};
use headrace_plan::command::SaveMode;
use headrace_plan::relation::Options;
use headrace_plan::settings::DELTA_MERGE_SCHEMA;
use headrace_plan::{DataType, Dialect, Error, Expr, Field, Result};
use headrace_resolver::Resolved;
use headrace_storage::write::WrittenFile;
use headrace_storage::{Location, PartitionValues};

use super::Run;
use super::rewrite::Rewrite;
use crate::commands::columns::declared;
use crate::commands::partitions::Replaces;
use crate::commands::save::Save;
use crate::entry::Entry;
use crate::runner::Outcome;

/// Which rows a write removes.
pub(in crate::commands) enum Removal {
    Partitions(Replaces),
    /// Those that meet a condition, which all new rows must meet too.
    Where(Expr),
}

pub(in crate::commands) struct DeltaWrite<'a> {
    location: &'a Location,
    base: Option<&'a DeltaTable>,
    /// The table's after the write.
    definition: Definition,
    /// With the columns of `definition`.
    rows: Option<Resolved>,
    removal: Removal,
    target: String,
    pub(super) operation: &'static str,
    pub(super) options: Options,
    /// It fails if somebody else makes the table first.
    pub(super) is_exclusive: bool,
}

impl<'a> DeltaWrite<'a> {
    pub fn new(
        location: &'a Location,
        base: Option<&'a DeltaTable>,
        definition: Definition,
        rows: Option<Resolved>,
        removal: Removal,
        target: String,
    ) -> Self {
        Self {
            location,
            base,
            definition,
            rows,
            removal,
            target,
            operation: "WRITE",
            options: Options::default(),
            is_exclusive: false,
        }
    }
}

impl Run<'_> {
    pub(in crate::commands) fn merges_schema(&self, options: &Options) -> Result<bool> {
        Ok(options.flag("mergeSchema")?.unwrap_or(self.settings().flag(&DELTA_MERGE_SCHEMA)))
    }

    pub(in crate::commands) async fn save_delta(
        &self,
        entry: &Entry,
        exists: bool,
        save: Save,
        target: String,
    ) -> Result<Outcome> {
        let Save { rows, mode, partition_by, options } = save;
        if let Some(name) =
            ["txnAppId", "txnVersion", "dataChange"].into_iter().find(|name| options.get(name).is_some())
        {
            return Err(Error::unsupported(format!("Headrace does not support the Delta option `{name}`.")));
        }
        let fields = declared(&rows.fields);
        let is_dynamic = self.overwrites_dynamically(&options)?;
        let removal = match options.get("replaceWhere") {
            _ if mode != SaveMode::Overwrite => Removal::Partitions(Replaces::Nothing),
            Some(_) if is_dynamic && options.get("partitionOverwriteMode").is_some() => {
                let message = "The options `replaceWhere` and a dynamic `partitionOverwriteMode` cannot be combined.";
                return Err(Error::analysis("DELTA_REPLACE_WHERE_WITH_DYNAMIC_PARTITION_OVERWRITE", message));
            }
            Some(text) => Removal::Where(
                headrace_sql::parse_expr(text, Dialect::Spark).map_err(|error| error.at("`replaceWhere`"))?,
            ),
            None if is_dynamic => Removal::Partitions(Replaces::WrittenPartitions),
            None => Removal::Partitions(Replaces::EVERYTHING),
        };
        // Another writer may have made the table just now, which only the modes `error` and `ignore` mind.
        let vacancy = if exists { Ok(()) } else { self.check_vacant(entry).await };
        let is_exclusive = matches!(mode, SaveMode::Error | SaveMode::Ignore);
        let exists = exists || (!is_exclusive && has_log(&self.catalog.stores, &entry.location).await?);
        let base =
            if exists { Some(self.catalog.open_delta(&entry.location, &Options::default()).await?) } else { None };
        let mut definition = match &base {
            Some(base) => Definition::of(base)?,
            None => {
                vacancy?;
                Definition::new(&fields, &partition_by)?
            }
        };
        if mode == SaveMode::Overwrite && options.flag("overwriteSchema")? == Some(true) {
            if !matches!(removal, Removal::Partitions(Replaces::Selected(_))) {
                return Err(Error::invalid("`overwriteSchema` needs an overwrite of the whole table."));
            }
            definition.replace_schema(&fields, &partition_by)?;
        } else if base.is_some() {
            if !partition_by.is_empty() {
                self.check_same_partitioning(&target, definition.partition_columns(), &partition_by)?;
            }
            if self.merges_schema(&options)? {
                definition.merge_schema(&fields)?;
            }
            self.enforce_schema(&fields, &definition.fields()?)?;
        }
        let rows = self.fit_by_name(&rows, &definition.fields()?).await?;
        let write = DeltaWrite::new(&entry.location, base.as_ref(), definition, Some(rows), removal, target);
        self.write_delta(DeltaWrite { options, is_exclusive, ..write }).await
    }

    /// Unlike `INSERT`, a write of a result converts no value but to a wider type of its kind.
    fn enforce_schema(&self, given: &[Field], table: &[Field]) -> Result<()> {
        for Field { name, data_type, .. } in given {
            let Some(position) = self.position(table, name) else {
                let message = format!(
                    "A schema mismatch: the Delta table has no column `{name}`. Set the option `mergeSchema` to add it."
                );
                return Err(Error::analysis("DELTA_METADATA_MISMATCH", message)
                    .suggesting(name, table.iter().map(|field| &field.name)));
            };
            let stored = value_type(&table[position].data_type);
            if !self.widens(data_type, &stored) {
                let (stored, given) = (sql_name(&stored), sql_name(data_type));
                let message = format!(
                    "A schema mismatch: the Delta table has `{name}` as {stored}, and the result as {given}. Cast it."
                );
                return Err(Error::analysis("DELTA_FAILED_TO_MERGE_FIELDS", message));
            }
        }
        Ok(())
    }

    pub(in crate::commands) fn widens(&self, from: &DataType, to: &DataType) -> bool {
        use DataType::{Array, Byte, Decimal, Double, Float, Int, Long, Map, Null, Short, Struct};
        match (from, to) {
            (Null, _) | (Byte, Short | Int | Long) | (Short, Int | Long) | (Int, Long) | (Float, Double) => true,
            (Decimal(from, from_scale), Decimal(to, to_scale)) => {
                from_scale <= to_scale && from - from_scale <= to - to_scale
            }
            (Array(from), Array(to)) => self.widens(from, to),
            (Map(from_key, from), Map(to_key, to)) => self.widens(from_key, to_key) && self.widens(from, to),
            (Struct(from), Struct(to)) => from.iter().all(|from| {
                to.iter()
                    .any(|to| self.spark.same_name(&from.name, &to.name) && self.widens(&from.data_type, &to.data_type))
            }),
            _ => from == to,
        }
    }

    pub(in crate::commands) async fn write_delta(&self, write: DeltaWrite<'_>) -> Result<Outcome> {
        let DeltaWrite { location, base, definition, rows, removal, target, operation, options, is_exclusive } = write;
        let is_append = matches!(removal, Removal::Partitions(Replaces::Nothing));
        if let Some(stored) = base.map(Definition::of).transpose()? {
            stored.check_writable()?;
            if !is_append {
                stored.check_removal(false)?;
            }
        }
        let mut checks = Vec::new();
        if let Removal::Where(condition) = &removal {
            let message = "A written row does not meet the condition of `replaceWhere`.";
            checks.push((condition.clone(), Error::runtime("DELTA_REPLACE_WHERE_MISMATCH", message)));
        }
        let planned = match &rows {
            Some(rows) => Some(self.plan_delta_write(rows, &definition, &options, checks).await?),
            None => None,
        };
        if let Some(planned) = planned.as_ref().filter(|_| self.is_dry) {
            return Ok(self.explain_write(planned, location));
        }

        let transaction = self.transaction(location, base).await?;
        let mut outcome = Outcome::Done;
        let prepared = async {
            let mut change = Change::new(operation, if is_append { Reads::Nothing } else { Reads::Table });
            if let Some(planned) = &planned {
                change.added = self.run_write(planned, transaction.write.destination()).await?;
                outcome = Outcome::written(&target, &change.added);
            }
            match (base, removal) {
                (None, _) | (_, Removal::Partitions(Replaces::Nothing)) => {}
                (Some(base), Removal::Partitions(Replaces::Selected(all))) if all.0.is_empty() => {
                    change.removed = (0..base.files().len()).collect();
                }
                (Some(base), Removal::Partitions(replaces)) => {
                    change.removed = self.files_replaced(base, &definition, &replaces, &change.added)?;
                    change.reads = Reads::Partitions;
                }
                (Some(base), Removal::Where(condition)) => {
                    change.reads = self.reads_of(base, &condition).await?;
                    let rewrite = Rewrite::deleting(base, &definition, &[], Some(condition));
                    self.rewrite(&rewrite, &transaction.write, &mut change).await?;
                }
            }
            if is_exclusive {
                change.reads = Reads::Version;
            }
            let mode = if is_exclusive {
                "ErrorIfExists"
            } else if is_append {
                "Append"
            } else {
                "Overwrite"
            };
            change.parameters.insert("mode", mode.to_owned());
            change.parameters.insert("partitionBy", serde_json::json!(definition.partition_columns()).to_string());
            change.parameters.extend(options.get("replaceWhere").map(|text| ("predicate", text.to_owned())));
            change.user_metadata = options.get("userMetadata").map(str::to_owned);
            Ok(Some(change))
        };
        let prepared = prepared.await;
        self.commit_delta(transaction, &definition, prepared, outcome).await
    }

    /// The partition of each of the table's files, with its values as a write would spell them.
    pub(super) fn file_partitions(&self, table: &DeltaTable, fields: &[Field]) -> Vec<PartitionValues> {
        let mut respelt = HashMap::new();
        let partitions = table.files().iter().map(|file| {
            let mut stored = file.partition_values_map();
            let values =
                fields.iter().map(|field| stored.remove(&field.name).flatten().filter(|text| !text.is_empty()));
            respelt
                .entry(values.collect::<PartitionValues>())
                .or_insert_with_key(|values| self.respell_all(values, fields))
                .clone()
        });
        partitions.collect()
    }

    fn files_replaced(
        &self,
        base: &DeltaTable,
        definition: &Definition,
        replaces: &Replaces,
        added: &[WrittenFile],
    ) -> Result<Vec<usize>> {
        let fields = self.delta_partition_fields(definition)?;
        let written: HashSet<_> = added.iter().map(|file| self.respell_all(&file.partition_values, &fields)).collect();
        let is_replaced = |values: &PartitionValues| match replaces {
            Replaces::Nothing => false,
            Replaces::Selected(selection) => selection.matches(values),
            Replaces::WrittenPartitions => fields.is_empty() || written.contains(values),
        };
        let partitions = self.file_partitions(base, &fields);
        Ok((0..partitions.len()).filter(|file| is_replaced(&partitions[*file])).collect())
    }
}
