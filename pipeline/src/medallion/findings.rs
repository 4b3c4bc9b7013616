//! A step's counts, and whether they meet its threshold.

use std::collections::BTreeMap;

use headrace_plan::{Error, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::definition::{Pipeline, Step};
use crate::runner::counted;

const MISSED_THRESHOLD: &str = "VALIDATION_THRESHOLD_MISSED";

/// What a step found, as far as it came.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    pub total_rows: Option<u64>,
    pub valid_rows: Option<u64>,
    pub validation_rate: Option<f64>,
    /// How many rows break each rule that any does.
    pub failed_rules: BTreeMap<String, u64>,
    pub write_mode: Option<String>,
    pub rows_written: u64,
    pub table_rows: Option<u64>,
    pub cutoff: Option<String>,
    /// The bronze rows that are not past the cutoff, and those of them that have a NULL there.
    pub skipped_rows: u64,
    pub skipped_null_rows: u64,
    pub error: Option<Error>,
}

impl Findings {
    /// `counts` has all rows, the valid ones, and then those that meet each rule.
    pub fn of(step: &Step, counts: &[u64]) -> Self {
        let (total, valid) = (counts[0], counts[1]);
        let broken = step.rules.iter().zip(&counts[2..]).filter(|(_, met)| **met < total);
        Self {
            total_rows: Some(total),
            valid_rows: Some(valid),
            validation_rate: Some(if total == 0 { 100.0 } else { 100.0 * valid as f64 / total as f64 }),
            failed_rules: broken.map(|(rule, met)| (rule.label.clone(), total - met)).collect(),
            ..Self::default()
        }
    }

    fn validity(&self) -> String {
        let rate = self.validation_rate.unwrap_or(100.0);
        // A rate just below a threshold must not be shown as equal to it.
        let rate = (rate * 100.0 + 1e-9).floor() / 100.0;
        format!("{} of {} valid ({rate}%)", self.valid_rows.unwrap_or(0), counted(self.total_rows.unwrap_or(0), "row"))
    }

    pub fn judge(&self, pipeline: &Pipeline, step: &Step) -> Result<()> {
        let threshold = pipeline.thresholds[step.layer as usize];
        if self.validation_rate.is_none_or(|rate| rate >= threshold) {
            return Ok(());
        }
        let rules =
            self.failed_rules.iter().map(|(rule, rows)| format!("`{rule}` by {}", counted(*rows, "row"))).join(", ");
        Err(Error::runtime(
            MISSED_THRESHOLD,
            format!("{}, below the {} threshold of {threshold}%. Broken: {rules}.", self.validity(), step.layer),
        ))
    }

    pub fn summary(&self) -> String {
        let mut text = self.validity();
        if let Some(mode) = &self.write_mode {
            text += &format!("; wrote {} ({mode})", counted(self.rows_written, "row"));
        }
        if let Some(cutoff) = &self.cutoff {
            text += &format!(
                "; skipped {} not past {cutoff}, {} of them NULL",
                counted(self.skipped_rows, "row"),
                self.skipped_null_rows
            );
        }
        text
    }
}
