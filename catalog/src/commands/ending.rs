//! How a command ends: it notes its intent, commits, and then changes the registry.

use std::sync::atomic::Ordering;

use async_trait::async_trait;
use headrace_delta::write::{Change, Definition, Transaction, Witness};
use headrace_plan::Result;
use headrace_storage::write::{Commit, FolderWrite, WriteMark};

use super::Run;
use crate::journal::{Ending, Intent, StoredOutcome, Write};
use crate::runner::Outcome;
use crate::steps::Step;

struct DeltaWitness<'a> {
    run: &'a Run<'a>,
    write: WriteMark,
    outcome: &'a Outcome,
}

#[async_trait]
impl Witness for DeltaWitness<'_> {
    async fn permit(&self, version: u64) -> Result<()> {
        self.run.note(Some(Write::Delta(self.write.clone(), Some(version))), Some(self.outcome)).await
    }
}

impl Run<'_> {
    /// Has `step` taken once the command has succeeded. Call it before the commit, if there is one.
    pub(super) fn afterwards(&self, step: Step) {
        self.steps.lock().push(step);
    }

    pub(super) async fn take_steps(&self, outcome: &Outcome) -> Result<()> {
        if self.is_dry || self.steps.lock().is_empty() {
            return Ok(());
        }
        self.note(None, Some(outcome)).await?;
        let (registry, steps) = (self.catalog.registry()?, std::mem::take(&mut *self.steps.lock()));
        for step in steps {
            step.take(registry.as_ref(), &self.catalog.stores, self.settings()).await?;
        }
        Ok(())
    }

    /// With `outcome`, the command has only its steps left once `write` has committed.
    pub(super) async fn note(&self, write: Option<Write>, outcome: Option<&Outcome>) -> Result<()> {
        let Some(journal) = &self.catalog.journal else { return Ok(()) };
        let ending = |outcome| -> Result<Ending> {
            let steps = self.steps.lock().clone();
            let registry = (!steps.is_empty()).then(|| self.catalog.registry_address()).transpose()?;
            let is_silent = self.is_silent.load(Ordering::Relaxed);
            Ok(Ending {
                registry,
                steps,
                outcome: StoredOutcome::of(if is_silent { &Outcome::Done } else { outcome })?,
            })
        };
        let intent = Intent { write, ending: outcome.map(ending).transpose()? };
        journal.note(intent).await
    }

    /// `outcome` is the command's, if this commit is its last.
    pub(super) async fn commit_folder(
        &self,
        write: FolderWrite,
        commit: Commit,
        outcome: Option<&Outcome>,
    ) -> Result<()> {
        let gate = self.note(Some(Write::Folder(write.mark())), outcome);
        write.commit_after(commit, gate).await
    }

    /// Commits the change that was prepared. If there is none, or preparing failed, the table stays as it was.
    pub(super) async fn commit_delta(
        &self,
        transaction: Transaction<'_>,
        definition: &Definition,
        prepared: Result<Option<Change>>,
        outcome: Outcome,
    ) -> Result<Outcome> {
        let is_durable = self.catalog.journal.as_ref().is_some_and(|journal| journal.is_durable());
        let prepared = match prepared {
            Ok(Some(change)) if !is_durable => self.note(None, Some(&outcome)).await.map(|()| Some(change)),
            prepared => prepared,
        };
        match prepared {
            Ok(Some(change)) => {
                let witness = DeltaWitness { run: self, write: transaction.write.mark(), outcome: &outcome };
                transaction.commit(definition, change, is_durable.then_some(&witness as &dyn Witness)).await?;
            }
            unchanged => {
                transaction.abort().await;
                unchanged?;
            }
        }
        Ok(outcome)
    }
}
