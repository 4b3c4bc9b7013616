//! Cutting a text file, or a range of one, into records.

use std::borrow::Cow;
use std::io::Read;
use std::ops::Range;

use headrace_functions::csv::{CsvOptions, Tokens};
use headrace_plan::{Error, Result};

use super::source::{self, Charset, Source};
use crate::input::Input;
use crate::stores::io_error;

const BLOCK: usize = 256 << 10;
const LONGEST_RECORD: usize = 1 << 30;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// What makes one record.
#[derive(Clone)]
pub(super) enum Framing {
    Lines,
    /// Lines, joined where a CSV value is quoted.
    QuotedLines(Box<CsvOptions>),
    WholeFile,
}

#[derive(Clone)]
pub(super) struct Layout {
    pub framing: Framing,
    pub charset: Charset,
    /// `None` takes LF, CR LF and CR.
    pub line_end: Option<String>,
    /// How many lines at the start of a file are no records.
    pub skipped_lines: u64,
}

/// Gets a record, and how many lines of the range come before it.
pub(super) type Visit<'a> = dyn FnMut(&str, u64) -> Result<()> + 'a;

/// The records that start in a range.
pub(super) struct Records {
    input: Input,
    layout: Layout,
    range: Range<u64>,
    source: Source,
    /// `buffer[..filled]` has been read but not yet cut, and starts at `offset` in the text.
    buffer: Vec<u8>,
    filled: usize,
    offset: u64,
    lines: u64,
    /// Whole lines that are not yet a whole record, with the line at which they start.
    joined: (String, u64),
    is_done: bool,
}

impl Records {
    pub fn new(input: Input, range: Range<u64>, layout: Layout) -> Result<Self> {
        // The byte before the range shows whether a line starts with it.
        let offset = range.start.saturating_sub(1);
        let source = source::open(&input, offset..range.end, layout.charset)
            .map_err(|error| io_error(&input.location, error))?;
        // Decompressed text runs past the file's size.
        let range = range.start..if range.end >= input.size { u64::MAX } else { range.end };
        let buffer = vec![0; BLOCK.min(4 * input.size as usize + 16)];
        Ok(Self {
            input,
            layout,
            range,
            source,
            buffer,
            filled: 0,
            offset,
            lines: 0,
            joined: Default::default(),
            is_done: false,
        })
    }

    /// Visits the records of the next block, and returns false if there was none.
    pub fn advance(&mut self, visit: &mut Visit) -> Result<bool> {
        if self.is_done {
            return Ok(false);
        }
        let is_last = self.fill()?;
        let buffer = std::mem::take(&mut self.buffer);
        let used = self.cut(&buffer[..self.filled], is_last, visit)?;
        self.buffer = buffer;
        self.buffer.copy_within(used..self.filled, 0);
        self.filled -= used;
        self.offset += used as u64;
        self.is_done = is_last || self.offset >= self.range.end;
        Ok(true)
    }

    /// Names a line of the range by its number in the file.
    pub fn locate(&self, error: Error, line: u64) -> Error {
        let lines_before = || {
            let mut before = Self::new(self.input.clone(), 0..self.range.start, self.layout.clone())?;
            before.layout.charset = Charset::Named(encoding_rs::UTF_8);
            while before.advance(&mut |_, _| Ok(()))? {}
            Ok::<_, Error>(before.lines)
        };
        match if self.range.start == 0 { Ok(0) } else { lines_before() } {
            Ok(before) if !matches!(self.layout.framing, Framing::WholeFile) => {
                error.at(format!("line {}", before + line + 1))
            }
            _ => error,
        }
    }

    /// Returns whether the text has ended.
    fn fill(&mut self) -> Result<bool> {
        if self.filled.max(self.joined.0.len()) >= LONGEST_RECORD {
            let message = "A record is longer than 1 GiB. Check the file's line ends and quotes.";
            return Err(self.locate(Error::failed(message), self.lines));
        }
        // Growing with what is held keeps a long record from being searched again and again.
        let wanted = 2 * self.filled.max(self.joined.0.len());
        self.buffer.resize(self.buffer.len().max(wanted), 0);
        while self.filled < self.buffer.len() {
            match self
                .source
                .read(&mut self.buffer[self.filled..])
                .map_err(|error| io_error(&self.input.location, error))?
            {
                0 => return Ok(true),
                count => self.filled += count,
            }
        }
        Ok(false)
    }

