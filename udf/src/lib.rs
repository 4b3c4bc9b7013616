//! Runs a PySpark program's Python functions, in worker processes that are fed with Arrow batches.
//!
//! 1. The resolver makes each call a [`Callee`], which DataFusion optimises like any function but cannot run.
//!    `mapInPandas` and `applyInPandas` are a [`PythonNode`] from the start.
//! 2. [`PythonPlanner`] then moves every call into a [`PythonNode`] beneath its user (`extract`).
//! 3. That becomes an operator (`exec`), which [`PythonCodec`] carries to executors.
//! 4. For each partition the operator borrows a `worker` from the `pool` and holds one `conversation` with it.
//!    Only arguments and results cross; the other columns wait in the engine.
//!
//! The worker's own code is `python/headrace_worker`, which is part of the binary. Nothing starts Python until a
//! function has a row to work on.

mod callee;
mod conversation;
mod environment;
mod exec;
mod extract;
mod frames;
mod node;
mod package;
mod pool;
mod work;
mod worker;

pub use callee::Callee;
pub use environment::interpreter;
pub use exec::PythonCodec;
pub use node::{PythonNode, PythonPlanner};
pub use package::Package;
pub use work::Arrangement;
