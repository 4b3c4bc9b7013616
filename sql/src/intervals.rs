//! Interval literals.

use headrace_plan::types::IntervalField::{self, Day, Hour, Minute, Month, Second, Year};
use headrace_plan::{DataType, Error, Expr, Literal, Result};
use sqlparser::tokenizer::Token;

use crate::parser::Parser;

const MICROS_PER_SECOND: i128 = 1_000_000;
const MICROS_PER_DAY: i128 = 86_400 * MICROS_PER_SECOND;

/// Each unit with the field that it counts toward, and its size in months or microseconds.
const UNITS: [(&str, IntervalField, i128); 9] = [
    ("year", Year, 12),
    ("month", Month, 1),
    ("day", Day, MICROS_PER_DAY),
    ("hour", Hour, 3600 * MICROS_PER_SECOND),
    ("minute", Minute, 60 * MICROS_PER_SECOND),
    ("second", Second, MICROS_PER_SECOND),
    ("week", Day, 7 * MICROS_PER_DAY),
    ("millisecond", Second, 1000),
    ("microsecond", Second, 1),
];

/// DuckDB's units, each with the function that makes an interval of it.
const DUCKDB_UNITS: [(&str, &str); 13] = [
    ("millennium", "to_millennia"),
    ("century", "to_centuries"),
    ("decade", "to_decades"),
    ("year", "to_years"),
    ("quarter", "to_quarters"),
    ("month", "to_months"),
    ("week", "to_weeks"),
    ("day", "to_days"),
    ("hour", "to_hours"),
    ("minute", "to_minutes"),
    ("second", "to_seconds"),
    ("millisecond", "to_milliseconds"),
    ("microsecond", "to_microseconds"),
];

fn unit_named(word: &str) -> Option<(IntervalField, i128)> {
    let singular = word.strip_suffix(['s', 'S']).unwrap_or(word);
    UNITS.iter().find(|(name, ..)| name.eq_ignore_ascii_case(singular)).map(|&(_, field, size)| (field, size))
}

impl Parser<'_> {
    /// Whether the word `INTERVAL` at the cursor starts a literal, rather than naming a column.
    pub fn at_interval(&self) -> bool {
        let value = if matches!(self.peek(1), Token::Plus | Token::Minus) { 2 } else { 1 };
        let has_unit = self.word(value + 1).and_then(unit_named).is_some();
        self.is_string(1)
            || (self.is_string(value) || self.is_number(value)) && has_unit
            || self.is_duckdb() && (self.is_open(1) || self.is_number(1))
    }

    pub fn interval(&mut self) -> Result<Expr> {
        let position = self.position();
        self.skip(1);
        if self.is_duckdb() {
            return self.duckdb_interval();
        }
        let (negated, first_value) = self.interval_value()?;
        let literal = if self.word(0).and_then(unit_named).is_none() {
            from_units(&split_units(&first_value).map_err(|error| error.at(position))?)
        } else if self.is_word(1, "TO") {
            let Some((first, last)) = self.interval_fields()? else { return self.expected("an interval's field") };
            from_fields(&first_value, negated, first, last)
        } else {
            let signed = |negated: bool, value: String| if negated { negate(&value) } else { value };
            let mut amounts = vec![(signed(negated, first_value), self.name()?)];
            while self.at_interval_amount() {
                let (negated, value) = self.interval_value()?;
                amounts.push((signed(negated, value), self.name()?));
            }
            from_units(&amounts)
        };
        literal.map(Expr::Literal).map_err(|error| error.at(position))
    }

    fn at_interval_amount(&self) -> bool {
        let value = usize::from(matches!(self.peek(0), Token::Plus | Token::Minus));
        (self.is_number(value) || self.is_string(value)) && self.word(value + 1).and_then(unit_named).is_some()
    }

    fn interval_value(&mut self) -> Result<(bool, String)> {
        let negated = !self.eat_token(&Token::Plus) && self.eat_token(&Token::Minus);
        Ok((negated, if self.is_string(0) { self.string()? } else { self.number("an amount")? }))
    }

    fn duckdb_interval(&mut self) -> Result<Expr> {
        let is_text = self.is_string(0);
        let amount = self.primary()?;
        let word = self.word(0).unwrap_or_default().to_lowercase();
        let unit = DUCKDB_UNITS.iter().find(|(unit, function)| {
            word.strip_suffix('s').unwrap_or(&word) == *unit || function.strip_prefix("to_") == Some(&word)
        });
        let Some((unit, function)) = unit else {
            return if is_text {
                Ok(amount.cast(DataType::CalendarInterval))
            } else {
                self.expected("a unit such as DAY")
            };
        };
        self.skip(1);
        self.refuse_any(&["TO"])?;
        let amount = amount.cast(DataType::Double);
        let whole = |to| Expr::call("trunc", [amount.clone()]).cast(to);
        let amount = match *unit {
            "second" | "millisecond" => amount.clone(),
            "hour" | "minute" | "microsecond" => whole(DataType::Long),
            _ => whole(DataType::Int),
        };
        Ok(Expr::call(function, [amount]))
    }
}

