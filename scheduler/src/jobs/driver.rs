//! Runs an accepted job to its end.

use std::sync::Arc;
use std::time::Duration;

use headrace_engine::{Checkpoint, Engine, Events, Job, Journal};
use headrace_plan::job::{Event, Report};
use headrace_plan::secrets::{Secrets, holds_secrets};
use headrace_plan::settings::names_a_store;
use headrace_plan::{Error, JobSpec, Result, Settings};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tracing::{Instrument, info, info_span};

use super::JobRecord;
use super::relay::{Owner, Relay};
use super::stored::SPEC;
use crate::cluster::Cluster;
use crate::runner::ClusterRunner;

/// How long a job that was taken over waits for its client.
const CLIENT_PATIENCE: Duration = Duration::from_secs(30);
/// Keeps a job that brings down its scheduler from doing so for ever.
const MOST_TAKEOVERS: u32 = 10;

pub struct Driver {
    pub engine: Arc<Engine>,
    pub cluster: Arc<Cluster>,
    pub settings: Settings,
    pub planners: Handle,
}

impl Driver {
    /// Adds the cluster's settings where the job has none.
    pub fn complete(&self, spec: &mut JobSpec) -> Result<()> {
        for (name, value) in &spec.settings {
            if names_a_store(name) && self.settings.given(name) != Some(value) {
                return Err(Error::invalid(format!(
                    "A job may not set `{name}` to other than the cluster's value. \
                     Give it to the scheduler and the executors with --conf."
                )));
            }
        }
        for (name, value) in self.settings.iter() {
            spec.settings.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        }
        Ok(())
    }

    pub(super) async fn start(
        self: Arc<Self>,
        record: Arc<JobRecord>,
        checkpoint: Checkpoint,
        spec: JobSpec,
        owner: Option<Owner>,
    ) {
        info!(job = %record.id, name = ?record.status().name, "A job began.");
        let (mut relay, desk) = Relay::new(&record);
        relay.attach(&spec, holds_secrets(&spec), owner).await;
        let outcome = self.drive(&mut relay, record, spec, Journal::new(checkpoint, desk)).await;
        relay.finish(outcome).await;
    }

    /// Goes on with a job of an earlier leader. The job's client may come back as soon as this has been called.
    pub(super) fn resume(
        self: Arc<Self>,
        record: Arc<JobRecord>,
        checkpoint: Option<Checkpoint>,
    ) -> impl Future<Output = ()> + Send {
        let (vacancy, client) = oneshot::channel();
        if !record.traits.is_detached && checkpoint.is_some() {
            *record.vacancy.lock() = Some(vacancy);
        }
        async move {
            let (mut relay, desk) = Relay::new(&record);
            let outcome = async {
                let checkpoint =
                    checkpoint.ok_or_else(|| interrupted("The scheduler went away before the job ended"))?;
                record.history.send_modify(|history| history.status.takeovers += 1);
                record.save(Some(checkpoint.clone())).await?;
                let (statement, journal) = (checkpoint.done + 1, Journal::new(checkpoint, desk));
                journal.settle(&self.engine, &self.settings).await?;
                if record.status().takeovers > MOST_TAKEOVERS {
                    return Err(interrupted(&format!(
                        "The job outlasted {MOST_TAKEOVERS} schedulers, and is given up"
                    )));
                }
                let (spec, owner) = self.recover_spec(&record, client).await?;
                info!(job = %record.id, statement, "A job was resumed.");
                relay.attach(&spec, holds_secrets(&spec), owner).await;
                let note = format!("A scheduler took the job over, and goes on with statement {statement}.");
                relay.pass_on(Event::Note(note)).await;
                self.drive(&mut relay, Arc::clone(&record), spec, journal).await
            };
            let outcome = outcome.await;
            relay.finish(outcome).await;
            record.vacancy.lock().take();
        }
    }

    async fn recover_spec(
        &self,
        record: &JobRecord,
        client: oneshot::Receiver<(JobSpec, Owner)>,
    ) -> Result<(JobSpec, Option<Owner>)> {
        if record.traits.is_detached {
            let mut spec = record.key.get(record.term.store.as_ref(), SPEC).await??;
            return self.complete(&mut spec).map(|()| (spec, None));
        }
        match record.cancel.run_until_cancelled(tokio::time::timeout(CLIENT_PATIENCE, client)).await {
            Some(Ok(Ok((spec, owner)))) => Ok((spec, Some(owner))),
            Some(_) => {
                let message = "The job was cancelled, since its client did not come back after a takeover.";
                Err(Error { message: message.to_owned(), ..Error::cancelled() })
            }
            None => Err(Error::cancelled()),
        }
    }

    async fn drive(
        self: Arc<Self>,
        relay: &mut Relay,
        record: Arc<JobRecord>,
        spec: JobSpec,
        journal: Arc<Journal>,
    ) -> Result<Report> {
        record.trace.hide(Secrets::of(&spec));
        let (events, heard) = Events::channel();
        let (planners, span) = (self.planners.clone(), info_span!("job", job = %record.id));
        relay.serve(planners.spawn(self.run(record, spec, events, journal).instrument(span)), heard).await
    }

    async fn run(
        self: Arc<Self>,
        record: Arc<JobRecord>,
        spec: JobSpec,
        events: Events,
        journal: Arc<Journal>,
    ) -> Result<Report> {
        let runner = ClusterRunner {
            engine: &self.engine,
            cluster: &self.cluster,
            events: &events,
            waits_for_executors: !spec.explain,
            trace: &record.trace,
            record: &|stages| record.add_stages(stages),
        };
        let job = Job { spec: &spec, engine: &self.engine, runner: &runner, events: &events, cancel: &record.cancel };
        job.run_with(Some(journal)).await
    }
}

impl JobRecord {
    /// Gives a job that was taken over its client again. Returns the owner if the job waits for none.
    pub(super) fn offer(&self, spec: JobSpec, owner: Owner) -> Option<Owner> {
        let Some(vacancy) = self.vacancy.lock().take() else { return Some(owner) };
        vacancy.send((spec, owner)).err().map(|(_, owner)| owner)
    }
}

fn interrupted(cause: &str) -> Error {
    Error::failed(format!("{cause}. Each output holds its old rows or all its new ones."))
}
