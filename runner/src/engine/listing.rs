//! Finds and shows staged changes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use policy::{Refusal, Tool, json, limits, refusal, refuse, text};
use serde_json::json;
use wire::request::{Channel, Selection};
use wire::staged::{Blob, Entry, Listing, Set, digest};
use wire::{DispatchId, Nonce, Sid};

use super::state::Dispatch;
use super::{Engine, Served, Turn};
use crate::project::Approved;
use crate::storage::Body;

/// Leaves room in an envelope for the rest of the result.
const PAGE_BYTES: usize = limits::ENVELOPE_BYTES * 3 / 4;

/// A sid or digest as far as it was typed.
pub(super) fn typed(name: &str) -> Result<String, Refusal> {
    if !(8..=64).contains(&name.len()) || !name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        refuse!("{:?} is no sid or digest; give at least its first 8 hex digits", text::shorten(name, 80));
    }
    Ok(name.to_ascii_lowercase())
}

impl Engine {
    /// The waiting changes that `select` names, in the order of their rows. A move is never split.
    pub(super) fn select(&self, select: &Selection) -> Result<Vec<Entry>, Refusal> {
        let names = match select {
            Selection::DispatchId(id) => return self.pending_set(*id),
            Selection::Names(names) if names.is_empty() => refuse!("no change is named; give sids or a set's digest"),
            Selection::Names(names) => names,
        };
        let mut chosen = BTreeMap::new();
        for name in names {
            let entries = self.named(&typed(name)?)?;
            chosen.extend(
                entries
                    .iter()
                    .flat_map(|it| self.state.partner(it))
                    .chain(entries.iter().copied())
                    .map(|it| (it.row, it)),
            );
        }
        let mut chosen: Vec<_> = chosen.into_values().map(|entry| self.current(entry)).collect();
        // A result describes the last, which must be the half of a move that was named.
        chosen.sort_by_key(|entry| names.len() == 1 && entry.sid.to_string().starts_with(&names[0]));
        Ok(chosen)
    }

    fn named(&self, start: &str) -> Result<Vec<&Entry>, Refusal> {
        let bound =
            |fill: &str| format!("{start}{}", fill.repeat(32usize.saturating_sub(start.len()))).parse::<Sid>().ok();
        let sids = bound("0").zip(bound("f")).into_iter().flat_map(|(low, high)| self.state.sids.range(low..=high));
        let mut found: Vec<Vec<_>> = sids.map(|(_, row)| vec![&*self.state.staged[row]]).collect();
        if found.is_empty() {
            let sets = self.state.dispatches().filter(|it| !it.staged.is_empty()).map(|it| self.describe(it));
            found.extend(
                sets.filter(|set| set.digest.to_string().starts_with(start))
                    .map(|set| self.state.set(set.dispatch_id).collect()),
            );
        }
        match found.len() {
            1 => Ok(found.remove(0)),
            0 => refuse!(
                "nothing staged has the sid or digest {start}: it was settled, or the agent has written since; \
                 look again with `agentteams-ctl staged list`"
            ),
            _ => refuse!("{start} fits more than one staged change; give more digits"),
        }
    }

    pub(super) fn pending_set(&self, id: DispatchId) -> Result<Vec<Entry>, Refusal> {
        let mut set: Vec<_> = self.state.set(id).map(|entry| self.current(entry)).collect();
        set.sort_by_key(|entry| entry.row);
        (!set.is_empty())
            .then_some(set)
            .ok_or_else(|| refusal!("dispatch {id} has nothing staged; see `agentteams-ctl staged list`"))
    }

    /// Half of a move whose other half was replaced is just a write or a delete.
    fn current(&self, entry: &Entry) -> Entry {
        match self.state.partner(entry) {
            Some(_) => entry.clone(),
            None => Entry { moved_from: None, moved_to: None, ..entry.clone() },
        }
    }

    fn describe(&self, dispatch: &Dispatch) -> Set {
        Set {
            dispatch_id: dispatch.id,
            agent: dispatch.agent.clone(),
            digest: digest(self.state.set(dispatch.id).map(|entry| entry.sid)),
            files: dispatch.staged.len(),
            last_run: dispatch.last_run.clone(),
            rework_reason: dispatch.rework_reason.clone(),
        }
    }

