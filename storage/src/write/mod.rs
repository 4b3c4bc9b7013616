//! Writing files from every task, and making them visible at once.
//!
//! A write has three steps:
//!
//! 1. The driver begins a [`FolderWrite`], which takes a lease on a hidden staging folder and clears
//!    what dead writers left there.
//! 2. Every task runs [`WriteExec`], which encodes its rows into freshly named files and returns one
//!    [`WrittenFile`] for each. Attempts that fail leave at most strays, which no list names.
//! 3. The driver commits exactly the listed files. A whole local folder is swapped in by one rename.
//!    Anything else is decided by creating a manifest, whose moves anybody can finish; readers do so
//!    in [`settled`].
//!
//! A Delta table's log does the third step, so its files go straight into place under a [`DirectWrite`].

mod contents;
mod direct;
mod exec;
pub mod files;
mod folder;
mod format;
mod lease;
mod manifest;
mod sink;
mod takeover;
mod task;

pub use contents::{Ownership, first_file};
pub use direct::DirectWrite;
pub use exec::{Destination, Layout, WriteCodec, WriteExec, WrittenFile};
pub use folder::{Commit, Existing, FolderWrite, drop_folder};
pub use format::{ChunkSummary, Encoding};
pub(crate) use lease::WORK_FOLDER;
pub use manifest::settled;
pub use takeover::WriteMark;
pub use task::{is_placeholder, partition_text, write_placeholder};
