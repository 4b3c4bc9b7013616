//! How many rows and bytes a scan will give, so that joins can choose their sides.

use arrow::array::Array;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::StreamExt;
use headrace_functions::types::to_arrow;
use headrace_plan::{DataType, Result};

use super::{Output, ScanSpec};
use crate::format::Format;
use crate::formats::parquet::ParquetFile;
use crate::index::DataFile;
use crate::input::Input;

const SAMPLED_FOOTERS: usize = 32;
/// The size of a string's view, or of a nested value's offset and children's overhead.
const VARIABLE_OVERHEAD: usize = 16;
const GUESSED_VARIABLE_BYTES: usize = 16;

pub(super) async fn statistics(spec: &ScanSpec, files: &[DataFile], runtime: &RuntimeEnv) -> Statistics {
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
    let rows = (files.iter().map(file_rows).sum::<f64>().round() as usize).min(spec.limit.unwrap_or(usize::MAX));

    let column = |(field, output): &(headrace_plan::Field, Output)| {
        let decoded = match *output {
            Output::Decoded(position) if position < spec.request.wanted.len() && sampled_rows > 0 => Some(position),
            _ => None,
        };
        let width = to_arrow(&field.data_type).primitive_width().unwrap_or_else(|| match (&field.data_type, decoded) {
            (DataType::Boolean | DataType::Null, _) => 1,
            (_, None) => VARIABLE_OVERHEAD + GUESSED_VARIABLE_BYTES,
            (_, Some(position)) => {
                let bytes: u64 = footers.iter().map(|footer| footer.decoded_bytes(position)).sum();
                VARIABLE_OVERHEAD + (bytes / sampled_rows) as usize
            }
        });
        let mut statistics =
            ColumnStatistics::new_unknown().with_byte_size(Precision::Inexact(rows.saturating_mul(width)));
        // A sample's range could make a filter look as if it left nothing.
        let has_range =
            footers.len() == files.len() && (field.data_type.is_integral() || field.data_type == DataType::Date);
        if let Some((min, max)) = decoded.filter(|_| has_range).and_then(|position| range(&footers, position)) {
            statistics = statistics.with_min_value(Precision::Inexact(min)).with_max_value(Precision::Inexact(max));
        }
        statistics
    };
    let column_statistics: Vec<ColumnStatistics> = spec.outputs.iter().map(column).collect();
    let bytes = column_statistics.iter().filter_map(|column| column.byte_size.get_value()).sum();
    Statistics { num_rows: Precision::Inexact(rows), total_byte_size: Precision::Inexact(bytes), column_statistics }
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
    ParquetFile::open(Input::on_executor(runtime, &file.location, file.size)?, &spec.request, false).await
}

fn range(footers: &[ParquetFile], column: usize) -> Option<(ScalarValue, ScalarValue)> {
    let mut ends = Vec::new();
    for footer in footers {
        let bounds = footer.row_group_bounds(column)?;
        for array in [bounds.min, bounds.max] {
            let known = (0..array.len()).filter(|&group| array.is_valid(group));
            ends.extend(known.filter_map(|group| ScalarValue::try_from_array(&array, group).ok()));
        }
    }
    let order = |a: &&ScalarValue, b: &&ScalarValue| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal);
    Some((ends.iter().min_by(order)?.clone(), ends.iter().max_by(order)?.clone()))
}
