//! `first_value`, `last_value` and `nth_value`, as one `take` for all partitions of a bucket.

use std::iter::repeat_n;
use std::ops::Range;

use arrow::array::{ArrayRef, UInt32Builder};
use arrow::compute::take;
use datafusion::common::Result;
use datafusion::functions_window::nth_value::{first_value_udwf, last_value_udwf, nth_value_udwf};
use datafusion::physical_expr::window::WindowExpr;

use super::frames::{Frame, sliding_frames};
use super::functions::{Sorted, function_call, whole_number};

#[derive(Debug)]
pub(super) struct Nth {
    /// The rows of the frame that come before the one taken. `None` takes the last.
    skipped: Option<usize>,
    frame: Frame,
}

impl Nth {
    pub fn of(expr: &dyn WindowExpr) -> Option<Self> {
        let call = function_call(expr)?;
        let skipped = match call.fun() {
            function if *function == first_value_udwf() => Some(0),
            function if *function == last_value_udwf() => None,
            function if *function == nth_value_udwf() => {
                Some(usize::try_from(whole_number(call.args().get(1)?)?).ok()?.checked_sub(1)?)
            }
            _ => return None,
        };
        // DataFusion has no public way to read these. Should this text change, its evaluator runs.
        let is_plain = format!("{call:?}").ends_with("is_reversed: false, ignore_nulls: false }");
        Frame::of(expr).filter(|_| is_plain).map(|frame| Self { skipped, frame })
    }

    pub fn evaluate(&self, values: &ArrayRef, sorted: &Sorted) -> Result<ArrayRef> {
        let mut sources = UInt32Builder::with_capacity(values.len());
        let mut add = |mut frame: Range<u32>, rows: usize| {
            let source = match self.skipped {
                Some(skipped) => frame.nth(skipped),
                None => frame.next_back(),
            };
            repeat_n(source, rows).for_each(|source| sources.append_option(source));
        };
        for rows in sorted.partitions() {
            let (start, end) = (rows.start as u32, rows.end as u32);
            match self.frame {
                Frame::Partition => add(start..end, rows.len()),
                Frame::Running { with_peers: false } => (start..end).for_each(|row| add(start..row + 1, 1)),
                Frame::Running { with_peers: true } => {
                    let mut reached = start;
                    for peers in sorted.peer_counts(rows) {
                        reached += peers as u32;
                        add(start..reached, peers);
                    }
                }
                Frame::Sliding(first, last) => {
                    sliding_frames(rows.clone(), rows, first, last).for_each(|frame| add(frame, 1));
                }
            }
        }
        Ok(take(values, &sources.finish(), None)?)
    }
}
