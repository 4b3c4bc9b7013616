//! Carries Headrace's errors through DataFusion and Arrow, and reads theirs.

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use headrace_plan::{Error, Result};

pub fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// The error that was carried, or else DataFusion's own in plain words.
pub fn from_datafusion(error: DataFusionError) -> Error {
    if let Some(carried) = carried(&error) {
        return carried.clone();
    }
    match error.find_root() {
        DataFusionError::ArrowError(error, _) => describe_arrow(error),
        DataFusionError::NotImplemented(message) => {
            Error::unsupported(format!("Headrace cannot run this query: {message}"))
        }
        DataFusionError::Internal(message) => Error::internal(message),
        DataFusionError::Plan(message) => Error::invalid(message),
        DataFusionError::ResourcesExhausted(message) => Error::failed(format!("The job ran out of memory: {message}")),
        root @ DataFusionError::SchemaError(..) => Error::internal(root.message()),
        root => Error::failed(root.message()),
    }
}

fn from_arrow_error(error: ArrowError) -> Error {
    carried(&error).cloned().unwrap_or_else(|| describe_arrow(&error))
}

fn carried<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a Error> {
    std::iter::successors(Some(error), |error| error.source()).find_map(|error| error.downcast_ref())
}

fn describe_arrow(error: &ArrowError) -> Error {
    match error {
        ArrowError::DivideByZero => Error::runtime("DIVIDE_BY_ZERO", "Division by zero."),
        ArrowError::ArithmeticOverflow(message) => Error::runtime("ARITHMETIC_OVERFLOW", message),
        other => Error::failed(other),
    }
}

/// `result.or_error()?` turns an error of Arrow's or DataFusion's into Headrace's.
pub trait OrError<T> {
    fn or_error(self) -> Result<T>;
}

impl<T> OrError<T> for Result<T, ArrowError> {
    fn or_error(self) -> Result<T> {
        self.map_err(from_arrow_error)
    }
}

impl<T> OrError<T> for Result<T, DataFusionError> {
    fn or_error(self) -> Result<T> {
        self.map_err(from_datafusion)
    }
}

/// Spark's `DATATYPE_MISMATCH`, with one of its subclasses.
pub fn mismatch(subclass: &str, message: impl std::fmt::Display) -> Error {
    Error::analysis(&format!("DATATYPE_MISMATCH.{subclass}"), message)
}
