//! Medallion pipelines: bronze, silver and gold steps with rules and thresholds. `docs/medallion.md` is the reference.
//!
//! `definition` reads a [`Pipeline`]. Each step is then one task (`step`), which turns its `rules` into conditions,
//! finds its `watermark`, and counts and writes in one pass. `log` keeps a row for each.

mod definition;
mod findings;
mod log;
mod rules;
mod step;
mod watermark;

use std::collections::HashMap;
use std::str::FromStr;

use chrono::Utc;
use headrace_plan::{Error, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::definition::Pipeline;
use self::definition::Rows;
use self::findings::Findings;
pub use self::log::RunRecord;
use self::log::{Status, StepRecord};
pub use self::step::StepRun;
use crate::runner::{Ended, Outcome, Run, ask, counted};
use crate::{Backend, Policy, Task};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Initial,
    #[default]
    Incremental,
    FullRefresh,
    ValidationOnly,
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        serde_json::from_value(text.replace('-', "_").into())
            .map_err(|_| Error::invalid("The modes are initial, incremental, full_refresh and validation_only."))
    }
}

impl Pipeline {
    /// Whether a transform is a Python function, so that only a Python program can run the pipeline.
    pub fn has_python(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.rows, Rows::Python(_)))
    }

    /// Refuses a name that no step has.
    pub fn check_step(&self, name: Option<&str>) -> Result<()> {
        name.map_or(Ok(()), |name| self.step(name).map(drop))
    }

    /// A line for each step, in order.
    pub fn explain(&self) -> String {
        let line = |step: &definition::Step| {
            let reads = match &step.rows {
                Rows::Files(read) => read.glob.clone(),
                Rows::Table(name) => name.join("."),
                _ => step.inputs.join(", "),
            };
            let writes = step.table.as_ref().map(|table| format!(", writes {}", table.join("."))).unwrap_or_default();
            format!(
                "{} {} reads {reads}, checks {}{writes}\n",
                step.layer,
                step.name,
                counted(step.rules.len() as u64, "rule")
            )
        };
        self.steps.iter().map(line).collect()
    }

    /// Runs every step, or `only` one, whose inputs then come from their tables.
    pub fn run(&self, mode: Mode, only: Option<&str>, backend: &dyn Backend) -> Result<()> {
        let pipeline: Self = ask(backend, &self.name, &Task::Prepare(self.clone()))?;
        let graph = definition::graph(&pipeline.steps)?;
        let chosen = only.map_or_else(|| Ok(graph.order().to_vec()), |name| graph.find(name).map(|step| vec![step]))?;
        let mut record = RunRecord {
            run_id: uuid::Uuid::new_v4().to_string(),
            mode,
            pipeline: self.name.clone(),
            schema: self.schema.clone(),
            started: Utc::now(),
            ended: Utc::now(),
            steps: Vec::new(),
        };
        let found: Mutex<HashMap<usize, Findings>> = Mutex::default();
        let work = |number: usize| {
            let step = pipeline.steps[number].name.clone();
            let name = format!("{}: {step}", self.name);
            let run = StepRun { pipeline: pipeline.clone(), step, mode, is_alone: only.is_some(), earlier_rows: None };
            let findings: Findings = ask(backend, &name, &Task::Step(run))?;
            let outcome = findings.error.clone().map_or_else(|| Ok(findings.summary()), Err);
            found.lock().insert(number, findings);
            outcome
        };
        let note = |number: usize, ended: &Ended| {
            let step = &pipeline.steps[number];
            let (status, error) = match &ended.outcome {
                Outcome::Done(_) => (Status::Completed, None),
                Outcome::Failed(error) => (Status::Failed, Some(error.to_string())),
                Outcome::Skipped(reason) => (Status::Skipped, Some(format!("Skipped, since {reason}."))),
            };
            record.steps.push(StepRecord {
                name: step.name.clone(),
                layer: step.layer,
                table: step.table.clone(),
                status,
                started: ended.started,
                ended: ended.started + ended.took,
                error,
                findings: found.lock().remove(&number).unwrap_or_default(),
            });
            Ok(())
        };
        let outcome = Run { graph: &graph, policy: Policy::THOROUGH, backend }.nodes(&chosen, work, note);
        if let Some(table) =
            self.log_table.clone().filter(|_| mode != Mode::ValidationOnly && !backend.is_interrupted())
        {
            let task = Task::Log { table, run: RunRecord { ended: Utc::now(), ..record } };
            ask::<()>(backend, &format!("{}: log", self.name), &task).map_err(|error| error.at("the run's log"))?;
        }
        outcome
    }
}
