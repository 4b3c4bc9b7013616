//! Replaces DataFusion's series of integers, which has one partition and no size, with a `RangeExec`.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::functions_table::generate_series::GenericSeriesState;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use crate::exec::RangeExec;

const LEAST_ROWS_EACH: u64 = 2_000_000;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(super) struct Ranges;

impl PhysicalOptimizerRule for Ranges {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        rewrite(plan, config.execution.target_partitions as u64, false)
    }

    fn name(&self) -> &str {
        "ranges"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Under a `LIMIT`, a range stays whole, so that the rows are its first ones.
fn rewrite(plan: Plan, most_partitions: u64, is_limited: bool) -> Result<Plan> {
    let schema = plan.schema();
    let (Some((start, step, rows)), [field]) = (series(&plan), &schema.fields()[..]) else {
        let is_limited =
            !plan.is::<AggregateExec>() && !plan.is::<SortExec>() && (is_limited || plan.fetch().is_some());
        return plan.map_children(|child| rewrite(child, most_partitions, is_limited).map(Transformed::yes)).data();
    };
    let partitions = if is_limited { 1 } else { (rows / LEAST_ROWS_EACH).clamp(1, most_partitions.max(1)) };
    Ok(Arc::new(RangeExec::in_shares(field, start, step, rows, partitions)?))
}

/// The start, the step and the count.
fn series(plan: &Plan) -> Option<(i64, i64, u64)> {
    let [generator] = plan.downcast_ref::<LazyMemoryExec>()?.generators().as_slice() else { return None };
    let generator = generator.read();
    let series = generator.as_any().downcast_ref::<GenericSeriesState<i64>>()?;
    let (start, step) = (*series.start(), *series.step());
    let distance = (i128::from(*series.end()) - i128::from(start)) * i128::from(step.signum());
    let rows =
        ((distance + i128::from(series.include_end())).max(0) as u128).div_ceil(step.unsigned_abs().max(1).into());
    Some((start, step, u64::try_from(rows).ok()?))
}
