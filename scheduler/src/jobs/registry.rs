//! What is known of each job, running or ended.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use headrace_plan::Result;
use headrace_plan::job::{Event, Report};
use headrace_proto::jobs::{JobId, JobStatus, StageStatus};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::Status;

const MOST_RUNNING_JOBS: usize = 1000;
/// The oldest that has ended is forgotten first.
const MOST_REMEMBERED_JOBS: usize = 2000;
/// Of notes and output together, for each job.
const MOST_KEPT_BYTES: usize = 64 << 10;
const MOST_KEPT_STAGES: usize = 1000;

#[derive(Default)]
pub struct Registry {
    /// Oldest first.
    jobs: Mutex<VecDeque<Arc<JobRecord>>>,
}

pub struct JobRecord {
    pub id: JobId,
    pub cancel: CancellationToken,
    pub trace: Arc<crate::trace::JobTrace>,
    started: Instant,
    history: watch::Sender<History>,
}

pub struct History {
    pub status: JobStatus,
    /// Notes and output, for clients that come later.
    pub events: Vec<Event>,
    kept_bytes: usize,
}

impl Registry {
    /// The job's record, and whether it is new.
    pub fn admit(&self, id: JobId, name: &str) -> Result<(Arc<JobRecord>, bool), Status> {
        let mut jobs = self.jobs.lock();
        if let Some(known) = jobs.iter().find(|job| job.id == id) {
            return Ok((Arc::clone(known), false));
        }
        if jobs.iter().filter(|job| !job.has_ended()).count() >= MOST_RUNNING_JOBS {
            let message = format!("The cluster is at its limit of {MOST_RUNNING_JOBS} jobs. Submit again later.");
            return Err(Status::resource_exhausted(message));
        }
        if jobs.len() >= MOST_REMEMBERED_JOBS {
            let oldest = jobs.iter().position(|job| job.has_ended());
            oldest.and_then(|index| jobs.remove(index));
        }
        let job = Arc::new(JobRecord::new(id, name));
        jobs.push_back(Arc::clone(&job));
        Ok((job, true))
    }

    pub fn find(&self, id: &JobId) -> Result<Arc<JobRecord>, Status> {
        let found = self.jobs.lock().iter().find(|job| job.id == *id).cloned();
        found.ok_or_else(|| Status::not_found(format!("There is no job `{id}`. `headrace jobs list` shows the ids.")))
    }

    pub fn all(&self) -> Vec<Arc<JobRecord>> {
        self.jobs.lock().iter().cloned().collect()
    }

    pub fn running_count(&self) -> usize {
        self.jobs.lock().iter().filter(|job| !job.has_ended()).count()
    }

    pub async fn cancel_all(&self) {
        futures::future::join_all(self.all().iter().map(|job| job.kill())).await;
    }
}

impl JobRecord {
    fn new(id: JobId, name: &str) -> Self {
        let status = JobStatus {
            id: id.clone(),
            name: name.to_owned(),
            submitted_at: chrono::Utc::now().timestamp_millis(),
            seconds: 0.0,
            progress: None,
            stages: Vec::new(),
            outcome: None,
        };
        let history = watch::Sender::new(History { status, events: Vec::new(), kept_bytes: 0 });
        Self {
            trace: crate::trace::JobTrace::new(&id.0),
            id,
            cancel: CancellationToken::new(),
            started: Instant::now(),
            history,
        }
    }

    pub fn history(&self) -> watch::Receiver<History> {
        self.history.subscribe()
    }

    pub fn status(&self) -> JobStatus {
        let mut status = self.history.borrow().status.clone();
        if status.outcome.is_none() {
            status.seconds = self.started.elapsed().as_secs_f64();
        }
        status
    }

    fn has_ended(&self) -> bool {
        self.history.borrow().status.outcome.is_some()
    }

    /// Cancels the job, and waits until it has ended.
    pub async fn kill(&self) {
        self.cancel.cancel();
        // `self` holds the sender, so the channel stays open.
        let _ = self.history().wait_for(|history| history.status.outcome.is_some()).await;
    }

    pub fn note(&self, event: &Event) {
        self.history.send_modify(|history| {
            let bytes = match event {
                Event::Progress(progress) => return history.status.progress = Some(*progress),
                Event::Output(bytes) => bytes.len(),
                Event::Note(text) => text.len(),
            };
            let had_room = history.kept_bytes <= MOST_KEPT_BYTES;
            history.kept_bytes += bytes;
            if history.kept_bytes <= MOST_KEPT_BYTES {
                history.events.push(event.clone());
            } else if had_room {
                let kilobytes = MOST_KEPT_BYTES >> 10;
                history
                    .events
                    .push(Event::Note(format!("The scheduler keeps only {kilobytes} KiB of a job's output.")));
            }
        });
    }

    pub fn add_stages(&self, stages: Vec<StageStatus>) {
        self.history.send_modify(|history| {
            history.status.stages.extend(stages);
            history.status.stages.truncate(MOST_KEPT_STAGES);
        });
    }

    pub fn end(&self, outcome: Result<Report>) {
        self.history.send_modify(|History { status, .. }| {
            status.seconds = self.started.elapsed().as_secs_f64();
            status.progress = None;
            status.outcome = Some(outcome);
        });
    }
}
