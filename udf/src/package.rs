//! Python source that is part of the binary.

use std::io;
use std::path::Path;
use std::process::Command;

/// Its `__init__.py` defines `main`.
pub struct Package {
    pub name: &'static str,
    /// Each file's name and text.
    pub files: &'static [(&'static str, &'static str)],
}

/// The [`Package`] of this name in a folder, which is relative to the calling crate's.
#[macro_export]
macro_rules! package {
    ($name:literal in $folder:literal: $($file:literal),+) => {
        $crate::Package {
            name: $name,
            files: &[$(($file, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", $folder, "/", $name, "/", $file)))),+],
        }
    };
}

impl Package {
    pub fn unpack(&self, folder: &Path) -> io::Result<()> {
        let package = folder.join(self.name);
        std::fs::create_dir(&package)?;
        self.files.iter().try_for_each(|(name, text)| std::fs::write(package.join(name), text))
    }

    /// Unpacks into `folder`, which takes the working directory's place on the module path.
    pub fn command(&self, python: &str, folder: &Path) -> io::Result<Command> {
        self.unpack(folder)?;
        let start = "import sys; sys.path[:] = [sys.argv.pop(1), *filter(None, sys.path)]";
        let mut command = Command::new(python);
        command.arg("-c").arg(format!("{start}; from {} import main; main()", self.name)).arg(folder);
        Ok(command)
    }
}
