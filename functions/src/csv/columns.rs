//! Building one column from the texts of its values.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, BooleanBuilder, NullArray, PrimitiveBuilder, StringViewBuilder};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, DurationMicrosecondType, Float32Type, Float64Type, Int8Type,
    Int16Type, Int32Type, Int64Type, IntervalYearMonthType, Time64MicrosecondType, TimestampMicrosecondType,
};
use headrace_plan::{DataType, Error, Result};

use super::options::CsvOptions;
use crate::cast::parse::{parse_day_time, parse_decimal, parse_double, parse_float, parse_year_month};
use crate::types::{sql_name, to_arrow};

pub(super) trait ColumnBuilder: Send {
    /// Appends NULL and returns false if the text is not of the column's type.
    fn push(&mut self, text: Option<&str>) -> bool;

    fn finish(&mut self) -> ArrayRef;
}

pub(super) fn builder(data_type: &DataType, options: &CsvOptions) -> Result<Box<dyn ColumnBuilder>> {
    options.times.check(data_type)?;
    let (times, special) = (options.times.clone(), options.special_numbers.clone());
    let special = move |text: &str| special.iter().find(|(name, _)| name == text).map(|(_, value)| *value);
    Ok(match *data_type {
        DataType::Null => Box::new(0_usize),
        DataType::Boolean => Box::new(BooleanBuilder::new()),
        DataType::String => Box::new(StringViewBuilder::new()),
        DataType::Binary => Box::new(BinaryBuilder::new()),
        DataType::Byte => primitive::<Int8Type>(data_type, |text| text.parse().ok()),
        DataType::Short => primitive::<Int16Type>(data_type, |text| text.parse().ok()),
        DataType::Int => primitive::<Int32Type>(data_type, |text| text.parse().ok()),
        DataType::Long => primitive::<Int64Type>(data_type, |text| text.parse().ok()),
        DataType::Float => primitive::<Float32Type>(data_type, move |text| {
            special(text).map(|value| value as f32).or_else(|| java_number(text, parse_float))
        }),
        DataType::Double => {
            primitive::<Float64Type>(data_type, move |text| special(text).or_else(|| java_number(text, parse_double)))
        }
        DataType::Decimal(precision, scale) => primitive::<Decimal128Type>(data_type, move |text| match text {
            _ if text.trim_ascii().len() < text.len() => None,
            _ if text.contains(',') => parse_decimal(&text.replace(',', ""), precision, scale),
            _ => parse_decimal(text, precision, scale),
        }),
        DataType::Date => primitive::<Date32Type>(data_type, move |text| times.date(text)),
        DataType::Time => primitive::<Time64MicrosecondType>(data_type, move |text| times.time(text)),
        DataType::Timestamp => primitive::<TimestampMicrosecondType>(data_type, move |text| times.timestamp(text)),
        DataType::TimestampNtz => {
            primitive::<TimestampMicrosecondType>(data_type, move |text| times.timestamp_ntz(text))
        }
        DataType::YearMonthInterval(first, last) => {
            primitive::<IntervalYearMonthType>(data_type, move |text| parse_year_month(text, first, last))
        }
        DataType::DayTimeInterval(first, last) => {
            primitive::<DurationMicrosecondType>(data_type, move |text| parse_day_time(text, first, last))
        }
        _ => return Err(unsupported_type(data_type)),
    })
}

pub(super) fn unsupported_type(data_type: &DataType) -> Error {
    Error::analysis("UNSUPPORTED_DATA_TYPE_FOR_DATASOURCE", format!("CSV cannot hold {}.", sql_name(data_type)))
}

/// A cast also takes `inf` and `nan` in any case, which Java's parser does not.
pub(super) fn java_number<T>(text: &str, cast: impl Fn(&str) -> Option<T>) -> Option<T> {
    let has_digit = text.bytes().any(|byte| byte.is_ascii_digit());
    (has_digit || matches!(text.trim_ascii().trim_start_matches(['+', '-']), "NaN" | "Infinity")).then(|| cast(text))?
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    [("true", true), ("false", false)].iter().find(|(name, _)| text.eq_ignore_ascii_case(name)).map(|(_, value)| *value)
}

fn primitive<T: ArrowPrimitiveType>(
    data_type: &DataType,
    parse: impl Fn(&str) -> Option<T::Native> + Send + 'static,
) -> Box<dyn ColumnBuilder> {
    Box::new((PrimitiveBuilder::<T>::new().with_data_type(to_arrow(data_type)), parse))
}

impl<T: ArrowPrimitiveType, P: Fn(&str) -> Option<T::Native> + Send> ColumnBuilder for (PrimitiveBuilder<T>, P) {
    fn push(&mut self, text: Option<&str>) -> bool {
        let value = text.and_then(&self.1);
        self.0.append_option(value);
        value.is_some() == text.is_some()
    }

    fn finish(&mut self) -> ArrayRef {
        let array = self.0.finish();
        self.0 =
            PrimitiveBuilder::with_capacity(array.len()).with_data_type(arrow::array::Array::data_type(&array).clone());
        Arc::new(array)
    }
}

impl ColumnBuilder for BooleanBuilder {
    fn push(&mut self, text: Option<&str>) -> bool {
        let value = text.and_then(boolean);
        self.append_option(value);
        value.is_some() == text.is_some()
    }

    fn finish(&mut self) -> ArrayRef {
        Arc::new(Self::finish(self))
    }
}

impl ColumnBuilder for StringViewBuilder {
    fn push(&mut self, text: Option<&str>) -> bool {
        self.append_option(text);
        true
    }

    fn finish(&mut self) -> ArrayRef {
        let array: ArrayRef = Arc::new(Self::finish(self));
        *self = Self::with_capacity(array.len());
        array
    }
}

impl ColumnBuilder for BinaryBuilder {
    fn push(&mut self, text: Option<&str>) -> bool {
        self.append_option(text);
        true
    }

    fn finish(&mut self) -> ArrayRef {
        Arc::new(Self::finish(self))
    }
}

/// A `VOID` column is only a count of rows.
impl ColumnBuilder for usize {
    fn push(&mut self, _: Option<&str>) -> bool {
        *self += 1;
        true
    }

    fn finish(&mut self) -> ArrayRef {
        Arc::new(NullArray::new(std::mem::take(self)))
    }
}
