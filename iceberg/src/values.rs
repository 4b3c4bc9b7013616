//! Single values, as Iceberg and as Arrow hold them.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use datafusion::common::ScalarValue;
use headrace_functions::CastMode;
use headrace_functions::cast::cast_array;
use headrace_functions::errors::OrError;
use headrace_functions::time::calendar::MICROS_PER_DAY;
use headrace_functions::time::zone::Zone;
use headrace_functions::types::to_arrow;
use headrace_plan::{DataType, Error, Result};
use headrace_storage::write::partition_text;
use iceberg::spec::PrimitiveLiteral as Literal;

/// `literal` may be of a type that has since been promoted to `to`.
fn scalar(literal: &Literal, to: &DataType) -> Option<ScalarValue> {
    Some(match (literal, to) {
        (Literal::Boolean(value), DataType::Boolean) => (*value).into(),
        (Literal::Int(value), DataType::Int) => (*value).into(),
        (Literal::Int(value), DataType::Long) => i64::from(*value).into(),
        (Literal::Int(day), DataType::Date) => ScalarValue::Date32(Some(*day)),
        (Literal::Int(day), DataType::TimestampNtz) => {
            ScalarValue::TimestampMicrosecond(Some(i64::from(*day).checked_mul(MICROS_PER_DAY)?), None)
        }
        (Literal::Long(value), DataType::Long) => (*value).into(),
        (Literal::Long(micros), DataType::Time) => ScalarValue::Time64Microsecond(Some(*micros)),
        (Literal::Long(micros), DataType::TimestampNtz) => ScalarValue::TimestampMicrosecond(Some(*micros), None),
        (Literal::Long(micros), DataType::Timestamp) => {
            ScalarValue::TimestampMicrosecond(Some(*micros), Some("UTC".into()))
        }
        (Literal::Float(value), DataType::Float) => value.0.into(),
        (Literal::Float(value), DataType::Double) => f64::from(value.0).into(),
        (Literal::Double(value), DataType::Double) => value.0.into(),
        (Literal::String(text), DataType::String) => ScalarValue::Utf8View(Some(text.clone())),
        (Literal::Int128(value), DataType::Decimal(precision, scale)) => {
            ScalarValue::Decimal128(Some(*value), *precision, *scale as i8)
        }
        _ => return None,
    })
}

pub(crate) fn literal(value: &ScalarValue) -> Option<Literal> {
    Some(match value {
        ScalarValue::Boolean(value) => Literal::Boolean((*value)?),
        ScalarValue::Int32(value) | ScalarValue::Date32(value) => Literal::Int((*value)?),
        ScalarValue::Int64(value)
        | ScalarValue::Time64Microsecond(value)
        | ScalarValue::TimestampMicrosecond(value, _) => Literal::Long((*value)?),
        ScalarValue::Float32(value) => Literal::Float((*value)?.into()),
        ScalarValue::Float64(value) => Literal::Double((*value)?.into()),
        ScalarValue::Decimal128(value, ..) => Literal::Int128((*value)?),
        other => Literal::String(other.try_as_str()??.to_owned()),
    })
}

/// NULL where a value is missing or of another type.
pub(crate) fn column<'a>(values: impl Iterator<Item = Option<&'a Literal>>, of: &DataType) -> Option<ArrayRef> {
    let null = ScalarValue::try_from(to_arrow(of)).ok()?;
    let scalars = values.map(|value| value.and_then(|value| scalar(value, of)).unwrap_or_else(|| null.clone()));
    ScalarValue::iter_to_array(scalars).ok()
}

/// A partition value as a scan takes it.
pub(crate) fn to_text(literal: &Literal, of: &DataType) -> Result<String> {
    if let Literal::String(text) = literal {
        return Ok(text.clone());
    }
    let text = scalar(literal, of).map(|value| partition_text(value, of, true, Zone::fixed(0))).transpose()?;
    text.flatten().ok_or_else(|| Error::failed(format!("A manifest has a partition value that is no {of}.")))
}

/// A partition value as a write in UTC gives it.
pub(crate) fn from_text(text: &str, of: &DataType) -> Result<Literal> {
    let texts: ArrayRef = Arc::new(StringViewArray::from(vec![text]));
    let typed = cast_array(&texts, &DataType::String, of, CastMode::Ansi, Zone::fixed(0))?;
    literal(&ScalarValue::try_from_array(&typed, 0).or_error()?)
        .ok_or_else(|| Error::internal(format!("the partition value `{text}` is no {of}")))
}
