//! A `read`: files whose paths a timeslice fills.

use std::path::{Path, PathBuf};

use headrace_flow::Inspector;
use headrace_flow::item::{Fields, Item};
use headrace_plan::relation::Options;
use headrace_plan::settings::CORRUPT_RECORD_COLUMN;
use headrace_plan::shorthand::{Steps, boolean};
use headrace_plan::{DataType, Error, Expr, Field, Literal, Relation, Result};
use headrace_storage::{FILE_LABELS, FileEntry, matching_files, spark_schema};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::dating::{Dating, MARKS, MASKS, Slice};
use super::{Timeslice, Variables};
use crate::document::{read_yaml, to_json};
use crate::driver::{Driver, field, read_files, unless_absent};

pub const KEYS: [&str; 15] = [
    "format",
    "container",
    "location",
    "filename",
    "path",
    "path_date_format",
    "filename_date_format",
    "slice_date",
    "slice_date_column_name",
    "options",
    "schema",
    "spark_schema",
    "trigger",
    "trigger_type",
    "allow_empty",
];
const CORRUPT_OPTION: &str = "columnNameOfCorruptRecord";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Read {
    pub format: String,
    pub glob: String,
    pub trigger: Option<String>,
    options: Options,
    schema: Option<Vec<Field>>,
    pub schema_file: Option<PathBuf>,
    allows_empty: bool,
    dating: Option<Dating>,
}

/// The variables of `keys` itself: its container, and its masks as `fill` gives them.
pub fn variables_of(
    keys: Fields<'_>,
    given: &Variables,
    fill: impl Fn(usize, &str) -> Result<String>,
) -> Result<Variables> {
    let mut own = Vec::from_iter(keys.optional("container", Item::text)?.map(|container| ("container", container)));
    for (number, item) in MASKS.iter().enumerate().filter_map(|(number, key)| Some((number, keys.get(key)?))) {
        own.push((MASKS[number], fill(number, &item.text()?).map_err(|error| item.locate(error))?));
    }
    Ok(given.with(own))
}

/// The two keys' paths, joined.
pub fn joined(keys: Fields<'_>, below: &[&str], variables: &Variables) -> Result<String> {
    let items = keys.get("location").into_iter().chain(below.iter().find_map(|key| keys.get(key)));
    let parts: Vec<String> = items.map(|item| variables.item(&item)).try_collect()?;
    parts
        .into_iter()
        .reduce(|folder, rest| format!("{}/{}", folder.trim_end_matches('/'), rest.trim_start_matches('/')))
        .ok_or_else(|| keys.missing("location"))
}

impl Read {
    /// Files that `keys` name beside the definition are in `folder`.
    pub fn of(keys: Fields<'_>, given: &Variables, timeslice: Timeslice, folder: &Path) -> Result<Self> {
        let variables = variables_of(keys, given, |_, mask| timeslice.fill(mask))?;
        let marked = joined(
            keys,
            &["filename", "path"],
            &variables_of(keys, given, |number, _| Ok(MARKS[number].to_string()))?,
        )?;
        let mask = |number: usize| {
            keys.get(MASKS[number])
                .filter(|_| marked.contains(MARKS[number]))
                .map_or(Ok(String::new()), |item| item.text())
        };
        let masks = [mask(0)?, mask(1)?];
        let preferred = keys.optional("slice_date", |item| item.choice(&[(MASKS[0], 0), (MASKS[1], 1)]))?.unwrap_or(1);
        let column = keys.name_or("slice_date_column_name", "_slice_date")?;
        let chosen = [preferred, 1 - preferred].into_iter().find(|number| !masks[*number].is_empty());
        let trigger = keys.optional("trigger", |item| variables.item(item))?;
        let trigger = match (trigger, keys.optional("location", |item| variables.item(item))?) {
            (Some(flag), Some(folder)) if !flag.starts_with('/') && !flag.contains("://") => {
                Some(format!("{}/{flag}", folder.trim_end_matches('/')))
            }
            (flag, _) => flag,
        };
        let options = keys.or_empty("options").mapping()?.iter().map(|item| Ok((item.key, variables.item(&item)?)));
        Ok(Self {
            format: keys.name("format")?.to_lowercase(),
            glob: joined(keys, &["filename", "path"], &variables)?,
            trigger,
            options: options.collect::<Result<_>>()?,
            schema: keys.optional("schema", |ddl| {
                headrace_sql::parse_schema(&ddl.text()?).map_err(|error| ddl.locate(error))
            })?,
            schema_file: keys.optional("spark_schema", |item| variables.item(item))?.map(|file| folder.join(file)),
            allows_empty: keys.flag_or("allow_empty", false)?,
            dating: chosen.map(|chosen| Dating { marked, masks, chosen, timeslice, column }),
        })
    }

