//! A job: its program's statements, one after another.

use std::sync::Arc;

use headrace_catalog::Outcome;
use headrace_plan::command::{SaveMode, Write, WriteTarget};
use headrace_plan::job::{Event, Program, Progress, Report, ResultFormat};
use headrace_plan::relation::Options;
use headrace_plan::secrets::Secrets;
use headrace_plan::statement::SessionStatement;
use headrace_plan::{Command, Dialect, Error, Expr, JobSpec, Relation, Result, Settings, Statement};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::block::OwnSession;
use crate::render::{Rows, render, render_plan};
use crate::session::{Session, dropped_view};
use crate::step::{Step, StepOutcome};
use crate::substitute::substitute;
use crate::{Engine, Journal, Runner};

/// What a Flow without an output shows, as Spark's `show` does.
const FLOW_ROWS: usize = 20;

/// Where a job's events go. A listener that is slow holds the job back; one that is gone cancels it.
#[derive(Clone)]
pub struct Events(mpsc::Sender<Event>);

impl Events {
    pub fn channel() -> (Self, mpsc::Receiver<Event>) {
        let (sender, receiver) = mpsc::channel(8);
        (Self(sender), receiver)
    }

    pub async fn note(&self, text: impl Into<String>) -> Result<()> {
        self.send(Event::Note(text.into())).await
    }

    /// Skipped if the listener is behind, since the next one replaces it.
    pub fn progress(&self, progress: Progress) {
        let _ = self.0.try_send(Event::Progress(progress));
    }

    pub(crate) async fn send(&self, event: Event) -> Result<()> {
        self.0.send(event).await.map_err(|_| Error::cancelled())
    }
}

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub spec: &'a JobSpec,
    pub engine: &'a Engine,
    pub runner: &'a dyn Runner,
    pub events: &'a Events,
    /// Stops the job at once, unless it is committing. Await [`Job::run`] even so: it clears what it staged.
    pub cancel: &'a CancellationToken,
}

/// What becomes of a statement's rows.
#[derive(Clone, Copy)]
enum Audience {
    Nobody,
    Client { row_limit: Option<usize> },
}

