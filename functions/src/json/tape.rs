//! Parses JSON, with Jackson's leniencies, into a flat list of tokens.

use std::fmt::Write;

use crate::cast::format::write_double;

/// Jackson's limit.
const MAX_DEPTH: usize = 1000;

/// What is allowed beyond standard JSON.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Syntax {
    pub comments: bool,
    pub unquoted_names: bool,
    pub single_quotes: bool,
    pub leading_zeros: bool,
    pub non_numeric_numbers: bool,
    pub any_escape: bool,
    pub control_characters: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Null,
    Boolean,
    Integer,
    Float,
    String,
    Array,
    /// Its children are a string and a value, in turns.
    Object,
}

#[derive(Debug, Clone, Copy)]
struct Token {
    kind: Kind,
    /// The text is in `Tape::unescaped`.
    is_unescaped: bool,
    start: u32,
    end: u32,
    /// The first token after this value and its children.
    next: u32,
}

/// The number of a token.
pub(crate) type Position = u32;

/// Any number of documents. The first token is a `null` that stands for absent values.
#[derive(Debug)]
pub(crate) struct Tape {
    syntax: Syntax,
    source: String,
    unescaped: String,
    tokens: Vec<Token>,
}

pub(crate) const ABSENT: Position = 0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Document {
    Blank,
    Malformed,
    Value(Position),
}

impl Tape {
    pub fn new(syntax: Syntax) -> Self {
        let absent = Token { kind: Kind::Null, is_unescaped: false, start: 0, end: 0, next: 1 };
        Self { syntax, source: String::new(), unescaped: String::new(), tokens: vec![absent] }
    }

    pub fn clear(&mut self) {
        self.source.clear();
        self.unescaped.clear();
        self.tokens.truncate(1);
    }

    /// All the text that was pushed.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Positions are 32 bits wide, so a tape holds less than 4 GiB.
    pub fn has_room_for(&self, text: &str) -> bool {
        self.source.len() + text.len() < i32::MAX as usize
    }

    /// Adds the first value in `text`. Jackson never looks at what follows it.
    pub fn push(&mut self, text: &str) -> Document {
        self.push_prefix(text).0
    }

    /// Makes the first value in `text` the only one.
    pub fn load(&mut self, text: &str) -> Option<Position> {
        self.clear();
        match self.push(text) {
            Document::Value(root) => Some(root),
            Document::Blank | Document::Malformed => None,
        }
    }

    /// As [`Self::push`], and also gives the text after the value.
    pub fn push_prefix<'a>(&mut self, text: &'a str) -> (Document, &'a str) {
        let (root, start) = (self.tokens.len(), self.source.len());
        self.source.push_str(text);
        let Self { syntax, source, unescaped, tokens } = self;
        let mut parser = Parser { syntax: *syntax, text: source, at: start, unescaped, tokens };
        if parser.peek().is_none() {
            return (Document::Blank, "");
        }
        if parser.value(0).is_none() {
            self.tokens.truncate(root);
            return (Document::Malformed, "");
        }
        (Document::Value(root as Position), &text[parser.at - start..])
    }

    #[inline]
    pub fn kind(&self, at: Position) -> Kind {
        self.tokens[at as usize].kind
    }

    /// The content of a string, or the source of any other value.
    #[inline]
    pub fn text(&self, at: Position) -> &str {
        let token = self.tokens[at as usize];
        &(if token.is_unescaped { &self.unescaped } else { &self.source })[token.start as usize..token.end as usize]
    }

    #[inline]
    pub fn children(&self, at: Position) -> impl Iterator<Item = Position> {
        let end = self.tokens[at as usize].next;
        let within = move |child: Position| (child < end).then_some(child);
        std::iter::successors(within(at + 1), move |child| within(self.tokens[*child as usize].next))
    }

    #[inline]
    pub fn members(&self, object: Position) -> impl Iterator<Item = (&str, Position)> {
        let end = self.tokens[object as usize].next;
        let within = move |name: Position| (name < end).then_some(name);
        std::iter::successors(within(object + 1), move |name| within(self.tokens[*name as usize + 1].next))
            .map(|name| (self.text(name), name + 1))
    }

    /// The value of a number.
    pub fn double(&self, at: Position) -> Option<f64> {
        self.text(at).parse().ok()
    }

    /// Writes a value anew, as Jackson's `copyCurrentStructure` does.
    pub fn write(&self, at: Position, out: &mut String) {
        match self.kind(at) {
            Kind::Null => out.push_str("null"),
            Kind::Boolean => out.push_str(self.text(at)),
            Kind::Integer => {
                let digits = self.text(at).trim_start_matches(['-', '0']);
                out.extend((self.text(at).starts_with('-') && !digits.is_empty()).then_some('-'));
                out.push_str(if digits.is_empty() { "0" } else { digits });
            }
            Kind::Float => write_number(self.double(at).unwrap_or(f64::NAN), write_double, out),
            Kind::String => write_string(self.text(at), out),
            Kind::Array => write_list(['[', ']'], self.children(at), out, |child, out| self.write(child, out)),
            Kind::Object => write_list(['{', '}'], self.members(at), out, |(name, value), out| {
                write_string(name, out);
                out.push(':');
                self.write(value, out);
            }),
        }
    }

    /// As Jackson writes to bytes, where it escapes surrogate pairs. A string is left bare if `unquotes`.
    pub fn copy(&self, at: Position, unquotes: bool, out: &mut String) {
        if unquotes && self.kind(at) == Kind::String {
            return out.push_str(self.text(at));
        }
        let start = out.len();
        self.write(at, out);
        escape_from(start, '\u{10000}', out);
    }

    /// As [`Self::write`], but a string is left bare.
    pub fn write_unquoted(&self, at: Position, out: &mut String) {
        if self.kind(at) == Kind::String { out.push_str(self.text(at)) } else { self.write(at, out) }
    }
}

