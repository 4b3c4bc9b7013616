//! Drops the rows that rank too low in their key, before the exchange and after it.
//!
//! A row that ranks too low among some of its key's rows does so among all of them, so any subset can be pruned.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use datafusion::common::Result;

use super::{RankLimit, Window, reserve};
use crate::buckets::{Bucket, Scatter};
use crate::columns::Grouper;
use crate::operation::{Feeder, Payoff, Workspace, concat_columns, size_of_columns};
use crate::streams::compact_array;

/// How many rows are pruned together before the exchange.
const EARLY_ROWS: usize = if cfg!(test) { 1000 } else { 128 << 10 };

impl Window {
    /// Keeps the rows of some carried columns that are within the limit.
    fn prune(
        &self,
        pieces: &[Vec<ArrayRef>],
        limit: RankLimit,
        grouper: &mut Grouper,
        groups: &mut Vec<usize>,
    ) -> Result<Vec<ArrayRef>> {
        let columns = concat_columns(pieces)?;
        self.group(&columns, grouper, groups)?;
        let (order, entries) = self.order(|position| Ok(Arc::clone(&columns[position])), groups.len())?;
        let best = order.best(&entries, groups, grouper.groups(), limit);
        take_arrays(&columns, &UInt32Array::from(best), None)?.iter().map(compact_array).collect()
    }

    /// Reads a bucket's rows that are within the limit, and leaves their groups in the workspace.
    /// Returns `None` if even those do not fit in memory.
    pub(super) fn read_best(
        &self,
        bucket: Bucket,
        limit: RankLimit,
        workspace: &mut Workspace,
    ) -> Result<Option<Vec<ArrayRef>>> {
        let (mut kept, mut kept_size) = (Vec::new(), 0);
        for piece in bucket.pieces(workspace.limit) {
            if !reserve(workspace, kept_size + piece.size()) {
                return Ok(None);
            }
            let (reader, Workspace { grouper, groups, .. }) = (piece.reader()?, &mut *workspace);
            grouper.reset(piece.key_domains());
            grouper.intern(&reader.keys(), groups);
            let (order, entries) = self.order(|position| reader.array(position, None), reader.rows())?;
            let best = order.best(&entries, groups, grouper.groups(), limit);
            *groups = best.iter().map(|&row| groups[row as usize]).collect();
            let columns = reader.arrays(Some(&best))?;
            kept_size += size_of_columns(&columns);
            kept.push(columns);
            // Pruning again whenever the rows have doubled keeps the work linear.
            if kept_size > 2 * size_of_columns(&kept[0]) {
                kept = vec![self.prune(&kept, limit, grouper, groups)?];
                kept_size = size_of_columns(&kept[0]);
                self.group(&kept[0], grouper, groups)?;
            }
        }
        let columns = concat_columns(&kept)?;
        if kept.len() > 1 {
            self.group(&columns, &mut workspace.grouper, &mut workspace.groups)?;
        }
        Ok(Some(columns))
    }
}

pub(super) struct WindowFeeder {
    window: Arc<Window>,
    limit: usize,
    waiting: Vec<Vec<ArrayRef>>,
    rows: usize,
    size: usize,
    grouper: Grouper,
    groups: Vec<usize>,
    payoff: Payoff,
}

impl WindowFeeder {
    pub fn new(window: Arc<Window>, limit: usize) -> Self {
        let (grouper, groups, payoff) = Default::default();
        Self { window, limit, waiting: Vec::new(), rows: 0, size: 0, grouper, groups, payoff }
    }
}

impl Feeder for WindowFeeder {
    fn push(&mut self, batch: RecordBatch, scatter: &mut Scatter) -> Result<()> {
        let columns = self.window.carried.evaluate(&batch)?;
        if self.window.limit.is_none() || self.payoff.passes(batch.num_rows()) {
            return scatter.push(&columns, self.window.shape.keys);
        }
        self.rows += batch.num_rows();
        self.size += size_of_columns(&columns);
        self.waiting.push(columns);
        if self.rows >= EARLY_ROWS || self.size() >= self.limit { self.flush(scatter) } else { Ok(()) }
    }

    fn flush(&mut self, scatter: &mut Scatter) -> Result<()> {
        let Some(limit) = self.window.limit.filter(|_| self.rows > 0) else { return Ok(()) };
        let best = self.window.prune(&self.waiting, limit, &mut self.grouper, &mut self.groups)?;
        self.payoff.record(self.rows, best[0].len());
        self.waiting.clear();
        (self.rows, self.size) = (0, 0);
        scatter.push(&best, self.window.shape.keys)
    }

    fn size(&self) -> usize {
        2 * self.size
    }
}
