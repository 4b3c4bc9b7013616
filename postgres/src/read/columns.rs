//! The type that each of PostgreSQL's becomes. The server converts every value to one of the few that `decode` knows.

use headrace_functions::types::{sql_name, value_type};
use headrace_plan::{DataType, Error, Field, Result};
use postgres_protocol::escape::escape_identifier;
use serde::{Deserialize, Serialize};
use tokio_postgres::types::{Kind, Type};

use super::Source;
use crate::declared_digits;
use crate::session::Session;

/// Whose reader is followed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mapping {
    DuckDb,
    /// Without `prefers_ntz`, a `timestamp` is a wall clock in the connection's zone.
    Spark {
        prefers_ntz: bool,
    },
}

#[derive(Debug)]
pub struct Column {
    pub field: Field,
    /// The SQL that selects it.
    pub value: String,
    /// The server compares `value` as we would compare what is read.
    pub is_comparable: bool,
}

enum Conversion {
    /// Also to its own type, so that bytes are never misread if the table has changed since it was described.
    Cast(&'static str),
    /// As the server prints it, which a cast to `text` does not always do.
    Print,
    /// What stands before and after the column.
    Around(&'static str, &'static str),
}

impl Column {
    pub async fn describe(
        column: &tokio_postgres::Column,
        declared: Option<&DataType>,
        source: &Source,
        session: &Session,
    ) -> Result<Self> {
        let (name, own) = (column.name(), column.type_());
        let (mut leaf, mut depth) = (own, 0);
        // `int2vector` and its like count as arrays, but are not printed so.
        if let (Kind::Array(element), true) = (own.kind(), own.name().starts_with('_')) {
            let sql = "SELECT coalesce(max(attndims), 0)::int FROM pg_attribute WHERE attrelid = $1 AND attnum = $2";
            let dimensions: i32 = session.row(sql, &[&column.table_oid(), &column.column_id()]).await?.get(0);
            (leaf, depth) = (element, dimensions.clamp(1, 6));
        }
        while let Kind::Domain(base) = leaf.kind() {
            leaf = base;
        }
        let nested = |leaf: DataType| (0..depth).fold(leaf, |inner, _| DataType::array(inner));
        let (data_type, mut conversion, mut is_comparable) = mapped(leaf, column.type_modifier(), source);
        let mut data_type = nested(data_type);
        if let Some(wanted) = declared.map(value_type).filter(|wanted| *wanted != data_type) {
            match (redeclared(own, &wanted, source.mapping), source.mapping) {
                (Some(other), _) => (data_type, conversion, is_comparable, depth) = (wanted, other, false, 0),
                // The project casts what it reads.
                (None, Mapping::DuckDb) => {}
                (None, Mapping::Spark { .. }) => {
                    let message =
                        format!("`customSchema` cannot read `{name}`, of the type {own}, as {}.", sql_name(&wanted));
                    return Err(Error::unsupported(message));
                }
            }
        }
        let quoted = escape_identifier(name);
        let value = match (conversion, depth) {
            (Conversion::Cast(to), 0) => format!("{quoted}::{to}"),
            (Conversion::Cast(to), _) => format!("{quoted}::{to}[]"),
            // `IS NULL` would also be true of a row whose fields all are.
            (Conversion::Print, 0) => format!("CASE num_nulls({quoted}) WHEN 0 THEN concat({quoted}) END"),
            (Conversion::Print, _) => format!("{quoted}::text::text[]"),
            (Conversion::Around(before, after), 0) => format!("{before}{quoted}{after}"),
            (Conversion::Around(..), _) => {
                return Err(Error::unsupported(format!(
                    "Headrace does not read `{name}`, an array of {leaf}. Cast it to text[] in a query."
                )));
            }
        };
        Ok(Self { field: Field::nullable(name, data_type), value, is_comparable: is_comparable && depth == 0 })
    }
}

/// The last is whether comparisons of it mean the same on the server.
fn mapped(own: &Type, modifier: i32, source: &Source) -> (DataType, Conversion, bool) {
    use Conversion::{Around, Cast, Print};
    let is_spark = source.mapping != Mapping::DuckDb;
    let has_zone = source.mapping == Mapping::Spark { prefers_ntz: false };
    match *own {
        Type::BOOL => (DataType::Boolean, Cast("bool"), true),
        Type::INT2 => (DataType::Short, Cast("int2"), true),
        Type::INT4 => (DataType::Int, Cast("int4"), true),
        Type::INT8 => (DataType::Long, Cast("int8"), true),
        Type::OID if is_spark => (DataType::Decimal(20, 0), Around("", "::int8::numeric"), false),
        Type::OID => (DataType::Long, Cast("int8"), true),
        // Our plans compare floats by their bits, and guard against NaN in their own way.
        Type::FLOAT4 => (DataType::Float, Cast("float4"), false),
        Type::FLOAT8 => (DataType::Double, Cast("float8"), false),
        Type::NUMERIC => match (digits(modifier), is_spark) {
            (Some((precision @ ..=38, scale)), _) => {
                (DataType::Decimal(precision as u8, scale as u8), Cast("numeric"), true)
            }
            (_, false) => (DataType::Double, Cast("float8"), false),
            (None, true) => (DataType::Decimal(38, 18), Cast("numeric"), false),
            (Some((precision, scale)), true) => {
                (DataType::Decimal(38, (scale + 38 - precision).max(0) as u8), Cast("numeric"), false)
            }
        },
        Type::TEXT | Type::VARCHAR => (DataType::String, Cast("text"), true),
        // The server ignores its padding, which is read.
        Type::BPCHAR => (DataType::String, Cast("bpchar"), false),
        // Its arrays have another delimiter.
        Type::BOX => (DataType::String, Cast("text"), false),
        Type::BYTEA => (DataType::Binary, Cast("bytea"), false),
        Type::DATE => (DataType::Date, Cast("date"), true),
        Type::TIMESTAMPTZ => (DataType::Timestamp, Cast("timestamptz"), true),
        // A conversion would keep the server from using an index.
        Type::TIMESTAMP if has_zone && ["UTC", "Etc/UTC"].contains(&source.zone.as_str()) => {
            (DataType::Timestamp, Cast("timestamp"), true)
        }
        Type::TIMESTAMP if has_zone => (DataType::Timestamp, Cast("timestamptz"), true),
        Type::TIMESTAMP => (DataType::TimestampNtz, Cast("timestamp"), true),
        Type::TIME if !is_spark => (DataType::Time, Cast("time"), false),
        Type::TIME if !has_zone => (DataType::TimestampNtz, Around(ON_FIRST_DAY, ")"), false),
        Type::TIME | Type::TIMETZ if is_spark => (DataType::Timestamp, Around(ON_FIRST_DAY, ")::timestamptz"), false),
        Type::BIT if is_spark && modifier == 1 => (DataType::Boolean, Around("(", " = B'1')"), false),
        Type::BIT if is_spark => (DataType::Binary, Around("convert_to(", "::text, 'UTF8')"), false),
        _ => (DataType::String, Print, false),
    }
}

/// JDBC gives a time as milliseconds into 1970.
const ON_FIRST_DAY: &str = "date_trunc('milliseconds', DATE '1970-01-01' + ";

/// The precision and scale of a decimal that holds every value of a `numeric`, if that has any.
fn digits(modifier: i32) -> Option<(i32, i32)> {
    let (precision, scale) = declared_digits(modifier)?;
    Some(((precision - scale).max(0) + scale.max(0), scale.max(0)))
}

/// How to read a column as `wanted`, where that must happen on the server or is known to give the reader's value.
fn redeclared(own: &Type, wanted: &DataType, mapping: Mapping) -> Option<Conversion> {
    let is_whole = matches!(*own, Type::INT2 | Type::INT4 | Type::INT8);
    Some(match (wanted, mapping) {
        (DataType::Decimal(..), _) if is_whole || *own == Type::NUMERIC => Conversion::Cast("numeric"),
        (DataType::String, _)
            if matches!(*own, Type::NUMERIC | Type::DATE | Type::TIME | Type::TIMESTAMP | Type::TIMESTAMPTZ) =>
        {
            Conversion::Print
        }
        (DataType::Long | DataType::Int, Mapping::DuckDb) if *own == Type::NUMERIC => {
            Conversion::Cast(if *wanted == DataType::Long { "int8" } else { "int4" })
        }
        (DataType::String, Mapping::DuckDb) if matches!(own.kind(), Kind::Array(_)) => Conversion::Print,
        (_, Mapping::DuckDb) => return None,
        (DataType::String, _) => Conversion::Print,
        (DataType::Long, _) if is_whole => Conversion::Cast("int8"),
        (DataType::Int, _) if is_whole => Conversion::Cast("int4"),
        (DataType::Long, _) if *own == Type::NUMERIC => Conversion::Around("trunc(", ")::int8"),
        (DataType::Int, _) if *own == Type::NUMERIC => Conversion::Around("trunc(", ")::int4"),
        (DataType::Double, _) if is_whole || *own == Type::NUMERIC => Conversion::Cast("float8"),
        (DataType::TimestampNtz, _) if *own == Type::TIMESTAMP => Conversion::Cast("timestamp"),
        (DataType::Timestamp, _) if matches!(*own, Type::TIMESTAMP | Type::DATE) => Conversion::Cast("timestamptz"),
        (DataType::Date, _) if *own == Type::TIMESTAMP => Conversion::Cast("date"),
        _ => return None,
    })
}
