//! `hash` and `xxhash64`, which hash each value with the hash so far as the seed.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, DurationMicrosecondType, Float32Type, Float64Type, Int8Type,
    Int16Type, Int32Type, Int64Type, IntervalMonthDayNanoType, IntervalYearMonthType, Time64MicrosecondType,
    TimestampMicrosecondType,
};
use headrace_plan::{DataType, Result};
use twox_hash::XxHash64;

use crate::errors::mismatch;
use crate::kernel::{Native, primitive_array};
use crate::types::contains;
use crate::{Args, Call, Family, Function, Kernel, MANY, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("hash", 1, MANY, |call| hash(call, &MURMUR3, DataType::Int)),
        Function::scalar("xxhash64", 1, MANY, |call| hash(call, &XXHASH64, DataType::Long)),
    ],
    kernels: &[&MURMUR3, &XXHASH64],
};

static MURMUR3: Kernel = Kernel::new("hash", hash_rows::<i32>);
static XXHASH64: Kernel = Kernel::new("xxhash64", hash_rows::<i64>);

fn hash(call: Call, kernel: &'static Kernel, result: DataType) -> Result<Typed> {
    if call.args.iter().any(|arg| contains(&arg.data_type, &|inner| matches!(inner, DataType::Map(..)))) {
        let message = format!("`{}` does not take maps, since equal maps may differ in order.", call.name);
        return Err(mismatch("HASH_MAP_TYPE", message));
    }
    Ok(Typed { nullable: false, ..call.run(kernel, result)? })
}

/// A hash, which is also the seed of the next.
trait Seed: Native + From<i8> {
    fn bytes(self, bytes: &[u8]) -> Self;

    #[inline]
    fn int(self, value: i32) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    #[inline]
    fn long(self, value: i64) -> Self {
        self.bytes(&value.to_le_bytes())
    }
}

impl Seed for i64 {
    #[inline(always)]
    fn bytes(self, bytes: &[u8]) -> Self {
        XxHash64::oneshot(self as u64, bytes) as i64
    }
}

/// Spark's Murmur3 differs from the standard: each byte after the last word is a signed word of its own.
impl Seed for i32 {
    #[inline(always)]
    fn bytes(self, bytes: &[u8]) -> Self {
        let mix = |hash: u32, word: u32| {
            let word = word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
            (hash ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
        };
        let (words, tail) = bytes.as_chunks::<4>();
        let words =
            words.iter().map(|word| u32::from_le_bytes(*word)).chain(tail.iter().map(|byte| *byte as i8 as u32));
        let hash = words.fold(self as u32, mix) ^ bytes.len() as u32;
        let hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
        let hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
        (hash ^ hash >> 16) as i32
    }
}

pub(crate) fn murmur3_bytes(bytes: &[u8], seed: i32) -> i32 {
    seed.bytes(bytes)
}

fn hash_rows<S: Seed>(args: &Args) -> Result<ArrayRef> {
    let mut hashes = vec![S::from(42); args.rows()];
    for (index, array) in args.arrays()?.iter().enumerate() {
        updater(array, args.type_of(index))(0, &mut hashes);
    }
    primitive_array(hashes, None, args.result_type())
}

/// Mixes the rows from a given one on into as many hashes.
type Updater<'a, S> = Box<dyn Fn(usize, &mut [S]) + 'a>;

fn by_row<'a, S: Seed>(array: &dyn Array, update: impl Fn(usize, S) -> S + 'a) -> Updater<'a, S> {
    match array.logical_nulls() {
        None => Box::new(move |first, hashes| (first..).zip(hashes).for_each(|(row, hash)| *hash = update(row, *hash))),
        Some(nulls) => Box::new(move |first, hashes| {
            (first..)
                .zip(hashes)
                .filter(|(row, _)| nulls.is_valid(*row))
                .for_each(|(row, hash)| *hash = update(row, *hash));
        }),
    }
}

