//! Delta tables. delta-rs reads and commits to the log; Headrace's own operators read and write the files.
//!
//! [`DeltaTable::open`] pins a version, and [`DeltaTable::scan`] turns it into a `FileTable` whose
//! index skips files by their partition values and statistics. Deletion vectors and column mapping
//! travel with the scan's splits and are applied on the executors.
//!
//! [`write`] turns written files into commits.

mod index;
mod log;
mod mapping;
mod table;
mod travel;
pub mod write;

pub use table::DeltaTable;
