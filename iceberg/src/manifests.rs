//! Reading a snapshot's manifests.

use std::fmt::Write;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use headrace_plan::{Error, Result};
use iceberg::spec::{
    DataFile, Literal, Manifest, ManifestFile, ManifestList, ManifestMetadata, PartitionField, PrimitiveLiteral,
};

use crate::io::{self, unreadable};
use crate::table::IcebergTable;

const CONCURRENT_READS: usize = 16;
const SPEC_HEADER: &str = "partition-spec";

/// A data file or a delete file that is part of a snapshot.
pub(crate) struct Entry {
    pub file: DataFile,
    pub manifest: Arc<Listed>,
    pub snapshot_id: i64,
    /// Decides which deletes apply to which files.
    pub sequence: i64,
    pub file_sequence: i64,
}

/// What a manifest's entries share.
pub(crate) struct Listed {
    pub path: String,
    pub spec_id: i32,
    pub header: ManifestMetadata,
}

/// A partition's values in their widest types, so that they are equal before and after a column's promotion.
pub(crate) type Partition = Vec<Option<PrimitiveLiteral>>;

impl Entry {
    /// Each field of its partition spec, with its value.
    pub fn partition_fields(&self) -> impl Iterator<Item = (&PartitionField, Option<&PrimitiveLiteral>)> {
        self.manifest.header.partition_spec.fields().iter().zip(self.file.partition().iter().map(primitive))
    }
}

fn primitive(value: Option<&Literal>) -> Option<&PrimitiveLiteral> {
    if let Literal::Primitive(value) = value? { Some(value) } else { None }
}

pub(crate) fn partition_of(file: &DataFile) -> Partition {
    let widened = |value: &PrimitiveLiteral| match value {
        PrimitiveLiteral::Int(value) => PrimitiveLiteral::Long((*value).into()),
        PrimitiveLiteral::Float(value) => PrimitiveLiteral::Double(f64::from(value.0).into()),
        other => other.clone(),
    };
    file.partition().iter().map(|value| primitive(value).map(widened)).collect()
}

impl IcebergTable {
    /// Those that have any file of the snapshot.
    pub(crate) async fn manifests(&self) -> Result<Vec<ManifestFile>> {
        let Some(snapshot) = &self.snapshot else { return Ok(Vec::new()) };
        let content = io::read(&self.at.stores, snapshot.manifest_list()).await?;
        let list = ManifestList::parse_with_version(&content, self.metadata.format_version());
        let all = list.map_err(|error| unreadable(snapshot.manifest_list(), error))?.consume_entries().into_iter();
        Ok(all.filter(|manifest| manifest.has_added_files() || manifest.has_existing_files()).collect())
    }

    /// In the order of `manifests`.
    pub(crate) async fn entries(&self, manifests: Vec<ManifestFile>) -> Result<Vec<Entry>> {
        let read = |manifest: ManifestFile| {
            let stores = Arc::clone(&self.at.stores);
            async move {
                let content = io::read(&stores, &manifest.manifest_path).await?;
                tokio::task::spawn_blocking(move || parse(&manifest, &content)).await.map_err(Error::internal)?
            }
        };
        let reads: Vec<_> = manifests.into_iter().map(read).collect();
        stream::iter(reads).buffered(CONCURRENT_READS).try_concat().await
    }
}

fn parse(listed: &ManifestFile, content: &[u8]) -> Result<Vec<Entry>> {
    let path = &listed.manifest_path;
    let renamed = with_avro_names(content).map_err(|error| unreadable(path, error))?;
    let manifest = Manifest::parse_avro(renamed.as_deref().unwrap_or(content));
    let (entries, header) = manifest.map_err(|error| unreadable(path, error))?.into_parts();
    let manifest = Arc::new(Listed { path: path.clone(), spec_id: listed.partition_spec_id, header });
    let live = entries.into_iter().filter(|entry| entry.is_alive()).map(Arc::unwrap_or_clone).map(|entry| {
        // What an entry leaves out, it has from its manifest.
        let sequence = entry.sequence_number.unwrap_or(listed.sequence_number);
        Entry {
            manifest: Arc::clone(&manifest),
            snapshot_id: entry.snapshot_id.unwrap_or(listed.added_snapshot_id),
            sequence,
            file_sequence: entry.file_sequence_number.unwrap_or(sequence),
            file: entry.data_file,
        }
    });
    Ok(live.collect())
}

/// A partition field's name as writers spell it in Avro, which allows only words.
pub(crate) fn avro_name(name: &str) -> String {
    let mut spelt = if name.starts_with(|c: char| c.is_ascii_digit()) { "_".to_owned() } else { String::new() };
    for c in name.chars() {
        if c.is_ascii_alphanumeric() || c == '_' {
            spelt.push(c);
        } else {
            let _ = write!(spelt, "_x{:X}", c as u32);
        }
    }
    spelt
}

/// The manifest with Avro's names in its partition spec, if it has others. The `iceberg` crate looks for partition
/// values under the spec's names, and takes those that it does not find as NULL.
fn with_avro_names(content: &[u8]) -> Result<Option<Vec<u8>>, Box<dyn std::error::Error>> {
    let reader = apache_avro::Reader::new(content)?;
    let mut header = reader.user_metadata().clone();
    let Some(spec) = header.get_mut(SPEC_HEADER) else { return Ok(None) };
    let mut fields: Vec<PartitionField> = serde_json::from_slice(spec)?;
    if fields.iter().all(|field| avro_name(&field.name) == field.name) {
        return Ok(None);
    }
    fields.iter_mut().for_each(|field| field.name = avro_name(&field.name));
    *spec = serde_json::to_vec(&fields)?;
    let schema = reader.writer_schema().clone();
    let mut writer = apache_avro::Writer::new(&schema, Vec::new());
    for (key, value) in header {
        writer.add_user_metadata(key, value)?;
    }
    for entry in reader {
        writer.append(entry?)?;
    }
    Ok(Some(writer.into_inner()?))
}
