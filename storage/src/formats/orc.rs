//! ORC files.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType as ArrowType, Decimal128Type, Schema, TimeUnit, TimestampMicrosecondType};
use bytes::Bytes;
use chrono::{DateTime, Local, TimeZone};
use chrono_tz::Tz;
use headrace_functions::time::zone::Zone;
use headrace_functions::types::from_arrow;
use headrace_plan::{DataType, Error, Field, Result, StructField};
use itertools::Itertools;
use orc_prost::Message;
use orc_rust::projection::ProjectionMask;
use orc_rust::proto::{self, CalendarKind, r#type::Kind};
use orc_rust::reader::ChunkReader;
use orc_rust::{ArrowReaderBuilder, TimestampPrecision};

use super::calendar::{Calendar, rebase_local};
use super::{Decoded, DecodedStream, Reader, Request};
use crate::conform::{Conformer, map_leaves};
use crate::input::Input;

/// The library's one form of a wall-clock time that holds every year and every nanosecond.
const NANOSECONDS: ArrowType = ArrowType::Decimal128(38, 9);

impl ChunkReader for Input {
    type T = Box<dyn Read + Send>;

    fn len(&self) -> u64 {
        self.size
    }

    fn get_read(&self, start: u64) -> io::Result<Self::T> {
        Ok(self.sequential(start..start))
    }

    fn get_bytes(&self, start: u64, length: u64) -> io::Result<Bytes> {
        self.read_blocking(start..start.saturating_add(length))
    }
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    super::unreadable("ORC", error)
}

fn open(input: &Input) -> Result<(ArrowReaderBuilder<Input>, proto::Footer)> {
    let builder = ArrowReaderBuilder::try_new(input.clone()).map_err(unreadable)?;
    // The library reads the footer too, but keeps neither its calendar nor its types' attributes.
    let before = |end: u64, length: u64| input.read_blocking(end.saturating_sub(length)..end).map_err(unreadable);
    let postscript_length = u64::from(before(input.size, 1)?[0]);
    let postscript = proto::PostScript::decode(before(input.size - 1, postscript_length)?).map_err(unreadable)?;
    let stored = before(input.size - 1 - postscript_length, postscript.footer_length())?;
    let mut footer = Vec::new();
    let mut decompressor =
        orc_rust::compression::Decompressor::new(stored, builder.file_metadata().compression(), Vec::new());
    decompressor.read_to_end(&mut footer).map_err(unreadable)?;
    let footer = proto::Footer::decode(footer.as_slice()).map_err(unreadable)?;
    Ok((builder.with_timestamp_precision(TimestampPrecision::Microsecond), footer))
}

pub(super) async fn schema(input: Input) -> Result<Vec<Field>> {
    let read = |input: &Input| {
        let (builder, footer) = open(input)?;
        match spark_type(&ArrowType::Struct(builder.schema().fields().clone()), 0, &footer.types)? {
            DataType::Struct(fields) => Ok(fields.into_iter().map(Field::from).collect()),
            other => Err(unreadable(format!("its rows are {other}"))),
        }
    };
    input.with_tail().await?.run(read).await
}

/// Spark notes the types that ORC lacks in an attribute.
fn spark_type(arrow: &ArrowType, id: u32, types: &[proto::Type]) -> Result<DataType> {
    let stored = types.get(id as usize).ok_or_else(|| unreadable("a type is missing"))?;
    let child =
        |position: usize, arrow| spark_type(arrow, stored.subtypes.get(position).copied().unwrap_or(u32::MAX), types);
    let noted = stored.attributes.iter().find(|attribute| attribute.key() == "spark.sql.catalyst.type");
    Ok(match (arrow, noted) {
        (ArrowType::List(item), _) => DataType::array(child(0, item.data_type())?),
        (ArrowType::Map(entries, _), _) => match entries.data_type() {
            ArrowType::Struct(pair) => DataType::map(child(0, pair[0].data_type())?, child(1, pair[1].data_type())?),
            _ => from_arrow(arrow)?,
        },
        (ArrowType::Struct(fields), _) => {
            let fields = fields.iter().enumerate().map(|(position, field)| {
                Ok(StructField { name: field.name().clone(), data_type: child(position, field.data_type())? })
            });
            DataType::Struct(fields.collect::<Result<_>>()?)
        }
        (_, Some(noted)) => headrace_sql::parse_data_type(noted.value(), headrace_plan::Dialect::Spark)?,
        _ if stored.kind() == Kind::Timestamp => DataType::Timestamp,
        _ => from_arrow(arrow)?,
    })
}

pub(super) async fn read(reader: Arc<Reader>, input: Input, range: Range<u64>) -> Result<DecodedStream> {
    Ok(input.with_tail().await?.stream(move |input| {
        let (builder, footer) = open(&input)?;
        let request = &reader.request;
        let roots = find_columns(request, &builder.schema())?;
        let projected: Vec<usize> = roots.iter().flatten().copied().sorted().dedup().collect();
        let sources: Vec<_> = roots.iter().map(|root| projected.binary_search(root.as_ref()?).ok()).collect();

        let file_type = builder.file_metadata().root_data_type();
        let ids = projected.iter().map(|&root| file_type.children()[root].data_type().column_index());
        let mask = ProjectionMask::roots(file_type, ids);
        let builder = builder.with_projection(mask);
        let mut exact =
            |leaf: &ArrowType| if matches!(leaf, ArrowType::Timestamp(_, None)) { NANOSECONDS } else { leaf.clone() };
        let schema =
            Schema::new(builder.schema().fields().iter().map(|field| map_leaves(field, &mut exact)).collect_vec());
        let batches = builder
            .with_schema(Arc::new(schema))
            .with_file_byte_range(range.start as usize..range.end as usize)
            .with_batch_size(reader.batch_size)
            .build();

        let conformer = conformer(&footer, request.settings.case_sensitive)?;
        Ok(batches.map(move |batch| {
            let batch = batch.map_err(unreadable)?;
            let column = |(column, &source)| reader.request.column(column, &batch, source, &conformer);
            Ok(Decoded {
                columns: sources.iter().enumerate().map(column).collect::<Result<_>>()?,
                rows: batch.num_rows(),
            })
        }))
    }))
}

/// Old versions of Hive name the columns `_col0`, `_col1` and so on. Those are matched by position.
fn find_columns(request: &Request, schema: &Schema) -> Result<Vec<Option<usize>>> {
    if schema.fields().iter().all(|field| field.name().starts_with("_col")) {
        return Ok(request.wanted.iter().map(|&column| (column < schema.fields().len()).then_some(column)).collect());
    }
    request.stored_names.iter().map(|name| name.find(schema.fields(), request.settings.case_sensitive)).collect()
}

fn conformer(footer: &proto::Footer, case_sensitive: bool) -> Result<Conformer> {
    let is_hybrid = footer.calendar() != CalendarKind::ProlepticGregorian;
    let calendar = if is_hybrid { Calendar::Hybrid(Zone::parse("UTC")?) } else { Calendar::Proleptic };
    let zone = machine_zone().and_then(|zone| Zone::lookup(zone.name()));
    let leaf_rule = move |array: ArrayRef, to: &DataType| {
        if *array.data_type() != NANOSECONDS || !to.is_timestamp() {
            return calendar.rebase(array);
        }
        let is_instant = *to == DataType::Timestamp;
        let convert = |nanos: i128| {
            let written = i64::try_from(nanos).map_or_else(|_| nanos.div_euclid(1000) as i64, |n| n.div_euclid(1000));
            let local = if is_hybrid { rebase_local(written).unwrap_or(written) } else { written };
            match zone {
                _ if !is_instant => local,
                Some(zone) => zone.to_instant(local),
                None => in_unnamed_zone(local),
            }
        };
        let micros = array.as_primitive::<Decimal128Type>().unary::<_, TimestampMicrosecondType>(convert);
        Ok(Arc::new(micros.with_data_type(ArrowType::Timestamp(TimeUnit::Microsecond, None))) as ArrayRef)
    };
    Ok(Conformer { case_sensitive, leaf_rule: Arc::new(leaf_rule) })
}

/// Spark writes and reads ORC's wall-clock times in the machine's zone, not the session's.
pub(crate) fn machine_zone() -> Option<Tz> {
    let name = std::env::var("TZ").or_else(|_| iana_time_zone::get_timezone()).ok()?;
    name.trim_start_matches(':').parse().ok()
}

/// For a machine whose zone is given as a file or a rule. It is far slower.
fn in_unnamed_zone(local: i64) -> i64 {
    let Some(time) = DateTime::from_timestamp_micros(local).map(|time| time.naive_utc()) else { return local };
    let offset =
        Local.offset_from_local_datetime(&time).earliest().unwrap_or_else(|| Local.offset_from_utc_datetime(&time));
    local - i64::from(offset.local_minus_utc()) * 1_000_000
}
