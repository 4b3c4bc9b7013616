//! `WITH`. Each query is resolved once, and its plan is shared by all that read it.

use std::cell::Cell;

use arrow::array::RecordBatch;
use headrace_plan::relation::Cte;
use headrace_plan::{Error, Relation, Result};

use crate::build;
use crate::node::{Column, Node};
use crate::resolver::Resolver;
use crate::subquery::parameters_in;

/// A relation that may be read many times.
pub struct Reusable {
    node: Node,
    reads: Cell<usize>,
    is_random: bool,
}

impl Reusable {
    pub fn new(node: Node, is_random: bool) -> Self {
        Self { node, reads: Cell::new(0), is_random }
    }

    pub fn reads(&self) -> usize {
        self.reads.get()
    }

    /// The first reader gets the columns themselves, and later ones get copies.
    pub fn take(&self, resolver: &Resolver) -> Result<Node> {
        if self.is_random {
            resolver.note_random_value();
        }
        match self.reads.replace(self.reads.get() + 1) {
            0 => Ok(self.node.clone()),
            _ => resolver.renewed(self.node.clone()),
        }
    }
}

/// The CTEs in scope, latest first.
pub struct Ctes<'a> {
    pub name: &'a String,
    pub relation: &'a Reusable,
    pub earlier: Option<&'a Ctes<'a>>,
}

impl<'a> Resolver<'a> {
    pub(super) fn with(&self, ctes: &[Cte], recursive: bool, body: &Relation) -> Result<Node> {
        if let Some(name) = self.first_repeated(ctes.iter().map(|cte| &cte.name)) {
            return Err(Error::analysis("DUPLICATED_CTE_NAMES", format!("This WITH defines `{name}` twice.")));
        }
        self.define(ctes, recursive, body)
    }

    fn define(&self, ctes: &[Cte], recursive: bool, body: &Relation) -> Result<Node> {
        let Some((cte, later)) = ctes.split_first() else { return self.relation(body) };
        let (node, is_random) = self.noting_randomness(|| match recursive {
            true => self.recursive(cte, later.is_empty().then_some(body)),
            false => self.as_cte(self.relation(&cte.query)?, cte),
        })?;
        let rest = |relation: &Reusable| {
            let ctes = Ctes { name: &cte.name, relation, earlier: self.ctes };
            Resolver { ctes: Some(&ctes), ..*self }.define(later, recursive, body)
        };
        let relation = Reusable::new(node, is_random);
        let result = rest(&relation)?;
        if is_random && relation.reads() > 1 && parameters_in(&relation.node.plan).is_empty() {
            return rest(&Reusable::new(self.computed_once(relation.node, &cte.name)?, false));
        }
        Ok(result)
    }

    /// Each reader runs a CTE's plan again, so one with random values is run now, and the plan carries its rows.
    fn computed_once(&self, node: Node, name: &str) -> Result<Node> {
        const MOST_ROWS: usize = 1_000_000;
        let node = self.exact(node)?;
        let batches = self.shared.host.collect(&build::limit(node.plan, 0, Some(MOST_ROWS + 1)))?;
        if batches.iter().map(RecordBatch::num_rows).sum::<usize>() > MOST_ROWS {
            return Err(Error::unsupported(format!(
                "`{name}` has random values and is read more than once, which Headrace can do for up to {MOST_ROWS} \
                 rows. Write it to a table first."
            )));
        }
        self.rows_of(&node.columns.iter().map(Column::field).collect::<Vec<_>>(), &batches)
    }

    pub(super) fn as_cte(&self, node: Node, cte: &Cte) -> Result<Node> {
        self.renamed(node, &cte.name, &cte.columns, "ASSIGNMENT_ARITY_MISMATCH")
    }

    fn ctes_in_scope(&self) -> impl Iterator<Item = &'a Ctes<'a>> {
        std::iter::successors(self.ctes, |ctes| ctes.earlier)
    }

    pub(super) fn cte(&self, name: &str) -> Option<&'a Reusable> {
        self.ctes_in_scope().find(|cte| self.same_name(cte.name, name)).map(|cte| cte.relation)
    }

    pub(super) fn cte_names(&self) -> impl Iterator<Item = &'a String> {
        self.ctes_in_scope().map(|cte| cte.name)
    }
}
