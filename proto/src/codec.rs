//! MessagePack as a gRPC codec.

use std::marker::PhantomData;

use bytes::{Buf, BufMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::Status;
use tonic::codec::{DecodeBuf, Decoder, EncodeBuf, Encoder};

/// Sends `Out` and receives `In`.
pub struct Codec<Out, In>(PhantomData<fn(Out) -> In>);

impl<Out, In> Default for Codec<Out, In> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Out: Serialize + Send + 'static, In: DeserializeOwned + Send + 'static> tonic::codec::Codec for Codec<Out, In> {
    type Encode = Out;
    type Decode = In;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Out: Serialize, In> Encoder for Codec<Out, In> {
    type Item = Out;
    type Error = Status;

    fn encode(&mut self, message: Out, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        rmp_serde::encode::write_named(&mut buffer.writer(), &message).map_err(|e| Status::internal(e.to_string()))
    }
}

impl<Out, In: DeserializeOwned> Decoder for Codec<Out, In> {
    type Item = In;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<In>, Status> {
        rmp_serde::from_slice(&buffer.copy_to_bytes(buffer.remaining())).map(Some).map_err(|error| {
            Status::invalid_argument(format!("A message could not be read ({error}). Use one version of Headrace."))
        })
    }
}