fn negate(amount: &str) -> String {
    let amount = amount.trim();
    amount.strip_prefix('-').map_or_else(|| format!("-{}", amount.trim_start_matches('+')), str::to_owned)
}

fn malformed(problem: impl std::fmt::Display) -> Error {
    Error::analysis("INVALID_INTERVAL_FORMAT", format!("The interval is not valid: {problem}."))
}

/// `'1 day - 2 hours'` as amounts and units.
fn split_units(text: &str) -> Result<Vec<(String, String)>> {
    let invalid = || {
        let message = format!("`{text}` is not an interval. Write amounts and units, as in '1 day 2 hours'.");
        Error::analysis("INVALID_TYPED_LITERAL", message)
    };
    let mut words = text.split_whitespace().peekable();
    words.next_if(|word| word.eq_ignore_ascii_case("interval"));
    let mut amounts = Vec::new();
    while let Some(word) = words.next() {
        let digits = if matches!(word, "+" | "-") { words.next().ok_or_else(invalid)? } else { "" };
        let unit = words.next().filter(|unit| unit_named(unit).is_some()).ok_or_else(invalid)?;
        amounts.push((format!("{word}{digits}"), unit.to_owned()));
    }
    if amounts.is_empty() { Err(invalid()) } else { Ok(amounts) }
}

/// An amount of a unit of `size`, in months or microseconds. Only seconds may have a fraction.
fn scaled(amount: &str, size: i128) -> Result<i128> {
    let amount = amount.trim();
    let (sign, unsigned) = split_sign(amount);
    let (whole, fraction) = unsigned.trim_start().split_once('.').unwrap_or((unsigned.trim_start(), ""));
    let is_number =
        whole.chars().chain(fraction.chars()).all(|c| c.is_ascii_digit()) && whole.len() + fraction.len() > 0;
    if !is_number || whole.len() > 19 || fraction.len() > 9 {
        return Err(malformed(format!("`{amount}` is not an amount that it can hold")));
    }
    if unsigned.contains('.') && size != MICROS_PER_SECOND {
        return Err(malformed("only seconds may have a fraction"));
    }
    let number = |digits: &str| digits.parse::<i128>().unwrap_or(0);
    Ok(sign * (number(whole) * size + number(&format!("{fraction:0<6.6}"))))
}

fn split_sign(text: &str) -> (i128, &str) {
    text.strip_prefix('-').map_or((1, text.strip_prefix('+').unwrap_or(text)), |rest| (-1, rest))
}

fn from_units(amounts: &[(String, String)]) -> Result<Literal> {
    let (mut total, mut first, mut last) = (0_i128, Second, Year);
    for (amount, unit) in amounts {
        let (field, size) = unit_named(unit).ok_or_else(|| malformed(format!("`{unit}` is not a unit")))?;
        total = total.saturating_add(scaled(amount, size)?);
        (first, last) = (first.min(field), last.max(field));
    }
    if first <= Month && last > Month {
        return Err(malformed("it mixes years or months with days or time. Add two intervals instead"));
    }
    literal(total, first, last)
}

/// `'1-2' YEAR TO MONTH`, `'1 02:03:04.5' DAY TO SECOND` and the like.
fn from_fields(text: &str, negated: bool, first: IntervalField, last: IntervalField) -> Result<Literal> {
    let mismatch = || malformed(format!("`{text}` does not have the form of {first} to {last}"));
    let (sign, mut rest) = split_sign(text.trim());
    let mut total = 0;
    let mut bound = i128::MAX;
    for &(_, field, size) in &UNITS[first as usize..=last as usize] {
        let separator = match field {
            Year => '-',
            Day => ' ',
            _ => ':',
        };
        let (digits, after) =
            if field == last { (rest, "") } else { rest.split_once(separator).ok_or_else(mismatch)? };
        let amount = scaled(digits, size).map_err(|_| mismatch())?;
        if amount >= bound || !digits.starts_with(|c: char| c.is_ascii_digit()) {
            return Err(mismatch());
        }
        (total, bound, rest) = (total + amount, size, after);
    }
    literal(if negated { -sign * total } else { sign * total }, first, last)
}

fn literal(total: i128, first: IntervalField, last: IntervalField) -> Result<Literal> {
    let overflow = |_| malformed("it is too long");
    Ok(if first <= Month {
        Literal::YearMonthInterval { months: total.try_into().map_err(overflow)?, first, last }
    } else {
        Literal::DayTimeInterval { micros: total.try_into().map_err(overflow)?, first, last }
    })
}
