//! One snapshot of a table.

use std::sync::Arc;

use headrace_plan::{Error, Field, Result};
use headrace_storage::{Location, StoredName};
use iceberg::TableUpdate;
use iceberg::spec::{NameMapping, NestedField, SchemaRef, SnapshotRef, TableMetadata};

use crate::catalog::{TableRef, Version};
use crate::io::{locate, refused};
use crate::schema;

const NAME_MAPPING: &str = "schema.name-mapping.default";

#[derive(Clone)]
pub struct IcebergTable {
    pub at: TableRef,
    pub fields: Vec<Field>,
    /// As the catalog has it.
    pub(crate) stored: Version,
    /// Changes of its definition that the next commit will make.
    pub(crate) pending: Vec<TableUpdate>,
    /// With those changes.
    pub(crate) metadata: Arc<TableMetadata>,
    pub(crate) snapshot: Option<SnapshotRef>,
    pub(crate) schema: SchemaRef,
    pub(crate) mapping: Option<NameMapping>,
}

impl IcebergTable {
    pub(crate) fn new(at: &TableRef, stored: Version) -> Result<Self> {
        let metadata = Arc::clone(&stored.metadata);
        if metadata.properties().contains_key("encryption.key-id") {
            return Err(Error::unsupported("The table is encrypted, which Headrace does not support."));
        }
        let mapping = metadata.properties().get(NAME_MAPPING).map(|json| json.parse());
        Ok(Self {
            at: at.clone(),
            fields: schema::fields(metadata.current_schema())?,
            stored,
            pending: Vec::new(),
            snapshot: metadata.current_snapshot().cloned(),
            schema: Arc::clone(metadata.current_schema()),
            mapping: mapping.transpose().map_err(refused)?,
            metadata,
        })
    }

    pub(crate) fn with_schema(self, schema: SchemaRef) -> Result<Self> {
        Ok(Self { fields: schema::fields(&schema)?, schema, ..self })
    }

    pub fn location(&self) -> Result<Location> {
        locate(self.metadata.location())
    }

    pub fn snapshot_id(&self) -> Option<i64> {
        self.snapshot.as_ref().map(|snapshot| snapshot.snapshot_id())
    }

    /// Changes whenever the rows or the columns do.
    pub fn version(&self) -> String {
        format!("{}/{}/{}", self.metadata.uuid(), self.schema.schema_id(), self.snapshot_id().unwrap_or(-1))
    }

    pub(crate) fn property(&self, name: &str) -> Option<&str> {
        self.metadata.properties().get(name).map(String::as_str)
    }

    pub(crate) fn stored_name(&self, field: &NestedField) -> StoredName {
        schema::stored_name(field, self.mapping.as_ref())
    }

    pub(crate) fn stored_names(&self) -> Vec<StoredName> {
        self.schema.as_struct().fields().iter().map(|field| self.stored_name(field)).collect()
    }
}
