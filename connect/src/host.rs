//! Where a server's queries run.

use std::sync::Arc;

use async_trait::async_trait;
use headrace_engine::{Engine, Runner};
use headrace_plan::job::Report;
use headrace_plan::secrets::Secrets;
use headrace_plan::{Error, Result, Settings};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tonic::Status;

pub trait Host: Send + Sync {
    fn engine(&self) -> &Engine;

    /// Where requests are planned, apart from the connections.
    fn planners(&self) -> &Handle;

    fn work(&self, request: Request) -> Box<dyn Work>;

    /// Whether tasks run in this process, for one client.
    fn is_private(&self) -> bool;

    /// Turns a request away, if this is not the server to ask.
    fn admit(&self) -> Result<(), Status> {
        Ok(())
    }

    /// The same host, with the stores that `settings` give. `changed` is the setting that differs.
    fn with_stores(&self, _settings: &Settings, changed: &str) -> Result<Arc<dyn Host>> {
        let message = format!("`{changed}` is fixed when a cluster starts. Give it to every node with --conf.");
        Err(Error::analysis("CANNOT_MODIFY_CONFIG", message))
    }
}

pub struct Request {
    /// The program's.
    pub name: String,
    /// Whoever stops the work from outside cancels this.
    pub cancel: CancellationToken,
    /// It asks about a plan, as `explain` does, and so need not wait for an executor.
    pub is_question: bool,
    /// What the plans that it has translated so far must not show.
    pub secrets: Box<dyn Fn() -> Secrets + Send + Sync>,
}

/// Runs one request's queries.
#[async_trait]
pub trait Work: Send + Sync {
    fn runner(&self) -> &dyn Runner;

    async fn end(&self, _outcome: Result<Report>) {}
}
