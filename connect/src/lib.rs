//! A Spark Connect server, which is how PySpark programs reach the engine.
//!
//! ```text
//! client ─> service ─> actions ─> translate ─> the unresolved plan ─> engine ─> host's runner
//!              ^          │
//!              └ operation┘  responses wait here until the client has them
//! ```
//!
//! A client sends a whole DataFrame with every request. `translate` turns it into the same plan as SQL's, and notes
//! in `uses` the file lists and caches that it needs. `run` makes those ready and gives statements to the engine.
//! `actions` has a file for each kind of request. A `session` holds what lasts between requests.
//!
//! A [`Host`] decides where queries run: [`Local`] in this process, or the scheduler's on its cluster.

mod actions;
mod artifacts;
mod batches;
mod cache;
mod codec;
mod config;
mod host;
mod local;
mod operation;
mod order;
mod places;
mod python;
mod run;
mod service;
mod session;
mod sessions;
mod status;
mod translate;
mod types;
mod uses;

use spark_connect_proto as wire;

pub use host::{Host, Request, Work};
pub use local::Local;
pub use service::Server;

pub const DEFAULT_PORT: u16 = 15002;
