//! Python nodes. Each file is imported once to list its nodes, and again for each that runs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use headrace_flow::yaml::{self, Value};
use headrace_plan::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::compute::{Computation, Computed};
use super::node::{Node, Reader};
use super::template::Filler;
use crate::Backend;
use crate::document::{digest, file_error};

macro_rules! package {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../../../python/headrace/pipeline/", $name)))),+] };
}

/// The binary carries the package, so a project needs nothing of Headrace installed.
const PACKAGE: [(&str, &str); 5] =
    package!["__init__.py", "_host.py", "context.py", "decorators.py", "materialization.py"];
const POLL: Duration = Duration::from_millis(10);

#[derive(Serialize)]
pub struct Function {
    /// Stands for its file's text.
    text: String,
    /// Those that differ from its decorator's: the run's, and any with templates.
    params: BTreeMap<String, serde_json::Value>,
}

impl Function {
    pub fn with_params(mut self, filler: Filler<'_>) -> Result<Self> {
        for item in filler.params.iter().filter(|item| matches!(item.value, Value::Scalar(text) if text.contains("{{")))
        {
            self.params.insert(item.key.to_owned(), filler.text(&item)?.into());
        }
        self.params.extend(filler.templates.arguments.params.clone());
        Ok(self)
    }
}

#[derive(Deserialize)]
struct Described {
    /// In the shape of a YAML node.
    node: serde_json::Value,
    has_body: bool,
}

pub struct Python {
    interpreter: String,
    root: PathBuf,
}

impl Python {
    pub fn new(interpreter: &str, root: &Path) -> Self {
        Self { interpreter: interpreter.to_owned(), root: root.to_owned() }
    }

    pub fn nodes(&self, reader: &Reader<'_>, text: &str, backend: &dyn Backend) -> Result<Vec<Node>> {
        let answer = self.call(&json!({"file": reader.file}), backend).map_err(|error| match error.kind {
            ErrorKind::Failed => Error { kind: ErrorKind::Invalid, ..error },
            _ => error,
        })?;
        let node = |Described { node, has_body }| {
            let function = has_body.then_some(Function { text: digest(&text)?, params: BTreeMap::new() });
            // The lines of that JSON are not the file's.
            let place = vec![format!("the node {}", node["name"])];
            reader.node(&yaml::parse(&node.to_string())?, function).map_err(|error| Error { places: place, ..error })
        };
        serde_json::from_value::<Vec<Described>>(answer).map_err(Error::internal)?.into_iter().map(node).collect()
    }

    /// Runs the body of `node`, and leaves its result in the Parquet file `output`.
    pub fn run(
        &self,
        node: &Node,
        function: &Function,
        inputs: &[Computed],
        output: &Path,
        backend: &dyn Backend,
    ) -> Result<()> {
        let path = |input: &Computed| match &input.computation {
            Computation::Stored(path) => Some((input.id.to_lowercase(), path.clone())),
            _ => None,
        };
        let inputs: BTreeMap<String, String> = inputs.iter().filter_map(path).collect();
        let run =
            json!({"id": node.id, "params": function.params, "inputs": inputs, "output": output.display().to_string()});
        self.call(&json!({"file": node.file, "run": run}), backend).map(drop)
    }

    fn call(&self, request: &serde_json::Value, backend: &dyn Backend) -> Result<serde_json::Value> {
        let folder = tempfile::Builder::new()
            .prefix("headrace-nodes-")
            .tempdir()
            .map_err(|error| file_error(&std::env::temp_dir(), error))?;
        let (folder, request) = (folder.path(), request.to_string());
        for (name, text) in PACKAGE.into_iter().chain([("request.json", request.as_str())]) {
            std::fs::write(folder.join(name), text).map_err(|error| file_error(folder, error))?;
        }
        let mut command = Command::new(&self.interpreter);
        command.arg("-B").arg(folder.join("_host.py")).current_dir(&self.root).stdin(Stdio::null());
        // What a node prints is not the command's result.
        let mut child = command.stdout(std::io::stderr()).spawn().map_err(|error| {
            Error::invalid(format!(
                "Cannot start `{}` for Python nodes: {error}. Set PYSPARK_PYTHON.",
                self.interpreter
            ))
        })?;
        let status = loop {
            match child.try_wait().map_err(Error::failed)? {
                Some(status) => break status,
                None if backend.is_interrupted() => drop(child.kill()),
                None => {}
            }
            std::thread::sleep(POLL);
        };
        let answer = std::fs::read(folder.join("answer.json"))
            .ok()
            .and_then(|bytes| serde_json::from_slice::<serde_json::Value>(&bytes).ok());
        match answer {
            _ if backend.is_interrupted() => Err(Error::cancelled()),
            Some(mut answer) => match answer["error"].as_str() {
                Some(error) => Err(Error::failed(error)),
                None => Ok(answer["result"].take()),
            },
            None => Err(Error::failed(format!("Python ended without a result ({status})."))),
        }
    }
}
