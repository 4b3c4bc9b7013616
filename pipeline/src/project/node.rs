//! One node, from its YAML or from what a Python decorator says in the same shape.

use std::sync::LazyLock;

use headrace_flow::item::{Fields, Item};
use headrace_flow::spans::{Kind as Span, spans};
use headrace_flow::yaml;
use headrace_plan::secrets::is_secret_name;
use headrace_plan::{Dialect, Error, ErrorKind, Result, pattern};
use regex::Regex;
use serde::Serialize;

use super::compute::Computation;
use super::profile::Profile;
use super::python::Function;
use super::source::Source;
use super::target::Target;
use super::template::{Filler, Templates};
use crate::document::{digest, to_json};

pub const KINDS: [&str; 3] = ["source", "transform", "feature_group"];
const REFUSED_KINDS: [&str; 8] =
    ["aggregation", "second_order_aggregation", "model", "rule", "profile", "exposure", "semantic_model", "metric"];
const COMMON_KEYS: [&str; 9] =
    ["kind", "name", "description", "owner", "tags", "params", "columns", "materialization", "materializations"];
const QUERY_KEYS: [&str; 4] = ["inputs", "depends_on", "sql", "transform"];
const LABELS: [&str; 7] = ["description", "owner", "tags", "columns", "schema", "version", "meta"];

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?i)\bref\s*\(\s*['"]([^'"]+)['"]\s*\)"#));

pub struct Node {
    pub id: String,
    /// From the project's root.
    pub file: String,
    pub tags: Vec<String>,
    pub inputs: Vec<String>,
    pub logic: Logic,
    /// Or why they cannot be written.
    pub targets: Result<Vec<Target>>,
    /// Stands for what only describes the node.
    pub labels: String,
    /// The source's type or the group's entity, on which readers rely.
    pub contract: String,
}

#[derive(Serialize)]
pub enum Logic {
    Engine(Computation),
    Python(Function),
    /// The project is valid, but the node cannot be selected to run.
    Refused(Error),
}

impl Node {
    /// Stands for how its result is made.
    pub fn definition(&self) -> Result<String> {
        public_digest(&(&self.logic, &self.inputs))
    }

    /// Stands for where its result goes.
    pub fn destinations(&self) -> Result<String> {
        public_digest(&self.targets.as_ref().ok())
    }

    pub fn source(&self) -> Option<&Source> {
        if let Logic::Engine(Computation::Read(source)) = &self.logic { Some(source) } else { None }
    }
}

/// As [`digest`], but blind to the secrets in any field called `connection`. So a new password runs nothing again,
/// and the state tells nothing about it.
pub fn public_digest(value: &impl Serialize) -> Result<String> {
    fn hide(value: &mut serde_json::Value, is_inside: bool) {
        if let Some(entries) = value.as_object_mut() {
            entries.retain(|key, _| !(is_inside && is_secret_name(key)));
            entries.iter_mut().for_each(|(key, value)| hide(value, is_inside || key == "connection"));
        }
        value.as_array_mut().into_iter().flatten().for_each(|item| hide(item, is_inside));
    }
    let mut value = serde_json::to_value(value).map_err(Error::internal)?;
    hide(&mut value, false);
    digest(&value)
}

pub struct Reader<'a> {
    pub project: &'a str,
    pub file: &'a str,
    pub templates: &'a Templates<'a>,
    pub profile: &'a Profile,
}

/// A refusal waits until what is refused is asked for.
fn deferred<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if error.kind != ErrorKind::Unsupported => Err(error),
        other => Ok(other),
    }
}

