//! What `uninstall` removes, keeps and names.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::{World, as_normal_user, assert_has, text, under_user_manager};

/// The files below `folder`, and the empty folders.
fn tree(world: &World, folder: &str) -> Vec<String> {
    let found =
        world.run(&["find", folder, "-mindepth", "1", "(", "!", "-type", "d", "-o", "-empty", ")", "-printf", "%P\n"]);
    let mut paths: Vec<_> = found.ok().lines().map(String::from).collect();
    paths.sort();
    paths
}

#[test]
fn the_service_and_all_that_can_be_rebuilt_go_and_the_records_stay() {
    under_user_manager(|| {
        let (world, other, mut brief) = (World::in_session(), World::in_session(), World::usual_brief());
        brief["agent_policies"]["coder"]["commands"] = json!([{"prefix": ["true"]}]);
        [&world, &other].iter().for_each(|project| project.enrol(&brief));
        world.start_service();
        let nonce = world.dispatch("coder");
        let sid = text(&world.stage(&nonce, "src/a", "waiting").ok(), "sid");
        world.mcp("coder").ok("run_command", json!({"dispatch": nonce, "argv": ["true"], "purpose": "a test"}));
        let is_active = || world.run(&["systemctl", "--user", "is-active", "agentteams-runner"]).code == 0;

        let planned = world.ctl(&["uninstall", "--dry-run", "--json"]).json()["removed"].take();
        let exists = |path: &serde_json::Value| fs::symlink_metadata(path.as_str().unwrap()).is_ok();
        assert!(is_active() && planned.as_array().unwrap().iter().all(exists));
        assert_eq!(world.ctl(&["uninstall", "--json"]).json()["removed"], planned);
        assert!(!is_active() && !planned.as_array().unwrap().iter().any(exists));
        let activatable = world.run(&["busctl", "--user", "list", "--activatable"]).ok();
        assert!(!activatable.contains("agentteams"), "{activatable}");
        for project in [&world, &other] {
            assert_eq!(tree(project, "."), ["brief.json"]);
            assert!(!project.state("layers").exists() && !project.state("pinned").exists());
            project.ctl(&["verify"]).ok();
        }
        assert_eq!(world.ctl(&["uninstall", "--json"]).json()["removed"], json!([]));

        world.enrol(&brief);
        world.start_service();
        world.ctl(&["staged", "approve", &sid]).ok();
        assert_eq!(world.read("src/a"), "waiting");
    });
}

#[test]
fn a_runner_that_was_started_by_hand_does_not_rebuild_the_folders() {
    let mut world = World::usual();
    assert_has(world.ctl(&["uninstall"]).ok(), "still up");
    world.stop();
    assert_eq!(tree(&world, "."), ["brief.json"]);
}

#[test]
fn files_that_are_not_ours_stay_and_no_link_is_followed() {
    as_normal_user(|| {
        let mut world = World::usual();
        world.stop();
        let theirs = [
            ".agentteams-queue/requests/notes.txt",
            ".agentteams/bin/agentteams-runner-mcp.py",
            ".agentteams/proposal-ledger.head",
            ".agentteams/proposal-ledger.jsonl",
            ".agentteams/staged/0123456789abcdef0123456789abcdef.json",
        ];
        theirs.iter().for_each(|path| world.write(path, "theirs"));
        let (outside, id) = (world.outside("elsewhere"), "0123456789abcdef0123456789abcdef");
        world.write(outside.join(id), "theirs");
        world.write(format!(".agentteams-queue/requests/{id}.json"), "{}");
        fs::remove_dir(world.path(".agentteams-status/results")).unwrap();
        symlink(&outside, world.path(".agentteams-status/results")).unwrap();
        // As a command can leave its layer when the runner is killed.
        let closed = world.state("layers/old/work");
        world.write(closed.join("file"), "");
        symlink(&outside, closed.join("link")).unwrap();
        world.run(&["chmod", "0", closed.to_str().unwrap()]).ok();

        assert_has(world.ctl(&["uninstall"]).ok(), ".agentteams/proposal-ledger.jsonl");
        let ignores = [".agentteams-queue/.gitignore", ".agentteams-status/.gitignore", ".agentteams/.gitignore"];
        let mut expected = [&theirs[..], &ignores, &[".agentteams-status/results", "brief.json"]].concat();
        expected.sort();
        assert_eq!(tree(&world, "."), expected);
        assert_eq!(world.read(outside.join(id)), "theirs");
        assert!(!world.state("layers").exists());
    });
}

