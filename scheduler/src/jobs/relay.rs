//! Carries a running job's events to its record and its client, and its checkpoints to the store.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use headrace_engine::{Checkpoint, Keeper};
use headrace_plan::job::{Event, Report};
use headrace_plan::secrets::Secrets;
use headrace_plan::{Error, JobSpec, Result};
use headrace_proto::jobs::Update;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tonic::Status;

use super::JobRecord;
use super::stored::encode;

/// An optimiser cannot be interrupted. A job that is killed in one ends after this, and can then commit nothing.
const STOPPING_TIME: Duration = Duration::from_millis(1500);

/// The client that a job lives and dies with.
pub type Owner = mpsc::Sender<Result<Update, Status>>;

type Request = (Checkpoint, oneshot::Sender<Result<()>>);

/// The job's end of the relay.
pub struct Desk {
    record: Arc<JobRecord>,
    requests: mpsc::Sender<Request>,
}

pub struct Relay {
    record: Arc<JobRecord>,
    requests: mpsc::Receiver<Request>,
    owner: Option<Owner>,
    /// Set if the job has any.
    secrets: Option<Secrets>,
    is_committing: bool,
}

#[async_trait]
impl Keeper for Desk {
    fn is_durable(&self) -> bool {
        self.record.traits.is_durable
    }

    async fn keep(&self, checkpoint: Checkpoint) -> Result<()> {
        let (reply, answer) = oneshot::channel();
        self.requests.send((checkpoint, reply)).await.map_err(|_| Error::cancelled())?;
        answer.await.map_err(|_| Error::cancelled())?
    }

    fn check(&self) -> Result<()> {
        self.record.term.check()
    }
}

impl Relay {
    pub fn new(record: &Arc<JobRecord>) -> (Self, Desk) {
        let (sender, requests) = mpsc::channel(1);
        let relay = Self { record: Arc::clone(record), requests, owner: None, secrets: None, is_committing: false };
        (relay, Desk { record: Arc::clone(record), requests: sender })
    }

    /// `spec` is the job as it will run. The owner first hears what the job has said so far.
    pub async fn attach(&mut self, spec: &JobSpec, has_secrets: bool, owner: Option<Owner>) {
        self.secrets = has_secrets.then(|| Secrets::of(spec));
        self.owner = owner;
        self.tell(Update::Accepted { is_durable: self.record.traits.is_durable }).await;
        let earlier = self.record.history.borrow().updates(0);
        for update in earlier {
            self.tell(update).await;
        }
    }

    /// Serves `job` until it ends. A panic fails only that job.
    pub async fn serve(
        &mut self,
        job: JoinHandle<Result<Report>>,
        mut events: mpsc::Receiver<Event>,
    ) -> Result<Report> {
        let (cancel, owner) = (self.record.cancel.clone(), self.owner.clone());
        let cancelled = async {
            match &owner {
                Some(owner) => drop(cancel.run_until_cancelled(owner.closed()).await),
                None => cancel.cancelled().await,
            }
            cancel.cancel();
        };
        let deadline = tokio::time::sleep(STOPPING_TIME);
        tokio::pin!(cancelled, deadline, job);
        let mut is_cancelled = false;
        loop {
            // A job waits for each checkpoint, so the events that came before it are all in their channel.
            tokio::select! {
                biased;
                Some(event) = events.recv() => self.pass_on(event).await,
                Some((checkpoint, reply)) = self.requests.recv() => {
                    let _ = reply.send(self.keep(checkpoint).await);
                    deadline.as_mut().reset(Instant::now() + STOPPING_TIME);
                }
                ended = &mut job => {
                    while let Ok(event) = events.try_recv() {
                        self.pass_on(event).await;
                    }
                    return ended.unwrap_or_else(|panic| Err(Error::internal(panic)));
                }
                () = &mut cancelled, if !is_cancelled => {
                    is_cancelled = true;
                    deadline.as_mut().reset(Instant::now() + STOPPING_TIME);
                }
                () = &mut deadline, if is_cancelled && !self.is_committing => return Err(Error::cancelled()),
            }
        }
    }

