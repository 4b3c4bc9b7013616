//! Ending a write whose driver is gone. That driver may only be frozen, and may wake at any point.

use std::fs;

use headrace_plan::Result;
use serde::{Deserialize, Serialize};

use super::direct::delete_files_of;
use super::files::{self, on_disk, unless_absent};
use super::folder::work_folder_beside;
use super::lease::{self, SEALED, WORK_FOLDER};
use super::manifest::{Manifest, SUCCESS};
use crate::location::Location;
use crate::stores::Stores;

/// All that another driver needs to find a write.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WriteMark {
    pub table: Location,
    pub id: String,
}

impl WriteMark {
    /// Whether a [`FolderWrite`](super::FolderWrite) has committed. If it has, the commit is finished. If
    /// not, it never will, provided that its driver can no longer pass the gate of its commit.
    pub async fn settle_folder(&self, stores: &Stores) -> Result<bool> {
        let Self { table, id } = self;
        let works: Vec<Location> = work_folder_beside(table).into_iter().chain([table.join(WORK_FOLDER)?]).collect();
        for work in works.iter().filter(|work| work.local_path().is_some()) {
            // A swap needs the sealed name, so this rename and the swap cannot both succeed.
            let (sealed, open) = (format!("{id}{SEALED}"), id.clone());
            on_disk(work, move |work| unless_absent(fs::rename(work.join(sealed), work.join(open)))).await?;
        }
        Manifest::revoke(stores, table, id).await?;
        let has_committed = self.shows(stores).await?;
        for work in &works {
            lease::clear(stores, work, id).await?;
        }
        Ok(has_committed)
    }

    /// Whether the table has the write's marker or, after later writes, any of its files.
    pub(super) async fn shows(&self, stores: &Stores) -> Result<bool> {
        if files::get(stores, &self.table.join(SUCCESS)?).await?.is_some_and(|last| last == self.id.as_bytes()) {
            return Ok(true);
        }
        let is_own = |path: &str| path.split('/').next() != Some(WORK_FOLDER) && path.contains(&self.id);
        Ok(files::walk(stores, &self.table).await?.iter().any(|file| is_own(&file.path)))
    }

    /// The folder for a write's files that are no part of the table.
    pub fn scratch(&self) -> Result<Location> {
        self.table.join(&format!("{WORK_FOLDER}/{}", self.id))
    }

    /// Deletes the data files of a [`DirectWrite`](super::DirectWrite) that will not commit.
    pub async fn delete_files(&self, stores: &Stores) -> Result<()> {
        delete_files_of(stores, &self.table, &self.id).await
    }

    /// Deletes the lease and scratch folder of a [`DirectWrite`](super::DirectWrite).
    pub async fn forget(&self, stores: &Stores) -> Result<()> {
        lease::clear(stores, &self.table.join(WORK_FOLDER)?, &self.id).await
    }
}
