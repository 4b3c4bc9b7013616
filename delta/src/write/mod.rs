//! Changing Delta tables.
//!
//! Tasks write Parquet files straight into the table. A [`Transaction`] then adds one entry to the
//! log, which names the files that come and go. The entry is created only if its version is free; if
//! another writer took it, the transaction checks that the two changes are independent and tries the
//! next. A [`Definition`] is the table's schema, properties and protocol, and says which rules new
//! rows must meet.

mod definition;
mod history;
mod protocol;
mod schema;
mod takeover;
mod transaction;
mod vacuum;

pub use definition::{Definition, Rule};
pub use history::{has_log, history};
pub use takeover::{Witness, settle};
pub use transaction::{Change, Reads, Transaction};
pub use vacuum::vacuum;

use headrace_plan::{Error, Result};
use headrace_storage::Location;

use crate::log::LOG_FOLDER;

fn log_entry(table: &Location, version: u64) -> Result<Location> {
    table.join(&format!("{LOG_FOLDER}/{version:020}.json"))
}

/// The actions in one entry of the log.
fn parse_entry(content: &[u8]) -> Result<Vec<serde_json::Value>> {
    let actions = serde_json::Deserializer::from_slice(content).into_iter().collect::<Result<_, _>>();
    actions.map_err(unreadable_log)
}

fn unreadable_log(error: impl std::fmt::Display) -> Error {
    Error::failed(format!("The Delta log cannot be read: {error}"))
}
