//! DataFusion's `EliminateOuterJoin`, kept from looking through volatile projections.
//!
//! That rule puts the definitions of all the projections beneath a filter into it, which takes exponential
//! time where many of them rewrite one column. The resolver ends such a run with a volatile projection.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub(super) struct OuterJoins;

impl OptimizerRule for OuterJoins {
    fn name(&self) -> &str {
        "outer_joins"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        match &plan {
            LogicalPlan::Filter(filter) if leads_to_outer_join(&filter.input) => {
                EliminateOuterJoin::new().rewrite(plan, config)
            }
            _ => Ok(Transformed::no(plan)),
        }
    }
}

fn leads_to_outer_join(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Join(join) => join.join_type.is_outer(),
        LogicalPlan::Projection(projection) => {
            !projection.expr.iter().any(Expr::is_volatile) && leads_to_outer_join(&projection.input)
        }
        _ => false,
    }
}
