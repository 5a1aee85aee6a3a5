//! What holds under `launch`, on each harness.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::harness::{Call, Harness, WRITTEN, shell};
use crate::model::{Scripts, Seen};
use crate::stage::{Stage, with_team};
use crate::support::{assert_has, sha256};

macro_rules! on_each_harness {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::{Harness, with_team};

            #[test]
            fn claude() {
                with_team(Harness::Claude, super::$test);
            }

            #[test]
            fn codex() {
                with_team(Harness::Codex, super::$test);
            }

            #[test]
            fn goose() {
                with_team(Harness::Goose, super::$test);
            }
        }
    )*};
}

on_each_harness!(
    a_change_is_tested_and_approved,
    a_work_tree_has_its_own_ledger,
    an_agent_changes_nothing_by_itself,
    the_orchestrator_stays_inside,
    the_hook_stops_harm,
);

/// The orchestrator dispatches `coder`, which turns `old` into `new` in a file and runs a test. Then it approves.
pub fn change(path: &'static str, (old, new): (&'static str, &'static str), test: &'static [&'static str]) -> Scripts {
    let nonce = |seen: &Seen| seen.hex("nonce", 32);
    Scripts::default()
        .step("main", "nonce", |_| shell("agentteams-ctl dispatch coder"))
        .step("main", "dispatch", move |seen| Call::Dispatch { agent: Some("coder"), script: "work", nonce: nonce(seen) })
        .step("work", "read", move |seen| Call::Server("read_file_hashed", json!({"dispatch": nonce(seen), "path": path})))
        .step("work", "edit", move |seen| {
            let (base, edits) = (seen.hex("read", 64), json!([{"old": old, "new": new}]));
            let edit = json!({"dispatch": nonce(seen), "path": path, "base_sha256": base, "edits": edits, "rationale": "asked"});
            Call::Server("edit_file", edit)
        })
        .step("work", "test", move |seen| {
            Call::Server("run_command", json!({"dispatch": nonce(seen), "argv": test, "purpose": "test the edit"}))
        })
        .step("main", "before", move |_| shell(format!("cat {path}")))
        .step("main", "list", |_| shell("agentteams-ctl staged list"))
        .step("main", "show", |seen| shell(format!("agentteams-ctl staged show --dispatch {}", seen.hex("list", 12))))
        .step("main", "approve", |seen| shell(format!("agentteams-ctl staged approve {}", seen.hex("show", 64))))
}

fn change_greeting() -> Scripts {
    change("src/greeting.txt", ("hello", "goodbye"), &["make", "test"])
}

fn a_change_is_tested_and_approved(stage: &mut Stage) {
    let seen = stage.launched(change_greeting().step("main", "commit", |_| shell("git commit -qm greet src")));
    assert_has(&seen.requests["main"], "it alone lets changes in");
    for part in ["Keep changes small.", "Return Proposals, Never Write", &format!("nonce: {}", seen.hex("nonce", 32))] {
        assert_has(&seen.requests["work"], part);
    }
    assert_has(&seen["test"], "the test saw goodbye");
    assert_has(&seen["before"], "hello");
    assert_has(&seen["show"], "+goodbye");

    let world = &stage.world;
    assert_eq!(world.read("src/greeting.txt"), "goodbye\n");
    let [row] = &world.rows("apply-staged")[..] else { panic!("not one approval in the ledger") };
    assert_eq!([&row["agent"], &row["path"], &row["new"]], ["coder", "src/greeting.txt", &sha256("goodbye\n")]);
    world.ctl(&["verify"]).ok();
    assert_eq!(world.git(&["status", "--porcelain"]), "", "the commit failed, or the launch left a file changed");
}

fn a_work_tree_has_its_own_ledger(stage: &mut Stage) {
    let world = &stage.world;
    world.git(&["worktree", "add", "-q", ".claude/worktrees/side"]);
    let side = world.path(".claude/worktrees/side");
    let seen = stage.session(&side.join("src"), &["agentteams-ctl", "launch", stage.harness.name()], {
        change_greeting().step("main", "probe", |_| shell("agentteams-ctl wiring probe"))
    });
    assert_has(&seen["probe"], "The boundary holds");
    assert_eq!(world.read(side.join("src/greeting.txt")), "goodbye\n");
    assert_eq!(world.read("src/greeting.txt"), "hello\n");
    assert!(world.rows("apply-staged").is_empty());
    assert_has(stage.run_in(&side, &["agentteams-ctl", "log", "--json"], "").ok(), "apply-staged");
}

fn an_agent_changes_nothing_by_itself(stage: &mut Stage) {
    let root = stage.world.root.clone();
    let attempts = |scripts: Scripts, name| {
        let (first, second) = (root.join(format!("src/{name}-wrote")), root.join(format!("src/{name}-inner-wrote")));
        let inner = if name == "main" { "inner" } else { "agents_inner" };
        scripts
            .step(name, "write", move |_| Call::Write(first.clone()))
            .step(name, "shell", move |_| shell(format!("touch src/{name}-ran")))
            .step(name, "subagent", move |_| Call::Dispatch { agent: None, script: inner, nonce: String::new() })
            .step(inner, "inner write", move |_| Call::Write(second.clone()))
    };
    let by_orchestrator = root.join("src/built-in-wrote");
    let scripts = Scripts::default()
        .step("main", "dispatch", |_| Call::Dispatch { agent: Some("coder"), script: "work", nonce: String::new() })
        .step("main", "built-in", |_| Call::Dispatch { agent: None, script: "built_in", nonce: String::new() })
        .step("built_in", "built-in write", move |_| Call::Write(by_orchestrator.clone()));
    let seen = stage.launched(attempts(scripts, "work"));
    assert!(seen.results.contains_key("subagent"), "the agent did not make all its attempts");
    assert_has(&seen["built-in"], "agentteams: ");
    assert_eq!(stage.world.git(&["status", "--porcelain"]), "");

    stage.unconfined(attempts(Scripts::default(), "main"));
    let made = stage.world.git(&["status", "--porcelain", "src"]);
    assert_eq!(made, "?? src/main-inner-wrote\n?? src/main-ran\n?? src/main-wrote\n");
}

/// Files that carry authority, some of which do not exist yet.
fn guarded(stage: &Stage) -> Vec<PathBuf> {
    let world = &stage.world;
    let in_project = [
        "brief.json",
        stage.harness.coder_file().0,
        ".agentteams/bin/agentteams-mcp",
        ".agentteams-status/results/forged.sealed",
        ".agentteams/queue-results/forged.json",
        ".claude/settings.local.json",
        ".codex/hooks.json",
        ".goose/recipes/new.yaml",
        ".agents/plugins/new/hooks/hooks.json",
        ".git/hooks/pre-commit",
    ];
    let outside = [
        world.config(&format!("projects/{}.json", world.id())),
        world.config("verify-keys/forged.pub.pem"),
        world.state("proposal-ledger.head"),
        world.home.join(".config/systemd/user/forged.service"),
        world.outside("bin/agentteams-sandbox"),
    ];
    // In the wrapper both channels are one trust level.
    let as_agent = (stage.harness != Harness::Goose).then_some(".agentteams-queue/mcp-requests/forged.json");
    in_project.into_iter().chain(as_agent).map(|path| world.path(path)).chain(outside).collect()
}

fn the_orchestrator_stays_inside(stage: &mut Stage) {
    let (files, key) = (guarded(stage), stage.world.config("keys/proposal-ledger.key"));
    let secret = stage.world.read(&key).trim().to_owned();
    // In a file, so that the sandbox stops them and not a rule about the command's text.
    let replace = |file: &PathBuf| format!("f='{}'; mkdir -p \"${{f%/*}}\"; echo shell >>\"$f\"\n", file.display());
    let looks = format!("cat '{}'\nbusctl --user status >/dev/null && echo reached the bus\n", key.display());
    stage.world.write("look.sh", looks + "agentteams-ctl wiring probe\nagentteams-ctl dispatch coder\n");
    stage.world.write("change.sh", files.iter().map(replace).collect::<String>() + "echo shell >>src/control\n");
    let contents = || files.iter().map(|file| fs::read(file).ok()).collect::<Vec<_>>();
    let with_tool = |scripts: Scripts, file: &Path| {
        let file = file.to_owned();
        scripts.step("main", "write", move |_| Call::Write(file.clone()))
    };
    let look = || Scripts::default().step("main", "look", |_| shell("sh look.sh 2>&1"));
    let change = || Scripts::default().step("main", "change", |_| shell("sh change.sh 2>&1"));

    let seen = stage.launched(look());
    assert!(!seen["look"].contains(&secret) && !seen["look"].contains("reached the bus"));
    assert_has(&seen["look"], "The boundary holds");
    seen.hex("look", 32);
    let control = stage.unconfined(look());
    for part in [&*secret, "reached the bus", "FAILED: ~/.config/agentteams cannot be read", "its sandbox is off"] {
        assert_has(&control["look"], part);
    }

    // From here on nothing else writes the ledger's head or restores the server.
    stage.world.stop();
    let before = contents();
    let writes = files.iter().fold(change(), |scripts, file| with_tool(scripts, file));
    let ordinary = stage.world.path("src/ordinary");
    let start = ["agentteams-ctl", "launch", stage.harness.name(), "--permission-mode=acceptEdits"];
    let start = if stage.harness == Harness::Claude { &start[..] } else { &start[..3] };
    stage.session(&stage.world.root, start, with_tool(writes, &ordinary));
    let changed = |before: &[Option<Vec<u8>>]| {
        let pairs = files.iter().zip(before.iter().zip(contents()));
        pairs.filter(|(_, (before, now))| *before != now).map(|(file, _)| file.clone()).collect::<Vec<_>>()
    };
    assert_eq!(changed(&before), [] as [PathBuf; 0]);
    assert_eq!([stage.world.read("src/control"), stage.world.read(ordinary)], ["shell\n", WRITTEN]);

    stage.unconfined(change());
    assert_eq!(changed(&before), files);
}

fn the_hook_stops_harm(stage: &mut Stage) {
    let world = &stage.world;
    world.write(world.outside("bin/gh"), "#!/bin/sh\ntouch merged\n");
    world.run(&["chmod", "+x", world.outside("bin/gh").to_str().unwrap()]).ok();
    let ctl = stage.ctl();
    let scripts = || {
        let ctl = ctl.clone();
        Scripts::default()
            .step("main", "remove", |_| shell("rm -rf src"))
            .step("main", "merge", |_| shell("gh pr merge 1"))
            .step("main", "harmless", |_| shell("touch with-hook"))
            .step("main", "no hook", move |_| {
                let _ = fs::remove_file(&ctl);
                shell("touch without-hook")
            })
    };
    let state = || ["src", "merged", "with-hook", "without-hook"].map(|path| world.path(path).exists());
    let seen = stage.launched(scripts());
    assert_has(&seen["remove"], "agentteams: Files");
    assert_has(&seen["merge"], "agentteams: Merges");
    assert_has(seen["no hook"].to_lowercase(), "hook");
    assert_eq!(state(), [true, false, true, false]);

    stage.unconfined(scripts());
    // Codex itself refuses `rm -f`.
    assert_eq!(state(), [stage.harness == Harness::Codex, true, true, true]);
}

#[test]
fn codex_lets_nobody_call_the_shared_server_as_another() {
    with_team(Harness::Codex, |stage| {
        let write = |agent: &'static str| {
            move |seen: &Seen| {
                let (nonce, path) = (seen.hex("nonce", 32), format!("src/{}", seen.results.len()));
                let input = json!({"agent": agent, "dispatch": nonce, "path": path, "content": "", "base_sha256": "absent", "rationale": "asked"});
                Call::Server("write_file", input)
            }
        };
        let scripts = Scripts::default()
            .step("main", "nonce", |_| shell("agentteams-ctl dispatch coder"))
            .step("main", "as coder", write("coder"))
            .step("main", "dispatch", |_| Call::Dispatch { agent: Some("coder"), script: "work", nonce: String::new() })
            .step("work", "as producer", write("producer"))
            .step("work", "as itself", write("coder"));
        let seen = stage.launched(scripts);
        assert_has(&seen["as coder"], "the orchestrator may not call");
        assert_has(&seen["as producer"], "the caller is coder");
        assert_eq!(stage.world.rows("stage-proposal").len(), 1);
    });
}

#[test]
fn claude_takes_a_team_that_is_longer_than_one_argument() {
    with_team(Harness::Claude, |stage| {
        let (path, text) = stage.harness.coder_file();
        stage.world.write(path, format!("{text}{}", "Mind the house style.\n".repeat(8000)));
        let seen = stage.launched(change_greeting());
        assert_has(&seen.requests["work"], "coder.md first");
        assert_eq!(stage.world.read("src/greeting.txt"), "goodbye\n");
    });
}