impl Job<'_> {
    pub async fn run(self) -> Result<Report> {
        self.run_with(None).await
    }

    /// As [`Job::run`], but goes on from where `journal` says, and keeps it up.
    pub async fn run_with(self, journal: Option<Arc<Journal>>) -> Result<Report> {
        let mut settings = Settings::from_pairs(&self.spec.settings)?;
        let outcome = match &self.spec.program {
            Program::Sql { text, dialect, earlier } => {
                self.run_script(text, *dialect, earlier, settings, journal).await
            }
            Program::Flow { text } => {
                settings.default_for_flows();
                self.run_flow(text, settings, journal).await
            }
        };
        let outcome = outcome.map_err(|error| Secrets::of(self.spec).redact_error(error));
        outcome.map_err(|error| match &self.spec.file {
            Some(file) if error != Error::cancelled() => error.at(file),
            _ => error,
        })
    }

    /// Runs one statement in `session`, and adds what it writes to `report`. Of the spec, only the working folder
    /// counts. Read the rows under [`Job::unless_cancelled`].
    pub async fn execute(self, statement: Statement, session: &mut Session, report: &mut Report) -> Result<Rows> {
        if self.cancel.is_cancelled() {
            return Err(Error::cancelled());
        }
        if let Statement::Block { text, start } = &statement {
            return self.run_block(text, *start, &mut OwnSession { job: self, session, report }).await;
        }
        match Step::new(self, session)?.run(statement).await? {
            StepOutcome::Rows(rows) => return Ok(rows),
            StepOutcome::Changed(change) => {
                session.journal.iter().try_for_each(|journal| journal.remember(&change))?;
                session.apply(change)?;
            }
            StepOutcome::Wrote(written) => report.writes.push(written),
        }
        Ok(Rows::none())
    }

    /// A plan's text without the secrets of the job and its session.
    pub(crate) fn redact(&self, plan: &str, session: &Session) -> String {
        let mut secrets = Secrets::of(self.spec);
        secrets.add_pairs(session.settings.iter());
        secrets.redact(plan)
    }

    /// Gives up on `work` if the job is cancelled, so `work` must leave nothing half done.
    pub async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.cancel.run_until_cancelled(work).await.unwrap_or_else(|| Err(Error::cancelled()))
    }

    async fn run_flow(self, text: &str, settings: Settings, journal: Option<Arc<Journal>>) -> Result<Report> {
        // A Flow that has replaced its own input may no longer translate.
        if let Some(journal) = &journal {
            if journal.done() > 0 {
                return Ok(journal.report());
            }
            if let Some(Outcome::Written(summary)) = journal.take_settled() {
                return Ok(Report { writes: vec![summary], rows_returned: 0 });
            }
        }
        let mut session = Session::new(settings, Dialect::Spark);
        session.journal = journal;
        let JobSpec { arguments, output, .. } = self.spec;
        let step = Step::new(self, &session)?;
        let translation = headrace_flow::translate(text, arguments, output.as_deref(), &session.settings, &step);
        let flow = self.unless_cancelled(translation).await?;
        let mut report = Report::default();
        let audience = Audience::Client { row_limit: Some(FLOW_ROWS) };
        self.take_turn((0, flow.statement), &mut session, audience, &mut report).await?;
        Ok(report)
    }

    async fn run_script(
        self,
        text: &str,
        dialect: Dialect,
        earlier: &[String],
        settings: Settings,
        journal: Option<Arc<Journal>>,
    ) -> Result<Report> {
        let mut session = Session::new(settings, dialect);
        session.define_parameters(&self.spec.arguments.params);
        let mut statements = Vec::new();
        for script in earlier.iter().map(String::as_str).chain([text]) {
            statements.push(headrace_sql::split_statements(script, dialect)?);
        }
        let own = statements.pop().unwrap_or_default();
        if own.is_empty() {
            return Err(Error::invalid("There is no statement to run."));
        }
        let replayed = statements.into_iter().flatten().map(|statement| (statement, None));
        let numbered = own.iter().enumerate().map(|(index, statement)| (*statement, Some(index + 1)));

        let mut report = journal.as_ref().map(|journal| journal.report()).unwrap_or_default();
        session.journal = journal;
        for (index, (source, number)) in replayed.chain(numbered).enumerate() {
            let is_last = number == Some(own.len());
            let is_shown = number.is_some() && (is_last || self.spec.result_format != ResultFormat::Arrow);
            let audience =
                if is_shown { Audience::Client { row_limit: self.spec.row_limit } } else { Audience::Nobody };
            let run = async {
                let text = substitute(source.text, &session.settings, &self.spec.arguments.params, dialect)?;
                let parsed = headrace_sql::parse_in_session(&text, source.start, dialect, session.scope.constants())?;
                let statement = match (parsed, &self.spec.output) {
                    (statement, Some(folder)) if is_last => write_to(statement, folder)?,
                    (statement, _) => statement,
                };
                self.take_turn((index, statement), &mut session, audience, &mut report).await
            };
            run.await.map_err(|error| match number {
                Some(number) if own.len() > 1 && error != Error::cancelled() => error.at(format!("statement {number}")),
                _ => error,
            })?;
        }
        Ok(report)
    }

    /// Runs the statement at `index`. If an earlier scheduler has, it only repeats its change to the session.
    async fn take_turn(
        self,
        (index, statement): (usize, Statement),
        session: &mut Session,
        audience: Audience,
        report: &mut Report,
    ) -> Result<()> {
        let Some(journal) = session.journal.clone() else {
            return self.run_statement(statement, session, audience, report).await;
        };
        if index >= journal.done() {
            journal.check_resumable()?;
            self.run_statement(statement, session, audience, report).await?;
            return journal.advance(report).await;
        }
        let step = Step::new(self, session)?;
        let drops_view = dropped_view(&statement)
            .is_some_and(|name| !self.spec.explain && session.scope.temp_views.contains_key(&name.to_lowercase()));
        // What a check looked at may be gone by now.
        let is_change = matches!(&statement, Statement::Session(own) if !matches!(own, SessionStatement::Check(_)));
        if let Some(change) = journal.recall(index, &statement, &step.semantics)? {
            session.apply(change)?;
        } else if (drops_view || is_change)
            && let StepOutcome::Changed(change) = step.run(statement).await?
        {
            session.apply(change)?;
        }
        Ok(())
    }

    async fn run_statement(
        self,
        statement: Statement,
        session: &mut Session,
        audience: Audience,
        report: &mut Report,
    ) -> Result<()> {
        if self.cancel.is_cancelled() {
            return Err(Error::cancelled());
        }
        let statement = match (statement, audience) {
            (
                statement @ (Statement::Query(_)
                | Statement::ExplainAnalyze(_)
                | Statement::Command(_)
                | Statement::Block { .. }),
                _,
            ) if self.spec.explain => {
                let stages = self.unless_cancelled(Step::new(self, session)?.explain(statement)).await?;
                return self.events.send(Event::Output(stages.into_bytes())).await;
            }
            // One more row tells whether any were left out.
            (Statement::Query(query), Audience::Client { row_limit: Some(rows) }) => {
                let limit = Some(Expr::int(i32::try_from(rows + 1).unwrap_or(i32::MAX)));
                Statement::Query(Relation::Limit { input: Box::new(query), limit, offset: None })
            }
            (statement, _) => statement,
        };
        let is_plan = matches!(statement, Statement::Explain(_) | Statement::ExplainAnalyze(_));
        let semantics = Step::new(self, session)?.semantics;
        let rows = self.execute(statement, session, report).await?;
        let rows_are_absent = rows.fields.is_empty();
        let show = async {
            match audience {
                Audience::Nobody => rows.discard().await,
                Audience::Client { .. } if is_plan && self.spec.result_format == ResultFormat::Table => {
                    report.rows_returned += 1;
                    render_plan(rows, self.events).await
                }
                Audience::Client { row_limit } => {
                    report.rows_returned +=
                        render(rows, self.spec.result_format, row_limit, &semantics, self.events).await?;
                    Ok(())
                }
            }
        };
        // A write that has committed stays a success.
        if rows_are_absent { show.await } else { self.unless_cancelled(show).await }
    }
}

fn write_to(statement: Statement, folder: &str) -> Result<Statement> {
    let Statement::Query(query) = statement else {
        return Err(Error::invalid("--output needs the script's last statement to be a query."));
    };
    Ok(Statement::Command(Box::new(Command::Write(Write {
        query,
        target: WriteTarget::Path(folder.to_owned()),
        format: Some("parquet".to_owned()),
        mode: SaveMode::Error,
        partition_by: Vec::new(),
        options: Options::default(),
    }))))
}
