//! What the front ends share in reading their files.

use std::path::Path;

use headrace_flow::item::Item;
use headrace_flow::yaml::{self, Node, Value};
use headrace_plan::{Error, Result};
use serde::Serialize;
use sha2::{Digest, Sha256};

const MOST_BYTES: u64 = 16 << 20;

/// What a YAML file for `submit` holds, if it is not a Flow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Medallion,
    TableList,
}

impl Form {
    /// The top-level keys tell.
    pub fn of(text: &str) -> Option<Self> {
        let root = yaml::parse(text).ok()?;
        let keys = Item::new("file", &root).mapping().ok()?;
        let has = |names: &[&str]| names.iter().any(|name| keys.get(name).is_some());
        match () {
            () if has(&["input", "tasks"]) => None,
            () if has(&["bronze", "silver", "gold"]) => Some(Self::Medallion),
            () => has(&["tables", "defaults"]).then_some(Self::TableList),
        }
    }
}

pub fn file_error(path: &Path, error: std::io::Error) -> Error {
    Error::failed(format!("Cannot use {}: {error}.", path.display()))
}

pub fn read_text(path: &Path) -> Result<String> {
    let unreadable = |error: std::io::Error| match error.kind() {
        std::io::ErrorKind::InvalidData => {
            Error::invalid(format!("{} is not UTF-8 text. Save it as UTF-8.", path.display()))
        }
        _ => Error::invalid(format!("Cannot read {}: {error}.", path.display())),
    };
    if std::fs::metadata(path).map_err(unreadable)?.len() > MOST_BYTES {
        return Err(Error::invalid(format!(
            "{} is larger than the limit of {} MiB.",
            path.display(),
            MOST_BYTES >> 20
        )));
    }
    std::fs::read_to_string(path).map_err(unreadable)
}

pub fn read_yaml(path: &Path) -> Result<Node> {
    yaml::parse(&read_text(path)?).map_err(|error| error.at(path.display()))
}

/// Every scalar becomes text.
pub fn to_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Null => serde_json::Value::Null,
        Value::Scalar(text) => text.clone().into(),
        Value::List(items) => items.iter().map(|item| to_json(&item.value)).collect(),
        Value::Map(entries) => entries.iter().map(|(key, node)| (key.clone(), to_json(&node.value))).collect(),
    }
}

/// A mapping of `entries`, where a later one replaces an earlier one of its key, and a null removes it.
pub fn mapping_of<'a>(line: usize, entries: impl IntoIterator<Item = Item<'a>>) -> Node {
    let mut merged: Vec<(String, Node)> = Vec::new();
    for item in entries {
        merged.retain(|(key, _)| key != item.key);
        if *item.value != Value::Null {
            merged.push((item.key.to_owned(), Node { line: item.line, value: item.value.clone() }));
        }
    }
    Node { line, value: Value::Map(merged) }
}

/// 32 hexadecimal digits that stand for `value`.
pub fn digest(value: &impl Serialize) -> Result<String> {
    let hash = Sha256::digest(serde_json::to_vec(value).map_err(Error::internal)?);
    Ok(hash.iter().take(16).map(|byte| format!("{byte:02x}")).collect())
}
