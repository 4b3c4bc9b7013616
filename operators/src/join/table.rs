//! Matches rows of a join's right side against some rows of its left, once their keys are numbered.

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{filter, take_arrays};
use datafusion::common::{NullEquality, Result};

use super::{Join, LEFT, RIGHT, Rows, assemble};
use crate::columns::{Vector, by_group, null_rows};

/// How many pairs are made at once. Two hot keys could otherwise fill any memory.
const MOST_PAIRS: usize = 16 << 10;

/// The left rows, by group.
pub(super) struct Table {
    pub columns: Vec<ArrayRef>,
    /// Where each group's rows start. One more, empty group stands for all keys that only the right has.
    bounds: Vec<u32>,
    groups: usize,
    rows: usize,
    /// Whether each group has exactly one row, so that `bounds` need not be read.
    is_dense: bool,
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
    pub fn new(
        join: &Join,
        columns: Vec<ArrayRef>,
        keys: &[Vector],
        mut groups: Vec<usize>,
        total: usize,
    ) -> Result<Self> {
        if join.template.null_equality() == NullEquality::NullEqualsNothing {
            for nulls in keys.iter().filter_map(Vector::nulls) {
                null_rows(nulls).set_indices().for_each(|row| groups[row] = total + 1);
            }
        }
        let rows = groups.len();
        if rows == total && groups.iter().enumerate().all(|(row, &group)| row == group) {
            return Ok(Self { columns, ..Self::of_keys(total) });
        }
        let (order, mut bounds) = by_group(0..rows as u32, &groups, total + 2);
        bounds.pop();
        let is_unique = bounds.windows(2).all(|bounds| bounds[1] - bounds[0] <= 1);
        let is_dense = is_unique && bounds[total] as usize == total;
        Ok(Self {
            columns: take_arrays(&columns, &UInt32Array::from(order), None)?,
            bounds,
            groups: total,
            rows,
            is_dense,
            is_unique,
        })
    }

    /// For a join that only asks whether each right row's key is among `total`.
    pub fn of_keys(total: usize) -> Self {
        Self { columns: Vec::new(), bounds: Vec::new(), groups: total, rows: total, is_dense: true, is_unique: true }
    }

    pub fn len(&self) -> usize {
        self.rows
    }

    #[inline(always)]
    fn members(&self, group: usize) -> std::ops::Range<usize> {
        let total = self.groups;
        let group = group.min(total);
        if self.is_dense {
            return group..group + usize::from(group < total);
        }
        self.bounds[group] as usize..self.bounds[group + 1] as usize
    }

    /// The next pairs with equal keys: their left rows and their right rows.
    fn pairs(&self, probe: &mut Probe) -> [Vec<u32>; 2] {
        if self.is_unique {
            let (mut left, mut right, mut pairs) = (vec![0; probe.groups.len()], vec![0; probe.groups.len()], 0);
            for (&group, row) in probe.groups.iter().zip(0..) {
                let members = self.members(group);
                (left[pairs], right[pairs]) = (members.start as u32, row);
                pairs += members.end - members.start;
            }
            probe.row = probe.groups.len();
            left.truncate(pairs);
            right.truncate(pairs);
            return [left, right];
        }
        let (mut left, mut right) = (Vec::new(), Vec::new());
        while !probe.is_done() && left.len() < MOST_PAIRS {
            let rest = self.members(probe.groups[probe.row]).skip(probe.paired);
            let count = rest.len().min(MOST_PAIRS);
            for row in rest.clone().take(count) {
                left.push(row as u32);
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
            for rows in probe.groups.iter().map(|&group| self.members(group)) {
                if !rows.is_empty() && !left[rows.start] {
                    left[rows].fill(true);
                }
            }
        }
        probe.row = probe.groups.len();
    }
}
