//! Aggregates that give their summary itself, as bytes that can be stored, merged and asked about
//! later. The bytes are those of Apache DataSketches, or of Spark's own formats.

mod bitmap;
mod count_min;
mod histogram;
mod hll;
mod kll;
mod theta;
mod tuple;
mod vector;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use arrow::datatypes::{DataType as ArrowType, Float64Type, Int32Type, Int64Type};
use headrace_plan::{DataType, Error, Result};
use serde::{Deserialize, Serialize};

use super::sketch::{Sketch, sketched};
use super::udaf::Aggregator;
use crate::kernel::{Kernel, body};
use crate::{Call, Family, Typed};

pub(crate) static FAMILIES: &[&Family] = &[
    &Family { functions: &[], kernels: &[&COMBINE] },
    &bitmap::FAMILY,
    &count_min::FAMILY,
    &histogram::FAMILY,
    &hll::FAMILY,
    &kll::FAMILY,
    &theta::FAMILY,
    &tuple::FAMILY,
    &vector::FAMILY,
];

/// One group's summary.
trait Summary: Send + Sync {
    /// Adds a row, in which nothing is NULL.
    fn add(&mut self, values: &[ArrayRef], row: usize) -> Result<()>;

    /// Adds a summary that was written as bytes.
    fn absorb(&mut self, bytes: &[u8]) -> Result<()>;

    fn to_bytes(&self) -> Vec<u8>;

    fn heap_bytes(&self) -> usize;
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Recipe {
    Bitmap { intersects: bool },
    CountMin(count_min::Shape),
    Histogram { bins: usize },
    Hll(hll::Shape),
    Kll(kll::Shape),
    Theta(theta::SetOperation),
    Tuple(tuple::Shape),
    Vector,
}

impl Recipe {
    fn start(self) -> Result<Box<dyn Summary>> {
        match self {
            Self::Bitmap { intersects } => Ok(bitmap::start(intersects)),
            Self::CountMin(shape) => Ok(shape.start()),
            Self::Histogram { bins } => Ok(histogram::start(bins)),
            Self::Hll(shape) => Ok(shape.start()),
            Self::Kll(shape) => shape.start(),
            Self::Theta(operation) => operation.start(),
            Self::Tuple(shape) => shape.start(),
            Self::Vector => Ok(vector::start()),
        }
    }

    /// The summary of the group's `values`.
    fn summarise(self, call: &Call, values: Vec<Typed>) -> Result<Typed> {
        self.aggregate(call, values, false)
    }

    /// The group's summaries, which are the first argument, in one.
    fn merge_group(self, call: &mut Call) -> Result<Typed> {
        call.cast_arg(0, &DataType::Binary)?;
        let summaries = call.take(0);
        self.aggregate(call, vec![summaries], true)
    }

    fn aggregate(self, call: &Call, values: Vec<Typed>, takes_summaries: bool) -> Result<Typed> {
        let summarising = Summarising { recipe: self, takes_summaries };
        Ok(Typed { nullable: false, ..call.run_aggregator(&SUMMARISE, &summarising, values, DataType::Binary)? })
    }

    /// The first two arguments, which are summaries, in one.
    fn merge_pair(self, mut call: Call) -> Result<Typed> {
        call.args.truncate(2);
        call.cast_args(&[DataType::Binary])?;
        call.run_with(&COMBINE, &self, DataType::Binary)
    }
}

static COMBINE: Kernel = Kernel::prepared("combine_summaries", |setup| {
    let recipe: Recipe = setup.parameters()?;
    body(move |args| {
        args.try_map2(|first: &[u8], second: &[u8]| {
            let mut summary = recipe.start()?;
            summary.absorb(first)?;
            summary.absorb(second)?;
            Ok(Some(summary.to_bytes()))
        })
    })
})
.strict();

pub(super) static SUMMARISE: Aggregator =
    Aggregator { name: "summarise", create: |setup| Ok(sketched(setup.parameters::<Summarising>()?)) };

#[derive(Serialize, Deserialize)]
struct Summarising {
    recipe: Recipe,
    takes_summaries: bool,
}

/// `None` until the first row, since a group without rows must not narrow an intersection.
#[derive(Default)]
struct Started(Option<Box<dyn Summary>>);

impl Started {
    fn get(&mut self, recipe: Recipe) -> Result<&mut Box<dyn Summary>> {
        let summary = self.0.take().map_or_else(|| recipe.start(), Ok)?;
        Ok(self.0.insert(summary))
    }
}

impl Sketch for Summarising {
    type Input = Vec<ArrayRef>;
    type Summary = Started;

