//! Expands `*`, `t.*`, `struct.*` and DuckDB's `COLUMNS(...)`.

use std::cell::RefCell;

use headrace_functions::types::sql_name;
use headrace_functions::{Typed, field_at};
use headrace_plan::expr::{Call, Star};
use headrace_plan::{DataType, Error, Expr as Syntax, Result};

use super::{Bound, Scope};
use crate::node::{Column, quoted};

/// An expression that holds `COLUMNS(...)` is bound once for each column that it matches.
#[derive(Default)]
pub struct Expansion {
    /// The columns still to do, the current one last. `None` until `COLUMNS` is met.
    remaining: RefCell<Option<Vec<Bound>>>,
}

impl Scope<'_> {
    /// Binds an item of a list, which may stand for many.
    pub fn expand(&self, syntax: &Syntax) -> Result<Vec<Bound>> {
        match syntax {
            Syntax::Star(star) => self.star(star),
            // The alias is the name, so the expression's own is not needed.
            Syntax::Alias { .. } => Self { naming: false, ..*self }.each_expansion(syntax),
            _ => Self { naming: true, ..*self }.each_expansion(syntax),
        }
    }

    pub(super) fn each_expansion(&self, syntax: &Syntax) -> Result<Vec<Bound>> {
        let expansion = Expansion::default();
        let mut all = Vec::new();
        loop {
            let mut bound = Scope { expansion: Some(&expansion), ..*self }.bind(syntax)?;
            let mut remaining = expansion.remaining.borrow_mut();
            if let Some(current) = remaining.as_mut().and_then(Vec::pop) {
                bound.label = bound.label.or(current.label);
            }
            all.push(bound);
            if remaining.as_ref().is_none_or(Vec::is_empty) {
                return Ok(all);
            }
        }
    }

    /// The column that `COLUMNS(...)` stands for this time.
    pub(super) fn current_column(&self, call: &Call) -> Result<Bound> {
        let (Some(expansion), [selector]) = (self.expansion, call.args.as_slice()) else {
            return Err(Error::invalid("COLUMNS takes one argument, and can only be in a select list or a filter."));
        };
        if expansion.remaining.borrow().is_none() {
            let columns = Self { expansion: None, ..*self }.selected_columns(selector)?;
            expansion.remaining.replace(Some(columns.into_iter().rev().collect()));
        }
        let current = expansion.remaining.borrow().as_ref().and_then(|remaining| remaining.last().cloned());
        current.ok_or_else(|| Error::analysis("UNRESOLVED_COLUMN.WITHOUT_SUGGESTION", "COLUMNS matches no column."))
    }

    /// `selector` is a star, a pattern, a list of names or a lambda that tests a name.
    fn selected_columns(&self, selector: &Syntax) -> Result<Vec<Bound>> {
        if let Syntax::Star(star) = selector {
            return self.star(star);
        }
        let constants = self.resolver.scope(&[]);
        let is_lambda = matches!(selector, Syntax::Lambda { .. });
        let is_list = !is_lambda && matches!(constants.value(selector)?.data_type, DataType::Array(_));
        let mut selected = Vec::new();
        for column in self.star(&Star::default())? {
            let name = Syntax::string(column.name());
            let test = if is_lambda {
                let kept = Syntax::call("list_filter", [Syntax::call("list_value", [name.clone()]), selector.clone()]);
                Syntax::call("list_contains", [kept, name])
            } else if is_list {
                Syntax::call("list_contains", [selector.clone(), name])
            } else {
                Syntax::call("regexp_matches", [name, selector.clone()])
            };
            if constants.value(&test)?.constant()? == Some(true.into()) {
                selected.push(column);
            }
        }
        Ok(selected)
    }

    pub(super) fn star(&self, Star { qualifier, except, replace, rename, frame }: &Star) -> Result<Vec<Bound>> {
        let all = frame.map_or_else(|| self.star_columns(qualifier), |frame| self.frame_star(frame))?;
        let mut columns = self.without(all, except.iter().map(Vec::as_slice).collect())?;
        for (name, syntax) in replace {
            let index = self.position_among(&columns, std::slice::from_ref(name))?.0;
            columns[index] = Bound::labelled(self.value(syntax)?, name);
        }
        for (old, new) in rename {
            let index = self.position_among(&columns, std::slice::from_ref(old))?.0;
            columns[index] = Bound::labelled(columns[index].value.clone(), new);
        }
        Ok(columns)
    }

    fn star_columns(&self, qualifier: &[String]) -> Result<Vec<Bound>> {
        let is_wanted =
            |column: &&Column| if qualifier.is_empty() { !column.hidden } else { self.qualifies(qualifier, column) };
        let shown = |column: &Column| Bound::of_column(Column { hidden: false, ..column.clone() });
        let is_repeat = |column: &Column| {
            column.hidden
                && self
                    .columns
                    .iter()
                    .any(|other| !other.hidden && other.id == column.id && other.qualifier == column.qualifier)
        };
        let columns: Vec<Bound> =
            self.columns.iter().filter(is_wanted).filter(|column| !is_repeat(column)).map(shown).collect();
        if qualifier.is_empty() || !columns.is_empty() {
            return Ok(columns);
        }
        match (self.find(qualifier)?, self.resolver.outer) {
            (Some(base), _) => self.fields(&base.value, qualifier),
            (None, Some(outer)) => {
                Ok(outer.scope().star_columns(qualifier)?.into_iter().map(|bound| outer.capture_bound(bound)).collect())
            }
            (None, None) => {
                let message = format!("There is no table or struct named {} to expand.", quoted(qualifier));
                let tables = self.columns.iter().filter_map(|column| column.qualifier.last());
                Err(Error::analysis("CANNOT_RESOLVE_STAR_EXPAND", message).suggesting(&qualifier.join("."), tables))
            }
        }
    }

    pub fn fields(&self, base: &Typed, name: &[String]) -> Result<Vec<Bound>> {
        let DataType::Struct(fields) = &base.data_type else {
            let message =
                format!("{} is {}, and only a struct has fields to expand.", quoted(name), sql_name(&base.data_type));
            return Err(Error::analysis("_LEGACY_ERROR_TEMP_1050", message));
        };
        let value = |index| field_at(base.clone(), index, self.resolver.semantics);
        fields.iter().enumerate().map(|(index, field)| Ok(Bound::labelled(value(index)?, &field.name))).collect()
    }

    /// Where `parts` leads among a star's columns, and the fields that it names beyond that.
    fn position_among<'p>(&self, columns: &[Bound], parts: &'p [String]) -> Result<(usize, &'p [String])> {
        for used in (1..=parts.len()).rev() {
            let qualifier = &parts[..used - 1];
            let is_match = |bound: &Bound| {
                self.resolver.same_name(bound.name(), &parts[used - 1])
                    && bound.column.as_ref().map_or(qualifier.is_empty(), |column| self.qualifies(qualifier, column))
            };
            let mut matches = (0..columns.len()).filter(|index| is_match(&columns[*index]));
            match (matches.next(), matches.next()) {
                (Some(index), second) if second.is_none() || self.resolver.is_duckdb() => {
                    return Ok((index, &parts[used..]));
                }
                (Some(_), _) => {
                    let message = format!("{} is ambiguous: several columns have that name.", quoted(parts));
                    return Err(Error::analysis("AMBIGUOUS_REFERENCE", message));
                }
                (None, _) => {}
            }
        }
        Err(self.unresolved(parts))
    }

    /// Leaves out columns, or fields inside them.
    fn without(&self, columns: Vec<Bound>, excluded: Vec<&[String]>) -> Result<Vec<Bound>> {
        let mut paths: Vec<Vec<&[String]>> = vec![Vec::new(); columns.len()];
        for parts in excluded {
            let (index, inner) = self.position_among(&columns, parts)?;
            if !paths[index].is_empty() && (inner.is_empty() || paths[index].iter().any(|path| path.is_empty())) {
                let message = format!("EXCEPT leaves out {} more than once.", quoted(parts));
                return Err(Error::analysis("EXCEPT_OVERLAPPING_COLUMNS", message));
            }
            paths[index].push(inner);
            // DuckDB leaves out every column of the name.
            if self.resolver.is_duckdb() && parts.len() == 1 {
                let namesakes = (index + 1..columns.len())
                    .filter(|other| self.resolver.same_name(columns[*other].name(), &parts[0]));
                namesakes.for_each(|other| paths[other].push(inner));
            }
        }
        let mut kept = Vec::with_capacity(columns.len());
        for (column, paths) in columns.into_iter().zip(paths) {
            match paths.first() {
                None => kept.push(column),
                Some([]) => {}
                Some(_) => kept.push(self.without_fields(&column, paths)?),
            }
        }
        Ok(kept)
    }

    fn without_fields(&self, column: &Bound, excluded: Vec<&[String]>) -> Result<Bound> {
        let semantics = self.resolver.semantics.spark(true);
        let fields = self.without(self.fields(&column.value, &[column.name().to_owned()])?, excluded)?;
        let arguments = fields.into_iter().flat_map(|field| [Typed::string(field.name()), field.value]).collect();
        Ok(Bound::labelled(semantics.call("named_struct", arguments)?, column.name()))
    }
}
