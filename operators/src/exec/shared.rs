//! What our plan nodes have in common.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::physical_plan::statistics::StatisticsArgs;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;

/// Work that any of several streams may drive. It stops, and its result is freed, when the last is dropped.
pub(super) type Pending<T> = Shared<BoxFuture<'static, Result<Arc<T>, Arc<DataFusionError>>>>;

pub(super) fn pending<T: 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Pending<T> {
    work.map_ok(Arc::new).map_err(Arc::new).boxed().shared()
}

/// Work that is done once for all partitions of a node. It holds a handle for each that has not started.
pub(super) struct SharedWork<T>(Mutex<Vec<Option<Pending<T>>>>);

impl<T> SharedWork<T> {
    pub fn new(partitions: usize) -> Self {
        Self(Mutex::new(vec![None; partitions]))
    }

    /// The first partition to ask calls `start`, as does one that runs again.
    pub fn claim(&self, partition: usize, start: impl FnOnce() -> Result<Pending<T>>) -> Result<Pending<T>> {
        let mut handles = self.0.lock();
        if let Some(work) = handles[partition].take() {
            return Ok(work);
        }
        let work = start()?;
        handles.fill(Some(work.clone()));
        handles[partition] = None;
        Ok(work)
    }

    /// The work that the partitions will claim. It calls `start` unless there is some.
    pub fn ahead(&self, start: impl FnOnce() -> Pending<T>) -> Pending<T> {
        let mut handles = self.0.lock();
        handles.iter().flatten().next().cloned().unwrap_or_else(|| {
            let work = start();
            handles.fill(Some(work.clone()));
            work
        })
    }
}

impl<T> fmt::Debug for SharedWork<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("SharedWork")
    }
}

/// A node's statistics are those of the operator that it replaced, and say nothing of single partitions.
pub(super) fn estimate(replaced: &Arc<Statistics>, args: &StatisticsArgs, schema: &Schema) -> Arc<Statistics> {
    args.partition().map_or_else(|| Arc::clone(replaced), |_| Arc::new(Statistics::new_unknown(schema)))
}
