//! The steps that commits are made of. Local ones reach the disk, which the local store does not see to.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use headrace_plan::{Error, Result};
use itertools::Itertools;
use object_store::{ObjectStoreExt, PutMode};
use uuid::Uuid;

use crate::confinement;
use crate::listing::blocking;
use crate::location::Location;
use crate::stores::{Stores, store_error};

/// How many requests a commit has in flight.
pub(super) const CONCURRENT_REQUESTS: usize = 32;
/// Ends the name of a local file until it is whole.
const DRAFT: &str = ".tmp";

pub(super) fn write_error(location: &Location, error: io::Error) -> Error {
    Error::failed(format!("Cannot write to `{location}`: {error}."))
}

/// Runs `work` on a local path where it may block.
pub(super) async fn on_disk<T: Send + 'static>(
    location: &Location,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    confinement::check_change(location)?;
    let location = location.clone();
    blocking(move || work(Path::new(&location.to_string())).map_err(|error| write_error(&location, error))).await
}

/// Treats the absence of something as success.
pub(super) fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}

pub(super) fn sync_folder(folder: &Path) -> io::Result<()> {
    unless_absent(File::open(folder))?.map_or(Ok(()), |folder| folder.sync_all())
}

/// A small file's content, if it exists.
pub async fn get(stores: &Stores, file: &Location) -> Result<Option<Bytes>> {
    confinement::check(file)?;
    if let Some(path) = file.local_path() {
        return Ok(unless_absent(fs::read(path))
            .map_err(|error| crate::stores::io_error(file, error))?
            .map(Bytes::from));
    }
    let store = stores.store(file)?;
    match async { store.get(file.path()).await?.bytes().await }.await {
        Ok(bytes) => Ok(Some(bytes)),
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(store_error(file, error)),
    }
}

/// Makes or replaces a file in one step.
pub async fn put(stores: &Stores, file: &Location, content: Vec<u8>) -> Result<()> {
    put_as(stores, file, content, PutMode::Overwrite).await.map(drop)
}

/// Makes a file in one step, and returns false if it exists. Of several racers, one gets true.
pub async fn put_new(stores: &Stores, file: &Location, content: Vec<u8>) -> Result<bool> {
    put_as(stores, file, content, PutMode::Create).await
}

async fn put_as(stores: &Stores, file: &Location, content: Vec<u8>, mode: PutMode) -> Result<bool> {
    if file.local_path().is_none() {
        return match stores.store(file)?.put_opts(file.path(), content.into(), mode.into()).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(store_error(file, error)),
        };
    }
    on_disk(file, move |path| {
        let folder = path.parent().unwrap_or(path);
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let draft = folder.join(format!(".{name}.{}{DRAFT}", Uuid::new_v4().simple()));
        fs::create_dir_all(folder)?;
        let placed = File::create_new(&draft).and_then(|mut file| {
            file.write_all(&content)?;
            file.sync_all()?;
            if mode == PutMode::Create { fs::hard_link(&draft, path) } else { fs::rename(&draft, path) }
        });
        unless_absent(fs::remove_file(&draft))?;
        match placed {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            placed => placed.and_then(|()| sync_folder(folder)).map(|()| true),
        }
    })
    .await
}

/// Deletes what a killed process left of making the local files of `folder` whose names begin with `stem`.
pub(super) async fn delete_drafts(folder: &Location, stem: &str) -> Result<()> {
    let start = format!(".{stem}");
    on_disk(folder, move |folder| {
        for entry in unless_absent(fs::read_dir(folder))?.into_iter().flatten() {
            let entry = entry?;
            if entry.file_name().to_str().is_some_and(|name| name.starts_with(&start) && name.ends_with(DRAFT)) {
                unless_absent(fs::remove_file(entry.path()))?;
            }
        }
        Ok(())
    })
    .await
}

