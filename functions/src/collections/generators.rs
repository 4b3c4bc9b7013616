//! Generators. Each gives an array of the rows to make, as structs.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use datafusion::logical_expr::Expr;
use headrace_plan::{DataType, Error, Result, StructField};

use super::arrays::row_structs;
use super::lists::Lists;
use super::maps::entry_struct;
use super::structs::make_struct;
use crate::errors::mismatch;
use crate::kernel::KernelUdf;
use crate::types::sql_name;
use crate::{Args, Call, Family, Function, Kernel, MANY, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::generator("explode", 1, 1, false, |call| explode(call, "col", false)).with_named_arguments(),
        Function::generator("explode_outer", 1, 1, true, |call| explode(call, "col", false)).with_named_arguments(),
        Function::generator("posexplode", 1, 1, false, |call| explode(call, "col", true)).with_named_arguments(),
        Function::generator("posexplode_outer", 1, 1, true, |call| explode(call, "col", true)).with_named_arguments(),
        Function::generator("inline", 1, 1, false, inline).with_named_arguments(),
        Function::generator("inline_outer", 1, 1, true, inline).with_named_arguments(),
        Function::generator("stack", 2, MANY, false, stack),
    ],
    kernels: &[&EXPLODE, &POSEXPLODE],
};

/// Lets the only argument be given as `parameter => value`.
fn accept_name(call: &mut Call, parameter: &str) -> Result<()> {
    if let Some((name, value)) = call.named.pop() {
        if !name.eq_ignore_ascii_case(parameter) {
            let message = format!("`{}` has no parameter `{name}`, only `{parameter}`.", call.name);
            return Err(Error::analysis("UNRECOGNIZED_PARAMETER_NAME", message));
        }
        call.args.push(value);
    }
    Ok(())
}

/// `name` is that of an array's column.
pub(crate) fn explode(mut call: Call, name: &str, with_position: bool) -> Result<Typed> {
    accept_name(&mut call, "collection")?;
    let mut fields = match call.type_of(0).clone() {
        DataType::Array(element) => vec![StructField { name: name.to_owned(), data_type: *element }],
        DataType::Map(key, value) => entry_struct((*key, *value)),
        _ => return Err(call.wrong_type(0, "an array or a map")),
    };
    if with_position {
        fields.insert(0, StructField { name: "pos".to_owned(), data_type: DataType::Int });
    }
    call.run(if with_position { &POSEXPLODE } else { &EXPLODE }, DataType::array(DataType::Struct(fields)))
}

/// The array that `expr` explodes, if it does. Each element becomes the only field of a row.
pub fn as_exploded_array(expr: &Expr) -> Option<&Expr> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let kernel = KernelUdf::of(&call.func).filter(|kernel| kernel.is(&EXPLODE))?;
    call.args.first().filter(|_| matches!(kernel.setup().arguments.as_slice(), [DataType::Array(_)]))
}

fn rows(args: &Args, positions: fn(&Lists) -> Option<ArrayRef>) -> Result<ArrayRef> {
    let lists = Lists::of(&args.array(0)?);
    let columns = match args.type_of(0) {
        DataType::Map(..) => lists.values.as_struct().columns().to_vec(),
        _ => vec![Arc::clone(&lists.values)],
    };
    lists.with_values(row_structs(args, positions(&lists).into_iter().chain(columns).collect(), lists.values.len())?)
}

static EXPLODE: Kernel = Kernel::new("explode", |args| rows(args, |_| None)).strict();

static POSEXPLODE: Kernel =
    Kernel::new("posexplode", |args| rows(args, |lists| Some(Arc::new(lists.indices())))).strict();

fn inline(mut call: Call) -> Result<Typed> {
    accept_name(&mut call, "input")?;
    match call.type_of(0) {
        DataType::Array(element) if matches!(**element, DataType::Struct(_)) => Ok(call.take(0)),
        _ => Err(call.wrong_type(0, "an array of structs")),
    }
}

/// `stack(n, a, b, c)` deals its values into n rows, and pads the last with NULLs.
fn stack(mut call: Call) -> Result<Typed> {
    const MAX_ROWS: i64 = 100_000;
    if *call.type_of(0) != DataType::Int {
        return Err(call.wrong_type(0, "INT"));
    }
    let Some(row_count @ 1..=MAX_ROWS) = call.fold_arg(0)?.constant_integer() else {
        return Err(mismatch("VALUE_OUT_OF_RANGE", format!("`stack` makes from 1 to {MAX_ROWS} rows.")));
    };
    let (values, semantics) = (&call.args[1..], call.semantics);
    let width = values.len().div_ceil(row_count as usize);
    let column_type = |column: usize| {
        let mut types =
            values.iter().skip(column).step_by(width).map(|value| &value.data_type).filter(|t| **t != DataType::Null);
        let first = types.next().unwrap_or(&DataType::Null);
        let Some(other) = types.find(|other| *other != first) else { return Ok(first) };
        let message = format!(
            "Column {column} of `stack` mixes {} and {}. Cast them to one type.",
            sql_name(first),
            sql_name(other)
        );
        Err(mismatch("STACK_COLUMN_DIFF_TYPES", message))
    };
    let types = (0..width).map(column_type).collect::<Result<Vec<_>>>()?;
    let row = |row: usize| {
        let member = |(column, data_type): (usize, &&DataType)| {
            let value = values.get(row * width + column).filter(|value| value.data_type != DataType::Null);
            (format!("col{column}"), value.cloned().unwrap_or_else(|| Typed::null((*data_type).clone())))
        };
        make_struct(types.iter().enumerate().map(member), semantics)
    };
    semantics.call("array", (0..row_count as usize).map(row).collect::<Result<_>>()?)
}
