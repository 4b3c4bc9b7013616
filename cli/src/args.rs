//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, ValueEnum};
use headrace_plan::Dialect;
use headrace_plan::job::ResultFormat;
use headrace_proto::{DEFAULT_PORT, Master};

use crate::access::{AccessArgs, NodeArgs};
use crate::keeping::KeepingArgs;
use crate::spark_flags::SparkFlags;

/// Runs Spark's batch jobs, on one machine or on a cluster.
#[derive(Parser)]
#[command(name = "headrace", version, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    pub subcommand: Subcommand,
}

#[derive(clap::Subcommand)]
pub enum Subcommand {
    /// Run a Flow, a medallion pipeline, a table list, a SQL script or a PySpark program
    Submit(Box<SubmitArgs>),
    /// Run SQL, or open a SQL shell
    Sql(SqlArgs),
    /// Compare two tables or folders, and exit with 1 if they differ
    Diff(crate::diff::DiffArgs),
    /// Serve the Python package
    #[command(hide = true)]
    Session(JobArgs),
    #[command(flatten)]
    Project(crate::project::ProjectCommand),
    /// List, follow and stop a cluster's jobs
    Jobs(JobsArgs),
    /// Start a cluster's scheduler
    Scheduler(SchedulerArgs),
    /// Start an executor, which works for a scheduler
    Executor(ExecutorArgs),
    #[command(hide = true)]
    SimulateExecutors(crate::simulate::SimulateArgs),
    /// Make the certificates for a cluster that spans hosts
    Certs(crate::certs::CertsArgs),
    /// Print a script with which a shell completes these commands
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of Flow files, for editors
    Schema,
}

#[derive(Args)]
pub struct MasterArgs {
    /// local[N] or local[*] for this process, or headrace://HOST:PORT for a cluster [default: local[*]]
    #[arg(long, env = "HEADRACE_MASTER", value_name = "URL", global = true)]
    pub master: Option<Master>,
    #[command(flatten)]
    pub access: AccessArgs,
}

#[derive(Args)]
pub struct ConfArgs {
    /// A setting, under Spark's name where Spark has one
    #[arg(long, short = 'c', value_name = "KEY=VALUE", value_parser = pair)]
    pub conf: Vec<(String, String)>,
    /// A file of settings, like spark-defaults.conf
    #[arg(long, value_name = "FILE")]
    pub properties_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct JobArgs {
    #[command(flatten)]
    pub master: MasterArgs,
    #[command(flatten)]
    pub conf: ConfArgs,
    /// The most memory that a run in this process may use, such as 4g [default: three quarters of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub memory: Option<u64>,
    /// The job's name
    #[arg(long)]
    pub name: Option<String>,
    /// A Flow's parameter, or a SQL variable
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub param: Vec<(String, String)>,
    /// Print the stages that would run, and run nothing
    #[arg(long)]
    pub explain: bool,
    /// How to print results
    #[arg(long, default_value = "table", value_parser = choice(&[
        ("table", ResultFormat::Table), ("csv", ResultFormat::Csv), ("json", ResultFormat::Json), ("arrow", ResultFormat::Arrow),
    ]))]
    pub format: ResultFormat,
    /// Whose SQL a script is written in
    #[arg(long, default_value = "spark", value_parser = choice(&[("spark", Dialect::Spark), ("duckdb", Dialect::DuckDb)]))]
    pub dialect: Dialect,
}

