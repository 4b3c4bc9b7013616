//! The commonest running aggregates, in one pass over a partition of any length.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, Int64Array, PrimitiveArray, downcast_primitive,
};
use arrow::compute::cast;
use arrow::compute::kernels::numeric::div;
use arrow::datatypes::DataType;
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

#[derive(Debug, Clone, Copy)]
enum Kind {
    Count,
    Sum,
    Mean,
    Least,
    Greatest,
}

/// An aggregate of one partition's rows so far.
#[derive(Debug, Clone)]
pub(super) struct Prefix {
    kind: Kind,
    data_type: DataType,
    count: i64,
    /// The latest sum or extreme, as one row.
    latest: Option<ArrayRef>,
}

impl Prefix {
    pub fn of(aggregate: &AggregateFunctionExpr) -> Option<Self> {
        use DataType::{Decimal128, Decimal256, Float64, Int64};
        let data_type = aggregate.field().data_type().clone();
        let known = [
            (count_udaf(), Kind::Count, true),
            (sum_udaf(), Kind::Sum, matches!(data_type, Int64 | Float64 | Decimal128(..) | Decimal256(..))),
            (avg_udaf(), Kind::Mean, data_type == Float64),
            (min_udaf(), Kind::Least, data_type.is_primitive()),
            (max_udaf(), Kind::Greatest, data_type.is_primitive()),
        ];
        let (_, kind, _) = known.into_iter().find(|(function, _, suits)| *suits && **function == *aggregate.fun())?;
        let is_plain = !aggregate.is_distinct() && aggregate.expressions().len() == 1;
        is_plain.then_some(Self { kind, data_type, count: 0, latest: None })
    }

    /// Takes in the next values, of which there is at least one, and gives the aggregate after each.
    pub fn extend(&mut self, values: &ArrayRef) -> Result<ArrayRef> {
        macro_rules! folded {
            ($type:ty) => {
                self.fold::<$type>(values)
            };
        }
        if let Kind::Count = self.kind {
            return Ok(self.counts(values));
        }
        let data_type = &self.data_type;
        let totals = downcast_primitive! {
            data_type => (folded),
            other => internal_err!("A running aggregate of {other} is not a number"),
        }?;
        self.latest = Some(totals.slice(totals.len() - 1, 1));
        match self.kind {
            Kind::Mean => Ok(div(&totals, &cast(&self.counts(values), &DataType::Float64)?)?),
            _ => Ok(totals),
        }
    }

    fn counts(&mut self, values: &ArrayRef) -> ArrayRef {
        let nulls = values.logical_nulls();
        Arc::new(Int64Array::from_iter_values((0..values.len()).map(|row| {
            self.count += i64::from(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
            self.count
        })))
    }

    fn fold<T: ArrowPrimitiveType>(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let values = values.as_primitive_opt::<T>();
        let values = values.ok_or_else(|| internal_datafusion_err!("A running aggregate's argument was not cast"))?;
        let mut total = self.latest.as_ref().and_then(|latest| latest.as_primitive::<T>().iter().next()?);
        let totals = values.iter().map(|value| {
            total = value.map_or(total, |value| match self.kind {
                Kind::Least => total.filter(|least| least.is_le(value)).or(Some(value)),
                Kind::Greatest => total.filter(|most| most.is_ge(value)).or(Some(value)),
                // Like DataFusion's sum, it wraps around.
                _ => Some(total.unwrap_or(T::Native::ZERO).add_wrapping(value)),
            });
            total
        });
        Ok(Arc::new(totals.collect::<PrimitiveArray<T>>().with_data_type(self.data_type.clone())))
    }
}
