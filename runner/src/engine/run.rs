//! Commands: checked and recorded here, run by `confine`, and their outputs sent through the door.

use std::sync::Arc;

use policy::command::{self, Allowed, Asked};
use policy::{Refusal, RelPath, Slug, Tool, limits, refusal, refuse, text};
use serde_json::{Value, json};
use wire::artifact::{Artifact, Stdin};
use wire::ledger::{Row, action};
use wire::staged::Entry;
use wire::{Answer, DispatchId};

use super::door::Candidate;
use super::{Engine, Halt, Served, Turn, receipt};
use crate::confine::{Ending, Overlaid, Ran};
use crate::storage::Body;

/// How many undeclared writes a row names.
const NAMED_IN_ROW: usize = 100;

impl Engine {
    pub(super) fn start_command(&mut self, turn: &mut Turn<'_>, artifact: &Value, dry_run: bool) -> Served {
        let (sender, policy) = (self.admit(turn, artifact)?, &turn.approved?.policy);
        let Artifact::Command(asked) = Artifact::parse(artifact)? else {
            refuse!("this is a change, not a command; send it with `apply`");
        };
        let recorded =
            |limit: usize| Some(asked.argv.iter().take(limit).map(|word| text::shorten(word, limit).into()).collect());
        turn.work.about.argv = recorded(64);
        sender.check_tool(turn, Tool::RunCommand)?;
        let (cwd, expected_writes, stdin) =
            (asked.cwd.as_deref(), asked.expected_writes.as_deref(), asked.stdin_from_content);
        let allowed = command::allow(
            policy,
            &sender.agent,
            &Asked { argv: &asked.argv, cwd, expected_writes, has_stdin: stdin.is_some() },
        )?;
        turn.claim_command(sender.dispatch)?;
        stdin.as_ref().map(|stdin| self.judge_stdin(turn, &allowed, stdin)).transpose()?;
        let view = self.state.dispatch(sender.dispatch).map(|dispatch| self.view(dispatch)).unwrap_or_default();
        let view: Vec<_> = view.into_iter().map(|entry| self.overlaid(entry)).collect();
        if dry_run {
            turn.confiner.check(policy, &allowed, &view)?;
            self.count_dry_run(&sender);
            return Ok(json!({"agent": sender.agent, "argv": asked.argv, "ran": false}).into());
        }
        self.store.check_room(0)?;
        turn.work.about = Row { argv: recorded(limits::ARGV_BYTES), purpose: Some(asked.purpose.0), ..sender.row() };
        self.record(
            Some(turn.id),
            [Row { action: action::RUN_REQUEST_START.into(), spends: true, ..turn.work.about.clone() }],
        );
        self.confined.insert(sender.dispatch);

        let (policy, confiner) = (policy.clone(), turn.confiner.clone());
        Err(Halt::job(move |work, cancel| {
            let stdin = stdin.as_ref().map(|stdin| stdin.content.as_bytes());
            work.ran = Some(
                confiner.command(&policy, &sender.dispatch.to_string(), &allowed, stdin, &view, cancel).map(Arc::new),
            );
        }))
    }

    fn judge_stdin(&self, turn: &Turn<'_>, allowed: &Allowed, stdin: &Stdin) -> Result<(), Halt> {
        let policy = &turn.approved?.policy;
        if stdin.content.len() > limits::FILE_BYTES {
            refuse!("standard input is larger than {} MiB; send less", limits::FILE_BYTES >> 20);
        }
        let (path, body) =
            (RelPath::in_project(&stdin.path, &policy.site().root)?, Body::new(stdin.content.as_bytes()));
        let gates = policy.brief().proposal_gates.iter().filter(|(name, _)| allowed.entry().stdin_gates.contains(name));
        self.judge(turn, &[Candidate { path: &path, body: Some(&body), gates: gates.collect() }]).map(drop)
    }

    fn overlaid(&self, entry: Entry) -> Overlaid {
        let (shelf, blob) = (self.store.shelf().clone(), entry.after());
        Overlaid {
            new: entry.content_sha256,
            executable: entry.execute_bit(),
            path: entry.path,
            content: Box::new(move || blob.map_or(Ok(Vec::new()), |blob| Ok(shelf.load(&Body::Kept(blob))?.to_vec()))),
        }
    }

