//! The plan node after the exchange.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::runtime::JoinSet;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, SpillMetrics};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::ScatterExec;
use super::batches::resized;
use super::shared::{Pending, SharedWork, estimate, pending};
use crate::buckets::{Bucket, Gatherer, Source, Store};
use crate::memory;
use crate::operation::{Batches, Operation, Workspace};

/// How blocks reach the partitions that finish them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gathering {
    /// The node is its own exchange: this many partitions take buckets from one store, each as it becomes free.
    Shared(usize),
    /// Each input partition has whole shards.
    PerPartition,
}

/// Gathers blocks, then finishes one bucket at a time.
#[derive(Debug)]
pub(crate) struct FinishExec {
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    pub operation: Arc<dyn Operation>,
    pub gathering: Gathering,
    /// Those of the operator that this one replaced.
    statistics: Arc<Statistics>,
    store: SharedWork<Store>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl FinishExec {
    pub fn new(
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        operation: Arc<dyn Operation>,
        gathering: Gathering,
        statistics: Arc<Statistics>,
    ) -> Self {
        let partitions = match gathering {
            Gathering::Shared(partitions) => partitions,
            Gathering::PerPartition => inputs[0].output_partitioning().partition_count(),
        };
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new_with_orderings(operation.schema(), operation.ordering()),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Final,
            Boundedness::Bounded,
        ));
        let store = SharedWork::new(partitions);
        Self { inputs, operation, gathering, statistics, store, properties, metrics: ExecutionPlanMetricsSet::new() }
    }

    /// Scatters the inputs, and finishes them in this many partitions.
    pub fn over(
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        operation: Arc<dyn Operation>,
        partitions: usize,
        statistics: Arc<Statistics>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let routes = ScatterExec::routes(partitions)?;
        let scatters = inputs.into_iter().enumerate().map(|(position, input)| {
            Arc::new(ScatterExec::new(input, Arc::clone(&operation), position, Arc::clone(&routes))) as _
        });
        Ok(Arc::new(Self::new(scatters.collect(), operation, Gathering::Shared(partitions), statistics)))
    }

    pub fn with_inputs(&self, inputs: Vec<Arc<dyn ExecutionPlan>>, gathering: Gathering) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self::new(inputs, Arc::clone(&self.operation), gathering, Arc::clone(&self.statistics)))
    }

    /// Runs one partition of each input, or all of them, into one store.
    fn gather(&self, only: Option<usize>, context: &Arc<TaskContext>, metrics: SpillMetrics) -> Result<Pending<Store>> {
        let mut inputs = Vec::new();
        for (input, plan) in self.inputs.iter().enumerate() {
            for partition in only.map_or(0..plan.output_partitioning().partition_count(), |only| only..only + 1) {
                inputs.push((Source { input, partition }, plan.execute(partition, Arc::clone(context))?));
            }
        }
        let gatherer =
            Arc::new(Mutex::new(Gatherer::new(Arc::clone(self.operation.shape()), Arc::clone(context), metrics)));
        let readers = self.properties.partitioning.partition_count();
        let store = async move {
            let mut tasks = JoinSet::new();
            for (source, input) in inputs {
                let gatherer = Arc::clone(&gatherer);
                tasks.spawn(input.try_for_each(move |batch| {
                    std::future::ready(
                        ScatterExec::blocks(&batch).try_for_each(|block| gatherer.lock().push(source, block)),
                    )
                }));
            }
            while let Some(ended) = tasks.join_next().await {
                ended.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??;
            }
            gatherer.lock().finish(readers)
        };
        Ok(pending(store))
    }

    /// The shards that a partition may take from its store.
    fn shards(&self, partition: usize) -> Range<u32> {
        match self.gathering {
            Gathering::Shared(partitions) if self.operation.shape().is_ranged => {
                let each = ScatterExec::shards_per_partition(partitions) as u32;
                partition as u32 * each..(partition as u32 + 1) * each
            }
            _ => 0..u32::MAX,
        }
    }

    fn store(&self, partition: usize, context: &Arc<TaskContext>) -> Result<Pending<Store>> {
        let metrics = SpillMetrics::new(&self.metrics, partition);
        match self.gathering {
            Gathering::Shared(_) => self.store.claim(partition, || self.gather(None, context, metrics)),
            Gathering::PerPartition => self.gather(Some(partition), context, metrics),
        }
    }
}

impl DisplayAs for FinishExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "FinishExec: {}", self.operation)
    }
}

impl ExecutionPlan for FinishExec {
    fn name(&self) -> &str {
        "FinishExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        // Dealing blocks out in turn would split shards.
        vec![false; self.inputs.len()]
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.operation.template().apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.with_inputs(children, self.gathering))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let reservation = MemoryConsumer::new("One bucket").register(context.memory_pool());
        let stream = FinishStream {
            store: self.store(partition, &context)?,
            operation: Arc::clone(&self.operation),
            shards: self.shards(partition),
            has_read_notes: false,
            buckets: Vec::new().into_iter(),
            loaded: reservation.new_empty(),
            current: stream::empty().boxed(),
            metrics: BaselineMetrics::new(&self.metrics, partition),
            workspace: Workspace {
                limit: memory::working_limit(&context, self.properties.partitioning.partition_count()),
                context: Arc::clone(&context),
                reservation,
                grouper: Default::default(),
                groups: Vec::new(),
            },
        };
        let batches = self.operation.complete(stream::try_unfold(stream, FinishStream::next).boxed(), &context);
        Ok(resized(RecordBatchStreamAdapter::new(self.schema(), batches), &context))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(estimate(&self.statistics, args, &self.schema()))
    }
}

struct FinishStream {
    store: Pending<Store>,
    operation: Arc<dyn Operation>,
    shards: Range<u32>,
    has_read_notes: bool,
    buckets: std::vec::IntoIter<Bucket>,
    /// Covers what was read from disk for `buckets`.
    loaded: MemoryReservation,
    current: Batches,
    workspace: Workspace,
    metrics: BaselineMetrics,
}

impl FinishStream {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        loop {
            if let Some(batch) = self.current.try_next().await? {
                self.metrics.record_output(batch.num_rows());
                return Ok(Some((batch, self)));
            }
            if let Some(bucket) = self.buckets.next() {
                let _timer = self.metrics.elapsed_compute().timer();
                self.current = Arc::clone(&self.operation).finish(bucket, &mut self.workspace)?;
                continue;
            }
            let store = self.store.clone().await.map_err(DataFusionError::Shared)?;
            let Some(buckets) = store.take(&self.shards, &self.loaded)? else { return Ok(None) };
            if !std::mem::replace(&mut self.has_read_notes, true) && !store.notes.is_empty() {
                self.operation = self.operation.informed(&store.notes)?;
            }
            self.buckets = buckets.into_iter();
        }
    }
}
