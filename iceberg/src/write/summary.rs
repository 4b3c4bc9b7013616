//! What a snapshot says of itself: its counts, and which write made it.

use std::collections::{BTreeMap, HashMap};

use iceberg::spec::{DataContentType, DataFile, Operation, Snapshot, Summary};

use crate::table::IcebergTable;

const WRITE_ID: &str = "headrace.write.v1.id";
const WRITE_ROWS: &str = "headrace.write.v1.rows";
const MARKS: &str = "headrace.marks.v1.";
/// The [`Age`] of the first snapshot that had a mark, and of the last.
const FIRST_MARKED: &str = "headrace.marked.v1.first.";
const LAST_MARKED: &str = "headrace.marked.v1.last.";

/// A snapshot's sequence number and, since format version 1 has none, its time.
type Age = (i64, i64);

/// The names of a count of what is added, of what is removed, and of the total.
const COUNTS: [[&str; 3]; 6] = [
    ["added-data-files", "deleted-data-files", "total-data-files"],
    ["added-records", "deleted-records", "total-records"],
    ["added-files-size", "removed-files-size", "total-files-size"],
    ["added-delete-files", "removed-delete-files", "total-delete-files"],
    ["added-position-deletes", "removed-position-deletes", "total-position-deletes"],
    ["added-equality-deletes", "removed-equality-deletes", "total-equality-deletes"],
];

/// What a write commits with its rows.
#[derive(Debug, Clone, Default)]
pub struct Stamp {
    /// Of all writes with this id, at most one takes effect.
    pub id: String,
    /// Texts for [`IcebergTable::mark`] to give back.
    pub marks: BTreeMap<String, String>,
}

/// What a write added.
#[derive(Debug, Clone, Copy, Default)]
pub struct Totals {
    pub rows: u64,
    pub files: u64,
    pub bytes: u64,
}

impl Stamp {
    fn properties(&self) -> HashMap<String, String> {
        self.marks.iter().map(|(key, text)| (format!("{MARKS}{key}"), text.clone())).collect()
    }
}

/// In the order of [`COUNTS`].
fn counts(file: &DataFile) -> [u64; 6] {
    let (rows, bytes) = (file.record_count(), file.file_size_in_bytes());
    match file.content_type() {
        DataContentType::Data => [1, rows, bytes, 0, 0, 0],
        DataContentType::PositionDeletes => [0, 0, bytes, 1, rows, 0],
        DataContentType::EqualityDeletes => [0, 0, bytes, 1, 0, rows],
    }
}

impl IcebergTable {
    /// `rows` leaves out those that were only copied.
    pub(super) fn summary(&self, added: &[DataFile], removed: &[&DataFile], stamp: &Stamp, rows: u64) -> Summary {
        let mut own = stamp.properties();
        let mut set = |name: &str, value: String| own.insert(name.to_owned(), value);
        set(WRITE_ID, stamp.id.clone());
        set(WRITE_ROWS, rows.to_string());
        set("engine-name", "headrace".to_owned());
        set("engine-version", env!("CARGO_PKG_VERSION").to_owned());
        for (position, [added_name, removed_name, total_name]) in COUNTS.into_iter().enumerate() {
            let more: u64 = added.iter().map(|file| counts(file)[position]).sum();
            let fewer: u64 = removed.iter().map(|file| counts(file)[position]).sum();
            let before = self.snapshot.as_ref().map_or(Some(0), |parent| count(parent.summary(), total_name));
            let total = before.and_then(|before| (before + more).checked_sub(fewer));
            let changes = [(added_name, more), (removed_name, fewer)].into_iter().filter(|(_, count)| *count > 0);
            for (name, count) in changes.chain(total.map(|total| (total_name, total))) {
                set(name, count.to_string());
            }
        }
        let operation = match (added, removed) {
            (_, []) => Operation::Append,
            ([], _) => Operation::Delete,
            _ => Operation::Overwrite,
        };
        Summary { operation, additional_properties: own }
    }

    /// What the write `id` added, if it has been committed.
    pub fn written_by(&self, id: &str) -> Option<Totals> {
        let mut summaries = self.metadata.snapshots().map(|snapshot| snapshot.summary());
        let summary =
            summaries.find(|summary| summary.additional_properties.get(WRITE_ID).is_some_and(|own| own == id))?;
        let [rows, files, bytes] =
            [WRITE_ROWS, COUNTS[0][0], COUNTS[2][0]].map(|name| count(summary, name).unwrap_or(0));
        Some(Totals { rows, files, bytes })
    }

    /// The properties that let the marks of `snapshot` outlast it.
    pub(super) fn lasting_marks(&self, stamp: &Stamp, snapshot: &Snapshot) -> HashMap<String, String> {
        let (mut properties, (number, time)) = (stamp.properties(), age(snapshot));
        for key in stamp.marks.keys() {
            let first = self.mark(key).is_none().then(|| format!("{FIRST_MARKED}{key}"));
            for name in first.into_iter().chain([format!("{LAST_MARKED}{key}")]) {
                properties.insert(name, format!("{number} {time}"));
            }
        }
        properties
    }

    /// The text last committed under `key`. A snapshot's own follows a rollback, and the table's outlasts snapshots.
    /// It is empty if it cannot be known, since the table was rolled back to a mark whose snapshot has expired.
    pub fn mark(&self, key: &str) -> Option<&str> {
        let name = format!("{MARKS}{key}");
        let history = std::iter::successors(self.snapshot.as_ref(), |snapshot| {
            self.metadata.snapshot_by_id(snapshot.parent_snapshot_id()?)
        });
        let mut oldest = None;
        for snapshot in history.take(self.metadata.snapshots().len()) {
            if let Some(own) = snapshot.summary().additional_properties.get(&name) {
                return Some(own.as_str());
            }
            oldest = Some(age(snapshot));
        }
        let oldest = oldest?;
        let marked = |prefix: &str| -> Option<Age> {
            let (number, time) = self.property(&format!("{prefix}{key}"))?.split_once(' ')?;
            Some((number.parse().ok()?, time.parse().ok()?))
        };
        // The history would hold a snapshot that is newer than its start, unless that was rolled back.
        let is_undone = |prefix: &str| marked(prefix).is_some_and(|marked| marked > oldest);
        match (is_undone(FIRST_MARKED), is_undone(LAST_MARKED)) {
            (true, _) => None,
            (false, true) => Some(""),
            (false, false) => self.property(&name),
        }
    }
}

fn age(snapshot: &Snapshot) -> Age {
    (snapshot.sequence_number(), snapshot.timestamp_ms())
}

fn count(summary: &Summary, name: &str) -> Option<u64> {
    summary.additional_properties.get(name)?.parse().ok()
}
