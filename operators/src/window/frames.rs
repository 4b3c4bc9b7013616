//! Aggregates over window frames, computed for many partitions at once with a `GroupsAccumulator`.

use std::cmp::Reverse;
use std::iter::repeat_n;
use std::ops::Range;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, partition, take, take_arrays};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::window_state::WindowAggState;
use datafusion::logical_expr::{EmitTo, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, SlidingAggregateWindowExpr, WindowExpr};

use super::functions::Sorted;
use super::prefix::Prefix;
use crate::aggregate::groups_accumulator;
use crate::operation::concat_columns;

/// Sliding frames up to this long are each aggregated from scratch. Longer ones are cheaper to update.
const MOST_SLIDING_ROWS: i64 = 64;
const FRAMES_AT_ONCE: usize = 1024;
/// A step of a running aggregate costs about as much as this many rows do in DataFusion's evaluator.
const LEAST_PARTITIONS_PER_STEP: usize = 8;

#[derive(Debug)]
pub(super) struct FramedAggregate {
    aggregate: AggregateFunctionExpr,
    frame: Frame,
    /// Over no rows, unless the aggregate streams.
    prefix: Option<Prefix>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Frame {
    Partition,
    /// From the partition's start to the current row, or to its last peer.
    Running {
        with_peers: bool,
    },
    /// The first and last row, counted from the current one.
    Sliding(i64, i64),
}

impl Frame {
    pub fn of(expr: &dyn WindowExpr) -> Option<Self> {
        let frame = expr.get_window_frame();
        let by_rows = frame.units == WindowFrameUnits::Rows;
        let reaches_edge = |bound: &WindowFrameBound| {
            bound.is_unbounded() || (*bound == WindowFrameBound::CurrentRow && !by_rows && expr.order_by().is_empty())
        };
        if reaches_edge(&frame.start_bound) && reaches_edge(&frame.end_bound) {
            return Some(Self::Partition);
        }
        if frame.start_bound.is_unbounded() && frame.end_bound == WindowFrameBound::CurrentRow {
            return Some(Self::Running { with_peers: !by_rows });
        }
        let offset = |bound: &WindowFrameBound| match bound {
            WindowFrameBound::CurrentRow => Some(0),
            WindowFrameBound::Preceding(ScalarValue::UInt64(Some(rows))) => {
                Some(-i64::from(u32::try_from(*rows).ok()?))
            }
            WindowFrameBound::Following(ScalarValue::UInt64(Some(rows))) => Some(i64::from(u32::try_from(*rows).ok()?)),
            _ => None,
        };
        let (first, last) = (offset(&frame.start_bound)?, offset(&frame.end_bound)?);
        (by_rows && last - first < MOST_SLIDING_ROWS).then_some(Self::Sliding(first, last))
    }
}

impl FramedAggregate {
    pub fn of(expr: &dyn WindowExpr) -> Option<Self> {
        let aggregate = match expr.as_any().downcast_ref::<PlainAggregateWindowExpr>() {
            Some(plain) => plain.get_aggregate_expr(),
            None => expr.as_any().downcast_ref::<SlidingAggregateWindowExpr>()?.get_aggregate_expr(),
        };
        // DataFusion has no public way to read the FILTER clause. Should this text change, its evaluator runs.
        let is_unfiltered = format!("{expr:?}").ends_with("filter: None }");
        let frame = Frame::of(expr)?;
        let has_small_state = aggregate.groups_accumulator_supported()
            && aggregate.state_fields().ok()?.iter().all(|field| !field.data_type().is_nested());
        (is_unfiltered && (has_small_state || matches!(frame, Frame::Partition))).then(|| Self {
            aggregate: aggregate.clone(),
            frame,
            prefix: Prefix::of(aggregate),
        })
    }

    /// The aggregate, if its frame is the whole partition.
    pub fn over_partition(self) -> Option<AggregateFunctionExpr> {
        matches!(self.frame, Frame::Partition).then_some(self.aggregate)
    }

    pub fn evaluate(&self, expr: &dyn WindowExpr, sorted: &Sorted) -> Result<ArrayRef> {
        let arguments = expr.evaluate_args(&sorted.batch)?;
        match self.frame {
            Frame::Partition => self.whole(&arguments, sorted),
            Frame::Running { with_peers } => self.running(expr, &arguments, with_peers, sorted),
            Frame::Sliding(first, last) => {
                let frames = sorted.partitions().flat_map(|all| sliding_frames(all.clone(), all, first, last));
                self.sliding(&arguments, frames, sorted.batch.num_rows())
            }
        }
    }

