//! Cutting a record into values, with the habits of uniVocity, the parser that Spark uses.

use headrace_plan::{Error, Result};

use super::options::{CsvOptions, Punctuation, StrayQuote};

#[derive(Debug, Clone, Copy)]
enum Token {
    /// Nothing stood between the delimiters.
    Absent,
    /// A pair of quotes did.
    Empty,
    InRecord(usize, usize),
    Unescaped(usize, usize),
}

/// One record's values. Its buffers serve record after record.
#[derive(Debug, Default)]
pub struct Tokens {
    tokens: Vec<Token>,
    unescaped: String,
}

impl Tokens {
    /// Reads up to `most` values, and returns where it stopped. With `multiLine`, a line feed outside
    /// quotes ends the record.
    pub(super) fn split(&mut self, record: &str, most: usize, options: &CsvOptions) -> Result<usize> {
        self.tokens.clear();
        self.unescaped.clear();
        let scanner = Scanner { text: record, bytes: record.as_bytes(), options };
        let mut at = 0;
        loop {
            if options.trims_start {
                at = scanner.after_blanks(at);
            }
            let (token, end) = match options.punctuation.quote {
                Some(quote) if scanner.bytes.get(at) == Some(&quote) => {
                    scanner.quoted(at + 1, quote, &mut self.unescaped)?
                }
                _ => scanner.plain(at),
            };
            self.tokens.push(token);
            if self.tokens.len() >= most || scanner.is_record_end(end) {
                self.check_limits(record, options)?;
                return Ok(end);
            }
            at = end + options.punctuation.delimiter.len();
        }
    }

    /// The position of the line feed that ends the first record of `text`, in which values may span lines.
    pub fn record_end(&mut self, text: &str, options: &CsvOptions) -> Result<Option<usize>> {
        if options.is_comment(text) {
            return Ok(text.find('\n'));
        }
        Ok(Some(self.split(text, usize::MAX, options)?).filter(|end| *end < text.len()))
    }

    /// The values of `record`, where `None` is NULL.
    pub fn values(record: &str, options: &CsvOptions) -> Result<Vec<Option<String>>> {
        let mut tokens = Self::default();
        tokens.split(record, usize::MAX, options)?;
        Ok((0..tokens.count()).map(|position| tokens.value(position, record, options).map(str::to_owned)).collect())
    }

    pub(super) fn count(&self) -> usize {
        self.tokens.len()
    }

    #[inline(always)]
    pub(super) fn value<'a>(&'a self, position: usize, record: &'a str, options: &'a CsvOptions) -> Option<&'a str> {
        let text = match *self.tokens.get(position)? {
            Token::Absent => return None,
            Token::Empty => &options.empty_value,
            Token::InRecord(start, end) => &record[start..end],
            Token::Unescaped(start, end) => &self.unescaped[start..end],
        };
        (text != options.null_value).then_some(text)
    }

    fn check_limits(&self, record: &str, options: &CsvOptions) -> Result<()> {
        let refusal = |what: &str, limit, option: &str| {
            Error::runtime("MALFORMED_CSV_RECORD", format!("A record has {what} {limit}. Raise the option `{option}`."))
        };
        if self.count() > options.max_columns {
            return Err(refusal("more columns than", options.max_columns, "maxColumns"));
        }
        let is_too_long = |position| {
            self.value(position, record, options).is_some_and(|text| text.chars().count() > options.max_chars)
        };
        if record.len() > options.max_chars && (0..self.count()).any(is_too_long) {
            return Err(refusal("a value longer than", options.max_chars, "maxCharsPerColumn"));
        }
        Ok(())
    }
}

struct Scanner<'a> {
    text: &'a str,
    bytes: &'a [u8],
    options: &'a CsvOptions,
}

