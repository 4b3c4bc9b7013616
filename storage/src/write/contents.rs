//! Which of a folder's files are the table's, and so may be deleted by an overwrite.

use headrace_plan::{Error, Result};

use super::files;
use super::lease::{DIRECT, WORK_FOLDER, writes_in};
use crate::format::Format;
use crate::listing::is_hidden;
use crate::location::Location;
use crate::partition::parse_segment;
use crate::stores::Stores;

/// Folders that show a table to be more than its files, each with what it is.
const TABLE_LOGS: [(&str, &str); 3] =
    [("_delta_log", "a Delta table"), (".hoodie", "a Hudi table"), ("_spark_metadata", "a stream's output")];

/// How to recognise a table's data files.
#[derive(Debug, Clone, Copy)]
pub struct Ownership {
    pub format: Format,
    /// A catalog says that the folder is a table, so files need no telling names.
    pub declared: bool,
}

/// What an overwrite does with a folder's files. Paths are relative to the table.
#[derive(Debug, Default)]
pub(super) struct Contents {
    /// Data files, with the checksums and markers that go with them.
    pub(super) replaced: Vec<String>,
    /// Other hidden files, which readers skip.
    pub(super) kept: Vec<String>,
}

impl Ownership {
    pub(super) fn is_data(self, path: &str) -> bool {
        let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
        let is_layout = |folder: &str| parse_segment(folder).is_some() || folder.starts_with("HIVE_UNION_SUBDIR_");
        let extensions: &[&str] = match self.format {
            Format::Parquet => &["parquet", "parq", "pq"],
            Format::Orc => &["orc"],
            Format::Csv => &["csv", "tsv"],
            Format::Json => &["json", "jsonl", "ndjson"],
            Format::Text | Format::HiveText => &["txt"],
        };
        let uncompressed = [".gz", ".bz2", ".zst", ".xz"].iter().find_map(|suffix| name.strip_suffix(suffix));
        let has_extension = match uncompressed.unwrap_or(name).rsplit_once('.') {
            Some((_, extension)) => extensions.contains(&extension.to_lowercase().as_str()),
            None => self.declared,
        };
        let starts_with_digits = |text: &str, count| text.bytes().take_while(u8::is_ascii_digit).count() >= count;
        let is_hadoop_name = ["part-", "part-r-", "part-m-"]
            .iter()
            .any(|prefix| name.strip_prefix(prefix).is_some_and(|rest| starts_with_digits(rest, 5)));
        let is_hive_name = starts_with_digits(name, 6) && name[6..].starts_with('_') && !name.contains('.');
        let is_any_text = self.declared && !matches!(self.format, Format::Parquet | Format::Orc);
        folders.split_terminator('/').all(is_layout) && (has_extension || is_hadoop_name || is_hive_name || is_any_text)
    }

    /// Sorts the files in `folder`, a path in `table`. Fails on a visible one that is not the table's.
    pub(super) async fn survey(self, stores: &Stores, table: &Location, folder: &str) -> Result<Contents> {
        let mut contents = Contents::default();
        let entries = files::walk(stores, &table.join(folder)?).await?;
        for entry in &entries {
            let path = entry.location.relative_to(table).unwrap_or_default().to_owned();
            let (folders, name) = path.rsplit_once('/').unwrap_or(("", &path));
            if path.split('/').next() == Some(WORK_FOLDER) {
                continue;
            }
            // Tools mark a store's folders with empty objects.
            let is_folder_mark = || table.local_path().is_none() && entry.size == 0 && !name.contains('.');
            if folders.split('/').any(is_hidden) || (is_hidden(name) && !is_marker(name)) {
                contents.kept.push(path);
            } else if is_marker(name) || self.is_data(&path) {
                contents.replaced.push(path);
            } else if !is_folder_mark() {
                return Err(self.foreign(table, &path));
            }
        }
        Ok(contents)
    }

    pub(super) fn foreign(self, table: &Location, path: &str) -> Error {
        Error::invalid(format!(
            "Headrace will not replace `{table}`, because `{path}` is not a {} file of a table. \
             Use a folder of its own, or move that file.",
            self.format
        ))
    }
}

fn is_marker(name: &str) -> bool {
    matches!(name, "_SUCCESS" | "_metadata" | "_common_metadata")
        || ["_committed_", "_started_"].iter().any(|prefix| name.starts_with(prefix))
        || (name.starts_with('.') && name.ends_with(".crc"))
}

/// Refuses a folder whose files may change only together with a log.
pub(super) async fn check_plain(stores: &Stores, table: &Location) -> Result<()> {
    for (log, what) in TABLE_LOGS {
        if stores.is_folder(&table.join(log)?).await? {
            return Err(Error::invalid(format!(
                "`{table}` is {what}, which plain files would corrupt. \
                 Write it in its own format, or use another folder."
            )));
        }
    }
    Ok(())
}

/// Some visible file at any depth of a folder without a log. Files that still wait for a log do not count.
pub async fn first_file(stores: &Stores, folder: &Location) -> Result<Option<Location>> {
    let mut pending = vec![folder.clone()];
    let mut uncommitted = std::collections::BTreeSet::new();
    while let Some(next) = pending.pop() {
        let children = stores.children(&next).await?;
        if next == *folder && children.folders.iter().any(|child| child.name() == WORK_FOLDER) {
            uncommitted = writes_in(stores, &folder.join(WORK_FOLDER)?).await?;
            uncommitted.retain(|id| id.starts_with(DIRECT));
        }
        let is_visible = |name: &str| !is_hidden(name) && !uncommitted.iter().any(|id| name.contains(id));
        if let Some(file) = children.files.into_iter().find(|file| is_visible(file.location.name())) {
            return Ok(Some(file.location));
        }
        pending.extend(children.folders.into_iter().rev().filter(|child| !is_hidden(child.name())));
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_files_are_told_from_other_things() {
        let by_path = Ownership { format: Format::Parquet, declared: false };
        for path in ["old.parquet", "day=1/k=a/data_0.PARQUET", "part-00000-x.csv.gz", "000000_0_copy_1"] {
            assert!(by_path.is_data(path), "{path}");
        }
        for path in
            ["flow.yaml", "Makefile", "other/part-00000.parquet", "part-1.docx", "orders.csv", "202401_notes.txt"]
        {
            assert!(!by_path.is_data(path), "{path}");
        }
        assert!(Ownership { declared: true, ..by_path }.is_data("day=1/f81d4fae"));
    }
}
