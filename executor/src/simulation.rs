//! Executors that compute nothing, to measure a scheduler. Jobs that run on them give no true result.

use std::time::Duration;

use futures::future::try_join_all;
use headrace_plan::{Error, Result};
use headrace_proto::tasks::{FromExecutor, PartitionSize, TaskOutput, ToExecutor};
use headrace_proto::{Address, Credentials};

use crate::call::Applicant;

/// Joins as `count` one-core executors, each on a connection of its own, until the scheduler goes away.
///
/// Every task succeeds after `task_time`. Those of a plan's first stage claim a row for each output partition, and the
/// others none, so the plan must have at least two stages for its result never to be fetched.
pub async fn simulate(
    schedulers: Vec<Address>,
    credentials: Credentials,
    count: usize,
    task_time: Duration,
) -> Result<()> {
    let executors = (0..count).map(|_| tokio::spawn(pretend(schedulers.clone(), credentials.clone(), task_time)));
    try_join_all(executors.map(async |executor| executor.await.map_err(Error::internal)?)).await.map(drop)
}

async fn pretend(schedulers: Vec<Address>, credentials: Credentials, task_time: Duration) -> Result<()> {
    let flight = Address { host: "simulated.invalid".to_owned(), port: 0 };
    let applicant = Applicant { credentials: &credentials, flight: &flight, cores: 1, pool_bytes: 0 };
    let mut call = applicant.join(&schedulers).await?;
    loop {
        let ToExecutor::Run(task) = call.command().await? else { continue };
        if !task_time.is_zero() {
            tokio::time::sleep(task_time).await;
        }
        let written = task.partitions.into_iter().filter(|_| task.stage == 1);
        let partitions = written.map(|partition| PartitionSize { partition, rows: 1, bytes: 8 }).collect();
        call.report(FromExecutor::Finished(task.attempt, Ok(TaskOutput { partitions, ..TaskOutput::default() })));
    }
}
