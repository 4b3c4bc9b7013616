//! The Flow's tasks: each has a dialect and a list of stages.

use headrace_plan::{Dialect, Result};

use crate::advice::{TASK, like};
use crate::item::{Fields, Item};

pub const EXAMPLE: &str = "tasks: [{engine: spark, stages: [{filter: amount > 0}]}]";
pub const KEYS: &[&str] = &["name", "engine", "class_name", "kind", "is_spark_job", "stages", "common", "feature"];
pub const INERT_KEYS: &[&str] = &[
    "_materialize",
    "conn",
    "date",
    "default_input_db",
    "default_input_path",
    "default_output_db",
    "default_output_path",
    "description",
    "input",
    "output",
];
pub const ENGINES: &[(&str, Dialect)] = &[("spark", Dialect::Spark), ("duckdb", Dialect::DuckDb)];
const CLASSES: &[(&str, Dialect)] = &[("SparkEngineTask", Dialect::Spark), ("DuckDBTask", Dialect::DuckDb)];

pub struct Task<'a> {
    /// Such as ``task 2 `totals` ``.
    pub label: String,
    pub dialect: Dialect,
    pub stages: Vec<Item<'a>>,
    pub common: Option<Item<'a>>,
}

impl<'a> Task<'a> {
    /// `number` counts from 1.
    pub fn read(item: Item<'a>, number: usize) -> Result<Self> {
        let name = item.mapping().ok().and_then(|fields| fields.filled("name")?.text().ok());
        let label = name.map_or_else(|| format!("{TASK}{number}"), |name| format!("{TASK}{number} `{name}`"));
        Self::read_labelled(item, &label).map_err(|error| error.at(&label))
    }

    fn read_labelled(item: Item<'a>, label: &str) -> Result<Self> {
        let fields = item.mapping().and_then(|fields| fields.only(KEYS, INERT_KEYS)).map_err(like(EXAMPLE))?;
        if let Some(feature) = fields.get("feature") {
            let message = "A task's `feature` names a JVM class, which Headrace cannot run. Write it as stages.";
            return Err(feature.unsupported(message));
        }
        Ok(Self {
            label: label.to_owned(),
            dialect: dialect(fields)?,
            stages: fields.list("stages", Ok)?,
            common: fields.get("common"),
        })
    }
}

fn dialect(task: Fields<'_>) -> Result<Dialect> {
    if let Some(engine) = task.get("engine") {
        engine.choice(ENGINES)
    } else if let Some(class) = task.get("class_name") {
        class.choose(&class.class_name()?, CLASSES)
    } else if let Some(kind) = task.get("kind") {
        kind.choice(&[CLASSES, ENGINES].concat())
    } else if task.flag_or("is_spark_job", true)? {
        Ok(Dialect::Spark)
    } else {
        Ok(Dialect::DuckDb)
    }
}
