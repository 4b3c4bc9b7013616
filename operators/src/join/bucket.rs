//! Joins the two sides of one bucket.
//!
//! The right rows stream past a table of the left ones. If a hot key makes the left side too large, it is
//! taken in parts, and the right rows stream past each.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Result;

use super::table::{Probe, Table};
use super::{Join, LEFT, RIGHT};
use crate::buckets::{Bucket, PIECE_BYTES};
use crate::columns::Grouper;
use crate::operation::Workspace;

pub(super) struct BucketJoin {
    join: Arc<Join>,
    /// The parts of the left side that have not begun.
    parts: VecDeque<Bucket>,
    /// The pieces of the right side, with their rows' flags.
    pieces: Vec<(Bucket, Vec<bool>)>,
    grouper: Grouper,
    pass: Option<Pass>,
    ready: VecDeque<RecordBatch>,
}

/// One part of the left side, on its way through the right.
struct Pass {
    table: Table,
    matched: Vec<bool>,
    piece: usize,
    probe: Option<Probe>,
}

impl BucketJoin {
    pub fn new(join: Arc<Join>, bucket: &Bucket, workspace: &Workspace) -> Self {
        let parts: VecDeque<_> = bucket.input(LEFT).pieces(workspace.limit).into();
        let pieces = bucket.input(RIGHT).pieces(PIECE_BYTES).into_iter().map(|piece| {
            let matched = join.flags(RIGHT, piece.rows());
            (piece, matched)
        });
        let pieces: Vec<_> = pieces.collect();
        let flags: usize = pieces.iter().map(|(_, matched)| matched.len()).sum();
        workspace.reservation.resize(flags + 2 * parts.iter().map(Bucket::size).max().unwrap_or(0));
        Self { join, parts, pieces, grouper: Grouper::default(), pass: None, ready: VecDeque::new() }
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.ready.is_empty() {
            if let Some(pass) = self.pass.take() {
                self.pass = self.advance(pass)?;
            } else if let Some(part) = self.parts.pop_front() {
                self.pass = Some(self.begin(&part)?);
            } else if let Some((piece, matched)) = self.pieces.pop().filter(|_| self.join.has_singles(RIGHT)[0]) {
                // The left side had no rows.
                let reader = piece.reader()?;
                return self.join.singles(RIGHT, &self.join.read(RIGHT, &reader, &reader.keys())?, &matched).map(Some);
            } else {
                break;
            }
        }
        Ok(self.ready.pop_front())
    }

    fn begin(&mut self, part: &Bucket) -> Result<Pass> {
        let (reader, mut groups) = (part.reader()?, Vec::new());
        let keys = reader.keys();
        self.grouper.reset(part.key_domains());
        self.grouper.intern(&keys, &mut groups);
        let table =
            Table::new(&self.join, self.join.read(LEFT, &reader, &keys)?, &keys, groups, self.grouper.groups())?;
        Ok(Pass { matched: self.join.flags(LEFT, table.len()), table, piece: 0, probe: None })
    }

    /// Does a little more of the pass, and returns it unless it is over.
    fn advance(&mut self, mut pass: Pass) -> Result<Option<Pass>> {
        let (join, is_last) = (&self.join, self.parts.is_empty());
        let Some((piece, matched)) = self.pieces.get_mut(pass.piece) else {
            if !pass.matched.is_empty() {
                self.ready.push_back(join.singles(LEFT, &pass.table.columns, &pass.matched)?);
            }
            if is_last {
                self.pieces.clear();
            }
            return Ok(None);
        };
        let probe = match &mut pass.probe {
            Some(probe) => probe,
            none => {
                let (reader, mut groups) = (piece.reader()?, Vec::new());
                let keys = reader.keys();
                self.grouper.intern(&keys, &mut groups);
                none.insert(Probe::new(join.read(RIGHT, &reader, &keys)?, groups))
            }
        };
        self.ready.extend(pass.table.advance(join, probe, [&mut pass.matched, matched])?);
        if probe.is_done() {
            if is_last && !matched.is_empty() {
                self.ready.push_back(join.singles(RIGHT, &probe.columns, matched)?);
            }
            (pass.probe, pass.piece) = (None, pass.piece + 1);
        }
        Ok(Some(pass))
    }
}
