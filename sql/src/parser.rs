//! The parser's state, and the steps through the tokens that all rules share.

use std::collections::HashMap;
use std::fmt::Display;
use std::rc::Rc;

use headrace_plan::expr::{Position, WindowSpec};
use headrace_plan::relation::TableName;
use headrace_plan::{Dialect, Error, Result};
use sqlparser::tokenizer::Token;

use crate::MAX_STATEMENT_BYTES;
use crate::dynamic::Dynamic;
use crate::limits::Usage;
use crate::script::check_size;
use crate::tokens::{Lexicon, Place, Tokens, syntax_error, tokenize};

pub(crate) struct Parser<'a> {
    dialect: Dialect,
    text: &'a str,
    cursor: sqlparser::parser::Parser<'static>,
    places: Vec<Place>,
    hints: HashMap<usize, Vec<Place>>,
    /// The named windows of the `SELECT` that is being read, in lower case, each with its length.
    pub windows: Rc<HashMap<String, (WindowSpec, usize)>>,
    /// The index of each `WINDOW name AS`, by the index of the `SELECT` that it belongs to.
    window_clauses: HashMap<usize, usize>,
    /// The index of each closing parenthesis, by that of the opening one.
    closers: HashMap<usize, usize>,
    /// The index of each `?`.
    markers: Vec<usize>,
    pub usage: Usage,
    pub dynamic: Dynamic,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, start: Position, dialect: Dialect) -> Result<Self> {
        check_size(text, MAX_STATEMENT_BYTES, "statement")?;
        let Tokens { tokens, places, hints } = tokenize(text, start, dialect)?;
        let cursor = sqlparser::parser::Parser::new(Lexicon::of(dialect)).with_tokens_with_locations(tokens);
        let (windows, window_clauses, closers, markers, usage, dynamic) = Default::default();
        let mut parser =
            Self { dialect, text, cursor, places, hints, windows, window_clauses, closers, markers, usage, dynamic };
        parser.look_ahead();
        Ok(parser)
    }

    /// Notes what rules need to know before they get there.
    fn look_ahead(&mut self) {
        // For each open parenthesis, where it is and the latest `SELECT` outside it.
        let mut open = Vec::new();
        let mut select = None;
        for index in 0..self.places.len() {
            match self.peek(index) {
                Token::LParen => open.push((index, select.take())),
                Token::RParen => {
                    if let Some((start, outer_select)) = open.pop() {
                        self.closers.insert(start, index);
                        select = outer_select;
                    }
                }
                Token::Placeholder(text) if text == "?" => self.markers.push(index),
                _ if self.is_word(index, "SELECT") => select = Some(index),
                _ if self.is_word(index, "WINDOW") && self.is_name(index + 1) && self.is_word(index + 2, "AS") => {
                    self.window_clauses.extend(select.map(|select| (select, index)));
                }
                _ => {}
            }
        }
    }

    /// How far ahead the token after the parentheses that open at `ahead` is; for any other token, the next.
    pub fn past(&self, ahead: usize) -> usize {
        self.closers.get(&(self.index() + ahead)).map_or(ahead, |close| close - self.index()) + 1
    }

    /// Whether a token ends a select item or an argument, so that a keyword before it must be a name.
    pub fn ends_item(&self, ahead: usize) -> bool {
        matches!(self.peek(ahead), Token::Comma | Token::RParen | Token::RBracket | Token::SemiColon | Token::EOF)
            || self.is_any(ahead, &["FROM", "AS"])
    }

    /// Where the `WINDOW` clause of the `SELECT` at the cursor is.
    pub fn window_clause_index(&self) -> Option<usize> {
        self.window_clauses.get(&self.index()).copied()
    }

    /// How many `?` stand before the cursor. Rules cannot count them, since a `WINDOW` clause is read out of turn.
    pub fn markers_passed(&self) -> usize {
        self.markers.partition_point(|marker| *marker < self.index())
    }

    /// Applies `rule`, which must use up the text.
    pub fn whole<T>(mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let result = rule(&mut self)?;
        while self.eat_token(&Token::SemiColon) {}
        match self.peek(0) {
            Token::EOF => Ok(result),
            _ if self.at_statement() => self.expected("the end of the statement. Separate statements with semicolons"),
            _ => self.expected("the end of the statement"),
        }
    }

    /// Parsers for the hints that stand before the cursor.
    pub fn hints(&self) -> Result<Vec<Self>> {
        let places = self.hints.get(&self.index()).into_iter().flatten();
        places.map(|place| Self::new(&self.text[place.range.clone()], place.position, self.dialect)).collect()
    }

    pub fn is_spark(&self) -> bool {
        self.dialect == Dialect::Spark
    }

    pub fn is_duckdb(&self) -> bool {
        self.dialect == Dialect::DuckDb
    }

    pub fn index(&self) -> usize {
        self.cursor.index()
    }

    pub fn seek(&mut self, index: usize) {
        while self.index() > index {
            self.cursor.prev_token();
        }
        self.skip(index - self.index());
    }

    pub fn skip(&mut self, count: usize) {
        (0..count).for_each(|_| self.cursor.advance_token());
    }

    pub fn peek(&self, ahead: usize) -> &Token {
        &self.cursor.token_at(self.index() + ahead).token
    }

    fn place(&self, index: usize) -> &Place {
        &self.places[index.min(self.places.len() - 1)]
    }

    pub fn position(&self) -> Position {
        self.place(self.index()).position
    }

    /// Where the next token starts in the text.
    pub fn offset(&self) -> usize {
        self.place(self.index()).range.start
    }

    /// Whether nothing stands between a token and the next.
    pub fn touches_next(&self, ahead: usize) -> bool {
        self.place(self.index() + ahead).range.end == self.place(self.index() + ahead + 1).range.start
    }

    /// The text from the token at `index` to the last one read.
    pub fn text_since(&self, index: usize) -> &'a str {
        if index >= self.index() {
            return "";
        }
        &self.text[self.place(index).range.start..self.place(self.index() - 1).range.end]
    }

    /// Reads all that is left, as it is written.
    pub fn rest(&mut self) -> &'a str {
        let start = self.index();
        while !self.at_end() {
            self.skip(1);
        }
        self.text_since(start)
    }

    pub fn at_end(&self) -> bool {
        matches!(self.peek(0), Token::EOF | Token::SemiColon)
    }

    /// The text of a word that is not quoted.
    pub fn word(&self, ahead: usize) -> Option<&str> {
        match self.peek(ahead) {
            Token::Word(word) if word.quote_style.is_none() => Some(&word.value),
            _ => None,
        }
    }

    pub fn is_word(&self, ahead: usize, wanted: &str) -> bool {
        self.word(ahead).is_some_and(|word| word.eq_ignore_ascii_case(wanted))
    }

    pub fn is_any(&self, ahead: usize, wanted: &[&str]) -> bool {
        wanted.iter().any(|wanted| self.is_word(ahead, wanted))
    }

    pub fn is_name(&self, ahead: usize) -> bool {
        matches!(self.peek(ahead), Token::Word(_))
    }

    pub fn is_string(&self, ahead: usize) -> bool {
        matches!(self.peek(ahead), Token::SingleQuotedString(_))
    }

    pub fn is_number(&self, ahead: usize) -> bool {
        matches!(self.peek(ahead), Token::Number(..))
    }

    pub fn is_open(&self, ahead: usize) -> bool {
        *self.peek(ahead) == Token::LParen
    }

    /// Whether the words of `phrase`, such as `GROUP BY`, come next. It may also hold `(`.
    pub fn at(&self, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(n, word)| if word == "(" { self.is_open(n) } else { self.is_word(n, word) })
    }

    pub fn eat(&mut self, phrase: &str) -> bool {
        let found = self.at(phrase);
        if found {
            self.skip(phrase.split(' ').count());
        }
        found
    }

    /// Reads the first of `phrases` that comes next.
    pub fn eat_any(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.eat(phrase))
    }

    pub fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.eat(phrase) { Ok(()) } else { self.expected(phrase) }
    }

    pub fn eat_token(&mut self, token: &Token) -> bool {
        self.cursor.consume_token(token)
    }

    pub fn expect_token(&mut self, token: &Token) -> Result<()> {
        if self.eat_token(token) { Ok(()) } else { self.expected(format!("`{token}`")) }
    }

    /// Applies `rule` if `phrase` comes next.
    pub fn after<T>(&mut self, phrase: &str, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.eat(phrase).then(|| rule(self)).transpose()
    }

    pub fn close(&mut self) -> Result<()> {
        self.expect_token(&Token::RParen)
    }

    pub fn parenthesized<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect_token(&Token::LParen)?;
        let result = rule(self)?;
        self.close()?;
        Ok(result)
    }

    /// One or more, with commas between them. DuckDB allows a comma after the last.
    pub fn list<T>(&mut self, mut rule: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![rule(self)?];
        while self.eat_token(&Token::Comma) && !(self.is_duckdb() && self.at_list_end()) {
            items.push(rule(self)?);
        }
        Ok(items)
    }

    fn at_list_end(&self) -> bool {
        self.at_end()
            || matches!(self.peek(0), Token::RParen | Token::RBracket | Token::RBrace)
            || self.is_any(0, &["FROM", "WHERE", "GROUP", "HAVING", "QUALIFY", "WINDOW", "ORDER", "LIMIT", "UNION"])
    }

    /// Any number of items, and then `end`.
    pub fn list_until<T>(&mut self, end: &Token, rule: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let items = if self.peek(0) == end { Vec::new() } else { self.list(rule)? };
        self.expect_token(end)?;
        Ok(items)
    }

    pub fn parenthesized_list<T>(&mut self, rule: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parenthesized(|parser| parser.list(rule))
    }

    /// `item` or `(item, ...)`.
    pub fn one_or_many<T>(&mut self, mut rule: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.is_open(0) { self.parenthesized_list(rule) } else { Ok(vec![rule(self)?]) }
    }

    pub fn name(&mut self) -> Result<String> {
        let Token::Word(word) = self.peek(0) else { return self.expected("a name") };
        let name = word.value.clone();
        self.skip(1);
        Ok(name)
    }

    pub fn name_or_string(&mut self) -> Result<String> {
        if self.is_string(0) { self.string() } else { self.name() }
    }

    /// `(a, b)`, if it is there.
    pub fn optional_names(&mut self) -> Result<Vec<String>> {
        if self.is_open(0) { self.parenthesized_list(Self::name) } else { Ok(Vec::new()) }
    }

    /// `a.b.c`, or Spark's `IDENTIFIER('a.b.c')`.
    pub fn dotted_name(&mut self) -> Result<Vec<String>> {
        let mut parts =
            if self.is_spark() && self.eat("IDENTIFIER (") { self.computed_name()? } else { vec![self.name()?] };
        while *self.peek(0) == Token::Period && self.is_name(1) {
            self.skip(1);
            parts.push(self.name()?);
        }
        Ok(parts)
    }

    pub fn table_name(&mut self) -> Result<TableName> {
        let name = self.dotted_name()?;
        if *self.peek(0) == Token::Minus && self.is_name(1) {
            return self.invalid("INVALID_IDENTIFIER", "A name with a hyphen must be quoted.");
        }
        Ok(TableName(name))
    }

    /// A string, joined with those that follow it: in DuckDB, only those on a later line.
    pub fn string(&mut self) -> Result<String> {
        if !self.is_string(0) {
            return self.expected("a quoted string");
        }
        let mut value = String::new();
        while let Token::SingleQuotedString(part) = self.peek(0) {
            value += part;
            let line = self.position().line;
            self.skip(1);
            if self.is_duckdb() && self.position().line == line {
                break;
            }
        }
        Ok(value)
    }

    /// A number with its sign, as the type that the caller needs.
    pub fn number<T: std::str::FromStr>(&mut self, wanted: &str) -> Result<T> {
        let sign = if self.eat_token(&Token::Minus) { "-" } else { "" };
        let Token::Number(digits, _) = self.peek(0) else { return self.expected(wanted) };
        let Ok(value) = format!("{sign}{digits}").parse() else { return self.expected(wanted) };
        self.skip(1);
        Ok(value)
    }

    pub fn expected<T>(&self, wanted: impl Display) -> Result<T> {
        let found = &self.text[self.place(self.index()).range.clone()];
        let hint = if found.starts_with(['‘', '’', '“', '”']) { " Type straight quotes." } else { "" };
        let found = match found.char_indices().nth(40) {
            _ if found.is_empty() => "the end of the input".to_owned(),
            Some((cut, _)) => format!("`{}...`", &found[..cut]),
            None => format!("`{found}`"),
        };
        Err(syntax_error(format!("Syntax error at {found}: expected {wanted}.{hint}"), self.position()))
    }

    pub fn invalid<T>(&self, class: &str, message: impl Display) -> Result<T> {
        Err(Error::analysis(class, message).at(self.position()))
    }

    pub fn refuse<T>(&self, feature: impl Display) -> Result<T> {
        Err(Error::unsupported(format!("Headrace does not support {feature}.")).at(self.position()))
    }

    /// Refuses the first of `phrases` that comes next.
    pub fn refuse_any(&self, phrases: &[&str]) -> Result<()> {
        match phrases.iter().find(|phrase| self.at(phrase)) {
            Some(phrase) => self.refuse(format!("`{}`", phrase.trim_end_matches(" ("))),
            None => Ok(()),
        }
    }
}
