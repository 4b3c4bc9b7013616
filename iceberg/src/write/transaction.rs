//! One write, from its first file to its commit.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use headrace_functions::Semantics;
use headrace_plan::{Error, Result};
use headrace_storage::write::{Destination, WriteMark, WrittenFile, files};
use headrace_storage::{DataFile, FileTable};
use iceberg::spec::{MAIN_BRANCH, TableMetadataBuilder};
use uuid::Uuid;

use super::snapshot::{Draft, Removed};
use super::summary::{Stamp, Totals};
use crate::catalog::Verdict;
use crate::index::LiveFiles;
use crate::io::{locate, refused};
use crate::manifests::partition_of;
use crate::partitioning::PartitionKey;
use crate::table::IcebergTable;

/// Each lost race is another writer's commit, so this many writers at once all succeed.
const MOST_ATTEMPTS: u64 = 40;
const PAUSE_MILLIS: u64 = 50;

pub struct Transaction {
    /// The snapshot that the next attempt follows.
    pub table: IcebergTable,
    stamp: Stamp,
    write: WriteMark,
    attempts: u64,
    /// Whether a snapshot has, or may yet have, its files.
    keeps_files: bool,
}

pub enum Attempt {
    /// By this transaction, or by another with its id.
    Committed(Totals),
    /// Another writer was first. The transaction has that snapshot now, and its new files still fit.
    Behind,
    /// Another writer changed what the table is, so the write must begin again.
    Redefined,
}

impl Transaction {
    pub fn begin(table: IcebergTable, stamp: Stamp) -> Result<Self> {
        let write = WriteMark { table: locate(&table.data_folder())?, id: Uuid::new_v4().simple().to_string() };
        // Tasks insist on seeing it, which shows that they share this file system.
        if let Some(folder) = write.table.local_path() {
            let unwritable = |error| Error::failed(format!("Cannot write to `{}`: {error}.", write.table));
            std::fs::create_dir_all(folder).map_err(unwritable)?;
        }
        Ok(Self { table, stamp, write, attempts: 0, keeps_files: false })
    }

    pub fn destination(&self) -> Destination {
        Destination { folder: self.write.table.clone(), prefix: String::new(), write_id: self.write.id.clone() }
    }

    /// The rows of files that it has written.
    pub fn scan(&self, written: &[WrittenFile], semantics: &Semantics) -> Result<FileTable> {
        let file = |own: &WrittenFile| {
            Ok(DataFile {
                rows: Some(own.rows),
                ..DataFile::new(self.write.table.join(&own.path)?, own.size, Vec::new())
            })
        };
        let files: Vec<DataFile> = written.iter().map(file).collect::<Result<_>>()?;
        self.table.file_table(&[], Arc::new(files), semantics)
    }

    /// The files that are in the same partition by `keys` as one of `written`, and those of which only the rows can tell.
    pub fn in_partitions(
        &self,
        live: &LiveFiles,
        keys: &[PartitionKey],
        written: &[WrittenFile],
    ) -> Result<(Vec<usize>, Vec<usize>)> {
        let spec = self.table.metadata.default_partition_spec();
        let is_own = HashSet::<_>::from_iter(PartitionKey::all_of(spec)) == keys.iter().copied().collect();
        let partitions = written.iter().map(|file| Ok(partition_of(&self.table.listed(file)?)));
        let partitions: HashSet<_> = partitions.collect::<Result<_>>()?;
        let is_alike = |file: &usize| is_own && live.entries[*file].manifest.spec_id == spec.spec_id();
        let (mut inside, undecided): (Vec<_>, _) = live.all().into_iter().partition(is_alike);
        inside.retain(|file| partitions.contains(&partition_of(&live.entries[*file].file)));
        Ok((inside, undecided))
    }

