//! Matches rows of a join's right side against some rows of its left, once their keys are numbered.

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::filter;
use datafusion::common::{NullEquality, Result};

use super::{Join, LEFT, RIGHT, Rows, assemble};
use crate::columns::{Vector, by_group, null_rows};

/// How many pairs are made at once. Two hot keys could otherwise fill any memory.
const MOST_PAIRS: usize = 16 << 10;

/// The left rows, by group.
pub(super) struct Table {
    pub columns: Vec<ArrayRef>,
    /// Where each group starts in `rows`. One more, empty group stands for all keys that only the right has.
    bounds: Vec<u32>,
    rows: Vec<u32>,
    /// Whether no group has several rows.
    is_unique: bool,
}

/// Some right rows, and how far they have been matched.
pub(super) struct Probe {
    pub columns: Vec<ArrayRef>,
    pub groups: Vec<usize>,
    row: usize,
    /// How many left rows `row` has been paired with.
    paired: usize,
}

impl Probe {
    pub fn new(columns: Vec<ArrayRef>, groups: Vec<usize>) -> Self {
        Self { columns, groups, row: 0, paired: 0 }
    }

    pub fn is_done(&self) -> bool {
        self.row == self.groups.len()
    }
}

impl Table {
    /// `groups` has each row's group, below `total`.
    pub fn new(join: &Join, columns: Vec<ArrayRef>, keys: &[Vector], mut groups: Vec<usize>, total: usize) -> Self {
        if join.template.null_equality() == NullEquality::NullEqualsNothing {
            for nulls in keys.iter().filter_map(Vector::nulls) {
                null_rows(nulls).set_indices().for_each(|row| groups[row] = total + 1);
            }
        }
        let (mut rows, mut bounds) = by_group(0..groups.len() as u32, &groups, total + 2);
        bounds.pop();
        // Lets `pairs` read a first row even for an empty group.
        rows.push(0);
        let is_unique = bounds.windows(2).all(|bounds| bounds[1] - bounds[0] <= 1);
        Self { columns, bounds, rows, is_unique }
    }

    pub fn len(&self) -> usize {
        self.rows.len() - 1
    }

    #[inline(always)]
    fn members(&self, group: usize) -> std::ops::Range<usize> {
        let group = group.min(self.bounds.len() - 2);
        self.bounds[group] as usize..self.bounds[group + 1] as usize
    }

    /// The next pairs with equal keys: their left rows and their right rows.
    fn pairs(&self, probe: &mut Probe) -> [Vec<u32>; 2] {
        if self.is_unique {
            let (mut left, mut right, mut pairs) = (vec![0; probe.groups.len()], vec![0; probe.groups.len()], 0);
            for (&group, row) in probe.groups.iter().zip(0..) {
                let members = self.members(group);
                (left[pairs], right[pairs]) = (self.rows[members.start], row);
                pairs += members.end - members.start;
            }
            probe.row = probe.groups.len();
            left.truncate(pairs);
            right.truncate(pairs);
            return [left, right];
        }
        let (mut left, mut right) = (Vec::new(), Vec::new());
        while !probe.is_done() && left.len() < MOST_PAIRS {
            let rest = &self.rows[self.members(probe.groups[probe.row])][probe.paired..];
            let count = rest.len().min(MOST_PAIRS);
            for &row in &rest[..count] {
                left.push(row);
                right.push(probe.row as u32);
            }
            (probe.row, probe.paired) =
                if count == rest.len() { (probe.row + 1, 0) } else { (probe.row, probe.paired + count) };
        }
        [left, right]
    }

    /// Matches more of the probe, and returns the pairs if the result has them.
    ///
    /// `matched` has a flag for each row of each side, or none where the result does not depend on them.
    pub fn advance(&self, join: &Join, probe: &mut Probe, matched: [&mut [bool]; 2]) -> Result<Option<RecordBatch>> {
        if !join.has_pairs() && join.template.filter().is_none() {
            self.mark(probe, matched);
            return Ok(None);
        }
        let mut pairs = self.pairs(probe).map(UInt32Array::from);
        if let Some(condition) = join.template.filter().filter(|_| !pairs[LEFT].is_empty()) {
            let passing = Join::passing(condition, self.sides(probe, &pairs), pairs[LEFT].len())?;
            for rows in &mut pairs {
                *rows = filter(rows, &passing)?.as_primitive().clone();
            }
        }
        for (matched, rows) in matched.into_iter().zip(&pairs).filter(|(matched, _)| !matched.is_empty()) {
            rows.values().iter().for_each(|&row| matched[row as usize] = true);
        }
        let batch = || assemble(join.schema(), &join.outputs, self.sides(probe, &pairs), &[], pairs[LEFT].len());
        join.has_pairs().then(batch).transpose()
    }

    fn sides<'a>(&'a self, probe: &'a Probe, pairs: &'a [UInt32Array; 2]) -> [Rows<'a>; 2] {
        let is_whole = self.is_unique && pairs[RIGHT].len() == probe.groups.len();
        let right = if is_whole { Rows::All(&probe.columns) } else { Rows::Chosen(&probe.columns, &pairs[RIGHT]) };
        [Rows::Chosen(&self.columns, &pairs[LEFT]), right]
    }

    /// Sets the flags without making pairs, of which there may be very many.
    fn mark(&self, probe: &mut Probe, [left, right]: [&mut [bool]; 2]) {
        right.iter_mut().zip(&probe.groups).for_each(|(matched, &group)| *matched |= !self.members(group).is_empty());
        if !left.is_empty() {
            for rows in probe.groups.iter().map(|&group| &self.rows[self.members(group)]) {
                if rows.first().is_some_and(|&first| !left[first as usize]) {
                    rows.iter().for_each(|&row| left[row as usize] = true);
                }
            }
        }
        probe.row = probe.groups.len();
    }
}
