//! The files of a snapshot that a scan needs.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray, UInt64Array};
use arrow::datatypes::TimestampMicrosecondType;
use async_trait::async_trait;
use deltalake_core::kernel::{DeletionVectorDescriptor, StorageType};
use headrace_functions::CastMode;
use headrace_functions::cast::cast_array;
use headrace_functions::time::zone::Zone;
use headrace_plan::{DataType, Error, Result};
use headrace_storage::{Bounds, DataFile, DeletionVector, FileIndex, Location, Pruner, confinement};
use serde_json::Value;

use crate::DeltaTable;

/// The length of a UUID in Z85.
const ENCODED_UUID: usize = 20;
/// Some writers pass a decimal's bounds through a double, which keeps this many digits.
const EXACT_DIGITS: u8 = 15;

pub(crate) struct SnapshotIndex {
    pub table: DeltaTable,
    /// Positions among the table's files.
    pub chosen: Vec<usize>,
}

#[async_trait]
impl FileIndex for SnapshotIndex {
    async fn files(&self, pruner: &Pruner<'_>) -> Result<Vec<DataFile>> {
        let columns = self.table.partition_columns();
        let keys: Vec<&str> = columns.iter().map(|column| self.table.stored_name(column)).collect();
        let files = self.chosen.iter().map(|&position| self.data_file(position, &keys)).collect::<Result<_>>()?;
        let mut files = pruner.keep(files, |file| &file.partition_values)?;
        if pruner.uses_bounds() {
            let mut may_match = self.may_match(&files, pruner)?.into_iter();
            files.retain(|_| may_match.next().unwrap_or(true));
        }
        // A partition's files stay together, and older ones come first.
        let age = |file: &DataFile| self.table.files()[file.id as usize].modification_time();
        files.sort_by(|a, b| {
            (&a.partition_values, age(a), &a.location).cmp(&(&b.partition_values, age(b), &b.location))
        });
        Ok(files)
    }
}

impl SnapshotIndex {
    fn data_file(&self, position: usize, partition_keys: &[&str]) -> Result<DataFile> {
        let view = &self.table.files()[position];
        let mut values = view.partition_values_map();
        let values = partition_keys.iter().map(|key| values.remove(*key).flatten().filter(|value| !value.is_empty()));
        let vector = view.deletion_vector_descriptor();
        let deleted = vector.as_ref().map_or(0, |vector| vector.cardinality as u64);
        Ok(DataFile {
            rows: view.num_records().map(|rows| (rows as u64).saturating_sub(deleted)),
            deletions: vector.map(|vector| self.deletion_vector(vector)).transpose()?,
            id: position as i64,
            ..DataFile::new(self.locate(&view.path())?, view.size() as u64, values.collect())
        })
    }

    /// A shallow clone's files have absolute paths.
    fn locate(&self, path: &str) -> Result<Location> {
        let is_absolute = path.starts_with('/') || path.starts_with("file:") || path.contains("://");
        let file = if is_absolute { Location::try_from(path.to_owned()) } else { self.table.location.join(path) }?;
        confinement::check(&file).map(|()| file)
    }

    fn deletion_vector(&self, vector: DeletionVectorDescriptor) -> Result<DeletionVector> {
        let text = vector.path_or_inline_dv;
        let malformed =
            || Error::failed(format!("The log of `{}` names a deletion vector as `{text}`.", self.table.location));
        let location = match vector.storage_type {
            StorageType::Inline => return Ok(DeletionVector::Inline(text)),
            StorageType::AbsolutePath => Location::from_url(&text.parse().map_err(|_| malformed())?)?,
            StorageType::UuidRelativePath => {
                let halves = text.len().checked_sub(ENCODED_UUID).and_then(|at| text.split_at_checked(at));
                let (folder, encoded) = halves.ok_or_else(malformed)?;
                let uuid = z85::decode(encoded)
                    .ok()
                    .and_then(|bytes| uuid::Uuid::from_slice(&bytes).ok())
                    .ok_or_else(malformed)?;
                self.table.location.join(&format!("{folder}/deletion_vector_{uuid}.bin"))?
            }
        };
        confinement::check(&location)?;
        Ok(DeletionVector::Stored {
            location,
            offset: vector.offset.unwrap_or(1) as u64,
            size: vector.size_in_bytes as u64,
        })
    }

    fn may_match(&self, files: &[DataFile], pruner: &Pruner) -> Result<Vec<bool>> {
        let parse = |file: &DataFile| serde_json::from_str(&self.table.files()[file.id as usize].stats()?).ok();
        let statistics: Vec<Value> = files.iter().map(|file| parse(file).unwrap_or_default()).collect();
        let row_counts: UInt64Array = statistics.iter().map(|file| file["numRecords"].as_u64()).collect();
        pruner.may_match(&row_counts, |field| {
            let name = self.table.stored_name(&field.name);
            // With deletions, a count of NULLs may be of other rows than `numRecords` is.
            let null_count = |(statistics, file): (&Value, &DataFile)| {
                statistics["nullCount"][name].as_u64().filter(|_| file.deletions.is_none())
            };
            let bound = |kind: &str| bound(statistics.iter().map(|file| &file[kind][name]), &field.data_type);
            let max = bound("maxValues")?;
            Some(Bounds {
                min: bound("minValues")?,
                max: if field.data_type.is_timestamp() { round_up(&max) } else { max },
                null_counts: statistics.iter().zip(files).map(null_count).collect(),
            })
        })
    }
}

fn bound<'a>(values: impl Iterator<Item = &'a Value>, data_type: &DataType) -> Option<ArrayRef> {
    if matches!(data_type, DataType::Binary | DataType::Decimal(EXACT_DIGITS.., _)) {
        return None;
    }
    let text = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    };
    let texts: ArrayRef = Arc::new(values.map(text).collect::<StringViewArray>());
    cast_array(&texts, &DataType::String, data_type, CastMode::Try, Zone::fixed(0)).ok()
}

/// The log cuts timestamps to milliseconds.
fn round_up(max: &ArrayRef) -> ArrayRef {
    let micros = max.as_primitive::<TimestampMicrosecondType>();
    Arc::new(
        micros
            .unary::<_, TimestampMicrosecondType>(|micros| micros.saturating_add(999))
            .with_data_type(max.data_type().clone()),
    )
}
