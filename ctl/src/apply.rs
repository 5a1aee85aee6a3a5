//! `apply`, `run` and `undo`: the orchestrator's own requests.

use std::io::{IsTerminal, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context as _, Result, bail, ensure};
use policy::{limits, text};
use serde_json::Value;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use wire::{DispatchId, Request};

use crate::Outcome;
use crate::context::{Context, print_json};

#[derive(clap::Args)]
pub struct ArtifactArgs {
    /// An artifact as JSON; `-` is standard input
    file: PathBuf,
    /// Make every check, gates included, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct UndoArgs {
    /// Row numbers, as `log` shows them
    #[arg(required_unless_present = "dispatch", value_name = "ROW")]
    rows: Vec<u64>,
    /// All that this dispatch has landed
    #[arg(long, value_name = "ID", value_parser = crate::dispatch::id, conflicts_with = "rows")]
    dispatch: Option<DispatchId>,
}

impl ArtifactArgs {
    fn read(&self) -> Result<(Value, Option<bool>)> {
        let name = self.file.display();
        let source: Box<dyn Read> = match self.file.to_str() {
            Some("-") => Box::new(std::io::stdin()),
            _ => Box::new(std::fs::File::open(&self.file).with_context(|| format!("cannot read {name}"))?),
        };
        let mut bytes = Vec::new();
        source
            .take(limits::REQUEST_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(
            bytes.len() <= limits::REQUEST_BYTES,
            "{name} is larger than {} MiB; send less at once",
            limits::REQUEST_BYTES >> 20
        );
        Ok((policy::json::parse(&bytes).with_context(|| format!("the artifact {name}"))?, self.dry_run.then_some(true)))
    }
}

pub fn apply(args: ArtifactArgs, context: &Context) -> Outcome {
    let (artifact, dry_run) = args.read()?;
    let result: Value = context.queue()?.ask(&Request::ApplyProposal { artifact, dry_run })?;
    context.report(&result, || receipt(if args.dry_run { "would apply" } else { "applied" }, &result))
}

pub fn undo(args: UndoArgs, context: &Context) -> Outcome {
    let result: Value = context.queue()?.ask(&Request::Undo { rows: Some(args.rows), dispatch_id: args.dispatch })?;
    context.report(&result, || receipt("put back", &result))
}

/// A line for each change in a result, and what to do next.
pub fn receipt(verb: &str, result: &Value) -> String {
    let line = |change: &Value| {
        let path = text::visible(change["path"].as_str().unwrap_or_default());
        let note = match (change["withdrawn"] == true, change["kind"] == "delete-proposal") {
            (true, _) => " (no longer a change)",
            (_, true) => " (a delete)",
            _ => "",
        };
        let row = change["row"].as_u64().map(|row| format!("  [row {row}]"));
        let sid = change["sid"].as_str().map(|sid| format!("  [sid {sid}]"));
        format!("{verb} {path}{note}{}\n", row.or(sid).unwrap_or_default())
    };
    let changes = result["changes"].as_array().map_or(std::slice::from_ref(result), Vec::as_slice);
    let next = result["next"].as_array().into_iter().flatten().filter_map(Value::as_str);
    changes.iter().map(line).chain(next.map(|advice| format!("{}\n", text::visible(advice)))).collect()
}

pub fn run(args: ArtifactArgs, context: &Context) -> Outcome {
    let (artifact, dry_run) = args.read()?;
    // Leaving by the normal way withdraws the request, which ends the command.
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    let ticket = context.queue()?.send(&Request::RunRequest { artifact, dry_run })?;
    let answer = ticket.wait(|| !interrupted.load(Ordering::Relaxed))?.answer;
    let Some(mut result) = answer.result else { bail!(answer.error.unwrap_or_default()) };
    let status = answer.exit.or(result["exit"].as_u64().map(|exit| exit as u8)).unwrap_or(0);
    if context.json {
        answer.error.iter().for_each(|error| result["error"] = error.as_str().into());
        return print_json(&result).map(|_| status.into());
    }
    pass_on(std::io::stdout(), &result["stdout"])?;
    pass_on(std::io::stderr(), &result["stderr"])?;
    let staged =
        receipt("staged", &serde_json::json!({"changes": result["staged"].as_array().cloned().unwrap_or_default()}));
    let dry = args.dry_run.then_some("the command is allowed, and was not run");
    for note in staged.lines().chain(dry).chain(result["hint"].as_str()).chain(answer.error.as_deref()) {
        eprintln!("agentteams-ctl: {}", text::visible_lines(note));
    }
    Ok(ExitCode::from(status))
}

/// A pipe gets the output as it is. A terminal gets nothing that could steer it.
fn pass_on(mut stream: impl Write + IsTerminal, output: &Value) -> std::io::Result<()> {
    let output = output.as_str().unwrap_or_default();
    let shown = if stream.is_terminal() { text::visible_lines(output) } else { output.into() };
    stream.write_all(shown.as_bytes())
}
