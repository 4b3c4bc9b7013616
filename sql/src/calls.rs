//! Function calls, with the special forms of their arguments.

use headrace_plan::expr::{Call, Position, SortKey};
use headrace_plan::{Expr, Result};
use sqlparser::tokenizer::Token;

use crate::parser::Parser;

const TIME_UNITS: [&str; 11] =
    ["YEAR", "QUARTER", "MONTH", "WEEK", "DAY", "DAYOFYEAR", "HOUR", "MINUTE", "SECOND", "MILLISECOND", "MICROSECOND"];

/// Elsewhere, DuckDB's `->` reads JSON.
fn duckdb_takes_lambda(name: &str) -> bool {
    let stem = name.strip_prefix("list_").or(name.strip_prefix("array_")).unwrap_or(name);
    matches!(stem, "transform" | "apply" | "filter" | "reduce" | "columns")
}

impl Parser<'_> {
    /// Reads from the opening parenthesis on. `receiver` is the `x` of DuckDB's `x.f()`.
    pub fn call(&mut self, name: &str, position: Position, receiver: Option<Expr>) -> Result<Expr> {
        let mut call = self.plain_call(name, position, receiver)?;
        if self.eat("WITHIN GROUP (") {
            self.expect("ORDER BY")?;
            call.order_by.extend(self.list(Self::sort_key)?);
            self.close()?;
        }
        if self.eat("FILTER (") {
            if !self.eat("WHERE") && self.is_spark() {
                return self.expected("WHERE");
            }
            call.filter = Some(self.expr()?);
            self.close()?;
        }
        call.ignore_nulls = self.null_treatment().or(call.ignore_nulls);
        let call = Box::new(call);
        if !self.at("OVER") || self.ends_item(1) {
            return Ok(Expr::Call(call));
        }
        self.skip(1);
        Ok(Expr::Window { call, window: Box::new(self.window()?) })
    }

    /// A call up to its closing parenthesis.
    pub fn plain_call(&mut self, name: &str, position: Position, receiver: Option<Expr>) -> Result<Call> {
        let mut call = Call { position: Some(position), ..Call::new(name, receiver) };
        self.expect_token(&Token::LParen)?;
        if self.eat_token(&Token::RParen) {
            return Ok(call);
        }
        if !(call.args.is_empty() && self.special_arguments(&mut call)?) {
            self.arguments(&mut call)?;
        }
        self.close()?;
        Ok(call)
    }

    fn arguments(&mut self, call: &mut Call) -> Result<()> {
        if !self.ends_item(1) {
            call.distinct = self.eat_any(&["DISTINCT", "ALL"]) == Some("DISTINCT");
        }
        let lambdas = self.is_spark() || duckdb_takes_lambda(&call.name);
        let is_struct = self.is_spark() && call.name == "struct";
        call.args
            .extend(self.list(|parser| if is_struct { parser.struct_member() } else { parser.argument(lambdas) })?);
        let keywords: &[&str] = match (call.name.as_str(), call.args.len()) {
            ("substring" | "substr", 1) => &["FROM", "FOR"],
            ("overlay", 1) => &["PLACING", "FROM", "FOR"],
            _ => &[],
        };
        if call.name.starts_with("substr") && call.args.len() == 1 && self.is_any(0, keywords) {
            call.name = "substring".to_owned();
            call.args.extend(self.at("FOR").then(|| Expr::int(1)));
        }
        for keyword in keywords {
            call.args.extend(self.after(keyword, Self::expr)?);
        }
        if self.is_duckdb() && self.eat("ORDER BY") {
            call.order_by = self.list(Self::sort_key)?;
        }
        call.ignore_nulls = self.null_treatment();
        Ok(())
    }

    fn argument(&mut self, lambdas: bool) -> Result<Expr> {
        if self.is_name(0) && (*self.peek(1) == Token::RArrow || self.is_duckdb() && *self.peek(1) == Token::Assignment)
        {
            let name = self.name()?;
            self.skip(1);
            return Ok(Expr::NamedArgument { name, value: Box::new(self.expr()?) });
        }
        let parameters = if self.is_duckdb() && self.is_name(1) && self.eat("LAMBDA") {
            let parameters = self.list(Self::name)?;
            self.expect_token(&Token::Colon)?;
            parameters
        } else if lambdas && self.at_lambda() {
            let parameters = self.one_or_many(Self::name)?;
            self.skip(1);
            parameters
        } else {
            return self.expr();
        };
        Ok(Expr::Lambda { parameters, body: Box::new(self.expr()?) })
    }

    fn at_lambda(&self) -> bool {
        if !self.is_open(0) {
            return self.is_name(0) && *self.peek(1) == Token::Arrow;
        }
        let mut ahead = 1;
        while self.is_name(ahead) && *self.peek(ahead + 1) == Token::Comma {
            ahead += 2;
        }
        self.is_name(ahead) && *self.peek(ahead + 1) == Token::RParen && *self.peek(ahead + 2) == Token::Arrow
    }

    /// Reads arguments that have a syntax of their own. Says whether it read them all.
    fn special_arguments(&mut self, call: &mut Call) -> Result<bool> {
        match call.name.as_str() {
            "extract" if self.is_word(1, "FROM") => {
                call.args.push(Expr::string(self.name_or_string()?));
                self.skip(1);
                call.args.push(self.expr()?);
            }
            "position" => {
                let needle = self.value_expr()?;
                if !self.eat("IN") {
                    self.expect_token(&Token::Comma)?;
                    call.args.push(needle);
                    return Ok(false);
                }
                let haystack = self.expr()?;
                if self.is_spark() {
                    (call.name, call.args) = ("locate".to_owned(), vec![needle, haystack]);
                } else {
                    call.args = vec![haystack, needle];
                }
            }
            "trim" => self.trim_arguments(call)?,
            "timestampadd" | "dateadd" | "date_add" | "timestampdiff" | "datediff" | "date_diff" | "timediff"
                if self.is_spark() && self.is_any(0, &TIME_UNITS) && *self.peek(1) == Token::Comma =>
            {
                let position = self.position();
                let unit = self.name()?;
                self.skip(1);
                call.args = self.list(Self::expr)?;
                // With two arguments, `day` is a column.
                let first = if call.args.len() == 2 {
                    call.name = if call.name.ends_with("add") { "timestampadd" } else { "timestampdiff" }.to_owned();
                    Expr::string(unit)
                } else {
                    Expr::Column { parts: vec![unit], position: Some(position) }
                };
                call.args.insert(0, first);
            }
            "timestampadd" | "timestampdiff" if self.is_spark() => {
                let message =
                    format!("The first argument of `{}` is one of {}, unquoted.", call.name, TIME_UNITS.join(", "));
                return self.invalid("INVALID_PARAMETER_VALUE", message);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Spark's functions take the characters first, and DuckDB's take them last.
    fn trim_arguments(&mut self, call: &mut Call) -> Result<()> {
        let side = if self.ends_item(1) && !self.is_word(1, "FROM") {
            None
        } else {
            self.eat_any(&["BOTH", "LEADING", "TRAILING"])
        };
        match side {
            Some("LEADING") => call.name = "ltrim".to_owned(),
            Some("TRAILING") => call.name = "rtrim".to_owned(),
            _ => {}
        }
        if !self.at("FROM") {
            call.args = self.list(Self::expr)?;
        }
        if let Some(source) = self.after("FROM", Self::expr)? {
            call.args.insert(if self.is_spark() { call.args.len() } else { 0 }, source);
        }
        Ok(())
    }

    fn null_treatment(&mut self) -> Option<bool> {
        self.eat_any(&["IGNORE NULLS", "RESPECT NULLS"]).map(|phrase| phrase == "IGNORE NULLS")
    }

    pub fn sort_key(&mut self) -> Result<SortKey> {
        let expr = self.expr()?;
        Ok(self.sort_direction(expr))
    }

    pub fn sort_direction(&mut self, expr: Expr) -> SortKey {
        let ascending = self.eat_any(&["ASC", "DESC"]) != Some("DESC");
        let nulls_first = self.eat_any(&["NULLS FIRST", "NULLS LAST"]).map(|phrase| phrase == "NULLS FIRST");
        SortKey { expr, ascending, nulls_first }
    }
}
