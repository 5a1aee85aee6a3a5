//! Gates: confined checks on a candidate, on every path into the project.

use serde_json::{Value, json};

use crate::support::{World, allow, as_normal_user, assert_has, brief_running};

/// Refuses a candidate that has the word which the project's `src/forbidden` holds.
const JUDGE: &str = r#"! grep "$(cat src/forbidden)" "$1" || { echo "$2 has it, in $(basename "$1")"; exit 1; }"#;

fn judged(change: impl FnOnce(&mut Value)) -> World {
    let mut brief = brief_running(&[]);
    let argv = ["env", "sh", "src/judge", "{file}", "{path}"];
    brief["proposal_gates"] = json!({"judge": {"argv": argv, "glob": "src/*.txt"}});
    change(&mut brief);
    let world = World::serving(&brief);
    world.write("src/judge", JUDGE);
    world.write("src/forbidden", "bad");
    world
}

#[test]
fn a_gate_guards_staging_applying_and_outputs() {
    as_normal_user(|| {
        let world = judged(|_| {});
        let shell = world.shell();
        world.stage(&shell.nonce, "src/d/a b.txt", "bad").refused("src/d/a b.txt has it, in a b.txt");
        world.apply(&world.dispatch("producer"), "src/a.txt", "bad").refused("has it");
        let envelope = shell.send_script("echo bad >src/out.txt").answer();
        assert_eq!(envelope["ok"], false);
        assert_has(envelope.to_string(), "src/out.txt has it");
        assert!(world.staged().is_empty());
        assert_ne!(shell.script("cat src/out.txt").code, 0);

        assert_eq!(world.stage(&shell.nonce, "src/a.txt", "good").ok()["gates"][0]["exit"], 0);
        shell.stage("src/unjudged.md", "bad");
    });
}

#[test]
fn a_gate_runs_again_at_approval_and_never_sees_staged_changes() {
    let world = judged(|_| {});
    let shell = world.shell();
    shell.stage("src/judge", "true");
    world.stage(&shell.nonce, "src/a.txt", "bad").refused("has it");

    let staged = world.stage(&shell.nonce, "src/a.txt", "worse").ok();
    world.write("src/forbidden", "worse");
    world.ctl(&["staged", "approve", staged["sid"].as_str().unwrap()]).refused("has it");
    assert!(!world.path("src/a.txt").exists());
}

#[test]
fn a_gate_is_confined_and_leaves_nothing_for_the_next() {
    let world = judged(|_| {});
    world.write(".env", "dummy");
    let judge = r#"for probe in 'touch src/made' 'cat .env' 'ls ~/.config/agentteams' 'ls ~/.cache/left' 'ls "$0.left"'; do
        sh -c "$probe" "$1" && echo "did: $probe" && exit 1; done; touch ~/.cache/left "$1.left""#;
    world.write("src/judge", judge);
    let shell = world.shell();
    ["one", "two"].iter().for_each(|content| shell.stage("src/a.txt", content));
    assert_has(world.run(&["sh", "src/judge", "src/a.txt"]).stdout, "did: touch src/made");
}

#[test]
fn standard_input_passes_its_gates_first() {
    let world = judged(|brief| allow(brief, json!({"prefix": ["cat"], "stdin_gates": ["judge"]})));
    let (shell, input) =
        (world.shell(), |content: &str| json!({"stdin_from_content": {"path": "src/in", "content": content}}));
    let long = "good\n".repeat(40_000);
    assert_eq!(shell.send(&["cat"], input(&long)).ok()["stdout"], long);
    shell.send(&["cat"], input("bad")).refused("has it");
    shell.send(&["env", "cat"], input("good")).refused("stdin_gates");
    assert_eq!(shell.run(&["cat"]).ok(), "");
}

#[test]
fn a_gate_that_cannot_run_refuses() {
    let world = judged(|brief| brief["proposal_gates"]["judge"]["argv"] = json!(["no-such-linter", "{file}"]));
    world.stage(&world.dispatch("coder"), "src/a.txt", "good").refused("no-such-linter");
}
