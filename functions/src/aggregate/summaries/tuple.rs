//! Tuple sketches: Theta sketches that keep an `INT` or a `DOUBLE` with each key.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Float64Type;
use datasketches::codec::{BytesReader, BytesWriter, Value};
use datasketches::error::Error as SketchError;
use datasketches::hash::value::raw_bytes;
use datasketches::tuple::{
    CompactTupleSketch, TupleANotB, TupleIntersection, TupleSketch, TupleSketchBuilder, TupleUnion, TupleUnionBuilder,
};
use headrace_plan::DataType::*;
use headrace_plan::{Error, Result};
use serde::{Deserialize, Serialize};

use super::theta::{self, SetOperation, take_any_key};
use super::{Recipe, Summary, unreadable, with_key};
use crate::errors::mismatch;
use crate::kernel::{Args, Kernel};
use crate::{Call, Family, Function, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::aggregate("tuple_sketch_agg_double tuple_sketch_agg_integer", 2, 4, summarise)
            .showing_defaults(&["12", "sum"]),
        Function::aggregate("tuple_union_agg_double tuple_union_agg_integer", 1, 3, |mut call| {
            Recipe::Tuple(Shape::of(&mut call, 1)?).merge_group(&mut call)
        })
        .showing_defaults(&["12", "sum"]),
        Function::aggregate("tuple_intersection_agg_double tuple_intersection_agg_integer", 1, 2, |mut call| {
            Recipe::Tuple(Shape::of(&mut call, 1)?).merge_group(&mut call)
        })
        .showing_defaults(&["sum"]),
        Function::scalar("tuple_union_double tuple_union_integer tuple_union_theta_double tuple_union_theta_integer", 2, 4, pair)
            .showing_defaults(&["12", "sum"]),
        Function::scalar(
            "tuple_intersection_double tuple_intersection_integer tuple_intersection_theta_double tuple_intersection_theta_integer",
            2,
            3,
            pair,
        )
        .showing_defaults(&["sum"]),
        Function::scalar(
            "tuple_difference_double tuple_difference_integer tuple_difference_theta_double tuple_difference_theta_integer",
            2,
            2,
            |mut call| {
                read_theta_as_tuple(&mut call, Mode::Sum)?;
                ask(call, Question::Difference)
            },
        ),
        Function::scalar("tuple_sketch_estimate_double tuple_sketch_estimate_integer", 1, 1, |call| ask(call, Question::Estimate)),
        Function::scalar("tuple_sketch_theta_double tuple_sketch_theta_integer", 1, 1, |call| ask(call, Question::Theta)),
        Function::scalar("tuple_sketch_summary_double tuple_sketch_summary_integer", 1, 2, |mut call| {
            let mode = Mode::of(&mut call, 1)?;
            call.args.truncate(1);
            ask(call, Question::Total(mode))
        })
        .showing_defaults(&["sum"]),
    ],
    kernels: &[&ASK, &THETA_AS_TUPLE],
};

/// How the numbers of one key combine. The order is that of the stored byte.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Mode {
    Sum,
    Min,
    Max,
    AlwaysOne,
}

const MODES: [(&str, Mode); 4] =
    [("sum", Mode::Sum), ("min", Mode::Min), ("max", Mode::Max), ("alwaysone", Mode::AlwaysOne)];

impl Mode {
    fn of(call: &mut Call, index: usize) -> Result<Self> {
        call.default_arg(index, Typed::string("sum"));
        let name = call.fold_arg(index)?.constant_string().unwrap_or_default();
        let found = MODES.iter().find(|(known, _)| known.eq_ignore_ascii_case(&name)).map(|(_, mode)| *mode);
        found.ok_or_else(|| {
            mismatch("INVALID_ARG_VALUE", format!("The mode must be 'sum', 'min', 'max' or 'alwaysone', not '{name}'."))
        })
    }

    fn combine(self, total: f64, number: f64) -> f64 {
        match self {
            Self::Sum => total + number,
            Self::Min if number < total => number,
            Self::Max if number > total => number,
            Self::Min | Self::Max => total,
            Self::AlwaysOne => 1.0,
        }
    }
}

/// A key's number. A double holds any `INT` exactly.
#[derive(Clone)]
struct Entry<const IS_INT: bool> {
    number: f64,
    mode: Mode,
}

impl<const IS_INT: bool> Entry<IS_INT> {
    fn neutral(mode: Mode) -> Self {
        let number = [0.0, f64::INFINITY, f64::NEG_INFINITY, 1.0][mode as usize];
        Self { number: if IS_INT { f64::from(number as i32) } else { number }, mode }
    }

