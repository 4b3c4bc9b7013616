//! Makes values that Spark holds equal also equal bit for bit: every NaN is one NaN, and -0.0 is 0.0.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType as ArrowType, Float32Type, Float64Type};
use arrow::row::{RowConverter, Rows, SortField};
use headrace_plan::{DataType, Result};

use crate::errors::OrError;
use crate::kernel::Kernel;
use crate::types::contains;
use crate::{Family, Semantics, Typed};

pub(crate) static FAMILY: Family = Family { functions: &[], kernels: &[&NORMALIZE] };

static NORMALIZE: Kernel = Kernel::new("normalize", |args| normalize_array(&args.array(0)?)).strict();

/// A key to group, join, partition or sort by. One without floats is returned as it is.
pub fn normalize_key(key: Typed, semantics: &Semantics) -> Result<Typed> {
    if !contains(&key.data_type, &DataType::is_floating) {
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
        nested if has_floats(nested) => {
            let data = array.to_data();
            let normalize = |child| Ok(normalize_array(&make_array(child))?.to_data());
            let children = data.child_data().iter().cloned().map(normalize).collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build().or_error()?)
        }
        _ => Arc::clone(array),
    })
}

fn has_floats(data_type: &ArrowType) -> bool {
    match data_type {
        ArrowType::List(child) | ArrowType::Map(child, _) => has_floats(child.data_type()),
        ArrowType::Struct(fields) => fields.iter().any(|field| has_floats(field.data_type())),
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
