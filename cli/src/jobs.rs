//! `headrace jobs`.

use headrace_client::Client;
use headrace_engine::Grid;
use headrace_plan::{Error, Result};
use headrace_proto::jobs::{JobId, JobStatus, StageStatus};
use headrace_proto::{Address, DEFAULT_PORT, Master};
use indicatif::{HumanBytes, HumanCount};
use serde_json::{Value, json};

use crate::args::{JobsAction, JobsArgs, JobsFormat};
use crate::console::{Console, closing_line, describe_progress, print};
use crate::launch::{self, Interrupts, killed_by_another};

pub fn run(JobsArgs { action, master, format }: JobsArgs) -> Result<()> {
    let schedulers = match master.master {
        Some(Master::Cluster(schedulers)) => schedulers,
        Some(Master::Local { .. }) => {
            return Err(Error::invalid("Only a cluster keeps jobs. Use --master headrace://HOST:PORT."));
        }
        None => vec![Address { host: "127.0.0.1".to_owned(), port: DEFAULT_PORT }],
    };
    let (runtime, mut client) = launch::connect(&schedulers, &master.access)?;
    let is_json = format == JobsFormat::Json;
    let one = |job: JobStatus| if is_json { format!("{:#}\n", job.to_json()) } else { details(&job) };
    let text = runtime.block_on(async {
        Ok::<_, Error>(match action {
            JobsAction::List if is_json => {
                format!("{:#}\n", client.list().await?.iter().map(JobStatus::to_json).collect::<Value>())
            }
            JobsAction::List => overview(&client.list().await?),
            JobsAction::Status { id } => one(client.status(JobId(id)).await?),
            JobsAction::Kill { id } => one(client.kill(JobId(id)).await?),
            JobsAction::Wait { id } => wait(&mut client, JobId(id)).await.map(|()| String::new())?,
            JobsAction::Logs { id } => {
                let mut lines = client.logs(JobId(id.clone())).await?;
                lines.push(summary(&client.status(JobId(id)).await?));
                if is_json { format!("{:#}\n", json!(lines)) } else { lines.join("\n") + "\n" }
            }
        })
    })?;
    print(text.as_bytes())
}

/// An interrupt ends the wait, not the job.
async fn wait(client: &mut Client, id: JobId) -> Result<()> {
    let mut interrupts = Interrupts::listen()?;
    let mut console = Console::new();
    let report = tokio::select! {
        outcome = async { client.follow(id.clone()).await?.watch(|event| console.show(event)).await } => outcome.map_err(killed_by_another)?,
        () = interrupts.next() => return Err(Error { message: format!("Stopped waiting; {id} runs on."), ..Error::cancelled() }),
    };
    drop(console);
    eprintln!("{}", closing_line(&report, client.status(id).await?.seconds));
    Ok(())
}

fn summary(job: &JobStatus) -> String {
    match &job.outcome {
        Some(Ok(report)) => closing_line(report, job.seconds),
        Some(Err(error)) => format!("Error: {error}"),
        None => job.progress.map_or_else(|| "No task has started.".to_owned(), describe_progress),
    }
}

fn overview(jobs: &[JobStatus]) -> String {
    let row = |job: &JobStatus| {
        let time = job.submitted().format("%F %T").to_string();
        vec![job.id.to_string(), job.name.clone(), job.state().to_owned(), time, format!("{:.1}", job.seconds)]
    };
    Grid::draw(&["id", "name", "state", "submitted", "seconds"], jobs.iter().map(row))
}

fn details(job: &JobStatus) -> String {
    let row = |(number, stage): (usize, &StageStatus)| {
        let bytes = [stage.shuffle_bytes_written, stage.shuffle_bytes_fetched, stage.spilled_bytes];
        let mut cells =
            vec![number.to_string(), stage.tasks.values().sum::<usize>().to_string(), stage.tasks.len().to_string()];
        cells.extend([format!("{:.1}", stage.task_seconds), HumanCount(stage.rows_read).to_string()]);
        cells.extend(bytes.map(|bytes| HumanBytes(bytes).to_string()));
        cells
    };
    let header = ["stage", "tasks", "executors", "task seconds", "rows read", "shuffled", "fetched", "spilled"];
    let stages =
        if job.stages.is_empty() { String::new() } else { Grid::draw(&header, (1..).zip(&job.stages).map(row)) };
    format!("{}{stages}{}\n", overview(std::slice::from_ref(job)), summary(job))
}