impl Scanner<'_> {
    #[inline]
    fn is_record_end(&self, at: usize) -> bool {
        self.bytes.get(at).is_none_or(|byte| self.options.multi_line && *byte == b'\n')
    }

    #[inline]
    fn is_value_end(&self, at: usize) -> bool {
        let delimiter = self.options.punctuation.delimiter.as_bytes();
        self.is_record_end(at)
            || self.bytes[at] == delimiter[0] && (delimiter.len() == 1 || self.bytes[at..].starts_with(delimiter))
    }

    fn after_blanks(&self, mut at: usize) -> usize {
        while !self.is_value_end(at) && self.bytes[at] <= b' ' {
            at += 1;
        }
        at
    }

    #[inline(always)]
    fn value_end(&self, mut at: usize) -> usize {
        let delimiter = self.options.punctuation.delimiter.as_bytes();
        let first = delimiter[0];
        let line_end = if self.options.multi_line { b'\n' } else { first };
        loop {
            at = find_either(self.bytes, at, first, line_end);
            if delimiter.len() == 1 || self.is_value_end(at) {
                return at;
            }
            at += 1;
        }
    }

    fn trimmed<'t>(&self, text: &'t str) -> &'t str {
        if self.options.trims_end { text.trim_end_matches(|c| c <= ' ') } else { text }
    }

    #[inline(always)]
    fn plain(&self, start: usize) -> (Token, usize) {
        let end = self.value_end(start);
        let length = if self.options.trims_end { self.trimmed(&self.text[start..end]).len() } else { end - start };
        (if length == 0 { Token::Absent } else { Token::InRecord(start, start + length) }, end)
    }

    /// Reads the value whose opening quote is just before `start`.
    #[inline(never)]
    fn quoted(&self, start: usize, quote: u8, out: &mut String) -> Result<(Token, usize)> {
        let Punctuation { escape, escape_escape, .. } = self.options.punctuation;
        let stop = find_either(self.bytes, start, quote, escape.unwrap_or(quote));
        if self.bytes.get(stop) == Some(&quote) && self.is_value_end(stop + 1) {
            return Ok((if stop == start { Token::Empty } else { Token::InRecord(start, stop) }, stop + 1));
        }
        let from = out.len();
        let done = |out: &String, end| {
            Ok((if out.len() == from { Token::Empty } else { Token::Unescaped(from, out.len()) }, end))
        };
        // A quote or an escape waits in `pending` until the next character shows what it means.
        let (mut at, mut pending) = (start, None);
        loop {
            let follows = |mark: Option<u8>| mark.is_some() && pending == mark;
            if follows(Some(quote)) && self.is_value_end(self.after_blanks(at)) {
                return done(out, self.after_blanks(at));
            }
            let Some(c) = self.text[at..].chars().next() else {
                if at == start {
                    out.push(quote.into());
                }
                return done(out, at);
            };
            let mark =
                u8::try_from(c).ok().filter(|byte| *byte == quote || [escape, escape_escape].contains(&Some(*byte)));
            if mark.is_some() && (mark == escape && follows(escape_escape) || mark == Some(quote) && follows(escape)) {
                out.push(c);
                (at, pending) = (at + 1, None);
                continue;
            }
            if follows(Some(quote)) && mark != Some(quote) {
                match self.options.stray_quote {
                    StrayQuote::StopAtClosingQuote => {}
                    StrayQuote::StopAtDelimiter => {
                        let end = self.value_end(at);
                        out.insert(from, quote.into());
                        out.push(quote.into());
                        out.push_str(self.trimmed(&self.text[at..end]));
                        return done(out, end);
                    }
                    StrayQuote::SkipValue => return Ok((Token::Absent, self.value_end(at))),
                    StrayQuote::RaiseError => {
                        return Err(Error::runtime(
                            "MALFORMED_CSV_RECORD",
                            "A quoted value holds a quote that is not escaped.",
                        ));
                    }
                }
            }
            out.extend(pending.map(char::from));
            if mark.is_none() {
                out.push(c);
            }
            (at, pending) = (at + c.len_utf8(), mark);
        }
    }
}

/// The first position from `at` that holds `a` or `b`, or the end. Values are short, so this tests
/// eight bytes at a time in a register and avoids the set-up of a vector search.
#[inline(always)]
fn find_either(bytes: &[u8], mut at: usize, a: u8, b: u8) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let zero_bytes = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
    let first_in = |word: u64| {
        let found = zero_bytes(word ^ (ONES * u64::from(a))) | zero_bytes(word ^ (ONES * u64::from(b)));
        found.trailing_zeros() as usize / 8
    };
    while let Some(word) = bytes[at..].first_chunk() {
        let found = first_in(u64::from_le_bytes(*word));
        at += found;
        if found < 8 {
            return at;
        }
    }
    let left = bytes.len() - at;
    let found = match bytes.last_chunk() {
        Some(word) if left > 0 => first_in(u64::from_le_bytes(*word) >> (8 * (8 - left))),
        _ => bytes[at..].iter().position(|byte| *byte == a || *byte == b).unwrap_or(left),
    };
    at + found.min(left)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::zone::Zone;

    fn split(record: &str, options: &[(&str, &str)]) -> String {
        let options = CsvOptions::new(&options.iter().copied().collect(), Zone::fixed(0)).unwrap();
        let values = Tokens::values(record, &options).unwrap();
        values.iter().map(|value| value.as_deref().unwrap_or("∅")).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn quotes_and_escapes() {
        assert_eq!(split(r#"a,,"b,c","",é"x,"d\"e\\f\g" ,"#, &[]), r#"a|∅|b,c|∅|é"x|d"e\f\g|∅"#);
        assert_eq!(split(r#""a ""b"" c",d"#, &[]), r#""a ""b"" c"|d"#);
        assert_eq!(split(r#""a ""b"", c",d"#, &[("escape", "\"")]), r#"a "b", c|d"#);
        assert_eq!(split(r#""never closed,a"#, &[]), "never closed,a");
    }

    #[test]
    fn delimiters_and_blanks() {
        assert_eq!(split("a:b::a long value here::c", &[("sep", "::")]), "a:b|a long value here|c");
        assert_eq!(split(" a \t\t \"b\"", &[("sep", "\\t"), ("ignoreLeadingWhiteSpace", "true")]), "a |∅|b");
    }
}
