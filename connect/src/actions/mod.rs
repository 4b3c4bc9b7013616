//! What the server does for each kind of request.

mod analyze;
mod block;
mod catalog;
mod layout;
mod listing;
mod refresh;
mod show;
mod sql;
mod write;

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use headrace_engine::Rows;
use headrace_plan::Result;

use crate::batches::{client_schema, encode, for_client};
use crate::operation::Operation;
use crate::run::Run;
use crate::translate::{Translator, required, to_literal, unsupported};
use crate::types::fields_to_wire;
use crate::uses::{Query, Uses};
use crate::wire::command::CommandType;
use crate::wire::execute_plan_response::{ArrowBatch, ObservedMetrics, ResponseType};
use crate::wire::plan::OpType;
use crate::wire::relation::RelType;
use crate::wire::{self, ExecutePlanResponse};

/// Far below the limit that clients set on a message.
const RESPONSE_BYTES: usize = 4 << 20;

impl Run {
    pub async fn execute(&self, plan: wire::Plan, operation: &Operation) -> Result<()> {
        match required(plan.op_type)? {
            OpType::Root(relation) => self.send_rows(self.root(&relation, operation).await?, operation).await,
            OpType::Command(command) => self.command(required(command.command_type.as_ref())?, operation).await,
            OpType::CompressedOperation(_) => Err(unsupported("compressed plans")),
        }
    }

    async fn root(&self, relation: &wire::Relation, operation: &Operation) -> Result<Rows> {
        match &relation.rel_type {
            Some(RelType::Catalog(call)) => self.catalog(required(call.cat_type.as_ref())?).await,
            Some(RelType::ShowString(show)) => {
                self.show(self.ready(operation, |translator| translator.input(&show.input)).await?.0, show).await
            }
            Some(RelType::HtmlString(show)) => {
                self.show_html(self.ready(operation, |translator| translator.input(&show.input)).await?.0, show).await
            }
            _ => self.rows(self.ready(operation, |translator| translator.relation(relation)).await?.0).await,
        }
    }

    /// Translates something that is about to run, and does what must come before.
    pub(crate) async fn ready<T>(
        &self,
        operation: &Operation,
        translate: impl FnOnce(&mut Translator) -> Result<T>,
    ) -> Result<(T, Uses)> {
        let (made, uses) = self.translate(translate)?;
        self.prepare(&uses).await?;
        self.observe(&uses, operation).await?;
        Ok((made, uses))
    }

    /// Each observation is a query of its own, run for the first action that has it.
    async fn observe(&self, uses: &Uses, operation: &Operation) -> Result<()> {
        for observation in &uses.observations {
            if self.session.state.lock().reported_observations.contains(&observation.frame) {
                continue;
            }
            let rows = self.rows(observation.metrics.clone()).await?;
            let fields = rows.fields.clone();
            let batch = required(self.collect(rows).await?.into_iter().find(|batch| batch.num_rows() > 0))?;
            let values =
                batch.columns().iter().zip(&fields).map(|(column, field)| to_literal(column, 0, &field.data_type));
            let metrics = ObservedMetrics {
                name: observation.name.clone(),
                values: values.collect::<Result<_>>()?,
                keys: fields.into_iter().map(|field| field.name).collect(),
                plan_id: observation.frame,
                ..Default::default()
            };
            operation.send(ExecutePlanResponse { observed_metrics: vec![metrics], ..Default::default() }).await?;
            self.session.state.lock().reported_observations.insert(observation.frame);
        }
        Ok(())
    }

