//! What one operator asks of its workers. Columns are known by their places in the batches that a worker gets.

use std::fmt;
use std::sync::Arc;

use headrace_plan::DataType;
use headrace_plan::python::{PythonFunction, Shape};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::environment::{Conversion, Environment};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Work {
    pub calls: Vec<Invocation>,
    pub arrangement: Option<Arrangement<usize>>,
    pub environment: Arc<Environment>,
    pub conversion: Conversion,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invocation {
    pub function: Arc<PythonFunction>,
    pub arguments: Vec<usize>,
    pub names: Vec<Option<String>>,
    /// The name and type of the column that it makes.
    pub result: (String, DataType),
}

/// Rows with equal keys reach one worker, together and in order. With no keys, all rows do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Arrangement<Column> {
    pub keys: Vec<Column>,
    /// Each column, whether it ascends, and whether its NULLs come first.
    pub order: Vec<(Column, bool, bool)>,
}

impl Work {
    /// Whether results are further columns of the input's rows, and not rows of their own.
    pub fn keeps_input(&self) -> bool {
        self.calls.iter().all(|call| !matches!(call.function.shape, Shape::Map | Shape::GroupMap))
    }
}

impl fmt::Debug for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.calls.iter().map(|call| &call.function.name).join(", ");
        write!(f, "functions=[{names}]{}", if self.arrangement.is_some() { ", by group" } else { "" })
    }
}
