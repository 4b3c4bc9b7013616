//! Runs a `BEGIN ... END` block: its control flow and variables here, and its other statements in the session.

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::common::ScalarValue;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use headrace_catalog::QueryRunner;
use headrace_functions::errors::OrError;
use headrace_plan::expr::Position;
use headrace_plan::job::Report;
use headrace_plan::statement::SessionStatement;
use headrace_plan::{DataType, Error, ErrorKind, Expr, Field, Relation, Result, Statement};
use headrace_resolver::{Constant, LocalScope, evaluate};
use headrace_sql::{Control, Fragment, Handler, parse_block, parse_in_block, parse_value};

use crate::session::{Change, Session};
use crate::{Job, Rows, Step, StepOutcome};

/// Of one query. They are held, since the query may turn out to be the block's last.
const MOST_ROWS: usize = 1_000_000;
/// The variable that holds the operand of a `CASE`. No query can name it.
const OPERAND: &str = "\0operand";

/// Whoever keeps the session that a block runs in.
#[async_trait]
pub trait BlockHost: Send {
    /// As the next statement should see it.
    async fn session(&mut self) -> Result<Session>;

    /// Runs a statement that is no query. `session` also has the block's variables.
    async fn run(&mut self, statement: Statement, session: Session) -> Result<()>;

    fn apply(&mut self, change: Change) -> Result<()>;
}

/// What follows a statement.
enum Next {
    Onward,
    Leave(String),
    Iterate(String),
}

type Held = (Vec<Field>, Vec<RecordBatch>);

struct Interpreter<'a> {
    job: Job<'a>,
    host: &'a mut dyn BlockHost,
    scopes: Vec<LocalScope>,
    result: Held,
    handler_has_failed: bool,
}

impl Job<'_> {
    /// Gives the rows of the last query that ran.
    pub async fn run_block(self, text: &str, start: Position, host: &mut dyn BlockHost) -> Result<Rows> {
        let script = parse_block(text, start)?;
        let mut interpreter =
            Interpreter { job: self, host, scopes: Vec::new(), result: Held::default(), handler_has_failed: false };
        interpreter.run(&script.root).await?;
        Ok(Rows::of_batches(interpreter.result.0, interpreter.result.1))
    }
}

