//! `vector_sum` and `vector_avg`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use arrow::datatypes::Float32Type;
use headrace_plan::{DataType, Result};

use super::{Recipe, Summary};
use crate::kernel::Kernel;
use crate::math::vectors::{check_dimensions, require_vector};
use crate::{Call, Family, Function, Typed};

pub(super) static FAMILY: Family =
    Family { functions: &[Function::aggregate("vector_sum vector_avg", 1, 1, build)], kernels: &[&FINISH] };

fn build(call: Call) -> Result<Typed> {
    require_vector(&call, 0)?;
    let totals = Recipe::Vector.summarise(&call, call.args.clone())?;
    FINISH.call_with(&(call.name == "vector_avg"), vec![totals], DataType::array(DataType::Float), call.semantics)
}

static FINISH: Kernel = Kernel::new("finish_vector", |args| {
    let (is_mean, summaries): (bool, _) = (args.setup.parameters()?, args.column::<&[u8]>(0)?);
    let vector = |row| {
        let (count, totals) = read(summaries.value(row));
        (count > 0).then(|| totals.map(move |total| Some(if is_mean { total / count as f32 } else { total })))
    };
    Ok(Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>((0..args.rows()).map(vector))))
});

fn read(bytes: &[u8]) -> (u64, impl ExactSizeIterator<Item = f32>) {
    let (count, totals) = bytes.split_first_chunk().unwrap_or((&[0; 8], &[]));
    (u64::from_le_bytes(*count), totals.as_chunks().0.iter().map(|total| f32::from_le_bytes(*total)))
}

#[derive(Default)]
struct Totals {
    count: u64,
    totals: Vec<f32>,
}

pub(super) fn start() -> Box<dyn Summary> {
    Box::new(Totals::default())
}

impl Totals {
    fn add_all(&mut self, count: u64, vector: impl ExactSizeIterator<Item = f32>) -> Result<()> {
        if self.count == 0 {
            self.totals.resize(vector.len(), 0.0);
        }
        check_dimensions(self.totals.len(), vector.len())?;
        self.totals.iter_mut().zip(vector).for_each(|(total, element)| *total += element);
        self.count += count;
        Ok(())
    }
}

impl Summary for Totals {
    fn add(&mut self, values: &[ArrayRef], row: usize) -> Result<()> {
        let vector = values[0].as_list::<i32>().value(row);
        if vector.null_count() > 0 {
            Ok(())
        } else {
            self.add_all(1, vector.as_primitive::<Float32Type>().values().iter().copied())
        }
    }

    fn absorb(&mut self, bytes: &[u8]) -> Result<()> {
        let (count, totals) = read(bytes);
        if count == 0 { Ok(()) } else { self.add_all(count, totals) }
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.count.to_le_bytes().into_iter().chain(self.totals.iter().flat_map(|total| total.to_le_bytes())).collect()
    }

    fn heap_bytes(&self) -> usize {
        size_of_val(self.totals.as_slice())
    }
}
