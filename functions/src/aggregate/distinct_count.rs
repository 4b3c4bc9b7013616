//! `approx_count_distinct`, by HyperLogLog++ over Spark's `xxhash64`, so that the estimate is Spark's.
//!
//! `hyper_log_log_bias.txt` holds the measurements that Heule, Nunkesser and Hall published with
//! "HyperLogLog in Practice" (2013). Each precision from 4 to 18 has three lines: the count up to
//! which linear counting is better, some raw estimates, and the bias of each.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, Int64Array};
use arrow::buffer::ScalarBuffer;
use datafusion::common::ScalarValue;
use headrace_plan::{DataType, Error, Result};

use super::sketch::{Sketch, sketched};
use super::udaf::Aggregator;
use crate::conditional::null_where;
use crate::kernel::stored_values;
use crate::{Call, Family, Function, Naming, Typed, normalize_key};

pub(super) static FAMILY: Family = Family {
    functions: &[Function::aggregate("approx_count_distinct", 1, 2, build)
        .named(|call| Naming { args: &call.args[..1], ..*call }.as_call(call.name, &[]))],
    kernels: &[],
};

const PRECISIONS: std::ops::RangeInclusive<u32> = 4..=24;
const NEIGHBOURS: usize = 6;

static MEASUREMENTS: LazyLock<Vec<Vec<f64>>> = LazyLock::new(|| {
    let numbers = |line: &str| line.split(' ').filter_map(|number| number.parse().ok()).collect();
    include_str!("hyper_log_log_bias.txt").lines().map(numbers).collect()
});

fn build(mut call: Call) -> Result<Typed> {
    call.default_arg(1, Typed::double(0.05));
    call.cast_arg(1, &DataType::Double)?;
    let precision = match call.fold_arg(1)?.as_literal() {
        Some(ScalarValue::Float64(Some(deviation))) => (2.0 * (1.106 / deviation).ln() / 2_f64.ln()).ceil() as u32,
        _ => 0,
    };
    if !PRECISIONS.contains(&precision) {
        return Err(Error::analysis(
            "FAILED_FUNCTION_CALL",
            "The relative deviation of `approx_count_distinct` must be from 0.0003 to 0.39.",
        ));
    }
    let spark = call.semantics.spark(call.semantics.ansi);
    let value = normalize_key(call.take(0), &spark)?;
    let hash = null_where(spark.call("xxhash64", vec![value.clone()])?, spark.call("isnull", vec![value])?, &spark)?;
    Ok(Typed { nullable: false, ..call.run_aggregator(&HYPER_LOG_LOG, &precision, vec![hash], DataType::Long)? })
}

pub(super) static HYPER_LOG_LOG: Aggregator =
    Aggregator { name: "hyper_log_log", create: |setup| Ok(sketched(HyperLogLog { precision: setup.parameters()? })) };

struct HyperLogLog {
    /// There are `2^precision` registers.
    precision: u32,
}

impl HyperLogLog {
    fn raise(&self, registers: &mut Vec<u8>, index: usize, rank: u8) {
        if registers.is_empty() {
            registers.resize(1 << self.precision, 0);
        }
        registers[index] = registers[index].max(rank);
    }

    fn estimate(&self, registers: &[u8]) -> f64 {
        let size = registers.len() as f64;
        let alpha =
            [0.673, 0.697, 0.709].get(self.precision as usize - 4).copied().unwrap_or(0.7213 / (1.0 + 1.079 / size));
        let raw = alpha * size * size / registers.iter().map(|rank| 1.0 / (1_u64 << rank) as f64).sum::<f64>();
        let linear = size * (size / registers.iter().filter(|rank| **rank == 0).count() as f64).ln();
        match MEASUREMENTS.chunks(3).nth(self.precision as usize - 4) {
            _ if linear.is_finite() && raw <= 2.5 * size => linear,
            Some([threshold, ..]) if linear <= threshold[0] => linear,
            Some([_, estimates, biases]) if raw < 5.0 * size => raw - bias(raw, estimates, biases),
            _ => raw,
        }
    }
}

/// The mean bias of the measured estimates that are nearest to `raw`.
fn bias(raw: f64, estimates: &[f64], biases: &[f64]) -> f64 {
    let mut low = (estimates.partition_point(|estimate| *estimate < raw) + 1).saturating_sub(NEIGHBOURS);
    while estimates.get(low + NEIGHBOURS).is_some_and(|next| (raw - next).abs() < (raw - estimates[low]).abs()) {
        low += 1;
    }
    let nearest = &biases[low..biases.len().min(low + NEIGHBOURS)];
    nearest.iter().sum::<f64>() / nearest.len() as f64
}

impl Sketch for HyperLogLog {
    type Input = ScalarBuffer<i64>;
    /// Empty until the first value.
    type Summary = Vec<u8>;

    fn input(values: &[ArrayRef]) -> Self::Input {
        stored_values(&values[0])
    }

    #[inline]
    fn add(&self, registers: &mut Vec<u8>, hashes: &Self::Input, row: usize) -> Result<()> {
        let hash = hashes[row];
        let rest = (hash << self.precision) | (1 << (self.precision - 1));
        self.raise(registers, (hash as u64 >> (64 - self.precision)) as usize, rest.leading_zeros() as u8 + 1);
        Ok(())
    }

    /// Each register that is not zero, as three bytes of index and one of rank.
    fn write(&self, registers: &Vec<u8>, out: &mut Vec<u8>) {
        for (index, rank) in registers.iter().enumerate().filter(|(_, rank)| **rank > 0) {
            out.extend(((index as u32) << 8 | u32::from(*rank)).to_le_bytes());
        }
    }

    fn merge(&self, registers: &mut Vec<u8>, bytes: &[u8]) -> Result<()> {
        for entry in bytes.as_chunks().0 {
            self.raise(registers, (u32::from_le_bytes(*entry) >> 8) as usize, entry[0]);
        }
        Ok(())
    }

    fn results(&self, summaries: &[Vec<u8>]) -> Result<ArrayRef> {
        let count =
            |registers: &Vec<u8>| if registers.is_empty() { 0 } else { self.estimate(registers).round() as i64 };
        Ok(Arc::new(Int64Array::from_iter_values(summaries.iter().map(count))))
    }

    fn heap_bytes(registers: &Vec<u8>) -> usize {
        registers.capacity()
    }
}
