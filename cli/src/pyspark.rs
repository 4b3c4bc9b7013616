//! Runs a PySpark program: in a Python process of its own, whose sessions this process or a cluster serves.
//!
//! `python/headrace_submit` starts the program, after making PySpark's Connect client stand in for the JVM.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use headrace_connect::Local;
use headrace_engine::Threads;
use headrace_plan::settings::{DRIVER_PYTHON, PYTHON, PYTHON_FILES};
use headrace_plan::{Error, Result, Settings};
use headrace_proto::Master;
use headrace_udf::{Package, interpreter, package};
use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::args::JobArgs;
use crate::launch::{self, Interrupts};
use crate::{conf, console, submit, text_file};

const ADAPTER: Package = package!(
    "headrace_submit" in "python": "__init__.py", "classic.py", "context.py", "delta_changes.py", "delta_definitions.py",
    "delta_tables.py", "extensions.py", "launch.py", "refusals.py", "session.py"
);

/// For the program's `finally` blocks, after Ctrl-C.
const CLEAR_UP_TIME: Duration = Duration::from_secs(10);

/// What `launch.py` reads.
#[derive(Serialize)]
struct Launch {
    folder: PathBuf,
    address: String,
    token: String,
    authority: Option<PathBuf>,
    master: String,
    is_embedded: bool,
    cores: usize,
    name: Option<String>,
    settings: BTreeMap<String, String>,
    files: Vec<PathBuf>,
}

/// Serves a program's sessions, or knows who does.
struct Host {
    launch: Launch,
    local: Option<Local>,
    runtime: Threads,
    folder: TempDir,
}

/// Ends this process with the program's status, unless that is 0.
pub fn submit(program: &Path, arguments: &[OsString], job: &JobArgs, settings: &Settings) -> Result<()> {
    text_file::open(program)?;
    let host = Host::start(job, settings, &program.file_name().unwrap_or_default().to_string_lossy())?;
    let status = host.runtime.block_on(async {
        let interrupts = Interrupts::listen()?;
        supervise(host.spawn(program, arguments, settings)?, interrupts).await
    });
    host.stop();
    match status? {
        0 => Ok(()),
        status => std::process::exit(status),
    }
}

/// For the Python package: prints the launch, and serves until standard input closes.
pub fn session(job: &JobArgs) -> Result<()> {
    let host = Host::start(job, &conf::gather(&job.conf, Vec::new())?, "python")?;
    ADAPTER.unpack(host.folder.path()).map_err(Error::failed)?;
    console::print(&[host.handover()?, b"\n".to_vec()].concat())?;
    let served = host.runtime.block_on(async {
        let (mut interrupts, mut input, mut nowhere) = (Interrupts::listen()?, tokio::io::stdin(), tokio::io::sink());
        tokio::select! {
            _ = tokio::io::copy(&mut input, &mut nowhere) => Ok(()),
            () = interrupts.next() => Err(Error::cancelled()),
        }
    });
    host.stop();
    served
}

