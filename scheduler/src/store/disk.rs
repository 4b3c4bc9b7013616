//! The store of a scheduler that runs alone: a locked folder, with a file for each key.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use headrace_plan::{Error, Result};

use super::JobStore;

const LOCK: &str = ".lock";
const DRAFT: &str = ".draft-";

pub struct Disk {
    folder: PathBuf,
    _lock: File,
}

impl Disk {
    pub fn open(state_dir: &Path) -> Result<Self> {
        let folder = state_dir.join("jobs");
        let unusable = |cause: &dyn std::fmt::Display| {
            Error::invalid(format!("Cannot keep jobs in {}: {cause}. Choose another --state-dir.", state_dir.display()))
        };
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(|error| unusable(&error))?;
        let lock = File::create(folder.join(LOCK)).map_err(|error| unusable(&error))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => unusable(&"another scheduler uses it"),
            TryLockError::Error(error) => unusable(&error),
        })?;
        for name in names(&folder).map_err(|error| unusable(&error))?.iter().filter(|name| name.starts_with(DRAFT)) {
            fs::remove_file(folder.join(name)).map_err(|error| unusable(&error))?;
        }
        Ok(Self { folder, _lock: lock })
    }

    async fn within<T: Send + 'static>(&self, work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static) -> Result<T> {
        let folder = self.folder.clone();
        let outcome = tokio::task::spawn_blocking(move || work(&folder)).await.map_err(Error::internal)?;
        outcome.map_err(|error| Error::failed(format!("Cannot keep jobs in {}: {error}.", self.folder.display())))
    }
}

fn names(folder: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

#[async_trait]
impl JobStore for Disk {
    async fn keys(&self) -> Result<Vec<String>> {
        Ok(self.within(names).await?.into_iter().filter(|name| !name.starts_with('.')).collect())
    }

    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let key = key.to_owned();
        self.within(move |folder| unless_absent(fs::read(folder.join(key)))).await
    }

    async fn put(&self, key: &str, value: Vec<u8>) -> Result<()> {
        let key = key.to_owned();
        self.within(move |folder| {
            let mut draft = tempfile::Builder::new().prefix(DRAFT).tempfile_in(folder)?;
            draft.write_all(&value)?;
            draft.as_file().sync_data()?;
            draft.persist(folder.join(key))?;
            File::open(folder)?.sync_all()
        })
        .await
    }

    async fn remove(&self, keys: &[String]) -> Result<()> {
        let keys = keys.to_vec();
        self.within(move |folder| {
            keys.iter().try_for_each(|key| unless_absent(fs::remove_file(folder.join(key))).map(drop))?;
            File::open(folder)?.sync_all()
        })
        .await
    }
}

/// For a scheduler that has no folder of its own, whose jobs end with it.
pub struct Nowhere;

#[async_trait]
impl JobStore for Nowhere {
    async fn keys(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn get(&self, _: &str) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    async fn put(&self, _: &str, _: Vec<u8>) -> Result<()> {
        Ok(())
    }

    async fn remove(&self, _: &[String]) -> Result<()> {
        Ok(())
    }

    fn is_lasting(&self) -> bool {
        false
    }
}
