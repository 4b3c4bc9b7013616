//! Text to tokens: sqlparser's tokenizer, corrected where the two dialects' rules go past it.

use std::any::TypeId;
use std::collections::HashMap;
use std::iter::repeat_n;
use std::ops::Range;

use headrace_plan::expr::Position;
use headrace_plan::{Dialect, Error, Result};
use sqlparser::dialect::{DuckDbDialect, SparkSqlDialect};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer, Whitespace};

use crate::script::{Piece, PieceKind, advance, is_name_part, pieces};
use crate::strings::string_value;

/// Wraps sqlparser's dialects, adding Unicode names, nested comments and Spark's `|>`.
#[derive(Debug)]
pub(crate) struct Lexicon(Dialect);

impl Lexicon {
    pub fn of(dialect: Dialect) -> &'static Self {
        match dialect {
            Dialect::Spark => &Self(Dialect::Spark),
            Dialect::DuckDb => &Self(Dialect::DuckDb),
        }
    }
}

impl sqlparser::dialect::Dialect for Lexicon {
    fn dialect(&self) -> TypeId {
        match self.0 {
            Dialect::Spark => TypeId::of::<SparkSqlDialect>(),
            Dialect::DuckDb => TypeId::of::<DuckDbDialect>(),
        }
    }

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        c == if self.0 == Dialect::Spark { '`' } else { '"' }
    }

    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        is_name_part(c)
    }

    fn supports_nested_comments(&self) -> bool {
        true
    }

    fn supports_numeric_literal_underscores(&self) -> bool {
        self.0 == Dialect::DuckDb
    }

    fn supports_pipe_operator(&self) -> bool {
        self.0 == Dialect::Spark
    }
}

/// Where a token stands in the text.
#[derive(Debug, Clone)]
pub(crate) struct Place {
    pub range: Range<usize>,
    pub position: Position,
}

/// Tokens without blanks and comments. Every string is a `SingleQuotedString` that holds its value,
/// a number keeps its suffix, and `>>` is two tokens, since it also closes nested types.
#[derive(Default)]
pub(crate) struct Tokens {
    pub tokens: Vec<TokenWithSpan>,
    /// One for each token, and one for the end of the text.
    pub places: Vec<Place>,
    /// The insides of `/*+ ... */`, by the index of the token that follows them.
    pub hints: HashMap<usize, Vec<Place>>,
}

pub(crate) fn syntax_error(message: impl std::fmt::Display, position: Position) -> Error {
    Error::analysis("PARSE_SYNTAX_ERROR", message).at(position)
}

pub(crate) fn tokenize(text: &str, start: Position, dialect: Dialect) -> Result<Tokens> {
    let masked = mask(text, start, dialect)?;
    let raw = Tokenizer::new(Lexicon::of(dialect), &masked).tokenize_with_location().map_err(|error| {
        let Location { line, column } = error.location;
        let column = column as u32 + if line == 1 { start.column - 1 } else { 0 };
        let position = Position { line: line as u32 + start.line - 1, column };
        syntax_error(format!("Syntax error: {}.", error.message), position)
    })?;

    let mut result = Tokens::default();
    let (mut offset, mut position) = (0, start);
    for TokenWithSpan { token, span } in raw {
        let rest = &text[offset..];
        let source = &rest[..length_between(rest, span.start, span.end)];
        let place = Place { range: offset..offset + source.len(), position };
        (offset, position) = (place.range.end, advance(position, source));
        match token {
            Token::Whitespace(Whitespace::MultiLineComment(comment)) if comment.starts_with('+') => {
                let inside = place.part(text, 3..source.len() - 2);
                result.hints.entry(result.tokens.len()).or_default().push(inside);
            }
            Token::Whitespace(_) => {}
            Token::SingleQuotedString(_) | Token::DoubleQuotedString(_) => {
                let value = string_value(source, dialect).map_err(|error| error.at(place.position))?;
                result.push(Token::SingleQuotedString(value), place);
            }
            Token::DoubleTilde | Token::DoubleExclamationMark | Token::ExclamationMarkTilde
                if dialect == Dialect::Spark =>
            {
                for (at, sign) in source.char_indices() {
                    result.push(
                        if sign == '~' { Token::Tilde } else { Token::ExclamationMark },
                        place.part(text, at..at + 1),
                    );
                }
            }
            Token::ShiftRight => {
                result.push(Token::Gt, place.part(text, 0..1));
                result.push(Token::Gt, place.part(text, 1..2));
            }
            Token::Number(..) if source.starts_with('.') && result.ends_in_name_at(place.range.start) => {
                result.push(Token::Period, place.part(text, 0..1));
                result.push(Token::Number(source[1..].to_owned(), false), place.part(text, 1..source.len()));
            }
            Token::Number(..) | Token::HexStringLiteral(_) => {
                result.push(Token::Number(source.to_owned(), false), place)
            }
            Token::Word(word) if word.quote_style.is_none() => result.push_word(source, place, dialect),
            token => result.push(token, place),
        }
    }
    result.places.push(Place { range: offset..offset, position });
    Ok(result)
}

