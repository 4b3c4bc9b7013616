//! Operators and predicates, by each dialect's precedence.

use headrace_plan::expr::{Call, Position};
use headrace_plan::{DataType, Expr, Literal, Relation, Result};
use sqlparser::tokenizer::Token;

use crate::parser::Parser;

/// How tightly an operator binds, loosest first. Each dialect uses some of the levels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    Any,
    Or,
    And,
    Not,
    /// `IS`, and in Spark also `IN`, `LIKE` and `BETWEEN`.
    Predicate,
    Comparison,
    /// DuckDB's `IN`, `LIKE` and `BETWEEN`.
    Matching,
    /// `|`, and in DuckDB every operator that has no level of its own.
    Other,
    Xor,
    BitAnd,
    Shift,
    Sum,
    Product,
    Power,
    TimeZone,
    Unary,
}

enum Infix {
    Logical(&'static str),
    /// The function, whether its result is negated, and the number of tokens.
    Binary(&'static str, bool, usize),
    Is,
    Predicate,
    AtTimeZone,
}

pub(crate) fn not(expr: Expr) -> Expr {
    Expr::call("not", [expr])
}

fn not_if(negated: bool, expr: Expr) -> Expr {
    if negated { not(expr) } else { expr }
}

pub(crate) fn call_at(position: Position, name: &str, args: impl IntoIterator<Item = Expr>) -> Expr {
    Expr::Call(Box::new(Call { position: Some(position), ..Call::new(name, args) }))
}

pub(crate) fn opposite_comparison(operator: &str) -> Option<&'static str> {
    [("<", ">="), ("<=", ">"), (">", "<="), (">=", "<")].iter().find(|(known, _)| *known == operator).map(|pair| pair.1)
}

/// `value < ALL (query)`: true for no rows, and otherwise false or unknown if any comparison is.
fn holds_for_all(value: Expr, operator: &str, query: Relation) -> Expr {
    let rows = Relation::Alias { input: Box::new(query), name: "rows".to_owned(), columns: vec!["item".to_owned()] };
    let scalar = |item| Expr::ScalarSubquery(Box::new(rows.clone().select(vec![item])));
    let (of_items, count) = (|name| Expr::call(name, [Expr::column("item")]), || Expr::call("count", [Expr::star()]));
    let extreme = scalar(of_items(if operator.starts_with('<') { "min" } else { "max" }));
    let has_no_null = Expr::call("=", [of_items("count"), count()]);
    let is_known = scalar(Expr::call("nullif", [has_no_null, Expr::Literal(Literal::Boolean(false))]));
    let is_empty = scalar(Expr::call("=", [count(), Expr::int(0)]));
    Expr::call("or", [is_empty, Expr::call("and", [Expr::call(operator, [value, extreme]), is_known])])
}

/// Joins operands in a tree of the least height, as Spark does.
fn balanced(name: &str, mut operands: Vec<Expr>) -> Expr {
    if operands.len() == 1 {
        return operands.remove(0);
    }
    let right = operands.split_off(operands.len().div_ceil(2));
    Expr::call(name, [balanced(name, operands), balanced(name, right)])
}

impl Parser<'_> {
    pub fn expr(&mut self) -> Result<Expr> {
        self.expr_above(Level::Any)
    }

    /// An expression whose operators all bind more tightly than `floor`.
    pub fn expr_above(&mut self, floor: Level) -> Result<Expr> {
        self.nested(|parser| {
            let (start, mut left) = (parser.length(), parser.prefixed()?);
            let mut follows_predicate = false;
            while let Some((level, infix)) = parser.peek_infix().filter(|(level, _)| *level > floor) {
                if follows_predicate && level >= Level::Predicate {
                    return parser.expected("AND or OR, or parentheses around the condition before it");
                }
                follows_predicate = parser.is_spark() && level == Level::Predicate;
                left = parser.infix((left, parser.length().saturating_sub(start)), level, infix)?;
                parser.chain()?;
            }
            Ok(left)
        })
    }

    /// An expression that stops before `IN`, `LIKE` and `BETWEEN`.
    pub fn value_expr(&mut self) -> Result<Expr> {
        self.expr_above(self.matching_level())
    }

