//! How large expressions and types are, for the limits that keep planning quick.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use headrace_plan::DataType;

use crate::kernel::KernelUdf;

/// A long literal counts as a node for each of these.
const BYTES_IN_A_NODE: usize = 256;

/// The nodes of an expression, with those of its lambdas.
pub fn expr_size(expr: &Expr) -> usize {
    let mut size = 0;
    // The visitor never fails.
    let _ = expr.apply(|node| {
        size += 1 + match node {
            Expr::Literal(value, _) => value.size() / BYTES_IN_A_NODE,
            Expr::ScalarFunction(call) => KernelUdf::of(&call.func)
                .map_or(0, |udf| udf.closures.iter().map(|closure| expr_size(&closure.body)).sum()),
            _ => 0,
        };
        Ok(TreeNodeRecursion::Continue)
    });
    size
}

/// The nodes of one operator's expressions, without its inputs'.
pub fn operator_size(plan: &LogicalPlan) -> usize {
    let mut size = 0;
    let _ = plan.apply_expressions(|expr| {
        size += expr_size(expr);
        Ok(TreeNodeRecursion::Continue)
    });
    size
}

/// A type and all those inside it.
pub fn type_size(data_type: &DataType) -> usize {
    1 + match data_type {
        DataType::Array(element) => type_size(element),
        DataType::Map(key, value) => type_size(key) + type_size(value),
        DataType::Struct(fields) => fields.iter().map(|field| type_size(&field.data_type)).sum(),
        _ => 0,
    }
}