pub(crate) fn write_list<T>(
    [open, close]: [char; 2],
    items: impl Iterator<Item = T>,
    out: &mut String,
    mut write: impl FnMut(T, &mut String),
) {
    out.push(open);
    for (index, item) in items.enumerate() {
        out.extend((index > 0).then_some(','));
        write(item, out);
    }
    out.push(close);
}

/// NaN and the infinities are quoted.
pub(crate) fn write_number<T: Into<f64> + Copy>(value: T, write: fn(&mut String, T), out: &mut String) {
    let quote = (!value.into().is_finite()).then_some('"');
    out.extend(quote);
    write(out, value);
    out.extend(quote);
}

pub(crate) fn write_string(mut text: &str, out: &mut String) {
    out.push('"');
    loop {
        let (plain, rest) = text.split_at(plain_length(text.as_bytes(), b'"'));
        out.push_str(plain);
        let Some(special) = rest.bytes().next() else { break };
        match b"\"\\\n\r\t\x08\x0c".iter().position(|short| *short == special) {
            Some(index) => out.extend(['\\', char::from(b"\"\\nrtbf"[index])]),
            None => write_unit(special.into(), out),
        }
        text = &rest[1..];
    }
    out.push('"');
}

/// Escapes the characters from `least` up, after byte `start`.
pub(crate) fn escape_from(start: usize, least: char, out: &mut String) {
    if out[start..].is_ascii() {
        return;
    }
    for c in out.split_off(start).chars() {
        if c < least { out.push(c) } else { c.encode_utf16(&mut [0; 2]).iter().for_each(|unit| write_unit(*unit, out)) }
    }
}

fn write_unit(unit: u16, out: &mut String) {
    let _infallible = write!(out, "\\u{unit:04X}");
}

/// The bytes before the first quote, backslash or control character, found eight at a time.
#[inline(always)]
fn plain_length(bytes: &[u8], quote: u8) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word & (ONES * 0x80);
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let found = below(word, 0x20) | below(word ^ (ONES * u64::from(quote)), 1) | below(word ^ (ONES * 0x5c), 1);
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + tail.iter().take_while(|byte| **byte >= 0x20 && **byte != quote && **byte != b'\\').count()
}

/// Its methods give `None` for malformed text.
struct Parser<'a> {
    syntax: Syntax,
    text: &'a str,
    at: usize,
    unescaped: &'a mut String,
    tokens: &'a mut Vec<Token>,
}

