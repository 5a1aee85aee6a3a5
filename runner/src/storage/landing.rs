//! Carries out a `write-start` row: puts all its files in place, or none, and never over a person's edit.
//!
//! Each file has one spare name beside it. New content is synced and then given that name, and the two are exchanged,
//! which shows what was really displaced. So whatever has the spare name after a crash is whole: it is our new
//! content, the base, or a person's edit that must go back.

use std::collections::BTreeSet;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, fchown};

use policy::{Base, Refusal, RelPath, refusal};
use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags, openat, renameat_with, statat, unlinkat};
use rustix::io::Errno;
use wire::ledger::Row;

use super::{Body, Found, Shelf, Tree};

pub struct Landing<'a> {
    tree: &'a Tree,
    shelf: &'a Shelf,
    steps: Vec<Step<'a>>,
    /// How many steps may have been swapped.
    reached: usize,
}

struct Step<'a> {
    row: &'a Row,
    path: RelPath,
    spare: String,
    base: Base,
    new: Base,
}

/// A step with its directory open.
struct Spot<'a> {
    directory: OwnedFd,
    name: &'a str,
    spare: &'a str,
}

pub fn stale(path: &RelPath) -> Refusal {
    refusal!("{path} changed while the request was being served (stale base), and that edit was kept; read it again")
}

impl<'a> Landing<'a> {
    pub fn new(tree: &'a Tree, shelf: &'a Shelf, start: &'a Row) -> Self {
        let step = |(index, row): (usize, &'a Row)| {
            let (path, spare) = (row.path.as_ref()?.parse().ok()?, format!(".agentteams-{}-{index}", start.sid?));
            Some(Step { row, path, spare, base: row.base?, new: row.new.into() })
        };
        Self { tree, shelf, steps: start.files.iter().enumerate().filter_map(step).collect(), reached: usize::MAX }
    }

    /// Lands `contents`, one for each file. After an error, call [`Self::roll_back`].
    pub fn write(&mut self, contents: &[Option<Body>]) -> Result<(), Refusal> {
        self.reached = 0;
        for (step, body) in self.steps.iter().zip(contents) {
            let Some(body) = body else { continue };
            let bytes = self.shelf.load(body)?;
            let prepare = || {
                step.spot(self.tree.make_directory(step.path.split().0, 0o777)?).prepare(
                    &bytes,
                    step.row.mode,
                    step.row.executable,
                )
            };
            prepare().map_err(|error| self.tree.explain(&step.path, &error))?;
        }
        for step in &self.steps {
            self.reached += 1;
            let swap = || step.spot(self.tree.directory(step.path.split().0)?).swap(step.base, step.new);
            if !swap().map_err(|error| self.tree.explain(&step.path, &error))? {
                self.reached -= 1;
                return Err(stale(&step.path));
            }
        }
        self.tidy().map_err(|error| refusal!("the change cannot be made durable: {error}; check the disk"))
    }

    /// After a crash: finishes if every file is in place, and otherwise takes back those that are. Says which.
    pub fn recover(&self) -> io::Result<bool> {
        let mut whole = true;
        for step in &self.steps {
            whole &= match self.spot(step)? {
                Some(spot) => spot.rescue(step)? && spot.has_landed(step)?,
                None => false,
            };
        }
        if whole { self.tidy() } else { self.roll_back() }.map(|()| whole)
    }

    pub fn roll_back(&self) -> io::Result<()> {
        for (index, step) in self.steps.iter().enumerate().rev() {
            let Some(spot) = self.spot(step)? else { continue };
            if !spot.rescue(step)? || index >= self.reached || !spot.has_landed(step)? {
                continue;
            }
            // The displaced file itself goes back if it is still there, which needs no free space.
            if step.base == step.new || spot.see(spot.spare)? != Some(step.base) {
                spot.clear()?;
                if let Some(before) = step.row.before() {
                    let bytes = self.shelf.load(&Body::Kept(before)).map_err(io::Error::other)?;
                    spot.prepare(&bytes, step.row.base_mode, None)?;
                }
            }
            spot.swap(step.new, step.base)?;
        }
        self.tidy()?;
        self.steps.iter().for_each(|step| self.tree.remove_directories(&step.path, step.row.made_directories));
        Ok(())
    }

    /// Removes the spare names and syncs every directory that changed.
    fn tidy(&self) -> io::Result<()> {
        let mut directories = BTreeSet::new();
        for step in &self.steps {
            self.spot(step)?.map(|spot| spot.clear()).transpose()?;
            directories.extend(step.path.parents().rev().chain(["."]).take(1 + step.row.made_directories));
        }
        for directory in directories {
            if_there(self.tree.directory(directory).map_err(Into::into))?.map(rustix::fs::fsync).transpose()?;
        }
        Ok(())
    }

    fn spot(&self, step: &'a Step<'_>) -> io::Result<Option<Spot<'a>>> {
        Ok(if_there(self.tree.directory(step.path.split().0).map_err(Into::into))?.map(|it| step.spot(it)))
    }
}