impl Reader<'_> {
    /// `function` is the node's body, if that is Python.
    pub fn node(&self, document: &yaml::Node, function: Option<Function>) -> Result<Node> {
        let whole = Item::new("node", document);
        if !whole.is_mapping() {
            return Err(Error::invalid("The file holds no node: expected a YAML mapping with at least `name`."));
        }
        let keys = whole.mapping()?;
        let kind = self.kind(keys)?;
        let own: &[&str] = match kind {
            "source" => &["source", "table", "connection", "query", "freshness"],
            "transform" => &QUERY_KEYS,
            "feature_group" => &[&QUERY_KEYS[..], &["entity", "mode", "features"]].concat(),
            _ => &keys.iter().map(|item| item.key).collect::<Vec<_>>(),
        };
        keys.only(&[&COMMON_KEYS[..], own].concat(), &LABELS)?;
        let name = keys.name("name")?;
        if name.contains(['/', '\\']) || name.contains(char::is_control) || name.len() > 200 {
            return Err(keys
                .need("name")?
                .invalid("A node's name is part of a file's, so it must be short and hold no slash."));
        }
        let filler =
            Filler { templates: self.templates, profile: self.profile, params: keys.or_empty("params").mapping()? };
        let inputs = keys.either("inputs", "depends_on")?.map(|list| list.scalars(|item| input(item, filler)));
        let inputs = inputs.transpose()?.unwrap_or_default();

        let logic = match (kind, function) {
            ("source", _) => Source::read(keys, filler).map(Computation::Read).map(Logic::Engine),
            ("transform" | "feature_group", Some(function)) => function.with_params(filler).map(Logic::Python),
            ("transform" | "feature_group", None) => query(kind, keys, &inputs, filler).map(Logic::Engine),
            _ => Err(Error::unsupported(format!("Headrace does not run nodes of the kind `{kind}`."))),
        };
        let group = (kind == "feature_group").then_some((self.project, name.as_str()));
        let targets = if KINDS.contains(&kind) { Target::read_all(keys, group, filler) } else { Ok(Vec::new()) };
        let json = |key: &str| keys.get(key).map(|item| to_json(item.value));
        Ok(Node {
            id: format!("{kind}.{name}"),
            file: self.file.to_owned(),
            tags: keys.list("tags", |tag| tag.name())?,
            logic: deferred(logic)?.unwrap_or_else(Logic::Refused),
            targets: deferred(targets)?,
            inputs,
            labels: digest(&LABELS.map(json))?,
            contract: digest(&["source", "entity"].map(json))?,
        })
    }

    fn kind(&self, keys: Fields<'_>) -> Result<&'static str> {
        let kinds: Vec<(&str, &'static str)> =
            KINDS.into_iter().chain(REFUSED_KINDS).map(|kind| (kind, kind)).collect();
        if let Some(kind) = keys.get("kind") {
            return kind.choice(&kinds);
        }
        let folder = self.file.split('/').nth(1).unwrap_or_default().to_lowercase();
        let found = kinds.iter().find(|(kind, _)| *kind == folder.strip_suffix('s').unwrap_or(&folder));
        found.map(|(_, kind)| *kind).ok_or_else(|| {
            let message = "The node's kind is unknown. Give it a `kind`, or put it in seeknal/sources, transforms or feature_groups.";
            Error::invalid(message)
        })
    }
}

fn input(item: Item<'_>, filler: Filler<'_>) -> Result<String> {
    let item = if item.is_mapping() { item.mapping()?.only(&["ref"], &["description"])?.need("ref")? } else { item };
    let id = filler.text(&item)?;
    Ok(REFERENCE.captures(&id).map_or(id.trim(), |found| found.get(1).map_or("", |id| id.as_str())).to_owned())
}

fn query(kind: &str, keys: Fields<'_>, inputs: &[String], filler: Filler<'_>) -> Result<Computation> {
    let is_group = kind == "feature_group";
    if is_group && inputs.is_empty() {
        return Err(keys.missing("inputs"));
    }
    let sql = match keys.either("sql", "transform")?.filter(|item| !item.is_empty()) {
        Some(item) => with_inputs(&filler.sql(&item)?, inputs).map_err(|error| item.locate(error))?,
        None if is_group => "SELECT * FROM input_0".to_owned(),
        None => return Err(keys.missing("sql")),
    };
    Ok(Computation::Query { sql, inputs: inputs.to_vec(), names_source: is_group })
}

/// `sql`, with each `ref('id')` as the `input_N` that it is.
fn with_inputs(sql: &str, inputs: &[String]) -> Result<String> {
    let mut is_code = Vec::with_capacity(sql.len());
    for (kind, text) in spans(sql, Dialect::DuckDb) {
        is_code.resize(is_code.len() + text.len(), kind == Span::Code);
    }
    let (mut result, mut copied) = (String::new(), 0);
    for found in REFERENCE.captures_iter(sql).filter(|found| is_code[found.get_match().start()]) {
        let id = found[1].trim();
        let Some(number) = inputs.iter().position(|input| input.to_lowercase() == id.to_lowercase()) else {
            let listed = if inputs.is_empty() { "none".to_owned() } else { inputs.join(", ") };
            return Err(Error::invalid(format!("`{id}` is not among the node's inputs, which are: {listed}."))
                .suggesting(id, inputs));
        };
        // Blanks keep the positions that errors give.
        let (whole, name) = (found.get_match(), format!("input_{number}"));
        result += &format!("{}{name:width$}", &sql[copied..whole.start()], width = whole.as_str().chars().count());
        copied = whole.end();
    }
    Ok(result + &sql[copied..])
}
