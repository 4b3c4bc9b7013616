//! The values of string literals.

use headrace_plan::{Dialect, Error, Result};

use crate::script::dollar_tag;

/// The value of a literal as it is written, with its prefix and quotes.
pub(crate) fn string_value(source: &str, dialect: Dialect) -> Result<String> {
    let inside = |prefix: usize| &source[prefix + 1..source.len() - 1];
    Ok(match (dialect, source.as_bytes()[0]) {
        (Dialect::Spark, b'r' | b'R') => inside(1).to_owned(),
        (Dialect::Spark, quote) => unescape(inside(0), char::from(quote), spark_escape),
        (Dialect::DuckDb, b'e' | b'E') => unescape(inside(1), '\'', duckdb_escape),
        (Dialect::DuckDb, _) => match dollar_tag(source) {
            Some(tag) => source[tag.len()..source.len() - tag.len()].to_owned(),
            None if source.len() >= 2 && source.ends_with('\'') => inside(0).replace("''", "'"),
            None => return Err(Error::analysis("PARSE_SYNTAX_ERROR", "Syntax error: this string is malformed.")),
        },
    })
}

/// `escape` reads what follows a backslash, and gives a UTF-16 unit or a code point and the bytes it took.
fn unescape(mut text: &str, quote: char, escape: fn(&str) -> Option<(u32, usize)>) -> String {
    if !text.contains(['\\', quote]) {
        return text.to_owned();
    }
    let mut units = Vec::with_capacity(text.len());
    while let Some(first) = text.chars().next() {
        text = &text[first.len_utf8()..];
        let (code, length) = match text.chars().next() {
            Some(next) if first == '\\' => escape(text).unwrap_or((next.into(), next.len_utf8())),
            Some(next) if first == quote && next == quote => (quote.into(), 1),
            _ => (first.into(), 0),
        };
        text = &text[length..];
        match char::from_u32(code) {
            Some(c) => units.extend_from_slice(c.encode_utf16(&mut [0; 2])),
            None => units.push(u16::try_from(code).unwrap_or(b'?'.into())),
        }
    }
    char::decode_utf16(units).map(|c| c.unwrap_or('?')).collect()
}

/// The number written by exactly `count` digits after the first `skip` bytes.
fn digits(text: &str, skip: usize, count: usize, radix: u32) -> Option<(u32, usize)> {
    let digits = text.get(skip..skip + count).filter(|digits| digits.chars().all(|c| c.is_digit(radix)))?;
    Some((u32::from_str_radix(digits, radix).ok()?, skip + count))
}

fn common_escape(text: &str) -> Option<(u32, usize)> {
    match text.as_bytes()[0] {
        b'u' => digits(text, 1, 4, 16),
        b'U' => digits(text, 1, 8, 16),
        b'b' => Some((8, 1)),
        b'n' => Some((10, 1)),
        b'r' => Some((13, 1)),
        b't' => Some((9, 1)),
        _ => None,
    }
}

fn spark_escape(text: &str) -> Option<(u32, usize)> {
    match text.as_bytes()[0] {
        b'0' => digits(text, 0, 3, 8).or(Some((0, 1))),
        b'1' => digits(text, 0, 3, 8),
        b'Z' => Some((26, 1)),
        // The backslash stays, for LIKE.
        b'%' | b'_' => Some(('\\'.into(), 0)),
        _ => common_escape(text),
    }
}

fn duckdb_escape(text: &str) -> Option<(u32, usize)> {
    match text.as_bytes()[0] {
        b'0'..=b'7' => (1..=3).rev().find_map(|count| digits(text, 0, count, 8)),
        b'x' => (1..=2).rev().find_map(|count| digits(text, 1, count, 16)),
        b'f' => Some((12, 1)),
        _ => common_escape(text),
    }
}
