//! Converting what a file holds to the table's types.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StringViewArray, StructArray, make_array, new_null_array,
};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType as ArrowType, FieldRef, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType};
use headrace_functions::errors::OrError;
use headrace_functions::types::{entries_field, entry_fields, from_arrow, item_field, struct_fields, to_arrow};
use headrace_plan::{DataType, Error, Result, StructField};

use crate::names::StoredName;

/// A format's own treatment of an array that is not nested, given the type that the table wants.
pub(crate) type LeafRule = dyn Fn(ArrayRef, &DataType) -> Result<ArrayRef> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Conformer {
    pub case_sensitive: bool,
    pub leaf_rule: Arc<LeafRule>,
}

impl Conformer {
    /// Struct fields are matched by name, and missing ones are NULL. Values may only widen.
    pub fn conform(&self, array: &ArrayRef, to: &DataType, stored: &StoredName) -> Result<ArrayRef> {
        let unnamed = StoredName::default();
        let child = |position: usize| stored.children.get(position).unwrap_or(&unnamed);
        Ok(match (array.data_type(), to) {
            (ArrowType::Null, _) | (_, DataType::Null) => new_null_array(&to_arrow(to), array.len()),
            (ArrowType::List(_), DataType::Array(element)) => {
                let list = array.as_list::<i32>();
                let values = self.conform(list.values(), element, child(0))?;
                let field = item_field(values.data_type().clone());
                Arc::new(ListArray::try_new(field, list.offsets().clone(), values, list.nulls().cloned()).or_error()?)
            }
            (ArrowType::Map(..), DataType::Map(key, value)) => {
                let map = array.as_map();
                let pair = vec![self.conform(map.keys(), key, child(0))?, self.conform(map.values(), value, child(1))?];
                let entries =
                    StructArray::try_new(entry_fields(to_arrow(key), to_arrow(value)), pair, None).or_error()?;
                let field = entries_field(to_arrow(key), to_arrow(value));
                Arc::new(
                    MapArray::try_new(field, map.offsets().clone(), entries, map.nulls().cloned(), false).or_error()?,
                )
            }
            (ArrowType::Struct(_), DataType::Struct(fields)) => {
                self.conform_struct(array.as_struct(), fields, stored)?
            }
            (from, _) if from.is_nested() || to.is_nested() => return Err(mismatch(from, to)),
            _ => convert((self.leaf_rule)(Arc::clone(array), to)?, to)?,
        })
    }

    fn conform_struct(&self, array: &StructArray, fields: &[StructField], stored: &StoredName) -> Result<ArrayRef> {
        let column = |(position, field): (usize, &StructField)| {
            let name = stored.child(position, &field.name);
            match name.find(array.fields(), self.case_sensitive)? {
                Some(found) => self.conform(array.column(found), &field.data_type, &name),
                None => Ok(new_null_array(&to_arrow(&field.data_type), array.len())),
            }
        };
        let columns = fields.iter().enumerate().map(column).collect::<Result<_>>()?;
        let conformed =
            StructArray::try_new_with_length(struct_fields(fields), columns, array.nulls().cloned(), array.len());
        Ok(Arc::new(conformed.or_error()?))
    }
}

fn convert(array: ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let target = to_arrow(to);
    if *array.data_type() == target {
        return Ok(array);
    }
    let from = from_arrow(array.data_type())?;
    let exactly = CastOptions { safe: false, ..CastOptions::default() };
    match (&from, to) {
        (DataType::Timestamp | DataType::TimestampNtz, DataType::Timestamp | DataType::TimestampNtz) => {
            let micros = match array.data_type() {
                ArrowType::Timestamp(TimeUnit::Nanosecond, _) => {
                    let nanos = array.as_primitive::<TimestampNanosecondType>();
                    Arc::new(nanos.unary::<_, TimestampMicrosecondType>(|nanos| nanos.div_euclid(1000)))
                }
                ArrowType::Timestamp(_, zone) => {
                    cast_with_options(&array, &ArrowType::Timestamp(TimeUnit::Microsecond, zone.clone()), &exactly)
                        .or_error()?
                }
                _ => array,
            };
            relabel(&micros, target)
        }
        (DataType::Int, DataType::YearMonthInterval(..) | DataType::Date)
        | (DataType::Long, DataType::DayTimeInterval(..) | DataType::TimestampNtz | DataType::Time)
            if array.data_type().is_signed_integer() =>
        {
            relabel(&array, target)
        }
        (DataType::Binary, DataType::String) => {
            let bytes = cast(&array, &ArrowType::Binary).or_error()?;
            let text = bytes.as_binary::<i32>().iter().map(|value| value.map(String::from_utf8_lossy));
            Ok(Arc::new(text.collect::<StringViewArray>()))
        }
        _ if widens(&from, to) => cast_with_options(&array, &target, &exactly).or_error(),
        _ => Err(mismatch(array.data_type(), to)),
    }
}

fn relabel(array: &ArrayRef, data_type: ArrowType) -> Result<ArrayRef> {
    Ok(make_array(array.to_data().into_builder().data_type(data_type).build().or_error()?))
}

/// The conversions that Spark's readers make. Parquet holds all small integers alike, so those may also narrow.
fn widens(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Byte | Short | Int, Byte | Short | Int | Long | Double | Decimal(..)) => true,
        (Long, Decimal(..) | HugeInt) | (Float, Double) | (Date, TimestampNtz) | (String, Binary) => true,
        (Decimal(precision, scale), Decimal(new_precision, new_scale)) => {
            new_scale >= scale && new_precision.saturating_sub(*new_scale) >= precision.saturating_sub(*scale)
        }
        _ => from == to,
    }
}

fn mismatch(from: &ArrowType, to: &DataType) -> Error {
    let from = from_arrow(from).map_or_else(|_| from.to_string(), |from| from.to_string());
    Error::runtime(
        "FAILED_READ_FILE.PARQUET_COLUMN_DATA_TYPE_MISMATCH",
        format!("The file holds {from} where the table has {to}. Give a schema with a type that fits every file."),
    )
}

/// `field` with `replace` applied to each type in it that is not nested, in the order of a file's columns.
pub(crate) fn map_leaves(field: &FieldRef, replace: &mut impl FnMut(&ArrowType) -> ArrowType) -> FieldRef {
    let data_type = match field.data_type() {
        ArrowType::List(item) => ArrowType::List(map_leaves(item, replace)),
        ArrowType::Map(entries, sorted) => ArrowType::Map(map_leaves(entries, replace), *sorted),
        ArrowType::Struct(fields) => ArrowType::Struct(fields.iter().map(|field| map_leaves(field, replace)).collect()),
        leaf => replace(leaf),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
