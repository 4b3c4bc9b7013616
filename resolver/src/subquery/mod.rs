//! Turns subqueries into joins.
//!
//! A subquery's plan is closed but for its parameters, the values it uses of the outer query.
//! `decorrelate` moves them out of the plan and into the conditions of a join; `graft` makes that
//! join, with care for the aggregates that have a value even for no rows.

mod decorrelate;
mod graft;

use std::collections::HashSet;
use std::rc::Rc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, lit};
use headrace_functions::Typed;
use headrace_plan::{DataType, Result};

pub use graft::value_for_no_rows;

use crate::build::{self, Plan, Values, column};
use crate::expr::{Outer, Parameter, Pending};
use crate::node::Id;
use crate::resolver::Resolver;
use crate::rewrite::{any, has_window, replace, uses};

pub struct Subquery {
    plan: Plan,
    output: Output,
    parameters: Vec<Id>,
}

pub enum Output {
    /// An expression over the plan, which has exactly one row.
    Value(Expr),
    /// Whether a row meets these conditions.
    Exists(Vec<Expr>),
}

pub fn occurs_in(expr: &Expr) -> bool {
    any(expr, |node| Pending::subquery_in(node).is_some())
}

pub fn has_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::EmptyRelation(empty) => empty.produce_one_row,
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::Projection(projection) => has_one_row(&projection.input),
        _ => false,
    }
}

/// The parameters that the plan uses, of any outer query.
pub fn parameters_in(plan: &LogicalPlan) -> HashSet<Id> {
    let mut found = HashSet::new();
    // The visitor never fails.
    let _ = plan.apply(|node| {
        node.apply_expressions(|expr| {
            add_parameters(expr, &mut found);
            Ok(TreeNodeRecursion::Continue)
        })
    });
    found
}

