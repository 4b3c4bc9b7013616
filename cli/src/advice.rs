//! Remedies that only the command line can name: its options, its other commands and its working folder.

use std::path::Path;

use headrace_flow::advising;
use headrace_pipeline::project::find_root;
use headrace_plan::job::Program;
use headrace_plan::{Error, JobSpec};

/// Completes an error of the job `spec`.
pub fn for_job(spec: &JobSpec) -> impl FnOnce(Error) -> Error + use<> {
    let (is_flow, output) = (matches!(spec.program, Program::Flow { .. }), spec.output.clone());
    let is_elsewhere = |file: &&String| spec.working_dir.join(file).parent() != Some(spec.working_dir.as_path());
    let distant_file = spec.file.as_ref().filter(is_elsewhere).cloned();
    move |error| match (error.class.as_deref(), output, distant_file) {
        (Some("PATH_ALREADY_EXISTS"), Some(folder), _) => {
            let message =
                format!("`{folder}` already exists, and --output only makes a new folder. Name another, or delete it.");
            Error { message, ..error }
        }
        (Some("PATH_NOT_FOUND"), _, Some(file)) => {
            advising(error, &format!("A relative path starts at the working folder, not at the folder of {file}."))
        }
        (Some("UNBOUND_SQL_PARAMETER"), ..) => advising(error, "Give it one with --param NAME=VALUE."),
        _ if is_flow => headrace_flow::advise(error),
        _ => error,
    }
}

/// For what `submit` was given in place of a job's file.
pub fn not_a_job(path: &Path) -> Error {
    let what = if path.is_dir() { "is a folder" } else { "is not a job's file" };
    let error = Error::invalid(format!("{} {what}.", path.display()));
    let general = "Name a Flow or a pipeline (.yaml), a SQL script (.sql) or a Python program (.py).";
    advising(error, project_advice(path).as_deref().unwrap_or(general))
}

pub fn not_a_flow(error: Error, file: &Path) -> Error {
    match project_advice(file) {
        Some(advice) => advising(error, &advice),
        None => error,
    }
    .at(file.display())
}

fn project_advice(path: &Path) -> Option<String> {
    let root = find_root(&path.canonicalize().ok()?).ok()?;
    Some(format!("To run the Seeknal project, go to {} and run `headrace apply`.", root.display()))
}
