//! Takes requests out of a project's queues in the order of their arrival, and hands the answers back.
//!
//! A request's file stays until its answer is in place. So a restart finds every request that is still owed one.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask};
use policy::{Refusal, limits, refusal};
use rustix::fs::{AtFlags, Mode, OFlags, openat, statat};
use rustix::io::Errno;
use wire::RequestId;
use wire::request::{Channel, Received};

use super::folders::{self, Folders};

const UNMARKED_SECONDS: i64 = 60;
const UNREAD_SECONDS: i64 = 300;
const CHANNELS: [Channel; 2] = [Channel::Orchestrator, Channel::Mcp];

/// Names one request.
pub type Slot = (Channel, RequestId);

/// An answer as its files.
pub struct Letter {
    pub sealed: Option<Vec<u8>>,
    pub plain: Option<Vec<u8>>,
}

#[derive(Clone, Copy)]
enum Watched {
    Queue(Channel),
    Acks,
    /// A folder that holds the others.
    Top,
}

pub struct Inbox {
    pub folders: Folders,
    inotify: Inotify,
    watches: HashMap<WatchDescriptor, Watched>,
    waiting: VecDeque<(Slot, Instant)>,
    /// Waiting or being served, so that a second event or a rescan does not serve it twice.
    known: HashSet<Slot>,
    acked: Vec<RequestId>,
    /// When something last happened to the folders themselves.
    pub disturbed: Option<Instant>,
}

/// Only the spelling that we would use ourselves, so that the name can be rebuilt from the id.
fn id_in(name: &str, suffix: &str) -> Option<RequestId> {
    name.strip_suffix(suffix).filter(|id| !id.contains(char::is_uppercase))?.parse().ok()
}

/// The suffix of the file whose appearance says that a request is complete.
fn marker(channel: Channel) -> &'static str {
    if channel == Channel::Mcp { ".json" } else { ".ready" }
}

impl Inbox {
    /// `in_service` are the requests that an earlier inbox gave out and that have no answer yet.
    pub fn open(root: &Path, in_service: impl IntoIterator<Item = Slot>) -> Result<Self, Refusal> {
        let folders = Folders::open(root)?;
        let unwatched = |error: io::Error| {
            refusal!("the queue cannot be watched: {error}; raise the fs.inotify limits with sysctl")
        };
        let inotify = Inotify::init().map_err(unwatched)?;
        let gone = WatchMask::DELETE | WatchMask::MOVED_FROM;
        let wanted = [
            (folders.queue(Channel::Orchestrator), Watched::Queue(Channel::Orchestrator), WatchMask::CREATE | gone),
            (folders.queue(Channel::Mcp), Watched::Queue(Channel::Mcp), WatchMask::DELETE),
            (&folders.acks, Watched::Acks, WatchMask::CREATE),
        ];
        let tops = folders.tops.iter().map(|top| (top, Watched::Top, gone | WatchMask::MOVE_SELF));
        let watch = |(directory, what, mask): (&OwnedFd, _, _)| {
            Ok((
                inotify
                    .watches()
                    .add(format!("/proc/self/fd/{}", directory.as_raw_fd()), mask | WatchMask::MOVED_TO)?,
                what,
            ))
        };
        let watches = wanted.into_iter().chain(tops).map(watch).collect::<io::Result<_>>().map_err(unwatched)?;
        let known = in_service.into_iter().collect();
        let mut inbox =
            Self { folders, inotify, watches, waiting: VecDeque::new(), known, acked: Vec::new(), disturbed: None };
        inbox.rescan();
        Ok(inbox)
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }

    pub fn waiting(&self) -> impl ExactSizeIterator<Item = Slot> {
        self.waiting.iter().map(|(slot, _)| *slot)
    }

    /// Reads what inotify has to say. Gives the unanswered requests whose file was removed.
    pub fn listen(&mut self) -> Vec<Slot> {
        let (mut buffer, mut withdrawn, mut overflowed) = ([0; 8192], Vec::new(), false);
        // Bounded, so that a flood of events cannot keep the requests from being served.
        for _ in 0..256 {
            let Ok(events) = self.inotify.read_events(&mut buffer) else { break };
            for event in events {
                let name = event.name.and_then(|name| name.to_str()).unwrap_or_default();
                let removed = event.mask.intersects(EventMask::DELETE | EventMask::MOVED_FROM);
                match self.watches.get(&event.wd).copied() {
                    None => overflowed |= event.mask.contains(EventMask::Q_OVERFLOW),
                    Some(Watched::Top) => self.disturbed = Some(Instant::now()),
                    Some(Watched::Acks) => self.acked.extend(id_in(name, "")),
                    Some(Watched::Queue(channel)) if removed => {
                        withdrawn.extend(
                            id_in(name, ".json").map(|id| (channel, id)).filter(|slot| self.known.contains(slot)),
                        );
                    }
                    Some(Watched::Queue(channel)) => {
                        id_in(name, marker(channel)).into_iter().for_each(|id| self.admit((channel, id)))
                    }
                }
            }
        }
        if overflowed {
            self.rescan();
        }
        withdrawn
    }

    fn admit(&mut self, slot: Slot) {
        if self.known.insert(slot) {
            self.waiting.push_back((slot, Instant::now()));
        }
    }