fn add_parameters(expr: &Expr, found: &mut HashSet<Id>) {
    let _ = expr.apply(|node| {
        if let Expr::OuterReferenceColumn(_, parameter) = node {
            found.insert(parameter.name.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    });
}

/// An outer plan, and the values that its rows give to a subquery's parameters.
pub struct Correlation<'a> {
    resolver: &'a Resolver<'a>,
    outer: &'a Plan,
    /// Has all the arguments that `outer` has, and is read a second time if the subquery needs a list of them.
    source: &'a Plan,
    arguments: Values,
}

impl<'a> Correlation<'a> {
    pub fn new(resolver: &'a Resolver<'a>, outer: &'a Plan, parameters: Vec<Parameter>) -> Self {
        let arguments = parameters.into_iter().map(|parameter| (parameter.id, parameter.value)).collect();
        Self { resolver, outer, source: outer, arguments }
    }

    pub fn reaches(&self, plan: &LogicalPlan) -> bool {
        !self.arguments.is_empty() && {
            let used = parameters_in(plan);
            self.arguments.iter().any(|(id, _)| used.contains(id))
        }
    }

    fn is_in(&self, expr: &Expr) -> bool {
        let is_ours = |name: &Id| self.arguments.iter().any(|(id, _)| id == name);
        any(expr, |node| matches!(node, Expr::OuterReferenceColumn(_, parameter) if is_ours(&parameter.name)))
    }

    /// `expr`, as it reads where the outer plan's columns are at hand.
    fn bind(&self, expr: Expr) -> Result<Expr> {
        substitute(expr, &self.arguments)
    }

    /// The plan without parameters, and the conditions on which its rows belong to an outer row.
    pub fn join_input(&self, plan: &Plan, conditions: &[Expr]) -> Result<(Plan, Vec<Expr>)> {
        let used = parameters_in(plan);
        let arguments = self.arguments.iter().filter(|(id, _)| used.contains(id)).cloned().collect();
        let (plan, own) = Self { arguments, ..*self }.decorrelated(plan)?;
        let all = own.into_iter().chain(conditions.iter().cloned());
        Ok((plan, all.map(|condition| self.bind(condition)).collect::<Result<_>>()?))
    }
}

fn substitute(expr: Expr, values: &Values) -> Result<Expr> {
    replace(expr, |node| match node {
        Expr::OuterReferenceColumn(_, parameter) => {
            Ok(values.iter().find(|(id, _)| *id == parameter.name).map(|(_, value)| value.clone()))
        }
        _ => Ok(None),
    })
}

impl Resolver<'_> {
    /// Keeps a subquery until the expression that holds the result is placed in a plan.
    pub fn pending_subquery(&self, plan: Plan, output: Output, outer: &Outer, data_type: DataType) -> Typed {
        let mut used = parameters_in(&plan);
        if let Output::Exists(conditions) = &output {
            conditions.iter().for_each(|condition| add_parameters(condition, &mut used));
        }
        let captured = outer.parameters.borrow();
        let captured = captured.iter().filter(|parameter| used.contains(&parameter.id));
        let (parameters, arguments) = captured.map(|parameter| (parameter.id.clone(), parameter.value.clone())).unzip();
        let mut subqueries = self.shared.subqueries.borrow_mut();
        subqueries.push(Rc::new(Subquery { plan, output, parameters }));
        Pending::Subquery(subqueries.len() - 1).call(arguments, data_type, true)
    }

    /// `base` is `outer` without the subqueries before this one. Reading `outer` twice for each would double the plan.
    fn correlate<'c>(
        &'c self,
        [outer, base]: [&'c Plan; 2],
        index: usize,
        arguments: &[Expr],
    ) -> (Rc<Subquery>, Correlation<'c>) {
        let subquery = Rc::clone(&self.shared.subqueries.borrow()[index]);
        let is_added = |id: &Id| build::ids(base).all(|known| known != id);
        let source = if arguments.iter().any(|argument| uses(argument, is_added)) { outer } else { base };
        let arguments = subquery.parameters.iter().cloned().zip(arguments.iter().cloned()).collect();
        (subquery, Correlation { resolver: self, outer, source, arguments })
    }

    /// Adds the subquery's result to each row, as the column `id`.
    pub fn add_subquery(&self, [outer, base]: [&Plan; 2], index: usize, arguments: &[Expr], id: Id) -> Result<Plan> {
        self.shared.growth.check_plan(outer)?;
        let (subquery, correlation) = self.correlate([outer, base], index, arguments);
        let (plan, value) = match &subquery.output {
            Output::Value(value) => (subquery.plan.clone(), value.clone()),
            Output::Exists(conditions) if arguments.is_empty() => {
                let first = build::limit(build::filter(subquery.plan.clone(), conditions.clone())?, 0, Some(1));
                let rows = self.new_id("rows");
                (build::aggregate(first, [], vec![(rows.clone(), count(lit(1_i64)))])?, column(&rows).gt(lit(0_i64)))
            }
            Output::Exists(conditions) => {
                let (plan, conditions) = correlation.join_input(&subquery.plan, conditions)?;
                return build::mark_join(outer.clone(), plan, conditions, id);
            }
        };
        correlation.graft(&build::project(plan, vec![(id, value)])?)
    }

    /// The rows that meet `condition`, if it is just an `EXISTS` or an `IN`, or the negation of one.
    pub fn as_semi_join(&self, [outer, base]: [&Plan; 2], condition: &Expr) -> Result<Option<Plan>> {
        let (test, kind) = match condition {
            Expr::Not(test) => (&**test, JoinType::LeftAnti),
            test => (test, JoinType::LeftSemi),
        };
        let Some((index, arguments)) = Pending::subquery_in(test) else { return Ok(None) };
        let (subquery, correlation) = self.correlate([outer, base], index, arguments);
        let is_plain = |argument: &Expr| !occurs_in(argument) && !has_window(argument);
        match &subquery.output {
            Output::Exists(conditions) if !arguments.is_empty() && arguments.iter().all(is_plain) => {
                let (plan, conditions) = correlation.join_input(&subquery.plan, conditions)?;
                build::join(outer.clone(), plan, kind, conditions).map(Some)
            }
            _ => Ok(None),
        }
    }
}
