//! Seeknal Flows to the unresolved plan. `docs/flows.md` is the reference for the file's format.
//!
//! A Flow becomes one [`Statement`], so nothing is materialised between its stages or dialects:
//!
//! 1. `yaml` reads the text into a plain tree, and `item` gives typed access to it, with errors that name the key.
//! 2. `input` makes the first [`Relation`], and `selection` filters it by the run's arguments.
//! 3. `pipeline` folds the stages over it. Each is wrapped in a [`Relation::Stage`], which carries its dialect and the
//!    label that errors show. `shape` finds a stage's class and parameters, and `stages` has one function per class.
//! 4. `output` wraps the result in a write.
//!
//! Stages build plan nodes directly, so a name or a value is never read as SQL. Parameters that are SQL have their
//! placeholders filled by `placeholders`, and are then parsed by `headrace_sql`.

mod advice;
mod common;
mod connector;
mod date_pattern;
pub mod feature_group;
mod input;
pub mod item;
mod output;
mod pipeline;
mod placeholders;
mod scope;
mod selection;
mod shape;

pub mod spans;
mod stages;
mod task;
pub mod vocabulary;
pub mod yaml;
mod yaml_advice;

use async_trait::async_trait;
use headrace_plan::job::RunArguments;
use headrace_plan::relation::TableName;
use headrace_plan::shorthand::{self, Steps};
use headrace_plan::{Dialect, Error, Field, Relation, Result, Settings, Statement};

use crate::advice::{INPUT, RUN_SELECTION, like};
pub use crate::advice::{advise, advising, remark_on};
use crate::common::Common;
use crate::item::{Fields, Item};
use crate::output::Output;
use crate::pipeline::{Context, Pipeline};
use crate::placeholders::Binding;
pub use crate::placeholders::parameter_in_sql;
pub use crate::scope::has_word;
use crate::selection::{DateColumn, Selection};
use crate::task::Task;
use crate::yaml::Node;

const KEYS: &[&str] = &["name", "input", "input_date_col", "tasks", "output", "common", "description", "tags"];

/// What a few stages must know about their input before they can be planned.
#[async_trait]
pub trait Inspector: Send + Sync {
    /// When the run began, in microseconds since 1970.
    fn now(&self) -> i64 {
        chrono::Utc::now().timestamp_micros()
    }

    /// The columns that `relation` gives.
    async fn columns(&self, relation: &Relation) -> Result<Vec<Field>>;

    /// The partition columns of a catalog table, outermost first.
    async fn partition_columns(&self, table: &TableName) -> Result<Vec<String>>;
}

/// A translated Flow.
#[derive(Debug, Clone, PartialEq)]
pub struct Flow {
    pub name: String,
    /// A write, or a query if the Flow's output is a data frame.
    pub statement: Statement,
}

/// Translates the YAML `text`. With `output`, the result goes to that new Parquet folder, in place of the Flow's own
/// output.
pub async fn translate(
    text: &str,
    arguments: &RunArguments,
    output: Option<&str>,
    settings: &Settings,
    inspector: &dyn Inspector,
) -> Result<Flow> {
    let root = yaml::parse(text)?;
    let flow = top_level(&root)?;
    let name = flow.name("name")?;
    let input = flow.need("input")?;
    let tasks = flow.list("tasks", Ok)?.into_iter().zip(1..).map(|(task, number)| Task::read(task, number));
    let tasks = tasks.collect::<Result<Vec<_>>>()?;

    let mut common = Common::default();
    for block in tasks.iter().filter_map(|task| task.common).chain(flow.get("common")) {
        common.add(block)?;
    }
    let date_column = DateColumn::read(flow.get("input_date_col"))?;
    let selection = Selection::new(arguments, &date_column, settings, inspector.now())?;
    let mut bindings = common.rules()?;
    let params = arguments.params.iter().map(|(name, value)| (name.as_str(), value));
    for (name, value) in selection.date.iter().map(|date| ("date", date)).chain(params) {
        bindings.bind(name, Binding::Parameter(value.clone()));
    }

    let mut input =
        input::read(input, &common, &bindings).map_err(|error| error.at(INPUT))?.labelled(INPUT, Dialect::Spark);
    if !selection.conditions.is_empty() {
        let condition = shorthand::all(selection.conditions.iter().cloned());
        input = input.filter(condition).labelled(RUN_SELECTION, Dialect::Spark);
    }
    let output = match (output, flow.get("output")) {
        (Some(folder), _) => Output::parquet_folder(folder),
        (None, Some(block)) => Output::read(block, &common, &bindings).map_err(|error| error.at("the output"))?,
        (None, None) => Output::Rows,
    };

    let context = Context { common: &common, bindings: &bindings, date_column: &date_column.name, inspector };
    let mut pipeline = Pipeline::new(input);
    for task in &tasks {
        pipeline = pipeline.run(task, context).await?;
    }
    Ok(Flow { name, statement: output.statement(pipeline.into_result(), &selection, inspector).await? })
}

/// The `name` of the Flow in `text`. Other kinds of file have a name too, but no input.
pub fn name_of(text: &str) -> Result<String> {
    let root = yaml::parse(text)?;
    let flow = top_level(&root)?;
    let name = flow.name("name")?;
    flow.need("input").map(|_| name)
}

fn top_level(root: &Node) -> Result<Fields<'_>> {
    let flow = Item::new("flow", root);
    if !flow.is_mapping() {
        return Err(Error::invalid("This is not a Flow: expected a YAML mapping with at least `name` and `input`."));
    }
    let fields = flow.mapping()?;
    if let Some(stages) = fields.get("stages") {
        return Err(like(task::EXAMPLE)(stages.invalid("Stages belong to a task.")));
    }
    if let Some(stray) = fields.iter().find(|item| input::KEYS.contains(&item.key) || output::KEYS.contains(&item.key))
    {
        return Err(stray.invalid(format!("Indent `{}` under `input` or `output`.", stray.key)));
    }
    fields.only(KEYS, &[])
}