    fn matching_level(&self) -> Level {
        if self.is_spark() { Level::Predicate } else { Level::Matching }
    }

    fn prefixed(&mut self) -> Result<Expr> {
        let position = self.position();
        let (name, level) = match self.peek(0) {
            // DuckDB casts a number before it negates it.
            Token::Minus if self.is_number(1) && (self.is_spark() || *self.peek(2) != Token::DoubleColon) => {
                return self.postfixed();
            }
            Token::Minus => ("negative", Level::Unary),
            Token::Plus => ("positive", Level::Unary),
            Token::Tilde if self.is_spark() => ("~", Level::Unary),
            Token::Tilde => ("~", Level::Other),
            Token::AtSign if self.is_duckdb() => ("@", Level::Other),
            Token::ExclamationMark if self.is_spark() => ("not", Level::Not),
            _ if self.is_word(0, "NOT") => ("not", Level::Not),
            _ => return self.postfixed(),
        };
        self.skip(1);
        Ok(call_at(position, name, [self.expr_above(level)?]))
    }

    fn peek_infix(&self) -> Option<(Level, Infix)> {
        let binary = |level, name| Some((level, Infix::Binary(name, false, 1)));
        let negation =
            usize::from(self.is_word(0, "NOT") || self.is_spark() && *self.peek(0) == Token::ExclamationMark);
        match self.peek(0) {
            Token::Eq | Token::DoubleEq => binary(Level::Comparison, "="),
            Token::Neq => Some((Level::Comparison, Infix::Binary("=", true, 1))),
            Token::Lt => binary(Level::Comparison, "<"),
            Token::LtEq => binary(Level::Comparison, "<="),
            Token::Gt if !self.at_joined_gt(0) => binary(Level::Comparison, ">"),
            Token::GtEq => binary(Level::Comparison, ">="),
            Token::Plus => binary(Level::Sum, "+"),
            Token::Minus => binary(Level::Sum, "-"),
            Token::Mul if self.is_duckdb() && *self.peek(1) == Token::Mul && self.touches_next(0) => {
                Some((Level::Power, Infix::Binary("**", false, 2)))
            }
            Token::Mul => binary(Level::Product, "*"),
            Token::Div => binary(Level::Product, "/"),
            Token::Mod if self.is_duckdb() && self.ends_item(1) => None,
            Token::Mod => binary(Level::Product, "%"),
            Token::Pipe => binary(Level::Other, "|"),
            _ if self.is_word(0, "OR") => Some((Level::Or, Infix::Logical("or"))),
            _ if self.is_word(0, "AND") => Some((Level::And, Infix::Logical("and"))),
            _ if self.is_word(0, "IS") => Some((Level::Predicate, Infix::Is)),
            _ if self.is_any(negation, &["IN", "BETWEEN", "LIKE", "ILIKE"]) => {
                Some((self.matching_level(), Infix::Predicate))
            }
            _ if self.is_spark() => self.peek_spark_infix(negation),
            _ => self.peek_duckdb_infix(negation),
        }
    }

    fn at_joined_gt(&self, ahead: usize) -> bool {
        *self.peek(ahead + 1) == Token::Gt && self.touches_next(ahead)
    }

    fn peek_spark_infix(&self, negation: usize) -> Option<(Level, Infix)> {
        let (level, name, tokens) = match self.peek(0) {
            Token::Spaceship => (Level::Comparison, "<=>", 1),
            Token::ExclamationMark if *self.peek(1) == Token::Gt => (Level::Comparison, "<=", 2),
            Token::ExclamationMark if *self.peek(1) == Token::Lt => (Level::Comparison, ">=", 2),
            Token::Caret => (Level::Xor, "^", 1),
            Token::Ampersand => (Level::BitAnd, "&", 1),
            Token::ShiftLeft => (Level::Shift, "<<", 1),
            Token::Gt if self.at_joined_gt(1) => (Level::Shift, ">>>", 3),
            Token::Gt => (Level::Shift, ">>", 2),
            Token::StringConcat => (Level::Sum, "concat", 1),
            _ if self.is_word(0, "DIV") && !self.ends_item(1) => (Level::Product, "div", 1),
            _ if self.is_any(negation, &["RLIKE", "REGEXP"]) && !self.ends_item(negation + 1) => {
                return Some((Level::Predicate, Infix::Binary("rlike", negation == 1, negation + 1)));
            }
            _ => return None,
        };
        Some((level, Infix::Binary(name, false, tokens)))
    }

