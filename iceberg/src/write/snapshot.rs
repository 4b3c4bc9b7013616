//! The manifests of a new snapshot.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use headrace_plan::Result;
use iceberg::io::FileIO;
use iceberg::spec::{
    DataFile, FormatVersion, ManifestContentType, ManifestFile, ManifestListWriter, ManifestWriter,
    ManifestWriterBuilder, PartitionField, PartitionSpec, SchemaRef, Snapshot, UNASSIGNED_SEQUENCE_NUMBER,
};
use uuid::Uuid;

use super::summary::Stamp;
use crate::index::LiveFiles;
use crate::io::{self, refused};
use crate::manifests::{Entry, avro_name};
use crate::table::IcebergTable;

pub enum Removed {
    Everything,
    /// The paths of data files, by those of their manifests.
    Files(HashMap<String, HashSet<String>>),
}

impl Removed {
    pub fn nothing() -> Self {
        Self::Files(HashMap::new())
    }

    pub(super) fn is_nothing(&self) -> bool {
        matches!(self, Self::Files(files) if files.is_empty())
    }

    fn touches(&self, manifest: &ManifestFile) -> bool {
        match self {
            Self::Everything => true,
            Self::Files(files) => files.contains_key(&manifest.manifest_path),
        }
    }

    fn holds(&self, entry: &Entry) -> bool {
        match self {
            Self::Everything => true,
            Self::Files(files) => {
                files.get(&entry.manifest.path).is_some_and(|own| own.contains(entry.file.file_path()))
            }
        }
    }
}

impl LiveFiles {
    pub fn removal(&self, positions: impl IntoIterator<Item = usize>) -> Removed {
        let mut files = HashMap::<_, HashSet<_>>::new();
        for Entry { file, manifest, .. } in positions.into_iter().map(|position| &self.entries[position]) {
            files.entry(manifest.path.clone()).or_default().insert(file.file_path().to_owned());
        }
        Removed::Files(files)
    }
}

/// One try at the snapshot after the table's.
pub(super) struct Draft<'a> {
    table: &'a IcebergTable,
    pub id: i64,
    /// Part of each file's name.
    uuid: Uuid,
    pub folder: String,
    /// Where the `iceberg` crate's writers put a file, on its way to the store.
    memory: FileIO,
    pub files: Vec<String>,
}

impl<'a> Draft<'a> {
    pub fn new(table: &'a IcebergTable) -> Result<Self> {
        Ok(Self {
            table,
            id: rand::random_range(1..i64::MAX),
            uuid: Uuid::new_v4(),
            folder: table.metadata.metadata_location().map_err(refused)?,
            memory: FileIO::new_with_memory(),
            files: Vec::new(),
        })
    }

    /// `rows` is how many of the added rows are new.
    pub async fn write(&mut self, added: &[DataFile], removed: &Removed, stamp: &Stamp, rows: u64) -> Result<Snapshot> {
        let table = self.table;
        let mut manifests = Vec::new();
        if !added.is_empty() {
            let mut writer =
                self.writer(&table.schema, table.metadata.default_partition_spec(), ManifestContentType::Data)?;
            added
                .iter()
                .try_for_each(|file| writer.add_file(file.clone(), UNASSIGNED_SEQUENCE_NUMBER))
                .map_err(refused)?;
            manifests.push(self.finish(writer).await?);
        }
        let (touched, kept): (Vec<_>, Vec<_>) =
            table.manifests().await?.into_iter().partition(|own| removed.touches(own));
        let entries = table.entries(touched).await?;
        let groups: Vec<_> = entries.chunk_by(|a, b| Arc::ptr_eq(&a.manifest, &b.manifest)).collect();
        for own in groups {
            let writer = self.rewritten(own, removed)?;
            manifests.push(self.finish(writer).await?);
        }
        manifests.extend(kept);
        let list = self.write_list(manifests).await?;

        let gone: Vec<_> = entries.iter().filter(|entry| removed.holds(entry)).map(|entry| &entry.file).collect();
        Ok(Snapshot::builder()
            .with_snapshot_id(self.id)
            .with_parent_snapshot_id(table.snapshot_id())
            .with_sequence_number(table.metadata.next_sequence_number())
            .with_timestamp_ms(chrono::Utc::now().timestamp_millis().max(table.metadata.last_updated_ms()))
            .with_manifest_list(list)
            .with_summary(table.summary(added, &gone, stamp, rows))
            .with_schema_id(table.schema.schema_id())
            .build())
    }

    /// `entries` are those of one manifest.
    fn rewritten(&self, entries: &[Entry], removed: &Removed) -> Result<ManifestWriter> {
        let listed = &entries[0].manifest;
        let spec = listed.header.partition_spec.clone().with_spec_id(listed.spec_id);
        let mut writer = self.writer(&listed.header.schema, &spec, listed.header.content)?;
        for entry @ Entry { file, snapshot_id, sequence, file_sequence, .. } in entries {
            let listed = match removed.holds(entry) {
                true => writer.add_delete_file(file.clone(), *sequence, Some(*file_sequence)),
                false => writer.add_existing_file(file.clone(), *snapshot_id, *sequence, Some(*file_sequence)),
            };
            listed.map_err(refused)?;
        }
        Ok(writer)
    }

    fn writer(&self, schema: &SchemaRef, spec: &PartitionSpec, content: ManifestContentType) -> Result<ManifestWriter> {
        let output = self.memory.new_output(format!("{}/{}-m{}.avro", self.folder, self.uuid, self.files.len()));
        // The `iceberg` crate puts these names into Avro as they are.
        let fields = spec.fields().iter().map(|own| PartitionField { name: avro_name(&own.name), ..own.clone() });
        let spec = serde_json::json!({"spec-id": spec.spec_id(), "fields": fields.collect::<Vec<_>>()});
        let spec = serde_json::from_value(spec).map_err(headrace_plan::Error::internal)?;
        let builder = ManifestWriterBuilder::new(output.map_err(refused)?, Some(self.id), Arc::clone(schema), spec);
        Ok(match (self.table.metadata.format_version(), content) {
            (FormatVersion::V1, _) => builder.build_v1(),
            (_, ManifestContentType::Data) => builder.build_v2_data(),
            (_, ManifestContentType::Deletes) => builder.build_v2_deletes(),
        })
    }

    async fn finish(&mut self, writer: ManifestWriter) -> Result<ManifestFile> {
        let manifest = writer.write_manifest_file().await.map_err(refused)?;
        self.store(&manifest.manifest_path).await.map(|()| manifest)
    }

    async fn write_list(&mut self, manifests: Vec<ManifestFile>) -> Result<String> {
        let path = format!("{}/snap-{}-1-{}.avro", self.folder, self.id, self.uuid);
        let output = self.memory.new_output(&path).map_err(refused)?.writer().await.map_err(refused)?;
        let (metadata, parent) = (&self.table.metadata, self.table.snapshot_id());
        let mut writer = match metadata.format_version() {
            FormatVersion::V1 => ManifestListWriter::v1(output, self.id, parent),
            _ => ManifestListWriter::v2(output, self.id, parent, metadata.next_sequence_number()),
        };
        writer.add_manifests(manifests.into_iter()).map_err(refused)?;
        writer.close().await.map_err(refused)?;
        self.store(&path).await.map(|()| path)
    }

    async fn store(&mut self, path: &str) -> Result<()> {
        let content = self.memory.new_input(path).map_err(refused)?.read().await.map_err(refused)?;
        self.memory.delete(path).await.map_err(refused)?;
        self.files.push(path.to_owned());
        io::write(&self.table.at.stores, path, content.into()).await
    }
}
