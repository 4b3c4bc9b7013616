//! Lets a cancelled job leave DataFusion's optimiser, which never awaits and so cannot be dropped midway.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use headrace_functions::errors::to_datafusion;
use headrace_plan::Error;
use tokio_util::sync::CancellationToken;

tokio::task_local! {
    /// Of the job whose query the task is planning.
    pub static CANCEL: CancellationToken;
}

fn check() -> Result<()> {
    match CANCEL.try_with(CancellationToken::is_cancelled) {
        Ok(true) => Err(to_datafusion(Error::cancelled())),
        _ => Ok(()),
    }
}

/// Checks for cancellation wherever a logical rule is applied, and before each physical one.
pub fn interruptible(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    for rule in builder.optimizer().iter_mut().flat_map(|optimizer| &mut optimizer.rules) {
        *rule = Arc::new(Checked(Arc::clone(rule)));
    }
    if let Some(optimizer) = builder.physical_optimizers() {
        optimizer.rules = optimizer.rules.drain(..).flat_map(|rule| [Arc::new(Check) as _, rule]).collect();
    }
    builder
}

#[derive(Debug)]
struct Checked(Arc<dyn OptimizerRule + Send + Sync>);

impl OptimizerRule for Checked {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        check()?;
        self.0.rewrite(plan, config)
    }
}

#[derive(Debug)]
struct Check;

impl PhysicalOptimizerRule for Check {
    fn name(&self) -> &str {
        "check_cancellation"
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        check().map(|()| plan)
    }

    fn schema_check(&self) -> bool {
        false
    }
}
