//! One Python process.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use headrace_plan::{Error, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

use crate::environment::{Environment, interpreter};
use crate::{Package, package};

const PACKAGE: Package = package!(
    "headrace_worker" in "python": "__init__.py", "channel.py", "columns.py", "groups.py", "objects.py", "shapes.py", "work.py"
);

/// How long a process may take to end once its socket has closed.
const EXIT_TIME: Duration = Duration::from_secs(5);

/// Dropping it kills the process, and any that the user's code has started.
pub struct Worker {
    pub environment: Arc<Environment>,
    /// The process's standard input. Its standard output is our standard error, so a `print` does no harm.
    pub socket: UnixStream,
    pub process: Child,
    _files: TempDir,
}

impl Worker {
    pub fn start(environment: &Arc<Environment>, scratch: &Path) -> Result<Self> {
        let python = interpreter(environment.python.as_deref());
        Self::spawn(&python, environment, scratch).map_err(|error| {
            Error::failed(format!(
                "Cannot start `{python}` for a Python function: {error}. \
                 Set PYSPARK_PYTHON, where the job runs, to a Python that has pyspark, pandas and pyarrow."
            ))
        })
    }

    fn spawn(python: &str, environment: &Arc<Environment>, scratch: &Path) -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("python").tempdir_in(std::path::absolute(scratch)?)?;
        let files = folder.path().join("files");
        std::fs::create_dir(&files)?;
        for (name, bytes) in &environment.workspace.files {
            let name = Path::new(name).file_name().ok_or(io::ErrorKind::InvalidFilename)?;
            std::fs::write(files.join(name), bytes.as_slice())?;
        }
        let (socket, theirs) = std::os::unix::net::UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let mut command = PACKAGE.command(python, folder.path())?;
        environment.apply(&mut command);
        command.arg(files).arg(&environment.path).stdin(OwnedFd::from(theirs)).stdout(io::stderr());
        let process = Command::from(command).process_group(0).spawn()?;
        Ok(Self {
            environment: Arc::clone(environment),
            socket: UnixStream::from_std(socket)?,
            process,
            _files: folder,
        })
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    /// The error for a worker that has stopped answering.
    pub async fn obituary(&mut self) -> Error {
        let end = match tokio::time::timeout(EXIT_TIME, self.process.wait()).await {
            Ok(Ok(status)) => status.to_string(),
            _ => "it closed its connection".to_owned(),
        };
        Error::failed(format!(
            "A Python worker exited unexpectedly ({end}). It may have run out of memory, or crashed in a library. \
             What it printed is in the log of the process that ran it."
        ))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // There is no id once the process has been reaped, and could have passed to another.
        if let Some(group) = self.process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}
