//! What a statement notes as it goes, so that another driver can finish it or safely start it again.
//!
//! A command notes its [`Intent`] before each change that others could see. A driver that has been replaced
//! can note nothing, so its last intent names the only change that it may still make. [`Intent::settle`]
//! either finishes that change or prevents it.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use async_trait::async_trait;
use headrace_functions::errors::OrError;
use headrace_plan::job::Written;
use headrace_plan::{Field, Result, Settings};
use headrace_storage::write::WriteMark;
use headrace_storage::{Location, Stores};
use serde::{Deserialize, Serialize};

use crate::runner::Outcome;
use crate::steps::{RegistryAddress, Step};

/// The version of each Delta table that a statement has opened.
pub type Pins = BTreeMap<Location, u64>;

#[async_trait]
pub trait Journal: Send + Sync {
    /// Whether another driver could ever read it.
    fn is_durable(&self) -> bool;

    /// The version that an interrupted run of this statement opened.
    fn pinned(&self, table: &Location) -> Option<u64>;

    async fn pin(&self, table: &Location, version: u64) -> Result<()>;

    /// The last intent of an interrupted run of this statement, for a command that must settle it itself.
    fn interrupted(&self) -> Option<Intent> {
        None
    }

    /// Replaces the statement's intent. Fails once this driver may have been replaced.
    async fn note(&self, intent: Intent) -> Result<()>;

    /// Fails as [`Journal::note`] would, at no cost.
    fn check(&self) -> Result<()>;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Intent {
    pub(crate) write: Option<Write>,
    /// Set if nothing else is left of the command once `write` has committed.
    pub(crate) ending: Option<Ending>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Write {
    Folder(WriteMark),
    /// With the version that it is about to try.
    Delta(WriteMark, Option<u64>),
    /// The command settles it when it runs again.
    Postgres(headrace_postgres::Attempt),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Ending {
    /// Absent if there are no steps.
    pub registry: Option<RegistryAddress>,
    pub steps: Vec<Step>,
    pub outcome: StoredOutcome,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum StoredOutcome {
    Done,
    /// As an Arrow IPC stream.
    Rows(Vec<Field>, Vec<u8>),
    Written(Written),
}

impl Intent {
    /// Whether the command has reached its commit.
    pub fn is_final(&self) -> bool {
        self.ending.is_some()
    }

    /// The outcome of the interrupted command, or `None` if it must run again.
    pub async fn settle(
        self,
        stores: &Arc<Stores>,
        settings: &Arc<Settings>,
        journal: &dyn Journal,
    ) -> Result<Option<Outcome>> {
        while_current(journal, Box::pin(self.conclude(stores, settings))).await
    }

    async fn conclude(self, stores: &Arc<Stores>, settings: &Arc<Settings>) -> Result<Option<Outcome>> {
        let has_committed = match &self.write {
            Some(Write::Folder(write)) => write.settle_folder(stores).await?,
            Some(Write::Delta(write, version)) => headrace_delta::write::settle(stores, write, *version).await?,
            Some(Write::Postgres(_)) => false,
            None => true,
        };
        let Some(ending) = self.ending.filter(|_| has_committed) else { return Ok(None) };
        if let Some(registry) = &ending.registry {
            let registry = registry.open(stores, settings)?;
            for step in ending.steps {
                if let Some(step) = step.remainder(registry.as_ref()).await? {
                    step.take(registry.as_ref(), stores, settings).await?;
                }
            }
        }
        ending.outcome.read().map(Some)
    }
}

/// Abandons `work` as a crash would, once the driver may have been replaced. One that wakes from a freeze then
/// sends no further request, such as one to delete a table that its successor has since made again.
pub(crate) async fn while_current<T>(journal: &dyn Journal, work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut work = pin!(work);
    std::future::poll_fn(|context| {
        journal.check()?;
        work.as_mut().poll(context)
    })
    .await
}

impl StoredOutcome {
    pub fn of(outcome: &Outcome) -> Result<Self> {
        Ok(match outcome {
            Outcome::Written(summary) => Self::Written(summary.clone()),
            Outcome::Rows { fields, batches } if !batches.is_empty() => {
                let mut writer = StreamWriter::try_new(Vec::new(), &batches[0].schema()).or_error()?;
                batches.iter().try_for_each(|batch| writer.write(batch)).or_error()?;
                Self::Rows(fields.clone(), writer.into_inner().or_error()?)
            }
            _ => Self::Done,
        })
    }

    fn read(self) -> Result<Outcome> {
        Ok(match self {
            Self::Done => Outcome::Done,
            Self::Written(summary) => Outcome::Written(summary),
            Self::Rows(fields, stream) => {
                let batches = StreamReader::try_new(stream.as_slice(), None).and_then(Iterator::collect).or_error()?;
                Outcome::Rows { fields, batches }
            }
        })
    }
}
