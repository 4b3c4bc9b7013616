//! A write that counts rules in the same pass, leaves out the rows that break them, and may then be called off.
//!
//! The catalog plans and commits the write as it does any other, through a [`QueryRunner`] that stands in between:
//!
//! ```text
//! Report    adds the partition's counts to its list of files
//!   Write
//!     Screen    counts, keeps the rows whose verdicts are all true, and drops the verdicts
//!       the query, with a verdict for each rule as its last columns
//! ```
//!
//! The counts travel with the files, so they are those of exactly the attempts that are committed.

mod exec;

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::logical_expr::{LogicalPlan, Projection};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::ident;
use headrace_catalog::{Outcome, QueryRunner};
use headrace_functions::errors::OrError;
use headrace_plan::command::Write;
use headrace_plan::shorthand::{Steps, boolean};
use headrace_plan::{Command, Error, Expr, Relation, Result};
use headrace_resolver::Context;
use parking_lot::Mutex;

pub use self::exec::ScreenCodec;
use self::exec::{Part, ScreenExec};
use crate::driver::Driver;

/// The resolver keeps the start of a column's name in its id.
const VERDICT: &str = "__headrace_verdict_";

/// Decides, once the rows are counted and before any shows, whether the write goes on.
#[async_trait]
pub trait Gate: Sync {
    /// `counts` has all rows, the valid ones, and then those that meet each rule.
    async fn pass(&self, counts: &[u64]) -> Result<()>;
}

struct Screening<'a> {
    driver: &'a Driver<'a>,
    rules: usize,
    gate: &'a dyn Gate,
    counts: Mutex<Option<Vec<u64>>>,
}

impl Driver<'_> {
    /// Runs `write` on the `columns` of those rows of its query that meet all `rules`. Also returns the counts,
    /// if it came so far.
    pub async fn screened_write(
        &self,
        write: Write,
        columns: Vec<Expr>,
        rules: Vec<Expr>,
        gate: &dyn Gate,
    ) -> (Result<Outcome>, Option<Vec<u64>>) {
        let screening = Screening { driver: self, rules: rules.len(), gate, counts: Mutex::default() };
        // A verdict of NULL is not true, so it needs no care. The `and` makes sure of a rule's type.
        let verdict =
            |(number, rule): (usize, Expr)| (format!("{VERDICT}{number}"), Expr::call("and", [rule, boolean(true)]));
        let query: Relation = write.query.set_all(rules.into_iter().enumerate().map(verdict).collect()).select(columns);
        let outcome = self.catalog.run(Command::Write(Write { query, ..write }), &screening).await;
        (outcome, screening.counts.into_inner())
    }
}

/// `plan`, with the verdicts from beneath its projections as its last columns, and their names.
fn with_verdicts(plan: &LogicalPlan, rules: usize) -> Result<(LogicalPlan, Vec<String>)> {
    let LogicalPlan::Projection(Projection { expr, input, .. }) = plan else {
        return Err(Error::internal("a write lost its rules"));
    };
    let id_of = |number: usize| {
        let start = format!("{VERDICT}{number}#");
        input.schema().fields().iter().map(|field| field.name()).find(|id| id.starts_with(&start)).cloned()
    };
    let (input, ids) = match (0..rules).map(id_of).collect::<Option<Vec<String>>>() {
        Some(ids) => (Arc::clone(input), ids),
        None => with_verdicts(input, rules).map(|(input, ids)| (Arc::new(input), ids))?,
    };
    let columns = expr.iter().cloned().chain(ids.iter().map(|id| ident(id.as_str()))).collect();
    Ok((LogicalPlan::Projection(Projection::try_new(columns, input).or_error()?), ids))
}

#[async_trait]
impl QueryRunner for Screening<'_> {
    fn context(&self) -> Context<'_> {
        self.driver.context()
    }

    async fn physical_plan(&self, plan: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        let input = self.driver.physical_plan(with_verdicts(&plan, self.rules)?.0).await?;
        Ok(Arc::new(ScreenExec::new(Part::Screen { rules: self.rules }, input)))
    }

    async fn collect(&self, write: Arc<dyn ExecutionPlan>) -> Result<Vec<RecordBatch>> {
        let batches = self.driver.collect(Arc::new(ScreenExec::new(Part::Report, write))).await?;
        let (files, counts) = exec::separate(&batches, self.rules)?;
        *self.counts.lock() = Some(counts.clone());
        self.gate.pass(&counts).await.map(|()| files)
    }
}
