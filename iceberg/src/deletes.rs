//! Which delete files apply to a data file.

use std::collections::{BTreeMap, HashMap};

use headrace_plan::{Error, Result};
use headrace_storage::{DeleteFiles, DeletedKeys, DeletionVector, Location};
use iceberg::spec::{DataContentType, DataFile, DataFileFormat, PrimitiveLiteral};

use crate::io::locate;
use crate::manifests::{Entry, Partition, partition_of};
use crate::schema;
use crate::table::IcebergTable;

/// The id of `file_path` in a file of positions.
const PATH_FIELD: i32 = 2_147_483_546;
/// A deletion vector's size and checksum, which lie around it.
const VECTOR_FRAME: i64 = 8;

#[derive(PartialEq, Eq, Hash)]
enum Scope {
    Table,
    Partition(i32, Partition),
    File(String),
}

pub(crate) struct Deletes(HashMap<Scope, Vec<Entry>>);

impl Deletes {
    pub fn new(entries: Vec<Entry>) -> Self {
        let mut scopes = HashMap::<Scope, Vec<Entry>>::new();
        for entry in entries {
            let scope = match only_target(&entry.file) {
                Some(path) => Scope::File(path),
                None if entry.manifest.header.partition_spec.is_unpartitioned() => Scope::Table,
                None => Scope::Partition(entry.manifest.spec_id, partition_of(&entry.file)),
            };
            scopes.entry(scope).or_default().push(entry);
        }
        Self(scopes)
    }

    pub fn of(&self, data: &Entry, table: &IcebergTable) -> Result<Option<DeletionVector>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let path = data.file.file_path().to_owned();
        let scopes = [
            Scope::Table,
            Scope::Partition(data.manifest.spec_id, partition_of(&data.file)),
            Scope::File(path.clone()),
        ];
        let (mut found, mut by_keys) = (DeleteFiles { path, ..DeleteFiles::default() }, BTreeMap::<_, Vec<_>>::new());
        for Entry { file, sequence, .. } in scopes.iter().filter_map(|scope| self.0.get(scope)).flatten() {
            if file.content_type() == DataContentType::EqualityDeletes {
                let ids = file.equality_ids().unwrap_or_default();
                if *sequence > data.sequence && !ids.iter().any(|id| are_apart(file, &data.file, *id)) {
                    by_keys.entry(ids).or_default().push(parquet_file(file)?);
                }
            } else if *sequence >= data.sequence {
                match file.content_offset().zip(file.content_size_in_bytes()) {
                    Some((offset, size)) if file.file_format() == DataFileFormat::Puffin => {
                        let (offset, size) = (offset.max(0) as u64, (size - VECTOR_FRAME).max(0) as u64);
                        found.vector =
                            Some(DeletionVector::Stored { location: locate(file.file_path())?, offset, size });
                    }
                    _ => found.positions.push(parquet_file(file)?),
                }
            }
        }
        for (ids, files) in by_keys {
            table.check_stored(data, &ids)?;
            found.keys.push(table.deleted_keys(&ids, files)?);
        }
        let has_files = !found.positions.is_empty() || !found.keys.is_empty();
        Ok(if has_files { Some(DeletionVector::Files(Box::new(found))) } else { found.vector })
    }
}

/// The data file that all of a delete file's positions are in, if it says so.
fn only_target(file: &DataFile) -> Option<String> {
    let bounds = file.lower_bounds().get(&PATH_FIELD).zip(file.upper_bounds().get(&PATH_FIELD));
    file.referenced_data_file().or_else(|| match bounds.filter(|(least, greatest)| least == greatest)?.0.literal() {
        PrimitiveLiteral::String(path) => Some(path.clone()),
        _ => None,
    })
}

/// Whether two files' bounds show that they share no value in the column `id`.
fn are_apart(one: &DataFile, other: &DataFile, id: i32) -> bool {
    let is_below = |low: &DataFile, high: &DataFile| match (low.upper_bounds().get(&id), high.lower_bounds().get(&id)) {
        // Bounds leave out NaN, and writers disagree on the order of UUIDs.
        (Some(greatest), Some(least)) => {
            use PrimitiveLiteral::{Double, Float, UInt128};
            !matches!(least.literal(), Float(_) | Double(_) | UInt128(_)) && greatest < least
        }
        _ => false,
    };
    let has_no_null = |file: &DataFile| file.null_value_counts().get(&id) == Some(&0);
    (has_no_null(one) || has_no_null(other)) && (is_below(one, other) || is_below(other, one))
}

/// With its size.
pub(crate) fn parquet_file(file: &DataFile) -> Result<(Location, u64)> {
    let (path, format) = (file.file_path(), file.file_format());
    if format != DataFileFormat::Parquet {
        return Err(Error::unsupported(format!(
            "Headrace reads only Iceberg's Parquet files, and `{path}` is {format}."
        )));
    }
    Ok((locate(path)?, file.file_size_in_bytes()))
}

impl IcebergTable {
    fn deleted_keys(&self, ids: &[i32], files: Vec<(Location, u64)>) -> Result<DeletedKeys> {
        // A column still counts after it has been dropped. Its last type is its widest.
        let column = |id: &i32| {
            let schemas = self.metadata.schemas_iter();
            let found = schemas.filter_map(|own| Some((own.schema_id(), own.as_struct().field_by_id(*id)?)));
            found.max_by_key(|(schema_id, _)| *schema_id).map(|(_, field)| field)
        };
        let Some(columns) = ids.iter().map(column).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty()) else {
            return Err(Error::unsupported(format!(
                "{} has equality deletes by a field inside a struct, which Headrace cannot apply. Compact the table.",
                self.at.name
            )));
        };
        Ok(DeletedKeys {
            fields: columns.iter().map(|column| schema::field(column)).collect::<Result<_>>()?,
            stored_names: columns.iter().map(|column| self.stored_name(column)).collect(),
            files,
        })
    }
}
