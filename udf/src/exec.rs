//! The operator that runs Python, and its encoding.

use std::fmt;
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{Field, Fields, Schema};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err, internal_err, not_impl_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{
    Distribution, EquivalenceProperties, LexOrdering, OrderingRequirements, PhysicalExpr, PhysicalSortExpr,
};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements, Partitioning,
    PlanProperties,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use headrace_functions::errors::to_datafusion;
use headrace_functions::types::to_arrow;

use crate::conversation::Conversation;
use crate::work::{Arrangement, Work};

#[derive(Debug)]
pub struct PythonExec {
    input: Arc<dyn ExecutionPlan>,
    /// The input's columns that go to the worker.
    sent: Vec<usize>,
    work: Arc<Work>,
    /// The first partition of the task that decoded it.
    first_partition: usize,
    properties: Arc<PlanProperties>,
}

impl PythonExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, sent: Vec<usize>, work: Arc<Work>) -> Result<Self> {
        let input_schema = input.schema();
        let kept = input_schema.fields().iter().filter(|_| work.keeps_input()).cloned();
        let made = work.calls.iter().map(|call| Arc::new(Field::new(&call.result.0, to_arrow(&call.result.1), true)));
        let schema = Schema::new_with_metadata(kept.chain(made).collect::<Fields>(), input_schema.metadata().clone());
        let mut equivalences = EquivalenceProperties::new(Arc::new(schema));
        let mut partitioning = Partitioning::UnknownPartitioning(input.output_partitioning().partition_count());
        if is_transparent(&work) {
            equivalences = equivalences.extend(input.equivalence_properties().clone())?;
            partitioning = input.output_partitioning().clone();
        }
        let properties =
            PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded);
        Ok(Self { input, sent, work, first_partition: 0, properties: Arc::new(properties) })
    }

    fn column(&self, place: usize) -> Arc<dyn PhysicalExpr> {
        let index = self.sent[place];
        Arc::new(Column::new(self.input.schema().field(index).name(), index))
    }
}

/// Whether rows pass as they come, so that the input's order and partitioning still hold.
fn is_transparent(work: &Work) -> bool {
    work.keeps_input() && work.arrangement.is_none()
}

impl DisplayAs for PythonExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PythonExec: {:?}", self.work)
    }
}

impl ExecutionPlan for PythonExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![match &self.work.arrangement {
            None => Distribution::UnspecifiedDistribution,
            Some(Arrangement { keys, .. }) if keys.is_empty() => Distribution::SinglePartition,
            Some(Arrangement { keys, .. }) => {
                Distribution::KeyPartitioned(keys.iter().map(|key| self.column(*key)).collect())
            }
        }])
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        let sort = |(place, ascends, nulls_first): (usize, bool, bool)| {
            PhysicalSortExpr::new(self.column(place), SortOptions { descending: !ascends, nulls_first })
        };
        let order = self.work.arrangement.as_ref().and_then(|Arrangement { keys, order }| {
            LexOrdering::new(keys.iter().map(|key| (*key, true, true)).chain(order.iter().copied()).map(sort))
        });
        vec![order.map(OrderingRequirements::from)]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![is_transparent(&self.work)]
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

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = children.as_slice() else { return internal_err!("PythonExec takes one input") };
        let node = Self::new(Arc::clone(input), self.sent.clone(), Arc::clone(&self.work))?;
        Ok(Arc::new(Self { first_partition: self.first_partition, ..node }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut stream = RecordBatchReceiverStream::builder(self.schema(), 1);
        let conversation = Conversation {
            work: Arc::clone(&self.work),
            sent: self.sent.clone(),
            partition: self.first_partition + partition,
            scratch: context.runtime_env().disk_manager.temp_dir_paths().pop().unwrap_or_else(std::env::temp_dir),
            schema: self.schema(),
            output: stream.tx(),
        };
        // Dropping the stream aborts the task, which kills its worker.
        stream.spawn(conversation.run(self.input.execute(partition, context)?));
        Ok(stream.build())
    }
}

/// Carries a Python operator to executors.
#[derive(Debug)]
pub struct PythonCodec {
    pub first_partition: usize,
    /// Fails if this process may not run users' code.
    pub permit: fn() -> headrace_plan::Result<()>,
}

impl PhysicalExtensionCodec for PythonCodec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        (self.permit)().map_err(to_datafusion)?;
        let (sent, mut work): (Vec<usize>, Work) =
            rmp_serde::from_slice(bytes).map_err(|error| internal_datafusion_err!("{error}"))?;
        Arc::make_mut(&mut work.environment).is_executor = true;
        let [input] = inputs else { return internal_err!("PythonExec takes one input") };
        let node = PythonExec::new(Arc::clone(input), sent, Arc::new(work))?;
        Ok(Arc::new(PythonExec { first_partition: self.first_partition, ..node }))
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(node) = node.downcast_ref::<PythonExec>() else {
            return not_impl_err!("{} is not Python", node.name());
        };
        rmp_serde::encode::write(bytes, &(&node.sent, &node.work)).map_err(|error| internal_datafusion_err!("{error}"))
    }
}
