//! Spark's data types.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Whose rules a piece of SQL follows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Dialect {
    #[default]
    Spark,
    DuckDb,
}

/// The fields of an interval, largest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum IntervalField {
    Year,
    Month,
    Day,
    Hour,
    Minute,
    Second,
}

/// Everything inside an array, map or struct may be NULL, apart from map keys.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DataType {
    Null,
    Boolean,
    Byte,
    Short,
    Int,
    Long,
    /// DuckDB's 128-bit integer, held as `DECIMAL(38,0)`.
    HugeInt,
    Float,
    Double,
    /// Precision and scale.
    Decimal(u8, u8),
    String,
    /// Occurs only where a type is declared; its values are strings.
    Char(u32),
    /// Occurs only where a type is declared; its values are strings.
    Varchar(u32),
    Binary,
    Date,
    Time,
    /// An instant, shown in the session's time zone.
    Timestamp,
    TimestampNtz,
    /// First and last field.
    YearMonthInterval(IntervalField, IntervalField),
    /// First and last field.
    DayTimeInterval(IntervalField, IntervalField),
    /// Months, days and microseconds together, as in DuckDB.
    CalendarInterval,
    Array(Box<DataType>),
    Map(Box<DataType>, Box<DataType>),
    Struct(Vec<StructField>),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StructField {
    pub name: String,
    pub data_type: DataType,
}

/// A column of a table or a result.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub data_type: DataType,
    pub nullable: bool,
}

impl Field {
    pub fn nullable(name: impl Into<String>, data_type: DataType) -> Self {
        Self { name: name.into(), data_type, nullable: true }
    }
}

impl From<StructField> for Field {
    fn from(StructField { name, data_type }: StructField) -> Self {
        Self::nullable(name, data_type)
    }
}

impl From<Field> for StructField {
    fn from(Field { name, data_type, nullable: _ }: Field) -> Self {
        Self { name, data_type }
    }
}

impl DataType {
    pub const MAX_PRECISION: u8 = 38;
    pub const YEAR_TO_MONTH: Self = Self::YearMonthInterval(IntervalField::Year, IntervalField::Month);
    pub const DAY_TO_SECOND: Self = Self::DayTimeInterval(IntervalField::Day, IntervalField::Second);

    pub fn array(element: Self) -> Self {
        Self::Array(Box::new(element))
    }

    pub fn map(key: Self, value: Self) -> Self {
        Self::Map(Box::new(key), Box::new(value))
    }

    pub fn is_integral(&self) -> bool {
        matches!(self, Self::Byte | Self::Short | Self::Int | Self::Long | Self::HugeInt)
    }

    pub fn is_floating(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    pub fn is_numeric(&self) -> bool {
        self.is_integral() || self.is_floating() || matches!(self, Self::Decimal(..))
    }

    pub fn is_timestamp(&self) -> bool {
        matches!(self, Self::Timestamp | Self::TimestampNtz)
    }

    pub fn is_interval(&self) -> bool {
        matches!(self, Self::YearMonthInterval(..) | Self::DayTimeInterval(..) | Self::CalendarInterval)
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(..) | Self::Struct(_))
    }

    /// This type with `replace` applied to each type in it that is not nested.
    #[must_use]
    pub fn map_leaves(&self, replace: &impl Fn(&Self) -> Self) -> Self {
        match self {
            Self::Array(element) => Self::array(element.map_leaves(replace)),
            Self::Map(key, value) => Self::map(key.map_leaves(replace), value.map_leaves(replace)),
            Self::Struct(fields) => Self::Struct(
                fields
                    .iter()
                    .map(|f| StructField { name: f.name.clone(), data_type: f.data_type.map_leaves(replace) })
                    .collect(),
            ),
            leaf => replace(leaf),
        }
    }
}

/// Whether `test` holds for the type or for any type inside it.
pub fn contains(data_type: &DataType, test: &dyn Fn(&DataType) -> bool) -> bool {
    test(data_type)
        || match data_type {
            DataType::Array(element) => contains(element, test),
            DataType::Map(key, value) => contains(key, test) || contains(value, test),
            DataType::Struct(fields) => fields.iter().any(|field| contains(&field.data_type, test)),
            _ => false,
        }
}

impl fmt::Display for IntervalField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["year", "month", "day", "hour", "minute", "second"][*self as usize])
    }
}

/// Spark's `simpleString`.
impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("void"),
            Self::Boolean => f.write_str("boolean"),
            Self::Byte => f.write_str("tinyint"),
            Self::Short => f.write_str("smallint"),
            Self::Int => f.write_str("int"),
            Self::Long => f.write_str("bigint"),
            Self::HugeInt => f.write_str("hugeint"),
            Self::Float => f.write_str("float"),
            Self::Double => f.write_str("double"),
            Self::Decimal(precision, scale) => write!(f, "decimal({precision},{scale})"),
            Self::String => f.write_str("string"),
            Self::Char(length) => write!(f, "char({length})"),
            Self::Varchar(length) => write!(f, "varchar({length})"),
            Self::Binary => f.write_str("binary"),
            Self::Date => f.write_str("date"),
            Self::Time => f.write_str("time(6)"),
            Self::Timestamp => f.write_str("timestamp"),
            Self::TimestampNtz => f.write_str("timestamp_ntz"),
            Self::YearMonthInterval(first, last) | Self::DayTimeInterval(first, last) => {
                if first == last {
                    write!(f, "interval {first}")
                } else {
                    write!(f, "interval {first} to {last}")
                }
            }
            Self::CalendarInterval => f.write_str("interval"),
            Self::Array(element) => write!(f, "array<{element}>"),
            Self::Map(key, value) => write!(f, "map<{key},{value}>"),
            Self::Struct(fields) => {
                let fields: Vec<String> = fields.iter().map(|f| format!("{}:{}", f.name, f.data_type)).collect();
                write!(f, "struct<{}>", fields.join(","))
            }
        }
    }
}
