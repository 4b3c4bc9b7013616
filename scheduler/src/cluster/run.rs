//! One try at one plan: a job, in Ballista's words.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ballista_core::JobId;
use ballista_core::serde::protobuf::{FailedJob, JobStatus, job_status};
use ballista_scheduler::state::execution_graph::ExecutionGraphBox;
use ballista_scheduler::state::execution_stage::ExecutionStage;
use datafusion::prelude::SessionContext;
use headrace_engine::{Events, PROGRESS_INTERVAL};
use headrace_plan::job::{Progress, Reading};
use headrace_plan::{Error, Result};
use headrace_proto::jobs::StageStatus;
use headrace_proto::tasks::{AttemptId, ToExecutor};
use headrace_shuffle::Location;
use parking_lot::Mutex;
use tokio::sync::{RwLock, mpsc};

use super::Cluster;
use super::lineage::{self, Broken};
use crate::stages::Stages;

/// A graph with no task running or waiting for this long has lost an update, and will never finish.
const STALL: Duration = Duration::from_secs(2);

pub enum RunFailure {
    /// The plan itself failed.
    Fatal(Error),
    /// The cluster failed it, so another try may pass.
    Lost(String),
}

impl From<Broken> for RunFailure {
    fn from(Broken(cause): Broken) -> Self {
        Self::Lost(cause)
    }
}

/// Dropping it cancels its tasks and discards its shuffle data.
pub struct Run {
    cluster: Arc<Cluster>,
    state: Arc<RunState>,
    updates: mpsc::Receiver<JobStatus>,
    stage_count: usize,
}

/// What a run shares with the links.
pub(super) struct RunState {
    id: JobId,
    /// Kept here because Ballista drops a graph from its cache as soon as it ends.
    graph: OnceLock<Arc<RwLock<ExecutionGraphBox>>>,
    pub record: Mutex<Record>,
}

#[derive(Default)]
pub(super) struct Record {
    /// The first, which ends the run.
    pub failure: Option<RunFailure>,
    /// For the job's log.
    pub notes: Vec<String>,
    pub attempts: HashMap<AttemptId, Attempt>,
    /// By stage and stage attempt.
    pub superseded: HashMap<(usize, usize), Vec<AttemptId>>,
    pub stages: BTreeMap<usize, StageStatus>,
}

pub(super) struct Attempt {
    pub executor: String,
    /// The stage, and which of its attempts.
    pub stage: (usize, usize),
    pub partitions: usize,
    pub reading: Reading,
}

impl RunState {
    pub fn graph(&self, cluster: &Cluster) -> Option<&Arc<RwLock<ExecutionGraphBox>>> {
        if self.graph.get().is_none() {
            let running = cluster.ballista.state.task_manager.get_running_job_cache();
            let _ = self.graph.set(Arc::clone(&running.get(&self.id)?.execution_graph));
        }
        self.graph.get()
    }
}

impl Run {
    pub async fn start(cluster: &Arc<Cluster>, stages: &Stages) -> Result<Self> {
        let id = JobId::new(cluster.next_number().to_string());
        let state = Arc::new(RunState { id: id.clone(), graph: OnceLock::new(), record: Mutex::default() });
        cluster.runs.lock().insert(id.to_string(), Arc::clone(&state));
        // Ballista sends one update for each stage, and one at the end.
        let (subscriber, updates) = mpsc::channel(stages.count() + 8);
        let run = Self { cluster: Arc::clone(cluster), state, updates, stage_count: stages.count() };

        let tasks = &cluster.ballista.state.task_manager;
        let context = Arc::new(SessionContext::new_with_config(stages.config.clone()));
        tasks.queue_job(&id, "", 0).map_err(Error::internal)?;
        let submitted = tasks.submit_physical_plan(&id, "", context, Arc::clone(&stages.plan), 0, Some(subscriber));
        submitted.await.map_err(Error::internal)?;
        cluster.changes.send_replace(());
        Ok(run)
    }

