//! A process's own folder for shuffle and spill files.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use tempfile::TempDir;

const PREFIX: &str = "headrace-work-";
const LOCK: &str = "owner.lock";

/// Deleted on drop. If its process is killed, the next one to use the same parent deletes it.
pub struct Scratch {
    folder: TempDir,
    /// The system releases the lock however the process ends.
    _lock: File,
}

impl Scratch {
    pub fn create(parent: &Path) -> io::Result<Self> {
        fs::create_dir_all(parent)?;
        sweep(parent)?;
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?;
        // Locked before it has its name, so that no sweep finds it free.
        let lock = tempfile::NamedTempFile::new_in(&folder)?;
        lock.as_file().lock()?;
        Ok(Self { _lock: lock.persist(folder.path().join(LOCK))?, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn sweep(parent: &Path) -> io::Result<()> {
    for entry in fs::read_dir(parent)?.flatten() {
        let is_ours = entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes());
        if is_ours && File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
            // Another process may be sweeping it too.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sweeps_only_the_folders_of_dead_processes() {
        let parent = tempfile::tempdir().unwrap();
        let living = Scratch::create(parent.path()).unwrap();
        let dead = Scratch::create(parent.path()).unwrap().folder.keep();
        let other = parent.path().join("data");
        fs::create_dir(&other).unwrap();

        Scratch::create(parent.path()).unwrap();
        assert_eq!([living.path(), &dead, &other].map(Path::exists), [true, false, true]);
    }
}
