//! How rows become the bytes of one file.

mod chunks;
mod orc;
mod parquet;
mod statistics;
mod text;

use arrow::array::RecordBatch;
use headrace_functions::errors::to_datafusion;
use headrace_functions::types::{contains, sql_name};
use headrace_plan::settings::{MAX_RECORDS_PER_FILE, ORC_COMPRESSION, PARQUET_COMPRESSION, WRITE_SYNC};
use headrace_plan::{DataType, Error, Field, Result, Settings};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use self::chunks::ChunkSummary;
use self::orc::OrcEncoder;
use self::parquet::ParquetEncoder;
pub(super) use self::parquet::SAMPLE_ROWS;
use self::text::{Records, TextEncoder};
use super::sink::Sink;
use crate::format::{FileFormat, Format};
use crate::names::StoredName;

/// A format with everything that tasks need to write it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Encoding {
    pub format: FileFormat,
    compression: Compression,
    pub(super) max_rows: Option<u64>,
    pub(super) time_zone: String,
    pub(super) syncs: bool,
    /// For a Delta table's files, how many columns get statistics.
    pub delta_statistics: Option<usize>,
    /// For an Iceberg table's files, the ids of each column and of its parts.
    pub field_ids: Vec<StoredName>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Compression {
    None,
    Snappy,
    Gzip,
    Zlib,
    Zstd,
    Lz4,
    Lz4Raw,
    Brotli,
    Bzip2,
}

pub(super) trait Encoder: Send {
    fn write(&mut self, batch: &RecordBatch) -> datafusion::error::Result<()>;

    /// What is held in memory until the next flush.
    fn buffered_bytes(&self) -> usize;

    /// Ends the row group or stripe.
    fn flush(&mut self) -> datafusion::error::Result<()>;

    /// Returns the file's statistics, if they were asked for.
    fn finish(self: Box<Self>) -> datafusion::error::Result<Option<String>>;
}

impl Compression {
    /// Spark's name, and the part of a file's name.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::None => ("none", ""),
            Self::Snappy => ("snappy", ".snappy"),
            Self::Gzip => ("gzip", ".gz"),
            Self::Zlib => ("zlib", ".zlib"),
            Self::Zstd => ("zstd", ".zstd"),
            Self::Lz4 => ("lz4", ".lz4hadoop"),
            Self::Lz4Raw => ("lz4_raw", ".lz4raw"),
            Self::Brotli => ("brotli", ".br"),
            Self::Bzip2 => ("bzip2", ".bz2"),
        }
    }

    fn chosen(format: &FileFormat, settings: &Settings) -> Result<Self> {
        let option = |name| format.options.get(name);
        let (default, available): (_, &[Self]) = match format.kind {
            Format::Parquet => (
                option("parquet.compression").or(settings.text(&PARQUET_COMPRESSION)),
                &[Self::None, Self::Snappy, Self::Gzip, Self::Zstd, Self::Lz4, Self::Lz4Raw, Self::Brotli],
            ),
            Format::Orc => (
                option("orc.compress").or(settings.text(&ORC_COMPRESSION)),
                &[Self::None, Self::Snappy, Self::Zlib, Self::Zstd],
            ),
            Format::Csv | Format::Json | Format::Text | Format::HiveText => {
                (option("codec"), &[Self::None, Self::Gzip, Self::Bzip2, Self::Zstd])
            }
        };
        let given = option("compression").or(default).unwrap_or("none").trim().to_lowercase();
        let name = match given.as_str() {
            "uncompressed" => "none",
            "org.apache.hadoop.io.compress.gzipcodec" => "gzip",
            "org.apache.hadoop.io.compress.bzip2codec" => "bzip2",
            name => name,
        };
        available.iter().copied().find(|compression| compression.names().0 == name).ok_or_else(|| {
            let names = available.iter().map(|compression| compression.names().0).join(", ");
            let message = format!("Headrace cannot write {} files with `{given}`. Use one of {names}.", format.kind);
            Error::unsupported(message).with_class("CODEC_NOT_AVAILABLE.WITH_AVAILABLE_CODECS_SUGGESTION")
        })
    }
}

