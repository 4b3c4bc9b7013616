//! A write that takes effect once, however often it is asked for.
//!
//! Each attempt claims the next number in a folder, and notes there what it is about to commit. A later attempt
//! settles those notes before it writes. An attempt that finds a later claim after noting gives up, so of two that
//! overlap, either the first stops or the second sees its note.

use std::sync::Arc;

use async_trait::async_trait;
use headrace_catalog::{Intent, Journal, Outcome, SessionCatalog};
use headrace_plan::{Command, Error, Result};
use headrace_storage::write::files;
use headrace_storage::{Location, Stores};

use crate::driver::Driver;

struct Attempt {
    stores: Arc<Stores>,
    folder: Location,
    number: usize,
    interrupted: Option<Intent>,
}

impl Attempt {
    fn claim(&self, number: usize) -> Result<Location> {
        self.folder.join(&format!("{number}.claim"))
    }

    fn intent(&self, number: usize) -> Result<Location> {
        self.folder.join(&format!("{number}.v1.json"))
    }
}

#[async_trait]
impl Journal for Attempt {
    fn is_durable(&self) -> bool {
        true
    }

    fn pinned(&self, _: &Location) -> Option<u64> {
        None
    }

    async fn pin(&self, _: &Location, _: u64) -> Result<()> {
        Ok(())
    }

    fn interrupted(&self) -> Option<Intent> {
        self.interrupted.clone()
    }

    async fn note(&self, intent: Intent) -> Result<()> {
        let content = serde_json::to_vec(&intent).map_err(Error::internal)?;
        files::put(&self.stores, &self.intent(self.number)?, content).await?;
        // The folder is deleted once a later attempt has succeeded.
        let is_superseded = self.stores.file(&self.claim(self.number + 1)?).await?.is_some()
            || self.stores.file(&self.claim(self.number)?).await?.is_none();
        if is_superseded { Err(Error::failed("Another run has taken over this write.")) } else { Ok(()) }
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }
}

impl Driver<'_> {
    /// Runs `command`, unless an attempt that kept its notes in the folder `journal` has committed.
    pub async fn once(&self, journal: &str, command: Command) -> Result<Outcome> {
        self.once_with(journal, |catalog| async move { catalog.run(command, self).await }).await
    }

    /// As [`Self::once`], for any write that keeps its notes through the catalog that it is given.
    pub async fn once_with<F>(&self, journal: &str, write: impl FnOnce(SessionCatalog) -> F) -> Result<Outcome>
    where
        F: Future<Output = Result<Outcome>>,
    {
        let (stores, folder) = (Arc::clone(self.stores), self.locate(journal)?);
        let mut attempt = Attempt { stores, folder, number: 1, interrupted: None };
        while !files::put_new(self.stores, &attempt.claim(attempt.number)?, Vec::new()).await? {
            attempt.number += 1;
        }
        let semantics = self.semantics();
        for earlier in (1..attempt.number).rev() {
            let file = attempt.intent(earlier)?;
            let Some(content) = files::get(self.stores, &file).await? else { continue };
            let intent: Intent = serde_json::from_slice(&content).map_err(|error| {
                Error::failed(format!("The note of an interrupted write cannot be read: {error}.")).at(&file)
            })?;
            attempt.interrupted.get_or_insert_with(|| intent.clone());
            if let Some(outcome) = intent.settle(self.stores, &semantics.settings, &attempt).await? {
                return Ok(outcome);
            }
        }
        let catalog = SessionCatalog::new(semantics, self.working_dir, Arc::clone(self.stores), &semantics.database);
        write(catalog.with_journal(Some(Arc::new(attempt)))).await
    }
}
