//! Moves requests through the engine in batches that share one commit.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use policy::{Refusal, json, refusal, refuse};
use wire::ledger::Files;
use wire::request::Channel;
use wire::{Answer, Request};

use super::standing::undecided;
use super::task::{Phase, Task};
use super::{Message, Project};
use crate::confine::Cancel;
use crate::engine::{Halt, Turn};

/// A batch ends after this long, so that its first request does not wait for a flood behind it.
const BATCH_TIME: Duration = Duration::from_millis(2);
const JOBS: usize = 64;
const HELD: usize = 1024;
const HELD_BYTES: usize = 64 << 20;
const UNDELIVERED: usize = 256;

impl Project {
    pub(super) fn serve_batch(&mut self) {
        let start = Instant::now();
        while start.elapsed() < BATCH_TIME {
            let Some(task) = self.inbox.as_mut().ok().and_then(|inbox| inbox.take()).map(Task::new) else { break };
            // Held first, so that an engine which is opened now looks for this request's rows.
            let slot = task.slot;
            self.held.push(task);
            self.refresh();
            let Some(mut task) = self.held.pop() else { continue };
            task.stopped = None;
            match self.engine.as_mut().ok().and_then(|engine| engine.answer_again(slot.1)) {
                Some(answer) => self.answered.push((task, answer)),
                None => drop(self.advance(task, self.held.len())),
            }
        }
        self.flush();
        self.inbox.iter_mut().for_each(|inbox| inbox.tidy());
    }

    /// Gives the held requests that have no job another turn, in order.
    pub(super) fn resume_held(&mut self) {
        self.refresh();
        let mut at = 0;
        while at < self.held.len() {
            if !matches!(self.held[at].phase, Phase::Due) {
                at += 1;
                continue;
            }
            let task = self.held.remove(at);
            at += usize::from(self.advance(task, at));
        }
    }

    /// Serves a task that comes after the first `place` held ones. Says whether it is held in that place.
    fn advance(&mut self, mut task: Task, place: usize) -> bool {
        // A fault of ours must cost one request, not every project.
        let outcome = catch_unwind(AssertUnwindSafe(|| self.attempt(&mut task, place)));
        let outcome = outcome
            .unwrap_or_else(|_| Err(Halt::Broken(std::io::Error::other("an internal fault, which the journal shows"))));
        let answer = match outcome {
            Ok(answer) => answer,
            Err(Halt::Wait) => return self.hold(task, place, Phase::Due),
            Err(Halt::Job(job)) => return self.hold(task, place, Phase::Ready(job)),
            Err(Halt::Refused(why)) => self.refuse(&task, why),
            Err(Halt::Broken(error)) => {
                self.answered.push((task, Answer::default()));
                self.reopen_engine(&refusal!("the runner could not write: {error}"));
                return false;
            }
        };
        self.answered.push((task, answer));
        false
    }

    fn hold(&mut self, mut task: Task, place: usize, phase: Phase) -> bool {
        if self.held.len() >= HELD
            || self.held.iter().chain([&task]).map(|it| it.received.size).sum::<usize>() > HELD_BYTES
        {
            let answer =
                self.refuse(&task, refusal!("too many requests are waiting for gates and commands; ask again later"));
            self.answered.push((task, answer));
            return false;
        }
        task.phase = phase;
        self.held.insert(place, task);
        true
    }

    pub(super) fn refuse(&mut self, task: &Task, why: Refusal) -> Answer {
        if let (Ok(engine), Some(kind)) = (&mut self.engine, task.recorded_kind()) {
            engine.record_refusal(task.slot.1, kind, &task.work.about, &why);
        }
        why.into()
    }

