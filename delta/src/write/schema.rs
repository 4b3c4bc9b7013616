//! A table's schema, kept as the log's JSON so that comments and nested nullability survive changes.

use headrace_functions::types::{contains, sql_name, value_type};
use headrace_plan::quoting::quoted_name;
use headrace_plan::{DataType, Dialect, Error, Field, Result};
use headrace_storage::spark_schema;
use serde_json::Value;

use super::unreadable_log;

/// Where Spark keeps the declared type of a column that is stored as a string.
const DECLARED_TYPE: &str = "__CHAR_VARCHAR_TYPE_STRING";
const FORBIDDEN_IN_NAMES: &str = " ,;{}()\n\t=";

pub(super) fn from_fields(fields: &[Field]) -> Result<Value> {
    let is_refused =
        |data_type: &DataType| data_type.is_interval() || matches!(data_type, DataType::Null | DataType::Time);
    if let Some(field) = fields.iter().find(|field| contains(&field.data_type, &is_refused)) {
        let (name, data_type) = (&field.name, sql_name(&field.data_type));
        let message =
            format!("A Delta table cannot hold the column `{name}` of type {data_type}. Cast it to another type.");
        return Err(Error::analysis("DELTA_UNSUPPORTED_DATA_TYPES", message));
    }
    let stored = |field: &Field| Field { data_type: value_type(&field.data_type), ..field.clone() };
    let stored: Vec<Field> = fields.iter().map(stored).collect();
    let mut schema: Value = serde_json::from_str(&spark_schema::to_json(&stored)).map_err(Error::internal)?;
    for (position, (declared, stored)) in fields.iter().zip(&stored).enumerate() {
        if contains(&declared.data_type, &|inner| matches!(inner, DataType::Char(_) | DataType::Varchar(_)))
            && declared != stored
        {
            schema["fields"][position]["metadata"][DECLARED_TYPE] = declared.data_type.to_string().into();
        }
    }
    let is_forbidden = |name: &&str| name.contains(|c| FORBIDDEN_IN_NAMES.contains(c));
    if let Some(name) = all_fields(&schema).into_iter().filter_map(|field| field["name"].as_str()).find(is_forbidden) {
        return Err(Error::analysis(
            "DELTA_INVALID_CHARACTERS_IN_COLUMN_NAMES",
            format!(
                "A Delta column's name cannot hold a space or any of `,;{{}}()=`, as `{name}` does. Give it an alias."
            ),
        ));
    }
    Ok(schema)
}

/// The columns with their declared types.
pub(super) fn to_fields(schema: &Value) -> Result<Vec<Field>> {
    let mut fields = spark_schema::parse(&schema.to_string())?;
    for (field, stored) in fields.iter_mut().zip(members(schema)) {
        if let Some(declared) = stored["metadata"][DECLARED_TYPE].as_str() {
            field.data_type = headrace_sql::parse_data_type(declared, Dialect::Spark)?;
        }
    }
    Ok(fields)
}

fn members(data_type: &Value) -> &[Value] {
    data_type["fields"].as_array().map_or(&[], Vec::as_slice)
}

/// The fields at every depth.
pub(super) fn all_fields(data_type: &Value) -> Vec<&Value> {
    let inner = ["elementType", "keyType", "valueType"].into_iter().filter_map(|key| data_type.get(key));
    let inner = inner.chain(members(data_type).iter().map(|field| &field["type"]));
    members(data_type).iter().chain(inner.flat_map(all_fields)).collect()
}

/// Adds to `target` the fields, at any depth, that only `source` has.
pub(super) fn merge(target: &mut Value, source: &Value) {
    for key in ["elementType", "keyType", "valueType"] {
        if let (Some(target), Some(source)) = (target.get_mut(key), source.get(key)) {
            merge(target, source);
        }
    }
    let Some(fields) = target.get_mut("fields").and_then(Value::as_array_mut) else { return };
    let name = |field: &Value| field["name"].as_str().map(str::to_lowercase);
    for new in members(source) {
        match fields.iter_mut().find(|old| name(old) == name(new)) {
            Some(old) => merge(&mut old["type"], &new["type"]),
            None => fields.push(new.clone()),
        }
    }
}

/// For each part of a value that may not be NULL, its path and a SQL condition that it is not.
/// `value` is SQL for the value, or `None` for the row.
pub(super) fn not_null_rules(data_type: &Value, value: Option<&str>, path: &str) -> Vec<(String, String)> {
    let rules_of = |inner_type: &Value, nullable: &Value, inner: &str, path: String| {
        let own = (nullable == false).then(|| (path.clone(), format!("{inner} IS NOT NULL")));
        own.into_iter().chain(not_null_rules(inner_type, Some(inner), &path)).collect::<Vec<_>>()
    };
    let mut rules = Vec::new();
    for field in members(data_type) {
        let name = field["name"].as_str().unwrap_or_default();
        let quoted = quoted_name(name);
        let (inner, path) =
            value.map_or((quoted.clone(), name.to_owned()), |v| (format!("{v}.{quoted}"), format!("{path}.{name}")));
        rules.extend(rules_of(&field["type"], &field["nullable"], &inner, path));
    }
    let Some(value) = value else { return rules };
    for (key, nullable, items) in [
        ("elementType", "containsNull", value.to_owned()),
        ("valueType", "valueContainsNull", format!("map_values({value})")),
    ] {
        if let Some(item_type) = data_type.get(key) {
            let item_rules = rules_of(item_type, &data_type[nullable], "item", format!("{path}.element"));
            rules.extend(item_rules.into_iter().map(|(path, rule)| (path, format!("forall({items}, item -> {rule})"))));
        }
    }
    rules.into_iter().map(|(path, rule)| (path, format!("({value} IS NULL OR {rule})"))).collect()
}

/// The conditions of the old kind of constraint, which a field's metadata holds.
pub(super) fn invariants(schema: &Value) -> Result<Vec<String>> {
    let stored = all_fields(schema).into_iter().filter_map(|field| field["metadata"]["delta.invariants"].as_str());
    let condition = |text| {
        let invariant: Value = serde_json::from_str(text).map_err(unreadable_log)?;
        invariant["expression"]["expression"].as_str().map(str::to_owned).ok_or_else(|| unreadable_log(text))
    };
    stored.map(condition).collect()
}
