//! Reads CSV and JSON files with the layout and types that DuckDB would detect in them.
//!
//! The driver looks at the start of each file. What it finds becomes options for the engine's own readers, which
//! read every value as text, and expressions in DuckDB's dialect, which convert it. So the read is still spread over
//! tasks, and a value past the sample that does not fit fails the read.

mod column;
mod csv;
mod json;
mod sheet;
mod spelling;

use std::collections::BTreeMap;

use headrace_plan::relation::{Options, SetOperator};
use headrace_plan::shorthand::{Steps, same_name};
use headrace_plan::{DataType, Error, Relation, Result};
use headrace_storage::{FileEntry, first_lines};

use crate::driver::Driver;

/// How much text is looked at, of all files together.
const SAMPLE_BYTES: usize = 16 << 20;
const LEAST_SAMPLE_BYTES: usize = 64 << 10;

/// The `params` of a CSV source that say how to read it.
pub const CSV_PARAMS: &[&str] = &[
    "delimiter",
    "header",
    "skip",
    "quote",
    "escape",
    "comment",
    "encoding",
    "nullstr",
    "dateformat",
    "timestampformat",
    "decimal_separator",
    "all_varchar",
    "totals",
];
pub const JSON_PARAMS: &[&str] = &["format", "encoding"];

/// Files to read, and what their node says of them.
pub struct Request<'a> {
    pub files: &'a [FileEntry],
    pub params: &'a BTreeMap<String, String>,
    pub declared: &'a [(String, DataType)],
    /// For the engine's reader, whatever the format.
    pub options: Options,
}

impl Request<'_> {
    fn param(&self, name: &str) -> Option<&str> {
        self.params.get(name).map(String::as_str)
    }

    fn reader_options(&self) -> Options {
        let encoding = self.param("encoding").map(|name| ("encoding", name));
        self.options.iter().chain(encoding).chain([("mode", "FAILFAST")]).collect()
    }

    fn declared(&self, column: &str) -> Option<&(String, DataType)> {
        self.declared.iter().find(|(name, _)| same_name(name, column))
    }
}

struct Sample {
    lines: Vec<String>,
    /// The file has no further lines.
    is_whole: bool,
}

impl Driver<'_> {
    async fn sample(&self, file: &FileEntry, request: &Request<'_>) -> Result<Sample> {
        let bytes = (SAMPLE_BYTES / request.files.len()).max(LEAST_SAMPLE_BYTES);
        let (lines, is_whole) = first_lines(self.stores, file, &request.reader_options(), bytes).await?;
        Ok(Sample { lines, is_whole })
    }
}

/// The rows of all `parts`, whose columns are matched by name.
pub fn union(parts: impl IntoIterator<Item = Relation>) -> Result<Relation> {
    let both = |left, right| Relation::SetOperation {
        operator: SetOperator::Union,
        all: true,
        by_name: true,
        left: Box::new(left),
        right: Box::new(right),
    };
    parts.into_iter().reduce(both).ok_or_else(|| Error::invalid("There is nothing to read."))
}

/// `names`, with DuckDB's numbers after those that repeat.
pub fn distinct_names(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut taken = std::collections::HashSet::new();
    let distinct = |name: String| {
        let numbered = (1..).map(|number| format!("{name}_{number}"));
        std::iter::once(name.clone()).chain(numbered).find(|name| taken.insert(name.to_lowercase())).unwrap_or_default()
    };
    names.into_iter().map(distinct).collect()
}

/// `rows`, with each of `columns` replaced in place.
pub fn replaced(rows: Relation, columns: Vec<(String, headrace_plan::Expr)>) -> Relation {
    if columns.is_empty() { rows } else { rows.set_all(columns) }
}
