//! Judges Codex's live configuration. Its tables merge key by key across layers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{PROFILE, PROJECT_FILE, hook, hook_hash, hook_key, word};
use crate::grant::SERVER;
use crate::team::lines::line_at;
use crate::text;
use crate::wiring::{Access, Layer, MERGE, Review, Start, at, items, last, parse_json, text_of};

/// The keys of the server's entry that cannot change what runs.
const HARMLESS_KEYS: [&str; 4] = ["args", "default_tools_approval_mode", "startup_timeout_sec", "tool_timeout_sec"];

pub(in crate::wiring) fn check(review: &mut Review<'_>) {
    let boundary = review.boundary;
    let user = review.host.variable("CODEX_HOME").map_or_else(|| boundary.home.join(".codex"), PathBuf::from);
    let project = boundary.root.join(PROJECT_FILE);
    let files = ["/etc/codex/config.toml".into(), user.join("config.toml"), project.clone()];
    let layers: Vec<_> = files.into_iter().filter_map(|file| review.layer(file, parse_toml)).collect();
    let managed = review.layer("/etc/codex/managed_config.toml".into(), parse_toml);

    review.patterns();
    layers.iter().chain(&managed).for_each(|layer| servers(review, layer));
    managed.iter().for_each(|layer| overrides(review, layer));
    if review.start == Start::Launch {
        return filesystem(review, &layers, PROFILE);
    }
    let own = || layers.iter().filter(|layer| layer.file != project);
    let is_trusted = own().any(|it| it.keys["projects"][text_of(&boundary.root)]["trust_level"] == "trusted");
    if !is_trusted && layers.iter().any(|layer| layer.file == project) {
        let message = "Codex skips this file, because the project is not trusted";
        review.report(&project, "", message, "trust the project in Codex");
    }
    if let Some((file, _)) = last(&layers, "sandbox_mode") {
        review.report(file, "sandbox_mode", "it can replace the permissions profile", "remove it");
    }
    let switch = |key| last(&layers, key).map_or((&*project, &Value::Null), |found| found);
    if let (file, Value::Bool(false)) = switch("features.hooks") {
        review.report(file, "features.hooks", "the hook does not run", "remove it");
    }
    if let Some((file, _)) = Some(switch("approval_policy")).filter(|(_, policy)| *policy != "never") {
        review.report(file, "approval_policy", "a tool can ask to leave the sandbox", "set it to \"never\"");
    }
    match switch("default_permissions") {
        (_, Value::String(profile)) => filesystem(review, &layers, profile),
        (file, _) => review.report(file, "default_permissions", "no profile hides the keys", MERGE),
    }
    let state: Vec<_> = own().filter_map(|layer| at(&layer.keys, "hooks.state")).collect();
    let beside = [user.join("hooks.json"), project.with_file_name("hooks.json")];
    let beside: Vec<_> = beside.into_iter().filter_map(|file| review.layer(file, parse_json)).collect();
    hooks(review, layers.iter().chain(&beside), &state);
}

pub(in crate::wiring) fn parse_toml(text: &str) -> Result<Value, usize> {
    toml_edit::de::from_str(text).map_err(|error| line_at(text, error.span().map_or(0, |span| span.start)))
}

/// An administrator's file beats even the command line.
fn overrides(review: &mut Review<'_>, layer: &Layer) {
    for key in ["sandbox_mode", "default_permissions", "approval_policy", "permissions.agentteams", "features.hooks"] {
        if at(&layer.keys, key).is_some() {
            review.report(&layer.file, key, "it overrides the wiring", "ask your administrator to remove it");
        }
    }
}

fn servers(review: &mut Review<'_>, layer: &Layer) {
    let mut servers = layer.keys["mcp_servers"].clone();
    let program = json!(review.boundary.server());
    let is_ours =
        |(key, value): (&String, &Value)| HARMLESS_KEYS.contains(&&**key) || (key == "command" && *value == program);
    if servers[SERVER].as_object().is_some_and(|entry| entry.iter().all(is_ours)) {
        servers.as_object_mut().map(|servers| servers.remove(SERVER));
    }
    review.shadows(&layer.file, "mcp_servers", &servers);
}

