//! A job's updates, from one scheduler after another.

use headrace_plan::job::{Event, Report};
use headrace_plan::{Error, Result};
use headrace_proto::jobs::{JobId, Receipt, Submission, Update};
use tonic::Streaming;

use crate::transcript::Transcript;
use crate::{Client, calls};

pub struct Updates {
    client: Client,
    stream: Streaming<Update>,
    id: JobId,
    /// Set if the job is this client's. Only the client has its text and secrets, so it sends them again.
    submission: Option<Submission>,
    transcript: Transcript,
}

impl Updates {
    pub(crate) fn new(client: Client, stream: Streaming<Update>, id: JobId, submission: Option<Submission>) -> Self {
        let transcript = Transcript::new(client.leader().epoch.is_some());
        Self { client, stream, id, submission, transcript }
    }

    /// Hands each event to `observe` once, until the job ends or `observe` fails.
    pub async fn watch(mut self, mut observe: impl FnMut(Event) -> Result<()>) -> Result<Report> {
        loop {
            let (client, leader) = (self.client.clone(), self.client.leader());
            let heard = client.while_it_leads(&leader, self.listen(&mut observe)).await;
            if let Some(report) = heard.transpose()?.flatten() {
                return Ok(report);
            }
            if !self.transcript.may_repeat {
                return Err(Error::failed(
                    "The scheduler went away before the job ended. Each output holds its old rows or all its new ones.",
                ));
            }
            observe(Event::Note(format!("Lost the scheduler. Waiting for one to take over {}.", self.id)))?;
            self.rejoin().await.map_err(|error| error.at(&self.id))?;
        }
    }

    /// `None` if the stream broke.
    async fn listen(&mut self, observe: &mut impl FnMut(Event) -> Result<()>) -> Result<Option<Report>> {
        while let Ok(Some(update)) = self.stream.message().await {
            match update {
                Update::Accepted { is_durable } => self.transcript.may_repeat = is_durable,
                Update::Event(event) => self.transcript.hear(event, observe)?,
                Update::Statement { index, needs_receipt } => {
                    self.transcript.move_to(index, observe)?;
                    let receipt = Receipt { id: self.id.clone(), statement: index };
                    if needs_receipt && calls(&self.client.leader()).confirm(receipt).await.is_err() {
                        break;
                    }
                }
                Update::Ended(Ok(report)) => {
                    return self.transcript.move_to(usize::MAX, observe).map(|()| Some(report));
                }
                Update::Ended(Err(error)) => return self.transcript.flush(observe).and(Err(error)),
            }
        }
        Ok(None)
    }

    async fn rejoin(&mut self) -> Result<()> {
        let client = &self.client;
        client.find_leader().await?;
        self.stream = match &self.submission {
            Some(job) => client.call(job, |mut calls, job| async move { calls.rejoin(job).await }).await?,
            None => client.call(&self.id, |mut calls, id| async move { calls.follow(id).await }).await?,
        };
        self.transcript.rewind();
        Ok(())
    }
}
