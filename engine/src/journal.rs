//! How far a job has come, so that another scheduler can go on from there.
//!
//! A job that resumes passes over the statements that are done, and rebuilds their session from what they
//! found. The statement that was interrupted keeps its clock and its Delta versions. If it had reached its
//! commit it is finished, and otherwise it runs again.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::ScalarValue;
use datafusion_proto::protobuf;
use headrace_catalog::{Intent, Outcome, Pins};
use headrace_functions::Semantics;
use headrace_plan::job::Report;
use headrace_plan::statement::SessionStatement;
use headrace_plan::{DataType, Error, Expr, Literal, Result, Settings, Statement};
use headrace_resolver::{Constant, TempView, View};
use headrace_storage::Location;
use parking_lot::Mutex;
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::Engine;
use crate::session::Change;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    /// How many statements are done, a shell's earlier ones included.
    pub done: usize,
    report: Report,
    /// By statement.
    findings: BTreeMap<usize, Finding>,
    /// This and the rest belong to the statement that is running. In microseconds since 1970.
    clock: i64,
    pins: Pins,
    intent: Option<Intent>,
    /// The running statement is a block that has begun a command, so it can be neither repeated nor passed over.
    #[serde(default)]
    block_has_written: bool,
    /// A block has changed the session, which therefore cannot be rebuilt.
    #[serde(default)]
    block_changed_session: bool,
}

/// What a statement of the session learnt from tables, which may have changed since.
#[derive(Debug, Clone, Serialize, Deserialize)]
enum Finding {
    Database(String),
    ViewColumns(Vec<String>),
    /// Each value is in DataFusion's protobuf form.
    Variables(Vec<(String, Vec<u8>, DataType)>),
}

/// Stores a job's checkpoints.
#[async_trait]
pub trait Keeper: Send + Sync {
    fn is_durable(&self) -> bool;

    /// Returns once the checkpoint, and the events that came before it, are safe.
    async fn keep(&self, checkpoint: Checkpoint) -> Result<()>;

    /// Fails if another scheduler may have the job by now.
    fn check(&self) -> Result<()>;
}

pub struct Journal {
    keeper: Box<dyn Keeper>,
    checkpoint: Mutex<Checkpoint>,
    /// Makes checkpoints reach the keeper in order.
    turn: tokio::sync::Mutex<()>,
    /// Those of the interrupted statement, until it is done.
    inherited_pins: Mutex<Pins>,
    inherited_intent: Mutex<Option<Intent>>,
    settled: Mutex<Option<Outcome>>,
    /// Whether a block keeps the job from being resumed.
    is_stranded: bool,
}

impl Checkpoint {
    pub fn start() -> Self {
        Self {
            done: 0,
            report: Report::default(),
            findings: BTreeMap::new(),
            clock: chrono::Utc::now().timestamp_micros(),
            pins: Pins::new(),
            intent: None,
            block_has_written: false,
            block_changed_session: false,
        }
    }

    /// Whether it is too late to stop the running statement.
    pub fn is_committing(&self) -> bool {
        self.intent.as_ref().is_some_and(Intent::is_final)
    }
}

impl Journal {
    pub fn new(checkpoint: Checkpoint, keeper: impl Keeper + 'static) -> Arc<Self> {
        Arc::new(Self {
            keeper: Box::new(keeper),
            is_stranded: checkpoint.block_has_written || checkpoint.block_changed_session,
            inherited_pins: Mutex::new(checkpoint.pins.clone()),
            inherited_intent: Mutex::new(checkpoint.intent.clone()),
            checkpoint: Mutex::new(checkpoint),
            turn: tokio::sync::Mutex::default(),
            settled: Mutex::default(),
        })
    }

    /// Finishes or revokes the write that was interrupted. It must come before the job runs.
    pub async fn settle(&self, engine: &Engine, settings: &Settings) -> Result<()> {
        let intent = self.checkpoint.lock().intent.clone();
        if let Some(intent) = intent {
            let outcome = intent.settle(&engine.stores, &Arc::new(settings.clone()), self).await?;
            *self.settled.lock() = outcome;
        }
        Ok(())
    }

    /// The outcome of the interrupted command, if it need not run again.
    pub(crate) fn take_settled(&self) -> Option<Outcome> {
        self.settled.lock().take()
    }

    pub(crate) fn done(&self) -> usize {
        self.checkpoint.lock().done
    }

    pub(crate) fn clock(&self) -> i64 {
        self.checkpoint.lock().clock
    }

    /// That of the statements that are done.
    pub(crate) fn report(&self) -> Report {
        self.checkpoint.lock().report.clone()
    }

