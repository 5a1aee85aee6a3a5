//! Settles staged changes: approval, rejection and expiry.

use std::collections::BTreeSet;

use jiff::Timestamp;
use policy::{Policy, Refusal, Slug, Writable, refuse};
use wire::artifact::Prose;
use wire::ledger::{Row, action};
use wire::request::Selection;
use wire::staged::Entry;

use super::door::Draft;
use super::{Engine, Served, Turn, receipt};
use crate::storage::Body;

/// A row that says what became of a staged change.
pub(super) fn settling(action: &str, entry: &Entry, reason: Option<String>) -> Row {
    let (agent, path) = (Some(entry.agent.to_string()), Some(entry.path.as_str().into()));
    Row { agent, path, reason, sid: Some(entry.sid), dispatch_id: Some(entry.dispatch_id), ..Row::new(action) }
}

/// A staged change as a draft again, under the policy as it is now.
pub(super) fn redraft(policy: &Policy, agent: &Slug, entry: &Entry) -> Result<Draft, Refusal> {
    let check = if entry.output { Policy::writable_as_output } else { Policy::writable };
    let path: Writable = check(policy, agent, entry.path.clone())?;
    let Entry { rationale, executable, mode, moved_from, moved_to, output, .. } = entry.clone();
    let named = entry.gates.iter().map(|passed| passed.gate.clone());
    Ok(Draft {
        path,
        before: entry.before().map(Body::Kept),
        after: entry.after().map(Body::Kept),
        named_gates: named.filter(|gate| policy.brief().proposal_gates.contains_key(gate)).collect(),
        row: Row {
            agent: Some(agent.to_string()),
            rationale: Some(rationale),
            executable,
            mode,
            moved_from,
            moved_to,
            output,
            ..Row::default()
        },
    })
}

impl Engine {
    /// Repeats every check, and lands all or none.
    pub(super) fn approve(&mut self, turn: &mut Turn<'_>, select: &Selection, any_branch: bool) -> Served {
        let (approved, entries) = (turn.approved?, self.select(select)?);
        if let [only] = entries.as_slice() {
            turn.work.about = Row { sid: None, dispatch_id: None, ..settling("", only, None) };
        }
        turn.claim_paths(None, entries.iter().map(|entry| entry.path.clone()).collect())?;
        let (branch, mut paths, mut drafts) = (approved.branch(), BTreeSet::new(), Vec::new());
        for entry in &entries {
            let (path, id) = (&entry.path, entry.dispatch_id);
            if entry.has_expired(turn.now) {
                refuse!(
                    "the change to {path} has expired; stage it again with `agentteams-ctl dispatch {} --from {id}`",
                    entry.agent
                );
            }
            if !paths.insert(path) {
                refuse!(
                    "two of these changes are to {path}; approve one set, then `agentteams-ctl staged rebase` the other"
                );
            }
            if let (Some(made_on), Some(current), false) = (&entry.branch, &branch, any_branch)
                && made_on != current
            {
                refuse!(
                    "{path} was staged on branch {made_on}, and the project is on {current}; switch back, or pass --any-branch"
                );
            }
            let mut draft = redraft(&approved.policy, &entry.agent, entry)?;
            let found = self.tree.read(path)?;
            if Body::base(found.as_ref().map(|found| &found.body)) != entry.base_sha256 {
                refuse!(
                    "{path} has changed since this was staged (stale base), so nothing landed; \
                     merge with `agentteams-ctl staged rebase --dispatch {id}`, or reject it"
                );
            }
            (draft.row.sid, draft.row.dispatch_id, draft.row.base_mode) =
                (Some(entry.sid), Some(id), found.map(|it| it.mode));
            if let Some(source) = entry.moved_from.as_ref().map(|from| self.tree.read(from)).transpose()?.flatten() {
                draft.row.mode = Some(source.mode);
            }
            drafts.push(draft);
        }
        let checked = self.check(turn, drafts)?;
        Ok(receipt::of(&self.land(turn, action::APPLY_STAGED, checked)?).into())
    }

    pub(super) fn reject(&mut self, turn: &mut Turn<'_>, select: &Selection, reason: Option<&str>) -> Served {
        let reason = reason.map(|reason| Prose::try_from(reason.to_owned())).transpose()?.map(|reason| reason.0);
        let entries = self.select(select)?;
        turn.claim_paths(None, entries.iter().map(|entry| entry.path.clone()).collect())?;
        let rows = entries.iter().map(|entry| settling(action::REJECT_STAGED, entry, reason.clone()));
        Ok(receipt::of(&self.record(Some(turn.id), rows)).into())
    }

    pub(super) fn expire(&mut self, now: Timestamp) {
        let expired = self.state.staged.values().take_while(|entry| entry.has_expired(now));
        let rows: Vec<_> = expired.map(|entry| settling(action::EXPIRE_STAGED, entry, None)).collect();
        if !rows.is_empty() {
            self.record(None, rows);
        }
    }
}
