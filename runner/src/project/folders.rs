//! The runner's folders in a project. Agents can write in some of them, so all is done beneath held descriptors.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use policy::{Refusal, refusal};
use rustix::fs::{AtFlags, Dir, FlockOperation, Mode, OFlags, openat, statat, unlinkat};
use rustix::io::Errno;
use wire::places::{
    ACKS, HEARTBEATS, MCP_REQUESTS, PLAIN_RESULTS, PROJECT_FOLDERS, REQUESTS, RUNNER_LOCK, SEALED_RESULTS,
};
use wire::request::Channel;
use wire::{Blank, RequestId};

use crate::storage::Tree;

pub struct Folders {
    pub tree: Tree,
    pub tops: Vec<OwnedFd>,
    requests: OwnedFd,
    mcp_requests: OwnedFd,
    pub acks: OwnedFd,
    pub sealed: OwnedFd,
    pub plain: OwnedFd,
    lock: File,
    heartbeats: Vec<File>,
}

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or((".", path))
}

/// Only the spelling that we would use ourselves, so that the name can be rebuilt from the id.
pub fn id_in(name: &str, suffix: &str) -> Option<RequestId> {
    name.strip_suffix(suffix).filter(|id| !id.contains(char::is_uppercase))?.parse().ok()
}

/// The suffix of the file whose appearance says that a request is complete.
pub fn marker(channel: Channel) -> &'static str {
    if channel == Channel::Mcp { ".json" } else { ".ready" }
}

impl Folders {
    /// Takes the project's lock and makes whatever is missing.
    pub fn open(root: &Path) -> Result<Self, Refusal> {
        let tree = Tree::open(root)?;
        let failed =
            |path: &str, error: io::Error| refusal!("{path} cannot be made: {error}; remove what is in its way");
        let top = |path: &str| {
            let directory = tree.make_directory(path, 0o700)?;
            if !exists(&directory, ".gitignore") {
                put(&directory, ".gitignore", b"*\n")?;
            }
            Ok(directory)
        };
        let tops = PROJECT_FOLDERS
            .iter()
            .map(|path| top(path).map_err(|error| failed(path, error)))
            .collect::<Result<_, _>>()?;
        let lock = || {
            let (directory, name) = split(RUNNER_LOCK);
            let flags = OFlags::CREATE | OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let lock = openat(tree.directory(directory)?, name, flags, Mode::from(0o600))?;
            rustix::fs::flock(&lock, FlockOperation::NonBlockingLockExclusive).map(|()| File::from(lock))
        };
        let lock = lock().map_err(|error| match error {
            Errno::WOULDBLOCK => refusal!("another runner holds {RUNNER_LOCK}; stop that one"),
            _ => failed(RUNNER_LOCK, error.into()),
        })?;
        let folder = |path: &str| {
            // A file or link in a queue's place is junk, and would keep the project from even answering.
            let _ = tree.directory(split(path).0).and_then(|parent| unlinkat(parent, split(path).1, AtFlags::empty()));
            tree.make_directory(path, 0o700).map_err(|error| failed(path, error.into()))
        };
        let (requests, mcp_requests, acks) = (folder(REQUESTS)?, folder(MCP_REQUESTS)?, folder(ACKS)?);
        let (sealed, plain) = (folder(SEALED_RESULTS)?, folder(PLAIN_RESULTS)?);
        Ok(Self { tree, tops, requests, mcp_requests, acks, sealed, plain, lock, heartbeats: Vec::new() })
    }

    pub fn queue(&self, channel: Channel) -> &OwnedFd {
        match channel {
            Channel::Orchestrator => &self.requests,
            Channel::Mcp => &self.mcp_requests,
        }
    }

    /// Whether clients that go by the paths reach the folders that we hold.
    pub fn are_in_place(&self) -> bool {
        let held = [&self.requests, &self.mcp_requests, &self.acks, &self.sealed, &self.plain];
        let paths = [REQUESTS, MCP_REQUESTS, ACKS, SEALED_RESULTS, PLAIN_RESULTS];
        self.tree.is_in_place()
            && self.tree.holds(RUNNER_LOCK, &self.lock)
            && paths.iter().zip(held).all(|(path, held)| self.tree.holds(path, held))
            && self.tops.iter().all(|top| exists(top, ".gitignore"))
    }

    /// Once the files exist they are overwritten in place, which also works on a full disk.
    pub fn beat(&mut self) {
        let now = jiff::Timestamp::now().as_second().to_string();
        let overwrite =
            |(path, file): (&&str, &File)| self.tree.holds(path, file) && file.write_all_at(now.as_bytes(), 0).is_ok();
        if HEARTBEATS.iter().zip(&self.heartbeats).map(overwrite).filter(|done| *done).count() < HEARTBEATS.len() {
            let create = |path: &str| put(self.tree.directory(split(path).0)?, split(path).1, now.as_bytes());
            // Clients wait for the first of the two, so it comes last.
            self.heartbeats = HEARTBEATS.iter().rev().filter_map(|path| create(path).ok()).collect();
            self.heartbeats.reverse();
        }
    }

    pub fn stop_beating(&self) {
        for (directory, name) in HEARTBEATS.map(split) {
            let _ = self.tree.directory(directory).and_then(|directory| unlinkat(directory, name, AtFlags::empty()));
        }
    }
}

/// Makes a file appear whole. Nothing here needs to outlast a power loss.
pub fn put(directory: impl AsFd, name: &str, bytes: &[u8]) -> io::Result<File> {
    put_in(&mut Blank::default(), directory, name, bytes)
}

pub fn put_in(blank: &mut Blank, directory: impl AsFd, name: &str, bytes: &[u8]) -> io::Result<File> {
    let temporary = format!(".{name}.tmp");
    let mut create = || blank.create(&directory, temporary.as_ref());
    let mut file = create().or_else(|_| remove(&directory, &temporary).and(create()))?;
    let placed =
        file.write_all(bytes).and_then(|()| Ok(rustix::fs::renameat(&directory, &temporary, &directory, name)?));
    placed.inspect_err(|_| _ = remove(&directory, &temporary)).map(|()| file)
}

pub fn exists(directory: impl AsFd, name: &str) -> bool {
    statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).is_ok()
}

/// Succeeds if the name is gone afterwards.
pub fn remove(directory: impl AsFd, name: &str) -> rustix::io::Result<()> {
    match unlinkat(&directory, name, AtFlags::empty()) {
        Err(Errno::NOENT) => Ok(()),
        Err(Errno::ISDIR) => unlinkat(&directory, name, AtFlags::REMOVEDIR),
        other => other,
    }
}

pub fn names(directory: impl AsFd) -> impl Iterator<Item = String> {
    let entries = Dir::read_from(directory).into_iter().flatten().map_while(Result::ok);
    entries.filter_map(|entry| entry.file_name().to_str().ok().map(String::from))
}
