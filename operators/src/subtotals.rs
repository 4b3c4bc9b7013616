//! Counts and sums a batch for each of a few groups, so that an accumulator takes one state for each, not every row.
//!
//! Accumulators add each row to memory, where the next row of the same group has to wait for it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, Int64Array, PrimitiveArray};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Int64Type, i256};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

/// A batch needs this many rows for each group.
const LEAST_ROWS_PER_GROUP: usize = if cfg!(test) { 8 } else { 64 };
/// Neighbouring rows add to different copies of a group's total.
const COPIES: usize = 4;

pub(crate) struct Subtotals {
    /// Each row's copy of its group's total.
    places: Vec<u16>,
    total: usize,
    /// The groups that have rows.
    pub groups: Vec<usize>,
    counts: ArrayRef,
    /// The columns that have been summed, and their sums.
    sums: Vec<(ArrayRef, ArrayRef)>,
}

impl Subtotals {
    /// Returns `None` unless `total` is few.
    pub fn new(groups: &[usize], total: usize) -> Option<Self> {
        if total * LEAST_ROWS_PER_GROUP > groups.len() || total * COPIES > usize::from(u16::MAX) {
            return None;
        }
        let places: Vec<u16> =
            groups.iter().enumerate().map(|(row, group)| (group * COPIES + row % COPIES) as u16).collect();
        let counts = add_up(&places, std::iter::repeat(1_i64), total);
        let groups: Vec<usize> = (0..total).filter(|&group| counts[group] > 0).collect();
        let counts = Arc::new(Int64Array::from_iter_values(groups.iter().map(|&group| counts[group])));
        Some(Self { places, total, groups, counts, sums: Vec::new() })
    }

    /// The aggregate's state for each of [`Self::groups`], if it is a count or an exact sum of values without NULLs.
    pub fn state(&mut self, aggregate: &AggregateFunctionExpr, arguments: &[ArrayRef]) -> Option<ArrayRef> {
        let [values] = arguments else { return None };
        if aggregate.is_distinct() || values.logical_null_count() > 0 {
            return None;
        }
        match aggregate.fun().name() {
            "count" => Some(Arc::clone(&self.counts)),
            "sum" => {
                if let Some((_, sums)) = self.sums.iter().find(|(known, _)| known.to_data().ptr_eq(&values.to_data())) {
                    return Some(Arc::clone(sums));
                }
                let sums = self.sum::<Decimal128Type>(values).or_else(|| self.sum::<Int64Type>(values))?;
                self.sums.push((Arc::clone(values), Arc::clone(&sums)));
                Some(sums)
            }
            _ => None,
        }
    }

    /// As [`Self::state`], for a sum of decimals that are first widened to `wide`. Small ones are widened afterwards.
    pub fn widened_state(
        &mut self,
        aggregate: &AggregateFunctionExpr,
        values: ArrayRef,
        wide: &DataType,
    ) -> Option<ArrayRef> {
        let narrow = values.as_primitive_opt::<Decimal128Type>()?;
        let is_exact = matches!(wide, DataType::Decimal256(precision, scale) if *precision >= narrow.precision() && *scale == narrow.scale());
        // No batch has enough values of 96 bits to overflow 128.
        let high_bits = || narrow.values().iter().fold(0, |bits, value| bits | ((value >> 96) ^ (value >> 127)) as u32);
        if !is_exact || aggregate.fun().name() != "sum" || high_bits() != 0 {
            return None;
        }
        let sums = self.state(aggregate, &[values])?;
        let sums = sums.as_primitive::<Decimal128Type>().unary::<_, Decimal256Type>(i256::from_i128);
        Some(Arc::new(sums.with_data_type(wide.clone())))
    }

    fn sum<T: ArrowPrimitiveType>(&self, values: &ArrayRef) -> Option<ArrayRef> {
        let sums = add_up(&self.places, values.as_primitive_opt::<T>()?.values().iter().copied(), self.total);
        let sums = PrimitiveArray::<T>::from_iter_values(self.groups.iter().map(|&group| sums[group]));
        Some(Arc::new(sums.with_data_type(values.data_type().clone())))
    }
}

/// Like DataFusion's sum, it wraps around.
fn add_up<T: ArrowNativeTypeOp>(places: &[u16], values: impl Iterator<Item = T>, total: usize) -> Vec<T> {
    let mut copies = vec![T::ZERO; total * COPIES];
    for (&place, value) in places.iter().zip(values) {
        let sum = &mut copies[usize::from(place)];
        *sum = sum.add_wrapping(value);
    }
    copies
        .as_chunks::<COPIES>()
        .0
        .iter()
        .map(|copies| copies.iter().fold(T::ZERO, |sum, &one| sum.add_wrapping(one)))
        .collect()
}