impl Host {
    fn start(job: &JobArgs, settings: &Settings, default_name: &str) -> Result<Self> {
        let folder =
            tempfile::Builder::new().prefix("headrace").permissions(PermissionsExt::from_mode(0o700)).tempdir();
        let folder = folder.map_err(|error| Error::failed(format!("Cannot make a temporary folder: {error}.")))?;
        let mut pairs = submit::with_zone(settings);
        pairs.entry(conf::APP_NAME.to_owned()).or_insert_with(|| default_name.to_owned());
        pairs.retain(|name, _| ![PYTHON_FILES.name, DRIVER_PYTHON.name, conf::DEPLOY_MODE].contains(&name.as_str()));
        let mut launch = Launch {
            folder: folder.path().to_owned(),
            address: String::new(),
            token: String::new(),
            authority: None,
            master: String::new(),
            is_embedded: false,
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            name: job.name.clone(),
            settings: pairs,
            files: python_files(settings)?,
        };
        let (runtime, local) = match submit::master(&job.master, settings)? {
            Master::Local { cores } => {
                let resources = launch::resources(cores, job.memory, settings)?;
                let runtime = Threads::new(resources.cores)?;
                let local = runtime.block_on(Local::start(
                    &resources,
                    Settings::from_pairs(&launch.settings)?,
                    submit::working_dir()?,
                ))?;
                (launch.address, launch.token) = (local.address.to_string(), local.token.clone());
                (launch.master, launch.cores) = (format!("local[{}]", resources.cores), resources.cores);
                launch.is_embedded = true;
                (runtime, Some(local))
            }
            Master::Cluster(schedulers) => {
                launch::note_unused(job.memory);
                let access = &job.master.access;
                let (runtime, client) = launch::connect(&schedulers, access)?;
                (launch.address, launch.token) = (client.address().to_string(), access.client()?.token().secret());
                launch.master = format!("headrace://{}", launch.address);
                let authority = access.tls_dir.as_ref().map(|folder| std::path::absolute(folder.join("ca.crt")));
                launch.authority = authority.transpose().map_err(Error::invalid)?;
                (runtime, None)
            }
        };
        Ok(Self { launch, local, runtime, folder })
    }

    fn handover(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(&self.launch).map_err(Error::invalid)
    }

    /// The token goes by a file, which the program deletes, so that its own children do not inherit it.
    fn spawn(&self, program: &Path, arguments: &[OsString], settings: &Settings) -> Result<Child> {
        let from_variable = std::env::var("PYSPARK_DRIVER_PYTHON").ok().filter(|name| !name.is_empty());
        let python = interpreter(settings.text(&DRIVER_PYTHON).or(settings.text(&PYTHON)).or(from_variable.as_deref()));
        let (file, handover) = (self.folder.path().join("launch.json"), self.handover()?);
        let spawn = || {
            std::fs::write(&file, handover)?;
            crate::builder::PACKAGE.unpack(self.folder.path())?;
            let mut command = Command::from(ADAPTER.command(&python, self.folder.path())?);
            command.arg(&file).arg(program).args(arguments).kill_on_drop(true).spawn()
        };
        spawn().map_err(|error| {
            Error::invalid(format!(
                "Cannot start `{python}`: {error}. Name a Python that has PySpark in PYSPARK_PYTHON."
            ))
        })
    }

    fn stop(self) {
        if let Some(local) = self.local {
            self.runtime.block_on(local.stop());
        }
    }
}

/// The first interrupt is passed on, and the program may clear up. The second kills it.
async fn supervise(mut program: Child, mut interrupts: Interrupts) -> Result<i32> {
    tokio::select! {
        biased;
        () = interrupts.next() => {}
        status = program.wait() => {
            let status = status.map_err(Error::failed)?;
            return status.code().ok_or_else(|| {
                Error::failed(format!("The program was ended by signal {}.", status.signal().unwrap_or_default()))
            });
        }
    }
    if let Some(id) = program.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
        let _ = kill_process(id, Signal::INT);
    }
    tokio::select! {
        _ = program.wait() => {}
        () = tokio::time::sleep(CLEAR_UP_TIME) => {}
        () = interrupts.next() => {}
    }
    Err(Error::cancelled())
}

fn python_files(settings: &Settings) -> Result<Vec<PathBuf>> {
    let file = |name: &str| {
        let path = name.strip_prefix("file://").or(name.strip_prefix("local://")).unwrap_or(name);
        if path.contains("://") || ![".py", ".zip", ".egg", ".whl"].iter().any(|end| path.ends_with(end)) {
            return Err(Error::invalid(format!("--py-files takes local .py, .zip, .egg and .whl files, not {name}.")));
        }
        let readable = std::fs::File::open(path).and_then(|_| std::path::absolute(path));
        readable.map_err(|error| Error::invalid(format!("Cannot read {name}, of --py-files: {error}.")))
    };
    let names = settings.text(&PYTHON_FILES).unwrap_or_default().split(',').map(str::trim);
    names.filter(|name| !name.is_empty()).map(file).collect()
}
