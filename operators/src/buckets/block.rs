//! The unit of shuffle and spill: one run's rows for one shard, which is a range of buckets.
//!
//! A block is the header's length (`u32`), a [`Header`], then a chunk for each bucket that has rows. A chunk is
//! the size of each heap (`u32`), the packed rows, then a heap for each column of plain strings. The rows and
//! each heap end in [`PADDING`], so that whole words can be read and written at their last bytes.
//!
//! A note travels as a block does. It is a zero (`u32`), the shard that it goes with (`u32`), then a feeder's bytes.

use arrow::buffer::Buffer;
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use prost::Message;

use crate::columns::{Scale, Span};

const VERSION: u32 = 1;
pub(super) const PADDING: usize = 16;
pub(super) const CACHE_LINE: usize = 64;

#[derive(Clone, PartialEq, Message)]
pub(super) struct Header {
    #[prost(uint32, tag = "1")]
    version: u32,
    #[prost(uint32, tag = "2")]
    pub shard: u32,
    /// The position in the shape of the first column after the keys.
    #[prost(uint32, tag = "3")]
    pub payload_start: u32,
    #[prost(message, repeated, tag = "4")]
    pub columns: Vec<ColumnHeader>,
    /// The rows in each bucket's chunk.
    #[prost(uint32, repeated, tag = "5")]
    pub rows: Vec<u32>,
    /// Where each bucket's chunk ends, counted from the first one's start.
    #[prost(uint32, repeated, tag = "6")]
    pub ends: Vec<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ColumnHeader {
    /// The least and greatest value of the NULL flag, then of each lane.
    #[prost(sint64, repeated, tag = "1")]
    bounds: Vec<i64>,
    /// Unless empty, the lane holds positions in it.
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub dictionary: Vec<Vec<u8>>,
    /// Whether the lane holds the lengths of strings in a heap.
    #[prost(bool, tag = "3")]
    pub has_heap: bool,
    #[prost(enumeration = "Scale", tag = "4")]
    scale: i32,
}

impl ColumnHeader {
    pub fn new(spans: &[Span], dictionary: Vec<Vec<u8>>, has_heap: bool, scale: Scale) -> Self {
        Self {
            bounds: spans.iter().flat_map(|span| [span.min, span.max]).collect(),
            dictionary,
            has_heap,
            scale: scale.into(),
        }
    }

    pub fn spans(&self) -> impl ExactSizeIterator<Item = Span> {
        self.bounds.as_chunks().0.iter().map(|&[min, max]| Span { min, max })
    }
}

impl Header {
    pub fn new(payload_start: usize, columns: Vec<ColumnHeader>) -> Self {
        Self { version: VERSION, payload_start: payload_start as u32, columns, ..Self::default() }
    }

    pub fn write(&self, chunks: &[u8]) -> Vec<u8> {
        let header = self.encode_to_vec();
        [&(header.len() as u32).to_le_bytes()[..], &header, chunks].concat()
    }

    /// Returns a block's header, and where its chunks start.
    pub fn read(block: &[u8]) -> Result<(Self, usize)> {
        let damaged = || internal_datafusion_err!("A block of shuffled rows is damaged");
        let (length, rest) = block.split_first_chunk().ok_or_else(damaged)?;
        let (header, chunks) = rest.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or_else(damaged)?;
        let header = Self::decode(header).map_err(|_| damaged())?;
        if header.version != VERSION {
            return internal_err!("A block of shuffled rows has version {}, not {VERSION}", header.version);
        }
        if header.ends.last() != Some(&(chunks.len() as u32)) {
            return Err(damaged());
        }
        Ok((header, block.len() - chunks.len()))
    }
}

pub(super) fn write_note(shard: usize, note: &[u8]) -> Vec<u8> {
    [&[0; 4][..], &(shard as u32).to_le_bytes(), note].concat()
}

/// If the block is a note, its shard and its bytes.
pub(super) fn read_note(block: &Buffer) -> Option<(u32, Buffer)> {
    let shard = block.strip_prefix(&[0; 4])?.first_chunk()?;
    Some((u32::from_le_bytes(*shard), block.slice(8)))
}
