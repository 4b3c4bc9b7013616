//! Relations that add, rename or drop columns.

use std::collections::{HashMap, HashSet};
use std::slice::from_ref;

use headrace_plan::{Error, Expr as Syntax, Relation, Result};

use super::select_list::{Item, SelectList};
use crate::node::{Column, Node};
use crate::resolver::Resolver;

impl Resolver<'_> {
    pub(super) fn alias(&self, input: &Relation, name: &String, columns: &[String]) -> Result<Node> {
        let class = match input {
            Relation::Values(_) => "INVALID_INLINE_TABLE.NUM_COLUMNS_MISMATCH",
            Relation::TableFunction(_) => "NUM_TABLE_VALUE_ALIASES_MISMATCH",
            _ => "ASSIGNMENT_ARITY_MISMATCH",
        };
        let mut node = self.renamed(self.relation(input)?, name, columns, class)?.qualified(from_ref(name));
        // DuckDB gives a table function's only column the alias too, and still knows its own name.
        if let (Relation::TableFunction(_), [only], [], true) =
            (input, node.columns.as_slice(), columns, self.is_duckdb())
        {
            node.columns = vec![Column { name: name.clone(), ..only.clone() }, Column { hidden: true, ..only.clone() }];
        }
        Ok(node)
    }

    /// The visible columns of `table`, under `names` if there are any. `class` is the error for a wrong number.
    pub(super) fn renamed(&self, mut node: Node, table: &str, names: &[String], class: &str) -> Result<Node> {
        node.columns.retain(|column| !column.hidden);
        let width = node.columns.len();
        if names.len() > width || (!names.is_empty() && names.len() < width && !self.is_duckdb()) {
            let message = format!("`{table}` has {width} columns, but {} names are given for them.", names.len());
            return Err(Error::analysis(class, message));
        }
        if !names.is_empty() {
            node = self.exact(node)?;
            node.columns.iter_mut().zip(names).for_each(|(column, name)| column.name.clone_from(name));
        }
        self.as_table(node)
    }

    /// DuckDB numbers the repeated names of a subquery: `a`, `a_1`.
    pub(super) fn as_table(&self, node: Node) -> Result<Node> {
        if !self.is_duckdb() || self.first_repeated(node.columns.iter().map(|column| &column.name)).is_none() {
            return Ok(node);
        }
        let (mut node, mut taken) = (self.exact(node)?, HashSet::new());
        for column in &mut node.columns {
            let numbered = (1..).map(|number| format!("{}_{number}", column.name));
            let free =
                std::iter::once(column.name.clone()).chain(numbered).find(|name| taken.insert(self.name_key(name)));
            column.name = free.unwrap_or_default();
        }
        Ok(node)
    }

    pub(super) fn with_columns(&self, input: Node, columns: &[(String, Syntax)]) -> Result<Node> {
        if let Some(name) = self.first_repeated(columns.iter().map(|(name, _)| name)) {
            return Err(Error::analysis("COLUMN_ALREADY_EXISTS", format!("The column `{name}` is given two values.")));
        }
        let aliased: Vec<Syntax> = columns.iter().map(|(name, value)| value.clone().alias(name)).collect();
        let shown = input.columns.len();
        let mut input = self.with_time_window(input, &[], &aliased)?;
        let SelectList { items: new, generators } = self.ordered_select_list(&mut input, &aliased)?;
        let by_name: HashMap<String, &Item> = new.iter().map(|item| (self.name_key(&item.column.name), item)).collect();
        let mut items = Vec::with_capacity(input.columns.len() + new.len());
        for column in &input.columns[..shown] {
            items.push(match by_name.get(&self.name_key(&column.name)).filter(|_| !column.hidden) {
                Some(replacement) => (*replacement).clone(),
                None => Item::passing(column.clone()),
            });
        }
        let replacing: HashSet<String> = items.iter().map(|item| item.column.id.clone()).collect();
        items.extend(new.iter().filter(|item| !replacing.contains(&item.column.id)).cloned());
        self.computed(input, new, SelectList { items, generators })
    }

    pub(super) fn rename(&self, mut node: Node, names: &[(String, String)], strict: bool) -> Result<Node> {
        for (old, new) in names {
            let found = self.columns_named(&node, old);
            if found.is_empty() && strict {
                return Err(self.scope(&node.columns).unresolved(from_ref(old)));
            }
            for index in found {
                new.clone_into(&mut node.columns[index].name);
                node.columns[index].qualifier = [].into();
            }
        }
        Ok(node)
    }

    pub(super) fn drop(&self, mut node: Node, names: &[String]) -> Result<Node> {
        for name in names {
            for index in self.columns_named(&node, name).into_iter().rev() {
                node.columns.remove(index);
            }
        }
        if self.is_duckdb() && node.visible().next().is_none() {
            return Err(Error::invalid("This drops every column. Keep at least one."));
        }
        Ok(node)
    }

    /// The positions of the columns with exactly this name. In a Flow it may otherwise be `table.column`.
    fn columns_named(&self, node: &Node, name: &str) -> Vec<usize> {
        let positions = |test: &dyn Fn(&Column) -> bool| -> Vec<usize> {
            (0..node.columns.len())
                .filter(|index| !node.columns[*index].hidden && test(&node.columns[*index]))
                .collect()
        };
        let exact = positions(&|column| self.same_name(&column.name, name));
        match name.split_once('.') {
            Some((table, name)) if exact.is_empty() && self.semantics.origin.is_some() => positions(&|column| {
                self.same_name(&column.name, name)
                    && column.qualifier.last().is_some_and(|own| self.same_name(own, table))
            }),
            _ => exact,
        }
    }
}
