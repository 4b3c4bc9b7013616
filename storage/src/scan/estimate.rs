//! How many rows and bytes a scan will give, and how many values its columns have, so that joins can be ordered.

use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType as ArrowType, Int64Type};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::Expr;
use futures::StreamExt;
use headrace_functions::types::to_arrow;
use headrace_plan::{DataType, Field, Result};

use super::{Output, ScanSpec};
use crate::format::Format;
use crate::formats::Reader;
use crate::formats::parquet::{ParquetFile, pass_rates};
use crate::index::DataFile;
use crate::input::Input;

const SAMPLED_FOOTERS: usize = 32;
/// The size of a string's view, or of a nested value's offset and children's overhead.
const VARIABLE_OVERHEAD: usize = 16;
const GUESSED_VARIABLE_BYTES: usize = 16;
/// The part of the rows that filters are taken to pass, where no sample can be read.
const GUESSED_PASS_RATE: f64 = 0.25;
/// A filtered window is a few batches.
const SAMPLE_BATCH_ROWS: usize = 1024;
/// A row group with this many rows for each value is taken to have all of the table's values.
const SATURATED_REPEATS: u64 = 20;

pub(super) struct Estimate {
    pub statistics: Statistics,
    pub unfiltered_rows: u64,
    /// The size in memory of those rows' columns.
    pub unfiltered_bytes: u64,
}

pub(super) async fn estimate(
    spec: &ScanSpec,
    files: &[DataFile],
    filters: &[Expr],
    runtime: &Arc<RuntimeEnv>,
) -> Estimate {
    let footers = sample_footers(spec, files, runtime).await;
    let sampled_rows: u64 = footers.iter().map(ParquetFile::rows).sum();
    let sampled_bytes: u64 = footers.iter().map(ParquetFile::size).sum();
    let rows_per_byte = match spec.request.format.kind {
        _ if sampled_bytes > 0 => sampled_rows as f64 / sampled_bytes as f64,
        Format::Parquet | Format::Orc => 1.0 / (3 * spec.request.fields.len().max(1)) as f64,
        Format::Json => 1.0 / (16 * spec.request.fields.len().max(1)) as f64,
        Format::Csv | Format::Text | Format::HiveText => 1.0 / (6 * spec.request.fields.len().max(1)) as f64,
    };
    let file_rows = |file: &DataFile| file.rows.map_or(file.size as f64 * rows_per_byte, |rows| rows as f64);
    let all_rows: f64 = files.iter().map(file_rows).sum();
    let pass_rate = pass_rate(spec, filters, &footers, runtime).await.unwrap_or(GUESSED_PASS_RATE);
    let rows = ((all_rows * pass_rate).ceil() as usize).min(spec.limit.unwrap_or(usize::MAX));

    let decoded = |output: &Output| match *output {
        Output::Decoded(position) if position < spec.request.shown && sampled_rows > 0 => Some(position),
        _ => None,
    };
    let width = |(field, output): &(Field, Output)| {
        to_arrow(&field.data_type).primitive_width().unwrap_or_else(|| match (&field.data_type, decoded(output)) {
            (DataType::Boolean | DataType::Null, _) => 1,
            (_, None) => VARIABLE_OVERHEAD + GUESSED_VARIABLE_BYTES,
            (_, Some(position)) => {
                let bytes: u64 = footers.iter().map(|footer| footer.decoded_bytes(position)).sum();
                VARIABLE_OVERHEAD + (bytes / sampled_rows) as usize
            }
        })
    };
    let widths: Vec<usize> = spec.outputs.iter().map(width).collect();
    let column = |((field, output), width): (&(Field, Output), &usize)| {
        let mut statistics =
            ColumnStatistics::new_unknown().with_byte_size(Precision::Inexact(rows.saturating_mul(*width)));
        let mut distinct = match (decoded(output), output) {
            (Some(position), _) => distinct_values(&footers, position) * all_rows,
            (None, Output::Constant(_)) => files.len() as f64,
            (None, Output::Decoded(_)) => all_rows,
        };
        // A sample's range could make a join look as if it left nothing.
        let has_range =
            footers.len() == files.len() && (field.data_type.is_integral() || field.data_type == DataType::Date);
        if let Some((min, max)) = decoded(output).filter(|_| has_range).and_then(|position| range(&footers, position)) {
            let typed = |end: i64| {
                let typed = ScalarValue::from(end).cast_to(&to_arrow(&field.data_type));
                typed.map_or(Precision::Absent, Precision::Inexact)
            };
            statistics = statistics.with_min_value(typed(min)).with_max_value(typed(max));
            distinct = distinct.min(max.abs_diff(min) as f64 + 1.0);
        } else if let Some(few) = decoded(output).and_then(|position| few_values(&footers, position)) {
            distinct = few as f64;
        }
        // Filters do not lower it, since a join's size depends on how many keys there were to choose from.
        statistics.with_distinct_count(Precision::Inexact(distinct.ceil() as usize))
    };
    let column_statistics = spec.outputs.iter().zip(&widths).map(column).collect();
    let row_bytes: usize = widths.iter().sum();
    let total_byte_size = Precision::Inexact(rows.saturating_mul(row_bytes));
    let read_rows = spec.limit.filter(|_| filters.is_empty()).map_or(all_rows, |limit| all_rows.min(limit as f64));
    Estimate {
        statistics: Statistics { num_rows: Precision::Inexact(rows), total_byte_size, column_statistics },
        unfiltered_rows: read_rows as u64,
        unfiltered_bytes: (read_rows * row_bytes as f64) as u64,
    }
}

