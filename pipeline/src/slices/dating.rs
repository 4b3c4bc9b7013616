//! The date that a file's path holds, and the rows of a table that a period's files gave.

use std::collections::BTreeMap;

use chrono::{Datelike, NaiveDate, NaiveDateTime};
use headrace_plan::quoting::quoted_name;
use headrace_plan::{Error, Result};
use headrace_storage::FileEntry;
use itertools::Itertools;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::Timeslice;
use super::timeslice::{PART_NAMES, Token, digits, parts_of, tokens};

pub const MASKS: [&str; 2] = ["path_date_format", "filename_date_format"];
/// Private characters, which stand for the masks in a path.
pub const MARKS: [char; 2] = ['\u{e000}', '\u{e001}'];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Dating {
    /// The glob, with marks in place of the masks.
    pub marked: String,
    /// Empty for one that the glob does not use.
    pub masks: [String; 2],
    /// The mask that gives the slice date.
    pub chosen: usize,
    pub timeslice: Timeslice,
    pub column: String,
}

/// The rows whose `column` has the fixed `parts`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    pub column: String,
    parts: Timeslice,
}

fn codes(mask: &str) -> Result<Vec<char>> {
    Ok(tokens(mask)?
        .into_iter()
        .filter_map(|token| if let Token::Code(code) = token { Some(code) } else { None })
        .collect())
}

impl Slice {
    /// In Spark's SQL. `None` if it is all rows.
    pub fn condition(&self) -> Option<String> {
        let column = quoted_name(&self.column);
        let fixed = self.parts.0.iter().enumerate().filter_map(|(part, value)| Some((part, (*value)?)));
        let mut tests: Vec<String> = fixed
            .map(|(part, value)| match PART_NAMES[part] {
                "microsecond" => format!("date_format({column}, 'SSSSSS') = '{value:06}'"),
                name => format!("{name}({column}) = {value}"),
            })
            .collect();
        // Bounds let the table's statistics rule files out.
        if let [Some(year), month, day, ..] = self.parts.0 {
            let (first, last) = (month.unwrap_or(1), month.unwrap_or(12));
            let day = day.filter(|_| month.is_some());
            let days = NaiveDate::from_ymd_opt(year as i32, last, 1).map_or(31, |date| date.num_days_in_month().into());
            tests.push(format!("{column} >= TIMESTAMP_NTZ '{year}-{first:02}-{:02} 00:00:00'", day.unwrap_or(1)));
            tests.push(format!(
                "{column} <= TIMESTAMP_NTZ '{year}-{last:02}-{:02} 23:59:59.999999'",
                day.unwrap_or(days)
            ));
        }
        (!tests.is_empty()).then(|| tests.into_iter().rev().join(" AND "))
    }
}

impl Dating {
    pub fn slice(&self) -> Result<Slice> {
        let Self { masks, chosen, timeslice, column, .. } = self;
        let narrowed = |mask: &str| {
            Ok::<Vec<usize>, Error>(codes(mask)?.into_iter().flat_map(|code| parts_of(code).iter().copied()).collect())
        };
        let (own, other) = (narrowed(&masks[*chosen])?, narrowed(&masks[1 - chosen])?);
        if let Some(part) = other.iter().find(|part| !own.contains(part) && timeslice.0[**part].is_some()) {
            return Err(Error::invalid(format!(
                "The slice date comes from `{}`, which has no {}, so this load would replace more than it reads. Set `slice_date: {}`.",
                masks[*chosen],
                PART_NAMES[*part],
                MASKS[1 - chosen]
            )));
        }
        let parts = Timeslice(std::array::from_fn(|part| timeslice.0[part].filter(|_| own.contains(&part))));
        Ok(Slice { column: column.clone(), parts })
    }

    /// Matches the whole paths of its files, with a group for each code. Also gives each group's mask and code.
    fn expression(&self, absolute: &str) -> Result<(Regex, Vec<(usize, char)>)> {
        let (mut text, mut groups, mut chars) = (String::from("^"), Vec::new(), absolute.chars());
        while let Some(c) = chars.next() {
            let Some(number) = MARKS.iter().position(|mark| *mark == c) else {
                text += &match c {
                    '[' | '{' => {
                        chars.find(|c| matches!(c, ']' | '}')).map(|_| "[^/]*?").unwrap_or_default().to_owned()
                    }
                    '*' => "[^/]*?".to_owned(),
                    '?' => "[^/]".to_owned(),
                    _ => regex::escape(&c.to_string()),
                };
                continue;
            };
            for token in tokens(&self.masks[number])? {
                text += &match token {
                    Token::Text(c) => regex::escape(&c.to_string()),
                    Token::Code(code) => {
                        groups.push((number, code));
                        format!("([0-9]{{{}}})", digits(code))
                    }
                };
            }
        }
        Ok((Regex::new(&(text + "(?:/.*)?$")).map_err(Error::invalid)?, groups))
    }

    /// Each of `files` that is in the slice, with its date. A glob is too wide: `2023*04*` also matches 20230415.
    pub fn dated(&self, absolute: &str, files: Vec<FileEntry>) -> Result<BTreeMap<String, String>> {
        let (expression, groups) = self.expression(absolute)?;
        let wanted: Vec<String> =
            groups.iter().map(|(_, code)| self.timeslice.fill(&format!("%{code}"))).try_collect()?;
        let mut dated = BTreeMap::new();
        for path in files.into_iter().map(|file| file.location.to_string()) {
            let undated = || {
                let mask = &self.masks[self.chosen];
                Error::failed(format!(
                    "No date can be read from `{path}` with the mask `{mask}`, which must hold the year and no week."
                ))
            };
            let found = expression.captures(&path).ok_or_else(undated)?;
            let values: Vec<&str> = found.iter().skip(1).flatten().map(|value| value.as_str()).collect();
            let own = groups.iter().zip(&values).filter(|((mask, _), _)| *mask == self.chosen);
            let moment = moment(&own.filter_map(|((_, code), value)| Some((*code, value.parse().ok()?))).collect())
                .ok_or_else(undated)?;
            let agrees = |part: usize, value: u32| self.timeslice.0[part].is_none_or(|fixed| fixed == value);
            let has_its_day =
                !groups.contains(&(self.chosen, 'j')) || agrees(1, moment.month()) && agrees(2, moment.day());
            if has_its_day && wanted.iter().zip(&values).all(|(wanted, value)| wanted == "*" || wanted == value) {
                dated.insert(path, moment.format("%Y-%m-%d %H:%M:%S%.6f").to_string());
            }
        }
        Ok(dated)
    }
}

fn moment(values: &BTreeMap<char, u32>) -> Option<NaiveDateTime> {
    let value = |code, default| values.get(&code).copied().unwrap_or(default);
    let century = |year: &u32| year + if *year < 69 { 2000 } else { 1900 };
    let year = values.get(&'Y').copied().or_else(|| values.get(&'y').map(century))? as i32;
    let date = match values.get(&'j') {
        Some(day) => NaiveDate::from_yo_opt(year, *day),
        None if !values.contains_key(&'d') && (values.contains_key(&'U') || values.contains_key(&'W')) => None,
        None => NaiveDate::from_ymd_opt(year, value('m', 1), value('d', 1)),
    };
    date?.and_hms_micro_opt(value('H', 0), value('M', 0), value('S', 0), value('f', 0))
}
