//! Random values. A seed gives each partition the sequence that Spark gives it.

mod twister;

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use headrace_plan::{DataType, Error, Result};
use parking_lot::Mutex;

pub(crate) use self::twister::Twister;
use crate::coercion::common_type_without_strings;
use crate::hash::murmur3_bytes;
use crate::kernel::{Body, Kernel, KernelUdf, Setup, body};
use crate::{ARRIVAL, Call, Family, Function, Typed};

pub(crate) const SEEDED: &str = "As in Spark, each partition has its own sequence for a seed. The values are Spark's where the \
     input has the same partitions in both.";

pub(crate) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("rand random", 0, 1, |call| seeded(&call, 0, &UNIFORM, vec![], DataType::Double))
            .shown_as("rand")
            .differing(SEEDED),
        Function::scalar("randn", 0, 1, |call| seeded(&call, 0, &NORMAL, vec![], DataType::Double)).differing(SEEDED),
        Function::scalar("uniform", 2, 3, uniform).differing(SEEDED),
        Function::scalar("randstr", 1, 2, random_string).differing(SEEDED),
        Function::scalar("uuid", 0, 1, |call| {
            Ok(Typed {
                nullable: false,
                ..UUID.call_with(&given_seed(&call, 0)?, vec![], DataType::String, call.semantics)?
            })
        })
        .named(|_| "uuid()".to_owned())
        .differing(SEEDED),
    ],
    kernels: &[&UNIFORM, &NORMAL, &STRING, &UUID],
};

/// Spark's `XORShiftRandom`.
pub struct XorShift {
    state: u64,
    spare_gaussian: Option<f64>,
}

impl XorShift {
    pub fn new(seed: i64) -> Self {
        let low = murmur3_bytes(&seed.to_be_bytes(), 0x3c07_4a61);
        let high = murmur3_bytes(&seed.to_be_bytes(), low);
        Self { state: u64::from(high as u32) << 32 | u64::from(low as u32), spare_gaussian: None }
    }

    #[inline]
    fn next_bits(&mut self, bits: u32) -> u64 {
        self.state ^= self.state << 21;
        self.state ^= self.state >> 35;
        self.state ^= self.state << 4;
        self.state & ((1 << bits) - 1)
    }

    fn next_int(&mut self) -> i32 {
        self.next_bits(32) as i32
    }

    pub fn next_long(&mut self) -> i64 {
        (i64::from(self.next_int()) << 32).wrapping_add(self.next_int().into())
    }

    /// From 0 up to `bound`.
    pub fn below(&mut self, bound: u32) -> u32 {
        self.next_int().unsigned_abs() % bound
    }

    /// From 0 up to 1.
    #[inline]
    pub fn next_double(&mut self) -> f64 {
        ((self.next_bits(26) << 27) + self.next_bits(27)) as f64 / (1_u64 << 53) as f64
    }

    /// By Marsaglia's polar method, which makes two at a time.
    fn next_gaussian(&mut self) -> f64 {
        while self.spare_gaussian.is_none() {
            let (x, y) = (2.0 * self.next_double() - 1.0, 2.0 * self.next_double() - 1.0);
            let square = x * x + y * y;
            if square > 0.0 && square < 1.0 {
                let factor = (-2.0 * libm::log(square) / square).sqrt();
                self.spare_gaussian = Some(y * factor);
                return x * factor;
            }
        }
        self.spare_gaussian.take().unwrap_or_default()
    }
}

/// The call's argument at `index`, if it has one.
pub(crate) fn given_seed(call: &Call, index: usize) -> Result<Option<i64>> {
    match call.args.get(index) {
        Some(seed) if !seed.is_foldable() => Err(Error::analysis(
            "SEED_EXPRESSION_IS_UNFOLDABLE",
            format!("The seed of `{}` must be a constant.", call.name),
        )),
        Some(seed) if !matches!(seed.data_type, DataType::Int | DataType::Long | DataType::Null) => {
            Err(call.wrong_type(index, "an INT or a BIGINT"))
        }
        seed => Ok(seed.map(|seed| seed.constant_integer().unwrap_or(0))),
    }
}

/// Calls `kernel` with the seed that is the call's argument at `index`, or with a new one.
pub(crate) fn seeded(
    call: &Call,
    index: usize,
    kernel: &'static Kernel,
    args: Vec<Typed>,
    result: DataType,
) -> Result<Typed> {
    let seed = given_seed(call, index)?.unwrap_or_else(|| call.semantics.next_seed());
    let nullable = args.iter().any(|arg| arg.nullable);
    Ok(Typed { nullable, ..kernel.call_with(&seed, args, result, call.semantics)? })
}

thread_local! {
    /// Among those of the task.
    static PARTITION: Cell<u32> = const { Cell::new(0) };
}

