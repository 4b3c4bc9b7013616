//! Removes the parameters from a subquery's plan.
//!
//! Conditions that use parameters are pulled up the plan, to end in the join with the outer query.
//! An equality can pass a grouping, a window or a limit by becoming one of its keys. Where that is
//! not enough, the plan is joined to the *domain*, the distinct arguments that the outer rows give.
//! From there on a parameter is just a column, and the outer rows join on it.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::functions::expr_fn::coalesce;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, FetchType, Join, JoinType, Limit, LogicalPlan, Operator, Projection, SkipType,
    SortExpr, binary_expr, lit,
};
use headrace_functions::errors::OrError;
use headrace_plan::{Error, Result};

use super::{Correlation, substitute};
use crate::build::{self, Plan, Values, column, ids, named, not_distinct, unchanged};
use crate::node::Id;
use crate::rewrite::{conjuncts, is_random, replace, uses};

/// A plan without parameters, and how its rows belong to the outer rows.
struct Pulled {
    plan: Plan,
    link: Link,
}

enum Link {
    /// Over the plan's columns and the parameters.
    Conditions(Vec<Expr>),
    /// The column that holds each parameter.
    Domain(Vec<Id>),
}

impl Pulled {
    fn map(self, change: impl FnOnce(Plan) -> Result<Plan>) -> Result<Self> {
        Ok(Self { plan: change(self.plan)?, link: self.link })
    }
}

