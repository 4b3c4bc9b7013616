//! Moves Python calls out of an optimised plan's expressions, into nodes of their own.
//!
//! ```text
//! Filter: a > 0 AND f(a) > g(b)         Filter: python#0 > python#1
//!                                 =>      Python: functions=[f, g]
//!                                           Filter: a > 0
//! ```
//!
//! As in Spark, a call sees every row that reaches its node, even in a branch of a `CASE`.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, Join, JoinType, LogicalPlan, Projection, Window};
use headrace_functions::errors::to_datafusion;
use headrace_plan::Error;

use crate::{Arrangement, Callee, PythonNode};

pub fn calls(plan: &LogicalPlan) -> Result<Cow<'_, LogicalPlan>> {
    if !plan.exists(uses_python)? {
        return Ok(Cow::Borrowed(plan));
    }
    let mut extractor = Extractor::default();
    let visit = |node: LogicalPlan| {
        if !uses_python(&node)? {
            return Ok(Transformed::no(node));
        }
        let columns = node.schema().columns();
        let node = extractor.node(node)?;
        Ok(Transformed::yes(match node.schema().columns() == columns {
            true => node,
            false => {
                let columns = columns.into_iter().map(Expr::Column).collect();
                LogicalPlan::Projection(Projection::try_new(columns, Arc::new(node))?)
            }
        }))
    };
    plan.clone().transform_up(visit).data().map(Cow::Owned)
}

