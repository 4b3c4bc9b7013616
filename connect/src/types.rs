//! Types as the protocol, DDL, JSON and `printSchema` write them.

use std::fmt::Write;

use headrace_functions::types::value_type;
use headrace_plan::quoting::quoted_name;
use headrace_plan::types::IntervalField;
use headrace_plan::{DataType, Dialect, Error, Field, Result, StructField};
use headrace_storage::spark_schema;
use itertools::Itertools;

use crate::wire;
use crate::wire::data_type::{self as of, Kind};

const YEAR_MONTH: &[IntervalField] = &[IntervalField::Year, IntervalField::Month];
const DAY_TIME: &[IntervalField] =
    &[IntervalField::Day, IntervalField::Hour, IntervalField::Minute, IntervalField::Second];

pub fn from_wire(data_type: &wire::DataType) -> Result<DataType> {
    let refusal = |name: &str| Error::unsupported(format!("Headrace does not support {name}."));
    let inner = |inner: &Option<Box<wire::DataType>>| from_wire(inner.as_deref().unwrap_or(&wire::DataType::default()));
    let unit = |units: &[IntervalField], index: Option<i32>, default: usize| {
        let index = index.map_or(Some(default), |index| usize::try_from(index).ok());
        index.and_then(|index| units.get(index).copied()).ok_or_else(|| refusal("this type of interval"))
    };
    Ok(match data_type.kind.as_ref().ok_or_else(|| refusal("a type that the client sent"))? {
        Kind::Null(_) => DataType::Null,
        Kind::Binary(_) => DataType::Binary,
        Kind::Boolean(_) => DataType::Boolean,
        Kind::Byte(_) => DataType::Byte,
        Kind::Short(_) => DataType::Short,
        Kind::Integer(_) => DataType::Int,
        Kind::Long(_) => DataType::Long,
        Kind::Float(_) => DataType::Float,
        Kind::Double(_) => DataType::Double,
        Kind::Decimal(own) => {
            parse_type(&format!("decimal({},{})", own.precision.unwrap_or(10), own.scale.unwrap_or(0)))?
        }
        Kind::String(own) if matches!(own.collation.as_str(), "" | "UTF8_BINARY") => DataType::String,
        Kind::String(_) => return Err(refusal("string types with a collation")),
        Kind::Char(own) => DataType::Char(own.length.unsigned_abs()),
        Kind::VarChar(own) => DataType::Varchar(own.length.unsigned_abs()),
        Kind::Date(_) => DataType::Date,
        Kind::Time(own) => parse_type(&format!("time({})", own.precision.unwrap_or(6)))?,
        Kind::Timestamp(_) => DataType::Timestamp,
        Kind::TimestampNtz(_) => DataType::TimestampNtz,
        Kind::CalendarInterval(_) => DataType::CalendarInterval,
        Kind::YearMonthInterval(own) => {
            DataType::YearMonthInterval(unit(YEAR_MONTH, own.start_field, 0)?, unit(YEAR_MONTH, own.end_field, 1)?)
        }
        Kind::DayTimeInterval(own) => {
            DataType::DayTimeInterval(unit(DAY_TIME, own.start_field, 0)?, unit(DAY_TIME, own.end_field, 3)?)
        }
        Kind::Array(own) => DataType::array(inner(&own.element_type)?),
        Kind::Map(own) => DataType::map(inner(&own.key_type)?, inner(&own.value_type)?),
        Kind::Struct(_) => struct_of(fields_from_wire(data_type)?),
        Kind::Udt(own) => inner(&own.sql_type)?,
        Kind::Unparsed(own) => parse_type(&own.data_type_string)?,
        Kind::Variant(_) => parse_type("variant")?,
        Kind::Geometry(_) | Kind::Geography(_) => return Err(refusal("spatial types")),
        Kind::TimestampNtzNanos(_) | Kind::TimestampLtzNanos(_) => return Err(refusal("timestamps with nanoseconds")),
    })
}

pub fn fields_from_wire(schema: &wire::DataType) -> Result<Vec<Field>> {
    let field = |field: &of::StructField| {
        let data_type = from_wire(field.data_type.as_ref().unwrap_or(&wire::DataType::default()))?;
        Ok(Field { name: field.name.clone(), data_type, nullable: field.nullable })
    };
    match &schema.kind {
        Some(Kind::Struct(own)) => own.fields.iter().map(field).collect(),
        Some(Kind::Unparsed(own)) => parse_fields(&own.data_type_string),
        _ => Err(Error::invalid("A schema must be a struct.")),
    }
}

