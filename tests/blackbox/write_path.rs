//! The main job: an agent asks through MCP, the orchestrator approves, the file changes, the ledger shows it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use serde_json::{Value, json};

use crate::support::*;

fn write(world: &World, nonce: &str, path: &str, content: &str) -> Value {
    json!({"dispatch": nonce, "path": path, "content": content, "base_sha256": world.base(path), "rationale": "why"})
}

fn edit(nonce: &str, path: &str, base: &str, old: &str, new: &str) -> Value {
    json!({"dispatch": nonce, "path": path, "base_sha256": base, "edits": [{"old": old, "new": new}], "rationale": "why"})
}

#[test]
fn a_change_is_staged_shown_approved_and_recorded() {
    as_normal_user(|| {
        let world = World::usual();
        world.write("src/a.txt", "one\n");
        let (nonce, mut mcp) = (world.dispatch("coder"), world.mcp("coder"));
        let read = mcp.ok("read_file_hashed", json!({"path": "src/a.txt"}));
        let staged = mcp.ok("edit_file", edit(&nonce, "src/a.txt", &text(&read, "base_sha256"), "one", "two"));
        assert_eq!((&staged["staged"], &staged["written"]), (&json!(true), &json!(false)));
        mcp.ok("write_file", write(&world, &nonce, "src/new/b.txt", "b\n"));
        assert_eq!((world.read("src/a.txt").as_str(), world.path("src/new").exists()), ("one\n", false));

        let shown = world.ctl(&["staged", "show", "--dispatch", &text(&staged, "dispatch_id")]).ok();
        assert_has(&shown, "-one\n+two\n");
        world.ctl(&["staged", "approve", shown.split_whitespace().last().unwrap()]).ok();
        assert_eq!((world.read("src/a.txt"), world.read("src/new/b.txt")), ("two\n".into(), "b\n".into()));
        assert_eq!(world.staged().len(), 0);

        let row = &world.rows("apply-staged")[0];
        assert_eq!(
            [&row["agent"], &row["path"], &row["base"], &row["new"]],
            ["coder", "src/a.txt", &sha256("one\n"), &sha256("two\n")]
        );
        assert_has(world.ctl(&["verify"]).ok(), "verifies");
        assert_has(world.ctl(&["log"]).ok(), "apply-staged");
        assert!(!(world.read(world.state("proposal-ledger.jsonl")) + &world.runner_log()).contains(&nonce));
    });
}

#[test]
fn approval_lands_nothing_that_was_staged_after_it_was_shown() {
    let world = World::usual();
    let nonce = world.dispatch("coder");
    let first = world.stage(&nonce, "src/a", "shown\n").ok();
    let digest = text(&world.ctl(&["staged", "show", "--json", "--dispatch", &nonce]).json(), "digest");
    world.stage(&nonce, "src/b", "slipped in\n").ok();
    world.ctl(&["staged", "approve", &digest]).refused("has written since");
    let second = world.stage(&nonce, "src/a", "swapped\n").ok();
    world.ctl(&["staged", "approve", &text(&first, "sid")]).refused("has written since");
    world.ctl(&["staged", "approve", &text(&second, "sid")[..7]]).refused("8 hex digits");
    assert!(!world.path("src").exists());
    world.ctl(&["staged", "approve", &text(&second, "sid")[..8]]).ok();
    assert_eq!((world.read("src/a").as_str(), world.path("src/b").exists()), ("swapped\n", false));
}

#[test]
fn a_set_lands_whole_or_not_at_all() {
    let world = World::usual();
    world.write("src/b", "old\n");
    let nonce = world.dispatch("coder");
    let sids = ["src/a", "src/b"].map(|path| text(&world.stage(&nonce, path, "new\n").ok(), "sid"));
    world.write("src/b", "the operator's\n");
    world.ctl(&["staged", "approve", &sids[0], &sids[1]]).refused("stale base");
    assert_eq!(
        (world.path("src/a").exists(), world.read("src/b").as_str(), world.staged().len()),
        (false, "the operator's\n", 2)
    );
}

