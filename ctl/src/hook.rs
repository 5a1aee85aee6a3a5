//! `hook`: answers a harness's PreToolUse event. It runs before every tool call, so it opens no file unless it must.

use std::borrow::Cow;
use std::io::IsTerminal;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use clap::ValueEnum;
use policy::brief::{Framework, Profile};
use policy::hook::{self, Concern, Event, Harness};
use policy::{Brief, text};
use serde::Deserialize;
use serde_json::json;
use wire::{Enrolment, Places};

use crate::context::Context;
use crate::{Outcome, say, team};

/// Every harness takes this status, with words on standard error, as a block.
const BLOCK: u8 = 2;
/// The parser gets this long, and this much more for each byte. Ordinary commands need a thousandth of it.
const PARSE_TIME: Duration = Duration::from_secs(1);
const PARSE_TIME_PER_BYTE: Duration = Duration::from_micros(20);
/// Only what is used of it takes memory.
const PARSE_STACK: usize = 1 << 30;

#[derive(Clone, Copy, clap::Args)]
pub struct Args {
    /// Under confined and exclusive, a failure of the hook blocks the call [default: the brief's privilege_profile]
    #[arg(long, value_name = "PROFILE")]
    profile: Option<ProfileName>,
    /// The harness that calls [default: told from the event]
    #[arg(long, value_name = "HARNESS")]
    harness: Option<HarnessName>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ProfileName {
    Cooperative,
    Confined,
    Exclusive,
}

#[derive(Clone, Copy, ValueEnum)]
enum HarnessName {
    Claude,
    Codex,
    Goose,
}

/// The command line and where to look for the project, most telling first.
struct Hook {
    args: Args,
    folders: Vec<PathBuf>,
}

pub fn run(args: Args, context: &Context) -> Outcome {
    if std::io::stdin().is_terminal() {
        bail!("a harness runs this with an event on standard input; `agentteams-ctl wiring emit` shows how");
    }
    // This stops at the event's end, without waiting for the pipe to close.
    let event = Event::deserialize(&mut serde_json::Deserializer::from_reader(std::io::stdin().lock()));
    let folders = match &context.project {
        Some(given) => vec![given.clone()],
        None => {
            let working = event.as_ref().ok().and_then(|event| event.cwd.clone());
            std::env::var_os("CLAUDE_PROJECT_DIR")
                .map(PathBuf::from)
                .into_iter()
                .chain(working)
                .chain([".".into()])
                .collect()
        }
    };
    let hook = Hook { args, folders };
    let answer = || event.context("standard input is not a PreToolUse event").and_then(|event| hook.answer(&event));
    // A harness takes a crash as leave to go on.
    let answered = catch_unwind(AssertUnwindSafe(answer)).unwrap_or_else(|_| bail!("an internal fault"));
    Ok(answered.map_or_else(|error| hook.fail(&format!("{error:#}")).into(), |()| ExitCode::SUCCESS))
}

impl Hook {
    fn answer(&self, event: &Event) -> Result<()> {
        if event.hook_event_name.as_ref().is_some_and(|name| name != "PreToolUse") {
            return Ok(());
        }
        let harness = match (self.args.harness, &event.turn_id) {
            (Some(HarnessName::Goose), _) => return answer_goose(event),
            (Some(HarnessName::Codex), _) | (None, Some(_)) => Harness::Codex,
            _ => Harness::Claude,
        };
        let gated = if hook::needs_policy(event) { self.gate(event, harness) } else { Ok(None) };
        if let Ok(Some(refusal)) = gated {
            return reply("deny", &refusal);
        }
        // A policy that cannot be read must not also switch off the questions.
        let concern = event.command()?.map(judge).transpose()?.flatten();
        match (concern, harness) {
            (Some(_), _) if gated.is_err() && self.fails_closed() => gated.map(drop),
            (Some(concern), Harness::Claude) => reply("ask", &concern.to_string()),
            // Codex runs a call that a hook asks about.
            (Some(concern), Harness::Codex) => reply("deny", &format!("{concern}; ask the operator to run it")),
            (None, _) => gated.map(drop),
        }
    }

