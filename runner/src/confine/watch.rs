//! Keeps, by inotify, the list of paths in a tree that may have to be hidden, and tells listeners what changed.
//!
//! The kernel queues an event before the call that caused it returns. So reading the queue just before a command
//! starts gives an exact list, with no thread and no walk.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::dir::{Dir, Kind, Status};
use super::notable::{Notable, Zone};
use super::{below, locked};

const EVENTS: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::ONLYDIR)
    .union(WatchFlags::DONT_FOLLOW)
    .union(WatchFlags::EXCL_UNLINK);

/// More changed paths than this are not told apart.
const PATHS_TOLD: usize = 4096;

/// What others have changed in the real project, outside git's directories.
#[derive(Clone, Default)]
pub struct Changes {
    pub paths: BTreeSet<PathBuf>,
    /// Anything else may have changed too.
    pub incomplete: bool,
}

impl Changes {
    fn add<'a>(&mut self, mut paths: impl Iterator<Item = &'a PathBuf>) {
        while self.paths.len() <= PATHS_TOLD
            && let Some(path) = paths.next()
        {
            self.paths.insert(path.clone());
        }
        self.incomplete |= self.paths.len() > PATHS_TOLD;
    }
}

/// The paths outside git's directories. A directory has no status, because what is in it speaks for itself.
type Listing = HashMap<PathBuf, Option<Status>>;

pub struct Watch {
    root: PathBuf,
    zone: Zone,
    inode: Option<u64>,
    /// `None` if the host has too few watches. Then every refresh walks the tree.
    queue: Option<OwnedFd>,
    /// Kept only without a queue, to tell what changed between two walks.
    listing: Option<Listing>,
    watched: HashMap<i32, (PathBuf, Zone)>,
    by_path: BTreeMap<PathBuf, i32>,
    notable: BTreeMap<PathBuf, Notable>,
    listeners: Vec<Weak<Mutex<Changes>>>,
}

