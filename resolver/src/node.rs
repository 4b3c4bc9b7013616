//! A resolved relation.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::logical_expr::Expr;
use headrace_functions::Typed;
use headrace_plan::{DataType, Field, Result};

use crate::build::{self, Plan, column};
use crate::resolver::Resolver;

/// A column's name in DataFusion's plan.
pub type Id = String;

#[derive(Debug, Clone)]
pub struct Column {
    pub id: Id,
    pub name: String,
    pub qualifier: Arc<[String]>,
    pub data_type: DataType,
    pub nullable: bool,
    /// One side's key of a `USING` join, which `*` leaves out.
    pub hidden: bool,
}

impl Column {
    pub fn new(id: Id, Field { name, data_type, nullable }: Field) -> Self {
        Self { id, name, qualifier: Arc::default(), data_type, nullable, hidden: false }
    }

    pub fn field(&self) -> Field {
        Field { name: self.name.clone(), data_type: self.data_type.clone(), nullable: self.nullable }
    }

    pub fn expr(&self) -> Expr {
        column(&self.id)
    }

    pub fn value(&self) -> Typed {
        Typed::new(self.expr(), self.data_type.clone(), self.nullable)
    }

    /// As messages show it.
    pub fn quoted(&self) -> String {
        quoted(self.qualifier.last().into_iter().chain([&self.name]))
    }
}

pub fn quoted<'a>(parts: impl IntoIterator<Item = &'a String>) -> String {
    parts.into_iter().map(|part| format!("`{part}`")).collect::<Vec<_>>().join(".")
}

#[derive(Debug, Clone)]
pub struct Node {
    /// Has all of `columns`, in any order, and perhaps more.
    pub plan: Plan,
    /// The same column may be here twice.
    pub columns: Vec<Column>,
}

impl Node {
    pub fn new(plan: Plan, columns: Vec<Column>) -> Self {
        Self { plan, columns }
    }

    pub fn visible(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| !column.hidden)
    }

    /// Qualifies every column, and forgets the hidden ones.
    #[must_use]
    pub fn qualified(mut self, qualifier: &[String]) -> Self {
        let qualifier: Arc<[String]> = qualifier.into();
        self.columns.retain(|column| !column.hidden);
        self.columns.iter_mut().for_each(|column| column.qualifier = Arc::clone(&qualifier));
        self
    }
}

impl Resolver<'_> {
    /// The node as it leaves this dialect. DuckDB's `HUGEINT` becomes a decimal, and its untyped NULL an `INT`.
    pub fn exported(&self, mut node: Node) -> Result<Node> {
        if !self.is_duckdb() {
            return Ok(node);
        }
        let decimal = DataType::Decimal(DataType::MAX_PRECISION, 0);
        let replaced = |data_type: &DataType, from: DataType, to: &DataType| {
            data_type.map_leaves(&|leaf| if *leaf == from { to.clone() } else { leaf.clone() })
        };
        let mut casts = Vec::new();
        for column in &mut node.columns {
            let typed = replaced(&column.data_type, DataType::Null, &DataType::Int);
            if typed != column.data_type {
                let value = self.semantics.cast(column.value(), &typed)?;
                column.id = self.new_id(&column.name);
                casts.push((column.id.clone(), value.expr));
            }
            // The two are held alike.
            column.data_type = replaced(&typed, DataType::HugeInt, &decimal);
        }
        Ok(Node { plan: build::extend(node.plan, casts)?, ..node })
    }

    /// The same rows, in a plan that has the visible columns and no others, each under its own id.
    pub fn exact(&self, node: Node) -> Result<Node> {
        let mut seen = HashSet::new();
        self.with_new_ids(node, |column| !seen.insert(column.id.clone()))
    }

    /// As [`Self::exact`], for a second use of a relation, whose columns must differ from the first's.
    pub fn renewed(&self, node: Node) -> Result<Node> {
        self.with_new_ids(node, |_| true)
    }

    fn with_new_ids(&self, mut node: Node, mut needs_id: impl FnMut(&Column) -> bool) -> Result<Node> {
        node.columns.retain(|column| !column.hidden);
        let mut values = Vec::with_capacity(node.columns.len());
        for column in &mut node.columns {
            let expr = column.expr();
            if needs_id(column) {
                column.id = self.new_id(&column.name);
            }
            values.push((column.id.clone(), expr));
        }
        node.plan = self.project(node.plan, values)?;
        Ok(node)
    }
}
