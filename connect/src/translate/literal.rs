//! Literals.

use arrow::array::Array;
use chrono::{DateTime, NaiveDate, NaiveTime};
use datafusion::common::ScalarValue;
use headrace_functions::errors::OrError;
use headrace_plan::shorthand::NULL;
use headrace_plan::types::IntervalField;
use headrace_plan::{DataType, Dialect, Error, Expr, Literal, Result};

use super::{required, unsupported};
use crate::types::{from_wire, to_wire};
use crate::wire::expression::Literal as WireLiteral;
use crate::wire::expression::literal::{self as of, LiteralType};

pub fn literal(value: &WireLiteral) -> Result<Expr> {
    let out_of_range = || Error::invalid("A literal is out of the range of its type.");
    let typed = |text: String, data_type| Literal::Typed { text, data_type };
    let moment =
        |micros: i64| DateTime::from_timestamp_micros(micros).map(|time| time.naive_utc()).ok_or_else(out_of_range);
    let all = |values: &[WireLiteral]| values.iter().map(literal).collect::<Result<Vec<_>>>();
    Ok(Expr::Literal(match required(value.literal_type.as_ref())? {
        LiteralType::Null(data_type) => match from_wire(data_type)? {
            DataType::Null => Literal::Null,
            data_type => return Ok(NULL.cast(data_type)),
        },
        LiteralType::Binary(bytes) => Literal::Binary(bytes.to_vec()),
        LiteralType::Boolean(value) => Literal::Boolean(*value),
        LiteralType::Byte(value) => Literal::Byte(i8::try_from(*value).map_err(|_| out_of_range())?),
        LiteralType::Short(value) => Literal::Short(i16::try_from(*value).map_err(|_| out_of_range())?),
        LiteralType::Integer(value) => Literal::Int(*value),
        LiteralType::Long(value) => Literal::Long(*value),
        LiteralType::Float(value) => Literal::Float(*value),
        LiteralType::Double(value) => Literal::Double(*value),
        // Its type is that of its digits, as in classic PySpark.
        LiteralType::Decimal(decimal) if decimal.value.parse::<f64>().is_ok_and(f64::is_finite) => {
            return headrace_sql::parse_expr(&format!("{}BD", decimal.value), Dialect::Spark);
        }
        LiteralType::Decimal(_) => return Err(out_of_range()),
        LiteralType::String(text) => Literal::String(text.clone()),
        LiteralType::Date(days) => {
            typed(NaiveDate::from_epoch_days(*days).ok_or_else(out_of_range)?.to_string(), DataType::Date)
        }
        LiteralType::Timestamp(micros) => typed(format!("{}Z", moment(*micros)?), DataType::Timestamp),
        LiteralType::TimestampNtz(micros) => typed(moment(*micros)?.to_string(), DataType::TimestampNtz),
        LiteralType::Time(time) => {
            typed((NaiveTime::MIN + chrono::TimeDelta::nanoseconds(time.nano)).to_string(), DataType::Time)
        }
        LiteralType::CalendarInterval(own) => {
            Literal::CalendarInterval { months: own.months, days: own.days, micros: own.microseconds }
        }
        LiteralType::YearMonthInterval(months) => {
            Literal::YearMonthInterval { months: *months, first: IntervalField::Year, last: IntervalField::Month }
        }
        LiteralType::DayTimeInterval(micros) => {
            Literal::DayTimeInterval { micros: *micros, first: IntervalField::Day, last: IntervalField::Second }
        }
        LiteralType::Array(array) => return Ok(Expr::call("array", all(&array.elements)?)),
        LiteralType::Map(map) => {
            return Ok(Expr::call("map", itertools::interleave(all(&map.keys)?, all(&map.values)?)));
        }
        LiteralType::Struct(_) | LiteralType::SpecializedArray(_) => return Err(unsupported("literals of this type")),
        LiteralType::TimestampNtzNanos(_) | LiteralType::TimestampLtzNanos(_) => {
            return Err(unsupported("timestamps with nanoseconds"));
        }
    }))
}

/// The value in one row, for a client.
#[allow(deprecated, reason = "clients read the older fields")]
pub fn to_literal(array: &dyn Array, row: usize, data_type: &DataType) -> Result<WireLiteral> {
    let value = match (ScalarValue::try_from_array(array, row).or_error()?, data_type) {
        (value, _) if value.is_null() => LiteralType::Null(to_wire(data_type)),
        (ScalarValue::Boolean(Some(value)), _) => LiteralType::Boolean(value),
        (ScalarValue::Int8(Some(value)), _) => LiteralType::Byte(value.into()),
        (ScalarValue::Int16(Some(value)), _) => LiteralType::Short(value.into()),
        (ScalarValue::Int32(Some(value)), _) => LiteralType::Integer(value),
        (ScalarValue::Int64(Some(value)), _) => LiteralType::Long(value),
        (ScalarValue::Float32(Some(value)), _) => LiteralType::Float(value),
        (ScalarValue::Float64(Some(value)), _) => LiteralType::Double(value),
        (ScalarValue::Decimal128(_, precision, scale), _) => LiteralType::Decimal(of::Decimal {
            value: arrow::util::display::array_value_to_string(array, row).or_error()?,
            precision: Some(precision.into()),
            scale: Some(scale.into()),
        }),
        (ScalarValue::Utf8View(Some(text)), _) => LiteralType::String(text),
        (ScalarValue::Binary(Some(bytes)), _) => LiteralType::Binary(bytes.into()),
        (ScalarValue::Date32(Some(days)), _) => LiteralType::Date(days),
        (ScalarValue::TimestampMicrosecond(Some(micros), Some(_)), _) => LiteralType::Timestamp(micros),
        (ScalarValue::TimestampMicrosecond(Some(micros), None), _) => LiteralType::TimestampNtz(micros),
        (ScalarValue::DurationMicrosecond(Some(micros)), _) => LiteralType::DayTimeInterval(micros),
        (ScalarValue::List(list), DataType::Array(element)) => LiteralType::Array(of::Array {
            element_type: Some(to_wire(element)),
            elements: to_literals(&list.value(0), element)?,
        }),
        (ScalarValue::Map(map), DataType::Map(key, value)) => LiteralType::Map(of::Map {
            key_type: Some(to_wire(key)),
            value_type: Some(to_wire(value)),
            keys: to_literals(map.value(0).column(0), key)?,
            values: to_literals(map.value(0).column(1), value)?,
        }),
        (ScalarValue::Struct(own), DataType::Struct(members)) => {
            let elements =
                own.columns().iter().zip(members).map(|(column, member)| to_literal(column, 0, &member.data_type));
            LiteralType::Struct(of::Struct {
                struct_type: Some(to_wire(data_type)),
                elements: elements.collect::<Result<_>>()?,
            })
        }
        _ => return Err(unsupported(&format!("observing a value of type {data_type}"))),
    };
    Ok(WireLiteral { literal_type: Some(value), data_type: None })
}

fn to_literals(array: &dyn Array, data_type: &DataType) -> Result<Vec<WireLiteral>> {
    (0..array.len()).map(|row| to_literal(array, row, data_type)).collect()
}
