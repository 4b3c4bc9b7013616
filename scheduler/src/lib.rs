//! Accepts jobs and drives them across executors.
//!
//! `jobs` takes a client's [`JobSpec`](headrace_plan::JobSpec) and runs it here, in the scheduler's
//! process, with the same engine as an embedded run. Each query that the job needs goes to `runner`,
//! which has `stages` shape its plan and hands it to `cluster`. There Ballista cuts the plan into stages,
//! gives tasks to executors and reruns the lost ones. The job's files are committed here too, so a job
//! needs no client once it is accepted.

mod cluster;
mod http;
mod jobs;
mod metrics;
mod runner;
mod stages;
mod trace;

use std::sync::Arc;

use headrace_engine::{Engine, Resources};
use headrace_plan::{Error, Result, Settings};
use headrace_proto::jobs::JobsServer;
use headrace_proto::tasks::TasksServer;
use headrace_proto::transport::{self, MAX_MESSAGE_BYTES};
use headrace_proto::{Address, Listener, Node};
use tokio::runtime::Handle;
use tonic::service::interceptor::InterceptedService;

use crate::cluster::{Cluster, TaskService};
use crate::jobs::{Driver, JobService, Registry};

pub struct SchedulerOptions {
    pub node: Node,
    pub port: u16,
    pub http_port: u16,
    pub resources: Resources,
    /// Every job's defaults, and the only store endpoints and keys that a job may use.
    pub settings: Settings,
    /// Where jobs are planned. Planning a large one must not keep the connections waiting.
    pub planners: Handle,
}

/// A scheduler whose ports are open.
pub struct Scheduler {
    pub address: Address,
    pub http_url: String,
    listeners: (Listener, Listener),
    options: SchedulerOptions,
}

impl Scheduler {
    pub async fn bind(options: SchedulerOptions) -> Result<Self> {
        let listener = options.node.listen(options.port, "--port").await?;
        let http_listener = options.node.listen(options.http_port, "--http-port").await?;
        let (address, http_url) = (listener.address(), http_listener.url());
        Ok(Self { address, http_url, listeners: (listener, http_listener), options })
    }

    /// Serves until `stop` is done, then cancels the running jobs and lets them clear up.
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<()> {
        let SchedulerOptions { resources, settings, node: Node { credentials, .. }, planners, .. } = self.options;
        let (listener, http_listener) = self.listeners;
        let engine = Arc::new(Engine::new(&resources, &settings)?);
        let cluster = Cluster::start(credentials.clone()).await?;
        let registry = Arc::new(Registry::default());
        let pages = http::router(Arc::clone(&cluster), Arc::clone(&registry));

        let tasks = TasksServer::new(TaskService(Arc::clone(&cluster))).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let driver = Arc::new(Driver { engine, cluster, settings, planners });
        let jobs = JobsServer::new(JobService { registry: Arc::clone(&registry), driver });
        let services =
            transport::server().add_service(InterceptedService::new(tasks, credentials.node_guard())).add_service(
                InterceptedService::new(jobs.max_decoding_message_size(MAX_MESSAGE_BYTES), credentials.client_guard()),
            );
        let stopped = async {
            stop.await;
            registry.cancel_all().await;
        };
        tokio::select! {
            ended = services.serve_with_incoming(listener.incoming()) => ended.map_err(Error::failed),
            ended = axum::serve(http_listener, pages) => ended.map_err(Error::failed),
            () = stopped => Ok(()),
        }
    }
}
