//! Protocol Buffers as a gRPC codec, with a limit on nesting that suits DataFrames.

use std::marker::PhantomData;

use bytes::Buf;
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use tonic::Status;
use tonic::codec::{DecodeBuf, Decoder, EncodeBuf, Encoder};

/// Decoding and planning recurse, within a stack of fixed size. A method or an operator is two messages deep.
const MOST_LEVELS: usize = 5000;

/// Sends `Out` and receives `In`.
pub struct Codec<Out, In>(PhantomData<fn(Out) -> In>);

impl<Out, In> Default for Codec<Out, In> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Out: Message + 'static, In: Message + Default + 'static> tonic::codec::Codec for Codec<Out, In> {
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

impl<Out: Message, In> Encoder for Codec<Out, In> {
    type Item = Out;
    type Error = Status;

    fn encode(&mut self, message: Out, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        message.encode(buffer).map_err(|error| Status::internal(error.to_string()))
    }
}

impl<Out, In: Message + Default> Decoder for Codec<Out, In> {
    type Item = In;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<In>, Status> {
        let bytes = buffer.copy_to_bytes(buffer.remaining());
        if nests_too_deeply(&bytes) {
            return Err(Status::invalid_argument(format!(
                "The DataFrame is more than {} methods or operators deep. Use withColumns, or checkpoint it midway.",
                MOST_LEVELS / 2
            )));
        }
        In::decode(bytes).map(Some).map_err(|error| Status::invalid_argument(error.to_string()))
    }
}

/// Takes every field that has a length for a message, for as long as it reads as one.
fn nests_too_deeply(message: &[u8]) -> bool {
    let mut open = vec![message];
    while let Some(rest) = open.last_mut() {
        match next_field(rest) {
            Some(inner) => open.push(inner),
            None => drop(open.pop()),
        }
        if open.len() > MOST_LEVELS {
            return true;
        }
    }
    false
}

/// What the next field holds, which is nothing for a number.
fn next_field<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    if rest.is_empty() {
        return None;
    }
    match decode_key(rest).ok()?.1 {
        WireType::LengthDelimited => {
            let length = usize::try_from(decode_varint(rest).ok()?).ok()?;
            rest.split_off(..length)
        }
        WireType::Varint => decode_varint(rest).ok().map(|_| &[][..]),
        WireType::SixtyFourBit => rest.split_off(..8).map(|_| &[][..]),
        WireType::ThirtyTwoBit => rest.split_off(..4).map(|_| &[][..]),
        WireType::StartGroup | WireType::EndGroup => None,
    }
}
