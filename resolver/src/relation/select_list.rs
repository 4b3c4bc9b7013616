//! Binds the items of a select list.

use std::cell::RefCell;
use std::collections::HashMap;

use datafusion::logical_expr::Expr;
use headrace_functions::Typed;
use headrace_plan::{DataType, Expr as Syntax, Result};

use super::generate::{Generator, name_generated};
use crate::build::is_column;
use crate::expr::{Aliases, Bound, Scope};
use crate::node::{Column, Id};
use crate::resolver::Resolver;

/// A column of a query's result.
#[derive(Debug, Clone)]
pub struct Item {
    pub column: Column,
    /// Over the input's columns, the generators, and the items before it.
    pub expr: Expr,
    pub kind: ItemKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ItemKind {
    Plain,
    Aliased,
    /// Not in the result, but needed by a later clause.
    Unlisted,
}

impl Item {
    /// One of the input's columns, as it is.
    pub fn passing(column: Column) -> Self {
        Self { expr: column.expr(), column, kind: ItemKind::Plain }
    }

    /// How other expressions use it. A literal stays one, for the functions that take only constants.
    pub fn reference(&self) -> Typed {
        let value = self.column.value();
        if self.expr.as_literal().is_some() { Typed { expr: self.expr.clone(), ..value } } else { value }
    }
}

/// What each item is, apart from those that pass a column on.
pub fn definitions(items: &[Item]) -> HashMap<Id, Expr> {
    let computed = items.iter().filter(|item| !is_column(&item.expr, &item.column.id));
    computed.map(|item| (item.column.id.clone(), item.expr.clone())).collect()
}

pub struct SelectList {
    pub items: Vec<Item>,
    pub generators: Vec<Generator>,
}

impl SelectList {
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        let generated = self.generators.iter().map(|generator| &generator.rows.expr);
        self.items.iter().map(|item| &item.expr).chain(generated)
    }
}

impl Resolver<'_> {
    pub(super) fn select_list(&self, scope: Scope, list: &[Syntax]) -> Result<SelectList> {
        let mut items: Vec<Item> = Vec::with_capacity(list.len());
        let generators = RefCell::new(Vec::new());
        for syntax in list {
            let scope =
                scope.with_aliases(Aliases::Lateral(&items)).with_generators(self.is_duckdb().then_some(&generators));
            let bounds = match self.generated_items(scope, syntax, &generators)? {
                Some(generated) => generated,
                None => scope.expand(syntax)?,
            };
            for bound in bounds {
                items.push(self.item(bound, syntax));
            }
        }
        Ok(SelectList { items, generators: generators.into_inner() })
    }

    pub(super) fn item(&self, bound: Bound, syntax: &Syntax) -> Item {
        if let Some(column) = bound.column {
            return Item::passing(column);
        }
        let kind = if matches!(syntax, Syntax::Alias { .. }) { ItemKind::Aliased } else { ItemKind::Plain };
        Item { column: self.new_column(bound.name(), &bound.value), expr: bound.value.expr, kind }
    }

    /// The columns of an item that is a generator's call, perhaps with names for them.
    fn generated_items(
        &self,
        scope: Scope,
        syntax: &Syntax,
        generators: &RefCell<Vec<Generator>>,
    ) -> Result<Option<Vec<Bound>>> {
        let (call, names) = match syntax {
            Syntax::Call(call) => (call, [].as_slice()),
            Syntax::Alias { expr, names } if let Syntax::Call(call) = &**expr => (call, names.as_slice()),
            _ => return Ok(None),
        };
        if let ("unnest", [argument], true) = (call.name.as_str(), call.args.as_slice(), self.is_duckdb()) {
            let nested = RefCell::new(Vec::new());
            let value = scope.with_generators(Some(&nested)).value(argument)?;
            if matches!(value.data_type, DataType::Struct(_)) {
                generators.borrow_mut().append(&mut nested.borrow_mut());
                return scope.fields(&value, &[]).map(Some);
            }
        }
        let Some(generator) = scope.generator(call)? else { return Ok(None) };
        let mut columns = generator.columns(&scope)?;
        name_generated(&mut columns, names)?;
        generators.borrow_mut().push(generator);
        Ok(Some(columns))
    }
}
