//! A directory whose content is not trusted: a layer, or the project. No path in it is followed through a link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use policy::{Hex, Sha256};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, XattrFlags};
use rustix::io::Errno;
use sha2::Digest;

/// Marks a directory that hides those of the same name in lower layers.
const OPAQUE: &str = "user.overlay.opaque";

/// The kernel stamps files by a clock that may be this far behind.
pub const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Directory,
    Link,
    /// In a layer, the mark of a deleted path.
    Whiteout,
    Special,
}

/// Two of these are equal only while the file is untouched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub kind: Kind,
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    pub modified: SystemTime,
    pub changed: SystemTime,
}

impl Status {
    /// Of a path on the host, following links.
    pub fn of(path: &Path) -> Option<Self> {
        fs::stat(path).ok().map(Self::from)
    }

    pub fn executable(&self) -> bool {
        self.mode & 0o100 != 0
    }
}

impl From<fs::Stat> for Status {
    fn from(stat: fs::Stat) -> Self {
        let time =
            |seconds: i64, nanos| SystemTime::UNIX_EPOCH + Duration::new(seconds.clamp(0, 1 << 40) as u64, nanos);
        let kind = match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Directory,
            FileType::Symlink => Kind::Link,
            FileType::CharacterDevice if stat.st_rdev == 0 => Kind::Whiteout,
            _ => Kind::Special,
        };
        Self {
            kind,
            mode: stat.st_mode & 0o777,
            size: stat.st_size as u64,
            inode: stat.st_ino,
            modified: time(stat.st_mtime, stat.st_mtime_nsec as u32),
            changed: time(stat.st_ctime, stat.st_ctime_nsec as u32),
        }
    }
}

/// The directories above a relative path, outermost first.
pub fn parents(path: &Path) -> Vec<&Path> {
    let mut parents: Vec<_> = path.ancestors().skip(1).filter(|it| !it.as_os_str().is_empty()).collect();
    parents.reverse();
    parents
}

pub fn make_private(path: &Path) -> io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Paths are relative, and the empty one is the directory itself.
pub struct Dir {
    top: OwnedFd,
    path: PathBuf,
}

