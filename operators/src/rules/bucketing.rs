//! Replaces grouped aggregates, partitioned windows and hash joins with ours.
//!
//! ```text
//! AggregateExec: Final              FinishExec: aggregate
//!   AggregateExec: Partial     =>     ScatterExec: aggregate
//!
//! BoundedWindowAggExec         =>   FinishExec: window
//!                                     ScatterExec: window
//!
//! HashJoinExec                 =>   FinishExec: join     (or BroadcastJoinExec)
//!                                     ScatterExec: join
//!                                     ScatterExec: join
//! ```

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, Statistics};
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::estimate::Estimate;
use super::joins::{is_broadcast, narrowed_join};
use super::rank_limit::{RankBound, below_projection, rank_bounds, rank_limit};
use crate::Mode;
use crate::aggregate::Aggregation;
use crate::exec::{BroadcastJoinExec, FinishExec};
use crate::join::Join;
use crate::operation::Operation;
use crate::window::Window;

/// One partition of fewer rows is finished where it is, with no exchange.
const LEAST_ROWS_TO_SHARE: f64 = 100_000.0;
/// A larger input gets more partitions than a cluster has cores, which bounds what one lost task costs, and lets
/// each task reuse the memory of the one before.
pub const BYTES_PER_TASK: u64 = 512 << 20;

type Plan = Arc<dyn ExecutionPlan>;
type Replacement<'a> = (Arc<dyn Operation>, Vec<&'a Plan>);

#[derive(Debug)]
pub(super) struct Bucketing(pub Mode);

impl PhysicalOptimizerRule for Bucketing {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        self.rewrite(plan, &[], config)
    }

    fn name(&self) -> &str {
        "bucketing"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

impl Bucketing {
    /// `bounds` are what the filters above demand of the plan's columns.
    fn rewrite(&self, plan: Plan, bounds: &[RankBound], config: &ConfigOptions) -> Result<Plan> {
        let statistics = || Estimate::of(&plan).statistics();
        let rewrite_all = |inputs: Vec<&Plan>| -> Result<Vec<Plan>> {
            inputs.into_iter().map(|input| self.rewrite(Arc::clone(input), &[], config)).collect()
        };
        if let Some(narrowed) = narrowed_join(&plan)? {
            return self.rewrite(narrowed, &[], config);
        }
        if let Some(join) = plan.downcast_ref::<HashJoinExec>().filter(|join| is_broadcast(join))
            && let Some(join) = Join::new(join)?
        {
            return Ok(Arc::new(BroadcastJoinExec::new(rewrite_all(plan.children())?, Arc::new(join), statistics())));
        }
        let found =
            self.operation(&plan, bounds)?.filter(|(operation, _)| operation.template().schema() == plan.schema());
        let Some((operation, inputs)) = found else {
            let bounds = match plan.downcast_ref::<FilterExec>() {
                Some(filter) => rank_bounds(filter.predicate()),
                None => below_projection(&plan, bounds),
            };
            return plan.map_children(|child| self.rewrite(child, &bounds, config).map(Transformed::yes)).data();
        };
        let inputs = rewrite_all(inputs)?;
        let partitions = self.partitions(&inputs, config.execution.target_partitions);
        FinishExec::over(inputs, operation, partitions, statistics())
    }

    /// On a cluster, a multiple of `target` if the inputs are large and were themselves cut into more.
    pub fn partitions(&self, inputs: &[Plan], target: usize) -> usize {
        let widest = inputs.iter().map(|input| input.output_partitioning().partition_count()).max().unwrap_or(1);
        let estimates = || inputs.iter().map(Estimate::of);
        if widest == 1 && estimates().all(|input| input.rows < LEAST_ROWS_TO_SHARE) {
            return 1;
        }
        if self.0 == Mode::Pipelined || widest <= target {
            return target;
        }
        let bytes: f64 = estimates().map(|input| input.rows * input.width()).sum();
        target * ((bytes / BYTES_PER_TASK as f64 / target as f64).ceil() as usize).clamp(1, widest.div_ceil(target))
    }

    /// The operation that does the work of the plan's top, and its inputs.
    fn operation<'a>(&self, plan: &'a Plan, bounds: &[RankBound]) -> Result<Option<Replacement<'a>>> {
        fn over<'a>(operation: Option<impl Operation + 'static>, inputs: Vec<&'a Plan>) -> Option<Replacement<'a>> {
            operation.map(|operation| (Arc::new(operation) as _, inputs))
        }
        Ok(if let Some(exprs) = window_exprs(plan).filter(|exprs| !exprs[0].partition_by().is_empty()) {
            let input = plan.children()[0].schema();
            let limit = rank_limit(exprs, input.fields().len(), bounds);
            over(Window::new(exprs, input, limit)?, plan.children())
        } else if let Some(last) = plan.downcast_ref::<AggregateExec>()
            && let Some(partial) = last.input().downcast_ref::<AggregateExec>()
            && matches!(last.mode(), AggregateMode::Final | AggregateMode::FinalPartitioned)
            && *partial.mode() == AggregateMode::Partial
        {
            over(Aggregation::new(partial)?, partial.children())
        } else if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            over(Join::new(join)?, plan.children())
        } else {
            None
        })
    }
}

pub(super) fn statistics(plan: &Plan) -> Result<Arc<Statistics>> {
    StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new())
}

pub(super) fn window_exprs(plan: &Plan) -> Option<&[Arc<dyn WindowExpr>]> {
    let bounded = plan.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr);
    bounded.or_else(|| plan.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr))
}
