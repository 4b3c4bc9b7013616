//! Tables by name, and the commands that create and write them.
//!
//! A [`SessionCatalog`] serves one statement. For the resolver it opens tables, files and feature
//! groups. For the engine it runs a [`Command`](headrace_plan::Command), whose queries it hands back
//! through a [`QueryRunner`], so it need not know whether they run in this process or on a cluster.
//!
//! Definitions live in a registry: the warehouse folder or a Hive Metastore. Commands are written
//! once, against that trait.
//!
//! Every writing command has the same course. It resolves its query and fits the columns to the
//! target; it plans a write operator on top; only then does it touch the target, to stage files; and
//! it ends in one commit, or in an abort if anything failed. On a cluster it keeps a [`Journal`] on the
//! way, from which another scheduler can finish it.

mod commands;
mod entry;
mod feature_group;
pub mod iceberg;
mod journal;
mod metastore;
mod registry;
mod runner;
mod session;
mod steps;
mod warehouse;

pub use commands::matching;
pub use entry::CATALOG;
pub use journal::{Intent, Journal, Pins};
pub use runner::{Batches, Outcome, QueryRunner, RESULT_LOST};
pub use session::{DEFAULT_DATABASE, SessionCatalog, postgres_data};
