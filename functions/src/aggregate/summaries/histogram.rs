//! `histogram_numeric`, by Ben-Haim and Tom-Tov's method: the two nearest bins merge when there are too many.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, ListArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::Float64Type;
use headrace_plan::{DataType, Result, StructField};

use super::{JavaRandom, Recipe, Summary};
use crate::aggregate::percentile::{doubles_as, take_measure};
use crate::kernel::{Args, Kernel};
use crate::types::{item_field, struct_fields};
use crate::{Call, Family, Function, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[Function::aggregate("histogram_numeric", 2, 2, build).differing(
        "With more values than bins, the result depends on how the rows are partitioned, as it does in Spark.",
    )],
    kernels: &[&BINS],
};

fn bin_fields(center: &DataType) -> Vec<StructField> {
    [("x", center.clone()), ("y", DataType::Double)]
        .map(|(name, data_type)| StructField { name: name.to_owned(), data_type })
        .into()
}

fn build(mut call: Call) -> Result<Typed> {
    let bins = call.constant_arg_within(1, 2..=1_000_000)? as usize;
    let (value, center) = take_measure(&mut call)?;
    let summary = Recipe::Histogram { bins }.summarise(&call, vec![value])?;
    BINS.call_with(&center, vec![summary], DataType::array(DataType::Struct(bin_fields(&center))), call.semantics)
}

static BINS: Kernel = Kernel::new("histogram_bins", list_bins);

fn list_bins(args: &Args) -> Result<ArrayRef> {
    let (center, summaries) = (args.setup.parameters()?, args.column::<&[u8]>(0)?);
    let histograms: Vec<Vec<Bin>> = (0..args.rows()).map(|row| read(summaries.value(row)).collect()).collect();
    let column = |part: fn(&Bin) -> f64| {
        Arc::new(Float64Array::from_iter_values(histograms.iter().flatten().map(part))) as ArrayRef
    };
    let columns = vec![doubles_as(&column(|bin| bin.center), &center)?, column(|bin| bin.height)];
    let bins: ArrayRef = Arc::new(StructArray::new(struct_fields(&bin_fields(&center)), columns, None));
    let nulls: NullBuffer = histograms.iter().map(|bins| !bins.is_empty()).collect();
    let offsets = OffsetBuffer::from_lengths(histograms.iter().map(Vec::len));
    Ok(Arc::new(ListArray::new(item_field(bins.data_type().clone()), offsets, bins, Some(nulls))))
}

struct Bin {
    center: f64,
    height: f64,
}

fn read(bytes: &[u8]) -> impl Iterator<Item = Bin> {
    let bin = |[center, height]: &[[u8; 8]; 2]| Bin {
        center: f64::from_le_bytes(*center),
        height: f64::from_le_bytes(*height),
    };
    bytes.as_chunks().0.as_chunks().0.iter().map(bin)
}

struct Histogram {
    bins: Vec<Bin>,
    most_bins: usize,
    tie_breaker: JavaRandom,
}

pub(super) fn start(most_bins: usize) -> Box<dyn Summary> {
    const SPARKS_SEED: i64 = 31_183;
    Box::new(Histogram { bins: Vec::new(), most_bins, tie_breaker: JavaRandom::new(SPARKS_SEED) })
}

impl Histogram {
    fn trim(&mut self) {
        while self.bins.len() > self.most_bins {
            let (mut nearest, mut least_gap, mut ties) = (0, f64::INFINITY, 0.0);
            for (index, pair) in self.bins.windows(2).enumerate() {
                let gap = pair[1].center - pair[0].center;
                if gap < least_gap || index == 0 {
                    (nearest, least_gap, ties) = (index, gap, 1.0);
                } else if gap == least_gap {
                    ties += 1.0;
                    nearest = if self.tie_breaker.next_double() <= 1.0 / ties { index } else { nearest };
                }
            }
            let (next, bin) = (self.bins.remove(nearest + 1), &mut self.bins[nearest]);
            let height = bin.height + next.height;
            *bin = Bin { center: bin.center * (bin.height / height) + next.center / height * next.height, height };
        }
    }
}

impl Summary for Histogram {
    fn add(&mut self, values: &[ArrayRef], row: usize) -> Result<()> {
        let center = values[0].as_primitive::<Float64Type>().value(row);
        let place = self.bins.partition_point(|bin| bin.center < center);
        match self.bins.get_mut(place).filter(|bin| bin.center == center) {
            Some(bin) => bin.height += 1.0,
            None => self.bins.insert(place, Bin { center, height: 1.0 }),
        }
        self.trim();
        Ok(())
    }

    fn absorb(&mut self, bytes: &[u8]) -> Result<()> {
        self.bins.extend(read(bytes));
        self.bins.sort_by(|a, b| a.center.total_cmp(&b.center));
        self.bins.dedup_by(|next, bin| (next.center == bin.center).then(|| bin.height += next.height).is_some());
        self.trim();
        Ok(())
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.bins.iter().flat_map(|bin| [bin.center, bin.height]).flat_map(f64::to_le_bytes).collect()
    }

    fn heap_bytes(&self) -> usize {
        self.bins.capacity() * size_of::<Bin>()
    }
}
