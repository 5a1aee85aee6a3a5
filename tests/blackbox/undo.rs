//! Taking back what has landed, and reading what never did.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use hmac::{Hmac, KeyInit, Mac};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::{Ran, World, as_normal_user, assert_has, sha256, text};

const SCRIPT: &[u8] = b"\xef\xbb\xbf#!/bin/sh\r\n\xff\0no final newline";

fn undo(world: &World, row: &Value) -> Ran {
    world.ctl(&["undo", "--json", &row.to_string()])
}

/// Every directory and file in `src/`, with mode and content.
fn tree(world: &World) -> String {
    world.run(&["sh", "-c", "find src -printf '%p %m\n' -type f -exec sha256sum {} + | sort"]).ok()
}

fn with_files() -> World {
    let world = World::usual();
    world.write("src/changed.txt", "old\n");
    for script in ["src/deleted.sh", "src/moved.sh"] {
        world.write(script, SCRIPT);
        fs::set_permissions(world.path(script), Permissions::from_mode(0o750)).unwrap();
    }
    world
}

/// Lands a new, a changed, a deleted and a moved file for one dispatch. Gives its id and the row of each path.
fn land_one_of_each(world: &World) -> (String, impl Fn(&str) -> Value + use<>) {
    let nonce = world.dispatch("coder");
    world.stage(&nonce, "src/deep/er/new.txt", "new\n").ok();
    world.stage(&nonce, "src/changed.txt", "changed\n").ok();
    let (mut mcp, base) = (world.mcp("coder"), world.base("src/deleted.sh"));
    mcp.ok("delete_file", json!({"dispatch": nonce, "path": "src/deleted.sh", "base_sha256": base, "rationale": "r"}));
    let (from, to) = ("src/moved.sh", "src/there.sh");
    mcp.ok("move_file", json!({"dispatch": nonce, "from": from, "to": to, "base_sha256": base, "rationale": "r"}));
    let set = world.ctl(&["staged", "show", "--json"]).json();
    let landed = world.ctl(&["staged", "approve", "--json", &text(&set, "digest")]).json();
    let id = text(&landed, "dispatch_id");
    (id, move |path| landed["changes"].as_array().unwrap().iter().find(|it| it["path"] == path).unwrap()["row"].clone())
}

#[test]
fn a_dispatch_is_undone_byte_for_byte_and_the_undo_is_undone() {
    as_normal_user(|| {
        let mut world = with_files();
        let before = tree(&world);
        let (dispatch, _) = land_one_of_each(&world);
        let after = tree(&world);
        world.kill();
        world.start();

        let undone = world.ctl(&["undo", "--json", "--dispatch", &dispatch]).json();
        assert_eq!((tree(&world), world.rows("undo").len()), (before.clone(), 5));
        world.ctl(&["undo", "--dispatch", &dispatch]).refused("nothing to undo");
        let redone = undo(&world, &undone["row"]).json();
        assert_eq!(tree(&world), after);
        undo(&world, &redone["row"]).ok();
        assert_eq!(tree(&world), before);
        world.ctl(&["verify"]).ok();
    });
}

#[test]
fn a_row_is_undone_alone_and_a_move_as_a_whole() {
    let world = with_files();
    let before = tree(&world);
    let (_, row) = land_one_of_each(&world);
    undo(&world, &row("src/changed.txt")).ok();
    assert_eq!((world.read("src/changed.txt"), world.read("src/deep/er/new.txt")), ("old\n".into(), "new\n".into()));
    assert_eq!(world.rows("undo")[0]["undoes"], row("src/changed.txt"));
    for path in ["src/there.sh", "src/deleted.sh", "src/deep/er/new.txt"] {
        undo(&world, &row(path)).ok();
    }
    assert_eq!(tree(&world), before);
}

#[test]
fn one_file_that_has_changed_since_stops_all_of_it() {
    for path in ["src/changed.txt", "src/deleted.sh", "src/deep/er/new.txt", "src/moved.sh", "src/there.sh"] {
        let world = with_files();
        let (dispatch, row) = land_one_of_each(&world);
        world.write(path, "the operator's edit\n");
        let edited = tree(&world);
        world.ctl(&["undo", "--dispatch", &dispatch]).refused(&format!("{path} has changed since"));
        undo(&world, &row(path)).refused("has changed since");
        assert_eq!((tree(&world), world.rows("undo").len()), (edited, 0));
    }
}

