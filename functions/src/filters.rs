//! Keeps a filter's conjuncts from the rows that its other conjuncts drop, where they could fail on them.
//!
//! DataFusion merges stacked filters into one conjunction, and evaluates each conjunct on every row:
//!
//! ```text
//! before: s RLIKE '^[0-9]+$' AND CAST(s AS INT) > 0
//! after:  CASE WHEN s RLIKE '^[0-9]+$' THEN CAST(s AS INT) > 0 END
//! ```

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::expressions::case;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr, conjunction_opt, split_conjunction};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};

use crate::arithmetic::CHECKED;
use crate::kernel::KernelUdf;

/// It must come after every rule that moves or merges filters.
#[derive(Debug)]
pub struct GuardFilters;

impl PhysicalOptimizerRule for GuardFilters {
    fn name(&self) -> &str {
        "guard_filters"
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let guard = |node: Arc<dyn ExecutionPlan>| {
            let Some(filter) = node.downcast_ref::<FilterExec>() else { return Ok(Transformed::no(node)) };
            let Some(predicate) = guarded(filter.predicate())? else { return Ok(Transformed::no(node)) };
            Ok(Transformed::yes(Arc::new(FilterExecBuilder::from(filter).with_predicate(predicate).build()?) as _))
        };
        Ok(plan.transform_up(guard)?.data)
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// The conjuncts that cannot fail come first, then the others in their order.
fn guarded(predicate: &Arc<dyn PhysicalExpr>) -> Result<Option<Arc<dyn PhysicalExpr>>> {
    let (failing, safe): (Vec<_>, Vec<_>) = split_conjunction(predicate).into_iter().cloned().partition(may_fail);
    if failing.is_empty() {
        return Ok(None);
    }
    let then = |passed: Option<Arc<dyn PhysicalExpr>>, next| match passed {
        Some(passed) => case(None, vec![(passed, next)], None).map(Some),
        None => Ok(Some(next)),
    };
    failing.into_iter().try_fold(conjunction_opt(safe), then)
}

/// No join or scan depends on the filter's shape any more, so an overflow is guarded too.
fn may_fail(conjunct: &Arc<dyn PhysicalExpr>) -> bool {
    let fails = |node: &Arc<dyn PhysicalExpr>| {
        let kernel = node.downcast_ref::<ScalarFunctionExpr>().and_then(|call| KernelUdf::of(call.fun()));
        Ok(kernel.is_some_and(kernel_may_fail))
    };
    conjunct.exists(fails).unwrap_or(true)
}

fn kernel_may_fail(kernel: &KernelUdf) -> bool {
    kernel.is_raising() || kernel.is(&CHECKED)
}

/// Whether `expr` is made only of parts that need no guard, and gives the same value whenever it is run.
pub fn never_fails(expr: &Expr) -> bool {
    use Expr::*;
    let is_unsafe = |node: &Expr| {
        Ok(match node {
            ScalarFunction(call) => node.is_volatile_node() || KernelUdf::of(&call.func).is_none_or(kernel_may_fail),
            Column(_) | Literal(..) | BinaryExpr(_) | Like(_) | InList(_) | Between(_) | Case(_) | Cast(_) | Not(_) => {
                false
            }
            IsNull(_) | IsNotNull(_) | IsTrue(_) | IsFalse(_) | IsNotTrue(_) | IsNotFalse(_) => false,
            _ => true,
        })
    };
    matches!(expr.exists(is_unsafe), Ok(false))
}
