//! The write operator's plan node, and its encoding.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType as ArrowType, Field as ArrowField, Schema};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{internal_err, not_impl_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use datafusion::prelude::SessionConfig;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use headrace_plan::{Error, Field};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::format::Encoding;
use super::task::Task;
use crate::location::Location;

/// What the input's columns are: first `data`, then `partitions`, then one for each of `checks`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub encoding: Encoding,
    pub data: Vec<Field>,
    pub partitions: Vec<Field>,
    /// The failure for a row whose column is not true.
    pub checks: Vec<Error>,
}

/// Where tasks put their files.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    pub folder: Location,
    /// Begins each file's path in `folder`: empty, or ending in a slash.
    pub prefix: String,
    /// Part of each file's name.
    pub write_id: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WrittenFile {
    /// Relative to the destination's folder.
    pub path: String,
    pub size: u64,
    pub rows: u64,
    pub partition_values: Vec<Option<String>>,
    /// In Delta's JSON form, or with field ids a JSON list of [`ChunkSummary`](super::ChunkSummary).
    pub statistics: Option<String>,
}

impl WrittenFile {
    /// Reads the result of a [`WriteExec`].
    pub fn from_batches(batches: &[RecordBatch]) -> headrace_plan::Result<Vec<Self>> {
        let rows = batches.iter().flat_map(|batch| batch.column(0).as_string::<i32>().iter().flatten());
        let files: Vec<Self> = rows.map(serde_json::from_str).try_collect().map_err(Error::internal)?;
        if !files.iter().map(|file| &file.path).all_unique() {
            return Err(Error::internal("a written file was reported twice"));
        }
        Ok(files)
    }

    /// The folders in its path, which are empty for a file at the top.
    pub fn folder(&self) -> &str {
        self.path.rsplit_once('/').map_or("", |(folder, _)| folder)
    }
}

struct PartitionNumbers(Vec<u32>);

/// Writes each partition of its input to files of its own, and returns one row for each file.
#[derive(Debug)]
pub struct WriteExec {
    input: Arc<dyn ExecutionPlan>,
    layout: Arc<Layout>,
    destination: Destination,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl WriteExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, layout: Arc<Layout>, destination: Destination) -> Self {
        let schema = Arc::new(Schema::new(vec![ArrowField::new("file", ArrowType::Utf8, false)]));
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            EmissionType::Final,
            Boundedness::Bounded,
        ));
        Self { input, layout, destination, properties, metrics: ExecutionPlanMetricsSet::new() }
    }

    /// Tells a task that runs only some of a stage's partitions their numbers in the stage. Files are named by those,
    /// so that the files of sorted rows are in order.
    pub fn number_partitions(config: SessionConfig, numbers: Vec<u32>) -> SessionConfig {
        config.with_extension(Arc::new(PartitionNumbers(numbers)))
    }
}

impl DisplayAs for WriteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let partitions = self.layout.partitions.iter().map(|field| &field.name).join(", ");
        let (format, folder) = (self.layout.encoding.format.kind, &self.destination.folder);
        write!(f, "WriteExec: format={format}, partition_by=[{partitions}], folder={folder}")
    }
}

impl ExecutionPlan for WriteExec {
    fn name(&self) -> &str {
        "WriteExec"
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

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = children.as_slice() else { return internal_err!("WriteExec takes one input") };
        Ok(Arc::new(Self::new(Arc::clone(input), Arc::clone(&self.layout), self.destination.clone())))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input = self.input.execute(partition, Arc::clone(&context))?;
        let rows_written = MetricBuilder::new(&self.metrics).output_rows(partition);
        let numbers = context.session_config().get_extension::<PartitionNumbers>();
        let number = numbers.and_then(|numbers| numbers.0.get(partition).copied()).map_or(partition, |it| it as usize);
        let task = Task::new(Arc::clone(&self.layout), self.destination.clone(), number, context, rows_written)?;
        let schema = self.schema();
        let result = async move {
            let files = task.run(input).await?;
            let rows: Vec<String> = files.iter().map(serde_json::to_string).try_collect().map_err(external)?;
            Ok(RecordBatch::try_new(schema, vec![Arc::new(StringArray::from(rows))])?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::once(result))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

/// Carries a [`WriteExec`] to executors.
#[derive(Debug, Default)]
pub struct WriteCodec;

impl PhysicalExtensionCodec for WriteCodec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (layout, destination) = serde_json::from_slice(bytes).map_err(external)?;
        let [input] = inputs else { return internal_err!("WriteExec takes one input") };
        Ok(Arc::new(WriteExec::new(Arc::clone(input), layout, destination)))
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(write) = node.downcast_ref::<WriteExec>() else {
            return not_impl_err!("{} is not a write", node.name());
        };
        serde_json::to_writer(bytes, &(&write.layout, &write.destination)).map_err(external)
    }
}

fn external(error: serde_json::Error) -> DataFusionError {
    DataFusionError::External(error.into())
}
