//! What to tell the author of a Flow, beyond an error's cause.

use headrace_plan::Error;

use crate::input::PATH_NEEDS_KIND;
use crate::{top_level, yaml};

/// The places that errors name. A task's goes on with its number.
pub const INPUT: &str = "the input";
pub const RUN_SELECTION: &str = "the run's filters and dates";
pub const TASK: &str = "task ";

/// `error`, with one more sentence.
pub fn advising(error: Error, advice: &str) -> Error {
    Error { message: format!("{} {advice}", error.message), ..error }
}

/// Shows the right shape after an error.
pub fn like(example: &str) -> impl FnOnce(Error) -> Error {
    move |error| advising(error, &format!("For example: `{example}`"))
}

/// Adds the remedy in a Flow's terms to an error from the resolver, which knows nothing of Flows.
pub fn advise(error: Error) -> Error {
    let is_in = |part: &str| error.places.iter().any(|place| place.starts_with(part));
    let advice = match error.class.as_deref().and_then(|class| class.split('.').next()) {
        Some("TABLE_OR_VIEW_NOT_FOUND") if is_in(INPUT) => PATH_NEEDS_KIND,
        Some("TABLE_OR_VIEW_NOT_FOUND") if is_in(TASK) => "A stage's own input is `__THIS__`.",
        Some("UNRESOLVED_COLUMN") if is_in(RUN_SELECTION) => {
            "Dates select by the column in the Flow's `input_date_col`."
        }
        _ => return error,
    };
    advising(error, advice)
}

/// What is valid in the Flow in `text`, as in Seeknal, but can hardly be meant.
pub fn remark_on(text: &str) -> Option<&'static str> {
    let root = yaml::parse(text).ok()?;
    let output = top_level(&root).ok()?.get("output")?.mapping().ok()?;
    (output.get("kind").is_none() && output.filled("value").is_some())
        .then_some("Nothing is written, since the output has no `kind`. Give it one, such as `kind: parquet`.")
}