    fn peek_duckdb_infix(&self, negation: usize) -> Option<(Level, Infix)> {
        let (name, negated) = match self.peek(0) {
            Token::DuckIntDiv => return Some((Level::Product, Infix::Binary("//", false, 1))),
            Token::Caret => return Some((Level::Power, Infix::Binary("^", false, 1))),
            Token::Gt => return Some((Level::Other, Infix::Binary(">>", false, 2))),
            Token::Ampersand => ("&", false),
            Token::ShiftLeft => ("<<", false),
            Token::StringConcat => ("||", false),
            Token::Arrow => ("->", false),
            Token::LongArrow => ("->>", false),
            Token::CaretAt => ("^@", false),
            Token::AtArrow => ("@>", false),
            Token::ArrowAt => ("<@", false),
            Token::Overlap => ("&&", false),
            Token::Tilde => ("regexp_full_match", false),
            Token::ExclamationMarkTilde => ("regexp_full_match", true),
            Token::DoubleTilde => ("like", false),
            Token::ExclamationMarkDoubleTilde => ("like", true),
            Token::DoubleTildeAsterisk => ("ilike", false),
            Token::ExclamationMarkDoubleTildeAsterisk => ("ilike", true),
            _ if self.is_word(negation, "SIMILAR") && self.is_word(negation + 1, "TO") => {
                return Some((Level::Matching, Infix::Binary("regexp_full_match", negation == 1, negation + 2)));
            }
            _ if self.at("GLOB") => return Some((Level::Matching, Infix::Binary("~~~", false, 1))),
            _ if self.at("AT TIME ZONE") => return Some((Level::TimeZone, Infix::AtTimeZone)),
            _ if self.at("ISNULL") || self.at("NOTNULL") || self.at("NOT NULL") => {
                return Some((Level::Predicate, Infix::Is));
            }
            _ => return None,
        };
        Some((Level::Other, Infix::Binary(name, negated, 1)))
    }

    fn infix(&mut self, (left, length): (Expr, usize), level: Level, infix: Infix) -> Result<Expr> {
        let position = self.position();
        match infix {
            Infix::Logical(name) => {
                let mut operands = vec![left];
                while self.eat(name) {
                    operands.push(self.expr_above(level)?);
                }
                Ok(balanced(name, operands))
            }
            Infix::Binary(name, negated, tokens) => {
                self.skip(tokens);
                if level == Level::Comparison && self.is_duckdb() && self.at_quantifier() {
                    return self.quantified_comparison(left, name, negated);
                }
                Ok(not_if(negated, call_at(position, name, [left, self.expr_above(level)?])))
            }
            Infix::Is => self.is_test(left),
            Infix::Predicate => {
                let negated = self.eat("NOT") || self.eat_token(&Token::ExclamationMark);
                if self.eat("IN") {
                    Ok(not_if(negated, self.membership(left)?))
                } else if self.eat("BETWEEN") {
                    self.refuse_any(&["SYMMETRIC"])?;
                    let low = self.value_expr()?;
                    self.expect("AND")?;
                    Ok(not_if(negated, call_at(position, "between", [left, low, self.value_expr()?])))
                } else {
                    self.like(left, length, negated)
                }
            }
            Infix::AtTimeZone => {
                self.skip(3);
                Ok(call_at(position, "timezone", [self.expr_above(level)?, left]))
            }
        }
    }

    fn at_quantifier(&self) -> bool {
        self.is_any(0, &["ANY", "SOME", "ALL"]) && self.is_open(1)
    }

    fn quantified_comparison(&mut self, left: Expr, operator: &str, negated: bool) -> Result<Expr> {
        let is_all = self.at("ALL");
        self.skip(1);
        if let (Some(opposite), true) = (opposite_comparison(operator), self.at_subquery()) {
            let (query, length) = self.measured(|parser| parser.parenthesized(Self::query))?;
            self.repeat(length, 2)?;
            return Ok(not_if(!is_all, holds_for_all(left, if is_all { operator } else { opposite }, query)));
        }
        if operator != "=" || negated != is_all {
            return self.refuse("`= ALL`, `<> ANY`, or `<` and `>` with `ANY` or `ALL` of a list");
        }
        let found = if self.at_subquery() {
            self.membership(left)?
        } else {
            Expr::call("list_any_equal", [self.parenthesized(Self::expr)?, left])
        };
        Ok(not_if(negated, found))
    }

