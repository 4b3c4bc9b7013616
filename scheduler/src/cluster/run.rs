//! One try at one plan.

use std::sync::Arc;

use ballista_scheduler::state::execution_stage::ExecutionStage;
use datafusion::physical_plan::ExecutionPlanProperties;
use headrace_engine::{Events, PROGRESS_INTERVAL, outline};
use headrace_plan::{Error, Result};
use headrace_proto::jobs::StageStatus;
use headrace_shuffle::Location;
use tokio::sync::mpsc;
use tracing::info;

use super::Cluster;
use super::dispatcher::{News, RunId, RunState};
use super::graph::Graph;
use super::lineage::Broken;
use crate::stages::Stages;
use crate::trace::{JobTrace, Query, StageDetail};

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
    id: RunId,
    job: Arc<JobTrace>,
    query: Query,
    news: mpsc::UnboundedReceiver<News>,
}

impl Run {
    pub fn start(cluster: &Arc<Cluster>, stages: &Stages, job: &Arc<JobTrace>, may_copy_tasks: bool) -> Result<Self> {
        let graph = Graph::new(stages)?;
        let query = job.begin_query(stage_details(&graph));
        let (sender, news) = mpsc::unbounded_channel();
        let (id, state) =
            (cluster.next_run(), RunState::new(graph, Arc::clone(job), Arc::clone(&query), sender, may_copy_tasks));
        cluster.post(move |dispatcher| dispatcher.submit(id, state));
        Ok(Self { cluster: Arc::clone(cluster), id, job: Arc::clone(job), query, news })
    }

    /// Where the last stage's rows lie, in the order of its partitions.
    pub async fn finish(&mut self, events: &Events) -> Result<Vec<Location>, RunFailure> {
        loop {
            match tokio::time::timeout(PROGRESS_INTERVAL, self.news.recv()).await {
                Ok(Some(News::Ended(outcome))) => return outcome,
                Ok(Some(News::Note(note))) => {
                    let note = self.job.redact(&note);
                    info!(job = self.job.id, "{note}");
                    events.note(note).await.map_err(RunFailure::Fatal)?;
                }
                Ok(None) => return Err(RunFailure::Fatal(Error::internal("the dispatcher has stopped"))),
                Err(_) => self.query.lock().progress().into_iter().for_each(|progress| events.progress(progress)),
            }
        }
    }

    /// Those that have finished a task.
    pub fn stages(&self) -> Vec<StageStatus> {
        self.query
            .lock()
            .stages
            .iter()
            .map(|stage| &stage.totals)
            .filter(|totals| !totals.tasks.is_empty())
            .cloned()
            .collect()
    }

    /// The text of `EXPLAIN ANALYZE`.
    pub fn analysis(&self) -> String {
        self.job.redact(&self.query.lock().analysis())
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let id = self.id;
        self.cluster.post(move |dispatcher| dispatcher.withdraw(id));
    }
}

fn stage_details(graph: &Graph) -> Vec<StageDetail> {
    let describe = |(number, stage): (&usize, &ExecutionStage)| {
        let mut inputs: Vec<usize> = match stage {
            ExecutionStage::UnResolved(stage) => stage.inputs.keys().copied().collect(),
            _ => Vec::new(),
        };
        inputs.sort_unstable();
        let plan = stage.plan().children()[0];
        StageDetail::new(*number, inputs, plan.output_partitioning().partition_count().max(1), outline(plan.as_ref()))
    };
    let mut stages: Vec<StageDetail> = graph.stages().iter().map(describe).collect();
    stages.sort_by_key(|stage| stage.number);
    stages
}
