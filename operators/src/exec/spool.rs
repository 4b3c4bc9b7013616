//! The plan node of rows that are computed once and read several times.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::runtime::JoinSet;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SpillFile, TaskContext};
use datafusion::physical_expr::{Distribution, EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet, SpillMetrics};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements, Partitioning,
    PlanProperties, SpillManager,
};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::shared::{SharedWork, estimate, pending};
use crate::memory;
use crate::operation::size_of_columns;

type Plan = Arc<dyn ExecutionPlan>;

/// One reader of a subplan. The first reader has the subplan as its child, and the others have no child.
///
/// In one process the rows are held, or spilled, until all have read them. A cluster runs the subplan as a stage,
/// and puts that stage's output in each reader's place.
#[derive(Debug)]
pub struct SharedExec {
    spool: Arc<Spool>,
    reader: usize,
    input: Option<Plan>,
    statistics: Arc<Statistics>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

struct Spool {
    /// The first reader's child, as it was last rewritten.
    input: Mutex<Plan>,
    /// It has a handle for each partition of each reader.
    parts: SharedWork<Vec<Part>>,
}

impl fmt::Debug for Spool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Spool")
    }
}

/// The rows of one partition of the subplan.
struct Part {
    held: Vec<RecordBatch>,
    spilled: Option<Arc<dyn SpillFile>>,
    _reservation: MemoryReservation,
}

impl SharedExec {
    pub(crate) fn uses(input: &Plan, readers: usize, partitions: usize, statistics: &Arc<Statistics>) -> Vec<Plan> {
        let spool =
            Arc::new(Spool { input: Mutex::new(Arc::clone(input)), parts: SharedWork::new(readers * partitions) });
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(input.schema()),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Final,
            Boundedness::Bounded,
        ));
        let node = |reader| {
            let (spool, statistics, properties) = (Arc::clone(&spool), Arc::clone(statistics), Arc::clone(&properties));
            let input = (reader == 0).then(|| Arc::clone(input));
            Arc::new(Self { spool, reader, input, statistics, properties, metrics: Default::default() }) as Plan
        };
        (0..readers).map(node).collect()
    }

    /// The same for all readers of one subplan, while any of them lives.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.spool).addr()
    }

    /// Makes this node's child the one that all readers run.
    pub(crate) fn bind(&self) {
        if let Some(input) = &self.input {
            *self.spool.input.lock() = Arc::clone(input);
        }
    }

    fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }
}

async fn hold(input: Plan, context: Arc<TaskContext>, spills: SpillManager) -> Result<Vec<Part>> {
    let mut tasks = JoinSet::new();
    for partition in 0..input.output_partitioning().partition_count() {
        let (mut batches, context, spills) =
            (input.execute(partition, Arc::clone(&context))?, Arc::clone(&context), spills.clone());
        tasks.spawn(async move {
            let reservation = MemoryConsumer::new("A shared subplan").register(context.memory_pool());
            let (mut held, mut file) = (Vec::new(), None);
            while let Some(batch) = batches.try_next().await? {
                let bytes = size_of_columns(batch.columns());
                if file.is_none() && memory::has_room(&context, bytes) && reservation.try_grow(bytes).is_ok() {
                    held.push(batch);
                    continue;
                }
                let open = file.take().map_or_else(|| spills.create_in_progress_file("a shared subplan"), Ok)?;
                file.insert(open).append_batch(&batch)?;
            }
            let spilled = file.map(|mut file| file.finish()).transpose()?.flatten();
            Ok::<_, DataFusionError>((partition, Part { held, spilled, _reservation: reservation }))
        });
    }
    let mut parts = Vec::new();
    while let Some(ended) = tasks.join_next().await {
        parts.push(ended.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??);
    }
    parts.sort_by_key(|(partition, _)| *partition);
    Ok(parts.into_iter().map(|(_, part)| part).collect())
}

impl DisplayAs for SharedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let schema = self.schema();
        let columns = itertools::join(schema.fields().iter().map(|field| field.name()), ", ");
        write!(f, "SharedExec: reader {} of [{columns}]", self.reader + 1)
    }
}

impl ExecutionPlan for SharedExec {
    fn name(&self) -> &str {
        "SharedExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let wanted =
            if self.partitions() == 1 { Distribution::SinglePartition } else { Distribution::UnspecifiedDistribution };
        InputDistributionRequirements::new(self.input.iter().map(|_| wanted.clone()).collect())
    }

    fn children(&self) -> Vec<&Plan> {
        self.input.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let (spool, statistics, properties) =
            (Arc::clone(&self.spool), Arc::clone(&self.statistics), Arc::clone(&self.properties));
        let node = Self {
            spool,
            reader: self.reader,
            input: children.pop(),
            statistics,
            properties,
            metrics: Default::default(),
        };
        node.bind();
        Ok(Arc::new(node))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let spills =
            SpillManager::new(context.runtime_env(), SpillMetrics::new(&self.metrics, partition), self.schema());
        let (input, partitions) = (Arc::clone(&self.spool.input.lock()), self.partitions());
        let parts = self
            .spool
            .parts
            .claim(self.reader * partitions + partition, || Ok(pending(hold(input, context, spills.clone()))))?;
        let batches = parts.map_err(DataFusionError::Shared).map_ok(move |parts| {
            stream::iter((partition..parts.len()).step_by(partitions)).flat_map(move |number| {
                let part = &parts[number];
                let spilled = part.spilled.clone().map(|file| spills.read_spill_as_stream(file, None));
                stream::iter(part.held.clone()).map(Ok).chain(stream::iter(spilled).try_flatten())
            })
        });
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten_stream()))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(estimate(&self.statistics, args, &self.schema()))
    }
}