impl Interpreter<'_> {
    fn run<'s>(&'s mut self, control: &'s Control<'s>) -> BoxFuture<'s, Result<Next>> {
        let run = async move {
            // A loop may never wait for anything else.
            tokio::task::yield_now().await;
            if self.job.cancel.is_cancelled() {
                return Err(Error::cancelled());
            }
            let outer = self.scopes.len();
            let next = match control {
                Control::Statement(text) => self.statement(*text).boxed().await.map(|()| Next::Onward),
                Control::Block { label, handlers, body } => self.block(label, handlers, body).await,
                Control::Choice { operand, branches, otherwise } => self.choose(*operand, branches, otherwise).await,
                Control::Loop { label, during, body, until } => self.repeat(label, *during, body, *until).await,
                Control::For { label, row, query, body } => self.for_each(label, row, *query, body).await,
                Control::Leave(label) => Ok(Next::Leave(label.clone())),
                Control::Iterate(label) => Ok(Next::Iterate(label.clone())),
            };
            self.scopes.truncate(outer);
            next
        };
        run.boxed()
    }

    async fn run_all(&mut self, body: &[Control<'_>]) -> Result<Next> {
        for control in body {
            match self.run(control).await? {
                Next::Onward => {}
                jump => return Ok(jump),
            }
        }
        Ok(Next::Onward)
    }

    async fn block(&mut self, label: &Option<String>, handlers: &[Handler<'_>], body: &[Control<'_>]) -> Result<Next> {
        self.scopes.push(LocalScope { label: label.clone(), ..LocalScope::default() });
        match self.run_all(body).await {
            Ok(Next::Leave(left)) if Some(&left) == label.as_ref() => Ok(Next::Onward),
            Err(error) => match handler_of(&error, handlers)? {
                // Spark runs this handler, but then may not leave its block.
                Some(_) if self.handler_has_failed => {
                    Err(Error::unsupported(format!("Headrace does not handle a handler's own error: {error}")))
                }
                Some(handler) => {
                    let next = self.run(&handler.action).await;
                    self.handler_has_failed = next.is_err();
                    next
                }
                None => Err(error),
            },
            next => next,
        }
    }

    async fn choose(
        &mut self,
        operand: Option<Fragment<'_>>,
        branches: &[(Fragment<'_>, Vec<Control<'_>>)],
        otherwise: &[Control<'_>],
    ) -> Result<Next> {
        if let Some(operand) = operand {
            let variables = [(OPERAND.to_owned(), self.value(operand, false).await?)].into();
            self.scopes.push(LocalScope { variables, ..LocalScope::default() });
        }
        for (condition, body) in branches {
            if self.holds(*condition, operand.is_some()).await? {
                return self.run_all(body).await;
            }
        }
        self.run_all(otherwise).await
    }

    async fn repeat(
        &mut self,
        label: &Option<String>,
        during: Option<Fragment<'_>>,
        body: &[Control<'_>],
        until: Option<Fragment<'_>>,
    ) -> Result<Next> {
        loop {
            if let Some(condition) = during
                && !self.holds(condition, false).await?
            {
                return Ok(Next::Onward);
            }
            if let Some(next) = after_loop(self.run_all(body).await?, label) {
                return Ok(next);
            }
            if let Some(condition) = until
                && self.holds(condition, false).await?
            {
                return Ok(Next::Onward);
            }
        }
    }

    async fn for_each(
        &mut self,
        label: &Option<String>,
        row: &Option<String>,
        query: Fragment<'_>,
        body: &[Control<'_>],
    ) -> Result<Next> {
        let session = self.session().await?;
        let Statement::Query(relation) = parse_in_block(query, session.scope.constants())? else {
            return Err(Error::analysis("PARSE_SYNTAX_ERROR", "FOR takes a query.").at(query.start));
        };
        let (fields, batches) = self.held(&relation, &session).boxed().await?;
        for batch in batches {
            for index in 0..batch.num_rows() {
                let mut scope = LocalScope { label: row.clone(), ..LocalScope::default() };
                for (field, column) in fields.iter().zip(batch.columns()) {
                    let value = ScalarValue::try_from_array(column, index).or_error()?;
                    scope.declare(&field.name, Constant { value, data_type: field.data_type.clone() }, None)?;
                }
                self.scopes.push(scope);
                if let Some(next) = after_loop(self.run_all(body).await?, label) {
                    return Ok(next);
                }
                self.scopes.pop();
            }
        }
        Ok(Next::Onward)
    }

    async fn session(&mut self) -> Result<Session> {
        let mut session = self.host.session().await?;
        session.scope.blocks.clone_from(&self.scopes);
        Ok(session)
    }

    /// With `meets_operand`, whether the value equals the operand of the innermost `CASE`.
    async fn value(&mut self, text: Fragment<'_>, meets_operand: bool) -> Result<Constant> {
        let session = self.session().await?;
        let value = parse_value(text, session.scope.constants())?;
        let value = if meets_operand { Expr::call("=", [Expr::column(OPERAND), value]) } else { value };
        let step = Step::new(self.job, &session)?;
        self.job.unless_cancelled(evaluate(&value, None, &step.context()).boxed()).await
    }

    async fn holds(&mut self, condition: Fragment<'_>, meets_operand: bool) -> Result<bool> {
        let Constant { value, data_type } = self.value(condition, meets_operand).await?;
        if data_type != DataType::Boolean {
            let message = format!("A condition must be a boolean, not {data_type}.");
            return Err(Error::analysis("INVALID_BOOLEAN_STATEMENT", message).at(condition.start));
        }
        Ok(value == ScalarValue::Boolean(Some(true)))
    }

    async fn held(&mut self, query: &Relation, session: &Session) -> Result<Held> {
        let step = Step::new(self.job, session)?;
        let read = async {
            let Rows { fields, mut batches } = step.query(query).await?;
            let (mut held, mut rows) = (Vec::new(), 0);
            while let Some(batch) = batches.try_next().await? {
                rows += batch.num_rows();
                if rows > MOST_ROWS {
                    let message = format!("A query in a block may give up to {MOST_ROWS} rows. Write it to a table.");
                    return Err(Error::unsupported(message));
                }
                held.push(batch);
            }
            Ok((fields, held))
        };
        self.job.unless_cancelled(read).await
    }

    async fn statement(&mut self, text: Fragment<'_>) -> Result<()> {
        let mut session = self.session().await?;
        session.scope.hides_blocks = text.is_execute_immediate();
        match parse_in_block(text, session.scope.constants())? {
            Statement::Query(query) => self.result = self.held(&query, &session).await?,
            Statement::Session(SessionStatement::DeclareVariable { names, data_type, default, replace: _ }) => {
                let step = Step::new(self.job, &session)?;
                let value = self.job.unless_cancelled(step.first_value(default.as_ref(), data_type.as_ref())).await?;
                if let Some(scope) = self.scopes.last_mut() {
                    names.iter().try_for_each(|name| scope.declare(name, value.clone(), default.clone()))?;
                }
            }
            Statement::Session(SessionStatement::SetVariables { names, values }) => {
                let step = Step::new(self.job, &session)?;
                let assigned = self.job.unless_cancelled(step.assigned(&names, values)).await?;
                for (block, name, value) in assigned {
                    match block {
                        Some(block) => drop(self.scopes[block].variables.insert(name, value)),
                        None => self.host.apply(Change::Variables(vec![(name, Some(value))], None))?,
                    }
                }
            }
            other => self.host.run(other, session).await?,
        }
        Ok(())
    }
}

/// What follows a loop, if this turn of its body ends it.
fn after_loop(next: Next, label: &Option<String>) -> Option<Next> {
    match next {
        Next::Onward => None,
        Next::Iterate(own) if Some(&own) == label.as_ref() => None,
        Next::Leave(own) if Some(&own) == label.as_ref() => Some(Next::Onward),
        outer => Some(outer),
    }
}

/// The most specific one. Spark would not have met a refusal or a lost store, so no handler hides those.
fn handler_of<'h, 't>(error: &Error, handlers: &'h [Handler<'t>]) -> Result<Option<&'h Handler<'t>>> {
    let (Some(class), ErrorKind::Invalid | ErrorKind::Failed) = (error.class.as_deref(), error.kind) else {
        return Ok(None);
    };
    // These are Headrace's own limits.
    if matches!(class, "INSUFFICIENT_PERMISSIONS" | "QUERY_TOO_COMPLEX") {
        return Ok(None);
    }
    let subclass_prefix = format!("{class}.");
    let mut conditions = handlers.iter().flat_map(|handler| &handler.conditions);
    if let Some(subclass) = conditions.find(|own| own.starts_with(&subclass_prefix)) {
        let message =
            format!("Headrace cannot tell whether this is {subclass}. Handle all of {class} instead: {error}");
        return Err(Error::unsupported(message));
    }
    let main_class = class.split_once('.').map_or(class, |(main, _)| main);
    let find = |wanted: &str| handlers.iter().find(|handler| handler.conditions.iter().any(|own| own == wanted));
    Ok([class, main_class, Handler::ANY].into_iter().find_map(find))
}

/// Hosts a block for a job that has its session to itself.
pub(crate) struct OwnSession<'a> {
    pub job: Job<'a>,
    pub session: &'a mut Session,
    pub report: &'a mut Report,
}

#[async_trait]
impl BlockHost for OwnSession<'_> {
    /// Without the journal, each statement has a clock and seeds of its own.
    async fn session(&mut self) -> Result<Session> {
        let mut session = self.session.clone();
        session.journal = None;
        Ok(session)
    }

    async fn run(&mut self, statement: Statement, mut session: Session) -> Result<()> {
        let journal = self.session.journal.clone().filter(|_| matches!(statement, Statement::Command(_)));
        if let Some(journal) = &journal {
            journal.turn_in_block().await?;
        }
        session.journal.clone_from(&journal);
        let outcome = Step::new(self.job, &session)?.run(statement).await;
        if let Some(journal) = &journal {
            journal.turn_in_block().await?;
        }
        match outcome? {
            StepOutcome::Rows(_) => {}
            StepOutcome::Wrote(written) => self.report.writes.push(written),
            StepOutcome::Changed(change) => self.apply(change)?,
        }
        Ok(())
    }

    fn apply(&mut self, change: Change) -> Result<()> {
        self.session.journal.iter().for_each(|journal| journal.note_change_in_block());
        self.session.apply(change)
    }
}

