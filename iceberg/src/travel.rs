//! Which snapshot a read's options mean.

use std::sync::Arc;

use headrace_functions::cast::parse::parse_timestamp;
use headrace_functions::time::zone::Zone;
use headrace_plan::relation::Options;
use headrace_plan::{Error, Result};
use iceberg::spec::SnapshotRef;

use crate::io::refused;
use crate::table::IcebergTable;

const OPTIONS: [&str; 6] = ["versionAsOf", "snapshot-id", "branch", "tag", "timestampAsOf", "as-of-timestamp"];
const INCREMENTAL_OPTIONS: [&str; 4] = ["start-snapshot-id", "end-snapshot-id", "start-timestamp", "end-timestamp"];

impl IcebergTable {
    /// The table as `options` ask for it, or `None` if they ask for the latest.
    pub fn as_of(&self, options: &Options, time_zone: &str) -> Result<Option<Self>> {
        if let Some(name) = INCREMENTAL_OPTIONS.iter().find(|name| options.get(name).is_some()) {
            return Err(Error::unsupported(format!("Headrace does not support the Iceberg option `{name}`.")));
        }
        let given: Vec<_> = OPTIONS.into_iter().filter_map(|name| Some((name, options.get(name)?.trim()))).collect();
        let (option, text) = match given.as_slice() {
            [] => return Ok(None),
            [only] => *only,
            [(first, _), (second, _), ..] => {
                return Err(Error::analysis(
                    "INVALID_TIME_TRAVEL_SPEC",
                    format!("Give `{first}` or `{second}`, not both."),
                ));
            }
        };
        let by_id = |id| self.metadata.snapshot_by_id(id);
        let (found, is_branch) = match option {
            "timestampAsOf" => {
                let micros = parse_timestamp(text, Zone::parse(time_zone)?);
                (micros.and_then(|micros| self.current_at(micros.div_euclid(1000))), false)
            }
            "as-of-timestamp" => (text.parse().ok().and_then(|millis| self.current_at(millis)), false),
            _ => match self.metadata.snapshot_for_ref(text) {
                Some(named) => (Some(named), serde_json::json!(*self.metadata)["refs"][text]["type"] == "branch"),
                None => (text.parse().ok().and_then(by_id), false),
            },
        };
        let missing = || Error::invalid(format!("{} has no snapshot for `{option}` = `{text}`.", self.at.name));
        let snapshot = found.ok_or_else(missing)?;
        // As in Spark, only a branch has today's columns.
        let schema =
            if is_branch { Arc::clone(&self.schema) } else { snapshot.schema(&self.metadata).map_err(refused)? };
        Self { snapshot: Some(Arc::clone(snapshot)), ..self.clone() }.with_schema(schema).map(Some)
    }

    /// The rows of the snapshot `id` in today's columns, if it has not expired.
    #[must_use]
    pub fn pinned(self, id: i64) -> Self {
        Self { snapshot: self.metadata.snapshot_by_id(id).cloned().or(self.snapshot), ..self }
    }

    fn current_at(&self, millis: i64) -> Option<&SnapshotRef> {
        let entry = self.metadata.history().iter().rfind(|entry| entry.timestamp_ms <= millis)?;
        self.metadata.snapshot_by_id(entry.snapshot_id)
    }
}
