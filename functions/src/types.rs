//! The one Arrow type that holds each Spark type, at every depth.

use std::sync::Arc;

use arrow::datatypes::{
    DataType as ArrowType, Field as ArrowField, FieldRef, Fields, IntervalUnit, Schema, SchemaRef, TimeUnit,
};
use headrace_plan::quoting::quoted_name;
pub use headrace_plan::types::contains;
use headrace_plan::{DataType, Error, Field, Result, StructField};

use crate::json::variant::is_variant;

pub fn to_arrow(data_type: &DataType) -> ArrowType {
    match data_type {
        DataType::Null => ArrowType::Null,
        DataType::Boolean => ArrowType::Boolean,
        DataType::Byte => ArrowType::Int8,
        DataType::Short => ArrowType::Int16,
        DataType::Int => ArrowType::Int32,
        DataType::Long => ArrowType::Int64,
        DataType::HugeInt => ArrowType::Decimal128(DataType::MAX_PRECISION, 0),
        DataType::Float => ArrowType::Float32,
        DataType::Double => ArrowType::Float64,
        DataType::Decimal(precision, scale) => ArrowType::Decimal128(*precision, *scale as i8),
        DataType::String | DataType::Char(_) | DataType::Varchar(_) => ArrowType::Utf8View,
        DataType::Binary => ArrowType::Binary,
        DataType::Date => ArrowType::Date32,
        DataType::Time => ArrowType::Time64(TimeUnit::Microsecond),
        DataType::Timestamp => ArrowType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        DataType::TimestampNtz => ArrowType::Timestamp(TimeUnit::Microsecond, None),
        DataType::YearMonthInterval(..) => ArrowType::Interval(IntervalUnit::YearMonth),
        DataType::DayTimeInterval(..) => ArrowType::Duration(TimeUnit::Microsecond),
        DataType::CalendarInterval => ArrowType::Interval(IntervalUnit::MonthDayNano),
        DataType::Array(element) => ArrowType::List(item_field(to_arrow(element))),
        DataType::Map(key, value) => ArrowType::Map(entries_field(to_arrow(key), to_arrow(value)), false),
        DataType::Struct(fields) => ArrowType::Struct(struct_fields(fields)),
    }
}

/// The child of a list.
pub fn item_field(element: ArrowType) -> FieldRef {
    Arc::new(ArrowField::new("item", element, true))
}

/// The children of a map's entries.
pub fn entry_fields(key: ArrowType, value: ArrowType) -> Fields {
    Fields::from(vec![ArrowField::new("key", key, false), ArrowField::new("value", value, true)])
}

/// The child of a map.
pub fn entries_field(key: ArrowType, value: ArrowType) -> FieldRef {
    Arc::new(ArrowField::new("entries", ArrowType::Struct(entry_fields(key, value)), false))
}

pub fn struct_fields(fields: &[StructField]) -> Fields {
    fields.iter().map(|field| ArrowField::new(&field.name, to_arrow(&field.data_type), true)).collect()
}

fn to_arrow_field(field: &Field) -> ArrowField {
    ArrowField::new(&field.name, to_arrow(&field.data_type), field.nullable)
}

pub fn to_arrow_schema(fields: &[Field]) -> SchemaRef {
    Arc::new(Schema::new(fields.iter().map(to_arrow_field).collect::<Fields>()))
}

