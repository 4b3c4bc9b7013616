//! Finds the quotes and comments in SQL text, and cuts a script into statements.

use std::ops::Range;

use headrace_plan::expr::Position;
use headrace_plan::{Dialect, Error, Result};

use crate::MAX_SCRIPT_BYTES;
use crate::blocks::{block_length, is_block};

pub(crate) const FIRST_POSITION: Position = Position { line: 1, column: 1 };

/// One statement of a script, without its semicolon.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StatementText<'a> {
    pub text: &'a str,
    /// Where `text` starts in the script.
    pub start: Position,
    /// Whether a semicolon ended it. If the last one's is false, a shell waits for more input.
    pub terminated: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PieceKind {
    /// A word, a blank or a sign.
    Code,
    /// With its prefix, such as the `r` of a raw string.
    String,
    QuotedName,
    Comment,
}

#[derive(Debug)]
pub struct Piece {
    pub kind: PieceKind,
    pub range: Range<usize>,
    /// False for a quote or a comment that runs off the end of the text.
    pub closed: bool,
}

/// Cuts a script at the semicolons outside its blocks, leaving out statements that hold only comments. An open
/// quote, comment or block runs to the end of the script, and is reported when that statement is parsed.
pub fn split_statements(script: &str, dialect: Dialect) -> Result<Vec<StatementText<'_>>> {
    check_size(script, MAX_SCRIPT_BYTES, "script")?;
    let script = script.strip_prefix('\u{feff}').unwrap_or(script);
    let mut statements = Vec::new();
    let mut position = FIRST_POSITION;
    let mut current: Option<(usize, Position)> = None;
    let mut block_end = 0;
    for Piece { kind, range, closed } in pieces(script, dialect) {
        let (text, rest) = (&script[range.clone()], &script[range.start..]);
        if current.is_none() && dialect == Dialect::Spark && text.eq_ignore_ascii_case("BEGIN") && is_block(rest) {
            block_end = range.start + block_length(rest).unwrap_or(rest.len());
        }
        if text == ";" && range.start >= block_end {
            if let Some((offset, start)) = current.take() {
                statements.push(StatementText {
                    text: script[offset..range.start].trim_end(),
                    start,
                    terminated: true,
                });
            }
        } else if !(kind == PieceKind::Comment && closed || text.trim().is_empty()) {
            current.get_or_insert((range.start, position));
        }
        position = advance(position, text);
    }
    statements.extend(current.map(|(offset, start)| StatementText {
        text: script[offset..].trim_end(),
        start,
        terminated: false,
    }));
    Ok(statements)
}

pub(crate) fn check_size(text: &str, limit: usize, what: &str) -> Result<()> {
    if text.len() <= limit {
        return Ok(());
    }
    Err(Error::unsupported(format!(
        "The SQL {what} is longer than the limit of {} MiB. Put its data in a file and read that.",
        limit >> 20
    )))
}

/// The position just after `text`, which starts at `start`.
pub(crate) fn advance(start: Position, text: &str) -> Position {
    text.chars().fold(start, |Position { line, column }, c| match c {
        '\n' => Position { line: line + 1, column: 1 },
        _ => Position { line, column: column + 1 },
    })
}

pub fn is_name_part(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

pub fn pieces(text: &str, dialect: Dialect) -> impl Iterator<Item = Piece> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = &text[start..];
        let (kind, length) = first_piece(rest, rest.chars().next()?, dialect);
        let range = start..start + length.unwrap_or(rest.len());
        start = range.end;
        Some(Piece { kind, range, closed: length.is_some() })
    })
}

fn first_piece(text: &str, first: char, dialect: Dialect) -> (PieceKind, Option<usize>) {
    let spark = dialect == Dialect::Spark;
    match text.as_bytes() {
        [b'-', b'-', ..] => (PieceKind::Comment, Some(line_comment_length(text, spark))),
        [b'/', b'*', ..] => (PieceKind::Comment, comment_length(text)),
        [b'`', ..] if spark => (PieceKind::QuotedName, quoted_length(text, 0, false)),
        [b'"', ..] if !spark => (PieceKind::QuotedName, quoted_length(text, 0, false)),
        [b'\'' | b'"', ..] => (PieceKind::String, quoted_length(text, 0, spark)),
        [b'r' | b'R', quote @ (b'\'' | b'"'), ..] if spark => {
            (PieceKind::String, text[2..].find(char::from(*quote)).map(|end| end + 3))
        }
        [b'e' | b'E', b'\'', ..] if !spark => (PieceKind::String, quoted_length(text, 1, true)),
        [b'$', ..] if !spark && let Some(tag) = dollar_tag(text) => {
            (PieceKind::String, text[tag.len()..].find(tag).map(|end| end + 2 * tag.len()))
        }
        _ if is_name_part(first) => (PieceKind::Code, Some(text.find(|c| !is_name_part(c)).unwrap_or(text.len()))),
        _ => (PieceKind::Code, Some(first.len_utf8())),
    }
}

/// The `$$` or `$tag$` that `text` starts with.
pub(crate) fn dollar_tag(text: &str) -> Option<&str> {
    let name = text.strip_prefix('$')?;
    let end = name.find(|c| !is_name_part(c))?;
    name[end..].starts_with('$').then(|| &text[..end + 2])
}

fn quoted_length(text: &str, opening: usize, backslash_escapes: bool) -> Option<usize> {
    let bytes = text.as_bytes();
    let quote = bytes[opening];
    let mut at = opening + 1;
    loop {
        at += match *bytes.get(at)? {
            b'\\' if backslash_escapes => 2,
            byte if byte != quote => 1,
            _ if bytes.get(at + 1) == Some(&quote) => 2,
            _ => return Some(at + 1),
        };
    }
}

/// In Spark, a backslash at the end of a line carries the comment on to the next.
fn line_comment_length(text: &str, spark: bool) -> usize {
    let mut ends = text.match_indices(['\n', '\r']).map(|(at, _)| at);
    ends.find(|&at| !(spark && text.as_bytes()[..=at].ends_with(b"\\\n"))).unwrap_or(text.len())
}

/// Comments nest in both dialects.
fn comment_length(text: &str) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        match text.as_bytes().get(at..at + 2)? {
            b"/*" => (at, depth) = (at + 2, depth + 1),
            b"*/" => (at, depth) = (at + 2, depth - 1),
            _ => at += 1,
        }
    }
    Some(at)
}
