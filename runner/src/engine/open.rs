//! Rebuilds the engine from the ledger, and settles what a crash left open.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use memchr::memmem::{self, Finder};
use policy::{Refusal, refusal};
use wire::ledger::{Files, Row, action};
use wire::{LedgerKey, RequestId};

use super::state::{LASTING, State};
use super::{Engine, Rows};
use crate::storage::landing::Landing;
use crate::storage::{Ledger, Store, Tree, Witness};

const LIVE_FROM: &[u8] = br#""live_from": "#;
const REQUEST: &[u8] = br#""request": ""#;

#[derive(Default)]
struct Replay {
    live_from: u64,
    state: State,
    unanswered: HashMap<RequestId, Rows>,
}

impl Engine {
    /// `queued` are the requests that are waiting, some of which may have been served already.
    pub fn open(
        root: &Path,
        state: &Path,
        key: &LedgerKey,
        witness: Witness,
        queued: &HashSet<RequestId>,
    ) -> Result<Self, Refusal> {
        let tree = Tree::open(root)?;
        let (ours, request) = (Finder::new(LIVE_FROM), Finder::new(REQUEST));
        let is_queued = |line: &[u8]| {
            let id = request
                .find(line)
                .and_then(|at| str::from_utf8(line[at + REQUEST.len()..].get(..32)?).ok()?.parse().ok());
            id.is_some_and(|id| queued.contains(&id))
        };
        // Every row is verified, but parsing them all would take longer than that.
        let fold = |replay: &mut Replay, number: u64, line: &[u8]| {
            let action = Row::action_of(line);
            let live = LASTING.iter().any(|it| it.as_bytes() == action)
                || (number >= replay.live_from && ours.find(line).is_some());
            let unanswered = !queued.is_empty() && is_queued(line);
            let Some(row) = (live || unanswered).then(|| Row::parse(line)).flatten() else { return };
            if live {
                replay.state.apply(number, &row);
            }
            if let Some(id) = row.request.filter(|_| unanswered) {
                replay.unanswered.entry(id).or_default().push((number, row));
            }
        };
        let start = |end: &[u8]| Replay { live_from: last_live_from(end).unwrap_or(0), ..Replay::default() };
        let (ledger, replay, repair) = Ledger::open(Files::in_directory(state), key, witness, start, fold)?;
        let mut engine = Self {
            key: key.clone(),
            tree,
            ledger,
            store: Store::new(state),
            state: replay.state,
            grants: Vec::new(),
            unanswered: replay.unanswered,
            confined: HashSet::new(),
            junk: Default::default(),
            pruned: None,
            news: Vec::new(),
        };
        engine.record(None, repair.map(|reason| Row { reason: Some(reason), ..Row::new(action::REPAIR) }));
        engine.settle().map_err(|error| {
            refusal!("an interrupted write cannot be settled: {error}; check the disk and its free space")
        })?;
        engine.unanswered.retain(|id, _| queued.contains(id));
        Ok(engine)
    }

    fn settle(&mut self) -> std::io::Result<()> {
        let mut outcomes = Vec::new();
        if let Some((_, start)) = &self.state.landing {
            let whole = Landing::new(&self.tree, self.store.shelf(), start).recover()?;
            let reason = "the runner stopped during the write, and nothing of it was kept";
            outcomes.push((
                start.request,
                if whole { super::door::landed(start) } else { vec![super::door::aborted(start, reason)] },
            ));
        }
        for (_, start) in self.state.running.values() {
            let reason =
                Some("the runner stopped while the command ran, and none of its changes was kept; run it again".into());
            let row = Row { action: action::RUN_REQUEST_STOPPED.into(), reason, spends: false, ..start.clone() };
            outcomes.push((start.request, vec![row]));
        }
        for (request, rows) in outcomes {
            let rows = self.record(request, rows);
            request.inspect(|id| self.unanswered.entry(*id).or_default().extend(rows));
        }
        self.commit()
    }
}

fn last_live_from(end: &[u8]) -> Option<u64> {
    let digits = &end[memmem::rfind(end, LIVE_FROM)? + LIVE_FROM.len()..];
    str::from_utf8(&digits[..memchr::memchr(b',', digits)?]).ok()?.parse().ok()
}
