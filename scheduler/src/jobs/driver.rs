//! Runs an accepted job to its end.

use std::sync::Arc;

use headrace_engine::{Engine, Events, Job};
use headrace_plan::job::Report;
use headrace_plan::settings::names_a_store;
use headrace_plan::{Error, JobSpec, Result, Settings};
use headrace_proto::jobs::Update;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tonic::Status;
use tracing::info;

use super::registry::JobRecord;
use crate::cluster::Cluster;
use crate::runner::ClusterRunner;

/// The client that a job lives and dies with.
pub type Owner = mpsc::Sender<Result<Update, Status>>;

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

    pub async fn drive(self: Arc<Self>, record: Arc<JobRecord>, spec: JobSpec, owner: Option<Owner>) {
        info!(job = %record.id, name = ?spec.name, "A job began.");
        let (events, mut heard) = Events::channel();
        let (planners, counters) = (self.planners.clone(), self.cluster.counters.clone());
        record.trace.hide(headrace_plan::secrets::Secrets::of(&spec));
        let job = planners.spawn(self.run(Arc::clone(&record), spec, events));
        let relay = async {
            while let Some(event) = heard.recv().await {
                record.note(&event);
                if let Some(owner) = &owner {
                    record.cancel.run_until_cancelled(owner.send(Ok(Update::Event(event)))).await;
                }
            }
        };
        let watch_owner = async {
            if let Some(owner) = &owner {
                owner.closed().await;
                record.cancel.cancel();
            }
            std::future::pending().await
        };
        tokio::select! {
            () = relay => {}
            () = watch_owner => {}
        }
        // A panic fails only its own job.
        let outcome = job.await.unwrap_or_else(|panic| Err(Error::internal(panic)));
        record.trace.seal();
        record.end(outcome.clone());
        counters.count_job(record.status().state(), record.status().seconds);
        info!(job = %record.id, state = record.status().state(), "A job ended.");
        if let Some(owner) = owner {
            let _ = owner.send(Ok(Update::Ended(outcome))).await;
        }
    }

    async fn run(self: Arc<Self>, record: Arc<JobRecord>, spec: JobSpec, events: Events) -> Result<Report> {
        let runner = ClusterRunner {
            engine: &self.engine,
            cluster: &self.cluster,
            events: &events,
            waits_for_executors: !spec.explain,
            trace: &record.trace,
            record: &|stages| record.add_stages(stages),
        };
        Job { spec: &spec, engine: &self.engine, runner: &runner, events: &events, cancel: &record.cancel }.run().await
    }
}
