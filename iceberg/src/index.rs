//! The files of a snapshot that a scan needs.

use std::sync::Arc;

use async_trait::async_trait;
use headrace_functions::Semantics;
use headrace_plan::relation::Options;
use headrace_plan::{DataType, Error, Result};
use headrace_storage::{DataFile, FileFormat, FileIndex, FileTable, Format, Pruner, UUIDS_AS_TEXT};
use iceberg::spec::{ManifestContentType, ManifestFile, NestedFieldRef, PartitionField, PrimitiveType, Transform};

use crate::deletes::{Deletes, parquet_file};
use crate::manifests::Entry;
use crate::prune::Extent;
use crate::table::IcebergTable;
use crate::{schema, values};

struct SnapshotIndex {
    table: IcebergTable,
    data: Vec<ManifestFile>,
    deletes: Vec<ManifestFile>,
    /// The columns that every file is partitioned by, whose values come from the manifests.
    constants: Vec<(NestedFieldRef, DataType)>,
}

/// Every data file of a snapshot, for a write that replaces some of them.
pub struct LiveFiles {
    index: SnapshotIndex,
    deletes: Deletes,
    pub(crate) entries: Vec<Entry>,
}

fn is_identity_of(field: &PartitionField, id: i32) -> bool {
    field.source_id == id && field.transform == Transform::Identity
}

impl IcebergTable {
    pub async fn scan(&self, semantics: &Semantics) -> Result<FileTable> {
        let index = SnapshotIndex::new(self).await?;
        self.file_table(&index.constant_names(), Arc::new(index), semantics)
    }

    pub async fn live_files(&self) -> Result<LiveFiles> {
        let index = SnapshotIndex::new(self).await?;
        let (entries, deletes) = index.read(index.data.clone()).await?;
        Ok(LiveFiles { index, deletes, entries })
    }

    pub(crate) fn file_table(
        &self,
        partition_columns: &[String],
        index: Arc<dyn FileIndex>,
        semantics: &Semantics,
    ) -> Result<FileTable> {
        let options = Options::from_iter([(UUIDS_AS_TEXT, "true"), ("datetimeRebaseMode", "CORRECTED")]);
        let format = FileFormat { kind: Format::Parquet, options };
        let table = FileTable::new(format, &self.fields, partition_columns, index, semantics)?;
        Ok(table.with_stored_names(&self.stored_names()))
    }

    /// Refuses a file that was taken over from a Hive table, if only its partition has one of the columns `ids`.
    pub(crate) fn check_stored(&self, entry: &Entry, ids: &[i32]) -> Result<()> {
        let is_lacking = |field: &PartitionField| {
            ids.iter().any(|id| is_identity_of(field, *id) && !entry.file.column_sizes().contains_key(id))
        };
        match entry.partition_fields().find(|(field, value)| value.is_some() && is_lacking(field)) {
            Some((field, _)) if self.mapping.is_some() => Err(Error::unsupported(format!(
                "`{}` has `{}` only as its partition's value, and {} has since been partitioned anew or had rows \
                 deleted by it. Headrace cannot read that. Rewrite the table's data files.",
                entry.file.file_path(),
                field.name,
                self.at.name
            ))),
            _ => Ok(()),
        }
    }
}

impl SnapshotIndex {
    async fn new(table: &IcebergTable) -> Result<Self> {
        let manifests = table.manifests().await?.into_iter();
        let (data, deletes): (Vec<_>, _) =
            manifests.partition(|manifest| manifest.content == ManifestContentType::Data);
        let constant = |column: &NestedFieldRef| {
            let is_partitioned = |manifest: &ManifestFile| {
                let spec = table.metadata.partition_spec_by_id(manifest.partition_spec_id);
                spec.is_some_and(|spec| spec.fields().iter().any(|field| is_identity_of(field, column.id)))
            };
            let has_text = column.field_type.as_primitive_type()? != &PrimitiveType::Uuid;
            let data_type = schema::leaf_type(&column.field_type).filter(|own| has_text && *own != DataType::Binary)?;
            (!data.is_empty() && data.iter().all(is_partitioned)).then(|| (Arc::clone(column), data_type))
        };
        let constants = table.schema.as_struct().fields().iter().filter_map(constant).collect();
        Ok(Self { table: table.clone(), data, deletes, constants })
    }

