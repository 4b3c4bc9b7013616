//! `OPTIMIZE`, `VACUUM` and `DESCRIBE HISTORY`.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};
use headrace_delta::DeltaTable;
use headrace_delta::write::{Change, Reads, history, vacuum};
use headrace_functions::errors::OrError;
use headrace_plan::relation::{Options, Select, TableName};
use headrace_plan::{Error, Expr, Relation, Result};
use headrace_storage::FILE_ID_COLUMN;
use itertools::Itertools;
use serde_json::{Value, json};

use super::{Run, Target, if_any};
use crate::commands::planned::Planned;
use crate::runner::Outcome;

/// Files below this size are combined.
const SMALL_FILE_BYTES: i64 = 128 << 20;
/// How much of an unpartitioned table one task combines.
const TASK_BYTES: i64 = 512 << 20;

const HISTORY: &str = "version BIGINT, timestamp TIMESTAMP, userId STRING, userName STRING, operation STRING, \
    operationParameters MAP<STRING, STRING>, \
    job STRUCT<jobId: STRING, jobName: STRING, jobRunId: STRING, runId: STRING, \
        jobOwnerId: STRING, triggerType: STRING>, \
    notebook STRUCT<notebookId: STRING>, clusterId STRING, readVersion BIGINT, isolationLevel STRING, \
    isBlindAppend BOOLEAN, operationMetrics MAP<STRING, STRING>, userMetadata STRING, engineInfo STRING";

