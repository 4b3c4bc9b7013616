//! Metadata files, through Headrace's stores.

use bytes::Bytes;
use headrace_plan::{Error, Result};
use headrace_storage::write::files;
use headrace_storage::{Location, Stores, confinement};
use iceberg::ErrorKind;

/// A path as Iceberg's metadata spells it, which is absolute and literal.
pub(crate) fn locate(path: &str) -> Result<Location> {
    let location = Location::try_from(path.to_owned())?;
    confinement::check(&location).map(|()| location)
}

pub(crate) async fn read(stores: &Stores, path: &str) -> Result<Bytes> {
    files::get(stores, &locate(path)?).await?.ok_or_else(|| {
        Error::runtime("FAILED_READ_FILE.FILE_NOT_EXIST", format!("The Iceberg table's file `{path}` does not exist."))
    })
}

pub(crate) async fn write(stores: &Stores, path: &str, content: Vec<u8>) -> Result<()> {
    files::put(stores, &locate(path)?, content).await
}

pub(crate) fn unreadable(path: &str, cause: impl std::fmt::Display) -> Error {
    Error::runtime("FAILED_READ_FILE.NO_HINT", format!("The Iceberg table's file `{path}` cannot be read: {cause}"))
}

/// A failure of the `iceberg` crate.
pub(crate) fn refused(error: iceberg::Error) -> Error {
    match error.kind() {
        ErrorKind::FeatureUnsupported => Error::unsupported(error.message()),
        ErrorKind::DataInvalid if std::error::Error::source(&error).is_none() => Error::invalid(error.message()),
        _ => Error::failed(format!("The Iceberg table's metadata cannot be used: {error}")),
    }
}
