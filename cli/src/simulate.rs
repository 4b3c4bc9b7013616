//! `headrace simulate-executors`, a hidden command with which the benchmarks measure a scheduler.

use std::time::Duration;

use clap::Args;
use headrace_engine::Threads;
use headrace_plan::{Error, Result};
use headrace_proto::Master;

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
}

pub fn run(SimulateArgs { master, executors, task_milliseconds }: SimulateArgs) -> Result<()> {
    let credentials = master.access.client()?;
    let Some(Master::Cluster(schedulers)) = master.master else {
        return Err(Error::invalid("Give a scheduler's address: --master headrace://HOST:PORT."));
    };
    eprintln!("These executors compute nothing. Every job on this cluster will now give a false result.");
    let task_time = Duration::from_millis(task_milliseconds);
    Threads::new(1)?.block_on(headrace_executor::simulate(schedulers, credentials, executors, task_time))
}
