//! The run log: a row for each step of each run.

use chrono::{DateTime, Utc};
use headrace_plan::command::{SaveMode, WriteTarget};
use headrace_plan::relation::TableName;
use headrace_plan::shorthand::{NULL, binary};
use headrace_plan::{Command, Expr, Relation, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Mode;
use super::definition::Layer;
use super::findings::Findings;
use crate::driver::{Driver, write_of};

const COLUMNS: &str = "run_id STRING, run_mode STRING, execution_id STRING, pipeline_id STRING, `schema` STRING, \
    phase STRING, step_name STRING, step_type STRING, table_fqn STRING, write_mode STRING, error_message STRING, \
    metadata STRING, run_started_at TIMESTAMP, run_ended_at TIMESTAMP, start_time TIMESTAMP, end_time TIMESTAMP, \
    success BOOLEAN, duration_secs DOUBLE, validation_rate DOUBLE, input_rows BIGINT, output_rows BIGINT, \
    rows_processed BIGINT, rows_written BIGINT, table_total_rows BIGINT, valid_rows BIGINT, invalid_rows BIGINT";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Completed,
    Failed,
    Skipped,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RunRecord {
    pub(super) run_id: String,
    pub(super) mode: Mode,
    pub(super) pipeline: String,
    pub(super) schema: String,
    pub(super) started: DateTime<Utc>,
    pub(super) ended: DateTime<Utc>,
    pub(super) steps: Vec<StepRecord>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StepRecord {
    pub name: String,
    pub layer: Layer,
    pub table: Option<Vec<String>>,
    pub status: Status,
    pub started: DateTime<Utc>,
    pub ended: DateTime<Utc>,
    pub error: Option<String>,
    pub findings: Findings,
}

fn row(run: &RunRecord, step: &StepRecord) -> Value {
    let found = &step.findings;
    let metadata = json!({
        "status": step.status,
        "failed_rules": found.failed_rules,
        "cutoff": found.cutoff,
        "skipped_rows": found.skipped_rows,
        "skipped_null_rows": found.skipped_null_rows,
    });
    json!({
        "run_id": run.run_id,
        "run_mode": run.mode,
        "execution_id": run.run_id,
        "pipeline_id": run.pipeline,
        "schema": run.schema,
        "phase": step.layer,
        "step_name": step.name,
        "step_type": step.layer,
        "table_fqn": step.table.as_ref().map(|name| name.join(".")),
        "write_mode": found.write_mode,
        "error_message": step.error,
        "metadata": metadata.to_string(),
        "run_started_at": run.started,
        "run_ended_at": run.ended,
        "start_time": step.started,
        "end_time": step.ended,
        "success": step.status == Status::Completed,
        "duration_secs": (step.ended - step.started).as_seconds_f64(),
        "validation_rate": found.validation_rate,
        "input_rows": found.total_rows,
        "output_rows": found.valid_rows,
        "rows_processed": found.total_rows,
        "rows_written": found.rows_written,
        "table_total_rows": found.table_rows,
        "valid_rows": found.valid_rows,
        "invalid_rows": found.total_rows.zip(found.valid_rows).map(|(total, valid)| total.saturating_sub(valid)),
    })
}

impl Driver<'_> {
    /// Appends the run's rows, unless the log has them.
    pub async fn log(&self, name: Vec<String>, run: &RunRecord) -> Result<()> {
        let stored = Relation::table(TableName(name.clone()));
        let exists = self.existing(&stored).await?.is_some();
        let of_this_run = stored.filter(binary(Expr::column("run_id"), "=", Expr::string(&run.run_id)));
        if run.steps.is_empty() || exists && self.count(of_this_run, Vec::new()).await?[0] > 0 {
            return Ok(());
        }
        if let Some(schema) = name.iter().nth_back(1) {
            self.create_database(schema).await?;
        }
        let fields = headrace_sql::parse_schema(COLUMNS)?;
        let literals = |row: Value| {
            let literal = |field: &headrace_plan::Field| match &row[&field.name] {
                Value::Null => NULL,
                Value::String(text) => Expr::string(text),
                other => Expr::string(other.to_string()),
            };
            fields.iter().map(|field| literal(field).cast(field.data_type.clone())).collect()
        };
        let values = Relation::Values(run.steps.iter().map(|step| literals(row(run, step))).collect());
        let rows = Relation::Alias {
            input: Box::new(values),
            name: "log".to_owned(),
            columns: fields.into_iter().map(|field| field.name).collect(),
        };
        let write = write_of(rows, WriteTarget::Table(TableName(name)), (!exists).then_some("delta"), SaveMode::Append);
        self.command(Command::Write(write)).await.map(drop)
    }
}
