//! The plan node of a join whose left side is given whole to every partition of its right.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements, Partitioning,
    PlanProperties,
};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};

use super::FinishExec;
use super::batches::resized;
use super::shared::{Pending, SharedWork, estimate, pending};
use crate::join::kept::{self, Keeper};
use crate::join::{Broadcast, Collected, Join, KeySlot};
use crate::operation::Operation;
use crate::{memory, streams};

#[derive(Debug)]
pub(crate) struct BroadcastJoinExec {
    /// The left and the right.
    inputs: Vec<Plan>,
    pub join: Arc<Join>,
    /// Random, and the same in each task that runs this join.
    pub id: u64,
    /// Whether other tasks of this process may want the same left side.
    is_task: bool,
    /// The position of each key that filters a scan, and where the scan looks for it.
    slots: Vec<(usize, Arc<KeySlot>)>,
    statistics: Arc<Statistics>,
    left: SharedWork<Left>,
    properties: Arc<PlanProperties>,
}

type Plan = Arc<dyn ExecutionPlan>;

enum Left {
    Held(Arc<Broadcast>, #[expect(dead_code, reason = "it acts when dropped")] Option<Keeper>),
    /// It was too large, and this bucketed join takes over.
    Scattered(Plan),
}

impl BroadcastJoinExec {
    pub fn new(inputs: Vec<Plan>, join: Arc<Join>, statistics: Arc<Statistics>) -> Self {
        let partitions = inputs[1].output_partitioning().partition_count();
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(join.template().schema()),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        ));
        let (id, left) = (RandomState::new().hash_one(()), SharedWork::new(partitions));
        Self { inputs, join, id, is_task: false, slots: Vec::new(), statistics, left, properties }
    }

    /// As one task's part of the join that has this `id`.
    pub fn in_task(self, id: u64) -> Self {
        Self { id, is_task: true, ..self }
    }

    /// The same join, over a right side whose scans read these slots.
    pub fn with_key_slots(&self, right: Plan, slots: Vec<(usize, Arc<KeySlot>)>) -> Plan {
        Arc::new(Self { slots, ..self.over(vec![Arc::clone(&self.inputs[0]), right]) })
    }

    fn over(&self, inputs: Vec<Plan>) -> Self {
        let new = Self::new(inputs, Arc::clone(&self.join), Arc::clone(&self.statistics));
        Self { id: self.id, is_task: self.is_task, slots: self.slots.clone(), ..new }
    }

    /// Starts the small left sides of the joins that the right rows pass first, so that no core or request waits for
    /// them one after another. They stop if the tasks are dropped.
    fn start_beneath(&self, context: &Arc<TaskContext>) -> Vec<SpawnedTask<()>> {
        let beneath = std::iter::successors(Some(&self.inputs[1]), |plan| match plan.downcast_ref::<Self>() {
            Some(join) => Some(&join.inputs[1]),
            None => (plan.is::<ProjectionExec>() || plan.is::<FilterExec>()).then(|| plan.children()[0]),
        });
        let joins = beneath.filter_map(|plan| plan.downcast_ref::<Self>()).filter(|join| only_reads(&join.inputs[0]));
        joins.map(|join| SpawnedTask::spawn(join.left.ahead(|| join.start_left(context)).map(drop))).collect()
    }

    fn start_left(&self, context: &Arc<TaskContext>) -> Pending<Left> {
        let this = self.over(self.inputs.clone());
        let context = Arc::clone(context);
        pending(async move {
            let ([left, right], join) = ([0, 1].map(|side| &this.inputs[side]), Arc::clone(&this.join));
            let filtering: Vec<usize> = this.slots.iter().map(|(key, _)| *key).collect();
            let collected = match kept::find(this.id).filter(|_| this.is_task) {
                Some(held) => Collected::Whole(held),
                None => Broadcast::collect(join, left.execute(0, Arc::clone(&context))?, &filtering, &context).await?,
            };
            match collected {
                Collected::Whole(held) => {
                    this.slots.iter().zip(&held.key_sets).for_each(|((_, slot), keys)| slot.fill(keys));
                    let keeper = (this.is_task && memory::has_room(&context, 0)).then(|| Keeper::new(this.id, &held));
                    Ok(Left::Held(held, keeper))
                }
                // Each right row's result depends on no other, so a task may do this with its own share of them.
                Collected::TooLarge(rows) => {
                    let inputs = vec![streams::source(&left.schema(), rows)?, Arc::clone(right)];
                    let partitions = this.properties.partitioning.partition_count();
                    FinishExec::over(inputs, Arc::clone(&this.join) as _, partitions, Arc::clone(&this.statistics))
                        .map(Left::Scattered)
                }
            }
        })
    }
}

/// Whether the plan streams one source's rows, and so holds none while it runs.
fn only_reads(plan: &Plan) -> bool {
    let is_streaming = plan.pipeline_behavior() == EmissionType::Incremental;
    match plan.children()[..] {
        [] => is_streaming,
        [input] => is_streaming && only_reads(input),
        _ => false,
    }
}

impl DisplayAs for BroadcastJoinExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "BroadcastJoinExec: {}", self.join)
    }
}

impl ExecutionPlan for BroadcastJoinExec {
    fn name(&self) -> &str {
        "BroadcastJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::SinglePartition, Distribution::UnspecifiedDistribution])
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.join.template().apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(self.over(children)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut beneath = Vec::new();
        let left = self.left.claim(partition, || {
            beneath = self.start_beneath(&context);
            Ok(self.start_left(&context))
        })?;
        let (right, task) = (Arc::clone(&self.inputs[1]), Arc::clone(&context));
        // The right side starts only now, when its scans can see the keys.
        let joined = left.map_err(DataFusionError::Shared).and_then(async move |left| {
            let held = match left.as_ref() {
                Left::Held(held, _) => Arc::clone(held),
                Left::Scattered(bucketed) => return Ok(bucketed.execute(partition, task)?.boxed()),
            };
            let probe = move |batch: RecordBatch| {
                let (_keeps_it_findable, _keeps_them_going) = (&left, &beneath);
                std::future::ready(Arc::clone(&held).probe(&batch).map(stream::iter))
            };
            Ok(right.execute(partition, task)?.and_then(probe).try_flatten().boxed())
        });
        Ok(resized(RecordBatchStreamAdapter::new(self.schema(), joined.try_flatten_stream()), &context))
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(estimate(&self.statistics, args, &self.schema()))
    }
}