// Tokens are short, so a call for each step would cost more than the step.
impl Parser<'_> {
    #[inline(always)]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// The next byte that is not white space or in a comment.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        let byte = self.byte()?;
        if byte > b' ' && byte != b'/' { Some(byte) } else { self.peek_past_blanks() }
    }

    #[inline(never)]
    fn peek_past_blanks(&mut self) -> Option<u8> {
        loop {
            match self.byte()? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                b'/' if self.syntax.comments && self.skip_comment().is_some() => {}
                byte => return Some(byte),
            }
        }
    }

    #[cold]
    fn skip_comment(&mut self) -> Option<()> {
        let rest = &self.text[self.at..];
        self.at += match rest.strip_prefix("/*") {
            Some(inside) => inside.find("*/")? + 4,
            None => rest.starts_with("//").then(|| rest.find(['\n', '\r']).unwrap_or(rest.len()))?,
        };
        Some(())
    }

    #[inline(always)]
    fn eat(&mut self, wanted: u8) -> bool {
        let is_next = self.peek() == Some(wanted);
        self.at += usize::from(is_next);
        is_next
    }

    /// Adds a token that ends here.
    #[inline(always)]
    fn emit(&mut self, kind: Kind, start: usize) {
        let next = self.tokens.len() as u32 + 1;
        self.tokens.push(Token { kind, is_unescaped: false, start: start as u32, end: self.at as u32, next });
    }

    #[inline(always)]
    fn value(&mut self, depth: usize) -> Option<()> {
        match self.peek()? {
            b'"' => self.string(b'"'),
            b'0'..=b'9' => self.number(depth),
            other => self.rarer_value(other, depth),
        }
    }

    #[inline(never)]
    fn rarer_value(&mut self, first: u8, depth: usize) -> Option<()> {
        match first {
            b'{' => self.container(Kind::Object, b'}', depth + 1),
            b'[' => self.container(Kind::Array, b']', depth + 1),
            b'\'' if self.syntax.single_quotes => self.string(b'\''),
            b'-' if self.text.as_bytes().get(self.at + 1)?.is_ascii_digit() => self.number(depth),
            _ => self.word(),
        }
    }

    #[inline(never)]
    fn container(&mut self, kind: Kind, close: u8, depth: usize) -> Option<()> {
        if depth > MAX_DEPTH {
            return None;
        }
        let index = self.tokens.len();
        self.emit(kind, self.at);
        self.at += 1;
        if !self.eat(close) {
            loop {
                if kind == Kind::Object {
                    self.name()?;
                    self.eat(b':').then_some(())?;
                }
                self.value(depth)?;
                if !self.eat(b',') {
                    break self.eat(close).then_some(())?;
                }
            }
        }
        (self.tokens[index].end, self.tokens[index].next) = (self.at as u32, self.tokens.len() as u32);
        Some(())
    }

    #[inline(always)]
    fn name(&mut self) -> Option<()> {
        match self.peek()? {
            b'"' => self.string(b'"'),
            b'\'' if self.syntax.single_quotes => self.string(b'\''),
            _ if self.syntax.unquoted_names => {
                let start = self.at;
                self.skip_while(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"_$@#*+-".contains(&byte))?;
                self.emit(Kind::String, start);
                Some(())
            }
            _ => None,
        }
    }

    /// Skips at least one byte.
    #[inline(always)]
    fn skip_while(&mut self, accepts: impl Fn(u8) -> bool) -> Option<()> {
        let count = self.text.as_bytes()[self.at..].iter().take_while(|byte| accepts(**byte)).count();
        self.at += count;
        (count > 0).then_some(())
    }

    fn word(&mut self) -> Option<()> {
        let start = self.at;
        self.at += usize::from(matches!(self.byte()?, b'+' | b'-'));
        self.skip_while(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii())?;
        let kind = match &self.text[start..self.at] {
            "null" => Kind::Null,
            "true" | "false" => Kind::Boolean,
            word => (self.syntax.non_numeric_numbers && is_non_numeric_number(word)).then_some(Kind::Float)?,
        };
        self.emit(kind, start);
        Some(())
    }

    #[inline(always)]
    fn number(&mut self, depth: usize) -> Option<()> {
        let (start, mut kind) = (self.at, Kind::Integer);
        self.at += usize::from(self.byte()? == b'-');
        let (first_digit, is_zero) = (self.at, self.byte()? == b'0');
        self.skip_while(|byte| byte.is_ascii_digit())?;
        if is_zero && self.at - first_digit > 1 && !self.syntax.leading_zeros {
            return None;
        }
        if self.byte() == Some(b'.') {
            (self.at, kind) = (self.at + 1, Kind::Float);
            self.skip_while(|byte| byte.is_ascii_digit())?;
        }
        if matches!(self.byte(), Some(b'e' | b'E')) {
            (self.at, kind) = (self.at + 1, Kind::Float);
            self.at += usize::from(matches!(self.byte()?, b'+' | b'-'));
            self.skip_while(|byte| byte.is_ascii_digit())?;
        }
        self.emit(kind, start);
        (depth > 0 || self.byte().is_none_or(|byte| byte.is_ascii_whitespace())).then_some(())
    }

    #[inline(always)]
    fn string(&mut self, quote: u8) -> Option<()> {
        let start = self.at + 1;
        self.at = start + plain_length(&self.text.as_bytes()[start..], quote);
        if self.byte()? == quote {
            self.emit(Kind::String, start);
        } else {
            self.unescape(start, quote)?;
        }
        self.at += 1;
        Some(())
    }

    #[inline(never)]
    fn unescape(&mut self, mut plain_start: usize, quote: u8) -> Option<()> {
        let start = self.unescaped.len() as u32;
        loop {
            self.unescaped.push_str(&self.text[plain_start..self.at]);
            let c = match self.byte()? {
                b'\\' => self.escape()?,
                byte if byte == quote => break,
                control => {
                    self.at += 1;
                    self.syntax.control_characters.then_some(char::from(control))?
                }
            };
            self.unescaped.push(c);
            plain_start = self.at;
            self.at += plain_length(&self.text.as_bytes()[self.at..], quote);
        }
        let (end, next) = (self.unescaped.len() as u32, self.tokens.len() as u32 + 1);
        self.tokens.push(Token { kind: Kind::String, is_unescaped: true, start, end, next });
        Some(())
    }

    fn escape(&mut self) -> Option<char> {
        if let Some(unit) = self.code_unit() {
            let after_first = self.at;
            let pair = (0xD800..0xDC00).contains(&unit).then(|| self.code_unit()).flatten();
            if let Some(Ok(c)) = pair.and_then(|low| char::decode_utf16([unit, low]).next()) {
                return Some(c);
            }
            self.at = after_first;
            // Java encodes half of a surrogate pair so.
            return Some(char::from_u32(unit.into()).unwrap_or('?'));
        }
        let letter = self.text[self.at + 1..].chars().next()?;
        self.at += 1 + letter.len_utf8();
        match letter {
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            'b' => Some('\x08'),
            'f' => Some('\x0c'),
            'u' => None,
            '"' | '\\' | '/' => Some(letter),
            _ => (self.syntax.any_escape || (letter == '\'' && self.syntax.single_quotes)).then_some(letter),
        }
    }

    /// `\uXXXX`.
    fn code_unit(&mut self) -> Option<u16> {
        let digits =
            self.text.get(self.at..self.at + 6)?.strip_prefix("\\u").filter(|digits| !digits.starts_with('+'))?;
        u16::from_str_radix(digits, 16).ok().inspect(|_| self.at += 6)
    }
}

pub(crate) fn is_non_numeric_number(text: &str) -> bool {
    matches!(text, "NaN" | "Infinity" | "+Infinity" | "-Infinity" | "+INF" | "-INF")
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn agrees_with_serde_on_random_text() {
        let pieces =
            ["{", "}", "[", "]", ",", ":", "\"a\"", "\"é\\n\\u00e9 long enough\"", "-12", "true", "null", " ", "\""];
        let (mut random, mut tape, mut valid) = (StdRng::seed_from_u64(3), Tape::new(Syntax::default()), 0);
        for _ in 0..50_000 {
            let inside: String = (0..random.random_range(0..7)).map(|_| *pieces.choose(&mut random).unwrap()).collect();
            let text = format!("[{inside}]");
            let expected = serde_json::Deserializer::from_str(&text).into_iter::<serde_json::Value>().next().unwrap();
            let written = tape.load(&text).map(|root| {
                let mut out = String::new();
                tape.write(root, &mut out);
                out
            });
            valid += usize::from(written.is_some());
            assert_eq!(written, expected.ok().map(|value| value.to_string()), "{text}");
        }
        assert!(valid > 1000);
    }
}
