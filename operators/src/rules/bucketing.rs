//! Replaces grouped aggregates, partitioned windows and large joins with their bucketed forms.
//!
//! ```text
//! AggregateExec: Final              FinishExec: aggregate
//!   AggregateExec: Partial     =>     ScatterExec: aggregate
//!
//! BoundedWindowAggExec         =>   FinishExec: window
//!                                     ScatterExec: window
//!
//! HashJoinExec: Partitioned    =>   FinishExec: join
//!                                     ScatterExec: join
//!                                     ScatterExec: join
//! ```

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, Result, Statistics};
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::rank_limit::{RankBound, below_projection, rank_bounds, rank_limit};
use crate::Mode;
use crate::aggregate::Aggregation;
use crate::exec::{FinishExec, Gathering, ScatterExec};
use crate::join::Join;
use crate::operation::Operation;
use crate::window::Window;

/// One partition of fewer rows is finished where it is, with no exchange.
const LEAST_ROWS_TO_SHARE: usize = 100_000;

type Plan = Arc<dyn ExecutionPlan>;
type Replacement<'a> = (Arc<dyn Operation>, Vec<&'a Plan>);

#[derive(Debug)]
pub(super) struct Bucketing(pub Mode);

impl PhysicalOptimizerRule for Bucketing {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        self.rewrite(plan, &[], config.execution.target_partitions)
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
    fn rewrite(&self, plan: Plan, bounds: &[RankBound], partitions: usize) -> Result<Plan> {
        let found =
            self.operation(&plan, bounds)?.filter(|(operation, _)| operation.template().schema() == plan.schema());
        let Some((operation, inputs)) = found else {
            let bounds = match plan.downcast_ref::<FilterExec>() {
                Some(filter) => rank_bounds(filter.predicate()),
                None => below_projection(&plan, bounds),
            };
            return plan.map_children(|child| self.rewrite(child, &bounds, partitions).map(Transformed::yes)).data();
        };
        let statistics = Arc::new(statistics(&plan)?.as_ref().clone().to_inexact());
        let inputs = inputs.into_iter().map(|input| self.rewrite(Arc::clone(input), &[], partitions));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let partitions = if inputs.iter().all(is_small) { 1 } else { partitions };
        let routes = ScatterExec::routes(partitions)?;
        let scatters = inputs.into_iter().enumerate().map(|(position, input)| {
            Arc::new(ScatterExec::new(input, Arc::clone(&operation), position, Arc::clone(&routes))) as Plan
        });
        Ok(Arc::new(FinishExec::new(scatters.collect(), operation, Gathering::Shared(partitions), statistics)))
    }

    /// The operation that does the work of the plan's top, and its inputs.
    fn operation<'a>(&self, plan: &'a Plan, bounds: &[RankBound]) -> Result<Option<Replacement<'a>>> {
        fn over<'a>(operation: Option<impl Operation + 'static>, inputs: Vec<&'a Plan>) -> Option<Replacement<'a>> {
            operation.map(|operation| (Arc::new(operation) as _, inputs))
        }
        Ok(if let Some(exprs) = window_exprs(plan) {
            let input = plan.children()[0].schema();
            let limit = rank_limit(exprs, input.fields().len(), bounds);
            over(Window::new(exprs, input, limit)?, plan.children())
        } else if let Some(last) = plan.downcast_ref::<AggregateExec>()
            && let Some(partial) = last.input().downcast_ref::<AggregateExec>()
            && matches!(last.mode(), AggregateMode::Final | AggregateMode::FinalPartitioned)
            && *partial.mode() == AggregateMode::Partial
        {
            over(Aggregation::new(partial)?, partial.children())
        } else if let Some(join) = plan.downcast_ref::<HashJoinExec>().filter(|join| !self.broadcasts(join)) {
            over(Join::new(join)?, plan.children())
        } else {
            None
        })
    }

    /// Whether every partition of the right side gets the whole left side.
    fn broadcasts(&self, join: &HashJoinExec) -> bool {
        use JoinType::*;
        // Tasks cannot tell each other which left rows they matched.
        let is_possible =
            self.0 == Mode::Pipelined || matches!(join.join_type(), Inner | Right | RightSemi | RightAnti | RightMark);
        *join.partition_mode() == PartitionMode::CollectLeft && is_possible
    }
}

fn statistics(plan: &Plan) -> Result<Arc<Statistics>> {
    StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new())
}

fn is_small(plan: &Plan) -> bool {
    let has_few_rows = |all: Arc<Statistics>| all.num_rows.get_value().is_some_and(|&rows| rows < LEAST_ROWS_TO_SHARE);
    plan.output_partitioning().partition_count() == 1 && statistics(plan).is_ok_and(has_few_rows)
}

fn window_exprs(plan: &Plan) -> Option<&[Arc<dyn WindowExpr>]> {
    let bounded = plan.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr);
    bounded.or_else(|| plan.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr))
}
