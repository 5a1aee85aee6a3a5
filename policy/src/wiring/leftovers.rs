//! What the operator has merged into live files, and must take out when the runner goes.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Host, codex, goose, items, parse_json};
use crate::brief::Framework;
use crate::team::{lines, yaml};
use crate::write_policy;

/// In the project and in the home directory alike.
const PLUGIN_HOOKS: &str = ".agents/plugins/agentteams/hooks/hooks.json";
const IN_PROJECT: [&str; 6] = [
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".mcp.json",
    ".codex/config.toml",
    ".codex/hooks.json",
    PLUGIN_HOOKS,
];
/// Claude Code keeps prompts in this file too, so only its servers count.
const CLAUDE_STATE: &str = ".claude.json";
const SERVER: &str = "agentteams-mcp";
/// Parts of a value that depends on us. The bare name is not one, since a project's path may have it.
const MARKS: [&str; 9] = [
    "agentteams-ctl",
    SERVER,
    "mcp__agentteams_",
    "/.agentteams/",
    "/.agentteams-queue/",
    "/.agentteams-status/",
    "/.config/agentteams/",
    "/.local/state/agentteams/",
    "agentteams-sandbox",
];

/// The files of settings that the harnesses read in the project at `root`.
pub fn project_files(root: &Path) -> Vec<PathBuf> {
    IN_PROJECT.map(|file| root.join(file)).into()
}

/// The files of settings that the harnesses read in every project.
pub fn user_files(home: &Path, host: &dyn Host) -> Vec<PathBuf> {
    let [claude, codex] = ["CLAUDE_CONFIG_DIR", "CODEX_HOME"].map(|name| host.variable(name).map(PathBuf::from));
    let codex = codex.unwrap_or_else(|| home.join(".codex"));
    vec![
        claude.as_deref().unwrap_or(home).join(CLAUDE_STATE),
        claude.unwrap_or_else(|| home.join(".claude")).join("settings.json"),
        codex.join("config.toml"),
        codex.join("hooks.json"),
        goose::Folders::live(home, host).config.join("config.yaml"),
        home.join(PLUGIN_HOOKS),
    ]
}

/// Our keys in a file of settings. One that does not parse gives the lines instead.
pub fn in_settings(file: &Path, saved: &str) -> Vec<String> {
    let text = lines::plain(saved);
    let parsed = match file.extension().and_then(|end| end.to_str()) {
        Some("toml") => codex::parse_toml(&text).ok(),
        Some("yaml") => yaml::parse(&text).ok().map(|document| document.root.json()),
        _ => parse_json(&text).ok(),
    };
    let Some(settings) = parsed else {
        return (1..).zip(text.lines()).filter(|(_, line)| is_marked(line)).map(|(n, _)| format!("line {n}")).collect();
    };
    let mut keys = Vec::new();
    collect(String::new(), &settings, &mut keys);
    keys.retain(|key| !file.ends_with(CLAUDE_STATE) || key.contains("mcpServers."));
    keys
}

/// Our parts of an agent file, or of the file that instructs the top-level agent.
pub fn in_agent_file(framework: Framework, saved: &str) -> Vec<String> {
    let servers = match framework {
        Framework::Claude => "mcpServers",
        Framework::Goose => "extensions",
        Framework::Codex => "mcp_servers",
    };
    let server = (saved.contains(SERVER) && saved.contains(servers)).then_some(servers);
    let section = saved.contains(write_policy::HEADING).then_some("## Write Policy");
    server.into_iter().chain(section).map(Into::into).collect()
}

fn is_marked(text: &str) -> bool {
    MARKS.iter().any(|mark| text.contains(mark))
}

fn collect(key: String, value: &Value, keys: &mut Vec<String>) {
    let is_ours = |value: &Value| value.as_str().is_some_and(|text| is_marked(text) || text == codex::PROFILE);
    // A hook or a server is named as a whole, and so is a list of rules.
    let starts_ours = ["command", "cmd", "args"].iter().any(|name| is_marked(&value[name].to_string()));
    if is_ours(value) || starts_ours || items(Some(value)).iter().any(is_ours) {
        return keys.push(key);
    }
    for (index, item) in items(Some(value)).iter().enumerate() {
        collect(format!("{key}[{index}]"), item, keys);
    }
    for (name, item) in value.as_object().into_iter().flatten() {
        let key = if key.is_empty() { name.clone() } else { format!("{key}.{name}") };
        if name == codex::PROFILE || is_marked(name) { keys.push(key) } else { collect(key, item, keys) }
    }
}
