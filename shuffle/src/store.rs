//! The shuffle data of one executor.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayData, RecordBatch};
use arrow::buffer::Buffer;
use arrow::error::ArrowError;
use bytes::Bytes;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryConsumer, MemoryPool, MemoryReservation};
use datafusion::physical_plan::spill::get_record_batch_memory_size;
use headrace_operators::ipc;
use headrace_proto::tasks::{AttemptId, PartitionSize};
use parking_lot::Mutex;
use tempfile::{NamedTempFile, TempPath};

/// For the schema and padding that IPC adds to a batch.
const HEADER_ROOM: usize = 4 << 10;

/// The index is held in memory alone, since an executor's outputs count as lost once it restarts.
pub struct ShuffleStore {
    folder: PathBuf,
    /// Of the store's own share, and of the pool that operators use too.
    memory: [MemoryReservation; 2],
    outputs: Mutex<HashMap<AttemptId, HashMap<u32, Vec<Block>>>>,
}

#[derive(Clone)]
pub(crate) struct Block {
    pub place: Place,
    pub bytes: u64,
    pub rows: u64,
}

#[derive(Clone)]
pub(crate) enum Place {
    Memory {
        batch: RecordBatch,
        _reserved: Arc<[MemoryReservation; 2]>,
    },
    /// The file is deleted with the last of its blocks.
    File {
        path: Arc<TempPath>,
        offset: u64,
    },
}

impl Block {
    pub fn batch(&self) -> Result<RecordBatch, ArrowError> {
        match &self.place {
            Place::Memory { batch, .. } => Ok(batch.clone()),
            Place::File { .. } => ipc::read(self.encoded()?.into()),
        }
    }

    pub fn encoded(&self) -> Result<Bytes, ArrowError> {
        match &self.place {
            Place::Memory { batch, .. } => {
                Ok(ipc::write(batch, Vec::with_capacity(self.bytes as usize + HEADER_ROOM))?.into())
            }
            Place::File { path, offset } => {
                let mut buffer = vec![0; self.bytes as usize];
                File::open(path.as_ref())?.read_exact_at(&mut buffer, *offset)?;
                Ok(buffer.into())
            }
        }
    }
}

/// About how many bytes a compact batch takes as a block.
pub(crate) fn block_size(batch: &RecordBatch) -> usize {
    fn data_size(data: &ArrayData) -> usize {
        let own: usize = data.buffers().iter().map(Buffer::len).sum();
        own + data.child_data().iter().map(data_size).sum::<usize>()
    }
    batch.columns().iter().map(|column| data_size(&column.to_data())).sum()
}

impl ShuffleStore {
    /// Blocks stay in memory while they take at most `memory_bytes` and `pool` has room.
    pub fn new(folder: PathBuf, pool: &Arc<dyn MemoryPool>, memory_bytes: usize) -> Self {
        let share: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(memory_bytes));
        let memory = [&share, pool].map(|pool| MemoryConsumer::new("shuffle").register(pool));
        Self { folder, memory, outputs: Mutex::default() }
    }

    /// `None` if the batch must go to a file.
    pub(crate) fn hold(&self, batch: &RecordBatch) -> Option<Block> {
        if headrace_operators::is_memory_tight() {
            return None;
        }
        let reserved = self.memory.each_ref().map(MemoryReservation::new_empty);
        let held = get_record_batch_memory_size(batch);
        reserved.iter().try_for_each(|reservation| reservation.try_grow(held)).ok()?;
        let place = Place::Memory { batch: batch.clone(), _reserved: Arc::new(reserved) };
        Some(Block { place, bytes: block_size(batch) as u64, rows: batch.num_rows() as u64 })
    }

    /// Makes room for an attempt's output. Blocks that come after [`Self::remove`] are dropped.
    pub fn open(&self, attempt: AttemptId) {
        self.outputs.lock().insert(attempt, HashMap::new());
    }

    /// Forgets an attempt's output. Dropping the result frees its memory and files.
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
