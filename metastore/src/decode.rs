//! Reading what Spark, Hive or Headrace stored.

use headrace_plan::relation::Options;
use headrace_plan::{Dialect, Error, Field, Result};
use headrace_storage::{FileFormat, Format, Location, spark_schema};
use hive_metastore::{self as thrift, FieldSchema, StorageDescriptor};
use pilota::FastStr;

use crate::iceberg::{is_iceberg, only_some_statements};
use crate::model::{Content, Table, View};
use crate::properties::{self, Properties, get, is_true};
use crate::serdes::{hive_format, serde_properties};

pub(crate) const VIEW_TYPE: &str = "VIRTUAL_VIEW";
pub(crate) const EXTERNAL_TYPE: &str = "EXTERNAL_TABLE";

pub(crate) fn text(value: &Option<FastStr>) -> String {
    value.as_deref().unwrap_or_default().to_owned()
}

pub(crate) fn location(uri: &Option<FastStr>) -> Result<Location> {
    Location::try_from(text(uri))
}

pub(crate) fn table(stored: &thrift::Table) -> Result<Table> {
    let properties = stored.parameters.clone().unwrap_or_default();
    let storage = stored.sd.clone().unwrap_or_default();
    refuse_other_kinds(&properties)?;
    let provider = get(&properties, properties::PROVIDER).filter(|provider| !provider.eq_ignore_ascii_case("hive"));
    let mut options: Options = serde_properties(&storage).collect();
    let path = options.take(properties::PATH).filter(|_| provider.is_some());
    options.take("serialization.format");

    let content = match provider {
        _ if stored.table_type.as_deref() == Some(VIEW_TYPE) => Content::View(view(stored, &properties)?),
        Some(provider) if provider.eq_ignore_ascii_case("delta") => Content::Delta,
        Some(provider) => {
            Content::Files { format: FileFormat { kind: Format::named(provider)?, options }, hive: false }
        }
        None => Content::Files { format: hive_format(&storage, &properties)?, hive: true },
    };
    let (fields, partition_columns) = match &content {
        Content::Delta => Default::default(),
        Content::Files { hive: false, .. } => {
            (spark_fields(&properties)?, properties::PARTITION_COLUMNS.read(&properties)?)
        }
        _ => hive_columns(stored, &storage, &properties)?,
    };
    let location = match (&content, path) {
        (Content::View(_), _) => None,
        (_, Some(path)) => Some(Location::try_from(path)?),
        (_, None) => Some(location(&storage.location)?),
    };
    let is_listed = provider.is_none() || get(&properties, properties::PARTITION_PROVIDER) == Some("catalog");
    let own = properties.iter().filter(|(name, _)| !properties::is_internal(name));
    Ok(Table {
        database: text(&stored.db_name),
        name: text(&stored.table_name),
        location,
        external: stored.table_type.as_deref() == Some(EXTERNAL_TYPE) || is_true(&properties, properties::EXTERNAL),
        content,
        fields,
        registers_partitions: is_listed && !partition_columns.is_empty(),
        partition_columns,
        bucketed: storage.num_buckets.is_some_and(|count| count > 0) || get(&properties, properties::BUCKETS).is_some(),
        comment: get(&properties, properties::COMMENT).map(str::to_owned),
        properties: own.map(|(name, value)| (name.to_string(), value.to_string())).collect(),
    })
}

/// These tables name ordinary formats, but their folders hold more than their rows.
fn refuse_other_kinds(properties: &Properties) -> Result<()> {
    if is_true(properties, "transactional") {
        return Err(Error::unsupported(
            "This is a Hive ACID (transactional) table, which Headrace does not support. Copy it to a Parquet or Delta table.",
        ));
    }
    if is_iceberg(properties) { Err(only_some_statements()) } else { Ok(()) }
}

fn view(stored: &thrift::Table, properties: &Properties) -> Result<View> {
    let database = properties::VIEW_NAMESPACE.read(properties)?.pop();
    let database = database.or_else(|| get(properties, "view.default.database").map(str::to_owned));
    Ok(View {
        text: text(&stored.view_expanded_text),
        dialect: if get(properties, properties::VIEW_DIALECT) == Some("duckdb") {
            Dialect::DuckDb
        } else {
            Dialect::Spark
        },
        database: database.unwrap_or_else(|| text(&stored.db_name)),
        query_columns: properties::VIEW_COLUMNS.read(properties)?,
    })
}

/// Empty if Spark recorded no schema.
fn spark_fields(properties: &Properties) -> Result<Vec<Field>> {
    let json = match get(properties, properties::SCHEMA) {
        Some(whole) => whole.to_owned(),
        None => properties::SCHEMA_PARTS.read(properties)?.concat(),
    };
    let mut fields = if json.is_empty() { Vec::new() } else { spark_schema::parse(&json)? };
    let partition_columns = properties::PARTITION_COLUMNS.read(properties)?;
    fields.sort_by_key(|field| partition_columns.iter().position(|name| *name == field.name));
    Ok(fields)
}

/// Spark's record keeps the names' case, but holds only until Hive alters the table.
fn hive_columns(
    stored: &thrift::Table,
    storage: &StorageDescriptor,
    properties: &Properties,
) -> Result<(Vec<Field>, Vec<String>)> {
    let keys = stored.partition_keys.as_deref().unwrap_or_default();
    let recorded = spark_fields(properties)?;
    let fields = if stored.table_type.as_deref() == Some(VIEW_TYPE) && !recorded.is_empty() {
        recorded
    } else {
        let declared: Vec<Field> = storage.cols.iter().flatten().chain(keys).map(hive_field).collect::<Result<_>>()?;
        let spelling = |field: &Field| format!("{} {}", field.name, field.data_type).to_lowercase();
        if recorded.iter().map(spelling).eq(declared.iter().map(spelling)) { recorded } else { declared }
    };
    let partition_columns =
        fields[fields.len().saturating_sub(keys.len())..].iter().map(|field| field.name.clone()).collect();
    Ok((fields, partition_columns))
}

fn hive_field(column: &FieldSchema) -> Result<Field> {
    let (name, data_type) = (text(&column.name), text(&column.r#type));
    let parsed = headrace_sql::parse_data_type(&data_type, Dialect::Spark).map_err(|_| {
        Error::unsupported(format!("Headrace does not support the type `{data_type}` of the column `{name}`."))
            .with_class("CANNOT_RECOGNIZE_HIVE_TYPE")
    })?;
    Ok(Field::nullable(name, parsed))
}
