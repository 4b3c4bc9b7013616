//! Reads shuffle data, from this executor's store or from another's Flight port.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{FlightData, Ticket};
use datafusion::common::runtime::SpawnedTask;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use headrace_operators::ipc;
use headrace_plan::{Error, Result};
use headrace_proto::tasks::{AttemptId, InputLost};
use headrace_proto::transport::{self, Connection, call_error};
use headrace_proto::{Address, Credentials};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::ShuffleStore;
use crate::wire::{self, Wanted};

/// How many blocks a fetch may run ahead of its reader.
const PREFETCHED_BLOCKS: usize = 4;

/// One partition of one attempt's output.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Location {
    pub executor: String,
    pub address: Address,
    pub stage: u32,
    pub attempt: AttemptId,
    pub partition: u32,
    pub rows: u64,
    pub bytes: u64,
}

pub type Batches = BoxStream<'static, Result<RecordBatch, InputLost>>;

/// Holds a connection to each executor that it has read from.
pub struct Fetcher {
    credentials: Credentials,
    /// Tasks keep their own threads busy, so connections live on this runtime.
    network: Handle,
    connections: Mutex<HashMap<Address, Connection>>,
}

impl Fetcher {
    /// Must be called on the runtime that is to carry the traffic.
    pub fn new(credentials: Credentials) -> Self {
        Self { credentials, network: Handle::current(), connections: Mutex::default() }
    }

    /// The rows at `locations`, in that order. `local` is the caller's own id and store, if it is an executor.
    pub fn read(self: &Arc<Self>, locations: &[Location], local: Option<(&str, &Arc<ShuffleStore>)>) -> Batches {
        let sources: Vec<Batches> = locations
            .chunk_by(|a, b| a.executor == b.executor)
            .map(|run| {
                let parts = run.iter().map(|location| (location.attempt, location.partition)).collect();
                let batches = match local {
                    Some((executor, store)) if executor == run[0].executor => read_local(store, parts),
                    _ => Arc::clone(self)
                        .read_remote(run[0].address.clone(), parts)
                        .map(|message| ipc::read(wire::unpack(message?)?.into()).map_err(Error::failed))
                        .boxed(),
                };
                counted(batches, run)
            })
            .collect();
        stream::iter(sources).flatten().boxed()
    }

    fn read_remote(
        self: Arc<Self>,
        address: Address,
        parts: Vec<(AttemptId, u32)>,
    ) -> impl Stream<Item = Result<FlightData>> {
        let start = async move {
            let (sender, mut receiver) = mpsc::channel(PREFETCHED_BLOCKS);
            let network = self.network.clone();
            let download = async move {
                if let Err(error) = self.download(&address, parts, &sender).await {
                    // The reader may have gone.
                    let _ = sender.send(Err(error)).await;
                }
            };
            let _on_network = network.enter();
            let download = SpawnedTask::spawn(download);
            stream::poll_fn(move |context| {
                let _dies_with_the_stream = &download;
                receiver.poll_recv(context)
            })
        };
        stream::once(start).flatten()
    }

    async fn download(
        &self,
        address: &Address,
        parts: Vec<(AttemptId, u32)>,
        sender: &mpsc::Sender<Result<FlightData>>,
    ) -> Result<()> {
        let wanted = Wanted { parts, compressed: !address.is_loopback() };
        let ticket = Ticket::new(rmp_serde::to_vec(&wanted).map_err(Error::internal)?);
        // One batch of long values may be larger than any other message.
        let mut client = FlightServiceClient::new(self.connection(address)?).max_decoding_message_size(usize::MAX);
        let mut blocks = client.do_get(ticket).await.map_err(|status| call_error(&status))?.into_inner();
        while let Some(data) = blocks.message().await.map_err(|status| call_error(&status))? {
            sender.send(Ok(data)).await.map_err(|_| Error::cancelled())?;
        }
        Ok(())
    }

    fn connection(&self, address: &Address) -> Result<Connection> {
        let mut connections = self.connections.lock();
        if let Some(connection) = connections.get(address) {
            return Ok(connection.clone());
        }
        let connection = transport::connect_lazily(address, &self.credentials)?;
        connections.insert(address.clone(), connection.clone());
        Ok(connection)
    }
}

fn read_local(store: &ShuffleStore, parts: Vec<(AttemptId, u32)>) -> BoxStream<'static, Result<RecordBatch>> {
    match store.blocks(&parts) {
        Ok(blocks) => stream::iter(blocks).map(|block| block.batch().map_err(Error::failed)).boxed(),
        Err(error) => stream::iter([Err(Error::failed(error))]).boxed(),
    }
}

/// Fails unless the blocks hold exactly the rows that the scheduler was told of.
fn counted(blocks: BoxStream<'static, Result<RecordBatch>>, run: &[Location]) -> Batches {
    let expected: u64 = run.iter().map(|location| location.rows).sum();
    let Location { executor, stage, .. } = run[0].clone();
    let lost = move |cause: &dyn Display| InputLost { executor: executor.clone(), stage, cause: cause.to_string() };
    stream::try_unfold((blocks, 0), move |(mut blocks, rows)| async move {
        match blocks.try_next().await? {
            Some(batch) => {
                let rows = rows + batch.num_rows() as u64;
                Ok(Some((batch, (blocks, rows))))
            }
            None if rows == expected => Ok(None),
            None => Err(Error::failed(format!("It gave {rows} of {expected} rows."))),
        }
    })
    .map_err(move |error| lost(&error))
    .boxed()
}
