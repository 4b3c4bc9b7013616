//! ORC files as Spark lays them out.
//!
//! The writer of `orc-rust` has no decimals or nested types, and gives instants a type that Spark
//! does not read, so only its protobuf definitions are used here.

mod column;
pub(super) mod runs;

use std::io::Write;

use arrow::array::{RecordBatch, StructArray};
use chrono::TimeZone;
use chrono_tz::Tz;
use datafusion::error::{DataFusionError, Result};
use flate2::write::DeflateEncoder;
use headrace_plan::{DataType, Field, StructField};
use orc_prost::Message;
use orc_rust::proto::{self, CalendarKind, CompressionKind};

use self::column::Column;
use super::{Compression, Encoder};
use crate::formats::machine_zone;
use crate::write::sink::Sink;

const MAGIC: &str = "ORC";
const STRIPE_BYTES: usize = 64 << 20;
const BLOCK_BYTES: usize = 256 << 10;
/// The first version of the format's writers that readers apply no corrections to.
const WRITER_VERSION: u32 = 6;

pub(super) struct OrcEncoder {
    sink: Sink,
    compression: CompressionKind,
    root: Column,
    /// ORC stores wall-clock times, with the zone that they are in.
    zone: Tz,
    stripe_rows: u64,
    stripes: Vec<proto::StripeInformation>,
    offset: u64,
}

impl OrcEncoder {
    pub(super) fn new(mut sink: Sink, fields: &[Field], compression: Compression) -> Result<Self> {
        let zone = machine_zone().unwrap_or(Tz::UTC);
        let epoch = zone.with_ymd_and_hms(2015, 1, 1, 0, 0, 0).earliest().map_or(0, |start| start.timestamp());
        let fields = fields.iter().cloned().map(StructField::from);
        let compression = match compression {
            Compression::Snappy => CompressionKind::Snappy,
            Compression::Zlib => CompressionKind::Zlib,
            Compression::Zstd => CompressionKind::Zstd,
            _ => CompressionKind::None,
        };
        sink.write_all(MAGIC.as_bytes())?;
        let root = Column::new(&DataType::Struct(fields.collect()), epoch, &mut 0);
        Ok(Self { sink, compression, root, zone, stripe_rows: 0, stripes: Vec::new(), offset: MAGIC.len() as u64 })
    }

    /// Writes `bytes` as compressed blocks, and returns their length.
    fn put(&mut self, bytes: &[u8]) -> Result<u64> {
        let start = self.offset;
        for block in bytes.chunks(BLOCK_BYTES) {
            let compressed = compress(block, self.compression)?;
            let stored = compressed.as_deref().filter(|compressed| compressed.len() < block.len());
            let body = stored.unwrap_or(block);
            if compressed.is_some() {
                self.sink.write_all(&(body.len() << 1 | usize::from(stored.is_none())).to_le_bytes()[..3])?;
                self.offset += 3;
            }
            self.sink.write_all(body)?;
            self.offset += body.len() as u64;
        }
        Ok(self.offset - start)
    }
}

fn compress(block: &[u8], kind: CompressionKind) -> Result<Option<Vec<u8>>> {
    Ok(Some(match kind {
        CompressionKind::Snappy => {
            snap::raw::Encoder::new().compress_vec(block).map_err(|error| DataFusionError::External(error.into()))?
        }
        CompressionKind::Zstd => zstd::bulk::compress(block, 1)?,
        CompressionKind::Zlib => {
            let mut encoder = DeflateEncoder::new(Vec::new(), flate2::Compression::default());
            encoder.write_all(block)?;
            encoder.finish()?
        }
        _ => return Ok(None),
    }))
}

impl Encoder for OrcEncoder {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.root.append(&StructArray::from(batch.clone()))?;
        self.stripe_rows += batch.num_rows() as u64;
        if self.buffered_bytes() >= STRIPE_BYTES { self.flush() } else { Ok(()) }
    }

    fn buffered_bytes(&self) -> usize {
        self.root.buffered_bytes()
    }

    fn flush(&mut self) -> Result<()> {
        if self.stripe_rows == 0 {
            return Ok(());
        }
        let offset = self.offset;
        let mut footer =
            proto::StripeFooter { writer_timezone: Some(self.zone.name().to_owned()), ..Default::default() };
        let mut streams = Vec::new();
        self.root.take_streams(&mut streams, &mut footer.columns);
        for (column, kind, bytes) in streams {
            let length = Some(self.put(&bytes)?);
            footer.streams.push(proto::Stream { kind: Some(kind.into()), column: Some(column), length });
        }
        let data_length = self.offset - offset;
        let footer_length = self.put(&footer.encode_to_vec())?;
        self.stripes.push(proto::StripeInformation {
            offset: Some(offset),
            index_length: Some(0),
            data_length: Some(data_length),
            footer_length: Some(footer_length),
            number_of_rows: Some(std::mem::take(&mut self.stripe_rows)),
            ..Default::default()
        });
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<Option<String>> {
        self.flush()?;
        let mut footer = proto::Footer {
            header_length: Some(MAGIC.len() as u64),
            content_length: Some(self.offset),
            number_of_rows: Some(self.stripes.iter().map(proto::StripeInformation::number_of_rows).sum()),
            stripes: std::mem::take(&mut self.stripes),
            row_index_stride: Some(0),
            calendar: Some(CalendarKind::ProlepticGregorian.into()),
            ..Default::default()
        };
        self.root.describe(&mut footer);
        let postscript = proto::PostScript {
            footer_length: Some(self.put(&footer.encode_to_vec())?),
            compression: Some(self.compression.into()),
            compression_block_size: Some(BLOCK_BYTES as u64),
            version: vec![0, 12],
            metadata_length: Some(0),
            writer_version: Some(WRITER_VERSION),
            stripe_statistics_length: None,
            magic: Some(MAGIC.to_owned()),
        }
        .encode_to_vec();
        self.sink.write_all(&postscript)?;
        self.sink.write_all(&[postscript.len() as u8])?;
        Ok(None)
    }
}
