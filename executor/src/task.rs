//! Runs one task.

use std::sync::{Arc, OnceLock};

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning, collect_partitioned};
use datafusion_proto::bytes::physical_plan_from_bytes_with_extension_codec;
use headrace_engine::{PlanCodec, reading};
use headrace_functions::errors::from_datafusion;
use headrace_proto::tasks::{InputLost, TaskFailure, TaskOutput};
use headrace_shuffle::{FETCHED_BYTES, ShuffleCodec, TaskShuffle};

use crate::Executor;

/// Puts the plan into `decoded`, so that its progress can be read while it runs.
pub async fn run(
    executor: Arc<Executor>,
    plan: Vec<u8>,
    first_partition: u32,
    shuffle: TaskShuffle,
    decoded: Arc<OnceLock<Arc<dyn ExecutionPlan>>>,
) -> Result<TaskOutput, TaskFailure> {
    let attempt = shuffle.attempt;
    let config = executor.state.config().clone().with_extension(Arc::new(shuffle));
    let context = Arc::new(TaskContext::from(&executor.state).with_session_config(config));
    let codec = PlanCodec::new(first_partition, ShuffleCodec::new);
    let plan = physical_plan_from_bytes_with_extension_codec(&plan, &context, &codec)
        .and_then(without_exchanges)
        .map_err(classify)?;
    let plan = decoded.get_or_init(|| plan);
    collect_partitioned(Arc::clone(plan), context).await.map_err(classify)?;
    Ok(TaskOutput {
        partitions: executor.store.sizes(attempt),
        rows_read: reading(plan.as_ref()).rows,
        bytes_fetched: total(plan.as_ref(), &|metrics| Some(metrics.sum_by_name(FETCHED_BYTES)?.as_usize())),
        bytes_spilled: total(plan.as_ref(), &MetricsSet::spilled_bytes),
    })
}

/// When Ballista cuts a plan it forgets which columns are equal, and may hash rows again inside a stage.
/// They already lie where they must, as the scheduler has checked.
fn without_exchanges(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_up(|node| {
        Ok(match node.downcast_ref::<RepartitionExec>() {
            Some(exchange) if matches!(exchange.partitioning(), Partitioning::Hash(..)) => {
                Transformed::yes(Arc::clone(exchange.input()))
            }
            _ => Transformed::no(node),
        })
    })
    .data()
}

fn total(plan: &dyn ExecutionPlan, pick: &dyn Fn(&MetricsSet) -> Option<usize>) -> u64 {
    let own = plan.metrics().as_ref().and_then(pick).unwrap_or(0) as u64;
    own + plan.children().iter().map(|child| total(child.as_ref(), pick)).sum::<u64>()
}

fn classify(error: DataFusionError) -> TaskFailure {
    let causes = || std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    if let Some(lost) = causes().find_map(|cause| cause.downcast_ref::<InputLost>()) {
        TaskFailure::InputLost(lost.clone())
    } else if causes().any(|cause| cause.is::<std::io::Error>()) {
        TaskFailure::Transient(from_datafusion(error))
    } else {
        TaskFailure::Fatal(from_datafusion(error))
    }
}
