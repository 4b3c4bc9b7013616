//! The cast of a value that is written to a table's column.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder, make_array};
use headrace_plan::DataType::{self, *};
use headrace_plan::{Error, Result};

use super::{CastMode, cast, cast_array, may_fail};
use crate::errors::OrError;
use crate::kernel::{Kernel, body};
use crate::time::zone::Zone;
use crate::types::{sql_name, value_type};
use crate::{Call, Semantics, Typed};

/// The cast of an `INSERT` into `column`, whose declared type is `to`: it checks and pads `CHAR` and
/// `VARCHAR`. The fields of a struct go by position.
pub fn store_assignment(value: Typed, to: &DataType, column: &str, semantics: &Semantics) -> Result<Typed> {
    let stored = value_type(to);
    if !can_store(&value.data_type, &stored) {
        let (from, to) = (sql_name(&value.data_type), sql_name(to));
        let message =
            format!("The column `{column}` is {to}, and a {from} value cannot safely be written to it. Add a CAST.");
        return Err(Error::analysis("INCOMPATIBLE_DATA_FOR_TABLE.CANNOT_SAFELY_CAST", message));
    }
    let nullable = value.nullable;
    let value = match may_fail(&value.data_type, &stored) {
        true => STORE.call_with(&column, vec![value], stored.clone(), semantics)?,
        false => cast(value, &stored, CastMode::Ansi, &semantics.spark(true))?,
    };
    let value =
        if stored == *to { value } else { FIT_LENGTH.call_with(&(to, column), vec![value], stored, semantics)? };
    Ok(Typed { nullable, ..value })
}

/// `DataFrame.to` allows the same casts, and checks them even with ANSI off.
pub(super) fn reconciled(mut call: Call) -> Result<Typed> {
    let column = call.fold_arg(2)?.constant_string().unwrap_or_default();
    let to = call.type_of(1).clone();
    let value = call.take(0);
    if !can_store(&value.data_type, &to) {
        let (from, to) = (sql_name(&value.data_type), sql_name(&to));
        let message = format!("`{column}` is {from}, which `to` does not make {to}. Cast it.");
        return Err(Error::analysis("INVALID_COLUMN_OR_FIELD_DATA_TYPE", message));
    }
    cast(value, &to, CastMode::Ansi, &call.semantics.spark(true))
}

fn can_store(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        _ if from == to => true,
        (Null, _) => true,
        (_, String) => !from.is_nested() && *from != CalendarInterval,
        (Date | Timestamp | TimestampNtz, Date | Timestamp | TimestampNtz) => true,
        (YearMonthInterval(..), YearMonthInterval(..)) | (DayTimeInterval(..), DayTimeInterval(..)) => true,
        (Array(from), Array(to)) => can_store(from, to),
        (Map(from_key, from_value), Map(key, value)) => can_store(from_key, key) && can_store(from_value, value),
        (Struct(from), Struct(to)) => {
            from.len() == to.len() && from.iter().zip(to).all(|(from, to)| can_store(&from.data_type, &to.data_type))
        }
        _ => from.is_numeric() && to.is_numeric(),
    }
}

pub(super) static STORE: Kernel = Kernel::prepared("store", |setup| {
    let (column, zone): (std::string::String, _) = (setup.parameters()?, Zone::parse(&setup.time_zone)?);
    body(move |args| {
        cast_array(&args.array(0)?, args.type_of(0), &args.setup.result, CastMode::Ansi, zone)
            .map_err(|error| error.with_class("CAST_OVERFLOW_IN_TABLE_INSERT").at(format!("column `{column}`")))
    })
});

pub(super) static FIT_LENGTH: Kernel = Kernel::prepared("fit_length", |setup| {
    let (declared, column): (DataType, std::string::String) = setup.parameters()?;
    body(move |args| fit_length(&args.array(0)?, &declared).map_err(|error| error.at(format!("column `{column}`"))))
});

fn fit_length(array: &ArrayRef, declared: &DataType) -> Result<ArrayRef> {
    let children = match declared {
        Char(length) | Varchar(length) => return fit_strings(array, *length as usize, matches!(declared, Char(_))),
        Array(element) => vec![fit_length(array.as_list::<i32>().values(), element)?.to_data()],
        Map(key, value) => {
            let map = array.as_map();
            let columns = vec![fit_length(map.keys(), key)?.to_data(), fit_length(map.values(), value)?.to_data()];
            vec![map.entries().to_data().into_builder().child_data(columns).build().or_error()?]
        }
        Struct(fields) => {
            let columns = array.as_struct().columns().iter().zip(fields);
            columns.map(|(column, field)| Ok(fit_length(column, &field.data_type)?.to_data())).collect::<Result<_>>()?
        }
        _ => return Ok(Arc::clone(array)),
    };
    array.to_data().into_builder().child_data(children).build().map(make_array).or_error()
}

/// Only spaces may be cut from the end.
fn fit_strings(array: &ArrayRef, length: usize, pads: bool) -> Result<ArrayRef> {
    let mut builder = StringViewBuilder::with_capacity(array.len());
    for text in array.as_string_view() {
        let Some(text) = text else {
            builder.append_null();
            continue;
        };
        let (kept, excess) = text.split_at(text.char_indices().nth(length).map_or(text.len(), |(end, _)| end));
        if excess.bytes().any(|byte| byte != b' ') {
            let message =
                format!("The text '{text:.200}' is longer than the {length} characters that its column holds.");
            return Err(Error::runtime("EXCEED_LIMIT_LENGTH", message));
        }
        match if pads { length - kept.chars().count() } else { 0 } {
            0 => builder.append_value(kept),
            missing => builder.append_value([kept, &" ".repeat(missing)].concat()),
        }
    }
    Ok(Arc::new(builder.finish()))
}
