//! A model of a disk under a page cache: what programs see, and what a power loss can leave of it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;

const SECTOR: usize = 512;
const MODE: u32 = 0o7777;
/// Left as they are: a start discards the layers, and only `init` writes the pinned copies.
pub const NOT_MODELLED: [&str; 2] = ["layers", "pinned"];

/// Each file's mode and bytes. A directory has none.
pub type Image = BTreeMap<PathBuf, Option<(u32, Vec<u8>)>>;

/// What a system call does to a path.
#[derive(Clone, Debug)]
pub enum Effect {
    Create(u32),
    MakeDirectory,
    Remove,
    Rename {
        to: PathBuf,
        exchange: bool,
    },
    /// At the end, if there is no offset.
    Write(Option<usize>, Vec<u8>),
    Truncate(usize),
    SetMode(u32),
    Sync,
    FailedSync,
}

/// What a power loss takes of that which was not synced.
#[derive(Clone, Copy, Debug)]
pub enum Loss {
    Everything,
    /// Names stay, content goes.
    Content,
    /// Any sectors of a file, and the last changes to each directory.
    Random(u64),
}

#[derive(Clone)]
enum Change {
    Write(usize, Vec<u8>),
    Truncate(usize),
    Mode(u32),
    Names(Vec<(OsString, Option<usize>)>),
}

#[derive(Clone, Default)]
struct Inode {
    /// `None` for a directory.
    mode: Option<u32>,
    bytes: Vec<u8>,
    names: BTreeMap<OsString, usize>,
}

impl Inode {
    fn apply(&mut self, change: &Change) {
        match change {
            Change::Write(at, bytes) => {
                self.bytes.resize(self.bytes.len().max(at + bytes.len()), 0);
                self.bytes[*at..][..bytes.len()].copy_from_slice(bytes);
            }
            Change::Truncate(length) => self.bytes.resize(*length, 0),
            Change::Mode(mode) => self.mode = Some(mode & MODE),
            Change::Names(names) => names.iter().cloned().for_each(|(name, node)| match node {
                Some(node) => _ = self.names.insert(name, node),
                None => _ = self.names.remove(&name),
            }),
        }
    }
}

#[derive(Clone)]
struct Node {
    seen: Inode,
    synced: Inode,
    unsynced: Vec<Change>,
}

impl From<Inode> for Node {
    fn from(inode: Inode) -> Self {
        Self { seen: inode.clone(), synced: inode, unsynced: Vec::new() }
    }
}

#[derive(Clone, Default)]
pub struct Disk {
    roots: Vec<(PathBuf, usize)>,
    nodes: Vec<Node>,
}

fn entries(directory: &Path) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(directory).unwrap().flatten().filter(|it| NOT_MODELLED.iter().all(|name| it.file_name() != *name))
}

fn umask() -> u32 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    u32::from_str_radix(status.lines().find_map(|line| line.strip_prefix("Umask:")).unwrap().trim(), 8).unwrap()
}

impl Disk {
    /// The real directories as they are now, taken to be synced.
    pub fn read(roots: &[PathBuf]) -> Self {
        let mut disk = Self::default();
        disk.roots = roots.iter().map(|root| (root.clone(), disk.load(root))).collect();
        disk
    }

    fn load(&mut self, path: &Path) -> usize {
        let (about, mut inode) = (path.metadata().unwrap(), Inode::default());
        if about.is_dir() {
            inode.names = entries(path).map(|entry| (entry.file_name(), self.load(&entry.path()))).collect();
        } else {
            (inode.mode, inode.bytes) = (Some(about.permissions().mode() & MODE), fs::read(path).unwrap());
        }
        self.add(inode)
    }

    fn add(&mut self, inode: Inode) -> usize {
        self.nodes.push(inode.into());
        self.nodes.len() - 1
    }