/// A file that cannot be read is left for the scan to report.
async fn pass_rate(
    spec: &ScanSpec,
    filters: &[Expr],
    footers: &[ParquetFile],
    runtime: &Arc<RuntimeEnv>,
) -> Option<f64> {
    if filters.is_empty() || footers.is_empty() {
        return filters.is_empty().then_some(1.0);
    }
    let reader =
        Reader::new(spec.request.clone(), filters, &[], SAMPLE_BATCH_ROWS, Arc::clone(runtime), Default::default());
    let (by_bounds, by_sample) = pass_rates(&Arc::new(reader.ok()?), footers).await.ok()?;
    Some(by_bounds * by_sample.unwrap_or(GUESSED_PASS_RATE))
}

/// A footer that cannot be read is left for the scan to report.
async fn sample_footers(spec: &ScanSpec, files: &[DataFile], runtime: &RuntimeEnv) -> Vec<ParquetFile> {
    let sample = files.iter().step_by(files.len().div_ceil(SAMPLED_FOOTERS).max(1));
    let sample = sample.filter(|file| file.format.as_ref().unwrap_or(&spec.request.format).kind == Format::Parquet);
    let footers: Vec<_> = sample.map(|file| footer(spec, file, runtime)).collect();
    let footers: Vec<_> = futures::stream::iter(footers).buffered(SAMPLED_FOOTERS).collect().await;
    footers.into_iter().flatten().collect()
}

async fn footer(spec: &ScanSpec, file: &DataFile, runtime: &RuntimeEnv) -> Result<ParquetFile> {
    ParquetFile::open(Input::on_executor(runtime, &file.location, file.size)?, &spec.request).await
}

/// Distinct values for each row, if no two row groups shared any.
fn distinct_values(footers: &[ParquetFile], column: usize) -> f64 {
    let groups = footers.iter().flat_map(|footer| footer.distinct_in_groups(column));
    let (values, rows) = groups.fold((0, 0), |all, group| (all.0 + group.0, all.1 + group.1));
    values as f64 / rows.max(1) as f64
}

fn few_values(footers: &[ParquetFile], column: usize) -> Option<u64> {
    let (values, rows) = footers.iter().flat_map(|footer| footer.distinct_in_groups(column)).max()?;
    (values * SATURATED_REPEATS <= rows).then_some(values)
}

fn range(footers: &[ParquetFile], column: usize) -> Option<(i64, i64)> {
    let mut all: Option<(i64, i64)> = None;
    for footer in footers {
        let bounds = footer.row_group_bounds(column)?;
        let longs = |ends: &dyn Array| Some(cast(ends, &ArrowType::Int64).ok()?.as_primitive::<Int64Type>().clone());
        if let Some((least, most)) = min(&longs(&bounds.min)?).zip(max(&longs(&bounds.max)?)) {
            all = Some(all.map_or((least, most), |all| (all.0.min(least), all.1.max(most))));
        }
    }
    all
}