/// The most specific entry decides on a path. The profile's name is a value, so findings do not give it.
fn filesystem(review: &mut Review<'_>, layers: &[Layer], profile: &str) {
    let boundary = review.boundary;
    let (mut entries, mut network) = (BTreeMap::new(), None);
    for layer in layers {
        let profile = &layer.keys["permissions"][profile];
        network = at(profile, "network.enabled").map(|enabled| (&layer.file, enabled)).or(network);
        for (written, value) in profile["filesystem"].as_object().into_iter().flatten() {
            let top = match written.as_str() {
                ":root" => "/".into(),
                ":slash_tmp" => "/tmp".into(),
                ":workspace_roots" | ":project_roots" => boundary.root.clone(),
                _ => boundary.resolve(written, &boundary.root),
            };
            let below = value.as_object().into_iter().flatten().map(|(name, it)| (boundary.resolve(name, &top), it));
            for (path, value) in below.chain([(top.clone(), value)]) {
                let access = [Access::Hidden, Access::ReadOnly, Access::Open].into_iter().find(|it| value == word(*it));
                entries.extend(access.map(|access| (path, (access, &layer.file))));
            }
        }
    }
    let key = "permissions.*.filesystem";
    for (path, (access, file)) in &entries {
        let rule = boundary.rules.iter().rfind(|rule| path.starts_with(&rule.path));
        if let Some(rule) = rule.filter(|rule| *access > rule.access) {
            review.report(file, key, &format!("an entry opens {}", boundary.shown(&rule.path)), "remove that entry");
        }
    }
    if review.start == Start::Launch {
        return;
    }
    let access = |path: &Path| path.ancestors().find_map(|above| entries.get(above)).map(|(access, _)| *access);
    let open = boundary.limits().filter(|rule| access(&rule.path).is_none_or(|access| access > rule.access));
    let open: Vec<_> = open.map(|rule| boundary.shown(&rule.path)).collect();
    if !open.is_empty() {
        review.report(PROJECT_FILE, key, &format!("the profile leaves these open: {}", text::list(open)), MERGE);
    }
    if let Some(closed) = boundary.openings().find(|path| access(path) != Some(Access::Open)) {
        review.report(PROJECT_FILE, key, &format!("{} is not writable", boundary.shown(closed)), MERGE);
    }
    if let Some((file, _)) = network.filter(|(_, enabled)| **enabled != false) {
        review.report(file, "permissions.*.network.enabled", "commands reach the user's bus", "set it to false");
    }
}

fn hooks<'a>(review: &mut Review<'_>, layers: impl Iterator<Item = &'a Layer>, state: &[&Value]) {
    let (ours, hash) = (json!({"hooks": [hook(review.boundary)]}), hook_hash(review.boundary));
    let mut keys = Vec::new();
    for layer in layers {
        let groups = items(at(&layer.keys, "hooks.PreToolUse")).iter().enumerate();
        keys.extend(groups.filter(|(_, group)| **group == ours).map(|(index, _)| hook_key(&layer.file, index)));
    }
    let is_trusted =
        |key: &String| state.iter().any(|it| it[key]["trusted_hash"] == hash && it[key]["enabled"] != false);
    if keys.is_empty() {
        let message = "no entry runs this installation's hook for every tool, so any role can write";
        review.report(PROJECT_FILE, "hooks.PreToolUse", message, MERGE);
    } else if !keys.iter().any(is_trusted) {
        let message = "the hook is not trusted, so Codex skips it in silence and any role can write";
        review.report("~/.codex/config.toml", "hooks.state", message, "trust it with /hooks in Codex");
    }
}