fn uses_python(node: &LogicalPlan) -> Result<bool> {
    let mut found = false;
    node.apply_expressions(|expr| {
        found |= has_call(expr) || window_call(expr).is_some();
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

fn has_call(expr: &Expr) -> bool {
    expr.exists(|node| Ok(Callee::of(node).is_some())).unwrap_or(false)
}

fn window_call(expr: &Expr) -> Option<(&Callee, &WindowFunction)> {
    match expr {
        Expr::Alias(alias) => window_call(&alias.expr),
        Expr::WindowFunction(call) => Some((Callee::of_window(&call.fun)?, call)),
        _ => None,
    }
}

fn filtered(input: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(conditions) {
        Some(condition) => Filter::try_new(condition, Arc::new(input)).map(LogicalPlan::Filter),
        None => Ok(input),
    }
}

#[derive(Default)]
struct Extractor {
    names: usize,
    /// The column that holds each call of the node in hand.
    results: HashMap<Expr, Column>,
}

impl Extractor {
    /// The result has the node's columns, and perhaps more.
    fn node(&mut self, node: LogicalPlan) -> Result<LogicalPlan> {
        self.results.clear();
        match node {
            LogicalPlan::Filter(Filter { predicate, input, .. }) => self.filter(Arc::unwrap_or_clone(input), predicate),
            LogicalPlan::Join(join) => self.join(join),
            other => match self.lifted(other)? {
                LogicalPlan::Window(window) => windows(window),
                other => Ok(other),
            },
        }
    }

    /// Each condition sees only the rows that passed those before it, and those without Python go first.
    fn filter(&mut self, input: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
        let (python, plain): (Vec<_>, Vec<_>) = split_conjunction_owned(condition).into_iter().partition(has_call);
        python.into_iter().try_fold(filtered(input, plain)?, |input, condition| {
            let input = self.compute(input, std::slice::from_ref(&condition))?;
            filtered(input, vec![self.replaced(condition)?])
        })
    }

    /// An inner join's conditions wait until its keys have matched, so that Python sees no row that has no partner.
    fn join(&mut self, mut join: Join) -> Result<LogicalPlan> {
        let conditions = join.filter.take().map(split_conjunction_owned).unwrap_or_default();
        let (later, own): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|condition| join.join_type == JoinType::Inner && has_call(condition));
        join.filter = conjunction(own);
        let joined = self.lifted(LogicalPlan::Join(join))?;
        if uses_python(&joined)? {
            let message = "Only an inner join's condition can call a Python function on columns of both sides.";
            return Err(to_datafusion(Error::analysis("UNSUPPORTED_FEATURE.PYTHON_UDF_IN_ON_CLAUSE", message)));
        }
        match conjunction(later) {
            Some(condition) => self.filter(joined, condition),
            None => Ok(joined),
        }
    }

    /// Makes each call beneath the node, on the input that has its columns.
    fn lifted(&mut self, node: LogicalPlan) -> Result<LogicalPlan> {
        let (exprs, names) = (node.expressions(), NamePreserver::new(&node));
        let node = node.map_children(|input| self.compute(input, &exprs).map(Transformed::yes)).data()?;
        let replace = |expr: Expr| Ok(Transformed::yes(names.save(&expr).restore(self.replaced(expr)?)));
        node.map_expressions(replace).data()?.recompute_schema()
    }

    /// Adds a column for each call in `exprs` whose columns `input` has. Independent calls share a worker.
    fn compute(&mut self, mut input: LogicalPlan, exprs: &[Expr]) -> Result<LogicalPlan> {
        loop {
            let mut calls: Vec<(Callee, Vec<Expr>, String)> = Vec::new();
            let mut results = HashMap::new();
            let mut visit = |node: &Expr| {
                let Some((callee, args)) = Callee::of(node) else { return Ok(TreeNodeRecursion::Continue) };
                if self.results.contains_key(node) || results.contains_key(node) {
                    return Ok(TreeNodeRecursion::Jump);
                }
                let args: Vec<Expr> = args.iter().map(|arg| self.replaced(arg.clone())).collect::<Result<_>>()?;
                let is_at_hand =
                    |arg: &Expr| !has_call(arg) && arg.column_refs().iter().all(|used| input.schema().has_column(used));
                if args.iter().all(is_at_hand) && calls.first().is_none_or(|(first, ..)| can_share(first, callee)) {
                    let name = format!("python[{}]", self.names);
                    self.names += 1;
                    results.insert(node.clone(), Column::new_unqualified(&name));
                    calls.push((callee.clone(), args, name));
                }
                Ok(TreeNodeRecursion::Continue)
            };
            exprs.iter().try_for_each(|expr| expr.apply(&mut visit).map(drop))?;
            if calls.is_empty() {
                return Ok(input);
            }
            self.results.extend(results);
            input = PythonNode::plan(Arc::new(input), calls, None)?;
        }
    }

    fn replaced(&self, expr: Expr) -> Result<Expr> {
        let replace = |node: Expr| match Callee::of(&node).and_then(|_| self.results.get(&node)) {
            Some(column) => Ok(Transformed::yes(Expr::Column(column.clone()))),
            None => Ok(Transformed::no(node)),
        };
        expr.transform_down(replace).data()
    }
}

/// A function that iterates takes its batches at its own pace.
fn can_share(first: &Callee, other: &Callee) -> bool {
    !first.function.iterates
        && !other.function.iterates
        && first.conversion == other.conversion
        && first.environment == other.environment
}

fn windows(Window { input, window_expr, .. }: Window) -> Result<LogicalPlan> {
    let (python, plain): (Vec<_>, Vec<_>) = window_expr.into_iter().partition(|expr| window_call(expr).is_some());
    let mut plan = match plain.is_empty() {
        true => Arc::unwrap_or_clone(input),
        false => LogicalPlan::Window(Window::try_new(plain, input)?),
    };
    for (expr, (callee, WindowFunction { params, .. })) in python.iter().filter_map(|e| Some((e, window_call(e)?))) {
        let order = params.order_by.iter().map(|key| (key.expr.clone(), key.asc, key.nulls_first)).collect();
        let call = (callee.clone(), params.args.clone(), expr.schema_name().to_string());
        plan = PythonNode::plan(
            Arc::new(plan),
            vec![call],
            Some(Arrangement { keys: params.partition_by.clone(), order }),
        )?;
    }
    Ok(plan)
}
