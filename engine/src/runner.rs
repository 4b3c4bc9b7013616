//! The one seam between running in this process and running on a cluster.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;
pub use headrace_catalog::Batches;
use headrace_plan::profile::StageMark;
use headrace_plan::{Result, Settings};

/// Dropping one of these futures, or the stream, stops the work.
#[async_trait]
pub trait Runner: Send + Sync {
    /// Optimises `plan` for this runner.
    async fn plan(&self, plan: &LogicalPlan, settings: &Settings) -> Result<Arc<dyn ExecutionPlan>>;

    /// The rows of all partitions, from exactly one successful attempt at each.
    async fn execute(&self, plan: Arc<dyn ExecutionPlan>, settings: &Settings) -> Result<Batches>;

    /// As [`Runner::execute`]. Nobody sees the rows until all are there, so a runner may start again.
    async fn collect(&self, plan: Arc<dyn ExecutionPlan>, settings: &Settings) -> Result<Vec<RecordBatch>> {
        self.execute(plan, settings).await?.try_collect().await
    }

    /// The stages that `plan` would run as.
    fn describe(&self, plan: Arc<dyn ExecutionPlan>, settings: &Settings) -> Result<String>;

    /// Runs `plan`, discards its rows, and tells what each operator did.
    async fn analyze(&self, plan: Arc<dyn ExecutionPlan>, settings: &Settings) -> Result<String>;

    /// Hears of the Flow's stages in the plan that comes next.
    fn mark_stages(&self, _marks: Vec<StageMark>) {}
}
