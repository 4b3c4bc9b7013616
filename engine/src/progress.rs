//! How much a plan has to read, and how much it has read.

use std::time::Duration;

use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::{ExecutionPlan, Statistics, StatisticsArgs, StatisticsContext};
use headrace_plan::job::Reading;

pub const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// The operators at which rows enter. A scan's child only lists the files that it reads.
fn sources(plan: &dyn ExecutionPlan) -> Vec<&dyn ExecutionPlan> {
    match plan.children().as_slice() {
        [] => vec![plan],
        [child] if child.is::<DataSourceExec>() => vec![plan],
        children => children.iter().copied().flat_map(|child| sources(child.as_ref())).collect(),
    }
}

fn estimate(plan: &dyn ExecutionPlan, pick: impl Fn(&Statistics) -> Option<&usize>) -> u64 {
    let statistics = |source| StatisticsContext::new().compute(source, &StatisticsArgs::new()).ok();
    sources(plan).into_iter().filter_map(statistics).filter_map(|all| pick(&all).map(|value| *value as u64)).sum()
}

/// The size in memory of the columns that `plan` reads, as far as it is known.
pub fn input_bytes(plan: &dyn ExecutionPlan) -> u64 {
    estimate(plan, |statistics| statistics.total_byte_size.get_value())
}

pub fn reading(plan: &dyn ExecutionPlan) -> Reading {
    let rows: usize = sources(plan).iter().filter_map(|source| source.metrics()?.output_rows()).sum();
    let expected = estimate(plan, |statistics| statistics.num_rows.get_value());
    let fraction = if expected == 0 { 0.0 } else { (rows as f32 / expected as f32).min(1.0) };
    Reading { rows: rows as u64, fraction }
}
