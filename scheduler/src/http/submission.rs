//! The body of a request to submit a job.

use std::collections::BTreeMap;
use std::path::PathBuf;

use headrace_plan::job::{Program, ResultFormat, RunArguments};
use headrace_plan::{Dialect, Error, JobSpec, Result, Settings};
use headrace_proto::jobs::{JobId, Submission};
use serde::Deserialize;
use serde_json::Value;

const LONGEST_ID: usize = 200;
/// Of each query, since the scheduler has to keep them.
const KEPT_ROWS: usize = 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Body {
    id: Option<String>,
    name: Option<String>,
    sql: Option<String>,
    flow: Option<String>,
    dialect: Option<String>,
    params: BTreeMap<String, Value>,
    conf: BTreeMap<String, Value>,
    filters: BTreeMap<String, String>,
    date: Option<String>,
    start_date: Option<String>,
    end_date: Option<String>,
    output: Option<String>,
    working_dir: Option<PathBuf>,
}

pub fn parse(json: &[u8]) -> Result<Submission> {
    let Body { id, name, sql, flow, dialect, params, conf, filters, date, start_date, end_date, output, working_dir } =
        serde_json::from_slice(json).map_err(|error| Error::invalid(format!("The body is not a job: {error}.")))?;
    let selects_input = !filters.is_empty() || date.is_some() || start_date.is_some() || end_date.is_some();
    let (program, default_name) = match (sql, flow) {
        (Some(_), None) if selects_input => {
            return Err(Error::invalid(
                "Filters and dates select a Flow's input. Give a SQL script values in `params`.",
            ));
        }
        (Some(text), None) => {
            (Program::Sql { text, dialect: dialect_named(dialect)?, earlier: Vec::new() }, "sql".to_owned())
        }
        (None, Some(_)) if dialect.is_some() => {
            return Err(Error::invalid("`dialect` is for `sql`. A Flow's tasks name their own."));
        }
        (None, Some(text)) => {
            let name = headrace_flow::name_of(&text)?;
            (Program::Flow { text }, name)
        }
        _ => return Err(Error::invalid("Give the job's text in either `sql` or `flow`.")),
    };
    let settings = texts(conf, "conf")?;
    Settings::from_pairs(&settings)?;
    let working_dir = match working_dir {
        Some(folder) if folder.is_absolute() => folder,
        Some(_) => return Err(Error::invalid("`working_dir` must be an absolute path.")),
        None => std::env::current_dir().map_err(|error| Error::invalid(format!("Give a `working_dir`: {error}.")))?,
    };
    let (params, filters) = (texts(params, "params")?, filters.into_iter().collect());
    let spec = JobSpec {
        name: name.or_else(|| settings.get("spark.app.name").cloned()).unwrap_or(default_name),
        program,
        file: None,
        arguments: RunArguments { params, filters, date, start_date, end_date },
        settings,
        working_dir,
        output,
        result_format: ResultFormat::Json,
        row_limit: Some(KEPT_ROWS),
        explain: false,
    };
    Ok(Submission { id: id.map_or_else(|| Ok(JobId::random()), checked_id)?, spec })
}

fn dialect_named(name: Option<String>) -> Result<Dialect> {
    match name.as_deref() {
        None | Some("spark") => Ok(Dialect::Spark),
        Some("duckdb") => Ok(Dialect::DuckDb),
        Some(other) => Err(Error::invalid(format!("`dialect` must be spark or duckdb, not `{other}`."))),
    }
}

/// An id goes into addresses and file names as it is.
fn checked_id(id: String) -> Result<JobId> {
    let is_plain = id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if is_plain && id.len() <= LONGEST_ID && id.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Ok(JobId(id));
    }
    Err(Error::invalid(format!(
        "An `id` is a letter or digit, and then more of these or `-_.`, up to {LONGEST_ID} in all."
    )))
}

fn texts(values: BTreeMap<String, Value>, field: &str) -> Result<BTreeMap<String, String>> {
    let text = |(name, value)| match value {
        Value::String(text) => Ok((name, text)),
        Value::Number(_) | Value::Bool(_) => Ok((name, value.to_string())),
        _ => Err(Error::invalid(format!("`{name}` in `{field}` must be a string, a number, true or false."))),
    };
    values.into_iter().map(text).collect()
}
