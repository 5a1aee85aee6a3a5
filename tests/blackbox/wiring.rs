//! `wiring emit`, `check` and `probe`, and the refusal of `dispatch`. tests/live shows the same on real harnesses.

use serde_json::{Value, json};

use crate::support::{World, assert_has, binary, under_user_manager};

const SETTINGS: &str = ".claude/settings.json";
const LOCAL: &str = ".claude/settings.local.json";
const SECRET: &str = "made-up-token-5501";

/// A project whose Claude Code settings are the emitted ones.
fn wired() -> World {
    let world = World::new();
    world.git(&["init", "-q"]);
    world.write("brief.json", World::usual_brief().to_string());
    world.ctl(&["wiring", "emit"]).ok();
    world.write(SETTINGS, world.read(".claude/settings.agentteams.example.json"));
    world
}

/// Asserts a finding that has `place`, in words and in JSON, and that neither shows a value.
#[track_caller]
fn assert_finds(world: &World, place: &str) {
    let (words, json) = (world.ctl(&["wiring", "check"]), world.ctl(&["wiring", "check", "--json"]));
    assert_ne!(serde_json::from_str::<Value>(&json.stdout).unwrap()["findings"], json!([]));
    assert!(!format!("{words:?}{json:?}").contains(SECRET), "{words:?}");
    words.refused(place);
}

#[test]
fn emit_writes_examples_and_no_live_file() {
    let world = World::new();
    world.git(&["init", "-q"]);
    world.write("brief.json", World::usual_brief().to_string());
    for harness in ["claude", "codex", "goose"] {
        world.ctl(&["wiring", "emit", harness]).ok();
    }
    let made = world.git(&["ls-files", "--others", "--exclude=brief.json"]);
    assert_eq!(made.lines().filter(|path| path.contains(".example.")).count(), 3);
    assert_eq!(made.lines().count(), 3);
    assert_finds(&world, "sandbox.enabled");
    assert_finds(&world, "default_permissions");
    world.ctl(&["wiring", "check", "--launch"]).ok();
}

#[test]
fn check_names_each_weakening_key_and_no_value() {
    let world = wired();
    world.ctl(&["wiring", "check"]).ok();
    for (key, value) in [
        ("sandbox.enabled", json!(false)),
        ("sandbox.enabled", json!(SECRET)),
        ("sandbox.failIfUnavailable", json!(false)),
        ("sandbox.allowUnsandboxedCommands", json!(true)),
        ("sandbox.excludedCommands", json!([SECRET])),
        ("sandbox.network.allowAllUnixSockets", json!(true)),
        ("sandbox.filesystem.disabled", json!(true)),
        ("sandbox.filesystem.allowRead", json!(["~/.config"])),
        ("sandbox.filesystem.allowRead", json!([format!("src/../.agentteams/{SECRET}")])),
        ("sandbox.filesystem.allowWrite", json!(["./.agentteams-status/**"])),
        ("disableAllHooks", json!(true)),
        ("permissions.defaultMode", json!("bypassPermissions")),
        ("env.CLAUDE_CODE_SAFE_MODE", json!(SECRET)),
        ("cleanupPeriodDays", json!(SECRET)),
    ] {
        world.write(LOCAL, key.rsplit('.').fold(value, |inner, name| json!({name: inner})).to_string());
        assert_finds(&world, &format!("{LOCAL}: {key}"));
    }
    let harmless = json!({"env": {"A": SECRET}, "sandbox": {"filesystem": {"allowWrite": ["~/.cache", "."]}}});
    world.write(LOCAL, harmless.to_string());
    world.ctl(&["wiring", "check"]).ok();
}

#[test]
fn check_merges_the_layers() {
    let world = wired();
    let (user, emitted) = (world.home.join(SETTINGS), world.read(SETTINGS));
    world.write(&user, json!({"sandbox": {"enabled": false}}).to_string());
    world.ctl(&["wiring", "check"]).ok();
    world.write(&user, json!({"sandbox": {"excludedCommands": [SECRET]}}).to_string());
    assert_finds(&world, "~/.claude/settings.json: sandbox.excludedCommands");

    // In the user's file, `/x` is not in the project.
    world.write(&user, emitted);
    world.write(SETTINGS, "");
    assert_finds(&world, "brief.json");
}

#[test]
fn check_misses_no_deny_rule_and_no_part_of_the_hook() {
    let world = wired();
    let emitted = world.read(SETTINGS);
    let needed = emitted.lines().filter(|line| ["\"Read(", "\"Edit("].iter().any(|it| line.contains(it)));
    // The rule for the whole queue covers this one.
    for line in needed.filter(|line| !line.contains("Read(/.agentteams-queue/mcp-requests")) {
        world.write(SETTINGS, emitted.replace(line, &line.replace("(", "(x")));
        world.ctl(&["wiring", "check"]).refused("permissions.deny");
    }
    for (old, new, key) in [
        ("\"block\"", "\"allow\"", "hooks.PreToolUse"),
        ("\"*\"", "\"Bash\"", "hooks.PreToolUse"),
        ("agentteams-ctl hook", "gone hook", "hooks.PreToolUse"),
        ("./.agentteams-queue/acks", "./acks", "allowWrite"),
        ("Read(/.agentteams-queue/**)", "Edit(/.agentteams-queue/**)", "the queue does not work"),
    ] {
        world.write(SETTINGS, emitted.replace(old, new));
        assert_finds(&world, key);
    }
}

