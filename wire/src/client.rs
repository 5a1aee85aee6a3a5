//! The sender's side of the queue. It needs no key and no bus, so it works inside an agent sandbox.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::*;
use policy::{Refusal, Sha256, Slug, json, limits, refusal, refuse};
use serde::de::DeserializeOwned;

use crate::request::Channel;
use crate::seal::ReplyKey;
use crate::staged::{Blob, Listing};
use crate::{Blank, Envelope, Nonce, Request, RequestId, places};

const STALE_SECONDS: i64 = 15;
/// Long enough for the runner to restore its folders or to beat again after the clock jumped.
const GRACE: Duration = Duration::from_secs(3);
/// Long enough for systemd to restart it.
const RESTART: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Queue {
    root: PathBuf,
    /// The agent on whose behalf it sends. The orchestrator's queue has none.
    via: Option<Slug>,
}

/// A queued request. Dropping it withdraws the request, which cancels a command, or acknowledges the answer.
pub struct Ticket {
    id: RequestId,
    key: ReplyKey,
    queue: Queue,
    file: PathBuf,
    answered: bool,
    runner_seen: Instant,
}

impl Queue {
    pub fn orchestrator(root: &Path) -> Self {
        Self { root: root.into(), via: None }
    }

    pub fn mcp(root: &Path, agent: Slug) -> Self {
        Self { root: root.into(), via: Some(agent) }
    }

    /// Whether a runner has beaten lately.
    pub fn is_served(&self) -> bool {
        let beat =
            fs::read_to_string(self.root.join(places::HEARTBEATS[0])).ok().and_then(|it| it.trim().parse::<f64>().ok());
        beat.is_some_and(|beat| (jiff::Timestamp::now().as_second() - beat as i64).abs() <= STALE_SECONDS)
    }

    fn not_served(&self) -> Refusal {
        refusal!(
            "no runner is serving {}; the operator can run `agentteams-ctl init` there and \
             `systemctl --user start agentteams-runner`",
            self.root.display()
        )
    }

    pub fn send(&self, request: &Request) -> Result<Ticket, Refusal> {
        self.send_in(&mut Blank::default(), request)
    }

