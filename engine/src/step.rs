//! Runs one statement.

mod declare;
mod pipeline;

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use headrace_catalog::{Batches, Outcome, QueryRunner, SessionCatalog};
use headrace_flow::Inspector;
use headrace_functions::Semantics;
use headrace_plan::job::Written;
use headrace_plan::relation::TableName;
use headrace_plan::{Command, Error, Field, Relation, Result, Statement};
use headrace_resolver::{Context, Evaluator, Resolved, resolve};

use crate::Job;
use crate::render::Rows;
use crate::session::{Change, Session, dropped_view};

/// A session as it is at one moment, which is what `current_timestamp` gives.
pub struct Step<'a> {
    job: Job<'a>,
    session: &'a Session,
    pub semantics: Semantics,
    pub catalog: SessionCatalog,
}

pub enum StepOutcome {
    Rows(Rows),
    Changed(Change),
    Wrote(Written),
}

impl<'a> Step<'a> {
    pub fn new(job: Job<'a>, session: &'a Session) -> Result<Self> {
        session.check_zone()?;
        let now = session.journal.as_ref().map_or_else(|| chrono::Utc::now().timestamp_micros(), |kept| kept.clock());
        let mut semantics = Semantics::new(&session.settings, session.dialect, now);
        semantics.database.clone_from(&session.database);
        let stores = Arc::clone(&job.engine.stores);
        let catalog = SessionCatalog::new(&semantics, &job.spec.working_dir, stores, &session.database)
            .with_journal(session.journal.clone().map(|journal| journal as _));
        Ok(Self { job, session, semantics, catalog })
    }

    pub async fn run(self, statement: Statement) -> Result<StepOutcome> {
        // A temporary view hides a table of the same name.
        let dropped = dropped_view(&statement).map(str::to_lowercase);
        if let Some(name) = dropped.filter(|name| self.session.scope.temp_views.contains_key(name)) {
            return Ok(StepOutcome::Changed(Change::TempView(name, None)));
        }
        if let Statement::Command(command) = &statement
            && let Command::Pipeline(task) = command.as_ref()
        {
            return self.pipeline(task).await;
        }
        let job = self.job;
        match statement {
            Statement::Query(query) => job.unless_cancelled(self.query(&query)).await.map(StepOutcome::Rows),
            Statement::Session(statement) => job.unless_cancelled(self.declare(statement)).await,
            Statement::Explain(statement) => {
                let stages = job.unless_cancelled(self.explain(*statement)).await?;
                Rows::of_text(&["plan"], &[vec![&stages]]).map(StepOutcome::Rows)
            }
            Statement::ExplainAnalyze(query) => {
                let plan =
                    self.physical_plan(job.unless_cancelled(resolve(&query, &self.context())).await?.plan).await?;
                let analysis = job.unless_cancelled(job.runner.analyze(plan, &self.session.settings)).await?;
                Rows::of_text(&["plan"], &[vec![&job.redact(&analysis, self.session)]]).map(StepOutcome::Rows)
            }
            Statement::Block { .. } => Err(Error::unsupported("A BEGIN block cannot run here.")),
            Statement::Command(command) => Ok(match self.command(*command).await? {
                Outcome::Done => StepOutcome::Rows(Rows::none()),
                Outcome::Rows { fields, batches } => StepOutcome::Rows(Rows::of_batches(fields, batches)),
                Outcome::Written(summary) => StepOutcome::Wrote(summary),
                Outcome::Skipped { target } => {
                    job.events.note(format!("Left {target} as it is, since it exists.")).await?;
                    StepOutcome::Rows(Rows::none())
                }
            }),
        }
    }

    async fn command(&self, command: Command) -> Result<Outcome> {
        match self.session.journal.as_ref().and_then(|journal| journal.take_settled()) {
            Some(outcome) => Ok(outcome),
            None => self.catalog.run(command, self).await,
        }
    }

    /// The stages that `statement` would run.
    pub async fn explain(&self, statement: Statement) -> Result<String> {
        let plan = match statement {
            Statement::Query(query) | Statement::ExplainAnalyze(query) => {
                Some(self.physical_plan(resolve(&query, &self.context()).await?.plan).await?)
            }
            Statement::Command(command) => self.catalog.explain(*command, self).await?,
            Statement::Explain(_) | Statement::Session(_) => None,
            Statement::Block { .. } => {
                return Err(Error::unsupported(
                    "A BEGIN block has no plan, since what it runs depends on its results.",
                ));
            }
        };
        match plan {
            Some(plan) => Ok(self.job.redact(&self.job.runner.describe(plan, &self.session.settings)?, self.session)),
            None => Ok("No stages: the statement runs no query.\n".to_owned()),
        }
    }

    pub async fn columns(&self, relation: &Relation) -> Result<Vec<Field>> {
        Ok(resolve(relation, &self.context()).await?.fields)
    }

    /// The work goes on as the rows are read, and stops if they are dropped.
    pub async fn query(&self, query: &Relation) -> Result<Rows> {
        let Resolved { plan, fields } = resolve(query, &self.context()).await?;
        let plan = self.physical_plan(plan).await?;
        Ok(Rows { fields, batches: self.job.runner.execute(plan, &self.session.settings).await? })
    }
}

#[async_trait]
impl QueryRunner for Step<'_> {
    fn context(&self) -> Context<'_> {
        Context { catalog: &self.catalog, evaluator: self, scope: &self.session.scope, semantics: &self.semantics }
    }

    async fn physical_plan(&self, plan: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        let planning = self.job.runner.plan(&plan, &self.session.settings);
        self.job.unless_cancelled(crate::interruption::CANCEL.scope(self.job.cancel.clone(), planning)).await
    }

    async fn collect(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Vec<RecordBatch>> {
        self.job.unless_cancelled(self.job.runner.collect(plan, &self.session.settings)).await
    }

    async fn execute(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Batches> {
        self.job.runner.execute(plan, &self.session.settings).await
    }

    async fn cancelled(&self) {
        self.job.cancel.cancelled().await;
    }
}

#[async_trait]
impl Evaluator for Step<'_> {
    async fn collect(&self, plan: LogicalPlan) -> Result<Vec<RecordBatch>> {
        QueryRunner::collect(self, self.physical_plan(plan).await?).await
    }

    fn mark_stages(&self, marks: Vec<headrace_plan::profile::StageMark>) {
        self.job.runner.mark_stages(marks);
    }
}

#[async_trait]
impl Inspector for Step<'_> {
    fn now(&self) -> i64 {
        self.semantics.now
    }

    async fn columns(&self, relation: &Relation) -> Result<Vec<Field>> {
        Step::columns(self, relation).await
    }

    async fn partition_columns(&self, table: &TableName) -> Result<Vec<String>> {
        self.catalog.partition_columns(table).await
    }
}
