//! What a worker is started with, and how it converts values.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;

use headrace_functions::Semantics;
use headrace_plan::python::Workspace;
use headrace_plan::settings::{
    ARROW_BATCH_ROWS, BINARY_AS_BYTES, PANDAS_SAFE_CASTS, PYTHON, PYTHON_PATH, WORKER_VARIABLES,
};
use serde::{Deserialize, Serialize};

/// The cluster's token, its certificates and etcd's password, and the address of the program's own session.
const NEVER_INHERITED: &[&str] = &["HEADRACE_", "SPARK_REMOTE", "SPARK_CONNECT_"];
/// On an executor these are the cluster's keys. In an embedded run they are the user's own.
const STORE_VARIABLES: &[&str] = &["AWS_", "AZURE_", "GOOGLE_"];

/// `chosen`, else this process's `PYSPARK_PYTHON`, else `python3`: that of the environment which pip installed this
/// binary in, or the one on the path.
pub fn interpreter(chosen: Option<&str>) -> String {
    let chosen = chosen.map(str::to_owned).or_else(|| std::env::var("PYSPARK_PYTHON").ok());
    let beside_binary = || {
        let python = std::env::current_exe().ok()?.with_file_name("python3");
        let is_environment = python.parent()?.with_file_name("pyvenv.cfg").exists();
        python.to_str().filter(|_| is_environment).map(str::to_owned)
    };
    chosen.filter(|name| !name.is_empty()).or_else(beside_binary).unwrap_or_else(|| "python3".to_owned())
}

/// A worker serves only the environment that it was started for.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment {
    pub workspace: Arc<Workspace>,
    pub python: Option<String>,
    /// Further folders of modules, separated by colons.
    pub path: String,
    variables: BTreeMap<String, String>,
    pub is_executor: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Conversion {
    pub time_zone: String,
    pub safe_casts: bool,
    pub binary_as_bytes: bool,
    pub batch_rows: usize,
}

impl Environment {
    pub fn new(workspace: Arc<Workspace>, Semantics { settings, .. }: &Semantics) -> Self {
        let variable =
            |(name, value): (&str, &str)| Some((name.strip_prefix(WORKER_VARIABLES)?.to_owned(), value.to_owned()));
        Self {
            workspace,
            python: settings.text(&PYTHON).map(str::to_owned),
            path: settings.text(&PYTHON_PATH).unwrap_or_default().to_owned(),
            variables: settings.iter().filter_map(variable).collect(),
            is_executor: false,
        }
    }

    pub fn apply(&self, command: &mut Command) {
        let stores = if self.is_executor { STORE_VARIABLES } else { &[] };
        for (name, _) in std::env::vars_os() {
            if NEVER_INHERITED.iter().chain(stores).any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
                command.env_remove(name);
            }
        }
        // There is a worker for each core already, and a string must hash alike in all of them.
        for (name, value) in [("OMP_NUM_THREADS", "1"), ("PYTHONHASHSEED", "0"), ("PYTHONUNBUFFERED", "1")] {
            if std::env::var_os(name).is_none() {
                command.env(name, value);
            }
        }
        command.envs(&self.variables);
        if self.workspace.working_dir.is_dir() {
            command.current_dir(&self.workspace.working_dir);
        }
    }
}

impl Conversion {
    pub fn new(Semantics { settings, time_zone, .. }: &Semantics) -> Self {
        // Spark reads a size that is not positive as no limit.
        const MOST_ROWS: usize = 1 << 22;
        let rows = settings.count(&ARROW_BATCH_ROWS).filter(|rows| *rows > 0);
        Self {
            time_zone: time_zone.clone(),
            safe_casts: settings.flag(&PANDAS_SAFE_CASTS),
            binary_as_bytes: settings.flag(&BINARY_AS_BYTES),
            batch_rows: rows.unwrap_or(MOST_ROWS).min(MOST_ROWS),
        }
    }
}