impl Watch {
    /// Nothing is read before the first refresh.
    pub fn new(root: PathBuf, zone: Zone) -> Self {
        let (watched, by_path, notable, listeners) = Default::default();
        Self { root, zone, inode: None, queue: None, listing: None, watched, by_path, notable, listeners }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn notable(&self) -> &BTreeMap<PathBuf, Notable> {
        &self.notable
    }

    /// Each later refresh adds to what this gives.
    pub fn listen(&mut self) -> Arc<Mutex<Changes>> {
        let listener = Arc::default();
        self.listeners.retain(|it| it.strong_count() > 0);
        self.listeners.push(Arc::downgrade(&listener));
        listener
    }

    /// Catches up with the disk. Says whether a notable path, or anything of git's, may have changed.
    pub fn refresh(&mut self) -> io::Result<bool> {
        let inode = Status::of(&self.root).map(|status| status.inode);
        // Taken, so that after an error the next refresh starts afresh.
        let news = match self.events().filter(|_| self.inode.take() == inode) {
            Some(events) if events.is_empty() => false,
            Some(events) => self.follow(events)?,
            None => self.start_afresh().map(|()| true)?,
        };
        self.inode = inode;
        Ok(news)
    }

    /// The paths that events name, each with its directory's zone. `None` if some were lost.
    fn events(&self) -> Option<BTreeMap<PathBuf, Zone>> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let (mut reader, mut paths) = (inotify::Reader::new(self.queue.as_ref()?, &mut buffer), BTreeMap::new());
        loop {
            let event = match reader.next() {
                Ok(event) if !event.events().intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT) => event,
                Err(Errno::AGAIN) => return Some(paths),
                _ => return None,
            };
            match (self.watched.get(&event.wd()), event.file_name()) {
                (Some((directory, zone)), Some(name)) => {
                    paths.insert(directory.join(OsStr::from_bytes(name.to_bytes())), *zone);
                }
                // A root made again may get its old inode number.
                (Some((root, _)), None) if root.as_os_str().is_empty() && event.events() == ReadFlags::IGNORED => {
                    return None;
                }
                _ => {}
            }
        }
    }

    fn follow(&mut self, events: BTreeMap<PathBuf, Zone>) -> io::Result<bool> {
        let in_project = || events.iter().filter(|(_, zone)| **zone != Zone::Git).map(|(path, _)| path);
        self.tell(|changes| changes.add(in_project()));
        let before = self.notable.len();
        // All are forgotten first, because a directory that was moved has one watch and two of these paths.
        events.keys().for_each(|path| self.forget(path));
        let (between, tree) = (self.notable.len(), Dir::open(&self.root)?);
        let mut last: Option<&PathBuf> = None;
        for (path, zone) in &events {
            if last.is_some_and(|above| path.starts_with(above)) {
                continue;
            }
            last = Some(path);
            if let Some(inner) = tree.kind(path).and_then(|kind| self.note(&tree, path, kind == Kind::Directory, *zone))
            {
                self.scan(&tree, path.clone(), inner, None)?;
            }
        }
        Ok(before != between || between != self.notable.len() || in_project().count() < events.len())
    }

    fn start_afresh(&mut self) -> io::Result<()> {
        (self.watched, self.by_path, self.notable, self.inode) = Default::default();
        self.queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        let (before, tree, mut now) = (self.listing.take(), Dir::open(&self.root)?, Listing::new());
        self.scan(&tree, PathBuf::new(), self.zone, before.is_some().then_some(&mut now))?;
        if let Some(before) = before {
            let changed = || now.iter().filter(|(path, it)| before.get(*path) != Some(*it)).map(|(path, _)| path);
            self.tell(|changes| changes.add(changed().chain(before.keys().filter(|path| !now.contains_key(*path)))));
        } else {
            self.tell(|changes| changes.incomplete = true);
            if self.queue.is_none() {
                self.scan(&tree, PathBuf::new(), self.zone, Some(&mut now))?;
            }
        }
        self.listing = self.queue.is_none().then_some(now);
        Ok(())
    }

    fn tell(&self, add: impl Fn(&mut Changes)) {
        self.listeners.iter().filter_map(Weak::upgrade).for_each(|listener| add(&mut locked(&listener)));
    }

    fn forget(&mut self, top: &Path) {
        for path in below(&self.notable, top).cloned().collect::<Vec<_>>() {
            self.notable.remove(&path);
        }
        for path in below(&self.by_path, top).cloned().collect::<Vec<_>>() {
            if let (Some(watch), Some(queue)) = (self.by_path.remove(&path), &self.queue) {
                self.watched.remove(&watch);
                let _ = inotify::remove_watch(queue, watch);
            }
        }
    }

    /// Gives the zone inside the path, if that needs watching.
    fn note(&mut self, tree: &Dir, path: &Path, is_directory: bool, zone: Zone) -> Option<Zone> {
        let (notable, inner) = zone.judge(tree, path, is_directory);
        self.notable.extend(notable.map(|notable| (path.to_owned(), notable)));
        inner.filter(|_| is_directory)
    }

    fn scan(&mut self, tree: &Dir, top: PathBuf, zone: Zone, mut listing: Option<&mut Listing>) -> io::Result<()> {
        let mut waiting = vec![(top, zone)];
        while let Some((directory, zone)) = waiting.pop() {
            // Watch first, then list: what appears between the two is seen twice, not missed.
            self.add_watch(&directory, zone);
            let names = match tree.list(&directory) {
                Ok(names) => names,
                Err(error) if directory.as_os_str().is_empty() => return Err(error),
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => continue,
                Err(_) => {
                    // It could hold anything, and a command could open it up in its view.
                    self.notable.insert(directory, Notable::Private);
                    continue;
                }
            };
            for (name, is_directory) in names {
                let path = directory.join(name);
                if let Some(listing) = listing.as_mut().filter(|_| zone != Zone::Git) {
                    listing.insert(path.clone(), if is_directory { None } else { tree.status(&path) });
                }
                waiting.extend(self.note(tree, &path, is_directory, zone).map(|inner| (path, inner)));
            }
        }
        Ok(())
    }

    fn add_watch(&mut self, directory: &Path, zone: Zone) {
        let Some(queue) = &self.queue else { return };
        match inotify::add_watch(queue, self.root.join(directory), EVENTS) {
            Ok(watch) => {
                // Moved since the queue was read: the event for its old path must not take the watch away.
                if let Some((old, _)) = self.watched.insert(watch, (directory.into(), zone)) {
                    self.by_path.remove(&old);
                }
                self.by_path.insert(directory.into(), watch);
            }
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => {}
            Err(_) => self.queue = None,
        }
    }
}
