//! Runs the tasks that a scheduler hands out.
//!
//! An executor opens one port, on which it serves its shuffle data, and holds one call open to the
//! scheduler, on which tasks arrive and reports leave. Tasks run on a runtime with a thread for each
//! core; the connections have another, so a busy executor still answers.
//!
//! Ballista's own executor loop is not used: it drops reports that fail to send, cannot cancel a task,
//! and finds new work by polling.

mod call;
mod membership;
mod simulation;
mod task;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use datafusion::execution::SessionState;
use headrace_engine::{Engine, Mode, Resources, Threads};
use headrace_plan::{Error, Result, Settings};
use headrace_proto::leader::Schedulers;
use headrace_proto::{Address, Node, transport};
use headrace_shuffle::{ShuffleStore, flight_service};
pub use simulation::Simulation;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tonic::service::interceptor::InterceptedService;
use tracing::{info, warn};

use crate::call::{Applicant, RETRY_INTERVAL};
use crate::membership::Membership;

/// Shuffle data may fill half of the memory beyond this, and goes to disk after that.
const OPERATOR_BYTES_PER_CORE: usize = 1 << 30;

pub struct ExecutorOptions {
    pub schedulers: Vec<Address>,
    pub node: Node,
    pub flight_port: u16,
    /// For the health probes.
    pub http_port: Option<u16>,
    /// The longest that it stays after it is asked to stop.
    pub drain_time: Duration,
    pub resources: Resources,
    pub settings: Settings,
}

/// What outlasts any one scheduler.
struct Executor {
    options: ExecutorOptions,
    flight: Address,
    state: SessionState,
    store: Arc<ShuffleStore>,
    compute: Handle,
    is_member: AtomicBool,
    drain: CancellationToken,
}

/// Works until a scheduler turns this executor away, or until `stop` is done and no job needs it any more.
pub async fn serve(options: ExecutorOptions, stop: impl Future<Output = ()>) -> Result<()> {
    let engine = Engine::new(&options.resources, &options.settings)?;
    let cores = options.resources.cores;
    let compute = Threads::new(cores)?;
    let listener = options.node.listen(options.flight_port, "--port").await?;
    let flight = listener.address();
    let state = engine.state(Engine::config(&options.settings, cores, Mode::Staged), Mode::Staged);
    let state = state.with_default_features().build();
    let shuffle_bytes = options.resources.pool_bytes().saturating_sub(cores * OPERATOR_BYTES_PER_CORE) / 2;
    let pool = &state.runtime_env().memory_pool;
    let store = Arc::new(ShuffleStore::new(engine.scratch_dir().to_owned(), pool, shuffle_bytes));
    let server = transport::server()
        .add_service(InterceptedService::new(flight_service(Arc::clone(&store)), options.node.credentials.node_guard()))
        .serve_with_incoming(listener.incoming());
    let (is_member, drain) = Default::default();
    let executor =
        Arc::new(Executor { state, compute: Handle::clone(&compute), options, flight, store, is_member, drain });
    let drain = async {
        stop.await;
        let time = executor.options.drain_time;
        info!("Draining, for at most {} s. A second signal stops it at once.", time.as_secs());
        executor.drain.cancel();
        tokio::time::sleep(time).await;
        warn!("The time to drain is over. What jobs still needed of this executor will be done again.");
    };
    tokio::select! {
        biased;
        failed = serve_probes(&executor) => failed,
        stopped = server => stopped.map_err(Error::failed),
        ended = keep_working(&executor) => ended,
        () = drain => Ok(()),
    }
}

async fn keep_working(executor: &Arc<Executor>) -> Result<()> {
    let ExecutorOptions { schedulers, node, resources, .. } = &executor.options;
    let schedulers = Schedulers { addresses: schedulers.clone(), credentials: node.credentials.clone() };
    let (flight, cores) = (&executor.flight, resources.cores as u32);
    let applicant = Applicant { flight, cores, pool_bytes: resources.pool_bytes() as u64 };
    while let Some((call, leader)) =
        executor.drain.run_until_cancelled(applicant.join(&schedulers)).await.transpose()?
    {
        info!("Joined the cluster as {} with {cores} cores. Shuffle data is served at {flight}.", call.id);
        executor.is_member.store(true, Ordering::Relaxed);
        let ended = tokio::select! {
            ended = Membership::new(executor, call).work() => ended,
            // A leader that is frozen or cut off leaves the call open.
            _ = schedulers.successor(&leader) => Err(Error::failed("Another scheduler leads now.")),
        };
        executor.is_member.store(false, Ordering::Relaxed);
        match ended {
            Ok(()) => info!("Drained."),
            Err(cause) => {
                warn!("Left the cluster, and dropped its tasks and shuffle data. {cause}");
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        }
    }
    Ok(())
}

async fn serve_probes(executor: &Arc<Executor>) -> Result<()> {
    let Some(port) = executor.options.http_port else { return std::future::pending().await };
    let listener = executor.options.node.listen(port, "--http-port").await?;
    info!("Probes are at {}.", listener.url());
    let executor = Arc::clone(executor);
    let readiness = move || {
        std::future::ready(match (executor.drain.is_cancelled(), executor.is_member.load(Ordering::Relaxed)) {
            (false, true) => (StatusCode::OK, "ok\n"),
            (false, false) => (StatusCode::SERVICE_UNAVAILABLE, "waiting for a scheduler\n"),
            (true, _) => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
        })
    };
    let probes = Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(readiness));
    axum::serve(listener, probes).await.map_err(Error::failed)
}
