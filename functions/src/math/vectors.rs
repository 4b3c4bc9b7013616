//! Distances and norms of vectors, which are arrays of `FLOAT`. A vector that holds a NULL gives NULL.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use arrow::datatypes::Float32Type;
use headrace_plan::{DataType, Error, Result};

use crate::kernel::{Args, Kernel};
use crate::{Call, Family, Function, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("vector_inner_product", 2, 2, |call| compare(call, &INNER_PRODUCT)),
        Function::scalar("vector_l2_distance", 2, 2, |call| compare(call, &DISTANCE)),
        Function::scalar("vector_cosine_similarity", 2, 2, |call| compare(call, &COSINE)),
        Function::scalar("vector_norm", 1, 2, |call| measure(call, &NORM, DataType::Float)).showing_defaults(&["2.0"]),
        Function::scalar("vector_normalize", 1, 2, |call| measure(call, &NORMALIZE, DataType::array(DataType::Float)))
            .showing_defaults(&["2.0"]),
    ],
    kernels: &[&INNER_PRODUCT, &DISTANCE, &COSINE, &NORM, &NORMALIZE],
};

pub(crate) fn require_vector(call: &Call, index: usize) -> Result<()> {
    if *call.type_of(index) == DataType::array(DataType::Float) {
        Ok(())
    } else {
        Err(call.wrong_type(index, "ARRAY<FLOAT>"))
    }
}

pub(crate) fn check_dimensions(left: usize, right: usize) -> Result<()> {
    if left == right {
        return Ok(());
    }
    Err(Error::runtime(
        "VECTOR_DIMENSION_MISMATCH",
        format!("The vectors must be equally long, but have {left} and {right} elements."),
    ))
}

fn compare(call: Call, kernel: &'static Kernel) -> Result<Typed> {
    (0..2).try_for_each(|index| require_vector(&call, index))?;
    call.run(kernel, DataType::Float)
}

fn measure(mut call: Call, kernel: &'static Kernel, result: DataType) -> Result<Typed> {
    require_vector(&call, 0)?;
    call.default_arg(1, Typed::scalar(2_f32.into(), DataType::Float));
    if *call.type_of(1) != DataType::Float {
        return Err(call.wrong_type(1, "a FLOAT"));
    }
    call.run(kernel, result)
}

fn vector<'a>(args: &'a Args, index: usize, row: usize) -> Option<&'a [f32]> {
    let (list, row) = (args.raw(index).as_list::<i32>(), if args.is_constant(index) { 0 } else { row });
    let (elements, range) =
        (list.values().as_primitive::<Float32Type>(), list.offsets()[row] as usize..list.offsets()[row + 1] as usize);
    let is_whole =
        list.is_valid(row) && (elements.null_count() == 0 || range.clone().all(|element| elements.is_valid(element)));
    is_whole.then(|| &elements.values()[range])
}

fn for_pairs(args: &Args, measure: fn(&[f32], &[f32]) -> Option<f64>) -> Result<ArrayRef> {
    args.map_rows(|row| {
        let Some((left, right)) = vector(args, 0, row).zip(vector(args, 1, row)) else { return Ok(None) };
        check_dimensions(left.len(), right.len()).map(|()| measure(left, right).map(|exact| exact as f32))
    })
}

/// Sums in doubles, as Spark does.
fn total(left: &[f32], right: &[f32], term: impl Fn(f64, f64) -> f64) -> f64 {
    left.iter().zip(right).fold(0.0, |sum, (a, b)| sum + term((*a).into(), (*b).into()))
}

fn dot(left: &[f32], right: &[f32]) -> f64 {
    total(left, right, |a, b| a * b)
}

static INNER_PRODUCT: Kernel =
    Kernel::new("vector_inner_product", |args| for_pairs(args, |left, right| Some(dot(left, right))));

static DISTANCE: Kernel = Kernel::new("vector_l2_distance", |args| {
    for_pairs(args, |left, right| Some(total(left, right, |a, b| (a - b) * (a - b)).sqrt()))
});

static COSINE: Kernel = Kernel::new("vector_cosine_similarity", |args| {
    for_pairs(args, |left, right| {
        let lengths = (dot(left, left) * dot(right, right)).sqrt();
        (lengths != 0.0).then(|| dot(left, right) / lengths)
    })
});

fn norm(vector: &[f32], degree: f32) -> Result<f64> {
    match degree {
        1.0 => Ok(total(vector, vector, |a, _| a.abs())),
        2.0 => Ok(dot(vector, vector).sqrt()),
        f32::INFINITY => Ok(vector.iter().fold(0.0, |most, element| f64::from(element.abs()).max(most))),
        _ => Err(Error::runtime(
            "INVALID_VECTOR_NORM_DEGREE",
            format!("The degree of a norm must be 1, 2 or infinity, not {degree}."),
        )),
    }
}

static NORM: Kernel = Kernel::new("vector_norm", |args| {
    let degrees = args.column::<f32>(1)?;
    args.map_rows(|row| vector(args, 0, row).map(|vector| Ok(norm(vector, degrees.value(row))? as f32)).transpose())
});

static NORMALIZE: Kernel = Kernel::new("vector_normalize", |args| {
    let degrees = args.column::<f32>(1)?;
    let scaled = |row| {
        let Some((vector, degree)) = vector(args, 0, row).zip(degrees.get(row)) else { return Ok(None) };
        let length = norm(vector, degree)?;
        Ok((length != 0.0 || vector.is_empty())
            .then(|| vector.iter().map(move |element| Some((f64::from(*element) / length) as f32))))
    };
    Ok(Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(
        (0..args.rows()).map(scaled).collect::<Result<Vec<_>>>()?,
    )))
});
