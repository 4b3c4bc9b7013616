//! What earlier runs did: `run_state.json`, and the results beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use headrace_plan::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::compute::{Columns, Reads};
use super::environments;
use super::increments::{Batch, Increment};
use super::node::KINDS;
use crate::document::file_error;

/// Of `run_state.json` and of an environment's `plan.json`.
const VERSION: u32 = 1;
const VERSION_KEY: &str = "headrace_version";
const STATE_FILE: &str = "run_state.json";
const RESULTS: &str = "intermediate";
/// Results that are not written by a query pass through it.
pub const SCRATCH: &str = "scratch";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Success,
    Cached,
    /// Also while the node runs, so that a killed run leaves it so.
    #[default]
    Failed,
    Skipped,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Entry {
    pub status: Status,
    pub last_run: Option<String>,
    pub row_count: Option<u64>,
    pub duration_ms: Option<u64>,
    pub fingerprint: String,
    /// Names the stored result. `None` if there is none to trust.
    pub result: Option<String>,
    /// The result of each input that it was made from.
    pub inputs: Vec<Option<String>>,
    #[serde(default)]
    pub reads: Reads,
    /// Stands for the settings that it was made under, if they are known.
    pub settings: Option<String>,
    /// The targets that have this result.
    pub written: BTreeSet<String>,
    /// What `plan` compares.
    pub definition: String,
    pub destinations: String,
    pub labels: String,
    pub contract: String,
    pub columns: Columns,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct State {
    pub nodes: BTreeMap<String, Entry>,
    /// A run that has not ended. The same command goes on from there.
    pub unfinished: Option<Unfinished>,
    /// By incremental source.
    #[serde(default)]
    pub increments: BTreeMap<String, Increment>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Unfinished {
    pub command: String,
    pub stored: BTreeSet<String>,
}

/// Production or one environment.
pub struct Area {
    pub folder: PathBuf,
    pub state: State,
}

impl Area {
    pub fn production(root: &Path) -> Result<Self> {
        Self::open(root.join("target"))
    }

    pub fn open(folder: PathBuf) -> Result<Self> {
        Ok(Self { state: load(&folder.join(STATE_FILE))?.unwrap_or_default(), folder })
    }

    pub fn save(&self) -> Result<()> {
        save(&self.folder.join(STATE_FILE), &self.state)
    }

    pub fn result_path(&self, id: &str) -> PathBuf {
        self.folder.join(RESULTS).join(format!("{}.parquet", id.replacen('.', "_", 1)))
    }

    pub fn entry(&mut self, id: &str) -> &mut Entry {
        self.state.nodes.entry(id.to_owned()).or_default()
    }

    pub fn batch(&mut self, id: &str) -> Option<&mut Batch> {
        self.state.increments.get_mut(id)?.open.as_mut()
    }

    /// The node's entry, if its result is there to be read.
    pub fn stored(&self, id: &str) -> Option<&Entry> {
        self.state.nodes.get(id).filter(|entry| entry.result.is_some() && self.result_path(id).exists())
    }
}

/// `None` if the file is missing, or is not Headrace's.
pub fn load<T: DeserializeOwned>(file: &Path) -> Result<Option<T>> {
    let content = match fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        content => content.map_err(|error| file_error(file, error))?,
    };
    let damaged = |error| Error::invalid(format!("{} is damaged: {error}. Delete it to start afresh.", file.display()));
    let document: serde_json::Value = serde_json::from_slice(&content).map_err(damaged)?;
    match document.get(VERSION_KEY) {
        None => Ok(None),
        Some(version) if *version == VERSION => serde_json::from_value(document).map(Some).map_err(damaged),
        Some(version) => Err(Error::unsupported(format!(
            "{} has version {version}, and this Headrace reads {VERSION}.",
            file.display()
        ))),
    }
}

/// Replaces `file` in one step, which has reached the disk when this returns.
pub fn save(file: &Path, content: &impl Serialize) -> Result<()> {
    let mut document = serde_json::to_value(content).map_err(Error::internal)?;
    document[VERSION_KEY] = VERSION.into();
    let (folder, draft) = (file.parent().unwrap_or(file), file.with_extension("tmp"));
    let write = || {
        fs::create_dir_all(folder)?;
        let mut open = File::create(&draft)?;
        open.write_all(format!("{document:#}\n").as_bytes())?;
        open.sync_all()?;
        fs::rename(&draft, file)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|error| file_error(file, error))
}

/// Keeps other runs out of the project until it is dropped, or the process ends.
pub fn lock(root: &Path) -> Result<File> {
    let path = root.join("target/.lock");
    let file = fs::create_dir_all(root.join("target"))
        .and_then(|()| File::create(&path))
        .map_err(|error| file_error(&path, error))?;
    match file.try_lock() {
        Err(fs::TryLockError::WouldBlock) => {
            Err(Error::failed("Another run is at work in this project. Wait for it to end."))
        }
        // Some file systems have no locks.
        _ => Ok(file),
    }
}

/// Deletes a file or a folder, if there is one.
pub fn remove(path: &Path) -> Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(file_error(path, error)),
        _ => Ok(()),
    }
}

/// Statements in DuckDB's dialect that make each stored result a view, as `kind.name` and as `kind_name`.
pub fn result_views(root: &Path, environment: Option<&str>) -> Result<Vec<String>> {
    let own = environment.map(|name| environments::existing(root, name)).transpose()?;
    let mut results = BTreeMap::new();
    for folder in std::iter::once(root.join("target")).chain(own) {
        for entry in fs::read_dir(folder.join(RESULTS)).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let Some(stem) = name.strip_suffix(".parquet") else { continue };
            for (kind, name) in
                KINDS.iter().filter_map(|kind| Some((kind, stem.strip_prefix(kind)?.strip_prefix('_')?)))
            {
                results.extend([stem.to_owned(), format!("{kind}.{name}")].map(|name| (name, entry.path())));
            }
        }
    }
    let view = |(name, path): (String, PathBuf)| {
        let (name, path) = (name.replace('"', "\"\""), path.display().to_string().replace('\'', "''"));
        format!("CREATE OR REPLACE TEMP VIEW \"{name}\" AS FROM read_parquet('{path}')")
    };
    Ok(results.into_iter().map(view).collect())
}
