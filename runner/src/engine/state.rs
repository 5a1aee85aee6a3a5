//! All that the runner knows of a project, as a fold over the ledger's rows.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use policy::{RelPath, Sha256, Slug, limits};
use wire::grants::History;
use wire::ledger::{Row, action};
use wire::staged::{Entry, LastRun};
use wire::status::Audit;
use wire::{DispatchId, Nonce, RequestId, Sid};

const NONCE_DIGITS: usize = 32;

/// The actions whose effect outlasts every dispatch.
pub const LASTING: [&str; 9] = [
    action::APPLY_DIRECT,
    action::ISSUE_GRANT,
    action::REVOKE_GRANT,
    action::DIRECT_GRANTS_LOADED,
    action::APPROVE_POLICY,
    action::PAUSE,
    action::RESUME,
    action::AUDIT,
    action::RECOVER,
];

pub struct Dispatch {
    pub id: DispatchId,
    pub agent: Slug,
    pub nonce_mac: Sha256,
    pub expires: Timestamp,
    pub ended: bool,
    pub uses: u32,
    pub attempts: u32,
    /// A reviewer's fixed view of another dispatch's changes.
    pub view: Option<Vec<Entry>>,
    /// The row of the staged change for each path.
    pub staged: BTreeMap<RelPath, u64>,
    pub last_run: Option<LastRun>,
    pub rework_reason: Option<String>,
}

impl Dispatch {
    pub fn is_over(&self, now: Timestamp) -> bool {
        self.ended || now >= self.expires
    }
}

#[derive(Default)]
pub struct State {
    /// By the row that issued them.
    dispatches: BTreeMap<u64, Dispatch>,
    dispatch_rows: HashMap<DispatchId, u64>,
    /// By the row that staged them.
    pub staged: BTreeMap<u64, Box<Entry>>,
    pub sids: BTreeMap<Sid, u64>,
    /// The start rows of commands that have not ended.
    pub running: HashMap<RequestId, (u64, Row)>,
    /// A `write-start` row that has no outcome yet.
    pub landing: Option<(u64, Row)>,
    pub grants: History,
    pub approved: Option<Sha256>,
    pub paused: Option<String>,
    pub audit: Option<Audit>,
}

impl State {
    pub fn apply(&mut self, number: u64, row: &Row) {
        match row.action.as_str() {
            action::ISSUE_DISPATCH => drop(self.issue(number, row)),
            action::STAGE_PROPOSAL => drop(self.stage(number, row)),
            action::WRITE_START => self.landing = Some((number, row.clone())),
            action::WRITE_ABORT => self.landing = None,
            action::APPROVE_POLICY => self.approved = row.approved,
            action::PAUSE | action::RESUME => self.paused.clone_from(&row.reason),
            action::AUDIT => self.audit = row.count.map(|findings| Audit { findings, time: row.time.clone() }),
            _ => self.grants.apply(row),
        }
        if row.has_landed() {
            self.landing = None;
        }
        if row.action != action::STAGE_PROPOSAL {
            row.sid.inspect(|sid| self.settle(sid));
        }
        self.follow_dispatch(number, row);
    }

    fn issue(&mut self, number: u64, row: &Row) -> Option<()> {
        let dispatch = Dispatch {
            id: row.dispatch_id?,
            agent: row.agent.as_ref()?.parse().ok()?,
            nonce_mac: row.nonce_mac?,
            expires: row.instant()? + limits::DISPATCH_LIFE,
            ended: false,
            uses: 0,
            attempts: 0,
            view: row.view.clone(),
            staged: BTreeMap::new(),
            last_run: None,
            rework_reason: row.reason.clone(),
        };
        self.dispatch_rows.insert(dispatch.id, number);
        self.dispatches.insert(number, dispatch).map(drop)
    }

    fn stage(&mut self, number: u64, row: &Row) -> Option<()> {
        let entry = Entry::from_row(number, row)?;
        let replaced = self.dispatch_mut(entry.dispatch_id)?.staged.insert(entry.path.clone(), number);
        if let Some(replaced) = replaced.and_then(|row| self.staged.remove(&row)) {
            self.sids.remove(&replaced.sid);
        }
        self.sids.insert(entry.sid, number);
        self.staged.insert(number, entry.into()).map(drop)
    }

    fn settle(&mut self, sid: &Sid) {
        if let Some(entry) = self.sids.remove(sid).and_then(|row| self.staged.remove(&row))
            && let Some(dispatch) = self.dispatch_mut(entry.dispatch_id)
        {
            dispatch.staged.remove(&entry.path);
        }
    }

