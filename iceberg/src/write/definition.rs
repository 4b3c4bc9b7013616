//! New tables, and new columns for a table whose rows are all replaced. Both take effect with the next commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use headrace_plan::{Error, Field, Result};
use headrace_storage::Location;
use iceberg::TableCreation;
use iceberg::spec::{NestedFieldRef, PartitionSpec, Schema, TableMetadataBuilder, UnboundPartitionField};

use crate::catalog::TableRef;
use crate::io::refused;
use crate::partitioning::PartitionKey;
use crate::schema::new_field;
use crate::table::IcebergTable;

#[derive(Debug, Clone, Default)]
pub struct NewTable {
    pub fields: Vec<Field>,
    /// Columns, or transforms of them such as `day(at)`.
    pub partition_by: Vec<String>,
    /// By default the catalog chooses.
    pub location: Option<Location>,
    pub properties: BTreeMap<String, String>,
}

impl TableRef {
    /// The table as its first commit will create it, or `None` if another writer has been first.
    pub async fn stage(&self, new: &NewTable) -> Result<Option<IcebergTable>> {
        let mut properties = new.properties.clone();
        if properties.remove("format-version").is_some_and(|version| version.trim() != "2") {
            return Err(Error::unsupported("Headrace creates Iceberg tables only in format version 2."));
        }
        let mut last_id = 0;
        let fields: Vec<_> = new.fields.iter().map(|field| new_field(field, &mut last_id)).collect::<Result<_>>()?;
        let schema = Schema::builder().with_fields(fields).build().map_err(refused)?;
        let mut spec = PartitionSpec::builder(schema.clone());
        for text in &new.partition_by {
            let key @ PartitionKey { source_id, transform } = PartitionKey::parse(text, &schema)?;
            let field = UnboundPartitionField { source_id, field_id: None, name: key.name(&schema), transform };
            spec =
                spec.add_unbound_field(field).map_err(|error| refused(error).at(format!("the partition `{text}`")))?;
        }
        let creation = TableCreation::builder()
            .name(Self::split(&self.name)?.1.to_owned())
            .location_opt(new.location.as_ref().map(Location::qualified))
            .schema(schema)
            .partition_spec(spec.build().map_err(refused)?.into_unbound())
            .properties(properties)
            .build();
        let staged = self.catalog.stage(creation).await.map_err(|error| error.at(self))?;
        staged.map(|version| IcebergTable::new(self, version)).transpose()
    }
}

impl IcebergTable {
    /// Replacing a table changes only its rows and columns, so `new` must ask for no more.
    pub fn check_replaceable_by(&self, new: &NewTable) -> Result<()> {
        let is_own = |(name, value): (&String, &String)| name == "format-version" || self.property(name) == Some(value);
        let keeps_partitions = self.partition_keys(&new.partition_by).ok() == Some(self.partition_keys(&[])?);
        if keeps_partitions
            && new.properties.iter().all(is_own)
            && new.location.as_ref().is_none_or(|own| self.location().as_ref() == Ok(own))
        {
            return Ok(());
        }
        Err(Error::unsupported(format!(
            "Headrace cannot give {} other partitions, properties or another location. Drop it first.",
            self.at
        )))
    }

    /// The table with just these columns. Each comes with the position of the one that it stays, if any.
    pub fn with_columns(self, columns: &[(Field, Option<usize>)]) -> Result<Self> {
        let old = self.schema.as_struct().fields();
        if columns.iter().map(|(_, kept)| *kept).eq((0..old.len()).map(Some)) {
            return Ok(self);
        }
        let mut last_id = self.metadata.last_column_id();
        let column = |(field, kept): &(Field, Option<usize>)| match kept {
            Some(position) => Ok(Arc::clone(&old[*position])),
            None => new_field(field, &mut last_id),
        };
        let fields: Vec<NestedFieldRef> = columns.iter().map(column).collect::<Result<_>>()?;
        let schema = Schema::builder().with_fields(fields).build().map_err(refused)?;

        let partitions = self.metadata.partition_specs_iter().flat_map(|spec| spec.fields());
        let order = self.metadata.default_sort_order().fields.iter().map(|field| field.source_id);
        let needed = partitions.map(|field| field.source_id).chain(order).chain(self.schema.identifier_field_ids());
        if let Some(name) =
            needed.filter(|id| schema.field_by_id(*id).is_none()).find_map(|id| self.schema.name_by_field_id(id))
        {
            return Err(Error::invalid(format!(
                "The rows of {} are partitioned, sorted or identified by `{name}`, so the result must have that column in its type.",
                self.at.name
            )));
        }
        let schema = schema.into_builder().with_identifier_field_ids(self.schema.identifier_field_ids()).build();
        let builder = self.metadata.as_ref().clone().into_builder(None);
        let built = schema.and_then(|schema| builder.add_current_schema(schema)).and_then(TableMetadataBuilder::build);
        let built = built.map_err(refused)?;
        let schema = Arc::clone(built.metadata.current_schema());
        Self { metadata: Arc::new(built.metadata), pending: built.changes, ..self }.with_schema(schema)
    }
}