impl Run<'_> {
    pub(in crate::commands) async fn optimize(&self, name: &TableName, condition: Option<Expr>) -> Result<Outcome> {
        let target = self.delta_target(name, None, "OPTIMIZE").await?;
        target.definition.check_writable()?;
        let files = self.files_to_combine(&target, condition).await?;
        let transaction = self.transaction(&target.table.location, Some(&target.table)).await?;
        let mut counts = json!({"numFilesAdded": 0, "numFilesRemoved": files.len()});
        let prepared = async {
            let mut change = Change { changes_data: false, removed: files, ..Change::new("OPTIMIZE", Reads::Nothing) };
            if let Some(planned) = self.plan_combination(&target, &change.removed).await? {
                change.added = self.run_write(&planned, transaction.write.destination()).await?;
            }
            counts["numFilesAdded"] = change.added.len().into();
            Ok(if_any(change))
        };
        let prepared = prepared.await;
        let columns = "path STRING, metrics STRUCT<numFilesAdded: BIGINT, numFilesRemoved: BIGINT>";
        let outcome = Outcome::rows(columns, [json!([target.table.location.qualified(), counts])])?;
        self.commit_delta(transaction, &target.definition, prepared, outcome).await
    }

    /// The small files of each partition that has several, and the files with deletion vectors.
    async fn files_to_combine(&self, target: &Target, condition: Option<Expr>) -> Result<Vec<usize>> {
        let table = &target.table;
        let mut selected: HashSet<usize> = (0..table.files().len()).collect();
        if let Some(condition) = condition {
            let rows = self.read(table.scan_with_row_ids(None, &self.spark)?, target.qualifier.clone());
            let select = Select {
                filter: Some(condition.clone()),
                distinct: true,
                ..Select::new(rows, vec![Expr::column(FILE_ID_COLUMN)])
            };
            let plan = self.plan(&Relation::Select(Box::new(select))).await?;
            if self.reads_of(table, &condition).await? != Reads::Partitions {
                let message = "The condition of OPTIMIZE may use only partition columns.";
                return Err(Error::analysis("DELTA_NON_PARTITION_COLUMN_REFERENCE", message));
            }
            let batches = self.runner.collect(plan).await?;
            let files = batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values());
            selected = files.map(|file| *file as usize).collect();
        }
        let has_deletions = |file: &usize| table.files()[*file].deletion_vector_descriptor().is_some();
        let candidates =
            selected.into_iter().filter(|file| table.files()[*file].size() < SMALL_FILE_BYTES || has_deletions(file));
        let partitions = self.file_partitions(table, &self.delta_partition_fields(&target.definition)?);
        let groups = candidates.into_group_map_by(|file| &partitions[*file]).into_values();
        Ok(groups.filter(|files| files.len() > 1 || files.iter().any(has_deletions)).flatten().sorted().collect())
    }

    /// Brings the rows that are to share a file into one task.
    async fn plan_combination(&self, target: &Target, files: &[usize]) -> Result<Option<Planned>> {
        let is_partitioned = !target.definition.partition_columns().is_empty();
        let mut bytes = 0;
        let with_task = |file: &usize| {
            bytes += target.table.files()[*file].size();
            (if is_partitioned { 0 } else { bytes / TASK_BYTES }, *file)
        };
        let columns: Vec<Expr> = target.definition.fields()?.iter().map(|field| Expr::column(&field.name)).collect();
        let tasks = files.iter().map(with_task).into_group_map();
        let (mut inputs, mut layout) = (Vec::<Arc<dyn ExecutionPlan>>::new(), None);
        for files in tasks.into_values() {
            let rows = self.read(target.table.scan_with_row_ids(Some(&files), &self.spark)?, Vec::new());
            let planned =
                self.plan_rows(&self.resolve(&rows.select(columns.clone())).await?, &target.definition).await?;
            let (input, schema) = (Arc::clone(&planned.input), planned.input.schema());
            inputs.push(if is_partitioned {
                let key = |position: usize| {
                    Arc::new(Column::new(schema.field(position).name(), position)) as Arc<dyn PhysicalExpr>
                };
                let keys = (planned.layout.data.len()..columns.len()).map(key).collect();
                let partitioning = Partitioning::Hash(keys, input.output_partitioning().partition_count());
                Arc::new(RepartitionExec::try_new(input, partitioning).or_error()?)
            } else {
                Arc::new(CoalescePartitionsExec::new(input))
            });
            layout = Some(planned.layout);
        }
        layout.map(|layout| Ok(Planned { input: UnionExec::try_new(inputs).or_error()?, layout })).transpose()
    }

    pub(in crate::commands) async fn vacuum(
        &self,
        name: &TableName,
        retain_hours: Option<f64>,
        dry_run: bool,
    ) -> Result<Outcome> {
        let Target { mut table, .. } = self.delta_target(name, None, "VACUUM").await?;
        if self.catalog.journal.as_ref().is_some_and(|journal| journal.pinned(&table.location).is_some()) {
            // To an earlier version, the files of later ones look unused.
            table = DeltaTable::open(&self.catalog.stores, &table.location, &Options::default(), &self.spark).await?;
        }
        let retain = retain_hours.map(|hours| Duration::try_from_secs_f64(hours * 3600.0)).transpose();
        let retain = retain.map_err(|_| Error::invalid("VACUUM needs a number of hours that is zero or more."))?;
        let deleted = vacuum(&self.catalog.stores, &table, retain, dry_run, self.settings()).await?;
        let shown = if dry_run { deleted } else { vec![table.location] };
        Outcome::rows("path STRING", shown.iter().map(|location| json!([location.qualified()])))
    }

    pub(in crate::commands) async fn describe_history(
        &self,
        name: &TableName,
        limit: Option<usize>,
    ) -> Result<Outcome> {
        let Target { table, .. } = self.delta_target(name, None, "DESCRIBE HISTORY").await?;
        let mut commits = history(&self.catalog.stores, &table.location, limit).await?;
        for commit in &mut commits {
            commit["timestamp"] = commit["timestamp"].as_i64().map(|millis| millis * 1000).into();
            // Writers put numbers and lists where Spark has text.
            for key in ["operationParameters", "operationMetrics", "job", "notebook"] {
                let values = commit[key].as_object_mut().into_iter().flat_map(|members| members.values_mut());
                values
                    .filter(|value| !value.is_string() && !value.is_null())
                    .for_each(|value| *value = Value::String(value.to_string()));
            }
        }
        Outcome::rows(HISTORY, commits)
    }
}
