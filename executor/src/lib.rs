//! Runs the tasks that a scheduler hands out.
//!
//! An executor opens one port, on which it serves its shuffle data, and holds one call open to the
//! scheduler, on which tasks arrive and reports leave. Tasks run on a runtime with a thread for each
//! core; the connections have another, so a busy executor still answers.
//!
//! Ballista's own executor loop is not used: it drops reports that fail to send, cannot cancel a task,
//! and finds new work by polling.

mod membership;
mod task;

use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::SessionState;
use headrace_engine::{Engine, Mode, Resources, Threads};
use headrace_plan::{Error, ErrorKind, Result, Settings};
use headrace_proto::{Address, Node, transport};
use headrace_shuffle::{ShuffleStore, flight_service};
use tokio::runtime::Handle;
use tonic::service::interceptor::InterceptedService;
use tracing::warn;

const REJOIN_INTERVAL: Duration = Duration::from_millis(250);
/// Shuffle data may fill half of the memory beyond this, and goes to disk after that.
const OPERATOR_BYTES_PER_CORE: usize = 1 << 30;

pub struct ExecutorOptions {
    pub schedulers: Vec<Address>,
    pub node: Node,
    pub flight_port: u16,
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
}

/// Works until the future is dropped, or a scheduler turns this executor away.
pub async fn serve(options: ExecutorOptions) -> Result<()> {
    let engine = Engine::new(&options.resources, &options.settings)?;
    let cores = options.resources.cores;
    let compute = Threads::new(cores)?;
    let listener = options.node.listen(options.flight_port, "--port").await?;
    let flight = listener.address();
    let state = engine.state(Engine::config(&options.settings, cores, Mode::Staged), Mode::Staged).build();
    let shuffle_bytes = options.resources.pool_bytes().saturating_sub(cores * OPERATOR_BYTES_PER_CORE) / 2;
    let pool = &state.runtime_env().memory_pool;
    let store = Arc::new(ShuffleStore::new(engine.scratch_dir().to_owned(), pool, shuffle_bytes));
    let server = transport::server()
        .add_service(InterceptedService::new(flight_service(Arc::clone(&store)), options.node.credentials.node_guard()))
        .serve_with_incoming(listener.incoming());
    let executor = Arc::new(Executor { state, compute: Handle::clone(&compute), options, flight, store });
    tokio::select! {
        stopped = server => stopped.map_err(Error::failed),
        refusal = keep_joining(executor) => Err(refusal),
    }
}

async fn keep_joining(executor: Arc<Executor>) -> Error {
    let mut last_cause = None;
    loop {
        let cause = membership::run(&executor).await;
        if matches!(cause.kind, ErrorKind::Invalid | ErrorKind::Unsupported) {
            return cause;
        }
        if last_cause.as_ref() != Some(&cause) {
            warn!("Waiting for a scheduler. {cause}");
        }
        last_cause = Some(cause);
        tokio::time::sleep(REJOIN_INTERVAL).await;
    }
}
