//! Runs one task.

use std::io;
use std::sync::{Arc, OnceLock};

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning, collect_partitioned};
use datafusion_proto::bytes::physical_plan_from_bytes_with_extension_codec;
use headrace_engine::{PlanCodec, Profiled, reading};
use headrace_functions::errors::from_datafusion;
use headrace_plan::Error;
use headrace_plan::profile::Operator;
use headrace_proto::tasks::{InputLost, TaskFailure, TaskOutput};
use headrace_shuffle::{FETCHED_BYTES, ShuffleCodec, TaskShuffle};
use headrace_storage::write::WriteExec;

use crate::Executor;

/// Puts the plan into `decoded`, so that it can be measured while it runs.
pub async fn run(
    executor: Arc<Executor>,
    plan: Vec<u8>,
    first_partition: u32,
    shuffle: TaskShuffle,
    decoded: Arc<OnceLock<Profiled>>,
) -> Result<TaskOutput, TaskFailure> {
    let (attempt, id) = (shuffle.attempt, shuffle.executor.clone());
    let classify = |error| classify(error, &id);
    let config = WriteExec::number_partitions(executor.state.config().clone(), shuffle.partitions.clone());
    let config = config.with_extension(Arc::new(shuffle));
    let context = Arc::new(TaskContext::from(&executor.state).with_session_config(config));
    let codec = PlanCodec::new(first_partition, ShuffleCodec::new);
    let profiled = physical_plan_from_bytes_with_extension_codec(&plan, &context, &codec)
        .and_then(without_exchanges)
        .and_then(with_stable_merges)
        .and_then(Profiled::new)
        .map_err(classify)?;
    let plan = &decoded.get_or_init(|| profiled).plan;
    collect_partitioned(Arc::clone(plan), context).await.map_err(classify)?;
    Ok(TaskOutput {
        partitions: executor.store.sizes(attempt),
        rows_read: reading(plan.as_ref()).rows,
        bytes_fetched: fetched_bytes(plan.as_ref()),
        operators: Vec::new(),
    })
}

/// A merge on a constant reads its inputs one after another. DataFusion's encoding forgets that ties must not take turns.
fn with_stable_merges(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let stabilise = |node: Arc<dyn ExecutionPlan>| {
        Ok(
            match node
                .downcast_ref::<SortPreservingMergeExec>()
                .filter(|merge| merge.expr().first().expr.is::<Literal>())
            {
                Some(merge) => Transformed::yes(Arc::new(merge.clone().with_round_robin_repartition(false)) as _),
                None => Transformed::no(node),
            },
        )
    };
    plan.transform_up(stabilise).data()
}

pub fn operators(plan: &Profiled, with_text: bool) -> Vec<Operator> {
    let mut operators = plan.operators(with_text);
    // The root stores its rows, and gives none.
    operators.iter_mut().take(1).for_each(|root| root.rows = None);
    operators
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

fn fetched_bytes(plan: &dyn ExecutionPlan) -> u64 {
    let own = plan.metrics().and_then(|metrics| metrics.sum_by_name(FETCHED_BYTES)).map_or(0, |bytes| bytes.as_usize());
    own as u64 + plan.children().iter().map(|child| fetched_bytes(child.as_ref())).sum::<u64>()
}

fn classify(error: DataFusionError, executor: &str) -> TaskFailure {
    let causes = || std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    if let Some(lost) = causes().find_map(|cause| cause.downcast_ref::<InputLost>()) {
        return TaskFailure::InputLost(lost.clone());
    }
    match causes().find_map(|cause| cause.downcast_ref::<io::Error>()) {
        // Trying again would fill the disk again, under the other jobs.
        Some(cause) if matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
            TaskFailure::Fatal(Error::failed(format!(
                "A disk is full on {executor}: {cause}. Make room in its --work-dir or where the job writes, or add executors."
            )))
        }
        Some(_) => TaskFailure::Transient(from_datafusion(error)),
        None => TaskFailure::Fatal(from_datafusion(error)),
    }
}
