//! The commands that work in a Seeknal project's folder.

use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use headrace_pipeline::Policy;
use headrace_pipeline::project::environments::{self, Plan};
use headrace_pipeline::project::{Arguments, Project, Request, Selection, find_root, result_views};
use headrace_plan::job::{Program, ResultFormat};
use headrace_plan::settings::PYTHON;
use headrace_plan::{Dialect, Error, JobSpec, Result};

use crate::args::{ConfArgs, JobArgs, MasterArgs, choice, pair, size};
use crate::console::print;
use crate::pipelines::Jobs;
use crate::{conf, shell, submit, text_file};

const DEFAULT_WORKERS: usize = 4;

#[derive(Subcommand)]
pub enum ProjectCommand {
    /// Run the nodes of a project that are out of date
    #[command(visible_alias = "run")]
    Apply(Box<ApplyArgs>),
    /// Check a project, and list what `apply` would run
    DryRun(Box<ApplyArgs>),
    /// Show how a project differs from production, and save that as an environment's plan
    Plan {
        #[arg(value_name = "ENV")]
        environment: Option<String>,
        #[command(flatten)]
        project: Box<ProjectArgs>,
    },
    /// Make an environment's results production's
    Promote {
        #[arg(value_name = "ENV")]
        environment: String,
    },
    /// Plan, apply, promote, list and delete a project's environments
    #[command(subcommand)]
    Env(EnvCommand),
    /// Query a project's results, in DuckDB's dialect
    Repl(Box<ReplArgs>),
}

#[derive(Subcommand)]
pub enum EnvCommand {
    /// Save the changes against production as the environment's plan
    Plan {
        #[arg(value_name = "ENV")]
        environment: String,
        #[command(flatten)]
        project: Box<ProjectArgs>,
    },
    /// Run the environment's plan
    Apply {
        #[arg(value_name = "ENV")]
        environment: String,
        #[command(flatten)]
        run: Box<RunArgs>,
    },
    /// Make the environment's results production's
    Promote {
        #[arg(value_name = "ENV")]
        environment: String,
    },
    /// List the environments
    List,
    /// Delete an environment, with its results
    Delete {
        #[arg(value_name = "ENV")]
        environment: String,
    },
}

#[derive(Args)]
pub struct PlaceArgs {
    #[command(flatten)]
    master: MasterArgs,
    #[command(flatten)]
    conf: ConfArgs,
    /// The most memory that a run in this process may use, such as 4g [default: three quarters of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<u64>,
}

#[derive(Args)]
pub struct ProjectArgs {
    /// A value for the templates
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    param: Vec<(String, String)>,
    /// Values for the templates, as a JSON object
    #[arg(long, value_name = "JSON")]
    params: Option<String>,
    /// `date` and `run_date`, and the day that `today` is
    #[arg(long)]
    date: Option<String>,
    #[arg(long, value_name = "DATE")]
    run_date: Option<String>,
    #[arg(long, value_name = "DATE")]
    start_date: Option<String>,
    #[arg(long, value_name = "DATE")]
    end_date: Option<String>,
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,
    /// The file of profiles [default: profiles.yml in the project, else ~/.seeknal/profiles.yml]
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Run these nodes and all downstream, whatever their state
    #[arg(long, short = 'n', value_name = "ID", value_delimiter = ',')]
    nodes: Vec<String>,
    /// Take only the nodes with one of these tags, and all upstream
    #[arg(long, value_name = "TAG", value_delimiter = ',')]
    tags: Vec<String>,
    /// Leave out the nodes with one of these tags
    #[arg(long, value_name = "TAG", value_delimiter = ',')]
    exclude_tags: Vec<String>,
    /// Write to no target
    #[arg(long)]
    no_materialize: bool,
    #[command(flatten)]
    place: PlaceArgs,
}

#[derive(Args)]
pub struct RunArgs {
    /// Run every node, whatever its state
    #[arg(long, short = 'f')]
    full: bool,
    /// Run independent nodes at the same time
    #[arg(long)]
    parallel: bool,
    /// How many nodes run at the same time [default with --parallel: 4]
    #[arg(long, value_name = "N")]
    max_workers: Option<NonZeroUsize>,
    /// How often a failed node is run again
    #[arg(long, value_name = "N", default_value_t = 0)]
    retry: u32,
    /// After a failure, skip only what depends on it
    #[arg(long)]
    continue_on_error: bool,
    /// Apply an environment's plan even though the files have changed since
    #[arg(long)]
    force: bool,
    /// Only check the project, and list what would run
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    project: ProjectArgs,
}

#[derive(Args)]
pub struct ApplyArgs {
    #[arg(hide = true)]
    draft: Option<String>,
    /// Run this environment's plan, and leave production as it is
    #[arg(long, value_name = "ENV")]
    env: Option<String>,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(Args)]
pub struct ReplArgs {
    /// Statements to run, in place of a shell
    #[arg(short = 'e', long, visible_alias = "exec", value_name = "SQL", allow_hyphen_values = true)]
    execute: Option<String>,
    /// See this environment's results over production's
    #[arg(long, value_name = "ENV")]
    env: Option<String>,
    /// How to print results
    #[arg(long, default_value = "table", value_parser = choice(&[
        ("table", ResultFormat::Table), ("csv", ResultFormat::Csv), ("json", ResultFormat::Json),
    ]))]
    format: ResultFormat,
    #[command(flatten)]
    place: PlaceArgs,
}

