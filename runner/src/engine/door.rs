//! The one way from a change to the project: scope and base make a [`Draft`], gates make it [`Checked`], and only
//! that can be staged or landed.

use std::ops::Bound;

use policy::brief::Gate;
use policy::{Refusal, RelPath, Sha256, Writable, limits, refusal, refuse, text};
use wire::DispatchId;
use wire::ledger::{GateResult, Row, action};
use wire::staged::Kind;

use super::{Engine, Halt, Rows, Turn};
use crate::confine::{Ended, Ending};
use crate::storage::Body;
use crate::storage::landing::Landing;

/// A change to one file, whose base has been checked.
pub struct Draft {
    pub path: Writable,
    pub before: Option<Body>,
    pub after: Option<Body>,
    /// Gates that it must pass apart from those whose glob matches.
    pub named_gates: Vec<String>,
    /// Who made it and why.
    pub row: Row,
}

#[must_use]
pub struct Checked(Vec<Draft>);

impl Checked {
    /// For content that is no agent's and that the project has held before, which gates do not judge.
    pub(super) fn restoring(drafts: Vec<Draft>) -> Self {
        Self(drafts.into_iter().map(|draft| draft.described(Vec::new())).collect())
    }

    pub(super) fn into_rows(self) -> impl Iterator<Item = Row> {
        self.0.into_iter().map(|draft| draft.row)
    }
}

impl Draft {
    /// A change from nothing to nothing withdraws what was staged for its path.
    pub(super) fn is_void(&self) -> bool {
        self.before.is_none() && self.after.is_none()
    }

    fn described(mut self, gates: Vec<GateResult>) -> Self {
        let new = self.after.as_ref().map(Body::hash);
        self.row = Row {
            path: Some(self.path.path().as_str().into()),
            base: Some(Body::base(self.before.as_ref())),
            new,
            kind: Some(Kind::of(new)),
            bytes: Some(self.after.as_ref().map_or(0, Body::size) as u64),
            gates: Some(gates),
            ..self.row
        };
        self
    }
}

/// Content to be judged.
pub(super) struct Candidate<'a> {
    pub path: &'a RelPath,
    pub body: Option<&'a Body>,
    pub gates: Vec<(&'a String, &'a Gate)>,
}

impl Engine {
    pub(super) fn check(&self, turn: &Turn<'_>, drafts: Vec<Draft>) -> Result<Checked, Halt> {
        let policy = &turn.approved?.policy;
        let mut candidates = Vec::new();
        for draft in &drafts {
            let (path, body) = (draft.path.path(), draft.after.as_ref());
            if body.is_some_and(|body| body.size() > limits::FILE_BYTES) {
                refuse!("{path} would be larger than {} MiB; split it", limits::FILE_BYTES >> 20);
            }
            candidates.push(Candidate { path, body, gates: policy.gates_for(path, &draft.named_gates)? });
        }
        let results = self.judge(turn, &candidates)?;
        Ok(Checked(drafts.into_iter().zip(results).map(|(draft, gates)| draft.described(gates)).collect()))
    }

