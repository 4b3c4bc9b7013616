//! Taking a job in. It is accepted once the store has it.

use std::ops::Deref;
use std::sync::Arc;

use headrace_engine::Checkpoint;
use headrace_plan::job::{Event, Report};
use headrace_plan::secrets::{Secrets, holds_secrets, without_secrets};
use headrace_plan::{Error, ErrorKind, Result};
use headrace_proto::jobs::{JobId, Submission};
use tokio::sync::oneshot;
use tonic::Status;
use tracing::warn;

use super::record::Traits;
use super::relay::Owner;
use super::stored::{SPEC, encode};
use super::{Driver, JobRecord, Registry};

const LONGEST_NAME: usize = 1000;
const LARGEST_JOB: usize = 64 << 20;

impl Registry {
    /// Starts a job, unless its id is known. With an `owner` it lives and dies with that client, which gets its
    /// updates. Returns the record, and the owner if the job has no use for it.
    pub async fn admit(
        self: &Arc<Self>,
        driver: &Arc<Driver>,
        Submission { id, mut spec }: Submission,
        owner: Option<Owner>,
    ) -> Result<(Arc<JobRecord>, Option<Owner>), Status> {
        let term = self.term()?;
        if spec.name.len().max(id.0.len()) > LONGEST_NAME {
            return Err(Status::invalid_argument(format!("A job's name may have at most {LONGEST_NAME} bytes.")));
        }
        if encode(&spec).map_err(refusal)?.len() > LARGEST_JOB {
            let most = LARGEST_JOB >> 20;
            return Err(Status::invalid_argument(format!("A job may take at most {most} MiB. Put data in files.")));
        }
        let (is_detached, has_secrets, has_standbys) = (owner.is_none(), holds_secrets(&spec), term.elected.is_some());
        if is_detached && has_secrets && has_standbys {
            return Err(Status::invalid_argument(
                "This job carries a password or a key, which etcd must not keep, so it could not be taken over. \
                 Wait for it, without --deploy-mode cluster, or give the secret to the schedulers with --conf.",
            ));
        }
        let is_durable = if is_detached { term.store.is_lasting() && !has_secrets } else { has_standbys };
        let stored_spec = (is_detached && is_durable).then(|| without_secrets(&spec));
        let name = Secrets::of(&spec).redact(&spec.name);
        driver.complete(&mut spec).map_err(refusal)?;
        let (record, is_new) = self.enter(&term, id, name, Traits { is_detached, is_durable, has_secrets })?;
        if !is_new {
            record.wait_for(|history| history.is_accepted.is_some()).await;
            if record.history.borrow().is_accepted != Some(true) {
                return Err(Status::unavailable("The job could not be stored"));
            }
            let owner = owner.and_then(|owner| record.offer(spec, owner));
            return Ok((record, owner));
        }
        if is_detached && has_secrets && term.store.is_lasting() {
            let note = "This job carries a secret, which is not stored, so it would not outlast the scheduler.";
            record.note(&Event::Note(note.to_owned()));
        }

        // In a task of its own, since the caller may go away.
        let (verdict, heard) = oneshot::channel();
        let (registry, driver, job) = (Arc::clone(self), Arc::clone(driver), Arc::clone(&record));
        self.spawn(&term, async move {
            let checkpoint = Checkpoint::start();
            let stored = async {
                if let Some(spec) = stored_spec {
                    job.key.put(job.term.store.as_ref(), SPEC, &spec).await?;
                }
                job.save(is_durable.then(|| checkpoint.clone())).await
            };
            let stored = match stored.await {
                // Only its history needs the store, so a full disk does not stop it.
                Err(error) if !is_durable && job.term.check().is_ok() => {
                    warn!(job = %job.id, "The job could not be stored. {error}");
                    Ok(())
                }
                stored => stored,
            };
            let is_accepted = stored.is_ok();
            job.history.send_modify(|history| history.is_accepted = Some(is_accepted));
            if !is_accepted {
                registry.withdraw(&job);
            }
            let _ = verdict.send(stored);
            if is_accepted {
                driver.start(job, checkpoint, spec, owner).await;
            }
        });
        match heard.await.map_err(Error::internal).flatten() {
            Ok(()) => Ok((record, None)),
            Err(error) if term.check().is_err() => Err(Status::unavailable(error.message)),
            Err(error) => Err(refusal(error)),
        }
    }

    /// Lists work that its caller runs, such as a query of Spark Connect. No other scheduler resumes it.
    pub async fn track(self: &Arc<Self>, name: &str) -> Result<Tracked, Status> {
        let term = self.term()?;
        let name = name[..name.floor_char_boundary(LONGEST_NAME)].to_owned();
        let (record, _) = self.enter(&term, JobId::random(), name, Traits::default())?;
        record.history.send_modify(|history| history.is_accepted = Some(true));
        let (ending, outcome) = oneshot::channel();
        let job = Arc::clone(&record);
        self.spawn(&term, async move {
            job.end(outcome.await.unwrap_or_else(|_| Err(Error::cancelled()))).await;
        });
        Ok(Tracked { record, ending })
    }
}

/// A job that its holder runs. Dropping it ends the job as killed.
pub struct Tracked {
    record: Arc<JobRecord>,
    ending: oneshot::Sender<Result<Report>>,
}

impl Tracked {
    pub async fn end(self, outcome: Result<Report>) {
        let _ = self.ending.send(outcome);
        self.record.wait_for(|history| history.status.outcome.is_some()).await;
    }
}

impl Deref for Tracked {
    type Target = Arc<JobRecord>;

    fn deref(&self) -> &Self::Target {
        &self.record
    }
}

pub(super) fn refusal(error: Error) -> Status {
    match error.kind {
        ErrorKind::Invalid | ErrorKind::Unsupported => Status::invalid_argument(error.message),
        _ => Status::resource_exhausted(error.message),
    }
}
