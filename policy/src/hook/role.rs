//! The role gate: under the policy, only the orchestrator holds tools that write, run or dispatch.

use serde_json::Value;

use super::Event;
use crate::grant::SERVER;
use crate::team::slug_of;
use crate::write_policy::{ORCHESTRATOR_SLUGS, READ_ONLY_TOKENS};
use crate::{Brief, Refusal, Tool, refuse, text};

/// A harness whose hook events name the role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harness {
    Claude,
    Codex,
}

/// The other one writes only on Goose, whose events name no role.
const ORCHESTRATOR: &str = ORCHESTRATOR_SLUGS[0];

/// The harnesses' own tools that only read, keep a to-do list or hand back an answer, beside [`READ_ONLY_TOKENS`].
const HARMLESS_TOOLS: [&str; 15] = [
    "NotebookRead",
    "StructuredOutput",
    "TaskCreate",
    "TaskGet",
    "TaskList",
    "TaskUpdate",
    "TodoRead",
    "ToolSearch",
    "grep_files",
    "list_dir",
    "read_file",
    "tool_search",
    "update_plan",
    "view_image",
    "web_search",
];

impl Harness {
    fn read_only_agents(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &["Explore", "Plan", "claude-code-guide"],
            Self::Codex => &["explorer"],
        }
    }
}

impl Event {
    /// The caller, as the brief would name it.
    fn role(&self) -> String {
        match (self.agent_type.as_deref().filter(|name| !name.is_empty()), &self.agent_id) {
            (None, None) => ORCHESTRATOR.into(),
            (name, _) => name.and_then(slug_of).map_or("a subagent".into(), |slug| slug.to_string()),
        }
    }

    /// The name that the call gives a tool of our server.
    fn server_tool(&self) -> Option<&str> {
        self.tool_name.strip_prefix("mcp__")?.strip_prefix(SERVER)?.strip_prefix("__")
    }

    fn dispatches(&self) -> bool {
        matches!(self.tool_name.as_str(), "Agent" | "Task") || self.tool_name.ends_with("spawn_agent")
    }

    /// Whether this is Goose's call for a subagent.
    pub fn delegates(&self) -> bool {
        self.tool_name.rsplit("__").next() == Some("delegate")
    }

    fn only_reads(&self) -> bool {
        READ_ONLY_TOKENS.iter().any(|token| token.eq_ignore_ascii_case(&self.tool_name))
            || HARMLESS_TOOLS.contains(&self.tool_name.as_str())
    }
}

/// Whether [`gate`] could refuse the call. Most calls pass under any policy, so none need be loaded.
pub fn needs_policy(event: &Event) -> bool {
    event.dispatches() || event.server_tool().is_some() || (event.role() != ORCHESTRATOR && !event.only_reads())
}

/// Judges a call in a project that is under the policy. `has_file` says whether the team has a file for an agent.
pub fn gate(event: &Event, harness: Harness, brief: &Brief, has_file: impl Fn(&str) -> bool) -> Result<(), Refusal> {
    let (role, tool) = (&*event.role(), &event.tool_name);
    if let Some(name) = event.server_tool() {
        return server_call(event, harness, brief, name);
    }
    if role == ORCHESTRATOR {
        return if event.dispatches() { dispatch(event, harness, brief, has_file) } else { Ok(()) };
    }
    if !event.only_reads() && !brief.agent_policies.get(role).is_some_and(|agent| agent.keep_tools.contains(tool)) {
        let route = match brief.mcp_grants.contains_key(role) {
            true => format!("use your {SERVER} tools"),
            false => "return a proposal to the orchestrator".into(),
        };
        refuse!("{role} may not use {tool}, because only the orchestrator writes, runs and dispatches here; {route}");
    }
    Ok(())
}

fn dispatch(event: &Event, harness: Harness, brief: &Brief, has_file: impl Fn(&str) -> bool) -> Result<(), Refusal> {
    let named = ["subagent_type", "agent_type"].into_iter().find_map(|key| event.tool_input[key].as_str());
    let known = |agent: &str| {
        harness.read_only_agents().contains(&agent)
            || brief.extra_agents.iter().any(|extra| extra == agent)
            || brief.agent_policies.contains_key(agent)
            || brief.mcp_grants.contains_key(agent)
            || has_file(agent)
    };
    if !named.is_some_and(known) {
        refuse!(
            "{} is not one of this team's agents; dispatch one of them or a read-only one ({}), \
             or ask the operator to add it to extra_agents in the brief",
            named.unwrap_or("the default agent"),
            text::list(harness.read_only_agents())
        );
    }
    Ok(())
}

fn server_call(event: &Event, harness: Harness, brief: &Brief, name: &str) -> Result<(), Refusal> {
    let (role, tool) = (&*event.role(), name.parse::<Tool>()?);
    let source = event.mcp_server.as_ref().and_then(|server| server["source"].as_str());
    if let (Harness::Claude, Some(source)) = (harness, source.filter(|source| *source != "agent")) {
        refuse!(
            "a server named {SERVER} from the {source} settings shadows the agent's own; \
             the operator must remove it (`agentteams-ctl wiring check` finds it)"
        );
    }
    // Codex shares one server among all roles, and its tools are the only way to read for a role without a shell.
    let shared = harness == Harness::Codex;
    let reads = tool.granted_by() == [Tool::ReadFileHashed];
    let claim_holds = match &event.tool_input["agent"] {
        Value::Null => reads || !shared,
        claimed => claimed == role,
    };
    if role == ORCHESTRATOR && !(reads && claim_holds) {
        refuse!("the orchestrator may not call {SERVER} as an agent; dispatch the agent, or use `agentteams-ctl`");
    }
    if !claim_holds {
        refuse!("the caller is {role}, so the call's `agent` argument must be {role:?}");
    }
    let granted = (reads && shared) || brief.tools(role).contains(&tool);
    if !granted {
        refuse!("the brief's mcp_grants do not give {tool} to {role}; return a proposal to the orchestrator");
    }
    Ok(())
}
