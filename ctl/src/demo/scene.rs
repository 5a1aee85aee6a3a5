//! A scratch home and project with the real runner and MCP server in them.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context as _, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use wire::places::MCP_SERVER;

use crate::enrol::sibling;

pub struct Scene {
    pub project: PathBuf,
    runner: Option<Child>,
    server: Option<(Child, BufReader<ChildStdout>)>,
    scratch: tempfile::TempDir,
}

/// `cargo run` builds only the program that it starts.
fn build_the_other_programs() -> Result<()> {
    let sources = std::env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from);
    let (Some(cargo), Some(sources)) = (std::env::var_os("CARGO"), sources) else { return Ok(()) };
    let program = std::env::current_exe()?;
    let Some((built, target)) = program.parent().and_then(|it| Some((it, it.parent()?))) else { return Ok(()) };
    if Some(sources.as_path()) != Path::new(env!("CARGO_MANIFEST_DIR")).parent() {
        return Ok(());
    }
    let mut build = Command::new(cargo);
    // Build scripts that watch the variables which `cargo run` has set would run again.
    let set_by_cargo = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    std::env::vars_os()
        .filter(|(name, _)| name.to_str().is_some_and(set_by_cargo))
        .for_each(|(name, _)| _ = build.env_remove(name));
    build.args(["build", "--bins", "--target-dir"]).arg(target).args(built.ends_with("release").then_some("--release"));
    ensure!(build.current_dir(sources).status()?.success(), "cargo could not build the other three programs");
    Ok(())
}

impl Scene {
    pub fn new(files: &[(&str, &str)]) -> Result<Self> {
        build_the_other_programs()?;
        let scratch = tempfile::Builder::new().prefix("agentteams-demo-").tempdir()?;
        let project = scratch.path().canonicalize()?.join("project");
        std::fs::create_dir(scratch.path().join("home"))?;
        for (path, content) in files {
            let path = project.join(path);
            path.parent().map(std::fs::create_dir_all).transpose()?;
            std::fs::write(path, content)?;
        }
        Ok(Self { project, runner: None, server: None, scratch })
    }

    /// With no bus, no journal and nothing of the user's home.
    fn command(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", self.scratch.path().join("home")).env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command.current_dir(&self.project);
        command
    }

    pub fn start(&mut self, agent: &str, tools: &str) -> Result<()> {
        self.runner = Some(self.command(sibling("agentteams-runner")?).stderr(Stdio::null()).spawn()?);
        let mut command = self.command(self.project.join(MCP_SERVER));
        let mut server =
            command.args(["--agent", agent, "--tools", tools]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let replies = BufReader::new(server.stdout.take().context("no pipe")?);
        self.server = Some((server, replies));
        let client = json!({"name": "demo", "version": env!("CARGO_PKG_VERSION")});
        self.request("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}))
            .map(drop)
    }

    /// Runs `agentteams-ctl`, which must succeed, and gives what it prints.
    pub fn ctl(&self, arguments: &[&str]) -> Result<String> {
        let output =
            self.command(std::env::current_exe()?).args(arguments).arg("--project").arg(&self.project).output()?;
        ensure!(output.status.success(), "the demo failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(String::from_utf8(output.stdout)?)
    }

    fn request(&mut self, method: &str, params: Value) -> Result<Value> {
        let (server, replies) = self.server.as_mut().context("the MCP server is not started")?;
        writeln!(
            server.stdin.as_mut().context("no pipe")?,
            "{}",
            json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params})
        )?;
        let mut line = String::new();
        replies.read_line(&mut line)?;
        serde_json::from_str(&line).context("the MCP server gave no reply")
    }

    /// Calls a tool as the agent.
    pub fn call(&mut self, tool: &str, arguments: Value) -> Result<Value> {
        let reply = self.request("tools/call", json!({"name": tool, "arguments": arguments}))?;
        Ok(serde_json::from_str(reply["result"]["content"][0]["text"].as_str().unwrap_or_default())?)
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        for mut child in self.server.take().map(|(server, _)| server).into_iter().chain(self.runner.take()) {
            let _ = kill_process(Pid::from_child(&child), Signal::TERM);
            let _ = child.wait();
        }
        // A command's layers have directories of mode 000.
        let _ = Command::new("chmod").args(["-R", "-f", "u+rwX"]).arg(self.scratch.path()).status();
    }
}
