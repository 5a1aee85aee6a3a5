//! The command line of operators and orchestrators.

mod adopt;
mod apply;
mod audit;
mod bus;
mod context;
mod demo;
mod dispatch;
mod doctor;
mod draft;
mod enrol;
mod grant;
mod hook;
mod import;
mod init;
mod launch;
mod log;
mod narrow;
mod needs;
mod paint;
mod progress;
mod review;
mod service;
mod signing;
mod staged;
mod status;
mod team;
mod uninstall;
mod verify;
mod wiring;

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

// Deferred, so that the hook, which starts before every tool call, builds only its own arguments.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// See the whole flow on a scratch project
    Demo,
    /// Make the keys, approve the project's policy and enrol it
    Init(init::InitArgs),
    /// Write, enable and start the systemd user service
    InstallService,
    /// Remove the service, and the folders and caches of every project. Ledgers and keys stay
    Uninstall(uninstall::Args),
    /// Approve a changed policy or server
    Reload(init::ReloadArgs),
    /// Stop serving the project. Its ledger stays
    Forget,
    /// Show the state of each project
    Status,
    /// Print a nonce for one agent's task
    Dispatch(dispatch::Args),
    /// List, show, approve, reject or rebase staged changes
    #[command(subcommand)]
    Staged(staged::Command),
    /// Review staged changes on a full screen that updates live
    Review,
    /// Land a change that an agent returned as an artifact
    Apply(apply::ArtifactArgs),
    /// Run a command that an agent returned as an artifact, confined
    Run(apply::ArtifactArgs),
    /// Put back what rows or a dispatch replaced, unless it has changed since
    Undo(apply::UndoArgs),
    /// Sign a grant that lets an agent's writes land without approval
    Grant(grant::GrantArgs),
    /// List the grants, with what is left of each or why it does not hold
    Grants,
    /// End an agent's grant for good
    Revoke(grant::RevokeArgs),
    /// Read, filter, follow or export the ledger
    Log(log::Args),
    /// Check the ledger's signatures and chain
    Verify,
    /// Keep a damaged ledger as evidence and start a new one
    Recover(verify::RecoverArgs),
    /// Put the project's agent files under the policy
    Narrow(narrow::Args),
    /// Check that no agent file but the orchestrator's declares a way to write
    Audit(audit::Args),
    /// Answer a harness's PreToolUse event: the role gate, and a question before a harmful command
    Hook(hook::Args),
    /// Convert agents from another framework, and put them under the policy
    Import(import::Args),
    /// Keep the register of capabilities that agents lack
    Needs(needs::Args),
    /// Build a sandbox, say what this host lacks, and give the fix
    Doctor(doctor::Args),
    /// Start a harness, or any program, confined and with the team narrowed
    Launch(launch::Args),
    /// Write, check or try the settings that confine a harness
    Wiring(wiring::Args),
    /// Print the JSON Schema of the brief
    Schema,
}

/// An `Err` is a refusal: it is printed, and the exit status is 1.
type Outcome = anyhow::Result<ExitCode>;

/// The hook runs before every tool call, so it does not pay for setting up the other commands.
#[derive(Parser)]
struct HookCli {
    #[command(flatten)]
    context: Context,
    #[command(flatten)]
    args: hook::Args,
}

fn parse() -> Cli {
    let arguments = || std::env::args_os().skip(1);
    let hook =
        arguments().next().filter(|first| first == "hook").and_then(|_| HookCli::try_parse_from(arguments()).ok());
    hook.map_or_else(Cli::parse, |HookCli { context, args }| Cli { context, command: Command::Hook(args) })
}

pub fn main() -> ExitCode {
    let Cli { context, command } = parse();
    let outcome = match command {
        Command::Demo => demo::run(),
        Command::Init(args) => init::init(args, &context),
        Command::InstallService => service::install(&context),
        Command::Uninstall(args) => uninstall::run(args, &context),
        Command::Reload(args) => init::reload(args, &context),
        Command::Forget => init::forget(&context),
        Command::Status => status::run(&context),
        Command::Dispatch(args) => dispatch::run(args, &context),
        Command::Staged(command) => staged::run(command, &context),
        Command::Review => review::run(&context),
        Command::Apply(args) => apply::apply(args, &context),
        Command::Run(args) => apply::run(args, &context),
        Command::Undo(args) => apply::undo(args, &context),
        Command::Grant(args) => grant::grant(args, &context),
        Command::Grants => grant::list(&context),
        Command::Revoke(args) => grant::revoke(args, &context),
        Command::Log(args) => log::run(args, &context),
        Command::Verify => verify::verify(&context),
        Command::Recover(args) => verify::recover(args, &context),
        Command::Narrow(args) => narrow::run(args, &context),
        Command::Audit(args) => audit::run(args, &context),
        Command::Hook(args) => hook::run(args, &context),
        Command::Import(args) => import::run(args, &context),
        Command::Needs(args) => needs::run(args, &context),
        Command::Doctor(args) => doctor::run(args, &context),
        Command::Launch(args) => launch::run(args, &context),
        Command::Wiring(args) => wiring::run(args, &context),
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
