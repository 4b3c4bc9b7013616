//! The kinds of file that hold rows.

use std::fmt;

use headrace_plan::relation::Options;
use headrace_plan::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Format {
    Parquet,
    Orc,
    Csv,
    Json,
    /// Spark's `text`: each line is a row of one column, `value`.
    Text,
    /// Hive's `STORED AS TEXTFILE`. Its options have Hive's names, such as `field.delim`.
    HiveText,
}

/// A format with Spark's options for it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileFormat {
    pub kind: Format,
    pub options: Options,
}

impl Format {
    const NAMED: [Self; 5] = [Self::Parquet, Self::Orc, Self::Csv, Self::Json, Self::Text];

    /// The format that `USING name` or `format(name)` means. Delta is a table format, and not among them.
    pub fn named(name: &str) -> Result<Self> {
        let short_name = name.strip_prefix("org.apache.spark.sql.").or(name.strip_prefix("com.databricks.spark."));
        let is_named = |format: &Self| format.name().eq_ignore_ascii_case(short_name.unwrap_or(name));
        Self::NAMED.into_iter().find(is_named).ok_or_else(|| {
            Error::unsupported(format!("The format `{name}` is not one of parquet, delta, orc, csv, json and text."))
                .with_class("DATA_SOURCE_NOT_FOUND")
                .suggesting(name, Self::NAMED.map(Self::name).into_iter().chain(["delta"]))
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Parquet => "parquet",
            Self::Orc => "orc",
            Self::Csv => "csv",
            Self::Json => "json",
            Self::Text => "text",
            Self::HiveText => "hive",
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The format with its default options.
impl From<Format> for FileFormat {
    fn from(kind: Format) -> Self {
        Self { kind, options: Options::default() }
    }
}
