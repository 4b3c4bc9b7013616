//! Telling a running write from a dead one, whose leavings the next write clears.
//!
//! A work folder holds, for each write, `ID.lease`, the staging folder `ID` and at last `ID.manifest`.
//! A local lease is a lock on its file, which ends with the process. A remote one is rewritten on a timer.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use headrace_plan::settings::WRITE_LEASE_SECONDS;
use headrace_plan::{Result, Settings};
use uuid::Uuid;

use super::files::{self, on_disk, unless_absent};
use crate::location::Location;
use crate::stores::Stores;

/// The work folder inside a table.
pub(crate) const WORK_FOLDER: &str = "_headrace";
/// Begins the id of a write whose files go straight into the table.
pub(super) const DIRECT: &str = "direct-";
const LEASE: &str = ".lease";
const TURN: &str = ".turn";
/// How long others wait for a writer that may have died in its turn. By then a live one has made its
/// manifest, which they help to finish.
pub(super) const LONGEST_TURN: Duration = Duration::from_secs(30);
/// Ends the name that a local staging folder takes once tasks may no longer write to it.
pub(super) const SEALED: &str = ".sealed";

pub(super) struct Lease {
    pub(super) stores: Arc<Stores>,
    pub(super) id: String,
    pub(super) work: Location,
    term: Duration,
    /// The local folders that had to be made, innermost first.
    made: Vec<PathBuf>,
    /// The locked file or the renewing task.
    _hold: Box<dyn Send + Sync>,
}

impl Lease {
    pub(super) async fn take(stores: &Arc<Stores>, work: Location, id: String, settings: &Settings) -> Result<Self> {
        let term = Duration::from_secs(settings.number(&WRITE_LEASE_SECONDS).unwrap_or(0).max(1) as u64);
        let file = work.join(&format!("{id}{LEASE}"))?;
        let missing =
            |work: PathBuf| work.ancestors().take_while(|folder| !folder.exists()).map(Path::to_owned).collect();
        let made = work.local_path().map(missing).unwrap_or_default();
        let hold: Box<dyn Send + Sync> = if file.local_path().is_some() {
            Box::new(on_disk(&file, lock_new).await?)
        } else {
            files::put(stores, &file, Vec::new()).await?;
            let stores = Arc::clone(stores);
            Box::new(SpawnedTask::<()>::spawn(async move {
                loop {
                    tokio::time::sleep(term / 10).await;
                    // The next renewal may succeed, and the commit notices if the files were cleared.
                    let _ = files::put(&stores, &file, Vec::new()).await;
                }
            }))
        };
        Ok(Self { stores: Arc::clone(stores), id, work, term, made, _hold: hold })
    }

    pub(super) fn new_id() -> String {
        Uuid::new_v4().simple().to_string()
    }

    pub(super) fn staging(&self) -> Result<Location> {
        self.work.join(&self.id)
    }

    /// The writes that left something in `work` and no longer run.
    pub(super) async fn dead_writes(&self, work: &Location) -> Result<Vec<String>> {
        let mut dead = Vec::new();
        for id in writes_in(&self.stores, work).await? {
            if id != self.id && !self.is_running(work, &id).await? {
                dead.push(id);
            }
        }
        Ok(dead)
    }

    async fn is_running(&self, work: &Location, id: &str) -> Result<bool> {
        let lease = work.join(&format!("{id}{LEASE}"))?;
        if lease.local_path().is_some() {
            let is_locked = |file: File| file.try_lock_shared().is_err();
            return on_disk(&lease, move |path| Ok(unless_absent(File::open(path))?.is_some_and(is_locked))).await;
        }
        // Both times come from the store's clock.
        let own = self.work.join(&format!("{}{LEASE}", self.id))?;
        let (own, other) = futures::try_join!(self.stores.file(&own), self.stores.file(&lease))?;
        let Some(other) = other else { return Ok(false) };
        Ok(own.and_then(|own| (own.modified - other.modified).to_std().ok()).is_none_or(|age| age <= self.term))
    }

    /// Waits until no other write to a store's folder is committing. The turn lasts until the release.
    ///
    /// Each writer leaves a mark and then looks for others, so of two at once at least one steps back.
    pub(super) async fn take_turn(&self) -> Result<()> {
        let mark = self.work.join(&format!("{}{TURN}", self.id))?;
        loop {
            files::put(&self.stores, &mark, Vec::new()).await?;
            let found = self.stores.children(&self.work).await?.files.into_iter();
            let marks = found.filter(|file| file.location.name().ends_with(TURN));
            let (own, others): (Vec<_>, Vec<_>) = marks.partition(|file| file.location == mark);
            let stale_before = own.first().map(|own| own.modified - self.term.min(LONGEST_TURN));
            if others.iter().all(|other| Some(other.modified) < stale_before) {
                return Ok(());
            }
            files::delete(&self.stores, &self.work, vec![mark.clone()]).await?;
            tokio::time::sleep(Duration::from_millis(rand::random_range(10..250))).await;
        }
    }

    /// Ends the write. Whatever cannot be deleted now is left to the next one.
    pub(super) async fn release(self) {
        let Self { stores, id, work, made, _hold: hold, .. } = self;
        drop(hold);
        let _ = clear(&stores, &work, &id).await;
        for folder in made {
            let _ = fs::remove_dir(folder);
        }
    }
}

/// Deletes all that the write `id` has in `work`, its lease last.
pub(super) async fn clear(stores: &Stores, work: &Location, id: &str) -> Result<()> {
    files::delete(stores, work, vec![work.join(&format!("{id}{TURN}"))?]).await?;
    files::delete_folder(stores, &work.join(id)?).await?;
    if work.local_path().is_some() {
        files::delete_folder(stores, &work.join(&format!("{id}{SEALED}"))?).await?;
        files::delete_drafts(work, id).await?;
    }
    let table = work.parent().unwrap_or_else(|| work.clone());
    files::delete(stores, &table, vec![work.join(&format!("{id}{LEASE}"))?]).await
}

/// The ids of the writes that have anything in `work`.
pub(super) async fn writes_in(stores: &Stores, work: &Location) -> Result<BTreeSet<String>> {
    let children = stores.children(work).await?;
    let names = children.files.iter().map(|file| &file.location).chain(&children.folders).map(Location::name);
    let ids = names
        .filter_map(|name| name.split('.').next())
        .filter(|id| Uuid::try_parse(id.trim_start_matches(DIRECT)).is_ok());
    Ok(ids.map(str::to_owned).collect())
}

fn lock_new(lease: &Path) -> io::Result<File> {
    const ATTEMPTS: usize = 20;
    let work = lease.parent().unwrap_or(lease);
    // Until the lock is held, another write may take the file for a dead one's, or remove the empty folder.
    let attempt = || {
        fs::create_dir_all(work)?;
        let file = File::create(lease)?;
        file.lock()?;
        fs::metadata(lease).map(|_| file)
    };
    let raced =
        |outcome: &io::Result<File>| outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    let outcome = std::iter::repeat_with(attempt).take(ATTEMPTS).find(|outcome| !raced(outcome));
    outcome.unwrap_or_else(attempt)
}
