//! Tables made of files: where they are, how they are read, and how they are written.
//!
//! A [`Location`] names a file or folder, and a process's [`Stores`] reach it.
//!
//! A read begins in the driver. [`open_files`] lists paths and infers a schema by Spark's rules, or
//! a catalog declares one; either way the result is a [`FileTable`]. When a query scans it, its
//! [`FileIndex`] gives the files that the filters leave, and they are cut into splits of equal weight.
//!
//! The splits become the rows of an in-memory table under a [`FileScanExec`]. Ballista knows how to
//! hand each task its share of such a table, so the scan needs no help from the scheduler. On the
//! executor each split is opened, decoded by its format, and converted to the table's types.
//!
//! [`write`] holds the write operator and the commits.

pub mod confinement;
mod conform;
mod deletions;
mod discover;
mod format;
mod formats;
mod glob;
mod index;
mod input;
mod listing;
mod location;
mod names;
mod open;
pub mod partition;
mod prune;
mod replies;
mod scan;
mod stores;
mod table;
pub mod write;

pub use deletions::DeletionVector;
pub use format::{FileFormat, Format};
pub use formats::deletes::{DeleteFiles, DeletedKeys};
pub use formats::parquet::UUIDS_AS_TEXT;
pub use formats::text::{SKIPPED_LINES, first_lines};
pub use headrace_functions::spark_schema;
pub use index::{DataFile, FileIndex, Folder, Partition, PartitionValues, Partitions};
pub use listing::{Children, FileEntry, Listing, is_hidden};
pub use location::Location;
pub use names::StoredName;
pub use open::{FILE_LABELS, matching_files, open_files};
pub use prune::{Bounds, Pruner};
pub use scan::{BytesPerTask, FILTERED_ROWS, FileScanExec, SKIPPED_ROWS, ScanCodec, UsedParts};
pub use stores::{Stores, io_error, store_error, without_queries};
pub use table::{FILE_ID_COLUMN, FileTable, ROW_INDEX_COLUMN};
