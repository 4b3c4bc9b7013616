//! Spark's options for reading CSV.

use headrace_plan::relation::Options;
use headrace_plan::{Error, Result};

use crate::json::ParseMode;
use crate::time::formats::TimeReader;
use crate::time::zone::Zone;

/// The characters that mean something, in reading and in writing.
#[derive(Debug, Clone)]
pub(super) struct Punctuation {
    pub delimiter: String,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    /// What escapes `escape` itself.
    pub escape_escape: Option<u8>,
    pub comment: Option<char>,
}

/// What a stray quote does inside a quoted value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum StrayQuote {
    /// The value is taken as written, up to the next delimiter.
    StopAtDelimiter,
    StopAtClosingQuote,
    SkipValue,
    RaiseError,
}

/// The options that concern one record.
#[derive(Debug, Clone)]
pub struct CsvOptions {
    pub header: bool,
    pub infer_schema: bool,
    /// If off, each file's header must match the schema.
    pub enforce_schema: bool,
    pub multi_line: bool,
    pub(super) mode: ParseMode,
    pub corrupt_column: String,
    pub(super) punctuation: Punctuation,
    pub(super) stray_quote: StrayQuote,
    pub(super) trims_start: bool,
    pub(super) trims_end: bool,
    pub(super) null_value: String,
    pub(super) empty_value: String,
    /// The texts of NaN and the two infinities.
    pub(super) special_numbers: [(String, f64); 3],
    pub(super) max_columns: usize,
    pub(super) max_chars: usize,
    pub(super) prunes_columns: bool,
    pub(super) times: TimeReader,
    pub(super) given: Options,
}

impl Punctuation {
    pub fn new(options: &Options) -> Result<Self> {
        let character = |name: &str, default: &str| {
            let mut chars = options.get(name).unwrap_or(default).chars();
            match (chars.next(), chars.next()) {
                (first, None) => Ok(first.filter(|c| *c != '\0')),
                _ => Err(Error::invalid(format!("The option `{name}` cannot be more than one character."))),
            }
        };
        let byte = |name: &str, default: &str| match character(name, default)? {
            Some(c) if !c.is_ascii() => {
                Err(Error::unsupported(format!("The option `{name}` must be an ASCII character.")))
            }
            c => Ok(c.map(|c| c as u8)),
        };
        let (quote, escape) = (byte("quote", "\"")?, byte("escape", "\\")?);
        Ok(Self {
            delimiter: delimiter(options.get("sep").or(options.get("delimiter")).unwrap_or(","))?,
            quote,
            escape,
            escape_escape: byte("charToEscapeQuoteEscaping", "")?.or(escape.filter(|_| escape != quote)),
            comment: character("comment", "")?,
        })
    }
}

/// A delimiter may be spelt with escapes, as in `\t`.
fn delimiter(text: &str) -> Result<String> {
    let refusal = || Error::invalid(format!("`{text}` is not a valid delimiter. Write a backslash as two."));
    let mut delimiter = String::new();
    let spelt = text.replace("\\u0000", "\0");
    let mut chars = spelt.chars();
    while let Some(c) = chars.next() {
        delimiter.push(match (c == '\\').then(|| chars.next()) {
            None => c,
            Some(Some('t')) => '\t',
            Some(Some('r')) => '\r',
            Some(Some('b')) => '\x08',
            Some(Some('f')) => '\x0c',
            Some(Some(same @ ('"' | '\'' | '\\'))) => same,
            Some(_) => return Err(refusal()),
        });
    }
    if delimiter.is_empty() { Err(Error::invalid("A CSV delimiter cannot be empty.")) } else { Ok(delimiter) }
}

impl CsvOptions {
    pub fn new(options: &Options, zone: Zone) -> Result<Self> {
        let flag = |name: &str, default: bool| options.flag(name).map(|value| value.unwrap_or(default));
        let text = |name: &str, default: &str| options.get(name).unwrap_or(default).to_owned();
        let limit = |name: &str, default: &str| match text(name, default).parse::<i64>() {
            Ok(limit) => Ok(usize::try_from(limit).unwrap_or(usize::MAX)),
            Err(_) => Err(Error::invalid(format!("The option `{name}` must be a whole number."))),
        };
        if options.get("singleVariantColumn").is_some() {
            return Err(Error::unsupported("Headrace does not support the CSV option `singleVariantColumn`."));
        }
        let stray_quote = match text("unescapedQuoteHandling", "STOP_AT_DELIMITER").to_uppercase().as_str() {
            "STOP_AT_DELIMITER" => StrayQuote::StopAtDelimiter,
            "STOP_AT_CLOSING_QUOTE" => StrayQuote::StopAtClosingQuote,
            "SKIP_VALUE" => StrayQuote::SkipValue,
            "RAISE_ERROR" => StrayQuote::RaiseError,
            other => {
                return Err(Error::unsupported(format!(
                    "`unescapedQuoteHandling` may be STOP_AT_DELIMITER, STOP_AT_CLOSING_QUOTE, SKIP_VALUE or \
                     RAISE_ERROR, but not `{other}`."
                )));
            }
        };
        let multi_line = flag("multiLine", false)?;
        Ok(Self {
            header: flag("header", false)?,
            infer_schema: flag("inferSchema", false)?,
            enforce_schema: flag("enforceSchema", true)?,
            multi_line,
            mode: ParseMode::of(options),
            corrupt_column: text("columnNameOfCorruptRecord", "_corrupt_record"),
            punctuation: Punctuation::new(options)?,
            stray_quote,
            trims_start: flag("ignoreLeadingWhiteSpace", false)?,
            trims_end: flag("ignoreTrailingWhiteSpace", false)?,
            null_value: text("nullValue", ""),
            empty_value: text("emptyValue", ""),
            special_numbers: [
                (text("nanValue", "NaN"), f64::NAN),
                (text("positiveInf", "Inf"), f64::INFINITY),
                (text("negativeInf", "-Inf"), f64::NEG_INFINITY),
            ],
            max_columns: limit("maxColumns", "20480")?,
            max_chars: limit("maxCharsPerColumn", "-1")?,
            prunes_columns: flag("columnPruning", !multi_line)?,
            times: TimeReader::new(options, zone)?,
            given: options.clone(),
        })
    }

    /// Whether a file's record is blank or a comment.
    pub fn skips(&self, record: &str) -> bool {
        let is_blank = if self.multi_line && !self.trims_start {
            record.is_empty()
        } else {
            record.bytes().all(|byte| byte <= b' ')
        };
        is_blank || self.is_comment(record)
    }

    /// What a comment line starts with.
    pub fn comment(&self) -> Option<char> {
        self.punctuation.comment
    }

    pub(super) fn is_comment(&self, record: &str) -> bool {
        self.punctuation.comment.is_some_and(|comment| record.starts_with(comment))
    }
}
