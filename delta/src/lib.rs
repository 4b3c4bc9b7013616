//! Delta tables: snapshots to scans, and written files to commits.

pub mod write;