impl Correlation<'_> {
    pub(super) fn decorrelated(&self, plan: &Plan) -> Result<(Plan, Vec<Expr>)> {
        Ok(self.finish(self.pull(plan)?))
    }

    /// The aggregate, with a row for each group that has any input rows.
    pub(super) fn grouped(&self, plan: &Plan, aggregate: &Aggregate) -> Result<(Plan, Vec<Expr>)> {
        Ok(self.finish(self.pull_aggregate(plan, aggregate)?))
    }

    fn finish(&self, Pulled { plan, link }: Pulled) -> (Plan, Vec<Expr>) {
        let is_same = |((_, argument), id): (&(Id, Expr), &Id)| not_distinct(argument.clone(), column(id));
        match link {
            Link::Conditions(conditions) => (plan, conditions),
            Link::Domain(domain) => (plan, self.arguments.iter().zip(&domain).map(is_same).collect()),
        }
    }

    fn pull(&self, plan: &Plan) -> Result<Pulled> {
        if !self.reaches(plan) {
            return Ok(Pulled { plan: plan.clone(), link: Link::Conditions(Vec::new()) });
        }
        match &**plan {
            LogicalPlan::Filter(filter) => self.filtered(self.pull(&filter.input)?, filter.predicate.clone()),
            LogicalPlan::Projection(projection) => self.projected(self.pull(&projection.input)?, plan, projection),
            LogicalPlan::Join(join) => self.pull_join(join),
            LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
                let (outer, domain) = self.domain()?;
                let arguments = self.domain_values(&domain);
                let plan =
                    Correlation { resolver: self.resolver, outer: &outer, source: &outer, arguments }.graft(plan)?;
                Ok(Pulled { plan, link: Link::Domain(domain) })
            }
            LogicalPlan::Aggregate(aggregate) => self.pull_aggregate(plan, aggregate),
            LogicalPlan::Window(window) => {
                let mut calls = named(plan, &window.window_expr);
                let (pulled, keys) = self.keyed(self.able_to_compute(self.pull(&window.input)?, &mut calls)?)?;
                for (_, call) in &mut calls {
                    if let Expr::WindowFunction(call) = call {
                        call.params.partition_by.extend(keys.iter().map(|key| column(key)));
                    }
                }
                pulled.map(|input| build::window(input, calls))
            }
            LogicalPlan::Limit(limit) => self.pull_limit(limit, &limit.input),
            LogicalPlan::Sort(sort) => self.pull(&sort.input),
            LogicalPlan::Unnest(unnest) => self
                .pull(&unnest.input)?
                .map(|input| build::unnest(input, unnest.exec_columns.clone(), unnest.options.clone())),
            LogicalPlan::Union(union) => {
                let domain = self.new_domain_ids();
                let branch = |input: &Plan| {
                    let (branch, own) = self.with_domain(self.pull(input)?)?;
                    let mut values = unchanged(ids(input));
                    values.extend(domain.iter().cloned().zip(own.iter().map(|id| column(id))));
                    build::project(branch, values)
                };
                let plan = build::union(union.inputs.iter().map(branch).collect::<Result<_>>()?)?;
                Ok(Pulled { plan, link: Link::Domain(domain) })
            }
            other => Err(Error::internal(format!("A subquery uses the outer query in `{}`.", other.display()))),
        }
    }

    fn filtered(&self, Pulled { plan, link }: Pulled, condition: Expr) -> Result<Pulled> {
        match link {
            Link::Conditions(mut conditions) => {
                let (pulled, kept): (Vec<_>, Vec<_>) =
                    conjuncts(condition).into_iter().partition(|part| self.is_in(part));
                conditions.extend(pulled);
                Ok(Pulled { plan: build::filter(plan, kept)?, link: Link::Conditions(conditions) })
            }
            Link::Domain(domain) => {
                let plan = build::filter(plan, [substitute(condition, &self.domain_values(&domain))?])?;
                Ok(Pulled { plan, link: Link::Domain(domain) })
            }
        }
    }

    /// Columns that the link needs pass the projection too. They take new ids, since what a projection
    /// hides need not be unique.
    fn projected(&self, input: Pulled, original: &Plan, projection: &Projection) -> Result<Pulled> {
        let mut values = named(original, &projection.expr);
        let Pulled { plan, link } = self.able_to_compute(input, &mut values)?;
        let mut pass = |id: &Id| {
            let new = self.resolver.new_id(id);
            values.push((new.clone(), column(id)));
            new
        };
        let link = match link {
            Link::Domain(domain) => Link::Domain(domain.iter().map(pass).collect()),
            Link::Conditions(conditions) => {
                let mut passed = |node: &Expr| Ok(node.try_as_col().map(|used| column(&pass(&used.name))));
                Link::Conditions(
                    conditions.into_iter().map(|condition| replace(condition, &mut passed)).collect::<Result<_>>()?,
                )
            }
        };
        Ok(Pulled { plan: build::project(plan, values)?, link })
    }

    fn pull_aggregate(&self, plan: &Plan, aggregate: &Aggregate) -> Result<Pulled> {
        let mut calls = named(plan, &aggregate.aggr_expr);
        let (pulled, extra_keys) = self.keyed(self.able_to_compute(self.pull(&aggregate.input)?, &mut calls)?)?;
        let mut keys: Vec<Id> = ids(plan).take(aggregate.group_expr.len()).cloned().collect();
        for key in extra_keys {
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        pulled.map(|input| build::aggregate(input, &keys, calls))
    }

    /// Numbers the rows of each outer row, in the order of the sort beneath any projections.
    fn pull_limit(&self, limit: &Limit, input: &Plan) -> Result<Pulled> {
        let (input, order) = match &**input {
            LogicalPlan::Projection(projection) => {
                return self.projected(self.pull_limit(limit, &projection.input)?, input, projection);
            }
            LogicalPlan::Sort(sort) => (&sort.input, sort.expr.as_slice()),
            _ => (input, [].as_slice()),
        };
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type().or_error()?, limit.get_fetch_type().or_error()?)
        else {
            return Err(Error::internal("A limit is not constant."));
        };
        let mut sort_keys: Values = order.iter().map(|key| (Id::new(), key.expr.clone())).collect();
        let (pulled, keys) = self.keyed(self.able_to_compute(self.pull(input)?, &mut sort_keys)?)?;
        let order: Vec<SortExpr> = order.iter().zip(sort_keys).map(|(key, (_, expr))| key.with_expr(expr)).collect();
        let mut number = build::row_number(keys.iter().map(|key| column(key)).collect(), order);
        pulled.map(|plan| {
            let plan = self.resolver.lift(plan, [&mut number])?;
            let after_skipped = (skip > 0).then(|| number.clone().gt(lit(skip as u64)));
            build::filter(
                plan,
                after_skipped.into_iter().chain(fetch.map(|fetch| number.lt_eq(lit((skip + fetch) as u64)))),
            )
        })
    }

    fn pull_join(&self, join: &Join) -> Result<Pulled> {
        let (left, right, kind) = (self.pull(&join.left)?, self.pull(&join.right)?, join.join_type);
        let mut conditions = join.filter.clone().map(conjuncts).unwrap_or_default();
        let keeps_right = matches!(kind, JoinType::Right | JoinType::Full);
        let right_is_plain = !keeps_right && matches!(&right.link, Link::Conditions(none) if none.is_empty());
        if let (Link::Conditions(of_left), Link::Conditions(of_right)) = (&left.link, &right.link)
            && (kind == JoinType::Inner
                || (right_is_plain && !conditions.iter().any(|condition| self.is_in(condition))))
        {
            let (pulled, kept): (Vec<_>, Vec<_>) = conditions.into_iter().partition(|condition| self.is_in(condition));
            let link = Link::Conditions([of_left.as_slice(), of_right, &pulled].concat());
            return Ok(Pulled { plan: build::join(left.plan, right.plan, kind, kept)?, link });
        }
        let (left, left_domain) = self.with_domain(left)?;
        let values = self.domain_values(&left_domain);
        conditions = conditions.into_iter().map(|condition| substitute(condition, &values)).collect::<Result<_>>()?;
        if right_is_plain {
            return Ok(Pulled {
                plan: build::join(left, right.plan, kind, conditions)?,
                link: Link::Domain(left_domain),
            });
        }
        let (right, right_domain) = self.with_domain(right)?;
        let pairs = || left_domain.iter().zip(&right_domain).map(|(left, right)| (column(left), column(right)));
        conditions.extend(pairs().map(|(left, right)| not_distinct(left, right)));
        let plan = build::join(left, right, kind, conditions)?;
        if !keeps_right {
            return Ok(Pulled { plan, link: Link::Domain(left_domain) });
        }
        let domain = self.new_domain_ids();
        let either = domain.iter().cloned().zip(pairs().map(|(left, right)| coalesce(vec![left, right]))).collect();
        Ok(Pulled { plan: build::extend(plan, either)?, link: Link::Domain(domain) })
    }

    /// Joins the domain if any of `values` uses a parameter, and has them use its columns.
    fn able_to_compute(&self, pulled: Pulled, values: &mut Values) -> Result<Pulled> {
        if !values.iter().any(|(_, expr)| self.is_in(expr)) {
            return Ok(pulled);
        }
        let (plan, domain) = self.with_domain(pulled)?;
        let columns = self.domain_values(&domain);
        for (_, expr) in values {
            *expr = substitute(std::mem::take(expr), &columns)?;
        }
        Ok(Pulled { plan, link: Link::Domain(domain) })
    }

    /// Columns such that the rows of one outer row are exactly one group of them.
    fn keyed(&self, pulled: Pulled) -> Result<(Pulled, Vec<Id>)> {
        if let Link::Conditions(conditions) = &pulled.link {
            let (mut keys, mut values) = (Vec::new(), Values::new());
            let on_key = |condition: &Expr| {
                if !uses(condition, |_| true) {
                    return Some(condition.clone());
                }
                let (inner, op, outer) = self.equality(condition)?;
                keys.push(self.resolver.as_column(inner.clone(), &mut values));
                keys.last().map(|key| binary_expr(outer.clone(), op, column(key)))
            };
            if let Some(conditions) = conditions.iter().map(on_key).collect() {
                return Ok((
                    Pulled { plan: build::extend(pulled.plan, values)?, link: Link::Conditions(conditions) },
                    keys,
                ));
            }
        }
        let (plan, domain) = self.with_domain(pulled)?;
        Ok((Pulled { plan, link: Link::Domain(domain.clone()) }, domain))
    }

    /// The sides of an equality between the subquery's columns and its parameters, in that order.
    fn equality<'e>(&self, condition: &'e Expr) -> Option<(&'e Expr, Operator, &'e Expr)> {
        let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::IsNotDistinctFrom), right }) =
            condition
        else {
            return None;
        };
        let sides = [(&**left, *op, &**right), (&**right, *op, &**left)];
        sides.into_iter().find(|(inner, _, outer)| !self.is_in(inner) && !uses(outer, |_| true))
    }

    fn with_domain(&self, Pulled { plan, link }: Pulled) -> Result<(Plan, Vec<Id>)> {
        let conditions = match link {
            Link::Domain(domain) => return Ok((plan, domain)),
            Link::Conditions(conditions) => conditions,
        };
        let (rows, domain) = self.domain()?;
        let values = self.domain_values(&domain);
        let conditions =
            conditions.into_iter().map(|condition| substitute(condition, &values)).collect::<Result<_>>()?;
        Ok((build::join(rows, plan, JoinType::Inner, conditions)?, domain))
    }

    fn domain(&self) -> Result<(Plan, Vec<Id>)> {
        // The outer plan runs a second time, and must give the same arguments.
        let has_random = |node: &LogicalPlan| Ok(node.expressions().iter().any(is_random));
        if self.resolver.shared.random_values.get() > 0 && self.source.exists(has_random).or_error()? {
            return Err(Error::unsupported(
                "Over rows with random values, a subquery must be tied to the outer query by equalities alone. \
                 Write those rows to a table first.",
            ));
        }
        let domain = self.new_domain_ids();
        let values = domain.iter().cloned().zip(self.arguments.iter().map(|(_, argument)| argument.clone())).collect();
        Ok((build::aggregate(build::project(Arc::clone(self.source), values)?, &domain, Vec::new())?, domain))
    }

    fn new_domain_ids(&self) -> Vec<Id> {
        self.arguments.iter().map(|(id, _)| self.resolver.new_id(id)).collect()
    }

    fn domain_values(&self, domain: &[Id]) -> Values {
        self.arguments.iter().zip(domain).map(|((parameter, _), id)| (parameter.clone(), column(id))).collect()
    }
}
