//! The brief: the operator's policy as written. The doc comments on its fields become the JSON Schema.

mod args;
mod lint;

use std::collections::BTreeMap;

pub use args::{ArgPattern, Args};
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::scope::{Glob, Scope};
use crate::{Refusal, Slug, Tool, json, limits, refuse};

/// A small brief to start from.
pub const EXAMPLE: &str = include_str!("example.json");

/// The top-level keys that are policy. All others belong to the team generator.
const POLICY_KEYS: [&str; 10] = [
    "write_policy",
    "write_policy_frameworks",
    "privilege_profile",
    "goose_tool_scoping",
    "agent_policies",
    "proposal_gates",
    "protected_paths",
    "confined_programs",
    "mcp_grants",
    "extra_agents",
];

/// Who may write what and run what in one project.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(title = "agentteams brief")]
pub struct Brief {
    pub write_policy: WritePolicy,
    /// The harnesses that the policy applies to. All, if left out.
    pub write_policy_frameworks: Option<Vec<Framework>>,
    pub privilege_profile: Option<Profile>,
    /// A key of the team generator. "legacy" cannot be combined with the policy.
    pub goose_tool_scoping: Option<String>,
    #[serde(default)]
    pub agent_policies: BTreeMap<Slug, AgentPolicy>,
    /// Checks that content must pass before it is staged, and again before it lands.
    #[serde(default)]
    pub proposal_gates: BTreeMap<String, Gate>,
    /// Paths that no agent may change, whatever its scopes.
    #[serde(default)]
    pub protected_paths: Vec<Glob>,
    #[serde(default)]
    pub confined_programs: BTreeMap<Slug, Confinement>,
    /// Agents that ask through the MCP server.
    #[serde(default)]
    pub mcp_grants: BTreeMap<Slug, McpGrant>,
    /// Other agents that may be dispatched, read-only.
    #[serde(default)]
    pub extra_agents: Vec<String>,
    #[serde(skip)]
    keys: Value,
}

/// Only "orchestrator-only" is served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WritePolicy {
    OrchestratorOnly,
    Default,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Framework {
    Claude,
    Goose,
    Codex,
}

/// How strictly the harness is set up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    Cooperative,
    Confined,
    Exclusive,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AgentPolicy {
    #[serde(default)]
    pub write_scopes: Vec<Scope>,
    #[serde(default)]
    pub commands: Vec<Entry>,
    /// Absolute or ~/ paths that this agent's commands may also read.
    #[serde(default)]
    pub read: Vec<String>,
    /// Variables set for this agent's commands.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Requests that act, for each dispatch. 25 if left out.
    #[schemars(range(min = 1))]
    pub max_uses: Option<u32>,
    /// Exact names of harness tools that narrowing keeps. Never a write, shell or dispatch tool.
    #[serde(default)]
    pub keep_tools: Vec<String>,
    #[serde(rename = "allow_unconfined_runs")]
    _unconfined: NoEffect,
    #[serde(rename = "allow_unresolved_launcher_with_package_store")]
    _launcher: NoEffect,
}

/// One allowed command.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    /// The program and its fixed arguments.
    #[schemars(length(min = 1))]
    pub prefix: Vec<String>,
    #[serde(default)]
    pub args: Args,
    /// The last pattern in `args` covers one or more arguments.
    #[serde(default)]
    pub variadic: bool,
    /// The directory in the project where it runs.
    #[serde(default = "root_directory")]
    pub cwd: String,
    /// Outputs that are staged for approval.
    #[serde(default)]
    pub writes: Vec<Glob>,
    /// Gates that standard input must pass. Without them the command takes none.
    #[serde(default)]
    pub stdin_gates: Vec<String>,
    /// Seconds.
    #[serde(default = "default_timeout")]
    #[schemars(range(min = 1, max = limits::COMMAND_SECONDS_MAX))]
    pub timeout: u32,
    /// Lets the command use the host's network.
    #[serde(default)]
    pub network: bool,
    pub sandbox: Option<SandboxKind>,
    #[serde(rename = "allow_unresolved_launcher_with_package_store")]
    _launcher: NoEffect,
}

