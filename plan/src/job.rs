//! What a client asks for.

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
    /// The most rows of a result that the client wants.
    pub row_limit: Option<usize>,
    /// Describe the stages, and run nothing.
    pub explain: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Program {
    Sql { text: String, dialect: Dialect },
    Flow { text: String },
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
