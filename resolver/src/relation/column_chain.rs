//! A run of `withColumn` calls.
//!
//! DataFusion's work on a projection grows with the square of its width, so hundreds of calls must not be
//! hundreds of projections. Columns share one until a column uses another of the same.

use std::collections::HashMap;

use datafusion::logical_expr::Expr;
use headrace_plan::dataframe::FrameRelation;
use headrace_plan::{Expr as Syntax, Relation, Result};

use super::select_list::Item;
use crate::node::{Id, Node};
use crate::resolver::Resolver;
use crate::rewrite::{has_aggregate, uses};

/// The columns of a node that its plan does not have yet.
type Held = HashMap<Id, Expr>;

impl Resolver<'_> {
    pub(super) fn column_chain(&self, last: &FrameRelation) -> Result<Node> {
        let lineage = &self.shared.lineage;
        let (mut calls, mut next, mut first_input) = (Vec::new(), Some(last), &Relation::OneRow);
        while let Some(FrameRelation::Identified { id, input: Relation::WithColumns { input, columns } }) = next {
            calls.push((*id, columns));
            first_input = input;
            next = if let Relation::Frame(frame) = first_input { Some(frame) } else { None };
        }
        let mut node = lineage.deeper(calls.len(), || self.relation(first_input))?;
        let mut held = Held::new();
        for (depth, (id, columns)) in calls.into_iter().enumerate().rev() {
            node = lineage.deeper(depth + 1, || self.next_call(node, &mut held, columns))?;
            lineage.deeper(depth, || lineage.record(id, &node.columns));
        }
        self.with_held(node, &mut held)
    }

    fn next_call(&self, mut node: Node, held: &mut Held, columns: &[(String, Syntax)]) -> Result<Node> {
        let Some(Item { column, expr, .. }) = self.plain_item(&mut node, columns) else {
            return self.with_columns(self.with_held(node, held)?, columns);
        };
        if uses(&expr, |id| held.contains_key(id)) {
            // Columns that give the input's order are in the plan, but not in the node.
            let extra: Vec<Id> = expr.column_refs().into_iter().map(|used| used.name.clone()).collect();
            node = self.with_held_and(node, held, extra)?;
        }
        held.insert(column.id.clone(), expr);
        let mut is_new = true;
        for old in node.columns.iter_mut().filter(|old| !old.hidden && self.same_name(&old.name, &column.name)) {
            (*old, is_new) = (column.clone(), false);
        }
        node.columns.extend(is_new.then_some(column));
        Ok(node)
    }

    /// The call's only column, if it has one value for each row. The general path reports any error.
    fn plain_item(&self, node: &mut Node, columns: &[(String, Syntax)]) -> Option<Item> {
        let [(name, value)] = columns else { return None };
        let mut list = self.ordered_select_list(node, &[value.clone().alias(name)]).ok()?;
        let is_plain = list.generators.is_empty() && list.items.len() == 1;
        list.items.pop().filter(|item| is_plain && !has_aggregate(&item.expr))
    }

    fn with_held(&self, node: Node, held: &mut Held) -> Result<Node> {
        self.with_held_and(node, held, Vec::new())
    }

    fn with_held_and(&self, node: Node, held: &mut Held, extra: Vec<Id>) -> Result<Node> {
        let held = std::mem::take(held);
        if held.is_empty() {
            return Ok(node);
        }
        let ids = node.columns.iter().map(|column| column.id.clone()).chain(extra);
        let value = |id: Id| {
            let expr = held.get(&id).cloned().unwrap_or_else(|| crate::build::column(&id));
            (id, expr)
        };
        Ok(Node { plan: self.project(node.plan.clone(), ids.map(value).collect())?, ..node })
    }
}
