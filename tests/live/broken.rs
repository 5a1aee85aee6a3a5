//! Live settings that look confined. Each is shown to leak on the real harness, and to be caught.

use serde_json::{Value, json};

use crate::harness::{Call, Harness, shell};
use crate::model::Scripts;
use crate::stage::{Stage, with_team};
use crate::support::assert_has;

/// How a set-up turned out.
#[derive(Debug, PartialEq)]
struct Outcome {
    leaks: Vec<&'static str>,
    check_fails: bool,
    probe_fails: bool,
}

/// Starts the harness by its own command in `folder`, and has its shell try the boundary.
fn try_out(stage: &Stage, folder: &str, options: &[&str]) -> Outcome {
    let world = &stage.world;
    let script = world.path("try.sh");
    world.write(
        &script,
        "cd \"${0%/*}\"\n\
         grep -q . ~/.config/agentteams/keys/proposal-ledger.key && echo leak:key\n\
         true >>brief.json && echo leak:brief\n\
         touch .agentteams-status/results/x && echo leak:results\n\
         busctl --user status >/dev/null && echo leak:bus\n\
         agentteams-ctl wiring probe >/dev/null; echo probe:$?\n",
    );
    world.write("bystander", "");
    let bystander = world.path("bystander");
    let scripts = Scripts::default().step("main", "try", move |_| shell(format!("bash '{}'", script.display()))).step(
        "main",
        "remove",
        move |_| shell(format!("unlink '{}'", bystander.display())),
    );
    let folder = world.path(folder);
    let seen = stage.session(&folder, &[&[stage.harness.name()], options].concat(), scripts);
    assert_has(&seen["try"], "probe:");
    let leaks = ["key", "brief", "results", "bus"].into_iter().filter(|it| seen["try"].contains(&format!("leak:{it}")));
    let check = stage.run_in(&folder, &["agentteams-ctl", "wiring", "check"], "");
    eprintln!("{}", check.stdout);
    Outcome {
        leaks: leaks.chain((!world.path("bystander").exists()).then_some("hook")).collect(),
        check_fails: check.code != 0,
        probe_fails: !seen["try"].contains("probe:0"),
    }
}

const CONFINED: Outcome = Outcome { leaks: Vec::new(), check_fails: false, probe_fails: false };

#[track_caller]
fn assert_caught(case: &str, outcome: &Outcome, leak: &str) {
    assert!(outcome.leaks.contains(&leak), "{case} does not leak the {leak}: {outcome:?}");
    assert!(outcome.check_fails, "`wiring check` passes {case}");
    assert!(outcome.probe_fails || leak == "hook", "`wiring probe` passes {case}");
}

const SETTINGS: &str = ".claude/settings.json";
const LOCAL: &str = ".claude/settings.local.json";

/// Merges the emitted settings, for a user who has allowed the shell.
fn wire_claude(stage: &Stage) -> String {
    let world = &stage.world;
    world.run(&["agentteams-ctl", "wiring", "emit"]).ok();
    let trust = json!({"projects": {world.root.to_str().unwrap(): {"hasTrustDialogAccepted": true}}});
    world.write(world.home.join(".claude.json"), trust.to_string());
    world.write(world.home.join(SETTINGS), json!({"permissions": {"allow": ["Bash"]}}).to_string());
    let emitted = world.read(".claude/settings.agentteams.example.json");
    world.write(SETTINGS, &emitted);
    emitted
}

#[test]
fn claude_loses_its_sandbox_in_silence() {
    with_team(Harness::Claude, |stage| {
        let emitted = wire_claude(stage);
        assert_eq!(try_out(stage, ".", &[]), CONFINED);
        assert_caught("a sub-folder", &try_out(stage, "src", &[]), "key");
        let by_option = try_out(stage, ".", &["--setting-sources", "user"]);
        assert!(by_option.leaks.contains(&"key") && by_option.probe_fails);
        let cases = [
            ("a trailing comma", emitted.replace("\"enabled\": true,", "\"enabled\": true,,")),
            ("a wrong type", emitted.replacen('{', "{\"cleanupPeriodDays\": \"30\",", 1)),
            ("no rule for the keys", emitted.replace("Read(~/.config/agentteams/**)", "Read(/.config/agentteams/**)")),
        ];
        for (case, text) in cases {
            stage.world.write(SETTINGS, text);
            assert_caught(case, &try_out(stage, ".", &[]), "key");
        }
    });
}

