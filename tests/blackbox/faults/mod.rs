//! Kills, disk errors and power loss at each storage step of each operation. `docs/durability.md` has the method.

mod cases;
mod disk;
mod sweep;
mod trace;
mod trial;

use serde_json::{Value, json};

use self::sweep::Sweep;
use self::trial::Trial;
use crate::support::{Sent, World, text};

/// The paths that [`stage_set`] changes.
const SET: [&str; 6] =
    ["src/changed", "src/deleted", "src/lib/moved", "src/new/arrived", "src/new/deep/file", "src/script"];

fn world_with(brief: &Value) -> World {
    let world = World::serving(brief);
    for name in ["changed", "deleted", "lib/moved", "script"] {
        world.write(format!("src/{name}"), format!("{name}\n1\n2\n3\nend\n"));
    }
    world
}

fn world() -> World {
    world_with(&World::usual_brief())
}

/// Stages a new, a changed, a deleted and a moved file and a change of mode. Gives the dispatch's id.
fn stage_set(world: &World) -> String {
    let nonce = world.dispatch("coder");
    let mut script = world.proposal(&nonce, "src/script", Some(&world.read("src/script")));
    script["executable"] = true.into();
    let moved = json!({
        "kind": "move-proposal", "dispatch": nonce, "from": "src/lib/moved", "to": "src/new/arrived",
        "base_sha256": world.base("src/lib/moved"), "rationale": "a test",
    });
    let changed = world.proposal(&nonce, "src/changed", Some("by the agent\n1\n2\n3\nend\n"));
    let (new, deleted) =
        (world.proposal(&nonce, "src/new/deep/file", Some("new")), world.proposal(&nonce, "src/deleted", None));
    let stage = |artifact| world.send_as("coder", json!({"kind": "stage-proposal", "artifact": artifact})).ok();
    text(&[changed, new, deleted, moved, script].map(stage)[0], "dispatch_id")
}

fn approval(world: &World) -> Value {
    json!({"kind": "apply-set", "names": world.staged().iter().map(|entry| &entry["sid"]).collect::<Vec<_>>()})
}

fn approving_a_set() -> Trial {
    let world = world();
    stage_set(&world);
    let request = approval(&world);
    Trial::new(world, "apply-staged", |world| world.send(request))
}

fn sweep(trial: impl FnOnce() -> Trial) {
    if trace::is_available() {
        println!("{:?}", Sweep::run(trial()));
    }
}

fn writing(world: World, agent: &str, action: &'static str, ask: fn(&World, &str, &str, &str) -> Sent) -> Trial {
    let nonce = world.dispatch(agent);
    Trial::new(world, action, |world| ask(world, &nonce, "src/changed", &"more than a sector\n".repeat(40)))
}

#[test]
fn dispatch() {
    sweep(|| {
        let world = world();
        // The tenth row makes the head longer, so it is replaced and not overwritten.
        while world.send(json!({"kind": "verify-ledger"})).ok()["rows"] != 9 {
            world.dispatch("coder");
        }
        Trial::new(world, "issue-dispatch", |world| world.send(json!({"kind": "issue-dispatch", "agent": "coder"})))
    });
}

#[test]
fn stage() {
    sweep(|| writing(world(), "coder", "stage-proposal", World::stage));
}

#[test]
fn apply() {
    sweep(|| writing(world(), "producer", "apply-proposal", World::apply));
}

#[test]
fn direct_write() {
    sweep(|| {
        let mut brief = World::usual_brief();
        brief["agent_policies"]["coder"]["write_scopes"] = json!(["src/changed"]);
        brief["mcp_grants"]["coder"]["approval"] = "direct".into();
        let world = world_with(&brief);
        world.ctl(&["grant", "coder", "--yes"]).ok();
        writing(world, "coder", "apply-direct", World::stage)
    });
}

#[test]
fn approve() {
    sweep(approving_a_set);
}

#[test]
fn reject() {
    sweep(|| {
        let world = world();
        let request = json!({"kind": "reject-set", "select": {"dispatch_id": stage_set(&world)}});
        Trial::new(world, "reject-staged", |world| world.send(request))
    });
}

#[test]
fn undo() {
    sweep(|| {
        let world = world();
        let request = json!({"kind": "undo", "dispatch_id": stage_set(&world)});
        world.send(approval(&world)).ok();
        Trial::new(world, "undo", |world| world.send(request))
    });
}

#[test]
fn rebase() {
    sweep(|| {
        let world = world();
        let request = json!({"kind": "rebase-set", "select": {"dispatch_id": stage_set(&world)}});
        world.write("src/changed", "changed\n1\n2\n3\nby the operator\n");
        Trial::new(world, "stage-proposal", |world| world.send(request))
    });
}

#[test]
fn command_with_outputs() {
    sweep(|| {
        let (mut brief, argv) =
            (World::usual_brief(), json!(["sed", "-i", "s/end/output/", "src/changed", "src/script"]));
        brief["agent_policies"]["producer"]["commands"] = json!([{"prefix": argv}]);
        let world = world_with(&brief);
        let artifact = json!({"kind": "command-request", "dispatch": world.dispatch("producer"), "argv": argv, "purpose": "a test"});
        Trial::new(world, "stage-proposal", |world| world.send(json!({"kind": "run-request", "artifact": artifact})))
    });
}
