//! Stages changes again on the project as it is now: for a rebase, and for a rework under a new dispatch.

use policy::{Refusal, Slug, refusal, refuse};
use serde_json::json;
use wire::DispatchId;
use wire::ledger::{Row, action};
use wire::request::Selection;
use wire::staged::Entry;

use super::approve::{redraft, settling};
use super::dispatch::Sender;
use super::door::Draft;
use super::{Engine, Halt, Served, Turn, receipt};
use crate::storage::{Body, Shelf};

impl Engine {
    /// Merges the changes whose file has changed into new sids, which need gates and approval again.
    pub(super) fn rebase(&mut self, turn: &mut Turn<'_>, select: &Selection) -> Served {
        let entries = self.select(select)?;
        let (dispatch, agent) = (entries[0].dispatch_id, &entries[0].agent);
        if entries.iter().any(|entry| entry.dispatch_id != dispatch) {
            refuse!("these changes are from several dispatches; rebase one set at a time");
        }
        turn.claim_paths(Some(dispatch), entries.iter().map(|entry| entry.path.clone()).collect())?;
        let (branch, drafts) = (turn.approved?.branch(), self.on_present_files(turn, agent, &entries)?);
        let moved = |(entry, draft): &(&Entry, Draft)| {
            entry.base_sha256 != Body::base(draft.before.as_ref()) || entry.branch != branch || draft.is_void()
        };
        let checked = self.check(turn, entries.iter().zip(drafts).filter(moved).map(|(_, draft)| draft).collect())?;
        let rows = self.stage(turn, dispatch, checked)?;
        let rows = self.record(Some(turn.id), rows);
        Ok(json!({"dispatch_id": dispatch, "changes": receipt::changes(&rows)}).into())
    }

    /// The rows that hand the unlanded changes of dispatch `from` to `sender`, and why they were rejected.
    pub(super) fn rework(
        &mut self,
        turn: &mut Turn<'_>,
        sender: &Sender,
        from: DispatchId,
    ) -> Result<(Vec<Row>, Option<String>), Halt> {
        let open = |entry: &Entry| {
            entry
                .settled
                .as_ref()
                .is_none_or(|it| [action::REJECT_STAGED, action::EXPIRE_STAGED].contains(&&*it.action))
        };
        let mut entries = self.remembered(turn, &Selection::DispatchId(from))?;
        entries.retain(open);
        if entries.is_empty() {
            refuse!("all of dispatch {from}'s changes have landed or were handed on; dispatch without --from");
        }
        turn.claim_paths(Some(from), entries.iter().map(|entry| entry.path.clone()).collect())?;
        if self.state.set(from).any(|staged| entries.iter().all(|entry| entry.sid != staged.sid)) {
            refuse!("dispatch {from} is still writing; wait for it or end it, then ask again");
        }
        let mut drafts = self.on_present_files(turn, &sender.agent, &entries)?;
        for draft in &mut drafts {
            // Stored anew, because the new dispatch may need it for longer than the old pack is kept.
            draft.after = draft.after.as_ref().map(|body| self.store.shelf().load(body).map(Body::new)).transpose()?;
        }
        let checked = self.check(turn, drafts)?;
        let mut rows = self.stage(turn, sender.dispatch, checked)?;
        let handed_on = Some(format!("handed on to dispatch {}", sender.dispatch));
        rows.extend(self.state.set(from).map(|entry| settling(action::WITHDRAW_STAGED, entry, handed_on.clone())));
        let mut reasons: Vec<_> =
            entries.iter().filter_map(|entry| entry.settled.as_ref()?.reason.as_deref()).collect();
        reasons.sort_unstable();
        reasons.dedup();
        Ok((
            rows,
            (!reasons.is_empty())
                .then(|| policy::text::shorten(&reasons.join("\n"), policy::limits::PROSE_BYTES).into()),
        ))
    }

    /// A draft for each entry, from the file as it is on disk. Any conflict refuses them all.
    fn on_present_files(&self, turn: &Turn<'_>, agent: &Slug, entries: &[Entry]) -> Result<Vec<Draft>, Halt> {
        let (mut drafts, mut due, mut conflicts) = (Vec::new(), Vec::new(), Vec::new());
        for entry in entries {
            let mut draft = redraft(&turn.approved?.policy, agent, entry)?;
            let present = self.tree.read(&entry.path)?.map(|found| found.body);
            let versions = [draft.before.clone(), draft.after.clone(), present.clone()];
            let key @ [ancestor, ours, theirs] = versions.each_ref().map(|body| body.as_ref().map(Body::hash));
            if theirs != ancestor && theirs != ours {
                match turn.work.merges.get(&key) {
                    Some(Ok(merged)) => draft.after = Some(merged.clone()),
                    Some(Err(conflict)) => conflicts.push(format!("{}: {conflict}", entry.path)),
                    None => due.push((key, versions)),
                }
            }
            draft.before = present;
            if theirs != ancestor && Body::base(draft.after.as_ref()) == theirs.into() && entry.executable.is_none() {
                (draft.before, draft.after) = (None, None);
            }
            drafts.push(draft);
        }
        if !due.is_empty() {
            let shelf = self.store.shelf().clone();
            return Err(Halt::job(move |work, _| {
                work.merges.extend(due.into_iter().map(|(key, versions)| (key, merge(&shelf, versions))))
            }));
        }
        if !conflicts.is_empty() {
            refuse!(
                "there is a conflict, so nothing was merged; have the agent read these files without its dispatch and \
                 write them again, or reject them:\n{}",
                conflicts.join("\n")
            );
        }
        Ok(drafts)
    }
}

fn merge(shelf: &Shelf, versions: [Option<Body>; 3]) -> Result<Body, Refusal> {
    let [ancestor, ours, theirs] = match versions {
        [Some(ancestor), Some(ours), Some(theirs)] => {
            [shelf.load(&ancestor)?, shelf.load(&ours)?, shelf.load(&theirs)?]
        }
        [None, ..] => refuse!("both sides created it"),
        _ => refuse!("one side changed it and the other deleted it"),
    };
    if [&ancestor, &ours, &theirs].iter().any(|bytes| bytes.contains(&0)) {
        refuse!("both sides changed it, and it is not text");
    }
    diffy::merge_bytes(&ancestor, &ours, &theirs).map(Body::new).map_err(|marked| {
        let line = marked.split(|&byte| byte == b'\n').take_while(|line| !line.starts_with(b"<<<<<<<")).count() + 1;
        refusal!("both sides changed the text near line {line}")
    })
}
