//! How many files a write makes, where the program has asked.
//!
//! Partitions do not change results, so the planner chooses its own. But `coalesce(1)` before a write is a request
//! for one file, and `repartition("day")` before `partitionBy("day")` for one in each folder.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};
use headrace_catalog::QueryRunner;
use headrace_engine::Step;
use headrace_functions::errors::OrError;
use headrace_plan::Result;
use headrace_resolver::Context;

use crate::order::{gathered, has_union};
use crate::translate::row_by_row_input;
use crate::wire;
use crate::wire::expression::ExprType;
use crate::wire::relation::RelType;

#[derive(Clone, Copy)]
pub enum Layout {
    OneFile,
    /// By this many partition columns, which a write puts last.
    OneFilePerFolder(usize),
}

impl Layout {
    pub fn of(relation: &wire::Relation, partition_by: &[String]) -> Option<Self> {
        let is_partition_column = |key: &wire::Expression| match &key.expr_type {
            Some(ExprType::UnresolvedAttribute(column)) => {
                partition_by.iter().any(|name| name.eq_ignore_ascii_case(&column.unparsed_identifier))
            }
            _ => false,
        };
        match relation.rel_type.as_ref()? {
            RelType::Repartition(own) => (own.num_partitions == 1).then_some(Self::OneFile),
            RelType::RepartitionByExpression(own) if own.num_partitions == Some(1) => Some(Self::OneFile),
            RelType::RepartitionByExpression(own) => own
                .partition_exprs
                .iter()
                .all(is_partition_column)
                .then_some(Self::OneFilePerFolder(partition_by.len())),
            _ => Self::of(row_by_row_input(relation)?, partition_by),
        }
    }

    pub fn over<'a>(self, step: &'a Step<'a>) -> impl QueryRunner + 'a {
        Arranging { step, layout: self }
    }
}

struct Arranging<'a> {
    step: &'a Step<'a>,
    layout: Layout,
}

#[async_trait]
impl QueryRunner for Arranging<'_> {
    fn context(&self) -> Context<'_> {
        self.step.context()
    }

    async fn physical_plan(&self, plan: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = self.step.physical_plan(plan).await?;
        let partitions = plan.output_partitioning().partition_count();
        Ok(match self.layout {
            _ if partitions == 1 => plan,
            Layout::OneFile if has_union(&plan) => gathered(plan),
            Layout::OneFile => Arc::new(CoalescePartitionsExec::new(plan)),
            Layout::OneFilePerFolder(keys) => {
                let schema = plan.schema();
                let last = schema.fields().iter().enumerate().rev().take(keys);
                let keys = last.map(|(index, field)| Arc::new(Column::new(field.name(), index)) as _).collect();
                Arc::new(RepartitionExec::try_new(plan, Partitioning::Hash(keys, partitions)).or_error()?)
            }
        })
    }

    async fn collect(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Vec<RecordBatch>> {
        QueryRunner::collect(self.step, plan).await
    }
}
