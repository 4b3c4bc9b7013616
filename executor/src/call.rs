//! Opens the call on which an executor works for a scheduler.

use std::time::Duration;

use headrace_plan::{Error, ErrorKind, Result};
use headrace_proto::Address;
use headrace_proto::leader::{Leader, Schedulers};
use headrace_proto::tasks::{FromExecutor, Hello, TasksClient, ToExecutor, VERSION};
use headrace_proto::transport::{MAX_MESSAGE_BYTES, call_error};
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;
use tracing::warn;

pub const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub struct Call {
    /// New for each call, so that nothing from an earlier one is taken for this one's.
    pub id: String,
    reports: UnboundedSender<FromExecutor>,
    commands: Streaming<ToExecutor>,
}

/// What an executor says of itself.
pub struct Applicant<'a> {
    pub flight: &'a Address,
    pub cores: u32,
    pub pool_bytes: u64,
}

impl Applicant<'_> {
    /// Looks for the leader again and again, until one takes it or turns it away for good.
    pub async fn join(&self, schedulers: &Schedulers) -> Result<(Call, Leader)> {
        let mut last_cause = None;
        loop {
            let joined = async {
                let leader = schedulers.leader(Duration::ZERO).await?;
                Ok::<_, Error>((self.ask(&leader).await?, leader))
            };
            match joined.await {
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

    async fn ask(&self, leader: &Leader) -> Result<Call> {
        let id = format!("executor-{:08x}", rand::random::<u32>());
        let Self { cores, pool_bytes, .. } = *self;
        let hello =
            Hello { id: id.clone(), version: VERSION.to_owned(), flight: self.flight.clone(), cores, pool_bytes };
        let (reports, outbox) = mpsc::unbounded_channel();
        reports.send(FromExecutor::Hello(hello)).map_err(Error::internal)?;
        let mut client = TasksClient::new(leader.connection.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let commands = client.work(UnboundedReceiverStream::new(outbox)).await.map_err(|status| call_error(&status))?;
        Ok(Call { id, reports, commands: commands.into_inner() })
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
