//! Places expressions in a plan, after the plan nodes that their windows and subqueries need.

use std::collections::{HashMap, HashSet};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, SortExpr, lit, when};
use headrace_functions::ARRIVAL;
use headrace_functions::errors::OrError;
use headrace_plan::{DataType, Result};

use crate::build::{self, Plan, Values, column, is_column};
use crate::expr::Pending;
use crate::node::Id;
use crate::resolver::Resolver;
use crate::rewrite::{any, bottom_up, conjuncts, uses};
use crate::{source_file, subquery};

impl Resolver<'_> {
    /// A plan with exactly these columns. A value may use the ones before it, and is computed once.
    pub fn project(&self, mut plan: Plan, mut values: Values) -> Result<Plan> {
        let mut seen = HashSet::new();
        values.retain(|(id, _)| seen.insert(id.clone()));
        values.iter_mut().try_for_each(|(id, expr)| self.limit_inlining(id, expr))?;
        let mut depth_of: HashMap<Id, usize> = HashMap::new();
        let mut layers: Vec<Vec<usize>> = Vec::new();
        for (index, (id, expr)) in values.iter().enumerate().filter(|(_, (id, expr))| !is_column(expr, id)) {
            let used = expr.column_refs().into_iter().filter_map(|used| depth_of.get(&used.name));
            let depth = used.max().map_or(0, |deepest| deepest + 1);
            depth_of.insert(id.clone(), depth);
            layers.resize(layers.len().max(depth + 1), Vec::new());
            layers[depth].push(index);
        }
        let last = layers.pop().unwrap_or_default();
        for layer in layers {
            plan = self.lift_at(plan, &mut values, &layer)?;
            let take = |index: &usize| {
                let (id, expr) = &mut values[*index];
                (id.clone(), std::mem::replace(expr, column(id)))
            };
            plan = build::extend(plan, layer.iter().map(take).collect())?;
        }
        plan = self.lift_at(plan, &mut values, &last)?;
        build::project(plan, values)
    }

    /// DataFusion moves a filter down by putting each column's definition in it. Through stages that
    /// rewrite one column again and again, the filter grows exponentially. It stops at a volatile
    /// definition, so one that has grown large is made volatile, with the same value.
    fn limit_inlining(&self, id: &Id, expr: &mut Expr) -> Result<()> {
        const MOST_INHERITED_NODES: usize = 200;
        if is_column(expr, id) {
            return Ok(());
        }
        let mut sizes = self.shared.inlined_sizes.borrow_mut();
        let (mut own, mut inherited) = (0, 0);
        let count = |node: &Expr| {
            own += 1;
            inherited += node.try_as_col().and_then(|used| sizes.get(&used.name)).map_or(0, |size| size - 1);
            Ok(TreeNodeRecursion::Continue)
        };
        expr.apply(count).or_error()?;
        if inherited > MOST_INHERITED_NODES && own > 1 {
            let always = ARRIVAL.call(Vec::new(), DataType::Long, self.semantics)?.expr.gt_eq(lit(0_i64));
            *expr = when(always, std::mem::take(expr)).end().or_error()?;
        } else {
            sizes.insert(id.clone(), own + inherited);
        }
        Ok(())
    }

    fn lift_at(&self, plan: Plan, values: &mut Values, sorted_indices: &[usize]) -> Result<Plan> {
        let chosen = values.iter_mut().enumerate().filter(|(index, _)| sorted_indices.binary_search(index).is_ok());
        self.lift(plan, chosen.map(|(_, (_, expr))| expr))
    }

    /// Adds columns after the plan's.
    pub fn extend(&self, plan: Plan, mut values: Values) -> Result<Plan> {
        let plan = self.lift(plan, values.iter_mut().map(|(_, expr)| expr))?;
        build::extend(plan, values)
    }

    /// The id of a column that holds `expr`. If it is not a column yet, it joins `values`.
    pub fn as_column(&self, expr: Expr, values: &mut Values) -> Id {
        if let Expr::Column(column) = expr {
            return column.name;
        }
        if let Some((id, _)) = values.iter().find(|(_, known)| *known == expr) {
            return id.clone();
        }
        let id = self.new_id("key");
        values.push((id.clone(), expr));
        id
    }

    /// Plain conditions go first, where they reach the scans and the joins beneath.
    pub fn filter(&self, plan: Plan, mut condition: Expr) -> Result<Plan> {
        if any(&condition, source_file::is_call) {
            return build::filter(self.lift(plan, [&mut condition])?, [condition]);
        }
        if !subquery::occurs_in(&condition) {
            return build::filter(plan, [condition]);
        }
        let (with_subqueries, plain): (Vec<_>, Vec<_>) =
            conjuncts(condition).into_iter().partition(subquery::occurs_in);
        let base = build::filter(plan, plain)?;
        let mut plan = base.clone();
        for mut condition in with_subqueries {
            plan = match self.as_semi_join([&plan, &base], &condition)? {
                Some(joined) => joined,
                None => build::filter(self.lift_over(plan, base.clone(), [&mut condition])?, [condition])?,
            };
        }
        Ok(plan)
    }

    /// Makes each window and subquery in `exprs` a column of the plan.
    pub fn lift<'e>(&self, plan: Plan, exprs: impl IntoIterator<Item = &'e mut Expr>) -> Result<Plan> {
        self.lift_over(plan.clone(), plan, exprs)
    }

    fn lift_over<'e>(&self, plan: Plan, base: Plan, exprs: impl IntoIterator<Item = &'e mut Expr>) -> Result<Plan> {
        let mut lifter = Lifter { resolver: self, plan, base, lifted: HashMap::new(), windows: Vec::new() };
        for expr in exprs.into_iter().filter(|expr| any(expr, needs_lifting)) {
            *expr = bottom_up(std::mem::take(expr), |node| lifter.lift(node))?;
        }
        lifter.add_windows()?;
        Ok(lifter.plan)
    }
}

