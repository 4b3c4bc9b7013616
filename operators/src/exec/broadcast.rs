//! The plan node of a join whose left side is given whole to every partition of its right.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, EquivalenceProperties, PhysicalExprRef};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements, Partitioning,
    PlanProperties,
};
use futures::{TryFutureExt, TryStreamExt, stream};

use super::batches::resized;
use super::shared::{SharedWork, estimate, pending};
use crate::join::{Broadcast, Join};
use crate::operation::Operation;

#[derive(Debug)]
pub(crate) struct BroadcastJoinExec {
    /// The left and the right.
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    pub join: Arc<Join>,
    statistics: Arc<Statistics>,
    left: SharedWork<Broadcast>,
    properties: Arc<PlanProperties>,
}

impl BroadcastJoinExec {
    pub fn new(inputs: Vec<Arc<dyn ExecutionPlan>>, join: Arc<Join>, statistics: Arc<Statistics>) -> Self {
        let partitions = inputs[1].output_partitioning().partition_count();
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(join.template().schema()),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        ));
        Self { inputs, join, statistics, left: SharedWork::new(partitions), properties }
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
        Ok(Arc::new(Self::new(children, Arc::clone(&self.join), Arc::clone(&self.statistics))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let left = self.left.claim(partition, || {
            let reservation = MemoryConsumer::new("The broadcast side of a join").register(context.memory_pool());
            Ok(pending(Broadcast::collect(
                Arc::clone(&self.join),
                self.inputs[0].execute(0, Arc::clone(&context))?,
                reservation,
            )))
        })?;
        let right = self.inputs[1].execute(partition, Arc::clone(&context))?;
        let joined = left.map_err(DataFusionError::Shared).map_ok(|left| {
            right
                .and_then(move |batch| std::future::ready(Arc::clone(&left).probe(&batch).map(stream::iter)))
                .try_flatten()
        });
        Ok(resized(RecordBatchStreamAdapter::new(self.schema(), joined.try_flatten_stream()), &context))
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(estimate(&self.statistics, args, &self.schema()))
    }
}