#[test]
fn the_queues_of_another_runner_stay_while_it_serves() {
    let mut world = World::usual();
    world.stop();
    let (mut expected, lock) = (tree(&world, "."), File::open(world.path(".agentteams/runner.lock")).unwrap());
    lock.lock().unwrap();
    world.ctl(&["uninstall"]).ok();
    expected.retain(|path| path != ".agentteams/bin/agentteams-mcp");
    assert_eq!(tree(&world, "."), expected);

    // The project is no longer enrolled, as after `forget`.
    lock.unlock().unwrap();
    world.ctl(&["uninstall"]).ok();
    assert_eq!(tree(&world, "."), ["brief.json"]);
}

#[test]
fn merged_settings_are_named_first_by_file_and_key_and_never_changed() {
    let (world, mut brief) = (World::new(), World::usual_brief());
    brief["write_policy_frameworks"] = json!(["claude", "codex", "goose"]);
    brief["privilege_profile"] = "confined".into();
    world.enrol(&brief);
    assert_has(world.ctl(&["uninstall", "--dry-run"]).ok(), "No harness settings");
    world.write(".claude/agents/coder.md", "---\nname: coder\ndescription: Codes\ntools: Read, Write\n---\nCode.\n");
    world.ctl(&["narrow", "--write"]).ok();
    for example in world.ctl(&["wiring", "emit", "--json"]).json()["examples"].as_array().unwrap() {
        world.write(text(example, "merge_into"), world.read(text(example, "path")));
    }
    let server = json!({"command": world.path(".agentteams/bin/agentteams-mcp"), "env": {"TOKEN": "SECRET"}});
    let other = json!({"command": world.path("server")});
    let state = json!({"history": ["agentteams-ctl SECRET"], "mcpServers": {"mine": server, "other": other}});
    world.write(world.home.join(".claude.json"), format!("\u{feff}{state:#}").replace('\n', "\r\n"));
    world.write(world.home.join(".claude/settings.json"), "{\n\"hook\": \"agentteams-ctl hook SECRET\",\n}");

    let report = world.ctl(&["uninstall", "--dry-run", "--json"]).json();
    let short =
        |file: String| file.replace(world.root.to_str().unwrap(), ".").replace(world.home.to_str().unwrap(), "~");
    let named = report["settings"].as_array().unwrap().iter();
    let named: Vec<_> = named.map(|it| format!("{} {}", short(text(it, "file")), text(it, "key"))).collect();
    for expected in [
        "./.claude/settings.local.json hooks.PreToolUse[0].hooks[0]",
        "./.claude/settings.local.json permissions.deny",
        "./.claude/settings.local.json sandbox.filesystem.allowWrite",
        "./.codex/config.toml default_permissions",
        "./.codex/config.toml hooks.PreToolUse[0].hooks[0]",
        "./.codex/config.toml mcp_servers.agentteams_runner",
        "./.codex/config.toml permissions.agentteams",
        "./.agents/plugins/agentteams/hooks/hooks.json hooks.PreToolUse[0].hooks[0]",
        "./.claude/agents/coder.md mcpServers",
        "./CLAUDE.md ## Write Policy",
        "~/.claude/settings.json line 2",
    ] {
        assert!(named.iter().any(|it| it == expected), "{expected} is not in {named:#?}");
    }
    let in_state: Vec<_> = named.iter().filter(|it| it.starts_with("~/.claude.json")).collect();
    assert_eq!(in_state, ["~/.claude.json mcpServers.mine"]);

    let before = world.read(".claude/settings.local.json");
    let said = world.ctl(&["uninstall"]).ok();
    assert!(said.find("mcpServers.mine").unwrap() < said.find("Removed").unwrap());
    assert!(!said.contains("SECRET") && !report.to_string().contains("SECRET"));
    assert_eq!(world.read(".claude/settings.local.json"), before);
}
