//! Runs Spark Connect's queries on the cluster. A request is listed as a job from when it needs an executor.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::common::runtime::SpawnedTask;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use headrace_connect::{Host, Request, Work};
use headrace_engine::{Batches, Engine, Events, Runner};
use headrace_plan::job::Report;
use headrace_plan::profile::StageMark;
use headrace_plan::{Error, Result, Settings};
use headrace_proto::jobs::StageStatus;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tonic::Status;

use crate::jobs::{Driver, JobRecord, Registry, Tracked};
use crate::runner::ClusterRunner;
use crate::stages::Stages;
use crate::trace::{JobDetail, JobTrace};

#[derive(Clone)]
pub struct ClusterHost {
    pub registry: Arc<Registry>,
    pub driver: Arc<Driver>,
}

impl Host for ClusterHost {
    fn engine(&self) -> &Engine {
        &self.driver.engine
    }

    fn planners(&self) -> &Handle {
        &self.driver.planners
    }

    fn work(&self, request: Request) -> Box<dyn Work> {
        Box::new(ClusterWork { host: self.clone(), request, job: OnceCell::new(), marks: Mutex::default() })
    }

    fn is_private(&self) -> bool {
        false
    }

    fn admit(&self) -> Result<(), Status> {
        self.registry.term().map(drop)
    }
}

struct ClusterWork {
    host: ClusterHost,
    request: Request,
    job: OnceCell<Listed>,
    /// Of a Flow's stages, until there is a job to give them to.
    marks: Mutex<Option<Vec<StageMark>>>,
}

struct Listed {
    record: Arc<JobRecord>,
    tracked: Mutex<Option<Tracked>>,
    events: Events,
    add_stages: Box<dyn Fn(Vec<StageStatus>) + Send + Sync>,
    _listening: SpawnedTask<()>,
}

impl ClusterWork {
    async fn job(&self) -> Result<&Listed> {
        let job = self.job.get_or_try_init(|| self.list()).await?;
        job.record.trace.hide((self.request.secrets)());
        self.marks.lock().take().into_iter().for_each(|marks| job.record.trace.mark_stages(marks));
        Ok(job)
    }

    async fn list(&self) -> Result<Listed> {
        let tracked = self.host.registry.track(&self.request.name).await;
        let tracked = tracked.map_err(|status| Error::failed(status.message()))?;
        let (events, mut heard) = Events::channel();
        let (record, cancel) = (Arc::<JobRecord>::clone(&tracked), self.request.cancel.clone());
        let listening = SpawnedTask::spawn(async move {
            while let Some(Some(event)) = record.cancel.run_until_cancelled(heard.recv()).await {
                record.note(&event);
            }
            // The job was killed, or this scheduler no longer leads.
            cancel.cancel();
        });
        let (record, counted) = (Arc::<JobRecord>::clone(&tracked), Arc::<JobRecord>::clone(&tracked));
        let add_stages = Box::new(move |stages| counted.add_stages(stages));
        Ok(Listed { record, tracked: Mutex::new(Some(tracked)), events, add_stages, _listening: listening })
    }

    fn on<'a>(&'a self, job: &'a Listed) -> ClusterRunner<'a> {
        let Driver { engine, cluster, .. } = &*self.host.driver;
        let (events, trace, record) = (&job.events, &job.record.trace, &*job.add_stages);
        ClusterRunner { engine, cluster, events, waits_for_executors: true, trace, record }
    }
}

#[async_trait]
impl Work for ClusterWork {
    fn runner(&self) -> &dyn Runner {
        self
    }

    async fn end(&self, outcome: Result<Report>) {
        let tracked = self.job.get().and_then(|job| job.tracked.lock().take());
        if let Some(tracked) = tracked {
            tracked.end(outcome).await;
        }
    }
}

#[async_trait]
impl Runner for ClusterWork {
    async fn plan(&self, plan: &LogicalPlan, settings: &Settings) -> Result<Arc<dyn ExecutionPlan>> {
        if !self.request.is_question {
            return self.on(self.job().await?).plan(plan, settings).await;
        }
        let Driver { engine, cluster, .. } = &*self.host.driver;
        let (events, trace) = (&Events::channel().0, &JobTrace::restored("", JobDetail::default()));
        let runner = ClusterRunner { engine, cluster, events, waits_for_executors: false, trace, record: &drop };
        runner.plan(plan, settings).await
    }

    async fn execute(&self, plan: Arc<dyn ExecutionPlan>, settings: &Settings) -> Result<Batches> {
        self.on(self.job().await?).execute(plan, settings).await
    }

    async fn collect(&self, plan: Arc<dyn ExecutionPlan>, settings: &Settings) -> Result<Vec<RecordBatch>> {
        self.on(self.job().await?).collect(plan, settings).await
    }

    async fn analyze(&self, plan: Arc<dyn ExecutionPlan>, settings: &Settings) -> Result<String> {
        self.on(self.job().await?).analyze(plan, settings).await
    }

    fn describe(&self, plan: Arc<dyn ExecutionPlan>, settings: &Settings) -> Result<String> {
        Ok(Stages::cut(plan, settings)?.describe())
    }

    fn mark_stages(&self, marks: Vec<StageMark>) {
        *self.marks.lock() = Some(marks);
    }
}
