//! `ntile`, `percent_rank` and `cume_dist`, as formulas of a row's ranking and its partition's size.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, UInt64Array};
use arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::functions_window::cume_dist::cume_dist_udwf;
use datafusion::functions_window::ntile::ntile_udwf;
use datafusion::functions_window::rank::{percent_rank_udwf, rank_udwf};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::physical_expr::window::{StandardWindowExpr, WindowExpr};
use datafusion::physical_plan::windows::create_udwf_window_expr;

use super::Ranking;
use super::functions::{function_call, whole_number};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Share {
    Ntile(u64),
    PercentRank,
    CumeDist,
}

impl Share {
    pub fn of(expr: &dyn WindowExpr) -> Option<Self> {
        let call = function_call(expr)?;
        if *call.fun() == ntile_udwf() {
            let tiles = u64::try_from(whole_number(call.args().first()?)?).ok()?;
            return (tiles > 0).then_some(Self::Ntile(tiles));
        }
        let known = [(percent_rank_udwf(), Self::PercentRank), (cume_dist_udwf(), Self::CumeDist)];
        known.into_iter().find(|(udwf, _)| udwf == call.fun()).map(|(_, share)| share)
    }

    pub fn ranking(self) -> Ranking {
        if matches!(self, Self::Ntile(_)) { Ranking::RowNumber } else { Ranking::Rank }
    }

    /// Whether its ranking is counted from the partition's end.
    pub fn counts_backward(self) -> bool {
        self == Self::CumeDist
    }

    /// The ranking, over the window of `expr`.
    pub fn ranking_expr(self, expr: &dyn WindowExpr) -> Result<Arc<dyn WindowExpr>> {
        let udwf = if self.ranking() == Ranking::RowNumber { row_number_udwf() } else { rank_udwf() };
        let function = create_udwf_window_expr(&udwf, &[], &Schema::empty(), expr.name().to_owned(), false)?;
        let mut order = expr.order_by().to_vec();
        if self.counts_backward() {
            order.iter_mut().for_each(|key| key.options = !key.options);
        }
        let frame = Arc::clone(expr.get_window_frame());
        Ok(Arc::new(StandardWindowExpr::new(function, expr.partition_by(), &order, frame)))
    }

    /// `rows` gives each row's ranking, and the size of its partition.
    pub fn values(self, rows: impl Iterator<Item = (u64, u64)>) -> ArrayRef {
        let fraction = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
        match self {
            Self::Ntile(tiles) => Arc::new(UInt64Array::from_iter_values(rows.map(|(number, size)| {
                // The first tiles take one row more than the others.
                let (least, larger) = (size / tiles, size % tiles);
                match (number - 1).checked_sub(larger * (least + 1)) {
                    Some(beyond) => larger + beyond / least + 1,
                    None => (number - 1) / (least + 1) + 1,
                }
            }))),
            Self::PercentRank => {
                Arc::new(Float64Array::from_iter_values(rows.map(|(rank, size)| fraction(rank - 1, size - 1))))
            }
            Self::CumeDist => {
                Arc::new(Float64Array::from_iter_values(rows.map(|(rank, size)| fraction(size + 1 - rank, size))))
            }
        }
    }
}