    fn constant_names(&self) -> Vec<String> {
        self.constants.iter().map(|(column, _)| column.name.clone()).collect()
    }

    async fn read(&self, data: Vec<ManifestFile>) -> Result<(Vec<Entry>, Deletes)> {
        let (entries, deletes) =
            futures::try_join!(self.table.entries(data), self.table.entries(self.deletes.clone()))?;
        Ok((entries, Deletes::new(deletes)))
    }

    /// Whether the filters on constants rule out a manifest of one partition.
    fn excludes(&self, extent: &Extent<'_>, pruner: &Pruner<'_>) -> bool {
        let only_value = |(column, data_type): &(NestedFieldRef, DataType)| {
            let (_, (first, last)) = extent.partitions.iter().find(|(field, _)| is_identity_of(field, column.id))?;
            values::to_text(first, data_type).ok().filter(|_| first == last).map(Some)
        };
        let Some(values) = self.constants.iter().map(only_value).collect::<Option<Vec<_>>>() else { return false };
        pruner.keep(vec![values], |values| values).is_ok_and(|kept| kept.is_empty())
    }

    fn data_file(&self, entry: &Entry, deletes: &Deletes) -> Result<DataFile> {
        let value = |(column, data_type): &(NestedFieldRef, DataType)| {
            let found = entry.partition_fields().find(|(field, _)| is_identity_of(field, column.id));
            let unlike = || Error::failed(format!("`{}` is not of its partition spec.", entry.manifest.path));
            found.ok_or_else(unlike)?.1.map(|value| values::to_text(value, data_type)).transpose()
        };
        if self.table.mapping.is_some() {
            let all = self.table.schema.field_id_to_fields().keys().copied();
            let stored = all.filter(|id| self.constants.iter().all(|(column, _)| column.id != *id));
            self.table.check_stored(entry, &stored.collect::<Vec<_>>())?;
        }
        let (location, size) = parquet_file(&entry.file)?;
        let deletions = deletes.of(entry, &self.table)?;
        Ok(DataFile {
            rows: Some(entry.file.record_count()).filter(|_| deletions.is_none()),
            deletions,
            ..DataFile::new(location, size, self.constants.iter().map(value).collect::<Result<_>>()?)
        })
    }
}

#[async_trait]
impl FileIndex for SnapshotIndex {
    async fn files(&self, pruner: &Pruner<'_>) -> Result<Vec<DataFile>> {
        let extents: Vec<_> = self.data.iter().map(|manifest| Extent::of_manifest(manifest, &self.table)).collect();
        let judged = self.data.iter().zip(&extents).zip(self.table.may_match(&extents, pruner)?);
        let wanted = judged.filter(|((_, extent), may_match)| *may_match && !self.excludes(extent, pruner));
        let wanted = wanted.map(|((manifest, _), _)| manifest.clone()).collect();
        let (mut entries, deletes) = self.read(wanted).await?;

        entries.sort_by(|a, b| (a.sequence, a.file.file_path()).cmp(&(b.sequence, b.file.file_path())));
        let may_match = self.table.may_match(&entries.iter().map(Extent::of_file).collect::<Vec<_>>(), pruner)?;
        let wanted = entries.iter().zip(may_match).filter(|(_, may_match)| *may_match);
        wanted.map(|(entry, _)| self.data_file(entry, &deletes)).collect()
    }
}

impl LiveFiles {
    /// The position of each.
    pub fn all(&self) -> Vec<usize> {
        (0..self.entries.len()).collect()
    }

    /// The rows of the files at `positions`, each with its file's position as its id.
    pub fn scan(&self, positions: &[usize], semantics: &Semantics) -> Result<FileTable> {
        let file = |position: &usize| {
            Ok(DataFile { id: *position as i64, ..self.index.data_file(&self.entries[*position], &self.deletes)? })
        };
        let files: Vec<DataFile> = positions.iter().map(file).collect::<Result<_>>()?;
        Ok(self.index.table.file_table(&self.index.constant_names(), Arc::new(files), semantics)?.with_row_ids())
    }
}
