//! How a table says which files it has.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use headrace_plan::Result;
use serde::{Deserialize, Serialize};

use crate::deletions::DeletionVector;
use crate::format::FileFormat;
use crate::listing::FileEntry;
use crate::location::Location;
use crate::names::same_name;
use crate::open::{list_data, list_table};
use crate::partition;
use crate::prune::Pruner;
use crate::stores::Stores;

const CONCURRENT_LISTINGS: usize = 32;

/// The text of each partition column's value, outermost first. The scan casts it to the column's type.
pub type PartitionValues = Vec<Option<String>>;

#[derive(Debug, Clone)]
pub struct DataFile {
    pub location: Location,
    pub size: u64,
    pub partition_values: PartitionValues,
    /// Set where it differs from the table's.
    pub format: Option<FileFormat>,
    /// The number of rows that are not deleted, if the table records it.
    pub rows: Option<u64>,
    pub deletions: Option<DeletionVector>,
    /// The value of [`FILE_ID_COLUMN`](crate::FILE_ID_COLUMN).
    pub id: i64,
}

impl DataFile {
    pub fn new(location: Location, size: u64, partition_values: PartitionValues) -> Self {
        Self { location, size, partition_values, format: None, rows: None, deletions: None, id: 0 }
    }
}

#[async_trait]
pub trait FileIndex: Send + Sync {
    /// The files that one scan may need. Using `pruner` saves work, but is optional: the scan
    /// applies the filters itself.
    async fn files(&self, pruner: &Pruner<'_>) -> Result<Vec<DataFile>>;
}

impl crate::FileTable {
    /// Every file that a scan without filters reads.
    pub async fn files(&self) -> Result<Vec<DataFile>> {
        self.index.files(&Pruner::new(self, &[])?).await
    }
}

/// Files that are already known.
#[async_trait]
impl FileIndex for Vec<DataFile> {
    async fn files(&self, pruner: &Pruner<'_>) -> Result<Vec<DataFile>> {
        Ok(pruner.keep(self.iter().collect(), |file| &file.partition_values)?.into_iter().cloned().collect())
    }
}

/// A folder that a catalog names as a partition. A table without partition columns has one, with no values.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Partition {
    pub values: PartitionValues,
    pub location: Location,
    /// Set where it differs from the table's.
    pub format: Option<FileFormat>,
}

/// Partitions whose folders are listed only when a scan needs them. A missing folder is empty.
pub struct Partitions {
    pub stores: Arc<Stores>,
    pub partitions: Vec<Partition>,
}

#[async_trait]
impl FileIndex for Partitions {
    async fn files(&self, pruner: &Pruner<'_>) -> Result<Vec<DataFile>> {
        let wanted = pruner.keep(self.partitions.iter().collect(), |partition| &partition.values)?;
        let listings: Vec<_> = wanted.into_iter().map(|partition| partition_files(&self.stores, partition)).collect();
        futures::stream::iter(listings).buffered(CONCURRENT_LISTINGS).try_concat().await
    }
}

/// A folder whose partitions are found from the names in it, when a scan needs them. A missing folder is empty.
pub struct Folder {
    pub stores: Arc<Stores>,
    pub root: Location,
    /// The partition columns, outermost first.
    pub columns: Vec<String>,
}

#[async_trait]
impl FileIndex for Folder {
    async fn files(&self, _pruner: &Pruner<'_>) -> Result<Vec<DataFile>> {
        let mut files = Vec::new();
        for FileEntry { location, size, .. } in list_table(&self.stores, &self.root).await? {
            let folders = location.relative_to(&self.root).and_then(|path| path.rsplit_once('/')).unwrap_or_default().0;
            let mut found = partition::parse_path(folders);
            let value = |column: &String| {
                let position = found.iter().position(|(name, _)| same_name(name, column, false))?;
                Some(found.swap_remove(position).1)
            };
            // As in Spark, a file outside the partitions is not part of the table.
            if let Some(values) = self.columns.iter().map(value).collect() {
                files.push(DataFile::new(location, size, values));
            }
        }
        Ok(files)
    }
}

async fn partition_files(stores: &Stores, partition: &Partition) -> Result<Vec<DataFile>> {
    // A partitioned table's commits are kept in its own folder, which the catalog watches.
    let mut entries = if partition.values.is_empty() {
        list_table(stores, &partition.location).await?
    } else {
        list_data(stores, &partition.location).await?
    };
    if entries.is_empty() {
        entries.extend(stores.file(&partition.location).await?);
    }
    let file = |FileEntry { location, size, .. }| DataFile {
        format: partition.format.clone(),
        ..DataFile::new(location, size, partition.values.clone())
    };
    Ok(entries.into_iter().map(file).collect())
}