/// With "wasm" on any entry, all of that agent's commands are refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SandboxKind {
    Os,
    Wasm,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Gate {
    /// The command. `{file}` is a copy of the candidate and `{path}` its path, each as a whole argument.
    #[schemars(length(min = 1))]
    pub argv: Vec<String>,
    /// The paths that it checks. Without one it runs only when a request names it.
    pub glob: Option<Glob>,
    /// Absolute or ~/ paths under which its program must lie.
    #[serde(default)]
    pub exec: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Confinement {
    /// Absolute or ~/ paths under which this agent's programs must lie.
    #[schemars(length(min = 1))]
    pub exec: Vec<String>,
    /// Directories in the project from which outputs are staged.
    #[serde(default)]
    pub write: Vec<String>,
    pub sandbox: Option<SandboxKind>,
    #[serde(rename = "allow_unresolved_launcher_with_package_store")]
    _launcher: NoEffect,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct McpGrant {
    #[schemars(length(min = 1))]
    pub tools: Vec<Tool>,
    #[serde(default)]
    pub approval: Approval,
}

/// "direct" takes effect only with a signed grant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Approval {
    #[default]
    Staged,
    Direct,
}

type NoEffect = Option<Ignored>;

/// Loads for the sake of existing briefs, and has no effect.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
struct Ignored(#[schemars(with = "Value")] IgnoredAny);

fn root_directory() -> String {
    ".".into()
}

fn default_timeout() -> u32 {
    limits::COMMAND_SECONDS
}

impl Brief {
    /// Reads a brief and checks all that does not depend on where the project is. The error names the key and the fix.
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        Self::from_keys(Self::policy_keys(bytes)?)
    }

    /// The part of a brief that the operator approves.
    pub fn policy_keys(bytes: &[u8]) -> Result<Value, Refusal> {
        let Value::Object(all) = json::parse(bytes)? else {
            refuse!("a brief is one JSON object, such as {{\"write_policy\": \"orchestrator-only\"}}");
        };
        let mut keys = Map::new();
        for (key, value) in all {
            if !POLICY_KEYS.contains(&key.as_str()) {
                lint::no_near_miss(&key)?;
            } else if !value.is_null() {
                keys.insert(key, value);
            }
        }
        Ok(keys.into())
    }

    /// Checks what [`Self::policy_keys`] gave.
    pub fn from_keys(keys: Value) -> Result<Self, Refusal> {
        if keys.get("write_policy").is_none() {
            refuse!("write_policy: this key is missing; add \"write_policy\": \"orchestrator-only\"");
        }
        let brief: Self = json::shape(&keys)?;
        lint::check(&brief)?;
        Ok(Self { keys, ..brief })
    }

    /// The policy keys as they were written.
    pub fn keys(&self) -> &Value {
        &self.keys
    }

    /// Grants sign the brief as written, without what the operator's `confined/` file adds.
    pub(crate) fn written_as(self, original: Self) -> Self {
        Self { keys: original.keys, ..self }
    }

    pub fn schema() -> Value {
        schemars::schema_for!(Self).into()
    }

    /// Whether the brief names this agent anywhere.
    pub fn knows(&self, agent: &str) -> bool {
        self.agents().any(|known| known == agent)
    }

    pub fn agents(&self) -> impl Iterator<Item = &str> {
        let granted_only = self.mcp_grants.keys().filter(|agent| !self.agent_policies.contains_key(*agent));
        let team = self.agent_policies.keys().chain(granted_only).map(Slug::as_str);
        team.chain(self.extra_agents.iter().map(String::as_str))
    }

    pub fn scopes(&self, agent: &str) -> &[Scope] {
        self.agent_policies.get(agent).map_or(&[], |policy| &policy.write_scopes)
    }

    pub fn commands(&self, agent: &str) -> &[Entry] {
        self.agent_policies.get(agent).map_or(&[], |policy| &policy.commands)
    }

    pub fn max_uses(&self, agent: &str) -> u32 {
        self.agent_policies.get(agent).and_then(|policy| policy.max_uses).unwrap_or(limits::DISPATCH_USES)
    }

    /// Every MCP tool that the agent has, implied ones included.
    pub fn tools(&self, agent: &str) -> Vec<Tool> {
        self.mcp_grants.get(agent).map(|grant| Tool::implied_by(&grant.tools)).unwrap_or_default()
    }
}
