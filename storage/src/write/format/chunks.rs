//! What the footer of a file just written says of each column with a field id, for an Iceberg manifest.

use parquet::basic::{ConvertedType, Type as PhysicalType};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use serde::{Deserialize, Serialize};

/// One column in one row group. Columns inside arrays and maps have none.
#[derive(Debug, Serialize, Deserialize)]
pub struct ChunkSummary {
    pub field_id: i32,
    pub bytes: u64,
    pub values: u64,
    pub nulls: Option<u64>,
    /// The least and the greatest value, in Iceberg's binary form.
    pub bounds: Option<(Vec<u8>, Vec<u8>)>,
}

/// A JSON list of [`ChunkSummary`].
pub(super) fn to_json(footer: &ParquetMetaData) -> String {
    let chunks = footer.row_groups().iter().flat_map(|group| group.columns());
    let flat = chunks.filter(|chunk| chunk.column_descr().max_rep_level() == 0);
    serde_json::json!(flat.map(summary).collect::<Vec<_>>()).to_string()
}

fn summary(chunk: &ColumnChunkMetaData) -> ChunkSummary {
    let column = chunk.column_descr();
    // Iceberg's form is Parquet's, except that all its decimals are big-endian.
    let is_reversed = column.converted_type() == ConvertedType::DECIMAL
        && matches!(column.physical_type(), PhysicalType::INT32 | PhysicalType::INT64);
    let bound = |bytes: &[u8]| if is_reversed { bytes.iter().rev().copied().collect() } else { bytes.to_vec() };
    let statistics = chunk.statistics();
    ChunkSummary {
        field_id: column.self_type().get_basic_info().id(),
        bytes: chunk.compressed_size() as u64,
        values: chunk.num_values() as u64,
        nulls: statistics.and_then(|known| known.null_count_opt()),
        bounds: statistics.and_then(|known| Some((bound(known.min_bytes_opt()?), bound(known.max_bytes_opt()?)))),
    }
}
