//! The relations that only DataFrames have.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::logical_expr::{LogicalPlan, lit};
use headrace_functions::normalize_key;
use headrace_plan::dataframe::{Analysis, FrameExpr, FrameRelation, Pinned, Rule};
use headrace_plan::{Error, Expr as Syntax, Field, Relation, Result};

use super::input_order::with_order_columns;
use crate::build::{self, Plan, named};
use crate::context::Table;
use crate::node::{Column, Id, Node};
use crate::resolver::Resolver;

impl Resolver<'_> {
    /// Few queries need a join's hidden keys, and those cannot use a cache. So they are carried on a second try.
    pub(super) fn frame(&self, relation: &FrameRelation) -> Result<Node> {
        let lineage = &self.shared.lineage;
        let is_outermost = lineage.depth.get() == 0 && matches!(relation, FrameRelation::Identified { .. });
        match self.frame_by_kind(relation) {
            Err(_) if is_outermost && lineage.misses_keys.get() && !lineage.carries_keys.replace(true) => {
                self.frame_by_kind(relation)
            }
            outcome => outcome,
        }
    }

    fn frame_by_kind(&self, relation: &FrameRelation) -> Result<Node> {
        let lineage = &self.shared.lineage;
        match relation {
            FrameRelation::Identified { input: Relation::WithColumns { .. }, .. } => self.column_chain(relation),
            FrameRelation::Identified { id, input } => {
                let node = self.with_keys(lineage.deeper(1, || self.relation(input))?)?;
                lineage.record(*id, &node.columns);
                Ok(node)
            }
            FrameRelation::Shared(relation) => self.apart(relation, None),
            FrameRelation::Pinned(pinned) => self.apart(&pinned.relation, Some(pinned)),
            FrameRelation::Table(held) if let Some(own) = held.0.downcast_ref() => self.under_settings(own),
            FrameRelation::Table(table) => {
                let Some(Table::Data { provider, fields, .. }) = table.0.downcast_ref() else {
                    return Err(Error::internal("A DataFrame's rows are not a table."));
                };
                let columns = self.columns_for(fields);
                let plan = build::scan("rows", provider.clone(), columns.iter().map(|column| column.id.clone()))?;
                Ok(Node::new(plan, columns))
            }
            FrameRelation::Derived { inputs, rule, keeps_columns } => self.derived(inputs, rule, *keeps_columns),
            FrameRelation::Input(index) => {
                let input = lineage.inputs.borrow().last().and_then(|inputs| inputs.get(*index).cloned());
                input.ok_or_else(|| Error::internal("A rule named an input that it does not have."))
            }
            FrameRelation::Reaching { input, body } => self.reaching(input, body),
            FrameRelation::Without { input, columns } => self.without_columns(self.relation(input)?, columns),
            FrameRelation::Deduplicate { input, keys } => self.deduplicate(self.relation(input)?, keys),
        }
    }

    /// Gives a DataFrame the hidden keys of its input, if they are carried.
    fn with_keys(&self, mut node: Node) -> Result<Node> {
        let uses = self.shared.lineage.uses();
        let Some(input) = uses.last().filter(|_| self.shared.lineage.carries_keys.get()) else { return Ok(node) };
        let within_reach = ids_beneath(&node.plan);
        let is_lost = |key: &&Column| {
            key.hidden && within_reach.contains(&key.id) && !node.columns.iter().any(|own| own.id == key.id)
        };
        let keys: Vec<Column> = input.columns.iter().filter(is_lost).cloned().collect();
        node.plan = revealing(&node.plan, &keys.iter().map(|key| key.id.clone()).collect::<Vec<_>>())?;
        node.columns.extend(keys);
        Ok(node)
    }

    /// Resolves a relation whose names of tables have nothing to do with this place.
    fn apart(&self, relation: &Relation, pinned: Option<&Arc<Pinned>>) -> Result<Node> {
        let slot = &self.shared.lineage.pinned;
        let before = slot.replace(pinned.map(|pinned| (Arc::clone(pinned), self.expanding.len())));
        let database = pinned.map(|pinned| pinned.database.as_str());
        let node = Resolver { ctes: None, database, ..*self }.relation(relation);
        slot.replace(before);
        node
    }

    pub(super) fn pinned_view(&self, name: &[String]) -> Option<Result<Node>> {
        let (pinned, expanding) = self.shared.lineage.pinned.borrow().clone()?;
        let is_hidden = expanding != self.expanding.len() || matches!(name, [only] if self.cte(only).is_some());
        let view = pinned.views.get(&name.join(".").to_lowercase()).filter(|_| !is_hidden)?;
        Some(Resolver { outer: None, ..*self }.relation(view).map(|node| node.qualified(name)))
    }

    fn derived(&self, inputs: &[Relation], rule: &Rule, keeps_columns: bool) -> Result<Node> {
        let inputs = inputs.iter().map(|input| self.relation(input)).collect::<Result<Vec<_>>>()?;
        let kept = inputs.first().filter(|_| keeps_columns).cloned();
        let needs_keys =
            |kept: &&Node| self.shared.lineage.carries_keys.get() && kept.columns.iter().any(|own| own.hidden);
        if let Some(kept) = kept.as_ref().filter(needs_keys) {
            return Ok(kept.clone());
        }
        let node = self.shared.lineage.with_inputs(inputs, || self.relation(&(rule.0)(self)?))?;
        let Some(kept) = kept.filter(|kept| !Arc::ptr_eq(&kept.plan, &node.plan)) else { return Ok(node) };
        // The old ids may be taken in the new plan, for other values.
        self.converted(self.renewed(node)?, &self.exact(kept)?.columns)
    }

    fn reaching(&self, input: &Relation, body: &Relation) -> Result<Node> {
        let lineage = &self.shared.lineage;
        let first_use = lineage.uses().len();
        let mut input = self.relation(input)?;
        let (mut columns, uses) = (input.columns.clone(), first_use..lineage.uses().len());
        let lost_before = lineage.lost_columns.get();
        match lineage.with_inputs(vec![input.clone()], || self.relation(body)) {
            Ok(node) if lineage.lost_columns.get() == lost_before => return Ok(node),
            Err(error) if !is_unresolved(&error) => return Err(error),
            _ => {}
        }
        let within_reach = ids_beneath(&input.plan);
        let mut ids: HashSet<Id> = columns.iter().map(|column| column.id.clone()).collect();
        let mut names = HashSet::new();
        let mut wanted = Vec::new();
        for column in lineage.uses()[uses].iter().rev().flat_map(|used| &used.columns) {
            // A renamed column comes back under its old name too.
            let is_new = !ids.contains(&column.id)
                || !columns.iter().any(|own| own.id == column.id && self.same_name(&own.name, &column.name));
            if is_new && within_reach.contains(&column.id) && names.insert(self.name_key(&column.name)) {
                wanted.extend(ids.insert(column.id.clone()).then(|| column.id.clone()));
                input.columns.push(Column { hidden: true, ..column.clone() });
            }
        }
        input.plan = revealing(&input.plan, &wanted)?;
        let plan = lineage.with_inputs(vec![input], || self.relation(body))?.plan;
        columns.retain(|column| !column.hidden || build::ids(&plan).any(|id| *id == column.id));
        Ok(Node::new(plan, columns))
    }

    fn without_columns(&self, mut node: Node, columns: &[Syntax]) -> Result<Node> {
        let scope = self.scope(&node.columns);
        let mut dropped = Vec::new();
        for syntax in columns {
            let bound = match syntax {
                Syntax::Frame(own) if let FrameExpr::Column { frame, parts } = &**own => {
                    scope.frame_column(*frame, parts)
                }
                _ => scope.named(syntax).map(Some),
            };
            match bound {
                Ok(bound) => dropped.extend(bound.and_then(|bound| bound.column)),
                Err(error) if is_unresolved(&error) => {}
                Err(error) => return Err(error),
            }
        }
        node.columns
            .retain(|own| !dropped.iter().any(|gone| gone.id == own.id && self.same_name(&gone.name, &own.name)));
        Ok(node)
    }

    fn deduplicate(&self, node: Node, keys: &[Syntax]) -> Result<Node> {
        let scope = self.scope(&node.columns);
        let key = |syntax| Ok(normalize_key(scope.value(syntax)?, self.semantics)?.expr);
        let keys = keys.iter().map(key).collect::<Result<_>>()?;
        let (ids, order) = self.input_order(&node.plan)?;
        let plan = if ids.is_empty() { node.plan.clone() } else { with_order_columns(&node.plan, &ids)? };
        let mut is_first = build::row_number(keys, self.sort_keys(&order)?).eq(lit(1_u64));
        Ok(Node { plan: build::filter(self.lift(plan, [&mut is_first])?, [is_first])?, ..node })
    }
}

