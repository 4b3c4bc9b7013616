//! Databases, tables and views.

use headrace_plan::relation::TableName;
use headrace_plan::{Error, Result};
use hive_metastore::{
    self as thrift, GetTableRequest, ThriftHiveMetastoreClient as Client,
    ThriftHiveMetastoreCreateDatabaseException as CreateDatabase,
    ThriftHiveMetastoreCreateTableException as CreateTable, ThriftHiveMetastoreGetDatabaseException as GetDatabase,
    ThriftHiveMetastoreGetTableException as GetTable, ThriftHiveMetastoreGetTableReqException as GetTableReq,
};
use itertools::Itertools;
use pilota::FastStr;
use volo_thrift::ClientError;
use volo_thrift::MaybeException::Exception;

use crate::client::{Metastore, answer};
use crate::encode::some;
use crate::model::{Database, Table};
use crate::{decode, encode, properties};

pub(crate) fn quoted(database: &str, table: &str) -> TableName {
    TableName(vec![database.to_owned(), table.to_owned()])
}

pub(crate) fn user() -> FastStr {
    std::env::var("USER").unwrap_or_else(|_| "headrace".to_owned()).into()
}

fn sorted(names: Vec<FastStr>) -> Vec<String> {
    names.iter().map(FastStr::to_string).sorted().collect()
}

impl Metastore {
    pub async fn database_names(&self) -> Result<Vec<String>> {
        answer(self.connect().await?.get_all_databases().await, "list the databases").map(sorted)
    }

    pub async fn database(&self, name: &str) -> Result<Option<Database>> {
        let stored = match self.connect().await?.get_database(FastStr::new(name)).await {
            Ok(Exception(GetDatabase::O1(_))) => return Ok(None),
            reply => answer(reply, format!("read the database `{name}`"))?,
        };
        let comment = Some(decode::text(&stored.description)).filter(|comment| !comment.is_empty());
        Ok(Some(Database {
            name: decode::text(&stored.name),
            location: decode::location(&stored.location_uri)?,
            comment,
        }))
    }

    pub async fn create_database(&self, Database { name, location, comment }: &Database) -> Result<()> {
        let stored = thrift::Database {
            name: some(name),
            description: some(comment.as_deref().unwrap_or_default()),
            location_uri: some(&location.qualified()),
            parameters: Some(Default::default()),
            ..Default::default()
        };
        match self.connect().await?.create_database(stored).await {
            Ok(Exception(CreateDatabase::O1(_))) => {
                Err(Error::analysis("SCHEMA_ALREADY_EXISTS", format!("The database `{name}` already exists.")))
            }
            reply => answer(reply, format!("create the database `{name}`")),
        }
    }

    /// The database must have no tables.
    pub async fn drop_database(&self, name: &str) -> Result<()> {
        answer(
            self.connect().await?.drop_database(FastStr::new(name), false, false).await,
            format!("drop the database `{name}`"),
        )
    }

    /// Tables and views.
    pub async fn table_names(&self, database: &str) -> Result<Vec<String>> {
        let reply = self.connect().await?.get_all_tables(FastStr::new(database)).await;
        answer(reply, format!("list the tables of `{database}`")).map(sorted)
    }

    /// Refuses a table that Headrace could not read rightly, such as a Hive ACID table.
    pub async fn table(&self, database: &str, name: &str) -> Result<Option<Table>> {
        let stored = find_table(&self.connect().await?, database, name).await?;
        stored
            .map(|stored| decode::table(&stored).map_err(|error| error.at(format!("table {}", quoted(database, name)))))
            .transpose()
    }

    /// Whether the name is a view's. This works whatever a table's format.
    pub async fn is_view(&self, database: &str, name: &str) -> Result<bool> {
        let stored = find_table(&self.connect().await?, database, name).await?;
        Ok(stored.is_some_and(|stored| stored.table_type.as_deref() == Some(decode::VIEW_TYPE)))
    }

    pub async fn create_table(&self, table: &Table) -> Result<()> {
        let name = quoted(&table.database, &table.name);
        let stored = encode::table(table, thrift::Table { owner: Some(user()), ..Default::default() })?;
        match self.connect().await?.create_table(stored).await {
            Ok(Exception(CreateTable::O1(_))) => Err(Error::analysis(
                "TABLE_OR_VIEW_ALREADY_EXISTS",
                format!("The table or view {name} already exists."),
            )),
            reply => answer(reply, format!("create {name}")),
        }
    }

    /// Stores a changed definition, location included, in one step. It also drops the table's
    /// statistics, so call it after any write.
    pub async fn alter_table(&self, table: &Table) -> Result<()> {
        let client = self.connect().await?;
        let stored = encode::table(table, get_table(&client, &table.database, &table.name).await?)?;
        replace_table(&client, &table.database, &table.name, stored).await
    }

    /// The metastore itself moves a managed table's folder.
    pub async fn rename_table(&self, table: &Table, database: &str, name: &str) -> Result<()> {
        let client = self.connect().await?;
        let before = get_table(&client, &table.database, &table.name).await?;
        let old_location = before.sd.as_ref().and_then(|storage| storage.location.clone());
        let renamed = thrift::Table { db_name: some(database), table_name: some(name), ..before };
        replace_table(&client, &table.database, &table.name, renamed).await?;

        // It knows nothing of Spark's own record of the location.
        let mut after = get_table(&client, database, name).await?;
        if let Some(storage) = after.sd.as_mut().filter(|storage| storage.location != old_location)
            && let Some(serde_properties) = storage.serde_info.as_mut().and_then(|serde| serde.parameters.as_mut())
            && let Some(path) = serde_properties.get_mut(properties::PATH)
            && decode::location(&old_location).ok() == table.location
        {
            *path = storage.location.clone().unwrap_or_default();
            replace_table(&client, database, name, after).await?;
        }
        Ok(())
    }

    pub async fn drop_table(&self, database: &str, name: &str) -> Result<()> {
        let reply = self.connect().await?.drop_table(FastStr::new(database), FastStr::new(name), false).await;
        answer(reply, format!("drop {}", quoted(database, name)))
    }
}

async fn replace_table(client: &Client, database: &str, name: &str, stored: thrift::Table) -> Result<()> {
    let reply = client.alter_table(FastStr::new(database), FastStr::new(name), stored).await;
    answer(reply, format!("alter {}", quoted(database, name)))
}

pub(crate) async fn get_table(client: &Client, database: &str, name: &str) -> Result<thrift::Table> {
    let message = || format!("The table {} no longer exists.", quoted(database, name));
    find_table(client, database, name).await?.ok_or_else(|| Error::analysis("TABLE_OR_VIEW_NOT_FOUND", message()))
}

/// Hive 4 has only the first of these calls, and Hive before 2.3 only the second.
pub(crate) async fn find_table(client: &Client, database: &str, name: &str) -> Result<Option<thrift::Table>> {
    let action = format!("read {}", quoted(database, name));
    let request = GetTableRequest { db_name: FastStr::new(database), tbl_name: FastStr::new(name), capabilities: None };
    match client.get_table_req(request.clone()).await {
        Ok(Exception(GetTableReq::O2(_))) => Ok(None),
        Err(ClientError::Application(_)) => match client.get_table(request.db_name, request.tbl_name).await {
            Ok(Exception(GetTable::O2(_))) => Ok(None),
            reply => answer(reply, action).map(Some),
        },
        reply => answer(reply, action).map(|result| Some(result.table)),
    }
}
