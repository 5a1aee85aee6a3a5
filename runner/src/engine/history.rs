//! Looks up settled rows, which are in the ledger only.

use std::collections::BTreeMap;

use memchr::memmem::Finder;
use policy::{Refusal, refuse};
use wire::DispatchId;
use wire::ledger::{Row, Snapshot, action};
use wire::request::Selection;
use wire::staged::{Entry, Settled};

use super::listing::typed;
use super::{Engine, Halt, Rows, Turn};

pub enum Wanted {
    /// The rows that hold one of these texts.
    Holding(Vec<String>),
    /// The whole groups of these rows.
    GroupsOf(Vec<u64>),
}

impl Wanted {
    pub fn of_dispatch(id: DispatchId) -> Self {
        Self::Holding(vec![format!("\"dispatch_id\": \"{id}\"")])
    }
}

impl Engine {
    /// Searches the ledger on another thread. A request can do so once.
    pub(super) fn history<'a>(&self, turn: &'a Turn<'_>, wanted: Wanted) -> Result<&'a Rows, Halt> {
        if let Some(found) = &turn.work.history {
            return Ok(found.as_ref()?);
        }
        // Jobs start after the commit, so an empty one waits for rows that the search must see.
        if self.ledger.has_waiting_rows() {
            return Err(Halt::job(|_, _| ()));
        }
        let (snapshot, key) = (self.ledger.snapshot()?, self.key.clone());
        Err(Halt::job(move |work, _| work.history = Some(search(&snapshot, &key, &wanted))))
    }

    /// The changes that `select` names, settled or not. Of a dispatch, the last version of each path.
    pub(super) fn remembered(&self, turn: &Turn<'_>, select: &Selection) -> Result<Vec<Entry>, Halt> {
        let (wanted, names) = match select {
            Selection::DispatchId(id) => (Wanted::of_dispatch(*id), Vec::new()),
            Selection::Names(names) => {
                let names = names.iter().take(100).map(|name| typed(name)).collect::<Result<Vec<_>, _>>()?;
                (Wanted::Holding(names.iter().map(|start| format!("\"sid\": \"{start}")).collect()), names)
            }
        };
        let is_wanted = |entry: &Entry| match select {
            Selection::DispatchId(id) => entry.dispatch_id == *id,
            Selection::Names(_) => names.iter().any(|start| entry.sid.to_string().starts_with(start)),
        };
        let (mut found, mut outcomes) = (BTreeMap::new(), BTreeMap::new());
        for (number, row) in self.history(turn, wanted)? {
            if row.action != action::STAGE_PROPOSAL {
                outcomes.insert(row.sid, Settled { action: row.action.clone(), reason: row.reason.clone() });
            } else if let Some(entry) = Entry::from_row(*number, row).filter(is_wanted) {
                found.insert((entry.path.clone(), (!names.is_empty()).then_some(entry.sid)), entry);
            }
        }
        let mut entries: Vec<_> = found.into_values().collect();
        entries.sort_by_key(|entry| entry.row);
        for entry in entries.iter_mut().filter(|entry| !self.state.sids.contains_key(&entry.sid)) {
            entry.settled =
                outcomes.remove(&Some(entry.sid)).or(Some(Settled { action: "replaced".into(), reason: None }));
        }
        if entries.is_empty() {
            refuse!("the ledger has no such staged change; `agentteams-ctl log --action stage-proposal` lists them");
        }
        Ok(entries)
    }
}

fn search(snapshot: &Snapshot, key: &wire::LedgerKey, wanted: &Wanted) -> Result<Rows, Refusal> {
    let (texts, numbers) = match wanted {
        Wanted::Holding(texts) => (texts.iter().map(Finder::new).collect(), &[][..]),
        Wanted::GroupsOf(numbers) => (Vec::new(), numbers.as_slice()),
    };
    let (more, mut found) = (Finder::new(br#""more": true"#), Vec::new());
    let (mut group, mut first) = (Vec::new(), 1);
    let walk = snapshot.walk(key, |number, line| {
        if texts.iter().any(|text| text.find(line).is_some()) {
            found.extend(Row::parse(line).map(|row| (number, row)));
        }
        if numbers.is_empty() {
            return;
        }
        group.extend(line.iter().chain(b"\n"));
        if more.find(line).is_none() {
            if numbers.iter().any(|wanted| (first..=number).contains(wanted)) {
                found.extend((first..).zip(group.split(|&byte| byte == b'\n').filter_map(Row::parse)));
            }
            group.clear();
            first = number + 1;
        }
    })?;
    match walk.problem() {
        Some(problem) => refuse!("the ledger is damaged: {problem}; see `agentteams-ctl verify`"),
        None => Ok(found),
    }
}
