//! Spark's JSON form of a schema, which Parquet footers, Delta logs and metastore properties hold.

use headrace_plan::{DataType, Error, Field, Result, StructField};
use serde_json::{Value, json};

/// The key under which Spark keeps a file's schema in its Parquet footer.
pub const PARQUET_FOOTER_KEY: &str = "org.apache.spark.sql.parquet.row.metadata";

pub fn parse(text: &str) -> Result<Vec<Field>> {
    let schema: Value =
        serde_json::from_str(text).map_err(|error| Error::failed(format!("A stored schema is not JSON: {error}.")))?;
    fields(&schema)
}

pub fn to_json(fields: &[Field]) -> String {
    to_json_over(fields, "")
}

/// As [`to_json`], but a column that is also in the JSON schema `old` keeps its metadata, such as its comment.
pub fn to_json_over(fields: &[Field], old: &str) -> String {
    let old: Value = old.parse().unwrap_or_default();
    let mut schema = struct_json(fields.iter().map(|field| (&field.name, &field.data_type, field.nullable)));
    for field in schema["fields"].as_array_mut().into_iter().flatten() {
        if let Some(known) = old["fields"].as_array().into_iter().flatten().find(|known| known["name"] == field["name"])
        {
            field["metadata"] = known["metadata"].clone();
        }
    }
    schema.to_string()
}

fn fields(schema: &Value) -> Result<Vec<Field>> {
    let malformed = || Error::failed(format!("A stored schema is not in Spark's form: {schema}"));
    let field = |entry: &Value| {
        let name = entry["name"].as_str().ok_or_else(malformed)?;
        let data_type = data_type(&entry["type"]).map_err(|error| error.at(format!("column `{name}`")))?;
        Ok(Field { name: name.to_owned(), data_type, nullable: entry["nullable"].as_bool().unwrap_or(true) })
    };
    schema["fields"].as_array().ok_or_else(malformed)?.iter().map(field).collect()
}

pub(crate) fn data_type(value: &Value) -> Result<DataType> {
    if let Some(name) = value.as_str() {
        return headrace_sql::parse_data_type(name, headrace_plan::Dialect::Spark)
            .map_err(|_| Error::unsupported(format!("Headrace does not support the type `{name}`.")));
    }
    Ok(match value["type"].as_str() {
        Some("array") => DataType::array(data_type(&value["elementType"])?),
        Some("map") => DataType::map(data_type(&value["keyType"])?, data_type(&value["valueType"])?),
        Some("udt") => data_type(&value["sqlType"])?,
        _ => DataType::Struct(fields(value)?.into_iter().map(StructField::from).collect()),
    })
}

fn struct_json<'a>(fields: impl Iterator<Item = (&'a String, &'a DataType, bool)>) -> Value {
    let fields = fields.map(|(name, data_type, nullable)| {
        json!({"name": name, "type": type_json(data_type), "nullable": nullable, "metadata": {}})
    });
    json!({"type": "struct", "fields": fields.collect::<Vec<_>>()})
}

fn type_json(data_type: &DataType) -> Value {
    match data_type {
        DataType::Byte => json!("byte"),
        DataType::Short => json!("short"),
        DataType::Int => json!("integer"),
        DataType::Long => json!("long"),
        DataType::HugeInt => json!("decimal(38,0)"),
        DataType::Array(element) => json!({"type": "array", "elementType": type_json(element), "containsNull": true}),
        DataType::Map(key, value) => {
            json!({"type": "map", "keyType": type_json(key), "valueType": type_json(value), "valueContainsNull": true})
        }
        DataType::Struct(fields) => struct_json(fields.iter().map(|field| (&field.name, &field.data_type, true))),
        other => json!(other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schemas_survive() {
        let ddl = "a TINYINT NOT NULL, b MAP<STRING, ARRAY<STRUCT<x: DECIMAL(9,2), y: TIMESTAMP_NTZ>>>, \
                   c INTERVAL DAY TO SECOND, d BIGINT, e VARCHAR(3)";
        let fields = headrace_sql::parse_schema(ddl).unwrap();
        assert_eq!(parse(&to_json(&fields)).unwrap(), fields);
    }
}
