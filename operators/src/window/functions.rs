//! Computes a window function for all partitions of a sorted bucket.
//!
//! Common functions take one pass over the bucket. The rest call DataFusion's evaluator for each partition.

use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, UInt64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{concat, take};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_window::lead_lag::{lag_udwf, lead_udwf};
use datafusion::functions_window::rank::{dense_rank_udwf, rank_udwf};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::window::{StandardWindowExpr, StandardWindowFunctionExpr, WindowExpr};
use datafusion::physical_plan::windows::WindowUDFExpr;

use super::frames::FramedAggregate;
use super::nth::Nth;
use super::order::{Grouped, RowOrder};
use super::{Ranking, Share};

/// A bucket's rows, by partition and then in the window's order.
pub(super) struct Sorted {
    pub batch: RecordBatch,
    pub grouped: Grouped,
    pub order: RowOrder,
}

impl Sorted {
    pub fn partitions(&self) -> impl Iterator<Item = Range<usize>> + Clone {
        self.grouped.bounds.windows(2).map(|bounds| bounds[0] as usize..bounds[1] as usize)
    }

    /// The length of each run of rows with equal sort keys.
    pub fn peer_counts(&self, partition: Range<usize>) -> impl Iterator<Item = usize> {
        self.grouped.entries[partition].chunk_by(|&a, &b| self.order.are_peers(a, b)).map(<[u64]>::len)
    }

    /// DataFusion's own result for some partitions, one after the other.
    pub fn evaluate_each(
        &self,
        expr: &dyn WindowExpr,
        partitions: impl Iterator<Item = Range<usize>>,
    ) -> Result<ArrayRef> {
        let results = partitions.map(|rows| expr.evaluate(&self.batch.slice(rows.start, rows.len())));
        let results = results.collect::<Result<Vec<_>>>()?;
        Ok(concat(&results.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }
}

#[derive(Debug)]
pub(super) enum Function {
    Rank(Ranking),
    Share(Share),
    /// `lag` and `lead`: the value this many rows later, or else the default.
    Shift {
        offset: i64,
        default: ScalarValue,
    },
    Nth(Nth),
    Aggregate(Box<FramedAggregate>),
    Other,
}

impl Function {
    pub fn of(expr: &dyn WindowExpr) -> Self {
        let share = Share::of(expr).filter(|share| !share.counts_backward());
        let quick = ranking(expr).map(Self::Rank).or(share.map(Self::Share)).or_else(|| Self::shift(expr));
        let quick = quick.or_else(|| Nth::of(expr).map(Self::Nth));
        quick.or_else(|| FramedAggregate::of(expr).map(Box::new).map(Self::Aggregate)).unwrap_or(Self::Other)
    }

    fn shift(expr: &dyn WindowExpr) -> Option<Self> {
        let call = function_call(expr)?;
        let (_, direction) = [(lag_udwf(), -1), (lead_udwf(), 1)].into_iter().find(|(udwf, _)| udwf == call.fun())?;
        // IGNORE NULLS shows only in that the evaluator may then need all earlier or all later rows.
        let rows = usize::MAX / 2;
        let needed = call.create_evaluator().ok()?.get_range(rows / 2, rows).ok()?;
        if needed.start == 0 || needed.end == rows {
            return None;
        }
        let constant = |index: usize, absent: ScalarValue| match call.args().get(index) {
            Some(argument) => argument.downcast_ref::<Literal>().map(|literal| literal.value().clone()),
            None => Some(absent),
        };
        let distance = constant(1, 1i64.into())?.cast_to(&DataType::Int32).ok()?;
        let default = constant(2, ScalarValue::Null)?.cast_to(expr.field().ok()?.data_type()).ok()?;
        Some(Self::Shift { offset: direction * i64::from(i32::try_from(distance).ok()?), default })
    }

    pub fn evaluate(&self, expr: &dyn WindowExpr, sorted: &Sorted) -> Result<ArrayRef> {
        match self {
            Self::Rank(ranking) => Ok(Arc::new(UInt64Array::from(ranks(*ranking, sorted)))),
            Self::Share(share) => {
                let sizes = sorted.partitions().flat_map(|rows| repeat_n(rows.len() as u64, rows.len()));
                Ok(share.values(ranks(share.ranking(), sorted).into_iter().zip(sizes.collect::<Vec<_>>())))
            }
            Self::Shift { offset, default } => shift(&expr.evaluate_args(&sorted.batch)?[0], *offset, default, sorted),
            Self::Nth(nth) => nth.evaluate(&expr.evaluate_args(&sorted.batch)?[0], sorted),
            Self::Aggregate(aggregate) => aggregate.evaluate(expr, sorted),
            Self::Other => sorted.evaluate_each(expr, sorted.partitions()),
        }
    }
}

pub(super) fn function_call(expr: &dyn WindowExpr) -> Option<&WindowUDFExpr> {
    expr.as_any().downcast_ref::<StandardWindowExpr>()?.get_standard_func_expr().as_any().downcast_ref()
}

pub(super) fn whole_number(argument: &PhysicalExprRef) -> Option<i64> {
    i64::try_from(argument.downcast_ref::<Literal>()?.value().cast_to(&DataType::Int64).ok()?).ok()
}

/// Which of DataFusion's ranking functions this is, if any.
pub(crate) fn ranking(expr: &dyn WindowExpr) -> Option<Ranking> {
    let function = function_call(expr)?.fun();
    let known = [
        (row_number_udwf(), Ranking::RowNumber),
        (rank_udwf(), Ranking::Rank),
        (dense_rank_udwf(), Ranking::DenseRank),
    ];
    known.into_iter().find(|(udwf, _)| udwf == function).map(|(_, ranking)| ranking)
}

fn ranks(ranking: Ranking, sorted: &Sorted) -> Vec<u64> {
    let mut ranks = Vec::with_capacity(sorted.batch.num_rows());
    for partition in sorted.partitions() {
        if ranking == Ranking::RowNumber {
            ranks.extend(1..partition.len() as u64 + 1);
            continue;
        }
        let mut rank = 1;
        for peers in sorted.peer_counts(partition) {
            ranks.resize(ranks.len() + peers, rank);
            rank += if ranking == Ranking::Rank { peers as u64 } else { 1 };
        }
    }
    ranks
}

fn shift(values: &ArrayRef, offset: i64, default: &ScalarValue, sorted: &Sorted) -> Result<ArrayRef> {
    let (rows, distance) = (values.len(), offset.unsigned_abs() as usize);
    // Rows with no neighbour at that distance read the default, which follows the values.
    let mut sources: Vec<u32> = (0..rows as u32).map(|row| row.wrapping_add(offset as u32)).collect();
    let mut found = vec![u64::MAX; rows.div_ceil(64)];
    for partition in sorted.partitions() {
        let missing = distance.min(partition.len());
        let start = if offset < 0 { partition.start } else { partition.end - missing };
        for row in start..start + missing {
            sources[row] = if default.is_null() { 0 } else { rows as u32 };
            found[row / 64] &= !(1 << (row % 64));
        }
    }
    if default.is_null() {
        let found = NullBuffer::new(BooleanBuffer::new(found.into(), 0, rows));
        return Ok(take(values, &UInt32Array::new(sources.into(), Some(found)), None)?);
    }
    Ok(take(&concat(&[values, &default.to_array()?])?, &UInt32Array::from(sources), None)?)
}
