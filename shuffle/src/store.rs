//! The shuffle files of one executor.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use headrace_proto::tasks::{AttemptId, PartitionSize};
use parking_lot::Mutex;
use tempfile::{NamedTempFile, TempPath};

/// The index is held in memory alone, since an executor's outputs count as lost once it restarts.
pub struct ShuffleStore {
    folder: PathBuf,
    outputs: Mutex<HashMap<AttemptId, HashMap<u32, Vec<Block>>>>,
}

/// The file is deleted with the last of its blocks.
#[derive(Clone)]
pub(crate) struct Block {
    pub file: Arc<TempPath>,
    pub offset: u64,
    pub bytes: u64,
    pub rows: u64,
}

impl Block {
    pub fn read(&self) -> io::Result<Bytes> {
        let mut buffer = vec![0; self.bytes as usize];
        File::open(&*self.file)?.read_exact_at(&mut buffer, self.offset)?;
        Ok(buffer.into())
    }
}

impl ShuffleStore {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, outputs: Mutex::default() }
    }

    /// Makes room for an attempt's output. Blocks that come after [`Self::remove`] are dropped.
    pub fn open(&self, attempt: AttemptId) {
        self.outputs.lock().insert(attempt, HashMap::new());
    }

    /// Forgets an attempt's output. Dropping the result deletes its files.
    pub fn remove(&self, attempt: AttemptId) -> impl Send + use<> {
        self.outputs.lock().remove(&attempt)
    }

    pub fn sizes(&self, attempt: AttemptId) -> Vec<PartitionSize> {
        let size = |(&partition, blocks): (&u32, &Vec<Block>)| PartitionSize {
            partition,
            rows: blocks.iter().map(|block| block.rows).sum(),
            bytes: blocks.iter().map(|block| block.bytes).sum(),
        };
        self.outputs.lock().get(&attempt).into_iter().flatten().map(size).collect()
    }

    pub(crate) fn create_file(&self, attempt: AttemptId) -> io::Result<NamedTempFile> {
        std::fs::create_dir_all(&self.folder)?;
        tempfile::Builder::new().prefix(&format!("shuffle-{}-", attempt.0)).tempfile_in(&self.folder)
    }

    pub(crate) fn add(&self, attempt: AttemptId, blocks: Vec<(u32, Block)>) {
        if let Some(output) = self.outputs.lock().get_mut(&attempt) {
            for (partition, block) in blocks {
                output.entry(partition).or_default().push(block);
            }
        }
    }

    /// The blocks of each part in turn. Only parts with rows are ever asked for, so an unknown one was lost.
    pub(crate) fn blocks(&self, parts: &[(AttemptId, u32)]) -> io::Result<Vec<Block>> {
        let outputs = self.outputs.lock();
        let mut blocks = Vec::new();
        for (attempt, partition) in parts {
            let found = outputs.get(attempt).and_then(|output| output.get(partition));
            blocks.extend_from_slice(found.ok_or_else(|| io::Error::other("the executor no longer has it"))?);
        }
        Ok(blocks)
    }
}
