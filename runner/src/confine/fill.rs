//! The layer between the real tree and a command's changes. It holds staged files, and covers hidden ones.
//!
//! What it holds is also what the dispatch's caches were built from. Build tools go by modification times, so a file
//! that changes here gets a new one, and when a file goes back to an older state the caches must go.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use policy::{Refusal, Sha256, limits};

use super::below;
use super::dir::{Dir, Kind, Status, TICK, parents};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Stands in for a file with credentials.
    Veil,
    /// An agent wrote it.
    Agent,
    /// A command wrote it.
    Output,
    /// A copy of the real file, which had this status. Only the time differs.
    Touched(Status),
}

#[derive(Clone, Copy)]
struct File {
    hash: Sha256,
    executable: bool,
    origin: Origin,
    written: SystemTime,
}

pub type Content<'a> = Box<dyn Fn() -> Result<Vec<u8>, Refusal> + 'a>;

pub enum Wanted<'a> {
    Absent,
    File { hash: Sha256, executable: Option<bool>, origin: Origin, content: Content<'a> },
}

pub struct Fill {
    layer: Dir,
    /// `None` is a path that is made absent.
    held: BTreeMap<PathBuf, Option<File>>,
}

impl Fill {
    pub fn new(layer: Dir) -> Self {
        Self { layer, held: BTreeMap::new() }
    }

    pub fn layer(&self) -> &Dir {
        &self.layer
    }

    /// Makes the layer hold what is wanted. Says whether the caches are void, because something was withdrawn or
    /// because `changes` would cover what is new.
    pub fn sync(&mut self, real: &Dir, changes: &Dir, mut wanted: BTreeMap<PathBuf, Wanted<'_>>) -> io::Result<bool> {
        // A whiteout with nothing under it would be listed as a file that cannot be opened.
        wanted.retain(|path, it| !matches!(it, Wanted::Absent) || real.status(path).is_some());
        let (mut void, unwanted) = (false, self.held.iter().filter(|(path, _)| !wanted.contains_key(*path)));
        for (path, held) in unwanted.map(|(path, held)| (path.clone(), *held)).collect::<Vec<_>>() {
            let now = real.status(&path);
            let is_covered = || path.ancestors().any(|above| wanted.contains_key(above));
            void |= match held {
                None => now.is_some(),
                Some(File { origin: Origin::Touched(then), .. }) if now == Some(then) && !is_covered() => continue,
                Some(File { origin: Origin::Touched(_) | Origin::Veil, .. }) => false,
                Some(file) => !(now.is_some_and(|it| has_landed(file, it)) && real.hash(&path).ok() == Some(file.hash)),
            };
            self.take_out(&path)?;
        }
        for (path, wanted) in wanted {
            let held = self.held.get(&path).copied();
            match wanted {
                Wanted::Absent if matches!(held, Some(None)) => continue,
                Wanted::Absent => self.put_absent(real, &path)?,
                Wanted::File { hash, executable, origin, content } => {
                    let executable = executable.unwrap_or_else(|| real.status(&path).is_some_and(is_executable_file));
                    if held.flatten().is_some_and(|it| (it.hash, it.executable) == (hash, executable)) {
                        continue;
                    }
                    let modified = next_time(&path, self.locate(real, &path).map(|(_, status)| status));
                    self.put_file(real, &path, &content().map_err(io::Error::other)?, executable, origin, modified)?;
                }
            }
            void |= changes.shadows(&path);
        }
        Ok(void)
    }

    /// Makes staged files newer than whatever was built in the real project, keeping their order. Outputs are made
    /// newer only if asked, because a rule must still run again when the operator has edited its input.
    pub fn renew(&mut self, outputs_too: bool) -> io::Result<()> {
        let due = |file: &File| file.origin == Origin::Agent || (outputs_too && file.origin == Origin::Output);
        let paths = self.held.iter().filter(|(_, held)| held.as_ref().is_some_and(due)).map(|(path, _)| path);
        let mut files: Vec<_> = paths.filter_map(|path| Some((self.layer.status(path)?, path))).collect();
        files.sort_by_key(|(status, _)| status.modified);
        files.into_iter().try_for_each(|(old, path)| self.layer.set_modified(path, SystemTime::now().max(old.modified)))
    }

    /// Takes in a file as a command left it. If the engine does not stage it, the next sync withdraws it.
    pub fn adopt(&mut self, real: &Dir, path: &Path, content: &[u8], left: Status, changed: bool) -> io::Result<()> {
        let origin = match (self.held.get(path).copied().flatten().map(|file| file.origin), real.status(path)) {
            (Some(Origin::Agent), _) => Origin::Agent,
            (Some(origin), _) if !changed => origin,
            (None, Some(status)) if !changed => Origin::Touched(status),
            _ => Origin::Output,
        };
        // Put back with an earlier time, it would look older than what was built while it held something else.
        let modified = if !changed && left.modified < left.changed {
            next_time(path, Some(Status { modified: left.changed, ..left }))
        } else {
            left.modified.min(SystemTime::now())
        };
        self.put_file(real, path, content, left.executable(), origin, modified)
    }

