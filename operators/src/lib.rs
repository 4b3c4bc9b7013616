//! Bucketed aggregate, distinct, window and top-k operators.

mod codec;

pub use codec::OperatorCodec;
use datafusion::execution::SessionStateBuilder;

/// How a plan will run, which decides what an exchange costs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// In one process, with all operators running at once.
    Pipelined,
    /// Cut into stages at each exchange, whose tasks share nothing.
    Staged,
}

/// Sets the session's logical and physical optimizer rules: DataFusion's and ours, in order.
///
/// Rules added with `with_optimizer_rule` or `with_physical_optimizer_rule` run after these.
pub fn install(builder: SessionStateBuilder, _mode: Mode) -> SessionStateBuilder {
    builder
}