/// The Spark type that holds the values of any Arrow type, whatever its encoding.
pub fn from_arrow(arrow: &ArrowType) -> Result<DataType> {
    use ArrowType as A;
    let refusal =
        || Error::unsupported(format!("Spark has no type for Arrow's {arrow}.")).with_class("UNSUPPORTED_ARROWTYPE");
    Ok(match arrow {
        A::Null => DataType::Null,
        A::Boolean => DataType::Boolean,
        A::Int8 => DataType::Byte,
        A::Int16 | A::UInt8 => DataType::Short,
        A::Int32 | A::UInt16 => DataType::Int,
        A::Int64 | A::UInt32 => DataType::Long,
        A::UInt64 => DataType::Decimal(20, 0),
        A::Float16 | A::Float32 => DataType::Float,
        A::Float64 => DataType::Double,
        A::Decimal32(precision, scale)
        | A::Decimal64(precision, scale)
        | A::Decimal128(precision, scale)
        | A::Decimal256(precision, scale) => match u8::try_from(*scale) {
            Ok(scale) if *precision <= DataType::MAX_PRECISION => DataType::Decimal(*precision, scale),
            _ => return Err(refusal()),
        },
        A::Utf8 | A::LargeUtf8 | A::Utf8View => DataType::String,
        A::Binary | A::LargeBinary | A::BinaryView | A::FixedSizeBinary(_) => DataType::Binary,
        A::Date32 | A::Date64 => DataType::Date,
        A::Time32(_) | A::Time64(_) => DataType::Time,
        A::Timestamp(_, Some(_)) => DataType::Timestamp,
        A::Timestamp(_, None) => DataType::TimestampNtz,
        A::Interval(IntervalUnit::YearMonth) => DataType::YEAR_TO_MONTH,
        A::Duration(_) => DataType::DAY_TO_SECOND,
        A::Interval(_) => DataType::CalendarInterval,
        A::List(item) | A::LargeList(item) | A::ListView(item) | A::LargeListView(item) | A::FixedSizeList(item, _) => {
            DataType::array(from_arrow(item.data_type())?)
        }
        A::Map(entries, _) => match entries.data_type() {
            A::Struct(pair) if pair.len() == 2 => {
                DataType::map(from_arrow(pair[0].data_type())?, from_arrow(pair[1].data_type())?)
            }
            _ => return Err(refusal()),
        },
        A::Struct(fields) => DataType::Struct(
            fields
                .iter()
                .map(|field| Ok(StructField { name: field.name().clone(), data_type: from_arrow(field.data_type())? }))
                .collect::<Result<_>>()?,
        ),
        A::Dictionary(_, values) => from_arrow(values)?,
        A::RunEndEncoded(_, values) => from_arrow(values.data_type())?,
        A::Union(..) => return Err(refusal()),
    })
}

pub fn from_arrow_schema(schema: &Schema) -> Result<Vec<Field>> {
    let field = |field: &FieldRef| {
        let data_type =
            from_arrow(field.data_type()).map_err(|error| error.at(format!("column `{}`", field.name())))?;
        Ok(Field { name: field.name().clone(), data_type, nullable: field.is_nullable() })
    };
    schema.fields().iter().map(field).collect()
}

/// The type of the values of a declared type: `CHAR` and `VARCHAR` hold strings.
pub fn value_type(declared: &DataType) -> DataType {
    declared.map_leaves(&|leaf| match leaf {
        DataType::Char(_) | DataType::Varchar(_) => DataType::String,
        other => other.clone(),
    })
}

/// Whether Spark can sort and compare values of the type.
pub fn is_orderable(data_type: &DataType) -> bool {
    !contains(data_type, &|inner| matches!(inner, DataType::Map(..) | DataType::CalendarInterval) || is_variant(inner))
}

/// The type as SQL spells it, in messages and generated names: `ARRAY<INT>`.
pub fn sql_name(data_type: &DataType) -> String {
    match data_type {
        _ if is_variant(data_type) => "VARIANT".to_owned(),
        DataType::Array(element) => format!("ARRAY<{}>", sql_name(element)),
        DataType::Map(key, value) => format!("MAP<{}, {}>", sql_name(key), sql_name(value)),
        DataType::Struct(fields) => {
            let fields: Vec<String> =
                fields.iter().map(|f| format!("{}: {}", quoted_if_needed(&f.name), sql_name(&f.data_type))).collect();
            format!("STRUCT<{}>", fields.join(", "))
        }
        leaf => leaf.to_string().to_uppercase(),
    }
}

fn quoted_if_needed(name: &str) -> String {
    let is_word =
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_word { name.to_owned() } else { quoted_name(name) }
}
