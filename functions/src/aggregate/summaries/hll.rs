//! HyperLogLog sketches, which count distinct values and can be united.

use arrow::array::ArrayRef;
use datasketches::hash::value::raw_bytes;
use datasketches::hll::{HllSketch, HllType, HllUnion};
use headrace_plan::DataType::*;
use headrace_plan::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{Recipe, Summary, size_argument, take_key, unreadable, with_key};
use crate::kernel::Kernel;
use crate::{Call, Family, Function, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::aggregate("hll_sketch_agg", 1, 2, summarise).showing_defaults(&["12"]),
        Function::aggregate("hll_union_agg", 1, 2, |mut call| union(&mut call, 1)?.merge_group(&mut call))
            .showing_defaults(&["false"]),
        Function::scalar("hll_union", 2, 3, |mut call| union(&mut call, 2)?.merge_pair(call))
            .showing_defaults(&["false"]),
        Function::simple("hll_sketch_estimate", &[Binary], &Long, &ESTIMATE),
    ],
    kernels: &[&ESTIMATE],
};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Shape {
    /// The logarithm of the size; by default, that of the first sketch that is absorbed.
    size: Option<u8>,
    mixes_sizes: bool,
}

fn summarise(mut call: Call) -> Result<Typed> {
    let size = Some(size_argument(&mut call, 1, 21, "HLL_INVALID_LG_K")?);
    let key = take_key(&mut call, &[Int, Long, String, Binary])?;
    Recipe::Hll(Shape { size, mixes_sizes: false }).summarise(&call, vec![key])
}

fn union(call: &mut Call, index: usize) -> Result<Recipe> {
    call.default_arg(index, Typed::boolean(false));
    let mixes_sizes =
        call.args[index].constant_boolean().ok_or_else(|| call.wrong_type(index, "a constant BOOLEAN"))?;
    Ok(Recipe::Hll(Shape { size: None, mixes_sizes }))
}

fn read(bytes: &[u8]) -> Result<HllSketch> {
    HllSketch::deserialize_frame(bytes).map(|(sketch, _)| sketch).map_err(unreadable("HLL"))
}

static ESTIMATE: Kernel = Kernel::new("hll_sketch_estimate", |args| {
    args.try_map1(|bytes: &[u8]| Ok(Some(read(bytes)?.estimate().round() as i64)))
})
.strict();

struct Hll {
    shape: Shape,
    union: Option<HllUnion>,
}

impl Shape {
    pub fn start(self) -> Box<dyn Summary> {
        Box::new(Hll { shape: self, union: self.size.and_then(|size| HllUnion::new(size).ok()) })
    }
}

impl Summary for Hll {
    fn add(&mut self, values: &[ArrayRef], row: usize) -> Result<()> {
        with_key(&values[0], row, |key| {
            self.union.iter_mut().for_each(|union| union.update_value(raw_bytes::from_slice(key)))
        });
        Ok(())
    }

    fn absorb(&mut self, bytes: &[u8]) -> Result<()> {
        let sketch = read(bytes)?;
        let union =
            self.union.take().map_or_else(|| HllUnion::new(sketch.lg_config_k()), Ok).map_err(unreadable("HLL"))?;
        let (ours, theirs) = (union.lg_config_k(), sketch.lg_config_k());
        if ours != theirs && !self.shape.mixes_sizes {
            let message = format!(
                "The sketches have the sizes {ours} and {theirs}. Pass `true` as the last argument to allow that."
            );
            return Err(Error::runtime("HLL_UNION_DIFFERENT_LG_K", message));
        }
        self.union.insert(union).update(&sketch);
        Ok(())
    }

    fn to_bytes(&self) -> Vec<u8> {
        let empty = || HllUnion::new(12).map(|union| union.serialize(HllType::Hll8)).unwrap_or_default();
        self.union.as_ref().map_or_else(empty, |union| union.serialize(HllType::Hll8))
    }

    fn heap_bytes(&self) -> usize {
        self.union.as_ref().map_or(0, HllUnion::estimated_size)
    }
}
