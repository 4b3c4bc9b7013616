//! The transforms by which Iceberg tables are partitioned.

use arrow::array::ArrayRef;
use headrace_plan::{DataType, Error, Result};
use serde::{Deserialize, Serialize};

use crate::kernel::{Kernel, body};
use crate::time::calendar::{Civil, MICROS_PER_HOUR, split_day};
use crate::{Args, Call, Family, Function, Typed};

pub static FAMILY: Family = Family {
    functions: &[Function::scalar("iceberg_transform", 2, 2, transform).differing(
        "Not Spark's: a value's partition under Iceberg's `year`, `month`, `day`, `hour`, `bucket[N]` or `truncate[W]`.",
    )],
    kernels: &[&TRANSFORM],
};

static TRANSFORM: Kernel = Kernel::prepared("iceberg_transform", |setup| {
    let transform: Transform = setup.parameters()?;
    body(move |args| transform.apply(args))
})
.strict();

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Transform {
    Year,
    Month,
    Day,
    Hour,
    Bucket(i32),
    Truncate(i32),
}

fn transform(mut call: Call) -> Result<Typed> {
    use DataType::{Binary, Date, Decimal, Int, Long, String, Time, Timestamp, TimestampNtz};
    let name = call.fold_arg(1)?.constant_string().unwrap_or_default();
    let transform = Transform::named(&name)
        .ok_or_else(|| Error::invalid(format!("`{name}` is not one of Iceberg's transforms.")))?;
    call.args.truncate(1);
    let result = match (transform, call.type_of(0)) {
        (Transform::Truncate(width), String | Binary) => {
            return call.semantics.call("substring", vec![call.args.remove(0), Typed::int(1), Typed::int(width)]);
        }
        (Transform::Truncate(_), same @ (Int | Long | Decimal(..))) => same.clone(),
        (Transform::Day, Date | Timestamp | TimestampNtz) => Date,
        (Transform::Year | Transform::Month, Date | Timestamp | TimestampNtz)
        | (Transform::Hour, Timestamp | TimestampNtz)
        | (Transform::Bucket(_), Int | Long | Decimal(..) | Date | Time | Timestamp | TimestampNtz | String | Binary) => {
            Int
        }
        _ => return Err(call.wrong_type(0, &format!("of a type that `{name}` applies to"))),
    };
    call.run_with(&TRANSFORM, &transform, result)
}

impl Transform {
    fn named(name: &str) -> Option<Self> {
        let (kind, size) = name.strip_suffix(']').and_then(|rest| rest.split_once('[')).unwrap_or((name, ""));
        let number = || size.parse().ok().filter(|size| *size > 0);
        match (kind, size) {
            ("year", "") => Some(Self::Year),
            ("month", "") => Some(Self::Month),
            ("day", "") => Some(Self::Day),
            ("hour", "") => Some(Self::Hour),
            ("bucket", _) => number().map(Self::Bucket),
            ("truncate", _) => number().map(Self::Truncate),
            _ => None,
        }
    }

    fn apply(self, args: &Args) -> Result<ArrayRef> {
        match (self, args.type_of(0)) {
            (Self::Bucket(count), _) => buckets(args, count),
            (Self::Truncate(width), DataType::Int) => args.map1(|n: i32| n.wrapping_sub(n.rem_euclid(width))),
            (Self::Truncate(width), DataType::Long) => args.map1(|n: i64| n.wrapping_sub(n.rem_euclid(width.into()))),
            (Self::Truncate(width), _) => args.map1(|n: i128| n.wrapping_sub(n.rem_euclid(width.into()))),
            (Self::Hour, _) => args.map1(|micros: i64| micros.div_euclid(MICROS_PER_HOUR) as i32),
            (_, DataType::Date) => args.try_map1(|day: i32| Ok(Some(self.since_1970(day)))),
            _ => args.try_map1(|micros: i64| Ok(Some(self.since_1970(split_day(micros).0)))),
        }
    }

    fn since_1970(self, day: i32) -> i32 {
        match self {
            Self::Year => Civil::from_days(day).year - 1970,
            Self::Month => {
                let Civil { year, month, .. } = Civil::from_days(day);
                (year - 1970) * 12 + month as i32 - 1
            }
            _ => day,
        }
    }
}

fn buckets(args: &Args, count: i32) -> Result<ArrayRef> {
    let bucket = |bytes: &[u8]| (standard_murmur3(bytes) as i32 & i32::MAX) % count;
    match args.type_of(0) {
        DataType::Int | DataType::Date => args.map1(|n: i32| bucket(&i64::from(n).to_le_bytes())),
        DataType::Decimal(..) => args.map1(|n: i128| {
            let sign_bits = if n < 0 { n.leading_ones() } else { n.leading_zeros() };
            bucket(&n.to_be_bytes()[(sign_bits as usize - 1) / 8..])
        }),
        DataType::String => args.try_map1(|text: &str| Ok(Some(bucket(text.as_bytes())))),
        DataType::Binary => args.try_map1(|bytes: &[u8]| Ok(Some(bucket(bytes)))),
        _ => args.map1(|n: i64| bucket(&n.to_le_bytes())),
    }
}

/// With the seed 0. Spark's own treats the bytes after the last word differently.
fn standard_murmur3(bytes: &[u8]) -> u32 {
    let scrambled = |word: u32| word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
    let (words, tail) = bytes.as_chunks::<4>();
    let mut hash = words.iter().fold(0_u32, |hash, word| {
        (hash ^ scrambled(u32::from_le_bytes(*word))).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    });
    hash ^= scrambled(tail.iter().rfold(0, |word, byte| word << 8 | u32::from(*byte))) ^ bytes.len() as u32;
    for (shift, factor) in [(16, 0x85eb_ca6b), (13, 0xc2b2_ae35), (16, 1)] {
        hash = (hash ^ hash >> shift).wrapping_mul(factor);
    }
    hash
}