    /// Visits the whole records in `bytes`, and returns how many bytes that used.
    fn cut(&mut self, bytes: &[u8], is_last: bool, visit: &mut Visit) -> Result<usize> {
        let mut at = 0;
        if self.offset == 0 && self.range.start == 0 {
            at = if bytes.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
            if self.layout.charset == Charset::Unstated && matches!(bytes, [0, _, 0, ..] | [_, 0, _, 0, ..]) {
                return Err(not_utf8());
            }
        } else if self.offset < self.range.start {
            // The rest of a line that belongs to the range before.
            match self.line_end(bytes, is_last) {
                Some((_, next)) => at = next,
                None => return Ok(0),
            }
        }
        if matches!(self.layout.framing, Framing::WholeFile) {
            return if is_last { visit(&self.text(&bytes[at..])?, 0).map(|()| bytes.len()) } else { Ok(0) };
        }
        // One check for the block, apart from a character that it cuts in two, spares one for each line.
        let (first, block) = (at, valid_prefix(&bytes[at..]));
        while at < bytes.len() && self.offset + (at as u64) < self.range.end {
            let Some((length, next)) = self.line_end(&bytes[at..], is_last) else { break };
            let line = match block.get(at - first..at - first + length) {
                Some(line) => Cow::Borrowed(line),
                None => self.text(&bytes[at..at + length]).map_err(|error| self.locate(error, self.lines))?,
            };
            if self.lines < self.layout.skipped_lines && self.range.start == 0 {
                self.joined.1 += 1;
            } else if matches!(self.layout.framing, Framing::Lines) {
                visit(&line, self.lines).map_err(|error| self.locate(error, self.lines))?;
            } else {
                self.joined.0.extend([&line, "\n"]);
            }
            self.lines += 1;
            at += next;
        }
        self.cut_joined(is_last, visit)?;
        Ok(at)
    }

    fn cut_joined(&mut self, is_last: bool, visit: &mut Visit) -> Result<()> {
        let Framing::QuotedLines(options) = &self.layout.framing else { return Ok(()) };
        let (mut rest, mut line, mut tokens) = (self.joined.0.as_str(), self.joined.1, Tokens::default());
        while !rest.is_empty() {
            let end = tokens.record_end(rest, options).map_err(|error| self.locate(error, line))?;
            let Some(end) = end.or(is_last.then_some(rest.len())) else { break };
            visit(&rest[..end], line).map_err(|error| self.locate(error, line))?;
            line += 1 + memchr::memchr_iter(b'\n', &rest.as_bytes()[..end]).count() as u64;
            rest = rest.get(end + 1..).unwrap_or_default();
        }
        self.joined = (rest.to_owned(), line);
        Ok(())
    }

    /// The length of the first line of `bytes`, without and with its end, if all of it is there.
    #[inline]
    fn line_end(&self, bytes: &[u8], is_last: bool) -> Option<(usize, usize)> {
        let found = match &self.layout.line_end {
            Some(end) => memchr::memmem::find(bytes, end.as_bytes()).map(|at| (at, at + end.len())),
            None => memchr::memchr2(b'\n', b'\r', bytes).and_then(|at| match bytes[at..] {
                [b'\r', b'\n', ..] => Some((at, at + 2)),
                [b'\r'] if !is_last => None,
                _ => Some((at, at + 1)),
            }),
        };
        found.or(is_last.then_some((bytes.len(), bytes.len())))
    }

    fn text<'a>(&self, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
        match simdutf8::basic::from_utf8(bytes) {
            Ok(text) => Ok(text.into()),
            Err(_) if self.layout.charset == Charset::Unstated => Err(not_utf8()),
            Err(_) => Ok(String::from_utf8_lossy(bytes)),
        }
    }
}

fn valid_prefix(bytes: &[u8]) -> &str {
    let last_ascii = bytes.iter().rposition(u8::is_ascii).map_or(0, |at| at + 1);
    simdutf8::basic::from_utf8(&bytes[..last_ascii]).unwrap_or_default()
}

fn not_utf8() -> Error {
    Error::runtime(
        "FAILED_READ_FILE.NO_HINT",
        "The file is not UTF-8 text. If it is text, name its encoding with the option `encoding`, such as \
         windows-1252 or UTF-16.",
    )
}

#[cfg(test)]
mod tests {
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::{Location, Stores};

    #[test]
    fn ranges_share_out_every_line_once() {
        let mut random = rand::rngs::StdRng::seed_from_u64(2);
        let file = tempfile::NamedTempFile::new().unwrap();
        let (stores, location) = (Stores::new(&Default::default()), Location::local(file.path()).unwrap());
        for _ in 0..300 {
            let text: String =
                (0..60).map(|_| *["a", "é", "東", "\n", "\r", "\r\n"].choose(&mut random).unwrap()).collect();
            std::fs::write(file.path(), &text).unwrap();
            let (mut start, mut lines) = (0, Vec::new());
            while start < text.len() as u64 {
                let end = (start + random.random_range(1..40)).min(text.len() as u64);
                let layout =
                    Layout { framing: Framing::Lines, charset: Charset::Unstated, line_end: None, skipped_lines: 0 };
                let input = Input::on_driver(&stores, &location, text.len() as u64).unwrap();
                let mut records = Records::new(input, start..end, layout).unwrap();
                records.buffer.truncate(random.random_range(4..9));
                let mut keep = |line: &str, _| {
                    lines.push(line.to_owned());
                    Ok(())
                };
                while records.advance(&mut keep).unwrap() {}
                start = end;
            }
            assert_eq!(lines, text.replace("\r\n", "\n").replace('\r', "\n").lines().collect::<Vec<_>>(), "{text:?}");
        }
    }
}