/// Deletes files of `root`, and the folders below it that this empties. Missing ones are skipped.
pub async fn delete(stores: &Stores, root: &Location, files: Vec<Location>) -> Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    if root.local_path().is_some() {
        // A link is deleted, not followed, so only the folders count.
        files.iter().filter_map(Location::parent).dedup().try_for_each(|folder| confinement::check(&folder))?;
        return on_disk(root, move |root| {
            for path in files.iter().filter_map(Location::local_path) {
                unless_absent(fs::remove_file(&path))?;
                let mut folders =
                    path.ancestors().skip(1).take_while(|folder| *folder != root && folder.starts_with(root));
                let _ = folders.try_for_each(fs::remove_dir);
            }
            Ok(())
        })
        .await;
    }
    let paths = stream::iter(files).map(|file| Ok(file.path().clone()));
    let deleted = stores.store(root)?.delete_stream(paths.boxed()).map(|result| match result {
        Ok(_) | Err(object_store::Error::NotFound { .. }) => Ok(()),
        Err(error) => Err(store_error(root, error)),
    });
    deleted.try_collect().await
}

/// Deletes a folder with all that it holds. Links are not followed.
pub async fn delete_folder(stores: &Stores, folder: &Location) -> Result<()> {
    if folder.local_path().is_none() {
        let files = walk(stores, folder).await?.into_iter().map(|entry| entry.location).collect();
        return delete(stores, folder, files).await;
    }
    on_disk(folder, |path| match unless_absent(fs::symlink_metadata(path))? {
        Some(found) if found.is_dir() => unless_absent(fs::remove_dir_all(path)).map(drop),
        _ => unless_absent(fs::remove_file(path)).map(drop),
    })
    .await
}

#[derive(Debug)]
pub struct Entry {
    pub location: Location,
    /// Below the folder that was walked.
    pub path: String,
    pub size: u64,
    /// In milliseconds since 1970.
    pub modified: i64,
}

/// Every file in a folder, hidden or not, at any depth. A link counts as a file.
pub async fn walk(stores: &Stores, folder: &Location) -> Result<Vec<Entry>> {
    let entry = |location: Location, size, modified: chrono::DateTime<chrono::Utc>| {
        let path = location.relative_to(folder).unwrap_or_default().to_owned();
        Entry { location, path, size, modified: modified.timestamp_millis() }
    };
    if folder.local_path().is_none() {
        let objects = stores.store(folder)?.list(Some(folder.path()));
        let entries =
            objects.map_ok(|object| entry(folder.with_path(object.location), object.size, object.last_modified));
        return entries.try_collect().await.map_err(|error| store_error(folder, error));
    }
    let found = on_disk(folder, |root| {
        let (mut files, mut pending) = (Vec::new(), vec![root.to_owned()]);
        while let Some(folder) = pending.pop() {
            for child in unless_absent(fs::read_dir(folder))?.into_iter().flatten() {
                let child = child?;
                match unless_absent(child.metadata())? {
                    Some(found) if found.is_dir() => pending.push(child.path()),
                    Some(found) => files.push((child.path(), found.len(), found.modified()?)),
                    None => {}
                }
            }
        }
        Ok(files)
    });
    let found = found.await?.into_iter();
    found.map(|(path, size, modified)| Ok(entry(Location::local(&path)?, size, modified.into()))).collect()
}

/// Moves each file, in any order. One that somebody else has moved already is skipped.
pub(super) async fn move_all(stores: &Stores, root: &Location, moves: Vec<(Location, Location)>) -> Result<()> {
    if root.local_path().is_none() {
        let requests = stream::iter(moves).map(|(from, to)| move_object(stores, from, to));
        return requests.buffer_unordered(CONCURRENT_REQUESTS).try_collect().await;
    }
    moves.iter().try_for_each(|(from, to)| confinement::check(from).and(confinement::check(to)))?;
    on_disk(root, move |root| {
        let mut changed = std::collections::BTreeSet::new();
        for (from, to) in moves.iter().filter_map(|(from, to)| from.local_path().zip(to.local_path())) {
            if from.is_file() {
                to.parent().map(fs::create_dir_all).transpose()?;
                unless_absent(fs::rename(&from, &to))?;
            }
            fs::metadata(&to)?;
            changed.extend(to.ancestors().skip(1).take_while(|folder| folder.starts_with(root)).map(Path::to_owned));
        }
        changed.iter().try_for_each(|folder| sync_folder(folder))
    })
    .await
}

async fn move_object(stores: &Stores, from: Location, to: Location) -> Result<()> {
    let store = stores.store(&from)?;
    let moved = match store.rename(from.path(), to.path()).await {
        Err(object_store::Error::NotFound { .. }) => store.head(to.path()).await.map(drop),
        moved => moved,
    };
    moved.map_err(|error| store_error(&to, error))
}
