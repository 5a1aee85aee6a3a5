//! Claude Code's settings and arguments.

mod check;
mod types;

use std::collections::BTreeSet;

pub(super) use check::check;
use serde_json::{Map, Value, json};

use super::{Access, Boundary, Example, Rule, Seated, Start, text_of};
use crate::brief::Framework;
use crate::grant::SERVER;
use crate::team::Server;
use crate::write_policy::{self, Manifest};
use crate::{Brief, Refusal, refuse};

/// Switches, the value that the boundary needs, and what the other one does.
const SWITCHES: [(&str, bool, &str); 7] = [
    ("sandbox.enabled", true, "commands run without a sandbox"),
    ("sandbox.failIfUnavailable", true, "commands run unconfined if the sandbox cannot start"),
    ("sandbox.allowUnsandboxedCommands", false, "a command can ask to leave the sandbox"),
    ("sandbox.enableWeakerNestedSandbox", false, "commands see the host's processes"),
    ("sandbox.filesystem.disabled", false, "commands reach every file"),
    ("sandbox.network.allowAllUnixSockets", false, "commands reach the user's bus"),
    ("disableAllHooks", false, "the hook does not run"),
];

/// Linux takes no longer argument, and an interactive session takes no file of agents.
const ARGUMENT_BYTES: usize = 128 << 10;

pub(super) fn example(boundary: &Boundary, brief: &Brief) -> Example {
    Example {
        path: ".claude/settings.agentteams.example.json",
        merge_into: ".claude/settings.local.json",
        text: format!("{:#}\n", settings(boundary, brief, Start::Plain)),
    }
}

/// What `launch` puts before the operator's arguments.
pub fn arguments(boundary: &Boundary, brief: &Brief, team: &[Seated<'_>]) -> Result<Vec<String>, Refusal> {
    let (settings, agents) = (settings(boundary, brief, Start::Launch).to_string(), agents(boundary, brief, team)?);
    let instructions = write_policy::orchestrator_instructions();
    Ok(["--settings", &settings, "--agents", &agents, "--append-system-prompt", instructions].map(Into::into).into())
}

fn settings(boundary: &Boundary, brief: &Brief, start: Start) -> Value {
    // In `--settings`, a path that starts with one `/` is not in the project.
    let root = text_of(&boundary.root);
    let (in_rule, in_list) = match start {
        Start::Plain => ("/".into(), "./".into()),
        Start::Launch => (format!("/{root}/"), format!("{root}/")),
    };
    let deny = boundary.limits().flat_map(|rule| {
        let path = boundary.spelt(&rule.path, &in_rule, "/") + if rule.is_folder { "/**" } else { "" };
        denied_tools(boundary, rule).iter().map(move |tool| format!("{tool}({path})"))
    });
    let granted = brief.agents().flat_map(|agent| brief.tools(agent));
    let allow: BTreeSet<_> = granted.map(|tool| format!("mcp__{SERVER}__{tool}")).collect();
    let open: Vec<_> = boundary.openings().map(|path| boundary.spelt(path, &in_list, "")).collect();
    let mut settings = json!({
        "permissions": {"allow": allow, "deny": deny.collect::<Vec<_>>()},
        "sandbox": {"autoAllowBashIfSandboxed": true, "filesystem": {"allowWrite": open}},
        "hooks": {"PreToolUse": [{"matcher": "*", "hooks": [hook(boundary)]}]},
    });
    for (key, value, _) in SWITCHES {
        *key.split('.').fold(&mut settings, |table, name| &mut table[name]) = value.into();
    }
    settings
}

/// A rule for `Edit` or `Read` binds every file tool of that kind, and the sandbox too.
fn denied_tools(boundary: &Boundary, rule: &Rule) -> &'static [&'static str] {
    match rule.access {
        // A rule for `Edit` would close the opening as well.
        Access::Hidden if boundary.openings().any(|path| path.starts_with(&rule.path)) => &["Read"],
        Access::Hidden => &["Read", "Edit"],
        Access::ReadOnly => &["Edit"],
        Access::Open => &[],
    }
}

fn hook(boundary: &Boundary) -> Value {
    json!({"type": "command", "command": boundary.hook(Framework::Claude), "onFailure": "block"})
}

/// The narrowed team. If it is too long for one argument, the longest prompts are left in their files.
fn agents(boundary: &Boundary, brief: &Brief, team: &[Seated<'_>]) -> Result<String, Refusal> {
    let definitions = team.iter().map(|seated| (seated.1.agent.name.clone(), definition(boundary, brief, seated)));
    let mut all = Value::from(definitions.collect::<Map<_, _>>());
    let mut by_length: Vec<_> = team.iter().collect();
    by_length.sort_by_key(|(_, narrowed)| narrowed.agent.prompt.len());
    loop {
        let text = all.to_string();
        if text.len() < ARGUMENT_BYTES {
            return Ok(text);
        }
        let Some((member, narrowed)) = by_length.pop() else {
            refuse!("the team is too large to pass to Claude Code; shorten the descriptions, or remove some agents");
        };
        let pointer = format!("Read {} first, and follow it.\n", boundary.root.join(&member.path).display());
        let (slug, manifest) = (member.slug(Some(brief)), Manifest { brief, framework: Framework::Claude });
        let prompt = write_policy::ensure_section(&pointer, slug, &manifest, Some(member.orchestrator))?;
        all[&narrowed.agent.name]["prompt"] = prompt.into();
    }
}

fn definition(boundary: &Boundary, brief: &Brief, (member, narrowed): &Seated<'_>) -> Value {
    let agent = &narrowed.agent;
    let servers = Server::granted(brief, member.slug(Some(brief)))
        .map(|server| json!([{SERVER: {"type": "stdio", "command": boundary.server(), "args": server.arguments()}}]));
    let keys = [
        ("description", json!(agent.description)),
        ("prompt", json!(agent.prompt)),
        ("tools", json!(agent.tools)),
        ("model", json!(agent.model)),
        ("mcpServers", json!(servers)),
    ];
    keys.into_iter().filter(|(_, value)| !value.is_null()).collect()
}
