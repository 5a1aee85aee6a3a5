//! What inotify says about a project's folders. It is only a hint: the folders themselves are the truth.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use inotify::{Event, EventMask, Inotify, WatchDescriptor, WatchMask};
use wire::RequestId;
use wire::request::Channel;

use super::folders::{Folders, id_in, marker};
use super::inbox::Slot;

pub enum Notice {
    Queued(Slot),
    Removed(Slot),
    Acknowledged(RequestId),
    /// Something happened to the folders themselves.
    Disturbed,
    /// Anything may have happened.
    Missed,
}

#[derive(Clone, Copy)]
enum Watched {
    Queue(Channel),
    Acks,
    /// A folder that holds the others.
    Top,
}

pub struct Watch {
    inotify: Inotify,
    watches: HashMap<WatchDescriptor, Watched>,
}

impl Watch {
    pub fn open(folders: &Folders) -> io::Result<Self> {
        let inotify = Inotify::init()?;
        let gone = WatchMask::DELETE | WatchMask::MOVED_FROM;
        let wanted = [
            (folders.queue(Channel::Orchestrator), Watched::Queue(Channel::Orchestrator), WatchMask::CREATE | gone),
            (folders.queue(Channel::Mcp), Watched::Queue(Channel::Mcp), WatchMask::DELETE),
            (&folders.acks, Watched::Acks, WatchMask::CREATE),
        ];
        let tops = folders.tops.iter().map(|top| (top, Watched::Top, gone | WatchMask::MOVE_SELF));
        let watch = |(directory, what, mask): (&OwnedFd, _, _)| {
            let path = format!("/proc/self/fd/{}", directory.as_raw_fd());
            Ok((inotify.watches().add(path, mask | WatchMask::MOVED_TO)?, what))
        };
        let watches = wanted.into_iter().chain(tops).map(watch).collect::<io::Result<_>>()?;
        Ok(Self { inotify, watches })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }

    pub fn read(&mut self) -> Vec<Notice> {
        let (mut buffer, mut notices) = ([0; 8192], Vec::new());
        // Bounded, so that a flood of events cannot keep the requests from being served.
        for _ in 0..256 {
            let Ok(events) = self.inotify.read_events(&mut buffer) else { break };
            notices.extend(events.filter_map(|event| self.meaning(&event)));
        }
        notices
    }

    fn meaning(&self, event: &Event<&std::ffi::OsStr>) -> Option<Notice> {
        let name = event.name.and_then(|name| name.to_str()).unwrap_or_default();
        let removed = event.mask.intersects(EventMask::DELETE | EventMask::MOVED_FROM);
        match self.watches.get(&event.wd).copied() {
            None => event.mask.contains(EventMask::Q_OVERFLOW).then_some(Notice::Missed),
            Some(Watched::Top) => Some(Notice::Disturbed),
            Some(Watched::Acks) => id_in(name, "").map(Notice::Acknowledged),
            Some(Watched::Queue(channel)) if removed => id_in(name, ".json").map(|id| Notice::Removed((channel, id))),
            Some(Watched::Queue(channel)) => id_in(name, marker(channel)).map(|id| Notice::Queued((channel, id))),
        }
    }
}
