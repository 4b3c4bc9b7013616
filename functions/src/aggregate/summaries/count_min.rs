//! `count_min_sketch`, in the format of Spark's `CountMinSketch`.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Int64Type;
use datafusion::common::ScalarValue;
use headrace_plan::DataType::*;
use headrace_plan::Result;
use serde::{Deserialize, Serialize};

use super::{JavaRandom, Recipe, Summary, take_key};
use crate::errors::mismatch;
use crate::hash::murmur3_bytes;
use crate::{Call, Family, Function, Typed};

pub(super) static FAMILY: Family =
    Family { functions: &[Function::aggregate("count_min_sketch", 4, 4, build)], kernels: &[] };

const MOST_COUNTERS: f64 = 1e8;
const FORMAT_VERSION: i32 = 1;
const PRIME: i64 = i32::MAX as i64;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Shape {
    depth: usize,
    width: usize,
    seed: i32,
}

fn build(mut call: Call) -> Result<Typed> {
    let mut constant = |index| match call.fold_arg(index)?.as_literal() {
        Some(ScalarValue::Float64(Some(value))) => Ok(*value),
        _ => Err(call.wrong_type(index, "a DOUBLE")),
    };
    let (error, confidence) = (constant(1)?, constant(2)?);
    let (width, depth) = ((2.0 / error).ceil(), (-(-confidence).ln_1p() / 2_f64.ln()).ceil());
    if !(width >= 1.0 && depth >= 1.0 && width * depth <= MOST_COUNTERS) {
        let message = "`count_min_sketch` takes an error above 0 and a confidence between 0 and 1, which must need at most 100 million counters.";
        return Err(mismatch("VALUE_OUT_OF_RANGE", message));
    }
    let seed = call.constant_arg_within(3, i64::MIN..=i64::MAX)? as i32;
    let key = take_key(&mut call, &[Byte, Short, Int, Long, String, Binary])?;
    Recipe::CountMin(Shape { depth: depth as usize, width: width as usize, seed }).summarise(&call, vec![key])
}

struct CountMin {
    width: usize,
    total: i64,
    /// One for each row of `counters`.
    multipliers: Vec<i64>,
    counters: Vec<i64>,
}

impl Shape {
    pub fn start(self) -> Box<dyn Summary> {
        let mut random = JavaRandom::new(self.seed.into());
        let multipliers = std::iter::repeat_with(|| random.next_bits(31) as i64)
            .filter(|value| *value < PRIME)
            .take(self.depth)
            .collect();
        Box::new(CountMin { width: self.width, total: 0, multipliers, counters: vec![0; self.depth * self.width] })
    }
}

impl Summary for CountMin {
    fn add(&mut self, values: &[ArrayRef], row: usize) -> Result<()> {
        let number = values[0].as_primitive_opt::<Int64Type>().map(|numbers| numbers.value(row));
        let text = values[0].as_string_view_opt().map(|texts| texts.value(row).as_bytes());
        let bytes = text.or_else(|| Some(values[0].as_binary_opt::<i32>()?.value(row))).unwrap_or_default();
        let first = murmur3_bytes(bytes, 0);
        let step = murmur3_bytes(bytes, first);
        for (index, (multiplier, counters)) in
            self.multipliers.iter().zip(self.counters.chunks_mut(self.width)).enumerate()
        {
            let hash = match number.map(|number| number.wrapping_mul(*multiplier)) {
                Some(product) => (product.wrapping_add(product >> 32) & PRIME) as u32,
                None => first.wrapping_add(step.wrapping_mul(index as i32)).unsigned_abs(),
            };
            counters[hash as usize % self.width] += 1;
        }
        self.total += 1;
        Ok(())
    }

    /// Only this aggregate's own partial results come here, so they have its shape.
    fn absorb(&mut self, bytes: &[u8]) -> Result<()> {
        let mut longs =
            bytes[size_of_val(&FORMAT_VERSION)..].as_chunks().0.iter().map(|long| i64::from_be_bytes(*long));
        self.total += longs.next().unwrap_or(0);
        self.counters.iter_mut().zip(longs.skip(1 + self.multipliers.len())).for_each(|(ours, theirs)| *ours += theirs);
        Ok(())
    }

    fn to_bytes(&self) -> Vec<u8> {
        let depth_and_width = (self.multipliers.len() << 32 | self.width) as i64;
        let longs = [&self.total, &depth_and_width].into_iter().chain(&self.multipliers).chain(&self.counters);
        FORMAT_VERSION.to_be_bytes().into_iter().chain(longs.flat_map(|long| long.to_be_bytes())).collect()
    }

    fn heap_bytes(&self) -> usize {
        size_of_val(self.counters.as_slice())
    }
}
