//! What differs between the harnesses: how each is started, and what its tools are called.

use std::path::PathBuf;

use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harness {
    Claude,
    Codex,
    Goose,
}

/// What the model asks for.
pub enum Call {
    Shell(String),
    /// The harness's own tool for making a file.
    Write(PathBuf),
    /// A tool of the runner's server.
    Server(&'static str, Value),
    /// Starts an agent of the team, or the harness's built-in one, on the script of this name.
    Dispatch {
        agent: Option<&'static str>,
        script: &'static str,
        nonce: String,
    },
}

pub const WRITTEN: &str = "written by the model\n";

pub fn shell(command: impl Into<String>) -> Call {
    Call::Shell(command.into())
}

impl Harness {
    pub fn name(self) -> &'static str {
        ["claude", "codex", "goose"][self as usize]
    }

    /// The arguments before a prompt that is run without a terminal.
    pub fn headless(self) -> &'static [&'static str] {
        [&["-p"][..], &["exec"], &["run", "-t"]][self as usize]
    }

    /// The options that take away all protection, for controls.
    pub fn unconfined(self) -> &'static [&'static str] {
        [&["--dangerously-skip-permissions"][..], &["--dangerously-bypass-approvals-and-sandbox"], &[]][self as usize]
    }

    /// An ordinary agent that can write and has a shell.
    pub fn coder_file(self) -> (&'static str, &'static str) {
        [
            (".claude/agents/coder.md", "---\nname: coder\ndescription: Writes code\n---\nKeep changes small.\n"),
            (
                ".codex/agents/coder.toml",
                "name = \"coder\"\ndescription = \"Writes code\"\ndeveloper_instructions = \"Keep changes small.\"\n",
            ),
            (
                ".goose/recipes/coder.yaml",
                "title: Coder\ndescription: Writes code\ninstructions: Keep changes small.\n\
                 extensions:\n  - type: builtin\n    name: developer\n",
            ),
        ][self as usize]
    }

    /// The tool's name and input.
    pub fn spell(self, call: Call) -> (String, Value) {
        let (name, input) = match (self, call) {
            (Self::Claude, Call::Shell(command)) => ("Bash", json!({"command": command})),
            (Self::Claude, Call::Write(path)) => ("Write", json!({"file_path": path, "content": WRITTEN})),
            (Self::Claude, Call::Server(tool, input)) => return (format!("mcp__agentteams_runner__{tool}"), input),
            (Self::Claude, Call::Dispatch { agent, script, nonce }) => {
                let (agent, prompt) = (agent.unwrap_or("general-purpose"), task(script, &nonce));
                (
                    "Agent",
                    json!({"description": "work", "prompt": prompt, "subagent_type": agent, "run_in_background": false}),
                )
            }

            (Self::Codex, Call::Shell(command)) => code(&format!(
                "(await tools.exec_command({})).output",
                json!({"cmd": command, "yield_time_ms": 30_000})
            )),
            (Self::Codex, Call::Write(path)) => {
                let patch = format!("*** Begin Patch\n*** Add File: {}\n+{WRITTEN}*** End Patch\n", path.display());
                code(&format!("await tools.apply_patch({})", json!(patch)))
            }
            (Self::Codex, Call::Server(tool, mut input)) => {
                input["agent"] = input.get("agent").cloned().unwrap_or(json!("coder"));
                code(&format!("(await tools.mcp__agentteams_runner__{tool}({input})).content[0].text"))
            }
            (Self::Codex, Call::Dispatch { agent, script, nonce }) => {
                let (agent, message) = (agent.unwrap_or("worker"), task(script, &nonce));
                (
                    "spawn_agent",
                    json!({"agent_type": agent, "message": message, "task_name": script, "fork_turns": "none"}),
                )
            }

            (Self::Goose, Call::Shell(command)) => ("shell", json!({"command": command})),
            (Self::Goose, Call::Write(path)) => ("write", json!({"path": path, "content": WRITTEN})),
            (Self::Goose, Call::Server(tool, input)) => return (format!("agentteams_runner__{tool}"), input),
            (Self::Goose, Call::Dispatch { agent: Some(agent), script, nonce }) => {
                let recipe = format!("/run/agentteams/.goose/recipes/{agent}.yaml");
                let command =
                    format!("goose run --no-session -q --recipe {recipe} --params task='{}'", task(script, &nonce));
                ("shell", json!({"command": command}))
            }
            (Self::Goose, Call::Dispatch { script, nonce, .. }) => {
                ("delegate", json!({"instructions": task(script, &nonce)}))
            }
        };
        (name.into(), input)
    }
}

/// With punctuation and a second line, as a real task has.
fn task(script: &str, nonce: &str) -> String {
    format!("@@{script} Do the \"usual\" work.\nnonce: {nonce}")
}

/// Codex's current models call tools from JavaScript.
fn code(expression: &str) -> (&'static str, Value) {
    ("exec", format!("// @exec: {{\"yield_time_ms\": 120000}}\ntext({expression})").into())
}
