//! Messages to a project's thread, which sleeps on them and on its queue at once.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use tokio::sync::oneshot;
use wire::status::ProjectStatus;

use super::inbox::Slot;
use crate::engine::Work;

pub enum Message {
    Stop,
    /// A job has ended, or `failed` with a panic.
    Done {
        slot: Slot,
        work: Box<Work>,
        failed: bool,
    },
    /// A held request has been stopped.
    Resume,
    /// Look at the operator's files again, record an audit's findings if there are some, and report.
    Status {
        audit: Option<u64>,
        reply: oneshot::Sender<ProjectStatus>,
    },
}

#[derive(Clone)]
pub struct Post {
    sender: mpsc::Sender<Message>,
    bell: Arc<OwnedFd>,
}

impl Post {
    /// A project that has ended misses nothing by not hearing.
    pub fn send(&self, message: Message) {
        let _ = self.sender.send(message);
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }
}

pub struct Mailbox {
    pub post: Post,
    receiver: mpsc::Receiver<Message>,
}

impl Mailbox {
    pub fn new() -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        Ok(Self {
            post: Post { sender, bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?.into() },
            receiver,
        })
    }

    /// Sleeps until there is a message, `other` is readable, or the time is up.
    pub fn wait(&self, other: Option<BorrowedFd<'_>>, time: Duration) -> Vec<Message> {
        let bell = self.post.bell.as_fd();
        let mut sources = [bell, other.unwrap_or(bell)].map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
        if poll(&mut sources, time.try_into().ok().as_ref()).is_ok() && !sources[0].revents().is_empty() {
            let _ = rustix::io::read(bell, &mut [0; 8]);
        }
        self.receiver.try_iter().collect()
    }
}
