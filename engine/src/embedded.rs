//! Runs plans in this process, with no stages and no sockets.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, displayable, execute_stream};
use datafusion::prelude::SessionConfig;
use futures::StreamExt;
use headrace_functions::errors::OrError;
use headrace_operators::Mode;
use headrace_plan::job::Progress;
use headrace_plan::settings::PARTITIONS;
use headrace_plan::{Result, Settings};

use crate::{Batches, Engine, Events, PROGRESS_INTERVAL, Runner, reading};

pub struct Embedded {
    pub engine: Arc<Engine>,
    pub cores: usize,
    pub events: Events,
}

impl Embedded {
    fn config(&self, settings: &Settings) -> SessionConfig {
        Engine::config(settings, settings.count(&PARTITIONS).unwrap_or(self.cores), Mode::Pipelined)
    }
}

#[async_trait]
impl Runner for Embedded {
    async fn plan(&self, plan: &LogicalPlan, settings: &Settings) -> Result<Arc<dyn ExecutionPlan>> {
        self.engine.state(self.config(settings), Mode::Pipelined).build().create_physical_plan(plan).await.or_error()
    }

    async fn execute(&self, plan: Arc<dyn ExecutionPlan>, settings: &Settings) -> Result<Batches> {
        let context = TaskContext::default().with_session_config(self.config(settings));
        let context = Arc::new(context.with_runtime(Arc::clone(&self.engine.runtime)));
        let batches = execute_stream(Arc::clone(&plan), context).or_error()?;
        let events = self.events.clone();
        let reporter = SpawnedTask::spawn(async move {
            loop {
                tokio::time::sleep(PROGRESS_INTERVAL).await;
                events.progress(Progress { stage: 1, stages: 1, reading: reading(plan.as_ref()) });
            }
        });
        Ok(Box::pin(batches.map(move |batch| {
            let _dies_with_the_stream = &reporter;
            batch.or_error()
        })))
    }

    async fn analyze(&self, plan: Arc<dyn ExecutionPlan>, settings: &Settings) -> Result<String> {
        let (profiled, started) = (crate::Profiled::new(plan).or_error()?, std::time::Instant::now());
        let mut batches = self.execute(Arc::clone(&profiled.plan), settings).await?;
        while batches.next().await.transpose()?.is_some() {}
        let (seconds, operators) =
            (started.elapsed().as_secs_f64(), crate::describe_operators(&profiled.operators(true)));
        Ok(format!("Stage 1 of 1, in this process: {seconds:.3} s\n{operators}"))
    }

    fn describe(&self, plan: Arc<dyn ExecutionPlan>, _: &Settings) -> Result<String> {
        Ok(format!("Stage 1 of 1, in this process\n{}", displayable(plan.as_ref()).indent(false)))
    }
}
