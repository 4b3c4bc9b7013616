//! The period that a run loads.

use std::str::FromStr;
use std::sync::LazyLock;

use chrono::{Datelike, NaiveDate, Timelike, Utc};
use headrace_plan::{Error, Result, pattern};
use regex::Regex;
use serde::{Deserialize, Serialize};

pub const PART_NAMES: [&str; 7] = ["year", "month", "day", "hour", "minute", "second", "microsecond"];
/// Where a timeslice's year is wild, 29 February is a date.
const LEAP_YEAR: u32 = 2000;

static TEXT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?-u)^([12]\d{3}|\*)-(\d\d|\*)-(\d\d|\*)(?:T(\d\d|\*)(?::(\d\d|\*)(?::(\d\d|\*)(?:\.(\d{6}|\*))?)?)?)?$")
});

/// From the year to the microsecond. A part that is wild, or was not given, is `None`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeslice(pub(crate) [Option<u32>; 7]);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Token {
    Text(char),
    /// The letter after a `%`.
    Code(char),
}

impl Timeslice {
    pub fn now() -> Self {
        let now = Utc::now();
        let parts = [
            now.year() as u32,
            now.month(),
            now.day(),
            now.hour(),
            now.minute(),
            now.second(),
            now.timestamp_subsec_micros(),
        ];
        Self(parts.map(Some))
    }

    /// `mask`, with a star for each code that this does not fix.
    pub(crate) fn fill(&self, mask: &str) -> Result<String> {
        let [year, month, day, ..] = self.0;
        let date = || NaiveDate::from_ymd_opt(year? as i32, month?, day?);
        let text = |token| match token {
            Token::Text(c) => Some(c.to_string()),
            Token::Code('y') => year.map(|year| format!("{:02}", year % 100)),
            Token::Code(code @ ('j' | 'U' | 'W')) => date().map(|date| date.format(&format!("%{code}")).to_string()),
            Token::Code(code) => self.0[parts_of(code)[0]].map(|part| format!("{part:0width$}", width = digits(code))),
        };
        Ok(tokens(mask)?.into_iter().map(|token| text(token).unwrap_or_else(|| "*".to_owned())).collect())
    }
}

impl FromStr for Timeslice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some(found) = TEXT.captures(if text == "*" { "*-*-*" } else { text }) else {
            return Err(Error::invalid(format!(
                "`{text}` is not a timeslice. Write YYYY-MM-DD or YYYY-MM-DDTHH, zero-padded, with `*` for any part, as in 2023-07-*."
            )));
        };
        let parts: [Option<u32>; 7] = std::array::from_fn(|part| found.get(part + 1)?.as_str().parse().ok());
        let [year, month, day, hour, minute, second, _] = parts;
        let date = NaiveDate::from_ymd_opt(year.unwrap_or(LEAP_YEAR) as i32, month.unwrap_or(1), day.unwrap_or(1));
        match date.and_then(|date| date.and_hms_opt(hour.unwrap_or(0), minute.unwrap_or(0), second.unwrap_or(0))) {
            Some(_) => Ok(Self(parts)),
            None => Err(Error::invalid(format!("The timeslice `{text}` is not in the calendar."))),
        }
    }
}

pub fn tokens(mask: &str) -> Result<Vec<Token>> {
    let (mut found, mut chars) = (Vec::new(), mask.chars());
    while let Some(c) = chars.next() {
        found.push(match (c == '%').then(|| chars.next()) {
            None => Token::Text(c),
            Some(Some('%')) => Token::Text('%'),
            Some(Some(code)) if "YymdHMSfjUW".contains(code) => Token::Code(code),
            Some(code) => {
                let code = code.map(String::from).unwrap_or_default();
                return Err(Error::invalid(format!(
                    "The code `%{code}` in `{mask}` is not supported. A date mask knows %Y %y %m %d %H %M %S %f %j %U %W and %%."
                )));
            }
        });
    }
    Ok(found)
}

/// The parts of a timeslice that a code narrows.
pub fn parts_of(code: char) -> &'static [usize] {
    match code {
        'Y' | 'y' => &[0],
        'm' => &[1],
        'd' => &[2],
        'H' => &[3],
        'M' => &[4],
        'S' => &[5],
        'f' => &[6],
        _ => &[1, 2],
    }
}

pub fn digits(code: char) -> usize {
    match code {
        'Y' => 4,
        'f' => 6,
        'j' => 3,
        _ => 2,
    }
}
