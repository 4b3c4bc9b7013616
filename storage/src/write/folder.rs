//! A write to a folder of plain files, from staging to commit.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_plan::{Error, Result, Settings};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::contents::{Ownership, check_plain, first_file};
use super::direct::{delete_files_of, keep_exactly, sync_folders};
use super::exec::{Destination, WrittenFile};
use super::files::{self, on_disk, sync_folder, unless_absent, write_error};
use super::lease::{self, DIRECT, LONGEST_TURN, Lease, SEALED, WORK_FOLDER};
use super::manifest::{Manifest, SUCCESS, finish_all};
use super::takeover::WriteMark;
use super::task::is_placeholder;
use crate::location::Location;
use crate::stores::Stores;

/// What a commit does with the files that the folder has.
#[derive(Debug, Clone)]
pub enum Existing {
    /// There must be none; this is the failure if there are.
    Refuse(Error),
    Keep,
    Replace(Ownership),
    /// Replaces only those in these folders, which are paths in the table.
    ReplaceIn(Ownership, Vec<String>),
    /// Moves those in the file or folder `from` to the folder `to`. Both are paths in the table.
    Archive {
        from: String,
        to: String,
    },
}

#[derive(Debug, Clone)]
pub struct Commit {
    pub files: Vec<WrittenFile>,
    pub existing: Existing,
    /// Hidden files at the top of the table, by name, that change together with the data.
    pub documents: Vec<(String, Vec<u8>)>,
    /// A document that must still have this content, or still be missing.
    pub unchanged: Option<(String, Option<bytes::Bytes>)>,
}

pub struct FolderWrite {
    table: Location,
    settings: Settings,
    /// Its work folder is beside the table if the table may be swapped, and otherwise inside.
    lease: Lease,
}

impl Commit {
    pub fn new(files: Vec<WrittenFile>, existing: Existing) -> Self {
        Self { files, existing, documents: Vec::new(), unchanged: None }
    }
}

impl FolderWrite {
    /// Fails early if `existing` could not be committed. `may_swap` is false for a folder that must
    /// keep its identity, such as the one that the user's shell is in.
    pub async fn begin(
        stores: &Arc<Stores>,
        table: &Location,
        existing: &Existing,
        may_swap: bool,
        settings: &Settings,
    ) -> Result<Self> {
        let table = match table.local_path().and_then(|path| path.canonicalize().ok()) {
            Some(real) => Location::local(&real)?,
            None => table.clone(),
        };
        check_plain(stores, &table).await?;
        finish_all(stores, &table).await?;
        let is_file = stores.file(&table).await?.is_some();
        let beside = work_folder_beside(&table);
        match existing {
            Existing::Refuse(failure) if is_file => return Err(failure.clone()),
            Existing::Replace(ownership) if is_file && beside.is_some() && ownership.is_data(table.name()) => {}
            _ if is_file => return Err(Error::invalid(format!("`{table}` is a file, where a folder is needed."))),
            Existing::Replace(ownership) => drop(ownership.survey(stores, &table, "").await?),
            _ => {}
        }
        let is_whole = matches!(existing, Existing::Refuse(_) | Existing::Replace(_));
        let mut lease = None;
        if let Some(work) = beside.clone().filter(|_| may_swap && is_whole) {
            // The table may be writable where its parent is not.
            lease = Lease::take(stores, work, Lease::new_id(), settings).await.ok();
        }
        let lease = match lease {
            Some(lease) => lease,
            None => Lease::take(stores, table.join(WORK_FOLDER)?, Lease::new_id(), settings).await?,
        };
        let write = Self { table, settings: settings.clone(), lease };
        match write.prepare(beside).await {
            Ok(()) => Ok(write),
            Err(error) => {
                write.abort().await;
                Err(error)
            }
        }
    }

    /// Clears what dead writes left, and makes the staging folder.
    async fn prepare(&self, beside: Option<Location>) -> Result<()> {
        let stores = &self.lease.stores;
        let inside = self.table.join(WORK_FOLDER)?;
        let dead = self.lease.dead_writes(&inside).await?;
        if !dead.is_empty() {
            // Only now is it certain that they will create no manifest.
            finish_all(stores, &self.table).await?;
        }
        for id in dead {
            // The folder has no log, so such a write never committed.
            if id.starts_with(DIRECT) && !stores.is_folder(&self.table.join("_delta_log")?).await? {
                delete_files_of(stores, &self.table, &id).await?;
            }
            lease::clear(stores, &inside, &id).await?;
        }
        if let Some(beside) = beside {
            for id in self.lease.dead_writes(&beside).await? {
                lease::clear(stores, &beside, &id).await?;
            }
        }
        let staging = self.lease.staging()?;
        staging.local_path().map_or(Ok(()), fs::create_dir).map_err(|error| write_error(&staging, error))
    }

