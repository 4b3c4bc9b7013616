//! Submits and follows jobs on a cluster.
//!
//! A client sends a [`JobSpec`](headrace_plan::JobSpec): the program's text and its settings. Planning,
//! running and committing all happen on the cluster, so this crate needs neither Arrow nor DataFusion.

use headrace_plan::job::{Event, Report};
use headrace_plan::{Error, Result};
use headrace_proto::jobs::{AllJobs, JobId, JobList, JobLog, JobStatus, JobsClient, Submission, Update};
use headrace_proto::transport::{self, Connection, MAX_MESSAGE_BYTES, call_error};
use headrace_proto::{Address, Credentials};
use tonic::{Response, Status, Streaming};

#[derive(Clone)]
pub struct Client(JobsClient<Connection>);

impl Client {
    pub async fn connect(schedulers: &[Address], credentials: &Credentials) -> Result<Self> {
        let connection = transport::connect(schedulers, credentials).await.map_err(|mut error| {
            if error.kind == headrace_plan::ErrorKind::Failed {
                error.message += " Start `headrace scheduler`, or leave out --master to run without a cluster.";
            }
            error
        })?;
        Ok(Self(JobsClient::new(connection).max_decoding_message_size(MAX_MESSAGE_BYTES)))
    }

    /// Starts a job that is cancelled if its updates are dropped.
    pub async fn run(&mut self, submission: Submission) -> Result<Updates> {
        reply(self.0.run(submission).await).map(Updates)
    }

    /// Starts a job that needs no client.
    pub async fn submit(&mut self, submission: Submission) -> Result<JobStatus> {
        reply(self.0.submit(submission).await)
    }

    /// The updates of a job that is running or has ended.
    pub async fn follow(&mut self, id: JobId) -> Result<Updates> {
        reply(self.0.follow(id).await).map(Updates)
    }

    pub async fn list(&mut self) -> Result<JobList> {
        reply(self.0.list(AllJobs).await)
    }

    pub async fn status(&mut self, id: JobId) -> Result<JobStatus> {
        reply(self.0.status(id).await)
    }

    pub async fn logs(&mut self, id: JobId) -> Result<JobLog> {
        reply(self.0.logs(id).await)
    }

    /// Cancels a job, and waits until it has ended. A job that is already committing still succeeds.
    pub async fn kill(&mut self, id: JobId) -> Result<JobStatus> {
        reply(self.0.kill(id).await)
    }
}

pub struct Updates(Streaming<Update>);

impl Updates {
    /// Hands each event to `observe`, until the job ends or `observe` fails.
    pub async fn watch(mut self, mut observe: impl FnMut(Event) -> Result<()>) -> Result<Report> {
        loop {
            match self.0.message().await {
                Ok(Some(Update::Event(event))) => observe(event)?,
                Ok(Some(Update::Ended(outcome))) => return outcome,
                Ok(None) | Err(_) => {
                    return Err(Error::failed(
                        "The scheduler went away before the job ended. Each output holds its old rows or all its new ones.",
                    ));
                }
            }
        }
    }
}

fn reply<T>(response: Result<Response<T>, Status>) -> Result<T> {
    response.map(Response::into_inner).map_err(|status| call_error(&status))
}
