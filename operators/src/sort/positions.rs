//! Window functions that follow from a row's place among all rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array};
use arrow::compute::partition;
use datafusion::common::Result;
use datafusion::physical_expr::window::WindowExpr;

use crate::operation::concat_columns;
use crate::window::{Ranking, Share, ranking};

#[derive(Debug, Clone, Copy)]
pub(super) struct Position {
    /// Whether peers share the place of the first of them.
    is_rank: bool,
    share: Option<Share>,
}

impl Position {
    pub fn of(expr: &dyn WindowExpr) -> Option<Self> {
        let share = Share::of(expr).filter(|share| !share.counts_backward());
        let ranking = share.map(Share::ranking).or_else(|| ranking(expr)).filter(|it| *it != Ranking::DenseRank)?;
        Some(Self { is_rank: ranking == Ranking::Rank, share })
    }
}

/// Follows one bucket's sorted rows, batch by batch.
#[derive(Default)]
pub(super) struct Counter {
    /// The latest row's number.
    number: Option<u64>,
    /// Its keys and its rank.
    latest: Option<(Vec<ArrayRef>, u64)>,
}

impl Counter {
    /// A column for each position. Of the `total` rows, `start` come before the range of the first of these.
    pub fn count(
        &mut self,
        positions: &[Position],
        keys: &[ArrayRef],
        start: u64,
        total: u64,
    ) -> Result<Vec<ArrayRef>> {
        let (first, rows) = (self.number.unwrap_or(start) + 1, keys[0].len() as u64);
        self.number = Some(first + rows - 1);
        let ranks =
            if positions.iter().any(|position| position.is_rank) { self.ranks(keys, first)? } else { Vec::new() };
        let column = |position: &Position| {
            let places = if position.is_rank { ranks.clone() } else { (first..first + rows).collect() };
            match position.share {
                Some(share) => share.values(places.into_iter().map(|place| (place, total))),
                None => Arc::new(UInt64Array::from(places)),
            }
        };
        Ok(positions.iter().map(column).collect())
    }

    fn ranks(&mut self, keys: &[ArrayRef], first: u64) -> Result<Vec<u64>> {
        let row = |index: usize| keys.iter().map(|key| key.slice(index, 1)).collect::<Vec<_>>();
        let mut continued = None;
        if let Some((latest, rank)) = self.latest.take() {
            continued = (partition(&concat_columns(&[latest, row(0)])?)?.len() == 1).then_some(rank);
        }
        let mut ranks = Vec::with_capacity(keys[0].len());
        for peers in partition(keys)?.ranges() {
            ranks.resize(peers.end, continued.take().unwrap_or(first + peers.start as u64));
        }
        self.latest = ranks.last().map(|&rank| (row(ranks.len() - 1), rank));
        Ok(ranks)
    }
}
