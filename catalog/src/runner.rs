//! What commands need from the engine, and what they give back.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use headrace_functions::errors::OrError;
use headrace_functions::types::to_arrow_schema;
use headrace_plan::job::Written;
use headrace_plan::{Field, Result};
use headrace_resolver::Context;
use headrace_storage::write::WrittenFile;
use serde_json::Value;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The class of the failure of [`Batches`] that were lost with their executor. The query may run again.
pub const RESULT_LOST: &str = "RESULT_LOST";

#[async_trait]
pub trait QueryRunner: Send + Sync {
    /// The surroundings in which the statement's queries are resolved.
    fn context(&self) -> Context<'_>;

    /// Optimises and plans a query, and leaves its partitions apart.
    async fn physical_plan(&self, plan: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>>;

    /// Runs every partition of `plan` as it is, and returns the rows of one successful attempt of
    /// each. Cancellation is an error, so that commands clean up as after any other.
    async fn collect(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Vec<RecordBatch>>;

    /// As [`QueryRunner::collect`], for rows that need not fit in memory. Race it with [`QueryRunner::cancelled`].
    async fn execute(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Batches> {
        Ok(stream::iter(self.collect(plan).await?).map(Ok).boxed())
    }

    /// Returns once the job is to stop.
    async fn cancelled(&self) {
        std::future::pending().await
    }
}

#[derive(Debug)]
pub enum Outcome {
    Done,
    Rows {
        fields: Vec<Field>,
        batches: Vec<RecordBatch>,
    },
    Written(Written),
    /// The target exists, and the mode is `ignore`.
    Skipped {
        target: String,
    },
}

impl Outcome {
    /// `columns` is a DDL schema. Each row is an object of the columns, or a list of them in order.
    pub fn rows(columns: &str, rows: impl IntoIterator<Item = Value>) -> Result<Self> {
        let fields = headrace_sql::parse_schema(columns)?;
        let named = |row| match row {
            Value::Array(values) => fields.iter().map(|field| field.name.clone()).zip(values).collect(),
            object => object,
        };
        let mut decoder = arrow::json::ReaderBuilder::new(to_arrow_schema(&fields)).build_decoder().or_error()?;
        decoder.serialize(&rows.into_iter().map(named).collect::<Vec<Value>>()).or_error()?;
        let batches = decoder.flush().or_error()?.into_iter().collect();
        Ok(Self::Rows { fields, batches })
    }

    pub(crate) fn written(target: impl ToString, files: &[WrittenFile]) -> Self {
        Self::Written(Written {
            target: target.to_string(),
            rows: files.iter().map(|file| file.rows).sum(),
            files: files.len() as u64,
            bytes: files.iter().map(|file| file.size).sum(),
        })
    }
}
