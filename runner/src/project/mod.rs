//! One enrolled project. Each has a thread of its own, so a slow disk or a flood in one does not hold up another.

mod approval;
mod folders;
mod inbox;
mod mailbox;
mod serving;
mod standing;
mod task;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use approval::Approved;
pub use mailbox::{Mailbox, Message, Post};
use policy::{Refusal, refusal};
use wire::status::{ProjectStatus, State};
use wire::{Answer, LedgerKey, Places, ProjectId};

use self::approval::Approval;
use self::inbox::{Inbox, Letter, Slot};
use self::task::{Phase, Task};
use crate::confine::{Confiner, Host};
use crate::engine::Engine;
use crate::journal::Journal;
use crate::storage::{Stamp, Witness};

const TICK: Duration = Duration::from_secs(2);
const TICKS_PER_SWEEP: u32 = 5;
/// How long a stop waits for cancelled commands, so that their ends are recorded.
const STOP_GRACE: Duration = Duration::from_secs(5);

/// What all projects share.
pub struct Shared {
    pub places: Places,
    pub key: LedgerKey,
    pub journal: Journal,
}

pub struct Project {
    shared: Arc<Shared>,
    id: ProjectId,
    /// Known once the enrolment has loaded.
    root: Option<PathBuf>,
    mailbox: Mailbox,
    approval: Approval,
    inbox: Result<Inbox, Refusal>,
    queue_opened: Instant,
    engine: Result<Engine, Refusal>,
    witness: Witness,
    /// The ledger's files when they last failed to open, and when that was.
    failed_on: Option<([Option<Stamp>; 2], Instant)>,
    /// With what it was made from.
    confiner: Option<(Arc<Confiner>, Host)>,
    /// Requests that wait or have a job, in the order of their arrival.
    held: Vec<Task>,
    /// Answers that go out after the next commit.
    answered: Vec<(Task, Answer)>,
    /// Answers that a full disk or a missing folder has kept back.
    undelivered: Vec<(Slot, Letter)>,
    reported: Option<Option<Refusal>>,
}

impl Project {
    pub fn new(shared: Arc<Shared>, id: ProjectId, mailbox: Mailbox) -> Self {
        let starting = refusal!("the project is starting");
        Self {
            approval: Approval::load(&shared.places, &shared.places.enrolment(&id)),
            shared,
            id,
            root: None,
            mailbox,
            inbox: Err(starting.clone()),
            queue_opened: Instant::now(),
            engine: Err(starting),
            witness: Witness::default(),
            failed_on: None,
            confiner: None,
            held: Vec::new(),
            answered: Vec::new(),
            undelivered: Vec::new(),
            reported: None,
        }
    }

    /// Serves until it is told to stop.
    pub fn run(mut self) {
        let (mut next_tick, mut ticks) = (Instant::now(), 0u32);
        loop {
            let calm_in = self.inbox.as_ref().ok().and_then(Inbox::calm_in);
            if calm_in.map_or(Instant::now() >= next_tick, |wait| wait.is_zero()) || next_tick.elapsed() > TICK {
                self.tick(ticks.is_multiple_of(TICKS_PER_SWEEP));
                (next_tick, ticks) = (Instant::now() + TICK, ticks.wrapping_add(1));
                continue;
            }
            let inbox = self.inbox.as_ref().ok();
            let patience = inbox.and_then(Inbox::patience).unwrap_or(next_tick - Instant::now());
            let messages = self.mailbox.wait(inbox.and_then(Inbox::descriptor), patience);
            self.listen();
            for message in messages {
                if !self.obey(message) {
                    return self.stop();
                }
            }
            self.serve_batch();
        }
    }

    fn listen(&mut self) {
        let withdrawn = self.inbox.as_mut().map(Inbox::listen).unwrap_or_default();
        if self.held.iter().any(|task| withdrawn.contains(&task.slot)) {
            let why = refusal!("the request was withdrawn");
            self.held.iter_mut().filter(|task| withdrawn.contains(&task.slot)).for_each(|task| task.stop(&why));
            self.resume_held();
        }
    }

    /// Says whether to go on.
    fn obey(&mut self, message: Message) -> bool {
        match message {
            Message::Stop => return false,
            Message::Resume => self.resume_held(),
            Message::Done { slot, work, failed } => {
                if let Some(task) = self.held.iter_mut().find(|task| task.slot == slot) {
                    (task.work, task.phase) = (*work, Phase::Due);
                    if failed {
                        task.stop(&refusal!(
                            "the runner had an internal fault, which the journal shows; tell the operator"
                        ));
                    }
                }
                self.resume_held();
            }
            Message::Status { audit, reply } => {
                self.reopen_what_is_missing();
                if let (Ok(engine), Some(findings)) = (&mut self.engine, audit) {
                    engine.note_audit(findings);
                }
                self.flush();
                let _ = reply.send(self.status());
            }
        }
        true
    }

    fn tick(&mut self, sweep: bool) {
        self.reopen_what_is_missing();
        if let (Ok(engine), Ok(approved), Some((confiner, _))) =
            (&mut self.engine, &self.approval.approved, &self.confiner)
        {
            engine.adopt(approved);
            engine.tick(approved.policy.brief(), confiner);
        }
        self.flush();
        if let Ok(inbox) = &mut self.inbox {
            inbox.folders.beat();
            self.undelivered.retain(|(slot, letter)| inbox.deliver(*slot, letter).is_err());
            if sweep {
                inbox.sweep();
            }
        }
    }

    /// Requests that have not started stay in the queue for the next start.
    fn stop(mut self) {
        let (why, deadline) = (refusal!("the runner was stopped"), Instant::now() + STOP_GRACE);
        self.held.retain_mut(|task| {
            task.stop(&why);
            task.work.ran.is_some() || self.engine.as_ref().is_ok_and(|engine| engine.is_running(task.slot.1))
        });
        self.resume_held();
        while !self.held.is_empty() && Instant::now() < deadline {
            self.mailbox.wait(None, Duration::from_millis(100)).into_iter().for_each(|message| _ = self.obey(message));
        }
        self.engine.iter_mut().for_each(Engine::record_omitted_refusals);
        self.flush();
        self.inbox.iter().for_each(|inbox| inbox.folders.stop_beating());
    }

    fn pause_reason(&self) -> Option<&Refusal> {
        let unloaded = self.approval.approved.as_ref().err();
        unloaded.or(self.inbox.as_ref().err()).or(self.engine.as_ref().err()).or(self.approval.in_force().err())
    }

    fn status(&self) -> ProjectStatus {
        let reason = self.pause_reason().map(|reason| reason.0.clone());
        let queued = self.inbox.as_ref().map_or(0, |inbox| inbox.waiting().len());
        ProjectStatus {
            id: self.id.clone(),
            root: self.root.clone().unwrap_or_default(),
            state: if reason.is_some() { State::Paused } else { State::Serving },
            reason,
            activity: self.engine.as_ref().ok().map(|engine| engine.activity(queued)),
        }
    }
}
