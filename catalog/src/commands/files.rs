//! Writing tables and folders of plain files.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use headrace_functions::errors::OrError;
use headrace_plan::relation::Options;
use headrace_plan::{Error, Result};
use headrace_resolver::Resolved;
use headrace_storage::write::{Commit, Existing, FolderWrite, Ownership, WrittenFile, write_placeholder};
use headrace_storage::{FileFormat, Location, Partition, PartitionValues};
use itertools::Itertools;

use super::Run;
use super::columns::{project, values};
use super::partitions::{Replaces, Selection};
use super::planned::{Planned, Storage};
use crate::entry::Entry;
use crate::journal::Write;
use crate::runner::Outcome;
use crate::steps::Step;

/// A write to a table of files. `rows` has the table's columns.
pub(super) struct TableWrite<'a> {
    pub entry: &'a Entry,
    pub rows: &'a Resolved,
    /// The writer's, which win over the table's.
    pub options: &'a Options,
    pub replaces: Replaces,
    /// The partition values that all rows share.
    pub fixed: Selection,
}

impl Run<'_> {
    pub(super) async fn begin(&self, folder: &Location, existing: &Existing) -> Result<FolderWrite> {
        let real = |path: &std::path::Path| path.canonicalize().ok();
        let is_working_dir = folder
            .local_path()
            .and_then(|path| real(&path))
            .is_some_and(|path| Some(path) == real(&self.catalog.working_dir));
        let write =
            FolderWrite::begin(&self.catalog.stores, folder, existing, !is_working_dir, self.settings()).await?;
        match self.note(Some(Write::Folder(write.mark())), None).await {
            Ok(()) => Ok(write),
            Err(error) => {
                write.abort().await;
                Err(error)
            }
        }
    }

    /// Runs the tasks. With `keeps_schema`, an empty result gives one file.
    pub(super) async fn stage(
        &self,
        write: &FolderWrite,
        planned: &Planned,
        keeps_schema: bool,
    ) -> Result<Vec<WrittenFile>> {
        let destination = write.destination()?;
        let files = self.run_write(planned, destination.clone()).await?;
        if !files.is_empty() || !keeps_schema {
            return Ok(files);
        }
        let runtime =
            RuntimeEnvBuilder::new().with_object_store_registry(Arc::clone(&self.catalog.stores) as _).build();
        Ok(vec![write_placeholder(&planned.layout, &destination, &runtime.or_error()?).await?])
    }

    /// Commits what was prepared, or aborts if preparing failed.
    pub(super) async fn conclude(
        &self,
        write: FolderWrite,
        prepared: Result<Commit>,
        target: impl ToString,
    ) -> Result<Outcome> {
        match prepared {
            Ok(commit) => {
                let outcome = Outcome::written(target, &commit.files);
                self.commit_folder(write, commit, Some(&outcome)).await.map(|()| outcome)
            }
            Err(error) => {
                write.abort().await;
                Err(error)
            }
        }
    }

    pub(super) fn table_format(entry: &Entry, options: &Options) -> Result<FileFormat> {
        if entry.definition.bucketed {
            let message = format!("{} is a bucketed table, which Headrace reads but cannot write.", entry.name);
            return Err(Error::unsupported(message));
        }
        let stored = entry.file_format("Writing files")?;
        let codecs = ["parquet.compression", "orc.compress"].into_iter();
        let codecs = codecs.filter_map(|name| Some((name, entry.definition.properties.get(name)?.as_str())));
        Ok(FileFormat {
            kind: stored.kind,
            options: codecs.chain(stored.options.iter()).chain(options.iter()).collect(),
        })
    }

    pub(super) async fn register(&self, entry: &Entry, partitions: Vec<PartitionValues>) -> Result<()> {
        let partitions: Vec<Partition> = partitions.into_iter().map(|values| entry.partition(values)).try_collect()?;
        if partitions.is_empty() { Ok(()) } else { self.catalog.registry()?.add_partitions(entry, &partitions).await }
    }

    /// Adds rows to an existing table, in place of those that `replaces` names.
    pub(super) async fn write_table(&self, write: TableWrite<'_>) -> Result<Outcome> {
        let TableWrite { entry, rows, options, replaces, fixed } = write;
        let registry = self.catalog.registry()?;
        let columns = &entry.definition.partition_columns;
        let format = Self::table_format(entry, options)?;
        let ownership = Ownership { format: format.kind, declared: entry.declared };
        let known = match replaces {
            _ if columns.is_empty() => Vec::new(),
            Replaces::Nothing => self.respelt(entry, registry.recorded_partitions(entry).await?),
            _ => self.known_partitions(entry).await?,
        };
        let known: HashMap<_, _> = known.into_iter().into_group_map();
        let only = fixed.whole(columns.len());
        if let Some([partition]) = only.as_ref().and_then(|values| known.get(values)).map(Vec::as_slice)
            && (partition.format.is_some() || partition.location != entry.partition(partition.values.clone())?.location)
        {
            return self.write_partition(entry, partition, rows, format, &replaces).await;
        }
        let planned = self.plan_write(rows, Storage::plain(format, columns)).await?;
        if self.is_dry {
            return Ok(self.explain_write(&planned, &entry.location));
        }
        let is_whole = match &replaces {
            Replaces::Nothing => false,
            Replaces::Selected(selection) => selection.0.is_empty(),
            Replaces::WrittenPartitions => columns.is_empty(),
        };
        let is_remote = entry.location.local_path().is_none();
        if is_whole && is_remote && columns.is_empty() && !entry.external && registry.document(entry)?.is_none() {
            return self.switch(entry, rows, options).await;
        }
        let staging =
            self.begin(&entry.location, &if is_whole { Existing::Replace(ownership) } else { Existing::Keep }).await?;
        let (mut changed, mut emptied) = (Vec::new(), Vec::new());
        let prepared = async {
            let files = self.stage(&staging, &planned, is_whole && (columns.is_empty() || !entry.declared)).await?;
            let written: HashSet<PartitionValues> =
                written_partitions(&files).into_iter().chain(only.clone()).collect();
            let is_replaced = |values: &PartitionValues| match &replaces {
                Replaces::Nothing => false,
                Replaces::Selected(selection) => selection.matches(values),
                Replaces::WrittenPartitions => written.contains(values),
            };
            let mut folders: HashSet<String> = written
                .iter()
                .filter(|values| is_replaced(values))
                .map(|values| entry.partition_path(values))
                .collect();
            for (values, partition) in known
                .iter()
                .flat_map(|(values, partitions)| partitions.iter().map(move |partition| (values, partition)))
            {
                let inside = partition.location.relative_to(&entry.location).filter(|folder| !folder.is_empty());
                let is_discovered = inside.is_some() && !registry.registers_partitions(entry);
                let is_usual = partition.format.is_none() && inside == Some(&entry.partition_path(values));
                if written.contains(values) && !is_usual && !is_discovered {
                    return Err(needs_own_write(entry, partition));
                }
                if is_replaced(values) {
                    folders.extend(inside.map(str::to_owned));
                }
                if written.contains(values) {
                    changed.push(partition.clone());
                } else if is_replaced(values) {
                    emptied.push(partition.clone());
                }
            }
            // A partition without files adds no rows, so registering first keeps the commit the only change.
            if registry.registers_partitions(entry) {
                self.register(entry, written.iter().filter(|values| !known.contains_key(*values)).cloned().collect())
                    .await?;
            } else if files.is_empty() && entry.declared {
                self.register(entry, Vec::from_iter(only)).await?;
            }
            let existing = if is_whole {
                Existing::Replace(ownership)
            } else {
                Existing::ReplaceIn(ownership, folders.into_iter().collect())
            };
            Ok(Commit::new(files, existing))
        };
        let prepared = prepared.await;
        self.afterwards(Step::DropPartitions(entry.clone(), emptied));
        self.afterwards(Step::ForgetStatistics(entry.clone(), changed));
        self.conclude(staging, prepared, &entry.name).await
    }

    /// Writes one partition that has a place or a format of its own.
    async fn write_partition(
        &self,
        entry: &Entry,
        partition: &Partition,
        rows: &Resolved,
        table_format: FileFormat,
        replaces: &Replaces,
    ) -> Result<Outcome> {
        let format = partition.format.clone().unwrap_or(table_format);
        let existing = match replaces {
            Replaces::Nothing => Existing::Keep,
            _ => Existing::Replace(Ownership { format: format.kind, declared: entry.declared }),
        };
        let columns = rows.fields.iter().map(|field| field.name.clone()).zip(values(rows));
        let data = project(rows, columns.take(rows.fields.len() - partition.values.len()).collect())?;
        let planned = self.plan_write(&data, Storage::plain(format, &[])).await?;
        if self.is_dry {
            return Ok(self.explain_write(&planned, &partition.location));
        }
        let write = self.begin(&partition.location, &existing).await?;
        let prepared = self.stage(&write, &planned, false).await.map(|files| Commit::new(files, existing));
        self.afterwards(Step::ForgetStatistics(entry.clone(), vec![partition.clone()]));
        self.conclude(write, prepared, &entry.name).await
    }

    /// Deletes the files of some partitions, or of the whole table: in one commit, but for those kept elsewhere.
    /// It ends the command.
    pub(super) async fn clear(&self, entry: &Entry, partitions: Option<&[Partition]>) -> Result<()> {
        let ownership = Ownership { format: entry.file_format("Deleting files")?.kind, declared: entry.declared };
        let mut targets = Vec::new();
        let mut folders = Vec::new();
        for partition in partitions.into_iter().flatten() {
            match partition.location.relative_to(&entry.location) {
                Some(folder) => folders.push(folder.to_owned()),
                None => {
                    let format = partition.format.as_ref().map_or(ownership.format, |format| format.kind);
                    targets.push((&partition.location, Existing::Replace(Ownership { format, ..ownership })));
                }
            }
        }
        let existing =
            if partitions.is_some() { Existing::ReplaceIn(ownership, folders) } else { Existing::Replace(ownership) };
        targets.push((&entry.location, existing));
        let last = targets.len();
        for (number, (folder, existing)) in (1..).zip(targets) {
            let write = self.begin(folder, &existing).await?;
            let outcome = (number == last).then_some(Outcome::Done);
            self.commit_folder(write, Commit::new(Vec::new(), existing), outcome.as_ref()).await?;
        }
        Ok(())
    }
}

pub(super) fn written_partitions(files: &[WrittenFile]) -> Vec<PartitionValues> {
    files.iter().map(|file| &file.partition_values).filter(|values| !values.is_empty()).unique().cloned().collect()
}

fn needs_own_write(entry: &Entry, partition: &Partition) -> Error {
    Error::unsupported(format!(
        "The partition `{}` of {} has a location or a format of its own. \
         Write it by itself, with all its values in PARTITION (...).",
        entry.partition_path(&partition.values),
        entry.name
    ))
}
