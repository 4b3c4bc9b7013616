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

/// The types that a column may be given, in the order in which Spark tries them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Null,
    Int,
    Long,
    /// A whole number of this many digits.
    Decimal(u8),
    Double,
    Date,
    Timestamp,
    Boolean,
    String,
}

/// The types of the records seen so far. Inferences over parts of the input can be merged.
pub struct CsvInference {
    options: CsvOptions,
    /// `None` if dates are not to be inferred.
    dates: Option<Parser>,
    kinds: Vec<Kind>,
    tokens: Tokens,
}

impl CsvInference {
    pub fn new(width: usize, options: &CsvOptions) -> Result<Self> {
        options.times.check(&DataType::Timestamp)?;
        let prefers_date = options.given.flag("preferDate")?.unwrap_or(true);
        let dates =
            prefers_date.then(|| Parser::new(options.given.get("dateFormat").unwrap_or("yyyy-MM-dd"))).transpose()?;
        Ok(Self { options: options.clone(), dates, kinds: vec![Kind::Null; width], tokens: Tokens::default() })
    }

    pub fn add(&mut self, record: &str) -> Result<()> {
        self.tokens.split(record, self.kinds.len(), &self.options)?;
        for position in 0..self.kinds.len() {
            let so_far = self.kinds[position];
            if so_far != Kind::String
                && let Some(text) = self.tokens.value(position, record, &self.options).filter(|text| !text.is_empty())
            {
                self.kinds[position] = self.common(so_far, self.narrowest(text, so_far));
            }
        }
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        self.kinds = self.kinds.iter().zip(other.kinds).map(|(mine, theirs)| self.common(*mine, theirs)).collect();
    }

    /// A column that had no values is a string.
    pub fn types(self) -> Vec<DataType> {
        let data_type = |kind| match kind {
            Kind::Int => DataType::Int,
            Kind::Long => DataType::Long,
            Kind::Decimal(digits) => DataType::Decimal(digits, 0),
            Kind::Double => DataType::Double,
            Kind::Date => DataType::Date,
            Kind::Timestamp => DataType::Timestamp,
            Kind::Boolean => DataType::Boolean,
            Kind::Null | Kind::String => DataType::String,
        };
        self.kinds.into_iter().map(data_type).collect()
    }

    /// The first kind that fits `text`, starting at the column's kind so far.
    fn narrowest(&self, text: &str, so_far: Kind) -> Kind {
        let is_special = || self.options.special_numbers.iter().any(|(name, _)| name == text);
        if so_far <= Kind::Int && text.parse::<i32>().is_ok() {
            Kind::Int
        } else if so_far <= Kind::Long && text.parse::<i64>().is_ok() {
            Kind::Long
        } else if so_far < Kind::Double
            && let Some(digits) = whole_digits(text)
        {
            Kind::Decimal(digits)
        } else if so_far <= Kind::Double
            && (is_plain_number(text) || java_number(text, parse_double).is_some() || is_special())
        {
            Kind::Double
        } else if so_far <= Kind::Date && self.dates.as_ref().is_some_and(|dates| dates.date(text).is_some()) {
            Kind::Date
        } else if so_far <= Kind::Timestamp && self.options.times.timestamp(text).is_some() {
            Kind::Timestamp
        } else if so_far <= Kind::Boolean && boolean(text).is_some() {
            Kind::Boolean
        } else {
            Kind::String
        }
    }

    #[inline]
    fn common(&self, a: Kind, b: Kind) -> Kind {
        let pattern = |name| self.options.given.get(name);
        match (a.min(b), a.max(b)) {
            (narrow, wide) if narrow == wide || narrow == Kind::Null => wide,
            (Kind::Int, Kind::Decimal(digits)) => Kind::Decimal(digits.max(10)),
            (Kind::Long, Kind::Decimal(digits)) => Kind::Decimal(digits.max(20)),
            (_, wide) if wide <= Kind::Double => wide,
            (Kind::Date, Kind::Timestamp) => match (pattern("dateFormat"), pattern("timestampFormat")) {
                (None | Some("yyyy-MM-dd"), None) => Kind::Timestamp,
                (date, timestamp) if date == timestamp => Kind::Timestamp,
                _ => Kind::String,
            },
            _ => Kind::String,
        }
    }
}

/// Digits and at most one point, which are a double whatever their value.
fn is_plain_number(text: &str) -> bool {
    let count = |wanted: fn(&u8) -> bool| text.bytes().filter(wanted).count();
    let (digits, points) = (count(u8::is_ascii_digit), count(|byte| *byte == b'.'));
    digits > 0 && points <= 1 && digits + points == text.len()
}

/// The precision of a whole number that fits a decimal.
fn whole_digits(text: &str) -> Option<u8> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let digits = unsigned.strip_suffix('.').unwrap_or(unsigned);
    let is_whole = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    let precision = u8::try_from(digits.trim_start_matches('0').len().max(1)).ok()?;
    (is_whole && precision <= DataType::MAX_PRECISION).then_some(precision)
}
