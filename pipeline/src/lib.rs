//! Graphs of tables: Seeknal projects, medallion pipelines and yetl's table lists.
//!
//! The work has two sides.
//!
//! - In the user's process, a front end ([`project`], [`medallion`] or [`slices`]) reads its files into a `graph`,
//!   and `runner` takes the nodes in order, in parallel, with retries, and reports on each. Python nodes run here.
//! - Whatever touches data is a [`Task`]. A [`Backend`] sends it, as the statement `CALL headrace.pipeline(json)`,
//!   to wherever jobs are planned: this process or a scheduler. There [`perform`] runs it with a `Driver`.
//!
//! Python's `PipelineBuilder` sends the same statements over Spark Connect, so rules and watermarks exist once.
//!
//! A task may be run again at any point, by a retry, a resumed run or another scheduler. Each is therefore
//! idempotent, or keeps a journal (`once`).

mod document;
mod driver;
mod graph;
pub mod medallion;
mod once;
pub mod project;
mod runner;
mod screen;
pub mod slices;
mod sniff;
mod task;

pub use document::Form;
pub use runner::{Backend, Policy};
pub use screen::ScreenCodec;
pub use task::{Reply, Task, perform};
