//! Iceberg tables. The `iceberg` crate reads and encodes metadata; Headrace's own operators read and write the rows.
//! That crate is built on another release of Arrow, so none of its types leave this one.
//!
//! A [`Connection`] describes a REST catalog or a Hive Metastore, and a [`TableRef`] is one name in it. Loading that
//! gives an [`IcebergTable`], which is fixed at one snapshot.
//!
//! [`IcebergTable::scan`] makes a `FileTable` that finds columns by their field ids. Its index skips manifests and
//! files by their partitions and bounds. Delete files travel with the scan's splits and are applied on the executors.
//!
//! A [`Transaction`] turns written files into one snapshot. The `iceberg` crate's own can only append, and its REST
//! client commits nothing else, so the manifests are assembled and sent here.

mod catalog;
mod connection;
mod deletes;
mod index;
mod io;
mod manifests;
mod partitioning;
mod prune;
mod schema;
mod table;
mod travel;
mod values;
mod write;

pub use catalog::TableRef;
pub use connection::Connection;
pub use index::LiveFiles;
pub use partitioning::PartitionKey;
pub use table::IcebergTable;
pub use write::{Attempt, NewTable, Removed, Stamp, Totals, Transaction};
