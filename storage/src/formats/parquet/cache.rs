//! Parsed footers, which planning and each task of a scan would otherwise parse again.
//!
//! A footer is found by its own bytes, so a file that was replaced can never be read with the old one.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::errors::Result;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

/// A smaller footer is parsed in well under a millisecond.
const LEAST_BYTES: usize = 8 << 10;
const CAPACITY_BYTES: usize = 32 << 20;

struct Entry {
    footer: Box<[u8]>,
    parsed: Arc<ParquetMetaData>,
    size: usize,
}

/// The latest used is last.
static ENTRIES: Mutex<VecDeque<Entry>> = Mutex::new(VecDeque::new());

pub(super) fn parse(footer: &Bytes) -> Result<Arc<ParquetMetaData>> {
    let decode = || ParquetMetaDataReader::decode_metadata(footer).map(Arc::new);
    if footer.len() < LEAST_BYTES {
        return decode();
    }
    let known = {
        let mut entries = ENTRIES.lock();
        let position = entries.iter().rposition(|entry| *entry.footer == **footer);
        position.and_then(|position| entries.remove(position)).map(|entry| {
            let parsed = Arc::clone(&entry.parsed);
            entries.push_back(entry);
            parsed
        })
    };
    if let Some(parsed) = known {
        return Ok(parsed);
    }
    let parsed = decode()?;
    let size = footer.len() + parsed.memory_size();
    let mut entries = ENTRIES.lock();
    entries.push_back(Entry { footer: footer[..].into(), parsed: Arc::clone(&parsed), size });
    let mut total: usize = entries.iter().map(|entry| entry.size).sum();
    while total > CAPACITY_BYTES {
        total -= entries.pop_front().map_or(total, |oldest| oldest.size);
    }
    Ok(parsed)
}
