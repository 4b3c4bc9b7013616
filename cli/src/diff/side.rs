//! One of the two things to compare, as a temporary view.

use std::path::Path;

use headrace_plan::quoting::{quoted_name, script_literal};
use headrace_plan::{Dialect, Error, ErrorKind, Field, Result};
use headrace_sql::parse_data_type;
use serde::Deserialize;

use super::Asker;

const FORMATS: &[(&str, &str)] =
    &[("parquet", "parquet"), ("orc", "orc"), ("csv", "csv"), ("json", "json"), ("jsonl", "json")];
/// The classes of error for a folder that is not a Delta table.
const NOT_DELTA: &[&str] = &["DELTA_MISSING_DELTA_TABLE", "PATH_NOT_FOUND"];

pub struct Side {
    /// The statement that defines it.
    pub view: String,
    pub fields: Vec<Field>,
}

#[derive(Deserialize)]
struct Described {
    col_name: String,
    data_type: String,
}

impl Side {
    /// `given` is a table's name, a path, or a path with its format, as in ``csv.`folder` ``.
    pub fn open(side: &str, given: &str, options: &[(String, String)], asker: &Asker) -> Result<Self> {
        let define = |rest: String| {
            let view = format!("CREATE TEMPORARY VIEW diff_{side} {rest}");
            let mut opened = Self { view, fields: Vec::new() };
            let described: Vec<Described> =
                asker.rows(&[&opened], format!("DESCRIBE QUERY SELECT * FROM diff_{side}"))?;
            for Described { col_name, data_type } in described {
                opened
                    .fields
                    .push(Field::nullable(col_name, parse_data_type(&with_quoted_fields(&data_type), Dialect::Spark)?));
            }
            Ok::<_, Error>(opened)
        };
        let files = |format: &str, path: &str| {
            let pairs =
                options.iter().map(|(name, value)| format!(", {} {}", script_literal(name), script_literal(value)));
            define(format!("USING {format} OPTIONS (path {}{})", script_literal(path), pairs.collect::<String>()))
        };
        let with_format = given.strip_suffix('`').and_then(|rest| rest.split_once(".`"));
        let opened = match with_format.filter(|(format, _)| *format == "delta" || format_named(format).is_some()) {
            Some((format, path)) => files(format, path),
            None if !(given.contains('/') || Path::new(given).exists() || format_of_file(given).is_some()) => {
                headrace_sql::parse_table_name(given).and_then(|name| define(format!("AS SELECT * FROM {name}")))
            }
            None => match format_of_file(given).filter(|_| Path::new(given).is_file()) {
                Some(format) => files(format, given),
                None => match files("delta", given) {
                    Err(error) if error.class.as_deref().is_some_and(|class| NOT_DELTA.contains(&class)) => {
                        files(format_of_folder(Path::new(given)).or(format_of_file(given)).unwrap_or("parquet"), given)
                    }
                    delta => delta,
                },
            },
        };
        // The places are in our own SQL.
        opened.map_err(|error| match error.kind {
            ErrorKind::Cancelled => error,
            _ => Error { places: vec![given.to_owned()], ..error },
        })
    }
}

fn format_named(extension: &str) -> Option<&'static str> {
    FORMATS.iter().find(|(known, _)| known.eq_ignore_ascii_case(extension)).map(|(_, format)| *format)
}

/// The extension may come before a codec's, as in `part-0.csv.gz`.
fn format_of_file(path: &str) -> Option<&'static str> {
    path.rsplit('/').next()?.split_once('.')?.1.rsplit('.').take(2).find_map(format_named)
}

/// That of the first data file, in a local folder.
fn format_of_folder(folder: &Path) -> Option<&'static str> {
    std::fs::read_dir(folder).ok()?.flatten().find_map(|entry| match entry.file_name().to_str()? {
        hidden if hidden.starts_with(['.', '_']) && !hidden.contains('=') => None,
        _ if entry.file_type().ok()?.is_dir() => format_of_folder(&entry.path()),
        name => format_of_file(name),
    })
}

/// A description names the fields of a struct without quotes, as in `struct<first name:string>`.
fn with_quoted_fields(description: &str) -> String {
    let piece = |text: &str| match text.rsplit_once(':') {
        Some((name, rest)) => format!("{}:{rest}", quoted_name(name)),
        None => text.to_owned(),
    };
    description.split_inclusive(['<', ',']).map(piece).collect()
}
