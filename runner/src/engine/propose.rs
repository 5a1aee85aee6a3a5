//! Turns an agent's artifact into drafts, and sends them on their way.

use policy::{Base, Refusal, RelPath, Tool, Writable, edit, refusal, refuse, text};
use serde_json::Value;
use wire::DispatchId;
use wire::artifact::Artifact;
use wire::ledger::{Row, action};
use wire::staged::Entry;

use super::dispatch::Sender;
use super::door::Draft;
use super::{Engine, Halt, Served, Turn, receipt};
use crate::storage::Body;

const STARTED_OVER: &str = "this edit fits only the file on disk, so it replaces your earlier staged change to that file; \
    to keep both, make the earlier one again with the new hash";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Staged, or landed under a grant.
    Stage,
    Apply,
    DryRun,
}

/// What a change to one path builds on.
pub(super) struct Start<'a> {
    path: Writable,
    /// The version on disk that the change will replace.
    pub before: Option<Body>,
    mode: Option<u32>,
    /// The version whose hash the sender gave.
    named: Option<Body>,
    /// The dispatch's earlier change from the same `before`.
    staged: Option<&'a Entry>,
}

impl Start<'_> {
    /// The newest version, so that building on a hash from before one's own staged change does not lose that change.
    fn latest(&self) -> Option<Body> {
        self.staged.map_or_else(|| self.named.clone(), |staged| staged.after().map(Body::Kept))
    }

    pub fn is_executable_on_disk(&self) -> bool {
        self.mode.is_some_and(|mode| mode & 0o100 != 0)
    }

    pub fn draft(self, after: Option<Body>, executable: Option<bool>, row: Row) -> Draft {
        let earlier = self.staged.filter(|_| after.is_some());
        let mode = row.mode.or(earlier.and_then(|staged| staged.mode));
        let executable = executable.or(earlier.and_then(|staged| staged.executable));
        // Kept only if it changes something, so that a reviewer sees it only then.
        let executable =
            executable.filter(|&wanted| after.is_some() && (mode.is_some() || wanted != self.is_executable_on_disk()));
        let moved_from = row.moved_from.clone().or(earlier.and_then(|staged| staged.moved_from.clone()));
        let row = Row { executable, mode, moved_from, base_mode: self.mode, ..row };
        Draft { path: self.path, before: self.before, after, named_gates: Vec::new(), row }
    }

    /// The draft that takes the dispatch's change to this path back.
    pub fn withdrawal(self, row: Row) -> Draft {
        Self { before: None, ..self }.draft(None, None, row)
    }
}

impl Engine {
    pub(super) fn propose(&mut self, turn: &mut Turn<'_>, artifact: &Value, route: Route) -> Served {
        let sender = self.admit(turn, artifact)?;
        turn.work.about.path = artifact["path"].as_str().map(|path| text::shorten(path, 512).into());
        if self.state.dispatch(sender.dispatch).is_some_and(|dispatch| dispatch.view.is_some()) {
            refuse!("this dispatch is for review and can change nothing; report what you found to the orchestrator");
        }
        let mut drafts = self.drafts(turn, &sender, Artifact::parse(artifact)?, route)?;
        drafts[0].row.spends = true;
        let direct = (route == Route::Stage).then(|| self.direct(turn, &sender, &drafts)).flatten();
        if let Some(Ok(grant)) = &direct {
            drafts[0].row.grant = Some(grant.clone());
            drafts[0].row.sid = self.state.staged_at(sender.dispatch, drafts[0].path.path().as_str()).map(|it| it.sid);
        }
        let only_deletes = drafts.iter().all(|draft| draft.after.is_none());
        let checked = self.check(turn, drafts)?;
        let rows = match (route, &direct) {
            (Route::DryRun, _) => {
                self.count_dry_run(&sender);
                checked.into_rows().map(|row| (0, row)).collect()
            }
            (Route::Apply, _) if only_deletes => self.land(turn, action::DELETE_PROPOSAL, checked)?,
            (Route::Apply, _) => self.land(turn, action::APPLY_PROPOSAL, checked)?,
            (Route::Stage, Some(Ok(_))) => self.land(turn, action::APPLY_DIRECT, checked)?,
            (Route::Stage, _) => {
                let rows = self.stage(turn, sender.dispatch, checked)?;
                self.record(Some(turn.id), rows)
            }
        };
        let mut result = receipt::of(&rows);
        if let Some(Err(why)) = direct {
            result["staged_because"] = why.0.into();
        }
        Ok(result.into())
    }

