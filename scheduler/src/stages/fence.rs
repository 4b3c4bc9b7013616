//! A node that steers the scheduler's planners, and never reaches an executor.

use std::fmt;
use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, PhysicalExpr};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements, PlanProperties, StatisticsArgs,
};

/// The size that [`Fence::Broadcast`] claims. Ballista is told to broadcast nothing larger.
pub const BROADCAST_BYTES: usize = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fence {
    /// Hides its input's statistics.
    Opaque,
    /// Its input is small enough to send to every task.
    Broadcast,
    /// Its input must arrive in one task.
    OneTask,
}

impl Fence {
    pub fn around(self, input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        Arc::new(FenceExec { fence: self, input })
    }
}

#[derive(Debug)]
pub struct FenceExec {
    fence: Fence,
    input: Arc<dyn ExecutionPlan>,
}

impl DisplayAs for FenceExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let purpose = match self.fence {
            Fence::Opaque => "size hidden",
            Fence::Broadcast => "broadcast",
            Fence::OneTask => "in one task",
        };
        write!(f, "{}: {purpose}", self.name())
    }
}

impl ExecutionPlan for FenceExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![match self.fence {
            Fence::OneTask => Distribution::SinglePartition,
            Fence::Opaque | Fence::Broadcast => Distribution::UnspecifiedDistribution,
        }])
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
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
        Ok(self.fence.around(children.swap_remove(0)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let bytes =
            if self.fence == Fence::Broadcast { Precision::Inexact(BROADCAST_BYTES) } else { Precision::Absent };
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_total_byte_size(bytes)))
    }
}
