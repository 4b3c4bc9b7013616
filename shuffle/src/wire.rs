//! What a reader asks of another executor, and how each block comes back.
//!
//! Between machines a block is compressed with LZ4, which is quicker than most networks. On loopback a copy is quicker.

use arrow_flight::FlightData;
use bytes::Bytes;
use headrace_plan::{Error, Result};
use headrace_proto::tasks::AttemptId;
use serde::{Deserialize, Serialize};

/// In a message's metadata, marks a compressed body.
const LZ4: &[u8] = b"lz4";

#[derive(Serialize, Deserialize)]
pub struct Wanted {
    /// Each attempt with one of its partitions.
    pub parts: Vec<(AttemptId, u32)>,
    pub compressed: bool,
}

/// A block that would hardly shrink, as tightly packed numbers do not, goes as it is.
pub fn pack(block: Bytes, compressed: bool) -> FlightData {
    let may_shrink = compressed && u32::try_from(block.len()).is_ok();
    let shrunk = may_shrink.then(|| lz4_flex::compress_prepend_size(&block));
    match shrunk.filter(|shrunk| shrunk.len() < block.len() / 8 * 7) {
        Some(shrunk) => FlightData::new().with_data_body(shrunk).with_app_metadata(LZ4),
        None => FlightData::new().with_data_body(block),
    }
}

pub fn unpack(message: FlightData) -> Result<Bytes> {
    if message.app_metadata != LZ4 {
        return Ok(message.data_body);
    }
    lz4_flex::decompress_size_prepended(&message.data_body).map(Bytes::from).map_err(Error::failed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_blocks_that_shrink_are_compressed() {
        let text = Bytes::from("the same words again, ".repeat(1000));
        let noise: Bytes = (0..4000u64).flat_map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes()).collect();
        for (block, compressed, shrinks) in [(&text, true, true), (&text, false, false), (&noise, true, false)] {
            let message = pack(block.clone(), compressed);
            assert_eq!(message.data_body.len() < block.len(), shrinks);
            assert_eq!(unpack(message).unwrap(), block);
        }
    }
}
