//! The control flow of a `BEGIN ... END` block.
//!
//! Its statements and conditions stay text until they run, since `IDENTIFIER` may use the values that variables then
//! have. The rules here read words and not tokens, so that they can also find where a block ends in a long script.

use std::collections::VecDeque;
use std::ops::Range;

use headrace_plan::expr::Position;
use headrace_plan::{Dialect, Error, Result};

use crate::script::{PieceKind, advance, is_name_part, pieces};
use crate::tokens::syntax_error;

pub const MAX_BLOCK_NESTING: usize = 50;
const LOOKAHEAD: usize = 4;
/// From Apache Spark 4.3's `error-conditions.json` (Apache-2.0): the names, but for subclasses and legacy errors.
const ERROR_CLASSES: &str = include_str!("spark_error_classes.txt");

/// A statement, a query or an expression that is yet to be parsed.
#[derive(Debug, Clone, Copy)]
pub struct Fragment<'a> {
    pub text: &'a str,
    pub start: Position,
}

impl Fragment<'_> {
    pub fn is_execute_immediate(self) -> bool {
        self.text.get(..7).is_some_and(|word| word.eq_ignore_ascii_case("EXECUTE"))
    }
}

/// Labels are in lower case.
#[derive(Debug)]
pub enum Control<'a> {
    Statement(Fragment<'a>),
    Block {
        label: Option<String>,
        handlers: Vec<Handler<'a>>,
        body: Vec<Self>,
    },
    /// `IF` or `CASE`. With an operand, a branch has the value that it must equal.
    Choice {
        operand: Option<Fragment<'a>>,
        branches: Vec<(Fragment<'a>, Vec<Self>)>,
        otherwise: Vec<Self>,
    },
    /// `WHILE`, `REPEAT` or `LOOP`.
    Loop {
        label: Option<String>,
        during: Option<Fragment<'a>>,
        body: Vec<Self>,
        until: Option<Fragment<'a>>,
    },
    For {
        label: Option<String>,
        row: Option<String>,
        query: Fragment<'a>,
        body: Vec<Self>,
    },
    Leave(String),
    Iterate(String),
}

#[derive(Debug)]
pub struct Handler<'a> {
    /// Error classes, or [`Handler::ANY`].
    pub conditions: Vec<String>,
    pub action: Control<'a>,
}

impl Handler<'_> {
    pub const ANY: &'static str = "SQLEXCEPTION";
}

#[derive(Debug)]
pub struct Script<'a> {
    pub root: Control<'a>,
    /// At any depth.
    pub(crate) statements: Vec<Fragment<'a>>,
    /// Conditions and operands, at any depth.
    pub(crate) values: Vec<Fragment<'a>>,
}

/// Whether `text` starts a block, and not a transaction.
pub(crate) fn is_block(text: &str) -> bool {
    let reader = Reader::new(text, crate::FIRST_POSITION);
    reader.is(0, "BEGIN") && !reader.is_any(1, &[";", "TRANSACTION", "WORK"])
}

/// The length of the block that `text` starts with. A faulty one takes all of it, and one without an end has none.
pub(crate) fn block_length(text: &str) -> Option<usize> {
    let mut reader = Reader::new(text, crate::FIRST_POSITION);
    match reader.block(None) {
        Ok(_) => Some(reader.end),
        Err(_) => (!reader.ahead.is_empty()).then(|| text.trim_end().trim_end_matches(';').len()),
    }
}

pub fn parse_block(text: &str, start: Position) -> Result<Script<'_>> {
    let mut reader = Reader::new(text, start);
    let root = reader.block(None)?;
    while reader.eat(";") {}
    if !reader.ahead.is_empty() {
        return reader.expected("the end of the statement");
    }
    Ok(Script { root, statements: reader.statements, values: reader.values })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Named {
    Block,
    Loop,
    Row,
}

struct Reader<'a> {
    text: &'a str,
    /// All but blanks and comments.
    words: Box<dyn Iterator<Item = (Range<usize>, Position)> + 'a>,
    ahead: VecDeque<(Range<usize>, Position)>,
    /// Of the last word that was read.
    end: usize,
    start: Position,
    names: Vec<(String, Named)>,
    depth: usize,
    statements: Vec<Fragment<'a>>,
    values: Vec<Fragment<'a>>,
}

