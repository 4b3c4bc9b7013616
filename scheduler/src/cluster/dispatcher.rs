//! The one owner of all scheduling state. It runs on a thread of its own, and takes events in order.

mod outcomes;
mod shares;
mod stragglers;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use headrace_proto::tasks::{AttemptId, TaskProgress, ToExecutor};
use headrace_shuffle::Location;
use tokio::sync::{mpsc, watch};

use super::graph::{Graph, Work};
use super::members::{Members, Order};
use super::{Load, RunFailure};
use crate::metrics::Counters;
use crate::trace::{JobTrace, Query, TaskState};

/// Tasks start on events. Only what depends on how long a task has run waits for a tick.
const TICK: Duration = Duration::from_millis(100);
/// Free cores are filled after at most this many events, so that a flood of reports cannot leave them idle.
const EVENTS_PER_ROUND: usize = 64;

pub type Event = Box<dyn FnOnce(&mut Dispatcher) + Send>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunId(pub u64);

/// What a run's owner hears.
pub enum News {
    Note(String),
    /// Where the last stage's rows lie, in the order of its partitions.
    Ended(Result<Vec<Location>, RunFailure>),
}

pub struct RunState {
    graph: Graph,
    job: Arc<JobTrace>,
    query: Query,
    news: mpsc::UnboundedSender<News>,
    may_copy_tasks: bool,
    /// The partitions that could start now.
    waiting: usize,
    /// The number of its latest attempt, or of its arrival. The lowest goes first among equals.
    turn: u64,
    /// Its attempts that have not been cancelled.
    live: BTreeSet<AttemptId>,
    /// By executor: each attempt made there, with its stage.
    placed: HashMap<String, Vec<(AttemptId, usize)>>,
    /// By stage and partition.
    failures: HashMap<(usize, usize), usize>,
    has_ended: bool,
}

impl RunState {
    pub fn new(
        graph: Graph,
        job: Arc<JobTrace>,
        query: Query,
        news: mpsc::UnboundedSender<News>,
        may_copy_tasks: bool,
    ) -> Self {
        let (waiting, live, placed, failures) = (graph.waiting(), BTreeSet::new(), HashMap::new(), HashMap::new());
        Self { graph, job, query, news, may_copy_tasks, waiting, turn: 0, live, placed, failures, has_ended: false }
    }

    /// If its owner has gone, the dispatcher is about to hear of it.
    fn note(&self, text: String) {
        let _ = self.news.send(News::Note(text));
    }
}

struct Attempt {
    run: RunId,
    executor: String,
    work: Arc<Work>,
    started: Instant,
    /// The other attempt at the same task, if it straggled.
    twin: Option<AttemptId>,
}

pub struct Dispatcher {
    pub members: Members,
    runs: BTreeMap<RunId, RunState>,
    attempts: HashMap<AttemptId, Attempt>,
    /// The cores of each job's live attempts, for the jobs that have any.
    held: HashMap<String, u32>,
    last_attempt: u64,
    counters: Counters,
}

impl Dispatcher {
    pub fn new(counters: Counters) -> Self {
        Self {
            members: Members::default(),
            runs: BTreeMap::new(),
            attempts: HashMap::new(),
            held: HashMap::new(),
            // Above any number from an earlier scheduler, whose cancelled tasks may still be winding down.
            last_attempt: chrono::Utc::now().timestamp_micros() as u64,
            counters,
        }
    }

    /// Returns when nobody can send it events any more.
    pub fn serve(mut self, events: &Receiver<Event>, load: &watch::Sender<Load>) {
        let mut ticked = Instant::now();
        loop {
            let is_idle = self.runs.is_empty() && self.members.draining == 0;
            let first = if is_idle { events.recv().map_err(Into::into) } else { events.recv_timeout(TICK) };
            if matches!(first, Err(RecvTimeoutError::Disconnected)) {
                return;
            }
            first.into_iter().chain(events.try_iter()).take(EVENTS_PER_ROUND).for_each(|event| event(&mut self));
            self.assign();
            if ticked.elapsed() >= TICK {
                ticked = Instant::now();
                self.copy_stragglers();
                self.release_drained();
            }
            let now = self.load();
            load.send_if_modified(|before| std::mem::replace(before, now) != now);
        }
    }

    fn load(&self) -> Load {
        Load {
            executors: self.members.by_id.len() - self.members.draining,
            draining_executors: self.members.draining,
            cores: self.members.cores,
            busy_cores: self.held.values().sum::<u32>() as usize,
            waiting_partitions: self.runs.values().map(|run| run.waiting).sum(),
        }
    }

