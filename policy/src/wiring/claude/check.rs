//! Judges Claude Code's live settings, with their layers merged as it merges them.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{SWITCHES, denied_tools, hook, types};
use crate::text;
use crate::wiring::boundary::main_tree_settings;
use crate::wiring::{Access, ENVIRONMENT, Layer, MERGE, Review, Start, at, items, last, parse_json, text_of};

const MANAGED: &str = "/etc/claude-code";
const PROJECT_FILES: [&str; 2] = [".claude/settings.json", ".claude/settings.local.json"];
/// What `--safe-mode` and `--bare` set.
const WITHOUT_HOOKS: [&str; 2] = ["CLAUDE_CODE_SAFE_MODE", "CLAUDE_CODE_SIMPLE"];

pub(in crate::wiring) fn check(review: &mut Review<'_>) {
    let (root, home) = (&review.boundary.root, &review.boundary.home);
    let moved = review.host.variable("CLAUDE_CONFIG_DIR").map(PathBuf::from);
    let user = moved.clone().unwrap_or_else(|| home.join(".claude")).join("settings.json");
    let dropped_in = review.host.list(&Path::new(MANAGED).join("managed-settings.d"));
    let dropped_in = dropped_in.into_iter().filter(|file| file.extension().is_some_and(|end| end == "json"));
    let managed = [Path::new(MANAGED).join("managed-settings.json")].into_iter().chain(dropped_in);
    let of_main_tree = main_tree_settings(root, review.boundary.git.as_deref());
    let files = [user].into_iter().chain(of_main_tree).chain(PROJECT_FILES.map(|file| root.join(file))).chain(managed);
    let layers: Vec<_> = files.filter_map(|file| review.layer(file, parse_json)).collect();

    review.patterns();
    for layer in &layers {
        for (key, kind) in types::faults(&layer.keys) {
            let message = "its value has the wrong type, so Claude Code ignores the file in silence";
            review.report(&layer.file, key, message, &format!("make it {kind}"));
        }
        exceptions(review, layer);
    }
    switches(review, &layers);
    if review.start == Start::Plain {
        deny_rules(review, &layers);
        hooks(review, &layers);
    }
    servers(review, moved.as_ref().unwrap_or(home).join(".claude.json"));
}

fn switches(review: &mut Review<'_>, layers: &[Layer]) {
    for (key, needed, effect) in SWITCHES {
        let fix = format!("set it to {needed}");
        match (last(layers, key), review.start) {
            (Some((_, value)), _) if *value == needed => {}
            // Only managed settings beat those of `launch`.
            (Some((file, _)), Start::Launch) if !file.starts_with(MANAGED) => {}
            (Some((file, _)), _) => review.report(file, key, effect, &fix),
            (None, Start::Plain) if needed || key == "sandbox.allowUnsandboxedCommands" => {
                review.report(PROJECT_FILES[1], key, &format!("it is not set, so {effect}"), MERGE);
            }
            (None, _) => {}
        }
    }
    let key = "permissions.defaultMode";
    if let Some((file, _)) = last(layers, key).filter(|(_, mode)| *mode == "bypassPermissions") {
        review.report(file, key, "the write tools reach outside the project without a question", "remove it");
    }
    let key = "allowManagedHooksOnly";
    if let Some((file, _)) = last(layers, key).filter(|(file, only)| **only == true && file.starts_with(MANAGED)) {
        review.report(file, key, "the hook does not run", "ask your administrator to remove it");
    }
    for name in WITHOUT_HOOKS {
        let key = format!("env.{name}");
        if let Some((file, _)) = last(layers, &key) {
            review.report(file, &key, "the hook does not run", "remove it");
        }
        if review.host.variable(name).is_some() {
            review.report(ENVIRONMENT, name, "the hook does not run", "unset it");
        }
    }
}

/// Lists merge across layers, so no later layer can take these back.
fn exceptions(review: &mut Review<'_>, layer: &Layer) {
    let (boundary, key) = (review.boundary, "sandbox.excludedCommands");
    if !items(at(&layer.keys, key)).is_empty() {
        review.report(&layer.file, key, "these commands run outside the sandbox", "remove the key");
    }
    for (key, opens) in
        [("sandbox.filesystem.allowRead", Access::ReadOnly), ("sandbox.filesystem.allowWrite", Access::Open)]
    {
        for (index, entry) in items(at(&layer.keys, key)).iter().enumerate() {
            let Some(entry) = entry.as_str() else { continue };
            let fixed = &entry[..entry.find(['*', '?', '[']).unwrap_or(entry.len())];
            let path = boundary.resolve(fixed, base(review, layer));
            let is_ours = boundary.openings().any(|opening| path.starts_with(opening));
            let mut closed = boundary.limits().filter(|rule| rule.access < opens && !is_ours);
            let overlaps = closed.any(|rule| {
                let is_private = rule.access == Access::Hidden && !rule.path.starts_with(&boundary.root);
                path.starts_with(&rule.path) || (is_private && rule.path.starts_with(&path))
            });
            if overlaps {
                let message = "it lies over or in a path that is closed to the orchestrator";
                review.report(&layer.file, &format!("{key}[{index}]"), message, "remove that entry");
            }
        }
    }
}

