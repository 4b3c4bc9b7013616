//! Reads a job's file, or a file of settings.

use std::io::Read;
use std::path::Path;

use headrace_plan::{Error, Result};

const MOST_BYTES: u64 = 64 << 20;

pub fn read(path: &Path) -> Result<String> {
    let file = std::fs::File::open(path)
        .map_err(|error| Error::invalid(format!("Cannot read {}: {error}.", path.display())))?;
    read_from(file, &path.display().to_string())
}

pub fn read_from(source: impl Read, name: &str) -> Result<String> {
    let mut bytes = Vec::new();
    source
        .take(MOST_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(|e| Error::invalid(format!("Cannot read {name}: {e}.")))?;
    if bytes.len() as u64 > MOST_BYTES {
        return Err(Error::invalid(format!("{name} is larger than the limit of {} MiB.", MOST_BYTES >> 20)));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(Error::invalid(format!("{name} is not UTF-8 text. Save it as UTF-8."))),
    }
}