    pub fn submit(&mut self, id: RunId, mut run: RunState) {
        run.turn = self.last_attempt;
        self.runs.insert(id, run);
        self.review(id);
    }

    /// Cancels a run's tasks, and discards its shuffle data.
    pub fn withdraw(&mut self, id: RunId) {
        self.end(id, Err(RunFailure::Fatal(headrace_plan::Error::cancelled())));
        for (executor, attempts) in self.runs.remove(&id).into_iter().flat_map(|run| run.placed) {
            self.members
                .tell(&executor, ToExecutor::Discard(attempts.into_iter().map(|(attempt, _)| attempt).collect()));
        }
    }

    pub fn note_progress(&mut self, executor: &str, tasks: Vec<TaskProgress>, reserved_bytes: u64) {
        if let Some(member) = self.members.by_id.get_mut(executor) {
            member.reserved_bytes = reserved_bytes;
        }
        for progress in tasks {
            if let Some(attempt) = self.attempts.get(&progress.attempt)
                && let Some(run) = self.runs.get(&attempt.run).filter(|run| run.live.contains(&progress.attempt))
            {
                run.query.lock().stage(attempt.work.stage).advance_task(progress);
            }
        }
    }

    /// Starts the next task of a run, on at most `cores` of an executor.
    fn start(&mut self, id: RunId, executor: &str, cores: u32) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let bound = run.graph.bind(cores);
        run.waiting = run.graph.waiting();
        match bound {
            Ok(Some(work)) => _ = self.launch(id, executor, Arc::new(work), None),
            Ok(None) => self.end(id, Err(RunFailure::Lost("Its waiting tasks could not start.".to_owned()))),
            Err(broken) => self.end(id, Err(broken.into())),
        }
    }

    fn launch(&mut self, id: RunId, executor: &str, work: Arc<Work>, twin: Option<AttemptId>) -> Option<AttemptId> {
        let (run, member) = (self.runs.get_mut(&id)?, self.members.by_id.get_mut(executor)?);
        self.last_attempt += 1;
        let (attempt, started) = (AttemptId(self.last_attempt), Instant::now());
        run.turn = self.last_attempt;
        run.live.insert(attempt);
        run.placed.entry(executor.to_owned()).or_default().push((attempt, work.stage));
        run.query.lock().stage(work.stage).start_task(attempt, executor, &work.partitions, twin.is_some());
        *self.held.entry(run.job.id.clone()).or_default() += work.cores;
        member.running.insert(attempt, started);
        member.busy_cores += work.cores;
        member.send(Order::Run { attempt, job: run.job.id.clone(), work: Arc::clone(&work) });
        self.attempts.insert(attempt, Attempt { run: id, executor: executor.to_owned(), work, started, twin });
        Some(attempt)
    }

    /// Takes an attempt off its job's account, and tells whether it was on it.
    fn retire(&mut self, id: AttemptId, state: TaskState) -> bool {
        let Some(attempt) = self.attempts.get(&id) else { return false };
        let Some(run) = self.runs.get_mut(&attempt.run).filter(|run| run.live.contains(&id)) else { return false };
        run.live.remove(&id);
        run.query.lock().stage(attempt.work.stage).end_task(id, state);
        self.counters.count_task(state, attempt.started.elapsed());
        match self.held.get_mut(&run.job.id) {
            Some(cores) if *cores > attempt.work.cores => *cores -= attempt.work.cores,
            _ => _ = self.held.remove(&run.job.id),
        }
        true
    }

    fn cancel(&mut self, id: AttemptId, state: TaskState) {
        if self.retire(id, state) {
            self.members.tell(&self.attempts[&id].executor, ToExecutor::Cancel(id));
        }
    }

    /// Lets go of each draining executor that runs nothing, and holds nothing that is still to be read.
    fn release_drained(&self) {
        for (id, member) in self.members.by_id.iter().filter(|(_, member)| member.is_draining) {
            if member.running.is_empty() && !self.runs.values().any(|run| run.needs(id)) {
                member.send(Order::Plain(ToExecutor::Release));
            }
        }
    }
}

impl RunState {
    fn needs(&self, executor: &str) -> bool {
        self.placed.get(executor).into_iter().flatten().any(|(_, stage)| self.graph.is_still_read(*stage))
    }
}