    /// For a sender that asks again and again, and prepares `blank` in between.
    pub fn send_in(&self, blank: &mut Blank, request: &Request) -> Result<Ticket, Refusal> {
        let (id, key) = (crate::random(), ReplyKey::fresh());
        let mut fields = request.to_json();
        fields.insert("reply_key".into(), json::value(&key));
        fields.extend(self.via.iter().map(|agent| ("via_agent".into(), json::value(agent))));
        let bytes = serde_json::to_vec(&fields).expect("a request is plain data");
        if bytes.len() > limits::REQUEST_BYTES {
            refuse!("the request is larger than {} MiB; send less at once", limits::REQUEST_BYTES >> 20);
        }
        let channel = if self.via.is_some() { Channel::Mcp } else { Channel::Orchestrator };
        let file = self.root.join(format!("{}/{id}.json", channel.directory()));
        let ticket = Ticket { id, key, queue: self.clone(), file, answered: false, runner_seen: Instant::now() };
        loop {
            let fault = match self.is_served().then(|| ticket.place(channel, &bytes, blank)) {
                Some(Ok(())) => return Ok(ticket),
                Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => {
                    refuse!("cannot write to {}: {error}; the queue must be writable from here", channel.directory())
                }
                _ => self.not_served(),
            };
            if ticket.runner_seen.elapsed() > GRACE {
                return Err(fault);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Sends a request and gives its result.
    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Refusal> {
        let result = self.send(request)?.wait(|| true)?.answer.into_result()?;
        serde_json::from_value(result)
            .map_err(|error| refusal!("the runner's answer is unexpected ({error}); restart it"))
    }

    /// Gathers every page of a listing.
    pub fn list(&self, page: impl Fn(Option<u64>) -> Request) -> Result<Listing, Refusal> {
        let mut all: Listing = self.ask(&page(None))?;
        while all.more {
            let next: Listing = self.ask(&page(all.staged.last().map(|entry| entry.row)))?;
            all.staged.extend(next.staged);
            all.sets.retain(|set| next.sets.iter().all(|newer| newer.dispatch_id != set.dispatch_id));
            all.sets.extend(next.sets);
            all.more = next.more;
        }
        Ok(all)
    }

    /// Fetches stored content, by its hash.
    pub fn contents(&self, dispatch: Option<&Nonce>, blobs: &[Blob]) -> Result<HashMap<Sha256, Arc<[u8]>>, Refusal> {
        let mut contents = HashMap::new();
        for blobs in blobs.chunks(1000) {
            let (total, mut bytes) = (blobs.iter().map(Blob::size).sum(), Vec::new());
            while bytes.len() < total {
                let request =
                    Request::ReadContent { dispatch: dispatch.cloned(), blobs: blobs.into(), skip: bytes.len() };
                let page = BASE64_STANDARD.decode(self.ask::<String>(&request)?).ok().filter(|page| !page.is_empty());
                bytes.extend(page.ok_or_else(|| refusal!("the runner sent no content; restart it"))?);
            }
            let mut rest = bytes.as_slice();
            contents.extend(blobs.iter().filter_map(|blob| Some((blob.0, rest.split_off(..blob.size())?.into()))));
        }
        Ok(contents)
    }
}

impl Ticket {
    fn place(&self, channel: Channel, bytes: &[u8], blank: &mut Blank) -> io::Result<()> {
        let mut create = |path: &Path| blank.create(rustix::fs::CWD, path).map_err(io::Error::from);
        match channel {
            // A harness's sandbox makes this directory a mount of its own, so nothing can be renamed into it.
            Channel::Orchestrator => {
                create(&self.file)?.write_all(bytes)?;
                create(&self.file.with_extension("ready")).map(drop)
            }
            Channel::Mcp => {
                let temporary = self.file.with_file_name(format!(".{}.tmp", self.id));
                create(&temporary)?.write_all(bytes)?;
                fs::rename(temporary, &self.file)
            }
        }
    }

    pub fn id(&self) -> RequestId {
        self.id
    }

    /// The request's file. The runner removes it once the answer is in place.
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// The answer, if it has come. An error means that none will.
    pub fn poll(&mut self) -> Result<Option<Envelope>, Refusal> {
        if let Some(envelope) = self.read()? {
            return Ok(Some(envelope));
        }
        if !self.file.exists() {
            let lost =
                || refusal!("the queue was cleared before the answer came; check the staged changes, then ask again");
            return self.read()?.ok_or_else(lost).map(Some);
        }
        if self.runner_seen.elapsed() > Duration::from_secs(1) && self.queue.is_served() {
            self.runner_seen = Instant::now();
        } else if self.runner_seen.elapsed() > RESTART {
            refuse!("{}. This request may have been served; the ledger says", self.queue.not_served());
        }
        Ok(None)
    }

    fn answer_file(&self) -> PathBuf {
        self.queue.root.join(format!("{}/{}.sealed", places::SEALED_RESULTS, self.id))
    }

    fn read(&mut self) -> Result<Option<Envelope>, Refusal> {
        let Ok(file) = fs::read(self.answer_file()) else { return Ok(None) };
        let envelope = self.key.open(self.id, &file).and_then(|json| serde_json::from_slice(&json).ok());
        self.answered = envelope.is_some();
        envelope
            .map(Some)
            .ok_or_else(|| refusal!("the answer's seal is broken, so it is not the runner's; tell the operator"))
    }

    /// Waits for as long as `go_on` says. It polls, because closing an inotify descriptor takes longer than most answers.
    pub fn wait(mut self, mut go_on: impl FnMut() -> bool) -> Result<Envelope, Refusal> {
        let start = Instant::now();
        loop {
            std::thread::sleep((start.elapsed() / 32).clamp(Duration::from_micros(20), Duration::from_millis(20)));
            if let Some(envelope) = self.poll()? {
                return Ok(envelope);
            }
            if !go_on() {
                refuse!("the request was cancelled");
            }
        }
    }
}

impl Drop for Ticket {
    // Both are courtesies: the runner also clears what is left unread or unmarked.
    fn drop(&mut self) {
        if !self.answered {
            let _ = fs::remove_file(&self.file);
        } else if fs::remove_file(self.answer_file()).is_err() {
            // Inside a harness's sandbox the answers are read-only.
            let _ = File::create_new(self.queue.root.join(format!("{}/{}", places::ACKS, self.id)));
        }
    }
}
