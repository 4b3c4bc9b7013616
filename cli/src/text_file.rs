//! Reads a job's file, or a file of settings.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use headrace_flow::advising;
use headrace_plan::{Error, Result};

const MOST_BYTES: u64 = 64 << 20;

pub fn read(path: &Path) -> Result<String> {
    read_from(open(path)?, &path.display().to_string())
}

pub fn open(path: &Path) -> Result<File> {
    File::open(path).map_err(|cause| {
        let error = Error::invalid(format!("Cannot read {}: {cause}.", path.display()));
        if path.to_string_lossy().contains("://") {
            return advising(error, "Copy it to this machine, and give its path.");
        }
        let name = path.file_name().unwrap_or_default();
        let neighbours =
            std::fs::read_dir(Path::new(".").join(path).with_file_name("")).into_iter().flatten().flatten();
        let others = neighbours.map(|entry| entry.file_name()).filter(|other| other != name);
        error.suggesting(&name.to_string_lossy(), others.filter_map(|other| other.into_string().ok()))
    })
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