#[test]
fn a_set_that_fails_half_way_is_taken_back() {
    as_normal_user(|| {
        let world = World::usual();
        world.write("src/a", "old\n");
        world.write("src/locked/b", "old\n");
        let nonce = world.dispatch("coder");
        let put = ["src/a", "src/made/c"].map(|path| text(&world.stage(&nonce, path, "new\n").ok(), "sid"));
        let delete = json!({"kind": "stage-proposal", "artifact": world.proposal(&nonce, "src/locked/b", None)});
        let delete = text(&world.send_as("coder", delete).ok(), "sid");
        fs::set_permissions(world.path("src/locked"), Permissions::from_mode(0o555)).unwrap();
        world.ctl(&["staged", "approve", &put[0], &put[1], &delete]).refused("Permission denied");
        assert_eq!(world.run(&["find", "src", "-mindepth", "1"]).ok().lines().count(), 3);
        assert_eq!((world.read("src/a").as_str(), world.rows("apply-staged").len()), ("old\n", 0));
        fs::set_permissions(world.path("src/locked"), Permissions::from_mode(0o755)).unwrap();
        world.ctl(&["staged", "approve", &put[0], &put[1], &delete]).ok();
    });
}

#[test]
fn later_writes_build_on_the_staged_or_the_on_disk_version() {
    let world = World::usual();
    world.write("src/a", "1\n2\n3\n");
    let (nonce, mut mcp, on_disk) = (world.dispatch("coder"), world.mcp("coder"), world.base("src/a"));
    let first = mcp.ok("edit_file", edit(&nonce, "src/a", &on_disk, "1", "one"));
    mcp.ok("edit_file", edit(&nonce, "src/a", &text(&first, "new_sha256"), "2", "two"));
    let last = mcp.ok("edit_file", edit(&nonce, "src/a", &on_disk, "3", "three"));
    mcp.refused("edit_file", edit(&nonce, "src/a", &text(&first, "new_sha256"), "one", "x"), "stale base");
    assert_eq!(world.staged().len(), 1);
    world.ctl(&["staged", "approve", &text(&last, "sid")]).ok();
    assert_eq!(world.read("src/a"), "one\ntwo\nthree\n");

    let new = mcp.ok("write_file", write(&world, &nonce, "src/b", "b"));
    mcp.refused("write_file", write(&world, &nonce, "src/b/c", "c"), "cannot both be files");
    mcp.ok(
        "delete_file",
        json!({"dispatch": nonce, "path": "src/b", "base_sha256": new["new_sha256"], "rationale": "no need"}),
    );
    assert_eq!(world.staged().len(), 0);
}

#[test]
fn an_edit_from_the_on_disk_hash_is_not_doubled_and_says_when_it_starts_over() {
    let world = World::usual();
    world.write("src/a", "a\nb\n");
    let (nonce, mut mcp, base) = (world.dispatch("coder"), world.mcp("coder"), world.base("src/a"));
    let mut edited = |old, new| mcp.ok("edit_file", edit(&nonce, "src/a", &base, old, new));
    for _ in ["first", "again"] {
        assert_eq!(edited("a\n", "a\nbb\n")["new_sha256"], sha256("a\nbb\nb\n"));
    }
    let over = edited("b", "c");
    assert_eq!(over["new_sha256"], sha256("a\nc\n"));
    assert_has(text(&over, "warning"), "replaces your earlier");
}

#[test]
fn no_nonce_or_content_reaches_the_ledger_by_mistake() {
    let world = World::usual();
    let (nonce, mut mcp) = (world.dispatch("coder"), world.mcp("coder"));
    world.ctl(&["staged", "reject", &nonce]).refused("nothing staged");
    world.stage(&nonce, &format!("src/{nonce}"), "").refused("is a secret");
    let mut misplaced = edit(&nonce, "src/a", "absent", "", "");
    misplaced["edits"] = "[private text]".into();
    mcp.refused("edit_file", misplaced, "edits: invalid type: a string");
    let ledger = world.read(world.state("proposal-ledger.jsonl"));
    assert!(
        ledger.contains("reject-staged-refused") && !ledger.contains(&nonce) && !ledger.contains("private text"),
        "{ledger}"
    );
}

