//! Takes requests out of a project's queues in the order of their arrival, and hands the answers back.
//!
//! A request's file stays until its answer is in place. So a restart finds every request that is still owed one.

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use policy::{Refusal, limits, refusal};
use rustix::fs::{AtFlags, Mode, OFlags, openat, statat};
use rustix::io::Errno;
use wire::request::{Channel, Received};
use wire::{Blank, RequestId};

use super::folders::{self, Folders, exists, id_in, marker};
use super::watch::{Notice, Watch};

/// How many waiting requests are kept in mind. Later ones stay in their folder until these are served.
const WAITING: usize = 100_000;
/// A small request can ask for a large answer, so those that nobody reads must not be left to fill the disk.
const UNREAD_BYTES: usize = 512 << 20;
/// Smaller answers take no more room than their requests did.
const LARGE_BYTES: usize = 8 << 10;
/// How often the queues are looked at while the user's inotify instances or watches are used up.
const POLL: Duration = Duration::from_millis(20);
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

pub struct Inbox {
    pub folders: Folders,
    watch: Option<Watch>,
    /// In order, and as a set, so that a second event or a rescan does not serve one twice.
    waiting: VecDeque<(Slot, Instant)>,
    is_waiting: HashSet<Slot>,
    /// Given out and not released yet.
    taken: HashSet<Slot>,
    /// The folders may hold requests that we do not know. None that comes later may overtake them.
    behind: bool,
    acked: Vec<RequestId>,
    blank: Blank,
    /// The latest large answers, and their bytes in all.
    large: VecDeque<(RequestId, usize)>,
    large_bytes: usize,
    /// When something last happened to the folders themselves.
    pub disturbed: Option<Instant>,
}

impl Inbox {
    /// `in_service` are the requests that an earlier inbox gave out and that have no answer yet.
    pub fn open(root: &Path, in_service: impl IntoIterator<Item = Slot>) -> Result<Self, Refusal> {
        let folders = Folders::open(root)?;
        let mut inbox = Self {
            watch: Watch::open(&folders).ok(),
            folders,
            waiting: VecDeque::new(),
            is_waiting: HashSet::new(),
            taken: in_service.into_iter().collect(),
            behind: false,
            acked: Vec::new(),
            blank: Blank::default(),
            large: VecDeque::new(),
            large_bytes: 0,
            disturbed: None,
        };
        inbox.rescan();
        // A crash between an answer and the request's removal must not have it served again.
        for (slot, arrived) in std::mem::take(&mut inbox.waiting) {
            if inbox.has_answer(slot.1) {
                inbox.is_waiting.remove(&slot);
                inbox.taken.insert(slot);
                inbox.release(slot);
            } else {
                inbox.waiting.push_back((slot, arrived));
            }
        }
        Ok(inbox)
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.watch.as_ref().map(Watch::descriptor)
    }

    /// How long one may sleep on [`Self::descriptor`], if not for ever.
    pub fn patience(&self) -> Option<Duration> {
        if self.behind || !self.waiting.is_empty() {
            return Some(Duration::ZERO);
        }
        self.calm_in().or(self.watch.is_none().then_some(POLL))
    }

    pub fn waiting(&self) -> impl ExactSizeIterator<Item = Slot> {
        self.waiting.iter().map(|(slot, _)| *slot)
    }

    /// Learns what has come. Gives the requests in service whose file was removed.
    pub fn listen(&mut self) -> Vec<Slot> {
        let mut withdrawn = Vec::new();
        for notice in self.watch.as_mut().map_or_else(|| vec![Notice::Missed], Watch::read) {
            match notice {
                Notice::Queued(_) if self.behind || self.waiting.len() >= WAITING => self.behind = true,
                Notice::Queued(slot) => self.admit(slot),
                Notice::Removed(slot) => withdrawn.extend(self.taken.get(&slot)),
                Notice::Acknowledged(id) => self.acked.push(id),
                Notice::Disturbed => self.disturbed = Some(Instant::now()),
                Notice::Missed => {
                    self.behind = true;
                    let is_gone = |(channel, id): &&Slot| !exists(self.folders.queue(*channel), &format!("{id}.json"));
                    withdrawn.extend(self.taken.iter().filter(is_gone));
                }
            }
        }
        if self.behind && self.waiting.is_empty() {
            self.rescan();
        }
        withdrawn
    }

    fn admit(&mut self, slot: Slot) {
        if !self.taken.contains(&slot) && self.is_waiting.insert(slot) {
            self.waiting.push_back((slot, Instant::now()));
        }
    }

