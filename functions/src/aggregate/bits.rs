//! `bit_and`, `bool_or` and their like. Booleans are folded as the numbers 0 and 1.

use arrow::datatypes::DataType as ArrowType;
use headrace_plan::{DataType, Result};

use super::fold::{Fold, folded};
use super::udaf::Aggregator;
use crate::bitwise::{BitOperation, require_integer};
use crate::{Call, Family, Function, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::aggregate("bit_and", 1, 1, |call| integers(call, BitOperation::And)),
        Function::aggregate("bit_or", 1, 1, |call| integers(call, BitOperation::Or)),
        Function::aggregate("bit_xor", 1, 1, |call| integers(call, BitOperation::Xor)),
        Function::aggregate("bool_and every", 1, 1, |call| booleans(call, BitOperation::And)),
        Function::aggregate("bool_or any some", 1, 1, |call| booleans(call, BitOperation::Or)),
    ],
    kernels: &[],
};

fn integers(mut call: Call, operation: BitOperation) -> Result<Typed> {
    require_integer(&mut call)?;
    fold_as_long(&mut call, operation)
}

pub(super) fn booleans(mut call: Call, operation: BitOperation) -> Result<Typed> {
    call.cast_arg(0, &DataType::Boolean)?;
    fold_as_long(&mut call, operation)
}

fn fold_as_long(call: &mut Call, operation: BitOperation) -> Result<Typed> {
    let (data_type, spark) = (call.type_of(0).clone(), call.semantics.spark(false));
    let value = spark.cast(call.take(0), &DataType::Long)?;
    spark.cast(call.run_aggregator(&BITS, &operation, vec![value], DataType::Long)?, &data_type)
}

pub(super) static BITS: Aggregator =
    Aggregator { name: "bits", create: |setup| Ok(folded(setup.parameters::<BitOperation>()?, ArrowType::Int64)) };

impl Fold<i64, 2> for BitOperation {
    fn update(&self, [is_seen, bits]: &mut [i64; 2], value: i64, _: i64) {
        *bits = match self {
            Self::And if *is_seen == 0 => value,
            Self::And => *bits & value,
            Self::Or => *bits | value,
            Self::Xor => *bits ^ value,
        };
        *is_seen = 1;
    }

    fn merge(&self, state: &mut [i64; 2], [is_seen, bits]: [i64; 2]) {
        if is_seen == 1 {
            self.update(state, bits, bits);
        }
    }

    fn result(&self, [is_seen, bits]: [i64; 2]) -> Option<i64> {
        (is_seen == 1).then_some(bits)
    }
}
