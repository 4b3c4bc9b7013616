//! What a Flow's output or a `DataFrameWriter` does: a result goes to a path or a table, in a mode.

use headrace_delta::write::has_log;
use headrace_plan::command::{SaveMode, Write, WriteTarget};
use headrace_plan::relation::{Options, TableName};
use headrace_plan::{Error, Result};
use headrace_postgres::jdbc;
use headrace_resolver::Resolved;
use headrace_storage::write::{Commit, Existing, Ownership, first_file, is_placeholder, settled};
use headrace_storage::{FileFormat, Format, Location, partition};
use itertools::Itertools;

use super::Run;
use super::columns::declared;
use super::files::TableWrite;
use super::partitions::{Replaces, Selection};
use super::planned::Storage;
use crate::entry::{Content, Definition, Entry, check_new_name};
use crate::runner::Outcome;
use crate::session::partitions_last;

/// Options of a write that say nothing about how its table is read.
const WRITER_ONLY: [&str; 4] = ["partitionOverwriteMode", "maxRecordsPerFile", "mergeSchema", "overwriteSchema"];

pub(super) struct Save {
    pub rows: Resolved,
    pub mode: SaveMode,
    /// Spelt as in `rows`.
    pub partition_by: Vec<String>,
    pub options: Options,
}

impl Save {
    /// What the mode makes of a target that exists, if it forbids the write.
    fn declined(&self, target: impl ToString, failure: Error) -> Option<Result<Outcome>> {
        match self.mode {
            SaveMode::Error => Some(Err(failure)),
            SaveMode::Ignore => Some(Ok(Outcome::Skipped { target: target.to_string() })),
            SaveMode::Overwrite | SaveMode::Append => None,
        }
    }
}

fn path_exists(location: &Location) -> Error {
    let message = format!("The path `{location}` already exists. Use the mode `overwrite` to replace it, or `append`.");
    Error::analysis("PATH_ALREADY_EXISTS", message)
}

fn refuse_delta_options(options: &Options) -> Result<()> {
    match options.get("replaceWhere") {
        Some(_) => Err(Error::unsupported("The option `replaceWhere` works only on Delta tables.")),
        None => Ok(()),
    }
}