    fn drafts(
        &self,
        turn: &mut Turn<'_>,
        sender: &Sender,
        artifact: Artifact,
        route: Route,
    ) -> Result<Vec<Draft>, Halt> {
        let (tool, paths, base, rationale) = match &artifact {
            Artifact::Change(it) => (Tool::WriteFile, vec![&it.path], it.base_sha256, &it.rationale),
            Artifact::Edit(it) => (Tool::EditFile, vec![&it.path], it.base_sha256, &it.rationale),
            Artifact::Delete { path, base_sha256, rationale } => {
                (Tool::DeleteFile, vec![path], *base_sha256, rationale)
            }
            Artifact::Move { from, to, base_sha256, rationale } => {
                (Tool::MoveFile, vec![from, to], *base_sha256, rationale)
            }
            Artifact::Command(_) => refuse!("this is a command, not a change; send it with `run`"),
        };
        sender.check_tool(turn, tool)?;
        if paths.iter().any(|path| self.state.without_nonces(path).is_some()) {
            refuse!("the path holds a dispatch's nonce, which is a secret; choose another name");
        }
        let policy = &turn.approved?.policy;
        let writable = |path: &&String| policy.writable(&sender.agent, RelPath::in_project(path, &policy.site().root)?);
        let mut paths = paths.iter().map(writable).collect::<Result<Vec<_>, Refusal>>()?;
        turn.claim_paths(Some(sender.dispatch), paths.iter().map(|path| path.path().clone()).collect())?;
        let set = (route == Route::Stage).then_some(sender.dispatch);
        let start = self.start(paths.remove(0), base, set)??;
        let path = start.path.path().clone();
        let existing = |body: Option<Body>| {
            body.ok_or_else(|| refusal!("{path} does not exist; check the path, or use write_file"))
        };
        let row = Row { rationale: Some(rationale.0.clone()), ..sender.row() };
        Ok(match artifact {
            Artifact::Change(change) => {
                let draft = start.draft(Some(Body::new(change.content.into_bytes())), change.executable, row);
                vec![Draft { named_gates: change.gates.unwrap_or_default(), ..draft }]
            }
            Artifact::Edit(edits) => {
                let edited = |body| edit::apply(&self.store.shelf().load(&existing(body)?)?, &edits.edits);
                let (content, reason) =
                    match (start.staged.map(|_| edited(start.latest())), edited(start.named.clone())) {
                        (None, on_named) => (on_named?, None),
                        // The same edit again, as after a lost reply, must not be made twice.
                        (_, Ok(again)) if Body::base(start.latest().as_ref()) == Base::of(Some(&again)) => {
                            (again, None)
                        }
                        (Some(Err(_)), Ok(over)) => (over, Some(STARTED_OVER.into())),
                        (Some(on_staged), _) => (on_staged?, None),
                    };
                vec![start.draft(Some(Body::new(content)), edits.executable, Row { reason, ..row })]
            }
            Artifact::Move { .. } => {
                // Otherwise a move would turn a file that agents cannot read into one that they can.
                path.check_read(policy.brief_path())?;
                let (to, body) = (paths.remove(0), existing(start.latest())?);
                let taken = refusal!("{} exists already; delete it first, or choose another name", to.path());
                let end = self.start(to, Base::Absent, set)?.ok().filter(|end| end.latest().is_none()).ok_or(taken)?;
                let mode = start.staged.and_then(|staged| staged.mode).or(start.mode);
                let executable = start.staged.and_then(|staged| staged.executable);
                let left = Row { moved_to: Some(end.path.path().clone()), ..row.clone() };
                let arrived = Row { moved_from: Some(path.clone()), mode, ..row };
                vec![start.draft(None, None, left), end.draft(Some(body), executable, arrived)]
            }
            _ => {
                existing(start.named.clone())?;
                vec![start.draft(None, None, row)]
            }
        })
    }

    /// Checks `base` against the disk and, for a change that joins the set of `dispatch`, against that set.
    /// The outer error is a path that cannot be written at all, and the inner one a stale base.
    pub(super) fn start(
        &self,
        path: Writable,
        base: Base,
        dispatch: Option<DispatchId>,
    ) -> Result<Result<Start<'_>, Refusal>, Refusal> {
        let (on_disk, mode) = self.tree.read(path.path())?.map(|found| (found.body, found.mode)).unzip();
        let staged = dispatch.and_then(|dispatch| self.state.staged_at(dispatch, path.path().as_str()));
        if base == Body::base(on_disk.as_ref()) {
            let staged = staged.filter(|staged| staged.base_sha256 == base);
            let before = staged.map_or_else(|| on_disk.clone(), |staged| staged.before().map(Body::Kept));
            return Ok(Ok(Start { path, before, mode, named: on_disk, staged }));
        }
        if let Some(entry) = staged.filter(|staged| base == staged.content_sha256.into()) {
            return Ok(Ok(Start {
                path,
                before: entry.before().map(Body::Kept),
                mode,
                named: entry.after().map(Body::Kept),
                staged,
            }));
        }
        // The present hash is left out: it would let an agent overwrite what it has not read.
        let path = path.path();
        Ok(Err(match (base, on_disk.is_some() || staged.is_some()) {
            (Base::Absent, _) => {
                refusal!("{path} exists already (stale base); read it and give its hash as base_sha256")
            }
            (_, false) => refusal!("{path} does not exist (stale base); give \"absent\" as base_sha256 to create it"),
            _ => refusal!("{path} has changed since it was read (stale base); read it again and give the new hash"),
        }))
    }
}
