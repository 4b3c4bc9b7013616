//! Functions that pick one row's value, such as `last_value` or `lead … IGNORE NULLS`, over a partition in chunks.
//!
//! The row that they pick is near the current one or near an edge of the frame, counting all rows or only those with
//! a value. So for one chunk's results, the first and last few rows of every other chunk stand in for all of it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch, partition};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::window::WindowExpr;

use super::functions::{function_call, whole_number};
use crate::streams::compacted;

/// With a longer reach, the edges would be much of the partition.
const MOST_REACH: u64 = 1000;

pub(super) struct Picker {
    expr: Arc<dyn WindowExpr>,
    /// How many rows from an edge the picked one can be.
    reach: usize,
    /// For each chunk.
    edges: Vec<RecordBatch>,
}

impl Picker {
    /// Any window function of a value picks it from a row. Its second argument, if any, says how far in.
    pub fn new(expr: &Arc<dyn WindowExpr>) -> Option<Self> {
        let place = match function_call(expr.as_ref())?.args() {
            [] => return None,
            [_] => 1,
            [_, place, ..] => whole_number(place)?.unsigned_abs(),
        };
        let frame = expr.get_window_frame();
        let offset = |bound: &WindowFrameBound| match bound {
            WindowFrameBound::Preceding(ScalarValue::UInt64(Some(rows)))
            | WindowFrameBound::Following(ScalarValue::UInt64(Some(rows))) => {
                (frame.units == WindowFrameUnits::Rows).then_some(*rows)
            }
            other => (other.is_unbounded() || *other == WindowFrameBound::CurrentRow).then_some(0),
        };
        let reach = place.saturating_add(offset(&frame.start_bound)?.max(offset(&frame.end_bound)?));
        (reach <= MOST_REACH).then(|| Self { expr: Arc::clone(expr), reach: reach as usize, edges: Vec::new() })
    }

    /// Takes the next chunk's edges.
    pub fn observe(&mut self, chunk: &RecordBatch) -> Result<()> {
        let (rows, nulls) = (chunk.num_rows(), self.expr.evaluate_args(chunk)?[0].logical_nulls());
        // Another chunk's frame may end with the first peers here, or start with the last.
        let keys: Vec<_> = self.expr.order_by_columns(chunk)?.into_iter().map(|key| key.values).collect();
        let peers = if keys.is_empty() { Vec::new() } else { partition(&keys)?.ranges() };
        let cuts = [0, peers.first().map_or(0, |first| first.end), peers.last().map_or(0, |last| last.start), rows];
        let mut kept = vec![false; rows];
        for segment in cuts.windows(2).map(|cuts| cuts[0]..cuts[1]) {
            for needs_value in [false, true] {
                let counts = |row: &usize| !needs_value || nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row));
                let counted = segment.clone().filter(counts);
                counted.clone().take(self.reach).chain(counted.rev().take(self.reach)).for_each(|row| kept[row] = true);
            }
        }
        self.edges.push(compacted(&filter_record_batch(chunk, &BooleanArray::from(kept))?)?);
        Ok(())
    }

    /// The results for the chunk that was observed at `index`.
    pub fn evaluate(&self, index: usize, chunk: &RecordBatch) -> Result<ArrayRef> {
        let (before, after) = (&self.edges[..index], &self.edges[index + 1..]);
        let rows = concat_batches(chunk.schema_ref(), before.iter().chain([chunk]).chain(after))?;
        Ok(self.expr.evaluate(&rows)?.slice(before.iter().map(RecordBatch::num_rows).sum(), chunk.num_rows()))
    }
}
