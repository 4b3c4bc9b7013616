//! Makes values that Spark holds equal also equal bit for bit: every NaN is one NaN, -0.0 is 0.0, and a map's
//! entries are in the order of their keys.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, MapArray, UInt32Array, make_array, make_comparator};
use arrow::compute::{SortOptions, take};
use arrow::datatypes::{DataType as ArrowType, Float32Type, Float64Type};
use arrow::row::{RowConverter, Rows, SortField};
use headrace_plan::{DataType, Result};

use crate::errors::OrError;
use crate::kernel::Kernel;
use crate::types::contains;
use crate::{Family, Semantics, Typed};

pub(crate) static FAMILY: Family = Family { functions: &[], kernels: &[&NORMALIZE] };

static NORMALIZE: Kernel = Kernel::new("normalize", |args| normalize_array(&args.array(0)?)).strict();

/// A key to group, join, partition or sort by. One without floats or maps is returned as it is.
pub fn normalize_key(key: Typed, semantics: &Semantics) -> Result<Typed> {
    if !contains(&key.data_type, &|inner| inner.is_floating() || matches!(inner, DataType::Map(..))) {
        return Ok(key);
    }
    let data_type = key.data_type.clone();
    NORMALIZE.call(vec![key], data_type, semantics)
}

/// After this, Arrow's comparators and row format order values as Spark does.
pub fn normalize_array(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        // Adding zero drops the sign of a zero.
        ArrowType::Float32 => Arc::new(
            array
                .as_primitive::<Float32Type>()
                .unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 }),
        ),
        ArrowType::Float64 => Arc::new(
            array
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 }),
        ),
        nested if has_spellings(nested) => {
            let data = array.to_data();
            let normalize = |child| Ok(normalize_array(&make_array(child))?.to_data());
            let children = data.child_data().iter().cloned().map(normalize).collect::<Result<_>>()?;
            let normalized = make_array(data.into_builder().child_data(children).build().or_error()?);
            if let Some(maps) = normalized.as_map_opt() { sorted_maps(maps)? } else { normalized }
        }
        _ => Arc::clone(array),
    })
}

fn sorted_maps(maps: &MapArray) -> Result<ArrayRef> {
    let compare = make_comparator(maps.keys(), maps.keys(), SortOptions::default()).or_error()?;
    let mut order: Vec<u32> = (0..maps.keys().len() as u32).collect();
    for ends in maps.offsets().windows(2) {
        order[ends[0] as usize..ends[1] as usize].sort_unstable_by(|a, b| compare(*a as usize, *b as usize));
    }
    let entries = take(maps.entries(), &UInt32Array::from(order), None).or_error()?;
    maps.to_data().into_builder().child_data(vec![entries.to_data()]).build().map(make_array).or_error()
}

/// Whether equal values of the type may be stored differently.
fn has_spellings(data_type: &ArrowType) -> bool {
    match data_type {
        ArrowType::Map(..) => true,
        ArrowType::List(child) => has_spellings(child.data_type()),
        ArrowType::Struct(fields) => fields.iter().any(|field| has_spellings(field.data_type())),
        leaf => leaf.is_floating(),
    }
}

/// Rows whose bytes compare as Spark compares the columns' values. A column past the end of
/// `order` ascends, with NULLs first.
pub fn comparable_rows(columns: &[ArrayRef], order: &[SortOptions]) -> Result<Rows> {
    let columns: Vec<ArrayRef> = columns.iter().map(normalize_array).collect::<Result<_>>()?;
    row_converter(columns.iter().map(|column| column.data_type().clone()), order)?.convert_columns(&columns).or_error()
}

fn row_converter(types: impl Iterator<Item = ArrowType>, order: &[SortOptions]) -> Result<RowConverter> {
    let field = |(index, data_type)| {
        SortField::new_with_options(data_type, order.iter().copied().nth(index).unwrap_or_default())
    };
    RowConverter::new(types.enumerate().map(field).collect()).or_error()
}
