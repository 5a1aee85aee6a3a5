//! The operator's own files, which carry authority: owned, not links, and not writable by others.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

use policy::{Refusal, json, refusal, refuse};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Reads a file that others may read but not write. `None` if there is none.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>, Refusal> {
    read_closed_to(path, 0o022)
}

/// Reads a key, which others may not even read.
pub fn read_secret(path: &Path) -> Result<Option<zeroize::Zeroizing<Vec<u8>>>, Refusal> {
    Ok(read_closed_to(path, 0o077)?.map(Into::into))
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Refusal> {
    let parse = |bytes: Vec<u8>| json::read(&bytes).map_err(|fault| refusal!("{}: {fault}", path.display()));
    read(path)?.map(parse).transpose()
}

fn read_closed_to(path: &Path, bits: u32) -> Result<Option<Vec<u8>>, Refusal> {
    let unreadable = |error: io::Error| refusal!("cannot read {}: {error}", path.display());
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut file = match rustix::fs::open(path, flags, Mode::empty()) {
        Ok(file) => File::from(file),
        Err(Errno::NOENT) => return Ok(None),
        Err(Errno::LOOP) => refuse!("{} is a link; replace it with the file itself", path.display()),
        Err(error) => return Err(unreadable(error.into())),
    };
    let (directory, found) = (path.parent().unwrap_or(path), file.metadata().map_err(unreadable)?);
    check(directory, &fs::symlink_metadata(directory).map_err(unreadable)?, 0o022)?;
    check(path, &found, bits)?;
    let mut bytes = Vec::with_capacity(found.len() as usize + 1);
    file.read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(Some(bytes))
}

fn check(path: &Path, found: &Metadata, bits: u32) -> Result<(), Refusal> {
    let path = path.display();
    if !found.is_file() && !found.is_dir() {
        refuse!("{path} is a link or a special file; replace it with a real one");
    }
    if found.uid() != rustix::process::geteuid().as_raw() {
        refuse!("{path} belongs to another user; make it yours with chown");
    }
    if found.mode() & bits != 0 {
        let private = if found.is_dir() { 700 } else { 600 };
        refuse!("{path} is open to other users (mode {:04o}); run: chmod {private} '{path}'", found.mode() & 0o7777);
    }
    Ok(())
}

/// Makes a directory and its parents, for the owner alone, durably.
pub fn make_directory(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
    make_directory(parent)?;
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    File::open(parent)?.sync_all()
}

/// Replaces a file whole and durably.
pub fn write(path: &Path, bytes: &[u8], mode: u32) -> Result<(), Refusal> {
    put(path, bytes, mode, |file| file.persist(path))
}

/// Like [`write`], but a file that exists is left as it is.
pub fn write_new(path: &Path, bytes: &[u8], mode: u32) -> Result<(), Refusal> {
    put(path, bytes, mode, |file| match file.persist_noclobber(path) {
        Err(lost) if lost.error.kind() == io::ErrorKind::AlreadyExists => Ok(lost.file.into_file()),
        other => other,
    })
}

/// Removes what a crash during a [`write`] left in the directory of `path`.
pub fn remove_unfinished(path: &Path) {
    let entries = fs::read_dir(path.parent().unwrap_or(path)).into_iter().flatten().flatten();
    let unfinished = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b".tmp"));
    unfinished.for_each(|entry| _ = fs::remove_file(entry.path()));
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<(), Refusal> {
    write(path, format!("{:#}\n", json::value(value)).as_bytes(), 0o600)
}

fn put(
    path: &Path,
    bytes: &[u8],
    mode: u32,
    name: impl FnOnce(tempfile::NamedTempFile) -> Result<File, tempfile::PersistError>,
) -> Result<(), Refusal> {
    let directory = path.parent().unwrap_or(path);
    let steps = || {
        make_directory(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        name(file)?;
        File::open(directory)?.sync_all()
    };
    steps().map_err(|error: io::Error| refusal!("cannot write {}: {error}", path.display()))
}