    /// Reads the schema's file, which only this machine may have.
    pub fn with_schema(mut self) -> Result<Self> {
        if let Some(file) = self.schema_file.take() {
            let fields = spark_schema::parse(&to_json(&read_yaml(&file)?.value).to_string());
            self.schema = Some(fields.map_err(|error| Error::invalid(error.message).at(file.display()))?);
        }
        Ok(self)
    }

    /// The rows that an earlier load of this read's period gave, if its paths hold dates.
    pub fn slice(&self) -> Result<Option<Slice>> {
        self.dating.as_ref().map(Dating::slice).transpose()
    }
}

/// The rows of a read.
pub struct Landed {
    pub rows: Relation,
    /// The column that holds malformed records, and whether the read has it only so that they can be counted.
    pub corrupt: Option<(String, bool)>,
}

impl Driver<'_> {
    async fn matching(&self, glob: &str) -> Result<Vec<FileEntry>> {
        // Adjacent stars mean one.
        let glob: String = glob.chars().dedup_by(|a, b| *a == '*' && *b == '*').collect();
        Ok(unless_absent(matching_files(self.stores, &self.locate(&glob)?).await)?.unwrap_or_default())
    }

    /// `None` if there are no files, and the read allows that.
    pub(crate) async fn land(&self, read: &Read, counts_corrupt: bool) -> Result<Option<Landed>> {
        let absent = |what: &str, glob: &str| match read.allows_empty {
            true => Ok(None),
            false => Err(Error::runtime(
                "PATH_NOT_FOUND",
                format!(
                    "No {what} matches `{glob}`. Check `--timeslice`, and the path, which starts at the working folder. \
                     Or set `allow_empty: true` to accept that."
                ),
            )),
        };
        if let Some(trigger) = &read.trigger
            && self.matching(trigger).await?.is_empty()
        {
            return absent("trigger file", trigger);
        }
        let (paths, dates) = match &read.dating {
            Some(dating) => {
                let dates =
                    dating.dated(&self.locate(&dating.marked)?.to_string(), self.matching(&read.glob).await?)?;
                (dates.keys().cloned().collect(), Some((&dating.column, dates)))
            }
            None if read.format != "delta" && self.matching(&read.glob).await?.is_empty() => (Vec::new(), None),
            None => (vec![read.glob.clone()], None),
        };
        if paths.is_empty() {
            return absent("file", &read.glob);
        }
        let mut options = read.options.clone();
        let named = options.get(CORRUPT_OPTION).map(str::to_owned);
        let has_records = ["csv", "json"].contains(&read.format.as_str()) && (counts_corrupt || named.is_some());
        if !has_records && dates.is_none() {
            return Ok(Some(Landed {
                rows: read_files(&read.format, paths, read.schema.clone(), options),
                corrupt: None,
            }));
        }
        let mut schema = match &read.schema {
            Some(schema) => schema.clone(),
            None => self.columns(&read_files(&read.format, paths.clone(), None, options.clone())).await?,
        };
        let usual = self.semantics().settings.text(&CORRUPT_RECORD_COLUMN).unwrap_or_default();
        let corrupt = has_records.then(|| {
            let column = named.as_deref().unwrap_or(usual).to_owned();
            let is_absent = field(&schema, &column).is_none();
            schema.extend(is_absent.then(|| Field::nullable(&column, DataType::String)));
            (column, is_absent && named.is_none())
        });
        if let Some((column, dates)) = dates {
            schema.retain(|own| own.name != *column);
            // Without a zone, so that a load from a machine in another zone finds the same rows.
            schema.push(Field::nullable(column, DataType::TimestampNtz));
            options.set(FILE_LABELS, serde_json::json!([column, dates]).to_string());
        }
        Ok(Some(Landed { rows: read_files(&read.format, paths, Some(schema), options), corrupt }))
    }

    /// As [`Self::land`], with no rows in place of no files.
    pub(crate) async fn landed_rows(&self, read: &Read) -> Result<Relation> {
        if let Some(landed) = self.land(read, false).await? {
            return Ok(landed.rows);
        }
        let schema = read.schema.as_ref().ok_or_else(|| {
            Error::failed(format!(
                "No file matches `{}`, so its columns are unknown. Give the source a `schema`.",
                read.glob
            ))
        })?;
        let date = read.dating.as_ref().map(|dating| Field::nullable(&dating.column, DataType::TimestampNtz));
        let null = |field: &Field| Expr::Literal(Literal::Null).cast(field.data_type.clone()).alias(&field.name);
        Ok(Relation::OneRow.select(schema.iter().chain(&date).map(null).collect()).filter(boolean(false)).limit(0))
    }
}
