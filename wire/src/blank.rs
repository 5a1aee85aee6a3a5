//! Files made ahead of time. Allocating an inode is the dearest step of a request after its syncs, so each side of the
//! queue makes its next file while it waits for the other.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, openat};

/// An empty file with no name yet, if there is one.
#[derive(Default)]
pub struct Blank(Option<File>);

impl Blank {
    /// Makes one on the file system of `path` beneath `directory`, unless there is one already.
    pub fn prepare(&mut self, directory: impl AsFd, path: &Path) {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        self.0 = self.0.take().or_else(|| openat(directory, path, flags, Mode::from(0o600)).ok().map(File::from));
    }

    /// Creates a private file that does not exist, from the blank if that can be done.
    pub fn create(&mut self, directory: impl AsFd, path: &Path) -> rustix::io::Result<File> {
        let link = |file: &File| {
            linkat(CWD, format!("/proc/self/fd/{}", file.as_raw_fd()), &directory, path, AtFlags::SYMLINK_FOLLOW)
        };
        if let Some(file) = self.0.take().filter(|file| link(file).is_ok()) {
            return Ok(file);
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        openat(&directory, path, flags, Mode::from(0o600)).map(File::from)
    }
}