#[test]
fn check_reads_settings_as_people_save_them() {
    let world = wired();
    let emitted = world.read(SETTINGS);
    world.write(SETTINGS, format!("\u{feff}{}", emitted.replace('\n', "\r\n")));
    std::fs::create_dir(world.path(".mcp.json")).unwrap();
    world.ctl(&["wiring", "check"]).ok();
    world.write(SETTINGS, emitted.encode_utf16().flat_map(u16::to_le_bytes).chain([0xff]).collect::<Vec<_>>());
    assert_finds(&world, "not UTF-8");
    world.write(SETTINGS, format!("{{\n\"apiKeyHelper\": \"{SECRET}\",\n}}"));
    assert_finds(&world, "line 3 does not parse");
}

#[test]
fn check_finds_every_shadowing_server() {
    let server = json!({"agentteams_runner": {"command": SECRET}});
    for (file, by_project) in
        [(".mcp.json", false), ("../.mcp.json", false), ("../.claude.json", false), ("../.claude.json", true)]
    {
        let (world, keys) = (wired(), json!({"mcpServers": server}));
        let keys = if by_project { json!({"projects": {world.root.to_str().unwrap(): keys}}) } else { keys };
        world.write(file, keys.to_string());
        assert_finds(&world, "mcpServers.agentteams_runner: this server shadows");
    }
    let world = wired();
    world.write(
        "../.config/goose/config.yaml",
        format!("extensions:\n  x:\n    name: Agentteams_Runner\n    cmd: {SECRET}\n"),
    );
    assert_finds(&world, "config.yaml: extensions.x");
    world.write(".codex/config.toml", format!("[mcp_servers.agentteams_runner]\ncommand = \"{SECRET}\"\n"));
    assert_finds(&world, "config.toml: mcp_servers.agentteams_runner");
    world.write(".codex/config.toml", format!("\nkey = {SECRET}\n"));
    assert_finds(&world, "line 2 does not parse");
}

#[test]
fn check_finds_what_is_in_no_settings_file() {
    let mut world = wired();
    world.write("src/a", "");
    let mut in_sub_folder = world.command(binary("agentteams-ctl"));
    crate::support::run(in_sub_folder.args(["wiring", "check"]).current_dir(world.path("src")), b"")
        .refused("sub-folder");
    std::os::unix::fs::symlink("src", world.path(".grok")).unwrap();
    assert_finds(&world, ".grok: it is a link");
    world.env.push(("GOOSE_SANDBOX".into(), SECRET.into()));
    assert_finds(&world, "GOOSE_SANDBOX: it does nothing on Linux");

    let renamed = world.home.join("[old] project");
    std::fs::rename(&world.root, &renamed).unwrap();
    world.root = renamed;
    assert_finds(&world, "rules about it have no effect");
}

#[test]
fn probe_fails_outside_a_sandbox_and_holds_inside_the_wrapper() {
    under_user_manager(|| {
        let mut world = World::in_session();
        world.git(&["init", "-q"]);
        world.enrol(&World::usual_brief());
        world.start();
        let listing = || {
            world.run(&["sh", "-c", "find . ~/.config -type f ! -name '*heartbeat' ! -path '*/results/*' ! -path '*/acks/*' ! -path '*/requests/*' -printf '%p %s %T@\n' | sort"]).ok()
        };
        let before = listing();
        let outside = world.ctl(&["wiring", "probe"]);
        assert_eq!(listing(), before);
        for what in
            ["~/.config/agentteams cannot be read", "brief.json cannot be", ".codex cannot be", "the user's bus"]
        {
            assert_has(&outside.stdout, &format!("FAILED: {what}"));
        }
        assert!(!outside.stdout.contains("gets through"));
        assert_eq!(outside.code, 1);

        let ctl = binary("agentteams-ctl");
        let inside = ["launch", "--", ctl.to_str().unwrap(), "wiring", "probe"];
        assert_has(world.ctl(&inside).ok(), "The boundary holds");
        world.stop();
        world.ctl(&inside).refused("FAILED: a request gets through");
    });
}

#[test]
fn dispatch_refuses_in_a_harness_whose_sandbox_is_off() {
    let mut world = World::usual();
    let ctl = binary("agentteams-ctl");
    world.dispatch("coder");
    for mark in ["CLAUDECODE", "CODEX_THREAD_ID", "AGENT_SESSION_ID"] {
        world.env.push((mark.into(), "1".into()));
        world.ctl(&["dispatch", "coder"]).refused("its sandbox is off");
        world.ctl(&["launch", "--", ctl.to_str().unwrap(), "dispatch", "coder"]).ok();
        world.env.pop();
    }
    assert_eq!(world.rows("issue-dispatch").len(), 4);
}
