//! Empty folders that stand where the control plane is missing, so that a sandbox has something to make read-only.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use policy::wiring::{Access, Boundary};

/// Removing a folder also removes the mounts of other sessions on it, so only the last session of a project does.
pub struct Placeholders {
    root: PathBuf,
    /// Lists what was made, and is held with a shared lock. After a kill the next session finds the list.
    record: File,
}

impl Placeholders {
    /// `state` is the project's state directory, which no sandbox reaches.
    pub fn make(boundary: &Boundary, state: &Path) -> io::Result<Self> {
        wire::owned::make_directory(state)?;
        let record = File::options().read(true).append(true).create(true).open(state.join("placeholders"))?;
        record.lock_shared()?;
        let mut this = Self { root: boundary.root.clone(), record };
        let read_only = boundary.limits().filter(|rule| rule.access == Access::ReadOnly);
        for path in read_only.flat_map(|rule| boundary.steps_to(&rule.path)).filter(|path| !path.exists()) {
            let name = path.strip_prefix(&this.root).map_err(io::Error::other)?;
            this.record.write_all(format!("{}\n", name.display()).as_bytes())?;
            fs::create_dir_all(path)?;
        }
        Ok(this)
    }

    fn remove(&mut self) -> io::Result<()> {
        self.record.unlock()?;
        self.record.try_lock()?;
        let mut names = String::new();
        io::Seek::rewind(&mut self.record)?;
        self.record.read_to_string(&mut names)?;
        // One that has gained content is the operator's now.
        names.lines().rev().for_each(|name| drop(fs::remove_dir(self.root.join(name))));
        self.record.set_len(0)
    }
}

impl Drop for Placeholders {
    fn drop(&mut self) {
        let _ = self.remove();
    }
}
