//! `PIVOT` and `UNPIVOT`, as clauses and as DuckDB's statements.

use headrace_plan::relation::{ExprGroup, Pivot, Unpivot};
use headrace_plan::{Expr, Relation, Result};
use sqlparser::tokenizer::Token;

use crate::parser::Parser;

impl Parser<'_> {
    pub fn at_pivot(&self) -> bool {
        self.is_any(0, &["PIVOT", "UNPIVOT"])
    }

    pub fn pivot_clause(&mut self, input: Relation) -> Result<Relation> {
        let relation = if self.eat("PIVOT") {
            self.parenthesized(|parser| {
                let aggregates = parser.list(Self::aliased_before_for)?;
                parser.expect("FOR")?;
                let keys = parser.one_or_many(Self::value_expr)?;
                parser.expect("IN")?;
                let values = Some(parser.parenthesized_list(Self::expr_group)?);
                let group_by = parser.after("GROUP BY", |parser| parser.list(Self::expr))?;
                Ok(Relation::Pivot(Box::new(Pivot { input, group_by, keys, values, aggregates })))
            })?
        } else {
            self.skip(1);
            let include_nulls = self.eat_any(&["INCLUDE NULLS", "EXCLUDE NULLS"]) == Some("INCLUDE NULLS");
            self.parenthesized(|parser| {
                let value_columns = parser.one_or_many(Self::name)?;
                parser.expect("FOR")?;
                let name_column = parser.name()?;
                parser.expect("IN")?;
                let columns = parser.parenthesized_list(Self::expr_group)?;
                Ok(Relation::Unpivot(Box::new(Unpivot {
                    input,
                    ids: None,
                    columns,
                    name_column,
                    value_columns,
                    include_nulls,
                })))
            })?
        };
        self.aliased(relation)
    }

    fn aliased_before_for(&mut self) -> Result<Expr> {
        let expr = self.expr()?;
        let has_alias = self.eat("AS") || self.at_bare_alias() && !self.at("FOR");
        Ok(if has_alias { expr.alias(self.name()?) } else { expr })
    }

    fn expr_group(&mut self) -> Result<ExprGroup> {
        let exprs = self.one_or_many(Self::expr)?;
        let has_alias = self.eat("AS") || self.at_bare_alias();
        Ok(ExprGroup { exprs, alias: has_alias.then(|| self.name_or_string()).transpose()? })
    }

    /// `PIVOT t ON key [IN (...)] USING f(x) [GROUP BY ...]` and `UNPIVOT t ON a, b [INTO NAME n VALUE v]`.
    pub fn pivot_statement(&mut self) -> Result<Relation> {
        let is_pivot = self.at("PIVOT");
        self.skip(1);
        let input = self.table_reference()?;
        self.expect("ON")?;
        if !is_pivot {
            let columns = self.list(Self::expr_group)?;
            let (mut name_column, mut value_columns) = ("name".to_owned(), vec!["value".to_owned()]);
            if self.eat("INTO NAME") {
                name_column = self.name_or_string()?;
                if self.eat_any(&["VALUE", "VALUES"]).is_none() {
                    return self.expected("VALUE");
                }
                value_columns = self.list(Self::name_or_string)?;
            }
            let unpivot = Unpivot { input, ids: None, columns, name_column, value_columns, include_nulls: false };
            return Ok(Relation::Unpivot(Box::new(unpivot)));
        }
        let keys = self.list(Self::value_expr)?;
        let values = self.after("IN", |parser| parser.parenthesized_list(Self::expr_group))?;
        if values.is_some() && (keys.len() > 1 || *self.peek(0) == Token::Comma) {
            return self.refuse("`IN` in a `PIVOT` on several columns");
        }
        let aggregates = self.after("USING", |parser| parser.list(Self::aliased_before_for))?;
        let aggregates = aggregates.unwrap_or_else(|| vec![Expr::call("count", [Expr::star()])]);
        let group_by = self.after("GROUP BY", |parser| parser.list(Self::expr))?;
        Ok(Relation::Pivot(Box::new(Pivot { input, group_by, keys, values, aggregates })))
    }
}
