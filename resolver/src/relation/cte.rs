//! `WITH`. Each query is resolved once, and its plan is shared by all that read it.

use std::cell::Cell;

use headrace_plan::relation::Cte;
use headrace_plan::{Error, Relation, Result};

use crate::node::Node;
use crate::resolver::Resolver;

/// A relation that may be read many times.
pub struct Reusable {
    node: Node,
    reads: Cell<usize>,
}

impl Reusable {
    pub fn new(node: Node) -> Self {
        Self { node, reads: Cell::new(0) }
    }

    pub fn reads(&self) -> usize {
        self.reads.get()
    }

    /// The first reader gets the columns themselves, and later ones get copies.
    pub fn take(&self, resolver: &Resolver) -> Result<Node> {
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
        let node = match recursive {
            true => self.recursive(cte, later.is_empty().then_some(body))?,
            false => self.as_cte(self.relation(&cte.query)?, cte)?,
        };
        let relation = Reusable::new(node);
        let ctes = Ctes { name: &cte.name, relation: &relation, earlier: self.ctes };
        Resolver { ctes: Some(&ctes), ..*self }.define(later, recursive, body)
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
