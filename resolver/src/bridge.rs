//! Runs an analysis on its own thread, and serves its requests from the calling task.
//!
//! Dropping the caller's future ends the analysis at its next request, relation or call.

use arrow::array::RecordBatch;
use datafusion::logical_expr::LogicalPlan;
use futures::StreamExt;
use futures::channel::{mpsc, oneshot};
use headrace_plan::relation::Source;
use headrace_plan::{Error, Result};

use crate::context::{Context, Table};
use crate::resolver::{Resolver, Shared};

/// Address space only: pages are touched as deep as the plan nests.
const STACK_BYTES: usize = 512 << 20;

type Reply<T> = std::sync::mpsc::Sender<Result<T>>;

enum Request {
    Open(Source, Reply<Table>),
    Collect(Box<LogicalPlan>, Reply<Vec<RecordBatch>>),
}

/// The analysis's end of the bridge.
pub struct Host(mpsc::UnboundedSender<Request>);

impl Host {
    pub fn open(&self, source: &Source) -> Result<Table> {
        self.ask(|reply| Request::Open(source.clone(), reply))
    }

    pub fn collect(&self, plan: &LogicalPlan) -> Result<Vec<RecordBatch>> {
        self.ask(|reply| Request::Collect(Box::new(plan.clone()), reply))
    }

    /// Fails once the caller has gone.
    pub fn check_wanted(&self) -> Result<()> {
        if self.0.is_closed() { Err(Error::cancelled()) } else { Ok(()) }
    }

    fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T> {
        let (reply, answer) = std::sync::mpsc::channel();
        self.0.unbounded_send(request(reply)).map_err(|_| Error::cancelled())?;
        answer.recv().map_err(|_| Error::cancelled())?
    }
}

pub async fn analyse<T: Send + 'static>(
    context: &Context<'_>,
    work: impl FnOnce(Resolver) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (host, mut requests) = mpsc::unbounded();
    let (finish, outcome) = oneshot::channel();
    let (session, semantics) = (context.scope.clone(), context.semantics.clone());
    let run = move || {
        let shared = Shared::new(Host(host), session);
        // Nobody listens if the caller has gone.
        let _ = finish.send(work(Resolver::new(&shared, &semantics)));
    };
    let thread = std::thread::Builder::new().name("resolver".to_owned()).stack_size(STACK_BYTES);
    thread.spawn(run).map_err(|error| Error::failed(format!("Cannot start a thread to plan the query: {error}.")))?;
    while let Some(request) = requests.next().await {
        // The analysis waits for each reply, so these sends succeed.
        match request {
            Request::Open(source, reply) => drop(reply.send(context.catalog.open(&source).await)),
            Request::Collect(plan, reply) => drop(reply.send(context.evaluator.collect(*plan).await)),
        }
    }
    outcome.await.map_err(|_| Error::internal("Planning the query stopped without a result."))?
}
