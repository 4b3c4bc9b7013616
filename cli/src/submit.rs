//! `headrace submit` and `headrace sql`.

use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::path::Path;
use std::time::Instant;

use headrace_plan::job::{Program, RunArguments};
use headrace_plan::settings::TIME_ZONE;
use headrace_plan::{Error, JobSpec, Result, Settings};
use headrace_proto::Master;

use crate::args::{DeployMode, JobArgs, SqlArgs, SubmitArgs};
use crate::console::{closing_line, print};
use crate::launch::Launcher;
use crate::spark_flags::{NO_JVM, NO_PYTHON};
use crate::{conf, shell, text_file};

/// Of each query in a job that no client waits for, since the scheduler has to keep them.
const DETACHED_ROWS: usize = 20;

fn extension(path: &OsStr) -> String {
    Path::new(path).extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// What follows a Python or JVM program is its own, and must not be read as our flags.
pub fn without_program_arguments(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut kept: Vec<OsString> = arguments.collect();
    let is_program = |pair: &[OsString]| {
        let is_flag = |word: &OsString| word.as_encoded_bytes().starts_with(b"-");
        let is_value = is_flag(&pair[0]) && !pair[0].as_encoded_bytes().contains(&b'=');
        !is_value && !is_flag(&pair[1]) && ["py", "jar"].contains(&extension(&pair[1]).as_str())
    };
    if let Some(place) = kept.windows(2).position(is_program) {
        kept.truncate(place + 2);
    }
    kept
}

pub fn submit(args: SubmitArgs) -> Result<()> {
    let SubmitArgs { app, job, deploy_mode, output, filter, date, start_date, end_date, spark } = args;
    let settings = conf::gather(&job.conf, spark.inert()?)?;
    let (program, name) = match extension(app.as_os_str()).as_str() {
        "yaml" | "yml" | "json" => {
            let text = text_file::read(&app)?;
            let name = headrace_flow::name_of(&text).map_err(|error| error.at(app.display()))?;
            (Program::Flow { text }, name)
        }
        "sql" if !filter.is_empty() || date.is_some() || start_date.is_some() || end_date.is_some() => {
            return Err(Error::invalid(
                "Filters and dates select a Flow's input. Give a SQL script values with --param.",
            ));
        }
        "sql" => {
            (script(text_file::read(&app)?, &job), app.file_stem().unwrap_or_default().to_string_lossy().into_owned())
        }
        "py" => return Err(Error::unsupported(NO_PYTHON)),
        "jar" => return Err(Error::unsupported(NO_JVM)),
        _ => {
            return Err(Error::invalid(format!(
                "{} is neither a Flow (.yaml) nor a SQL script (.sql).",
                app.display()
            )));
        }
    };
    let mut spec = spec(&job, &settings, program, &name)?;
    spec.file = Some(app.display().to_string());
    spec.output = output;
    spec.arguments = RunArguments { filters: filter, date, start_date, end_date, ..spec.arguments };

    let launcher = launcher(&job, &settings)?;
    let is_detached =
        deploy_mode.map_or(settings.given(conf::DEPLOY_MODE) == Some("cluster"), |mode| mode == DeployMode::Cluster);
    if is_detached && !spec.explain {
        let id = launcher.detach(JobSpec { row_limit: Some(DETACHED_ROWS), ..spec })?;
        return print(format!("{id}\n").as_bytes());
    }
    run(&launcher, spec)
}

pub fn sql(SqlArgs { execute, file, job }: SqlArgs) -> Result<()> {
    let settings = conf::gather(&job.conf, Vec::new())?;
    let text = match (execute, &file) {
        (Some(text), _) => Some(text),
        (None, Some(file)) => Some(text_file::read(file)?),
        (None, None) if std::io::stdin().is_terminal() => None,
        (None, None) => Some(text_file::read_from(std::io::stdin(), "standard input")?),
    };
    let launcher = launcher(&job, &settings)?;
    let is_shell = text.is_none();
    let mut spec = spec(&job, &settings, script(text.unwrap_or_default(), &job), "sql")?;
    spec.file = file.map(|file| file.display().to_string());
    if is_shell { shell::run(&launcher, &spec, job.dialect) } else { run(&launcher, spec) }
}

/// Runs a job to its closing line.
pub fn run(launcher: &Launcher, spec: JobSpec) -> Result<()> {
    let (started, is_explained) = (Instant::now(), spec.explain);
    let report = launcher.run(spec)?;
    if !is_explained {
        eprintln!("{}", closing_line(&report, started.elapsed().as_secs_f64()));
    }
    Ok(())
}

fn script(text: String, job: &JobArgs) -> Program {
    Program::Sql { text, dialect: job.dialect, earlier: Vec::new() }
}

fn launcher(job: &JobArgs, settings: &Settings) -> Result<Launcher> {
    let master = match &job.master.master {
        Some(master) => master.clone(),
        None => settings.given(conf::MASTER).map_or(Ok(Master::Local { cores: None }), str::parse)?,
    };
    Launcher::new(master, &job.master.access, job.memory, settings)
}

fn spec(job: &JobArgs, settings: &Settings, program: Program, default_name: &str) -> Result<JobSpec> {
    let mut pairs: std::collections::BTreeMap<_, _> =
        settings.iter().map(|(k, v)| (k.to_owned(), v.to_owned())).collect();
    pairs.entry(TIME_ZONE.name.to_owned()).or_insert_with(machine_zone);
    Ok(JobSpec {
        name: job.name.as_deref().or(settings.given(conf::APP_NAME)).unwrap_or(default_name).to_owned(),
        program,
        file: None,
        arguments: RunArguments { params: job.param.iter().cloned().collect(), ..RunArguments::default() },
        settings: pairs,
        working_dir: std::env::current_dir()
            .map_err(|e| Error::invalid(format!("The working folder is unusable: {e}.")))?,
        output: None,
        result_format: job.format,
        row_limit: None,
        explain: job.explain,
    })
}

/// `TZ` comes first, as in a JVM.
fn machine_zone() -> String {
    let from_variable = std::env::var("TZ").ok().map(|zone| zone.trim_start_matches(':').to_owned());
    from_variable
        .filter(|zone| !zone.is_empty() && !zone.starts_with('/'))
        .or_else(|| iana_time_zone::get_timezone().ok())
        .unwrap_or_else(|| chrono::Local::now().offset().to_string())
}
