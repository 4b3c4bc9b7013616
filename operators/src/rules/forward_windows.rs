//! Keeps DataFusion from running a window function backwards to reuse a sort.
//!
//! `datafusion-proto` does not encode that a function was reversed, so on an executor `lead` would become `lag`.

use std::any::Any;
use std::sync::Arc;

use arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{LimitEffect, PartitionEvaluator};
use datafusion::physical_expr::window::{StandardWindowExpr, StandardWindowFunctionExpr, WindowExpr};
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

#[derive(Debug)]
pub(super) struct ForwardWindows;

impl PhysicalOptimizerRule for ForwardWindows {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|plan| {
            let forward: Arc<dyn ExecutionPlan> = if let Some(window) = plan.downcast_ref::<BoundedWindowAggExec>() {
                let (exprs, input) = (forward(window.window_expr()), Arc::clone(window.input()));
                let has_keys = !window.partition_keys().is_empty();
                Arc::new(BoundedWindowAggExec::try_new(exprs, input, window.input_order_mode.clone(), has_keys)?)
            } else if let Some(window) = plan.downcast_ref::<WindowAggExec>() {
                let has_keys = !window.partition_keys().is_empty();
                Arc::new(WindowAggExec::try_new(forward(window.window_expr()), Arc::clone(window.input()), has_keys)?)
            } else {
                return Ok(Transformed::no(plan));
            };
            Ok(Transformed::yes(forward))
        })
        .data()
    }

    fn name(&self) -> &str {
        "forward_windows"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn forward(exprs: &[Arc<dyn WindowExpr>]) -> Vec<Arc<dyn WindowExpr>> {
    let forward = |expr: &Arc<dyn WindowExpr>| match expr.as_any().downcast_ref::<StandardWindowExpr>() {
        Some(standard) => {
            let function = Arc::new(Irreversible(Arc::clone(standard.get_standard_func_expr())));
            let frame = Arc::clone(expr.get_window_frame());
            Arc::new(StandardWindowExpr::new(function, expr.partition_by(), expr.order_by(), frame))
        }
        None => Arc::clone(expr),
    };
    exprs.iter().map(forward).collect()
}

/// Has no `reverse_expr`. In all else, even to the encoder, it is the function within.
#[derive(Debug)]
struct Irreversible(Arc<dyn StandardWindowFunctionExpr>);

impl StandardWindowFunctionExpr for Irreversible {
    fn as_any(&self) -> &dyn Any {
        self.0.as_any()
    }

    fn field(&self) -> Result<FieldRef> {
        self.0.field()
    }

    fn expressions(&self) -> Vec<PhysicalExprRef> {
        self.0.expressions()
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn create_evaluator(&self) -> Result<Box<dyn PartitionEvaluator>> {
        self.0.create_evaluator()
    }

    fn get_result_ordering(&self, schema: &SchemaRef) -> Option<PhysicalSortExpr> {
        self.0.get_result_ordering(schema)
    }

    fn limit_effect(&self) -> LimitEffect {
        self.0.limit_effect()
    }
}
