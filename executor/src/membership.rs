//! One stay in a cluster: from joining until the call to the scheduler ends.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::{Arc, OnceLock};

use datafusion::physical_plan::ExecutionPlan;
use headrace_engine::{PROGRESS_INTERVAL, reading};
use headrace_plan::{Error, Result};
use headrace_proto::tasks::{
    AttemptId, FromExecutor, Hello, Task, TaskFailure, TaskOutput, TasksClient, ToExecutor, VERSION,
};
use headrace_proto::transport::{self, MAX_MESSAGE_BYTES, call_error};
use headrace_shuffle::{Fetcher, TaskShuffle};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::{self, AbortHandle, JoinError, JoinSet};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tracing::{info, warn};

use crate::Executor;

type Outcome = Result<TaskOutput, TaskFailure>;

struct Membership {
    executor: Arc<Executor>,
    id: String,
    fetcher: Arc<Fetcher>,
    reports: UnboundedSender<FromExecutor>,
    tasks: JoinSet<Outcome>,
    running: HashMap<task::Id, Running>,
    /// The attempts that have a place in the store.
    stored: HashSet<AttemptId>,
}

struct Running {
    attempt: AttemptId,
    abort: AbortHandle,
    /// Set once the task has decoded it.
    plan: Arc<OnceLock<Arc<dyn ExecutionPlan>>>,
}

/// Works for a scheduler, and says why that ended.
pub async fn run(executor: &Arc<Executor>) -> Error {
    let Err(cause) = work(executor).await;
    cause
}

async fn work(executor: &Arc<Executor>) -> Result<Infallible> {
    let options = &executor.options;
    let connection = transport::connect(&options.schedulers, &options.node.credentials).await?;
    let (reports, outbox) = mpsc::unbounded_channel();
    let mut member = Membership {
        executor: Arc::clone(executor),
        id: format!("executor-{:08x}", rand::random::<u32>()),
        fetcher: Arc::new(Fetcher::new(options.node.credentials.clone())),
        reports,
        tasks: JoinSet::new(),
        running: HashMap::new(),
        stored: HashSet::new(),
    };
    let cores = options.resources.cores as u32;
    let flight = executor.flight.clone();
    member.report(FromExecutor::Hello(Hello { id: member.id.clone(), version: VERSION.to_owned(), flight, cores }));
    let mut client = TasksClient::new(connection).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let mut commands =
        client.work(UnboundedReceiverStream::new(outbox)).await.map_err(|s| call_error(&s))?.into_inner();
    info!("Joined the cluster as {} with {cores} cores. Shuffle data is served at {}.", member.id, executor.flight);

    let mut ticks = tokio::time::interval(PROGRESS_INTERVAL);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            command = commands.message() => match command.map_err(|status| call_error(&status))? {
                Some(command) => member.obey(command),
                None => return Err(Error::failed("The scheduler ended the connection.")),
            },
            Some(ended) = member.tasks.join_next_with_id() => member.finish(ended),
            _ = ticks.tick(), if !member.running.is_empty() => member.report_progress(),
        }
    }
}

impl Membership {
    fn obey(&mut self, command: ToExecutor) {
        match command {
            ToExecutor::Run(task) => self.start(task),
            ToExecutor::Cancel(attempt) => {
                self.running.values().filter(|task| task.attempt == attempt).for_each(|task| task.abort.abort());
            }
            ToExecutor::Discard(attempts) => self.discard(attempts),
        }
    }

    fn start(&mut self, Task { attempt, plan, first_partition, partitions, superseded }: Task) {
        let store = Arc::clone(&self.executor.store);
        store.open(attempt);
        self.stored.insert(attempt);
        let shuffle = TaskShuffle {
            executor: self.id.clone(),
            attempt,
            partitions,
            superseded: superseded.into_iter().collect(),
            store,
            fetcher: Arc::clone(&self.fetcher),
        };
        let decoded = Arc::default();
        let work = crate::task::run(Arc::clone(&self.executor), plan, first_partition, shuffle, Arc::clone(&decoded));
        let abort = self.tasks.spawn_on(work, &self.executor.compute);
        self.running.insert(abort.id(), Running { attempt, abort, plan: decoded });
    }

    fn finish(&mut self, ended: Result<(task::Id, Outcome), JoinError>) {
        let (id, outcome) = ended.unwrap_or_else(|error| {
            let failure =
                if error.is_panic() { TaskFailure::Fatal(Error::internal(&error)) } else { TaskFailure::Cancelled };
            (error.id(), Err(failure))
        });
        let Some(Running { attempt, .. }) = self.running.remove(&id) else { return };
        match &outcome {
            Ok(output) => {
                info!(task = attempt.0, rows = output.rows_read, fetched_bytes = output.bytes_fetched, "Task finished.")
            }
            Err(failure) => {
                warn!(task = attempt.0, "Task ended early. {failure}");
                self.discard(vec![attempt]);
            }
        }
        self.report(FromExecutor::Finished(attempt, outcome));
    }

    fn discard(&mut self, mut attempts: Vec<AttemptId>) {
        attempts.retain(|attempt| self.stored.remove(attempt));
        let outputs: Vec<_> = attempts.into_iter().map(|attempt| self.executor.store.remove(attempt)).collect();
        // Deleting large files takes a while.
        task::spawn_blocking(move || drop(outputs));
    }

    fn report_progress(&self) {
        let read = |task: &Running| Some((task.attempt, reading(task.plan.get()?.as_ref())));
        self.report(FromExecutor::Progress(self.running.values().filter_map(read).collect()));
    }

    fn report(&self, report: FromExecutor) {
        // If the call has ended, reading its next command says so.
        let _ = self.reports.send(report);
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.discard(self.stored.iter().copied().collect());
    }
}
