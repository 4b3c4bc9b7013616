//! A REST catalog. Its server writes each metadata file.

use async_trait::async_trait;
use headrace_plan::{Error, Result, Settings};
use http::{Method, StatusCode};
use iceberg::spec::{MAIN_BRANCH, TableMetadata, TableMetadataBuilder};
use iceberg::{TableCreation, TableRequirement, TableUpdate};
use iceberg_catalog_rest::{CommitTableRequest, CreateTableRequest};
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::auth::{Client, Reply};
use super::{Catalog, Verdict, Version, parse_metadata};
use crate::connection::Connection;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(super) struct Rest {
    client: Client,
    /// The address of the list of namespaces.
    namespaces: String,
    /// What stands between the levels of a namespace in an address.
    separator: String,
    namespace: Vec<String>,
    table: String,
}

fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

impl Rest {
    pub async fn connect(
        connection: &Connection,
        uri: &str,
        namespace: &[String],
        table: &str,
        settings: &Settings,
    ) -> Result<Self> {
        let (client, warehouse) = (Client::new(connection, uri, settings)?, connection.get("warehouse"));
        let query = warehouse.map(|warehouse| format!("?warehouse={}", escaped(warehouse))).unwrap_or_default();
        let reply = client.send(Method::GET, &format!("{}/v1/config{query}", uri.trim_end_matches('/')), None).await?;
        let config = reply.success("give its configuration")?;
        if !config.is_object() {
            return Err(Error::invalid("The server at the catalog's `uri` is not an Iceberg REST catalog."));
        }
        let value =
            |key: &str| config["overrides"][key].as_str().or(connection.get(key)).or(config["defaults"][key].as_str());
        let root = value("uri").unwrap_or(uri).trim_end_matches('/');
        let below = |prefix: &str| format!("{root}/v1/{}/namespaces", prefix.trim_matches('/'));

        let mut namespaces = value("prefix").filter(|prefix| !prefix.is_empty()).map(below);
        // SeaweedFS serves each table bucket under its name, and does not say so.
        let bucket = warehouse.and_then(|warehouse| warehouse.trim_end_matches('/').strip_prefix("s3://"));
        if let Some(bucket) = bucket.filter(|bucket| namespaces.is_none() && !bucket.contains('/')) {
            let guess = below(&escaped(bucket));
            let reply = client.send(Method::GET, &format!("{guess}?pageSize=1"), None).await?;
            namespaces = reply.body.get("namespaces").map(|_| guess);
        }
        Ok(Self {
            client,
            namespaces: namespaces.unwrap_or_else(|| format!("{root}/v1/namespaces")),
            separator: value("namespace-separator").unwrap_or("%1F").to_owned(),
            namespace: namespace.to_vec(),
            table: table.to_owned(),
        })
    }

    fn namespace_url(&self, levels: &[String]) -> String {
        format!("{}/{}", self.namespaces, levels.iter().map(|level| escaped(level)).join(&self.separator))
    }

    fn table_url(&self) -> String {
        format!("{}/tables/{}", self.namespace_url(&self.namespace), escaped(&self.table))
    }

    async fn post(&self, url: &str, body: Value) -> Result<Reply> {
        self.client.send(Method::POST, url, Some(&body)).await
    }