    fn is_test(&mut self, value: Expr) -> Result<Expr> {
        let test = |negated, value| Expr::call(if negated { "isnotnull" } else { "isnull" }, [value]);
        if let Some(short_form) = self.eat_any(&["ISNULL", "NOTNULL", "NOT NULL"]) {
            return Ok(test(short_form != "ISNULL", value));
        }
        self.skip(1);
        let position = self.position();
        let negated = self.eat("NOT") || self.eat_token(&Token::ExclamationMark);
        let (value, other) = match self.eat_any(&["NULL", "UNKNOWN", "TRUE", "FALSE", "DISTINCT FROM"]) {
            None => return self.expected("NULL, TRUE, FALSE, UNKNOWN or DISTINCT FROM"),
            Some("UNKNOWN") if self.is_spark() => {
                return Ok(call_at(position, if negated { "isnotunknown" } else { "isunknown" }, [value]));
            }
            Some("NULL" | "UNKNOWN") => return Ok(test(negated, value)),
            Some("DISTINCT FROM") => {
                return Ok(not_if(!negated, call_at(position, "<=>", [value, self.expr_above(Level::Predicate)?])));
            }
            Some(truth) => {
                let value = if self.is_duckdb() { value.cast(DataType::Boolean) } else { value };
                (value, Expr::Literal(Literal::Boolean(truth == "TRUE")))
            }
        };
        Ok(not_if(negated, call_at(position, "<=>", [value, other])))
    }

    /// What follows `IN`.
    fn membership(&mut self, value: Expr) -> Result<Expr> {
        let position = self.position();
        if self.at_subquery() {
            let values = match value {
                Expr::Call(call) if call.name == self.tuple_function() => call.args,
                value => vec![value],
            };
            return Ok(Expr::InSubquery { values, query: Box::new(self.parenthesized(Self::query)?) });
        }
        if self.is_duckdb() && !self.is_open(0) {
            return Ok(call_at(position, "contains", [self.value_expr()?, value]));
        }
        if self.is_open(0) && *self.peek(1) == Token::RParen {
            return self
                .invalid("INVALID_SQL_SYNTAX.EMPTY_IN_PREDICATE", "The list of an `IN` needs at least one value.");
        }
        let list = self.parenthesized_list(Self::expr)?;
        Ok(call_at(position, "in", std::iter::once(value).chain(list)))
    }

    fn like(&mut self, value: Expr, length: usize, negated: bool) -> Result<Expr> {
        let position = self.position();
        let name = self.name()?;
        if self.is_spark() && self.at_quantifier() {
            let (joiner, quantifier) = if self.at("ALL") { ("and", "all") } else { ("or", "any") };
            self.skip(1);
            let patterns = self.parenthesized_list(Self::expr)?;
            if patterns.iter().all(|pattern| matches!(pattern, Expr::Literal(Literal::String(_)))) {
                let cased = |text| if name.eq_ignore_ascii_case("ILIKE") { Expr::call("lower", [text]) } else { text };
                let function = format!("{}like{quantifier}", if negated { "not" } else { "" });
                return Ok(call_at(position, &function, std::iter::once(value).chain(patterns).map(cased)));
            }
            self.repeat(length, patterns.len() - 1)?;
            let tests =
                patterns.into_iter().map(|pattern| not_if(negated, call_at(position, &name, [value.clone(), pattern])));
            return Ok(balanced(joiner, tests.collect()));
        }
        let pattern = self.value_expr()?;
        let escape = self.after("ESCAPE", Self::string)?;
        if escape.as_ref().is_some_and(|escape| escape.chars().count() != 1) {
            return self.invalid("INVALID_ESC", "`ESCAPE` takes exactly one character.");
        }
        Ok(not_if(negated, call_at(position, &name, [value, pattern].into_iter().chain(escape.map(Expr::string)))))
    }
}