    /// With nothing waiting, admits the oldest requests. Without inotify's order, the markers' change times give one.
    fn rescan(&mut self) {
        let mut found = Vec::new();
        let keep_oldest = |found: &mut Vec<(_, Slot)>| {
            found.sort_unstable_by_key(|(arrival, _)| *arrival);
            found.truncate(WAITING);
        };
        for channel in CHANNELS {
            let queue = self.folders.queue(channel);
            let unknown = |name: String| {
                let id = id_in(&name, marker(channel)).filter(|id| !self.taken.contains(&(channel, *id)))?;
                let file = statat(queue, &name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
                Some(((file.st_ctime, file.st_ctime_nsec, file.st_ino), (channel, id)))
            };
            for request in folders::names(queue).filter_map(unknown) {
                found.push(request);
                if found.len() > WAITING + WAITING / 4 {
                    keep_oldest(&mut found);
                }
            }
        }
        keep_oldest(&mut found);
        self.behind = found.len() == WAITING;
        found.into_iter().for_each(|(_, slot)| self.admit(slot));
        self.acked.extend(folders::names(&self.folders.acks).filter_map(|name| id_in(&name, "")).take(WAITING));
    }

    /// The next request with the time of its arrival. It is read once, so a rewrite changes nothing.
    pub fn take(&mut self) -> Option<(Slot, Instant, Received)> {
        loop {
            let (slot @ (channel, id), arrived) = self.waiting.pop_front()?;
            self.is_waiting.remove(&slot);
            self.taken.insert(slot);
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            let file = match openat(self.folders.queue(channel), format!("{id}.json"), flags, Mode::empty()) {
                Err(Errno::NOENT) => {
                    self.release(slot);
                    continue;
                }
                file => file.map(File::from).map_err(io::Error::from),
            };
            let unreadable =
                |error| Received::unreadable(b"", refusal!("the request cannot be read: {error}; queue a plain file"));
            return Some((slot, arrived, file.and_then(read).unwrap_or_else(unreadable)));
        }
    }

    fn has_answer(&self, id: RequestId) -> bool {
        self.answers(id).iter().any(|(directory, name)| exists(directory, name))
    }

    fn answers(&self, id: RequestId) -> [(&OwnedFd, String); 2] {
        [(&self.folders.sealed, format!("{id}.sealed")), (&self.folders.plain, format!("{id}.json"))]
    }

    pub fn deliver(&mut self, slot: Slot, letter: &Letter) -> io::Result<()> {
        let mut blank = std::mem::take(&mut self.blank);
        for ((directory, name), bytes) in self.answers(slot.1).iter().zip([&letter.sealed, &letter.plain]) {
            bytes.as_ref().map(|bytes| folders::put_in(&mut blank, directory, name, bytes)).transpose()?;
        }
        self.release(slot);
        self.make_room(slot.1, letter.sealed.iter().chain(&letter.plain).map(Vec::len).sum());
        Ok(())
    }

    /// Takes the oldest large answers for read, as all but abandoned ones long since are.
    fn make_room(&mut self, id: RequestId, bytes: usize) {
        if bytes > LARGE_BYTES {
            self.large.push_back((id, bytes));
            self.large_bytes += bytes;
        }
        while let Some((oldest, bytes)) = self.large.pop_front_if(|_| self.large_bytes > UNREAD_BYTES) {
            self.acked.push(oldest);
            self.large_bytes -= bytes;
        }
    }

    /// Removes a request. One that cannot be removed stays taken, and is not served again.
    pub fn release(&mut self, slot @ (channel, id): Slot) {
        let queue = self.folders.queue(channel);
        if folders::remove(queue, &format!("{id}.json")).is_ok() {
            self.taken.remove(&slot);
        }
        if channel == Channel::Orchestrator {
            let _ = folders::remove(queue, &format!("{id}.ready"));
        }
    }

    /// What can wait until the answers are out.
    pub fn tidy(&mut self) {
        if self.waiting().len() == 0 {
            self.blank.prepare(&self.folders.sealed, ".".as_ref());
        }
        for id in std::mem::take(&mut self.acked) {
            for (directory, name) in self.answers(id).into_iter().chain([(&self.folders.acks, id.to_string())]) {
                let _ = folders::remove(directory, &name);
            }
        }
    }

    /// Drops requests that were never completed and answers that were never read, and looks for missed events.
    pub fn sweep(&mut self) {
        self.watch = self.watch.take().or_else(|| Watch::open(&self.folders).ok());
        let now = jiff::Timestamp::now().as_second();
        let drop_old = |directory: &OwnedFd, seconds: i64, is_ours: &dyn Fn(&str) -> bool| {
            let is_old = |name: &String| {
                statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|it| now - it.st_mtime > seconds)
            };
            folders::names(directory)
                .filter(|name| is_ours(name) && is_old(name))
                .for_each(|name| _ = folders::remove(directory, &name));
        };
        let unmarked = |name: &str| {
            let is_marked = |id| exists(self.folders.queue(Channel::Orchestrator), &format!("{id}.ready"));
            let is_known = |slot| self.is_waiting.contains(&slot) || self.taken.contains(&slot);
            id_in(name, ".json").is_some_and(|id| !is_known((Channel::Orchestrator, id)) && !is_marked(id))
        };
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
            self.is_waiting.shrink_to_fit();
            self.rescan();
        }
    }

    /// How long to wait before the folders are put back, so as not to race the `git clean` or `rm` that removes them.
    pub fn calm_in(&self) -> Option<Duration> {
        self.disturbed.map(|at| Duration::from_millis(100).saturating_sub(at.elapsed()))
    }
}

fn read(file: File) -> io::Result<Received> {
    let about = file.metadata()?;
    if !about.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if about.len() > limits::REQUEST_BYTES as u64 {
        let mut ends = [0; 8192];
        file.read_exact_at(&mut ends[..4096], 0)
            .and_then(|()| file.read_exact_at(&mut ends[4096..], about.len() - 4096))?;
        let why = refusal!("the request is larger than {} MiB; send less at once", limits::REQUEST_BYTES >> 20);
        return Ok(Received::unreadable(&ends, why));
    }
    let mut bytes = Vec::with_capacity(about.len() as usize);
    file.take(about.len()).read_to_end(&mut bytes)?;
    Ok(Received::parse(&bytes))
}
