//! Shorthand for the expressions and relations of plans that are built in code, not parsed.

use crate::expr::{Call, SortKey, Star, WindowSpec};
use crate::quoting::name_parts;
use crate::relation::{GroupBy, Join, JoinCriteria, JoinKind, Select};
use crate::{Dialect, Expr, Literal, Relation, Result};

pub const NULL: Expr = Expr::Literal(Literal::Null);

pub fn boolean(value: bool) -> Expr {
    Expr::Literal(Literal::Boolean(value))
}

pub fn long(value: i64) -> Expr {
    Expr::Literal(Literal::Long(value))
}

pub fn double(value: f64) -> Expr {
    Expr::Literal(Literal::Double(value))
}

pub fn unary(function: &str, argument: Expr) -> Expr {
    Expr::call(function, [argument])
}

pub fn binary(left: Expr, operator: &str, right: Expr) -> Expr {
    Expr::call(operator, [left, right])
}

pub fn all(conditions: impl IntoIterator<Item = Expr>) -> Expr {
    conditions.into_iter().reduce(|left, right| binary(left, "and", right)).unwrap_or(boolean(true))
}

pub fn any(conditions: impl IntoIterator<Item = Expr>) -> Expr {
    conditions.into_iter().reduce(|left, right| binary(left, "or", right)).unwrap_or(boolean(false))
}

pub fn is_in(value: Expr, list: Vec<Expr>) -> Expr {
    if list.is_empty() { boolean(false) } else { Expr::call("in", std::iter::once(value).chain(list)) }
}

/// `value` where `condition` holds, and NULL elsewhere.
pub fn when(condition: Expr, value: Expr) -> Expr {
    Expr::Case { operand: None, branches: vec![(condition, value)], otherwise: None }
}

pub fn unless_null(tested: Expr, value: Expr) -> Expr {
    when(unary("isnotnull", tested), value)
}

pub fn case(branches: Vec<(Expr, Expr)>, otherwise: Expr) -> Expr {
    if branches.is_empty() {
        return otherwise;
    }
    Expr::Case { operand: None, branches, otherwise: Some(Box::new(otherwise)) }
}

pub fn lambda(parameters: &[&str], body: Expr) -> Expr {
    Expr::Lambda { parameters: parameters.iter().map(ToString::to_string).collect(), body: Box::new(body) }
}

pub fn member(base: Expr, name: &str) -> Expr {
    Expr::Field { base: Box::new(base), name: name.to_owned() }
}

pub fn over(call: Call, window: WindowSpec) -> Expr {
    Expr::Window { call: Box::new(call), window: Box::new(window) }
}

/// `function(argument)` over all the rows with the same `keys`.
pub fn within(function: &str, argument: Expr, keys: &[Expr]) -> Expr {
    over(Call::new(function, [argument]), WindowSpec { partition_by: keys.to_vec(), ..WindowSpec::default() })
}

pub fn sort_key(expr: Expr, ascending: bool) -> SortKey {
    SortKey { expr, ascending, nulls_first: None }
}

/// The column that a parameter names. Spark reads it as `col()` does, so dots and backticks count.
pub fn column(name: &str, dialect: Dialect) -> Result<Expr> {
    let parts = |name: &str| match dialect {
        Dialect::Spark => name_parts(name),
        Dialect::DuckDb => Ok(vec![name.to_owned()]),
    };
    match name.strip_suffix(".*") {
        _ if name == "*" => Ok(Expr::star()),
        Some(qualifier) => Ok(star_of(parts(qualifier)?)),
        None => Ok(Expr::Column { parts: parts(name)?, position: None }),
    }
}

pub fn star_of(qualifier: Vec<String>) -> Expr {
    Expr::Star(Star { qualifier, ..Star::default() })
}

/// `column`, as a column of the relation called `alias`.
pub fn qualified(alias: &str, column: Expr) -> Expr {
    match column {
        Expr::Column { mut parts, position } => {
            parts.insert(0, alias.to_owned());
            Expr::Column { parts, position }
        }
        other => other,
    }
}

pub fn same_name(left: &str, right: &str) -> bool {
    if left.is_ascii() && right.is_ascii() {
        left.eq_ignore_ascii_case(right)
    } else {
        left.to_lowercase() == right.to_lowercase()
    }
}

/// The steps of a DataFrame, as methods of a relation.
pub trait Steps: Into<Relation> {
    /// Replaces the column in place, or adds it last.
    fn set(self, name: impl Into<String>, value: Expr) -> Relation {
        self.set_all(vec![(name.into(), value)])
    }

    fn set_all(self, columns: Vec<(String, Expr)>) -> Relation {
        Relation::WithColumns { input: Box::new(self.into()), columns }
    }

    fn without<S: Into<String>>(self, names: impl IntoIterator<Item = S>) -> Relation {
        Relation::Drop { input: Box::new(self.into()), names: names.into_iter().map(Into::into).collect() }
    }

    /// An absent column is an error only in DuckDB.
    fn rename(self, old: String, new: String, dialect: Dialect) -> Relation {
        Relation::Rename { input: Box::new(self.into()), names: vec![(old, new)], strict: dialect == Dialect::DuckDb }
    }

    /// The keys, then the aggregates.
    fn aggregate(self, keys: Vec<Expr>, aggregates: Vec<Expr>) -> Relation {
        let items = keys.iter().cloned().chain(aggregates).collect();
        let group_by = (!keys.is_empty()).then_some(GroupBy::Keys(keys));
        Relation::Select(Box::new(Select { group_by, ..Select::new(self.into(), items) }))
    }

    /// A cross join with a condition is an inner join.
    fn join(self, right: Relation, kind: JoinKind, criteria: JoinCriteria) -> Relation {
        let kind = if kind == JoinKind::Cross && criteria != JoinCriteria::None { JoinKind::Inner } else { kind };
        Relation::Join(Box::new(Join { left: self.into(), right, kind, criteria, lateral: false }))
    }

    fn sort(self, keys: Vec<SortKey>) -> Relation {
        Relation::Sort { input: Box::new(self.into()), keys }
    }

    fn limit(self, rows: i32) -> Relation {
        Relation::Limit { input: Box::new(self.into()), limit: Some(Expr::int(rows)), offset: None }
    }

    fn labelled(self, label: impl Into<String>, dialect: Dialect) -> Relation {
        Relation::Stage { label: label.into(), dialect, body: Box::new(self.into()) }
    }
}

impl Steps for Relation {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spark_names_have_parts_and_duckdb_names_do_not() {
        assert_eq!(name_parts("a.`b.c``d`.e f").unwrap(), ["a", "b.c`d", "e f"]);
        assert!(name_parts("a..b").is_err() && name_parts("`a").is_err());
        assert_eq!(column("s.*", Dialect::Spark).unwrap(), star_of(vec!["s".to_owned()]));
        assert_eq!(column("a.b", Dialect::DuckDb).unwrap(), Expr::column("a.b"));
    }
}