    async fn ensure_namespace(&self) -> Result<()> {
        for depth in 1..=self.namespace.len() {
            let levels = &self.namespace[..depth];
            if self.client.send(Method::GET, &self.namespace_url(levels), None).await?.status == StatusCode::NOT_FOUND {
                let reply = self.post(&self.namespaces, json!({"namespace": levels, "properties": {}})).await?;
                if reply.status != StatusCode::CONFLICT {
                    reply.success("create the namespace")?;
                }
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Catalog for Rest {
    async fn load(&self) -> Result<Option<Version>> {
        let reply = self.client.send(Method::GET, &self.table_url(), None).await?;
        if reply.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        stored_version(reply.success("load the table")?).map(Some)
    }

    async fn stage(&self, creation: TableCreation) -> Result<Option<Version>> {
        self.ensure_namespace().await?;
        let url = format!("{}/tables", self.namespace_url(&self.namespace));
        let mut request = CreateTableRequest {
            name: self.table.clone(),
            location: creation.location,
            schema: creation.schema,
            partition_spec: creation.partition_spec,
            write_order: None,
            stage_create: Some(true),
            properties: creation.properties,
        };
        let mut reply = self.post(&url, json!(request)).await?;
        // Not every catalog can stage a table. There it is empty until its first commit.
        let is_staged =
            ![StatusCode::BAD_REQUEST, StatusCode::NOT_ACCEPTABLE, StatusCode::NOT_IMPLEMENTED].contains(&reply.status);
        if !is_staged {
            request.stage_create = Some(false);
            reply = self.post(&url, json!(request)).await?;
        }
        if reply.status == StatusCode::CONFLICT {
            return Ok(None);
        }
        let Version { metadata, file } = stored_version(reply.success("create the table")?)?;
        Ok(Some(Version { metadata, file: file.filter(|_| !is_staged) }))
    }

    async fn commit(&self, base: &Version, updates: Vec<TableUpdate>, _: &TableMetadata) -> Result<Verdict> {
        let (requirements, updates) = match base.file {
            Some(_) => (unchanged(&base.metadata), updates),
            None => (vec![TableRequirement::NotExist], [creation(&base.metadata), updates].concat()),
        };
        let mut request = json!(CommitTableRequest { identifier: None, requirements, updates });
        request["identifier"] = json!({"namespace": self.namespace, "name": self.table});
        Ok(match self.post(&self.table_url(), request).await {
            Ok(reply) if reply.status.is_success() => Verdict::Committed,
            Ok(reply) if reply.status == StatusCode::CONFLICT => Verdict::Lost,
            Ok(reply) if reply.status.is_client_error() => return Err(reply.failure("accept the commit")),
            Ok(reply) => Verdict::Unknown(reply.failure("confirm the commit")),
            Err(error) => Verdict::Unknown(error),
        })
    }

    async fn drop_table(&self) -> Result<()> {
        self.client.send(Method::DELETE, &self.table_url(), None).await?.success("drop the table").map(drop)
    }
}

fn stored_version(mut body: Value) -> Result<Version> {
    let metadata = parse_metadata(body.get_mut("metadata").map(Value::take).unwrap_or_default())?;
    Ok(Version { metadata, file: Some(body["metadata-location"].as_str().unwrap_or_default().to_owned()) })
}

fn unchanged(base: &TableMetadata) -> Vec<TableRequirement> {
    vec![
        TableRequirement::UuidMatch { uuid: base.uuid() },
        TableRequirement::RefSnapshotIdMatch { r#ref: MAIN_BRANCH.to_owned(), snapshot_id: base.current_snapshot_id() },
        TableRequirement::CurrentSchemaIdMatch { current_schema_id: base.current_schema_id() },
        TableRequirement::LastAssignedFieldIdMatch { last_assigned_field_id: base.last_column_id() },
        TableRequirement::DefaultSpecIdMatch { default_spec_id: base.default_partition_spec_id() },
    ]
}

/// The updates that make a staged table from nothing.
fn creation(staged: &TableMetadata) -> Vec<TableUpdate> {
    const LAST_ADDED: i32 = TableMetadataBuilder::LAST_ADDED;
    vec![
        TableUpdate::AssignUuid { uuid: staged.uuid() },
        TableUpdate::UpgradeFormatVersion { format_version: staged.format_version() },
        TableUpdate::AddSchema { schema: staged.current_schema().as_ref().clone() },
        TableUpdate::SetCurrentSchema { schema_id: LAST_ADDED },
        TableUpdate::AddSpec { spec: staged.default_partition_spec().as_ref().clone().into_unbound() },
        TableUpdate::SetDefaultSpec { spec_id: LAST_ADDED },
        TableUpdate::AddSortOrder { sort_order: staged.default_sort_order().as_ref().clone() },
        TableUpdate::SetDefaultSortOrder { sort_order_id: LAST_ADDED.into() },
        TableUpdate::SetLocation { location: staged.location().to_owned() },
        TableUpdate::SetProperties { updates: staged.properties().clone() },
    ]
}
