//! `{{ ... }}` in a node, which is replaced as text.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use chrono::{Datelike, Days, Local, Months, NaiveDate};
use headrace_flow::item::{Fields, Item};
use headrace_flow::parameter_in_sql;
use headrace_plan::{Dialect, Error, Result, pattern};
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::profile::Profile;
use crate::document::read_yaml;

const MOST_DEPTH: usize = 10;
const MOST_BYTES: usize = 16 << 20;
const DATE_FUNCTIONS: [&str; 4] = ["today", "yesterday", "month_start", "year_start"];

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| pattern(r"\{\{\s*([A-Za-z_][^{}]*?)\s*\}\}"));
static CALL: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(\w+)(?:\(\s*([+-]?\d{1,6})?\s*\))?$"));

/// The values that come with a run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Arguments {
    /// Also `date`, `run_date`, `start_date`, `end_date` and `run_id`, where their options were given.
    pub params: BTreeMap<String, Value>,
}

impl Arguments {
    fn text(&self, name: &str) -> Option<String> {
        self.params.get(name).map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }

    pub(super) fn date(&self, name: &str) -> Result<Option<NaiveDate>> {
        let read = |text: String| {
            let date = ["%Y-%m-%d", "%Y%m%d"].iter().find_map(|format| NaiveDate::parse_from_str(&text, format).ok());
            let date = date.filter(|date| date.year() >= 1000);
            date.ok_or_else(|| Error::invalid(format!("`{name}` must be a date such as 2024-01-31, not `{text}`.")))
        };
        self.text(name).map(read).transpose()
    }
}

pub struct Templates<'a> {
    pub arguments: &'a Arguments,
    /// What `seeknal/common` defines, by the names that templates use.
    pub shared: BTreeMap<String, String>,
    /// Its fault matters only where a date is asked for.
    today: Result<NaiveDate>,
    run_id: String,
}

/// The templates and the profile as one node sees them.
#[derive(Clone, Copy)]
pub struct Filler<'a> {
    pub templates: &'a Templates<'a>,
    pub profile: &'a Profile,
    pub params: Fields<'a>,
}

enum Meaning {
    /// Is written in the project, so it may be any SQL and hold further templates.
    Own(String),
    /// Comes with the run, so it may not change the structure of SQL.
    Outside(String),
}

impl<'a> Templates<'a> {
    pub fn read(folder: &Path, arguments: &'a Arguments) -> Result<Self> {
        let mut shared = BTreeMap::new();
        for list in ["sources", "rules", "transformations"] {
            let files = ["yml", "yaml"].map(|extension| folder.join(format!("{list}.{extension}")));
            let Some(file) = files.iter().find(|file| file.is_file()) else { continue };
            let document = read_yaml(file)?;
            let entries = Item::new(list, &document)
                .fields(&[list])
                .and_then(|keys| keys.list(list, |entry| definitions(list, entry)));
            for (name, text) in entries.map_err(|error| error.at(file.display()))?.into_iter().flatten() {
                if shared.insert(name.clone(), text).is_some() {
                    return Err(Error::invalid(format!("`{name}` is defined twice.")).at(file.display()));
                }
            }
        }
        let today = arguments.date("date").map(|date| date.unwrap_or_else(|| Local::now().date_naive()));
        Ok(Self { arguments, shared, today, run_id: uuid::Uuid::new_v4().to_string() })
    }

    fn date(&self, function: &str, offset: i32) -> Result<String> {
        let today = self.today.clone()?;
        let add_days = |days: i32| match days < 0 {
            true => today.checked_sub_days(Days::new(days.unsigned_abs().into())),
            false => today.checked_add_days(Days::new(days.unsigned_abs().into())),
        };
        let months = Months::new(offset.unsigned_abs());
        let date = match function {
            "today" => add_days(offset),
            "yesterday" => add_days(offset - 1),
            "month_start" if offset < 0 => today.with_day(1).and_then(|first| first.checked_sub_months(months)),
            "month_start" => today.with_day(1).and_then(|first| first.checked_add_months(months)),
            _ => NaiveDate::from_ymd_opt(today.year() + offset, 1, 1),
        };
        date.map(|date| date.to_string())
            .ok_or_else(|| Error::invalid(format!("`{function}({offset})` is out of range.")))
    }
}

pub fn has_placeholder(text: &str, name: &str) -> bool {
    PLACEHOLDER.captures_iter(text).any(|found| &found[1] == name)
}

