//! `CALL headrace.pipeline(task)`.

use headrace_pipeline::{Reply, perform};
use headrace_plan::{Expr, Result};

use super::{Step, StepOutcome};
use crate::render::Rows;
use crate::session::Change;

impl Step<'_> {
    pub(super) async fn pipeline(&self, task: &Expr) -> Result<StepOutcome> {
        match Box::pin(perform(task, self, &self.job.engine.stores, &self.job.spec.working_dir)).await? {
            Reply::Json(answer) => Rows::of_text(&["answer"], &[vec![&answer]]).map(StepOutcome::Rows),
            Reply::View(name, view) => Ok(StepOutcome::Changed(Change::TempView(name, Some(*view)))),
        }
    }
}
