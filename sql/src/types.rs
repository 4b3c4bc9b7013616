//! Data types and column definitions.

use headrace_plan::types::IntervalField;
use headrace_plan::{DataType, Error, Field, Result, StructField};
use sqlparser::tokenizer::Token;

use crate::parser::Parser;

const COMMON_NAMES: [&str; 13] = [
    "boolean",
    "tinyint",
    "smallint",
    "int",
    "integer",
    "bigint",
    "float",
    "double",
    "decimal",
    "string",
    "binary",
    "date",
    "timestamp",
];

impl Parser<'_> {
    pub fn data_type(&mut self) -> Result<DataType> {
        self.nested(|parser| if parser.is_spark() { parser.spark_type() } else { parser.duckdb_type() })
    }

    fn spark_type(&mut self) -> Result<DataType> {
        let name = self.type_name()?;
        if matches!(name.as_str(), "array" | "map" | "struct") && !matches!(self.peek(0), Token::Lt | Token::Neq) {
            let message = format!("`{name}` needs the types inside it, as in `ARRAY<INT>` or `STRUCT<a: INT>`.");
            return self.invalid("INCOMPLETE_TYPE_DEFINITION", message);
        }
        let data_type = match name.as_str() {
            "void" => DataType::Null,
            "boolean" => DataType::Boolean,
            "tinyint" | "byte" => DataType::Byte,
            "smallint" | "short" => DataType::Short,
            "int" | "integer" => DataType::Int,
            "bigint" | "long" => DataType::Long,
            "float" | "real" => DataType::Float,
            "double" => DataType::Double,
            "decimal" | "dec" | "numeric" => self.decimal_type(DataType::Decimal(10, 0))?,
            "string" => DataType::String,
            "char" | "character" | "varchar" if !self.is_open(0) => {
                return self.invalid("DATATYPE_MISSING_SIZE", format!("`{name}` needs a length, as in `{name}(10)`."));
            }
            "char" | "character" => DataType::Char(self.type_length()?),
            "varchar" => DataType::Varchar(self.type_length()?),
            "binary" => DataType::Binary,
            "date" => DataType::Date,
            "time" => self.time_type()?,
            "timestamp" if self.eat("WITHOUT TIME ZONE") => DataType::TimestampNtz,
            "timestamp" | "timestamp_ltz" => {
                self.eat("WITH LOCAL TIME ZONE");
                DataType::Timestamp
            }
            "timestamp_ntz" => DataType::TimestampNtz,
            "interval" => self.interval_fields()?.map_or(DataType::CalendarInterval, |(first, last)| {
                if first <= IntervalField::Month {
                    DataType::YearMonthInterval(first, last)
                } else {
                    DataType::DayTimeInterval(first, last)
                }
            }),
            "array" => DataType::array(self.between(&Token::Lt, &Token::Gt, Self::data_type)?),
            "map" => self.between(&Token::Lt, &Token::Gt, Self::map_type)?,
            "struct" if self.eat_token(&Token::Neq) => DataType::Struct(Vec::new()),
            "struct" => {
                self.skip(1);
                DataType::Struct(self.list_until(&Token::Gt, Self::struct_field)?)
            }
            "variant" | "geometry" | "geography" => return self.refuse(format!("the type `{name}`")),
            _ => return self.unknown_type(&name),
        };
        if self.eat("COLLATE") && !self.eat("UTF8_BINARY") {
            return self.refuse("collations");
        }
        Ok(data_type)
    }

    fn duckdb_type(&mut self) -> Result<DataType> {
        let name = self.type_name()?;
        let mut data_type = match name.as_str() {
            "boolean" | "bool" | "logical" => DataType::Boolean,
            "tinyint" | "int1" => DataType::Byte,
            "smallint" | "int2" | "int16" | "short" => DataType::Short,
            "integer" | "int" | "int4" | "int32" | "signed" | "integral" => DataType::Int,
            "bigint" | "int8" | "int64" | "long" | "oid" => DataType::Long,
            "hugeint" | "int128" => DataType::HugeInt,
            "float" if self.is_open(0) && self.type_length()? > 24 => DataType::Double,
            "float" | "float4" | "real" => DataType::Float,
            "double" | "float8" => {
                self.eat("PRECISION");
                DataType::Double
            }
            "decimal" | "dec" | "numeric" => self.decimal_type(DataType::Decimal(18, 3))?,
            "varchar" | "char" | "character" | "bpchar" | "nvarchar" | "text" | "string" | "json" => {
                // DuckDB accepts a length and enforces none.
                self.eat("VARYING");
                if self.is_open(0) {
                    self.type_length()?;
                }
                DataType::String
            }
            "blob" | "bytea" | "binary" | "varbinary" => DataType::Binary,
            "date" => DataType::Date,
            "time" => self.time_type()?,
            "timestamp" | "datetime" | "timestamp_us" => {
                if self.is_open(0) && !(4..=6).contains(&self.type_length()?) {
                    return self.refuse("timestamps of another precision than microseconds");
                }
                self.eat("WITHOUT TIME ZONE");
                if self.eat("WITH TIME ZONE") { DataType::Timestamp } else { DataType::TimestampNtz }
            }
            "timestamptz" => DataType::Timestamp,
            "interval" => DataType::CalendarInterval,
            "map" => self.parenthesized(Self::map_type)?,
            "struct" | "row" => DataType::Struct(self.parenthesized_list(Self::struct_field)?),
            "utinyint" | "usmallint" | "uinteger" | "ubigint" | "uhugeint" | "uint8" | "uint16" | "uint32"
            | "uint64" | "uint128" | "uuid" | "guid" | "bit" | "bitstring" | "bignum" | "varint" | "enum" | "union"
            | "variant" | "timetz" | "timestamp_s" | "timestamp_ms" | "timestamp_ns" => {
                return self.refuse(format!("DuckDB's type `{}`", name.to_uppercase()));
            }
            _ => return self.unknown_type(&name),
        };
        while self.eat_token(&Token::LBracket) {
            if self.is_number(0) {
                return self.refuse("arrays of a fixed size; write `[]` for a list");
            }
            self.expect_token(&Token::RBracket)?;
            self.chain()?;
            data_type = DataType::array(data_type);
        }
        Ok(data_type)
    }

    fn type_name(&mut self) -> Result<String> {
        if self.is_name(0) { Ok(self.name()?.to_lowercase()) } else { self.expected("a data type") }
    }

    fn unknown_type(&mut self, name: &str) -> Result<DataType> {
        self.seek(self.index() - 1);
        let error = Error::analysis("UNSUPPORTED_DATATYPE", format!("There is no data type `{name}`."));
        Err(error.suggesting(name, COMMON_NAMES).at(self.position()))
    }

    fn between<T>(&mut self, open: &Token, close: &Token, rule: fn(&mut Self) -> Result<T>) -> Result<T> {
        self.expect_token(open)?;
        let result = rule(self)?;
        self.expect_token(close)?;
        Ok(result)
    }

    fn type_length(&mut self) -> Result<u32> {
        self.parenthesized(|parser| parser.number("a length"))
    }

    fn time_type(&mut self) -> Result<DataType> {
        if self.is_open(0) && self.type_length()? != 6 {
            return self.refuse("times of another precision than microseconds");
        }
        self.refuse_any(&["WITH TIME ZONE"])?;
        self.eat("WITHOUT TIME ZONE");
        Ok(DataType::Time)
    }

    fn map_type(&mut self) -> Result<DataType> {
        let key = self.data_type()?;
        self.expect_token(&Token::Comma)?;
        Ok(DataType::map(key, self.data_type()?))
    }

    fn decimal_type(&mut self, default: DataType) -> Result<DataType> {
        if !self.eat_token(&Token::LParen) {
            return Ok(default);
        }
        let precision = self.number("a precision")?;
        let scale = if self.eat_token(&Token::Comma) { self.number("a scale")? } else { 0 };
        let (precision, scale) = checked_decimal(precision, scale).map_err(|error| error.at(self.position()))?;
        self.close()?;
        Ok(DataType::Decimal(precision, scale))
    }

    /// `DAY` or `DAY TO SECOND`, if either comes next.
    pub fn interval_fields(&mut self) -> Result<Option<(IntervalField, IntervalField)>> {
        let Some(first) = self.interval_field() else { return Ok(None) };
        if !self.eat("TO") {
            return Ok(Some((first, first)));
        }
        match self.interval_field() {
            Some(last) if first < last && (first <= IntervalField::Month) == (last <= IntervalField::Month) => {
                Ok(Some((first, last)))
            }
            _ => self.invalid(
                "INVALID_INTERVAL_FORMAT",
                "An interval runs from YEAR to MONTH, or from a larger to a smaller one of DAY, HOUR, MINUTE and SECOND.",
            ),
        }
    }

    fn interval_field(&mut self) -> Option<IntervalField> {
        use IntervalField::{Day, Hour, Minute, Month, Second, Year};
        [Year, Month, Day, Hour, Minute, Second].into_iter().find(|field| self.eat(&field.to_string()))
    }

    fn struct_field(&mut self) -> Result<StructField> {
        let Field { name, data_type, nullable: _ } = self.column_definition()?;
        Ok(StructField { name, data_type })
    }

    /// `name[:] type [NOT NULL] [COMMENT '...']`.
    pub fn column_definition(&mut self) -> Result<Field> {
        let name = self.name()?;
        self.eat_token(&Token::Colon);
        let mut field = Field::nullable(name, self.data_type()?);
        loop {
            self.refuse_any(&["DEFAULT", "GENERATED", "PRIMARY KEY", "UNIQUE", "CHECK", "REFERENCES", "CONSTRAINT"])?;
            if self.eat("NOT NULL") {
                field.nullable = false;
            } else if self.after("COMMENT", Self::string)?.is_none() {
                return Ok(field);
            }
        }
    }

    pub fn schema(&mut self) -> Result<Vec<Field>> {
        if !(self.is_word(0, "STRUCT") && *self.peek(1) == Token::Lt) {
            return self.list(Self::column_definition);
        }
        self.skip(2);
        self.list_until(&Token::Gt, Self::column_definition)
    }
}

pub(crate) fn checked_decimal(precision: u64, scale: u64) -> Result<(u8, u8)> {
    if precision > DataType::MAX_PRECISION.into() {
        let message = format!("A decimal has at most 38 digits, and this one needs {precision}.");
        return Err(Error::analysis("DECIMAL_PRECISION_EXCEEDS_MAX_PRECISION", message));
    }
    if precision == 0 || scale > precision {
        let message = format!("In `DECIMAL({precision},{scale})`, the precision must be at least 1 and the scale.");
        return Err(Error::analysis("DECIMAL_SCALE_EXCEEDS_PRECISION", message));
    }
    Ok((precision as u8, scale as u8))
}