/// Where a layer's relative paths start.
fn base<'a>(review: &Review<'a>, layer: &'a Layer) -> &'a Path {
    let root = &review.boundary.root;
    if layer.file.starts_with(root) { root } else { layer.file.parent().unwrap_or(root) }
}

fn deny_rules(review: &mut Review<'_>, layers: &[Layer]) {
    let boundary = review.boundary;
    let mut denied = Vec::new();
    for layer in layers {
        let rules = items(at(&layer.keys, "permissions.deny")).iter().filter_map(Value::as_str);
        for (tool, pattern) in rules.filter_map(|rule| rule.strip_suffix(')')?.split_once('(')) {
            let path = match pattern.strip_prefix('/') {
                Some(rest) => boundary.resolve(rest, base(review, layer)),
                None => boundary.resolve(pattern, &boundary.root),
            };
            denied.push((tool, path));
        }
    }
    let is_denied = |tool: &str, path: &Path| denied.iter().any(|(it, top)| *it == tool && path.starts_with(top));
    for (tool, verb) in [("Read", "read"), ("Edit", "change")] {
        let needed = boundary.limits().filter(|rule| denied_tools(boundary, rule).contains(&tool));
        let open: Vec<_> = needed.filter(|it| !is_denied(tool, &it.path)).map(|it| boundary.shown(&it.path)).collect();
        if !open.is_empty() {
            let message =
                format!("no {tool} rule covers these, so the orchestrator may {verb} them: {}", text::list(open));
            review.report(PROJECT_FILES[1], "permissions.deny", &message, MERGE);
        }
    }
    if let Some(closed) = boundary.openings().find(|path| is_denied("Edit", path)) {
        let message = format!("an Edit rule covers {}, so the queue does not work", boundary.shown(closed));
        review.report(PROJECT_FILES[1], "permissions.deny", &message, "remove that rule");
    }
    let is_allowed = |opening: &Path| {
        layers.iter().any(|layer| {
            let entries = items(at(&layer.keys, "sandbox.filesystem.allowWrite")).iter().filter_map(Value::as_str);
            entries.map(|entry| boundary.resolve(entry, base(review, layer))).any(|path| path == opening)
        })
    };
    if let Some(closed) = boundary.openings().find(|path| !is_allowed(path)) {
        let message = format!("it lacks {}, so what the orchestrator queues there vanishes", boundary.shown(closed));
        review.report(PROJECT_FILES[1], "sandbox.filesystem.allowWrite", &message, MERGE);
    }
}

fn hooks(review: &mut Review<'_>, layers: &[Layer]) {
    let ours = hook(review.boundary);
    let groups = layers.iter().flat_map(|layer| items(at(&layer.keys, "hooks.PreToolUse")));
    let for_all = groups.filter(|group| matches!(group["matcher"].as_str(), None | Some("" | "*" | ".*")));
    let is_ours = |hook: &&Value| hook["command"] == ours["command"] && hook["async"] != true && hook["if"].is_null();
    let found: Vec<_> = for_all.flat_map(|group| items(group.get("hooks"))).filter(is_ours).collect();
    let message = match found.iter().any(|hook| hook["onFailure"] == ours["onFailure"]) {
        true => return,
        false if found.is_empty() => "no entry runs this installation's hook for every tool, so a subagent can write",
        false => "the hook's entry does not block onFailure, so a missing binary lets every tool run",
    };
    review.report(PROJECT_FILES[1], "hooks.PreToolUse", message, MERGE);
}

fn servers(review: &mut Review<'_>, user_file: PathBuf) {
    let root = &review.boundary.root;
    let files = root.ancestors().map(|folder| folder.join(".mcp.json"));
    for file in files.chain([user_file, Path::new(MANAGED).join("managed-mcp.json")]) {
        let Some(Layer { file, keys }) = review.layer(file, parse_json) else { continue };
        review.shadows(&file, "mcpServers", &keys["mcpServers"]);
        for folder in root.ancestors().map(text_of) {
            review.shadows(&file, &format!("projects.{folder}.mcpServers"), &keys["projects"][&folder]["mcpServers"]);
        }
    }
}
