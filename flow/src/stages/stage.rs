//! What a stage's function is given: its parameters, and ways to read them as columns, SQL and tables.

use headrace_plan::relation::{Select, TableName};
use headrace_plan::shorthand::{Steps, column, same_name};
use headrace_plan::{Dialect, Expr, Field, Relation, Result};

use crate::connector::table_name;
use crate::item::{Fields, Item};
use crate::pipeline::Context;
use crate::scope::Scope;
use crate::yaml::Value;

pub struct Stage<'a> {
    pub params: Fields<'a>,
    pub aggregators: Option<Item<'a>>,
    pub dialect: Dialect,
    pub label: &'a str,
    pub context: Context<'a>,
    pub scope: Scope<'a>,
}

impl Stage<'_> {
    /// The column that `name`, a part of `item`, names.
    pub fn column_in(&self, item: Item<'_>, name: &str) -> Result<Expr> {
        column(name, self.dialect).map_err(|error| item.locate(error))
    }

    pub fn column_of(&self, item: Item<'_>) -> Result<Expr> {
        self.column_in(item, &item.name()?)
    }

    pub fn column(&self, key: &str) -> Result<Expr> {
        self.column_of(self.params.need(key)?)
    }

    pub fn column_or(&self, key: &str, default: &str) -> Result<Expr> {
        self.params.get(key).map_or_else(|| column(default, self.dialect), |item| self.column_of(item))
    }

    pub fn columns(&self, key: &str) -> Result<Vec<Expr>> {
        self.params.need(key)?.scalars(|item| self.column_of(item))
    }

    /// YAML reads `a, b` as one name, which a stage that skips absent columns would pass over.
    pub fn names(&self, key: &str) -> Result<Vec<String>> {
        let item = self.params.need(key)?;
        match item.value {
            Value::Scalar(text) if text.contains(',') => {
                Err(item.invalid(format!("Write a list of columns in brackets: `{key}: [{text}]`.")))
            }
            _ => item.names(),
        }
    }

    /// The names in a list that may not be empty.
    pub fn some_names(&self, key: &str) -> Result<Vec<String>> {
        let item = self.params.need(key)?;
        if item.is_empty() {
            return Err(item.invalid(format!("`{key}` needs at least one column.")));
        }
        self.names(key)
    }

    pub fn some_columns(&self, key: &str) -> Result<Vec<Expr>> {
        self.some_names(key).and_then(|_| self.columns(key))
    }

    /// The select item that `sql`, a part of `item`, is. It keeps its alias.
    pub fn select_item(&self, item: Item<'_>, sql: &str) -> Result<Expr> {
        let mut expr = headrace_sql::parse_expr(sql, self.dialect).map_err(|error| item.locate(error))?;
        self.scope.bind_subqueries(sql, &mut expr)?;
        Ok(expr)
    }

    /// An expression, without any alias, since the stage names it.
    pub fn expr(&self, item: Item<'_>) -> Result<Expr> {
        Ok(match self.select_item(item, &item.sql(self.dialect)?)? {
            Expr::Alias { expr, names } if names.len() == 1 => *expr,
            other => other,
        })
    }

    pub fn filter_expression(&self) -> Result<Option<Expr>> {
        self.params.filled("filterExpression").map(|item| self.expr(item)).transpose()
    }

    /// Parses `sql`, a query around the fragment in `item`. The fragment may not add clauses of its own.
    fn around_fragment(&self, item: Item<'_>, sql: &str, wanted: &str) -> Result<Select> {
        match headrace_sql::parse_query(sql, self.dialect).map_err(|error| item.locate(error))? {
            Relation::Select(select)
                if select.group_by.is_none()
                    && select.filter.is_none()
                    && select.having.is_none()
                    && select.qualify.is_none() =>
            {
                Ok(*select)
            }
            _ => Err(item.invalid(format!("`{}` must be {wanted}, and nothing more.", item.key))),
        }
    }

    /// `SELECT <item> FROM input`.
    pub fn select_list(&self, item: Item<'_>, input: Relation) -> Result<Relation> {
        let sql = format!("SELECT {}\nFROM input", item.sql(self.dialect)?);
        let mut select = self.around_fragment(item, &sql, "a select list")?;
        select.items.iter_mut().try_for_each(|expr| self.scope.bind_subqueries(&sql, expr))?;
        Ok(Relation::Select(Box::new(Select { input, ..select })))
    }

    /// Anything that may follow `FROM`: a table, a subquery, or in DuckDB a quoted path.
    pub fn table_expression(&self, item: Item<'_>) -> Result<Relation> {
        let sql = format!("SELECT * FROM {}", item.sql(self.dialect)?);
        self.scope.bind(&sql, self.around_fragment(item, &sql, "a table")?.input)
    }

    /// The temporary or catalog table that the parameter names, narrowed by any `filterExpression`.
    pub fn table(&self, key: &str) -> Result<Relation> {
        let name = table_name(self.params.need(key)?)?;
        let table = match self.temporary(&name) {
            Some(only) => self.scope.bind(only, Relation::table(name.clone()))?,
            None => Relation::table(name),
        };
        Ok(self.filter_expression()?.into_iter().fold(table, Relation::filter))
    }

    /// The name's one part, if it is a temporary table's.
    pub fn temporary<'n>(&self, name: &'n TableName) -> Option<&'n str> {
        let [only] = name.0.as_slice() else { return None };
        self.scope.tables.iter().any(|table| same_name(&table.name, only)).then_some(only)
    }

    pub async fn inspect(&self, relation: Relation) -> Result<Vec<Field>> {
        self.context.inspector.columns(&relation.labelled(self.label, self.dialect)).await
    }
}
