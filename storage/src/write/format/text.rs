//! Files of lines: CSV, JSON, Spark's `text` and Hive's delimited text.

use std::io::Write;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringViewArray};
use base64::prelude::{BASE64_STANDARD, Engine};
use bzip2::write::BzEncoder;
use flate2::write::GzEncoder;
use headrace_functions::cast::{CastMode, cast_array};
use headrace_functions::csv::CsvWriter;
use headrace_functions::errors::to_datafusion;
use headrace_functions::json::{self, JsonOptions};
use headrace_functions::time::zone::Zone;
use headrace_plan::{DataType, Error, Field, Result};

use super::{Compression, Encoder};
use crate::format::{FileFormat, Format};
use crate::formats::text::hive_separator;
use crate::write::sink::Sink;

pub(super) enum Records {
    Csv(Box<CsvWriter>),
    Json(Box<json::Encoder>),
    Delimited(Delimited),
}

/// Values as their casts to text, without quotes.
pub(super) struct Delimited {
    types: Vec<DataType>,
    zone: Zone,
    separator: u8,
    escape: Option<u8>,
    null: String,
    line_end: String,
    /// Hive could not tell a value from the end of its field or line, so that is an error.
    guards_separators: bool,
}

impl Records {
    pub(super) fn new(format: &FileFormat, fields: &[Field], time_zone: &str) -> Result<Self> {
        let (options, zone) = (&format.options, Zone::parse(time_zone)?);
        let charset = ["encoding", "charset", "serialization.encoding"].iter().find_map(|name| options.get(name));
        if let Some(charset) = charset.filter(|name| !name.replace('-', "").eq_ignore_ascii_case("utf8")) {
            return Err(Error::unsupported(format!("Headrace writes text only as UTF-8, not as `{charset}`.")));
        }
        let types = fields.iter().map(|field| field.data_type.clone()).collect();

        Ok(match format.kind {
            Format::Csv => Self::Csv(Box::new(CsvWriter::new(fields, options, zone)?)),
            Format::Json => Self::Json(Box::new(json::Encoder::new(fields, &JsonOptions::new(options, zone)?)?)),
            Format::Text if fields.len() != 1 => {
                return Err(Error::invalid(format!(
                    "A text file holds one column, and this result has {}.",
                    fields.len()
                )));
            }
            Format::Text => Self::Delimited(Delimited {
                types,
                zone,
                separator: 0,
                escape: None,
                null: String::new(),
                line_end: options.get("lineSep").unwrap_or("\n").to_owned(),
                guards_separators: false,
            }),
            _ if options.iter().any(|(name, count)| name.starts_with("skip.") && count != "0") => {
                return Err(Error::unsupported(
                    "Headrace cannot write a Hive table that skips header or footer lines.",
                ));
            }
            _ => Self::Delimited(Delimited {
                types,
                zone,
                separator: hive_separator(options, &["field.delim", "serialization.format"])?.unwrap_or(1),
                escape: hive_separator(options, &["escape.delim"])?,
                null: options.get("serialization.null.format").unwrap_or("\\N").to_owned(),
                line_end: "\n".to_owned(),
                guards_separators: true,
            }),
        })
    }
}

impl Delimited {
    fn text(&self, column: &ArrayRef, data_type: &DataType) -> Result<StringViewArray> {
        if *data_type == DataType::Binary {
            return Ok(column.as_binary::<i32>().iter().map(|bytes| Some(BASE64_STANDARD.encode(bytes?))).collect());
        }
        Ok(cast_array(column, data_type, &DataType::String, CastMode::Legacy, self.zone)?.as_string_view().clone())
    }

    fn write(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let columns = batch.columns().iter().zip(&self.types).map(|(column, data_type)| self.text(column, data_type));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let mut columns: Vec<_> = columns.iter().map(StringViewArray::iter).collect();
        for _ in 0..batch.num_rows() {
            for (position, values) in columns.iter_mut().enumerate() {
                out.extend((position > 0).then_some(self.separator));
                match values.next().flatten() {
                    Some(value) if self.guards_separators => self
                        .put_guarded(value, out)
                        .map_err(|error| error.at(format!("column `{}`", batch.schema_ref().field(position).name())))?,
                    value => out.extend_from_slice(value.unwrap_or(&self.null).as_bytes()),
                }
            }
            out.extend_from_slice(self.line_end.as_bytes());
        }
        Ok(())
    }

    fn put_guarded(&self, value: &str, out: &mut Vec<u8>) -> Result<()> {
        for byte in value.bytes() {
            match self.escape {
                Some(escape) if byte == self.separator || byte == escape => out.extend([escape, byte]),
                _ if [self.separator, b'\n', b'\r'].contains(&byte) => {
                    return Err(Error::failed(
                        "A value holds a line end or the table's field separator, so it would not be read back. \
                         Use a Parquet or CSV table.",
                    ));
                }
                _ => out.push(byte),
            }
        }
        Ok(())
    }
}

enum Stream {
    Plain(Sink),
    Gzip(GzEncoder<Sink>),
    Bzip2(BzEncoder<Sink>),
    Zstd(zstd::Encoder<'static, Sink>),
}

pub(super) struct TextEncoder {
    records: Records,
    stream: Stream,
    lines: Vec<u8>,
}

impl TextEncoder {
    pub(super) fn new(sink: Sink, mut records: Records, compression: Compression) -> std::io::Result<Self> {
        let stream = match compression {
            Compression::Gzip => Stream::Gzip(GzEncoder::new(sink, flate2::Compression::default())),
            Compression::Bzip2 => Stream::Bzip2(BzEncoder::new(sink, bzip2::Compression::default())),
            Compression::Zstd => Stream::Zstd(zstd::Encoder::new(sink, 0)?),
            _ => Stream::Plain(sink),
        };
        let mut lines = Vec::new();
        if let Records::Csv(writer) = &mut records {
            writer.header(&mut lines);
        }
        Ok(Self { records, stream, lines })
    }
}

impl Encoder for TextEncoder {
    fn write(&mut self, batch: &RecordBatch) -> datafusion::error::Result<()> {
        let encoded = match &mut self.records {
            Records::Csv(writer) => writer.write(batch, &mut self.lines),
            Records::Json(encoder) => encoder.encode(batch, &mut self.lines),
            Records::Delimited(writer) => writer.write(batch, &mut self.lines),
        };
        encoded.map_err(to_datafusion)?;
        self.flush()
    }

    fn buffered_bytes(&self) -> usize {
        self.lines.len()
    }

    fn flush(&mut self) -> datafusion::error::Result<()> {
        let stream: &mut dyn Write = match &mut self.stream {
            Stream::Plain(sink) => sink,
            Stream::Gzip(encoder) => encoder,
            Stream::Bzip2(encoder) => encoder,
            Stream::Zstd(encoder) => encoder,
        };
        stream.write_all(&self.lines)?;
        self.lines.clear();
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> datafusion::error::Result<Option<String>> {
        self.flush()?;
        match self.stream {
            Stream::Plain(sink) => sink,
            Stream::Gzip(encoder) => encoder.finish()?,
            Stream::Bzip2(encoder) => encoder.finish()?,
            Stream::Zstd(encoder) => encoder.finish()?,
        };
        Ok(None)
    }
}
