//! A working day: review, rework, moves, overlapping agents and branches.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use serde_json::{Value, json};

use crate::support::*;

fn team() -> Value {
    let mut brief = World::usual_brief();
    brief["agent_policies"]["reviewer"] = json!({"write_scopes": ["src/"]});
    brief["agent_policies"]["writer"] = json!({"write_scopes": ["docs/"]});
    for agent in ["reviewer", "writer"] {
        brief["mcp_grants"][agent] = brief["mcp_grants"]["coder"].clone();
    }
    brief
}

fn mode(world: &World, path: &str) -> u32 {
    world.path(path).metadata().unwrap().mode() & 0o777
}

#[test]
fn a_reviewer_sees_a_set_as_it_was_and_changes_nothing() {
    let mut world = World::serving(&team());
    let coder = world.dispatch("coder");
    world.stage(&coder, "src/a", "first\n").ok();
    let reviewer = world.ctl(&["dispatch", "reviewer", "--view", &coder]).ok().trim().to_owned();
    world.stage(&coder, "src/a", "second\n").ok();
    world.kill();
    world.start();
    let mut mcp = world.mcp("reviewer");
    assert_eq!(mcp.ok("read_file_hashed", json!({"dispatch": reviewer, "path": "src/a"}))["content"], "first\n");
    assert_has(mcp.call("grep", json!({"dispatch": reviewer, "pattern": "fir"})).unwrap(), "src/a:1:first");
    assert_has(mcp.call("staged_diff", json!({"dispatch": reviewer})).unwrap(), "+first");
    let write =
        json!({"dispatch": reviewer, "path": "src/b", "base_sha256": "absent", "content": "", "rationale": "r"});
    mcp.refused("write_file", write, "for review");
    let stat = world.ctl(&["staged", "show", "--stat"]).ok();
    assert!(stat.contains("new src/a  +1 -0") && !stat.contains("second"), "{stat}");
}

#[test]
fn a_pending_or_rejected_set_is_reworked_under_every_check() {
    let world = World::serving(&team());
    let first = world.dispatch("coder");
    let landed = world.stage(&first, "src/landed", "l").ok();
    world.stage(&first, "src/a", "a\n").ok();
    world.ctl(&["staged", "approve", &text(&landed, "sid")]).ok();
    world.ctl(&["dispatch", "writer", "--from", &first]).refused("outside writer's write_scopes");
    let second = world.ctl(&["dispatch", "coder", "--from", &first, "--json"]).json();
    assert_eq!(
        (&second["paths"], &world.staged()[0]["dispatch_id"], world.staged().len()),
        (&json!(["src/a"]), &second["dispatch_id"], 1)
    );

    let second = text(&second, "dispatch_id");
    world.ctl(&["staged", "reject", "--dispatch", &second, "--reason", "needs a test"]).ok();
    world.ctl(&["dispatch", "--end", &second]).ok();
    let third = world.ctl(&["dispatch", "coder", "--from", &second]);
    assert_has(&third.stderr, "needs a test");
    let nonce = third.ok().trim().to_owned();
    let diff = world.mcp("coder").call("staged_diff", json!({"dispatch": nonce})).unwrap();
    assert!(diff.contains("Rejected because: needs a test") && diff.contains("+a"), "{diff}");

    world.ctl(&["dispatch", "--end", &nonce]).ok();
    world.stage(&nonce, "src/b", "b").refused("unknown, expired");
    world.approve_set(&nonce);
    assert_eq!(world.read("src/a"), "a\n");
}