impl Encoding {
    /// Checks the options, and that the format can hold `fields`.
    pub fn new(format: FileFormat, fields: &[Field], settings: &Settings, time_zone: &str) -> Result<Self> {
        Self::check_types(format.kind, fields)?;
        let max_rows = match format.options.get("maxRecordsPerFile") {
            Some(text) => text.trim().parse().map_err(|_| {
                Error::invalid(format!("The option `maxRecordsPerFile` must be a whole number, not `{text}`."))
            })?,
            None => settings.number(&MAX_RECORDS_PER_FILE).unwrap_or(0),
        };
        if let Some((name, _)) = format.options.iter().find(|(name, _)| name.contains("encrypt")) {
            return Err(Error::unsupported(format!("Headrace cannot encrypt files, as the option `{name}` asks.")));
        }
        let time_zone = format.options.get("timeZone").unwrap_or(time_zone).to_owned();
        if !matches!(format.kind, Format::Parquet | Format::Orc) {
            Records::new(&format, fields, &time_zone)?;
        }
        Ok(Self {
            compression: Compression::chosen(&format, settings)?,
            max_rows: u64::try_from(max_rows).ok().filter(|rows| *rows > 0),
            time_zone,
            syncs: settings.flag(&WRITE_SYNC),
            format,
            delta_statistics: None,
            field_ids: Vec::new(),
        })
    }

    pub fn check_types(format: Format, fields: &[Field]) -> Result<()> {
        let is_refused = |data_type: &DataType| match format {
            Format::Text => *data_type != DataType::String,
            _ if *data_type == DataType::CalendarInterval => true,
            Format::Json => false,
            Format::Csv | Format::HiveText => data_type.is_nested() || *data_type == DataType::Null,
            Format::Parquet => *data_type == DataType::Struct(Vec::new()),
            Format::Orc => *data_type == DataType::Null || *data_type == DataType::Struct(Vec::new()),
        };
        let Some(field) = fields.iter().find(|field| contains(&field.data_type, &is_refused)) else { return Ok(()) };
        Err(Error::analysis(
            "UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE",
            format!(
                "The column `{}` has the type {}, which cannot be written as {format}. Cast it to another type.",
                field.name,
                sql_name(&field.data_type)
            ),
        ))
    }

    /// The end of a file's name, such as `.snappy.parquet` or `.csv.gz`.
    pub(super) fn extension(&self) -> String {
        let compression = self.compression.names().1;
        let stream = if self.compression == Compression::Zstd { ".zst" } else { compression };
        match self.format.kind {
            Format::Parquet | Format::Orc => format!("{compression}.{}", self.format.kind),
            Format::Csv | Format::Json => {
                format!(".{}{stream}", self.format.options.get("extension").unwrap_or(self.format.kind.name()))
            }
            Format::Text => format!(".txt{stream}"),
            Format::HiveText => stream.to_owned(),
        }
    }

    /// `sample` holds the file's first rows, which are not yet written.
    pub(super) fn open(
        &self,
        sink: Sink,
        fields: &[Field],
        sample: &RecordBatch,
    ) -> datafusion::error::Result<Box<dyn Encoder>> {
        Ok(match self.format.kind {
            Format::Parquet => Box::new(ParquetEncoder::new(sink, fields, sample, self)?),
            Format::Orc => Box::new(OrcEncoder::new(sink, fields, self.compression)?),
            Format::Csv | Format::Json | Format::Text | Format::HiveText => {
                let records = Records::new(&self.format, fields, &self.time_zone).map_err(to_datafusion)?;
                Box::new(TextEncoder::new(sink, records, self.compression)?)
            }
        })
    }
}
