//! Errors, in the form from which PySpark picks its exception class.

use std::collections::HashMap;

use headrace_plan::{Error, ErrorKind};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

/// A status travels in headers, of which clients take only a few kilobytes. They fetch the rest.
pub const MOST_MESSAGE_BYTES: usize = 1200;

/// `details_id` is what the whole message can be fetched by.
pub fn to_status(error: &Error, details_id: Option<&str>) -> Status {
    let mut message = error.to_string();
    if message.len() > MOST_MESSAGE_BYTES {
        message = format!("{}...", &message[..message.floor_char_boundary(MOST_MESSAGE_BYTES)]);
    }
    let exception = exception(error);
    let mut metadata = HashMap::from([("classes".to_owned(), format!("[\"{exception}\"]"))]);
    metadata.extend(error.class.clone().map(|class| ("errorClass".to_owned(), class)));
    metadata.extend(details_id.map(|id| ("errorId".to_owned(), id.to_owned())));
    Status::with_error_details(
        Code::Internal,
        message,
        ErrorDetails::with_error_info(exception, "org.apache.spark", metadata),
    )
}

/// A session or an operation that the server does not have.
pub fn bad_handle(subclass: &str, message: &str) -> Status {
    to_status(&Error::runtime(&format!("INVALID_HANDLE.{subclass}"), message), None)
}

/// The Java class that Spark throws in the same case.
pub fn exception(error: &Error) -> &'static str {
    let class = error.class.as_deref().unwrap_or_default();
    let class = class.split('.').next().unwrap_or_default();
    let has = |words: &[&str]| words.iter().any(|word| class.contains(word));
    match (error.kind, class) {
        _ if class.starts_with("PYTHON") => "org.apache.spark.api.python.PythonException",
        (_, "SQL_CONF_NOT_FOUND") => "org.apache.spark.SparkNoSuchElementException",
        (_, "INVALID_CONF_VALUE") => "java.lang.IllegalArgumentException",
        (ErrorKind::Invalid | ErrorKind::Unsupported, _) if has(&["PARSE_", "SQL_SYNTAX", "UNSUPPORTED_DATATYPE"]) => {
            "org.apache.spark.sql.catalyst.parser.ParseException"
        }
        (ErrorKind::Unsupported, "") => "java.lang.UnsupportedOperationException",
        (ErrorKind::Invalid | ErrorKind::Unsupported, _) | (_, "PATH_NOT_FOUND" | "UNABLE_TO_INFER_SCHEMA") => {
            "org.apache.spark.sql.AnalysisException"
        }
        _ if has(&["OVERFLOW", "_BY_ZERO", "NUMERIC_VALUE_OUT_OF_RANGE"]) => "java.lang.ArithmeticException",
        _ if has(&["INVALID_ARRAY_INDEX"]) => "java.lang.ArrayIndexOutOfBoundsException",
        _ if has(&["CANNOT_PARSE_TIME", "DATETIME_FIELD_OUT_OF_BOUNDS"]) => "java.time.DateTimeException",
        (_, "CAST_INVALID_INPUT") => match cast_target(&error.message) {
            Some("DATE" | "TIME") => "java.time.DateTimeException",
            Some("BOOL") => "org.apache.spark.SparkRuntimeException",
            _ => "java.lang.NumberFormatException",
        },
        _ if class.is_empty()
            || has(&["FAILED_READ_FILE", "MALFORMED_RECORD", "INVALID_HANDLE", "OPERATION_CANCELED"]) =>
        {
            "org.apache.spark.SparkException"
        }
        _ => "org.apache.spark.SparkRuntimeException",
    }
}

/// Spark has one error class for a bad cast, and an exception for each kind of target.
fn cast_target(message: &str) -> Option<&str> {
    let after_value = message.rsplit('\'').next()?;
    ["DATE", "TIME", "BOOL"].into_iter().find(|target| after_value.contains(target))
}