pub fn to_wire(data_type: &DataType) -> wire::DataType {
    let inner = |inner| Some(Box::new(to_wire(inner)));
    let index = |units: &[IntervalField], unit| units.iter().position(|own| own == unit).map(|index| index as i32);
    let kind = match data_type {
        DataType::Null => Kind::Null(Default::default()),
        DataType::Boolean => Kind::Boolean(Default::default()),
        DataType::Byte => Kind::Byte(Default::default()),
        DataType::Short => Kind::Short(Default::default()),
        DataType::Int => Kind::Integer(Default::default()),
        DataType::Long => Kind::Long(Default::default()),
        DataType::HugeInt => return to_wire(&DataType::Decimal(DataType::MAX_PRECISION, 0)),
        DataType::Float => Kind::Float(Default::default()),
        DataType::Double => Kind::Double(Default::default()),
        DataType::Decimal(precision, scale) => Kind::Decimal(of::Decimal {
            precision: Some((*precision).into()),
            scale: Some((*scale).into()),
            ..Default::default()
        }),
        DataType::String => Kind::String(Default::default()),
        DataType::Char(length) => Kind::Char(of::Char { length: *length as i32, ..Default::default() }),
        DataType::Varchar(length) => Kind::VarChar(of::VarChar { length: *length as i32, ..Default::default() }),
        DataType::Binary => Kind::Binary(Default::default()),
        DataType::Date => Kind::Date(Default::default()),
        DataType::Time => Kind::Time(of::Time { precision: Some(6), ..Default::default() }),
        DataType::Timestamp => Kind::Timestamp(Default::default()),
        DataType::TimestampNtz => Kind::TimestampNtz(Default::default()),
        DataType::YearMonthInterval(first, last) => Kind::YearMonthInterval(of::YearMonthInterval {
            start_field: index(YEAR_MONTH, first),
            end_field: index(YEAR_MONTH, last),
            ..Default::default()
        }),
        DataType::DayTimeInterval(first, last) => Kind::DayTimeInterval(of::DayTimeInterval {
            start_field: index(DAY_TIME, first),
            end_field: index(DAY_TIME, last),
            ..Default::default()
        }),
        DataType::CalendarInterval => Kind::CalendarInterval(Default::default()),
        DataType::Array(element) => {
            Kind::Array(Box::new(of::Array { element_type: inner(element), contains_null: true, ..Default::default() }))
        }
        DataType::Map(key, value) => Kind::Map(Box::new(of::Map {
            key_type: inner(key),
            value_type: inner(value),
            value_contains_null: true,
            ..Default::default()
        })),
        DataType::Struct(members) => return fields_to_wire(&fields_of(members)),
    };
    wire::DataType { kind: Some(kind) }
}

pub fn fields_to_wire(fields: &[Field]) -> wire::DataType {
    let field = |Field { name, data_type, nullable }: &Field| of::StructField {
        name: name.clone(),
        data_type: Some(to_wire(data_type)),
        nullable: *nullable,
        metadata: None,
    };
    wire::DataType {
        kind: Some(Kind::Struct(of::Struct { fields: fields.iter().map(field).collect(), ..Default::default() })),
    }
}

pub fn struct_of(fields: Vec<Field>) -> DataType {
    DataType::Struct(fields.into_iter().map(StructField::from).collect())
}

pub fn fields_of(members: &[StructField]) -> Vec<Field> {
    members.iter().cloned().map(Field::from).collect()
}

pub fn is_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '"'])
}

/// A type in JSON or DDL, or a list of columns in DDL.
pub fn parse_type(text: &str) -> Result<DataType> {
    if is_json(text) {
        let mut fields = parse_fields(&format!(r#"{{"fields": [{{"name": "value", "type": {text}}}]}}"#))?;
        return fields
            .pop()
            .map(|field| field.data_type)
            .ok_or_else(|| Error::invalid("The type is not in Spark's JSON."));
    }
    headrace_sql::parse_data_type(text, Dialect::Spark)
        .or_else(|error| headrace_sql::parse_schema(text).map(struct_of).map_err(|_| error))
}

/// Columns in JSON or DDL.
pub fn parse_fields(text: &str) -> Result<Vec<Field>> {
    if !is_json(text) {
        return headrace_sql::parse_schema(text);
    }
    if text.contains("\"__COLLATIONS\"") {
        return Err(Error::unsupported("Headrace does not support string types with a collation."));
    }
    spark_schema::parse(text)
}

/// Text that [`parse_type`] reads, whatever the names in it.
pub fn ddl(data_type: &DataType) -> String {
    match data_type {
        DataType::Array(element) => format!("array<{}>", ddl(element)),
        DataType::Map(key, value) => format!("map<{},{}>", ddl(key), ddl(value)),
        DataType::Struct(members) => {
            let mut members =
                members.iter().map(|member| format!("{}:{}", quoted_name(&member.name), ddl(&member.data_type)));
            format!("struct<{}>", members.join(","))
        }
        leaf => leaf.to_string(),
    }
}

/// What `printSchema` prints, down to `levels`.
pub fn tree(fields: &[Field], levels: usize) -> String {
    let mut text = "root\n".to_owned();
    for Field { name, data_type, nullable } in fields {
        branch(&mut text, (name, &value_type(data_type), &format!(" (nullable = {nullable})")), 0, levels);
    }
    text
}

fn branch(text: &mut String, (name, data_type, remark): (&str, &DataType, &str), level: usize, levels: usize) {
    let (kind, children) = match data_type {
        DataType::Byte => ("byte".to_owned(), Vec::new()),
        DataType::Short => ("short".to_owned(), Vec::new()),
        DataType::Int => ("integer".to_owned(), Vec::new()),
        DataType::Long => ("long".to_owned(), Vec::new()),
        DataType::Array(element) => ("array".to_owned(), vec![("element", &**element, " (containsNull = true)")]),
        DataType::Map(key, value) => {
            ("map".to_owned(), vec![("key", &**key, ""), ("value", &**value, " (valueContainsNull = true)")])
        }
        DataType::Struct(members) => {
            let children = members.iter().map(|member| (member.name.as_str(), &member.data_type, " (nullable = true)"));
            ("struct".to_owned(), children.collect())
        }
        leaf => (leaf.to_string(), Vec::new()),
    };
    if level < levels {
        let _ = writeln!(text, " {}|-- {name}: {kind}{remark}", "|    ".repeat(level));
        children.into_iter().for_each(|child| branch(text, child, level + 1, levels));
    }
}