    /// Whether it can [`Self::advance`].
    pub fn streams(&self) -> bool {
        match self.frame {
            Frame::Partition => false,
            Frame::Running { .. } => self.prefix.is_some(),
            Frame::Sliding(..) => true,
        }
    }

    /// Adds to `state` the results that are now known of `held`, the latest rows of the one partition.
    pub fn advance(
        &mut self,
        expr: &dyn WindowExpr,
        held: &RecordBatch,
        is_end: bool,
        state: &mut WindowAggState,
    ) -> Result<()> {
        let (start, mut end) = (state.last_calculated_index, held.num_rows());
        let (results, looks_back) = match (self.frame, &mut self.prefix) {
            _ if start == end => return Ok(()),
            (Frame::Sliding(first, last), _) => {
                let all = 0..end;
                end = if is_end { end } else { end.saturating_sub(last.max(0) as usize) };
                if end <= start {
                    return Ok(());
                }
                let frames = sliding_frames(start..end, all, first, last);
                (self.sliding(&expr.evaluate_args(held)?, frames, end - start)?, (-first).max(0) as usize)
            }
            (Frame::Running { with_peers }, Some(prefix)) => {
                let mut peers = Vec::new();
                if with_peers {
                    let keys = expr.order_by_columns(&held.slice(start, end - start))?;
                    let keys: Vec<_> = keys.into_iter().map(|key| key.values).collect();
                    peers.extend(partition(&keys)?.ranges().iter().map(Range::len));
                    // More peers of the last rows may come.
                    end -= peers.pop_if(|_| !is_end).unwrap_or(0);
                }
                if end == start {
                    return Ok(());
                }
                let totals = prefix.extend(&expr.evaluate_args(&held.slice(start, end - start))?[0])?;
                (if with_peers { at_last_peers(&totals, peers.into_iter())? } else { totals }, 0)
            }
            _ => return internal_err!("{} cannot stream", expr.name()),
        };
        state.out_col = concat(&[&state.out_col, &results])?;
        (state.last_calculated_index, state.window_frame_range) = (end, end.saturating_sub(looks_back)..end);
        Ok(())
    }

    fn aggregate(&self, arguments: &[ArrayRef], groups: &[usize], total: usize) -> Result<ArrayRef> {
        let mut accumulator = groups_accumulator(&self.aggregate)?;
        // Without a filter, DataFusion's accumulators assume that every group has a value.
        let may_be_empty = matches!(self.frame, Frame::Sliding(first, last) if first > 0 || last < 0);
        let filter = may_be_empty.then(|| BooleanArray::new(BooleanBuffer::new_set(groups.len()), None));
        accumulator.update_batch(arguments, groups, filter.as_ref(), total)?;
        accumulator.evaluate(EmitTo::All)
    }

    fn whole(&self, arguments: &[ArrayRef], sorted: &Sorted) -> Result<ArrayRef> {
        let mut groups = Vec::with_capacity(sorted.batch.num_rows());
        sorted.partitions().enumerate().for_each(|(group, rows)| groups.resize(rows.end, group));
        let results = self.aggregate(arguments, &groups, sorted.partitions().count())?;
        Ok(take(&results, &UInt32Array::from_iter_values(groups.into_iter().map(|group| group as u32)), None)?)
    }

    /// There are `count` frames, and at least one.
    fn sliding(
        &self,
        arguments: &[ArrayRef],
        mut frames: impl Iterator<Item = Range<u32>>,
        count: usize,
    ) -> Result<ArrayRef> {
        let mut results = Vec::new();
        for done in (0..count).step_by(FRAMES_AT_ONCE) {
            let (members, groups) = members(arguments, frames.by_ref().take(FRAMES_AT_ONCE))?;
            results.push(vec![self.aggregate(&members, &groups, FRAMES_AT_ONCE.min(count - done))?]);
        }
        Ok(concat_columns(&results)?.swap_remove(0))
    }

