//! Naming partitions by their values, however those are spelt.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use datafusion::common::ScalarValue;
use headrace_functions::Typed;
use headrace_functions::cast::{CastMode, cast_array};
use headrace_functions::errors::OrError;
use headrace_functions::time::zone::Zone;
use headrace_functions::types::{sql_name, value_type};
use headrace_plan::command::PartitionSpec;
use headrace_plan::relation::Options;
use headrace_plan::settings::PARTITION_OVERWRITE_MODE;
use headrace_plan::{DataType, Error, Field, Result};
use headrace_storage::partition::DEFAULT_PARTITION;
use headrace_storage::write::partition_text;
use headrace_storage::{Partition, PartitionValues};

use super::Run;
use crate::entry::Entry;
use crate::registry::all_partitions;

/// Some partition columns, by position, each with a value in the spelling that a write gives it.
#[derive(Debug, Clone, Default)]
pub(super) struct Selection(pub Vec<(usize, Option<String>)>);

impl Selection {
    pub fn matches(&self, values: &[Option<String>]) -> bool {
        self.0.iter().all(|(position, value)| values.get(*position) == Some(value))
    }

    /// The one partition that is selected, if all `columns` have a value.
    pub fn whole(&self, columns: usize) -> Option<PartitionValues> {
        (columns > 0 && self.0.len() == columns).then(|| self.0.iter().map(|(_, value)| value.clone()).collect())
    }
}

/// Which of a table's rows a write replaces.
#[derive(Debug, Clone)]
pub(super) enum Replaces {
    Nothing,
    /// With no columns, the whole table.
    Selected(Selection),
    /// The partitions that get new rows.
    WrittenPartitions,
}

impl Replaces {
    pub const EVERYTHING: Self = Self::Selected(Selection(Vec::new()));
}

impl Run<'_> {
    /// Whether an overwrite replaces only the partitions that get new rows.
    pub(super) fn overwrites_dynamically(&self, options: &Options) -> Result<bool> {
        match options.get("partitionOverwriteMode").map(str::to_lowercase).as_deref() {
            None => Ok(self.settings().is(&PARTITION_OVERWRITE_MODE, "dynamic")),
            Some("dynamic") => Ok(true),
            Some("static") => Ok(false),
            Some(other) => {
                Err(Error::invalid(format!("`partitionOverwriteMode` is `static` or `dynamic`, not `{other}`.")))
            }
        }
    }

    /// A partition value's text as a value of its column.
    pub(super) fn partition_value(&self, text: Option<&str>, field: &Field) -> Result<Typed> {
        let data_type = value_type(&field.data_type);
        let text: ArrayRef = Arc::new(StringViewArray::from(vec![text.filter(|text| *text != DEFAULT_PARTITION)]));
        let value =
            cast_array(&text, &DataType::String, &data_type, CastMode::Ansi, Zone::parse(&self.spark.time_zone)?)?;
        Ok(Typed::scalar(ScalarValue::try_from_array(&value, 0).or_error()?, data_type))
    }

    fn respell(&self, text: Option<&str>, field: &Field) -> Result<Option<String>> {
        let value = self.store(self.partition_value(text, field)?, field)?;
        let constant = value.constant()?.ok_or_else(|| Error::internal("a partition value is not constant"))?;
        partition_text(constant, &value.data_type, false, Zone::parse(&self.spark.time_zone)?)
    }

    /// `values` as a write would spell them: `month=01` of an integer column is `1`.
    pub(super) fn respell_all(&self, values: &[Option<String>], fields: &[Field]) -> PartitionValues {
        let respell = |(text, field): (&Option<String>, &Field)| {
            self.respell(text.as_deref(), field).unwrap_or_else(|_| text.clone())
        };
        values.iter().zip(fields).map(respell).collect()
    }

    /// The columns of `spec` that have values. `fields` are the partition columns.
    pub(super) fn select(&self, spec: &PartitionSpec, fields: &[Field]) -> Result<Selection> {
        self.check_distinct_names(spec.iter().map(|(name, _)| name))
            .map_err(|error| error.with_class("DUPLICATE_KEY"))?;
        let mut selected = Vec::new();
        for (name, value) in spec {
            let Some(position) = self.position(fields, name) else {
                let error = Error::analysis(
                    "PARTITIONS_NOT_FOUND",
                    format!("`{name}` is not a partition column of the table."),
                );
                return Err(error.suggesting(name, fields.iter().map(|field| &field.name)));
            };
            if let Some(value) = value {
                let in_column = |error: Error| {
                    error.at(format!("the partition column `{name}` {}", sql_name(&fields[position].data_type)))
                };
                selected.push((position, self.respell(Some(value), &fields[position]).map_err(in_column)?));
            }
        }
        selected.sort_unstable();
        Ok(Selection(selected))
    }

    /// A table's partitions, each with its values as a write would spell them.
    pub(super) async fn known_partitions(&self, entry: &Entry) -> Result<Vec<(PartitionValues, Partition)>> {
        Ok(self.respelt(entry, all_partitions(self.catalog.registry()?.as_ref(), &self.catalog.stores, entry).await?))
    }

    pub(super) fn respelt(&self, entry: &Entry, partitions: Vec<Partition>) -> Vec<(PartitionValues, Partition)> {
        let fields = entry.definition.partition_fields();
        partitions.into_iter().map(|partition| (self.respell_all(&partition.values, fields), partition)).collect()
    }

    /// A table of files that has partitions, which `operation` needs.
    pub(super) async fn partitioned(&self, entry: Entry, operation: &str) -> Result<Entry> {
        entry.file_format(operation)?;
        let entry = self.catalog.with_columns(entry).await?;
        if entry.definition.partition_columns.is_empty() {
            let message = format!("{operation} needs partitions, and the table {} has none.", entry.name);
            return Err(Error::analysis("INVALID_PARTITION_OPERATION.PARTITION_SCHEMA_IS_EMPTY", message));
        }
        Ok(entry)
    }
}

pub(super) fn partitions_not_found(entry: &Entry, spec: &PartitionSpec) -> Error {
    let values = spec.iter().map(|(name, value)| format!("{name} = {}", value.as_deref().unwrap_or("?")));
    let message = format!("The table {} has no partition ({}).", entry.name, itertools::join(values, ", "));
    Error::analysis("PARTITIONS_NOT_FOUND", message)
}
