//! One request, from the moment it is read until it is answered.

use std::time::Instant;

use policy::Refusal;
use wire::ledger::action;
use wire::request::Received;
use wire::{Answer, Envelope, Request};

use super::inbox::{Letter, Slot};
use crate::confine::Cancel;
use crate::engine::{Claim, Job, Work};

pub struct Task {
    pub slot: Slot,
    pub received: Received,
    pub claim: Claim,
    pub work: Work,
    pub phase: Phase,
    /// Set when it must not go on. A command that has started still gets its end recorded.
    pub stopped: Option<Refusal>,
    pub arrived: Instant,
    taken: Instant,
}

pub enum Phase {
    /// To be served again.
    Due,
    /// Its job starts once the rows before it are durable and a thread is free.
    Ready(Job),
    Running(Cancel),
}

impl Task {
    pub fn new((slot, arrived, received): (Slot, Instant, Received)) -> Self {
        let (claim, work) = Default::default();
        Self { slot, received, claim, work, phase: Phase::Due, stopped: None, arrived, taken: Instant::now() }
    }

    /// The kind under which a refusal is recorded. `None` for a request that only looks.
    pub fn recorded_kind(&self) -> Option<&str> {
        match &self.received.request {
            Ok(Request::ApplySet { .. }) => Some(action::APPLY_STAGED),
            Ok(Request::RejectSet { .. }) => Some(action::REJECT_STAGED),
            Ok(request) => self.received.kind.as_deref().filter(|_| !request.only_looks()),
            Err(_) => Some("request"),
        }
    }

    pub fn stop(&mut self, why: &Refusal) {
        self.stopped.get_or_insert_with(|| why.clone());
        match &self.phase {
            Phase::Running(cancel) => cancel.cancel(),
            Phase::Ready(_) | Phase::Due => self.phase = Phase::Due,
        }
    }

    pub fn letter(&self, answer: Answer) -> Letter {
        let (id, kind) = (self.slot.1, self.received.kind.clone());
        let (queue_wait_ms, serve_ms) =
            ((self.taken - self.arrived).as_millis() as u64, self.taken.elapsed().as_millis() as u64);
        // A client that does not know of pages must still learn that it has not seen all.
        let result_cut = answer.result.as_ref().is_some_and(|result| result["more"] == true);
        let json = Envelope { id, kind, answer, queue_wait_ms, serve_ms, result_cut }.into_bytes();
        let sealed = self.received.reply_key.as_ref().map(|key| key.seal(id, &json));
        // The sender of what is not JSON cannot know that we found its key. Such a refusal holds no secret.
        let unparsed = self.received.kind.is_none() && self.received.request.is_err();
        Letter { plain: (sealed.is_none() || unparsed).then_some(json), sealed }
    }
}