fn needs_lifting(node: &Expr) -> bool {
    matches!(node, Expr::WindowFunction(_)) || Pending::subquery_in(node).is_some() || source_file::is_call(node)
}

/// How a window is partitioned, and how it is ordered.
type WindowKeys = (Vec<Expr>, Vec<SortExpr>);

struct Lifter<'a> {
    resolver: &'a Resolver<'a>,
    plan: Plan,
    /// The plan before any subquery was joined to it.
    base: Plan,
    lifted: HashMap<Expr, Id>,
    /// Held back, so that the calls over one window share a plan node.
    windows: Vec<(Id, WindowFunction)>,
}

impl Lifter<'_> {
    fn lift(&mut self, node: Expr) -> Result<Expr> {
        if !needs_lifting(&node) {
            return Ok(node);
        }
        if let Some(id) = self.lifted.get(&node) {
            return Ok(column(id));
        }
        if uses(&node, |id| self.windows.iter().any(|(held, _)| held == id)) {
            self.add_windows()?;
        }
        let id = self.resolver.new_id(if matches!(node, Expr::WindowFunction(_)) { "window" } else { "subquery" });
        if let Some((index, arguments)) = Pending::subquery_in(&node) {
            self.plan = self.resolver.add_subquery([&self.plan, &self.base], index, arguments, id.clone())?;
        } else if source_file::is_call(&node) {
            self.plan = source_file::with_column(&self.plan, &id)?;
        } else if let Expr::WindowFunction(call) = &node {
            self.windows.push((id.clone(), (**call).clone()));
        }
        self.lifted.insert(node, id.clone());
        Ok(column(&id))
    }

    /// Keys become columns first, so that each is computed once and every operator sees plain columns.
    fn add_windows(&mut self) -> Result<()> {
        let mut keys = Values::new();
        let mut groups: Vec<(WindowKeys, Values)> = Vec::new();
        for (id, mut call) in std::mem::take(&mut self.windows) {
            let params = &mut call.params;
            for key in params.partition_by.iter_mut().chain(params.order_by.iter_mut().map(|key| &mut key.expr)) {
                *key = column(&self.resolver.as_column(std::mem::take(key), &mut keys));
            }
            let window = (params.partition_by.clone(), params.order_by.clone());
            match groups.iter_mut().find(|(known, _)| *known == window) {
                Some((_, calls)) => calls.push((id, call.into())),
                None => groups.push((window, vec![(id, call.into())])),
            }
        }
        if groups.is_empty() {
            return Ok(());
        }
        // Windows with one partitioning go together, the longest order first, to share an exchange and a sort.
        let partitionings: Vec<Vec<Expr>> = groups.iter().map(|((partition_by, _), _)| partition_by.clone()).collect();
        groups.sort_by_key(|((partition_by, order_by), _)| {
            let first_use = partitionings.iter().position(|known| known == partition_by);
            (partition_by.is_empty(), first_use, std::cmp::Reverse(order_by.len()))
        });
        let plan = build::extend(self.plan.clone(), keys)?;
        self.plan = groups.into_iter().try_fold(plan, |plan, (_, calls)| build::window(plan, calls))?;
        Ok(())
    }
}
