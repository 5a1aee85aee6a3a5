//! Keys, approval of the policy, pins, and several projects under one runner.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn init_asks_first_and_is_safe_to_repeat() {
    as_normal_user(|| {
        let world = World::new();
        world.ctl(&["init"]).refused("--yes");
        world.ctl_with(&["init"], b"n\n").refused("not approved");
        assert!(world.path("brief.json").exists() && !world.config("").exists() && !world.path(".agentteams").exists());
        assert_has(world.ctl_with(&["init"], b"y\n").ok(), "agent_policies.coder.write_scopes");
        let key = world.config("keys/proposal-ledger.key");
        let before = world.read(&key);
        assert_has(world.ctl(&["init"]).ok(), "install-service");
        assert_eq!((world.read(&key), key.metadata().unwrap().mode() & 0o777), (before, 0o600));
        assert_eq!(world.ctl(&["status", "--json"]).json()["projects"][0]["state"], "stopped");
    });
}

#[test]
fn a_bad_brief_is_named_with_its_key() {
    let world = World::new();
    world.write(
        "brief.json",
        r#"{"write_policy": "orchestrator-only", "agent_policies": {"a": {"write_scopes": ["**"]}}}"#,
    );
    world.ctl(&["init", "--yes"]).refused("agent_policies.a.write_scopes[0]: ");
    world.write("brief.json", r#"{"write_policy": "default"}"#);
    world.ctl(&["init", "--yes"]).refused("is not served");
    world.ctl(&["init", "--yes", "--project", world.home.to_str().unwrap()]).refused("agents must not reach");
    assert!(!world.home.join("brief.json").exists());
}

#[test]
fn the_published_schema_is_the_programs() {
    let published: Value = serde_json::from_str(include_str!("../../docs/brief.schema.json")).unwrap();
    assert_eq!(World::new().ctl(&["schema"]).json(), published, "write it again with `agentteams-ctl schema`");
}

#[test]
fn the_manuals_briefs_load() {
    let examples: Vec<_> = include_str!("../../docs/brief.md").split("```json").skip(1).collect();
    assert_eq!(examples.len(), 3);
    for example in examples {
        World::new().enrol(&serde_json::from_str(example.split("```").next().unwrap()).unwrap());
    }
}

#[test]
fn the_runner_does_not_start_with_a_key_at_risk() {
    let world = World::new();
    world.enrol(&World::usual_brief());
    let key = world.config("keys/proposal-ledger.key");
    let refuses = |variable: &str, value: &str, cause: &str| {
        let ran = run(world.command(binary("agentteams-runner")).env(variable, value), b"");
        assert!(ran.code == 78 && !ran.stderr.contains(world.read(&key).trim()), "{ran:?}");
        assert_has(ran.stderr, cause);
    };
    refuses("AGENTTEAMS_LEDGER_KEY", "anything", "AGENTTEAMS_LEDGER_KEY holds a ledger key");
    refuses("OTHER", &world.read(&key), "OTHER holds a ledger key");
    fs::set_permissions(&key, Permissions::from_mode(0o640)).unwrap();
    refuses("OTHER", "", "chmod 600");
    fs::rename(&key, world.outside("key"))
        .and_then(|()| std::os::unix::fs::symlink(world.outside("key"), &key))
        .unwrap();
    refuses("OTHER", "", "is a link");
}

#[test]
fn the_runners_memory_is_closed_to_its_own_user() {
    as_normal_user(|| {
        let world = World::usual();
        let control = world.mcp("coder");
        assert!(fs::read(format!("/proc/{}/environ", control.child.id())).is_ok());
        assert!(fs::read(format!("/proc/{}/environ", world.runner_pid())).is_err());
    });
}

#[test]
fn a_changed_policy_pauses_until_it_is_approved_or_undone() {
    let (mut brief, mut world) = (World::usual_brief(), World::usual());
    let nonce = world.dispatch("producer");
    brief["project_name"] = "not policy".into();
    world.write("brief.json", brief.to_string());
    world.apply(&nonce, "src/a", "a").ok();
    world.write("brief.json", "{");
    world.apply(&nonce, "src/b", "b").refused("agentteams-ctl reload");
    world.write("brief.json", brief.to_string());
    world.apply(&nonce, "src/b", "b").ok();

    brief["agent_policies"]["producer"]["write_scopes"] = json!(["docs/"]);
    world.write("brief.json", brief.to_string());
    world.kill();
    world.start();
    world.apply(&nonce, "docs/a", "a").refused("agentteams-ctl reload");
    assert_has(text(&world.ctl(&["status", "--json"]).json()["projects"][0], "reason"), "differs from the approved");
    assert_has(
        world.ctl(&["reload", "--yes"]).ok(),
        "-agent_policies.producer.write_scopes: [\"src/\"]\n+agent_policies.producer.write_scopes: [\"docs/\"]",
    );
    world.apply(&nonce, "docs/a", "a").ok();
    world.apply(&nonce, "src/c", "c").refused("write_scopes");
    assert_eq!(["approve-policy", "pause", "resume"].map(|action| world.rows(action).len()), [2, 2, 2]);
}

#[test]
fn a_brief_that_is_a_link_is_guarded_at_both_ends() {
    let mut world = World::new();
    world.write("src/real.json", World::usual_brief().to_string());
    std::os::unix::fs::symlink("src/real.json", world.path("brief.json")).unwrap();
    world.ctl(&["init", "--yes"]).ok();
    world.start();
    world.apply(&world.dispatch("producer"), "src/real.json", "{}").refused("control plane");
    world.run(&["sed", "-i", "s,src/,docs/,", "brief.json"]).ok();
    world.ctl(&["dispatch", "producer"]).refused("differs from the approved");
}

#[test]
fn approval_applies_the_policy_as_it_is_then() {
    let (mut brief, world) = (World::usual_brief(), World::usual());
    let staged = world.stage(&world.dispatch("coder"), "src/a", "a").ok();
    brief["protected_paths"] = json!(["SRC/*"]);
    world.enrol(&brief);
    world.ctl(&["staged", "approve", &text(&staged, "sid")]).refused("is protected");
}

#[test]
fn a_server_without_its_pin_pauses_the_project() {
    let world = World::usual();
    world.write(".agentteams/bin/agentteams-runner-mcp.py", "print()");
    world.ctl(&["dispatch", "coder"]).refused("agentteams-runner-mcp.py has no pin");
    assert_has(world.ctl(&["reload", "--yes"]).ok(), &sha256("print()"));
    world.dispatch("coder");
    world.write(".agentteams/bin/agentteams-runner-mcp.py", "print(1)");
    world.ctl(&["dispatch", "coder"]).refused("differs from its pin");
    world.write(".agentteams/bin/agentteams-runner-mcp.py", "print()");
    world.dispatch("coder");
}

#[test]
fn projects_come_pause_and_go_on_their_own() {
    let world = World::usual();
    let (other, brief) = (world.home.join("other"), world.outside("brief.json"));
    world.write(&brief, World::usual_brief().to_string());
    world.write(other.join("src/deep/a"), "");
    let in_other = |args: &[&str]| {
        run(world.command(binary("agentteams-ctl")).args(args).current_dir(other.join("src/deep")), b"")
    };
    world.ctl(&["init", "--yes", "--project", other.to_str().unwrap(), "--brief", brief.to_str().unwrap()]).ok();
    world.write("brief.json", "");
    let nonce = in_other(&["dispatch", "producer"]).ok();
    let states: Vec<_> = world.ctl(&["status", "--json"]).json()["projects"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| text(it, "state"))
        .collect();
    assert_eq!(states, ["paused", "serving"]);
    world.enrol(&World::usual_brief());
    world.apply(nonce.trim(), "src/a", "a").refused("unknown");

    in_other(&["forget"]).ok();
    assert!(!other.join(".agentteams-status/heartbeat").exists());
    assert_has(in_other(&["log"]).ok(), "issue-dispatch");
    world.dispatch("coder");
}

#[test]
fn a_project_within_another_projects_scopes_is_refused() {
    let world = World::usual();
    for (inner, refused) in [("src/inner", true), ("vendor/inner", false)] {
        world.write(format!("{inner}/brief.json"), World::usual_brief().to_string());
        let ran = world.ctl(&["init", "--yes", "--project", inner]);
        assert_eq!((ran.code == 1, ran.stderr.contains("could write in the project")), (refused, refused), "{ran:?}");
    }
    let mut brief = World::usual_brief();
    brief["agent_policies"]["coder"]["write_scopes"] = json!(["vendor/"]);
    world.write("brief.json", brief.to_string());
    world.ctl(&["reload", "--yes"]).refused("could write in the project");
}

#[test]
fn two_runners_never_serve_one_project() {
    let mut world = World::usual();
    let second = run(&mut world.command(binary("agentteams-runner")), b"");
    assert!(second.code == 1 && second.stderr.contains("another agentteams-runner"), "{second:?}");
    let lock = File::open(world.path(".agentteams/runner.lock")).unwrap();
    assert!(lock.try_lock().is_err());
    world.stop();
    lock.lock().unwrap();
    std::thread::scope(|scope| {
        let log = world.outside("runner.log");
        scope.spawn(move || {
            wait_until("the pause", || fs::read_to_string(&log).unwrap().contains("another runner holds"));
            drop(lock);
        });
        world.start();
    });
    world.dispatch("coder");
}