    /// The role gate's reason to deny the call, if it has one.
    fn gate(&self, event: &Event, harness: Harness) -> Result<Option<String>> {
        let Some((root, keys)) = self.policy()? else {
            if self.fails_closed() {
                bail!("no enrolment or brief.json was found; start the harness in the project, or pass --project");
            }
            return Ok(None);
        };
        let framework = if harness == Harness::Codex { Framework::Codex } else { Framework::Claude };
        if keys["write_policy"].is_null() || keys["write_policy"] == "default" {
            return Ok(None);
        }
        let brief = Brief::from_keys(keys).with_context(|| format!("the brief of {}", root.display()))?;
        if brief.write_policy_frameworks.as_ref().is_some_and(|listed| !listed.contains(&framework)) {
            return Ok(None);
        }
        let has_file = |agent: &str| team::load(&root, framework).members.iter().any(|it| it.agent.name == agent);
        Ok(hook::gate(event, harness, &brief, has_file).err().map(|refusal| refusal.0))
    }

    /// The project's root and policy keys. An approved policy at any height beats a brief, which an agent may have put there.
    fn policy(&self) -> Result<Option<(PathBuf, serde_json::Value)>> {
        let folders: Vec<_> = self.folders.iter().filter_map(|folder| folder.canonicalize().ok()).collect();
        let (roots, places) = (folders.iter().flat_map(|folder| folder.ancestors()), Places::from_env()?);
        for root in roots.clone() {
            if let Some(enrolment) = Enrolment::load(&places, root)? {
                return Ok(Some((enrolment.root, enrolment.policy)));
            }
        }
        let mut without_policy = None;
        for (root, brief) in roots.map(|root| (root, root.join("brief.json"))).filter(|(_, brief)| brief.is_file()) {
            let read = || Ok::<_, anyhow::Error>(Brief::policy_keys(&std::fs::read(&brief)?)?);
            let found = (root.to_owned(), read().with_context(|| brief.display().to_string())?);
            if !found.1["write_policy"].is_null() {
                return Ok(Some(found));
            }
            without_policy.get_or_insert(found);
        }
        Ok(without_policy)
    }

    fn fails_closed(&self) -> bool {
        let of_brief = || Profile::deserialize(&self.policy().ok()??.1["privilege_profile"]).ok();
        match self.args.profile {
            Some(profile) => profile != ProfileName::Cooperative,
            None => of_brief().is_some_and(|profile| profile != Profile::Cooperative),
        }
    }

    /// Reports the hook's own failure, and gives the exit status.
    fn fail(&self, cause: &str) -> u8 {
        let (status, effect) = if self.fails_closed() { (BLOCK, "is blocked") } else { (0, "was not checked") };
        eprintln!("agentteams-ctl hook: the call {effect}, because the hook failed: {}", text::visible(cause));
        status
    }
}

fn judge(command: Cow<str>) -> Result<Option<Concern>> {
    if hook::is_shallow(&command) {
        return Ok(hook::judge(&command));
    }
    let (command, (sender, verdict)) = (command.into_owned(), mpsc::channel());
    let limit = PARSE_TIME + PARSE_TIME_PER_BYTE * u32::try_from(command.len())?;
    let parser = std::thread::Builder::new().stack_size(PARSE_STACK);
    parser.spawn(move || sender.send(hook::judge(&command))).context("cannot start the parser")?;
    Ok(verdict.recv_timeout(limit).unwrap_or(Some(Concern::TOO_DEEP)))
}

/// Goose names no role, since each agent is a process of its own, and it cannot ask.
fn answer_goose(event: &Event) -> Result<()> {
    let reason = match event.command()?.map(judge).transpose()?.flatten() {
        Some(concern) => format!("{concern}; ask the operator to run it"),
        None if event.delegates() => "a delegate inherits your tools; start the agent with `goose run --recipe`".into(),
        None => return Ok(()),
    };
    Ok(say!("{}", json!({"decision": "block", "reason": signed(&reason)}))?)
}

fn signed(reason: &str) -> String {
    format!("agentteams: {}", text::visible(&text::shorten(reason, 1000)))
}

fn reply(decision: &str, reason: &str) -> Result<()> {
    let reason = signed(reason);
    let output =
        json!({"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason});
    Ok(say!("{}", json!({"hookSpecificOutput": output}))?)
}
