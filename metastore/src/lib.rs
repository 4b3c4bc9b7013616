//! A Hive Metastore, over Thrift without SASL.
//!
//! [`Metastore`] speaks in [`Table`]s, not in Thrift's structures. Spark keeps much of a table's
//! definition in properties, since Hive cannot express it; `decode` reads those and `encode` writes
//! them, so that Spark and Headrace can each use the other's tables.
//!
//! The metastore is never asked to delete data. That is the catalog's decision.

mod client;
mod decode;
mod encode;
mod filter;
mod iceberg;
mod lock;
mod model;
mod partitions;
mod properties;
mod serdes;
mod tables;

pub use client::Metastore;
pub use iceberg::{ICEBERG_TABLE, IcebergCommit, only_some_statements};
pub use model::{Content, Database, Table, View};
