//! What is known of one job, running or ended.

use std::sync::Arc;

use headrace_engine::Checkpoint;
use headrace_plan::job::{Event, Report};
use headrace_plan::{JobSpec, Result};
use headrace_proto::jobs::{JobId, JobStatus, StageStatus};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::registry::Term;
use super::relay::Owner;
use super::stored::{JOB, Kept, Key, SPEC, StoredJob};
use crate::trace::{JobDetail, JobTrace};

/// Of notes and output together, for each job.
const MOST_KEPT_BYTES: usize = 64 << 10;
const MOST_KEPT_STAGES: usize = 1000;

pub struct JobRecord {
    pub id: JobId,
    pub cancel: CancellationToken,
    pub trace: Arc<JobTrace>,
    pub(super) key: Key,
    pub(super) term: Arc<Term>,
    pub(super) traits: Traits,
    pub(super) history: watch::Sender<History>,
    /// Takes the spec and the updates' channel of a client that comes back after a takeover.
    pub(super) vacancy: Mutex<Option<oneshot::Sender<(JobSpec, Owner)>>>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Traits {
    pub is_detached: bool,
    /// The next leader resumes it.
    pub is_durable: bool,
    pub has_secrets: bool,
}

pub(super) struct History {
    pub status: JobStatus,
    pub kept: Kept,
    /// The index of the one that is running.
    pub statement: usize,
    /// The job's client has the output of all statements before this.
    pub confirmed: usize,
    /// Whether the store has taken the job, once that is known.
    pub is_accepted: Option<bool>,
}

impl JobRecord {
    pub(super) fn new(term: &Arc<Term>, id: JobId, name: String, traits: Traits) -> Self {
        let submitted_at = chrono::Utc::now().timestamp_millis();
        let status = JobStatus { id, name, submitted_at, ..JobStatus::default() };
        let history = History { status, kept: Kept::default(), statement: 0, confirmed: 0, is_accepted: None };
        Self::with(term, Key::new(), traits, history, JobDetail::default())
    }

    pub(super) fn restore(term: &Arc<Term>, key: Key, job: StoredJob) -> (Self, Option<Checkpoint>) {
        let StoredJob { status, kept, checkpoint, is_detached, has_secrets, detail } = job;
        let statement = checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.done);
        let traits = Traits { is_detached, is_durable: checkpoint.is_some(), has_secrets };
        let history = History { status, kept, statement, confirmed: 0, is_accepted: Some(true) };
        (Self::with(term, key, traits, history, detail), checkpoint)
    }

    fn with(term: &Arc<Term>, key: Key, traits: Traits, history: History, detail: JobDetail) -> Self {
        let (id, history) = (history.status.id.clone(), watch::Sender::new(history));
        let (cancel, trace) = (term.over.child_token(), JobTrace::restored(&id.0, detail));
        Self { id, cancel, trace, key, term: Arc::clone(term), traits, history, vacancy: Mutex::default() }
    }

    pub fn status(&self) -> JobStatus {
        let mut status = self.history.borrow().status.clone();
        if status.outcome.is_none() {
            status.seconds = (chrono::Utc::now().timestamp_millis() - status.submitted_at).max(0) as f64 / 1000.0;
        }
        status
    }

    pub fn has_ended(&self) -> bool {
        self.history.borrow().status.outcome.is_some()
    }

    pub fn output(&self) -> Vec<u8> {
        let history = self.history.borrow();
        let pieces = history
            .kept
            .events
            .iter()
            .filter_map(|(_, event)| if let Event::Output(bytes) = event { Some(bytes) } else { None });
        pieces.flatten().copied().collect()
    }

    /// Whether the scheduler has all of the job's notes and output.
    pub fn is_kept_whole(&self) -> bool {
        self.history.borrow().kept.is_whole()
    }

    pub fn notes(&self) -> Vec<String> {
        let note = |(_, event): &(usize, Event)| if let Event::Note(text) = event { Some(text.clone()) } else { None };
        self.history.borrow().kept.events.iter().filter_map(note).collect()
    }

    /// Cancels the job, and waits until it has ended or this scheduler no longer leads.
    pub async fn kill(&self) {
        self.cancel.cancel();
        self.ended().await;
    }

    pub async fn ended(&self) {
        self.wait_for(|history| history.status.outcome.is_some()).await;
    }

    pub(super) async fn wait_for(&self, condition: impl Fn(&History) -> bool) {
        let mut history = self.history.subscribe();
        // `self` holds the sender, so the channel stays open.
        self.term.over.run_until_cancelled(async { drop(history.wait_for(condition).await) }).await;
    }

    pub fn note(&self, event: &Event) {
        self.history.send_modify(|History { status, kept, statement, .. }| {
            let bytes = match event {
                Event::Progress(progress) => return status.progress = Some(*progress),
                Event::Output(bytes) => bytes.len(),
                Event::Note(text) => text.len(),
            };
            let had_room = kept.is_whole();
            kept.bytes += bytes;
            if kept.is_whole() {
                kept.events.push((*statement, event.clone()));
            } else if had_room {
                let note = format!("The scheduler keeps only {} KiB of a job's output.", MOST_KEPT_BYTES >> 10);
                kept.events.push((*statement, Event::Note(note)));
            }
        });
    }

    pub fn add_stages(&self, stages: Vec<StageStatus>) {
        self.history.send_modify(|history| {
            history.status.stages.extend(stages);
            history.status.stages.truncate(MOST_KEPT_STAGES);
        });
    }

    /// Stores the job as running.
    pub(super) async fn save(&self, checkpoint: Option<Checkpoint>) -> Result<()> {
        self.store(self.status(), checkpoint, JobDetail::default()).await
    }

    async fn store(&self, status: JobStatus, checkpoint: Option<Checkpoint>, detail: JobDetail) -> Result<()> {
        let mut kept = self.history.borrow().kept.clone();
        if self.traits.has_secrets {
            kept.events.retain(|(_, event)| !matches!(event, Event::Output(_)));
        }
        let status = JobStatus { progress: None, ..status };
        let Traits { is_detached, has_secrets, .. } = self.traits;
        let job = StoredJob { status, kept, checkpoint, is_detached, has_secrets, detail };
        self.term.check()?;
        self.key.put(self.term.store.as_ref(), JOB, &job).await
    }

    /// Says whether the job has ended. It has not if the term was over first, so that it is the next leader's.
    pub(super) async fn end(&self, outcome: Result<Report>) -> bool {
        let status = JobStatus { progress: None, outcome: Some(outcome), ..self.status() };
        if let Err(error) = self.store(status.clone(), None, self.trace.seal()).await {
            if self.term.check().is_err() {
                return false;
            }
            warn!(job = %self.id, "The job's end could not be stored. {error}");
        }
        self.term.counters.count_job(status.state(), status.seconds);
        info!(job = %self.id, state = status.state(), "A job ended.");
        self.history.send_modify(|history| history.status = status);
        if self.traits.is_detached {
            self.term.remove(&[self.key.of(SPEC)]).await;
        }
        true
    }
}

impl Kept {
    pub fn is_whole(&self) -> bool {
        self.bytes <= MOST_KEPT_BYTES
    }
}