    fn follow_dispatch(&mut self, number: u64, row: &Row) {
        let started = match row.request {
            Some(request) if row.action == action::RUN_REQUEST_START => {
                self.running.insert(request, (number, row.clone()))
            }
            Some(request) if row.action.starts_with(action::RUN_REQUEST) => self.running.remove(&request),
            _ => None,
        };
        let Some(dispatch) = row.dispatch_id.and_then(|id| self.dispatch_mut(id)) else { return };
        dispatch.uses += u32::from(row.spends);
        dispatch.attempts += u32::from(row.spends || row.is_refusal());
        dispatch.ended |= row.action == action::END_DISPATCH;
        if let Some((start, Row { argv: Some(argv), .. })) = started {
            dispatch.last_run = Some(LastRun { argv, exit: row.exit, row: start });
        }
    }

    pub fn dispatch(&self, id: DispatchId) -> Option<&Dispatch> {
        self.dispatches.get(self.dispatch_rows.get(&id)?)
    }

    pub fn dispatch_mut(&mut self, id: DispatchId) -> Option<&mut Dispatch> {
        self.dispatches.get_mut(self.dispatch_rows.get(&id)?)
    }

    pub fn dispatches(&self) -> impl ExactSizeIterator<Item = &Dispatch> {
        self.dispatches.values()
    }

    /// A dispatch's staged changes, by path.
    pub fn set(&self, id: DispatchId) -> impl Iterator<Item = &Entry> {
        self.dispatch(id).into_iter().flat_map(|dispatch| dispatch.staged.values()).map(|row| &*self.staged[row])
    }

    pub fn staged_at(&self, id: DispatchId, path: &str) -> Option<&Entry> {
        Some(&self.staged[self.dispatch(id)?.staged.get(path)?])
    }

    /// The other half of a move, unless a later write has replaced it.
    pub fn partner(&self, entry: &Entry) -> Option<&Entry> {
        self.staged_at(entry.dispatch_id, entry.partner()?.as_str()).filter(|it| it.partner() == Some(&entry.path))
    }

    /// `text` with the nonces of known dispatches blotted out, if it has any. People and models paste them anywhere.
    pub fn without_nonces(&self, text: &str) -> Option<String> {
        let runs = text.split(|c: char| !c.is_ascii_hexdigit()).filter(|run| run.len() >= NONCE_DIGITS);
        let candidates = runs.flat_map(|run| (NONCE_DIGITS..=run.len()).map(move |end| &run[end - NONCE_DIGITS..end]));
        let nonces = candidates.filter(|it| self.dispatch(Nonce::from((*it).to_owned()).dispatch_id()).is_some());
        nonces.fold(None, |clean, nonce| Some(clean.as_deref().unwrap_or(text).replace(nonce, "[nonce]")))
    }

    pub fn remove_nonces(&self, row: &mut Row) {
        let texts = [&mut row.reason, &mut row.rationale, &mut row.purpose].into_iter().flatten();
        let lists = [&mut row.argv, &mut row.undeclared_writes].into_iter().flatten().flatten();
        let path = row.path.iter_mut().filter(|_| row.base.is_none());
        for text in texts.chain(lists).chain(path) {
            self.without_nonces(text).into_iter().for_each(|clean| *text = clean);
        }
        row.files.iter_mut().for_each(|file| self.remove_nonces(file));
    }

    pub fn is_running(&self, id: DispatchId) -> bool {
        self.running.values().any(|(_, start)| start.dispatch_id == Some(id))
    }

    /// Drops the dispatches of which nothing is left, so that memory does not grow with settled rows.
    pub fn forget_settled(&mut self, now: Timestamp) {
        let settled = |it: &&Dispatch| it.is_over(now) && it.staged.is_empty() && !self.is_running(it.id);
        for id in self.dispatches().filter(settled).map(|dispatch| dispatch.id).collect::<Vec<_>>() {
            self.dispatch_rows.remove(&id).and_then(|row| self.dispatches.remove(&row));
        }
    }

    /// The first row that a start must read to rebuild this state, lasting actions aside.
    pub fn live_from(&self, next: u64) -> u64 {
        let landing = self.landing.as_ref().map(|(number, _)| *number);
        self.dispatches.keys().next().copied().into_iter().chain(landing).fold(next, u64::min)
    }
}
