//! Functions that a PySpark program defines.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::expr::{Call, Expr};
use crate::relation::Relation;
use crate::statement::{FunctionBody, SqlFunction};
use crate::types::DataType;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PythonFunction {
    pub name: String,
    pub shape: Shape,
    pub values: Values,
    /// It takes an iterator of batches in place of one batch.
    pub iterates: bool,
    pub deterministic: bool,
    /// A struct, for the shapes that make rows.
    pub returns: DataType,
    /// As PySpark pickled it. Only a worker reads it.
    #[serde(with = "serde_bytes")]
    pub pickle: Vec<u8>,
    /// Of the Python that pickled it, such as `3.11`.
    pub python_version: String,
    /// An operator sends it once for all of its functions.
    #[serde(skip)]
    pub workspace: Arc<Workspace>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Shape {
    /// A value for each row.
    Scalar,
    /// A value for each group or window.
    Aggregate,
    /// Any number of rows for each row.
    Table,
    /// Any number of rows for each partition.
    Map,
    /// Any number of rows for each group, of one relation or of two.
    GroupMap,
}

/// What a function is given, and how its results are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Values {
    /// Python objects. A result of the wrong type is NULL.
    Pickled,
    /// Python objects. A result of the wrong type is converted by Arrow, or is an error.
    Objects,
    Pandas,
    Arrow,
}

/// What one session's functions run among. Workers are never shared between two.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workspace {
    pub session: String,
    pub working_dir: PathBuf,
    /// Modules and archives of modules, by file name.
    pub files: Vec<(String, Arc<serde_bytes::ByteBuf>)>,
}

/// `mapInPandas`, `applyInPandas` and their like.
#[derive(Debug, Clone, PartialEq)]
pub struct PythonMap {
    pub function: Arc<PythonFunction>,
    /// Each relation with its grouping keys. A cogroup has two.
    pub inputs: Vec<(Relation, Vec<Expr>)>,
}

impl PythonFunction {
    pub fn call(self: Arc<Self>, args: impl IntoIterator<Item = Expr>) -> Call {
        Call::new("python", std::iter::once(Expr::Python(self)).chain(args))
    }

    /// What to register, for SQL to call this by name with any arguments.
    pub fn registered(self: Arc<Self>) -> SqlFunction {
        SqlFunction { parameters: Vec::new(), body: FunctionBody::Scalar { returns: None, value: Expr::Python(self) } }
    }
}

/// Without the pickle, which may be large and may hold secrets.
impl fmt::Debug for PythonFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PythonFunction").field(&self.name).finish()
    }
}
