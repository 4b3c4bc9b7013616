//! Iceberg tables, of which a metastore keeps only the name of the latest metadata file.

use headrace_plan::{DataType, Error, Field, Result};
use headrace_storage::Location;
use hive_metastore::{
    self as thrift, EnvironmentContext, SerDeInfo, StorageDescriptor,
    ThriftHiveMetastoreAlterTableWithEnvironmentContextException as AlterTable, ThriftHiveMetastoreClient as Client,
};
use pilota::FastStr;
use volo_thrift::MaybeException::Exception;

use crate::client::{Metastore, answer};
use crate::decode::EXTERNAL_TYPE;
use crate::encode::{columns, new_storage, some};
use crate::lock::Lock;
use crate::properties::{self, Properties, get, set};
use crate::tables::{find_table, quoted, user};

/// The class of the error that [`Metastore::table`] gives for an Iceberg table.
pub const ICEBERG_TABLE: &str = "UNSUPPORTED_FEATURE.ICEBERG_TABLE_OPERATION";
const TABLE_TYPE: &str = "table_type";
const METADATA_FILE: &str = "metadata_location";
/// Locking this name, which need not be a table's, lets one writer at a time create a database.
const CREATION_LOCK: &str = "headrace_database_creation";

/// A step from one metadata file to the next.
pub struct IcebergCommit<'a> {
    pub database: &'a str,
    pub name: &'a str,
    /// `None` creates the table.
    pub previous: Option<&'a str>,
    pub metadata_file: &'a str,
    pub location: &'a str,
    /// Set if they are new. They are only for those who browse the metastore.
    pub fields: Option<&'a [Field]>,
}

pub fn only_some_statements() -> Error {
    Error::unsupported(
        "This is an Iceberg table. Headrace can query it, describe it, insert into it and drop it, but no more.",
    )
    .with_class(ICEBERG_TABLE)
}

pub(crate) fn is_iceberg(properties: &Properties) -> bool {
    get(properties, TABLE_TYPE).is_some_and(|kind| kind.eq_ignore_ascii_case("iceberg"))
}

fn metadata_file(stored: &thrift::Table) -> Option<&str> {
    get(stored.parameters.as_ref().filter(|properties| is_iceberg(properties))?, METADATA_FILE)
}

impl Metastore {
    /// The table's latest metadata file, unless there is no such table.
    pub async fn iceberg_metadata(&self, database: &str, name: &str) -> Result<Option<String>> {
        let Some(stored) = find_table(&self.connect().await?, database, name).await? else { return Ok(None) };
        match metadata_file(&stored) {
            Some(file) => Ok(Some(file.to_owned())),
            None => Err(Error::invalid(format!("{} is not an Iceberg table.", quoted(database, name)))),
        }
    }

    /// Where the database is. If there is none it is made, at `location` or else where the metastore chooses.
    pub async fn ensure_database(&self, name: &str, location: Option<Location>) -> Result<Location> {
        if let Some(database) = self.database(name).await? {
            return Ok(database.location);
        }
        let location_uri = location.and_then(|location| some(&location.qualified()));
        let new = thrift::Database { name: some(name), location_uri, ..Default::default() };
        // Of two requests at once, the one that fails deletes the database's folder, with all that is in it by then.
        let client = self.connect().await?;
        let lock = Lock::request(&client, name, CREATION_LOCK).await?;
        lock.hold(async {
            if self.database(name).await?.is_none() {
                answer(client.create_database(new).await, format!("create the database `{name}`"))?;
            }
            let made = self.database(name).await?.map(|database| database.location);
            made.ok_or_else(|| Error::failed(format!("The database `{name}` was dropped as it was made.")))
        })
        .await
    }

    /// False if the table is no longer at the previous file. After an error the commit may have been made.
    pub async fn commit_iceberg(&self, commit: &IcebergCommit<'_>) -> Result<bool> {
        let client = self.connect().await?;
        let lock = Lock::request(&client, commit.database, commit.name).await?;
        lock.hold(async {
            match (find_table(&client, commit.database, commit.name).await?, commit.previous) {
                (None, None) => commit.create(&client).await.map(|()| true),
                (Some(stored), Some(previous))
                    if metadata_file(&stored) == Some(previous) && lock.is_held().await? =>
                {
                    commit.alter(&client, stored, previous).await.map(|()| true)
                }
                _ => Ok(false),
            }
        })
        .await
    }
}

impl IcebergCommit<'_> {
    fn columns(&self) -> Option<Vec<thrift::FieldSchema>> {
        let for_hive = |leaf: &DataType| if leaf.is_timestamp() { DataType::Timestamp } else { leaf.clone() };
        let fields =
            self.fields?.iter().map(|field| Field::nullable(&field.name, field.data_type.map_leaves(&for_hive)));
        Some(columns(&fields.collect::<Vec<_>>(), None))
    }

    async fn create(&self, client: &Client) -> Result<()> {
        let storage = StorageDescriptor {
            cols: self.columns(),
            location: some(self.location),
            input_format: some("org.apache.hadoop.mapred.FileInputFormat"),
            output_format: some("org.apache.hadoop.mapred.FileOutputFormat"),
            serde_info: Some(SerDeInfo {
                name: None,
                serialization_lib: some("org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe"),
                parameters: None,
            }),
            ..new_storage()
        };
        let own = [(properties::EXTERNAL, "TRUE"), (TABLE_TYPE, "ICEBERG"), (METADATA_FILE, self.metadata_file)];
        let table = thrift::Table {
            db_name: some(self.database),
            table_name: some(self.name),
            owner: Some(user()),
            sd: Some(storage),
            partition_keys: Some(Vec::new()),
            parameters: Some(properties_of(&own)),
            table_type: some(EXTERNAL_TYPE),
            ..Default::default()
        };
        answer(client.create_table(table).await, format!("create {}", quoted(self.database, self.name)))
    }

    async fn alter(&self, client: &Client, mut stored: thrift::Table, previous: &str) -> Result<()> {
        let own = stored.parameters.get_or_insert_default();
        // Iceberg's Java library copies these from the metadata.
        let is_outdated = |name: &str| name.starts_with("current-") || name == "snapshot-count";
        own.retain(|name, _| !properties::is_statistic(name) && !is_outdated(name));
        set(own, METADATA_FILE, self.metadata_file);
        set(own, "previous_metadata_location", previous);
        // From Hive 2.3.10 and 4.0 on, this also guards against writers that take no lock.
        let context = properties_of(&[
            ("expected_parameter_key", METADATA_FILE),
            ("expected_parameter_value", previous),
            ("DO_NOT_UPDATE_STATS", "true"),
        ]);
        let send = |table| {
            let (database, name) = (FastStr::new(self.database), FastStr::new(self.name));
            let context = EnvironmentContext { properties: Some(context.clone()) };
            client.alter_table_with_environment_context(database, name, table, context)
        };
        let action = format!("alter {}", quoted(self.database, self.name));
        if let Some(cols) = self.columns() {
            let sd = stored.sd.clone().map(|storage| StorageDescriptor { cols: Some(cols), ..storage });
            match send(thrift::Table { sd, ..stored.clone() }).await {
                // Hive may forbid a change of types, and then keeps the old columns.
                Ok(Exception(AlterTable::O1(_))) => {}
                reply => return answer(reply, action),
            }
        }
        answer(send(stored).await, action)
    }
}

fn properties_of(pairs: &[(&str, &str)]) -> Properties {
    pairs.iter().map(|(name, value)| (FastStr::new(name), FastStr::new(value))).collect()
}
