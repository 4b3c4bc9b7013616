//! One table of a list, with its templates filled.

use std::collections::BTreeMap;
use std::path::Path;

use headrace_flow::item::Item;
use headrace_flow::yaml::{Node, Value};
use headrace_plan::Result;
use headrace_plan::quoting::string_literal;
use itertools::Itertools;
use serde_json::json;

use super::landing::{self, Read, joined, variables_of};
use super::load::{Destination, Thresholds};
use super::{Timeslice, Variables};
use crate::document::{read_text, to_json};

pub const PROPERTIES: &str = "delta_properties";
const TABLE_KEYS: [&str; 17] = [
    "id",
    "depends_on",
    "partition_by",
    "cluster_by",
    "z_order_by",
    PROPERTIES,
    "delta_constraints",
    "managed",
    "sql",
    "vacuum",
    "custom_properties",
    "warning_thresholds",
    "exception_thresholds",
    "catalog",
    "checkpoint",
    "checkpoint_location",
    "description",
];

/// A table as the list has it, with the pipeline's defaults.
pub struct Entry {
    pub id: String,
    /// Its stage, kind, database and name.
    pub place: [String; 4],
    pub body: Node,
}

pub struct Table {
    pub content: Content,
    pub thresholds: [Thresholds; 2],
    pub described: serde_json::Value,
}

pub enum Content {
    Files(Box<Read>),
    /// With the file of its DDL, which is read only for a load.
    Delta(Destination, Option<(std::path::PathBuf, Variables)>),
    Extract,
}

impl Table {
    pub fn read(
        Entry { place: [stage, kind, database, name], body, .. }: &Entry,
        given: &Variables,
        timeslice: Timeslice,
        folder: &Path,
    ) -> Result<Self> {
        let keys = Item::new("table", body).fields(&[&TABLE_KEYS[..], &landing::KEYS].concat())?;
        let named = ["catalog", "checkpoint"]
            .into_iter()
            .filter_map(|key| keys.get(key))
            .map(|item| Ok((item.key, item.text()?)));
        let given = given
            .with([("database", database.clone()), ("table", name.clone())])
            .with(named.collect::<Result<Vec<_>>>()?);
        let variables = variables_of(keys, &given, |_, mask| timeslice.fill(mask))?;
        let texts = |key: &'static str| {
            keys.or_empty(key)
                .mapping()?
                .iter()
                .filter(|item| !item.is_empty())
                .map(|item| Ok((item.key.to_owned(), item.text()?)))
                .collect::<Result<BTreeMap<_, _>>>()
        };

        let mut described = to_json(&body.value);
        for item in
            ["location", "filename", "trigger", "checkpoint_location"].into_iter().filter_map(|key| keys.get(key))
        {
            described[item.key] = variables.item(&item)?.into();
        }
        let options = keys.or_empty("options").mapping()?.iter().filter(|item| *item.value != Value::Null);
        described["options"] = options.map(|item| Ok((item.key, variables.item(&item)?))).collect::<Result<_>>()?;
        let file = |key| keys.optional(key, |item| variables.item(item)).map(|file| file.map(|file| folder.join(file)));
        let (content, path) = match kind.as_str() {
            "read" => {
                let read = Read::of(keys, &given, timeslice, folder)?;
                (Content::Files(Box::new(read.clone())), Some(read.glob))
            }
            "delta_lake" => {
                let path =
                    if keys.flag_or("managed", false)? { None } else { Some(joined(keys, &["path"], &variables)?) };
                let properties = texts(PROPERTIES)?;

                let listed = properties
                    .iter()
                    .map(|(key, value)| format!("{} = {}", string_literal(key), string_literal(value)))
                    .join(", ");
                let for_ddl = variables.with([(PROPERTIES, listed)]).with(path.clone().map(|path| ("location", path)));
                let ddl = file("sql")?.map(|file| (file, for_ddl));
                if let Some((file, variables)) = ddl.as_ref().filter(|(file, _)| file.is_file()) {
                    described["sql"] = variables.render(&read_text(file)?)?.into();
                }
                let table = Destination {
                    name: match &path {
                        Some(path) => vec![
                            "delta".to_owned(),
                            if path.contains('/') { path.clone() } else { format!("./{path}") },
                        ],
                        None => vec![database.clone(), name.clone()],
                    },
                    database: (path.is_none() || ddl.is_some()).then(|| database.clone()),
                    ddl: None,
                    partition_by: keys.list("partition_by", |item| item.name())?,
                    properties,
                    constraints: texts("delta_constraints")?,
                    vacuum_hours: keys.optional("vacuum", hours)?,
                };
                (Content::Delta(table, ddl), path)
            }
            _ => (Content::Extract, joined(keys, &["filename", "path"], &variables).ok()),
        };
        let facts = json!({
            "stage": stage, "table_type": kind, "database": database, "table": name, "path": path,
            "spark_schema": file("spark_schema")?, "checkpoint": given.0.get("checkpoint"),
        });
        facts.as_object().into_iter().flatten().for_each(|(key, value)| described[key] = value.clone());
        let thresholds = [
            Thresholds::read(keys.or_empty("warning_thresholds"))?,
            Thresholds::read(keys.or_empty("exception_thresholds"))?,
        ];
        Ok(Self { content, thresholds, described })
    }
}

fn hours(item: &Item<'_>) -> Result<f64> {
    let text = item.text()?;
    let hours = [('d', 24), ('h', 1)].into_iter().find_map(|(unit, size)| {
        Some(f64::from(text.strip_suffix(unit)?.trim().parse::<u32>().ok()?) * f64::from(size))
    });
    hours.ok_or_else(|| item.invalid(format!("`vacuum` needs a unit, as in `31d` or `744h`, not `{text}`.")))
}
