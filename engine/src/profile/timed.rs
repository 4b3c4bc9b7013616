//! A wrapper that times one operator, and keeps it from holding a thread.

use std::cell::Cell;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{RecordBatchStream, SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, replace_children_if_necessary,
};
use futures::{Stream, StreamExt};

/// A task can be cancelled, or share its core, only when it yields. DataFusion yields after a number of batches,
/// which with costly expressions takes many seconds.
const TIME_SLICE: Duration = Duration::from_millis(20);

thread_local! {
    /// The time spent in the inputs of the operator that this thread is in.
    static INPUT_TIME: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

#[derive(Debug, Default)]
pub struct Meter {
    nanos: AtomicU64,
    rows: AtomicU64,
}

impl Meter {
    pub fn nanos(&self) -> u64 {
        self.nanos.load(Ordering::Relaxed)
    }

    pub fn rows(&self) -> u64 {
        self.rows.load(Ordering::Relaxed)
    }
}

/// Passes for `inner`, also in a downcast.
#[derive(Debug)]
pub struct TimedExec {
    pub inner: Arc<dyn ExecutionPlan>,
    pub meter: Arc<Meter>,
}

impl DisplayAs for TimedExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt_as(format, f)
    }
}

impl ExecutionPlan for TimedExec {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.inner.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.inner.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inner.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.inner.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let inner = replace_children_if_necessary(Arc::clone(&self.inner), children)?;
        Ok(Arc::new(Self { inner, meter: Arc::clone(&self.meter) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input = self.inner.execute(partition, context)?;
        Ok(Box::pin(TimedStream { input, meter: Arc::clone(&self.meter), resumed: None }))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.inner.metrics()
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        self.inner.statistics_from_inputs(inputs, args)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.inner.child_stats_requests(partition)
    }
}

struct TimedStream {
    input: SendableRecordBatchStream,
    meter: Arc<Meter>,
    /// When it was first polled after it last yielded.
    resumed: Option<Instant>,
}

impl Stream for TimedStream {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let start = Instant::now();
        if start - *self.resumed.get_or_insert(start) > TIME_SLICE {
            self.resumed = None;
            // Tokio's own yield also lets timers and sockets have their turn, which a bare wake does not.
            let _ = std::pin::pin!(tokio::task::yield_now()).poll(context);
            return Poll::Pending;
        }
        let siblings = INPUT_TIME.take();
        let polled = self.input.poll_next_unpin(context);
        let elapsed = start.elapsed();
        let own = elapsed.saturating_sub(INPUT_TIME.replace(siblings + elapsed));
        self.meter.nanos.fetch_add(own.as_nanos() as u64, Ordering::Relaxed);
        match &polled {
            Poll::Pending => self.resumed = None,
            Poll::Ready(Some(Ok(batch))) => _ = self.meter.rows.fetch_add(batch.num_rows() as u64, Ordering::Relaxed),
            Poll::Ready(_) => {}
        }
        polled
    }
}

impl RecordBatchStream for TimedStream {
    fn schema(&self) -> SchemaRef {
        self.input.schema()
    }
}
