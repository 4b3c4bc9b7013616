//! The formats that are text: CSV, JSON, Hive's delimited text, and plain lines.

mod decoders;
mod head;
mod hive;
mod infer;
mod records;
mod source;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use headrace_functions::csv::CsvOptions;
use headrace_functions::json::JsonOptions;
use headrace_functions::time::zone::Zone;
use headrace_plan::relation::Options;
use headrace_plan::{Error, Result};

pub use head::{SKIPPED_LINES, first_lines};
pub(crate) use hive::hive_separator;
pub(super) use infer::infer_schema;

use self::decoders::RecordDecoder;
use self::records::{Framing, Layout, Records};
use self::source::{Charset, Compression};
use super::{Decoded, DecodedStream, ReadSettings, Reader, Request};
use crate::format::{FileFormat, Format};
use crate::input::Input;
use crate::location::Location;

/// A batch ends early once its records hold this much text.
const BATCH_BYTES: usize = 32 << 20;

/// A text format, with its options read.
#[derive(Clone)]
enum Syntax {
    Csv(Box<CsvOptions>),
    Json(Box<JsonOptions>),
    Hive(Options),
    Plain,
}

fn parse_options(format: &FileFormat, settings: &ReadSettings) -> Result<(Syntax, Layout)> {
    let mut options = format.options.clone();
    if options.get("columnNameOfCorruptRecord").is_none() {
        options.set("columnNameOfCorruptRecord", &settings.corrupt_column);
    }
    let zone = Zone::parse(&settings.time_zone)?;
    let syntax = match format.kind {
        Format::Csv => Syntax::Csv(Box::new(CsvOptions::new(&options, zone)?)),
        Format::Json => Syntax::Json(Box::new(JsonOptions::new(&options, zone)?)),
        Format::HiveText => Syntax::Hive(options.clone()),
        _ => Syntax::Plain,
    };
    let framing = match &syntax {
        _ if !spans_lines(format)? => Framing::Lines,
        Syntax::Csv(options) => Framing::QuotedLines(options.clone()),
        _ => Framing::WholeFile,
    };
    if options.get("lineSep") == Some("") {
        return Err(Error::invalid("The option `lineSep` cannot be empty."));
    }
    if let Some(encoding) = options.take("serialization.encoding") {
        options.set("encoding", encoding);
    }
    let skipped_lines = options.get(SKIPPED_LINES).and_then(|count| count.parse().ok()).unwrap_or(0);
    Ok((syntax, Layout { framing, charset: Charset::of(&options)?, line_end: options.take("lineSep"), skipped_lines }))
}

fn spans_lines(format: &FileFormat) -> Result<bool> {
    Ok(format.options.flag(if format.kind == Format::Text { "wholetext" } else { "multiLine" })?.unwrap_or(false))
}

/// Whether a reader can find the start of a record from any place in the file.
pub(super) fn is_splittable(format: &FileFormat, location: &Location) -> bool {
    Compression::of(location).is_none()
        && spans_lines(format) == Ok(false)
        && Charset::of(&format.options).is_ok_and(Charset::is_utf8)
        && format.options.get("serialization.encoding").is_none()
        // Only the first split skips lines, so it must be sure to hold them.
        && format.options.get(SKIPPED_LINES).is_none_or(|count| count.len() <= 2)
        && format.options.get("lineSep").is_none_or(|end| end.len() == 1)
}

/// Refuses bad options and types.
pub(super) fn check(request: &Request) -> Result<()> {
    let (syntax, _) = parse_options(&request.format, &request.settings)?;
    let corrupt_column =
        request.format.options.get("columnNameOfCorruptRecord").unwrap_or(&request.settings.corrupt_column);
    if let (Syntax::Csv(_) | Syntax::Json(_), [only]) = (&syntax, request.wanted_fields().as_slice())
        && only.name == corrupt_column
    {
        return Err(Error::analysis(
            "UNSUPPORTED_FEATURE.QUERY_ONLY_CORRUPT_RECORD_COLUMN",
            format!(
                "The query reads only `{corrupt_column}`, so nothing would be parsed. If the files have no other column, \
                 none of their records is well formed: JSON that spans lines needs the option `multiLine`."
            ),
        ));
    }
    decoders::decoder(&syntax, request, true).map(drop)
}

pub(super) fn read(reader: Arc<Reader>, format: &FileFormat, input: Input, range: Range<u64>) -> Result<DecodedStream> {
    let (syntax, layout) = parse_options(format, &reader.request.settings)?;
    let part = Part { reader, syntax, layout, input: input.clone(), range };
    Ok(input.stream(move |_| {
        let (mut records, mut decoder) = part.open()?;
        let mut batcher = Batcher::default();
        Ok(std::iter::from_fn(move || batcher.next(&part, &mut records, decoder.as_mut()).transpose()))
    }))
}

struct Part {
    reader: Arc<Reader>,
    syntax: Syntax,
    layout: Layout,
    input: Input,
    range: Range<u64>,
}

impl Part {
    fn open(&self) -> Result<(Records, Box<dyn RecordDecoder>)> {
        let decoder = decoders::decoder(&self.syntax, &self.reader.request, self.range.start == 0)?;
        Ok((Records::new(self.input.clone(), self.range.clone(), self.layout.clone())?, decoder))
    }

    /// A batch's error does not say which record caused it, so its records are decoded again one by one.
    fn find_culprit(&self, first_line: u64) -> Result<()> {
        let (mut records, mut decoder) = self.open()?;
        let mut visit = |record: &str, line| {
            if line < first_line { Ok(()) } else { decoder.push(record).and_then(|()| decoder.finish()).map(drop) }
        };
        while records.advance(&mut visit)? {}
        Ok(())
    }
}

#[derive(Default)]
struct Batcher {
    /// Finished batches, each with its first line.
    ready: VecDeque<(Result<Decoded>, u64)>,
    first_line: u64,
    bytes: usize,
}

impl Batcher {
    fn next(&mut self, part: &Part, records: &mut Records, decoder: &mut dyn RecordDecoder) -> Result<Option<Decoded>> {
        while self.ready.is_empty() {
            let has_more = records.advance(&mut |record, line| {
                decoder.push(record)?;
                self.bytes += record.len();
                if decoder.records() >= part.reader.batch_size || self.bytes >= BATCH_BYTES {
                    self.ready.push_back((decoder.finish(), self.first_line));
                    (self.first_line, self.bytes) = (line + 1, 0);
                }
                Ok(())
            })?;
            if !has_more {
                if decoder.records() > 0 {
                    self.ready.push_back((decoder.finish(), self.first_line));
                }
                break;
            }
        }
        let located = |(batch, first_line): (Result<Decoded>, u64)| {
            batch.map_err(|error| part.find_culprit(first_line).err().unwrap_or(error))
        };
        self.ready.pop_front().map(located).transpose()
    }
}
