//! Keeps a project's approval, queue and ledger open and current, or knows why they are not.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use policy::{Refusal, refusal};
use wire::Enrolment;
use wire::ledger::Files;

use super::Project;
use super::approval::Approval;
use super::inbox::Inbox;
use crate::confine::{Confiner, Host};
use crate::engine::Engine;
use crate::storage::Stamp;

/// A ledger that did not open is tried again when it changes, and this often in case the disk was at fault.
const RETRY: Duration = Duration::from_secs(10);

/// The answer to a request of which only the ledger knows whether it took effect.
pub(super) fn undecided(fault: impl std::fmt::Display) -> Refusal {
    refusal!("{fault}. Once that is mended, `agentteams-ctl log` shows whether this request took effect")
}

impl Project {
    /// The check before each request.
    pub(super) fn refresh(&mut self) {
        let changed = !self.approval.is_current();
        if changed {
            self.approval = Approval::load(&self.shared.places, &self.shared.places.enrolment(&self.id));
        }
        match &self.engine {
            Ok(engine) if !engine.ledger().is_untouched() => {
                self.reopen_engine(&refusal!("the ledger was changed by another program"))
            }
            Ok(engine) if !engine.is_in_place() => {
                self.reopen_engine(&refusal!("the project's folder was moved or replaced"))
            }
            Err(_)
                if self.failed_on.is_none_or(|(stamps, at)| stamps != self.ledger_stamps() || at.elapsed() > RETRY) =>
            {
                self.open_engine()
            }
            _ => {}
        }
        if changed {
            self.adopt();
        }
        self.report();
    }

    pub(super) fn reopen_what_is_missing(&mut self) {
        if !self.approval.is_current() || self.root.is_none() {
            self.approval = Approval::load(&self.shared.places, &self.shared.places.enrolment(&self.id));
            self.adopt();
        }
        self.root = self.approval.enrolment.as_ref().map(|enrolment| enrolment.root.clone()).or(self.root.take());
        if !self.inbox.as_ref().is_ok_and(|inbox| inbox.folders.are_in_place()) {
            self.reopen_inbox();
        }
        self.inbox.iter_mut().for_each(|inbox| inbox.disturbed = None);
        self.refresh();
        self.retire_if_gone();
    }

    fn reopen_inbox(&mut self) {
        let Some(root) = &self.root else { return };
        // The old one holds the lock.
        if let Ok(old) = std::mem::replace(&mut self.inbox, Err(refusal!("the queue is being restored"))) {
            (!old.folders.tree.is_in_place()).then(|| old.folders.stop_beating());
        } else {
            self.failed_on = None;
        }
        let in_service = self.held.iter().chain(self.answered.iter().map(|(task, _)| task)).map(|task| task.slot);
        self.inbox = Inbox::open(root, in_service.chain(self.undelivered.iter().map(|(slot, _)| *slot)));
        self.queue_opened = Instant::now();
    }

    /// A linked work tree is enrolled without being asked for, so it also goes without.
    fn retire_if_gone(&self) {
        let gone = |root: &std::path::Path| root.try_exists().is_ok_and(|exists| !exists);
        if self
            .approval
            .enrolment
            .as_ref()
            .is_some_and(|it| it.parent.as_ref().is_some_and(|parent| !gone(parent)) && gone(&it.root))
        {
            let _ = std::fs::remove_file(self.shared.places.enrolment(&self.id));
        }
    }

    fn ledger_stamps(&self) -> [Option<Stamp>; 2] {
        let files = Files::in_directory(&self.shared.places.state(&self.id));
        [files.rows, files.head].map(|path| Stamp::at(&path))
    }

    /// Only with the project's lock held, and with the queue known, so that served requests are recognised.
    fn open_engine(&mut self) {
        let (Some(root), Ok(inbox)) = (&self.root, &self.inbox) else { return };
        let in_service = self.held.iter().chain(self.answered.iter().map(|(task, _)| task)).map(|task| task.slot);
        let queued: HashSet<_> = inbox.waiting().chain(in_service).map(|(_, id)| id).collect();
        let stamps = self.ledger_stamps();
        self.engine = Engine::open(root, &self.shared.places.state(&self.id), &self.shared.key, self.witness, &queued);
        self.failed_on = Some((stamps, Instant::now()));
        self.adopt();
    }

    fn close_engine(&mut self, cause: &Refusal) {
        if let Ok(mut old) = std::mem::replace(&mut self.engine, Err(cause.clone())) {
            self.witness = old.ledger().witness();
            self.shared.journal.rows(&self.id, old.take_news());
        }
        self.failed_on = None;
    }

    /// Starts again from the ledger. Whatever was under way is answered as the ledger has it.
    pub(super) fn reopen_engine(&mut self, cause: &Refusal) {
        self.close_engine(cause);
        self.open_engine();
        let why = match &self.engine {
            Ok(_) => refusal!("the request was not carried out: {cause}; ask again"),
            Err(fault) => undecided(format_args!("{cause}; {fault}")),
        };
        for (task, _) in std::mem::take(&mut self.answered) {
            let recorded = self.engine.as_mut().ok().and_then(|engine| engine.answer_again(task.slot.1));
            // With a row, or a power loss that brings the request back would have it served after all.
            let answer = recorded.unwrap_or_else(|| self.refuse(&task, why.clone()));
            self.answered.push((task, answer));
        }
        if self.engine.as_mut().is_ok_and(|engine| engine.commit().is_err()) {
            self.close_engine(cause);
        }
        self.held.iter_mut().for_each(|task| task.stop(&why));
        self.mailbox.post.send(super::Message::Resume);
    }

    fn adopt(&mut self) {
        let (Ok(approved), Ok(engine)) = (&self.approval.approved, &mut self.engine) else { return };
        engine.adopt(approved);
        let enrolment = &approved.enrolment;
        let Enrolment { root, git_dir, path, .. } = enrolment.clone();
        let host = Host { root, git_dir, path, layers: self.shared.places.state(&self.id).join("layers") };
        if self.confiner.as_ref().is_none_or(|(_, old)| *old != host && self.held.is_empty()) {
            // The old one goes first, because both would use the same layers.
            self.confiner = None;
            self.confiner = Some((Confiner::new(host.clone()).into(), host));
        }
    }

    /// Tells the ledger, or else the journal alone, when the project pauses or resumes.
    fn report(&mut self) {
        let reason = self.pause_reason();
        if self.reported.as_ref().is_some_and(|reported| reported.as_ref() == reason) {
            return;
        }
        let reason = reason.cloned();
        match &mut self.engine {
            Ok(engine) => engine.note_pause(reason.as_ref()),
            Err(_) => self.shared.journal.trouble(&self.id, reason.as_ref()),
        }
        self.shared.journal.state_changed(&self.id, reason.is_none());
        self.reported = Some(reason);
    }
}
