//! The work that is done where jobs are planned.

use std::path::Path;
use std::sync::Arc;

use headrace_catalog::QueryRunner;
use headrace_plan::{Error, Expr, Result};
use headrace_resolver::{TempView, evaluate};
use headrace_storage::Stores;
use serde::{Deserialize, Serialize};

use crate::driver::Driver;
use crate::medallion::{Pipeline, RunRecord, StepRun};
use crate::project::{Computed, Publication, Range, Source, Target};
use crate::slices::Load;

/// Both ends are of one release, so the encoding has no version.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// Answers with what stands for the settings, and for each source's data, or null where that cannot be read.
    Stamp(Vec<Source>),
    /// Plans each of a project's nodes over those before it, and answers with its columns or its fault.
    Check(Vec<Computed>),
    /// Writes a node's result to `folder`.
    Store {
        node: Box<Computed>,
        inputs: Vec<Computed>,
        folder: String,
        range: Option<Range>,
    },
    Publish(Box<Publication>),
    /// Answers with the text of the receipt that each target has under that key, or with its fault.
    Receipts(Vec<(Target, String)>),
    /// Answers whether an incremental source has any row in the range.
    HasRows(Box<Source>, Range),
    /// Reads a medallion pipeline's definition, and answers with a [`Pipeline`].
    Define(String),
    /// Checks that what a medallion pipeline needs of the catalog is there.
    Prepare(Pipeline),
    Step(StepRun),
    /// Answers with the number of rows in a table.
    TableRows(Vec<String>),
    /// Defines `view` as what a step's transform sees of the step `input`.
    Input {
        run: StepRun,
        input: String,
        view: String,
    },
    Log {
        table: Vec<String>,
        run: RunRecord,
    },
    Load(Box<Load>),
}

pub enum Reply {
    Json(String),
    /// The session is to get this view.
    View(String, Box<TempView>),
}

/// Runs the task whose JSON `argument` gives.
pub async fn perform(
    argument: &Expr,
    step: &dyn QueryRunner,
    stores: &Arc<Stores>,
    working_dir: &Path,
) -> Result<Reply> {
    let text = evaluate(argument, None, &step.context()).await?.value;
    let task = serde_json::from_str(text.try_as_str().flatten().unwrap_or_default()).map_err(|error| {
        Error::invalid(format!("This is not a pipeline's task: {error}. Use a client of the server's release."))
    })?;
    let mut driver = Driver::new(step, stores, working_dir);
    match task {
        Task::Stamp(sources) => json((driver.settings_stamp()?, driver.stamps(&sources).await)),
        Task::Check(nodes) => json(driver.check(&nodes).await),
        Task::Store { node, inputs, folder, range } => {
            json(driver.store(&node, &inputs, &folder, &range.unwrap_or_default()).await?)
        }
        Task::Publish(publication) => json(driver.publish(&publication).await?),
        Task::Receipts(asked) => json(driver.receipts(&asked).await),
        Task::HasRows(source, range) => json(driver.has_rows(&source, &range).await?),
        Task::Define(text) => json(Pipeline::define(&text)?),
        Task::Prepare(pipeline) => json(driver.prepare(&pipeline).await?),
        Task::Step(run) => json(driver.step(&run).await?),
        Task::TableRows(name) => json(driver.table_rows(&name).await?),
        Task::Input { run, input, view } => {
            let rows = driver.step_input(&run, &input).await?;
            Ok(Reply::View(view.to_lowercase(), Box::new(driver.view(&view, &rows).await?)))
        }
        Task::Log { table, run } => json(driver.log(table, &run).await?),
        Task::Load(load) => json(driver.load(&load).await?),
    }
}

fn json(answer: impl Serialize) -> Result<Reply> {
    serde_json::to_string(&answer).map(Reply::Json).map_err(Error::internal)
}
