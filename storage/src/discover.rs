//! Finding a table's partition columns, and their types, from its folders' names.

use std::collections::HashMap;

use headrace_functions::cast::parse::{parse_date, parse_double, parse_timestamp_ntz};
use headrace_plan::{DataType, Error, Result};
use itertools::Itertools;

use crate::index::DataFile;
use crate::listing::FileEntry;
use crate::location::Location;
use crate::names::same_name;
use crate::partition::parse_segment;

/// The partition columns' names, and the files with their values.
pub(crate) struct Layout {
    pub columns: Vec<String>,
    pub files: Vec<DataFile>,
}

/// Reads partition values from each file's folders, up to the nearest of `bases`. As in Spark, a file
/// outside the partitions is skipped; without partitions, so is one that `is_direct` denies.
pub(crate) fn discover(
    entries: Vec<FileEntry>,
    bases: &[Location],
    is_direct: impl Fn(&Location) -> bool,
) -> Result<Layout> {
    let mut folders: HashMap<Location, Folder> = HashMap::new();
    let parents: Vec<Location> =
        entries.iter().map(|entry| entry.location.parent().unwrap_or(entry.location.clone())).collect();
    for parent in &parents {
        if !folders.contains_key(parent) {
            folders.insert(parent.clone(), Folder::read(parent, bases));
        }
    }
    let Some(first) = parents.iter().find(|parent| !folders[*parent].values.is_empty()) else {
        let direct = entries.into_iter().filter(|entry| is_direct(&entry.location));
        let files = direct.map(|entry| DataFile::new(entry.location, entry.size, Vec::new())).collect();
        return Ok(Layout { columns: Vec::new(), files });
    };
    let model = &folders[first];
    let mut files = Vec::new();
    for (entry, parent) in entries.into_iter().zip(&parents) {
        let folder = &folders[parent];
        folder.check_agrees(model).map_err(|error| error.at(format!("`{first}` and `{parent}`")))?;
        if !folder.values.is_empty() {
            let values = folder.values.iter().map(|(_, value)| value.clone()).collect();
            files.push(DataFile::new(entry.location, entry.size, values));
        }
    }
    Ok(Layout { columns: model.values.iter().map(|(name, _)| name.clone()).collect(), files })
}

struct Folder {
    values: Vec<(String, Option<String>)>,
    /// The folder above the partition folders.
    table: Location,
}

impl Folder {
    fn read(leaf: &Location, bases: &[Location]) -> Self {
        let mut values = Vec::new();
        let mut current = leaf.clone();
        while let Some(parent) = current.parent().filter(|_| bases.binary_search(&current).is_err()) {
            match parse_segment(current.name()) {
                Some(value) => values.push(value),
                None if values.is_empty() => {}
                None => break,
            }
            current = parent;
        }
        values.reverse();
        Self { table: if values.is_empty() { leaf.clone() } else { current }, values }
    }

    fn check_agrees(&self, model: &Self) -> Result<()> {
        if self.table != model.table {
            return Err(Error::analysis(
                "CONFLICTING_DIRECTORY_STRUCTURES",
                "These folders are not partitions of one table. Read each table on its own, or set the option `basePath`.",
            ));
        }
        let same_columns = self.values.len() == model.values.len()
            && self.values.iter().zip(&model.values).all(|((a, _), (b, _))| same_name(a, b, false));
        if self.values.is_empty() || same_columns {
            return Ok(());
        }
        Err(Error::analysis("CONFLICTING_PARTITION_COLUMN_NAMES", "These folders have different partition columns."))
    }
}

/// The type that Spark gives a partition column with these values.
pub(crate) fn infer_type<'a>(values: impl Iterator<Item = &'a str>) -> DataType {
    values.dedup().map(value_type).fold(DataType::Null, wider)
}

fn value_type(value: &str) -> DataType {
    let digits = value.strip_prefix(['+', '-']).unwrap_or(value);
    let significant = digits.trim_start_matches('0').len();
    let has_shape = |shape: &str| {
        value.len() == shape.len()
            && value.bytes().zip(shape.bytes()).all(|(v, s)| v == s || s == b'0' && v.is_ascii_digit())
    };
    if value.parse::<i32>().is_ok() {
        DataType::Int
    } else if value.parse::<i64>().is_ok() {
        DataType::Long
    } else if (1..=38).contains(&significant) && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        DataType::Decimal(significant as u8, 0)
    } else if is_java_double(value, digits) {
        DataType::Double
    } else if has_shape("0000-00-00") && parse_date(value).is_some() {
        DataType::Date
    } else if (has_shape("0000-00-00 00:00:00") || has_shape("0000-00-00 00:00:00.0"))
        && parse_timestamp_ntz(value).is_some()
    {
        DataType::Timestamp
    } else {
        DataType::String
    }
}

/// A cast also takes `inf` and `nan`, which Java's parser does not.
fn is_java_double(value: &str, unsigned: &str) -> bool {
    matches!(unsigned, "NaN" | "Infinity")
        || value.contains(|c: char| c.is_ascii_digit()) && parse_double(value).is_some()
}

fn wider(a: DataType, b: DataType) -> DataType {
    use DataType::*;
    match (a, b) {
        (Null, other) => other,
        (a, b) if a == b => a,
        (Int, Long) | (Long, Int) => Long,
        (Int, Double) | (Double, Int) => Double,
        (Decimal(a, _), Decimal(b, _)) => Decimal(a.max(b), 0),
        (Decimal(precision, _), Int) | (Int, Decimal(precision, _)) => Decimal(precision, 0),
        (Decimal(precision, _), Long) | (Long, Decimal(precision, _)) => Decimal(precision.max(20), 0),
        (Date, Timestamp) | (Timestamp, Date) => Timestamp,
        _ => String,
    }
}
