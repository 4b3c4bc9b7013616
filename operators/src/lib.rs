//! Aggregate, distinct, window, top-k per key, sort and join, all on one bucketed mechanism, and the optimizer's rule order.
//!
//! A hash table or a sort over all rows misses the cache on nearly every row. Instead:
//!
//! 1. `ScatterExec` reduces each column to integers or bytes (`columns`), packs each row into as few bits as its
//!    run of rows needs, and writes it to one of about 2,000 buckets by key hash (`buckets`). Where few keys cover
//!    many rows, it aggregates or prunes them first.
//! 2. A run's buckets leave as self-contained blocks, which are also what is shuffled and what is spilled.
//! 3. `FinishExec` gathers the blocks and finishes one bucket at a time, within the cache.
//!
//! An `Operation` (`aggregate`, `window`, `sort`, `join`) says what to scatter and how to finish a bucket. [`install`] adds the
//! `rules` that put them into plans, and [`OperatorCodec`] sends them to executors.

mod aggregate;
mod buckets;
mod codec;
mod columns;
mod disk_sort;
mod exec;
pub mod ipc;
mod join;
mod memory;
mod operation;
mod rules;
mod sort;
mod streams;
mod subtotals;
#[cfg(test)]
mod tests;
mod window;

pub use codec::OperatorCodec;
pub use disk_sort::sort_on_disk;
pub use exec::SharedExec;
pub use memory::{is_memory_tight, set_memory_tight, writer_limit};
pub use rules::{BYTES_PER_TASK, install, keep_partitions};
pub use streams::compacted;

/// How a plan will run, which decides what an exchange costs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// In one process, with all operators running at once.
    Pipelined,
    /// Cut into stages at each exchange, whose tasks share nothing.
    Staged,
}

/// Whether `plan`'s input is blocks, each of which packs many rows into one.
pub fn unpacks_blocks(plan: &dyn datafusion::physical_plan::ExecutionPlan) -> bool {
    plan.is::<exec::FinishExec>()
}
