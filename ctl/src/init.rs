//! `init`, `reload` and `forget`: what the operator approves.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use serde_json::{Value, json};
use wire::diff::{Line, Style};
use wire::status::{ProjectStatus, State};
use wire::{Enrolment, Places, ProjectId, places};

use crate::context::{Context, brief_path, confirm};
use crate::enrol::Candidate;
use crate::{Outcome, adopt, bus, grant};

#[derive(clap::Args)]
pub struct InitArgs {
    /// The brief, which may lie outside the project [default: brief.json]
    #[arg(long, value_name = "FILE")]
    brief: Option<PathBuf>,
    /// Approve without asking
    #[arg(long, short)]
    yes: bool,
}

#[derive(clap::Args)]
pub struct ReloadArgs {
    /// Approve without asking
    #[arg(long, short)]
    yes: bool,
    /// Every enrolled project, as after an upgrade
    #[arg(long)]
    all: bool,
    /// The key with which to sign grants again [default: the one that init made]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

pub fn init(args: InitArgs, context: &Context) -> Outcome {
    let (places, root) = (Places::from_env()?, context.root()?);
    let brief = brief_path(&root, args.brief.as_deref())?;
    places.site(&root, &brief).check_clear_of_private(&root)?;
    if args.brief.is_none() && brief.symlink_metadata().is_err() {
        std::fs::write(&brief, crate::draft::brief(&root, args.yes)?)
            .with_context(|| format!("cannot write {}", brief.display()))?;
        context.tell(&[Line::new(Style::Note, format!("There was no brief, so {} was written.", brief.display()))])?;
    }
    let mut candidate = Candidate::new(&places, &root, &brief)?;
    let grants = adopt::grants(&places, &mut candidate.enrolment)?;
    let (result, status) = approve(&places, &candidate, grants, args.yes, None, context)?;
    context.report(&result, || {
        let next = match status {
            None => "Next: start the runner with `agentteams-ctl install-service`.",
            Some(_) => "Next: start a team with `agentteams-ctl launch claude`, or codex or goose.",
        };
        format!("Enrolled {}.\n{next}", root.display())
    })
}

pub fn reload(args: ReloadArgs, context: &Context) -> Outcome {
    let places = Places::from_env()?;
    let enrolments = if args.all { Enrolment::all(&places) } else { vec![context.enrolment(&places)?] };
    let (mut results, mut faults) = (Vec::new(), Vec::new());
    for Enrolment { root, brief, .. } in &enrolments {
        let one = |candidate| approve(&places, &candidate, Vec::new(), args.yes, args.key.as_deref(), context);
        match Candidate::new(&places, root, brief).and_then(one) {
            Ok((result, _)) => results.push(result),
            Err(fault) if args.all => faults.push(format!("{}: {fault:#}", root.display())),
            Err(fault) => return Err(fault),
        }
    }
    if !faults.is_empty() {
        bail!("{} of {} projects were reloaded, but not:\n{}", results.len(), enrolments.len(), faults.join("\n"));
    }
    let line = |result: &Value| {
        let what = if result["changed"] == true { "approved" } else { "nothing has changed" };
        format!("{}: {what}\n", result["root"].as_str().unwrap_or_default())
    };
    context.report(&json!({"projects": results}), || results.iter().map(line).collect())
}

fn approve(
    places: &Places,
    candidate: &Candidate,
    grants: Vec<String>,
    yes: bool,
    key: Option<&Path>,
    context: &Context,
) -> Result<(Value, Option<ProjectStatus>)> {
    let (enrolment, notes) = (&candidate.enrolment, |notes: &[String]| {
        notes.iter().map(|it| Line::new(Style::Note, it)).collect::<Vec<_>>()
    });
    if !candidate.is_unchanged() {
        let what = if candidate.old.is_some() { "Changes to the policy" } else { "The policy" };
        let title = Line::new(Style::Title, format!("{what} of {}:", enrolment.root.display()));
        context.tell(&[vec![title], candidate.review(), notes(&grants)].concat())?;
        confirm("Approve?", yes)?;
    }
    let renewal = grant::renewal::Renewal::prepare(places, candidate, key)?;
    let said = candidate.commit(places)?;
    context.tell(&notes(&said))?;
    renewal.offer(places, enrolment, yes, context)?;
    let status = bus::reload(places, &enrolment.root);
    if let Some(ProjectStatus { state: State::Paused, reason: Some(reason), .. }) = &status {
        bail!("the policy is approved, but the project is paused: {reason}");
    }
    let (id, state) = (enrolment.id(), status.as_ref().map_or(State::Stopped, |status| status.state));
    Ok((
        json!({"id": id, "root": enrolment.root, "changed": !candidate.is_unchanged(), "state": state, "notes": said}),
        status,
    ))
}

pub fn forget(context: &Context) -> Outcome {
    // A project that was moved or deleted has no real path any more.
    let gone = |error| {
        context
            .project
            .as_ref()
            .and_then(|path| std::path::absolute(path).ok())
            .map(|it| it.components().collect())
            .ok_or(error)
    };
    let (places, root): (_, PathBuf) = (Places::from_env()?, context.root().or_else(gone)?);
    let id = ProjectId::of(&root);
    std::fs::remove_file(places.enrolment(&id))
        .with_context(|| format!("{} is not enrolled; see `agentteams-ctl status`", root.display()))?;
    let start = Instant::now();
    while bus::runner_is_up(&places)
        && root.join(places::HEARTBEATS[0]).exists()
        && start.elapsed() < Duration::from_secs(10)
    {
        std::thread::sleep(Duration::from_millis(5));
    }
    let ledger = places.state(&id);
    context.report(&json!({"id": id, "root": root, "state_directory": ledger}), || {
        format!("{} is no longer served. Its ledger stays in {}.", root.display(), ledger.display())
    })
}
