//! Where one file's bytes go: straight to a local file, or in parts to a store.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use headrace_functions::errors::to_datafusion;
use headrace_plan::Error;
use object_store::buffered::BufWriter;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;

use crate::location::Location;

/// Small writes are gathered up to this size.
const LOCAL_BUFFER_BYTES: usize = 256 << 10;
/// A local file is synced in the background each time it grows by this much, so that the last sync is short.
const SYNC_BYTES: u64 = 16 << 20;
const PART_BYTES: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 2;

/// The encoder's end, which never waits for the network.
#[derive(Clone)]
pub(super) struct Sink(Arc<Mutex<Pending>>);

struct Pending {
    bytes: Vec<u8>,
    /// Copying to the page cache costs less than handing the bytes to another thread.
    file: Option<Arc<File>>,
    size: u64,
}

/// The task's end. Dropping it unfinished discards the file.
pub(super) struct Output {
    sink: Sink,
    target: Target,
    syncs: bool,
}

enum Target {
    Local {
        file: Arc<File>,
        path: Option<PathBuf>,
        synced: u64,
        syncing: Option<SpawnedTask<io::Result<()>>>,
    },
    /// Empty once the upload is being completed.
    Remote(Option<Box<BufWriter>>),
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let pending = &mut *self.0.lock();
        pending.size += bytes.len() as u64;
        match pending.file.as_deref() {
            Some(mut file) if pending.bytes.len() + bytes.len() >= LOCAL_BUFFER_BYTES => {
                file.write_all(&pending.bytes)?;
                file.write_all(bytes)?;
                pending.bytes.clear();
            }
            _ => pending.bytes.extend_from_slice(bytes),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Output {
    pub(super) fn create(folder: &Location, relative: &str, syncs: bool, runtime: &RuntimeEnv) -> Result<Self> {
        folder.join(relative).and_then(|file| crate::confinement::check(&file)).map_err(to_datafusion)?;
        let (file, target) = match folder.local_path() {
            Some(root) => {
                let file = Arc::new(create_below(&root, relative)?);
                let path = Some(root.join(relative));
                (Some(Arc::clone(&file)), Target::Local { file, path, synced: 0, syncing: None })
            }
            None => {
                let location = folder.join(relative).map_err(to_datafusion)?;
                let store = location.store(runtime).map_err(to_datafusion)?;
                let upload = BufWriter::with_capacity(store, location.path().clone(), PART_BYTES);
                (None, Target::Remote(Some(Box::new(upload.with_max_concurrency(PARTS_IN_FLIGHT)))))
            }
        };
        Ok(Self { sink: Sink(Arc::new(Mutex::new(Pending { bytes: Vec::new(), file, size: 0 }))), target, syncs })
    }

    pub(super) fn sink(&self) -> Sink {
        self.sink.clone()
    }

    pub(super) fn size(&self) -> u64 {
        self.sink.0.lock().size
    }

    /// An upper bound on the bytes that have left the encoder but not the process.
    pub(super) fn buffered_bytes(&self) -> usize {
        let most = match self.target {
            Target::Local { .. } => LOCAL_BUFFER_BYTES,
            Target::Remote(_) => PART_BYTES * (PARTS_IN_FLIGHT + 1),
        };
        most.min(self.size() as usize)
    }

    /// Passes on what the encoder has written.
    pub(super) async fn advance(&mut self) -> Result<()> {
        let size = self.size();
        match &mut self.target {
            Target::Local { file, synced, syncing, .. } if self.syncs && size >= *synced + SYNC_BYTES => {
                let (file, earlier) = (Arc::clone(file), syncing.take());
                *synced = size;
                *syncing = Some(SpawnedTask::spawn(async move {
                    finish_sync(earlier).await?;
                    finish_sync(Some(SpawnedTask::spawn_blocking(move || file.sync_data()))).await
                }));
            }
            Target::Local { .. } | Target::Remote(None) => {}
            Target::Remote(Some(upload)) => {
                let bytes = std::mem::take(&mut self.sink.0.lock().bytes);
                upload.put(bytes.into()).await?;
            }
        }
        Ok(())
    }

    /// Makes the file whole, and durable if it `syncs`, and returns its size.
    pub(super) async fn finish(mut self) -> Result<u64> {
        let rest = std::mem::take(&mut self.sink.0.lock().bytes);
        match &mut self.target {
            Target::Local { file, path, syncing, .. } => {
                let file = Arc::clone(file);
                (&*file).write_all(&rest)?;
                finish_sync(syncing.take()).await?;
                finish_sync(self.syncs.then(|| SpawnedTask::spawn_blocking(move || file.sync_data()))).await?;
                *path = None;
            }
            Target::Remote(upload) => {
                if let Some(mut upload) = upload.take() {
                    upload.put(rest.into()).await?;
                    upload.shutdown().await?;
                }
            }
        }
        Ok(self.size())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        match &mut self.target {
            // If this fails, the commit or the next write clears the file.
            Target::Local { path, .. } => drop(path.take().map(std::fs::remove_file)),
            // Nobody else can find an unfinished upload, so aborting it must outlive the task.
            Target::Remote(upload) => {
                if let (Some(mut upload), Ok(runtime)) = (upload.take(), tokio::runtime::Handle::try_current()) {
                    runtime.spawn(async move { upload.abort().await });
                }
            }
        }
    }
}

async fn finish_sync(sync: Option<SpawnedTask<io::Result<()>>>) -> io::Result<()> {
    match sync {
        Some(sync) => sync.join().await?,
        None => Ok(()),
    }
}

/// Never makes `root` itself, so a task that outlives its write cannot bring the staging folder back.
fn create_below(root: &Path, relative: &str) -> Result<File> {
    if !root.is_dir() {
        return Err(to_datafusion(Error::failed(format!(
            "This task cannot see the folder `{}`. \
             On a cluster, write to a store or to a file system that every node shares.",
            root.display()
        ))));
    }
    for (end, _) in relative.match_indices('/') {
        match std::fs::create_dir(root.join(&relative[..end])) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
    }
    Ok(File::create_new(root.join(relative))?)
}
