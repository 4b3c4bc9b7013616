//! Writing a table of files together with its definition.

use headrace_plan::relation::Options;
use headrace_plan::settings::WRITE_LEASE_SECONDS;
use headrace_plan::{Error, Result};
use headrace_resolver::Resolved;
use headrace_storage::write::{Commit, Existing, files, first_file};
use uuid::Uuid;

use super::Run;
use super::files::{TableWrite, written_partitions};
use super::partitions::{Replaces, Selection};
use super::planned::Storage;
use crate::entry::Entry;
use crate::runner::Outcome;
use crate::steps::Step;

impl Run<'_> {
    /// Makes `rows` all of a table, and `entry` its definition. `old` is the table that it replaces.
    pub(super) async fn write_whole(
        &self,
        entry: &Entry,
        old: Option<&Entry>,
        rows: &Resolved,
        options: &Options,
    ) -> Result<Outcome> {
        let registry = self.catalog.registry()?;
        let document = registry.document(entry)?;
        let is_one_commit = document.is_some();
        if let Some(old) = old.filter(|_| !is_one_commit && !self.is_dry) {
            let (before, after) = (&old.definition, &entry.definition);
            let is_flat = before.partition_columns.is_empty() && after.partition_columns.is_empty();
            if is_flat && before != after && !entry.external {
                return self.switch(entry, rows, options).await;
            }
            if before.content == after.content && before.partition_fields() == after.partition_fields() {
                let write =
                    TableWrite { entry, rows, options, replaces: Replaces::EVERYTHING, fixed: Selection::default() };
                // `write_table` may move the table, and a later step then names the new place.
                self.afterwards(Step::AlterTable(entry.clone()));
                return self.write_table(write).await;
            }
        }
        if !is_one_commit {
            old.into_iter().for_each(|old| self.afterwards(Step::DropTable(old.clone())));
            self.afterwards(Step::CreateTable(entry.clone()));
        }
        self.write_folder(entry, old, rows, options, document).await
    }

    /// Replaces a managed table without partitions by writing a new folder, and then pointing the
    /// registry at it. All readers see that as one step, also where folders cannot be swapped.
    pub(super) async fn switch(&self, entry: &Entry, rows: &Resolved, options: &Options) -> Result<Outcome> {
        let (stores, parent) = (&self.catalog.stores, entry.location.join("..")?);
        let stem = format!("{}-", entry.name.table);
        let lease_millis = self.settings().number(&WRITE_LEASE_SECONDS).unwrap_or(0).saturating_mul(1000);
        for folder in stores.children(&parent).await?.folders {
            let is_version = folder.name().strip_prefix(&stem).is_some_and(|id| Uuid::try_parse(id).is_ok());
            if is_version && folder != entry.location {
                let last_change = files::walk(stores, &folder).await?.iter().map(|file| file.modified).max();
                if last_change.is_some_and(|change| change.saturating_add(lease_millis) < self.spark.now / 1000) {
                    files::delete_folder(stores, &folder).await?;
                }
            }
        }
        let moved = Entry { location: parent.join(&format!("{stem}{}", Uuid::new_v4().simple()))?, ..entry.clone() };
        self.afterwards(Step::AlterTable(moved.clone()));
        self.afterwards(Step::DeleteFolder(entry.clone()));
        self.write_folder(&moved, None, rows, options, None).await
    }

    /// Without a `document`, the partitions that were written are registered afterwards.
    async fn write_folder(
        &self,
        entry: &Entry,
        old: Option<&Entry>,
        rows: &Resolved,
        options: &Options,
        document: Option<(String, Vec<u8>)>,
    ) -> Result<Outcome> {
        let partition_columns = &entry.definition.partition_columns;
        let planned =
            self.plan_write(rows, Storage::plain(Self::table_format(entry, options)?, partition_columns)).await?;
        if self.is_dry {
            return Ok(self.explain_write(&planned, &entry.location));
        }
        let existing = match old.and_then(Entry::ownership) {
            Some(ownership) => Existing::Replace(ownership),
            None => {
                self.check_vacant(entry).await?;
                Existing::Refuse(entry.name.already_exists())
            }
        };
        let write = self.begin(&entry.location, &existing).await?;
        let files = self.stage(&write, &planned, partition_columns.is_empty()).await;
        let prepared = files.and_then(|files| {
            if document.is_none() {
                let partitions = written_partitions(&files).into_iter().map(|values| entry.partition(values));
                self.afterwards(Step::AddPartitions(entry.clone(), partitions.collect::<Result<_>>()?));
            }
            Ok(Commit { documents: document.into_iter().collect(), ..Commit::new(files, existing) })
        });
        self.conclude(write, prepared, &entry.name).await
    }

    /// Refuses to make a table in a folder that has files.
    pub(super) async fn check_vacant(&self, entry: &Entry) -> Result<()> {
        let Some(file) = first_file(&self.catalog.stores, &entry.location).await? else { return Ok(()) };
        let message = format!("A table cannot be made in `{}`, which already holds `{}`.", entry.location, file.name());
        Err(Error::analysis("LOCATION_ALREADY_EXISTS", message))
    }
}