impl Run<'_> {
    pub(super) async fn save(&self, write: Write) -> Result<Outcome> {
        let Write { query, target, format, mode, partition_by, options } = write;
        let rows = self.resolve(&query).await?;
        self.check_distinct(&rows.fields)?;
        let save = Save { partition_by: self.partitioning(&rows.fields, &partition_by)?, rows, mode, options };
        match target {
            WriteTarget::Path(_) if format.as_deref().is_some_and(jdbc::is_format) => {
                self.save_jdbc(&save.rows, &save.options, save.mode).await
            }
            WriteTarget::Table(_) if format.as_deref().is_some_and(jdbc::is_format) => Err(Error::unsupported(
                "The format `jdbc` has no `saveAsTable`. Use `save`, with the option `dbtable`.",
            )),
            WriteTarget::Path(path) => self.save_path(&path, format.as_deref().unwrap_or("parquet"), save).await,
            WriteTarget::Table(name) => match self.catalog.as_path(&name).await? {
                // Otherwise it is a table in a new database that has a format's name.
                Some((format, path)) if check_new_name(path).is_err() => self.save_path(path, format, save).await,
                _ => self.save_table(&name, format.as_deref(), save).await,
            },
        }
    }

    async fn save_path(&self, path: &str, format: &str, save: Save) -> Result<Outcome> {
        let location = self.catalog.locate(path)?;
        let stores = &self.catalog.stores;
        let is_delta = has_log(stores, &location).await?;
        let first = match stores.file(&location).await? {
            Some(file) => Some(file.location),
            None => settled(stores, &location, || first_file(stores, &location)).await?,
        };
        if (is_delta || first.is_some())
            && let Some(outcome) = save.declined(&location, path_exists(&location))
        {
            return outcome;
        }
        match Content::named(format, save.options.clone())? {
            Content::Files { format, .. } => self.save_folder(&location, first, format, save).await,
            _ => {
                let entry = self.catalog.delta_at(path)?;
                self.save_delta(&entry, is_delta, save, location.to_string()).await
            }
        }
    }

    /// `first` is a file that the folder has.
    async fn save_folder(
        &self,
        folder: &Location,
        first: Option<Location>,
        format: FileFormat,
        save: Save,
    ) -> Result<Outcome> {
        refuse_delta_options(&save.options)?;
        let ownership = Ownership { format: format.kind, declared: false };
        let is_dynamic = save.mode == SaveMode::Overwrite
            && !save.partition_by.is_empty()
            && self.overwrites_dynamically(&save.options)?;
        let existing = match save.mode {
            SaveMode::Error | SaveMode::Ignore => Existing::Refuse(path_exists(folder)),
            SaveMode::Overwrite if !is_dynamic => Existing::Replace(ownership),
            SaveMode::Overwrite | SaveMode::Append => Existing::Keep,
        };
        let adds_to_files = matches!(existing, Existing::Keep) && first.is_some();
        if let Some(file) = first.filter(|file| adds_to_files && !is_placeholder(file.name()) && file != folder) {
            self.check_same_layout(folder, &file, format.kind, &save.partition_by)?;
        }
        let planned = self.plan_write(&save.rows, Storage::plain(format, &save.partition_by)).await?;
        if self.is_dry {
            return Ok(self.explain_write(&planned, folder));
        }
        let write = self.begin(folder, &existing).await?;
        let prepared = self.stage(&write, &planned, !adds_to_files).await.map(|files| {
            let folders = files
                .iter()
                .map(|file| file.folder().to_owned())
                .filter(|folder| !folder.is_empty())
                .unique()
                .collect();
            Commit::new(files, if is_dynamic { Existing::ReplaceIn(ownership, folders) } else { existing })
        });
        self.conclude(write, prepared, folder).await
    }

    /// Files of two formats or partitionings in one folder could not be read back.
    fn check_same_layout(
        &self,
        folder: &Location,
        file: &Location,
        format: Format,
        partition_by: &[String],
    ) -> Result<()> {
        let stored = file
            .parent()
            .and_then(|parent| Some(partition::parse_path(parent.relative_to(folder)?)))
            .unwrap_or_default();
        self.check_same_partitioning(
            folder,
            &stored.into_iter().map(|(column, _)| column).collect_vec(),
            partition_by,
        )?;
        let extensions = || file.name().split('.').skip(1);
        match extensions().filter_map(|extension| Format::named(extension).ok()).last() {
            Some(other) if other != format => {
                Err(Error::invalid(format!("`{folder}` holds {other} files, so {format} files cannot be added to it.")))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_same_partitioning(
        &self,
        target: &dyn std::fmt::Display,
        stored: &[String],
        given: &[String],
    ) -> Result<()> {
        if stored.len() == given.len()
            && stored.iter().zip(given).all(|(stored, given)| self.spark.same_name(stored, given))
        {
            return Ok(());
        }
        let (stored, given) = (stored.join(", "), given.join(", "));
        Err(Error::invalid(format!("{target} is partitioned by [{stored}], so rows cannot be added by [{given}].")))
    }

    async fn save_table(&self, name: &TableName, format: Option<&str>, mut save: Save) -> Result<Outcome> {
        let (registry, name) = (self.catalog.registry()?, self.catalog.qualify(name)?);
        let path = save.options.take("path").map(|path| self.catalog.locate(&path)).transpose()?;
        let mut stored_options = save.options.clone();
        WRITER_ONLY.iter().for_each(|option| drop(stored_options.take(option)));
        let content = format.map(|format| Content::named(format, stored_options.clone())).transpose()?;
        let Some(old) = registry.table(&name).await? else {
            check_new_name(&name.table)?;
            let database = match registry.database_for_output(&name.database).await? {
                Some(database) => database,
                None => self.catalog.database(&name.database).await?,
            };
            let content = content.map_or_else(|| Content::named("parquet", stored_options), Ok)?;
            let (external, location) = (path.is_some(), path.map_or_else(|| database.location.join(&name.table), Ok)?);
            return self
                .save_whole(
                    Entry { name, location, external, declared: true, definition: Definition::of(content) },
                    None,
                    save,
                )
                .await;
        };
        if let Some(outcome) = save.declined(&name, name.already_exists()) {
            return outcome;
        }
        if old.is_view() {
            return Err(old.not_a_table("Writing rows"));
        }
        if old.is_jdbc() {
            return Err(Error::unsupported(format!(
                "{name} is a `jdbc` table, which `saveAsTable` and a Flow's `hive_table` do not write. \
                 Use INSERT or `insertInto` to change its rows, or drop it first."
            )));
        }
        if let Some(path) = path.filter(|path| *path != old.location) {
            return Err(Error::invalid(format!(
                "The table {name} is in `{}`, not in `{path}`. Drop it first.",
                old.location
            )));
        }
        let content = content.unwrap_or_else(|| old.definition.content.clone());
        let keeps_format = content.format_name() == old.definition.content.format_name();
        if !keeps_format && (save.mode == SaveMode::Append || old.is_delta() || matches!(content, Content::Delta)) {
            let (stored, given) = (old.definition.content.format_name(), content.format_name());
            return Err(Error::invalid(format!(
                "The table {name} is stored as {stored}, not as {given}. Drop it first."
            )));
        }
        if old.is_delta() {
            return self.save_delta(&old, true, save, name.to_string()).await;
        }
        refuse_delta_options(&save.options)?;
        let old = self.catalog.with_columns(old).await?;
        let is_dynamic = keeps_format
            && !old.definition.partition_columns.is_empty()
            && self.overwrites_dynamically(&save.options)?;
        match save.mode {
            SaveMode::Overwrite if !is_dynamic => {
                let definition = Definition { content, ..old.definition.clone() };
                self.save_whole(Entry { declared: true, definition, ..old.clone() }, Some(&old), save).await
            }
            SaveMode::Overwrite => self.save_into(old, Replaces::WrittenPartitions, save).await,
            _ => self.save_into(old, Replaces::Nothing, save).await,
        }
    }

    /// Makes `entry` a table of just these rows and columns.
    async fn save_whole(&self, mut entry: Entry, old: Option<&Entry>, save: Save) -> Result<Outcome> {
        if entry.is_delta() {
            let exists = has_log(&self.catalog.stores, &entry.location).await?;
            if exists && let Some(outcome) = save.declined(&entry.location, path_exists(&entry.location)) {
                return outcome;
            }
            self.register_delta(&entry);
            return self.save_delta(&entry, exists, save, entry.name.to_string()).await;
        }
        refuse_delta_options(&save.options)?;
        entry.definition.fields = partitions_last(declared(&save.rows.fields), &save.partition_by);
        entry.definition.partition_columns = save.partition_by;
        self.write_whole(&entry, old, &save.rows, &save.options).await
    }

    async fn save_into(&self, mut entry: Entry, replaces: Replaces, save: Save) -> Result<Outcome> {
        if !save.partition_by.is_empty() {
            self.check_same_partitioning(&entry.name, &entry.definition.partition_columns, &save.partition_by)?;
        }
        if let Some(missing) =
            entry.definition.fields.iter().find(|field| self.position(&save.rows.fields, &field.name).is_none())
        {
            let message = format!("The result has no column `{}` for the table {}.", missing.name, entry.name);
            return Err(Error::analysis("INCOMPATIBLE_DATA_FOR_TABLE.CANNOT_FIND_DATA", message)
                .suggesting(&missing.name, save.rows.fields.iter().map(|field| &field.name)));
        }
        self.loosen_inferred_partitions(&mut entry, &save.rows);
        let rows = self.fit_by_name(&save.rows, &entry.definition.fields).await?;
        self.write_table(TableWrite {
            entry: &entry,
            rows: &rows,
            options: &save.options,
            replaces,
            fixed: Selection::default(),
        })
        .await
    }

    /// The type of a partition column that nobody declared is only a guess from folder names, so text may go there.
    pub(super) fn loosen_inferred_partitions(&self, entry: &mut Entry, rows: &Resolved) {
        let Definition { fields, partition_columns, .. } = &mut entry.definition;
        for field in fields.iter_mut().filter(|field| !entry.declared && partition_columns.contains(&field.name)) {
            let given = self.position(&rows.fields, &field.name).map(|position| &rows.fields[position].data_type);
            if given == Some(&headrace_plan::DataType::String) {
                field.data_type = headrace_plan::DataType::String;
            }
        }
    }
}