#[derive(Args)]
pub struct SubmitArgs {
    /// A Flow or a pipeline (.yaml, .yml or .json), a SQL script (.sql), or a PySpark program (.py) followed by its own arguments
    pub app: PathBuf,
    #[arg(last = true, hide = true)]
    pub program_arguments: Vec<std::ffi::OsString>,
    /// Modules and archives (.py, .zip, .egg, .whl) for a PySpark program and its functions, separated by commas
    #[arg(long, value_name = "FILES")]
    pub py_files: Option<String>,
    #[command(flatten)]
    pub job: JobArgs,
    /// `cluster` hands the job to the scheduler, prints its id and exits
    #[arg(long, value_name = "MODE")]
    pub deploy_mode: Option<DeployMode>,
    /// Write the result as a new Parquet folder, in place of the Flow's own output
    #[arg(long, value_name = "DIR")]
    pub output: Option<String>,
    /// Keep the input's rows in which the column starts with a match
    #[arg(long, value_name = "COLUMN=REGEX", value_parser = pair)]
    pub filter: Vec<(String, String)>,
    /// The day to process, or the start of one, such as 202401 for a month
    #[arg(long, conflicts_with_all = ["start_date", "end_date"])]
    pub date: Option<String>,
    /// The first day to process
    #[arg(long, value_name = "DATE")]
    pub start_date: Option<String>,
    /// The last day to process [default with --start-date: today]
    #[arg(long, value_name = "DATE")]
    pub end_date: Option<String>,
    #[command(flatten)]
    pub pipeline: crate::pipelines::PipelineArgs,
    #[command(flatten)]
    pub spark: SparkFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum DeployMode {
    Client,
    Cluster,
}

#[derive(Args)]
pub struct SqlArgs {
    /// Statements, separated by semicolons
    #[arg(short = 'e', long, value_name = "SQL", conflicts_with = "file", allow_hyphen_values = true)]
    pub execute: Option<String>,
    /// A file of statements
    #[arg(short = 'f', long)]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub job: JobArgs,
    #[command(flatten)]
    pub spark: SparkFlags,
}

#[derive(Args)]
pub struct JobsArgs {
    #[command(subcommand)]
    pub action: JobsAction,
    #[command(flatten)]
    pub master: MasterArgs,
    /// How to print jobs
    #[arg(long, default_value = "table", global = true)]
    pub format: JobsFormat,
}

#[derive(clap::Subcommand)]
pub enum JobsAction {
    /// List the jobs, oldest first
    List,
    /// Show a job and its stages
    Status { id: String },
    /// Wait for a job, and exit as `submit` would have
    Wait { id: String },
    /// Stop a job
    Kill { id: String },
    /// Print a job's messages
    Logs { id: String },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum JobsFormat {
    Table,
    Json,
}

#[derive(Args)]
pub struct SchedulerArgs {
    #[command(flatten)]
    pub node: NodeArgs,
    #[command(flatten)]
    pub roots: crate::confine::RootArgs,
    /// For clients and executors; 0 picks a free one
    #[arg(long, default_value_t = DEFAULT_PORT)]
    pub port: u16,
    /// For the web page, the HTTP API, /healthz, /readyz and /metrics; 0 picks a free one
    #[arg(long, default_value_t = 4040, value_name = "PORT")]
    pub http_port: u16,
    /// For Spark Connect; 0 picks a free one [default: 15002, unless --port is changed]
    #[arg(long, value_name = "PORT")]
    pub connect_port: Option<u16>,
    #[command(flatten)]
    pub access: AccessArgs,
    #[command(flatten)]
    pub conf: ConfArgs,
    #[command(flatten)]
    pub log: crate::logs::LogArgs,
    #[command(flatten)]
    pub keeping: KeepingArgs,
}

#[derive(Args)]
pub struct ExecutorArgs {
    #[command(flatten)]
    pub master: MasterArgs,
    #[command(flatten)]
    pub node: NodeArgs,
    #[command(flatten)]
    pub roots: crate::confine::RootArgs,
    /// For shuffle data; 0 picks a free one
    #[arg(long, default_value_t = 0)]
    pub port: u16,
    /// How many partitions to work on at once [default: what the machine or its cgroup allows]
    #[arg(long, value_name = "N")]
    pub cores: Option<NonZeroUsize>,
    /// The most memory that the process may use, such as 7g [default: three quarters of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub memory: Option<u64>,
    /// Where to keep shuffle and spill files [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    pub work_dir: Option<PathBuf>,
    /// For /healthz and /readyz; 0 picks a free one [default: none]
    #[arg(long, value_name = "PORT")]
    pub http_port: Option<u16>,
    /// After SIGTERM, the longest that it stays to finish its tasks and serve its shuffle data
    #[arg(long, default_value_t = 60, env = "HEADRACE_DRAIN_SECONDS", value_name = "N")]
    pub drain_seconds: u32,
    #[command(flatten)]
    pub log: crate::logs::LogArgs,
    #[command(flatten)]
    pub conf: ConfArgs,
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    headrace_plan::settings::parse_size(text).ok_or("expected a whole number and a unit, such as 512m or 4g")
}

pub fn choice<T: Copy + Send + Sync>(choices: &'static [(&'static str, T)]) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|(name, _)| *name))
        .try_map(|given| choices.iter().find(|(name, _)| *name == given).map(|(_, value)| *value).ok_or("unknown"))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_command_line_is_consistent() {
        Cli::command().debug_assert();
    }
}
