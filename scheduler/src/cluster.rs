//! The executors, and the plans that run on them.
//!
//! Ballista's execution graph (`graph`) knows which tasks a plan has and what a loss undoes. The `dispatcher` decides
//! where and when each runs, a `link` carries that to one executor, and a [`Run`] is a job's handle on one plan.

mod dispatcher;
mod graph;
mod lineage;
mod link;
mod members;
mod run;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};

use headrace_engine::{PlanCodec, STACK_BYTES};
use headrace_plan::{Error, Result};
use headrace_proto::Credentials;
use headrace_shuffle::Fetcher;
pub use link::TaskService;
pub use run::{Run, RunFailure};
use tokio::sync::{oneshot, watch};

use self::dispatcher::{Dispatcher, Event, RunId};
use self::members::{ExecutorDetail, Member};
use crate::metrics::Counters;
use crate::stages::ExchangeEncoder;

pub struct Cluster {
    events: mpsc::Sender<Event>,
    load: watch::Receiver<Load>,
    last_run: AtomicU64,
    codec: PlanCodec,
    pub counters: Counters,
    pub fetcher: Arc<Fetcher>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Load {
    /// Those that take tasks, and their cores.
    pub executors: usize,
    pub cores: usize,
    pub draining_executors: usize,
    pub busy_cores: usize,
    pub waiting_partitions: usize,
}

impl Load {
    /// A job that is being planned, or waits for a first executor, has no partitions yet and still needs a core.
    pub fn wanted_cores(&self, running_jobs: usize) -> usize {
        (self.busy_cores + self.waiting_partitions).max(running_jobs)
    }
}

impl Cluster {
    pub async fn start(credentials: Credentials) -> Result<Arc<Self>> {
        let ((events, inbox), (publisher, load)) = (mpsc::channel(), watch::channel(Load::default()));
        let counters = Counters::default();
        let dispatcher = Dispatcher::new(counters.clone());
        let thread = std::thread::Builder::new().name("dispatcher".to_owned()).stack_size(STACK_BYTES);
        thread.spawn(move || dispatcher.serve(&inbox, &publisher)).map_err(Error::failed)?;
        Ok(Arc::new(Self {
            events,
            load,
            last_run: AtomicU64::new(0),
            codec: PlanCodec::new(0, ExchangeEncoder::new),
            counters,
            fetcher: Arc::new(Fetcher::new(credentials)),
        }))
    }

    pub fn load(&self) -> Load {
        *self.load.borrow()
    }

    pub fn cores(&self) -> usize {
        self.load().cores
    }

    /// False only after a fault in the dispatcher, from which the process must be restarted.
    pub fn is_healthy(&self) -> bool {
        self.load.has_changed().is_ok()
    }

    pub async fn wait_for_an_executor(&self) {
        // If the dispatcher has stopped, the job's first run says so.
        let _ = self.load.clone().wait_for(|load| load.cores > 0).await;
    }

    pub async fn executors(&self) -> Vec<ExecutorDetail> {
        let (reply, answer) = oneshot::channel();
        self.post(move |dispatcher| _ = reply.send(dispatcher.members.by_id.values().map(Member::detail).collect()));
        answer.await.unwrap_or_default()
    }

    fn next_run(&self) -> RunId {
        RunId(self.last_run.fetch_add(1, Ordering::Relaxed))
    }

    /// If the dispatcher has stopped, the event is dropped, and with it any channel on which somebody waits.
    fn post(&self, event: impl FnOnce(&mut Dispatcher) + Send + 'static) {
        let _ = self.events.send(Box::new(event));
    }
}
