//! Streams window functions over one sorted partition, holding only the rows that their frames still need.
//!
//! DataFusion's evaluators do the work, except for common aggregates. Its operator is not used, since it keeps the strings of every row it has seen.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::logical_expr::window_state::{PartitionBatchState, WindowAggState};
use datafusion::physical_expr::window::{PartitionBatches, PartitionWindowAggStates, WindowEvalContext, WindowExpr};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::frames::FramedAggregate;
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
    let states = match exprs.iter().map(|expr| State::new(expr.as_ref())).collect() {
        Ok(states) => states,
        Err(error) => return stream::iter([Err(error)]).boxed(),
    };
    let streaming =
        Streaming { exprs, schema, held: PartitionBatches::default(), states, given: 0, input: Some(batches) };
    stream::try_unfold(streaming, Streaming::next).boxed()
}

/// How far one function has come.
enum State {
    Ours(Box<(FramedAggregate, WindowAggState)>),
    DataFusion(PartitionWindowAggStates),
}

impl State {
    fn new(expr: &dyn WindowExpr) -> Result<Self> {
        Ok(match FramedAggregate::of(expr).filter(FramedAggregate::streams) {
            Some(aggregate) => Self::Ours(Box::new((aggregate, WindowAggState::new(expr.field()?.data_type())?))),
            None => Self::DataFusion(PartitionWindowAggStates::default()),
        })
    }

    fn advance(&mut self, expr: &dyn WindowExpr, held: &PartitionBatches) -> Result<&mut WindowAggState> {
        match self {
            Self::Ours(ours) => {
                let (aggregate, state) = ours.as_mut();
                aggregate.advance(expr, &held[0].record_batch, held[0].is_end, state).map(|()| state)
            }
            Self::DataFusion(states) => {
                expr.evaluate_stateful(held, states, &WindowEvalContext::default())?;
                Ok(&mut states[0].state)
            }
        }
    }
}

struct Streaming {
    exprs: Vec<Arc<dyn WindowExpr>>,
    schema: SchemaRef,
    /// The one partition, from its first row on.
    held: PartitionBatches,
    /// For each function.
    states: Vec<State>,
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
        let states = self.states.iter_mut().zip(&self.exprs);
        let mut states: Vec<_> = states.map(|(state, expr)| state.advance(expr.as_ref(), &self.held)).try_collect()?;
        let held = &mut self.held[0].record_batch;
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
