//! Builds the sandbox's file system and moves into it.

use std::ffi::CString;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};

use crate::lock::ABI_SOCKETS;
use crate::problem::During;
use crate::{Mount, Mounts, Problem, Upper, sys};

/// The work is done in a tmpfs over a directory that every host has and that is no mount's source.
const YARD: &str = "/proc/sys";
const ROOT: &str = "/proc/sys/root";
const EMPTY: &str = "/proc/sys/empty";
const SHUT_DIRECTORY: &str = "/proc/sys/shut";
const SHUT_FILE: &str = "/proc/sys/shut-file";

const WRITABLE: u64 = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
const READ_ONLY: u64 = WRITABLE | MOUNT_ATTR_RDONLY;
const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

pub struct Root {
    top: OwnedFd,
    abi: u8,
    writable: Vec<PathBuf>,
    texts: usize,
}

impl Root {
    pub fn new(abi: u8) -> Result<Self, Problem> {
        let build = || {
            mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
            tmpfs(YARD.as_ref(), "mode=755")?;
            [ROOT, EMPTY].iter().try_for_each(fs::create_dir)?;
            DirBuilder::new().mode(0o0).create(SHUT_DIRECTORY)?;
            File::options().write(true).create_new(true).mode(0o0).open(SHUT_FILE)?;
            tmpfs(ROOT.as_ref(), "mode=755")?;
            open(ROOT.as_ref())
        };
        // This is where AppArmor says no: it grants the namespace, but no capability in it.
        let top = build().map_err(|cause| Problem::Namespaces(format!("cannot mount in one: {cause}")))?;
        Ok(Self { top, abi, writable: Vec::new(), texts: 0 })
    }

    pub fn add(&mut self, mounts: &Mounts) -> Result<(), Problem> {
        for (at, mount) in mounts {
            self.writable.retain(|covered| !covered.starts_with(at));
            self.mount(at, mount).map_err(|cause| {
                let (at, cause) = (at.clone(), cause.to_string());
                match mount {
                    Mount::Proc => Problem::Proc(cause),
                    Mount::Overlay { .. } => Problem::Overlay { at, cause },
                    Mount::Sealed if self.abi < ABI_SOCKETS => Problem::Overlay { at, cause },
                    _ => Problem::Mount { at, cause },
                }
            })?;
            if at.parent().is_none() {
                self.top = open(ROOT.as_ref()).during("open the new root")?;
            }
            if let Mount::Writable(_) | Mount::Overlay { upper: Some(_), .. } | Mount::Temporary { .. } | Mount::Devices =
                mount
                && !self.writable.iter().any(|above| at.starts_with(above))
            {
                self.writable.push(at.clone());
            }
        }
        Ok(())
    }

    /// Leaves the host's file system for good. Gives the paths below which the program may write.
    pub fn enter(self) -> Result<Vec<PathBuf>, Problem> {
        let steps = || {
            if !self.writable.iter().any(|path| path.parent().is_none()) {
                sys::restrict_mount(self.top.as_fd(), READ_ONLY, false)?;
            }
            rustix::process::fchdir(&self.top)?;
            // The old root ends up on top of the new one, from where it is taken off.
            rustix::process::pivot_root(".", ".")?;
            mount::unmount(".", UnmountFlags::DETACH)?;
            std::env::set_current_dir("/")
        };
        steps().during("enter the new root")?;
        Ok(self.writable)
    }

    fn mount(&mut self, at: &Path, mount: &Mount) -> io::Result<()> {
        match mount {
            Mount::Sealed if self.abi < ABI_SOCKETS && at.is_dir() => {
                // A socket file seen through an overlay is another inode, on which nothing listens.
                self.overlay(at, &[at.into(), EMPTY.into()], None)
            }
            Mount::Sealed if !at.is_dir() && !at.is_file() => Err(io::Error::other("it is not a file or directory")),
            Mount::ReadOnly | Mount::Sealed => self.bind(at, at, READ_ONLY),
            Mount::Writable(source) => self.bind(source, at, WRITABLE),
            Mount::Overlay { lower, upper } => self.overlay(at, lower, upper.as_ref()),
            Mount::Temporary { bytes } => {
                let options = format!("mode=755,size={bytes},nr_inodes={}", bytes / 4096 + 64);
                tmpfs(&path_of(&self.place(at, true)?), &options)
            }
            Mount::Hidden => match self.find(at) {
                Ok(found) => self.bind(if is_directory(&found)? { SHUT_DIRECTORY } else { SHUT_FILE }, at, READ_ONLY),
                Err(Errno::NOENT | Errno::NOTDIR) => Ok(()),
                Err(error) => Err(error.into()),
            },
            Mount::Text(text) => {
                self.texts += 1;
                let file = format!("{YARD}/{}", self.texts);
                fs::write(&file, text)?;
                self.bind(file, at, READ_ONLY)
            }
            Mount::Link(target) => {
                let (parent, name) = self.parent(at)?;
                match rustix::fs::symlinkat(target, parent, name) {
                    Err(Errno::EXIST) => Ok(()),
                    made => Ok(made?),
                }
            }
            Mount::Devices => self.devices(at),
            Mount::Proc => {
                // Read-only, because root may write to /proc/sys without any capability.
                let flags = PLAIN | MountFlags::NOEXEC | MountFlags::RDONLY;
                Ok(mount::mount("proc", path_of(&self.place(at, true)?), "proc", flags, None)?)
            }
        }
    }

