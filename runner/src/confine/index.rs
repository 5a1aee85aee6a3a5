//! Reads git's index, versions 2 to 4, to learn which paths are tracked.

use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use wire::git::common_directory;

/// Times, device, inode, mode, owner and size, which come before an entry's object name.
const STAT_BYTES: usize = 40;
const ASSUME_UNCHANGED: u8 = 0x80;
const MORE_FLAGS: u8 = 0x40;

pub struct Index {
    bytes: Vec<u8>,
    name_bytes: usize,
}

impl Index {
    pub fn read(git_dir: &Path, file: &str) -> Option<Self> {
        let config = std::fs::read(common_directory(git_dir).join("config")).unwrap_or_default();
        let is_sha256 = |line: &str| line.trim_start().starts_with("objectformat") && line.contains("sha256");
        let name_bytes = if String::from_utf8_lossy(&config).lines().any(is_sha256) { 32 } else { 20 };
        Some(Self { bytes: std::fs::read(git_dir.join(file)).ok()?, name_bytes })
    }

    fn number(&self, at: usize) -> Option<usize> {
        Some(u32::from_be_bytes(*self.bytes.get(at..)?.first_chunk()?) as usize)
    }

    /// Calls `each` with every path and the offset of its flags. Gives the offset after the last entry.
    fn entries(&self, mut each: impl FnMut(&[u8], usize)) -> Option<usize> {
        let version = self.number(4).filter(|version| self.bytes.starts_with(b"DIRC") && (2..=4).contains(version))?;
        let (mut at, mut path) = (12, Vec::new());
        for _ in 0..self.number(8)? {
            let (start, flags) = (at, at + STAT_BYTES + self.name_bytes);
            at = flags + if self.bytes.get(flags)? & MORE_FLAGS == 0 { 2 } else { 4 };
            // Version 4 says how much of the previous path to cut off, and gives only the rest.
            let cut = if version == 4 { self.varint(&mut at)? } else { path.len() };
            path.truncate(path.len().checked_sub(cut)?);
            let end = at + memchr::memchr(0, self.bytes.get(at..)?)?;
            path.extend(&self.bytes[at..end]);
            at = if version == 4 { end + 1 } else { start + (end + 1 - start).next_multiple_of(8) };
            each(&path, flags);
        }
        Some(at)
    }

    fn varint(&self, at: &mut usize) -> Option<usize> {
        let mut value = 0usize;
        loop {
            let byte = *self.bytes.get(*at)?;
            *at += 1;
            value += usize::from(byte & 0x7f);
            if byte & 0x80 == 0 {
                return Some(value);
            }
            value = value.checked_add(1)?.checked_mul(128)?;
        }
    }

    /// A split index keeps most entries in another file, which its first extension after `end` names.
    fn shared_file(&self, mut end: usize) -> Option<String> {
        while self.bytes.get(end..end + 4)? != b"link" {
            end += 8 + self.number(end + 4)?;
        }
        Some(format!("sharedindex.{}", hex::encode(self.bytes.get(end + 8..end + 8 + self.name_bytes)?)))
    }

    /// A copy in which git takes the hidden paths for unchanged, so that hiding them does not show as deleting them.
    pub fn assuming_unchanged(self, is_hidden: impl Fn(&Path) -> bool) -> Option<Vec<u8>> {
        let mut flags = Vec::new();
        self.entries(|path, at| flags.extend(is_hidden(OsStr::from_bytes(path).as_ref()).then_some(at)))?;
        let Self { mut bytes, name_bytes } = self;
        flags.into_iter().for_each(|at| bytes[at] |= ASSUME_UNCHANGED);
        // Zeros stand for "no checksum".
        let checksum = bytes.len().checked_sub(name_bytes)?;
        bytes[checksum..].fill(0);
        Some(bytes)
    }
}

/// The tracked files and the directories above them. Keyed hashes take a tenth of the memory of the paths.
#[derive(Default)]
pub struct Tracked {
    hashes: Vec<u64>,
    key: RandomState,
}

impl Tracked {
    /// What cannot be read counts as untracked, and so stays hidden.
    pub fn read(git_dir: &Path) -> Self {
        let mut tracked = Self::default();
        let shared =
            Index::read(git_dir, "index").and_then(|index| tracked.add(&index).and_then(|end| index.shared_file(end)));
        if let Some(index) = shared.and_then(|file| Index::read(git_dir, &file)) {
            tracked.add(&index);
        }
        tracked.hashes.sort_unstable();
        tracked.hashes.shrink_to_fit();
        tracked
    }

    fn add(&mut self, index: &Index) -> Option<usize> {
        let mut previous = Vec::new();
        index.entries(|path, _| {
            let new_parents = memchr::memchr_iter(b'/', path).filter(|slash| !previous.starts_with(&path[..=*slash]));
            self.hashes.extend(new_parents.chain([path.len()]).map(|end| self.key.hash_one(&path[..end])));
            path.clone_into(&mut previous);
        })
    }

    pub fn has(&self, path: &Path) -> bool {
        self.hashes.binary_search(&self.key.hash_one(path.as_os_str().as_bytes())).is_ok()
    }
}
