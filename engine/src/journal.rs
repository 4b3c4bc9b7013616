//! Lets a caller record a job's progress, and take up a job that another process began.

use async_trait::async_trait;
use headrace_plan::job::Report;
use headrace_plan::{Result, Statement};

use crate::Session;

/// What to do with a statement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    Run,
    /// Run it for its effect on the session, and show nothing.
    Replay,
    Skip,
}

/// Statements are numbered from 1. A Flow is one statement.
#[async_trait]
pub trait Journal: Send + Sync {
    /// May restore the session and the report, or set what the statement is to run under.
    async fn before(
        &self,
        _number: usize,
        _statement: &Statement,
        _session: &mut Session,
        _report: &mut Report,
    ) -> Result<Turn> {
        Ok(Turn::Run)
    }

    /// Follows each statement that was run, once its rows are sent or its files committed.
    async fn after(&self, _number: usize, _session: &Session, _report: &Report) -> Result<()> {
        Ok(())
    }
}

/// Records nothing.
impl Journal for () {}
