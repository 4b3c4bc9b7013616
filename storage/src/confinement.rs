//! What a cluster's jobs may touch.
//!
//! A server [enforces](Confinement::enforce) one rule for its whole life, and every step that opens, lists, writes or
//! deletes a path asks it. So it does not matter where the path came from: SQL, a catalog, a glob or a Delta log.
//! An embedded run has no rule, since it can do only what its user can.

mod store;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use headrace_plan::{Error, Result};
pub(crate) use store::confine;

use crate::location::Location;

/// As a root's bucket, it stands for all buckets of its kind of store.
const ANY_BUCKET: &str = "*";

static ENFORCED: OnceLock<Confinement> = OnceLock::new();

#[derive(Debug, Default)]
pub struct Confinement {
    /// If there are any, jobs stay inside them.
    pub roots: Vec<Location>,
    /// Local paths then name different files on each node, unless a root declares them shared.
    pub spans_hosts: bool,
    /// The process's own files and folders, which are closed even inside a root.
    pub private: Vec<PathBuf>,
    /// Whether users' code may run in spite of the roots.
    pub allows_code: bool,
}

impl Confinement {
    pub fn enforce(mut self) -> Result<()> {
        for root in &mut self.roots {
            if let Some(path) = root.local_path() {
                *root = Location::local(&resolve(&path))?;
            }
        }
        for path in &mut self.private {
            *path = resolve(&std::path::absolute(&*path).map_err(Error::invalid)?);
        }
        ENFORCED.set(self).map_err(|_| Error::internal("a process was confined twice"))
    }

    /// `real` is where `given` leads once links are followed.
    fn check(&self, given: &Location, real: &Location) -> Result<()> {
        let local = real.local_path();
        if local.as_ref().is_some_and(|path| self.private.iter().any(|private| path.starts_with(private))) {
            return Err(denied(format!("`{given}` is the cluster's own, and closed to jobs.")));
        }
        if self.roots.iter().any(|root| holds(root, real)) {
            return Ok(());
        }
        if !self.roots.is_empty() {
            let roots: Vec<_> = self.roots.iter().map(|root| format!("`{root}`")).collect();
            let verb = if given == real { "is" } else { "leads" };
            return Err(denied(format!(
                "`{given}` {verb} outside the roots that this cluster allows with --allow-root: {}.",
                roots.join(", ")
            )));
        }
        if self.spans_hosts && local.is_some() {
            return Err(denied(format!(
                "`{given}` is a local path, and this cluster spans hosts. Use an object store, or give the \
                 scheduler and the executors --allow-root with a folder that they all share."
            )));
        }
        Ok(())
    }
}

/// Refuses a location that jobs may not read.
pub fn check(location: &Location) -> Result<()> {
    let Some(rule) = ENFORCED.get() else { return Ok(()) };
    match location.local_path() {
        Some(path) => rule.check(location, &Location::local(&resolve(&path))?),
        None => rule.check(location, location),
    }
}

/// Also refuses a folder that holds the process's own files, which a job could move or delete with it.
pub fn check_change(location: &Location) -> Result<()> {
    check(location)?;
    let Some((rule, path)) = ENFORCED.get().zip(location.local_path()) else { return Ok(()) };
    let real = resolve(&path);
    if rule.private.iter().any(|private| private.starts_with(&real) && private.exists()) {
        return Err(denied(format!("`{location}` holds the cluster's own files, so jobs may not change it.")));
    }
    Ok(())
}

/// Users' code runs with the process's own rights, so roots cannot hold it.
pub fn check_code_allowed() -> Result<()> {
    if ENFORCED.get().is_some_and(|rule| !rule.roots.is_empty() && !rule.allows_code) {
        return Err(denied(
            "This cluster confines jobs with --allow-root, which a Python function could escape. \
             Its operator can admit them with --allow-udfs."
                .to_owned(),
        ));
    }
    Ok(())
}

fn denied(message: String) -> Error {
    Error::analysis("INSUFFICIENT_PERMISSIONS", message)
}

fn holds(root: &Location, location: &Location) -> bool {
    let ((root_kind, root_bucket), (kind, bucket)) = (root.store_name(), location.store_name());
    root_kind == kind && [bucket, ANY_BUCKET].contains(&root_bucket) && location.path().prefix_matches(root.path())
}

/// Follows the links in as much of `path` as exists.
fn resolve(path: &Path) -> PathBuf {
    let resolved = path.ancestors().find_map(|above| {
        let mut real = above.canonicalize().ok()?;
        real.extend(path.strip_prefix(above).ok()?);
        Some(real)
    });
    resolved.unwrap_or_else(|| path.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_root_holds_whole_segments_under_any_spelling_of_its_store() {
        let parse = |text: &str| Location::try_from(text.to_owned()).unwrap();
        for (root, location, is_held) in [
            ("s3://lake/a", "s3a://lake/a/b", true),
            ("s3://lake/a", "s3://lake/ab", false),
            ("s3://lake/a", "s3://lake/a/../b", false),
            ("s3://lake", "s3://lake2/a", false),
            ("s3://lake", "gs://lake/a", false),
            ("s3://*", "s3n://any/a", true),
            ("s3://*", "/a", false),
            ("/", "s3://lake", false),
            ("/", "/a", true),
        ] {
            assert_eq!(holds(&parse(root), &parse(location)), is_held, "{root} {location}");
        }
    }
}