    pub(super) fn list(
        &self,
        turn: &Turn<'_>,
        select: Option<&Selection>,
        settled: bool,
        after: Option<u64>,
    ) -> Served {
        let mut listing = match select {
            None => page(self.state.staged.values().map(|entry| self.current(entry)), after),
            Some(select) => match self.select(select) {
                Err(_) if settled => page(self.remembered(turn, select)?, after),
                Err(_) if matches!(select, Selection::DispatchId(_)) => Listing::default(),
                entries => page(entries?, after),
            },
        };
        let mut writers: HashMap<_, Vec<_>> = HashMap::new();
        self.state.staged.values().for_each(|entry| writers.entry(&entry.path).or_default().push(entry.dispatch_id));
        for entry in listing.staged.iter_mut().filter(|entry| entry.settled.is_none()) {
            entry.overlaps =
                writers[&entry.path].iter().copied().filter(|id| *id != entry.dispatch_id).take(4).collect();
        }
        let ids: BTreeSet<_> =
            listing.staged.iter().filter(|it| it.settled.is_none()).map(|it| it.dispatch_id).collect();
        listing.sets = ids.into_iter().filter_map(|id| self.state.dispatch(id)).map(|it| self.describe(it)).collect();
        // The sets and overlaps come on top of the page.
        while listing.staged.len() > 1 && size(&listing) > limits::ENVELOPE_BYTES - 1024 {
            listing.staged.truncate(listing.staged.len() / 2);
            let kept: BTreeSet<_> = listing.staged.iter().map(|entry| entry.dispatch_id).collect();
            listing.sets.retain(|set| kept.contains(&set.dispatch_id));
            listing.more = true;
        }
        Ok(json::value(listing).into())
    }

    /// The changes that lie over the project for a dispatch: its own, or those that it reviews.
    pub(super) fn view(&self, dispatch: &Dispatch) -> Vec<Entry> {
        dispatch.view.clone().or_else(|| self.pending_set(dispatch.id).ok()).unwrap_or_default()
    }

    pub(super) fn list_view(&self, turn: &Turn<'_>, nonce: &Nonce, after: Option<u64>, approved: &Approved) -> Served {
        let dispatch = self.identify(turn, nonce)?;
        if !approved.policy.brief().tools(dispatch.agent.as_str()).contains(&Tool::ReadFileHashed) {
            refuse!(
                "{} does not have the read tools; the operator can add read_file_hashed to its mcp_grants",
                dispatch.agent
            );
        }
        let readable = |entry: &Entry| entry.path.check_read(approved.policy.brief_path()).is_ok();
        let listing = page(self.view(dispatch).into_iter().filter(readable), after);
        Ok(json::value(Listing { sets: vec![self.describe(dispatch)], ..listing }).into())
    }

    pub(super) fn show(&self, select: &Selection) -> Served {
        let entry = self.select(select)?.pop().expect("a selection is never empty");
        let mut result = json::value(&entry);
        result["artifact"] = json!({
            "kind": entry.kind, "agent": entry.agent, "path": entry.path, "base_sha256": entry.base_sha256, "rationale": entry.rationale,
        });
        if let Some(blob) = entry.after() {
            result["artifact"]["content"] =
                String::from_utf8_lossy(&self.store.shelf().load(&Body::Kept(blob))?).into();
        }
        Ok(result.into())
    }

    pub(super) fn read_content(
        &self,
        turn: &Turn<'_>,
        nonce: Option<&Nonce>,
        blobs: &[Blob],
        mut skip: usize,
    ) -> Served {
        if turn.channel == Channel::Mcp {
            self.identify(turn, nonce.ok_or_else(|| refusal!("the request has no \"dispatch\"; give the nonce"))?)?;
        }
        let (mut bytes, room) = (Vec::new(), PAGE_BYTES * 3 / 4);
        for blob in blobs {
            if skip < blob.size() && bytes.len() < room {
                bytes.extend(self.store.shelf().load(&Body::Kept(*blob))?.iter().skip(skip).take(room - bytes.len()));
            }
            skip = skip.saturating_sub(blob.size());
        }
        Ok(json::value(BASE64_STANDARD.encode(bytes)).into())
    }
}

fn size(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |bytes| bytes.len())
}

/// The entries after row `after` that fit one answer.
fn page(entries: impl IntoIterator<Item = Entry>, after: Option<u64>) -> Listing {
    let (mut listing, mut bytes) = (Listing::default(), 0);
    for entry in entries.into_iter().filter(|entry| Some(entry.row) > after) {
        listing.more = bytes > PAGE_BYTES;
        if listing.more {
            break;
        }
        bytes += size(&entry);
        listing.staged.push(entry);
    }
    listing
}