impl Analysis for Resolver<'_> {
    fn columns(&self, relation: &Relation) -> Result<Vec<Field>> {
        Ok(self.relation(relation)?.visible().map(Column::field).collect())
    }

    fn texts(&self, relation: &Relation, most: usize) -> Result<Vec<Vec<Option<String>>>> {
        let rows = self.first_rows(self.exact(self.relation(relation)?)?.plan, most)?;
        let text = |value: &datafusion::common::ScalarValue| value.try_as_str().flatten().map(str::to_owned);
        Ok(rows.iter().map(|row| row.iter().map(text).collect()).collect())
    }

    fn same_name(&self, left: &str, right: &str) -> bool {
        Resolver::same_name(self, left, right)
    }
}

pub(super) fn is_unresolved(error: &Error) -> bool {
    error.class.as_ref().is_some_and(|class| class.starts_with("UNRESOLVED_COLUMN"))
}

/// The input of a plan node that could pass on any of that input's columns.
fn open_input(plan: &LogicalPlan) -> Option<&Plan> {
    match plan {
        LogicalPlan::Projection(node) => Some(&node.input),
        LogicalPlan::Filter(node) => Some(&node.input),
        LogicalPlan::Sort(node) => Some(&node.input),
        LogicalPlan::Limit(node) => Some(&node.input),
        LogicalPlan::Window(node) => Some(&node.input),
        _ => None,
    }
}

fn ids_beneath(plan: &Plan) -> HashSet<Id> {
    std::iter::successors(Some(plan), |plan| open_input(plan)).flat_map(build::ids).cloned().collect()
}

/// The same rows, with these columns from further down.
fn revealing(plan: &Plan, ids: &[Id]) -> Result<Plan> {
    let missing: Vec<Id> = ids.iter().filter(|id| !build::ids(plan).any(|own| own == *id)).cloned().collect();
    let Some(input) = open_input(plan).filter(|_| !missing.is_empty()) else { return Ok(plan.clone()) };
    let input = revealing(input, &missing)?;
    match &**plan {
        LogicalPlan::Projection(node) => {
            build::project(input, [named(plan, &node.expr), build::unchanged(&missing)].concat())
        }
        LogicalPlan::Window(node) => build::window(input, named(plan, &node.window_expr)),
        other => {
            let rebuilt = other.with_new_exprs(other.expressions(), vec![Plan::unwrap_or_clone(input)]);
            rebuilt.map(Plan::new).map_err(Error::internal)
        }
    }
}
