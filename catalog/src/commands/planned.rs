//! A query with a write operator on top.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use headrace_functions::errors::OrError;
use headrace_operators::keep_partitions;
use headrace_plan::{DataType, Error, Expr, Result};
use headrace_resolver::{Resolved, resolve_expr};
use headrace_storage::write::{Destination, Encoding, Layout, WriteExec, WrittenFile};
use headrace_storage::{FileFormat, Location};

use super::Run;
use super::columns::{declared, project, values};
use crate::runner::Outcome;

/// How rows are to be stored.
pub(super) struct Storage<'a> {
    pub format: FileFormat,
    pub partition_columns: &'a [String],
    /// Conditions that every row must make true, each with the failure if one does not.
    pub checks: Vec<(Expr, Error)>,
    pub delta_statistics: Option<usize>,
}

impl<'a> Storage<'a> {
    pub fn plain(format: FileFormat, partition_columns: &'a [String]) -> Self {
        Self { format, partition_columns, checks: Vec::new(), delta_statistics: None }
    }
}

pub(super) struct Planned {
    pub input: Arc<dyn ExecutionPlan>,
    pub layout: Arc<Layout>,
}

impl Planned {
    fn writing_to(&self, destination: Destination) -> Arc<dyn ExecutionPlan> {
        Arc::new(WriteExec::new(Arc::clone(&self.input), Arc::clone(&self.layout), destination))
    }
}

impl Run<'_> {
    pub(super) async fn plan_write(&self, rows: &Resolved, storage: Storage<'_>) -> Result<Planned> {
        let Storage { format, partition_columns, checks, delta_statistics } = storage;
        let mut columns: Vec<_> = rows.fields.iter().map(|field| field.name.clone()).zip(values(rows)).collect();
        columns.sort_by_key(|(name, _)| partition_columns.iter().position(|column| self.spark.same_name(column, name)));
        let mut failures = Vec::new();
        for (condition, failure) in checks {
            let verdict = resolve_expr(&condition, rows, &self.spark_context()).await?;
            if verdict.data_type != DataType::Boolean {
                return Err(Error::invalid("A table's constraint or `replaceWhere` must be a condition."));
            }
            columns.push((String::new(), verdict));
            failures.push(failure);
        }
        let arranged = project(rows, columns)?;
        let mut data = declared(&arranged.fields[..rows.fields.len()]);
        let partitions = data.split_off(data.len() - partition_columns.len());
        let mut encoding = Encoding::new(format, &data, self.settings(), &self.spark.time_zone)?;
        encoding.delta_statistics = delta_statistics;
        let layout = Arc::new(Layout { encoding, data, partitions, checks: failures });
        // Sorted rows need no merge, since the files are named in the order of their partitions.
        let input = keep_partitions(self.runner.physical_plan(arranged.plan).await?).or_error()?;
        Ok(Planned { input, layout })
    }

    pub(super) async fn run_write(&self, planned: &Planned, destination: Destination) -> Result<Vec<WrittenFile>> {
        WrittenFile::from_batches(&self.runner.collect(planned.writing_to(destination)).await?)
    }

    pub(super) fn explain_write(&self, planned: &Planned, folder: &Location) -> Outcome {
        self.explain_as(planned.writing_to(Destination {
            folder: folder.clone(),
            prefix: String::new(),
            write_id: String::new(),
        }))
    }
}
