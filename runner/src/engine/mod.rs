//! Serves one project's requests: checks each, records it, and changes the project.

mod approve;
mod dispatch;
mod door;
mod grants;
mod history;
mod listing;
mod open;
mod propose;
mod rebase;
mod receipt;
mod refusals;
mod run;
mod state;
mod turn;
mod undo;

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use policy::grant::time;
use policy::{Refusal, refuse};
pub use turn::{Claim, Halt, Job, Turn, Work};
use wire::grants::Judged;
use wire::ledger::{Row, action};
use wire::request::{Channel, Selection};
use wire::status::{Activity, LedgerStatus, Running};
use wire::{Answer, DispatchId, LedgerKey, Request, RequestId};

use self::propose::Route;
use self::state::State;
use crate::confine::Confiner;
use crate::storage::{Ledger, Store, Tree, Written};

type Served = Result<Answer, Halt>;
/// Rows with their numbers.
type Rows = Vec<(u64, Row)>;

pub struct Engine {
    key: LedgerKey,
    tree: Tree,
    ledger: Ledger,
    store: Store,
    state: State,
    grants: Vec<Judged>,
    /// The rows of requests that were served before a restart and are still in the queue.
    unanswered: HashMap<RequestId, Rows>,
    /// Dispatches that have layers to free.
    confined: HashSet<DispatchId>,
    junk: refusals::Budget,
    pruned: Option<Instant>,
    /// Durable rows that the journal and the bus have not heard of.
    news: Vec<Written>,
}

impl Engine {
    /// Serves a request as far as it can go now. Its rows are not durable before [`Self::commit`].
    pub fn serve(&mut self, turn: &mut Turn<'_>, request: &Request) -> Served {
        if turn.work.ran.is_some() {
            return self.finish_command(turn);
        }
        let approved = turn.approved?;
        if !request.is_served_on(turn.channel) {
            let channel = if turn.channel == Channel::Mcp { "MCP" } else { "orchestrator" };
            refuse!("this kind of request is not served on the {channel} channel");
        }
        self.expire(turn.now);
        let named = |sid: &String| Selection::Names(vec![sid.clone()]);
        let set = |flag: &Option<bool>| flag.unwrap_or(false);
        match request {
            Request::IssueDispatch { agent, view, from } => self.issue(turn, agent, *view, *from),
            Request::EndDispatch { dispatch_id } => self.end(turn, *dispatch_id),
            Request::StageProposal { artifact } => self.propose(turn, artifact, Route::Stage),
            Request::ApplyProposal { artifact, dry_run } => {
                self.propose(turn, artifact, if set(dry_run) { Route::DryRun } else { Route::Apply })
            }
            Request::RunRequest { artifact, dry_run } => self.start_command(turn, artifact, set(dry_run)),
            Request::ListStaged { select, settled, after } => self.list(turn, select.as_ref(), set(settled), *after),
            Request::ListView { dispatch, after } => self.list_view(turn, dispatch, *after, approved),
            Request::ShowStaged { sid } => self.show(&named(sid)),
            Request::ReadContent { dispatch, blobs, skip } => self.read_content(turn, dispatch.as_ref(), blobs, *skip),
            Request::ApplyStaged { sid, any_branch } => self.approve(turn, &named(sid), set(any_branch)),
            Request::ApplySet { names, any_branch } => {
                self.approve(turn, &Selection::Names(names.clone()), set(any_branch))
            }
            Request::RejectStaged { sid, reason } => self.reject(turn, &named(sid), reason.as_deref()),
            Request::RejectSet { select, reason } => self.reject(turn, select, reason.as_deref()),
            Request::RebaseSet { select } => self.rebase(turn, select),
            Request::Undo { rows, dispatch_id } => self.undo(turn, rows.as_deref().unwrap_or_default(), *dispatch_id),
            Request::VerifyLedger {} | Request::Status {} => {
                unreachable!("the project answers these, even when paused")
            }
        }
    }

    /// Appends rows as one group, which a crash keeps whole or not at all, and applies them to the state.
    fn record(&mut self, request: Option<RequestId>, rows: impl IntoIterator<Item = Row>) -> Rows {
        let (mut rows, mut recorded) = (rows.into_iter().peekable(), Vec::new());
        let (now, live_from) = (time(Timestamp::now()), Some(self.state.live_from(self.ledger.count() + 1)));
        while let Some(row) = rows.next() {
            let mut row = Row { time: now.clone(), request, live_from, more: rows.peek().is_some(), ..row };
            self.state.remove_nonces(&mut row);
            let number = self.ledger.count() + 1;
            self.state.apply(number, &row);
            recorded.push((number, row.clone()));
            self.ledger.append(row);
        }
        recorded
    }

    /// Makes all that was recorded durable, content before the rows that name it. After an error, drop the engine.
    pub fn commit(&mut self) -> io::Result<()> {
        self.store.sync()?;
        self.news.extend(self.ledger.commit()?);
        Ok(())
    }

    pub fn take_news(&mut self) -> Vec<Written> {
        std::mem::take(&mut self.news)
    }

    pub fn is_in_place(&self) -> bool {
        self.tree.is_in_place()
    }

    /// Whether this request has started a command whose end is not recorded yet.
    pub fn is_running(&self, request: RequestId) -> bool {
        self.state.running.contains_key(&request)
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// The answer to a request that the ledger shows as served.
    pub fn answer_again(&mut self, request: RequestId) -> Option<Answer> {
        receipt::after_restart(&self.unanswered.remove(&request)?)
    }

    pub fn note_pause(&mut self, reason: Option<&Refusal>) {
        let reason = reason.map(|reason| reason.0.clone());
        if reason != self.state.paused {
            let action = if reason.is_some() { action::PAUSE } else { action::RESUME };
            self.record(None, [Row { reason, ..Row::new(action) }]);
        }
    }

    pub fn note_audit(&mut self, findings: u64) {
        self.record(None, [Row { count: Some(findings), ..Row::new(action::AUDIT) }]);
    }

    /// What falls due with time.
    pub fn tick(&mut self, brief: &policy::Brief, confiner: &Confiner) {
        let now = Timestamp::now();
        self.expire(now);
        self.free_layers(brief, confiner, now);
        self.state.forget_settled(now);
        self.note_omitted_refusals();
        self.ledger.sync_head();
        if self.pruned.is_none_or(|at| at.elapsed() > Duration::from_secs(3600)) {
            self.store.prune();
            self.pruned = Some(Instant::now());
        }
    }

    pub fn activity(&self, queued: usize) -> Activity {
        let now = Timestamp::now();
        let running = |(_, start): &(u64, Row)| {
            let Row { agent, dispatch_id, argv, time, .. } = start.clone();
            Some(Running { agent: agent?, dispatch_id: dispatch_id?, argv: argv?, since: time })
        };
        Activity {
            queued,
            running: self.state.running.values().filter_map(running).collect(),
            dispatches: self.state.dispatches().filter(|dispatch| !dispatch.is_over(now)).count(),
            staged: self.state.staged.len(),
            grants: self.grants.iter().map(|grant| grant.status(&self.state.grants, now)).collect(),
            ledger: LedgerStatus { rows: self.ledger.count(), bytes: self.ledger.bytes() },
            audit: self.state.audit.clone(),
        }
    }
}
