//! The partitions of a table that registers them.

use std::sync::Arc;

use async_trait::async_trait;
use headrace_plan::Result;
use headrace_storage::partition::{self, DEFAULT_PARTITION};
use headrace_storage::{DataFile, FileIndex, Partition, PartitionValues, Partitions, Pruner, Stores};
use hive_metastore::{self as thrift, StorageDescriptor, ThriftHiveMetastoreClient as Client};
use pilota::FastStr;
use volo_thrift::MaybeException;

use crate::client::{Metastore, answer};
use crate::encode::some;
use crate::model::{Content, Table};
use crate::properties::Properties;
use crate::tables::get_table;
use crate::{decode, filter, properties, serdes};

const PARTITIONS_PER_CALL: usize = 500;
const NO_LIMIT: i16 = -1;

impl Metastore {
    pub async fn partitions(&self, table: &Table) -> Result<Vec<Partition>> {
        let calls = Calls::new(self, table).await?;
        calls.decode(calls.by_names(calls.names().await?).await?)
    }

    /// None of them may exist yet. They take the table's format.
    pub async fn add_partitions(&self, table: &Table, partitions: &[Partition]) -> Result<()> {
        let calls = Calls::new(self, table).await?;
        let storage = get_table(&calls.client, &table.database, &table.name).await?.sd.unwrap_or_default();
        let new = |partition: &Partition| thrift::Partition {
            values: Some(stored_values(&partition.values)),
            db_name: some(&table.database),
            table_name: some(&table.name),
            sd: Some(StorageDescriptor { location: some(&partition.location.qualified()), ..storage.clone() }),
            parameters: Some(Properties::default()),
            ..Default::default()
        };
        for some_partitions in partitions.chunks(PARTITIONS_PER_CALL) {
            answer(calls.client.add_partitions(some_partitions.iter().map(new).collect()).await, calls.action("add"))?;
        }
        Ok(())
    }

    /// Points existing partitions at their `location`s and drops their statistics, so call it after writing to them.
    pub async fn alter_partitions(&self, table: &Table, partitions: &[Partition]) -> Result<()> {
        let calls = Calls::new(self, table).await?;
        for some_partitions in partitions.chunks(PARTITIONS_PER_CALL) {
            let mut stored =
                calls.by_names(some_partitions.iter().map(|partition| calls.name(&partition.values)).collect()).await?;
            for old in &mut stored {
                let new = some_partitions.iter().find(|new| old.values == Some(stored_values(&new.values)));
                if let Some((storage, new)) = old.sd.as_mut().zip(new) {
                    storage.location = some(&new.location.qualified());
                }
                old.parameters.iter_mut().for_each(|all| all.retain(|name, _| !properties::is_statistic(name)));
            }
            answer(
                calls.client.alter_partitions(calls.database(), calls.table(), stored).await,
                calls.action("alter"),
            )?;
        }
        Ok(())
    }

    pub async fn drop_partitions(&self, table: &Table, partitions: &[Partition]) -> Result<()> {
        let calls = Calls::new(self, table).await?;
        for partition in partitions {
            let reply = calls
                .client
                .drop_partition(calls.database(), calls.table(), stored_values(&partition.values), false)
                .await;
            answer(reply, calls.action("drop"))?;
        }
        Ok(())
    }

    /// An index that asks, for each scan, for just the partitions that its filters leave.
    pub fn partition_index(&self, table: &Table, stores: &Arc<Stores>) -> Arc<dyn FileIndex> {
        Arc::new(Index { metastore: self.clone(), table: table.clone(), stores: Arc::clone(stores) })
    }
}

struct Index {
    metastore: Metastore,
    table: Table,
    stores: Arc<Stores>,
}