    fn add(&mut self, number: f64, mode: Mode) {
        let number = mode.combine(self.number, number);
        *self = Self { number: if IS_INT { f64::from(number as i64 as i32) } else { number }, mode };
    }
}

impl<const IS_INT: bool> Value for Entry<IS_INT> {
    fn encode(&self, writer: &mut BytesWriter) {
        if IS_INT {
            writer.write_i32_le(self.number as i32)
        } else {
            writer.write_f64_le(self.number)
        }
        writer.write_u8(self.mode as u8);
    }

    fn decode(reader: &mut BytesReader<'_>) -> Result<Self, SketchError> {
        let number = if IS_INT { reader.read_i32_le()?.into() } else { reader.read_f64_le()? };
        Ok(Self { number, mode: MODES[usize::from(reader.read_u8()?) % MODES.len()].1 })
    }
}

fn read<const IS_INT: bool>(bytes: &[u8]) -> Result<CompactTupleSketch<Entry<IS_INT>>> {
    CompactTupleSketch::deserialize(bytes).map_err(unreadable("TUPLE"))
}

fn holds_ints(call: &Call) -> bool {
    call.name.ends_with("integer")
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Shape {
    operation: SetOperation,
    mode: Mode,
    is_int: bool,
}

impl Shape {
    /// From the function's name, and from its optional arguments, which start at `index`.
    fn of(call: &mut Call, index: usize) -> Result<Self> {
        let intersects = call.name.contains("intersection");
        let operation = if intersects { SetOperation::Intersection } else { SetOperation::union(call, index)? };
        Ok(Self { operation, mode: Mode::of(call, index + usize::from(!intersects))?, is_int: holds_ints(call) })
    }

    pub fn start(self) -> Result<Box<dyn Summary>> {
        if self.is_int { self.start_with::<true>() } else { self.start_with::<false>() }.map_err(Error::internal)
    }

    fn start_with<const IS_INT: bool>(self) -> Result<Box<dyn Summary>, SketchError> {
        let (mode, size) = (self.mode, self.operation.size());
        let combine: Combine<IS_INT> = Box::new(move |ours, theirs| ours.add(theirs.number, mode));
        let merged = match self.operation {
            SetOperation::Union(_) => Merged::Union(TupleUnionBuilder::default().lg_k(size).build_with(combine)?),
            SetOperation::Intersection => Merged::Intersection(TupleIntersection::new(combine)),
        };
        let (start, add): (Start<IS_INT>, Add<IS_INT>) =
            (Box::new(move || Entry::neutral(mode)), |entry, number| entry.add(number, entry.mode));
        Ok(Box::new(Tuples { added: TupleSketchBuilder::default().lg_k(size).build_with(start, add)?, merged }))
    }
}

fn summarise(mut call: Call) -> Result<Typed> {
    let shape = Shape::of(&mut call, 2)?;
    call.cast_arg(1, if shape.is_int { &Int } else { &Double })?;
    call.force_arg(1, &Double)?;
    let values = vec![take_any_key(&mut call)?, call.take(1)];
    Recipe::Tuple(shape).summarise(&call, values)
}

fn pair(mut call: Call) -> Result<Typed> {
    let shape = Shape::of(&mut call, 2)?;
    read_theta_as_tuple(&mut call, shape.mode)?;
    Recipe::Tuple(shape).merge_pair(call)
}

/// In a function with `theta` in its name, gives each key of the second sketch the number that changes nothing.
fn read_theta_as_tuple(call: &mut Call, mode: Mode) -> Result<()> {
    if call.name.contains("theta") {
        call.cast_arg(1, &Binary)?;
        call.args[1] =
            THETA_AS_TUPLE.call_with(&(mode, holds_ints(call)), vec![call.take(1)], Binary, call.semantics)?;
    }
    Ok(())
}

static THETA_AS_TUPLE: Kernel = Kernel::new("theta_as_tuple", |args| {
    const PREAMBLE: [u8; 5] = [3, 3, 9, 1, 0];
    const IS_COMPACT: u8 = 0x0a;
    const IS_EMPTY: u8 = 0x04;
    let (mode, is_int): (Mode, bool) = args.setup.parameters()?;
    args.try_map1(|bytes: &[u8]| {
        let (sketch, mut out) = (theta::read(bytes)?, BytesWriter::new());
        out.write_slice(&PREAMBLE);
        out.write_u8(IS_COMPACT | if sketch.is_empty() { IS_EMPTY } else { 0 });
        out.write_u16_le(sketch.seed_hash());
        if sketch.is_empty() {
            out.as_mut_vec()[0] = 1;
            return Ok(Some(out.into_bytes()));
        }
        out.write_u64_le(sketch.num_retained() as u64);
        out.write_u64_le(sketch.theta64());
        for entry in sketch.iter() {
            out.write_u64_le(entry.hash());
            if is_int {
                Entry::<true>::neutral(mode).encode(&mut out)
            } else {
                Entry::<false>::neutral(mode).encode(&mut out)
            }
        }
        Ok(Some(out.into_bytes()))
    })
})
.strict();

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Question {
    Estimate,
    Theta,
    Total(Mode),
    Difference,
}

fn ask(mut call: Call, question: Question) -> Result<Typed> {
    call.cast_args(&[Binary])?;
    let is_int = holds_ints(&call);
    let result = match question {
        Question::Difference => Binary,
        Question::Total(_) if is_int => Long,
        _ => Double,
    };
    call.run_with(&ASK, &(question, is_int), result)
}

static ASK: Kernel = Kernel::new("ask_tuple_sketch", |args| match args.setup.parameters()? {
    (question, true) => answer::<true>(args, question),
    (question, false) => answer::<false>(args, question),
})
.strict();

fn answer<const IS_INT: bool>(args: &Args, question: Question) -> Result<ArrayRef> {
    let number = |bytes: &[u8]| {
        let sketch = read::<IS_INT>(bytes)?;
        let numbers = sketch.iter().map(|entry| entry.summary().number);
        Ok(match question {
            Question::Total(Mode::AlwaysOne) => sketch.num_retained() as f64,
            Question::Total(mode) => numbers.reduce(|total, number| mode.combine(total, number)).unwrap_or(0.0),
            Question::Theta => sketch.theta(),
            Question::Estimate | Question::Difference => sketch.estimate(),
        })
    };
    match args.setup.result {
        Binary => args.try_map2(|kept: &[u8], dropped: &[u8]| {
            let difference = TupleANotB::new().compute(&read::<IS_INT>(kept)?, &read::<IS_INT>(dropped)?, true);
            Ok(Some(difference.map_err(unreadable("TUPLE"))?.serialize()))
        }),
        Long => args.try_map1(|bytes| number(bytes).map(|total: f64| Some(total as i64))),
        _ => args.try_map1(|bytes| number(bytes).map(Some)),
    }
}

type Start<const IS_INT: bool> = Box<dyn Fn() -> Entry<IS_INT> + Send + Sync>;
type Add<const IS_INT: bool> = fn(&mut Entry<IS_INT>, f64);
type Combine<const IS_INT: bool> = Box<dyn Fn(&mut Entry<IS_INT>, &Entry<IS_INT>) + Send + Sync>;

struct Tuples<const IS_INT: bool> {
    added: TupleSketch<Entry<IS_INT>, Start<IS_INT>, Add<IS_INT>>,
    merged: Merged<IS_INT>,
}

enum Merged<const IS_INT: bool> {
    Union(TupleUnion<Entry<IS_INT>, Combine<IS_INT>>),
    Intersection(TupleIntersection<Entry<IS_INT>, Combine<IS_INT>>),
}

impl<const IS_INT: bool> Summary for Tuples<IS_INT> {
    fn add(&mut self, values: &[ArrayRef], row: usize) -> Result<()> {
        let number = values[1].as_primitive::<Float64Type>().value(row);
        with_key(&values[0], row, |key| self.added.update(raw_bytes::from_slice(key), number));
        Ok(())
    }

    fn absorb(&mut self, bytes: &[u8]) -> Result<()> {
        let outcome = match &mut self.merged {
            Merged::Union(keys) => keys.update(&read(bytes)?),
            Merged::Intersection(keys) => keys.update(&read(bytes)?),
        };
        outcome.map_err(unreadable("TUPLE"))
    }

    fn to_bytes(&self) -> Vec<u8> {
        match &self.merged {
            Merged::Union(keys) if self.added.is_empty() => keys.serialize(true),
            Merged::Intersection(keys) if let Some(common) = keys.to_sketch(true) => common.serialize(),
            _ => self.added.compact(true).serialize(),
        }
    }

    fn heap_bytes(&self) -> usize {
        match &self.merged {
            Merged::Union(keys) => keys.estimated_size() + self.added.estimated_size(),
            Merged::Intersection(keys) => keys.estimated_size(),
        }
    }
}
