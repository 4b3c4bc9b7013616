//! DuckDB's `ASOF JOIN`, which matches a row with the nearest one before or after it.
//!
//! A row of the right side is the nearest for the values from its own up to the next row's.

use std::collections::HashSet;

use datafusion::functions_window::expr_fn::lead;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprFunctionExt, Operator, WindowFrame, binary_expr};
use headrace_functions::errors::OrError;
use headrace_plan::relation::JoinKind;
use headrace_plan::{Error, Result};

use crate::build::Plan;
use crate::node::{Id, Node};
use crate::resolver::Resolver;
use crate::rewrite::{conjuncts, uses};

impl Resolver<'_> {
    /// The right side, with the column that the condition added to `conditions` needs.
    pub(super) fn as_of_input(&self, right: &Node, kind: JoinKind, conditions: &mut Vec<Expr>) -> Result<Plan> {
        let refusal = || {
            Error::unsupported("An ASOF JOIN takes equalities and exactly one inequality, each between its two sides.")
        };
        if matches!(kind, JoinKind::Right | JoinKind::Full) {
            return Err(Error::unsupported("An ASOF JOIN cannot be a RIGHT or a FULL join."));
        }
        let own: HashSet<&Id> = right.columns.iter().map(|column| &column.id).collect();
        let is_right = |side: &Expr| !uses(side, |id| !own.contains(id));
        let is_left = |side: &Expr| !uses(side, |id| own.contains(id));
        let (mut keys, mut inequalities) = (Vec::new(), Vec::new());
        for condition in conditions.iter().cloned().flat_map(conjuncts) {
            let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return Err(refusal()) };
            let (of_left, op, of_right) = match op.swap() {
                _ if is_left(&left) && is_right(&right) => (*left, op, *right),
                Some(swapped) if is_right(&left) && is_left(&right) => (*right, swapped, *left),
                _ => return Err(refusal()),
            };
            match op {
                Operator::Eq | Operator::IsNotDistinctFrom => keys.push(of_right),
                Operator::Gt | Operator::GtEq | Operator::Lt | Operator::LtEq => {
                    inequalities.push((of_left, op, of_right))
                }
                _ => return Err(refusal()),
            }
        }
        let [(of_left, op, of_right)] = <[_; 1]>::try_from(inequalities).map_err(|_| refusal())?;
        let order = of_right.clone().sort(matches!(op, Operator::Gt | Operator::GtEq), false);
        let mut next = lead(of_right, Some(1), None)
            .partition_by(keys)
            .order_by(vec![order])
            .window_frame(WindowFrame::new(Some(true)))
            .build()
            .or_error()?;
        let plan = self.lift(right.plan.clone(), [&mut next])?;
        conditions.push(binary_expr(of_left, op, next).is_not_true());
        Ok(plan)
    }
}
