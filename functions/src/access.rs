//! Reaching into structs, arrays and maps.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, StructArray};
use arrow::compute::nullif;
use datafusion::logical_expr::Expr;
use headrace_plan::{DataType, Error, Result, StructField};

use crate::errors::OrError;
use crate::kernel::{Kernel, KernelUdf, body};
use crate::types::{item_field, sql_name};
use crate::{Family, Semantics, Typed};

pub(crate) static FAMILY: Family = Family { functions: &[], kernels: &[&FIELD] };

/// `base[index]`. Each dialect's table has the operator `[]` for arrays and maps.
pub fn subscript(base: Typed, index: Typed, semantics: &Semantics) -> Result<Typed> {
    let has_fields = match &base.data_type {
        DataType::Array(element) => matches!(**element, DataType::Struct(_)),
        other => matches!(other, DataType::Struct(_)),
    };
    match index.constant_string() {
        Some(name) if has_fields => field(base, &name, semantics),
        _ => semantics.call("[]", vec![base, index]),
    }
}

/// `base.name`: a struct's field, that field of each struct in an array, or a map's value.
pub fn field(base: Typed, name: &str, semantics: &Semantics) -> Result<Typed> {
    let fields = match &base.data_type {
        DataType::Map(..) => return semantics.call("[]", vec![base, Typed::string(name)]),
        DataType::Null => return Ok(base),
        other => fields_of(other)?,
    };
    let mut matches = (0..fields.len()).filter(|index| semantics.same_name(&fields[*index].name, name));
    match (matches.next(), matches.next()) {
        (Some(index), None) => field_at(base, index, semantics),
        (Some(_), Some(_)) => Err(Error::analysis(
            "AMBIGUOUS_REFERENCE_TO_FIELDS",
            format!("The struct has several fields named `{name}`."),
        )),
        (None, _) => {
            let message = format!("There is no field `{name}` in {}.", sql_name(&base.data_type));
            Err(Error::analysis("FIELD_NOT_FOUND", message).suggesting(name, fields.iter().map(|field| &field.name)))
        }
    }
}

/// A field by position, of a struct or of each struct in an array.
pub fn field_at(base: Typed, index: usize, semantics: &Semantics) -> Result<Typed> {
    let field_type = fields_of(&base.data_type)?[index].data_type.clone();
    let result = if matches!(base.data_type, DataType::Array(_)) { DataType::array(field_type) } else { field_type };
    FIELD.call_with(&index, vec![base], result, semantics)
}

/// What [`field_at`] was given, if it made `expr`.
pub fn as_field(expr: &Expr) -> Option<(&Expr, usize)> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let kernel = KernelUdf::of(&call.func).filter(|kernel| kernel.is(&FIELD))?;
    Some((call.args.first()?, kernel.setup().parameters().ok()?))
}

fn fields_of(base: &DataType) -> Result<&[StructField]> {
    match base {
        DataType::Struct(fields) => Ok(fields),
        DataType::Array(element) if let DataType::Struct(fields) = &**element => Ok(fields),
        other => Err(Error::analysis(
            "INVALID_EXTRACT_BASE_FIELD_TYPE",
            format!("Only a struct, an array of structs or a map has fields, and this is {}.", sql_name(other)),
        )),
    }
}

static FIELD: Kernel = Kernel::prepared("field", |setup| {
    let index: usize = setup.parameters()?;
    body(move |args| {
        let base = args.array(0)?;
        let Some(list) = base.as_list_opt::<i32>() else { return struct_column(base.as_struct(), index) };
        let values = struct_column(list.values().as_struct(), index)?;
        let item = item_field(values.data_type().clone());
        Ok(Arc::new(ListArray::try_new(item, list.offsets().clone(), values, list.nulls().cloned()).or_error()?))
    })
});

/// A struct's column, NULL wherever the struct is.
pub fn struct_column(structs: &StructArray, index: usize) -> Result<ArrayRef> {
    match structs.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => nullif(structs.column(index), &BooleanArray::new(!nulls.inner(), None)).or_error(),
        None => Ok(Arc::clone(structs.column(index))),
    }
}