    pub fn destination(&self) -> Result<Destination> {
        Ok(Destination { folder: self.lease.staging()?, prefix: String::new(), write_id: self.lease.id.clone() })
    }

    /// Leaves the table as it was.
    pub async fn abort(self) {
        self.lease.release().await;
    }

    pub fn mark(&self) -> WriteMark {
        WriteMark { table: self.table.clone(), id: self.lease.id.clone() }
    }

    /// `gate` runs once all files are staged, and before any shows. If it fails, the write is aborted.
    pub async fn commit_after(mut self, commit: Commit, gate: impl Future<Output = Result<()>>) -> Result<()> {
        let (_lock, manifest) = match self.decide(commit, gate).await {
            Ok((lock, Some(manifest))) => (lock, manifest),
            outcome => {
                self.lease.release().await;
                return outcome.map(drop);
            }
        };
        // From here on a failure leaves the staged files, for whoever finds the manifest.
        manifest.create(&self.lease.stores, &self.table, &self.lease.id).await?;
        let (stores, mark) = (Arc::clone(&self.lease.stores), self.mark());
        let has_committed = Manifest::finish(&stores, &mark.table, &mark.id).await? || mark.shows(&stores).await?;
        self.lease.release().await;
        if has_committed {
            return Ok(());
        }
        Err(Error::failed(format!("Another job took this write to `{}` for dead, and cleared it.", mark.table)))
    }

    /// Swaps the staged folder in, or else returns the steps that are needed, with the table locked.
    async fn decide(
        &mut self,
        commit: Commit,
        gate: impl Future<Output = Result<()>>,
    ) -> Result<(Option<File>, Option<Manifest>)> {
        let Commit { files: written, existing, mut documents, unchanged } = commit;
        let stores = Arc::clone(&self.lease.stores);
        documents.push((SUCCESS.to_owned(), self.lease.id.clone().into_bytes()));
        let staged = self.seal(&written, &documents).await?;
        gate.await?;
        let lock = match self.table.local_path() {
            Some(_) => on_disk(&self.table, lock_folder).await?,
            None => self.lease.take_turn().await.map(|()| None)?,
        };
        finish_all(&stores, &self.table).await?;
        if let Some((name, content)) = unchanged
            && files::get(&stores, &self.table.join(&name)?).await? != content
        {
            return Err(Error::failed(format!("Another job changed `{}` during this one. Run it again.", self.table)));
        }
        let mut manifest = Manifest {
            added: written.into_iter().map(|file| file.path).collect(),
            documents: documents.into_iter().map(|(name, _)| name).collect(),
            ..Manifest::default()
        };
        let mut kept = self.plan(&existing, &mut manifest).await?;
        kept.retain(|path| !manifest.documents.contains(path));
        manifest.removed.retain(|path| !manifest.documents.contains(path));

        if self.lease.work.name() != WORK_FOLDER {
            let may_replace = matches!(existing, Existing::Replace(_));
            let source = staged.to_string();
            if on_disk(&self.table, move |table| swap(Path::new(&source), table, &kept, may_replace)).await? {
                return Ok((None, None));
            }
            if let Existing::Refuse(failure) = existing
                && first_file(&stores, &self.table).await?.is_some()
            {
                return Err(failure);
            }
            let inside =
                Lease::take(&stores, self.table.join(WORK_FOLDER)?, self.lease.id.clone(), &self.settings).await?;
            let beside = std::mem::replace(&mut self.lease, inside);
            let moved = rename(&staged, &self.lease.staging()?).await;
            beside.release().await;
            moved?;
        } else if staged.local_path().is_some() {
            rename(&staged, &self.lease.staging()?).await?;
        }
        Ok((lock, Some(manifest)))
    }

    /// Leaves exactly `written` and `documents` in the staging folder, and returns where that now is.
    async fn seal(&self, written: &[WrittenFile], documents: &[(String, Vec<u8>)]) -> Result<Location> {
        let stores = &self.lease.stores;
        let mut staged = self.lease.staging()?;
        if staged.local_path().is_some_and(|path| path.exists()) {
            // An attempt that is still running can add no file under the new name.
            let sealed = self.lease.work.join(&format!("{}{SEALED}", self.lease.id))?;
            rename(&std::mem::replace(&mut staged, sealed), &staged).await?;
        }
        let found = files::walk(stores, &staged).await?.into_iter().map(|entry| (entry.location, entry.size));
        keep_exactly(stores, &staged, found.collect(), written).await?;
        for (name, content) in documents {
            files::put(stores, &staged.join(name)?, content.clone()).await?;
        }
        sync_folders(&staged, written).await?;
        Ok(staged)
    }