    /// Hears of the change that the running statement makes.
    pub(crate) fn remember(&self, change: &Change) -> Result<()> {
        let finding = match change {
            Change::Database(name) => Finding::Database(name.clone()),
            Change::TempView(_, Some(view)) => Finding::ViewColumns(view.columns.clone()),
            Change::Variables(values, _)
                if self.keeper.is_durable() && values.iter().all(|(_, value)| value.is_some()) =>
            {
                let set = values.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
                let encode = |(name, Constant { value, data_type }): (&String, &Constant)| {
                    let value = protobuf::ScalarValue::try_from(value).map_err(Error::internal)?;
                    Ok((name.clone(), value.encode_to_vec(), data_type.clone()))
                };
                Finding::Variables(set.map(encode).collect::<Result<_>>()?)
            }
            _ => return Ok(()),
        };
        let mut checkpoint = self.checkpoint.lock();
        let running = checkpoint.done;
        checkpoint.findings.insert(running, finding);
        Ok(())
    }

    /// The change that the statement at `index` made, if that depended on more than the session.
    pub(crate) fn recall(&self, index: usize, statement: &Statement, semantics: &Semantics) -> Result<Option<Change>> {
        let Some(finding) = self.checkpoint.lock().findings.get(&index).cloned() else { return Ok(None) };
        Ok(match (finding, statement) {
            (Finding::Database(name), _) => Some(Change::Database(name)),
            (
                Finding::ViewColumns(found),
                Statement::Session(SessionStatement::CreateTempView { name, columns, query, .. }),
            ) => {
                let view =
                    View { query: Arc::new(query.clone()), columns: columns.clone(), dialect: semantics.dialect };
                let view = TempView { view, semantics: semantics.clone(), columns: found };
                Some(Change::TempView(name.to_lowercase(), Some(view)))
            }
            (Finding::ViewColumns(_), _) => None,
            (Finding::Variables(values), _) => {
                let decode = |(name, bytes, data_type): (String, Vec<u8>, DataType)| {
                    let value = protobuf::ScalarValue::decode(bytes.as_slice()).map_err(Error::internal)?;
                    let value = ScalarValue::try_from(&value).map_err(Error::internal)?;
                    Ok((name, Some(Constant { value, data_type })))
                };
                let default = match statement {
                    Statement::Session(SessionStatement::DeclareVariable { default, .. }) => {
                        Some(default.clone().unwrap_or(Expr::Literal(Literal::Null)))
                    }
                    _ => None,
                };
                Some(Change::Variables(values.into_iter().map(decode).collect::<Result<_>>()?, default))
            }
        })
    }

    /// Moves on to the next statement.
    pub(crate) async fn advance(&self, report: &Report) -> Result<()> {
        self.inherited_pins.lock().clear();
        self.inherited_intent.lock().take();
        self.amend(|checkpoint| {
            let (done, findings) = (checkpoint.done + 1, std::mem::take(&mut checkpoint.findings));
            let (report, block_changed_session) = (report.clone(), checkpoint.block_changed_session);
            *checkpoint = Checkpoint { done, report, findings, block_changed_session, ..Checkpoint::start() };
        })
        .await
    }

    /// Comes before and after each command in a block.
    pub(crate) async fn turn_in_block(&self) -> Result<()> {
        self.inherited_pins.lock().clear();
        self.amend(|checkpoint| {
            let Checkpoint { clock, pins, intent, .. } = Checkpoint::start();
            (checkpoint.clock, checkpoint.pins, checkpoint.intent) = (clock, pins, intent);
            checkpoint.block_has_written = true;
        })
        .await
    }

    pub(crate) fn note_change_in_block(&self) {
        self.checkpoint.lock().block_changed_session = true;
    }

    pub(crate) fn check_resumable(&self) -> Result<()> {
        if !self.is_stranded {
            return Ok(());
        }
        Err(Error::failed(
            "The scheduler went away after a BEGIN block had run a command or changed the session, so the job cannot \
             be resumed. What it has committed stays. Check that before you run it again.",
        ))
    }

    async fn amend(&self, change: impl FnOnce(&mut Checkpoint)) -> Result<()> {
        let _turn = self.turn.lock().await;
        change(&mut self.checkpoint.lock());
        let checkpoint = self.checkpoint.lock().clone();
        self.keeper.keep(checkpoint).await?;
        // This process may have been frozen while it waited.
        self.keeper.check()
    }
}

#[async_trait]
impl headrace_catalog::Journal for Journal {
    fn is_durable(&self) -> bool {
        self.keeper.is_durable()
    }

    fn pinned(&self, table: &Location) -> Option<u64> {
        self.inherited_pins.lock().get(table).copied()
    }

    async fn pin(&self, table: &Location, version: u64) -> Result<()> {
        if self.checkpoint.lock().pins.contains_key(table) {
            return Ok(());
        }
        self.amend(|checkpoint| checkpoint.pins.extend([(table.clone(), version)])).await
    }

    fn interrupted(&self) -> Option<Intent> {
        self.inherited_intent.lock().clone()
    }

    async fn note(&self, intent: Intent) -> Result<()> {
        self.amend(|checkpoint| checkpoint.intent = Some(intent)).await
    }

    fn check(&self) -> Result<()> {
        self.keeper.check()
    }
}