    fn input(values: &[ArrayRef]) -> Self::Input {
        values.to_vec()
    }

    fn add(&self, summary: &mut Started, values: &Self::Input, row: usize) -> Result<()> {
        let summary = summary.get(self.recipe)?;
        if self.takes_summaries {
            summary.absorb(values[0].as_binary::<i32>().value(row))
        } else {
            summary.add(values, row)
        }
    }

    fn write(&self, summary: &Started, out: &mut Vec<u8>) {
        out.extend(summary.0.iter().flat_map(|summary| summary.to_bytes()));
    }

    fn merge(&self, summary: &mut Started, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() { Ok(()) } else { summary.get(self.recipe)?.absorb(bytes) }
    }

    fn results(&self, summaries: &[Started]) -> Result<ArrayRef> {
        let empty = self.recipe.start()?;
        Ok(Arc::new(BinaryArray::from_iter_values(
            summaries.iter().map(|summary| summary.0.as_ref().unwrap_or(&empty).to_bytes()),
        )))
    }

    fn heap_bytes(summary: &Started) -> usize {
        summary.0.as_ref().map_or(0, |summary| summary.heap_bytes())
    }
}

/// Casts the first argument to a type that [`with_key`] reads, if it is one of `accepted`.
fn take_key(call: &mut Call, accepted: &[DataType]) -> Result<Typed> {
    let data_type = call.type_of(0).clone();
    if !accepted.contains(&data_type) {
        return Err(call.wrong_type(0, &accepted.iter().map(crate::types::sql_name).collect::<Vec<_>>().join(" or ")));
    }
    let key = call.take(0);
    match data_type {
        whole if whole.is_integral() => call.semantics.cast(key, &DataType::Long),
        float if float.is_floating() => {
            crate::normalize_key(call.semantics.cast(key, &DataType::Double)?, call.semantics)
        }
        _ => Ok(key),
    }
}

/// Passes on the bytes that DataSketches hashes for a key. It skips an empty one.
fn with_key(keys: &ArrayRef, row: usize, add: impl FnOnce(&[u8])) {
    let add = |bytes: &[u8]| {
        if !bytes.is_empty() {
            add(bytes)
        }
    };
    match keys.data_type() {
        ArrowType::Int64 => add(&keys.as_primitive::<Int64Type>().value(row).to_le_bytes()),
        ArrowType::Float64 => add(&keys.as_primitive::<Float64Type>().value(row).to_le_bytes()),
        ArrowType::Utf8View => add(keys.as_string_view().value(row).as_bytes()),
        ArrowType::Binary => add(keys.as_binary::<i32>().value(row)),
        _ => {
            let elements = keys.as_list::<i32>().value(row);
            let bytes: Vec<u8> = match elements.as_primitive_opt::<Int32Type>() {
                Some(ints) => ints.iter().flat_map(|int| int.unwrap_or(0).to_le_bytes()).collect(),
                None => elements
                    .as_primitive::<Int64Type>()
                    .iter()
                    .flat_map(|long| long.unwrap_or(0).to_le_bytes())
                    .collect(),
            };
            add(&bytes);
        }
    }
}

/// The optional argument at `index`: the logarithm of a sketch's size.
fn size_argument(call: &mut Call, index: usize, most: i64, class: &str) -> Result<u8> {
    call.default_arg(index, Typed::int(12));
    let size = call.constant_arg_within(index, 4..=most);
    size.map(|size| size as u8)
        .map_err(|error| if call.args[index].constant_integer().is_some() { error.with_class(class) } else { error })
}

/// The failure to read a sketch of the family `HLL`, `KLL`, `THETA` or `TUPLE`.
fn unreadable(family: &'static str) -> impl Fn(datasketches::error::Error) -> Error {
    move |cause| {
        let message = format!("These bytes are not a {family} sketch of the type that this function takes: {cause}");
        Error::runtime(&format!("{family}_INVALID_INPUT_SKETCH_BUFFER"), message)
    }
}

/// Java's `Random`.
struct JavaRandom(u64);

impl JavaRandom {
    const MULTIPLIER: u64 = 0x5_deec_e66d;

    fn new(seed: i64) -> Self {
        Self(seed as u64 ^ Self::MULTIPLIER)
    }

    fn next_bits(&mut self, bits: u32) -> u64 {
        self.0 = self.0.wrapping_mul(Self::MULTIPLIER).wrapping_add(11) & ((1 << 48) - 1);
        self.0 >> (48 - bits)
    }

    fn next_double(&mut self) -> f64 {
        ((self.next_bits(26) << 27) + self.next_bits(27)) as f64 / (1_u64 << 53) as f64
    }
}
