//! Theta sketches, which count distinct values and can also be intersected and subtracted.

use arrow::array::ArrayRef;
use datasketches::hash::value::raw_bytes;
use datasketches::theta::{
    CompactThetaSketch, ThetaANotB, ThetaIntersection, ThetaSketch, ThetaSketchBuilder, ThetaUnion, ThetaUnionBuilder,
};
use headrace_plan::DataType::{self, *};
use headrace_plan::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{Recipe, Summary, size_argument, take_key, unreadable, with_key};
use crate::kernel::Kernel;
use crate::{Call, Family, Function, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::aggregate("theta_sketch_agg", 1, 2, |mut call| {
            let (recipe, key) = (Recipe::Theta(SetOperation::union(&mut call, 1)?), take_any_key(&mut call)?);
            recipe.summarise(&call, vec![key])
        })
        .showing_defaults(&["12"]),
        Function::aggregate("theta_union_agg", 1, 2, |mut call| {
            Recipe::Theta(SetOperation::union(&mut call, 1)?).merge_group(&mut call)
        })
        .showing_defaults(&["12"]),
        Function::scalar("theta_union", 2, 3, |mut call| {
            Recipe::Theta(SetOperation::union(&mut call, 2)?).merge_pair(call)
        })
        .showing_defaults(&["12"]),
        Function::aggregate("theta_intersection_agg", 1, 1, |mut call| {
            Recipe::Theta(SetOperation::Intersection).merge_group(&mut call)
        }),
        Function::scalar("theta_intersection", 2, 2, |call| Recipe::Theta(SetOperation::Intersection).merge_pair(call)),
        Function::simple("theta_difference", &[Binary, Binary], &Binary, &DIFFERENCE),
        Function::simple("theta_sketch_estimate", &[Binary], &Long, &ESTIMATE),
    ],
    kernels: &[&DIFFERENCE, &ESTIMATE],
};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum SetOperation {
    /// With the logarithm of the size.
    Union(u8),
    Intersection,
}

pub(super) fn take_any_key(call: &mut Call) -> Result<Typed> {
    take_key(call, &[Int, Long, Float, Double, String, Binary, DataType::array(Int), DataType::array(Long)])
}

pub(super) fn read(bytes: &[u8]) -> Result<CompactThetaSketch> {
    CompactThetaSketch::deserialize_frame(bytes).map(|(sketch, _)| sketch).map_err(unreadable("THETA"))
}

static ESTIMATE: Kernel = Kernel::new("theta_sketch_estimate", |args| {
    args.try_map1(|bytes: &[u8]| Ok(Some(read(bytes)?.estimate().round() as i64)))
})
.strict();

static DIFFERENCE: Kernel = Kernel::new("theta_difference", |args| {
    args.try_map2(|kept: &[u8], dropped: &[u8]| {
        let difference = ThetaANotB::new().compute(&read(kept)?, &read(dropped)?, true).map_err(unreadable("THETA"))?;
        Ok(Some(difference.serialize_compressed()))
    })
})
.strict();

struct Theta {
    added: ThetaSketch,
    merged: Merged,
}

enum Merged {
    Union(ThetaUnion),
    Intersection(ThetaIntersection),
}

impl SetOperation {
    pub fn union(call: &mut Call, size_index: usize) -> Result<Self> {
        size_argument(call, size_index, 26, "SKETCH_INVALID_LG_NOM_ENTRIES").map(Self::Union)
    }

    pub fn size(self) -> u8 {
        if let Self::Union(size) = self { size } else { 12 }
    }

    pub fn start(self) -> Result<Box<dyn Summary>> {
        let merged = match self {
            Self::Union(size) => {
                Merged::Union(ThetaUnionBuilder::default().lg_k(size).build().map_err(Error::internal)?)
            }
            Self::Intersection => Merged::Intersection(ThetaIntersection::new()),
        };
        let added = ThetaSketchBuilder::default().lg_k(self.size()).build().map_err(Error::internal)?;
        Ok(Box::new(Theta { added, merged }))
    }
}

impl Summary for Theta {
    fn add(&mut self, values: &[ArrayRef], row: usize) -> Result<()> {
        with_key(&values[0], row, |key| self.added.update(raw_bytes::from_slice(key)));
        Ok(())
    }

    fn absorb(&mut self, bytes: &[u8]) -> Result<()> {
        let sketch = read(bytes)?;
        match &mut self.merged {
            Merged::Union(union) => union.update(&sketch),
            Merged::Intersection(intersection) => intersection.update(&sketch),
        }
        .map_err(unreadable("THETA"))
    }

    fn to_bytes(&self) -> Vec<u8> {
        // A summary takes either rows or other summaries, never both.
        match &self.merged {
            Merged::Union(union) if self.added.is_empty() => union.serialize_compressed(),
            Merged::Intersection(intersection) if let Some(common) = intersection.to_sketch(true) => {
                common.serialize_compressed()
            }
            _ => {
                // Trimmed as a union would be, so that partitioning does not change the estimate.
                let mut trimmed = self.added.clone();
                trimmed.trim();
                trimmed.compact(true).serialize_compressed()
            }
        }
    }

    fn heap_bytes(&self) -> usize {
        self.added.estimated_size()
            + match &self.merged {
                Merged::Union(union) => union.estimated_size(),
                Merged::Intersection(intersection) => intersection.estimated_size(),
            }
    }
}
