//! Searching and rewriting resolved expressions.

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use headrace_functions::errors::{OrError, to_datafusion};
use headrace_plan::Result;
use headrace_udf::Callee;

use crate::expr::Pending;
use crate::node::Id;

pub fn any(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|node| Ok(test(node))).unwrap_or(false)
}

pub fn has_aggregate(expr: &Expr) -> bool {
    any(expr, |node| matches!(node, Expr::AggregateFunction(_)))
}

pub fn has_window(expr: &Expr) -> bool {
    any(expr, |node| matches!(node, Expr::WindowFunction(_)))
}

pub fn is_random(expr: &Expr) -> bool {
    any(expr, is_draw)
}

pub fn is_draw(node: &Expr) -> bool {
    node.is_volatile_node() && Pending::of(node).is_none() && !Callee::is_deterministic_call(node)
}

pub fn uses(expr: &Expr, is_wanted: impl Fn(&Id) -> bool) -> bool {
    any(expr, |node| matches!(node, Expr::Column(column) if is_wanted(&column.name)))
}

/// Replaces the outermost nodes for which `replacement` has something.
pub fn replace(expr: Expr, mut replacement: impl FnMut(&Expr) -> Result<Option<Expr>>) -> Result<Expr> {
    let visit = |node| match replacement(&node).map_err(to_datafusion)? {
        Some(new) => Ok(Transformed::new(new, true, TreeNodeRecursion::Jump)),
        None => Ok(Transformed::no(node)),
    };
    Ok(expr.transform_down(visit).or_error()?.data)
}

/// Passes every node through `change`, children first.
pub fn bottom_up(expr: Expr, mut change: impl FnMut(Expr) -> Result<Expr>) -> Result<Expr> {
    Ok(expr.transform_up(|node| change(node).map(Transformed::yes).map_err(to_datafusion)).or_error()?.data)
}

/// Replaces columns by their definitions, which may use each other.
pub fn inline(expr: Expr, definitions: &HashMap<Id, Expr>) -> Result<Expr> {
    replace(expr, |node| match node {
        Expr::Column(column) => definitions.get(&column.name).map(|body| inline(body.clone(), definitions)).transpose(),
        _ => Ok(None),
    })
}

/// The parts of a condition that must all hold, with `NOT` moved through `OR` to find more.
pub fn conjuncts(condition: Expr) -> Vec<Expr> {
    let (mut found, mut rest) = (Vec::new(), vec![condition]);
    while let Some(expr) = rest.pop() {
        match expr {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => rest.extend([*right, *left]),
            Expr::Not(negated) => match *negated {
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                    rest.extend([Expr::Not(right), Expr::Not(left)]);
                }
                Expr::Not(plain) => rest.push(*plain),
                other => found.push(Expr::Not(Box::new(other))),
            },
            other => found.push(other),
        }
    }
    found
}
