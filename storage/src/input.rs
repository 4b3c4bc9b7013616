//! The bytes of one file.
//!
//! A local file is read on the thread that decodes it, a page or block at a time, so the bytes are
//! still in the processor's cache and the allocator keeps handing back the same few buffers. A
//! remote file is fetched ahead in large ranges.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use headrace_plan::{Error, Result};
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::runtime::Handle;

use crate::listing::blocking;
use crate::location::Location;
use crate::stores::{Stores, io_error, store_error};

/// A remote file up to this size is fetched whole, in place of its footer.
const SMALL_FILE: u64 = 2 << 20;
const FOOTER_GUESS: u64 = 256 << 10;
const SEQUENTIAL_RANGE: u64 = 4 << 20;
const SEQUENTIAL_RANGES_AHEAD: usize = 4;

#[derive(Clone)]
pub(crate) struct Input {
    pub location: Location,
    pub size: u64,
    medium: Medium,
}

#[derive(Clone)]
enum Medium {
    Local(Arc<File>),
    /// Each fetched range is held with its start.
    Remote {
        store: Arc<dyn ObjectStore>,
        fetched: Arc<[(u64, Bytes)]>,
        runtime: Handle,
    },
}

impl Input {
    pub fn on_executor(runtime: &RuntimeEnv, location: &Location, size: u64) -> Result<Self> {
        Self::open(location.store(runtime)?, location, size)
    }

    pub fn on_driver(stores: &Stores, location: &Location, size: u64) -> Result<Self> {
        Self::open(stores.store(location)?, location, size)
    }

    fn open(store: Arc<dyn ObjectStore>, location: &Location, size: u64) -> Result<Self> {
        let medium = match location.local_path() {
            Some(path) => Medium::Local(Arc::new(File::open(path).map_err(|error| io_error(location, error))?)),
            None => Medium::Remote { store, fetched: Arc::new([]), runtime: Handle::current() },
        };
        Ok(Self { location: location.clone(), size, medium })
    }

    pub fn is_local(&self) -> bool {
        matches!(self.medium, Medium::Local(_))
    }

    /// The same file, with its likely footer at hand.
    pub async fn with_tail(&self) -> Result<Self> {
        let start = if self.size <= SMALL_FILE { 0 } else { self.size - FOOTER_GUESS };
        self.with_ranges(std::iter::once(start..self.size).collect()).await
    }

    /// The same file, with `ranges` at hand too. Near ranges share a request, and requests overlap.
    pub async fn with_ranges(&self, mut ranges: Vec<Range<u64>>) -> Result<Self> {
        let Medium::Remote { store, fetched, runtime } = &self.medium else { return Ok(self.clone()) };
        ranges.retain(|range| !range.is_empty() && find(fetched, range).is_none());
        let bytes = store.get_ranges(self.location.path(), &ranges).await;
        let bytes = bytes.map_err(|error| store_error(&self.location, error))?;
        let fetched = ranges.iter().map(|range| range.start).zip(bytes).chain(fetched.iter().cloned()).collect();
        Ok(Self {
            medium: Medium::Remote { store: Arc::clone(store), fetched, runtime: runtime.clone() },
            ..self.clone()
        })
    }