impl Dir {
    pub fn open(path: &Path) -> io::Result<Self> {
        let top = fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { top, path: path.into() })
    }

    pub fn create(path: &Path) -> io::Result<Self> {
        make_private(path).and_then(|()| Self::open(path))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn at(&self, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        let mode = if flags.contains(OFlags::CREATE) { Mode::RUSR | Mode::WUSR } else { Mode::empty() };
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        fs::openat2(&self.top, path, flags | OFlags::CLOEXEC | OFlags::NOFOLLOW, mode, resolve)
    }

    fn directory(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
        self.at(path, OFlags::RDONLY | OFlags::DIRECTORY)
    }

    fn parent<'a>(&self, path: &'a Path) -> rustix::io::Result<(OwnedFd, &'a OsStr)> {
        let parent = self.at(path.parent().unwrap_or(path), OFlags::PATH | OFlags::DIRECTORY)?;
        Ok((parent, path.file_name().unwrap_or(".".as_ref())))
    }

    pub fn status(&self, path: &Path) -> Option<Status> {
        self.at(path, OFlags::PATH).and_then(fs::fstat).ok().map(Status::from)
    }

    pub fn kind(&self, path: &Path) -> Option<Kind> {
        self.status(path).map(|status| status.kind)
    }

    /// The names in a directory, each with whether it is a directory itself.
    pub fn list(&self, path: &Path) -> io::Result<Vec<(OsString, bool)>> {
        let mut names = Vec::new();
        for entry in fs::Dir::new(self.directory(path)?)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let is_directory = match entry.file_type() {
                _ if name == "." || name == ".." => continue,
                FileType::Unknown => self.kind(&path.join(name)) == Some(Kind::Directory),
                known => known.is_dir(),
            };
            names.push((name.to_owned(), is_directory));
        }
        Ok(names)
    }

    fn file(&self, path: &Path) -> io::Result<File> {
        let file = File::from(self.at(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?);
        if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
    }

    pub fn read(&self, path: &Path, at_most: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file(path)?.take(at_most as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > at_most { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
    }

    pub fn hash(&self, path: &Path) -> io::Result<Sha256> {
        let (mut file, mut hash, mut block) = (self.file(path)?, sha2::Sha256::new(), [0; 16 << 10]);
        loop {
            match file.read(&mut block)? {
                0 => return Ok(Hex(hash.finalize().into())),
                length => hash.update(&block[..length]),
            }
        }
    }

    pub fn link_target(&self, path: &Path) -> Option<std::ffi::CString> {
        self.parent(path).and_then(|(parent, name)| fs::readlinkat(parent, name, [])).ok()
    }

    pub fn is_opaque(&self, path: &Path) -> bool {
        self.directory(path).and_then(|directory| fs::fgetxattr(directory, OPAQUE, &mut [0; 1])).is_ok()
    }

    /// Whether this layer has the path, or keeps lower layers from showing it.
    pub fn shadows(&self, path: &Path) -> bool {
        for parent in parents(path) {
            match self.kind(parent) {
                None => return false,
                Some(Kind::Directory) if !self.is_opaque(parent) => {}
                Some(_) => return true,
            }
        }
        self.status(path).is_some()
    }
}

/// Changes, for layers only, and only while nothing runs on them.
impl Dir {
    pub fn write_new(&self, path: &Path, bytes: &[u8], mode: u32, modified: SystemTime) -> io::Result<()> {
        let mut file = File::from(self.at(path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?);
        io::Write::write_all(&mut file, bytes)?;
        fs::fchmod(&file, mode.into())?;
        file.set_modified(modified)
    }

    pub fn set_modified(&self, path: &Path, modified: SystemTime) -> io::Result<()> {
        self.file(path)?.set_modified(modified)
    }

    pub fn make_directory(&self, path: &Path, mode: u32) -> io::Result<()> {
        let (parent, name) = self.parent(path)?;
        Ok(fs::mkdirat(parent, name, (mode | 0o700).into())?)
    }

    pub fn make_whiteout(&self, path: &Path) -> io::Result<()> {
        let (parent, name) = self.parent(path)?;
        Ok(fs::mknodat(parent, name, FileType::CharacterDevice, Mode::empty(), 0)?)
    }

    pub fn set_opaque(&self, path: &Path, opaque: bool) -> io::Result<()> {
        let directory = self.directory(path)?;
        match if opaque {
            fs::fsetxattr(directory, OPAQUE, b"y", XattrFlags::empty())
        } else {
            fs::fremovexattr(directory, OPAQUE)
        } {
            Err(Errno::NODATA) => Ok(()),
            done => Ok(done?),
        }
    }

    /// Gives the owner back the access that a command may have taken away.
    pub fn unlock(&self, path: &Path) -> io::Result<()> {
        // The top is reached by name: with no mode at all, not even `.` opens.
        let itself = path.as_os_str().is_empty();
        let status = if itself { Status::of(&self.path) } else { self.status(path) };
        let (mode, needed) = match status {
            Some(Status { kind: Kind::Directory, mode, .. }) => (mode, 0o700),
            Some(Status { kind: Kind::File, mode, .. }) => (mode, 0o400),
            _ => return Ok(()),
        };
        match (mode | needed).into() {
            _ if mode & needed == needed => Ok(()),
            open if itself => Ok(fs::chmod(&self.path, open)?),
            open => {
                Ok(self.parent(path).and_then(|(parent, name)| fs::chmodat(parent, name, open, AtFlags::empty()))?)
            }
        }
    }

    /// Whether the directory was empty, and so is gone.
    pub fn remove_if_empty(&self, path: &Path) -> bool {
        self.parent(path).and_then(|(parent, name)| fs::unlinkat(parent, name, AtFlags::REMOVEDIR)).is_ok()
    }

    /// Removes whatever is at the path.
    pub fn remove(&self, path: &Path) -> io::Result<()> {
        match self.parent(path).and_then(|(parent, name)| fs::unlinkat(parent, name, AtFlags::empty())) {
            Ok(()) | Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(()),
            Err(Errno::ISDIR) => self.clear(path)?,
            Err(error) => return Err(error.into()),
        }
        let (parent, name) = self.parent(path)?;
        Ok(fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
    }

    /// Empties a directory. Deeper ones are moved up to it first, so no depth can exhaust the stack or a path's length.
    pub fn clear(&self, path: &Path) -> io::Result<()> {
        self.unlock(path)?;
        let this = Self { top: self.directory(path)?, path: self.path.join(path) };
        let mut waiting = this.list("".as_ref())?;
        while let Some((name, is_directory)) = waiting.pop() {
            if is_directory {
                this.unlock(name.as_ref())?;
                for (inner, is_directory) in this.list(name.as_ref())? {
                    let inner = Path::new(&name).join(inner);
                    if is_directory {
                        let moved = wire::random::<8>().to_string();
                        this.unlock(&inner)?;
                        fs::renameat(&this.top, inner, &this.top, &moved)?;
                        waiting.push((moved.into(), true));
                    } else {
                        fs::unlinkat(&this.top, inner, AtFlags::empty())?;
                    }
                }
            }
            fs::unlinkat(&this.top, name, if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() })?;
        }
        Ok(())
    }
}
