//! The entries with which an agent file starts the MCP server, and the ones that the audit accepts.

use serde_json::{Value, json};

use super::yaml::{Node, quoted};
use crate::brief::Approval;
use crate::{Brief, Tool, limits};

pub const NAME: &str = "agentteams_runner";
/// The server through which a Goose agent reads, since `developer` cannot read without a shell.
pub const READ_NAME: &str = "agentteams_readfs";
/// What Claude Code puts before the name of each of the server's tools.
pub const TOOL_PREFIX: &str = "mcp__agentteams_runner__";

const PROGRAM: &str = ".agentteams/bin/agentteams-mcp";
const PYTHON: &str = "/usr/bin/python3";
const READ_TOOLS: [Tool; 5] = [Tool::ReadFile, Tool::ListDir, Tool::Find, Tool::Grep, Tool::Stat];

/// One agent's use of the server.
#[derive(Clone, Debug)]
pub struct Server {
    pub name: &'static str,
    agent: String,
    listed: Vec<Tool>,
    approval: Approval,
}

impl Server {
    /// `None` for an agent that is not in `mcp_grants`.
    pub fn granted(brief: &Brief, agent: &str) -> Option<Self> {
        let grant = brief.mcp_grants.get(agent)?;
        let listed = Tool::ALL.into_iter().filter(|tool| grant.tools.contains(tool)).collect();
        Some(Self { name: NAME, agent: agent.into(), listed, approval: grant.approval })
    }

    /// The read tools alone, which need no grant.
    pub fn reading(agent: &str) -> Self {
        Self { name: READ_NAME, agent: agent.into(), listed: READ_TOOLS.into(), approval: Approval::Staged }
    }

    pub fn tools(&self) -> Vec<&'static str> {
        Tool::implied_by(&self.listed).into_iter().map(Tool::name).collect()
    }

    /// The arguments of `agentteams-mcp`.
    pub fn arguments(&self) -> Vec<String> {
        self.arguments_with("staged")
    }

    fn arguments_with(&self, approval: &str) -> Vec<String> {
        let tools: Vec<_> = self.listed.iter().map(|tool| tool.name()).collect();
        ["--agent", &self.agent, "--approval", approval, "--tools", &tools.join(",")].map(String::from).into()
    }

    /// Claude Code expands no variable in `command`, and a relative path would follow the working directory.
    fn shell_arguments(&self) -> Vec<String> {
        let start = ["-c".into(), format!("exec \"$CLAUDE_PROJECT_DIR/{PROGRAM}\" \"$@\""), "agentteams-mcp".into()];
        [&start[..], &self.arguments()].concat()
    }

    /// The `mcpServers` key of a Claude Code agent.
    pub(super) fn claude_entry(&self) -> String {
        let arguments = list(&self.shell_arguments());
        format!("mcpServers:\n  - {NAME}:\n      type: stdio\n      command: /bin/sh\n      args: {arguments}\n")
    }

    pub(super) fn is_claude_entry(&self, servers: &Node) -> bool {
        let found = servers.json();
        let ours = ("/bin/sh", self.shell_arguments());
        let entry = |(command, args)| json!([{NAME: {"type": "stdio", "command": command, "args": args}}]);
        self.python_launches().into_iter().chain([ours]).any(|launch| found == entry(launch))
    }

    /// An item of the `extensions` of the recipe at `path`.
    pub(super) fn goose_item(&self, path: &str) -> String {
        let (program, arguments) = (quoted(&goose_program(path)), list(&self.arguments()));
        // Goose must not give up on a call before the runner does.
        let timeout = limits::COMMAND_SECONDS_MAX + 300;
        format!(
            "- type: stdio\n  name: {}\n  cmd: {program}\n  args: {arguments}\n  timeout: {timeout}\n  \
             available_tools: [{}]\n",
            self.name,
            self.tools().join(", ")
        )
    }

    pub(super) fn is_goose_item(&self, item: &Node, path: &str) -> bool {
        let Value::Object(mut found) = item.json() else { return false };
        let is_empty = |value: &Value| *value == json!({}) || *value == json!([]);
        found.retain(|key, value| match key.as_str() {
            "timeout" | "description" | "available_tools" => false,
            "envs" | "env_keys" => !is_empty(value),
            _ => true,
        });
        let (found, program) = (Value::from(found), goose_program(path));
        let item = |(cmd, args)| json!({"type": "stdio", "name": self.name, "cmd": cmd, "args": args});
        self.python_launches().into_iter().chain([(&*program, self.arguments())]).any(|launch| found == item(launch))
    }

    /// How teams made by the Python `agentteams` start its servers.
    fn python_launches(&self) -> Vec<(&str, Vec<String>)> {
        let launch = |python, script: &str, arguments: Vec<String>| {
            (python, [vec!["-I".into(), "-S".into(), format!(".agentteams/bin/{script}")], arguments].concat())
        };
        if self.name == READ_NAME {
            let reading = |python| launch(python, "goose-readfs-mcp.py", vec!["--root".into(), ".".into()]);
            return vec![reading(PYTHON), reading("python3"), launch(PYTHON, "goose-readfs-mcp.py", Vec::new())];
        }
        let approvals = if self.approval == Approval::Direct { &["staged", "direct"][..] } else { &["staged"] };
        approvals.iter().map(|it| launch(PYTHON, "agentteams-runner-mcp.py", self.arguments_with(it))).collect()
    }
}

fn goose_program(recipe: &str) -> String {
    format!("{{{{ recipe_dir }}}}/{}{PROGRAM}", "../".repeat(recipe.matches('/').count()))
}

fn list(words: &[String]) -> String {
    format!("[{}]", words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(", "))
}
