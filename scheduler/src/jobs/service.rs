//! The gRPC service for clients.

use std::sync::Arc;

use headrace_plan::job::Event;
use headrace_proto::jobs::{AllJobs, JobId, JobList, JobLog, JobStatus, Jobs, Submission, Update};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::driver::Owner;
use super::registry::JobRecord;
use super::{Driver, Registry};

const LONGEST_NAME: usize = 1000;
const UPDATES_IN_FLIGHT: usize = 4;

type Reply<T> = Result<Response<T>, Status>;
type Updates = ReceiverStream<Result<Update, Status>>;

pub struct JobService {
    pub registry: Arc<Registry>,
    pub driver: Arc<Driver>,
}

impl JobService {
    fn start(&self, Submission { id, mut spec }: Submission, owner: Option<Owner>) -> Result<Arc<JobRecord>, Status> {
        if spec.name.len().max(id.0.len()) > LONGEST_NAME {
            return Err(Status::invalid_argument(format!("A job's name may have at most {LONGEST_NAME} bytes.")));
        }
        self.driver.complete(&mut spec).map_err(|error| Status::invalid_argument(error.message))?;
        let (record, is_new) = self.registry.admit(id, &spec.name)?;
        if is_new {
            tokio::spawn(Arc::clone(&self.driver).drive(Arc::clone(&record), spec, owner));
        } else if let Some(client) = owner {
            tokio::spawn(replay(Arc::clone(&record), client));
        }
        Ok(record)
    }
}

/// Sends what the job has said so far, and then the rest as it comes.
async fn replay(record: Arc<JobRecord>, client: Owner) -> Option<()> {
    let mut history = record.history();
    let mut sent = 0;
    loop {
        let (updates, has_ended) = {
            let history = history.borrow_and_update();
            let unsent = history.events[sent..].iter().cloned().chain(history.status.progress.map(Event::Progress));
            sent = history.events.len();
            let ending = history.status.outcome.clone().map(Update::Ended);
            let has_ended = ending.is_some();
            (unsent.map(Update::Event).chain(ending).collect::<Vec<_>>(), has_ended)
        };
        for update in updates {
            client.send(Ok(update)).await.ok()?;
        }
        if has_ended {
            return Some(());
        }
        tokio::select! {
            changed = history.changed() => changed.ok()?,
            () = client.closed() => return None,
        }
    }
}

#[tonic::async_trait]
impl Jobs for JobService {
    type RunStream = Updates;
    type FollowStream = Updates;

    async fn run(&self, request: Request<Submission>) -> Reply<Updates> {
        let (owner, updates) = mpsc::channel(UPDATES_IN_FLIGHT);
        self.start(request.into_inner(), Some(owner))?;
        Ok(Response::new(updates.into()))
    }

    async fn submit(&self, request: Request<Submission>) -> Reply<JobStatus> {
        Ok(Response::new(self.start(request.into_inner(), None)?.status()))
    }

    async fn follow(&self, request: Request<JobId>) -> Reply<Updates> {
        let (client, updates) = mpsc::channel(UPDATES_IN_FLIGHT);
        tokio::spawn(replay(self.registry.find(request.get_ref())?, client));
        Ok(Response::new(updates.into()))
    }

    async fn list(&self, _: Request<AllJobs>) -> Reply<JobList> {
        Ok(Response::new(self.registry.all().iter().map(|job| job.status()).collect()))
    }

    async fn status(&self, request: Request<JobId>) -> Reply<JobStatus> {
        Ok(Response::new(self.registry.find(request.get_ref())?.status()))
    }

    async fn logs(&self, request: Request<JobId>) -> Reply<JobLog> {
        let history = self.registry.find(request.get_ref())?.history();
        let note = |event: &Event| if let Event::Note(text) = event { Some(text.clone()) } else { None };
        let notes = history.borrow().events.iter().filter_map(note).collect();
        Ok(Response::new(notes))
    }

    async fn kill(&self, request: Request<JobId>) -> Reply<JobStatus> {
        let job = self.registry.find(request.get_ref())?;
        job.kill().await;
        Ok(Response::new(job.status()))
    }
}
