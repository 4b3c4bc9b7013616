//! Where a plan's time went.

use serde::{Deserialize, Serialize};

/// One line of a plan. A plan is a list of these, each before its inputs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Operator {
    /// 0 for the plan's root.
    pub depth: u32,
    pub text: String,
    /// The rows that it gave. `None` where rows travel in packed blocks, and are not counted.
    pub rows: Option<u64>,
    /// Its own work without that of its inputs, summed over partitions.
    pub seconds: f64,
    pub spilled_bytes: u64,
}

impl Operator {
    /// Adds what another task did in the same operator.
    pub fn add(&mut self, other: &Self) {
        self.rows = other.rows.map(|rows| rows + self.rows.unwrap_or(0));
        self.seconds += other.seconds;
        self.spilled_bytes += other.spilled_bytes;
    }
}

/// A stage of a Flow. The resolver numbers the columns that it makes, and those from the previous mark up to this
/// one are the stage's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StageMark {
    pub label: String,
    pub next_column: usize,
}