    /// Records the end of a command, whatever else has happened meanwhile, and stages its outputs.
    pub(super) fn finish_command(&mut self, turn: &mut Turn<'_>) -> Served {
        let about = turn.work.about.clone();
        let (Some(ran), Some(dispatch), Some(agent)) = (turn.work.ran.clone(), about.dispatch_id, &about.agent) else {
            unreachable!("a command starts only for a known sender");
        };
        let (ran, agent) = (ran?, agent.parse()?);
        let ended = &ran.ended;
        let (action, exit, outcome) = match ended.ending {
            Ending::Exited(exit) => (
                action::RUN_REQUEST,
                Some(exit),
                match self.stage_outputs(turn, &agent, dispatch, &ran) {
                    Ok(rows) => Ok(rows),
                    Err(Halt::Refused(why)) => Err(refusal!("none of the command's changes was kept: {why}")),
                    Err(other) => return Err(other),
                },
            ),
            Ending::TimedOut => {
                let why = refusal!(
                    "the command timed out after {} s; run less, or ask the operator to raise its timeout",
                    ended.duration.as_secs()
                );
                (action::RUN_REQUEST_TIMEOUT, None, Err(why))
            }
            Ending::Cancelled => (
                action::RUN_REQUEST_STOPPED,
                None,
                Err(refusal!("the command was cancelled, and none of its changes was kept")),
            ),
            Ending::DiskFull => (
                action::RUN_REQUEST_STOPPED,
                None,
                Err(refusal!("the command was stopped before it filled the disk; free some space")),
            ),
        };
        let (duration_ms, reason) =
            (ended.duration.as_millis() as u64, outcome.as_ref().err().map(|why| why.0.clone()));
        let undeclared_writes = Some(ran.undeclared.iter().take(NAMED_IN_ROW).cloned().collect());
        let mut result = json!({
            "agent": agent, "argv": about.argv, "exit": exit, "duration_ms": duration_ms, "stdout": ended.stdout, "stderr": ended.stderr,
            "truncated": ended.truncated, "undeclared_writes": ran.undeclared, "ran": true,
        });
        let end = Row {
            action: action.into(),
            exit,
            duration_ms: Some(duration_ms),
            undeclared_writes,
            reason: reason.clone(),
            ..about
        };
        let rows = self.record(Some(turn.id), [end].into_iter().chain(outcome.unwrap_or_default()));
        result["staged"] = receipt::changes(&rows[1..]);
        if let Some(hint) = &ended.hint {
            result["hint"] = hint.as_str().into();
        }
        let out_of_bounds = ended.ending == Ending::TimedOut || !ran.undeclared.is_empty();
        let exit = reason.as_ref().map(|_| if out_of_bounds { 3 } else { 1 });
        Ok(Answer { ok: reason.is_none(), result: Some(result), error: reason, exit })
    }

    fn stage_outputs(
        &mut self,
        turn: &mut Turn<'_>,
        agent: &Slug,
        dispatch: DispatchId,
        ran: &Ran,
    ) -> Result<Vec<Row>, Halt> {
        if !ran.undeclared.is_empty() {
            refuse!(
                "it made undeclared writes ({}); name them in expected_writes, or ask the operator to add them to the entry's writes",
                text::shorten(&text::list(&ran.undeclared), 1000)
            );
        }
        if !ran.refused.is_empty() {
            return Err(Refusal(text::shorten(&ran.refused.join("; "), 2000).into()).into());
        }
        // What a reviewer's commands write is not kept.
        if ran.outputs.is_empty() || self.state.dispatch(dispatch).is_none_or(|it| it.view.is_some() || it.ended) {
            return Ok(Vec::new());
        }
        let policy = &turn.stopped.map_or(turn.approved, Err)?.policy;
        let rationale = turn
            .work
            .about
            .argv
            .as_ref()
            .map(|argv| format!("output of `{}`", text::shorten(&command::words(argv), 200)));
        let row = Row { agent: Some(agent.to_string()), rationale, output: true, ..Row::default() };
        let mut drafts = Vec::new();
        for output in &ran.outputs {
            let path = &output.path;
            let stale = || refusal!("{path} changed while the command ran (stale base); run it again");
            let staged = self.state.staged_at(dispatch, path.as_str());
            if staged.is_some_and(|staged| output.base != staged.content_sha256.into()) {
                return Err(stale().into());
            }
            let start = self.start(policy.writable_as_output(agent, path.clone())?, output.base, Some(dispatch))?;
            let start = start.map_err(|_| stale())?;
            let after = output.content.as_deref().map(Body::new);
            let same = Body::base(start.before.as_ref()) == Body::base(after.as_ref());
            drafts.push(if same && output.executable == start.is_executable_on_disk() {
                start.withdrawal(row.clone())
            } else {
                start.draft(after, Some(output.executable), row.clone())
            });
        }
        let checked = self.check(turn, drafts)?;
        self.stage(turn, dispatch, checked)
    }
}
