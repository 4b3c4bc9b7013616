//! Runs a job, from its text to its committed output.
//!
//! [`Job::run`] takes each statement through the same steps wherever it is called: parse or translate,
//! resolve, optimise, execute, and then show the rows or commit the files. Only planning's last step and
//! execution differ, behind [`Runner`]: [`Embedded`] runs all of a plan's operators at once in this
//! process, and the scheduler's runner cuts the plan into stages for executors.
//!
//! A caller that has statements of its own keeps a [`Session`], and gives each to [`Job::execute`]. A [`Step`]
//! also tells a query's columns or stages without running it.
//!
//! An [`Engine`] holds what a process shares between jobs: its memory pool, its scratch folder and its
//! object stores. Every role builds its DataFusion state from one, and sends plans with [`PlanCodec`].

mod block;
mod codec;
mod embedded;
mod interruption;
mod job;
mod journal;
mod profile;
mod progress;
mod render;
mod resources;
mod runner;
mod scratch;
mod seeded;
mod session;
mod step;
mod substitute;
mod threads;

pub use profile::{Profiled, describe_operators, outline};

pub use block::BlockHost;
pub use codec::{FunctionCodec, PlanCodec};
pub use embedded::Embedded;
pub use headrace_catalog::RESULT_LOST;
pub use headrace_operators::{Mode, SharedExec, set_memory_tight};
pub use job::{Events, Job};
pub use journal::{Checkpoint, Journal, Keeper};
pub use progress::{PROGRESS_INTERVAL, reading};
pub use render::{Grid, Rows};
pub use resources::{Engine, Resources};
pub use runner::{Batches, Runner};
pub use seeded::is_seeded;
pub use session::{Change, Session, changes_session, dropped_view};
pub use step::{Step, StepOutcome};
pub use substitute::substitute;
pub use threads::{STACK_BYTES, Threads};
