//! `headrace simulate-executors`, a hidden command with which the benchmarks measure a scheduler.

use std::time::Duration;

use clap::Args;
use headrace_engine::Threads;
use headrace_executor::Simulation;
use headrace_plan::{Error, Result};
use headrace_proto::Master;
use headrace_proto::leader::Schedulers;

use crate::args::MasterArgs;

#[derive(Args)]
pub struct SimulateArgs {
    #[command(flatten)]
    master: MasterArgs,
    #[arg(long)]
    executors: usize,
    /// How long each task seems to take
    #[arg(long, default_value_t = 0)]
    task_milliseconds: u64,
    /// The number of stages in the jobs that will run
    #[arg(long)]
    stages: u32,
}

pub fn run(SimulateArgs { master, executors, task_milliseconds, stages }: SimulateArgs) -> Result<()> {
    let credentials = master.access.client()?;
    let Some(Master::Cluster(addresses)) = master.master else {
        return Err(Error::invalid("Give a scheduler's address: --master headrace://HOST:PORT."));
    };
    eprintln!("These executors compute nothing. Every job on this cluster will now give a false result.");
    let task_time = Duration::from_millis(task_milliseconds);
    let schedulers = Schedulers { addresses, credentials };
    Threads::new(1)?.block_on(Simulation { schedulers, executors, task_time, last_stage: stages }.run())
}