    /// Advances all partitions together, one row or one run of peers at a step, and keeps each step's states.
    /// The few partitions that outlast the others are taken one at a time instead.
    fn running(
        &self,
        expr: &dyn WindowExpr,
        arguments: &[ArrayRef],
        with_peers: bool,
        sorted: &Sorted,
    ) -> Result<ArrayRef> {
        let one_at_a_time = |partitions: Vec<Range<usize>>| {
            let Some(prefix) = &self.prefix else { return sorted.evaluate_each(expr, partitions.into_iter()) };
            let results = partitions.into_iter().filter(|rows| !rows.is_empty()).map(|rows| {
                let totals = prefix.clone().extend(&arguments[0].slice(rows.start, rows.len()))?;
                Ok(vec![if with_peers { at_last_peers(&totals, sorted.peer_counts(rows))? } else { totals }])
            });
            Ok(concat_columns(&results.collect::<Result<Vec<_>>>()?)?.swap_remove(0))
        };
        let mut partitions: Vec<_> = sorted.partitions().collect();
        partitions.sort_unstable_by_key(|rows| Reverse(rows.len()));
        let Some(longest) = partitions.get(LEAST_PARTITIONS_PER_STEP).map(Range::len) else {
            return one_at_a_time(sorted.partitions().collect());
        };
        let mut active = partitions.split_off(partitions.partition_point(|rows| rows.len() > longest));
        let identity: Vec<usize> = (0..sorted.batch.num_rows()).collect();
        let mut sources = vec![0u32; sorted.batch.num_rows()];
        let (mut steps, mut total) = (Vec::<Vec<ArrayRef>>::new(), 0);
        let mut carried_states = None::<Vec<ArrayRef>>;
        while !active.is_empty() {
            let mut accumulator = groups_accumulator(&self.aggregate)?;
            if let Some(states) = &carried_states {
                accumulator.merge_batch(states, &identity[..active.len()], active.len())?;
            }
            let added = active.iter_mut().zip(total as u32..).map(|(rest, state)| {
                let rows = if with_peers { sorted.peer_counts(rest.clone()).next().unwrap_or(1) } else { 1 };
                sources[rest.start..][..rows].fill(state);
                rest.start += rows;
                (rest.start - rows) as u32..rest.start as u32
            });
            let (members, groups) = members(arguments, added)?;
            accumulator.update_batch(&members, &groups, None, active.len())?;
            let states = accumulator.state(EmitTo::All)?;
            let unfinished = active.iter().zip(0..).filter(|(rest, _)| !rest.is_empty()).map(|(_, index)| index);
            carried_states = Some(take_arrays(&states, &UInt32Array::from(unfinished.collect::<Vec<u32>>()), None)?);
            total += active.len();
            active.retain(|rest| !rest.is_empty());
            steps.push(states);
        }
        let mut accumulator = groups_accumulator(&self.aggregate)?;
        accumulator.merge_batch(&concat_columns(&steps)?, &identity[..total], total)?;
        let mut results = accumulator.evaluate(EmitTo::All)?;
        if !partitions.is_empty() {
            partitions.iter().cloned().flatten().zip(total as u32..).for_each(|(row, source)| sources[row] = source);
            results = concat(&[&results, &one_at_a_time(partitions)?])?;
        }
        Ok(take(&results, &UInt32Array::from(sources), None)?)
    }
}

/// The frame of each of `rows`, from `first` to `last` rows after it, within its partition.
pub(super) fn sliding_frames(
    rows: Range<usize>,
    partition: Range<usize>,
    first: i64,
    last: i64,
) -> impl Iterator<Item = Range<u32>> {
    let within = move |row: i64| row.clamp(partition.start as i64, partition.end as i64) as u32;
    rows.map(move |row| within(row as i64 + first)..within(row as i64 + last + 1))
}

/// Gives each row the total of its last peer. `peers` has the length of each run of them.
fn at_last_peers(totals: &ArrayRef, peers: impl Iterator<Item = usize>) -> Result<ArrayRef> {
    let mut sources = Vec::with_capacity(totals.len());
    for count in peers {
        sources.extend(repeat_n((sources.len() + count - 1) as u32, count));
    }
    Ok(take(totals, &UInt32Array::from(sources), None)?)
}

/// The arguments of each range of rows in turn, and the number of the range that each belongs to.
fn members(arguments: &[ArrayRef], ranges: impl Iterator<Item = Range<u32>>) -> Result<(Vec<ArrayRef>, Vec<usize>)> {
    let (mut rows, mut groups) = (Vec::new(), Vec::new());
    for (group, range) in ranges.enumerate() {
        for row in range {
            rows.push(row);
            groups.push(group);
        }
    }
    Ok((take_arrays(arguments, &UInt32Array::from(rows), None)?, groups))
}
