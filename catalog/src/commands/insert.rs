//! `INSERT INTO` and `INSERT OVERWRITE`.

use headrace_delta::write::Definition;
use headrace_functions::Typed;
use headrace_functions::types::value_type;
use headrace_plan::command::Insert;
use headrace_plan::relation::Options;
use headrace_plan::{Error, Field, Result};
use headrace_resolver::Resolved;
use itertools::Itertools;

use super::Run;
use super::columns::{project, unknown_column, values};
use super::delta::{DeltaWrite, Removal};
use super::files::TableWrite;
use super::partitions::{Replaces, Selection};
use crate::entry::Content;
use crate::runner::Outcome;

impl Run<'_> {
    pub(super) async fn insert(&self, insert: Insert) -> Result<Outcome> {
        if let Some(options) = self.jdbc_view(&insert) {
            return self.insert_jdbc(&insert, &options).await;
        }
        let entry = self.catalog.entry(&insert.table).await?;
        let rows = self.resolve(&insert.query).await?;
        let (options, is_hive) = match &entry.definition.content {
            Content::View(_) => return Err(entry.not_a_table("INSERT")),
            Content::Files { format, hive } => (format.options.clone(), *hive),
            Content::Jdbc { options } => return self.insert_jdbc(&insert, options).await,
            Content::Delta => (Options::default(), false),
        };
        let is_dynamic = is_hive || self.overwrites_dynamically(&options)?;
        let replaces = |fixed: &Selection, partition_count: usize| match insert.overwrite {
            false => Replaces::Nothing,
            true if is_dynamic && fixed.0.len() < partition_count => Replaces::WrittenPartitions,
            true => Replaces::Selected(fixed.clone()),
        };
        if entry.is_delta() {
            let table = self.catalog.open_delta(&entry.location, &options).await?;
            let mut definition = Definition::of(&table)?;
            let partition_fields = self.delta_partition_fields(&definition)?;
            let fixed = self.select(&insert.partition, &partition_fields)?;
            let rows = self.name_columns(rows, &insert, &definition.fields()?, &fixed, &partition_fields)?;
            if insert.by_name && self.merges_schema(&options)? {
                definition.merge_schema(&super::columns::declared(&rows.fields))?;
            }
            let rows = self.fit_inserted(&rows, &insert, &definition.fields()?).await?;
            let removal = match &insert.replace_where {
                Some(condition) => Removal::Where(condition.clone()),
                None => Removal::Partitions(replaces(&fixed, partition_fields.len())),
            };
            let target = entry.name.to_string();
            return self
                .write_delta(DeltaWrite::new(&entry.location, Some(&table), definition, Some(rows), removal, target))
                .await;
        }
        if insert.replace_where.is_some() {
            return Err(Error::unsupported(format!(
                "REPLACE WHERE works only on Delta tables, and {} is none.",
                entry.name
            )));
        }
        let mut entry = self.catalog.with_columns(entry).await?;
        let partition_fields = entry.definition.partition_fields().to_vec();
        let fixed = self.select(&insert.partition, &partition_fields)?;
        let rows = self.name_columns(rows, &insert, &entry.definition.fields, &fixed, &partition_fields)?;
        self.loosen_inferred_partitions(&mut entry, &rows);
        let rows = self.fit_inserted(&rows, &insert, &entry.definition.fields).await?;
        let replaces = replaces(&fixed, partition_fields.len());
        self.write_table(TableWrite { entry: &entry, rows: &rows, options: &options, replaces, fixed }).await
    }

    /// Gives each of the query's columns the name of the one that it goes to, and adds the static partition values.
    pub(super) fn name_columns(
        &self,
        rows: Resolved,
        insert: &Insert,
        table: &[Field],
        fixed: &Selection,
        partition_fields: &[Field],
    ) -> Result<Resolved> {
        let is_fixed = |name: &str| {
            fixed.0.iter().any(|(position, _)| self.spark.same_name(&partition_fields[*position].name, name))
        };
        let names: Vec<String> = if insert.by_name {
            rows.fields.iter().map(|field| field.name.clone()).collect()
        } else if insert.columns.is_empty() {
            table.iter().map(|field| field.name.clone()).filter(|name| !is_fixed(name)).collect()
        } else if let Some(unknown) = insert.columns.iter().find(|name| self.position(table, name).is_none()) {
            return Err(unknown_column(unknown, table));
        } else {
            insert.columns.clone()
        };
        self.check_distinct_names(&names)?;
        if let Some(name) = names.iter().find(|name| is_fixed(name)) {
            let message =
                format!("The column `{name}` has its value in PARTITION (...), so the query cannot give it too.");
            return Err(Error::analysis("STATIC_PARTITION_COLUMN_IN_INSERT_COLUMN_LIST", message));
        }
        if names.len() != rows.fields.len() {
            let class = match rows.fields.len() > names.len() {
                _ if !fixed.0.is_empty() && insert.columns.is_empty() => "INSERT_PARTITION_COLUMN_ARITY_MISMATCH",
                true => "INSERT_COLUMN_ARITY_MISMATCH.TOO_MANY_DATA_COLUMNS",
                false => "INSERT_COLUMN_ARITY_MISMATCH.NOT_ENOUGH_DATA_COLUMNS",
            };
            let (table, wanted, given) = (&insert.table, names.iter().join("`, `"), rows.fields.len());
            let message = format!("{table} takes {} columns (`{wanted}`), and the query gives {given}.", names.len());
            return Err(Error::analysis(class, message));
        }
        let mut columns: Vec<(String, Typed)> = names.into_iter().zip(values(&rows)).collect();
        for (position, text) in &fixed.0 {
            let field = &partition_fields[*position];
            columns.push((field.name.clone(), self.partition_value(text.as_deref(), field)?));
        }
        project(&rows, columns)
    }

    /// Unless the statement says `BY NAME`, the fields of structs are matched by position.
    pub(super) async fn fit_inserted(&self, rows: &Resolved, insert: &Insert, table: &[Field]) -> Result<Resolved> {
        if insert.by_name {
            return self.fit_by_name(rows, table).await;
        }
        let given = values(rows);
        let column = |field: &Field| {
            let value = match self.position(&rows.fields, &field.name) {
                Some(position) => self.store(given[position].clone(), field)?,
                None => Typed::null(value_type(&field.data_type)),
            };
            Ok((field.name.clone(), value))
        };
        project(rows, table.iter().map(column).collect::<Result<_>>()?)
    }
}
