//! Codex's configuration and arguments.

mod check;

use std::path::Path;

pub(super) use check::{check, parse_toml};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{Access, Boundary, Example, Host, Seated, text_of};
use crate::brief::Framework;
use crate::grant::SERVER;
use crate::{Brief, Sha256, Tool, limits, write_policy};

pub(super) const PROFILE: &str = "agentteams";
const PROJECT_FILE: &str = ".codex/config.toml";
/// The file in which Codex takes a hook from `-c` to be.
const FLAGS_FILE: &str = "/<session-flags>/config.toml";

pub(super) fn example(boundary: &Boundary, brief: &Brief, host: &dyn Host) -> Example {
    let toml = |keys: Value| toml_edit::ser::to_string_pretty(&keys).expect("our settings have no null");
    let trust = toml(json!({
        "projects": {text_of(&boundary.root): {"trust_level": "trusted"}},
        "hooks": {"state": trust(boundary, &boundary.root.join(PROJECT_FILE))},
    }));
    let trust: String = trust.lines().map(|line| format!("#   {line}").trim_end().to_owned() + "\n").collect();
    let settings = toml(settings(boundary, brief, host));
    Example {
        path: ".codex/config.agentteams.example.toml",
        merge_into: PROJECT_FILE,
        text: format!(
            "# Codex skips this file and its hook unless ~/.codex/config.toml trusts them:\n{trust}\n{settings}"
        ),
    }
}

/// Where `launch` keeps a narrowed role for Codex to read, relative to the project.
pub fn role_file((_, narrowed): &Seated<'_>) -> String {
    format!(".agentteams/roles/{}.toml", Sha256::of(narrowed.text.as_bytes()))
}

/// What `launch` puts before the operator's arguments.
pub fn arguments(boundary: &Boundary, brief: &Brief, team: &[Seated<'_>], host: &dyn Host) -> Vec<String> {
    let role = |seated: &Seated<'_>| {
        let (agent, file) = (&seated.1.agent, text_of(&boundary.root.join(role_file(seated))));
        let description = if agent.description.trim().is_empty() { &agent.name } else { &agent.description };
        (agent.name.clone(), json!({"description": description, "config_file": file}))
    };
    let mut keys = settings(boundary, brief, host);
    keys["hooks"]["state"] = trust(boundary, FLAGS_FILE.as_ref());
    keys["agents"] = team.iter().map(role).collect();
    keys["developer_instructions"] = write_policy::orchestrator_instructions().into();
    let options = keys.as_object().into_iter().flatten().flat_map(|(key, value)| {
        let value = value.serialize(toml_edit::ser::ValueSerializer::new()).expect("our settings have no null");
        ["-c".into(), format!("{key}={value}")]
    });
    // The shared background server was started with other settings.
    options.chain(["--no-daemon".into()]).collect()
}

fn settings(boundary: &Boundary, brief: &Brief, host: &dyn Host) -> Value {
    let mut filesystem = Map::new();
    filesystem
        .extend([(":root", "read"), (":slash_tmp", "write"), (":tmpdir", "write")].map(|(k, v)| (k.into(), v.into())));
    filesystem.extend([&boundary.root].into_iter().chain(&boundary.git).map(|path| (text_of(path), "write".into())));
    for rule in &boundary.rules {
        // Codex can fail to start if two missing paths share a missing parent.
        let missing = boundary.steps_to(&rule.path).find(|step| host.kind(step).is_none());
        let path = missing.filter(|_| rule.access == Access::ReadOnly).unwrap_or(&rule.path);
        filesystem.insert(text_of(path), word(rule.access).into());
    }
    // All roles share one server, and it is how a role without a shell reads.
    let granted = |tool: &Tool| brief.mcp_grants.values().any(|grant| grant.tools.contains(tool));
    let tools = Tool::ALL.into_iter().filter(|tool| granted(tool) || *tool == Tool::ReadFileHashed).map(Tool::name);
    json!({
        "approval_policy": "never",
        "default_permissions": PROFILE,
        "permissions": {PROFILE: {"filesystem": filesystem, "network": {"enabled": false}}},
        "features": {"hooks": true},
        "hooks": {"PreToolUse": [{"hooks": [hook(boundary)]}]},
        "mcp_servers": {SERVER: {
            "command": boundary.server(),
            "args": ["--tools", tools.collect::<Vec<_>>().join(",")],
            "default_tools_approval_mode": "approve",
            "tool_timeout_sec": limits::COMMAND_SECONDS_MAX + 300,
        }},
    })
}

fn word(access: Access) -> &'static str {
    match access {
        Access::Hidden => "deny",
        Access::ReadOnly => "read",
        Access::Open => "write",
    }
}

/// With every default spelt out, because the hash covers them.
fn hook(boundary: &Boundary) -> Value {
    let command = boundary.hook(Framework::Codex);
    json!({"type": "command", "command": command, "timeout": 60, "async": false, "onFailure": "block"})
}

/// How Codex names the first hook of a group of `file`.
fn hook_key(file: &Path, group: usize) -> String {
    format!("{}:pre_tool_use:{group}:0", file.display())
}

/// Codex skips a hook in silence unless it has this hash on record.
fn hook_hash(boundary: &Boundary) -> String {
    let identity = json!({"event_name": "pre_tool_use", "hooks": [hook(boundary)]});
    format!("sha256:{}", Sha256::of(identity.to_string().as_bytes()))
}

/// Trusts our hook and no other.
fn trust(boundary: &Boundary, file: &Path) -> Value {
    json!({hook_key(file, 0): {"enabled": true, "trusted_hash": hook_hash(boundary)}})
}