#[test]
fn a_dispatch_that_wrote_a_file_twice_is_undone_unless_someone_wrote_between() {
    let world = with_files();
    let twice = |between: Option<&str>| {
        let nonce = world.dispatch("producer");
        world.apply(&nonce, "src/changed.txt", "first\n").ok();
        between.inspect(|edit| world.write("src/changed.txt", edit));
        let dispatch = text(&world.apply(&nonce, "src/changed.txt", "second\n").ok(), "dispatch_id");
        world.ctl(&["undo", "--dispatch", &dispatch])
    };
    twice(None).ok();
    assert_eq!(world.read("src/changed.txt"), "old\n");
    twice(Some("the operator's edit\n")).refused("has changed since");
    assert_eq!(world.read("src/changed.txt"), "second\n");
}

#[test]
fn what_changed_no_file_cannot_be_undone() {
    let world = World::usual();
    let staged = world.stage(&world.dispatch("coder"), "src/a", "a").ok();
    for row in [&staged["row"], &json!(0), &json!(u64::MAX)] {
        undo(&world, row).refused("changed no file");
    }
    world.ctl(&["undo", "--dispatch", &text(&staged, "dispatch_id")]).refused("staged reject");
    world.send_as("coder", json!({"kind": "undo", "rows": [1]})).refused("not served on the MCP channel");
}

#[test]
fn a_rejected_change_can_still_be_printed() {
    let mut world = World::usual();
    let sid = text(&world.stage(&world.dispatch("coder"), "src/a", "an idea\r\n").ok(), "sid");
    world.ctl(&["staged", "reject", &sid, "--reason", "not now"]).ok();
    world.stop();
    world.start();
    assert_eq!(world.ctl(&["staged", "show", &sid, "--content"]).ok(), "an idea\r\n");
    assert_has(world.ctl(&["staged", "show", &sid]).ok(), "not now");
}

/// Signs every row again with a time of two days ago.
fn age_the_ledger(world: &World) {
    let key = world.read(world.config("keys/proposal-ledger.key"));
    // Right as long as no string holds a quote, or a comma or colon before a quote.
    let spaced = |row: &Value| row.to_string().replace("\":", "\": ").replace(",\"", ", \"");
    let signed = |mut row: Value| {
        row.as_object_mut().unwrap().remove("mac");
        let mac = Hmac::<sha2::Sha256>::new_from_slice(key.trim().as_bytes()).unwrap().chain_update(spaced(&row));
        row["mac"] = hex::encode(mac.finalize().into_bytes()).into();
        row.sort_all_objects();
        spaced(&row)
    };
    let time = (Timestamp::now() - SignedDuration::from_hours(48)).strftime("%Y-%m-%dT%H:%M:%S+00:00").to_string();
    let (mut rows, mut last) = (String::new(), String::new());
    for line in world.read(world.state("proposal-ledger.jsonl")).lines() {
        let mut row: Value = serde_json::from_str(line).unwrap();
        (row["time"], row["prev"]) = (time.as_str().into(), last.into());
        let line = signed(row);
        (last, rows) = (sha256(&line), rows + &line + "\n");
    }
    world.write(world.state("proposal-ledger.head"), signed(json!({"count": rows.lines().count(), "last": last})));
    world.write(world.state("proposal-ledger.jsonl"), rows);
}

#[test]
fn an_expired_change_can_still_be_printed() {
    let mut world = World::usual();
    let sid = text(&world.stage(&world.dispatch("coder"), "src/a", "an old idea\n").ok(), "sid");
    world.stop();
    age_the_ledger(&world);
    world.start();
    assert!(world.staged().is_empty() && world.rows("expire-staged").len() == 1);
    assert_eq!(world.ctl(&["staged", "show", &sid, "--content"]).ok(), "an old idea\n");
}