    fn attempt(&mut self, task: &mut Task, place: usize) -> Result<Answer, Halt> {
        let (channel, id) = task.slot;
        let request = task.received.request.as_ref()?;
        if channel == Channel::Orchestrator && task.received.reply_key.is_none() {
            refuse!(
                "the request has no reply_key, so its answer could be forged; add 32 random bytes as 64 hex digits"
            );
        }
        let running = self.engine.as_ref().is_ok_and(|engine| engine.is_running(id));
        if let Some(why) = task.stopped.as_ref().filter(|_| !running || task.work.ran.is_none()) {
            return Err(why.into());
        }
        match (request, channel, task.work.problems.take()) {
            (Request::Status {}, Channel::Orchestrator, _) => return Ok(json::value(self.status()).into()),
            (Request::VerifyLedger {}, _, Some(problems)) => return Ok(self.verdict(problems)),
            (Request::VerifyLedger {}, Channel::Orchestrator, None) => return Err(self.verify()),
            _ => {}
        }
        let approved = self.approval.in_force();
        // Without the ledger we cannot tell whether it was served before a restart.
        let closed = |fault: &mut Refusal| match self.approval.approved.as_ref().err().unwrap_or(fault) {
            fault if task.arrived < self.queue_opened && !request.only_looks() => undecided(fault),
            fault => fault.clone(),
        };
        let engine = self.engine.as_mut().map_err(closed)?;
        let Some((confiner, _)) = &self.confiner else { return Err(approved.err().map_or(Halt::Wait, Halt::from)) };
        let mut turn = Turn {
            id,
            channel,
            via_agent: task.received.via_agent.as_ref(),
            approved,
            confiner,
            now: jiff::Timestamp::now(),
            stopped: task.stopped.as_ref(),
            ahead: self.held[..place].iter().map(|earlier| &earlier.claim).collect(),
            claim: &mut task.claim,
            work: &mut task.work,
        };
        engine.serve(&mut turn, request)
    }

    fn verify(&self) -> Halt {
        let key = self.shared.key.clone();
        let snapshot = Files::in_directory(&self.shared.places.state(&self.id)).snapshot(&key);
        Halt::job(move |work, _| {
            let walk = snapshot.and_then(|snapshot| snapshot.walk(&key, |_, _| ()));
            work.problems =
                Some(walk.map_or_else(|fault| Some(fault.0), |walk| walk.problem().cloned()).into_iter().collect());
        })
    }

    /// Files that agree with each other can still be an older copy, which only the running engine notices.
    fn verdict(&self, mut problems: Vec<String>) -> Answer {
        if problems.is_empty() {
            problems.extend(self.engine.as_ref().err().map(|fault| fault.0.clone()));
        }
        let rows = self.engine.as_ref().ok().map(|engine| engine.ledger().count());
        serde_json::json!({"problems": problems, "rows": rows}).into()
    }

    /// Commits, and only then answers, starts jobs and tells the journal.
    pub(super) fn flush(&mut self) {
        if let Some(error) = self.engine.as_mut().ok().and_then(|engine| engine.commit().err()) {
            self.reopen_engine(&refusal!("the runner could not write: {error}"));
        }
        for (task, answer) in std::mem::take(&mut self.answered) {
            let letter = task.letter(answer);
            let delivered = self.inbox.as_mut().is_ok_and(|inbox| inbox.deliver(task.slot, &letter).is_ok());
            if !delivered && self.undelivered.len() < UNDELIVERED {
                self.undelivered.push((task.slot, letter));
            } else if let (false, Ok(inbox)) = (delivered, &mut self.inbox) {
                inbox.release(task.slot);
            }
        }
        self.start_jobs();
        if let Ok(engine) = &mut self.engine {
            self.shared.journal.rows(&self.id, engine.take_news());
        }
    }

    fn start_jobs(&mut self) {
        let mut running = self.held.iter().filter(|task| matches!(task.phase, Phase::Running(_))).count();
        for task in &mut self.held {
            if task.stopped.is_none() && self.engine.as_ref().is_ok_and(|engine| engine.is_orphan(task.slot.1)) {
                task.stop(&refusal!("its dispatch was ended"));
                self.mailbox.post.send(Message::Resume);
            }
            let cancel = Cancel::default();
            let job = match std::mem::replace(&mut task.phase, Phase::Running(cancel.clone())) {
                Phase::Ready(job) if running < JOBS => job,
                other => {
                    task.phase = other;
                    continue;
                }
            };
            running += 1;
            let (slot, post, mut work) =
                (task.slot, self.mailbox.post.clone(), Box::new(std::mem::take(&mut task.work)));
            task.work.about = work.about.clone();
            let run = move || {
                let failed = catch_unwind(AssertUnwindSafe(|| job(&mut work, &cancel))).is_err();
                post.send(Message::Done { slot, work, failed });
            };
            if let Err(error) = std::thread::Builder::new().name("job".into()).spawn(run) {
                task.phase = Phase::Due;
                task.stop(&refusal!("the runner cannot start a thread: {error}; ask again later"));
                self.mailbox.post.send(Message::Resume);
            }
        }
    }
}