    /// Tries to commit. `copied` has the rows of `removed` that stay, and is deleted if the transaction is behind.
    pub async fn commit(&mut self, new: &[WrittenFile], copied: &[WrittenFile], removed: &Removed) -> Result<Attempt> {
        let (table, written) = (self.table.clone(), [new, copied].concat());
        let totals = Totals {
            rows: new.iter().map(|file| file.rows).sum(),
            files: written.len() as u64,
            bytes: written.iter().map(|file| file.size).sum(),
        };
        let keeps_definition = table.stored.file.is_some() && table.pending.is_empty();
        let has_marks = self.stamp.marks.iter().all(|(key, text)| table.mark(key) == Some(text));
        if written.is_empty() && removed.is_nothing() && keeps_definition && has_marks {
            return Ok(Attempt::Committed(totals));
        }
        self.write.verify(&table.at.stores, &written).await?;

        let mut draft = Draft::new(&table)?;
        let attempt = match self.propose(&mut draft, &written, removed, totals.rows).await {
            Ok(Verdict::Committed) => {
                self.keeps_files = true;
                Ok(Attempt::Committed(totals))
            }
            Ok(Verdict::Lost) => self.catch_up(draft.id, None).await,
            Ok(Verdict::Unknown(error)) => self.catch_up(draft.id, Some(error)).await,
            Err(error) => Err(error),
        };
        if !self.keeps_files {
            let manifests = draft.files.iter().map(|file| locate(file)).collect::<Result<_>>()?;
            let copies = copied.iter().map(|file| self.write.table.join(&file.path)).collect::<Result<_>>()?;
            // What cannot be deleted only takes up room.
            let _ = files::delete(&table.at.stores, &locate(&draft.folder)?, manifests).await;
            let _ = files::delete(&table.at.stores, &self.write.table, copies).await;
        }
        attempt
    }

    async fn propose(
        &self,
        draft: &mut Draft<'_>,
        written: &[WrittenFile],
        removed: &Removed,
        rows: u64,
    ) -> Result<Verdict> {
        let table = &self.table;
        let added: Vec<_> = written.iter().map(|file| table.listed(file)).collect::<Result<_>>()?;
        let snapshot = draft.write(&added, removed, &self.stamp, rows).await?;
        let builder = table.metadata.as_ref().clone().into_builder(table.stored.file.clone());
        let next = builder
            .set_properties(table.lasting_marks(&self.stamp, &snapshot))
            .and_then(|builder| builder.set_branch_snapshot(snapshot, MAIN_BRANCH))
            .and_then(TableMetadataBuilder::build)
            .map_err(refused)?;
        let updates = [table.pending.clone(), next.changes].concat();
        table.at.catalog.commit(&table.stored, updates, &next.metadata).await
    }

    /// Finds out what became of the snapshot `id`, which the catalog did not confirm. With `doubt`, it did not refuse either.
    async fn catch_up(&mut self, id: i64, doubt: Option<Error>) -> Result<Attempt> {
        self.attempts += 1;
        tokio::time::sleep(Duration::from_millis(rand::random_range(0..PAUSE_MILLIS * self.attempts))).await;
        // A request that a proxy repeats can lose to itself, so even a refusal is checked.
        self.keeps_files = true;
        let latest = self.table.at.load().await.map_err(|error| doubt.clone().unwrap_or(error))?;
        if let Some((latest, totals)) = latest.as_ref().and_then(|own| Some((own, own.written_by(&self.stamp.id)?))) {
            self.keeps_files = latest.metadata.snapshot_by_id(id).is_some();
            return Ok(Attempt::Committed(totals));
        }
        if let Some(error) = doubt {
            return Err(error);
        }
        self.keeps_files = false;
        if self.attempts >= MOST_ATTEMPTS {
            let message = format!("Other writers committed first, {MOST_ATTEMPTS} times in a row. Run the job again.");
            return Err(Error::failed(message));
        }
        let definition = |table: &IcebergTable| {
            (table.metadata.uuid(), table.schema.schema_id(), table.metadata.default_partition_spec_id())
        };
        let is_alike =
            |latest: &IcebergTable| self.table.pending.is_empty() && definition(latest) == definition(&self.table);
        let Some(latest) = latest.filter(is_alike) else { return Ok(Attempt::Redefined) };
        latest.check_writable()?;
        self.table = latest;
        Ok(Attempt::Behind)
    }

    /// Deletes its files, unless they were committed or still may be.
    pub async fn end(self) {
        if !self.keeps_files {
            let _ = self.write.delete_files(&self.table.at.stores).await;
        }
    }
}
