//! PostgreSQL tables as sources and targets, for projects and for Spark's [`jdbc`] format.
//!
//! Rows cross in the binary form of `COPY`, straight from and to Arrow.
//!
//! - A [`Source`] opens as a [`PostgresTable`]. Its scan sends the server the columns that are needed and the filters
//!   that mean the same there. Tasks read slices of the table, all in one snapshot that the driver holds open.
//! - A [`Load`] is one [`Transaction`] of the driver, which streams a query's result into it. No task writes, so none
//!   that runs twice can repeat a row. The driver notes each [`Attempt`], and its successor asks the server how that
//!   ended.
//!
//! A [`Connection`] shows no password when it is printed. [`roots`] keeps a cluster to the servers that it allows.

mod connection;
pub mod jdbc;
mod name;
mod read;
pub mod roots;
mod session;
mod tls;
mod write;

pub use connection::Connection;
pub use name::TableName;
pub use read::{Mapping, PostgresCodec, PostgresTable, Rows, Source};
pub use write::{Attempt, Load, Mode, Transaction, read_marks};

/// PostgreSQL counts from 2000, and Arrow from 1970.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * headrace_functions::time::calendar::MICROS_PER_DAY;
/// Begins a binary `COPY`: a signature, no flags and no extension.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_TRAILER: &[u8] = &[0xff, 0xff];
/// The sign of a `numeric` below zero.
const NEGATIVE: u16 = 0x4000;

/// The precision and scale in the type modifier of a `numeric`, if it declares them.
fn declared_digits(modifier: i32) -> Option<(i32, i32)> {
    let packed = Some(modifier - 4).filter(|packed| *packed >= 0)?;
    // The scale is 11 bits with a sign.
    Some((packed >> 16, ((packed & 0x7ff) ^ 1024) - 1024))
}