    /// Adds what happens to the table's files to `manifest`, and returns the hidden ones that stay.
    async fn plan(&self, existing: &Existing, manifest: &mut Manifest) -> Result<Vec<String>> {
        let (stores, table) = (&*self.lease.stores, &self.table);
        match existing {
            Existing::Refuse(failure) => {
                let is_declared = |name: &&String| *name != SUCCESS;
                for name in manifest.documents.iter().filter(is_declared) {
                    if stores.file(&table.join(name)?).await?.is_some() {
                        return Err(failure.clone());
                    }
                }
                if first_file(stores, table).await?.is_some() {
                    return Err(failure.clone());
                }
            }
            Existing::Replace(ownership) => {
                let contents = ownership.survey(stores, table, "").await?;
                manifest.removed = contents.replaced;
                return Ok(contents.kept);
            }
            Existing::Keep => {}
            Existing::ReplaceIn(ownership, folders) => {
                for folder in folders {
                    manifest.removed.extend(ownership.survey(stores, table, folder).await?.replaced);
                }
            }
            Existing::Archive { from, to } => {
                let source = table.join(from)?;
                if stores.file(&source).await?.is_some() {
                    manifest.archived.push((from.clone(), format!("{to}/{}", source.name())));
                }
                for entry in files::walk(stores, &source).await? {
                    manifest.archived.push((format!("{from}/{}", entry.path), format!("{to}/{}", entry.path)));
                }
            }
        }
        // A file beside partition folders would confuse readers.
        if !manifest.added.is_empty()
            && let Some(first) = first_file(stores, table).await?.filter(|file| is_placeholder(file.name()))
        {
            manifest.removed.extend(first.relative_to(table).map(str::to_owned));
        }
        Ok(Vec::new())
    }
}

/// Deletes a table's folder: a local one at once, by a rename. With `ownership`, only if it holds nothing else.
pub async fn drop_folder(
    stores: &Arc<Stores>,
    table: &Location,
    ownership: Option<Ownership>,
    settings: &Settings,
) -> Result<()> {
    if let Some(ownership) = ownership {
        ownership.survey(stores, table, "").await?;
    }
    let Some(work) = work_folder_beside(table) else { return files::delete_folder(stores, table).await };
    let lease = Lease::take(stores, work, Lease::new_id(), settings).await?;
    let trash = lease.staging()?.to_string();
    let moved = on_disk(table, move |table| unless_absent(fs::rename(table, trash))).await;
    lease.release().await;
    moved.map(drop)
}

/// The hidden sibling from which a local table can be renamed into place.
pub(super) fn work_folder_beside(table: &Location) -> Option<Location> {
    let (path, parent) = (table.local_path()?, table.parent()?);
    let device = |path: &Path| fs::metadata(path).ok().map(|found| found.dev());
    let is_mount_point = device(&path).is_some_and(|own| Some(own) != device(&path.join("..")).or(Some(own)));
    parent
        .join(&format!(".{}.headrace", table.name()))
        .ok()
        .filter(|work| !is_mount_point && crate::confinement::check(work).is_ok())
}

/// Waits for other local commits to the folder, where its file system has locks. The holder may be frozen,
/// so the wait ends as that for a turn in a store does.
fn lock_folder(table: &Path) -> io::Result<Option<File>> {
    let deadline = Instant::now() + LONGEST_TURN;
    loop {
        let Some(folder) = unless_absent(File::open(table))? else { return Ok(None) };
        match folder.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5));
                continue;
            }
            Err(_) => return Ok(None),
        }
        // The commit that held the lock may have swapped the folder.
        if unless_absent(fs::metadata(table))?
            .is_some_and(|now| folder.metadata().is_ok_and(|held| held.ino() == now.ino()))
        {
            return Ok(Some(folder));
        }
    }
}

async fn rename(from: &Location, to: &Location) -> Result<()> {
    let source = from.to_string();
    on_disk(to, move |to| fs::rename(source, to)).await
}

/// Puts `staged` in the place of `table` by one rename. Returns false if that cannot be done, because
/// of what the table holds or because its file system cannot exchange folders.
fn swap(staged: &Path, table: &Path, kept: &[String], may_replace: bool) -> io::Result<bool> {
    let old = unless_absent(fs::metadata(table))?;
    if let Some(old) = old.as_ref().filter(|old| old.is_dir()) {
        fs::set_permissions(staged, old.permissions())?;
    }
    let swapped = match fs::rename(staged, table) {
        Ok(()) => true,
        Err(error) if old.is_none() && error.kind() != ErrorKind::DirectoryNotEmpty => return Err(error),
        Err(_) => {
            let carry_over =
                |name: &String| !name.contains('/') && fs::hard_link(table.join(name), staged.join(name)).is_ok();
            may_replace
                && kept.iter().all(carry_over)
                && renameat_with(CWD, staged, CWD, table, RenameFlags::EXCHANGE).is_ok()
        }
    };
    table.parent().map(sync_folder).transpose()?;
    Ok(swapped)
}
