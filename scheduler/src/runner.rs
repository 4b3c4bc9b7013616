//! Runs a job's queries on the cluster.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt, stream};
use headrace_engine::{Batches, Engine, Events, Runner};
use headrace_functions::errors::OrError;
use headrace_plan::profile::StageMark;
use headrace_plan::settings::{PARTITIONS, SPECULATION};
use headrace_plan::{Error, Result, Settings};
use headrace_proto::jobs::StageStatus;
use headrace_shuffle::Location;

use crate::cluster::{Cluster, Run, RunFailure};
use crate::stages::{Stages, planning_state};
use crate::trace::JobTrace;

/// How often a plan starts from the beginning, when Ballista cannot repair it or its result is lost.
const MOST_RUNS: usize = 4;
/// A larger result is passed on as it arrives, and so cannot be computed again if its executor is lost.
const BUFFERED_RESULT_BYTES: u64 = 32 << 20;

pub struct ClusterRunner<'a> {
    pub engine: &'a Engine,
    pub cluster: &'a Arc<Cluster>,
    pub events: &'a Events,
    /// An explained job runs nothing, so it plans for the executors that there are.
    pub waits_for_executors: bool,
    /// Names the job, whose queries share its cores, and keeps what they did.
    pub trace: &'a Arc<JobTrace>,
    /// Hears of each run's stages as it ends.
    pub record: &'a (dyn Fn(Vec<StageStatus>) + Sync),
}

impl ClusterRunner<'_> {
    async fn cores(&self) -> Result<usize> {
        if self.cluster.cores() == 0 && self.waits_for_executors {
            self.events.note("Waiting for an executor. Start one with `headrace executor`.").await?;
            self.cluster.wait_for_an_executor().await;
        }
        Ok(self.cluster.cores().max(1))
    }

    /// Runs `plan` to its end, and has `take` deal with the result. If that is lost, the plan runs again.
    async fn run<T, F>(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        settings: &Settings,
        take: impl Fn(Run, Vec<Location>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T, RunFailure>>,
    {
        let stages = Stages::cut(plan, settings)?;
        let mut runs = 1;
        loop {
            let mut run = Run::start(self.cluster, &stages, self.trace, settings.flag(&SPECULATION))?;
            let finished = run.finish(self.events).await;
            (self.record)(run.stages());
            match async { take(run, finished?).await }.await {
                Ok(result) => return Ok(result),
                Err(RunFailure::Fatal(error)) => return Err(error),
                Err(RunFailure::Lost(cause)) if runs == MOST_RUNS => {
                    return Err(Error::failed(format!("The query was lost {MOST_RUNS} times. {cause}")));
                }
                Err(RunFailure::Lost(cause)) => self.events.note(format!("The query starts again. {cause}")).await?,
            }
            runs += 1;
        }
    }

    /// Fetches the whole result before it returns, if that is at most `buffered_bytes`.
    async fn fetch(&self, run: Run, locations: Vec<Location>, buffered_bytes: u64) -> Result<Batches, RunFailure> {
        let batches = self.cluster.fetcher.read(&locations, None);
        if locations.iter().map(|location| location.bytes).sum::<u64>() <= buffered_bytes {
            let batches: Vec<_> = batches.try_collect().await.map_err(|lost| RunFailure::Lost(lost.to_string()))?;
            return Ok(stream::iter(batches).map(Ok).boxed());
        }
        Ok(Box::pin(batches.map(move |batch| {
            let _keeps_the_result = &run;
            batch.map_err(|lost| Error::runtime(headrace_engine::RESULT_LOST, lost))
        })))
    }
}

#[async_trait]
impl Runner for ClusterRunner<'_> {
    async fn plan(&self, plan: &LogicalPlan, settings: &Settings) -> Result<Arc<dyn ExecutionPlan>> {
        let cores = self.cores().await?;
        let state = planning_state(self.engine, settings, settings.count(&PARTITIONS).unwrap_or(cores));
        state.create_physical_plan(plan).await.or_error()
    }

    async fn execute(&self, plan: Arc<dyn ExecutionPlan>, settings: &Settings) -> Result<Batches> {
        self.run(plan, settings, |run, result| self.fetch(run, result, BUFFERED_RESULT_BYTES)).await
    }

    async fn collect(&self, plan: Arc<dyn ExecutionPlan>, settings: &Settings) -> Result<Vec<RecordBatch>> {
        self.run(plan, settings, |run, result| self.fetch(run, result, u64::MAX)).await?.try_collect().await
    }

    async fn analyze(&self, plan: Arc<dyn ExecutionPlan>, settings: &Settings) -> Result<String> {
        self.run(plan, settings, |run, _| std::future::ready(Ok(run.analysis()))).await
    }

    fn mark_stages(&self, marks: Vec<StageMark>) {
        self.trace.mark_stages(marks);
    }

    fn describe(&self, plan: Arc<dyn ExecutionPlan>, settings: &Settings) -> Result<String> {
        Ok(Stages::cut(plan, settings)?.describe())
    }
}
