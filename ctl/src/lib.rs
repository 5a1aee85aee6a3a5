//! The command line of operators and orchestrators.

mod audit;
mod context;
mod doctor;
mod draft;
mod hook;
mod import;
mod narrow;
mod team;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use policy::text;

use crate::context::Context;

/// Lets a team of coding agents work in a repository that only the orchestrator can change.
#[derive(Parser)]
#[command(name = "agentteams-ctl", version)]
pub struct Cli {
    #[command(flatten)]
    context: Context,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Put the project's agent files under the policy
    Narrow(narrow::Args),
    /// Check that no agent file but the orchestrator's declares a way to write
    Audit(audit::Args),
    /// Answer a harness's PreToolUse event: the role gate, and a question before a harmful command
    Hook(hook::Args),
    /// Convert agents from another framework, and put them under the policy
    Import(import::Args),
    /// Build a sandbox, say what this host lacks, and give the fix
    Doctor(doctor::Args),
    /// Print the JSON Schema of the brief
    Schema,
}

/// An `Err` is a refusal: it is printed, and the exit status is 1.
type Outcome = anyhow::Result<ExitCode>;

pub fn main() -> ExitCode {
    let Cli { context, command } = Cli::parse();
    let outcome = match command {
        Command::Narrow(args) => narrow::run(args, &context),
        Command::Audit(args) => audit::run(args, &context),
        Command::Hook(args) => hook::run(args, &context),
        Command::Import(args) => import::run(args, &context),
        Command::Doctor(args) => doctor::run(args, &context),
        Command::Schema => context::print_json(&policy::Brief::schema()),
    };
    outcome.unwrap_or_else(|error| {
        if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
            return ExitCode::from(141);
        }
        let message = format!("{error:#}");
        if context.json {
            let _ = context::print_json(&serde_json::json!({"ok": false, "error": message}));
        }
        eprintln!("agentteams-ctl: {}", text::visible_lines(&message));
        ExitCode::FAILURE
    })
}
