//! One tree as a dispatch sees it: the real files, a [`Fill`] over them, and a command's changes on top.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use policy::limits;
use sandbox::{Mount, Upper};

use super::Overlaid;
use super::dir::{Dir, Kind, Status, TICK, make_private};
use super::fill::{Fill, Origin, Wanted};
use super::harvest::Harvest;
use super::ignored::Ignored;
use super::survey::{Cover, Veil};
use super::watch::Changes;

pub struct View {
    pub root: PathBuf,
    pub fill: Fill,
    /// Between commands it holds only caches.
    pub upper: Dir,
    work: PathBuf,
    caught_up: SystemTime,
    /// When the last command ended. Nothing in the caches is newer.
    pub ended: SystemTime,
    /// Real files that were saved while it ran. What it built from their old content may look newer than they do.
    overtaken: Vec<(PathBuf, Status)>,
}

impl View {
    pub fn create(root: &Path, layers: &Path) -> io::Result<Self> {
        let (fill, upper, work) =
            (Dir::create(&layers.join("fill"))?, Dir::create(&layers.join("upper"))?, layers.join("work"));
        make_private(&work)?;
        let (fill, never) = (Fill::new(fill), SystemTime::UNIX_EPOCH);
        Ok(Self { root: root.into(), fill, upper, work, caught_up: never, ended: never, overtaken: Vec::new() })
    }

    pub fn mount(&self, writable: bool) -> Mount {
        let upper = writable.then(|| Upper { changes: self.upper.path().into(), work: self.work.clone() });
        Mount::Overlay { lower: vec![self.fill.layer().path().into(), self.root.clone()], upper }
    }

    /// Hides what the veil covers, unless it is in `opened`, and lays the staged changes over that. Says whether the
    /// caches are void.
    pub fn show(&mut self, real: &Dir, veil: &Veil, opened: &[PathBuf], staged: &[Overlaid]) -> io::Result<bool> {
        let mut wanted = BTreeMap::new();
        for (path, cover) in veil {
            let Ok(inside) = path.strip_prefix(&self.root) else { continue };
            let want = match cover {
                Cover::Absent if opened.contains(path) => continue,
                Cover::Absent => Wanted::Absent,
                Cover::Replaced { content, hash } => {
                    let content = Box::new(|| Ok(content.clone()));
                    Wanted::File { hash: *hash, executable: None, origin: Origin::Veil, content }
                }
            };
            wanted.insert(inside.to_owned(), want);
        }
        for Overlaid { path, new, executable, content } in staged {
            let file = |hash| Wanted::File {
                hash,
                executable: *executable,
                origin: Origin::Agent,
                content: Box::new(content),
            };
            wanted.insert(path.as_str().into(), new.map_or(Wanted::Absent, file));
        }
        let mut void = self.fill.sync(real, &self.upper, wanted)?;
        // They keep their order, and stay older than what was saved after the command.
        self.overtaken.sort_by_key(|(_, status)| status.modified);
        for (rank, (path, status)) in (0..).zip(self.overtaken.drain(..)) {
            void = void || !self.fill.redate(real, &path, status, self.ended + Duration::from_micros(rank))?;
        }
        Ok(void)
    }

    /// Keeps caches right after others changed the real project. Says whether they are void.
    pub fn catch_up(&mut self, real: &Dir, mut ignored: Ignored<'_>, changes: &Changes) -> io::Result<bool> {
        let since = std::mem::replace(&mut self.caught_up, SystemTime::now());
        if changes.incomplete {
            return self.fill.renew(true).map(|()| true);
        }
        let mut built = false;
        for path in &changes.paths {
            let cache = ignored.top(path);
            built |= cache.is_some();
            // A file that was put back with its old time looks built already, and what old rules ignored would be
            // blamed on the next command.
            let source = cache.is_none().then(|| real.status(path)).flatten().filter(|it| it.kind == Kind::File);
            let backdated = source.is_some_and(|it| it.modified + TICK < since);
            if backdated || (cache.is_none() && path.ends_with(".gitignore")) {
                self.overtaken.clear();
                return self.fill.renew(true).map(|()| true);
            }
            self.overtaken.extend(source.filter(|it| it.modified <= self.ended).map(|it| (path.clone(), it)));
            // A private copy must not outlast a newer real one, nor be mixed with it.
            if self.upper.shadows(path) && self.upper.remove(cache.unwrap_or(path)).is_err() {
                self.upper.clear("".as_ref())?;
            }
        }
        if !changes.paths.is_empty() {
            self.fill.renew(built)?;
        }
        Ok(false)
    }

    /// Moves a command's accepted changes down into the fill, and leaves only its caches on top.
    pub fn settle(&mut self, real: &Dir, harvest: &Harvest) -> io::Result<()> {
        // Deletes go first: a file may take the place of a directory, or the other way round.
        for (output, _) in harvest.outputs.iter().filter(|(output, _)| output.content.is_none()) {
            self.fill.adopt_delete(real, output.path.as_ref())?;
        }
        for (output, left) in &harvest.outputs {
            if let Some((content, left)) = output.content.as_ref().zip(*left) {
                self.fill.adopt(real, output.path.as_ref(), content, left, true)?;
            }
        }
        // The command may have built from other content before it put this back.
        for (path, left) in harvest.touched.iter().filter(|(_, left)| left.size <= limits::FILE_BYTES as u64) {
            self.fill.adopt(real, path, &self.upper.read(path, limits::FILE_BYTES)?, *left, false)?;
        }
        harvest.spent.iter().try_for_each(|path| self.upper.remove(path))?;
        let kept = harvest.opened.iter().rev().filter(|directory| !self.upper.remove_if_empty(directory));
        kept.into_iter().try_for_each(|directory| self.upper.set_opaque(directory, false))
    }
}