impl<'a> Reader<'a> {
    fn new(text: &'a str, start: Position) -> Self {
        let mut next = start;
        let mut words = pieces(text, Dialect::Spark).filter_map(move |piece| {
            let (own, position) = (&text[piece.range.clone()], next);
            next = advance(position, own);
            (piece.kind != PieceKind::Comment && !own.trim().is_empty()).then_some((piece.range, position))
        });
        let ahead = words.by_ref().take(LOOKAHEAD).collect();
        let (names, statements, values) = Default::default();
        Self { text, words: Box::new(words), ahead, end: 0, start, names, depth: 0, statements, values }
    }

    fn word(&self, ahead: usize) -> &'a str {
        self.ahead.get(ahead).map_or("", |(range, _)| &self.text[range.clone()])
    }

    fn position(&self) -> Position {
        self.ahead.front().map_or_else(|| advance(self.start, self.text), |(_, position)| *position)
    }

    fn is(&self, ahead: usize, wanted: &str) -> bool {
        self.word(ahead).eq_ignore_ascii_case(wanted)
    }

    fn is_any(&self, ahead: usize, wanted: &[&str]) -> bool {
        wanted.iter().any(|wanted| self.is(ahead, wanted))
    }

    fn skip(&mut self) {
        self.end = self.ahead.pop_front().map_or(self.end, |(range, _)| range.end);
        self.ahead.extend(self.words.next());
    }

    fn eat(&mut self, phrase: &str) -> bool {
        let found = phrase.split(' ').enumerate().all(|(ahead, word)| self.is(ahead, word));
        phrase.split(' ').filter(|_| found).for_each(|_| self.skip());
        found
    }

    fn expect(&mut self, phrase: &str) -> Result<()> {
        phrase
            .split(' ')
            .try_for_each(|word| if self.eat(word) { Ok(()) } else { self.expected(&format!("`{phrase}`")) })
    }

    fn expected<T>(&self, wanted: &str) -> Result<T> {
        let found =
            if self.ahead.is_empty() { "the end of the input".to_owned() } else { format!("`{:.40}`", self.word(0)) };
        Err(syntax_error(format!("Syntax error at {found}: expected {wanted}."), self.position()))
    }

    fn invalid<T>(&self, class: &str, message: impl std::fmt::Display) -> Result<T> {
        Err(Error::analysis(class, message).at(self.position()))
    }

    fn refuse<T>(&self, feature: &str) -> Result<T> {
        let error = Error::unsupported(format!("Headrace does not support {feature}."));
        Err(error.with_class("UNSUPPORTED_FEATURE").at(self.position()))
    }

    fn name(&mut self) -> Result<String> {
        let word = self.word(0);
        if !word.starts_with(|first| first == '`' || is_name_part(first)) {
            return self.expected("a name");
        }
        self.skip();
        Ok(word.trim_matches('`').to_lowercase())
    }

    /// The text before `stop`, which does not count inside parentheses or a `CASE`.
    fn until(&mut self, stop: &str) -> Result<Fragment<'a>> {
        let (first, start) = (self.ahead.front().map_or(self.end, |(range, _)| range.start), self.position());
        let (mut depth, mut is_field) = (0_usize, false);
        while !(self.is(0, stop) && (stop == ";" || (depth == 0 && !is_field))) {
            if self.is_any(0, &["", ";"]) {
                return self.expected(&format!("`{stop}`"));
            } else if self.is(0, "(") || (self.is(0, "CASE") && !is_field) {
                depth += 1;
            } else if self.is(0, ")") || (self.is(0, "END") && !is_field) {
                depth = depth.saturating_sub(1);
            }
            is_field = self.is(0, ".");
            self.skip();
        }
        if self.end <= first {
            return self.expected(if stop == ";" { "a statement" } else { "an expression" });
        }
        Ok(Fragment { text: &self.text[first..self.end], start })
    }

    fn value(&mut self, stop: &str) -> Result<Fragment<'a>> {
        self.until(stop).inspect(|value| self.values.push(*value))
    }

    fn plain_statement(&mut self) -> Result<Control<'a>> {
        self.until(";").inspect(|statement| self.statements.push(*statement)).map(Control::Statement)
    }

    /// Applies a rule that may contain itself, with a label or a row's name in force.
    fn inside<T>(
        &mut self,
        name: &Option<String>,
        kind: Named,
        rule: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.depth == MAX_BLOCK_NESTING {
            let message = format!("The block nests more than {MAX_BLOCK_NESTING} levels deep.");
            return self.invalid("FAILED_TO_PARSE_TOO_COMPLEX", message);
        }
        let outer = self.names.len();
        if let Some(name) = name {
            if ["builtin", "session"].contains(&name.as_str()) || name.starts_with("sys") {
                return self.invalid("LABEL_OR_FOR_VARIABLE_NAME_FORBIDDEN", format!("The name `{name}` is reserved."));
            }
            if self.names.iter().any(|(known, _)| known == name) {
                return self.invalid("LABEL_OR_FOR_VARIABLE_ALREADY_EXISTS", format!("The name `{name}` is in use."));
            }
            self.names.push((name.clone(), kind));
        }
        self.depth += 1;
        let result = rule(self);
        self.depth -= 1;
        self.names.truncate(outer);
        result
    }

    fn block(&mut self, label: Option<String>) -> Result<Control<'a>> {
        self.expect("BEGIN")?;
        self.eat("NOT ATOMIC");
        let (mut body, mut handlers) = (Vec::new(), Vec::new());
        self.inside(&label, Named::Block, |reader| {
            while reader.is(0, "DECLARE") && !reader.is(2, "HANDLER") {
                if reader.is_any(2, &["CONDITION", "CURSOR", "INSENSITIVE", "ASENSITIVE"]) {
                    return reader.refuse("cursors or declared conditions");
                }
                body.push(reader.plain_statement()?);
                reader.expect(";")?;
            }
            while reader.is(0, "DECLARE") && reader.is(2, "HANDLER") {
                let handler = reader.handler(&handlers)?;
                handlers.push(handler);
            }
            if !reader.is(0, "END") {
                body.extend(reader.body()?);
            }
            reader.expect("END")
        })?;
        Ok(Control::Block { label, handlers, body })
    }

    fn handler(&mut self, earlier: &[Handler]) -> Result<Handler<'a>> {
        if self.is(1, "CONTINUE") {
            return self.refuse("`CONTINUE` handlers");
        }
        self.expect("DECLARE EXIT HANDLER FOR")?;
        let mut conditions: Vec<String> = Vec::new();
        while conditions.is_empty() || self.eat(",") {
            if self.is(0, "SQLSTATE") {
                return self.refuse("handlers for an SQLSTATE. Name the error's class");
            }
            // Only a cursor raises NOT FOUND.
            let mut class = if self.eat("NOT FOUND") { "NOT FOUND".to_owned() } else { self.error_class()? };
            if self.eat(".") {
                class = format!("{class}.{}", self.name()?.to_uppercase());
            }
            if earlier.iter().any(|handler| handler.conditions.contains(&class)) {
                return self.invalid("DUPLICATE_EXCEPTION_HANDLER", format!("This block already handles {class}."));
            }
            conditions.push(class);
        }
        // It cannot jump to a label outside itself.
        let names = std::mem::take(&mut self.names);
        let action = self.control()?;
        self.names = names;
        self.expect(";").map(|()| Handler { conditions, action })
    }

    /// A misspelt class would match nothing, and so leave its error unhandled.
    fn error_class(&mut self) -> Result<String> {
        let (position, class) = (self.position(), self.name()?.to_uppercase());
        let known = || ERROR_CLASSES.split_ascii_whitespace().chain([Handler::ANY]);
        if class.starts_with("_LEGACY_ERROR_") || known().any(|name| name == class) {
            return Ok(class);
        }
        let message = format!("Spark has no error class `{class}`.");
        let error = Error::analysis("INVALID_HANDLER_DECLARATION.CONDITION_NOT_FOUND", message);
        Err(error.suggesting(&class, known()).at(position))
    }

    /// One statement or more, each with its semicolon.
    fn body(&mut self) -> Result<Vec<Control<'a>>> {
        let mut body = Vec::new();
        while !self.is_any(0, &["END", "ELSE", "ELSEIF", "WHEN", "UNTIL"]) {
            body.push(self.control()?);
            self.expect(";")?;
        }
        if body.is_empty() { self.expected("a statement") } else { Ok(body) }
    }

    fn control(&mut self) -> Result<Control<'a>> {
        let has_label = self.is(1, ":") && self.is_any(2, &["BEGIN", "WHILE", "REPEAT", "LOOP", "FOR"]);
        let label = has_label.then(|| self.name().inspect(|_| self.skip())).transpose()?;
        let control = match self.word(0).to_uppercase().as_str() {
            "BEGIN" => self.block(label.clone())?,
            kind @ ("WHILE" | "REPEAT" | "LOOP" | "FOR") => {
                self.skip();
                let control = self.inside(&label, Named::Loop, |reader| reader.repetition(kind, label.clone()))?;
                self.expect(&format!("END {kind}")).map(|()| control)?
            }
            kind @ ("IF" | "CASE") => return self.inside(&None, Named::Block, |reader| reader.choice(kind)),
            kind @ ("LEAVE" | "ITERATE") => return self.jump(kind),
            "DECLARE" => {
                let class =
                    if self.is(2, "HANDLER") { "INVALID_HANDLER_DECLARATION" } else { "INVALID_VARIABLE_DECLARATION" };
                return self.invalid(class, "Declare variables, and then handlers, right after BEGIN.");
            }
            _ => return self.plain_statement(),
        };
        match (self.is_any(0, &[";", ""]), label) {
            (true, _) => Ok(control),
            (false, Some(label)) if self.word(0).trim_matches('`').to_lowercase() == label => {
                self.name().map(|_| control)
            }
            _ if !self.is(1, ";") => self.expected("`;`"),
            (false, Some(label)) => self.invalid("LABELS_MISMATCH", format!("What ends here is labelled `{label}`.")),
            (false, None) => self.invalid("END_LABEL_WITHOUT_BEGIN_LABEL", "What ends here has no label."),
        }
    }

    fn repetition(&mut self, kind: &str, label: Option<String>) -> Result<Control<'a>> {
        if kind == "FOR" {
            let row = self.is(1, "AS").then(|| self.name().inspect(|_| self.skip())).transpose()?;
            let query = self.until("DO")?;
            self.statements.push(query);
            self.skip();
            return Ok(Control::For { body: self.inside(&row, Named::Row, Self::body)?, label, row, query });
        }
        let during = (kind == "WHILE").then(|| self.value("DO").inspect(|_| self.skip())).transpose()?;
        let body = self.body()?;
        let until = (kind == "REPEAT").then(|| self.expect("UNTIL").and_then(|()| self.value("END"))).transpose()?;
        Ok(Control::Loop { label, during, body, until })
    }

    fn choice(&mut self, kind: &str) -> Result<Control<'a>> {
        self.skip();
        let operand = (kind == "CASE" && !self.is(0, "WHEN")).then(|| self.value("WHEN")).transpose()?;
        let mut branches = Vec::new();
        while if kind == "IF" { branches.is_empty() || self.eat("ELSEIF") } else { self.eat("WHEN") } {
            let condition = self.value("THEN")?;
            self.skip();
            branches.push((condition, self.body()?));
        }
        let otherwise = if self.eat("ELSE") { self.body()? } else { Vec::new() };
        self.expect(&format!("END {kind}"))?;
        Ok(Control::Choice { operand, branches, otherwise })
    }

    fn jump(&mut self, kind: &str) -> Result<Control<'a>> {
        self.skip();
        let label = self.name()?;
        match (self.names.iter().find(|(name, _)| *name == label).map(|(_, named)| *named), kind) {
            (Some(Named::Block | Named::Loop), "LEAVE") => Ok(Control::Leave(label)),
            (Some(Named::Loop), _) => Ok(Control::Iterate(label)),
            _ => self.invalid(
                "INVALID_LABEL_USAGE",
                format!("Nothing around this {kind} that it applies to is labelled `{label}`."),
            ),
        }
    }
}
