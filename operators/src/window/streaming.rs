//! Streams window functions over one sorted partition, holding only the rows that their frames still need.
//!
//! DataFusion's evaluators do the work. Its operator is not used, since it keeps the strings of every row it has seen.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::logical_expr::window_state::PartitionBatchState;
use datafusion::physical_expr::window::{PartitionBatches, PartitionWindowAggStates, WindowEvalContext, WindowExpr};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::operation::Batches;
use crate::streams::{batch_of, compact_array, compacted, in_chunks};

/// Adds a column for each function, which gives `schema`. One that cannot stream makes it hold the whole partition.
pub(super) fn evaluate(exprs: Vec<Arc<dyn WindowExpr>>, schema: SchemaRef, batches: Batches) -> Batches {
    if !exprs.iter().all(|expr| expr.uses_bounded_memory()) {
        let extend = move |all: Result<RecordBatch>| {
            let all = all?;
            let results: Vec<_> = exprs.iter().map(|expr| expr.evaluate(&all)).try_collect()?;
            batch_of(&schema, [all.columns().to_vec(), results].concat(), all.num_rows())
        };
        return in_chunks(batches, usize::MAX).map(extend).boxed();
    }
    let states = exprs.iter().map(|_| PartitionWindowAggStates::default()).collect();
    let streaming =
        Streaming { exprs, schema, held: PartitionBatches::default(), states, given: 0, input: Some(batches) };
    stream::try_unfold(streaming, Streaming::next).boxed()
}

struct Streaming {
    exprs: Vec<Arc<dyn WindowExpr>>,
    schema: SchemaRef,
    /// The one partition, from its first row on.
    held: PartitionBatches,
    /// For each function.
    states: Vec<PartitionWindowAggStates>,
    /// How many of the held rows have gone out.
    given: usize,
    /// Until it ends.
    input: Option<Batches>,
}

impl Streaming {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        while let Some(input) = &mut self.input {
            match (input.try_next().await?, self.held.first_mut()) {
                (Some(batch), _) if batch.num_rows() == 0 => continue,
                (Some(batch), Some((_, held))) => held.extend(&batch)?,
                (Some(batch), None) => drop(self.held.insert(Vec::new(), PartitionBatchState::new_with_batch(batch))),
                (None, Some((_, held))) => (held.is_end, self.input) = (true, None),
                (None, None) => break,
            }
            let batch = self.advance()?;
            if batch.num_rows() > 0 {
                return Ok(Some((batch, self)));
            }
        }
        Ok(None)
    }

    /// Takes the rows that have all their results.
    fn advance(&mut self) -> Result<RecordBatch> {
        for (expr, states) in self.exprs.iter().zip(&mut self.states) {
            expr.evaluate_stateful(&self.held, states, &WindowEvalContext::default())?;
        }
        let held = &mut self.held[0].record_batch;
        let mut states: Vec<_> = self.states.iter_mut().map(|states| &mut states[0].state).collect();
        let ready = states.iter().map(|state| state.out_col.len()).min().unwrap_or(0);
        let mut columns: Vec<ArrayRef> = held.slice(self.given, ready).columns().to_vec();
        self.given += ready;
        let needless = states.iter().map(|state| state.window_frame_range.start).fold(self.given, usize::min);
        for state in &mut states {
            columns.push(state.out_col.slice(0, ready));
            state.out_col = compact_array(&state.out_col.slice(ready, state.out_col.len() - ready))?;
            state.prune_state(needless);
        }
        *held = compacted(&held.slice(needless, held.num_rows() - needless))?;
        self.given -= needless;
        batch_of(&self.schema, columns, ready)
    }
}
