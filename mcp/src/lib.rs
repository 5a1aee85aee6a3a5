//! The keyless MCP server through which agents read and ask. It is no boundary: the runner repeats every check.

mod ask;
mod catalogue;
mod read;
mod server;
mod stdio;
mod view;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use policy::{Brief, RelPath, Slug, Tool};
use rmcp::ServiceExt;
use wire::{Enrolment, Places, places};

/// Serves an agent's tools on standard input and output. Start the copy in a project's `.agentteams/bin/`.
#[derive(Parser)]
#[command(name = "agentteams-mcp", version)]
pub struct Cli {
    /// The agent that this process serves [default: each call names its own]
    #[arg(long, value_name = "SLUG")]
    agent: Option<Slug>,
    /// Has no effect: the runner stages every write unless a signed grant makes it direct
    #[arg(long, value_parser = ["staged", "direct"])]
    approval: Option<String>,
    /// The tools to offer, with those that they imply
    #[arg(long, value_delimiter = ',', required = true, value_name = "A,B,…")]
    tools: Vec<Tool>,
}

pub fn main() -> ExitCode {
    serve(Cli::parse()).map_or_else(
        |error| {
            eprintln!("agentteams-mcp: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn serve(cli: Cli) -> Result<()> {
    let root = own_project()?;
    let (brief, brief_path) = brief(&root);
    let tools = Tool::implied_by(&cli.tools);
    let server = server::Server::new(read::Project::open(&root, brief_path)?, root, cli.agent, tools, brief);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(async { Ok(server.serve(stdio::transport()).await?.waiting().await.map(drop)?) });
    // Dropping the calls that are still open withdraws their requests. A blocked read must not keep us.
    runtime.shutdown_background();
    served
}

/// Neither the working directory nor the environment may decide, because a harness passes on its own.
fn own_project() -> Result<PathBuf> {
    let program = std::env::current_exe()?;
    let root =
        program.parent().filter(|directory| directory.ends_with(places::BIN)).and_then(|it| it.ancestors().nth(2));
    root.map(Path::to_owned)
        .with_context(|| format!("start a project's own {}, which `agentteams-ctl init` installs", places::MCP_SERVER))
}

/// The policy, for the tools' descriptions, and the brief's place in the project. A wrapper may hide the enrolment.
fn brief(root: &Path) -> (Option<Brief>, Option<RelPath>) {
    let enrolment = Places::from_env().and_then(|places| Enrolment::load(&places, root)).ok().flatten();
    let (path, approved) = enrolment.map_or_else(|| (root.join("brief.json"), None), |it| (it.brief, Some(it.policy)));
    let keys = approved.or_else(|| wire::enrolment::read_policy(&path).ok());
    (
        keys.and_then(|keys| Brief::from_keys(keys).ok()),
        path.to_str().and_then(|path| RelPath::in_project(path, root).ok()),
    )
}