#[test]
fn a_call_that_cannot_be_parsed_is_still_answered() {
    let mut mcp = World::usual().mcp("coder");
    for content in [r#""\ud83d""#.to_owned(), "[".repeat(5000) + &"]".repeat(5000)] {
        let call = format!(
            r#"{{"jsonrpc":"2.0","id":77,"method":"tools/call","params":{{"name":"write_file","arguments":{{"content":{content}}}}}}}"#
        );
        std::io::Write::write_all(mcp.child.stdin.as_mut().unwrap(), (call + "\n").as_bytes()).unwrap();
        let reply = mcp.receive();
        assert!(reply["id"] == 77 && text(&reply["error"], "message").contains("cannot be read"), "{reply}");
    }
}

#[test]
fn bytes_and_mode_are_kept() {
    let world = World::usual();
    let (nonce, mut mcp) = (world.dispatch("coder"), world.mcp("coder"));
    let cases: [(&[u8], &[u8], u32); 3] = [
        (b"\xef\xbb\xbfa\r\nX\nb\rc", b"\xef\xbb\xbfa\r\n$& $$ \\1\nb\rc", 0o644),
        (b"#!/bin/sh\nX\n", b"#!/bin/sh\n$& $$ \\1\n", 0o755),
        (b"caf\xe9 X", b"caf\xe9 $& $$ \\1", 0o440),
    ];
    for (index, (before, after, mode)) in cases.into_iter().enumerate() {
        let path = format!("src/{index}");
        world.write(&path, before);
        fs::set_permissions(world.path(&path), Permissions::from_mode(mode)).unwrap();
        let staged = mcp.ok("edit_file", edit(&nonce, &path, &sha256(before), "X", "$& $$ \\1"));
        world.ctl(&["staged", "approve", &text(&staged, "sid")]).ok();
        assert_eq!(
            (fs::read(world.path(&path)).unwrap(), world.path(&path).metadata().unwrap().mode() & 0o7777),
            (after.into(), mode)
        );
    }
}

#[test]
fn an_edit_that_does_not_fit_says_why() {
    let world = World::usual();
    world.write("src/a", "x\r\ny\r\nx\r\n");
    let (nonce, mut mcp, base) = (world.dispatch("coder"), world.mcp("coder"), world.base("src/a"));
    mcp.refused("edit_file", edit(&nonce, "src/a", &base, "x", "z"), "more than once");
    mcp.refused("edit_file", edit(&nonce, "src/a", &base, "x\ny", "z"), "line endings");
    mcp.refused("edit_file", edit(&nonce, "src/none", "absent", "x", "z"), "does not exist");
}

#[test]
fn a_binary_file_can_be_deleted() {
    let world = World::usual();
    world.write("src/logo.png", b"\x89PNG\0\xff");
    let (nonce, mut mcp) = (world.dispatch("coder"), world.mcp("coder"));
    let base = mcp.ok("read_file_hashed", json!({"path": "src/logo.png"}))["base_sha256"].take();
    let staged = mcp
        .ok("delete_file", json!({"dispatch": nonce, "path": "src/logo.png", "base_sha256": base, "rationale": "old"}));
    assert_has(world.ctl(&["staged", "show", &text(&staged, "sid")]).ok(), "delete src/logo.png");
    world.ctl(&["staged", "approve", &text(&staged, "sid")]).ok();
    assert!(!world.path("src/logo.png").exists());
}

#[test]
fn an_agents_text_cannot_steer_a_terminal_or_forge_a_line() {
    let world = World::usual();
    let (nonce, mut mcp, evil) = (world.dispatch("coder"), world.mcp("coder"), "\x1b[2J\u{202e}\u{9b}\r\nforged");
    let mut arguments = write(&world, &nonce, &format!("src/{evil}"), "\x1b[2J\u{202e}\0\rhidden\n");
    arguments["rationale"] = format!("{evil} {nonce}").into();
    mcp.ok("write_file", arguments);
    mcp.refused("write_file", write(&world, &nonce, evil, ""), "write_scopes");
    assert_has(world.ctl(&["staged", "show"]).ok(), r"+\u{1b}[2J\u{202e}\u{0}\rhidden");
    let commands: [&[&str]; 5] =
        [&["staged", "list"], &["staged", "show"], &["log"], &["log", "--json"], &["staged", "list", "--json"]];
    wait_until("the refusal in the log", || world.runner_log().contains("refused"));
    for output in commands.map(|command| world.ctl(command).ok()).into_iter().chain([world.runner_log()]) {
        assert_has(&output, "forged");
        assert!(
            !output.contains(['\x1b', '\u{202e}', '\u{9b}', '\r'])
                && !output.contains("\nforged")
                && !output.contains(&nonce),
            "{output}"
        );
    }
}

