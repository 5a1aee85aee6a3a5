//! What a sandbox holds and what runs in it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The whole file system of a sandbox, by real absolute path. A mount covers those above it. Unless `/` is listed,
/// nothing else exists.
pub type Mounts = BTreeMap<PathBuf, Mount>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub mounts: Mounts,
    /// The host's network in place of a private loopback. It needs Landlock ABI 6.
    pub network: bool,
    /// The program stays in the caller's session, so that it can use the terminal. It needs Landlock ABI 6.
    pub terminal: bool,
    pub limits: Option<Limits>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mount {
    /// The host's file or tree at the same path, read-only. Below Landlock ABI 9 its sockets can be reached.
    ReadOnly,
    /// Like `ReadOnly`, with its sockets out of reach on every kernel. Below ABI 9 it cannot hold a mount point.
    Sealed,
    /// This file or tree of the host, written in place.
    Writable(PathBuf),
    /// Directories of the host laid over each other, topmost first. Without `upper` it is read-only.
    Overlay { lower: Vec<PathBuf>, upper: Option<Upper> },
    /// An empty directory in memory.
    Temporary { bytes: u64 },
    /// Covers what is there, if anything, with something empty that cannot be opened.
    Hidden,
    /// A read-only file with this text.
    Text(String),
    /// A symbolic link with this target, unless something is there already.
    Link(PathBuf),
    /// `null`, `zero`, `random` and the like, and private pseudo-terminals. `shm` is left to a mount of its own.
    Devices,
    /// The sandbox's own processes.
    Proc,
}

/// Where an overlay's changes go. `work` is an empty directory on the same file system.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Upper {
    pub changes: PathBuf,
    pub work: PathBuf,
}

/// For a program that is not trusted with the host's resources. It also loses `fallocate`, which could fill a disk
/// faster than anyone can watch, and core dumps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub processes: u64,
    /// The directory of a cgroup to run in.
    pub cgroup: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    /// A path in the sandbox. PATH is not searched.
    pub path: PathBuf,
    pub args: Vec<OsString>,
    /// The whole environment.
    pub env: Vec<(OsString, OsString)>,
    pub cwd: PathBuf,
    /// The size that no file may be made to exceed.
    pub file_bytes: Option<u64>,
}