    /// Reads a range of a local file, or one that is at hand.
    pub fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        if range.start > range.end || range.end > self.size {
            return Err(cut_short());
        }
        match &self.medium {
            Medium::Local(file) => read_local(file, range),
            Medium::Remote { fetched, .. } => find(fetched, &range).ok_or_else(cut_short),
        }
    }

    /// Reads any range, inside [`run`](Self::run) or [`stream`](Self::stream).
    pub fn read_blocking(&self, range: Range<u64>) -> io::Result<Bytes> {
        match &self.medium {
            Medium::Local(_) => self.read(range),
            Medium::Remote { runtime, .. } => {
                runtime.block_on(self.with_ranges(vec![range.clone()])).map_err(io::Error::other)?.read(range)
            }
        }
    }

    /// Reads a little from `start`, which must be local or at hand.
    pub fn peek(&self, start: u64) -> io::Result<Box<dyn Read + Send>> {
        match &self.medium {
            Medium::Local(_) => Ok(Box::new(BufReader::with_capacity(512, self.sequential(start..self.size)))),
            Medium::Remote { fetched, .. } => {
                let holding =
                    fetched.iter().filter(|(from, bytes)| (*from..from + bytes.len() as u64).contains(&start));
                let rests = holding.map(|(from, bytes)| bytes.slice((start - from) as usize..));
                Ok(Box::new(rests.max_by_key(Bytes::len).ok_or_else(cut_short)?.reader()))
            }
        }
    }

    /// Reads from the start of `expected` to the end of the file, inside [`run`](Self::run) or
    /// [`stream`](Self::stream). Only `expected` is fetched ahead.
    pub fn sequential(&self, expected: Range<u64>) -> Box<dyn Read + Send> {
        match &self.medium {
            Medium::Local(file) => Box::new(LocalReader { file: Arc::clone(file), position: expected.start }),
            Medium::Remote { store, runtime, .. } => {
                let fetch = |span: Range<u64>, step: u64, ahead: usize| {
                    let (store, location) = (Arc::clone(store), self.location.clone());
                    let starts = stream::iter(span.clone().step_by(step as usize));
                    let requests = starts.map(move |start| {
                        let (store, location, range) =
                            (Arc::clone(&store), location.clone(), start..span.end.min(start + step));
                        spawned(async move {
                            store.get_range(location.path(), range).await.map_err(|error| store_error(&location, error))
                        })
                    });
                    requests.buffered(ahead)
                };
                let rest = fetch(expected.end..self.size, FOOTER_GUESS, 1);
                let ranges = fetch(expected, SEQUENTIAL_RANGE, SEQUENTIAL_RANGES_AHEAD).chain(rest).boxed();
                Box::new(RemoteReader { ranges, current: Bytes::new(), runtime: runtime.clone() })
            }
        }
    }

    /// Runs `work`, which reads the file, on a thread of its own.
    pub async fn run<T: Send + 'static>(self, work: impl FnOnce(&Self) -> Result<T> + Send + 'static) -> Result<T> {
        blocking(move || work(&self).map_err(|error| in_file(error, &self.location))).await
    }

    /// The items of an iterator that reads the file. For a remote file it runs on a thread of its own.
    pub fn stream<T, I>(self, start: impl FnOnce(Self) -> Result<I> + Send + 'static) -> BoxStream<'static, Result<T>>
    where
        T: Send + 'static,
        I: Iterator<Item = Result<T>> + Send + 'static,
    {
        let is_local = self.is_local();
        let items = std::iter::once_with(move || start(self)).flat_map(|started| match started {
            Ok(items) => itertools::Either::Left(items),
            Err(error) => itertools::Either::Right(std::iter::once(Err(error))),
        });
        if is_local {
            return stream::iter(items).boxed();
        }
        let step = |items: Option<_>| async move {
            let mut items: Box<dyn Iterator<Item = Result<T>> + Send> = items?;
            match blocking(move || Ok((items.next(), items))).await {
                Ok((item, items)) => Some((item?, Some(items))),
                Err(error) => Some((Err(error), None)),
            }
        };
        stream::unfold(Some(Box::new(items) as Box<_>), step).boxed()
    }
}

/// Names the file in an error that does not yet.
pub(crate) fn in_file(error: Error, location: &Location) -> Error {
    let name = location.to_string();
    if error.message.contains(&name) { error } else { error.at(name) }
}

/// Starts `work` at once, so that it goes on while the caller decodes.
pub(crate) fn spawned<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> + Send {
    let task = SpawnedTask::spawn(work);
    async { task.join().await.map_err(Error::internal)? }
}

fn find(fetched: &[(u64, Bytes)], range: &Range<u64>) -> Option<Bytes> {
    if range.is_empty() {
        return Some(Bytes::new());
    }
    let (start, bytes) =
        fetched.iter().find(|(start, bytes)| *start <= range.start && range.end <= start + bytes.len() as u64)?;
    Some(bytes.slice((range.start - start) as usize..(range.end - start) as usize))
}

/// Reads into memory that has not been zeroed first.
fn read_local(file: &File, range: Range<u64>) -> io::Result<Bytes> {
    let length = (range.end - range.start) as usize;
    let mut bytes = Vec::with_capacity(length);
    while bytes.len() < length {
        let position = range.start + bytes.len() as u64;
        if rustix::io::retry_on_intr(|| rustix::io::pread(file, rustix::buffer::spare_capacity(&mut bytes), position))?
            == 0
        {
            return Err(cut_short());
        }
    }
    bytes.truncate(length);
    Ok(bytes.into())
}

fn cut_short() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the file is shorter than its contents say")
}

struct LocalReader {
    file: Arc<File>,
    position: u64,
}

impl Read for LocalReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = rustix::io::pread(&self.file, buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

struct RemoteReader {
    ranges: BoxStream<'static, Result<Bytes>>,
    current: Bytes,
    runtime: Handle,
}

impl Read for RemoteReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty() {
            let next = self.runtime.block_on(self.ranges.next());
            self.current = next.transpose().map_err(io::Error::other)?.unwrap_or_default();
        }
        (&mut self.current).reader().read(buffer)
    }
}
