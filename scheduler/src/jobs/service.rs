//! The gRPC service for clients.

use std::sync::Arc;

use headrace_plan::job::Event;
use headrace_proto::jobs::{
    AllJobs, JobId, JobList, JobLog, JobStatus, Jobs, Receipt, Role, Submission, Update, WhoLeads,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::record::History;
use super::relay::Owner;
use super::{Driver, JobRecord, Registry};

const UPDATES_IN_FLIGHT: usize = 4;

type Reply<T> = Result<Response<T>, Status>;
type Updates = ReceiverStream<Result<Update, Status>>;

#[derive(Clone)]
pub struct JobService {
    pub registry: Arc<Registry>,
    pub driver: Arc<Driver>,
}

impl History {
    /// The kept events but for the first `skipped`, and where the job is now.
    pub(super) fn updates(&self, skipped: usize) -> Vec<Update> {
        let marker = |index| Update::Statement { index, needs_receipt: false };
        let events = self.kept.events[skipped..].iter();
        let events = events.flat_map(|(index, event)| [marker(*index), Update::Event(event.clone())]);
        events
            .chain([marker(self.statement)])
            .chain(self.status.progress.map(Event::Progress).map(Update::Event))
            .chain(self.status.outcome.clone().map(Update::Ended))
            .collect()
    }
}

/// Sends what the job has said so far, and then the rest as it comes.
async fn replay(record: Arc<JobRecord>, client: Owner) -> Option<()> {
    let mut history = record.history.subscribe();
    let mut sent = 0;
    client.send(Ok(Update::Accepted { is_durable: record.traits.is_durable })).await.ok()?;
    loop {
        let (updates, has_ended) = {
            let history = history.borrow_and_update();
            let updates = history.updates(std::mem::replace(&mut sent, history.kept.events.len()));
            (updates, history.status.outcome.is_some())
        };
        for update in updates {
            client.send(Ok(update)).await.ok()?;
        }
        if has_ended {
            return Some(());
        }
        tokio::select! {
            biased;
            changed = history.changed() => changed.ok()?,
            () = client.closed() => return None,
            () = record.term.over.cancelled() => return None,
        }
    }
}

#[tonic::async_trait]
impl Jobs for JobService {
    type RunStream = Updates;
    type RejoinStream = Updates;
    type FollowStream = Updates;

    async fn role(&self, _: Request<WhoLeads>) -> Reply<Role> {
        Ok(Response::new(self.registry.role()))
    }

    async fn run(&self, request: Request<Submission>) -> Reply<Updates> {
        let (owner, updates) = mpsc::channel(UPDATES_IN_FLIGHT);
        if let (record, Some(client)) = self.registry.admit(&self.driver, request.into_inner(), Some(owner)).await? {
            tokio::spawn(replay(record, client));
        }
        Ok(Response::new(updates.into()))
    }

    async fn rejoin(&self, request: Request<Submission>) -> Reply<Updates> {
        let Submission { id, mut spec } = request.into_inner();
        let record = self.registry.find(&id)?;
        self.driver.complete(&mut spec).map_err(super::admission::refusal)?;
        let (owner, updates) = mpsc::channel(UPDATES_IN_FLIGHT);
        if let Some(client) = record.offer(spec, owner) {
            tokio::spawn(replay(record, client));
        }
        Ok(Response::new(updates.into()))
    }

    async fn confirm(&self, request: Request<Receipt>) -> Reply<Receipt> {
        let receipt = request.into_inner();
        self.registry.find(&receipt.id)?.history.send_modify(|history| history.confirmed = receipt.statement);
        Ok(Response::new(receipt))
    }

    async fn submit(&self, request: Request<Submission>) -> Reply<JobStatus> {
        Ok(Response::new(self.registry.admit(&self.driver, request.into_inner(), None).await?.0.status()))
    }

    async fn follow(&self, request: Request<JobId>) -> Reply<Updates> {
        let (client, updates) = mpsc::channel(UPDATES_IN_FLIGHT);
        tokio::spawn(replay(self.registry.find(request.get_ref())?, client));
        Ok(Response::new(updates.into()))
    }

    async fn list(&self, _: Request<AllJobs>) -> Reply<JobList> {
        let jobs = self.registry.all();
        self.registry.term()?;
        Ok(Response::new(jobs.iter().map(|job| job.status()).collect()))
    }

    async fn status(&self, request: Request<JobId>) -> Reply<JobStatus> {
        Ok(Response::new(self.registry.find(request.get_ref())?.status()))
    }

    async fn logs(&self, request: Request<JobId>) -> Reply<JobLog> {
        Ok(Response::new(self.registry.find(request.get_ref())?.notes()))
    }

    async fn kill(&self, request: Request<JobId>) -> Reply<JobStatus> {
        let job = self.registry.find(request.get_ref())?;
        job.kill().await;
        if !job.has_ended() {
            return Err(Status::unavailable("This scheduler no longer leads"));
        }
        Ok(Response::new(job.status()))
    }
}
