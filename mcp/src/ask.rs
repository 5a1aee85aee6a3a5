//! Sends a call to the runner and waits for its answer.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use inotify::{Inotify, WatchMask};
use policy::{Refusal, Tool, refusal, refuse};
use rmcp::RoleServer;
use rmcp::model::ProgressNotificationParam;
use rmcp::service::RequestContext;
use serde_json::{Map, Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::Notify;
use wire::client::{Queue, Ticket};
use wire::{Blank, Envelope, Request, RequestId};

use crate::server::Reply;

const PROGRESS_EVERY: Duration = Duration::from_secs(1);
/// What `request_status` remembers.
const REMEMBERED: usize = 256;
const REMEMBERED_BYTES: usize = 2 << 20;

/// The request that a tool's arguments stand for. The runner checks their shape.
pub fn request(tool: Tool, mut arguments: Map<String, Value>) -> Result<Request, Refusal> {
    let kind = match tool {
        Tool::WriteFile => "change-proposal",
        Tool::EditFile => "edit-proposal",
        Tool::DeleteFile => "delete-proposal",
        Tool::MoveFile => "move-proposal",
        _ => "command-request",
    };
    arguments.insert("kind".into(), kind.into());
    if tool != Tool::RunCommand {
        return Ok(Request::StageProposal { artifact: arguments.into() });
    }
    match ["stdin_path", "stdin_content"].map(|key| arguments.remove(key).filter(|value| !value.is_null())) {
        [Some(path), Some(content)] => {
            drop(arguments.insert("stdin_from_content".into(), json!({"path": path, "content": content})))
        }
        [None, None] => {}
        _ => refuse!("stdin_path and stdin_content go together; give both or neither"),
    }
    Ok(Request::RunRequest { artifact: arguments.into(), dry_run: None })
}

#[derive(Default)]
pub struct Asker {
    /// Made on first use, to keep the start quick. `None` if the kernel has no instance left.
    inotify: OnceLock<Option<Inotify>>,
    removed: Arc<Notify>,
    blank: Mutex<Blank>,
    /// The latest requests, each with its reply once there is one.
    recent: Mutex<VecDeque<(RequestId, Option<Reply>)>>,
}

impl Asker {
    pub async fn ask(
        &self,
        queue: &Queue,
        request: &Request,
        call: &RequestContext<RoleServer>,
    ) -> Result<Reply, Refusal> {
        let mut ticket = self.send(queue, request)?;
        let id = ticket.id();
        self.remember(id, None);
        let reply = match self.wait(&mut ticket, call).await {
            Ok(envelope) => Reply { ok: envelope.answer.ok, text: json!(envelope).to_string() },
            Err(why) => why.into(),
        };
        self.remember(id, Some(reply.clone()));
        // The answer is cleared away when the ticket drops, which can wait until the reply is out.
        tokio::spawn(async move {
            tokio::task::yield_now().await;
            drop(ticket);
        });
        Ok(reply)
    }

    fn send(&self, queue: &Queue, request: &Request) -> Result<Ticket, Refusal> {
        let mut blank = self.blank.lock().unwrap_or_else(PoisonError::into_inner);
        let ticket = queue.send_in(&mut blank, request)?;
        blank.prepare(rustix::fs::CWD, &ticket.file().with_file_name(""));
        Ok(ticket)
    }

    async fn wait(&self, ticket: &mut Ticket, call: &RequestContext<RoleServer>) -> Result<Envelope, Refusal> {
        let (start, mut reported) = (Instant::now(), Instant::now());
        // No event is lost between the watch and the wait: the task that reads them runs only while we wait.
        let watched = self.watch(ticket.file());
        let mut pause = if watched { PROGRESS_EVERY } else { Duration::ZERO };
        loop {
            if !pause.is_zero() {
                tokio::select! {
                    () = self.removed.notified() => {}
                    () = tokio::time::sleep(pause) => {}
                    () = call.ct.cancelled() => refuse!("the call was cancelled"),
                }
            }
            if let Some(envelope) = ticket.poll()? {
                return Ok(envelope);
            }
            pause = if watched {
                PROGRESS_EVERY
            } else {
                (start.elapsed() / 16).clamp(Duration::from_millis(1), PROGRESS_EVERY)
            };
            if let Some(token) = call.meta.get_progress_token().filter(|_| reported.elapsed() >= PROGRESS_EVERY) {
                reported = Instant::now();
                let (peer, seconds) = (call.peer.clone(), start.elapsed().as_secs());
                let words = format!("request {} has been running for {seconds} s", ticket.id());
                tokio::spawn(async move {
                    peer.notify_progress(ProgressNotificationParam::new(token, seconds as f64).with_message(words))
                        .await
                });
            }
        }
    }

    /// Watches the request's own file, which the runner removes once the answer is there. Watching the folder of
    /// answers would wake every agent's server for each of them.
    fn watch(&self, file: &Path) -> bool {
        let start = || {
            let inotify = Inotify::init().ok()?;
            let mut events =
                pipe::Receiver::from_owned_fd_unchecked(inotify.as_fd().try_clone_to_owned().ok()?).ok()?;
            let removed = self.removed.clone();
            tokio::spawn(async move {
                while events.read(&mut [0; 1024]).await.is_ok() {
                    removed.notify_waiters();
                }
            });
            Some(inotify)
        };
        let mask = WatchMask::ATTRIB | WatchMask::DELETE_SELF | WatchMask::ONESHOT;
        // The file may go between the kernel's finding it and watching it.
        self.inotify.get_or_init(start).as_ref().is_some_and(|inotify| inotify.watches().add(file, mask).is_ok())
            && file.exists()
    }

    fn remember(&self, id: RequestId, reply: Option<Reply>) {
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        recent.retain(|(known, _)| *known != id);
        let bytes = |recent: &VecDeque<(_, Option<Reply>)>| {
            recent.iter().flat_map(|(_, it)| it).map(|it| it.text.len()).sum::<usize>()
        };
        while recent.len() >= REMEMBERED || bytes(&recent) > REMEMBERED_BYTES {
            recent.pop_front();
        }
        recent.push_back((id, reply));
    }

    pub fn status(&self, id: Option<&Value>) -> Result<Reply, Refusal> {
        let id = id.and_then(Value::as_str).and_then(|id| id.parse::<RequestId>().ok());
        let recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let unknown =
            || refusal!("request_id is not one of this server's latest requests; give the `id` of an earlier reply");
        let (id, reply) = recent.iter().find(|(known, _)| Some(*known) == id).ok_or_else(unknown)?;
        Ok(reply.clone().unwrap_or_else(|| Reply { ok: true, text: json!({"id": id, "pending": true}).to_string() }))
    }
}
