//! Finishes a bucket that does not fit in memory, as when one key has a third of all rows.
//!
//! DataFusion's external sort orders it, and its window operator streams over the result.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode};
use futures::{StreamExt, stream};

use super::Window;
use crate::buckets::{Bucket, PIECE_BYTES};
use crate::memory;
use crate::operation::{Batches, Workspace};

pub(super) fn evaluate(window: Arc<Window>, bucket: Bucket, workspace: &Workspace) -> Result<Batches> {
    let (exprs, schema) = (window.template.window_expr().to_vec(), window.template.input().schema());
    let keys = exprs[0].partition_by().iter().cloned().map(PhysicalSortExpr::new_default);
    let ordering = LexOrdering::new(keys.chain(exprs[0].order_by().iter().cloned()))
        .ok_or_else(|| internal_datafusion_err!("A bucketed window has no PARTITION BY"))?;
    let rows = Arc::new(BucketRows { window, bucket, schema: Arc::clone(&schema) });
    let sorted = Arc::new(SortExec::new(
        ordering,
        Arc::new(StreamingTableExec::try_new(schema, vec![rows], None, [], false, None)?),
    ));
    let plan: Arc<dyn ExecutionPlan> = if exprs.iter().all(|expr| expr.uses_bounded_memory()) {
        Arc::new(BoundedWindowAggExec::try_new(exprs, sorted, InputOrderMode::Sorted, false)?)
    } else {
        Arc::new(WindowAggExec::try_new(exprs, sorted, false)?)
    };
    Ok(plan.execute(0, memory::set_aside(&workspace.context, &workspace.reservation)?)?.boxed())
}

struct BucketRows {
    window: Arc<Window>,
    bucket: Bucket,
    schema: SchemaRef,
}

impl fmt::Debug for BucketRows {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "A bucket of {} rows", self.bucket.rows())
    }
}

impl PartitionStream for BucketRows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (window, schema) = (Arc::clone(&self.window), Arc::clone(&self.schema));
        let batches = stream::iter(self.bucket.clone().pieces(PIECE_BYTES)).map(move |piece| {
            let columns = window.input_columns(&window.read(&piece.reader()?, None)?);
            let options = RecordBatchOptions::new().with_row_count(Some(piece.rows()));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?)
        });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches))
    }
}