    async fn send_rows(&self, Rows { fields, mut batches }: Rows, operation: &Operation) -> Result<()> {
        // The client confirms each response with a call, so the schema goes with the first rows.
        let mut schema = Some(fields_to_wire(&fields));
        let mut response = |batch: &RecordBatch| {
            let rows = ArrowBatch { row_count: batch.num_rows() as i64, data: encode(batch)?, ..Default::default() };
            Ok(ExecutePlanResponse {
                schema: schema.take(),
                response_type: Some(ResponseType::ArrowBatch(rows)),
                ..Default::default()
            })
        };
        let mut sent = 0;
        while let Some(batch) = self.job().unless_cancelled(batches.try_next()).await? {
            let (batch, rows) = (for_client(&batch, &fields)?, batch.num_rows());
            let step = rows.div_ceil(batch.get_array_memory_size() / RESPONSE_BYTES + 1).max(1);
            for start in (0..rows).step_by(step) {
                operation.send(response(&batch.slice(start, step.min(rows - start)))?).await?;
            }
            sent += rows;
        }
        self.report.lock().rows_returned += sent as u64;
        if sent == 0 {
            let empty: Result<_> = response(&RecordBatch::new_empty(client_schema(&fields)));
            operation.send(empty?).await?;
        }
        Ok(())
    }

    async fn command(&self, command: &CommandType, operation: &Operation) -> Result<()> {
        let (statement, _) = match command {
            CommandType::SqlCommand(sql) => return self.sql(sql, operation).await,
            CommandType::WriteOperation(write) => return self.write(write, operation).await,
            CommandType::WriteOperationV2(write) => return self.write_to(write, operation).await,
            CommandType::MergeIntoTableCommand(merge) => return self.merge_into(merge, operation).await,
            CommandType::CreateDataframeView(view) => return self.create_view(view).await,
            CommandType::CheckpointCommand(checkpoint) => return self.checkpoint(checkpoint, operation).await,
            CommandType::RemoveCachedRemoteRelationCommand(remove) => {
                self.session.state.lock().remote.remove(&required(remove.relation.as_ref())?.relation_id);
                return Ok(());
            }
            CommandType::GetResourcesCommand(_) => {
                return operation.reply(ResponseType::GetResourcesCommandResult(Default::default())).await;
            }
            CommandType::RegisterFunction(function) => self.translate(|own| own.register_function(function))?,
            CommandType::RegisterTableFunction(function) => {
                self.translate(|own| own.register_table_function(function))?
            }
            CommandType::Extension(extension) => return self.extension(extension, operation).await,
            CommandType::WriteStreamOperationStart(_)
            | CommandType::StreamingQueryCommand(_)
            | CommandType::StreamingQueryManagerCommand(_)
            | CommandType::StreamingQueryListenerBusCommand(_) => return Err(unsupported("Structured Streaming")),
            CommandType::RegisterDataSource(_) => return Err(unsupported("data sources that are written in Python")),
            CommandType::CreateResourceProfileCommand(_) => return Err(unsupported("resource profiles")),
            CommandType::MlCommand(_) => return Err(unsupported("MLlib")),
            CommandType::ExecuteExternalCommand(_) => return Err(unsupported("external commands")),
            CommandType::PipelineCommand(_) => return Err(unsupported("Spark Declarative Pipelines")),
        };
        self.statement(statement).await.map(drop)
    }

    /// A lazy checkpoint is made at once too.
    async fn checkpoint(&self, checkpoint: &wire::CheckpointCommand, operation: &Operation) -> Result<()> {
        let (relation, _) = self.ready(operation, |own| own.relation(required(checkpoint.relation.as_ref())?)).await?;
        let stored = self.store(&relation).await?;
        let uses = Uses { checkpoints: vec![Arc::clone(&stored)], ..Uses::default() };
        let relation = Some(self.keep_remote(Query { relation: stored.relation.clone(), uses }));
        operation.reply(ResponseType::CheckpointCommandResult(wire::CheckpointCommandResult { relation })).await
    }

    fn keep_remote(&self, mut query: Query) -> wire::CachedRemoteRelation {
        let relation_id = uuid::Uuid::new_v4().to_string();
        query.uses.digests.extend(query.uses.checkpoints.first().map(|_| crc32fast::hash(relation_id.as_bytes())));
        self.session.state.lock().remote.insert(relation_id.clone(), query);
        wire::CachedRemoteRelation { relation_id }
    }
}
