//! Object stores, file formats, scans, writes and commits.

pub mod write;
