//! The compressed pages of a column chunk, which wait in memory until their row group ends.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::PageEncodingStats;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};

const MOST_HEADER_BYTES: usize = 64;

#[derive(Default)]
pub(super) struct Pages {
    /// Each with its header.
    stored: Vec<Bytes>,
    pub kinds: Vec<PageEncodingStats>,
    pub size: usize,
    pub uncompressed_size: usize,
}

impl Pages {
    /// `describe` gets the compressed `content`.
    pub fn push(&mut self, content: &[u8], describe: impl FnOnce(Bytes) -> Page) -> Result<()> {
        let page = describe(snap::raw::Encoder::new().compress_vec(content)?.into());
        let (page_type, encoding) = (page.page_type(), page.encoding());
        match self.kinds.last_mut() {
            Some(last) if (last.page_type, last.encoding) == (page_type, encoding) => last.count += 1,
            _ => self.kinds.push(PageEncodingStats { page_type, encoding, count: 1 }),
        }
        let mut bytes = TrackedWrite::new(Vec::with_capacity(page.buffer().len() + MOST_HEADER_BYTES));
        let written = SerializedPageWriter::new(&mut bytes).write_page(CompressedPage::new(page, content.len()))?;
        self.size += written.compressed_size;
        self.uncompressed_size += written.uncompressed_size;
        self.stored.push(bytes.into_inner()?.into());
        Ok(())
    }

    pub fn append(&mut self, other: Self) {
        self.stored.extend(other.stored);
        self.kinds.extend(other.kinds);
        self.size += other.size;
        self.uncompressed_size += other.uncompressed_size;
    }
}

impl Length for Pages {
    fn len(&self) -> u64 {
        self.size as u64
    }
}

/// The library copies a chunk into its file by reading it once, from the start.
impl ChunkReader for Pages {
    type T = PageReader;

    fn get_read(&self, start: u64) -> Result<PageReader> {
        if start > 0 { Err(not_from_start()) } else { Ok(PageReader(self.stored.iter().rev().cloned().collect())) }
    }

    fn get_bytes(&self, _: u64, _: usize) -> Result<Bytes> {
        Err(not_from_start())
    }
}

fn not_from_start() -> ParquetError {
    ParquetError::General("a chunk that is being written can only be read whole".to_owned())
}

/// The next page is last.
pub(super) struct PageReader(Vec<Bytes>);

impl Read for PageReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.pop_if(|page| page.is_empty());
        self.0.last_mut().map_or(Ok(0), |page| page.reader().read(buffer))
    }
}
