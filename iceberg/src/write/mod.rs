//! Writing a table.
//!
//! `definition` makes a new table or new columns, and `layout` says how rows are to be stored. Tasks then write files
//! straight into the table's folder, where nothing refers to them. `snapshot` lists them in manifests, and a
//! [`Transaction`] has the catalog move the table to those, provided that nobody else has moved it.

mod definition;
mod layout;
mod metrics;
mod snapshot;
mod summary;
mod transaction;

pub use definition::NewTable;
pub use snapshot::Removed;
pub use summary::{Stamp, Totals};
pub use transaction::{Attempt, Transaction};
