//! Operands: literals, names, `CASE`, casts, subqueries, and what may follow them.

use headrace_plan::expr::Star;
use headrace_plan::{DataType, Expr, Literal, Result};
use sqlparser::tokenizer::Token;

use crate::numbers::{duckdb_number, spark_number};
use crate::operators::call_at;
use crate::parser::Parser;

/// Words that DuckDB never takes for a column's name.
const DUCKDB_RESERVED: [&str; 20] = [
    "AND", "AS", "ASC", "DESC", "DISTINCT", "ELSE", "END", "FROM", "GROUP", "HAVING", "IN", "LIMIT", "ON", "OR",
    "ORDER", "SELECT", "THEN", "UNION", "WHEN", "WHERE",
];

impl Parser<'_> {
    /// An operand with its subscripts, fields and `::` casts.
    pub fn postfixed(&mut self) -> Result<Expr> {
        let mut base = self.primary()?;
        loop {
            base = match self.peek(0) {
                Token::DoubleColon => {
                    self.skip(1);
                    base.cast(self.data_type()?)
                }
                Token::LBracket => self.subscript(base)?,
                Token::Period if *self.peek(1) == Token::Mul => return self.refuse("`.*` after anything but a name"),
                Token::Period if self.is_duckdb() && self.is_open(2) => {
                    self.skip(1);
                    let position = self.position();
                    let name = self.name()?;
                    self.call(&name, position, Some(base))?
                }
                Token::Period => {
                    self.skip(1);
                    Expr::Field { base: Box::new(base), name: self.name()? }
                }
                Token::Colon if self.is_spark() => self.variant_path(base)?,
                _ if self.at("COLLATE") && !self.ends_item(1) => {
                    if self.is_duckdb() {
                        return self.refuse("collations in DuckDB's dialect");
                    }
                    let position = self.position();
                    self.skip(1);
                    call_at(position, "collate", [base, Expr::string(self.name()?)])
                }
                _ => return Ok(base),
            };
            self.chain()?;
        }
    }

    /// Spark's `variant:a.b[0]`.
    fn variant_path(&mut self, base: Expr) -> Result<Expr> {
        let (position, mut path) = (self.position(), "$".to_owned());
        self.skip(1);
        loop {
            if self.eat_token(&Token::LBracket) {
                path += &if self.is_string(0) {
                    format!("['{}']", self.string()?)
                } else {
                    format!("[{}]", self.number::<u32>("an index")?)
                };
                self.expect_token(&Token::RBracket)?;
            } else if path == "$" || self.eat_token(&Token::Period) {
                path += &format!("['{}']", self.name()?);
            } else {
                return Ok(call_at(position, "variant_get", [base, Expr::string(path)]));
            }
        }
    }

    fn subscript(&mut self, base: Expr) -> Result<Expr> {
        let position = self.position();
        self.skip(1);
        let from = if self.is_duckdb() && *self.peek(0) == Token::Colon { Expr::int(1) } else { self.expr()? };
        if self.is_spark() || !self.eat_token(&Token::Colon) {
            self.expect_token(&Token::RBracket)?;
            return Ok(Expr::Subscript { base: Box::new(base), index: Box::new(from) });
        }
        let to = if *self.peek(0) == Token::RBracket { Expr::int(-1) } else { self.expr()? };
        if *self.peek(0) == Token::Colon {
            return self.refuse("a slice with a step");
        }
        self.expect_token(&Token::RBracket)?;
        Ok(call_at(position, "array_slice", [base, from, to]))
    }

    pub fn primary(&mut self) -> Result<Expr> {
        match self.peek(0) {
            Token::Number(..) | Token::Minus => {
                let position = self.position();
                let text: String = self.number("a number")?;
                if self.is_spark() { spark_number(&text) } else { duckdb_number(&text) }
                    .map_err(|error| error.at(position))
            }
            Token::SingleQuotedString(_) => Ok(Expr::string(self.string()?)),
            Token::LParen => self.parenthesized_expr(),
            Token::Mul => self.star(Vec::new()),
            Token::Colon if self.is_spark() => {
                self.skip(1);
                let name = self.name()?;
                self.parameter(Some(name))
            }
            Token::Placeholder(text) if self.is_spark() && text == "?" => {
                self.skip(1);
                self.parameter(None)
            }
            Token::Placeholder(text) => {
                match text.strip_prefix('$').filter(|name| name.starts_with(char::is_alphabetic)) {
                    Some(name) if self.is_duckdb() => {
                        let parameter = Expr::Parameter(name.to_owned());
                        self.skip(1);
                        Ok(parameter)
                    }
                    _ if text.starts_with('?') => self.refuse("parameters by position; give each a name"),
                    _ => self.expected("an expression"),
                }
            }
            Token::LBracket if self.is_duckdb() => self.list_literal(),
            Token::LBrace if self.is_duckdb() => {
                let fields = self.braced_pairs(Self::name_or_string)?.into_iter();
                Ok(Expr::call(
                    "struct_pack",
                    fields.map(|(name, value)| Expr::NamedArgument { name, value: Box::new(value) }),
                ))
            }
            Token::Word(_) => match self.keyword_expr()? {
                Some(expr) => Ok(expr),
                None => self.named(),
            },
            _ => self.expected("an expression"),
        }
    }

    /// The function that `(a, b)` stands for.
    pub fn tuple_function(&self) -> &'static str {
        if self.is_spark() { "struct" } else { "row" }
    }

    fn parenthesized_expr(&mut self) -> Result<Expr> {
        if self.at_subquery() {
            return Ok(Expr::ScalarSubquery(Box::new(self.parenthesized(Self::query)?)));
        }
        let mut items = self.parenthesized_list(Self::struct_member)?;
        match items.as_slice() {
            [Expr::Alias { .. }] => self.expected("no alias inside the parentheses before it"),
            [_] => Ok(items.remove(0)),
            _ => Ok(Expr::call(self.tuple_function(), items)),
        }
    }

    pub fn struct_member(&mut self) -> Result<Expr> {
        let expr = self.expr()?;
        let has_alias = self.is_spark() && (self.eat("AS") || self.is_name(0) && self.ends_item(1));
        Ok(if has_alias { expr.alias(self.name()?) } else { expr })
    }

    /// An expression that a keyword starts, unless the word is used as a name here.
    fn keyword_expr(&mut self) -> Result<Option<Expr>> {
        let Some(word) = self.word(0).map(str::to_uppercase) else { return Ok(None) };
        let position = self.position();
        let duckdb = self.is_duckdb();
        let one_word = match word.as_str() {
            "NULL" => Expr::Literal(Literal::Null),
            _ if *self.peek(1) == Token::Period => return Ok(None),
            "TRUE" | "FALSE" => Expr::Literal(Literal::Boolean(word == "TRUE")),
            "IDENTIFIER" if self.at_computed_column() => {
                self.skip(1);
                return Ok(Some(call_at(position, "identifier", [self.parenthesized(Self::expr)?])));
            }
            "CASE" if !self.ends_item(1) => return self.case().map(Some),
            "INTERVAL" if self.at_interval() => return self.interval().map(Some),
            "CAST" | "TRY_CAST" if self.is_open(1) => {
                self.skip(2);
                let expr = Box::new(self.expr()?);
                self.expect("AS")?;
                let to = self.data_type()?;
                self.close()?;
                return Ok(Some(Expr::Cast { expr, to, is_try: word == "TRY_CAST" }));
            }
            "EXISTS" if self.is_subquery(1) => {
                self.skip(1);
                return Ok(Some(Expr::Exists(Box::new(self.parenthesized(Self::query)?))));
            }
            "ARRAY" if duckdb && *self.peek(1) == Token::LBracket => {
                self.skip(1);
                return self.list_literal().map(Some);
            }
            "ARRAY" if duckdb && self.is_subquery(1) => {
                return self.refuse("`ARRAY(subquery)`; use `list()` in the subquery");
            }
            "MAP" if duckdb && *self.peek(1) == Token::LBrace => {
                self.skip(1);
                let (keys, values): (Vec<_>, Vec<_>) = self.braced_pairs(Self::expr)?.into_iter().unzip();
                return Ok(Some(call_at(position, "map", [keys, values].map(|items| Expr::call("list_value", items)))));
            }
            _ if duckdb && DUCKDB_RESERVED.contains(&word.as_str()) => return self.expected("an expression"),
            "TIMESTAMP"
                if duckdb && (self.at("TIMESTAMP WITH TIME ZONE") || self.at("TIMESTAMP WITHOUT TIME ZONE")) =>
            {
                return self.typed_literal().map(Some);
            }
            _ if self.is_string(1) => return self.typed_literal().map(Some),
            _ => return Ok(None),
        };
        self.skip(1);
        Ok(Some(one_word))
    }

    /// Whether `IDENTIFIER(...)` names a column by an expression that only the resolver can evaluate.
    fn at_computed_column(&self) -> bool {
        let is_literal = self.is_string(2) && self.past(1) == 4;
        let names_function = self.is_open(self.past(1));
        self.is_spark() && self.is_open(1) && !(is_literal || names_function)
    }

    fn typed_literal(&mut self) -> Result<Expr> {
        if self.is_duckdb() {
            let to = self.data_type()?;
            return Ok(Expr::string(self.string()?).cast(to));
        }
        if self.eat("X") {
            let digits = self.string()?;
            let padded = format!("{}{digits}", "0".repeat(digits.len() % 2));
            let digit = |byte: u8| char::from(byte).to_digit(16);
            let bytes = padded.as_bytes().chunks(2).map(|pair| Some((digit(pair[0])? * 16 + digit(pair[1])?) as u8));
            return match bytes.collect() {
                Some(bytes) => Ok(Expr::Literal(Literal::Binary(bytes))),
                None => self.invalid("INVALID_TYPED_LITERAL", format!("`{digits}` is not hexadecimal.")),
            };
        }
        if !self.is_any(0, &["DATE", "TIME", "TIMESTAMP", "TIMESTAMP_NTZ", "TIMESTAMP_LTZ"]) {
            let message = "Only DATE, TIME, TIMESTAMP, TIMESTAMP_NTZ, TIMESTAMP_LTZ, INTERVAL and X may stand before a \
                           string. Is an operator or a comma missing?";
            return self.invalid("UNSUPPORTED_TYPED_LITERAL", message);
        }
        let data_type: DataType = self.data_type()?;
        Ok(Expr::Literal(Literal::Typed { text: self.string()?, data_type }))
    }

    fn case(&mut self) -> Result<Expr> {
        self.skip(1);
        let operand = if self.at("WHEN") { None } else { Some(Box::new(self.expr()?)) };
        let mut branches = Vec::new();
        while branches.is_empty() || self.at("WHEN") {
            self.expect("WHEN")?;
            let condition = self.expr()?;
            self.expect("THEN")?;
            branches.push((condition, self.expr()?));
        }
        let otherwise = self.after("ELSE", Self::expr)?.map(Box::new);
        self.expect("END")?;
        Ok(Expr::Case { operand, branches, otherwise })
    }

    /// A column, a qualified star or a call.
    fn named(&mut self) -> Result<Expr> {
        let position = self.position();
        let mut parts = self.dotted_name()?;
        if *self.peek(0) == Token::Period && *self.peek(1) == Token::Mul {
            self.skip(1);
            return self.star(parts);
        }
        let Some(name) = parts.pop_if(|_| self.is_open(0)) else {
            if self.dynamic.names_are_variables && parts.len() == 1 {
                parts.insert(0, crate::ANY_VARIABLE.to_owned());
            }
            return Ok(Expr::Column { parts, position: Some(position) });
        };
        let is_negation = self.is_spark() && name.eq_ignore_ascii_case("negative");
        let name = if is_negation { "negative_by_name".to_owned() } else { name };
        let receiver = match parts.join(".").to_lowercase().as_str() {
            "" => None,
            "builtin" | "system.builtin" if self.is_spark() => None,
            qualifier if self.is_spark() => {
                return self.invalid("UNRESOLVED_ROUTINE", format!("There is no function `{qualifier}.{name}`."));
            }
            "main" => None,
            _ => Some(Expr::Column { parts, position: Some(position) }),
        };
        self.call(&name, position, receiver)
    }

    fn star(&mut self, qualifier: Vec<String>) -> Result<Expr> {
        self.skip(1);
        let mut star = Star { qualifier, ..Star::default() };
        if self.at("EXCEPT") && self.is_open(1) && !self.is_subquery(1) || self.is_duckdb() && self.at("EXCLUDE") {
            self.skip(1);
            star.except = self.one_or_many(Self::dotted_name)?;
        }
        if self.is_duckdb() {
            if self.eat("REPLACE") {
                star.replace =
                    self.one_or_many(|parser| parser.with_new_name(Self::expr).map(|(expr, name)| (name, expr)))?;
            }
            if self.eat("RENAME") {
                star.rename = self.one_or_many(|parser| parser.with_new_name(Self::name))?;
            }
            if self.is_any(0, &["LIKE", "ILIKE", "SIMILAR", "GLOB", "NOT"]) {
                return self.refuse("a pattern after `*`; use `COLUMNS('regex')`");
            }
        }
        Ok(Expr::Star(star))
    }

    fn with_new_name<T>(&mut self, rule: fn(&mut Self) -> Result<T>) -> Result<(T, String)> {
        let old = rule(self)?;
        self.expect("AS")?;
        Ok((old, self.name()?))
    }

    /// DuckDB's `[a, b]` and `[f(x) FOR x IN list IF condition]`.
    fn list_literal(&mut self) -> Result<Expr> {
        let position = self.position();
        self.skip(1);
        let mut items = if *self.peek(0) == Token::RBracket { Vec::new() } else { self.list(Self::expr)? };
        let expr = if items.len() == 1 && self.eat("FOR") {
            let parameters = vec![self.name()?];
            let lambda = |body| Expr::Lambda { parameters: parameters.clone(), body: Box::new(body) };
            self.expect("IN")?;
            let mut list = self.expr()?;
            if let Some(condition) = self.after("IF", Self::expr)? {
                list = call_at(position, "list_filter", [list, lambda(condition)]);
            }
            call_at(position, "list_apply", [list, lambda(items.remove(0))])
        } else {
            call_at(position, "list_value", items)
        };
        self.expect_token(&Token::RBracket)?;
        Ok(expr)
    }

    fn braced_pairs<K>(&mut self, key: fn(&mut Self) -> Result<K>) -> Result<Vec<(K, Expr)>> {
        self.skip(1);
        self.list_until(&Token::RBrace, |parser| {
            let key = key(parser)?;
            parser.expect_token(&Token::Colon)?;
            Ok((key, parser.expr()?))
        })
    }
}
