//! The operator at the top of every task.

use std::fmt;
use std::fs::File;
use std::io::{BufWriter, Seek};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::Time;
use datafusion::physical_plan::repartition::BatchPartitioner;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::{TryStreamExt, stream};
use headrace_operators::{compacted, ipc};
use tempfile::TempPath;

use crate::TaskShuffle;
use crate::store::{Block, Place, block_size};

/// Small pieces wait until their partition has this much, so that blocks are worth a message each.
const BLOCK_BYTES: usize = 512 << 10;
/// The most that waits, over all the partitions of one stream.
const WAITING_BYTES: usize = 32 << 20;

/// Stores its input for the next stage, and gives no rows.
#[derive(Debug)]
pub struct ShuffleWriteExec {
    input: Arc<dyn ExecutionPlan>,
    /// `None` keeps the input's partitions, and the order of their rows.
    pub(crate) partitioning: Option<Partitioning>,
    properties: Arc<PlanProperties>,
}

impl ShuffleWriteExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, partitioning: Option<Partitioning>) -> Self {
        let streams = Partitioning::UnknownPartitioning(input.properties().partitioning.partition_count());
        let columns = EquivalenceProperties::new(input.schema());
        let properties = Arc::new(PlanProperties::new(columns, streams, EmissionType::Final, Boundedness::Bounded));
        Self { input, partitioning, properties }
    }
}

impl DisplayAs for ShuffleWriteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for ShuffleWriteExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(children.swap_remove(0), self.partitioning.clone())))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let task = TaskShuffle::of(&context)?;
        let input = self.input.execute(partition, context)?;
        let slots = self.partitioning.as_ref().map_or(1, Partitioning::partition_count);
        let route = match &self.partitioning {
            Some(by) => Route::Hash(Box::new(BatchPartitioner::try_new(by.clone(), Time::new(), 0, 1)?)),
            None => Route::Whole(task.partitions.get(partition).copied().unwrap_or_default()),
        };
        let written = async move { store(input, route, slots, &task).await.map(|()| stream::empty()) };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(written).try_flatten())))
    }
}

enum Route {
    Hash(Box<BatchPartitioner>),
    /// Every row goes to this partition.
    Whole(u32),
}

async fn store(mut input: SendableRecordBatchStream, mut route: Route, slots: usize, task: &TaskShuffle) -> Result<()> {
    let mut blocks = BlockWriter::new(task, slots);
    while let Some(batch) = input.try_next().await? {
        match &mut route {
            Route::Hash(partitioner) => partitioner.partition(batch, |slot, piece| blocks.push(slot, &piece))?,
            Route::Whole(_) => blocks.push(0, &batch)?,
        }
    }
    let name = |slot| if let Route::Whole(partition) = route { partition } else { slot as u32 };
    task.store.add(task.attempt, blocks.finish()?.into_iter().map(|(slot, block)| (name(slot), block)).collect());
    Ok(())
}

/// Gathers one stream's rows into blocks.
struct BlockWriter<'a> {
    task: &'a TaskShuffle,
    /// Made at the first block that memory cannot hold.
    file: Option<(BufWriter<File>, Arc<TempPath>)>,
    length: u64,
    waiting: Vec<(Vec<RecordBatch>, usize)>,
    block_bytes: usize,
    blocks: Vec<(usize, Block)>,
}

impl<'a> BlockWriter<'a> {
    fn new(task: &'a TaskShuffle, slots: usize) -> Self {
        let block_bytes = BLOCK_BYTES.min(WAITING_BYTES / slots);
        Self { task, file: None, length: 0, waiting: vec![(Vec::new(), 0); slots], block_bytes, blocks: Vec::new() }
    }

    fn push(&mut self, slot: usize, piece: &RecordBatch) -> Result<()> {
        if piece.num_rows() == 0 {
            return Ok(());
        }
        let piece = compacted(piece)?;
        let bytes = block_size(&piece).max(piece.num_rows());
        // A piece that is large enough is a block by itself, which saves copying it.
        let stands_alone = bytes >= self.block_bytes / 4;
        if stands_alone {
            self.flush(slot)?;
        }
        let (pieces, waiting_bytes) = &mut self.waiting[slot];
        pieces.push(piece);
        *waiting_bytes += bytes;
        if stands_alone || *waiting_bytes >= self.block_bytes {
            self.flush(slot)?;
        }
        Ok(())
    }

    fn flush(&mut self, slot: usize) -> Result<()> {
        let (pieces, _) = std::mem::take(&mut self.waiting[slot]);
        let batch = match pieces.as_slice() {
            [] => return Ok(()),
            [only] => only.clone(),
            [first, ..] => concat_batches(first.schema_ref(), &pieces)?,
        };
        let block = match self.task.store.hold(&batch) {
            Some(block) => block,
            None => self.append(&batch)?,
        };
        self.blocks.push((slot, block));
        Ok(())
    }

    /// Writes on the task's own thread: the bytes are still in its cache, and only reach the page cache.
    fn append(&mut self, batch: &RecordBatch) -> Result<Block> {
        let (writer, path) = match &mut self.file {
            Some(file) => file,
            absent => {
                let (file, path) = self.task.store.create_file(self.task.attempt)?.into_parts();
                absent.insert((BufWriter::with_capacity(64 << 10, file), Arc::new(path)))
            }
        };
        ipc::write(batch, &mut *writer)?;
        let offset = std::mem::replace(&mut self.length, writer.stream_position()?);
        let place = Place::File { path: Arc::clone(path), offset };
        Ok(Block { place, bytes: self.length - offset, rows: batch.num_rows() as u64 })
    }

    fn finish(mut self) -> Result<Vec<(usize, Block)>> {
        (0..self.waiting.len()).try_for_each(|slot| self.flush(slot))?;
        Ok(self.blocks)
    }
}