fn primitive<'a, T: ArrowPrimitiveType, S: Seed>(
    array: &'a dyn Array,
    update: impl Fn(S, T::Native) -> S + 'a,
) -> Updater<'a, S> {
    let values = array.as_primitive::<T>().values();
    by_row(array, move |row, hash| update(hash, values[row]))
}

fn update_one<S: Seed>(update: &Updater<S>, row: usize, mut hash: S) -> S {
    update(row, std::slice::from_mut(&mut hash));
    hash
}

fn updater<'a, S: Seed>(array: &'a dyn Array, data_type: &DataType) -> Updater<'a, S> {
    match data_type {
        DataType::Null | DataType::Map(..) => Box::new(|_, _| {}),
        DataType::Boolean => {
            let values = array.as_boolean();
            by_row(array, |row, hash: S| hash.int(values.value(row).into()))
        }
        DataType::Byte => primitive::<Int8Type, S>(array, |hash, value| hash.int(value.into())),
        DataType::Short => primitive::<Int16Type, S>(array, |hash, value| hash.int(value.into())),
        DataType::Int => primitive::<Int32Type, S>(array, S::int),
        DataType::Date => primitive::<Date32Type, S>(array, S::int),
        DataType::YearMonthInterval(..) => primitive::<IntervalYearMonthType, S>(array, S::int),
        DataType::Long => primitive::<Int64Type, S>(array, S::long),
        DataType::Timestamp | DataType::TimestampNtz => primitive::<TimestampMicrosecondType, S>(array, S::long),
        DataType::DayTimeInterval(..) => primitive::<DurationMicrosecondType, S>(array, S::long),
        DataType::Time => primitive::<Time64MicrosecondType, S>(array, |hash, micros| hash.long(micros * 1000)),
        DataType::CalendarInterval => primitive::<IntervalMonthDayNanoType, S>(array, |hash, interval| {
            hash.long(interval.nanoseconds / 1000).int(interval.days).int(interval.months)
        }),
        // Adding zero turns -0.0 into 0.0.
        DataType::Float => primitive::<Float32Type, S>(array, |hash, value| {
            hash.int(if value.is_nan() { 0x7fc0_0000 } else { (value + 0.0).to_bits() as i32 })
        }),
        DataType::Double => primitive::<Float64Type, S>(array, |hash, value| {
            hash.long(if value.is_nan() { 0x7ff8 << 48 } else { (value + 0.0).to_bits() as i64 })
        }),
        DataType::Decimal(..=18, _) => {
            primitive::<Decimal128Type, S>(array, |hash, unscaled| hash.long(unscaled as i64))
        }
        // As `BigInteger.toByteArray` gives them.
        DataType::Decimal(..) | DataType::HugeInt => primitive::<Decimal128Type, S>(array, |hash, unscaled| {
            let sign_bits = (unscaled ^ (unscaled >> 127)).leading_zeros() as usize;
            hash.bytes(&unscaled.to_be_bytes()[(sign_bits - 1) / 8..])
        }),
        DataType::String | DataType::Char(_) | DataType::Varchar(_) => {
            let values = array.as_string_view();
            by_row(array, |row, hash: S| hash.bytes(values.value(row).as_bytes()))
        }
        DataType::Binary => {
            let values = array.as_binary::<i32>();
            by_row(array, |row, hash: S| hash.bytes(values.value(row)))
        }
        DataType::Array(element) => {
            let lists = array.as_list::<i32>();
            let (update, offsets) = (updater(lists.values(), element), lists.value_offsets());
            by_row(array, move |row, hash| {
                (offsets[row]..offsets[row + 1]).fold(hash, |hash, item| update_one(&update, item as usize, hash))
            })
        }
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().zip(fields);
            let updaters: Vec<Updater<S>> = columns.map(|(column, field)| updater(column, &field.data_type)).collect();
            by_row(array, move |row, hash| updaters.iter().fold(hash, |hash, update| update_one(update, row, hash)))
        }
    }
}