/// The names that one entry of a file in `common` defines, with their texts.
fn definitions(list: &str, entry: Item<'_>) -> Result<Vec<(String, String)>> {
    let keys = entry.mapping()?;
    let id = keys.name("id")?;
    let only = |known: &[&str]| keys.only(known, &["id", "description"]);
    match list {
        "rules" => Ok(vec![(format!("rules.{id}"), only(&["value"])?.need("value")?.text()?)]),
        "transformations" => Ok(vec![(format!("transforms.{id}"), only(&["sql"])?.need("sql")?.text()?)]),
        _ => {
            let items = only(&["ref", "params"])?.or_empty("params").mapping()?.iter().chain(keys.get("ref"));
            items.map(|item| Ok((format!("{id}.{}", item.key), item.text()?))).collect()
        }
    }
}

impl Filler<'_> {
    pub fn text(&self, item: &Item<'_>) -> Result<String> {
        self.filled(item, false)
    }

    pub fn sql(&self, item: &Item<'_>) -> Result<String> {
        self.filled(item, true)
    }

    fn filled(&self, item: &Item<'_>, is_sql: bool) -> Result<String> {
        let mut filled = String::new();
        self.fill(&item.text()?, is_sql, 0, &mut filled).map_err(|error| item.locate(error))?;
        Ok(filled)
    }

    fn fill(&self, text: &str, is_sql: bool, depth: usize, filled: &mut String) -> Result<()> {
        let mut copied = 0;
        for found in PLACEHOLDER.captures_iter(text) {
            let (whole, name) = (found.get_match(), &found[1]);
            if depth == MOST_DEPTH || filled.len() > MOST_BYTES {
                return Err(Error::invalid(format!(
                    "`{{{{ {name} }}}}` refers to itself, or grows past {} MiB.",
                    MOST_BYTES >> 20
                )));
            }
            filled.push_str(&text[copied..whole.start()]);
            copied = whole.end();
            match self.meaning(name)? {
                Meaning::Own(text) => self.fill(&text, is_sql, depth + 1, filled)?,
                Meaning::Outside(value) if is_sql => {
                    let value = parameter_in_sql(name, &value, filled, Dialect::DuckDb)?;
                    filled.push_str(&value);
                }
                Meaning::Outside(value) => filled.push_str(&value),
            }
        }
        filled.push_str(&text[copied..]);
        Ok(())
    }

    fn meaning(&self, name: &str) -> Result<Meaning> {
        let Templates { arguments, shared, run_id, .. } = self.templates;
        if let Some(variable) = name.strip_prefix("env:") {
            let (variable, default) =
                variable.split_once('|').map_or((variable, None), |(name, text)| (name, Some(text)));
            return match (std::env::var(variable.trim()), default) {
                (Ok(value), _) => Ok(Meaning::Outside(value)),
                (_, Some(text)) => Ok(Meaning::Own(text.trim().to_owned())),
                _ => Err(Error::invalid(format!(
                    "The environment variable `{}` is not set, and has no default.",
                    variable.trim()
                ))),
            };
        }
        if let Some(value) = arguments.text(name).or_else(|| arguments.text("date").filter(|_| name == "run_date")) {
            return Ok(Meaning::Outside(value));
        }
        let own = self.params.get(name).map(|item| item.text()).transpose()?.or_else(|| shared.get(name).cloned());
        // `params: {date: "{{ date }}"}` only passes the run's value on.
        if let Some(text) = own.filter(|text| PLACEHOLDER.captures(text).is_none_or(|found| &found[1] != name)) {
            return Ok(Meaning::Own(text));
        }
        match (name, CALL.captures(name).filter(|call| DATE_FUNCTIONS.contains(&&call[1]))) {
            (_, Some(call)) => {
                let offset = call.get(2).and_then(|offset| offset.as_str().parse().ok()).unwrap_or(0);
                self.templates.date(&call[1], offset).map(Meaning::Own)
            }
            ("date" | "run_date", _) => self.templates.date("today", 0).map(Meaning::Own),
            ("run_id", _) => Ok(Meaning::Own(run_id.clone())),
            _ if name.starts_with("ref(") => Ok(Meaning::Own(name.to_owned())),
            _ => {
                let option = match name {
                    "start_date" | "end_date" => format!("--{}", name.replace('_', "-")),
                    _ => format!("--param {name}=VALUE"),
                };
                let known = arguments.params.keys().chain(shared.keys()).map(String::as_str);
                let known = known.chain(self.params.iter().map(|item| item.key)).chain(DATE_FUNCTIONS);
                let message =
                    format!("Nothing defines `{{{{ {name} }}}}`. Pass {option}, or add it to the node's `params`.");
                Err(Error::invalid(message).suggesting(name, known.filter(|known| *known != name)))
            }
        }
    }
}