#[test]
fn overlapping_sets_are_flagged_and_merged_but_never_guessed() {
    let world = World::usual();
    world.write("src/a", "1\n2\n3\n4\n5\n");
    let [top, bottom, clash] = ["one\n2\n3\n4\n5\n", "1\n2\n3\n4\nfive\n", "uno\n2\n3\n4\n5\n"].map(|content| {
        let nonce = world.dispatch("coder");
        (text(&world.stage(&nonce, "src/a", content).ok(), "sid"), nonce)
    });
    assert_has(world.ctl(&["staged", "list"]).ok(), "overlaps dispatch");
    world.ctl(&["staged", "approve", &top.0, &bottom.0]).refused("two of these changes");
    world.approve_set(&top.1);
    world.ctl(&["staged", "approve", &bottom.0]).refused("staged rebase");
    world.ctl(&["staged", "rebase", "--dispatch", &bottom.1]).ok();
    world.ctl(&["staged", "approve", &bottom.0]).refused("nothing staged has");
    assert_eq!(world.read("src/a"), "one\n2\n3\n4\n5\n");
    world.approve_set(&bottom.1);
    world.ctl(&["staged", "rebase", &clash.0]).refused("src/a: both sides changed the text near line 1");
    assert_eq!((world.read("src/a").as_str(), &world.staged()[0]["sid"]), ("one\n2\n3\n4\nfive\n", &json!(clash.0)));
}

#[test]
fn a_move_checks_both_paths_and_lands_as_one() {
    let world = World::usual();
    ["src/old", "src/taken", "src/.env", "README"].iter().for_each(|path| world.write(path, "same\n"));
    fs::set_permissions(world.path("src/old"), Permissions::from_mode(0o750)).unwrap();
    let (nonce, mut mcp) = (world.dispatch("coder"), world.mcp("coder"));
    let moving = |from: &str, to: &str| json!({"dispatch": nonce, "from": from, "to": to, "base_sha256": sha256("same\n"), "rationale": "r"});
    mcp.refused("move_file", moving("src/old", "docs/new"), "write_scopes");
    mcp.refused("move_file", moving("README", "src/new"), "write_scopes");
    mcp.refused("move_file", moving("src/old", "src/taken"), "exists already");
    mcp.refused("move_file", moving("src/.env", "src/new"), "credentials");
    let staged = mcp.ok("move_file", moving("src/old", "src/sub/new"));
    let shown = world.ctl(&["staged", "show", &text(&staged, "sid")]).ok();
    assert!(shown.contains("move src/old → src/sub/new") && !shown.contains("+same"), "{shown}");
    world.ctl(&["staged", "approve", &text(&staged, "sid")]).ok();
    assert_eq!(
        (world.path("src/old").exists(), world.read("src/sub/new").as_str(), mode(&world, "src/sub/new")),
        (false, "same\n", 0o750)
    );
}

#[test]
fn the_execute_bit_is_shown_and_set() {
    let world = World::usual();
    world.write("src/was", "x");
    fs::set_permissions(world.path("src/was"), Permissions::from_mode(0o750)).unwrap();
    let (nonce, mut mcp) = (world.dispatch("coder"), world.mcp("coder"));
    for (path, executable) in [("src/new", true), ("src/was", false)] {
        let base = world.base(path);
        mcp.ok("write_file", json!({"dispatch": nonce, "path": path, "base_sha256": base, "content": "x", "rationale": "r", "executable": executable}));
    }
    let shown = world.ctl(&["staged", "show"]).ok();
    assert!(shown.contains("src/new (made executable)") && shown.contains("src/was (no longer executable)"), "{shown}");
    world.approve_set(&nonce);
    assert_eq!((mode(&world, "src/new") & 0o100, mode(&world, "src/was")), (0o100, 0o640));
}

#[test]
fn approving_onto_another_branch_needs_a_flag() {
    let world = World::usual();
    world.git(&["init", "-q", "-b", "feature"]);
    let sid = text(&world.stage(&world.dispatch("coder"), "src/Cargo.lock", "a").ok(), "sid");
    world.git(&["switch", "-qc", "main"]);
    world.ctl(&["staged", "approve", &sid]).refused("staged on branch feature, and the project is on main");
    assert_has(
        world.ctl(&["staged", "approve", &sid, "--any-branch"]).ok(),
        "should run `cargo fetch --locked` in src",
    );
}
