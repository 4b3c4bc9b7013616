//! How much a plan has to read, and how much it has read.

use std::time::Duration;

use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::{ExecutionPlan, Statistics, StatisticsArgs, StatisticsContext};
use headrace_operators::unpacks_blocks;
use headrace_plan::job::Reading;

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

fn estimate(plan: &dyn ExecutionPlan, pick: impl Fn(&Statistics) -> Option<&usize>) -> u64 {
    let statistics = |source| StatisticsContext::new().compute(source, &StatisticsArgs::new()).ok();
    sources(plan).into_iter().filter_map(statistics).filter_map(|all| pick(&all).map(|value| *value as u64)).sum()
}

/// A shuffle of blocks does not know how many rows it holds, so those that come out of the blocks count instead.
fn rows_read(plan: &dyn ExecutionPlan) -> usize {
    let children = plan.children();
    let reads_shuffled_blocks = unpacks_blocks(plan) && children.iter().all(|child| is_source(child.as_ref()));
    if reads_shuffled_blocks || is_source(plan) {
        return output_rows(plan);
    }
    children.iter().map(|child| rows_read(child.as_ref())).sum()
}

fn output_rows(plan: &dyn ExecutionPlan) -> usize {
    plan.metrics().and_then(|metrics| metrics.output_rows()).unwrap_or(0)
}

pub fn reading(plan: &dyn ExecutionPlan) -> Reading {
    let arrived: usize = sources(plan).into_iter().map(output_rows).sum();
    let expected = estimate(plan, |statistics| statistics.num_rows.get_value());
    let fraction = if expected == 0 { 0.0 } else { (arrived as f32 / expected as f32).min(1.0) };
    Reading { rows: rows_read(plan) as u64, fraction }
}
