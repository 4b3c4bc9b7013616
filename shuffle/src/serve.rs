//! Serves an executor's blocks over Arrow Flight.

use std::sync::Arc;

use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest, HandshakeResponse,
    PollInfo, PutResult, SchemaResult, Ticket,
};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use headrace_proto::transport::MAX_MESSAGE_BYTES;
use tonic::{Request, Response, Status, Streaming};

use crate::ShuffleStore;
use crate::store::Block;
use crate::wire::{self, Wanted};

type Reply<T> = Result<Response<T>, Status>;
type Items<T> = BoxStream<'static, Result<T, Status>>;

/// Answers `DoGet` alone. A ticket lists attempts and partitions, never a path; each reply holds one block.
pub fn flight_service(store: Arc<ShuffleStore>) -> FlightServiceServer<impl FlightService> {
    FlightServiceServer::new(Blocks(store)).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

struct Blocks(Arc<ShuffleStore>);

async fn read(block: Block, compressed: bool) -> Result<FlightData, Status> {
    let message = tokio::task::spawn_blocking(move || block.encoded().map(|bytes| wire::pack(bytes, compressed)));
    let message = message.await.map_err(|error| Status::internal(error.to_string()))?;
    message.map_err(|error| Status::not_found(error.to_string()))
}

fn refuse<T>() -> Reply<T> {
    Err(Status::unimplemented("This port only serves shuffle data."))
}

#[tonic::async_trait]
impl FlightService for Blocks {
    type DoGetStream = Items<FlightData>;
    type HandshakeStream = Items<HandshakeResponse>;
    type ListFlightsStream = Items<FlightInfo>;
    type DoPutStream = Items<PutResult>;
    type DoExchangeStream = Items<FlightData>;
    type DoActionStream = Items<arrow_flight::Result>;
    type ListActionsStream = Items<ActionType>;

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let Wanted { parts, compressed } = rmp_serde::from_slice(&request.into_inner().ticket)
            .map_err(|_| Status::invalid_argument("That is not a shuffle ticket."))?;
        let blocks = self.0.blocks(&parts).map_err(|error| Status::not_found(error.to_string()))?;
        Ok(Response::new(stream::iter(blocks).then(move |block| read(block, compressed)).boxed()))
    }

    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Reply<Self::HandshakeStream> {
        refuse()
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        refuse()
    }

    async fn get_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        refuse()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        refuse()
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        refuse()
    }

    async fn do_put(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        refuse()
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoExchangeStream> {
        refuse()
    }

    async fn do_action(&self, _: Request<Action>) -> Reply<Self::DoActionStream> {
        refuse()
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        refuse()
    }
}