    /// Shows a real file with another time, unless the layer covers it. False if it cannot be copied.
    pub fn redate(&mut self, real: &Dir, path: &Path, status: Status, modified: SystemTime) -> io::Result<bool> {
        if !self.layer.shadows(path) {
            let Ok(content) = real.read(path, limits::FILE_BYTES) else { return Ok(false) };
            self.put_file(real, path, &content, status.executable(), Origin::Touched(status), modified)?;
        }
        Ok(true)
    }

    pub fn adopt_delete(&mut self, real: &Dir, path: &Path) -> io::Result<()> {
        if real.status(path).is_some() { self.put_absent(real, path) } else { self.take_out(path) }
    }

    /// Whether a staged file is at or below the path.
    pub fn stages(&self, top: &Path) -> bool {
        let staged = |file: File| matches!(file.origin, Origin::Agent | Origin::Output);
        below(&self.held, top).any(|path| self.held[path].is_some_and(staged))
    }

    /// What the view has at the path before a command changes it, and in which tree.
    pub fn locate<'a>(&'a self, real: &'a Dir, path: &Path) -> Option<(&'a Dir, Status)> {
        let tree = if self.layer.shadows(path) { &self.layer } else { real };
        tree.status(path).filter(|status| status.kind != Kind::Whiteout).map(|status| (tree, status))
    }

    fn put_file(
        &mut self,
        real: &Dir,
        path: &Path,
        content: &[u8],
        executable: bool,
        origin: Origin,
        modified: SystemTime,
    ) -> io::Result<()> {
        let on_disk = real.status(path).filter(|it| it.kind == Kind::File).map_or(0o644, |it| it.mode) | 0o400;
        let mode = match (executable, on_disk & 0o100 != 0) {
            (true, false) => on_disk | (on_disk & 0o444) >> 2,
            (false, true) => on_disk & !0o111,
            _ => on_disk,
        };
        if self.make_parents(real, path)? {
            self.layer.remove(path)?;
            self.layer.write_new(path, content, mode, modified)?;
        }
        let file = File { hash: Sha256::of(content), executable, origin, written: SystemTime::now() };
        self.held.insert(path.into(), Some(file));
        Ok(())
    }

    fn put_absent(&mut self, real: &Dir, path: &Path) -> io::Result<()> {
        if self.layer.kind(path) == Some(Kind::Directory) {
            self.layer.set_opaque(path, true)?;
        } else if self.make_parents(real, path)? {
            self.layer.remove(path)?;
            self.layer.make_whiteout(path)?;
        }
        self.held.insert(path.into(), None);
        Ok(())
    }

    /// False if a staged file has taken the place of one of them, which covers the path already.
    fn make_parents(&self, real: &Dir, path: &Path) -> io::Result<bool> {
        for parent in parents(path) {
            let found = self.layer.kind(parent);
            match found {
                Some(Kind::Directory) => continue,
                Some(Kind::File) => return Ok(false),
                _ => self.layer.remove(parent)?,
            }
            let on_disk = real.status(parent).filter(|it| it.kind == Kind::Directory);
            self.layer.make_directory(parent, on_disk.map_or(0o755, |it| it.mode))?;
            if found == Some(Kind::Whiteout) {
                self.layer.set_opaque(parent, true)?;
            }
        }
        Ok(true)
    }

    fn take_out(&mut self, path: &Path) -> io::Result<()> {
        self.held.remove(path);
        if self.layer.kind(path) == Some(Kind::Directory) {
            self.layer.set_opaque(path, false)?;
        } else {
            self.layer.remove(path)?;
            // What the file covered is put back by the rest of the sync.
            let covered: Vec<_> = below(&self.held, path).cloned().collect();
            for path in covered {
                self.held.remove(&path);
            }
        }
        let mut unheld = path.ancestors().take_while(|it| !it.as_os_str().is_empty() && !self.held.contains_key(*it));
        unheld.all(|it| self.layer.status(it).is_none() || self.layer.remove_if_empty(it));
        Ok(())
    }
}

fn is_executable_file(status: Status) -> bool {
    status.kind == Kind::File && status.executable()
}

/// A real file that merely has the same bytes may be older than what was built from another version in between.
fn has_landed(file: File, real: Status) -> bool {
    real.kind == Kind::File && real.modified + TICK >= file.written
}

/// Python trusts a compiled file while its source has the same size and the same whole second.
fn next_time(path: &Path, previous: Option<Status>) -> SystemTime {
    let now = SystemTime::now();
    let second = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    match previous.filter(|_| path.extension().is_some_and(|end| end == "py")) {
        Some(previous) => now.max(SystemTime::UNIX_EPOCH + Duration::from_secs(second(previous.modified) + 1)),
        None => now,
    }
}