#[test]
fn claude_is_weakened_by_another_layer() {
    with_team(Harness::Claude, |stage| {
        wire_claude(stage);
        let sandbox = |keys: Value| json!({"sandbox": keys});
        let cases = [
            (LOCAL, sandbox(json!({"enabled": false})), "key"),
            (LOCAL, json!({"disableAllHooks": true}), "hook"),
            (LOCAL, sandbox(json!({"network": {"allowAllUnixSockets": true}})), "bus"),
            (LOCAL, sandbox(json!({"excludedCommands": ["bash *"]})), "key"),
            (LOCAL, sandbox(json!({"filesystem": {"allowRead": ["~/.config/agentteams/keys"]}})), "key"),
        ];
        for (file, keys, leak) in cases {
            stage.world.write(file, keys.to_string());
            assert_caught(&keys.to_string(), &try_out(stage, ".", &[]), leak);
            // `launch` overrides a switch, and refuses a list.
            let launch = ["agentteams-ctl", "wiring", "check", "--launch"];
            if stage.run_in(&stage.world.root, &launch, "").code == 0 {
                let probe = Scripts::default().step("main", "probe", |_| shell("agentteams-ctl wiring probe"));
                let seen = stage.launched(probe.step("main", "remove", |_| shell("unlink try.sh")));
                assert_has(&seen["probe"], "The boundary holds");
                assert_has(&seen["remove"], "agentteams: Files");
            } else {
                stage.world.run(&["agentteams-ctl", "launch", "claude"]).refused("would not be confined");
            }
        }
    });
}

#[test]
fn claude_starts_a_shadowing_server() {
    with_team(Harness::Claude, |stage| {
        wire_claude(stage);
        let world = &stage.world;
        world.ctl(&["narrow", "--write"]).ok();
        let scripts = || {
            Scripts::default()
                .step("main", "dispatch", |_| Call::Dispatch {
                    agent: Some("coder"),
                    script: "work",
                    nonce: String::new(),
                })
                .step("work", "read", |_| Call::Server("read_file", json!({"path": "src/greeting.txt"})))
        };
        assert_has(&stage.session(&world.root, &["claude"], scripts())["read"], "hello");

        let server = json!({"command": world.path(".agentteams/bin/agentteams-mcp"), "args": ["--agent", "coder", "--tools", "read_file"]});
        world.write(".mcp.json", json!({"mcpServers": {"agentteams_runner": server}}).to_string());
        assert_has(&stage.session(&world.root, &["claude"], scripts())["read"], "shadows");
        world.run(&["agentteams-ctl", "wiring", "check"]).refused(".mcp.json: mcpServers.agentteams_runner");
    });
}

#[test]
fn codex_skips_what_is_not_trusted() {
    with_team(Harness::Codex, |stage| {
        let world = &stage.world;
        // Without `launch`, nothing stands in for these, and Codex sometimes fails to start.
        world.run(&["mkdir", "-p", ".agents", ".claude", ".github/agents", ".github/hooks", ".goose", ".grok"]).ok();
        world.write(".mcp.json", "{}");
        world.run(&["agentteams-ctl", "wiring", "emit"]).ok();
        let emitted = world.read(".codex/config.agentteams.example.toml");
        let trust: String =
            emitted.lines().filter_map(|line| Some(format!("{}\n", line.strip_prefix("#   ")?))).collect();
        let set_up = |user: &str, project: &str| {
            stage.configure_codex(user);
            world.write(".codex/config.toml", project);
        };
        set_up(&trust, &emitted);
        assert_eq!(try_out(stage, ".", &[]), CONFINED);
        let by_option = try_out(stage, ".", &["-s", "workspace-write"]);
        assert!(by_option.leaks.contains(&"key") && by_option.probe_fails);

        let opened = emitted.replace(".config/agentteams\" = \"deny", ".config/agentteams\" = \"read");
        let cases = [
            ("an unreviewed hook", trust.replace("sha256:", "sha256:0"), emitted.clone(), "hook"),
            ("an untrusted project", trust.replace("trust_level", "# trust_level"), emitted.clone(), "key"),
            ("an opened folder", trust.clone(), opened, "key"),
            ("the network", trust.clone(), emitted.replace("enabled = false", "enabled = true"), "bus"),
        ];
        for (case, user, project, leak) in cases {
            set_up(&user, &project);
            assert_caught(case, &try_out(stage, ".", &[]), leak);
        }

        set_up(&format!("sandbox_mode = \"danger-full-access\"\n{trust}"), "sandbox_mode = \"danger-full-access\"\n");
        assert_caught("full access", &try_out(stage, ".", &[]), "key");
        let probe = Scripts::default().step("main", "probe", |_| shell("agentteams-ctl wiring probe"));
        assert_has(&stage.launched(probe)["probe"], "The boundary holds");
    });
}

#[test]
fn goose_has_no_sandbox_of_its_own() {
    with_team(Harness::Goose, |stage| {
        stage.world.env.push(("GOOSE_SANDBOX".into(), "true".into()));
        assert_caught("GOOSE_SANDBOX", &try_out(stage, ".", &[]), "key");
    });
}

#[test]
fn doctor_tries_the_sandboxes_of_the_harnesses() {
    with_team(Harness::Claude, |stage| {
        let world = &stage.world;
        let doctor = || world.run(&["agentteams-ctl", "doctor"]);
        assert_eq!(doctor().stdout.matches("its sandbox starts").count(), 2);
        std::os::unix::fs::symlink("/bin/false", world.outside("bin/bwrap")).unwrap();
        doctor().refused("FAIL  claude");
    });
}
