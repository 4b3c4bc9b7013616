//! Parquet: a footer's view of a file, and the reading of its row groups.

mod cache;
mod coded;
mod column;
mod footer;
mod group;
mod leaves;
mod rows;
mod runs;

use std::io::Read;
use std::ops::Range;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use headrace_plan::Error;
use parquet::arrow::async_reader::MetadataFetch;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};

pub(crate) use footer::ParquetFile;
pub use footer::UUIDS_AS_TEXT;
pub(super) use footer::schema;
pub(crate) use rows::pass_rates;
pub(super) use rows::read;

use crate::input::Input;

impl Length for Input {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Input {
    type T = Box<dyn Read + Send>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(self.peek(start)?)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        Ok(self.read(start..start.saturating_add(length as u64))?)
    }
}

impl MetadataFetch for &Input {
    fn fetch(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        async move {
            let fetched = self.with_ranges(vec![range.clone()]).await;
            Ok(fetched.map_err(|error| ParquetError::External(Box::new(error)))?.read(range)?)
        }
        .boxed()
    }
}

fn unreadable(error: impl Into<ParquetError>) -> Error {
    match error.into() {
        ParquetError::External(cause) => match cause.downcast::<Error>() {
            Ok(ours) => *ours,
            Err(cause) => super::unreadable("Parquet", cause),
        },
        other => super::unreadable("Parquet", other),
    }
}