    /// inotify is only a hint. Without its order, the markers' change times give one.
    fn rescan(&mut self) {
        let mut found = Vec::new();
        for channel in CHANNELS {
            let queue = self.folders.queue(channel);
            let unknown = |name: String| {
                let id = id_in(&name, marker(channel)).filter(|id| !self.known.contains(&(channel, *id)))?;
                let file = statat(queue, &name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
                Some(((file.st_ctime, file.st_ctime_nsec, file.st_ino), (channel, id)))
            };
            found.extend(folders::names(queue).filter_map(unknown));
        }
        found.sort_unstable_by_key(|(arrival, _)| *arrival);
        found.into_iter().for_each(|(_, slot)| self.admit(slot));
        self.acked.extend(folders::names(&self.folders.acks).filter_map(|name| id_in(&name, "")));
    }

    /// The next request with the time of its arrival and its size. It is read once, so a rewrite changes nothing.
    pub fn take(&mut self) -> Option<(Slot, Instant, Received, usize)> {
        loop {
            let (slot @ (channel, id), arrived) = self.waiting.pop_front()?;
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            let file = match openat(self.folders.queue(channel), format!("{id}.json"), flags, Mode::empty()) {
                Err(Errno::NOENT) => {
                    self.release(slot);
                    continue;
                }
                file => file.map(File::from).map_err(io::Error::from),
            };
            let unreadable = |error| {
                (Received::unreadable(b"", refusal!("the request cannot be read: {error}; queue a plain file")), 0)
            };
            let (received, size) = file.and_then(read).unwrap_or_else(unreadable);
            return Some((slot, arrived, received, size));
        }
    }

    pub fn has_answer(&self, id: RequestId) -> bool {
        self.answers(id).iter().any(|(directory, name)| statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).is_ok())
    }

    fn answers(&self, id: RequestId) -> [(&OwnedFd, String); 2] {
        [(&self.folders.sealed, format!("{id}.sealed")), (&self.folders.plain, format!("{id}.json"))]
    }

    pub fn deliver(&mut self, slot: Slot, letter: &Letter) -> io::Result<()> {
        for ((directory, name), bytes) in self.answers(slot.1).iter().zip([&letter.sealed, &letter.plain]) {
            bytes.as_ref().map(|bytes| folders::put(directory, name, bytes, 0o600)).transpose()?;
        }
        self.release(slot);
        Ok(())
    }

    /// Removes a request. One that cannot be removed stays known, and is not served again.
    pub fn release(&mut self, slot @ (channel, id): Slot) {
        let queue = self.folders.queue(channel);
        if folders::remove(queue, &format!("{id}.json")).is_ok() {
            self.known.remove(&slot);
        }
        if channel == Channel::Orchestrator {
            let _ = folders::remove(queue, &format!("{id}.ready"));
        }
    }

    pub fn clear_acknowledged(&mut self) {
        for id in std::mem::take(&mut self.acked) {
            for (directory, name) in self.answers(id).into_iter().chain([(&self.folders.acks, id.to_string())]) {
                let _ = folders::remove(directory, &name);
            }
        }
    }

    /// Drops requests that were never completed and answers that were never read, and looks for missed events.
    pub fn sweep(&mut self) {
        self.rescan();
        let now = jiff::Timestamp::now().as_second();
        let drop_old = |directory: &OwnedFd, seconds: i64, is_ours: &dyn Fn(&str) -> bool| {
            let is_old = |name: &String| {
                statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|it| now - it.st_mtime > seconds)
            };
            folders::names(directory)
                .filter(|name| is_ours(name) && is_old(name))
                .for_each(|name| _ = folders::remove(directory, &name));
        };
        let unmarked =
            |name: &str| id_in(name, ".json").is_some_and(|id| !self.known.contains(&(Channel::Orchestrator, id)));
        let unfinished = |name: &str| name.strip_prefix('.').and_then(|name| id_in(name, ".tmp")).is_some();
        drop_old(self.folders.queue(Channel::Orchestrator), UNMARKED_SECONDS, &unmarked);
        drop_old(self.folders.queue(Channel::Mcp), UNMARKED_SECONDS, &unfinished);
        drop_old(&self.folders.sealed, UNREAD_SECONDS, &|name| {
            id_in(name, ".sealed").is_some() || name.ends_with(".sealed.tmp")
        });
        drop_old(&self.folders.plain, UNREAD_SECONDS, &|name| {
            id_in(name, ".json").is_some() || name.ends_with(".json.tmp")
        });
        if self.waiting.is_empty() {
            self.waiting.shrink_to_fit();
            self.known.shrink_to_fit();
        }
    }

    /// How long to wait before the folders are put back, so as not to race the `git clean` or `rm` that removes them.
    pub fn calm_in(&self) -> Option<Duration> {
        self.disturbed.map(|at| Duration::from_millis(100).saturating_sub(at.elapsed()))
    }
}

fn read(file: File) -> io::Result<(Received, usize)> {
    let about = file.metadata()?;
    if !about.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if about.len() > limits::REQUEST_BYTES as u64 {
        let mut ends = [0; 8192];
        file.read_exact_at(&mut ends[..4096], 0)
            .and_then(|()| file.read_exact_at(&mut ends[4096..], about.len() - 4096))?;
        let why = refusal!("the request is larger than {} MiB; send less at once", limits::REQUEST_BYTES >> 20);
        return Ok((Received::unreadable(&ends, why), 0));
    }
    let mut bytes = Vec::with_capacity(about.len() as usize);
    file.take(about.len()).read_to_end(&mut bytes)?;
    Ok((Received::parse(&bytes), bytes.len()))
}
