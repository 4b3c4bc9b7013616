//! Ballista's scheduler, and the executors that work for it.

mod lineage;
mod link;
mod run;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::serde::{BallistaCodec, BallistaLogicalExtensionCodec};
use ballista_core::utils::{default_config_producer, default_session_builder};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::metrics::NoopMetricsCollector;
use ballista_scheduler::scheduler_server::SchedulerServer;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use headrace_engine::PlanCodec;
use headrace_plan::{Error, Result};
use headrace_proto::Credentials;
use headrace_proto::tasks::{Hello, ToExecutor};
use headrace_shuffle::Fetcher;
pub use link::TaskService;
use parking_lot::Mutex;
pub use run::{Run, RunFailure};
use tokio::sync::{mpsc, watch};
use tonic::Status;

use self::run::RunState;
use crate::stages::ExchangeEncoder;

pub struct Cluster {
    ballista: SchedulerServer<LogicalPlanNode, PhysicalPlanNode>,
    executors: watch::Sender<BTreeMap<String, Member>>,
    /// By Ballista's job id.
    runs: Mutex<HashMap<String, Arc<RunState>>>,
    /// Tells the links that there may be tasks to start or to cancel.
    changes: watch::Sender<()>,
    last_number: AtomicU64,
    pub fetcher: Arc<Fetcher>,
}

struct Member {
    hello: Hello,
    commands: mpsc::UnboundedSender<Result<ToExecutor, Status>>,
}

impl Cluster {
    pub async fn start(credentials: Credentials) -> Result<Arc<Self>> {
        let changes = watch::Sender::new(());
        let wake = changes.clone();
        let config = SchedulerConfig {
            scheduling_policy: TaskSchedulingPolicy::PullStaged,
            on_work_available: Some(Arc::new(move |_| wake.send_replace(()))),
            // Links find lost executors, cancel tasks and discard outputs, so Ballista need call nobody.
            executor_timeout_seconds: 3600,
            override_create_grpc_client_endpoint: Some(Arc::new(|_| Err("executors take no calls".into()))),
            finished_job_data_clean_up_interval_seconds: 0,
            finished_job_state_clean_up_interval_seconds: 1,
            ..SchedulerConfig::default()
        };
        let state = BallistaCluster::new_memory(
            "headrace",
            Arc::new(default_session_builder),
            Arc::new(default_config_producer),
        );
        let plans = Arc::new(PlanCodec::new(0, ExchangeEncoder::new));
        let codec = BallistaCodec::new(Arc::new(BallistaLogicalExtensionCodec::default()), plans);
        let metrics = Arc::new(NoopMetricsCollector::default());
        let mut ballista = SchedulerServer::new("headrace".to_owned(), state, codec, Arc::new(config), metrics);
        ballista.init().await.map_err(Error::internal)?;
        Ok(Arc::new(Self {
            ballista,
            executors: watch::Sender::default(),
            runs: Mutex::default(),
            changes,
            // Above any number from an earlier scheduler, whose cancelled tasks may still be winding down.
            last_number: AtomicU64::new(chrono::Utc::now().timestamp_micros() as u64),
            fetcher: Arc::new(Fetcher::new(credentials)),
        }))
    }

    pub fn executor_count(&self) -> usize {
        self.executors.borrow().len()
    }

    pub fn cores(&self) -> usize {
        self.executors.borrow().values().map(|member| member.hello.cores as usize).sum()
    }

    pub async fn wait_for_an_executor(&self) {
        // `self` holds the sender, so the channel stays open.
        let _ = self.executors.subscribe().wait_for(|executors| !executors.is_empty()).await;
    }

    fn next_number(&self) -> u64 {
        self.last_number.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Does nothing if the executor has gone.
    fn tell(&self, executor: &str, command: ToExecutor) {
        if let Some(member) = self.executors.borrow().get(executor) {
            let _ = member.commands.send(Ok(command));
        }
    }
}
