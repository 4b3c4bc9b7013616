//! Planning a scan, in the driver.

mod estimate;
mod exec;
mod parts;
mod sieve;
mod split;
mod stream;

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int64Array, RecordBatch, StringViewArray};
use datafusion::catalog::Session;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use headrace_functions::codec::encode_expr;
use headrace_functions::errors::OrError;
use headrace_plan::{Error, Field, Result};
use serde::{Deserialize, Serialize};

pub use exec::{FileScanExec, ScanCodec};
pub(crate) use parts::Parts;
pub use parts::UsedParts;
pub(crate) use sieve::{Rows, Sieve, Test};
pub(crate) use split::{Split, balance};

use crate::formats::{ReadSettings, Request};
use crate::index::DataFile;
use crate::prune::{Pruner, columns_of};
use crate::table::{FileTable, Origin};

/// The metrics that count the rows that bounds ruled out, and those that were read and failed a filter.
pub const SKIPPED_ROWS: &str = "skipped_rows";
pub const FILTERED_ROWS: &str = "filtered_rows";

/// A session's extension. With it, a scan has a multiple of the target's partitions if each would read more than this.
#[derive(Debug, Clone, Copy)]
pub struct BytesPerTask(pub u64);

/// All that an executor needs to know of a scan, apart from its splits.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct ScanSpec {
    request: Request,
    outputs: Vec<(Field, Output)>,
    /// Encoded filters, which every row that the scan gives has passed.
    filters: Vec<Vec<u8>>,
    /// The most rows that any partition need give.
    limit: Option<usize>,
    /// About how many rows there are before any filter.
    all_rows: u64,
    /// For plans that users read.
    summary: String,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
enum Output {
    /// A column that the format decodes.
    Decoded(usize),
    /// A column of the split's own row.
    Constant(usize),
}

pub(crate) async fn plan(
    table: &FileTable,
    state: &dyn Session,
    projection: &[usize],
    filters: &[Expr],
    limit: Option<usize>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let pruner = Pruner::new(table, filters)?;
    let mut files = pruner.keep(table.index.files(&pruner).await?, |file| &file.partition_values)?;
    files.retain(|file| file.size > 0);

    let (request, outputs, constants) = assign_columns(table, projection, &pruner.data_filters);
    request.check()?;
    let encoded = pruner.data_filters.iter().map(|filter| encode_expr(filter).or_error());
    let summary = summary(table, &files, filters);
    let mut spec = ScanSpec { request, outputs, filters: encoded.collect::<Result<_>>()?, limit, all_rows: 0, summary };
    let estimate = estimate::estimate(&spec, &files, &pruner.data_filters, state.runtime_env()).await;
    spec.all_rows = estimate.unfiltered_rows;

    let target = state.config().target_partitions();
    let per_task = state.config().get_extension::<BytesPerTask>();
    let waves = per_task.map_or(1, |most| estimate.unfiltered_bytes.div_ceil(most.0 * target as u64).max(1));
    let shares = balance(&files, &table.format, target * waves as usize);
    let rows = |share: &Vec<(usize, Split)>| split_rows(share, &files, &constants, &pruner);
    let batches = shares.iter().map(rows).collect::<Result<Vec<_>>>()?;
    let schema = batches[0].schema();
    let partitions: Vec<_> = batches.into_iter().map(|batch| vec![batch]).collect();
    let splits = MemorySourceConfig::try_new_exec(&partitions, schema, None).or_error()?;
    Ok(Arc::new(FileScanExec::new(Arc::new(spec), splits, estimate.statistics)))
}

/// What the format is asked for, where each output column comes from, and which are constant in a file.
fn assign_columns(
    table: &FileTable,
    projection: &[usize],
    filters: &[Expr],
) -> (Request, Vec<(Field, Output)>, Vec<Origin>) {
    let origins = || projection.iter().map(|&column| table.origins[column]);
    let mut wanted: Vec<usize> =
        origins().filter_map(|origin| if let Origin::Data(column) = origin { Some(column) } else { None }).collect();
    let shown = wanted.len();
    for column in filters.iter().flat_map(|filter| columns_of(filter, &table.data_fields)) {
        if !wanted.contains(&column) {
            wanted.push(column);
        }
    }
    let (mut decoded, mut constants) = (0, Vec::new());
    let output = |origin| match origin {
        Origin::Data(_) => {
            decoded += 1;
            Output::Decoded(decoded - 1)
        }
        Origin::RowIndex => Output::Decoded(shown),
        Origin::Partition(_) | Origin::FileId | Origin::FileName => {
            constants.push(origin);
            Output::Constant(constants.len())
        }
    };
    let outputs = projection.iter().map(|&column| table.fields()[column].clone()).zip(origins().map(output)).collect();
    let request = Request {
        format: table.format.clone(),
        fields: table.data_fields.clone(),
        stored_names: wanted.iter().map(|&column| table.stored_names[column].clone()).collect(),
        used_parts: wanted.iter().map(|&column| table.used_parts.get(column).cloned().unwrap_or_default()).collect(),
        wanted,
        shown,
        row_index: origins().any(|origin| origin == Origin::RowIndex),
        settings: ReadSettings::new(&table.semantics),
    };
    (request, outputs, constants)
}

/// A row for each split: its description, then its file's constants.
fn split_rows(
    share: &[(usize, Split)],
    files: &[DataFile],
    constants: &[Origin],
    pruner: &Pruner,
) -> Result<RecordBatch> {
    let descriptions = share.iter().map(|(_, split)| serde_json::to_vec(split).map_err(Error::internal));
    let mut columns: Vec<ArrayRef> =
        vec![Arc::new(BinaryArray::from_iter_values(descriptions.collect::<Result<Vec<_>>>()?))];
    let files = || share.iter().map(|(file, _)| &files[*file]);
    for origin in constants {
        columns.push(match origin {
            Origin::Partition(position) => {
                let values: Vec<_> = files().map(|file| &file.partition_values).collect();
                Arc::clone(pruner.typed_values(&values)?.column(*position))
            }
            Origin::FileName => Arc::new(StringViewArray::from_iter_values(files().map(|file| file.location.url()))),
            _ => Arc::new(Int64Array::from_iter_values(files().map(|file| file.id))),
        });
    }
    let named = columns.into_iter().enumerate().map(|(position, column)| (format!("split_{position}"), column, true));
    RecordBatch::try_from_iter_with_nullable(named).or_error()
}

fn summary(table: &FileTable, files: &[DataFile], filters: &[Expr]) -> String {
    let mut summary = format!("format={}, files={}", table.format.kind, files.len());
    if let [first, .., last] | [first @ last] = files {
        let mut above = std::iter::successors(Some(first.location.clone()), |location| location.parent());
        if let Some(common) = above.find(|folder| last.location.relative_to(folder).is_some()) {
            summary += &format!(", path={common}");
        }
    }
    if !filters.is_empty() {
        summary += &format!(", filters=[{}]", itertools::join(filters, ", "));
    }
    summary
}
