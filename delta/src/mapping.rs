//! Column mapping, which lets a column be renamed or dropped without rewriting files.

use headrace_storage::StoredName;
use serde_json::Value;

/// What each field of a struct type, in Spark's JSON, is called in files. `mode` is `delta.columnMapping.mode`.
pub(crate) fn stored_names(data_type: &Value, mode: Option<&str>) -> Vec<StoredName> {
    let is_mode = |name: &str| mode.is_some_and(|mode| mode.eq_ignore_ascii_case(name));
    let unnamed = |inner: &Value| StoredName { children: stored_names(inner, mode), ..StoredName::default() };
    let field = |field: &Value| {
        let metadata = &field["metadata"];
        let physical =
            metadata["delta.columnMapping.physicalName"].as_str().filter(|_| is_mode("name") || is_mode("id"));
        StoredName {
            name: physical.or(field["name"].as_str()).unwrap_or_default().to_owned(),
            aliases: Vec::new(),
            id: metadata["delta.columnMapping.id"].as_i64().filter(|_| is_mode("id")).map(|id| id as i32),
            children: stored_names(&field["type"], mode),
        }
    };
    match data_type["type"].as_str() {
        Some("struct") => data_type["fields"].as_array().into_iter().flatten().map(field).collect(),
        Some("array") => vec![unnamed(&data_type["elementType"])],
        Some("map") => vec![unnamed(&data_type["keyType"]), unnamed(&data_type["valueType"])],
        _ => Vec::new(),
    }
}
