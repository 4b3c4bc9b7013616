//! The one error type that users see.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose fault a failure is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// The call, the job file or the query is wrong.
    Invalid,
    /// The request is valid for Spark, but Headrace refuses it.
    Unsupported,
    /// The job failed as it ran: bad data, a lost store, no memory.
    Failed,
    /// Somebody stopped the job.
    Cancelled,
    /// A bug in Headrace.
    Internal,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    /// Spark's error class, such as `DIVIDE_BY_ZERO`.
    pub class: Option<String>,
    pub message: String,
    /// Where it happened, innermost first: a position, a stage, a file.
    pub places: Vec<String>,
}

impl Error {
    fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, class: None, message: message.to_string(), places: Vec::new() }
    }

    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn unsupported(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    pub fn failed(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    pub fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "The job was cancelled.")
    }

    pub fn internal(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// A query that Spark's analyser rejects with `class`.
    pub fn analysis(class: &str, message: impl fmt::Display) -> Self {
        Self::invalid(message).with_class(class)
    }

    /// Data on which Spark fails with `class`.
    pub fn runtime(class: &str, message: impl fmt::Display) -> Self {
        Self::failed(message).with_class(class)
    }

    #[must_use]
    pub fn with_class(mut self, class: &str) -> Self {
        self.class = Some(class.to_owned());
        self
    }

    /// Adds an enclosing place, such as `line 2, column 7` or `flow.yaml`.
    #[must_use]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.places.push(place.to_string());
        self
    }

    /// Appends "Did you mean ...?" if one of `known` is close to `name`.
    #[must_use]
    pub fn suggesting<S: AsRef<str>>(mut self, name: &str, known: impl IntoIterator<Item = S>) -> Self {
        if let Some(near) = near_miss(name, known) {
            self.message = format!("{} Did you mean `{near}`?", self.message);
        }
        self
    }
}

/// The entry of `known` that `name` is most likely a misspelling of.
pub fn near_miss<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> Option<String> {
    const LONGEST_SUGGESTION: usize = 256;
    let name = name.to_lowercase();
    let tolerated_edits = name.chars().count().div_ceil(3);
    known
        .into_iter()
        // The distance takes time and memory by the product of the lengths.
        .filter(|entry| name.len().max(entry.as_ref().len()) <= LONGEST_SUGGESTION)
        .map(|entry| (strsim::damerau_levenshtein(&name, &entry.as_ref().to_lowercase()), entry))
        .filter(|(edits, _)| *edits <= tolerated_edits)
        .min_by_key(|(edits, _)| *edits)
        .map(|(_, entry)| entry.as_ref().to_owned())
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(class) = &self.class {
            write!(f, "[{class}] ")?;
        }
        if self.kind == ErrorKind::Internal {
            f.write_str("Headrace met a fault of its own: ")?;
        }
        f.write_str(&self.message)?;
        if !self.places.is_empty() {
            let outermost_first: Vec<&str> = self.places.iter().rev().map(String::as_str).collect();
            write!(f, "\n  in {}", outermost_first.join(", "))?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shows_class_near_miss_and_places() {
        let error = Error::analysis("UNRESOLVED_COLUMN", "No column `amont`.")
            .suggesting("amont", ["id", "Amount"])
            .at("stage 2")
            .at("flow.yaml");
        assert_eq!(
            error.to_string(),
            "[UNRESOLVED_COLUMN] No column `amont`. Did you mean `Amount`?\n  in flow.yaml, stage 2"
        );
    }

    #[test]
    fn distant_names_are_not_suggested() {
        assert_eq!(near_miss("amount", ["id", "region"]), None);
    }
}
