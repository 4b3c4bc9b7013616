//! Running one partition of a scan.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{filter_record_batch, take};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder};
use futures::future::{Either, ready};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use headrace_functions::codec::decode_expr;
use headrace_functions::errors::{OrError, from_datafusion};
use headrace_plan::{Error, Result};

use super::{FILTERED_ROWS, Output, SKIPPED_ROWS, ScanSpec, Split};
use crate::formats::{Decoded, Dropped, Reader};
use crate::input::{in_file, spawned};
use crate::prune::passing;

/// How many remote files are opened ahead of the one being decoded.
const REMOTE_FILES_AHEAD: usize = 4;

pub(super) struct Metrics {
    baseline: BaselineMetrics,
    dropped: Dropped,
}

impl Metrics {
    pub fn new(set: &ExecutionPlanMetricsSet, partition: usize) -> Self {
        let [skipped, filtered] =
            [SKIPPED_ROWS, FILTERED_ROWS].map(|name| MetricBuilder::new(set).counter(name, partition));
        Self { baseline: BaselineMetrics::new(set, partition), dropped: Dropped { skipped, filtered } }
    }
}

pub(super) fn read(
    spec: &Arc<ScanSpec>,
    key_filters: &[(usize, PhysicalExprRef)],
    splits: SendableRecordBatchStream,
    context: &Arc<TaskContext>,
    Metrics { baseline, dropped }: Metrics,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let filters = spec.filters.iter().map(|bytes| decode_expr(bytes, context, 0).or_error());
    let batch_size = context.session_config().batch_size().min(spec.limit.unwrap_or(usize::MAX).max(1));
    let filters: Vec<_> = filters.collect::<Result<_>>()?;
    // A limit says nothing of how many rows a filter must read.
    let batch_size = if filters.is_empty() { batch_size } else { context.session_config().batch_size() };
    let (mut on_rows, mut on_splits) = (Vec::new(), Vec::new());
    for (column, filter) in key_filters {
        match spec.outputs[*column].1 {
            Output::Decoded(position) if position < spec.request.shown => on_rows.push((position, Arc::clone(filter))),
            Output::Decoded(_) => {}
            Output::Constant(position) => on_splits.push((position, Arc::clone(filter))),
        }
    }
    let reader = Reader::new(spec.request.clone(), &filters, &on_rows, batch_size, context.runtime_env(), dropped);
    let reader = Arc::new(reader?);

    let rows = splits
        .map(move |splits| wanted_splits(splits.map_err(from_datafusion)?, &on_splits))
        .map_ok(|batch| stream::iter((0..batch.num_rows()).map(move |row| Ok(batch.slice(row, 1)))))
        .try_flatten();
    let mut remaining = spec.limit.unwrap_or(usize::MAX);
    let spec = Arc::clone(spec);
    let mut batches = rows.map(move |row| open(&spec, &reader, row)).buffered(REMOTE_FILES_AHEAD).try_flatten().boxed();

    let limited = stream::poll_fn(move |cx| {
        if remaining == 0 {
            return std::task::Poll::Ready(None);
        }
        let _timer = baseline.elapsed_compute().timer();
        batches.poll_next_unpin(cx).map_ok(|batch| {
            let batch = if batch.num_rows() > remaining { batch.slice(0, remaining) } else { batch };
            remaining -= batch.num_rows();
            baseline.record_output(batch.num_rows());
            batch
        })
    });
    Ok(limited.boxed())
}

/// The splits whose partition values may have a match in the joins above.
fn wanted_splits(splits: RecordBatch, filters: &[(usize, PhysicalExprRef)]) -> Result<RecordBatch> {
    filters.iter().try_fold(splits, |splits, (column, filter)| {
        let passed = passing(filter.as_ref(), &splits.project(&[*column]).or_error()?)?;
        filter_record_batch(&splits, &passed).or_error()
    })
}

fn open(
    spec: &Arc<ScanSpec>,
    reader: &Arc<Reader>,
    row: Result<RecordBatch>,
) -> impl Future<Output = Result<BoxStream<'static, Result<RecordBatch>>>> + use<> {
    let described = row.and_then(|row| {
        let split: Split =
            serde_json::from_slice(row.column(0).as_binary::<i32>().value(0)).map_err(Error::internal)?;
        Ok((split, row))
    });
    let (split, row) = match described {
        Ok(described) => described,
        Err(error) => return Either::Left(ready(Err(error))),
    };
    let (spec, reader) = (Arc::clone(spec), Arc::clone(reader));
    let is_local = split.location.local_path().is_some();
    let opening = async move {
        let location = split.location.clone();
        let decoded = reader.open(split).await.map_err(|error| in_file(error, &location))?;
        let mut assembler = Assembler { schema: spec.schema(), spec, constants: row.columns().to_vec() };
        let assemble =
            move |decoded: Result<Decoded>| assembler.assemble(decoded.map_err(|error| in_file(error, &location))?);
        Ok(decoded.map(assemble).boxed())
    };
    Either::Right(if is_local { Either::Left(opening) } else { Either::Right(spawned(opening)) })
}

/// Puts decoded columns and a file's constants in the scan's order.
struct Assembler {
    spec: Arc<ScanSpec>,
    schema: arrow::datatypes::SchemaRef,
    /// Each value, repeated as often as the longest batch so far needed. Batches share slices of them.
    constants: Vec<ArrayRef>,
}

impl Assembler {
    fn assemble(&mut self, Decoded { columns, rows }: Decoded) -> Result<RecordBatch> {
        if rows == 0 {
            return Ok(RecordBatch::new_empty(Arc::clone(&self.schema)));
        }
        let column = |(_, output): &(_, Output)| match *output {
            Output::Decoded(position) => Ok(Arc::clone(&columns[position])),
            Output::Constant(position) => {
                let repeated = &mut self.constants[position];
                if repeated.len() < rows {
                    *repeated = take(repeated, &UInt32Array::from_value(0, rows), None).or_error()?;
                }
                Ok(repeated.slice(0, rows))
            }
        };
        let columns = self.spec.outputs.iter().map(column).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options).or_error()
    }
}