    fn bind(&self, source: impl AsRef<Path>, at: &Path, flags: u64) -> io::Result<()> {
        let how = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
        let tree = mount::open_tree(CWD, source.as_ref(), how)?;
        sys::restrict_mount(tree.as_fd(), flags, true)?;
        let by_descriptor = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        Ok(mount::move_mount(&tree, "", self.place(at, is_directory(&tree)?)?, "", by_descriptor)?)
    }

    /// Layers are named by descriptor, so a comma or a colon in a path means nothing.
    fn overlay(&self, at: &Path, lower: &[PathBuf], upper: Option<&Upper>) -> io::Result<()> {
        let mut held = Vec::new();
        let mut name = |path: &PathBuf| {
            let layer = open(path)?;
            let name = path_of(&layer).display().to_string();
            held.push(layer);
            io::Result::Ok(name)
        };
        let lower = lower.iter().map(&mut name).collect::<io::Result<Vec<_>>>()?.join(":");
        let mut options = format!("userxattr,index=off,xino=off,lowerdir={lower}");
        if let Some(Upper { changes, work }) = upper {
            // Without `volatile`, unmounting would sync the whole disk.
            options += &format!(",volatile,upperdir={},workdir={}", name(changes)?, name(work)?);
        }
        let flags = if upper.is_some() { PLAIN } else { PLAIN | MountFlags::RDONLY };
        mount::mount("overlay", path_of(&self.place(at, true)?), "overlay", flags, &*CString::new(options)?)?;
        // The kernel makes these with mode 000, which would stop the user's own `rm -r`.
        let mut made = upper
            .iter()
            .flat_map(|it| ["work", "work/incompat", "work/incompat/volatile"].map(|name| it.work.join(name)));
        Ok(made.try_for_each(|directory| rustix::fs::chmod(directory, Mode::RWXU))?)
    }

    fn devices(&mut self, at: &Path) -> io::Result<()> {
        self.mount(at, &Mount::Temporary { bytes: 64 << 10 })?;
        for name in DEVICES {
            // A device on a read-only mount can be written, but its mode cannot be changed.
            self.bind(Path::new("/dev").join(name), &at.join(name), MOUNT_ATTR_NOSUID | MOUNT_ATTR_RDONLY)?;
        }
        DEVICE_LINKS.iter().try_for_each(|(name, target)| self.mount(&at.join(name), &Mount::Link(target.into())))?;
        let (terminals, flags) = (self.place(&at.join("pts"), true)?, MountFlags::NOSUID | MountFlags::NOEXEC);
        Ok(mount::mount("devpts", path_of(&terminals), "devpts", flags, c"newinstance,ptmxmode=666,mode=620,max=64")?)
    }

    /// Follows no link: an earlier program may have left one in a directory that it could write.
    fn find(&self, at: &Path) -> rustix::io::Result<OwnedFd> {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        rustix::fs::openat2(&self.top, at, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve)
    }

    /// Opens a mount point, which is made if it is missing.
    fn place(&self, at: &Path, directory: bool) -> io::Result<OwnedFd> {
        match self.find(at) {
            Err(Errno::NOENT) => {}
            found => return Ok(found?),
        }
        let ((parent, name), mode) = (self.parent(at)?, Mode::from(0o755));
        if directory {
            rustix::fs::mkdirat(parent, name, mode)?;
        } else {
            rustix::fs::mknodat(parent, name, FileType::RegularFile, mode, 0)?;
        }
        Ok(self.find(at)?)
    }

    fn parent<'a>(&self, at: &'a Path) -> io::Result<(OwnedFd, &'a std::ffi::OsStr)> {
        let (parent, name) = at.parent().zip(at.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.place(parent, true)?, name))
    }
}

fn tmpfs(at: &Path, options: &str) -> io::Result<()> {
    Ok(mount::mount("tmpfs", at, "tmpfs", PLAIN, &*CString::new(options)?)?)
}

fn open(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

fn path_of(descriptor: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}

fn is_directory(descriptor: &OwnedFd) -> io::Result<bool> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(descriptor)?.st_mode).is_dir())
}
