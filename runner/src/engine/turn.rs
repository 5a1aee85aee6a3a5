//! How a request waits for slow work without holding up the others.
//!
//! A handler never blocks on a gate, a command or a search. It halts with a job, which fills the request's [`Work`] on
//! another thread. The request is then served again from the start, so every check is repeated on what is true by then.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use jiff::Timestamp;
use policy::{Refusal, RelPath, Sha256, Slug};
use wire::ledger::{GateResult, Row};
use wire::request::Channel;
use wire::{DispatchId, RequestId};

use super::Rows;
use crate::confine::{Cancel, Confiner, Ran};
use crate::project::Approved;
use crate::storage::Body;

pub type Job = Box<dyn FnOnce(&mut Work, &Cancel) + Send>;

/// Why a request has no result yet.
pub enum Halt {
    Refused(Refusal),
    /// An earlier request must finish first.
    Wait,
    Job(Job),
    /// Storage failed, so the state in memory may be ahead of the ledger.
    Broken(io::Error),
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<&Refusal> for Halt {
    fn from(refusal: &Refusal) -> Self {
        Self::Refused(refusal.clone())
    }
}

impl Halt {
    pub fn job(work: impl FnOnce(&mut Work, &Cancel) + Send + 'static) -> Self {
        Self::Job(Box::new(work))
    }
}

/// What a request has gathered so far.
#[derive(Default)]
pub struct Work {
    /// Who asks and for what, as far as known. A refusal's row starts from it.
    pub about: Row,
    pub gates: HashMap<Sha256, Result<GateResult, Refusal>>,
    pub ran: Option<Result<Arc<Ran>, Refusal>>,
    pub history: Option<Result<Rows, Refusal>>,
    /// By the hashes of ancestor, ours and theirs.
    pub merges: HashMap<[Option<Sha256>; 3], Result<Body, Refusal>>,
    pub problems: Option<Vec<String>>,
}

/// What an unfinished request keeps later ones from overtaking.
#[derive(Clone, Default)]
pub struct Claim {
    dispatch: Option<DispatchId>,
    paths: Vec<RelPath>,
    command: bool,
}

impl Claim {
    /// A command holds up only its dispatch's next command.
    fn holds_up(&self, later: &Self) -> bool {
        let same_dispatch = self.dispatch.is_some() && self.dispatch == later.dispatch;
        (same_dispatch && (later.command || !self.command))
            || later.paths.iter().any(|it| self.paths.binary_search(it).is_ok())
    }
}

/// One attempt at serving a request.
pub struct Turn<'a> {
    pub id: RequestId,
    pub channel: Channel,
    pub via_agent: Option<&'a Slug>,
    /// The policy in force, or why the project is paused.
    pub approved: Result<&'a Approved, &'a Refusal>,
    pub confiner: &'a Arc<Confiner>,
    pub now: Timestamp,
    /// Why it was stopped, for a command whose end must still be recorded.
    pub stopped: Option<&'a Refusal>,
    /// The claims of the unfinished requests that came earlier.
    pub ahead: Vec<&'a Claim>,
    pub claim: &'a mut Claim,
    pub work: &'a mut Work,
}

impl Turn<'_> {
    pub(super) fn claim_paths(&mut self, dispatch: Option<DispatchId>, mut paths: Vec<RelPath>) -> Result<(), Halt> {
        paths.sort();
        self.take(Claim { dispatch, paths, command: false })
    }

    pub(super) fn claim_command(&mut self, dispatch: DispatchId) -> Result<(), Halt> {
        self.take(Claim { dispatch: Some(dispatch), paths: Vec::new(), command: true })
    }

    fn take(&mut self, claim: Claim) -> Result<(), Halt> {
        *self.claim = claim;
        if self.ahead.iter().any(|earlier| earlier.holds_up(self.claim)) { Err(Halt::Wait) } else { Ok(()) }
    }
}