#[async_trait]
impl FileIndex for Index {
    async fn files(&self, pruner: &Pruner<'_>) -> Result<Vec<DataFile>> {
        let calls = Calls::new(&self.metastore, &self.table).await?;
        let stored = match calls.by_filter(pruner).await {
            Some(stored) => stored,
            None => {
                let values = |name: &FastStr| partition::parse_path(name).into_iter().map(|(_, value)| value).collect();
                let named: Vec<(PartitionValues, FastStr)> =
                    calls.names().await?.into_iter().map(|name| (values(&name), name)).collect();
                calls
                    .by_names(pruner.keep(named, |(values, _)| values)?.into_iter().map(|(_, name)| name).collect())
                    .await?
            }
        };
        Partitions { stores: Arc::clone(&self.stores), partitions: calls.decode(stored)? }.files(pruner).await
    }
}

fn stored_values(values: &PartitionValues) -> Vec<FastStr> {
    let stored = |value: &Option<String>| {
        FastStr::new(value.as_deref().filter(|value| !value.is_empty()).unwrap_or(DEFAULT_PARTITION))
    };
    values.iter().map(stored).collect()
}

/// Calls about one table's partitions.
struct Calls<'a> {
    client: Client,
    table: &'a Table,
}

impl<'a> Calls<'a> {
    async fn new(metastore: &Metastore, table: &'a Table) -> Result<Self> {
        Ok(Self { client: metastore.connect().await?, table })
    }

    fn database(&self) -> FastStr {
        FastStr::new(&self.table.database)
    }

    fn table(&self) -> FastStr {
        FastStr::new(&self.table.name)
    }

    fn action(&self, verb: &str) -> String {
        format!("{verb} partitions of `{}`.`{}`", self.table.database, self.table.name)
    }

    fn name(&self, values: &PartitionValues) -> FastStr {
        let columns: Vec<String> = self.table.partition_columns.iter().map(|column| column.to_lowercase()).collect();
        partition::path(columns.iter().map(String::as_str).zip(values.iter().map(Option::as_deref))).into()
    }

    async fn names(&self) -> Result<Vec<FastStr>> {
        answer(self.client.get_partition_names(self.database(), self.table(), NO_LIMIT).await, self.action("list"))
    }

    async fn by_names(&self, names: Vec<FastStr>) -> Result<Vec<thrift::Partition>> {
        let mut stored = Vec::new();
        for some_names in names.chunks(PARTITIONS_PER_CALL) {
            let reply = self.client.get_partitions_by_names(self.database(), self.table(), some_names.to_vec()).await;
            stored.extend(answer(reply, self.action("read"))?);
        }
        Ok(stored)
    }

    /// `None` if there is no such filter, or the server declines it, as some do for numbers.
    async fn by_filter(&self, pruner: &Pruner<'_>) -> Option<Vec<thrift::Partition>> {
        let filter = filter::translate(pruner.partition_filters())?;
        match self.client.get_partitions_by_filter(self.database(), self.table(), filter.into(), NO_LIMIT).await {
            Ok(MaybeException::Ok(stored)) => Some(stored),
            _ => None,
        }
    }

    fn decode(&self, stored: Vec<thrift::Partition>) -> Result<Vec<Partition>> {
        let overrides =
            self.table.properties.iter().map(|(name, value)| (FastStr::new(name), FastStr::new(value))).collect();
        let decode = |stored: thrift::Partition| {
            let storage = stored.sd.unwrap_or_default();
            let format = match &self.table.content {
                Content::Files { format, hive: true } => {
                    Some(serdes::hive_format(&storage, &overrides)?).filter(|own| own != format)
                }
                _ => None,
            };
            let value = |value: &FastStr| (value != DEFAULT_PARTITION).then(|| value.to_string());
            Ok(Partition {
                values: stored.values.iter().flatten().map(value).collect(),
                location: decode::location(&storage.location)?,
                format,
            })
        };
        let mut partitions: Vec<Partition> = stored.into_iter().map(decode).collect::<Result<_>>()?;
        partitions.sort_by(|a, b| a.values.cmp(&b.values));
        Ok(partitions)
    }
}
