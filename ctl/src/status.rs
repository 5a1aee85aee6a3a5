//! `status`: each project's state, as far as it can be known.

use policy::{command, text};
use serde_json::json;
use wire::client::Queue;
use wire::status::{Activity, ProjectStatus, State};
use wire::{Enrolment, Places, ProjectId, Request};

use crate::context::Context;
use crate::{Outcome, bus, grant};

pub fn run(context: &Context) -> Outcome {
    let places = Places::from_env()?;
    let running = bus::runner_is_up(&places);
    let from_bus = running.then(bus::all_statuses).flatten();
    let over_bus = from_bus.is_some();
    let mut projects = from_bus.unwrap_or_else(|| {
        Enrolment::files(&places).iter().filter_map(|file| without_bus(&places, file, running)).collect()
    });
    if context.project.is_some() {
        let id = context.enrolment(&places)?.id();
        projects.retain(|project| project.id == id);
    }
    context.report(&json!({"running": running, "bus": over_bus, "projects": projects}), || {
        let mut out = match (running, over_bus) {
            (true, true) => "The runner is running.\n",
            (true, false) => "The runner is running. It is not on D-Bus from here, so each project was asked through its queue.\n",
            _ => "The runner is not running, so queues, staged changes and the ledger's health are unknown.\nStart it: systemctl --user start agentteams-runner\n",
        }
        .to_owned();
        if projects.is_empty() {
            out += "No project is enrolled; run `agentteams-ctl init` in one.\n";
        }
        projects.iter().flat_map(describe).for_each(|line| out += &format!("{}\n", text::visible(&line)));
        out
    })
}

fn without_bus(places: &Places, file: &std::path::Path, running: bool) -> Option<ProjectStatus> {
    let (id, enrolment) = (ProjectId::of_file(file)?, Enrolment::load_file(places, file).transpose()?);
    let root = enrolment.as_ref().map(|enrolment| enrolment.root.clone()).unwrap_or_default();
    let queue = Queue::orchestrator(&root);
    if let Some(Ok(status)) = (running && enrolment.is_ok() && root.exists()).then(|| queue.ask(&Request::Status {})) {
        return Some(status);
    }
    let fault = enrolment.and_then(|enrolment| enrolment.check_unchanged(places)).err().map(|fault| fault.0);
    let silent =
        running.then(|| "its queue does not answer; `journalctl --user-unit agentteams-runner` says why".into());
    let state = if running { State::Paused } else { State::Stopped };
    Some(ProjectStatus { id, root, state, reason: fault.or(silent), activity: None })
}

fn describe(project: &ProjectStatus) -> Vec<String> {
    let state = policy::json::value(project.state);
    let mut lines = vec![
        String::new(),
        format!("{}: {} ({})", project.root.display(), state.as_str().unwrap_or_default(), project.id),
    ];
    let mut line = |label: &str, words: String| lines.push(format!("  {label:<8} {words}"));
    project.reason.clone().into_iter().for_each(|reason| line("because", reason));
    if let Some(Activity { queued, running, dispatches, staged, grants, ledger, audit }) = &project.activity {
        line("queue", format!("{queued} waiting, {} live", text::count(*dispatches, "dispatch")));
        running
            .iter()
            .for_each(|it| line("running", format!("{}: {} (since {})", it.agent, command::words(&it.argv), it.since)));
        line("staged", text::count(*staged, "change"));
        grants.iter().for_each(|it| line("grant", grant::describe(it)));
        line("ledger", format!("{}, intact", text::count(ledger.rows as usize, "row")));
        audit
            .iter()
            .for_each(|it| line("audit", format!("{} at {}", text::count(it.findings as usize, "finding"), it.time)));
    }
    lines
}
