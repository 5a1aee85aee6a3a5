//! A project's files, reached beneath its descriptor and through no link.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use policy::{Refusal, RelPath, limits, refusal};
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, fsync, mkdirat, openat2, unlinkat};
use rustix::io::Errno;

use super::Body;

const BENEATH: ResolveFlags = ResolveFlags::BENEATH.union(ResolveFlags::NO_SYMLINKS);

pub struct Tree {
    root: PathBuf,
    descriptor: OwnedFd,
}

/// A regular file as it was read.
pub struct Found {
    pub body: Body,
    pub mode: u32,
}

impl Found {
    /// Reads `name` beneath `directory`. Anything but a regular file within the size limit is an error.
    pub fn at(directory: impl AsFd, name: &str) -> io::Result<Option<Self>> {
        // Without NONBLOCK a FIFO would hold the project up for ever.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = match openat2(directory, name, flags, Mode::empty(), BENEATH) {
            Err(Errno::NOENT) => return Ok(None),
            file => File::from(file?),
        };
        let about = file.metadata()?;
        if !about.is_file() {
            return Err(if about.is_dir() { Errno::ISDIR } else { Errno::NXIO }.into());
        }
        let mut bytes = Vec::with_capacity((about.len() as usize).min(limits::FILE_BYTES) + 1);
        if file.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes)? > limits::FILE_BYTES {
            return Err(Errno::FBIG.into());
        }
        Ok(Some(Self { body: Body::new(bytes), mode: about.mode() & 0o7777 }))
    }
}

impl Tree {
    pub fn open(root: &Path) -> Result<Self, Refusal> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let descriptor = openat2(rustix::fs::CWD, root, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).map_err(|error| {
            refusal!(
                "{} cannot be opened: {error}; if it was moved or deleted, run `agentteams-ctl forget --project` on it, \
                 and `agentteams-ctl init` in its new place",
                root.display()
            )
        })?;
        Ok(Self { root: root.into(), descriptor })
    }

    /// Whether the root's path still leads to this directory.
    pub fn is_in_place(&self) -> bool {
        Self::is_same(&self.descriptor, rustix::fs::lstat(&self.root))
    }

    /// Whether `path` still leads to the open file `held`.
    pub fn holds(&self, path: &str, held: impl AsFd) -> bool {
        Self::is_same(held, rustix::fs::statat(&self.descriptor, path, AtFlags::SYMLINK_NOFOLLOW))
    }

    fn is_same(held: impl AsFd, named: rustix::io::Result<rustix::fs::Stat>) -> bool {
        matches!((rustix::fs::fstat(held), named), (Ok(a), Ok(b)) if (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino))
    }

    pub fn directory(&self, path: &str) -> rustix::io::Result<OwnedFd> {
        openat2(&self.descriptor, path, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty(), BENEATH)
    }

    /// Opens a directory, making it and its parents where they are missing.
    pub fn make_directory(&self, path: &str, mode: u32) -> rustix::io::Result<OwnedFd> {
        match self.directory(path) {
            Err(Errno::NOENT) if path != "." => {}
            opened => return opened,
        }
        let mut directory = self.directory(".")?;
        for name in path.split('/') {
            match mkdirat(&directory, name, Mode::from(mode)) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(error) => return Err(error),
            }
            directory = openat2(directory, name, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty(), BENEATH)?;
        }
        Ok(directory)
    }

    /// How many of the directories above `path` do not exist.
    pub fn missing_directories(&self, path: &RelPath) -> usize {
        path.parents().rev().take_while(|parent| matches!(self.directory(parent), Err(Errno::NOENT))).count()
    }

    /// Removes up to `count` directories above `path`, as far as they are empty.
    pub fn remove_directories(&self, path: &RelPath, count: usize) {
        for directory in path.parents().rev().take(count) {
            let (parent, name) = directory.rsplit_once('/').unwrap_or((".", directory));
            let remove = |parent| unlinkat(&parent, name, AtFlags::REMOVEDIR).and_then(|()| fsync(&parent));
            let _ = self.directory(parent).and_then(remove);
        }
    }

    /// `None` if nothing is there.
    pub fn read(&self, path: &RelPath) -> Result<Option<Found>, Refusal> {
        Found::at(&self.descriptor, path.as_str()).map_err(|error| self.explain(path, &error))
    }

    /// Why `path` could not be read or written, in words for an agent.
    pub fn explain(&self, path: &RelPath, error: &io::Error) -> Refusal {
        match Errno::from_io_error(error) {
            Some(Errno::LOOP) => self.explain_link(path),
            Some(Errno::ISDIR) => refusal!("{path} is a directory; name a file"),
            Some(Errno::NOTDIR) => {
                refusal!("a parent of {path} is a file or a link, not a directory; choose another path")
            }
            Some(Errno::NXIO) => refusal!("{path} is not a regular file; choose another path"),
            Some(Errno::FBIG) => {
                refusal!("{path} is larger than {} MiB; ask the operator to change it", limits::FILE_BYTES >> 20)
            }
            _ => refusal!("{path} cannot be changed: {error}; ask the operator to look at it"),
        }
    }

    fn explain_link(&self, path: &RelPath) -> Refusal {
        let full = self.root.join(path);
        let real =
            full.ancestors().find_map(|part| Some(part.canonicalize().ok()?.join(full.strip_prefix(part).ok()?)));
        let real = real.and_then(|real| RelPath::in_project(real.to_str()?.trim_end_matches('/'), &self.root).ok());
        match real.filter(|real| real != path) {
            Some(real) => refusal!("{path} goes through a link, and writes follow none; use the real path {real}"),
            None => {
                refusal!("{path} goes through a link that leads nowhere or out of the project; choose another path")
            }
        }
    }
}
