//! Queries: CTEs, set operations, `SELECT` and the clauses that order and cut a result.

use std::rc::Rc;

use headrace_plan::relation::{Cte, Select, SetOperator};
use headrace_plan::shorthand::{Steps, sort_key};
use headrace_plan::{Expr, Literal, Relation, Result};
use sqlparser::tokenizer::Token;

use crate::duckdb_names::named_as_in_duckdb;
use crate::parser::Parser;

/// The name of a hint on a CTE's query, which holds its `MAX RECURSION LEVEL`. No user can write it.
pub const RECURSION_LEVELS: &str = "RECURSION_LEVELS";

/// Words that start a clause, and so are an alias only where no clause can start.
const CLAUSE_WORDS: [&str; 20] = [
    "FROM",
    "WHERE",
    "GROUP",
    "HAVING",
    "WINDOW",
    "QUALIFY",
    "ORDER",
    "SORT",
    "CLUSTER",
    "DISTRIBUTE",
    "LIMIT",
    "OFFSET",
    "FETCH",
    "UNION",
    "EXCEPT",
    "MINUS",
    "INTERSECT",
    "LATERAL",
    "SELECT",
    "INTO",
];

impl Parser<'_> {
    /// Whether a query starts at a token, rather than an expression that begins with a keyword-like name.
    pub fn is_query(&self, ahead: usize) -> bool {
        let has_operand = || match self.peek(ahead + 1) {
            Token::Word(_) => {
                !self.is_any(ahead + 1, &["IS", "IN", "AND", "OR", "LIKE", "NOT", "BETWEEN", "AS", "FROM"])
            }
            token => matches!(token, Token::LParen | Token::Minus | Token::Number(..) | Token::SingleQuotedString(_)),
        };
        self.is_any(ahead, &["SELECT", "WITH"])
            || self.is_any(ahead, &["VALUES", "FROM", "TABLE"]) && has_operand()
            || self.is_duckdb() && self.is_any(ahead, &["PIVOT", "UNPIVOT"])
    }

    /// Whether parentheses open at a token and hold just a query.
    pub fn is_subquery(&self, mut ahead: usize) -> bool {
        while self.is_open(ahead) && self.is_open(ahead + 1) {
            ahead += 1;
            let next = self.past(ahead);
            if *self.peek(next) != Token::RParen {
                let continues = self.is_clause(next) && !self.is_any(next, &["LATERAL", "FROM"]);
                return continues || *self.peek(next) == Token::VerticalBarRightAngleBracket;
            }
        }
        self.is_open(ahead) && self.is_query(ahead + 1)
    }

    pub fn is_clause(&self, ahead: usize) -> bool {
        self.is_any(ahead, &CLAUSE_WORDS)
    }

    pub fn at_subquery(&self) -> bool {
        self.is_subquery(0)
    }

    pub fn query(&mut self) -> Result<Relation> {
        let with = self.with_clause()?;
        Ok(with(self.query_body()?))
    }

    /// Reads a `WITH`, if there is one, and gives what puts a query under it.
    pub fn with_clause(&mut self) -> Result<impl FnOnce(Relation) -> Relation + use<>> {
        let (mut ctes, mut recursive) = (Vec::new(), false);
        if self.eat("WITH") {
            recursive = !self.is_word(1, "AS") && self.eat("RECURSIVE");
            ctes = self.nested(|parser| parser.list(Self::cte))?;
        }
        let mut names = std::collections::HashSet::new();
        if let Some(Cte { name, .. }) = ctes.iter().find(|cte| !names.insert(cte.name.to_lowercase())) {
            return self.invalid("DUPLICATED_CTE_NAMES", format!("The `WITH` defines `{name}` twice."));
        }
        Ok(move |body| if ctes.is_empty() { body } else { Relation::With { ctes, recursive, body: Box::new(body) } })
    }

    fn cte(&mut self) -> Result<Cte> {
        let name = self.name()?;
        let columns = if self.at_subquery() { Vec::new() } else { self.optional_names()? };
        self.refuse_any(&["USING KEY"])?;
        let levels = self.after("MAX RECURSION LEVEL", |parser| parser.number("a number of levels"))?;
        self.eat("AS");
        self.eat_any(&["MATERIALIZED", "NOT MATERIALIZED"]);
        let mut query = self.parenthesized(Self::query)?;
        if let Some(levels) = levels {
            query = Relation::Hint {
                input: Box::new(query),
                name: RECURSION_LEVELS.to_owned(),
                args: vec![Expr::int(levels)],
            };
        }
        self.chain()?;
        Ok(Cte { name, columns, query })
    }

    /// A query without its `WITH`.
    pub fn query_body(&mut self) -> Result<Relation> {
        self.nested(|parser| {
            let outer_windows = Rc::clone(&parser.windows);
            let relation = parser.set_operations(false)?;
            let mut relation = parser.organization(relation)?;
            while parser.eat_token(&Token::VerticalBarRightAngleBracket) {
                relation = parser.pipe(relation)?;
                parser.chain()?;
            }
            parser.windows = outer_windows;
            Ok(relation)
        })
    }

    /// `INTERSECT` binds more tightly than the others.
    fn set_operations(&mut self, intersections_only: bool) -> Result<Relation> {
        let outer_windows = Rc::clone(&self.windows);
        let mut left = self.nested(Self::query_term)?;
        while self.at("INTERSECT") || !intersections_only && self.at_set_operator() {
            self.windows = Rc::clone(&outer_windows);
            let intersects = self.at("INTERSECT");
            left = self.set_operation(left, |parser| {
                parser.nested(|parser| if intersects { parser.query_term() } else { parser.set_operations(true) })
            })?;
            self.chain()?;
        }
        Ok(left)
    }

    pub fn at_set_operator(&self) -> bool {
        self.is_any(0, &["UNION", "EXCEPT", "MINUS", "INTERSECT"])
    }

    pub fn set_operation(
        &mut self,
        left: Relation,
        right: impl FnOnce(&mut Self) -> Result<Relation>,
    ) -> Result<Relation> {
        let operator = match self.name()?.to_uppercase().as_str() {
            "UNION" => SetOperator::Union,
            "INTERSECT" => SetOperator::Intersect,
            _ => SetOperator::Except,
        };
        let all = self.eat_any(&["ALL", "DISTINCT"]) == Some("ALL");
        let by_name = self.is_duckdb() && operator == SetOperator::Union && self.eat("BY NAME");
        Ok(Relation::SetOperation { operator, all, by_name, left: Box::new(left), right: Box::new(right(self)?) })
    }

    pub fn query_term(&mut self) -> Result<Relation> {
        if self.is_open(0) {
            self.parenthesized(Self::query)
        } else if self.at("SELECT") {
            self.select(None)
        } else if self.eat("FROM") {
            let input = self.relations()?;
            if self.at("SELECT") {
                self.select(Some(input))
            } else {
                self.select_clauses(Select::new(input, vec![Expr::star()]))
            }
        } else if self.eat("TABLE") {
            Ok(Relation::table(self.table_name()?))
        } else if self.at("VALUES") {
            let values = self.values()?;
            if self.is_spark() { self.aliased(values) } else { Ok(values) }
        } else if self.is_duckdb() && self.is_any(0, &["PIVOT", "UNPIVOT"]) {
            self.pivot_statement()
        } else {
            self.expected("a query")
        }
    }

    pub fn values(&mut self) -> Result<Relation> {
        self.skip(1);
        let mut rows = Vec::new();
        loop {
            let is_row = self.is_open(0) && !self.at_subquery() && !self.continues_value(self.past(0));
            rows.push(if is_row { self.parenthesized_list(Self::struct_member)? } else { vec![self.expr()?] });
            // A name alone after a comma is the next table of a `FROM`.
            let next_is_table = self.is_name(1) && !self.is_open(2) && !self.is_string(2);
            let next_is_row =
                !next_is_table || self.is_any(1, &["NULL", "TRUE", "FALSE", "INTERVAL", "CASE", "CURRENT_DATE"]);
            if !next_is_row || !self.eat_token(&Token::Comma) || self.is_duckdb() && self.ends_item(0) {
                return Ok(Relation::Values(rows));
            }
        }
    }

    fn continues_value(&self, ahead: usize) -> bool {
        !self.ends_item(ahead) && !self.is_name(ahead) && *self.peek(ahead) != Token::VerticalBarRightAngleBracket
    }

    /// `input` is given if `FROM` came first.
    pub fn select(&mut self, input: Option<Relation>) -> Result<Relation> {
        self.declare_windows()?;
        self.skip(1);
        let mut hints = Vec::new();
        for parser in self.hints()?.into_iter().filter(|_| self.is_spark()) {
            hints.extend(parser.whole(Parser::hint_list)?);
        }
        let mut select = Select::new(Relation::OneRow, Vec::new());
        if self.is_duckdb() && self.eat("DISTINCT ON") {
            select.distinct_on = self.parenthesized_list(Self::expr)?;
        } else if !self.ends_item(1) {
            select.distinct = self.eat_any(&["DISTINCT", "ALL"]) == Some("DISTINCT");
        }
        select.items = self.list(Self::select_item)?;
        if self.is_duckdb() {
            select.items = select.items.into_iter().map(named_as_in_duckdb).collect();
        }
        select.input = match input {
            Some(input) => input,
            None => self.after("FROM", Self::relations)?.unwrap_or(Relation::OneRow),
        };
        let relation = self.select_clauses(select)?;
        hints.into_iter().rev().try_fold(relation, |input, (name, args)| {
            self.chain().map(|()| Relation::Hint { input: Box::new(input), name, args })
        })
    }

    fn hint_list(&mut self) -> Result<Vec<(String, Vec<Expr>)>> {
        let mut hints = Vec::new();
        while !self.at_end() {
            let name = self.name()?.to_lowercase();
            let args =
                if self.eat_token(&Token::LParen) { self.list_until(&Token::RParen, Self::expr)? } else { Vec::new() };
            hints.push((name, args));
            self.eat_token(&Token::Comma);
        }
        Ok(hints)
    }

    /// From the lateral views to `QUALIFY`.
    fn select_clauses(&mut self, mut select: Select) -> Result<Relation> {
        select.input = self.lateral_views(select.input)?;
        select.filter = self.after("WHERE", Self::expr)?;
        select.group_by = self.after("GROUP BY", Self::group_by)?;
        select.having = self.after("HAVING", Self::expr)?;
        self.skip_window_clause()?;
        select.qualify = self.after("QUALIFY", Self::expr)?;
        self.skip_window_clause()?;
        if self.is_duckdb() && self.eat("USING SAMPLE") {
            select.input = self.sample(select.input)?;
        }
        Ok(Relation::Select(Box::new(select)))
    }

    pub fn select_item(&mut self) -> Result<Expr> {
        if self.at("FROM") && !self.ends_item(1) && (self.is_name(1) || self.is_open(1)) {
            return if self.text_since(self.index().saturating_sub(1)) == "," {
                self.invalid(
                    "TRAILING_COMMA_IN_SELECT",
                    "There is a comma after the last item of the SELECT. Remove it.",
                )
            } else {
                self.expected("an expression")
            };
        }
        if self.is_duckdb() && (self.is_name(0) || self.is_string(0)) && *self.peek(1) == Token::Colon {
            let name = self.name_or_string()?;
            self.skip(1);
            return Ok(self.expr()?.alias(name));
        }
        if self.is_spark() && self.at("TRANSFORM (") && self.is_any(self.past(1), &["USING", "ROW"]) {
            return self.refuse("`TRANSFORM ... USING`, which runs a script");
        }
        let expr = self.expr()?;
        let names = if self.eat("AS") {
            if self.is_spark() { self.one_or_many(Self::name)? } else { vec![self.name_or_string()?] }
        } else if self.at_bare_alias() {
            vec![self.name()?]
        } else {
            return Ok(expr);
        };
        Ok(Expr::Alias { expr: Box::new(expr), names })
    }

    pub fn at_bare_alias(&self) -> bool {
        let starts_clause = if self.is_any(0, &["GROUP", "ORDER", "SORT", "CLUSTER", "DISTRIBUTE"]) {
            self.is_word(1, "BY")
        } else if self.is_any(0, &["LIMIT", "OFFSET", "WINDOW", "FETCH"]) {
            !(self.ends_item(1) || self.is_clause(1)) || matches!(self.peek(1), Token::EOF | Token::SemiColon)
        } else {
            self.is_clause(0) || self.at("USING SAMPLE")
        };
        self.is_name(0) && !starts_clause
    }

    /// `ORDER BY` and its kin, `LIMIT` and `OFFSET`.
    pub fn organization(&mut self, mut relation: Relation) -> Result<Relation> {
        let repartition = |input, by| Relation::Repartition { input: Box::new(input), by };
        if let Some(keys) = self.after("ORDER BY", |parser| parser.list(Self::sort_key))? {
            relation = relation.sort(keys);
        } else if self.eat("CLUSTER BY") {
            let (by, length) = self.measured(|parser| parser.list(Self::expr))?;
            self.repeat(length, 1)?;
            let keys = by.iter().map(|expr| sort_key(expr.clone(), true)).collect();
            relation = repartition(relation, by).sort(keys);
        } else {
            if let Some(by) = self.after("DISTRIBUTE BY", |parser| parser.list(Self::expr))? {
                relation = repartition(relation, by);
            }
            if let Some(keys) = self.after("SORT BY", |parser| parser.list(Self::sort_key))? {
                relation = relation.sort(keys);
            }
        }
        if ["CLUSTER BY", "DISTRIBUTE BY", "SORT BY"].iter().any(|clause| self.at(clause)) {
            let message = "Use just one of ORDER BY, CLUSTER BY, and DISTRIBUTE BY with SORT BY.";
            return self.invalid("UNSUPPORTED_FEATURE", message);
        }
        self.skip_window_clause()?;
        let mut limit = self.limit()?;
        let offset = self.after("OFFSET", Self::expr)?;
        if self.is_duckdb() && limit.is_none() {
            self.eat_any(&["ROWS", "ROW"]);
            limit = self.limit()?;
        }
        if limit.is_none() && offset.is_none() {
            return Ok(relation);
        }
        Ok(Relation::Limit { input: Box::new(relation), limit, offset })
    }

    fn limit(&mut self) -> Result<Option<Expr>> {
        if self.is_duckdb() && self.eat_any(&["FETCH FIRST", "FETCH NEXT"]).is_some() {
            let count = if self.is_any(0, &["ROW", "ROWS"]) { Expr::int(1) } else { self.expr()? };
            return self
                .eat_any(&["ROW ONLY", "ROWS ONLY"])
                .map_or_else(|| self.expected("ROWS ONLY"), |_| Ok(Some(count)));
        }
        if self.eat("LIMIT ALL") {
            return Ok(None);
        }
        let limit = self.after("LIMIT", Self::expr)?;
        if limit.is_some() && (*self.peek(0) == Token::Mod || self.at("PERCENT")) {
            return self.refuse("a `LIMIT` in percent");
        }
        Ok(limit.filter(|limit| self.is_spark() || *limit != Expr::Literal(Literal::Null)))
    }
}
