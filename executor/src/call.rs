//! Opens the call on which an executor works for a scheduler.

use std::time::Duration;

use futures::future::select_all;
use headrace_plan::{Error, ErrorKind, Result};
use headrace_proto::tasks::{FromExecutor, Hello, TasksClient, ToExecutor, VERSION};
use headrace_proto::transport::{self, MAX_MESSAGE_BYTES, call_error};
use headrace_proto::{Address, Credentials};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Streaming};
use tracing::warn;

pub const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub struct Call {
    /// New for each call, so that nothing from an earlier one is taken for this one's.
    pub id: String,
    pub scheduler: Address,
    reports: UnboundedSender<FromExecutor>,
    commands: Streaming<ToExecutor>,
}

/// What an executor says of itself.
pub struct Applicant<'a> {
    pub credentials: &'a Credentials,
    pub flight: &'a Address,
    pub cores: u32,
    pub pool_bytes: u64,
}

impl Applicant<'_> {
    /// Asks all the schedulers at once, again and again, until one takes it or turns it away for good. Only the
    /// leader takes executors, and one that is frozen must not keep them from its successor.
    pub async fn join(&self, schedulers: &[Address]) -> Result<Call> {
        select_all(schedulers.iter().map(|scheduler| Box::pin(self.keep_asking(scheduler)))).await.0
    }

    async fn keep_asking(&self, scheduler: &Address) -> Result<Call> {
        let mut last_cause = None;
        loop {
            match self.ask(scheduler).await {
                Err(cause) if !matches!(cause.kind, ErrorKind::Invalid | ErrorKind::Unsupported) => {
                    if last_cause.as_ref() != Some(&cause) {
                        warn!("Waiting for a scheduler. {cause}");
                    }
                    last_cause = Some(cause);
                }
                settled => return settled,
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    async fn ask(&self, scheduler: &Address) -> Result<Call> {
        let connection = transport::connect(std::slice::from_ref(scheduler), self.credentials).await?;
        let id = format!("executor-{:08x}", rand::random::<u32>());
        let Self { cores, pool_bytes, .. } = *self;
        let hello =
            Hello { id: id.clone(), version: VERSION.to_owned(), flight: self.flight.clone(), cores, pool_bytes };
        let (reports, outbox) = mpsc::unbounded_channel();
        reports.send(FromExecutor::Hello(hello)).map_err(Error::internal)?;
        let mut client = TasksClient::new(connection).max_decoding_message_size(MAX_MESSAGE_BYTES);
        match client.work(UnboundedReceiverStream::new(outbox)).await {
            Ok(commands) => Ok(Call { id, scheduler: scheduler.clone(), reports, commands: commands.into_inner() }),
            Err(status) if status.code() == Code::Unavailable => {
                Err(Error::failed(format!("{scheduler}: {}", status.message())))
            }
            Err(status) => Err(call_error(&status)),
        }
    }
}

impl Call {
    /// Fails when the call has ended.
    pub async fn command(&mut self) -> Result<ToExecutor> {
        let command = self.commands.message().await.map_err(|status| call_error(&status))?;
        command.ok_or_else(|| Error::failed("The scheduler ended the connection."))
    }

    pub fn report(&self, report: FromExecutor) {
        // If the call has ended, reading its next command says so.
        let _ = self.reports.send(report);
    }
}
