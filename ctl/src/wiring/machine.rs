//! This machine, as the wiring rules see it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use policy::wiring::{Host, Kind};

pub struct Machine;

impl Host for Machine {
    fn read(&self, file: &Path) -> io::Result<Vec<u8>> {
        // Inside Claude Code's sandbox a device stands in for settings that do not exist.
        if fs::metadata(file)?.is_file() { fs::read(file) } else { Ok(Vec::new()) }
    }

    fn list(&self, directory: &Path) -> Vec<PathBuf> {
        let mut entries: Vec<_> = fs::read_dir(directory).into_iter().flatten().flatten().map(|it| it.path()).collect();
        entries.sort();
        entries
    }

    fn kind(&self, path: &Path) -> Option<Kind> {
        Some(match path.symlink_metadata().ok()? {
            found if found.is_symlink() => Kind::Link,
            found if found.is_dir() => Kind::Directory,
            _ => Kind::File,
        })
    }

    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok().filter(|value| !value.is_empty())
    }
}