    /// The results of each candidate's gates, once all have run and passed.
    pub(super) fn judge(&self, turn: &Turn<'_>, candidates: &[Candidate<'_>]) -> Result<Vec<Vec<GateResult>>, Halt> {
        let (mut results, mut due) = (Vec::new(), Vec::new());
        for Candidate { path, body, gates } in candidates {
            let mut passed = Vec::new();
            for (body, (name, gate)) in body.iter().flat_map(|body| gates.iter().map(move |gate| (*body, *gate))) {
                let key = Sha256::of(format!("{:?}", (name, &gate.argv, &gate.exec, path, body.hash())));
                match turn.work.gates.get(&key) {
                    Some(result) => passed.push(result.clone()?),
                    None => due.push((key, name.clone(), gate.clone(), (*path).clone(), body.clone())),
                }
            }
            results.push(passed);
        }
        if due.is_empty() {
            return Ok(results);
        }
        let (policy, confiner, shelf) =
            (turn.approved?.policy.clone(), turn.confiner.clone(), self.store.shelf().clone());
        Err(Halt::job(move |work, cancel| {
            for (key, name, gate, path, body) in due {
                let ended =
                    shelf.load(&body).and_then(|content| confiner.gate(&policy, &gate, &path, &content, cancel));
                let ended = ended.map_err(|fault| refusal!("gate {name} cannot check {path}: {fault}"));
                if work.gates.entry(key).or_insert(ended.and_then(|ended| verdict(name, &path, &ended))).is_err() {
                    return;
                }
            }
        }))
    }

    /// The rows that add the changes to a dispatch's set.
    pub(super) fn stage(&mut self, turn: &Turn<'_>, dispatch: DispatchId, checked: Checked) -> Result<Vec<Row>, Halt> {
        if self.state.staged.len() + checked.0.len() > limits::STAGED_CHANGES {
            refuse!("{} changes are staged already; have some approved or rejected first", self.state.staged.len());
        }
        let (branch, mut rows) = (turn.approved?.branch(), Vec::new());
        for draft in checked.0 {
            let (void, Draft { path, before, after, row, .. }) = (draft.is_void(), draft);
            let row = Row { dispatch_id: Some(dispatch), base_mode: None, ..row };
            if void {
                let sid = self.state.staged_at(dispatch, path.path().as_str()).map(|staged| staged.sid);
                rows.extend(sid.map(|sid| Row { action: action::WITHDRAW_STAGED.into(), sid: Some(sid), ..row }));
                continue;
            }
            self.check_no_clash(dispatch, path.path())?;
            let mut keep = |body: Option<Body>| body.map(|body| self.store.keep(&body)).transpose();
            let (base_stored, stored, sid) = (keep(before)?, keep(after)?, Some(wire::random()));
            rows.push(Row {
                action: action::STAGE_PROPOSAL.into(),
                sid,
                base_stored,
                stored,
                branch: branch.clone(),
                ..row
            });
        }
        Ok(rows)
    }

    /// A set in which one name is both a file and a directory could never land.
    fn check_no_clash(&self, dispatch: DispatchId, path: &RelPath) -> Result<(), Refusal> {
        let Some(set) = self.state.dispatch(dispatch).map(|dispatch| &dispatch.staged) else { return Ok(()) };
        let inside = format!("{}/", path.as_str());
        let below = set.range::<str, _>((Bound::Included(inside.as_str()), Bound::Unbounded)).next();
        let above = path.parents().find_map(|parent| set.get_key_value(parent));
        match above.or(below.filter(|(other, _)| other.as_str().starts_with(&inside))) {
            Some((other, _)) => refuse!("{path} and the staged {other} cannot both be files; delete one of them"),
            None => Ok(()),
        }
    }

    /// Changes the project. `write-start` is durable before the first byte moves, and the rows of `action` follow
    /// only once all files are durable, so the ledger neither misses a write nor claims one that did not happen.
    pub(super) fn land(&mut self, turn: &Turn<'_>, action: &str, checked: Checked) -> Result<Rows, Halt> {
        self.store.check_room(0)?;
        let (mut files, mut contents) = (Vec::new(), Vec::new());
        for Draft { path, before, after, row, .. } in checked.0 {
            let base_stored = before.map(|body| self.store.keep(&body)).transpose()?;
            files.push(Row { base_stored, made_directories: self.tree.missing_directories(path.path()), ..row });
            contents.push(after);
        }
        let (agent, request) = (files.first().and_then(|file| file.agent.clone()), Some(turn.id));
        let start =
            Row { agent, sid: Some(wire::random()), then: Some(action.into()), files, ..Row::new(action::WRITE_START) };
        self.record(request, [start.clone()]);
        self.commit().map_err(Halt::Broken)?;
        let mut landing = Landing::new(&self.tree, self.store.shelf(), &start);
        if let Err(refusal) = landing.write(&contents) {
            landing.roll_back().map_err(Halt::Broken)?;
            self.record(request, [aborted(&start, &refusal.0)]);
            return Err(refusal.into());
        }
        let rows = self.record(request, landed(&start));
        if let Err(error) = self.commit() {
            // The sender is about to hear that it failed. If this fails too, the next opening settles it.
            if self.ledger.has_no_uncommitted_bytes() {
                let _ = Landing::new(&self.tree, self.store.shelf(), &start).roll_back();
            }
            return Err(Halt::Broken(error));
        }
        Ok(rows)
    }
}

/// The rows that follow a `write-start` whose files are all in place.
pub(super) fn landed(start: &Row) -> Vec<Row> {
    start.files.iter().map(|file| Row { action: start.then.clone().unwrap_or_default(), ..file.clone() }).collect()
}

pub(super) fn aborted(start: &Row, reason: &str) -> Row {
    Row { agent: start.agent.clone(), reason: Some(reason.into()), ..Row::new(action::WRITE_ABORT) }
}

fn verdict(gate: String, path: &RelPath, ended: &Ended) -> Result<GateResult, Refusal> {
    match ended.ending {
        Ending::Exited(0) => Ok(GateResult { gate, exit: 0, duration_ms: ended.duration.as_millis() as u64 }),
        Ending::Exited(exit) => {
            let output = [ended.stdout.trim_end(), ended.stderr.trim_end()].join("\n");
            let end = &output[output.ceil_char_boundary(output.len().saturating_sub(2000))..];
            let hint = ended.hint.iter().map(|hint| format!("\n{hint}")).collect::<String>();
            refuse!(
                "gate {gate} refused {path} (exit {exit}); fix what it reports:\n{}{hint}",
                text::visible_lines(end.trim())
            )
        }
        Ending::TimedOut => {
            refuse!("gate {gate} timed out on {path} after {} s; tell the operator", limits::GATE_TIME.as_secs())
        }
        Ending::Cancelled | Ending::DiskFull => {
            refuse!("gate {gate} was stopped before it had judged {path}; ask again")
        }
    }
}
