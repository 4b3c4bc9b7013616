//! The names and types that Spark infers for CSV columns.

use std::collections::HashMap;

use headrace_plan::{DataType, Result};

use super::columns::{boolean, java_number};
use super::options::CsvOptions;
use super::tokens::Tokens;
use crate::cast::parse::parse_double;
use crate::time::pattern::Parser;

/// The names that a file's first record gives. Empty and repeated names get their position.
pub fn column_names(first_record: &str, options: &CsvOptions, case_sensitive: bool) -> Result<Vec<String>> {
    let values = Tokens::values(first_record, options)?;
    let key = |name: &String| if case_sensitive { name.clone() } else { name.to_lowercase() };
    let mut counts: HashMap<String, usize> = HashMap::new();
    values.iter().flatten().for_each(|name| *counts.entry(key(name)).or_default() += 1);
    let name =
        |(position, value): (usize, Option<String>)| match value.filter(|name| options.header && !name.is_empty()) {
            None => format!("_c{position}"),
            Some(name) if counts[&key(&name)] > 1 => format!("{name}{position}"),
            Some(name) => name,
        };
    Ok(values.into_iter().enumerate().map(name).collect())
}

/// The types of the records seen so far. Inferences over parts of the input can be merged.
pub struct CsvInference {
    options: CsvOptions,
    /// `None` if dates are not to be inferred.
    dates: Option<Parser>,
    types: Vec<DataType>,
    tokens: Tokens,
}

impl CsvInference {
    pub fn new(width: usize, options: &CsvOptions) -> Result<Self> {
        options.times.check(&DataType::Timestamp)?;
        let prefers_date = options.given.flag("preferDate")?.unwrap_or(true);
        let dates =
            prefers_date.then(|| Parser::new(options.given.get("dateFormat").unwrap_or("yyyy-MM-dd"))).transpose()?;
        Ok(Self { options: options.clone(), dates, types: vec![DataType::Null; width], tokens: Tokens::default() })
    }

    pub fn add(&mut self, record: &str) -> Result<()> {
        self.tokens.split(record, self.types.len(), &self.options)?;
        for position in 0..self.types.len() {
            let so_far = &self.types[position];
            let Some(text) = self.tokens.value(position, record, &self.options).filter(|text| !text.is_empty()) else {
                continue;
            };
            let found = self.narrowest(text, so_far);
            if found != *so_far {
                self.types[position] = self.common(so_far.clone(), found);
            }
        }
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        let types = std::mem::take(&mut self.types);
        self.types = types.into_iter().zip(other.types).map(|(mine, theirs)| self.common(mine, theirs)).collect();
    }

    /// A column that had no values is a string.
    pub fn types(self) -> Vec<DataType> {
        self.types.into_iter().map(|found| if found == DataType::Null { DataType::String } else { found }).collect()
    }

    /// Tries the types in Spark's order, starting at the column's type so far.
    fn narrowest(&self, text: &str, so_far: &DataType) -> DataType {
        let first = match so_far {
            DataType::Null | DataType::Int => 0,
            DataType::Long => 1,
            DataType::Decimal(..) => 2,
            DataType::Double => 3,
            DataType::Date => 4,
            DataType::Timestamp => 5,
            DataType::Boolean => 6,
            _ => return DataType::String,
        };
        let attempt = |step| match step {
            0 => text.parse::<i32>().ok().map(|_| DataType::Int),
            1 => text.parse::<i64>().ok().map(|_| DataType::Long),
            2 => whole_decimal(text),
            3 => (java_number(text, parse_double).is_some()
                || self.options.special_numbers.iter().any(|(name, _)| name == text))
            .then_some(DataType::Double),
            4 => self.dates.as_ref()?.date(text).map(|_| DataType::Date),
            5 => self.options.times.timestamp(text).map(|_| DataType::Timestamp),
            _ => boolean(text).map(|_| DataType::Boolean),
        };
        (first..7).find_map(attempt).unwrap_or(DataType::String)
    }

    fn common(&self, a: DataType, b: DataType) -> DataType {
        use DataType::*;
        let pattern = |name| self.options.given.get(name);
        match (a, b) {
            (Null, other) | (other, Null) => other,
            (a, b) if a == b => a,
            (Int, Long) | (Long, Int) => Long,
            (Double, other) | (other, Double) if other.is_numeric() => Double,
            (Decimal(a, _), Decimal(b, _)) => Decimal(a.max(b), 0),
            (Decimal(precision, _), Int) | (Int, Decimal(precision, _)) => Decimal(precision.max(10), 0),
            (Decimal(precision, _), Long) | (Long, Decimal(precision, _)) => Decimal(precision.max(20), 0),
            (Date, Timestamp) | (Timestamp, Date) => match (pattern("dateFormat"), pattern("timestampFormat")) {
                (None | Some("yyyy-MM-dd"), None) => Timestamp,
                (date, timestamp) if date == timestamp => Timestamp,
                _ => String,
            },
            _ => String,
        }
    }
}

/// A whole number, which may have commas.
fn whole_decimal(text: &str) -> Option<DataType> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let digits = || unsigned.strip_suffix('.').unwrap_or(unsigned).bytes().filter(|byte| *byte != b',');
    let is_whole = digits().next().is_some() && digits().all(|byte| byte.is_ascii_digit());
    let precision = is_whole.then(|| digits().skip_while(|digit| *digit == b'0').count().max(1))?;
    u8::try_from(precision)
        .ok()
        .filter(|precision| *precision <= DataType::MAX_PRECISION)
        .map(|precision| DataType::Decimal(precision, 0))
}
