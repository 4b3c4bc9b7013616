//! One request's way to the engine. On a cluster, a request that runs a query is a job.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{FutureExt, TryStreamExt};
use headrace_catalog::QueryRunner;
use headrace_engine::{Events, Job, Rows, Session, Step, StepOutcome};
use headrace_plan::job::Report;
use headrace_plan::{Error, Field, JobSpec, Relation, Result, Statement};
use headrace_resolver::{Context, Resolved, resolve};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::cache::Stored;
use crate::order::{gathered, with_ordered_limit};
use crate::places::{Place, Watched};
use crate::session::ClientSession;
use crate::translate::Translator;
use crate::uses::{Query, Uses};
use crate::{Host, Request, Work, wire};

pub struct Run {
    pub session: Arc<ClientSession>,
    pub host: Arc<dyn Host>,
    pub spec: JobSpec,
    pub report: Mutex<Report>,
    /// The caches that it reads, which `unpersist` must not delete meanwhile.
    pub held: Mutex<Vec<Arc<Stored>>>,
    work: Box<dyn Work>,
    events: Events,
    cancel: CancellationToken,
}

/// The protocol has no place for notes.
pub fn unheard_events() -> Events {
    let (events, mut heard) = Events::channel();
    tokio::spawn(async move { while heard.recv().await.is_some() {} });
    events
}

impl Run {
    /// Starts `work` on the host's planners. It runs to its end, and so clears up, even if nobody waits.
    pub fn spawn<T, F, W>(
        session: &Arc<ClientSession>,
        cancel: CancellationToken,
        is_question: bool,
        work: W,
    ) -> impl Future<Output = Result<T, Status>> + use<T, F, W>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
        W: FnOnce(Arc<Self>) -> F + Send + 'static,
    {
        let run = Arc::new(Self::new(Arc::clone(session), cancel, is_question));
        let planners = run.host.planners().clone();
        let whole = async move {
            let outcome = AssertUnwindSafe(work(Arc::clone(&run))).catch_unwind().await;
            let outcome = outcome.unwrap_or_else(|_| Err(Error::internal("a panic")));
            let report = std::mem::take(&mut *run.report.lock());
            run.work.end(outcome.as_ref().map(|_| report).map_err(|error| run.session.redacted(error.clone()))).await;
            outcome.map_err(|error| run.session.failure(error))
        };
        let task = session.tasks.spawn_on(whole, &planners);
        task.map(|joined| joined.unwrap_or_else(|_| Err(Status::unavailable("The server is stopping."))))
    }

    fn new(session: Arc<ClientSession>, cancel: CancellationToken, is_question: bool) -> Self {
        let state = session.state.lock();
        let name = state.secrets.redact(state.setting("spark.app.name").unwrap_or_default());
        let (host, spec) = (Arc::clone(&state.host), JobSpec::of_statements(&name, "", state.working_dir.clone()));
        drop(state);
        let owner = Arc::clone(&session);
        let secrets = Box::new(move || owner.state.lock().secrets.clone());
        let (work, events) =
            (host.work(Request { name, cancel: cancel.clone(), is_question, secrets }), unheard_events());
        Self { session, host, spec, report: Mutex::default(), held: Mutex::default(), work, events, cancel }
    }

    pub fn job(&self) -> Job<'_> {
        let (engine, runner) = (self.host.engine(), self.work.runner());
        Job { spec: &self.spec, engine, runner, events: &self.events, cancel: &self.cancel }
    }

    pub fn snapshot(&self) -> Arc<Session> {
        Arc::clone(&self.session.state.lock().engine)
    }

    /// What `translate` makes, and what that uses.
    pub fn translate<T>(&self, translate: impl FnOnce(&mut Translator) -> Result<T>) -> Result<(T, Uses)> {
        let mut state = self.session.state.lock();
        Translator::new(&self.session.id, &mut state).apart(translate)
    }

    pub fn query(&self, relation: &wire::Relation) -> Result<Query> {
        self.translate(|translator| translator.relation(relation)).map(|(relation, uses)| Query { relation, uses })
    }

    /// Checks the query, and runs nothing that its columns do not depend on.
    pub async fn columns(&self, query: &Query) -> Result<Vec<Field>> {
        self.list_files(&query.uses).await?;
        self.job().unless_cancelled(Step::new(self.job(), &self.snapshot())?.columns(&query.relation)).await
    }

    pub async fn rows(&self, relation: Relation) -> Result<Rows> {
        self.rows_and_places(relation).await.map(|(rows, _)| rows)
    }

    /// With the places that the query opens.
    pub async fn rows_and_places(&self, relation: Relation) -> Result<(Rows, Vec<Place>)> {
        let snapshot = self.snapshot();
        let step = Step::new(self.job(), &snapshot)?;
        let start = async {
            let watched =
                Watched { catalog: &step.catalog, current_database: &snapshot.database, places: Mutex::default() };
            let Resolved { plan, fields } =
                resolve(&relation, &Context { catalog: &watched, ..step.context() }).await?;
            let plan = with_ordered_limit(step.physical_plan(plan).await?)?;
            // A cluster's result is fetched in the order of its partitions.
            let plan = if self.host.is_private() { gathered(plan) } else { plan };
            let batches = self.work.runner().execute(plan, &snapshot.settings).await?;
            Ok((Rows { fields, batches }, watched.places.into_inner()))
        };
        self.job().unless_cancelled(start).await
    }

    pub async fn collect(&self, rows: Rows) -> Result<Vec<RecordBatch>> {
        self.job().unless_cancelled(rows.batches.try_collect()).await
    }

    pub async fn statement(&self, statement: Statement) -> Result<Rows> {
        self.statement_in(&self.snapshot(), statement).await
    }

    pub async fn statement_in(&self, snapshot: &Session, statement: Statement) -> Result<Rows> {
        if self.cancel.is_cancelled() {
            return Err(Error::cancelled());
        }
        match Step::new(self.job(), snapshot)?.run(statement).boxed().await? {
            StepOutcome::Rows(rows) => return Ok(rows),
            StepOutcome::Wrote(written) => self.report.lock().writes.push(written),
            StepOutcome::Changed(change) => self.apply(change)?,
        }
        Ok(Rows::none())
    }

    pub fn apply(&self, change: headrace_engine::Change) -> Result<()> {
        let state = &mut *self.session.state.lock();
        let mut engine = (*state.engine).clone();
        engine.apply(change)?;
        state.views.retain(|name, _| engine.scope.temp_views.contains_key(name));
        state.engine = Arc::new(engine);
        Ok(())
    }
}
