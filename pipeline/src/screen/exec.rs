//! The two operators around a screened write.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::Schema;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{internal_datafusion_err, internal_err, not_impl_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::{StreamExt, stream};
use headrace_functions::errors::OrError;
use headrace_plan::Error;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// Tells a row of counts from a row that names a file.
const COUNTS: &str = "counts:";

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Part {
    /// Beneath the write.
    Screen { rules: usize },
    /// Above it, and so in the same task.
    Report,
}

#[derive(Debug)]
pub struct ScreenExec {
    part: Part,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    /// By partition, until they are reported.
    counts: Arc<Mutex<HashMap<usize, Vec<u64>>>>,
}

impl ScreenExec {
    pub fn new(part: Part, input: Arc<dyn ExecutionPlan>) -> Self {
        let fields = input.schema().fields().clone();
        let kept = match part {
            Part::Screen { rules } => fields.len().saturating_sub(rules),
            Part::Report => fields.len(),
        };
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(Arc::new(Schema::new(fields[..kept].to_vec()))),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            input.pipeline_behavior(),
            input.boundedness(),
        ));
        Self { part, input, properties, counts: Arc::default() }
    }
}

/// The valid rows of `batch`, without the verdicts.
fn screen(batch: &RecordBatch, counts: &mut [u64]) -> Result<RecordBatch> {
    let width = batch.num_columns() + 2 - counts.len();
    let mut valid = BooleanBuffer::new_set(batch.num_rows());
    for (verdict, count) in batch.columns()[width..].iter().zip(&mut counts[2..]) {
        let values = verdict.as_boolean().values();
        let met = verdict.nulls().map_or_else(|| values.clone(), |nulls| values & nulls.inner());
        *count += met.count_set_bits() as u64;
        valid = &valid & &met;
    }
    counts[0] += batch.num_rows() as u64;
    counts[1] += valid.count_set_bits() as u64;
    let data = batch.project(&(0..width).collect::<Vec<_>>())?;
    Ok(filter_record_batch(&data, &BooleanArray::new(valid, None))?)
}

/// The rows that name files, and the sums of the counts.
pub fn separate(batches: &[RecordBatch], rules: usize) -> headrace_plan::Result<(Vec<RecordBatch>, Vec<u64>)> {
    let (mut files, mut sums) = (Vec::new(), vec![0; rules + 2]);
    for batch in batches {
        let mut is_file = Vec::new();
        for text in batch.column(0).as_string::<i32>() {
            let counts = text.and_then(|text| text.strip_prefix(COUNTS));
            is_file.push(counts.is_none());
            let counts: Vec<u64> = serde_json::from_str(counts.unwrap_or("[]")).map_err(Error::internal)?;
            sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        }
        files.push(filter_record_batch(batch, &BooleanArray::from(is_file)).or_error()?);
    }
    Ok((files, sums))
}

impl DisplayAs for ScreenExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.part {
            Part::Screen { rules } => write!(f, "ScreenExec: rules={rules}"),
            Part::Report => f.write_str("ScreenExec: report"),
        }
    }
}

impl ExecutionPlan for ScreenExec {
    fn name(&self) -> &str {
        "ScreenExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        over(self.part, &children)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (rows, schema) = (self.input.execute(partition, context)?, self.schema());
        let rows = match self.part {
            Part::Screen { rules } => {
                let counts = Arc::clone(&self.counts);
                counts.lock().insert(partition, vec![0; rules + 2]);
                let each = rows.map(move |batch| {
                    let mut own = vec![0; rules + 2];
                    let valid = screen(&batch?, &mut own)?;
                    counts
                        .lock()
                        .entry(partition)
                        .or_default()
                        .iter_mut()
                        .zip(own)
                        .for_each(|(sum, count)| *sum += count);
                    Ok::<_, DataFusionError>(valid)
                });
                each.filter(|batch| std::future::ready(!batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0)))
                    .boxed()
            }
            Part::Report => {
                let mut below = std::iter::successors(Some(&self.input), |node| node.children().first().copied());
                let screen = below.find_map(|node| node.downcast_ref::<Self>());
                let counts =
                    Arc::clone(&screen.ok_or_else(|| internal_datafusion_err!("a write lost its screen"))?.counts);
                let schema = Arc::clone(&schema);
                let report = async move {
                    let Some(counts) = counts.lock().remove(&partition) else { return internal_err!("no counts") };
                    let row = StringArray::from(vec![format!("{COUNTS}{}", serde_json::json!(counts))]);
                    Ok(RecordBatch::try_new(schema, vec![Arc::new(row)])?)
                };
                rows.chain(stream::once(report)).boxed()
            }
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
    }
}

fn over(part: Part, inputs: &[Arc<dyn ExecutionPlan>]) -> Result<Arc<dyn ExecutionPlan>> {
    let [input] = inputs else { return internal_err!("ScreenExec takes one input") };
    Ok(Arc::new(ScreenExec::new(part, Arc::clone(input))))
}

/// Carries the operators of a screened write to executors.
#[derive(Debug, Default)]
pub struct ScreenCodec;

impl PhysicalExtensionCodec for ScreenCodec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        match node.downcast_ref::<ScreenExec>() {
            Some(screen) => serde_json::to_writer(bytes, &screen.part).map_err(|e| DataFusionError::External(e.into())),
            None => not_impl_err!("{} is not a screen", node.name()),
        }
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        over(serde_json::from_slice(bytes).map_err(|e| DataFusionError::External(e.into()))?, inputs)
    }
}
