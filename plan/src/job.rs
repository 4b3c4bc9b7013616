//! What a client asks for, and what it hears back.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::types::Dialect;

/// Everything needed to run a job. Clients send this, never a plan.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub name: String,
    pub program: Program,
    /// The file that the program came from, for messages.
    pub file: Option<String>,
    pub arguments: RunArguments,
    pub settings: BTreeMap<String, String>,
    /// What relative paths start from, on every node.
    pub working_dir: PathBuf,
    /// A folder that takes the result as Parquet, in place of the program's own output.
    pub output: Option<String>,
    pub result_format: ResultFormat,
    /// The most rows of a result that the client wants.
    pub row_limit: Option<usize>,
    /// Describe the stages, and run nothing.
    pub explain: bool,
}

impl JobSpec {
    /// For a job whose caller gives it statements one by one. `text` only describes them.
    pub fn of_statements(name: impl Into<String>, text: impl Into<String>, working_dir: PathBuf) -> Self {
        Self {
            name: name.into(),
            program: Program::Sql { text: text.into(), dialect: Dialect::Spark, earlier: Vec::new() },
            file: None,
            arguments: RunArguments::default(),
            settings: BTreeMap::new(),
            working_dir,
            output: None,
            result_format: ResultFormat::Arrow,
            row_limit: None,
            explain: false,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Program {
    /// `earlier` are the statements that shaped a shell's session. They run first, and show nothing.
    Sql {
        text: String,
        dialect: Dialect,
        earlier: Vec<String>,
    },
    Flow {
        text: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ResultFormat {
    Table,
    Csv,
    /// One object on each line.
    Json,
    /// An IPC stream, of the last statement alone.
    Arrow,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunArguments {
    /// A Flow's parameters, or a script's variables.
    pub params: BTreeMap<String, String>,
    /// Each column with its regular expression.
    pub filters: Vec<(String, String)>,
    pub date: Option<String>,
    pub start_date: Option<String>,
    pub end_date: Option<String>,
}

/// What a running job tells whoever waits for it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// A piece of a result, for standard output.
    Output(#[serde(with = "serde_bytes")] Vec<u8>),
    /// A line for standard error, and for the job's log.
    Note(String),
    Progress(Progress),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// Counted from 1.
    pub stage: usize,
    pub stages: usize,
    pub reading: Reading,
}

/// How far a stage or a task has come through its input.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub rows: u64,
    /// From 0 to 1.
    pub fraction: f32,
}

/// What a finished job did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub writes: Vec<Written>,
    pub rows_returned: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Written {
    pub target: String,
    pub rows: u64,
    pub files: u64,
    pub bytes: u64,
}
