//! `needs`: the register of capabilities that agents lack, and what the ledger says about them.

mod register;
mod report;

use std::fmt::Write as _;
use std::fs::File;
use std::path::Path;

use anyhow::{Context as _, bail};
use policy::brief::Framework;
use policy::text::visible;
use policy::{Slug, limits};
use register::Register;
use serde_json::json;

use crate::context::Context;
use crate::{Outcome, team};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Record an agent's gap note, as unverified
    Add(Note),
    /// Show the register
    List,
    /// Rank the ledger's refusals and commands, with the brief entry that would allow each
    Report,
}

#[derive(clap::Args)]
struct Note {
    /// The agent that lacks something
    #[arg(long)]
    agent: Slug,
    /// What it lacks
    #[arg(long, allow_hyphen_values = true)]
    capability: String,
    /// What it tried, and what for
    #[arg(long, allow_hyphen_values = true, default_value = "")]
    evidence: String,
    /// The tools that would give it
    #[arg(long, allow_hyphen_values = true, default_value = "")]
    tools: String,
    /// Where the note comes from
    #[arg(long, allow_hyphen_values = true, default_value = "gap-note")]
    source: String,
}

pub fn run(args: Args, context: &Context) -> Outcome {
    match args.command {
        Command::Add(note) => add(&note, context),
        Command::List => list(context),
        Command::Report => report::run(context),
    }
}

/// Beside the agents: where a register is already, else in the first folder of agents.
fn register_path(root: &Path) -> String {
    let path = |framework: Framework| format!("{}/references/mcp-needs.csv", framework.agents_folder());
    let first = |holds: &dyn Fn(Framework) -> bool| Framework::ALL.into_iter().find(|&framework| holds(framework));
    let with_register = first(&|framework| root.join(path(framework)).exists());
    path(with_register.or_else(|| first(&|it| root.join(it.agents_folder()).is_dir())).unwrap_or(Framework::Claude))
}

fn read(root: &Path, path: &str) -> anyhow::Result<Register> {
    Register::parse(team::read_optional(&root.join(path))?.unwrap_or_default()).with_context(|| path.to_owned())
}

fn add(note: &Note, context: &Context) -> Outcome {
    let texts = [&note.capability, &note.evidence, &note.tools, &note.source];
    if note.capability.trim().is_empty() || texts.iter().any(|text| text.len() > limits::PROSE_BYTES) {
        bail!("a note needs a capability, and at most {} KiB in each field; reword it", limits::PROSE_BYTES >> 10);
    }
    let root = context.root()?;
    // Two notes at once would get one id, and one of them would be lost.
    let lock = File::open(&root)?;
    lock.lock()?;
    let path = register_path(&root);
    let register = read(&root, &path)?;
    let (id, today) = (register.next_id().to_string(), jiff::Timestamp::now().strftime("%F").to_string());
    let text = register.with_row(&[
        ("id", &id),
        ("agent", note.agent.as_str()),
        ("capability", &note.capability),
        ("source", &note.source),
        ("verified", "no"),
        ("evidence", &note.evidence),
        ("tools", &note.tools),
        ("status", "open"),
        ("updated", &today),
    ])?;
    team::save(&root, &path, &text)
        .context("the note is not recorded; if a sandbox protects the agents' folder, ask the operator to add it")?;
    context.report(&json!({"id": id, "file": path}), || format!("Recorded need {id} in {path}."))
}

fn list(context: &Context) -> Outcome {
    let root = context.root()?;
    let path = register_path(&root);
    let needs = read(&root, &path)?.rows;
    context.report(&json!({"needs": needs, "file": path}), || {
        let mut words = String::new();
        for need in &needs {
            let [id, agent, status, verified, capability, evidence] =
                ["id", "agent", "status", "verified", "capability", "evidence"]
                    .map(|column| visible(need.get(column).map_or("", String::as_str)));
            let _ = writeln!(words, "{id:>3}  {agent}  {status}, verified: {verified}  {capability}");
            words.extend((!evidence.is_empty()).then(|| format!("     {evidence}\n")));
        }
        if needs.is_empty() { "No needs are recorded.".into() } else { words }
    })
}
