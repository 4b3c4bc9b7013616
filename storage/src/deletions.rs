//! The deleted rows of Delta's and Iceberg's files, which executors load as they open each file.

use std::ops::Range;

use headrace_plan::{Error, Result};
use object_store::ObjectStoreExt;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::formats::Reader;
use crate::formats::deletes::DeleteFiles;
use crate::location::Location;
use crate::scan::Split;
use crate::stores::store_error;

const PORTABLE_MAGIC: [u8; 4] = 1_681_511_377_u32.to_le_bytes();

/// The positions of a file's deleted rows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeletionVector {
    /// The bitmap, in Z85.
    Inline(String),
    /// At `offset` come the bitmap's size, its `size` bytes, and their checksum.
    Stored { location: Location, offset: u64, size: u64 },
    /// They are to be worked out from other files.
    Files(Box<DeleteFiles>),
}

impl DeletionVector {
    pub(crate) async fn load(&self, reader: &Reader, split: &Split) -> Result<RoaringTreemap> {
        let bitmap = match self {
            Self::Files(files) => return files.load(reader, split).await,
            Self::Inline(text) => z85::decode(text).ok().and_then(|bytes| decode(&bytes)),
            Self::Stored { location, offset, size } => {
                let store = location.store(&reader.runtime)?;
                let bytes = store.get_range(location.path(), *offset..offset + size + 8).await;
                checked(&bytes.map_err(|error| store_error(location, error))?).and_then(decode)
            }
        };
        bitmap.ok_or_else(|| Error::failed("The file's deletion vector is damaged."))
    }
}

fn checked(record: &[u8]) -> Option<&[u8]> {
    let (bitmap, checksum) = record.get(4..)?.split_last_chunk()?;
    let mut crc = flate2::Crc::new();
    crc.update(bitmap);
    (crc.sum() == u32::from_be_bytes(*checksum)).then_some(bitmap)
}

fn decode(bytes: &[u8]) -> Option<RoaringTreemap> {
    RoaringTreemap::deserialize_from(bytes.strip_prefix(&PORTABLE_MAGIC)?).ok()
}

/// The runs of rows in `rows` that are not deleted, counted from its start.
pub(crate) fn surviving_runs(deleted: &RoaringTreemap, rows: Range<u64>) -> Vec<Range<usize>> {
    let mut positions = deleted.iter();
    positions.advance_to(rows.start);
    let mut runs = Vec::new();
    let mut start = rows.start;
    for end in positions.take_while(|&position| position < rows.end).chain([rows.end]) {
        if start < end {
            runs.push((start - rows.start) as usize..(end - rows.start) as usize);
        }
        start = end + 1;
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_skip_deleted_rows() {
        let deleted = RoaringTreemap::from_iter([3, 10, 11, 15, 19, 20]);
        assert_eq!(surviving_runs(&deleted, 10..20), [2..5, 6..9]);
        assert_eq!(surviving_runs(&deleted, 30..32).len(), 1);
    }
}
