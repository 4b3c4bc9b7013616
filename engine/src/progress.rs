//! How much a plan has to read, and how much it has read.

use std::time::Duration;

use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::{ExecutionPlan, StatisticsArgs, StatisticsContext};
use headrace_operators::unpacks_blocks;
use headrace_plan::job::Reading;
use headrace_storage::{FILTERED_ROWS, FileScanExec, SKIPPED_ROWS};

pub const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// Whether rows enter the plan here. A scan's child only lists the files that it reads.
fn is_source(plan: &dyn ExecutionPlan) -> bool {
    match plan.children().as_slice() {
        [] => true,
        [child] => child.is::<DataSourceExec>(),
        _ => false,
    }
}

fn sources(plan: &dyn ExecutionPlan) -> Vec<&dyn ExecutionPlan> {
    if is_source(plan) {
        return vec![plan];
    }
    plan.children().into_iter().flat_map(|child| sources(child.as_ref())).collect()
}

fn expected_rows(source: &dyn ExecutionPlan) -> u64 {
    let stated =
        || StatisticsContext::new().compute(source, &StatisticsArgs::new()).ok()?.num_rows.get_value().copied();
    source.downcast_ref::<FileScanExec>().map_or_else(|| stated().unwrap_or(0) as u64, FileScanExec::unfiltered_rows)
}

fn count(plan: &dyn ExecutionPlan, metric: &str) -> usize {
    plan.metrics().and_then(|metrics| metrics.sum_by_name(metric)).map_or(0, |sum| sum.as_usize())
}

/// A shuffle of blocks does not know how many rows it holds, so those that come out of the blocks count instead.
fn rows_read(plan: &dyn ExecutionPlan) -> usize {
    let children = plan.children();
    let reads_shuffled_blocks = unpacks_blocks(plan) && children.iter().all(|child| is_source(child.as_ref()));
    if reads_shuffled_blocks || is_source(plan) {
        return output_rows(plan) + count(plan, FILTERED_ROWS);
    }
    children.iter().map(|child| rows_read(child.as_ref())).sum()
}

fn output_rows(plan: &dyn ExecutionPlan) -> usize {
    plan.metrics().and_then(|metrics| metrics.output_rows()).unwrap_or(0)
}

pub fn reading(plan: &dyn ExecutionPlan) -> Reading {
    let passed = |source| output_rows(source) + count(source, FILTERED_ROWS) + count(source, SKIPPED_ROWS);
    let arrived: usize = sources(plan).into_iter().map(passed).sum();
    let expected: u64 = sources(plan).into_iter().map(expected_rows).sum();
    let fraction = if expected == 0 { 0.0 } else { (arrived as f32 / expected as f32).min(1.0) };
    Reading { rows: rows_read(plan) as u64, fraction }
}