    /// Makes the real directories look like the model.
    pub fn restore(&self) {
        for entry in self.roots.iter().flat_map(|(root, _)| entries(root)) {
            fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path())).unwrap();
        }
        for (path, file) in self.image() {
            match file {
                None => fs::create_dir_all(path),
                Some((mode, bytes)) => {
                    fs::write(&path, bytes).and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
                }
            }
            .unwrap();
        }
    }

    pub fn image(&self) -> Image {
        let (mut image, mut pending) = (Image::new(), self.roots.clone());
        while let Some((path, node)) = pending.pop() {
            let Inode { mode, bytes, names } = &self.nodes[node].seen;
            pending.extend(names.iter().map(|(name, node)| (path.join(name), *node)));
            image.insert(path, mode.map(|mode| (mode, bytes.clone())));
        }
        image
    }

    fn find(&self, path: &Path) -> Option<usize> {
        let (rest, root) = self.roots.iter().find_map(|(root, node)| Some((path.strip_prefix(root).ok()?, *node)))?;
        rest.iter().try_fold(root, |node, name| self.nodes[node].seen.names.get(name).copied())
    }

    pub fn has(&self, path: &Path) -> bool {
        self.find(path).is_some()
    }

    /// Gives `None` where the path is outside the model.
    pub fn apply(&mut self, path: &Path, effect: &Effect) -> Option<()> {
        let (name, node, parent) = (path.file_name()?.to_owned(), self.find(path), self.find(path.parent()?));
        if NOT_MODELLED.iter().any(|it| name == *it) {
            return None;
        }
        let (node, change) = match effect.clone() {
            Effect::Create(_) if node.is_some() => return None,
            Effect::Create(mode) => {
                let file = Inode { mode: Some(mode & !umask()), ..Inode::default() };
                (parent?, Change::Names(vec![(name, Some(self.add(file)))]))
            }
            Effect::MakeDirectory => (parent?, Change::Names(vec![(name, Some(self.add(Inode::default())))])),
            Effect::Remove => (parent?, Change::Names(vec![(name, None)])),
            Effect::Rename { to, exchange } => {
                assert_eq!(parent, self.find(to.parent()?), "a rename between directories is not modelled");
                let names = vec![(name, self.find(&to).filter(|_| exchange)), (to.file_name()?.into(), node)];
                (parent?, Change::Names(names))
            }
            Effect::Write(at, bytes) => (node?, Change::Write(at.unwrap_or(self.nodes[node?].seen.bytes.len()), bytes)),
            Effect::Truncate(length) => (node?, Change::Truncate(length)),
            Effect::SetMode(mode) => (node?, Change::Mode(mode)),
            Effect::Sync => {
                let Node { synced, unsynced, .. } = &mut self.nodes[node?];
                unsynced.drain(..).for_each(|change| synced.apply(&change));
                return Some(());
            }
            // Linux marks the pages clean, so they stay readable and no later sync writes them.
            Effect::FailedSync => {
                self.nodes[node?].unsynced.retain(|change| !matches!(change, Change::Write(..)));
                return Some(());
            }
        };
        self.nodes[node].seen.apply(&change);
        self.nodes[node].unsynced.push(change);
        Some(())
    }

    /// The disk once the power is back.
    pub fn after(&self, loss: Loss) -> Self {
        let mut dice = Rng::with_seed(if let Loss::Random(seed) = loss { seed } else { 0 });
        let left = |Node { synced, unsynced, .. }: &Node| {
            let kept: Vec<_> = match (loss, synced.mode.is_some()) {
                (Loss::Everything, _) | (Loss::Content, true) => Vec::new(),
                (Loss::Content, false) => unsynced.clone(),
                (Loss::Random(_), false) => unsynced[..dice.usize(..=unsynced.len())].into(),
                (Loss::Random(_), true) => unsynced.iter().flat_map(sectors).filter(|_| dice.u8(..3) > 0).collect(),
            };
            let mut inode = synced.clone();
            kept.iter().for_each(|change| inode.apply(change));
            inode.into()
        };
        Self { roots: self.roots.clone(), nodes: self.nodes.iter().map(left).collect() }
    }
}

fn sectors(change: &Change) -> Vec<Change> {
    let Change::Write(at, bytes) = change else { return vec![change.clone()] };
    let (first, rest) = bytes.split_at(bytes.len().min(SECTOR - at % SECTOR));
    let starts = (at + first.len()..).step_by(SECTOR);
    let pieces = [(*at, first)].into_iter().chain(starts.zip(rest.chunks(SECTOR)));
    pieces.map(|(at, piece)| Change::Write(at, piece.into())).collect()
}
