//! Iceberg tables: snapshots to scans, and written files to commits.
