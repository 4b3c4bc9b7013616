//! Each format's schema inference and decoding.

mod calendar;
pub(crate) mod deletes;
mod merge;
mod orc;
pub(crate) mod parquet;
mod reader;
pub(crate) mod text;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use futures::stream::BoxStream;
use headrace_functions::Semantics;
use headrace_functions::types::to_arrow;
use headrace_plan::settings::{self, Setting};
use headrace_plan::{Error, Field, Result};
use serde::{Deserialize, Serialize};

pub(crate) use self::orc::machine_zone;
pub(crate) use self::reader::{Dropped, Reader};
use crate::conform::Conformer;
use crate::format::{FileFormat, Format};
use crate::index::DataFile;
use crate::location::Location;
use crate::names::StoredName;
use crate::scan::Parts;
use crate::stores::Stores;

/// What a scan wants from each file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Request {
    pub format: FileFormat,
    /// Every column that the files hold.
    pub fields: Vec<Field>,
    /// Positions in `fields`.
    pub wanted: Vec<usize>,
    /// How many of the wanted columns the scan gives. Those after them are only for its filters.
    pub shown: usize,
    /// One for each wanted column.
    pub stored_names: Vec<StoredName>,
    /// By wanted column. Where any parts are listed, the others may be left NULL.
    pub used_parts: Vec<Parts>,
    /// Whether each row's position in its file follows the columns that are shown.
    pub row_index: bool,
    pub settings: ReadSettings,
}

/// The job's settings that bear on decoding. Executors do not otherwise see them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ReadSettings {
    time_zone: String,
    case_sensitive: bool,
    corrupt_column: String,
    datetime_rebase: String,
    int96_rebase: String,
}

/// The wanted columns of some rows, in the table's types.
pub(crate) struct Decoded {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
}

pub(crate) type DecodedStream = BoxStream<'static, Result<Decoded>>;

impl ReadSettings {
    pub fn new(semantics: &Semantics) -> Self {
        let text = |setting: &Setting| semantics.settings.text(setting).unwrap_or_default().to_owned();
        Self {
            time_zone: semantics.time_zone.clone(),
            case_sensitive: semantics.case_sensitive,
            corrupt_column: text(&settings::CORRUPT_RECORD_COLUMN),
            datetime_rebase: text(&settings::PARQUET_DATETIME_REBASE),
            int96_rebase: text(&settings::PARQUET_INT96_REBASE),
        }
    }
}

impl Request {
    fn wanted_fields(&self) -> Vec<Field> {
        self.wanted.iter().map(|&column| self.fields[column].clone()).collect()
    }

    /// Refuses, before any task runs, what no file could satisfy.
    pub fn check(&self) -> Result<()> {
        for option in ["ignoreCorruptFiles", "ignoreMissingFiles"] {
            if self.format.options.flag(option)? == Some(true) {
                return Err(Error::unsupported(format!("Headrace does not support the option `{option}`.")));
            }
        }
        if matches!(self.format.kind, Format::Parquet | Format::Orc) { Ok(()) } else { text::check(self) }
    }

    /// Wanted column number `column`, from the position `source` of a columnar file's `batch`.
    fn column(
        &self,
        column: usize,
        batch: &RecordBatch,
        source: Option<usize>,
        conformer: &Conformer,
    ) -> Result<ArrayRef> {
        match source {
            Some(source) => self.conform(column, batch.column(source), conformer),
            None => Ok(new_null_array(&to_arrow(&self.fields[self.wanted[column]].data_type), batch.num_rows())),
        }
    }

    fn conform(&self, column: usize, values: &ArrayRef, conformer: &Conformer) -> Result<ArrayRef> {
        let Field { name, data_type, .. } = &self.fields[self.wanted[column]];
        let conformed = conformer.conform(values, data_type, &self.stored_names[column]);
        conformed.map_err(|error| error.at(format!("column `{name}`")))
    }
}

pub(crate) fn is_splittable(format: &FileFormat, location: &Location) -> bool {
    match format.kind {
        Format::Parquet | Format::Orc => true,
        Format::Csv | Format::Json | Format::Text | Format::HiveText => text::is_splittable(format, location),
    }
}

/// The columns that `files` hold, or `None` if there is nothing to tell from.
pub(crate) async fn infer_schema(
    stores: &Stores,
    semantics: &Semantics,
    format: &FileFormat,
    files: &[DataFile],
) -> Result<Option<Vec<Field>>> {
    let merges =
        |setting| Ok::<_, Error>(format.options.flag("mergeSchema")?.unwrap_or(semantics.settings.flag(setting)));
    match format.kind {
        Format::Parquet => {
            let binary_as_string = semantics.settings.flag(&settings::PARQUET_BINARY_AS_STRING);
            let schema = |input| parquet::schema(input, binary_as_string);
            merge::schema_of(stores, semantics, files, merges(&settings::PARQUET_MERGE_SCHEMA)?, schema).await
        }
        Format::Orc => {
            merge::schema_of(stores, semantics, files, merges(&settings::ORC_MERGE_SCHEMA)?, orc::schema).await
        }
        Format::Csv | Format::Json | Format::Text | Format::HiveText => {
            text::infer_schema(stores, semantics, format, files).await
        }
    }
}

/// A columnar file that its library cannot decode.
fn unreadable(format: &str, error: impl std::fmt::Display) -> Error {
    Error::runtime("FAILED_READ_FILE.NO_HINT", format!("The file is damaged, or is not {format} ({error})."))
}
