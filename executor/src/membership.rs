//! One stay in a cluster: from joining until the call to the scheduler ends.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use headrace_engine::{PROGRESS_INTERVAL, Profiled, reading};
use headrace_plan::profile::Operator;
use headrace_plan::{Error, Result};
use headrace_proto::tasks::{AttemptId, FromExecutor, Task, TaskFailure, TaskOutput, TaskProgress, ToExecutor};
use headrace_shuffle::{Fetcher, TaskShuffle};
use tokio::task::{self, AbortHandle, JoinError, JoinSet};
use tracing::{Instrument, Span, info, info_span, warn};

use crate::Executor;
use crate::call::Call;

/// Operators' figures are larger than the rest of a report, so they are sent less often.
const MEASURE_INTERVAL: Duration = Duration::from_secs(1);

type Outcome = Result<TaskOutput, TaskFailure>;

/// Dropping it stops its tasks and discards their outputs.
pub struct Membership {
    executor: Arc<Executor>,
    call: Call,
    fetcher: Arc<Fetcher>,
    tasks: JoinSet<Outcome>,
    running: HashMap<task::Id, Running>,
    /// The attempts that have a place in the store.
    stored: HashSet<AttemptId>,
    reported_bytes: u64,
}

struct Running {
    attempt: AttemptId,
    abort: AbortHandle,
    span: Span,
    /// Set once the task has decoded it.
    plan: Arc<OnceLock<Profiled>>,
    measured: Option<Instant>,
}

impl Running {
    fn measure(&mut self) -> Vec<Operator> {
        let Some(plan) = self.plan.get() else { return Vec::new() };
        crate::task::operators(plan, self.measured.replace(Instant::now()).is_none())
    }
}

impl Membership {
    pub fn new(executor: &Arc<Executor>, call: Call) -> Self {
        Self {
            executor: Arc::clone(executor),
            call,
            fetcher: Arc::new(Fetcher::new(executor.options.node.credentials.clone())),
            tasks: JoinSet::new(),
            running: HashMap::new(),
            stored: HashSet::new(),
            reported_bytes: 0,
        }
    }

    /// Works until it has drained, or else says why the call ended.
    pub async fn work(mut self) -> Result<()> {
        let mut ticks = tokio::time::interval(PROGRESS_INTERVAL);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (drain, mut is_draining) = (self.executor.drain.clone(), false);
        loop {
            tokio::select! {
                command = self.call.command() => match command? {
                    ToExecutor::Run(task) => self.start(task),
                    ToExecutor::Cancel(attempt) => {
                        self.running.values().filter(|task| task.attempt == attempt).for_each(|task| task.abort.abort());
                    }
                    ToExecutor::Discard(attempts) => self.discard(attempts),
                    ToExecutor::Release => return Ok(()),
                },
                Some(ended) = self.tasks.join_next_with_id() => self.finish(ended),
                _ = ticks.tick() => self.report_progress(),
                () = drain.cancelled(), if !is_draining => {
                    is_draining = true;
                    self.call.report(FromExecutor::Draining);
                }
            }
        }
    }

    fn start(&mut self, Task { attempt, job, stage, plan, first_partition, partitions, superseded }: Task) {
        let store = Arc::clone(&self.executor.store);
        store.open(attempt);
        self.stored.insert(attempt);
        let shuffle = TaskShuffle {
            executor: self.call.id.clone(),
            attempt,
            partitions,
            superseded: superseded.into_iter().collect(),
            store,
            fetcher: Arc::clone(&self.fetcher),
        };
        let (decoded, span) = (Arc::default(), info_span!("task", job, stage, task = attempt.0));
        let work = crate::task::run(Arc::clone(&self.executor), plan, first_partition, shuffle, Arc::clone(&decoded));
        let abort = self.tasks.spawn_on(work.instrument(span.clone()), &self.executor.compute);
        self.running.insert(abort.id(), Running { attempt, abort, span, plan: decoded, measured: None });
    }

    fn finish(&mut self, ended: Result<(task::Id, Outcome), JoinError>) {
        let (id, mut outcome) = ended.unwrap_or_else(|error| (error.id(), Err(failure_of(&error))));
        let Some(mut task) = self.running.remove(&id) else { return };
        let _in_task = task.span.clone().entered();
        match &mut outcome {
            Ok(output) => {
                output.operators = task.measure();
                info!(rows = output.rows_read, fetched_bytes = output.bytes_fetched, "Task finished.");
            }
            Err(failure) => {
                match failure {
                    TaskFailure::Cancelled => info!("Task stopped."),
                    // Its message may quote rows, or a secret that only the job's driver knows for one.
                    TaskFailure::Fatal(error) => {
                        warn!(class = error.class.as_deref(), "Task failed. Its job says why.")
                    }
                    failure => warn!("Task failed. {failure}"),
                }
                self.discard(vec![task.attempt]);
            }
        }
        self.call.report(FromExecutor::Finished(task.attempt, outcome));
    }

    fn discard(&mut self, mut attempts: Vec<AttemptId>) {
        attempts.retain(|attempt| self.stored.remove(attempt));
        let outputs: Vec<_> = attempts.into_iter().map(|attempt| self.executor.store.remove(attempt)).collect();
        // Deleting large files takes a while.
        task::spawn_blocking(move || drop(outputs));
    }

    fn report_progress(&mut self) {
        let reserved_bytes = self.executor.state.runtime_env().memory_pool.reserved() as u64;
        if std::mem::replace(&mut self.reported_bytes, reserved_bytes) == reserved_bytes && self.running.is_empty() {
            return;
        }
        let read = |task: &mut Running| {
            let reading = reading(task.plan.get()?.plan.as_ref());
            let is_due = task.measured.is_none_or(|last| last.elapsed() >= MEASURE_INTERVAL);
            Some(TaskProgress {
                attempt: task.attempt,
                reading,
                operators: if is_due { task.measure() } else { Vec::new() },
            })
        };
        let tasks = self.running.values_mut().filter_map(read).collect();
        self.call.report(FromExecutor::Progress { tasks, reserved_bytes });
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.discard(self.stored.iter().copied().collect());
    }
}

/// A panic fails its own job, and no other.
fn failure_of(error: &JoinError) -> TaskFailure {
    if error.is_panic() { TaskFailure::Fatal(Error::internal(error)) } else { TaskFailure::Cancelled }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_is_fatal_and_keeps_its_message() {
        let panic = tokio::spawn(async { panic!("out of range") }).await.unwrap_err();
        assert!(matches!(failure_of(&panic), TaskFailure::Fatal(error) if error.message.contains("out of range")));
    }
}