#[test]
fn a_long_diff_comes_in_pages_with_the_digest_last() {
    let world = World::usual();
    let content = (0..5000).map(|line| format!("line {line}\n")).collect::<String>() + &"x".repeat(3_000_000);
    let nonce = world.dispatch("coder");
    world.stage(&nonce, "src/big", &content).ok();
    let first = world.ctl(&["staged", "show"]).ok();
    assert!(first.len() < 30_000 && !first.contains("digest"));
    let pages = first.split(" of ").last().unwrap().split(';').next().unwrap();
    let name = first.split("staged show ").last().unwrap().split(' ').next().unwrap();
    assert_has(world.ctl(&["staged", "show", name, "--page", pages]).ok(), "\ndigest ");
    assert_eq!(world.ctl(&["staged", "show", "--content"]).ok(), content);
    world.stage(&nonce, "src/big", &content.replace("line 1\n", "line !\n")).ok();
    world.ctl(&["staged", "show", name, "--page", pages]).refused("no such staged change");
    assert!(!world.ctl(&["staged", "show", "--page", pages]).ok().contains("digest "));
}

#[test]
fn the_orchestrator_applies_artifacts() {
    let world = World::usual();
    let nonce = world.dispatch("producer");
    let artifact = world.proposal(&nonce, "src/a", Some("a\n")).to_string();
    assert_eq!(world.ctl_with(&["apply", "-", "--dry-run", "--json"], artifact.as_bytes()).json()["written"], false);
    assert!(!world.path("src").exists());
    world.write(world.outside("a.json"), format!("\u{feff}{artifact}\r\n"));
    world.ctl(&["apply", world.outside("a.json").to_str().unwrap()]).ok();
    assert_eq!(world.read("src/a"), "a\n");
    world.ctl_with(&["apply", "-"], artifact.as_bytes()).refused("exists already");
    world.ctl_with(&["apply", "-"], world.proposal(&nonce, "src/a", None).to_string().as_bytes()).ok();
    assert_eq!(
        (world.path("src/a").exists(), world.rows("delete-proposal").len(), world.rows("apply-proposal-refused").len()),
        (false, 1, 1)
    );
}

#[test]
fn the_server_describes_the_agents_rights_and_remembers_its_requests() {
    let world = World::usual();
    let (nonce, mut mcp) = (world.dispatch("coder"), world.mcp("coder"));
    let tools = mcp.request("tools/list", json!({}))["result"]["tools"].take();
    let edit_file = tools.as_array().unwrap().iter().find(|tool| tool["name"] == "edit_file").unwrap();
    assert_has(text(edit_file, "description"), "src/");
    let reply = mcp.call("write_file", write(&world, &nonce, "src/a", "a")).unwrap();
    let id = json!({"request_id": serde_json::from_str::<Value>(&reply).unwrap()["id"]});
    assert_eq!(mcp.call("request_status", id.clone()), Ok(reply));
    world.mcp("coder").refused("request_status", id, "not one of this server's");

    let mut reader = Mcp::start(world.command(world.path(".agentteams/bin/agentteams-mcp")).args([
        "--agent",
        "coder",
        "--tools",
        "read_file_hashed",
    ]));
    reader.refused("write_file", write(&world, &nonce, "src/b", "b"), "has no tool");
}

#[test]
fn the_demo_needs_no_bus_and_leaves_nothing() {
    as_normal_user(|| {
        let mut world = World::new();
        fs::create_dir(world.outside("tmp")).unwrap();
        world.env.push(("TMPDIR".into(), world.outside("tmp").into()));
        let output = world.ctl(&["demo"]).ok();
        for part in [
            "-Hello, wrold!",
            "landed src/greeting.txt",
            "refused: tests/expected.txt is outside",
            "The ledger verifies",
        ] {
            assert_has(&output, part);
        }
        assert_eq!(
            world.run(&["find", world.outside("").to_str().unwrap(), "-mindepth", "2"]).ok().trim(),
            world.root.to_str().unwrap()
        );
        if output.contains("Skipped") {
            return skip("this host cannot build a sandbox");
        }
        assert_has(&output, "the test passes\n   The real src/greeting.txt says: Hello, wrold!");
    });
}