    /// Ends the job and tells its owner, unless it is now the next leader's.
    pub async fn finish(mut self, outcome: Result<Report>) {
        self.requests.close();
        let outcome = outcome.map_err(|error| self.secrets.clone().unwrap_or_default().redact_error(error));
        if self.record.term.check().is_err() {
            return;
        }
        if self.needs_receipt() {
            let next = self.record.history.borrow().statement + 1;
            self.move_to(next).await;
        }
        if self.record.end(outcome.clone()).await
            && let Some(owner) = self.owner
        {
            // The job's place is free, however slow its client is.
            tokio::spawn(async move { owner.send(Ok(Update::Ended(outcome))).await });
        }
    }

    pub async fn pass_on(&self, event: Event) {
        let event = match (event, &self.secrets) {
            (Event::Note(text), Some(secrets)) => Event::Note(secrets.redact(&text)),
            (event, _) => event,
        };
        self.record.note(&event);
        self.tell(Update::Event(event)).await;
    }

    async fn tell(&self, update: Update) {
        let Some(owner) = &self.owner else { return };
        tokio::select! {
            biased;
            _ = owner.send(Ok(update)) => {}
            () = self.record.cancel.cancelled() => {}
        }
    }

    async fn keep(&mut self, checkpoint: Checkpoint) -> Result<()> {
        self.is_committing = checkpoint.is_committing();
        if checkpoint.done > self.record.history.borrow().statement {
            self.move_to(checkpoint.done).await;
        }
        if !self.record.traits.is_durable {
            return Ok(());
        }
        // A variable or a table's option may hold a secret. Such a job runs on, but cannot be taken over.
        let text = self.secrets.as_ref().map(|_| encode(&checkpoint)).transpose()?.unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        let is_clean = self.secrets.as_ref().is_none_or(|secrets| secrets.redact(&text) == text);
        self.record.save(is_clean.then_some(checkpoint)).await
    }

    /// Whether the owner has been sent output that the next leader would not have.
    fn needs_receipt(&self) -> bool {
        let is_stored = self.record.history.borrow().kept.is_whole() && self.secrets.is_none();
        self.owner.is_some() && self.record.traits.is_durable && !is_stored
    }

    async fn move_to(&self, index: usize) {
        let needs_receipt = self.needs_receipt();
        self.record.history.send_modify(|history| history.statement = index);
        self.tell(Update::Statement { index, needs_receipt }).await;
        if let Some(owner) = self.owner.as_ref().filter(|_| needs_receipt) {
            tokio::select! {
                () = self.record.wait_for(|history| history.confirmed >= index) => {}
                () = self.record.cancel.cancelled() => {}
                () = owner.closed() => self.record.cancel.cancel(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use headrace_plan::ErrorKind;
    use headrace_proto::jobs::JobId;

    use super::super::registry::Term;
    use super::*;
    use crate::store::Nowhere;

    fn two_jobs() -> [Arc<JobRecord>; 2] {
        let (over, drivers, counters) = Default::default();
        let term = Arc::new(Term { store: Arc::new(Nowhere), over, elected: None, drivers, counters });
        [(); 2].map(|()| Arc::new(JobRecord::new(&term, JobId::random(), String::new(), Default::default())))
    }

    /// Runs `work` as the job, and gives its end of the relay afterwards.
    async fn run(record: &Arc<JobRecord>, work: impl Future<Output = Result<Report>> + Send + 'static) -> Desk {
        let (mut relay, desk) = Relay::new(record);
        let outcome = relay.serve(tokio::spawn(work), mpsc::channel(1).1).await;
        relay.finish(outcome).await;
        desk
    }

    #[tokio::test]
    async fn a_panic_fails_only_its_job() {
        let [faulty, sound] = two_jobs();
        run(&faulty, async { panic!("on purpose") }).await;
        run(&sound, async { Ok(Report::default()) }).await;
        assert_eq!(faulty.status().outcome.unwrap().unwrap_err().kind, ErrorKind::Internal);
        assert_eq!(sound.status().state(), "succeeded");
    }

    #[tokio::test]
    async fn a_job_that_ignores_a_kill_ends_and_can_commit_nothing() {
        let [stuck, _] = two_jobs();
        let (desk, ()) = tokio::join!(run(&stuck, std::future::pending()), stuck.kill());
        assert_eq!(stuck.status().state(), "killed");
        assert!(desk.keep(Checkpoint::start()).await.is_err());
    }
}
