//! A Hive Metastore as a catalog. Its client writes each metadata file.

use std::io::Read;
use std::sync::Arc;

use async_trait::async_trait;
use headrace_metastore::{IcebergCommit, Metastore};
use headrace_plan::{Error, Result};
use headrace_storage::write::files;
use headrace_storage::{Location, Stores};
use iceberg::spec::{TableMetadata, TableMetadataBuilder};
use iceberg::{TableCreation, TableUpdate};
use uuid::Uuid;

use super::{Catalog, Verdict, Version, parse_metadata};
use crate::connection::Connection;
use crate::io::{self, refused, unreadable};
use crate::schema;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(super) struct Hive {
    metastore: Metastore,
    stores: Arc<Stores>,
    warehouse: Option<String>,
    database: String,
    table: String,
}

impl Hive {
    pub fn new(
        connection: &Connection,
        uris: &str,
        namespace: &[String],
        table: &str,
        stores: &Arc<Stores>,
    ) -> Result<Self> {
        let [database] = namespace else {
            return Err(Error::invalid(format!("A Hive Metastore has no nested namespace `{}`.", namespace.join("."))));
        };
        Ok(Self {
            metastore: Metastore::new(uris)?,
            stores: Arc::clone(stores),
            warehouse: connection.get("warehouse").map(str::to_owned),
            database: database.to_lowercase(),
            table: table.to_lowercase(),
        })
    }
}

#[async_trait]
impl Catalog for Hive {
    async fn load(&self) -> Result<Option<Version>> {
        let Some(file) = self.metastore.iceberg_metadata(&self.database, &self.table).await? else { return Ok(None) };
        let content = io::read(&self.stores, &file).await?;
        let mut plain = Vec::new();
        if content.starts_with(&GZIP_MAGIC) {
            flate2::read::GzDecoder::new(&content[..]).read_to_end(&mut plain).map_err(|e| unreadable(&file, e))?;
        }
        let json = serde_json::from_slice(if plain.is_empty() { &content } else { &plain });
        Ok(Some(Version { metadata: parse_metadata(json.map_err(|e| unreadable(&file, e))?)?, file: Some(file) }))
    }

    async fn stage(&self, mut creation: TableCreation) -> Result<Option<Version>> {
        for name in [&self.database, &self.table] {
            if !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                let message = format!("A Hive Metastore's names have only letters, digits and `_`, unlike `{name}`.");
                return Err(Error::analysis("INVALID_SCHEMA_OR_RELATION_NAME", message));
            }
        }
        let usual = self.warehouse.as_ref().map(|warehouse| io::locate(&format!("{warehouse}/{}.db", self.database)));
        let database: Location = self.metastore.ensure_database(&self.database, usual.transpose()?).await?;
        creation.location.get_or_insert(database.join(&self.table)?.qualified());
        let built = TableMetadataBuilder::from_table_creation(creation).and_then(TableMetadataBuilder::build);
        Ok(Some(Version { metadata: Arc::new(built.map_err(refused)?.metadata), file: None }))
    }

    async fn commit(&self, base: &Version, _: Vec<TableUpdate>, next: &TableMetadata) -> Result<Verdict> {
        let previous = base.file.as_deref();
        let number = previous.and_then(|file| file.rsplit('/').next()?.split_once('-')?.0.parse::<u32>().ok());
        let (folder, number) = (next.metadata_location().map_err(refused)?, number.map_or(0, |number| number + 1));
        let file = format!("{folder}/{number:05}-{}.metadata.json", Uuid::new_v4());
        io::write(&self.stores, &file, serde_json::to_vec(next).map_err(Error::internal)?).await?;

        let has_new_columns = previous.is_none() || next.current_schema_id() != base.metadata.current_schema_id();
        let fields = schema::fields(next.current_schema())?;
        let commit = IcebergCommit {
            database: &self.database,
            name: &self.table,
            previous,
            metadata_file: &file,
            location: next.location(),
            fields: has_new_columns.then_some(&fields),
        };
        Ok(match self.metastore.commit_iceberg(&commit).await {
            Ok(true) => Verdict::Committed,
            Ok(false) => {
                files::delete(&self.stores, &io::locate(&folder)?, vec![io::locate(&file)?]).await?;
                Verdict::Lost
            }
            Err(error) => Verdict::Unknown(error),
        })
    }

    async fn drop_table(&self) -> Result<()> {
        self.metastore.drop_table(&self.database, &self.table).await
    }
}
