//! Making structs.

use std::sync::Arc;

use arrow::array::StructArray;
use arrow::datatypes::DataType as ArrowType;
use headrace_plan::{DataType, Error, Result, StructField};

use crate::errors::{OrError, mismatch};
use crate::{Call, Family, Function, Kernel, MANY, Semantics, Typed};

pub(super) static FAMILY: Family = Family {
    functions: &[
        Function::scalar("struct", 0, MANY, |call| {
            let name =
                |index: usize| call.labels.get(index).cloned().flatten().unwrap_or_else(|| format!("col{}", index + 1));
            let names: Vec<String> = (0..call.args.len()).map(name).collect();
            make_struct(names.into_iter().zip(call.args), call.semantics)
        }),
        Function::scalar("named_struct", 0, MANY, named_struct),
    ],
    kernels: &[&STRUCT],
};

pub(crate) fn make_struct(members: impl IntoIterator<Item = (String, Typed)>, semantics: &Semantics) -> Result<Typed> {
    let field = |(name, value): (String, Typed)| (StructField { name, data_type: value.data_type.clone() }, value);
    let (fields, values) = members.into_iter().map(field).unzip();
    Ok(Typed { nullable: false, ..STRUCT.call(values, DataType::Struct(fields), semantics)? })
}

fn named_struct(call: Call) -> Result<Typed> {
    if !call.args.len().is_multiple_of(2) {
        return Err(call.wrong_count("an even number of"));
    }
    let member = |pair: &[Typed]| {
        let message = "Each field's name in `named_struct` must be a constant string that is not NULL.";
        let name = pair[0]
            .constant_string()
            .ok_or_else(|| mismatch("CREATE_NAMED_STRUCT_WITHOUT_FOLDABLE_STRING", message))?;
        Ok((name, pair[1].clone()))
    };
    make_struct(call.args.chunks(2).map(member).collect::<Result<Vec<_>>>()?, call.semantics)
}

static STRUCT: Kernel = Kernel::new("struct", |args| {
    let ArrowType::Struct(fields) = args.result_type() else {
        return Err(Error::internal("`struct` makes only structs."));
    };
    Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), args.arrays()?, None, args.rows()).or_error()?))
});