/// Whether a block leaves something in its session, and can run again without harm.
pub(crate) fn only_changes_session(text: &str, start: Position) -> bool {
    parse_block(text, start).is_ok_and(|script| changes_session(&script.root, &mut Vec::new()) == Some(true))
}

/// `None` if it may run a command. `locals` are the variables in scope.
fn changes_session(control: &Control<'_>, locals: &mut Vec<String>) -> Option<bool> {
    let inner: Vec<&Control<'_>> = match control {
        Control::Statement(text) => {
            return match parse_in_block(*text, Default::default()).ok()? {
                Statement::Session(SessionStatement::DeclareVariable { names, .. }) => {
                    locals.extend(names);
                    Some(false)
                }
                Statement::Session(SessionStatement::SetVariables { names, .. }) if !text.is_execute_immediate() => {
                    let is_local = |parts: &Vec<String>| locals.iter().any(|name| name.eq_ignore_ascii_case(&parts[0]));
                    Some(!names.iter().all(is_local))
                }
                Statement::Session(_) => Some(true),
                Statement::Query(_) => Some(false),
                _ => None,
            };
        }
        Control::Block { handlers, body, .. } => {
            body.iter().chain(handlers.iter().map(|handler| &handler.action)).collect()
        }
        Control::Choice { branches, otherwise, .. } => {
            branches.iter().flat_map(|(_, body)| body).chain(otherwise).collect()
        }
        Control::Loop { body, .. } | Control::For { body, .. } => body.iter().collect(),
        Control::Leave(_) | Control::Iterate(_) => Vec::new(),
    };
    let (outer, mut changes) = (locals.len(), false);
    for control in inner {
        changes |= changes_session(control, locals)?;
    }
    locals.truncate(outer);
    Some(changes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_handler_hides_a_limit_that_spark_lacks() {
        let handlers = [Handler { conditions: vec![Handler::ANY.to_owned()], action: Control::Leave(String::new()) }];
        let is_handled = |class: &str| matches!(handler_of(&Error::analysis(class, ""), &handlers), Ok(Some(_)));
        assert!(is_handled("DELTA_VERSION_NOT_FOUND"));
        assert!(!is_handled("INSUFFICIENT_PERMISSIONS") && !is_handled("QUERY_TOO_COMPLEX"));
    }

    #[test]
    fn a_local_hides_a_session_variable_only_in_its_block() {
        let changes = |text: &str| only_changes_session(text, Position { line: 1, column: 1 });
        assert!(changes("BEGIN BEGIN DECLARE x = 1; END; SET x = 2; END"));
        assert!(!changes("BEGIN DECLARE x = 1; BEGIN SET x = 2; END; END"));
        assert!(!changes("BEGIN SET x = 2; IF true THEN DROP TABLE t; END IF; END"));
    }
}
