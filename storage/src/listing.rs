//! Finding files. Local folders are read directly, which is faster than going through their store,
//! follows links and shows empty folders.

use std::io::ErrorKind;
use std::time::SystemTime;

use chrono::{DateTime, Utc};
use datafusion::common::runtime::SpawnedTask;
use futures::TryStreamExt;
use headrace_plan::{Error, Result};
use object_store::{ObjectMeta, ObjectStoreExt};

use crate::confinement;
use crate::location::Location;
use crate::stores::{Stores, io_error, store_error};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileEntry {
    pub location: Location,
    pub size: u64,
    pub modified: DateTime<Utc>,
}

/// What a folder holds directly, in name order. Hidden names are included.
#[derive(Debug, Default)]
pub struct Children {
    pub files: Vec<FileEntry>,
    pub folders: Vec<Location>,
}

/// What a folder holds at any depth.
#[derive(Debug, Default)]
pub struct Listing {
    /// The files that Spark would read, in path order.
    pub files: Vec<FileEntry>,
    /// The hidden names directly in the folder, such as `_SUCCESS` and `_delta_log`.
    pub hidden: Vec<String>,
}

/// Whether Spark skips a file or folder of this name.
pub fn is_hidden(name: &str) -> bool {
    (name.starts_with('_') && !name.contains('='))
        || name.starts_with('.')
        || name.ends_with("._COPYING_")
        || name.ends_with("_$folder$")
}

impl Stores {
    /// The file at `location`, or `None` for a folder or nothing.
    pub async fn file(&self, location: &Location) -> Result<Option<FileEntry>> {
        confinement::check(location)?;
        if let Some(path) = location.local_path() {
            return match std::fs::metadata(path) {
                Ok(metadata) => Ok(metadata.is_file().then(|| local_entry(location.clone(), &metadata))),
                Err(error) if is_absence(&error) => Ok(None),
                Err(error) => Err(io_error(location, error)),
            };
        }
        if location.path().is_root() {
            return Ok(None);
        }
        match self.store(location)?.head(location.path()).await {
            Ok(object) => Ok(Some(remote_entry(location, object))),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(store_error(location, error)),
        }
    }

    /// A remote folder exists while it holds anything.
    pub async fn is_folder(&self, location: &Location) -> Result<bool> {
        confinement::check(location)?;
        if let Some(path) = location.local_path() {
            return Ok(path.is_dir());
        }
        let first = self.store(location)?.list(Some(location.path())).try_next().await;
        Ok(first.map_err(|error| store_error(location, error))?.is_some())
    }

    /// A missing folder has no children.
    pub async fn children(&self, folder: &Location) -> Result<Children> {
        if folder.local_path().is_some() {
            let folder = folder.clone();
            return blocking(move || local_children(&folder)).await;
        }
        let found = self.store(folder)?.list_with_delimiter(Some(folder.path())).await;
        let found = found.map_err(|error| store_error(folder, error))?;
        let objects = found.objects.into_iter().filter(|object| object.location != *folder.path());
        Ok(Children {
            files: objects.map(|object| remote_entry(folder, object)).collect(),
            folders: found.common_prefixes.into_iter().map(|path| folder.with_path(path)).collect(),
        })
    }

    /// A missing folder has no files.
    pub async fn list(&self, folder: &Location) -> Result<Listing> {
        let mut listing = if folder.local_path().is_some() {
            let folder = folder.clone();
            blocking(move || list_local(&folder)).await?
        } else {
            self.list_remote(folder).await?
        };
        listing.files.sort_unstable_by(|a, b| a.location.cmp(&b.location));
        listing.hidden.sort_unstable();
        listing.hidden.dedup();
        Ok(listing)
    }

    async fn list_remote(&self, folder: &Location) -> Result<Listing> {
        let mut listing = Listing::default();
        let mut objects = self.store(folder)?.list(Some(folder.path()));
        while let Some(object) = objects.try_next().await.map_err(|error| store_error(folder, error))? {
            let entry = remote_entry(folder, object);
            let relative = entry.location.relative_to(folder).unwrap_or_default();
            match relative.split('/').enumerate().find(|(_, name)| is_hidden(name)) {
                Some((0, name)) => listing.hidden.push(name.to_owned()),
                // Tools mark folders with empty objects.
                None if entry.size > 0 && !relative.is_empty() => listing.files.push(entry),
                _ => {}
            }
        }
        Ok(listing)
    }
}

/// Runs `work` where it may block.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    SpawnedTask::spawn_blocking(work).join().await.map_err(Error::internal)?
}

fn list_local(root: &Location) -> Result<Listing> {
    let mut listing = Listing::default();
    let mut pending = vec![root.clone()];
    while let Some(folder) = pending.pop() {
        let Children { files, folders } = local_children(&folder)?;
        if folder == *root {
            let names = files.iter().map(|file| &file.location).chain(&folders).map(Location::name);
            listing.hidden = names.filter(|name| is_hidden(name)).map(str::to_owned).collect();
        }
        listing.files.extend(files.into_iter().filter(|file| !is_hidden(file.location.name())));
        pending.extend(folders.into_iter().filter(|child| !is_hidden(child.name())));
    }
    listing.files.iter().try_for_each(|file| confinement::check(&file.location))?;
    Ok(listing)
}

fn local_children(folder: &Location) -> Result<Children> {
    confinement::check(folder)?;
    let mut children = Children::default();
    let entries = match std::fs::read_dir(folder.to_string()) {
        Err(error) if is_absence(&error) => return Ok(children),
        entries => entries.map_err(|error| io_error(folder, error))?,
    };
    for entry in entries {
        let entry = entry.map_err(|error| io_error(folder, error))?;
        let location = Location::local(&entry.path())?;
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            children.folders.push(location);
            continue;
        }
        match std::fs::metadata(entry.path()) {
            Ok(metadata) if metadata.is_dir() => children.folders.push(location),
            Ok(metadata) => children.files.push(local_entry(location, &metadata)),
            Err(error) if is_absence(&error) => {}
            Err(error) => return Err(io_error(&location, error)),
        }
    }
    children.files.sort_unstable_by(|a, b| a.location.cmp(&b.location));
    children.folders.sort_unstable();
    Ok(children)
}

fn is_absence(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn local_entry(location: Location, metadata: &std::fs::Metadata) -> FileEntry {
    FileEntry { location, size: metadata.len(), modified: metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH).into() }
}

fn remote_entry(neighbour: &Location, object: ObjectMeta) -> FileEntry {
    FileEntry { location: neighbour.with_path(object.location), size: object.size, modified: object.last_modified }
}
