//! Submits and follows jobs on a cluster.
//!
//! A client sends a [`JobSpec`](headrace_plan::JobSpec): the program's text and its settings. Planning,
//! running and committing all happen on the cluster, so this crate needs neither Arrow nor DataFusion.
//!
//! Calls go to the scheduler that leads. Each is safe to repeat, and is repeated if the leader changes.

mod transcript;
mod updates;

use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_plan::{ErrorKind, Result};
use headrace_proto::jobs::{AllJobs, JobId, JobList, JobLog, JobStatus, JobsClient, Submission};
use headrace_proto::leader::{ELECTION_PATIENCE, Leader, Schedulers};
use headrace_proto::transport::{Connection, MAX_MESSAGE_BYTES, call_error};
use headrace_proto::{Address, Credentials};
use parking_lot::Mutex;
use tonic::{Code, Response, Status};

pub use self::updates::Updates;

/// For a scheduler that a script has started on the line before.
pub const STARTING_TIME: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

type Calls = JobsClient<Connection>;

#[derive(Clone)]
pub struct Client {
    schedulers: Schedulers,
    leader: Arc<Mutex<Leader>>,
}

impl Client {
    pub async fn connect(schedulers: &[Address], credentials: &Credentials) -> Result<Self> {
        let schedulers = Schedulers { addresses: schedulers.to_vec(), credentials: credentials.clone() };
        let leader = schedulers.leader(STARTING_TIME).await.map_err(|mut error| {
            if error.kind == ErrorKind::Failed {
                error.message += " Start `headrace scheduler` and give the address that it prints, or leave out --master to run without a cluster.";
            }
            error
        })?;
        Ok(Self { schedulers, leader: Arc::new(Mutex::new(leader)) })
    }

    /// Starts a job that is cancelled if its updates are dropped.
    pub async fn run(&mut self, submission: Submission) -> Result<Updates> {
        let stream = self.call(&submission, |mut calls, job| async move { calls.run(job).await }).await?;
        Ok(Updates::new(self.clone(), stream, submission.id.clone(), Some(submission)))
    }

    /// Starts a job that needs no client.
    pub async fn submit(&mut self, submission: Submission) -> Result<JobStatus> {
        self.call(&submission, |mut calls, job| async move { calls.submit(job).await }).await
    }

    /// The updates of a job that is running or has ended.
    pub async fn follow(&mut self, id: JobId) -> Result<Updates> {
        let stream = self.call(&id, |mut calls, id| async move { calls.follow(id).await }).await?;
        Ok(Updates::new(self.clone(), stream, id, None))
    }

    pub async fn list(&mut self) -> Result<JobList> {
        self.call(&AllJobs, |mut calls, all| async move { calls.list(all).await }).await
    }

    pub async fn status(&mut self, id: JobId) -> Result<JobStatus> {
        self.call(&id, |mut calls, id| async move { calls.status(id).await }).await
    }

    pub async fn logs(&mut self, id: JobId) -> Result<JobLog> {
        self.call(&id, |mut calls, id| async move { calls.logs(id).await }).await
    }

    /// Cancels a job, and waits until it has ended. A job that is already committing still succeeds.
    pub async fn kill(&mut self, id: JobId) -> Result<JobStatus> {
        self.call(&id, |mut calls, id| async move { calls.kill(id).await }).await
    }

    /// The leader's, when it was last looked for.
    pub fn address(&self) -> Address {
        self.leader().address
    }

    fn leader(&self) -> Leader {
        self.leader.lock().clone()
    }

    async fn find_leader(&self) -> Result<()> {
        tokio::time::sleep(RETRY_INTERVAL).await;
        let leader = self.schedulers.leader(ELECTION_PATIENCE).await?;
        *self.leader.lock() = leader;
        Ok(())
    }

    /// Gives up on `work` with the leader once there is another.
    async fn while_it_leads<T>(&self, leader: &Leader, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            outcome = work => Some(outcome),
            successor = self.schedulers.successor(leader) => {
                *self.leader.lock() = successor;
                None
            }
        }
    }

    async fn call<Q: Clone, T, F>(&self, request: &Q, send: impl Fn(Calls, Q) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let started = Instant::now();
        loop {
            let leader = self.leader();
            let may_repeat = |status: &Status| {
                leader.epoch.is_some() && is_lost(status) && started.elapsed() < ELECTION_PATIENCE * 2
            };
            match self.while_it_leads(&leader, send(calls(&leader), request.clone())).await {
                Some(Ok(response)) => return Ok(response.into_inner()),
                Some(Err(status)) if may_repeat(&status) => self.find_leader().await?,
                Some(Err(status)) => return Err(call_error(&status)),
                None => {}
            }
        }
    }
}

fn calls(leader: &Leader) -> Calls {
    JobsClient::new(leader.connection.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

/// Whether the scheduler is gone or no longer leads, as opposed to refusing the call.
fn is_lost(status: &Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Internal | Code::Cancelled)
}
