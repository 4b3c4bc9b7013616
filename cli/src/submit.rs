//! `headrace submit` and `headrace sql`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Instant;

use headrace_plan::job::{Program, RunArguments};
use headrace_plan::settings::{PYTHON_FILES, TIME_ZONE};
use headrace_plan::{Error, JobSpec, Result, Settings};
use headrace_proto::Master;

use crate::args::{DeployMode, JobArgs, MasterArgs, SqlArgs, SubmitArgs};
use crate::console::{closing_line, print};
use crate::launch::Launcher;
use crate::spark_flags::{INERT_SWITCHES, NO_JVM};
use crate::{advice, conf, pyspark, shell, text_file};

/// Of each query in a job that no client waits for, since the scheduler has to keep them.
const DETACHED_ROWS: usize = 20;

fn extension(path: &OsStr) -> String {
    Path::new(path).extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// What follows a Python or JVM program is its own, and must not be read as our flags.
pub fn setting_apart_program_arguments(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut words: Vec<OsString> = arguments.collect();
    let is_program = |pair: &[OsString]| {
        let before = pair[0].to_string_lossy();
        let is_switch = before == "--explain" || INERT_SWITCHES.contains(&before.trim_start_matches('-'));
        let is_value = before.starts_with('-') && !before.contains('=') && !is_switch;
        !is_value
            && !pair[1].as_encoded_bytes().starts_with(b"-")
            && ["py", "jar"].contains(&extension(&pair[1]).as_str())
    };
    if let Some(place) = words.windows(2).position(is_program).filter(|_| words[1] == "submit") {
        words.insert(place + 2, "--".into());
    }
    words
}

pub fn submit(args: SubmitArgs) -> Result<()> {
    let mut settings = conf::gather(&args.job.conf, args.spark.inert()?)?;
    let is_detached = args
        .deploy_mode
        .map_or(settings.given(conf::DEPLOY_MODE) == Some("cluster"), |mode| mode == DeployMode::Cluster);
    if let Some((form, text)) = crate::pipelines::recognise(&args.app)? {
        return args.pipeline.submit(form, &text, &args, &settings, is_detached);
    }
    args.pipeline.refuse()?;
    match extension(args.app.as_os_str()).as_str() {
        "py" => {
            refuse_for_python(&args)?;
            if is_detached {
                eprintln!("A Python program runs in client mode, so this command waits for it.");
            }
            args.py_files.map(|files| settings.set(PYTHON_FILES.name, &files)).transpose()?;
            return pyspark::submit(&args.app, &args.program_arguments, &args.job, &settings);
        }
        "jar" => return Err(Error::unsupported(NO_JVM)),
        _ if args.py_files.is_some() || !args.program_arguments.is_empty() => {
            return Err(Error::invalid("Only a Python program takes --py-files, or arguments of its own."));
        }
        _ => {}
    }
    let SubmitArgs { app, job, output, filter, date, start_date, end_date, .. } = args;
    let (program, name) = match extension(app.as_os_str()).as_str() {
        "yaml" | "yml" | "json" => {
            let text = text_file::read(&app)?;
            let name = headrace_flow::name_of(&text).map_err(|error| advice::not_a_flow(error, &app))?;
            if let Some(remark) = headrace_flow::remark_on(&text).filter(|_| output.is_none()) {
                eprintln!("{remark}");
            }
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
        _ => return Err(advice::not_a_job(&app)),
    };
    let mut spec = spec(&job, &settings, program, &name)?;
    spec.file = Some(app.display().to_string());
    spec.output = output;
    spec.arguments = RunArguments { filters: filter, date, start_date, end_date, ..spec.arguments };

    let launcher = launcher(&job, &settings)?;
    if is_detached && !spec.explain {
        let id = launcher.detach(JobSpec { row_limit: Some(DETACHED_ROWS), ..spec })?;
        return print(format!("{id}\n").as_bytes());
    }
    run(&launcher, spec)
}

fn refuse_for_python(args: &SubmitArgs) -> Result<()> {
    let flags = [
        ("--output", args.output.is_some()),
        ("--param", !args.job.param.is_empty()),
        ("--filter", !args.filter.is_empty()),
        ("--date", args.date.is_some()),
        ("--start-date", args.start_date.is_some()),
        ("--end-date", args.end_date.is_some()),
        ("--explain", args.job.explain),
    ];
    match flags.iter().find(|(_, is_given)| *is_given) {
        Some((flag, _)) => Err(Error::invalid(format!(
            "{flag} does not apply to a Python program. If it is the program's own, put it after the program's name."
        ))),
        None => Ok(()),
    }
}

pub fn sql(SqlArgs { execute, file, job, spark }: SqlArgs) -> Result<()> {
    let settings = conf::gather(&job.conf, spark.inert()?)?;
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
    let advise = advice::for_job(&spec);
    let report = launcher.run(spec).map_err(advise)?;
    if !is_explained {
        eprintln!("{}", closing_line(&report, started.elapsed().as_secs_f64()));
    }
    Ok(())
}

fn script(text: String, job: &JobArgs) -> Program {
    Program::Sql { text, dialect: job.dialect, earlier: Vec::new() }
}

pub fn master(args: &MasterArgs, settings: &Settings) -> Result<Master> {
    match &args.master {
        Some(master) => Ok(master.clone()),
        None => settings.given(conf::MASTER).map_or(Ok(Master::Local { cores: None }), str::parse),
    }
}

pub fn launcher(job: &JobArgs, settings: &Settings) -> Result<Launcher> {
    Launcher::new(master(&job.master, settings)?, &job.master.access, job.memory, settings)
}

/// The settings, with this machine's time zone unless they name one.
pub fn with_zone(settings: &Settings) -> BTreeMap<String, String> {
    let mut pairs: BTreeMap<_, _> = settings.iter().map(|(k, v)| (k.to_owned(), v.to_owned())).collect();
    pairs.entry(TIME_ZONE.name.to_owned()).or_insert_with(machine_zone);
    pairs
}

pub fn working_dir() -> Result<PathBuf> {
    std::env::current_dir().map_err(|e| Error::invalid(format!("The working folder is unusable: {e}.")))
}

pub fn spec(job: &JobArgs, settings: &Settings, program: Program, default_name: &str) -> Result<JobSpec> {
    Ok(JobSpec {
        name: job.name.as_deref().or(settings.given(conf::APP_NAME)).unwrap_or(default_name).to_owned(),
        program,
        file: None,
        arguments: RunArguments { params: job.param.iter().cloned().collect(), ..RunArguments::default() },
        settings: with_zone(settings),
        working_dir: working_dir()?,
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
