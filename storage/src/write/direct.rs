//! A write whose files go straight into a table, where a log decides which of them count.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use headrace_plan::{Error, Result, Settings};

use super::exec::{Destination, WrittenFile};
use super::files::{self, CONCURRENT_REQUESTS, on_disk, sync_folder};
use super::lease::{self, DIRECT, Lease, WORK_FOLDER};
use super::takeover::WriteMark;
use crate::location::Location;
use crate::stores::Stores;

/// Dropping it leaves its files for a later write to judge, which is right if the commit's fate is unknown.
pub struct DirectWrite {
    table: Location,
    lease: Lease,
}

impl DirectWrite {
    pub async fn begin(stores: &Arc<Stores>, table: &Location, settings: &Settings) -> Result<Self> {
        let lease =
            Lease::take(stores, table.join(WORK_FOLDER)?, format!("{DIRECT}{}", Lease::new_id()), settings).await?;
        Ok(Self { table: table.clone(), lease })
    }

    pub fn id(&self) -> &str {
        &self.lease.id
    }

    pub fn mark(&self) -> WriteMark {
        WriteMark { table: self.table.clone(), id: self.lease.id.clone() }
    }

    pub fn destination(&self) -> Destination {
        Destination { folder: self.table.clone(), prefix: String::new(), write_id: self.lease.id.clone() }
    }

    /// A place for files that last only as long as the write.
    pub fn scratch(&self) -> Destination {
        Destination { prefix: format!("{WORK_FOLDER}/{}/", self.lease.id), ..self.destination() }
    }

    /// The ids of the writes to `table` that are running, or that died and are not yet cleared.
    pub async fn writes_in(stores: &Stores, table: &Location) -> Result<BTreeSet<String>> {
        lease::writes_in(stores, &table.join(WORK_FOLDER)?).await
    }

    /// The ids of writes that died, before or after their commits.
    pub async fn dead_writes(&self) -> Result<Vec<String>> {
        self.lease.dead_writes(&self.lease.work).await
    }

    /// Forgets a dead write, and deletes its files unless it committed.
    pub async fn clear(&self, id: &str, committed: bool) -> Result<()> {
        if !committed {
            delete_files_of(&self.lease.stores, &self.table, id).await?;
        }
        lease::clear(&self.lease.stores, &self.lease.work, id).await
    }

    /// Checks that `written` are there to stay, and deletes what failed attempts left beside them.
    pub async fn verify(&self, written: &[WrittenFile]) -> Result<()> {
        self.mark().verify(&self.lease.stores, written).await
    }

    /// Ends a write that was committed.
    pub async fn finish(self) {
        self.lease.release().await;
    }

    /// Ends a write that was not committed.
    pub async fn abort(self) {
        if delete_files_of(&self.lease.stores, &self.table, self.id()).await.is_ok() {
            self.lease.release().await;
        }
    }
}

impl WriteMark {
    /// As [`DirectWrite::verify`], for a write that has no lease.
    pub async fn verify(&self, stores: &Stores, written: &[WrittenFile]) -> Result<()> {
        let folders: BTreeSet<&str> = written.iter().map(WrittenFile::folder).collect();
        let folders: Vec<Location> =
            folders.into_iter().map(|folder| self.table.join(folder)).collect::<Result<_>>()?;
        let listings = stream::iter(folders.clone()).map(|folder| async move { stores.children(&folder).await });
        let listings: Vec<_> = listings.buffer_unordered(CONCURRENT_REQUESTS).try_collect().await?;
        let ours = listings.into_iter().flat_map(|children| children.files);
        let ours = ours.filter(|file| file.location.name().contains(&self.id)).map(|file| (file.location, file.size));
        keep_exactly(stores, &self.table, ours.collect(), written).await?;
        sync_folders(&self.table, written).await
    }
}

pub(super) async fn delete_files_of(stores: &Stores, table: &Location, id: &str) -> Result<()> {
    let files = files::walk(stores, table).await?.into_iter().map(|entry| entry.location);
    let written = files.filter(|file| file.name().starts_with("part-") && file.name().contains(id));
    files::delete(stores, table, written.collect()).await
}

/// Deletes those of `found`, the write's files in `folder` with their sizes, that are not in `written`.
pub(super) async fn keep_exactly(
    stores: &Stores,
    folder: &Location,
    mut found: std::collections::HashMap<Location, u64>,
    written: &[WrittenFile],
) -> Result<()> {
    for file in written {
        let location = folder.join(&file.path)?;
        if found.remove(&location) != Some(file.size) {
            return Err(Error::failed(format!(
                "A task wrote `{location}`, but it is not there to commit. Either another job replaced the folder, \
                 or the nodes do not share this file system."
            )));
        }
    }
    files::delete(stores, folder, found.into_keys().collect()).await
}

/// Makes the names of local files as durable as their content.
pub(super) async fn sync_folders(root: &Location, written: &[WrittenFile]) -> Result<()> {
    if root.local_path().is_none() {
        return Ok(());
    }
    let folders = written.iter().flat_map(|file| std::path::Path::new(file.folder()).ancestors());
    let folders: BTreeSet<_> = folders.map(std::path::Path::to_owned).collect();
    on_disk(root, move |root| folders.iter().try_for_each(|folder| sync_folder(&root.join(folder)))).await
}