impl Place {
    fn part(&self, text: &str, part: Range<usize>) -> Self {
        let start = self.range.start;
        Self {
            position: advance(self.position, &text[start..start + part.start]),
            range: start + part.start..start + part.end,
        }
    }
}

impl Tokens {
    fn push(&mut self, token: Token, place: Place) {
        self.tokens.push(TokenWithSpan::wrap(token));
        self.places.push(place);
    }

    fn last_ending_at(&self, offset: usize) -> Option<&Token> {
        self.places.last().filter(|place| place.range.end == offset).and(self.tokens.last().map(|last| &last.token))
    }

    fn ends_in_name_at(&self, offset: usize) -> bool {
        matches!(self.last_ending_at(offset), Some(Token::Word(_)))
    }

    /// In Spark, letters right after digits are a type's suffix (`1L`) or the rest of a name (`7d_sum`).
    fn push_word(&mut self, word: &str, place: Place, dialect: Dialect) {
        if dialect == Dialect::Spark
            && let Some(Token::Number(digits, _)) = self.last_ending_at(place.range.start)
        {
            let joined = format!("{digits}{word}");
            let is_suffix = ["Y", "S", "L", "F", "D", "BD"].iter().any(|suffix| word.eq_ignore_ascii_case(suffix));
            let is_number = is_suffix || !joined.chars().all(is_name_part);
            let last = self.tokens.len() - 1;
            self.tokens[last].token =
                if is_number { Token::Number(joined, false) } else { Token::make_word(&joined, None) };
            self.places[last].range.end = place.range.end;
        } else {
            self.push(Token::make_word(word, None), place);
        }
    }
}

/// The length in bytes of the start of `text`, which stands at `from`, up to `to`.
fn length_between(text: &str, mut from: Location, to: Location) -> usize {
    text.find(|c| {
        let arrived = from == to;
        from = if c == '\n' { Location::new(from.line + 1, 1) } else { Location::new(from.line, from.column + 1) };
        arrived
    })
    .unwrap_or(text.len())
}

/// The same lines and columns, without what sqlparser would misread: each string becomes a blank one
/// in single quotes, and no name starts with `_` or has a quote right after it. Values come from `text`.
fn mask(text: &str, start: Position, dialect: Dialect) -> Result<String> {
    let blank = |c: char| if c == '\n' { c } else { ' ' };
    let mut masked = String::with_capacity(text.len());
    for Piece { kind, range, closed } in pieces(text, dialect) {
        let source = &text[range.clone()];
        if !closed {
            let position = advance(start, &text[..range.start]);
            return Err(match kind {
                PieceKind::Comment => {
                    Error::analysis("UNCLOSED_BRACKETED_COMMENT", "This comment never ends. Close it with `*/`.")
                        .at(position)
                }
                _ => syntax_error("Syntax error: this quote is never closed.", position),
            });
        }
        match kind {
            PieceKind::String => {
                // Two strings that touch must not read as one with a doubled quote.
                let quote = if dialect == Dialect::Spark && masked.ends_with('\'') { '"' } else { '\'' };
                masked.push(quote);
                masked.extend(source[1..source.len() - 1].chars().map(blank));
                masked.push(quote);
            }
            PieceKind::Code if matches!(source, "x" | "X" | "n" | "N") => masked.push('a'),
            PieceKind::Code if source.starts_with('_') => masked.extend(repeat_n('a', source.chars().count())),
            // sqlparser would not end it at a carriage return, nor carry it on after a backslash.
            PieceKind::Comment if source.starts_with("--") => masked.extend(source.chars().map(blank)),
            _ => masked.push_str(source),
        }
    }
    Ok(masked)
}
