//! Staged and undo content, appended to pack files so that many pieces share one sync.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use policy::{Base, Refusal, Sha256, limits, refusal, refuse};
use wire::staged::{Blob, Stored};

const PACK_BYTES: u64 = 64 << 20;
const PACK_TIME: Duration = Duration::from_secs(3600);
const ZEROS_AHEAD: u64 = 1 << 20;

/// A file's content.
#[derive(Clone)]
pub enum Body {
    Fresh(Sha256, Arc<[u8]>),
    Kept(Blob),
}

impl Body {
    pub fn new(bytes: impl Into<Arc<[u8]>>) -> Self {
        let bytes = bytes.into();
        Self::Fresh(Sha256::of(&bytes), bytes)
    }

    pub fn hash(&self) -> Sha256 {
        match self {
            Self::Fresh(hash, _) | Self::Kept(Blob(hash, _)) => *hash,
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Fresh(_, bytes) => bytes.len(),
            Self::Kept(blob) => blob.size(),
        }
    }

    pub fn base(of: Option<&Self>) -> Base {
        of.map(Self::hash).into()
    }
}

/// The reading side of the store, for any thread.
#[derive(Clone)]
pub struct Shelf(Arc<Path>);

impl Shelf {
    fn pack(&self, number: u64) -> PathBuf {
        self.0.join(format!("{number}.pack"))
    }

    /// The bytes, checked against their hash.
    pub fn load(&self, body: &Body) -> Result<Arc<[u8]>, Refusal> {
        let Blob(hash, Stored(pack, offset, length)) = match body {
            Body::Fresh(_, bytes) => return Ok(bytes.clone()),
            Body::Kept(blob) => *blob,
        };
        let mut bytes = vec![0; (length as usize).min(limits::FILE_BYTES)];
        match File::open(self.pack(pack)).and_then(|file| file.read_exact_at(&mut bytes, offset)) {
            Ok(()) if Sha256::of(&bytes) == hash => Ok(bytes.into()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                refuse!("the content is no longer stored (it is kept for 30 days); make the change anew")
            }
            Err(error) => refuse!("the stored content cannot be read: {error}; make the change anew"),
            Ok(()) => refuse!("the stored content does not match its hash; make the change anew"),
        }
    }
}

struct Pack {
    number: u64,
    file: File,
    end: u64,
    length: u64,
    opened: Instant,
    synced: bool,
}

pub struct Store {
    shelf: Shelf,
    pack: Option<Pack>,
    /// Packs that were too old at the last look.
    condemned: Vec<PathBuf>,
}

impl Store {
    pub fn new(state: &Path) -> Self {
        Self { shelf: Shelf(state.join("content").into()), pack: None, condemned: Vec::new() }
    }

    pub fn shelf(&self) -> &Shelf {
        &self.shelf
    }

    /// Refuses if `bytes` more would eat into the space that is kept free for the ledger.
    pub fn check_room(&self, bytes: usize) -> Result<(), Refusal> {
        let Some(Ok(disk)) = self.shelf.0.parent().map(rustix::fs::statvfs) else { return Ok(()) };
        let reserve = limits::disk_reserve(disk.f_blocks * disk.f_frsize);
        if disk.f_bavail * disk.f_frsize < reserve + bytes as u64 {
            refuse!(
                "the disk of the runner's state is nearly full ({} MiB are kept free); free some space",
                reserve >> 20
            );
        }
        Ok(())
    }

    /// Stores content, which is not durable before [`Self::sync`].
    pub fn keep(&mut self, body: &Body) -> Result<Stored, Refusal> {
        match body {
            Body::Kept(Blob(_, stored)) => Ok(*stored),
            Body::Fresh(_, bytes) => {
                self.check_room(bytes.len())?;
                self.append(bytes).map_err(|error| refusal!("the content cannot be stored: {error}; check the disk"))
            }
        }
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<Stored> {
        // Only a synced pack is left behind, so one sync covers all that is waiting.
        let used_up = |pack: &Pack| pack.synced && (pack.end > PACK_BYTES || pack.opened.elapsed() > PACK_TIME);
        let pack = match self.pack.take().filter(|pack| !used_up(pack)) {
            Some(pack) => self.pack.insert(pack),
            None => self.pack.insert(self.new_pack()?),
        };
        let (stored, end) = (Stored(pack.number, pack.end, bytes.len() as u32), pack.end + bytes.len() as u64);
        pack.synced = false;
        pack.file.write_all_at(bytes, pack.end)?;
        if end > pack.length {
            // A sync over blocks that exist has no allocation to record, and takes half the time.
            let ahead = if bytes.len() < 1 << 16 { end.min(ZEROS_AHEAD) } else { 0 };
            (0..ahead).step_by(4096).try_for_each(|at| pack.file.write_all_at(&[0; 4096], end + at))?;
            pack.length = end + ahead;
        }
        pack.end = end;
        Ok(stored)
    }

    fn new_pack(&self) -> io::Result<Pack> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.shelf.0)?;
        let mut number = jiff::Timestamp::now().as_second().unsigned_abs();
        let file = loop {
            match File::options().write(true).create_new(true).mode(0o600).open(self.shelf.pack(number)) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
                file => break file?,
            }
        };
        file.sync_all()?;
        // Both, because the runner that made the folder may not have lived to sync its name.
        self.shelf.0.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())?;
        Ok(Pack { number, file, end: 0, length: 0, opened: Instant::now(), synced: true })
    }

    pub fn sync(&mut self) -> io::Result<()> {
        if let Some(pack) = self.pack.as_mut().filter(|pack| !pack.synced) {
            pack.file.sync_data()?;
            pack.synced = true;
        }
        Ok(())
    }

    /// Removes packs that no change or undo can need. A pack must be too old at two looks in a row, so that a clock
    /// that is wrong for a moment destroys nothing.
    pub fn prune(&mut self) {
        let life = (limits::DISPATCH_LIFE + limits::STAGED_LIFE + limits::UNDO_LIFE).unsigned_abs();
        let too_old = |pack: &PathBuf| {
            pack.metadata().and_then(|it| it.modified()).is_ok_and(|at| at.elapsed().is_ok_and(|age| age > life))
        };
        let open = self.pack.as_ref().map(|pack| self.shelf.pack(pack.number));
        let packs = fs::read_dir(&self.shelf.0).into_iter().flatten().flatten().map(|entry| entry.path());
        let old: Vec<_> = packs.filter(|pack| Some(pack) != open.as_ref()).filter(too_old).collect();
        for pack in old.iter().filter(|pack| self.condemned.contains(pack)) {
            let _ = fs::remove_file(pack);
        }
        self.condemned = old;
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn content_goes_only_when_it_is_too_old_twice() {
        let state = tempfile::tempdir().unwrap();
        let keep = |days: u64| {
            let (mut store, body) = (Store::new(state.path()), Body::new(&b"content"[..]));
            let kept = Body::Kept(Blob(body.hash(), store.keep(&body).unwrap()));
            store.pack.unwrap().file.set_modified(SystemTime::now() - Duration::from_secs(days * 86_400)).unwrap();
            kept
        };
        let (bodies, mut store) = ([keep(31), keep(33)], Store::new(state.path()));
        for expected in [[true, true], [true, false]] {
            store.prune();
            assert_eq!(bodies.each_ref().map(|body| store.shelf().load(body).is_ok()), expected);
        }
    }
}
