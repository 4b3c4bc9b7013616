//! Keeps `<=>` among a join's conditions, and out of its keys, while the other rules run.
//!
//! A DataFusion join has one flag that says whether NULL keys match. `EliminateCrossJoin` and
//! `ExtractEquijoinPredicate` move keys between joins without regard to it, so `=` comes to match
//! NULLs and `<=>` ceases to. This rule runs first, and again after each extraction but the last.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{NullEquality, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{LogicalPlan, Operator, binary_expr};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub(super) struct NullSafeKeys;

impl OptimizerRule for NullSafeKeys {
    fn name(&self) -> &str {
        "null_safe_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        match plan {
            LogicalPlan::Join(mut join) if join.null_equality == NullEquality::NullEqualsNull => {
                let keys = join.on.drain(..).map(|(left, right)| binary_expr(left, Operator::IsNotDistinctFrom, right));
                join.filter = conjunction(keys.chain(join.filter.take()));
                join.null_equality = NullEquality::NullEqualsNothing;
                Ok(Transformed::yes(LogicalPlan::Join(join)))
            }
            other => Ok(Transformed::no(other)),
        }
    }
}