/// `None` where the project is not as we expect, which is someone's doing. A failing disk stays an error.
fn if_there<T>(attempt: io::Result<T>) -> io::Result<Option<T>> {
    use Errno as E;
    match attempt.as_ref().map_err(Errno::from_io_error) {
        Err(Some(E::NOENT | E::EXIST | E::LOOP | E::NOTDIR | E::ISDIR | E::NXIO | E::FBIG | E::ACCESS | E::ROFS)) => {
            Ok(None)
        }
        _ => attempt.map(Some),
    }
}

/// The mode of a file that had `mode` once its execute bit is set or cleared.
fn with_execute(mode: u32, executable: Option<bool>) -> u32 {
    match executable {
        Some(true) => mode | 0o100 | (mode & 0o044) >> 2,
        Some(false) => mode & !0o111,
        None => mode,
    }
}

impl Step<'_> {
    fn spot(&self, directory: OwnedFd) -> Spot<'_> {
        Spot { directory, name: self.path.split().1, spare: &self.spare }
    }
}

impl Spot<'_> {
    /// `None` for anything that is neither absent nor a file that we could have written.
    fn see(&self, name: &str) -> io::Result<Option<Base>> {
        Ok(if_there(Found::at(&self.directory, name))?.map(|found| Body::base(found.as_ref().map(|it| &it.body))))
    }

    /// Says whether it happened.
    fn rename(&self, from: &str, to: &str, how: RenameFlags) -> io::Result<bool> {
        match renameat_with(&self.directory, from, &self.directory, to, how) {
            Err(Errno::NOENT | Errno::EXIST) => Ok(false),
            other => Ok(other.map(|()| true)?),
        }
    }

    fn partial(&self) -> String {
        format!("{}.part", self.spare)
    }

    fn prepare(&self, bytes: &[u8], mode: Option<u32>, executable: Option<bool>) -> io::Result<()> {
        let present = statat(&self.directory, self.name, AtFlags::SYMLINK_NOFOLLOW).ok();
        let exact = mode.or(present.map(|file| file.st_mode & 0o7777));
        // A new file gets what the umask leaves, like any other.
        let initial = if exact.is_some() { 0o600 } else { with_execute(0o666, executable) };
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(openat(&self.directory, self.partial(), flags, Mode::from(initial))?);
        file.write_all(bytes)?;
        if let Some(present) = present {
            // Only root can keep any owner, and others only a group of their own.
            let _ = fchown(&file, Some(present.st_uid), Some(present.st_gid))
                .or_else(|_| fchown(&file, None, Some(present.st_gid)));
        }
        if let Some(mode) = exact {
            file.set_permissions(Permissions::from_mode(with_execute(mode, executable)))?;
        }
        file.sync_all()?;
        self.rename(&self.partial(), self.spare, RenameFlags::empty()).map(drop)
    }

    /// Turns the file from `from` into `to`, which has the spare name. Says no, with nothing changed, if it is not `from`.
    fn swap(&self, from: Base, to: Base) -> io::Result<bool> {
        let moved = self.see(self.name)? == Some(from)
            && match (from, to) {
                (Base::Absent, _) => return self.rename(self.spare, self.name, RenameFlags::NOREPLACE),
                (_, Base::Absent) => self.rename(self.name, self.spare, RenameFlags::NOREPLACE)?,
                _ => self.rename(self.spare, self.name, RenameFlags::EXCHANGE)?,
            };
        if moved && self.see(self.spare)? != Some(from) {
            return self.put_back(Some(to)).map(|()| false);
        }
        Ok(moved)
    }

    /// Gives a displaced edit its name again. If the person has saved once more, over `placed`, that save stays.
    fn put_back(&self, mut placed: Option<Base>) -> io::Result<()> {
        while !self.rename(self.spare, self.name, RenameFlags::NOREPLACE)? {
            let edit = self.see(self.spare)?;
            if !self.rename(self.spare, self.name, RenameFlags::EXCHANGE)? || self.see(self.spare)? == placed {
                break;
            }
            placed = edit;
        }
        Ok(())
    }

    /// Puts back an edit that a crash left displaced. Says whether there was none.
    fn rescue(&self, step: &Step<'_>) -> io::Result<bool> {
        let ours = |seen| [Base::Absent, step.base, step.new].map(Some).contains(&seen);
        if ours(self.see(self.spare)?) {
            return Ok(true);
        }
        let present = self.see(self.name)?;
        if ours(present) { self.put_back(present).map(|()| false) } else { Ok(false) }
    }

    fn has_landed(&self, step: &Step<'_>) -> io::Result<bool> {
        if step.base != step.new {
            let unswapped = step.new != Base::Absent && self.see(self.spare)? == Some(step.new);
            return Ok(!unswapped && self.see(self.name)? == Some(step.new));
        }
        let wanted = step.row.mode.or(step.row.base_mode).map(|mode| with_execute(mode, step.row.executable));
        let found = if_there(Found::at(&self.directory, self.name))?.flatten();
        Ok(found.is_some_and(|found| Base::File(found.body.hash()) == step.new && Some(found.mode) == wanted))
    }

    fn clear(&self) -> io::Result<()> {
        let remove = |name: &str| if_there(unlinkat(&self.directory, name, AtFlags::empty()).map_err(Into::into));
        remove(self.spare).and_then(|_| remove(&self.partial())).map(drop)
    }
}
