//! A scan's filters, which it runs in the order that has dropped the most rows for the least work.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalExprRef;
use headrace_functions::errors::OrError;
use headrace_plan::Result;
use itertools::{Either, Itertools};
use parking_lot::Mutex;

use crate::prune::passing;

/// A join's filter that passes more of the rows than this costs more than it saves.
const USEFUL_PASS_RATE: f64 = 0.7;
/// Such a filter sits out this many windows.
const PAUSE: u32 = 31;
/// How much of its past a test's pass rate remembers at each window.
const MEMORY: f64 = 0.9;

/// Some rows of a window, in order.
#[derive(Clone)]
pub(crate) enum Rows {
    Run(Range<usize>),
    Listed(ScalarBuffer<u32>),
}

impl Rows {
    pub fn len(&self) -> usize {
        match self {
            Self::Run(run) => run.len(),
            Self::Listed(rows) => rows.len(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        match self {
            Self::Run(run) => Either::Left(run.clone()),
            Self::Listed(rows) => Either::Right(rows.iter().map(|&row| row as usize)),
        }
    }

    /// Removes and returns the first rows: an even share, of `most` at most.
    pub fn split_off_front(&mut self, most: usize) -> Self {
        let count = self.len().div_ceil(self.len().div_ceil(most).max(1));
        let (front, rest) = match &*self {
            Self::Run(run) => (Self::Run(run.start..run.start + count), Self::Run(run.start + count..run.end)),
            Self::Listed(rows) => {
                (Self::Listed(rows.slice(0, count)), Self::Listed(rows.slice(count, rows.len() - count)))
            }
        };
        *self = rest;
        front
    }

    /// These rows of the window's `values`.
    pub fn of(&self, values: &dyn Array) -> Result<ArrayRef> {
        match self {
            Self::Run(run) => Ok(values.slice(run.start, run.len())),
            Self::Listed(rows) => take(values, &UInt32Array::new(rows.clone(), None), None).or_error(),
        }
    }

    /// `passed` has a flag for each of these rows.
    pub fn filter(&self, passed: &BooleanArray) -> Self {
        let count = passed.true_count();
        if count == self.len() {
            return self.clone();
        }
        let (mut kept, chosen) = (Vec::with_capacity(count), passed.values().set_indices_u32());
        match self {
            Self::Run(run) => kept.extend(chosen.map(|index| run.start as u32 + index)),
            Self::Listed(rows) => kept.extend(chosen.map(|index| rows[index as usize])),
        }
        Self::Listed(kept.into())
    }

    /// The rows whose code passes. There is no branch to mispredict.
    #[inline]
    pub fn retain(&self, codes: &[u32], passes: impl Fn(u32) -> bool) -> Self {
        let (mut kept, mut count) = (vec![0; self.len()], 0);
        let mut visit = |row: usize, code: u32| {
            kept[count] = row as u32;
            count += usize::from(passes(code));
        };
        match self {
            Self::Run(run) => run.clone().zip(&codes[run.clone()]).for_each(|(row, &code)| visit(row, code)),
            Self::Listed(rows) => rows.iter().for_each(|&row| visit(row as usize, codes[row as usize])),
        }
        kept.truncate(count);
        if count == self.len() { self.clone() } else { Self::Listed(kept.into()) }
    }
}

/// A filter that cannot fail, so it may see any row or any value of a dictionary.
pub(crate) struct Test {
    /// The positions, among the wanted columns, of those that it reads.
    pub columns: Vec<usize>,
    /// The schema of just those columns.
    pub schema: SchemaRef,
    pub filter: PhysicalExprRef,
    /// Whether a join will drop the same rows anyway.
    pub is_optional: bool,
    /// The work for each row, where a comparison with a constant takes 1.
    pub cost: f64,
}

impl Test {
    /// There are no `columns` if the optimiser has reduced the filter to a constant.
    pub fn run(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<BooleanArray> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        passing(
            self.filter.as_ref(),
            &RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options).or_error()?,
        )
    }
}

#[derive(Default, Clone)]
struct Score {
    seen: f64,
    passed: f64,
    pause: u32,
}

impl Score {
    fn pass_rate(&self) -> f64 {
        (self.passed + 1.0) / (self.seen + 2.0)
    }
}

pub(crate) struct Sieve {
    tests: Vec<Test>,
    scores: Mutex<Vec<Score>>,
}

impl Sieve {
    pub fn new(tests: Vec<Test>) -> Self {
        Self { scores: Mutex::new(vec![Score::default(); tests.len()]), tests }
    }

    pub fn tests(&self) -> &[Test] {
        &self.tests
    }

    /// The rows that pass. `run` gives those of some rows that pass one test, which comes with its position.
    pub fn sift(&self, mut rows: Rows, mut run: impl FnMut(usize, &Test, &Rows) -> Result<Rows>) -> Result<Rows> {
        let mut scores = self.scores.lock();
        let rank = |number: usize| self.tests[number].cost / (1.0 - scores[number].pass_rate());
        for number in (0..self.tests.len()).sorted_by(|&a, &b| rank(a).total_cmp(&rank(b))) {
            let (test, score) = (&self.tests[number], &mut scores[number]);
            if score.pause > 0 || rows.len() == 0 {
                score.pause = score.pause.saturating_sub(1);
                continue;
            }
            score.seen = score.seen * MEMORY + rows.len() as f64;
            rows = run(number, test, &rows)?;
            score.passed = score.passed * MEMORY + rows.len() as f64;
            if test.is_optional && score.pass_rate() > USEFUL_PASS_RATE {
                score.pause = PAUSE;
            }
        }
        Ok(rows)
    }
}
