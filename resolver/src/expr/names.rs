//! Finds what a name means. In order: a lambda's or function's parameter, a column or an alias, a
//! column of an outer query, a variable.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::logical_expr::Expr;
use headrace_functions::types::to_arrow;
use headrace_functions::{Typed, find};
use headrace_plan::expr::Call;
use headrace_plan::{Error, Expr as Syntax, Result};

use super::{Bound, Pending, Scope};
use crate::Variable;
use crate::node::{Column, Id, quoted};
use crate::relation::{Item, ItemKind};
use crate::rewrite::any;

/// The items of the select list that a clause can name.
#[derive(Clone, Copy)]
pub enum Aliases<'a> {
    None,
    /// Those with an alias, if no column has the name.
    AfterColumns(&'a [Item]),
    /// As `AfterColumns`, for the list's own later items.
    Lateral(&'a [Item]),
    /// As `Lateral`, but a use is an error of this subclass.
    Refused(&'a [Item], &'static str),
    /// Any of them, before any column.
    BeforeColumns(&'a [Item]),
    /// As `AfterColumns`, for DuckDB's `WHERE`, which is bound before the list is.
    Unbound(&'a [Syntax]),
}

/// The parameters of a lambda or of a SQL function.
pub struct Locals<'a> {
    pub values: Vec<(&'a str, Bound)>,
    /// A SQL function's name, which may qualify its parameters.
    pub function: Option<&'a str>,
    pub parent: Option<&'a Locals<'a>>,
}

/// The query around a subquery. Whatever the subquery uses of it becomes a parameter.
pub struct Outer<'a> {
    scope: Scope<'a>,
    pub parameters: RefCell<Vec<Parameter>>,
}

#[derive(Debug, Clone)]
pub struct Parameter {
    pub id: Id,
    /// An expression of the outer query.
    pub value: Expr,
    pub name: String,
}

impl<'a> Outer<'a> {
    pub fn new(scope: Scope<'a>) -> Self {
        Self { scope, parameters: RefCell::default() }
    }

    pub fn scope(&self) -> &Scope<'a> {
        &self.scope
    }

    /// The subquery's stand-in for a value of the outer query.
    pub fn capture(&self, value: Typed, name: &str) -> Typed {
        // What comes from further out is a parameter already.
        let is_local = |node: &Expr| {
            matches!(node, Expr::Column(_) | Expr::AggregateFunction(_) | Expr::WindowFunction(_))
                || node.is_volatile_node()
                || Pending::of(node).is_some()
        };
        if !any(&value.expr, is_local) {
            return value;
        }
        let mut parameters = self.parameters.borrow_mut();
        let known = parameters.iter().find(|known| known.value == value.expr).map(|known| known.id.clone());
        let id = known.unwrap_or_else(|| {
            let id = self.scope.resolver.new_id(name);
            parameters.push(Parameter { id: id.clone(), value: value.expr, name: name.to_owned() });
            id
        });
        let field = Arc::new(Field::new(&id, to_arrow(&value.data_type), true));
        let reference = Expr::OuterReferenceColumn(field, datafusion::common::Column::new_unqualified(id));
        Typed::new(reference, value.data_type, value.nullable)
    }

    pub fn capture_bound(&self, bound: Bound) -> Bound {
        let value = self.capture(bound.value.clone(), bound.name());
        Bound { value, text: format!("outer({})", bound.text), column: None, ..bound }
    }
}

/// A value, and how many parts of the name led to it. The rest are fields.
type Root = (Bound, usize);

impl Scope<'_> {
    pub(super) fn name(&self, parts: &[String]) -> Result<Bound> {
        match self.find(parts)? {
            Some(bound) => Ok(bound),
            None => self.keyword(parts)?.ok_or_else(|| self.unresolved(parts)),
        }
    }

    pub(super) fn find(&self, parts: &[String]) -> Result<Option<Bound>> {
        let Some((root, used)) = self.root(parts)?.or_else(|| self.variable(parts)) else { return Ok(None) };
        parts[used..].iter().try_fold(root, |base, name| self.field(base, name)).map(Some)
    }

    fn root(&self, parts: &[String]) -> Result<Option<Root>> {
        let Some(first) = parts.first() else { return Ok(None) };
        for locals in std::iter::successors(self.locals, |locals| locals.parent) {
            let is_qualified =
                parts.len() > 1 && locals.function.is_some_and(|name| self.resolver.same_name(name, first));
            let used = 1 + usize::from(is_qualified);
            if let Some((_, local)) =
                locals.values.iter().find(|(name, _)| self.resolver.same_name(name, &parts[used - 1]))
            {
                return Ok(Some((local.clone(), used)));
            }
        }
        if let Aliases::BeforeColumns(items) = self.aliases
            && let Some(item) = self.item(items.iter(), first, "UNRESOLVED_COLUMN.WITH_SUGGESTION")?
            && (parts.len() == 1
                || (item.value.data_type.is_nested() && self.column(parts)?.is_none_or(|(_, used)| used == 1)))
        {
            return Ok(Some((item, 1)));
        }
        if let Some(root) = self.column(parts)? {
            return Ok(Some(root));
        }
        if let Some(alias) = self.alias(first)? {
            return Ok(Some((alias, 1)));
        }
        let Some(outer) = self.resolver.outer else { return Ok(None) };
        Ok(outer.scope.root(parts)?.map(|(bound, used)| (outer.capture_bound(bound), used)))
    }

    /// The longest qualifier wins, so `a.b` is a table's column before it is a struct's field.
    pub(super) fn column(&self, parts: &[String]) -> Result<Option<Root>> {
        for hidden in [false, true] {
            for used in (1..=parts.len()).rev() {
                let (qualifier, name) = (&parts[..used - 1], &parts[used - 1]);
                let is_match = |column: &&Column| {
                    column.hidden == hidden
                        && self.resolver.same_name(&column.name, name)
                        && self.qualifies(qualifier, column)
                };
                let mut matches = self.columns.iter().filter(is_match);
                let Some(first) = matches.next() else { continue };
                if let Some(second) = matches.find(|other| other.id != first.id) {
                    let (name, first, second) = (quoted(&parts[..used]), first.quoted(), second.quoted());
                    let message =
                        format!("{name} is ambiguous: it could be {first} or {second}. Qualify or rename one.");
                    return Err(Error::analysis("AMBIGUOUS_REFERENCE", message));
                }
                let name = if self.resolver.is_duckdb() { &first.name } else { name };
                return Ok(Some((
                    Bound::of_column(Column { name: name.clone(), hidden: false, ..first.clone() }),
                    used,
                )));
            }
        }
        Ok(None)
    }

    pub(super) fn qualifies(&self, qualifier: &[String], column: &Column) -> bool {
        let mut pairs = qualifier.iter().rev().zip(column.qualifier.iter().rev());
        qualifier.len() <= column.qualifier.len() && pairs.all(|(written, own)| self.resolver.same_name(written, own))
    }

    fn alias(&self, name: &str) -> Result<Option<Bound>> {
        match self.aliases {
            Aliases::None | Aliases::BeforeColumns(_) => Ok(None),
            Aliases::Refused(items, subclass) => match self.with_aliases(Aliases::Lateral(items)).alias(name)? {
                Some(_) => Err(Error::analysis(
                    &format!("UNSUPPORTED_FEATURE.{subclass}"),
                    format!(
                        "An aggregate or a window cannot use `{name}`, an alias of the same select list. Repeat its expression."
                    ),
                )),
                None => Ok(None),
            },
            Aliases::AfterColumns(items) | Aliases::Lateral(items) => {
                let alias = self.item(
                    items.iter().filter(|item| item.kind == ItemKind::Aliased),
                    name,
                    "AMBIGUOUS_LATERAL_COLUMN_ALIAS",
                )?;
                Ok(alias.map(|alias| Bound { text: format!("lateralAliasReference({name})"), ..alias }))
            }
            Aliases::Unbound(items) => {
                let has_name = |names: &[String]| names.iter().any(|alias| self.resolver.same_name(alias, name));
                let found =
                    items.iter().position(|item| matches!(item, Syntax::Alias { names, .. } if has_name(names)));
                found.map(|index| self.with_aliases(Aliases::Unbound(&items[..index])).bind(&items[index])).transpose()
            }
        }
    }

    fn item<'i>(&self, items: impl Iterator<Item = &'i Item>, name: &str, ambiguous: &str) -> Result<Option<Bound>> {
        let mut matches = items.filter(|item| self.resolver.same_name(&item.column.name, name));
        let Some(first) = matches.next() else { return Ok(None) };
        if !self.resolver.is_duckdb() && matches.any(|other| other.column.id != first.column.id) {
            return Err(Error::analysis(
                ambiguous,
                format!("`{name}` is ambiguous: the select list has it more than once."),
            ));
        }
        Ok(Some(Bound::labelled(first.reference(), name)))
    }

    fn variable(&self, parts: &[String]) -> Option<Root> {
        let session = &self.resolver.shared.session;
        let Variable { block, value, parts: used, .. } = session.variable(parts)?;
        let owner = match block {
            Some(block) => format!("local.{}", session.blocks[block].label.as_deref().unwrap_or("block")),
            None => "system.session".to_owned(),
        };
        let name = &parts[used - 1];
        let text = format!("variablereference({owner}.{name}={})", value.value);
        Some((Bound { text, ..Bound::labelled(value.typed(), name) }, used))
    }

    /// A function that needs no parentheses, or in DuckDB's dialect a table's row as a struct.
    fn keyword(&self, parts: &[String]) -> Result<Option<Bound>> {
        if let Some(metadata) = crate::source_file::metadata(parts).filter(|_| !self.resolver.is_duckdb()) {
            return self.bind(&metadata).map(Some);
        }
        let [name] = parts else { return Ok(None) };
        let lower = name.to_lowercase();
        match lower.as_str() {
            "grouping__id" => {
                let id = self.call(&Call::new("grouping_id", []))?;
                Ok(Some(Bound { label: Some(name.clone()), ..id }))
            }
            "current_date" | "current_timestamp" | "current_time" | "current_user" | "session_user" | "user"
                if find(&lower, self.resolver.semantics.dialect).is_some() =>
            {
                self.call(&Call::new(&lower, [])).map(Some)
            }
            _ if self.resolver.is_duckdb() && self.columns.iter().any(|column| self.qualifies(parts, column)) => {
                let star = headrace_plan::expr::Star { qualifier: parts.to_vec(), ..Default::default() };
                let semantics = self.resolver.semantics.spark(true);
                let in_spark = crate::resolver::Resolver { semantics: &semantics, ..self.resolver };
                let row = in_spark.scope(self.columns).value(&Syntax::call("struct", [Syntax::Star(star)]))?;
                Ok(Some(Bound::labelled(row, name)))
            }
            _ => Ok(None),
        }
    }

    pub fn unresolved(&self, parts: &[String]) -> Error {
        const MOST_SHOWN: usize = 12;
        let visible: Vec<&Column> = self.columns.iter().filter(|column| !column.hidden).collect();
        let written = parts.iter().filter(|part| *part != headrace_sql::ANY_VARIABLE);
        let mut message = format!("There is no column named {}.", quoted(written));
        if visible.is_empty() {
            return Error::analysis("UNRESOLVED_COLUMN.WITHOUT_SUGGESTION", message);
        }
        let show = |column: &&Column| if parts.len() > 1 { column.quoted() } else { quoted([&column.name]) };
        let shown: Vec<String> = visible.iter().take(MOST_SHOWN).map(show).collect();
        message += &format!(" The columns are {}", shown.join(", "));
        message += &if visible.len() > MOST_SHOWN {
            format!(" and {} more.", visible.len() - MOST_SHOWN)
        } else {
            ".".to_owned()
        };
        if visible[0].name == "_c0" {
            message += " If the first line of a CSV file names the columns, set its option `header` to true.";
        }
        let spell = |column: &&Column| match column.qualifier.last() {
            Some(table) if parts.len() > 1 => format!("{table}.{}", column.name),
            _ => column.name.clone(),
        };
        Error::analysis("UNRESOLVED_COLUMN.WITH_SUGGESTION", message)
            .suggesting(&parts.join("."), visible.iter().map(spell))
    }
}
