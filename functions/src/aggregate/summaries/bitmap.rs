//! Bitmaps of 32,768 bits, for exact distinct counts of integers.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Int64Type;
use headrace_plan::DataType::{Binary, Long};
use headrace_plan::{Error, Result};

use super::{Recipe, Summary};
use crate::kernel::Kernel;
use crate::{Family, Function};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::aggregate("bitmap_construct_agg", 1, 1, |mut call| {
            call.cast_arg(0, &Long)?;
            Recipe::Bitmap { intersects: false }.summarise(&call, call.args.clone())
        }),
        Function::aggregate("bitmap_or_agg", 1, 1, |mut call| {
            Recipe::Bitmap { intersects: false }.merge_group(&mut call)
        }),
        Function::aggregate("bitmap_and_agg", 1, 1, |mut call| {
            Recipe::Bitmap { intersects: true }.merge_group(&mut call)
        }),
        Function::simple("bitmap_bucket_number", &[Long], &Long, &BUCKET),
        Function::simple("bitmap_bit_position", &[Long], &Long, &POSITION),
        Function::simple("bitmap_count", &[Binary], &Long, &COUNT),
    ],
    kernels: &[&BUCKET, &POSITION, &COUNT],
};

const BITS: i64 = 32_768;

static BUCKET: Kernel =
    Kernel::new("bitmap_bucket_number", |args| args.map1(|x: i64| if x > 0 { 1 + (x - 1) / BITS } else { x / BITS }))
        .strict();

static POSITION: Kernel =
    Kernel::new("bitmap_bit_position", |args| args.map1(|x: i64| if x > 0 { x - 1 } else { x.wrapping_neg() } % BITS))
        .strict();

static COUNT: Kernel = Kernel::new("bitmap_count", |args| {
    args.try_map1(|bytes: &[u8]| Ok(Some(bytes.iter().map(|byte| i64::from(byte.count_ones())).sum::<i64>())))
})
.strict();

struct Bitmap {
    bytes: Vec<u8>,
    intersects: bool,
}

pub(super) fn start(intersects: bool) -> Box<dyn Summary> {
    Box::new(Bitmap { bytes: vec![if intersects { u8::MAX } else { 0 }; BITS as usize / 8], intersects })
}

impl Summary for Bitmap {
    fn add(&mut self, values: &[ArrayRef], row: usize) -> Result<()> {
        let position = values[0].as_primitive::<Int64Type>().value(row);
        if !(0..BITS).contains(&position) {
            let message = format!("A bitmap has no position {position}. Use `bitmap_bit_position` to find a value's.");
            return Err(Error::runtime("INVALID_BITMAP_POSITION", message));
        }
        self.bytes[position as usize / 8] |= 1 << (position % 8);
        Ok(())
    }

    fn absorb(&mut self, bytes: &[u8]) -> Result<()> {
        for (ours, theirs) in self.bytes.iter_mut().zip(bytes.iter().chain(std::iter::repeat(&0))) {
            *ours = if self.intersects { *ours & theirs } else { *ours | theirs };
        }
        Ok(())
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.bytes.clone()
    }

    fn heap_bytes(&self) -> usize {
        self.bytes.len()
    }
}