    /// Where the last stage's rows lie, in the order of its partitions.
    pub async fn finish(&mut self, events: &Events) -> Result<Vec<Location>, RunFailure> {
        let Some(graph) = self.state.graph(&self.cluster).cloned() else {
            // Only a task that cannot be encoded ends a job this soon.
            return Err(match self.updates.recv().await.and_then(|update| update.status) {
                Some(job_status::Status::Failed(failed)) => failure_of(&failed),
                _ => RunFailure::Lost("Ballista dropped it.".to_owned()),
            });
        };
        let mut busy_at = Instant::now();
        loop {
            tokio::select! {
                Some(_) = self.updates.recv() => {}
                () = tokio::time::sleep(PROGRESS_INTERVAL) => {}
            }
            let notes = std::mem::take(&mut self.state.record.lock().notes);
            for note in notes {
                events.note(note).await.map_err(RunFailure::Fatal)?;
            }
            let graph = graph.read().await;
            if let Some(failure) = self.state.record.lock().failure.take() {
                return Err(failure);
            }
            match &graph.status().status {
                Some(job_status::Status::Successful(_)) => return self.result(&graph),
                Some(job_status::Status::Failed(failed)) => return Err(failure_of(failed)),
                _ => {}
            }
            if let Some(progress) = self.progress(&graph) {
                events.progress(progress);
            }
            if graph.stages().values().any(has_work) {
                busy_at = Instant::now();
            } else if busy_at.elapsed() > STALL {
                return Err(RunFailure::Lost("Its stages could not be repaired.".to_owned()));
            }
        }
    }

    pub fn stages(&self) -> Vec<StageStatus> {
        self.state.record.lock().stages.values().cloned().collect()
    }

    fn result(&self, graph: &ExecutionGraphBox) -> Result<Vec<Location>, RunFailure> {
        let executors = self.cluster.executors.borrow();
        let mut locations = Vec::new();
        for task in lineage::current_tasks(graph, self.stage_count)? {
            for output in &task.partitions {
                let gone = || RunFailure::Lost(format!("Executor {} was lost with the result.", task.executor_id));
                locations.push(Location {
                    executor: task.executor_id.clone(),
                    address: executors.get(&task.executor_id).ok_or_else(gone)?.hello.flight.clone(),
                    stage: self.stage_count as u32,
                    attempt: AttemptId(output.file_id.unwrap_or_default()),
                    partition: output.partition_id as u32,
                    rows: output.num_rows,
                    bytes: output.num_bytes,
                });
            }
        }
        locations.sort_by_key(|location| location.partition);
        Ok(locations)
    }

    /// That of the earliest stage that is running.
    fn progress(&self, graph: &ExecutionGraphBox) -> Option<Progress> {
        let id = graph.running_stages().into_iter().min()?;
        let Some(ExecutionStage::Running(stage)) = graph.stages().get(&id) else { return None };
        let mut reading = Reading::default();
        let record = self.state.record.lock();
        for attempt in record.attempts.values().filter(|attempt| attempt.stage == (id, stage.stage_attempt_num)) {
            reading.rows += attempt.reading.rows;
            reading.fraction += attempt.reading.fraction * attempt.partitions as f32 / stage.partitions as f32;
        }
        reading.fraction = reading.fraction.min(1.0);
        let done = graph.completed_stages();
        Some(Progress { stage: (done + 1).min(self.stage_count), stages: self.stage_count, reading })
    }
}

fn failure_of(job: &FailedJob) -> RunFailure {
    RunFailure::Fatal(Error::failed(job.error.trim_end()))
}

fn has_work(stage: &ExecutionStage) -> bool {
    match stage {
        ExecutionStage::Resolved(_) => true,
        ExecutionStage::Running(stage) => stage.available_tasks() > 0 || !stage.running_tasks().is_empty(),
        _ => false,
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let (cluster, state) = (Arc::clone(&self.cluster), Arc::clone(&self.state));
        tokio::spawn(async move {
            if let Some(graph) = state.graph(&cluster)
                && matches!(graph.read().await.status().status, Some(job_status::Status::Running(_)))
            {
                // Its event loop only stops with the process.
                let _ = cluster.ballista.cancel_job(state.id.clone()).await;
            }
            // A link holds this lock while it starts a task, so none starts after the list is made.
            let mut runs = cluster.runs.lock();
            runs.remove(state.id.as_str());
            let mut held: HashMap<&str, Vec<AttemptId>> = HashMap::new();
            let record = state.record.lock();
            for (id, attempt) in &record.attempts {
                held.entry(&attempt.executor).or_default().push(*id);
            }
            for (executor, attempts) in held {
                cluster.tell(executor, ToExecutor::Discard(attempts));
            }
            cluster.changes.send_replace(());
        });
    }
}