pub fn run(command: ProjectCommand) -> Result<()> {
    if let ProjectCommand::Apply(args) | ProjectCommand::DryRun(args) = &command
        && let Some(file) = &args.draft
    {
        return Err(Error::unsupported(format!(
            "This command runs the project in the working folder, and takes no file. Run a Flow or a script with \
             `headrace submit {file}`. Seeknal's draft workflow is not supported: move a draft under seeknal/."
        )));
    }
    let root = find_root(&submit::working_dir()?)?;
    match command {
        ProjectCommand::Apply(args) => apply(&root, args.env, args.run),
        ProjectCommand::DryRun(args) => apply(&root, args.env, RunArgs { dry_run: true, ..args.run }),
        ProjectCommand::Env(EnvCommand::Apply { environment, run }) => apply(&root, Some(environment), *run),
        ProjectCommand::Plan { environment, project } => plan(&root, environment, *project),
        ProjectCommand::Env(EnvCommand::Plan { environment, project }) => plan(&root, Some(environment), *project),
        ProjectCommand::Promote { environment } | ProjectCommand::Env(EnvCommand::Promote { environment }) => {
            environments::promote(&root, &environment).map(|deed| eprintln!("{deed}"))
        }
        ProjectCommand::Env(EnvCommand::List) => print(environments::list(&root).as_bytes()),
        ProjectCommand::Env(EnvCommand::Delete { environment }) => environments::delete(&root, &environment),
        ProjectCommand::Repl(args) => repl(&root, *args),
    }
}

impl PlaceArgs {
    fn job(self, format: ResultFormat) -> JobArgs {
        let Self { master, conf, memory } = self;
        JobArgs {
            master,
            conf,
            memory,
            name: None,
            param: Vec::new(),
            explain: false,
            format,
            dialect: Dialect::DuckDb,
        }
    }
}

impl ProjectArgs {
    fn request(&self, environment: Option<String>, is_full: bool) -> Request {
        let selection = Selection {
            is_full,
            nodes: self.nodes.clone(),
            tags: self.tags.clone(),
            excluded_tags: self.exclude_tags.clone(),
        };
        Request { selection, environment, skips_targets: self.no_materialize }
    }

    /// Opens the project for `work`. The command's values go on top of `arguments`.
    fn open(self, root: &Path, mut arguments: Arguments, work: impl FnOnce(&Project<'_>) -> Result<()>) -> Result<()> {
        if let Some(text) = &self.params {
            let given: serde_json::Map<_, _> = serde_json::from_str(text)
                .map_err(|error| Error::invalid(format!("--params must be a JSON object: {error}.")))?;
            arguments.params.extend(given);
        }
        let named = [
            ("date", self.date),
            ("run_date", self.run_date),
            ("start_date", self.start_date),
            ("end_date", self.end_date),
            ("run_id", self.run_id),
        ];
        let named = named.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        arguments.params.extend(named.chain(self.param).map(|(name, value)| (name, value.into())));
        let job = self.place.job(ResultFormat::Json);
        let settings = conf::gather(&job.conf, Vec::new())?;
        let jobs = Jobs::start(&job, &settings, Some(root))?;
        let python = headrace_udf::interpreter(settings.text(&PYTHON));
        work(&Project::open(root, arguments, self.profile.as_deref(), &python, &jobs)?)
    }
}

fn apply(root: &Path, environment: Option<String>, args: RunArgs) -> Result<()> {
    let RunArgs { full, parallel, max_workers, retry, continue_on_error, force, dry_run, project } = args;
    let workers = max_workers.map_or(if parallel { DEFAULT_WORKERS } else { 1 }, NonZeroUsize::get);
    let policy = Policy { workers, retries: retry, continues_on_error: continue_on_error };
    let planned = environment.as_deref().map(|name| Plan::of(root, name)).transpose()?;
    let request = project.request(environment, full);
    project.open(root, planned.map(|plan| plan.arguments).unwrap_or_default(), |project| match &request.environment {
        _ if dry_run => print(project.dry_run(&request)?.as_bytes()),
        Some(name) => project.under_plan(name, force, || project.apply(&request, policy)),
        None => project.apply(&request, policy),
    })
}

fn plan(root: &Path, environment: Option<String>, project: ProjectArgs) -> Result<()> {
    let request = project.request(environment, false);
    project.open(root, Arguments::default(), |project| print(project.plan(&request)?.as_bytes()))
}

fn repl(root: &Path, ReplArgs { execute, env, format, place }: ReplArgs) -> Result<()> {
    let job = place.job(format);
    let settings = conf::gather(&job.conf, Vec::new())?;
    let text = match execute {
        None if !std::io::stdin().is_terminal() => Some(text_file::read_from(std::io::stdin(), "standard input")?),
        given => given,
    };
    let is_shell = text.is_none();
    let earlier = result_views(root, env.as_deref())?;
    if earlier.is_empty() {
        eprintln!("The project has no results yet. `headrace apply` makes them.");
    }
    let program = Program::Sql { text: text.unwrap_or_default(), dialect: Dialect::DuckDb, earlier };
    let launcher = submit::launcher(&job, &settings)?;
    let spec = JobSpec { working_dir: root.to_owned(), ..submit::spec(&job, &settings, program, "repl")? };
    if is_shell { shell::run(&launcher, &spec, Dialect::DuckDb) } else { submit::run(&launcher, spec) }
}
