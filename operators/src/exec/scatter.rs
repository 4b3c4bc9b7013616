//! The plan node before the exchange.

use std::fmt;
use std::iter::repeat_n;
use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, LargeBinaryArray, RecordBatch, UInt32Array};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, Time};
use datafusion::physical_plan::repartition::{BatchPartitioner, RepartitionExec};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::{TryStreamExt, stream};
use itertools::Itertools;

use crate::buckets::Scatter;
use crate::memory;
use crate::operation::{Feeder, Operation};

/// Memory is released a shard at a time, so even one destination gets several.
const LEAST_SHARDS: usize = 8;

static BLOCKS: LazyLock<SchemaRef> = LazyLock::new(|| {
    let fields = vec![Field::new("route", DataType::UInt32, false), Field::new("block", DataType::LargeBinary, false)];
    Arc::new(Schema::new(fields))
});

/// Turns rows into blocks, and emits each as a batch of one row: its route and its bytes.
#[derive(Debug)]
pub(crate) struct ScatterExec {
    input: Arc<dyn ExecutionPlan>,
    pub operation: Arc<dyn Operation>,
    /// Which of the operation's inputs this is.
    pub position: usize,
    /// Each shard's route. All blocks of a shard have the same, which is all that correctness needs.
    pub routes: Arc<[u32]>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ScatterExec {
    pub fn new(
        input: Arc<dyn ExecutionPlan>,
        operation: Arc<dyn Operation>,
        position: usize,
        routes: Arc<[u32]>,
    ) -> Self {
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(Arc::clone(&BLOCKS)),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        ));
        Self { input, operation, position, routes, properties, metrics: ExecutionPlanMetricsSet::new() }
    }

    pub fn shards_per_partition(partitions: usize) -> usize {
        LEAST_SHARDS.div_ceil(partitions)
    }

    /// Routes that DataFusion's hash partitioning deals evenly to this many partitions, and in order.
    pub fn routes(partitions: usize) -> Result<Arc<[u32]>> {
        let mut partitioner = BatchPartitioner::new_hash_partitioner(Self::route(), partitions, Time::new())?;
        let candidates = Arc::new(UInt32Array::from_iter_values(0..32 * partitions as u32));
        let mut routes = Vec::new();
        for found in
            partitioner.partition_iter(RecordBatch::try_new(Arc::new(BLOCKS.project(&[0])?), vec![candidates])?)?
        {
            routes.push(found?.1.column(0).as_primitive::<UInt32Type>().value(0));
        }
        Ok(routes.into_iter().flat_map(|route| repeat_n(route, Self::shards_per_partition(partitions))).collect())
    }

    fn route() -> Vec<PhysicalExprRef> {
        vec![Arc::new(Column::new(BLOCKS.field(0).name(), 0))]
    }

    /// Puts a scatter's blocks through a hash exchange, where a staged plan is cut.
    pub fn exchange(blocks: Arc<dyn ExecutionPlan>, partitions: usize) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(RepartitionExec::try_new(blocks, Partitioning::Hash(Self::route(), partitions))?))
    }

    /// The blocks in a batch that this node emitted.
    pub fn blocks(batch: &RecordBatch) -> impl Iterator<Item = Buffer> {
        let blocks = batch.column(1).as_binary::<i64>();
        let block = |ends: &[i64]| blocks.values().slice_with_length(ends[0] as usize, (ends[1] - ends[0]) as usize);
        blocks.offsets().windows(2).map(block)
    }
}

impl DisplayAs for ScatterExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ScatterExec: {}", self.operation)
    }
}

impl ExecutionPlan for ScatterExec {
    fn name(&self) -> &str {
        "ScatterExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.operation.template().apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(
            children.swap_remove(0),
            Arc::clone(&self.operation),
            self.position,
            Arc::clone(&self.routes),
        )))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let limit = memory::working_limit(&context, self.properties.partitioning.partition_count());
        let stream = ScatterStream {
            feeder: Arc::clone(&self.operation).feeder(self.position, limit)?,
            scatter: Scatter::new(Arc::clone(self.operation.shape()), self.routes.len(), limit),
            routes: Arc::clone(&self.routes),
            reservation: MemoryConsumer::new("Scatter").register(context.memory_pool()),
            metrics: BaselineMetrics::new(&self.metrics, partition),
            input: Some(self.input.execute(partition, context)?),
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::try_unfold(stream, ScatterStream::next))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

struct ScatterStream {
    /// Until it ends.
    input: Option<SendableRecordBatchStream>,
    feeder: Box<dyn Feeder>,
    scatter: Scatter,
    routes: Arc<[u32]>,
    reservation: MemoryReservation,
    metrics: BaselineMetrics,
}

impl ScatterStream {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        loop {
            if let Some((shard, block)) = self.scatter.pop() {
                let block = LargeBinaryArray::try_new(OffsetBuffer::from_lengths([block.len()]), block.into(), None)?;
                let route = UInt32Array::from(vec![self.routes[shard]]);
                let batch = RecordBatch::try_new(Arc::clone(&BLOCKS), vec![Arc::new(route), Arc::new(block)])?;
                self.metrics.record_output(1);
                return Ok(Some((batch, self)));
            }
            let Some(input) = &mut self.input else { return Ok(None) };
            let batch = input.try_next().await?;
            let _timer = self.metrics.elapsed_compute().timer();
            match batch {
                Some(batch) if batch.num_rows() == 0 => {}
                Some(batch) => self.feeder.push(batch, &mut self.scatter)?,
                None => {
                    self.input = None;
                    self.feeder.flush(&mut self.scatter)?;
                    self.scatter.flush()?;
                    let destinations: Vec<_> = (0..self.routes.len()).unique_by(|&shard| self.routes[shard]).collect();
                    if let Some(note) = self.feeder.note(destinations.len())? {
                        destinations.into_iter().for_each(|shard| self.scatter.push_note(shard, &note));
                    }
                }
            }
            // Both keep themselves within a small share of the pool.
            self.reservation.resize(self.feeder.size() + self.scatter.size());
        }
    }
}
