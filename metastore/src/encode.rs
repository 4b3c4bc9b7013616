//! Storing a definition as Spark would.

use headrace_plan::{DataType, Dialect, Error, Field, Result};
use headrace_storage::spark_schema;
use hive_metastore::{self as thrift, FieldSchema, SerDeInfo, StorageDescriptor};
use itertools::Itertools;
use pilota::FastStr;

use crate::decode::{EXTERNAL_TYPE, VIEW_TYPE};
use crate::model::{Content, Table};
use crate::properties::{self, Properties, set};
use crate::serdes::{self, Classes};

/// A metastore's database holds no more in one property.
const PROPERTY_CHARS: usize = 4000;

pub(crate) fn some(text: &str) -> Option<FastStr> {
    Some(FastStr::new(text))
}

/// Writes `table` over `stored`, which keeps what Headrace knows nothing of, such as its owner and its columns' comments.
pub(crate) fn table(table: &Table, mut stored: thrift::Table) -> Result<thrift::Table> {
    let (data_fields, partition_fields) =
        table.fields.split_at(table.fields.len().saturating_sub(table.partition_columns.len()));
    let classes = hive_classes(table)?;
    let is_readable =
        classes.is_some() || matches!(table.content, Content::View(_)) && table.fields.iter().all(suits_hive);
    let placeholder = [Field::nullable("col", DataType::array(DataType::String))];

    let mut storage = stored.sd.take().unwrap_or_else(new_storage);
    storage.cols = Some(columns(if is_readable { data_fields } else { &placeholder }, storage.cols.as_deref()));
    storage.location = table.location.as_ref().and_then(|location| some(&location.qualified()));
    let Classes { serde, input, output } = classes.unwrap_or(serdes::PLACEHOLDER);
    (storage.input_format, storage.output_format) = (some(input), some(output));
    let parameters = Some(serde_properties(table, storage.serde_info.take()));
    storage.serde_info = Some(SerDeInfo { name: None, serialization_lib: some(serde), parameters });

    let (table_type, view_text) = match &table.content {
        Content::View(view) => (VIEW_TYPE, some(&view.text)),
        _ => (if table.external { EXTERNAL_TYPE } else { "MANAGED_TABLE" }, None),
    };
    Ok(thrift::Table {
        db_name: some(&table.database),
        table_name: some(&table.name),
        sd: Some(storage),
        partition_keys: Some(columns(partition_fields, stored.partition_keys.as_deref())),
        parameters: Some(table_properties(table, stored.parameters.take().unwrap_or_default())),
        table_type: some(table_type),
        view_original_text: view_text.clone(),
        view_expanded_text: view_text,
        ..stored
    })
}

pub(crate) fn new_storage() -> StorageDescriptor {
    StorageDescriptor {
        compressed: Some(false),
        num_buckets: Some(-1),
        bucket_cols: Some(Vec::new()),
        sort_cols: Some(Vec::new()),
        parameters: Some(Properties::default()),
        ..StorageDescriptor::default()
    }
}

/// `None` if Hive cannot read the table.
fn hive_classes(table: &Table) -> Result<Option<Classes>> {
    let Content::Files { format, hive } = &table.content else { return Ok(None) };
    let classes = serdes::classes(format.kind);
    match table.fields.iter().find(|field| !suits_hive(field)) {
        Some(Field { name, data_type, .. }) if *hive => Err(Error::unsupported(format!(
            "A Hive table cannot have the column `{name}` of type {data_type}. Create the table with USING."
        ))),
        None if *hive && classes.is_none() => Err(Error::unsupported(format!("Hive has no format {}.", format.kind))),
        None => Ok(classes),
        Some(_) => Ok(None),
    }
}

fn suits_hive(field: &Field) -> bool {
    fn suits(data_type: &DataType) -> bool {
        match data_type {
            DataType::Array(element) => suits(element),
            DataType::Map(key, value) => suits(key) && suits(value),
            DataType::Struct(fields) => {
                let is_word = |name: &str| name.chars().all(|c| c.is_alphanumeric() || c == '_');
                fields.iter().all(|field| is_word(&field.name) && suits(&field.data_type))
            }
            DataType::TimestampNtz | DataType::Time | DataType::HugeInt => false,
            other => !other.is_interval(),
        }
    }
    !field.name.contains(',') && suits(&field.data_type)
}

pub(crate) fn columns(fields: &[Field], before: Option<&[FieldSchema]>) -> Vec<FieldSchema> {
    let column = |field: &Field| {
        let name = some(&field.name.to_lowercase());
        let comment = before.into_iter().flatten().find(|old| old.name == name).and_then(|old| old.comment.clone());
        let data_type = if suits_hive(field) { field.data_type.to_string() } else { DataType::String.to_string() };
        FieldSchema { name, r#type: some(&data_type), comment }
    };
    fields.iter().map(column).collect()
}

fn serde_properties(table: &Table, before: Option<SerDeInfo>) -> Properties {
    let mut properties = before.and_then(|serde| serde.parameters).unwrap_or_default();
    if let Content::Files { format, .. } = &table.content {
        for (name, value) in format.options.iter() {
            properties.retain(|old, _| !old.eq_ignore_ascii_case(name));
            set(&mut properties, name, value);
        }
    }
    if let (Content::Files { hive: false, .. } | Content::Delta, Some(location)) = (&table.content, &table.location) {
        set(&mut properties, properties::PATH, &location.qualified());
    }
    properties.entry("serialization.format".into()).or_insert("1".into());
    properties
}

fn table_properties(table: &Table, mut all: Properties) -> Properties {
    let rewritten =
        [properties::COMMENT, properties::EXTERNAL, properties::PROVIDER, properties::SCHEMA, properties::VIEW_DIALECT];
    let old_schema = all
        .get(properties::SCHEMA)
        .map(FastStr::to_string)
        .or_else(|| Some(properties::SCHEMA_PARTS.read(&all).ok()?.concat()));
    all.retain(|name, _| {
        properties::is_internal(name) && !properties::is_statistic(name) && !rewritten.contains(&name.as_str())
    });
    table.properties.iter().for_each(|(name, value)| set(&mut all, name, value));
    table.comment.iter().for_each(|comment| set(&mut all, properties::COMMENT, comment));
    if table.external {
        set(&mut all, properties::EXTERNAL, "TRUE");
    }
    match &table.content {
        Content::Files { hive: true, .. } => {}
        Content::Files { format, hive: false } => set(&mut all, properties::PROVIDER, format.kind.name()),
        Content::Delta => set(&mut all, properties::PROVIDER, "delta"),
        Content::View(view) => {
            properties::VIEW_NAMESPACE.write(&mut all, &["spark_catalog".to_owned(), view.database.clone()]);
            properties::VIEW_COLUMNS.write(&mut all, &view.query_columns);
            if view.dialect == Dialect::DuckDb {
                set(&mut all, properties::VIEW_DIALECT, "duckdb");
            }
        }
    }
    if table.registers_partitions && matches!(table.content, Content::Files { hive: false, .. }) {
        set(&mut all, properties::PARTITION_PROVIDER, "catalog");
    }
    properties::PARTITION_COLUMNS.write(&mut all, &table.partition_columns);

    let schema = spark_schema::to_json_over(&table.fields, old_schema.as_deref().unwrap_or_default());
    let parts: Vec<String> = schema.chars().chunks(PROPERTY_CHARS).into_iter().map(String::from_iter).collect();
    properties::SCHEMA_PARTS.write(&mut all, &parts);
    all
}
