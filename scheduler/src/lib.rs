//! Accepts jobs and drives them across executors.
//!
//! `jobs` takes a client's [`JobSpec`](headrace_plan::JobSpec) and runs it here, in the scheduler's
//! process, with the same engine as an embedded run. Each query that the job needs goes to `runner`,
//! which has `stages` shape its plan and hands it to `cluster`. There Ballista cuts the plan into stages and
//! tracks their outputs, and a dispatcher gives tasks to executors. The job's files are committed here too, so a job
//! needs no client once it is accepted.
//!
//! `store` keeps each job and its checkpoints, in etcd or on disk. `election` says when this scheduler leads. A
//! new leader resumes the stored jobs, each from its last commit.
//!
//! `trace` keeps what each job's tasks did, which `http` serves as an API and a page, beside `metrics`.
//! `connect` runs the queries of PySpark programs as jobs.

mod cluster;
mod connect;
mod election;
mod http;
mod jobs;
mod metrics;
mod runner;
mod stages;
mod store;
mod trace;

use std::sync::Arc;

use headrace_engine::{Engine, Resources};
use headrace_plan::{Error, Result, Settings};
use headrace_proto::jobs::{JobsServer, LeaderInfo};
use headrace_proto::relay::RelayServer;
use headrace_proto::tasks::TasksServer;
use headrace_proto::transport::{self, MAX_MESSAGE_BYTES};
use headrace_proto::{Address, Listener, Node};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tonic::service::interceptor::InterceptedService;

use crate::cluster::{Cluster, TaskService};
use crate::connect::ClusterHost;
pub use crate::election::Keeping;
use crate::election::{Election, WhileLeading};
use crate::http::{RelayService, Site};
pub use crate::jobs::JobLimits;
use crate::jobs::{Driver, JobService, Registry};
pub use crate::store::EtcdOptions;

pub struct SchedulerOptions {
    pub node: Node,
    pub port: u16,
    pub http_port: u16,
    /// For Spark Connect alone, which `port` serves too.
    pub connect: Option<Listener>,
    pub resources: Resources,
    /// Every job's defaults, and the only store endpoints and keys that a job may use.
    pub settings: Settings,
    /// Where jobs are planned. Planning a large one must not keep the connections waiting.
    pub planners: Handle,
    pub limits: JobLimits,
}

/// A scheduler whose ports are open.
pub struct Scheduler {
    pub address: Address,
    pub http_url: String,
    listeners: (Listener, Listener),
    election: Election,
    options: SchedulerOptions,
}

impl Scheduler {
    pub async fn bind(options: SchedulerOptions, keeping: Keeping) -> Result<Self> {
        let listener = options.node.listen(options.port, "--port").await?;
        let http_listener = options.node.listen(options.http_port, "--http-port").await?;
        let (address, http_url) = (listener.address(), http_listener.url());
        let election = Election::new(keeping, (options.port != 0).then_some(&address))?;
        Ok(Self { address, http_url, election, listeners: (listener, http_listener), options })
    }

    /// Serves until `stop` is done, then leaves the running jobs to the next leader, or ends those that none could resume.
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<()> {
        let SchedulerOptions { resources, settings, node: Node { credentials, .. }, planners, limits, connect, .. } =
            self.options;
        let (listener, http_listener) = self.listeners;
        let engine = Arc::new(Engine::new(&resources, &settings)?);
        let cluster = Cluster::start(credentials.clone()).await?;
        let registry = Arc::new(Registry::new(limits));

        let tasks = TasksServer::new(WhileLeading(TaskService(Arc::clone(&cluster)), Arc::clone(&registry)))
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let driver = Arc::new(Driver { engine, cluster, settings, planners });
        let jobs = JobsServer::new(JobService { registry: Arc::clone(&registry), driver: Arc::clone(&driver) });
        let services =
            transport::server().add_service(InterceptedService::new(tasks, credentials.node_guard())).add_service(
                InterceptedService::new(jobs.max_decoding_message_size(MAX_MESSAGE_BYTES), credentials.client_guard()),
            );
        let site = Arc::new(Site {
            registry: Arc::clone(&registry),
            driver: Arc::clone(&driver),
            credentials: credentials.clone(),
        });
        let relay = RelayServer::new(RelayService::new(&site)).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let services = services.add_service(InterceptedService::new(relay, credentials.node_guard()));
        let host = Arc::new(ClusterHost { registry: Arc::clone(&registry), driver: Arc::clone(&driver) });
        let folder = std::env::current_dir().unwrap_or_else(|_| "/".into());
        let spark = headrace_connect::Server::new(host, driver.settings.clone(), folder);
        let services = services.add_service(spark.clone().service(&credentials));
        let serve_connect = async {
            match connect {
                Some(listener) => spark.clone().serve(listener, credentials.clone()).await,
                None => std::future::pending().await,
            }
        };
        self.election.prepare(&registry, &driver).await?;
        let candidate = LeaderInfo { address: self.address, http_url: self.http_url, epoch: 0 };
        let stopping = CancellationToken::new();
        let stop = async {
            stop.await;
            // While executors can still be told to stop, so that writes and caches are cleared.
            spark.close().await;
            stopping.cancel();
            std::future::pending().await
        };
        tokio::select! {
            ended = services.serve_with_incoming(listener.incoming()) => ended.map_err(Error::failed),
            ended = axum::serve(http_listener, http::router(&site)) => ended.map_err(Error::failed),
            ended = self.election.run(&registry, &driver, candidate, &stopping) => ended,
            ended = serve_connect => ended,
            never = stop => never,
        }
    }
}
