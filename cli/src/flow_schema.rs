//! The JSON Schema of Flow files, made from the reader's own tables. `docs/flow.schema.json` is a copy.
//!
//! It accepts whatever the reader does, and catches wrong keys, kinds and classes. Values are left to the reader.

use headrace_flow::vocabulary::{Classes, Vocabulary, vocabulary};
use serde_json::{Map, Value, json};

pub fn schema() -> Value {
    let words = vocabulary();
    let options = json!({"type": ["object", "null"], "description": "Spark's options, such as `header: true`"});
    let input = json!({
        "kind": choice(&words.input_kinds),
        "value": {"description": "A path, a table's name, a connector or a feature group"},
        "options": options,
        "schema": {"description": "DDL, such as `id INT, name STRING`"},
    });
    let output = json!({
        "kind": choice(&words.output_kinds),
        "value": {"description": "A folder, a table's name, a connector or a feature group"},
        "mode": choice(&words.output_modes),
        "options": options,
    });
    let mut task = mapping(&words.task_keys, &json!({"engine": choice(&words.engines), "stages": list(stage(&words))}));
    allow(&mut task, &words.inert_task_keys);
    let mut common = mapping(&words.common_keys, &Value::Null);
    common["type"] = json!(["object", "string", "null"]);
    let parts = json!({
        "input": with(mapping(&words.input_keys, &input), json!({"type": "object", "required": ["value"]})),
        "input_date_col": mapping(&words.date_column_keys, &Value::Null),
        "tasks": list(task),
        "output": mapping(&words.output_keys, &output),
        "common": common,
    });
    let head = json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": "A Headrace Flow"});
    let tail = json!({
        "type": "object",
        "required": ["name", "input"],
        "definitions": {
            // The reader takes a null for a missing key. The message is an extension that YAML editors know.
            "unknown": {"type": "null", "errorMessage": "This key is not known here."},
        },
    });
    with(with(head, mapping(&words.flow_keys, &parts)), tail)
}

fn stage(words: &Vocabulary) -> Value {
    let lists: Value = words.lists.iter().map(|(name, keys)| (*name, list(mapping(keys, &Value::Null)))).collect();
    let params_by_class = |keys: &[&str], classes: &Classes, inert: &[&str]| -> Vec<Value> {
        let rule = |(name, params): (&&str, &Vec<&str>)| {
            let named = |key: &&str| json!({"required": [key], "properties": {*key: {"type": "string", "pattern": last_segment(name)}}});
            let mut params = mapping(params, &lists);
            allow(&mut params, inert);
            json!({"if": {"anyOf": keys.iter().map(named).collect::<Value>()}, "then": {"properties": {"params": params}}})
        };
        classes.iter().map(rule).collect()
    };
    let aggregator = with(
        mapping(&["className", "params", "description"], &json!({"className": class(&words.aggregators)})),
        json!({"required": ["className"], "allOf": params_by_class(&["className"], &words.aggregators, &[])}),
    );
    let parts = json!({
        "sql": {"description": "A query, in which __THIS__ is the stage's input"},
        "filter": {"description": "A SQL condition"},
        "add_column": mapping(&words.new_column_keys, &Value::Null),
        "rename": {"type": ["object", "null"], "description": "Old names, each with its new one"},
        "className": class(&words.classes),
        "class_name": class(&words.classes),
        "transformer_class": class(&words.classes_2x),
        "aggregators": list(aggregator),
    });
    let rules = [
        params_by_class(&["className", "class_name"], &words.classes, &words.inert_params),
        params_by_class(&["transformer_class"], &words.classes_2x, &[]),
    ];
    let heads: Value = words.stage_heads.iter().map(|key| json!({"required": [key]})).collect();
    with(mapping(&words.stage_keys, &parts), json!({"anyOf": heads, "allOf": rules.concat()}))
}

/// Has only `keys`. Those that `parts` does not describe may hold anything.
fn mapping(keys: &[&str], parts: &Value) -> Value {
    let properties: Map<_, _> =
        keys.iter().map(|key| ((*key).to_owned(), parts.get(key).cloned().unwrap_or(json!({})))).collect();
    json!({"type": ["object", "null"], "properties": properties, "additionalProperties": {"$ref": "#/definitions/unknown"}})
}

/// Accepts keys that exports carry, without offering them.
fn allow(mapping: &mut Value, inert: &[&str]) {
    if !inert.is_empty() {
        mapping["patternProperties"] = json!({format!("^({})$", inert.join("|")): {}});
    }
}

fn with(mut schema: Value, more: Value) -> Value {
    if let (Some(schema), Value::Object(more)) = (schema.as_object_mut(), more) {
        schema.extend(more);
    }
    schema
}

fn list(items: Value) -> Value {
    json!({"type": ["array", "null"], "items": items})
}

/// One of `names`, in any case.
fn choice(names: &[&str]) -> Value {
    let any_case = |name: &&str| {
        name.chars().flat_map(|c| ['[', c.to_ascii_uppercase(), c, ']']).collect::<String>().replace("[__]", "_")
    };
    offering(names, &format!("^({})$", names.iter().map(any_case).collect::<Vec<_>>().join("|")))
}

/// One of `classes`, in any package.
fn class(classes: &Classes) -> Value {
    let names: Vec<&str> = classes.keys().copied().collect();
    offering(&names, &last_segment(&names.join("|")))
}

fn last_segment(pattern: &str) -> String {
    format!(r"(^|\.)({pattern})$")
}

/// Editors complete from the `enum`.
fn offering(names: &[&str], pattern: &str) -> Value {
    json!({"anyOf": [{"enum": names}, {"type": ["string", "null"], "pattern": pattern}]})
}
