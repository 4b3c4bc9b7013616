//! A `BEGIN ... END` block in `spark.sql`.

use async_trait::async_trait;
use headrace_engine::{BlockHost, Change, Session};
use headrace_plan::statement::SessionStatement;
use headrace_plan::{Result, Statement};

use crate::cache::Cache;
use crate::run::Run;
use crate::session::View;
use crate::uses::{Query, Uses};

/// Takes each of the block's statements the way that it would go alone, so that caches and views follow it.
pub(super) struct SharedSession<'a> {
    pub run: &'a Run,
    /// What the block's text names.
    pub uses: Uses,
}

#[async_trait]
impl BlockHost for SharedSession<'_> {
    async fn session(&mut self) -> Result<Session> {
        self.run.prepare(&self.uses).await?;
        Ok(Session::clone(&self.run.snapshot()))
    }

    async fn run(&mut self, statement: Statement, session: Session) -> Result<()> {
        let rows = match statement {
            Statement::Command(command) => self.run.change(&session, *command).await,
            Statement::Session(SessionStatement::CreateTempView { name, columns, query, replace }) => {
                let cache = Cache::new(Query { relation: query, uses: self.uses.clone() });
                self.run.define_view(name, columns, View { cache, follows_views: true }, replace).await
            }
            other => self.run.statement_in(&session, other).await,
        };
        rows.map(drop)
    }

    fn apply(&mut self, change: Change) -> Result<()> {
        self.run.apply(change)
    }
}
