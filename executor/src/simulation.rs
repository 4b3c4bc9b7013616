//! Executors that compute nothing, to measure a scheduler. Jobs that run on them give no true result.

use std::time::Duration;

use futures::future::try_join_all;
use headrace_plan::{Error, Result};
use headrace_proto::Address;
use headrace_proto::leader::Schedulers;
use headrace_proto::tasks::{FromExecutor, PartitionSize, TaskOutput, ToExecutor};

use crate::call::Applicant;

#[derive(Clone)]
pub struct Simulation {
    pub schedulers: Schedulers,
    /// Each has one core, and a connection of its own.
    pub executors: usize,
    pub task_time: Duration,
    /// A task claims a row for each of its output partitions, except in this stage, whose rows would be fetched.
    pub last_stage: u32,
}

impl Simulation {
    /// Goes on until the scheduler goes away.
    pub async fn run(self) -> Result<()> {
        let executors = (0..self.executors).map(|_| tokio::spawn(self.clone().pretend()));
        try_join_all(executors.map(async |executor| executor.await.map_err(Error::internal)?)).await.map(drop)
    }

    async fn pretend(self) -> Result<()> {
        let flight = Address { host: "simulated.invalid".to_owned(), port: 0 };
        let (mut call, _) = Applicant { flight: &flight, cores: 1, pool_bytes: 0 }.join(&self.schedulers).await?;
        loop {
            let ToExecutor::Run(task) = call.command().await? else { continue };
            if !self.task_time.is_zero() {
                tokio::time::sleep(self.task_time).await;
            }
            let written = task.partitions.into_iter().filter(|_| task.stage < self.last_stage);
            let partitions = written.map(|partition| PartitionSize { partition, rows: 1, bytes: 8 }).collect();
            call.report(FromExecutor::Finished(task.attempt, Ok(TaskOutput { partitions, ..TaskOutput::default() })));
        }
    }
}
