//! Changes to a registry, as values. A command lists them after its checks and before its commit, so that
//! another driver can take those that are left.

use std::collections::HashSet;
use std::sync::Arc;

use headrace_metastore::Metastore;
use headrace_plan::{Result, Settings};
use headrace_storage::write::drop_folder;
use headrace_storage::{Location, Partition, Stores};
use serde::{Deserialize, Serialize};

use crate::entry::{Database, Entry, Name};
use crate::metastore::HiveRegistry;
use crate::registry::Registry;
use crate::warehouse::Warehouse;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Step {
    CreateDatabase { name: String, location: Option<Location>, comment: Option<String> },
    DropDatabase(Database),
    CreateTable(Entry),
    AlterTable(Entry),
    RenameTable { entry: Entry, to: Name, database: Database },
    DropTable(Entry),
    DeleteFolder(Entry),
    AddPartitions(Entry, Vec<Partition>),
    DropPartitions(Entry, Vec<Partition>),
    ForgetStatistics(Entry, Vec<Partition>),
}

/// Says which registry a session uses.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct RegistryAddress {
    pub warehouse: Location,
    pub metastore: Option<String>,
}

impl RegistryAddress {
    pub fn open(&self, stores: &Arc<Stores>, settings: &Arc<Settings>) -> Result<Box<dyn Registry>> {
        let (stores, root) = (Arc::clone(stores), self.warehouse.clone());
        Ok(match &self.metastore {
            Some(uris) => Box::new(HiveRegistry { metastore: Metastore::new(uris)?, stores, warehouse: root }),
            None => Box::new(Warehouse { stores, settings: Arc::clone(settings), root }),
        })
    }
}

impl Step {
    pub async fn take(self, registry: &dyn Registry, stores: &Arc<Stores>, settings: &Settings) -> Result<()> {
        match self {
            Self::CreateDatabase { name, location, comment } => {
                registry.create_database(&name, location, comment).await
            }
            Self::DropDatabase(database) => registry.drop_database(&database).await,
            Self::CreateTable(entry) => registry.create_table(&entry).await,
            Self::AlterTable(entry) => registry.alter_table(&entry).await,
            Self::RenameTable { entry, to, database } => registry.rename_table(&entry, &to, &database).await,
            Self::DropTable(entry) => registry.drop_table(&entry).await,
            Self::DeleteFolder(entry) => {
                let unproven = entry.ownership().filter(|_| !entry.declared);
                drop_folder(stores, &entry.location, unproven, settings).await
            }
            Self::AddPartitions(_, partitions) | Self::DropPartitions(_, partitions) if partitions.is_empty() => Ok(()),
            Self::AddPartitions(entry, partitions) => registry.add_partitions(&entry, &partitions).await,
            Self::DropPartitions(entry, partitions) => registry.drop_partitions(&entry, &partitions).await,
            Self::ForgetStatistics(entry, partitions) => registry.forget_statistics(&entry, &partitions).await,
        }
    }

    /// What is left of a step that may have been taken, in whole or in part.
    pub async fn remainder(mut self, registry: &dyn Registry) -> Result<Option<Self>> {
        let is_adding = matches!(self, Self::AddPartitions(..));
        let is_needed = match &mut self {
            Self::CreateDatabase { name, .. } => registry.database(name).await?.is_none(),
            Self::DropDatabase(database) => registry.database(&database.name).await?.is_some(),
            Self::CreateTable(entry) => registry.table(&entry.name).await?.is_none_or(|found| !found.declared),
            Self::RenameTable { entry, .. } | Self::DropTable(entry) => registry.table(&entry.name).await?.is_some(),
            Self::AddPartitions(entry, partitions) | Self::DropPartitions(entry, partitions) => {
                let recorded = registry.recorded_partitions(entry).await?;
                let recorded: HashSet<_> = recorded.iter().map(|partition| &partition.values).collect();
                partitions.retain(|partition| recorded.contains(&partition.values) != is_adding);
                true
            }
            Self::AlterTable(_) | Self::DeleteFolder(_) | Self::ForgetStatistics(..) => true,
        };
        Ok(is_needed.then_some(self))
    }
}