/// Makes the random functions that `evaluate` calls draw from the sequence of `partition`.
pub fn in_partition<T>(partition: u32, evaluate: impl FnOnce() -> T) -> T {
    struct Restore(u32);
    impl Drop for Restore {
        fn drop(&mut self) {
            PARTITION.set(self.0);
        }
    }
    let _outer = Restore(PARTITION.replace(partition));
    evaluate()
}

/// Whether `expr` has a random function in it.
pub fn draws(expr: &PhysicalExprRef) -> bool {
    let is_random = |node: &PhysicalExprRef| {
        let kernel = node.downcast_ref::<ScalarFunctionExpr>().and_then(|call| KernelUdf::of(call.fun()));
        Ok(node.is_volatile_node() && kernel.is_some_and(|kernel| !kernel.is(&ARRIVAL)))
    };
    expr.exists(is_random).unwrap_or(true)
}

/// A generator for each partition, whose number is added to the seed as in Spark.
pub(crate) struct Generators<G> {
    seed: i64,
    make: fn(i64) -> G,
    started: Mutex<HashMap<u32, Arc<Mutex<G>>>>,
}

impl<G> Generators<G> {
    pub fn new(seed: i64, setup: &Setup, make: fn(i64) -> G) -> Self {
        Self { seed: seed.wrapping_add(setup.partition.into()), make, started: Mutex::default() }
    }

    pub fn current(&self) -> Arc<Mutex<G>> {
        let partition = PARTITION.get();
        let start = || Arc::new(Mutex::new((self.make)(self.seed.wrapping_add(partition.into()))));
        Arc::clone(self.started.lock().entry(partition).or_insert_with(start))
    }
}

fn doubles(setup: &Setup, next: impl Fn(&mut XorShift) -> f64 + Send + Sync + 'static) -> Result<Body> {
    let generators = Generators::new(setup.parameters()?, setup, XorShift::new);
    body(move |args| {
        let random = generators.current();
        let mut random = random.lock();
        args.map_all_rows(|_| Ok(Some(next(&mut random))))
    })
}

static UNIFORM: Kernel = Kernel::prepared("rand", |setup| doubles(setup, XorShift::next_double)).volatile();
static NORMAL: Kernel = Kernel::prepared("randn", |setup| doubles(setup, XorShift::next_gaussian)).volatile();

fn uniform(mut call: Call) -> Result<Typed> {
    for index in 0..2 {
        if *call.type_of(index) == DataType::String {
            return Err(call.wrong_type(index, "a number"));
        }
        call.cast_arg_to_number(index)?;
        call.fold_arg(index)?;
    }
    let semantics = call.semantics;
    let result = match (call.type_of(0), call.type_of(1)) {
        (whole, other) | (other, whole) if whole.is_integral() && !other.is_integral() => other.clone(),
        (low, high) => common_type_without_strings([low, high], semantics).ok_or_else(|| call.differing_types())?,
    };
    (0..2).try_for_each(|index| call.force_arg(index, &DataType::Double))?;
    let span = semantics.call("-", vec![call.take(1), call.args[0].clone()])?;
    let offset = semantics.call("*", vec![span, seeded(&call, 2, &UNIFORM, vec![], DataType::Double)?])?;
    semantics.cast(semantics.call("+", vec![call.take(0), offset])?, &result)
}

fn random_string(mut call: Call) -> Result<Typed> {
    call.cast_arg(0, &DataType::Int)?;
    let length = call.constant_arg_within(0, 0..=100_000_000)?;
    seeded(&call, 1, &STRING, vec![Typed::long(length)], DataType::String)
}

static STRING: Kernel = Kernel::prepared("randstr", |setup| {
    const LETTERS: &[u8; 62] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    let generators = Generators::new(setup.parameters()?, setup, XorShift::new);
    body(move |args| {
        let random = generators.current();
        let (mut random, length) = (random.lock(), args.column::<i64>(0)?);
        args.write_strings(|row, out| {
            out.extend((0..length.value(row)).map(|_| char::from(LETTERS[random.below(62) as usize])));
            Ok(true)
        })
    })
})
.volatile();

/// Without a seed it draws all its bits afresh, since two jobs must never make the same id.
static UUID: Kernel = Kernel::prepared("uuid", |setup| {
    let generators =
        setup.parameters::<Option<i64>>()?.map(|seed| Generators::new(seed, setup, |seed| Twister::new(seed, 0)));
    body(move |args| {
        let seeded = generators.as_ref().map(Generators::current);
        let mut seeded = seeded.as_deref().map(Mutex::lock);
        args.write_strings(|_, out| {
            let bits = match &mut seeded {
                Some(random) => (0..4).fold(0, |bits, _| bits << 32 | u128::from(random.next_u32())),
                None => rand::random(),
            };
            let uuid = uuid::Builder::from_random_bytes(u128::to_be_bytes(bits)).into_uuid();
            out.push_str(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()));
            Ok(true)
        })
    })
})
.volatile();
