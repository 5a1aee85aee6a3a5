//! The read tools, through the real MCP server.

use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{CWD, FileType, Mode, RenameFlags};
use serde_json::{Value, json};

use crate::support::{Mcp, World, as_normal_user, assert_has, sha256, text};

const FILE_TOOLS: [&str; 3] = ["read_file", "read_file_hashed", "stat"];

/// Reads without a dispatch need no runner.
fn project(files: &[(&str, &str)]) -> (World, Mcp) {
    let world = World::new();
    world.enrol(&World::usual_brief());
    files.iter().for_each(|(path, content)| world.write(path, content));
    let mcp = world.mcp("coder");
    (world, mcp)
}

fn at(path: &str) -> Value {
    json!({"path": path})
}

fn pattern(pattern: &str) -> Value {
    json!({"pattern": pattern})
}

#[test]
fn a_whole_read_is_exact_or_gives_only_the_hash() {
    let saved = "\u{feff}a\r\nb\nno final newline";
    let (world, mut mcp) = project(&[("src/credentials_test.py", saved)]);
    let whole =
        json!({"path": "src/credentials_test.py", "exists": true, "base_sha256": sha256(saved), "content": saved});
    for spelling in ["./src//credentials_test.py", world.path("src/credentials_test.py").to_str().unwrap()] {
        assert_eq!(mcp.ok("read_file_hashed", at(spelling)), whole);
    }
    let absent = json!({"path": "new/a", "exists": false, "base_sha256": "absent", "content": null});
    assert_eq!(mcp.ok("read_file_hashed", at("new/a")), absent);
    for (bytes, why) in [(&b"\x89PNG\0"[..], "binary"), (b"caf\xe9", "not UTF-8"), (&[b'a'; 5 << 20], "too large")] {
        world.write("file", bytes);
        assert_eq!(mcp.ok("read_file_hashed", at("file"))["content"], Value::Null);
        assert_has(text(&mcp.ok("read_file_hashed", at("file")), "note"), why);
        for tool in FILE_TOOLS {
            assert_eq!(mcp.ok(tool, at("file"))["base_sha256"], sha256(bytes));
        }
    }
}

#[test]
fn a_few_lines_of_a_long_file_make_a_small_reply_and_pages_join_up() {
    let long: String = (1..=3000).map(|line| format!("{line:<59}\n")).collect();
    let (_world, mut mcp) = project(&[("long", &long), ("wide", &"é".repeat(100_000))]);
    let reply = mcp.call("read_file", json!({"path": "long", "offset": 1000, "limit": 2})).unwrap();
    assert!(reply.len() < 2 * 60 + 200, "{reply}");
    let reply: Value = serde_json::from_str(&reply).unwrap();
    assert_eq!((text(&reply, "content"), &reply["total_lines"]), (long[999 * 60..1001 * 60].into(), &3000.into()));

    let (mut joined, mut offset) = (String::new(), json!(1));
    while !offset.is_null() {
        let page = mcp.ok("read_file", json!({"path": "long", "offset": offset}));
        joined += &text(&page, "content");
        assert_eq!(page["truncated"] == true, joined.len() < long.len());
        offset = page["next_offset"].clone();
    }
    assert_eq!(joined, long);
    assert_has(text(&mcp.ok("read_file", at("wide")), "note"), "line 1 is too long");
}

#[test]
fn searches_follow_globs_and_ignore_files() {
    let (_world, mut mcp) = project(&[
        (".gitignore", "\u{feff}/target\r\n*.log\r\n"),
        ("src/.gitignore", "!kept.log\n"),
        ("src/a.rs", "one\r\nNeedle\r\n"),
        ("src/deep/b.py", "needle\n"),
        ("src/deep/lost.log", "needle\n"),
        ("src/kept.log", "needle\n"),
        ("src/picture", "\0needle\n"),
        ("target/c.rs", "needle\n"),
    ]);
    let mut grep = |arguments| mcp.ok("grep", arguments)["matches"].clone();
    assert_eq!(grep(pattern("needle")), json!(["src/deep/b.py:1:needle", "src/kept.log:1:needle"]));
    assert_eq!(
        grep(json!({"pattern": "^needle$", "ignore_case": true, "glob": "*.{rs,c}"})),
        json!(["src/a.rs:2:Needle"])
    );
    assert_eq!(grep(json!({"pattern": "needle", "glob": "!deep"})), json!(["src/kept.log:1:needle"]));
    assert_eq!(grep(json!({"pattern": "needle", "path": "src/deep"})), json!(["src/deep/b.py:1:needle"]));
    assert_eq!(grep(json!({"pattern": "needle", "path": "target"})), json!(["target/c.rs:1:needle"]));
    assert_eq!(grep(json!({"pattern": "needle", "path": "src/deep/lost.log"})), json!(["src/deep/lost.log:1:needle"]));
    assert_eq!(mcp.ok("find", pattern("*.rs")), json!({"paths": ["src/a.rs"]}));
    assert_eq!(mcp.ok("find", pattern("src/**/*.py")), json!({"paths": ["src/deep/b.py"]}));
    assert_eq!(mcp.ok("find", json!({"pattern": "deep/*", "path": "src"})), json!({"paths": ["src/deep/b.py"]}));
    assert_eq!(mcp.ok("list_dir", json!({})), json!({"entries": [".gitignore", "src/", "target/"]}));

    mcp.refused("grep", pattern("needle("), "regex");
    mcp.refused("find", pattern("[a"), "write a glob");
    mcp.refused("grep", json!({"pattern": "a", "context": 3}), "context");
    mcp.refused("list_dir", at("nowhere"), "does not exist");
    mcp.refused("read_file", at("src"), "use list_dir");
}

#[test]
fn long_results_are_cut_in_path_order_and_say_so() {
    let (world, mut mcp) = project(&[("wide", &format!("{0}pin{0}", "é".repeat(5000)))]);
    (0..1100).for_each(|number| world.write(format!("many/{number:04}"), "hit\n"));
    let reply = mcp.ok("grep", pattern("hit"));
    assert_eq!(reply["matches"], json!((0..200).map(|number| format!("many/{number:04}:1:hit")).collect::<Vec<_>>()));
    for reply in [reply, mcp.ok("find", pattern("*")), mcp.ok("list_dir", at("many"))] {
        assert_eq!(reply["truncated"], true);
        assert_has(text(&reply, "note"), "only the first");
    }
    let reply = mcp.call("grep", pattern("pin")).unwrap();
    assert!(reply.contains("épiné") && reply.len() < 400, "{reply}");
}

#[test]
fn no_tool_shows_what_is_denied_by_any_name() {
    let denied = [".env", "a/Server.PEM", "a/.ssh/config", ".claude/settings.json", "a/.git/config", ".hg/hgrc"];
    let (world, mut mcp) = project(&[("a/.env.example", "secret"), (".claude/references/r.md", "secret")]);
    denied.iter().for_each(|path| world.write(path, "secret"));
    world.write(world.outside("file"), "secret");
    let targets = [".env", "a/.ssh/config", "a/../brief.json", "missing.key", "../../file", "loop"];
    let links = ["to-env", "to-ssh", "to-brief", "dangling", "up", "loop"];
    targets.iter().zip(links).for_each(|(target, link)| symlink(target, world.path(link)).unwrap());
    symlink(world.outside(""), world.path("out")).unwrap();
    symlink("a/.env.example", world.path("named.key")).unwrap();
    symlink(world.path("a"), world.path("inside")).unwrap();

    let others = ["brief.json", "out/file", "named.key", "inside/Server.PEM", "../x", "/etc/hostname"];
    for path in denied.into_iter().chain(links).chain(others) {
        for tool in FILE_TOOLS.into_iter().chain(["list_dir"]) {
            mcp.call(tool, at(path)).expect_err(path);
        }
        for tool in ["grep", "find"] {
            mcp.call(tool, json!({"pattern": ".*", "path": path})).expect_err(path);
        }
    }
    assert_eq!(mcp.ok("grep", pattern("secret|write_policy")), json!({"matches": ["a/.env.example:1:secret"]}));
    assert_eq!(mcp.ok("find", pattern("*")), json!({"paths": ["a/", "a/.env.example", "inside"]}));
    assert_eq!(mcp.ok("list_dir", at("inside")), json!({"entries": [".env.example"]}));
    assert_eq!(mcp.ok("read_file", at("inside/.env.example"))["path"], "a/.env.example");
    assert_eq!(mcp.ok("read_file", at(".claude/references/r.md"))["content"], "secret");
}

#[test]
fn a_link_or_fifo_swapped_in_during_a_read_is_never_followed_or_waited_for() {
    let (world, mut mcp) = project(&[("dir/file", "plain"), ("other", "plain"), (".aws/file", "secret")]);
    symlink(".aws", world.path("link")).unwrap();
    rustix::fs::mknodat(CWD, world.path("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    mcp.refused("read_file", at("fifo"), "not a regular file");
    assert_eq!(mcp.ok("stat", at("fifo"))["type"], "special");

    let done = AtomicBool::new(false);
    let replies: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                for (a, b) in [("dir", "link"), ("other", "fifo")] {
                    rustix::fs::renameat_with(CWD, world.path(a), CWD, world.path(b), RenameFlags::EXCHANGE).unwrap();
                }
            }
        });
        let calls = [("read_file", at("dir/file")), ("read_file", at("other")), ("grep", pattern("."))];
        let replies = calls.into_iter().cycle().take(600).map(|(tool, arguments)| mcp.call(tool, arguments)).collect();
        done.store(true, Ordering::Relaxed);
        replies
    });
    assert!(replies.iter().flatten().any(|reply| reply.contains("plain")));
    assert!(!replies.iter().flatten().any(|reply| reply.contains("secret")));
}

#[test]
fn a_search_says_what_it_could_not_read() {
    as_normal_user(|| {
        let (world, mut mcp) = project(&[("open", "hit"), ("closed", "hit")]);
        rustix::fs::chmod(world.path("closed"), Mode::empty()).unwrap();
        let reply = mcp.ok("grep", pattern("hit"));
        assert_eq!(reply["matches"], json!(["open:1:hit"]));
        assert_has(text(&reply, "skipped"), "cannot read closed");
    });
}

#[test]
fn a_dispatch_sees_its_own_staged_changes_and_nobody_else_does() {
    let world = World::usual();
    ["src/changed", "src/deleted"].iter().for_each(|path| world.write(path, "old word\n"));
    let (mut mcp, dispatch) = (world.mcp("coder"), world.dispatch("coder"));
    let change = |path| json!({"dispatch": dispatch, "path": path, "base_sha256": world.base(path), "rationale": "r"});
    mcp.ok("delete_file", change("src/deleted"));
    for path in ["src/changed", "src/new/file"] {
        let mut write = change(path);
        write["content"] = "new word\n".into();
        mcp.ok("write_file", write);
    }
    let mut seen = |tool, mut arguments: Value, dispatch: Option<&str>| {
        dispatch.into_iter().for_each(|dispatch| arguments["dispatch"] = dispatch.into());
        mcp.ok(tool, arguments)
    };
    let own = Some(dispatch.as_str());
    assert_eq!(
        seen("grep", pattern("word"), own)["matches"],
        json!(["src/changed:1:new word", "src/new/file:1:new word"])
    );
    assert_eq!(seen("list_dir", at("src"), own)["entries"], json!(["changed", "new/"]));
    assert_eq!(seen("find", json!({"pattern": "*", "path": "src/new"}), own)["paths"], json!(["src/new/file"]));
    assert_eq!(seen("stat", at("src/deleted"), own)["base_sha256"], "absent");
    for tool in FILE_TOOLS {
        assert_eq!(seen(tool, at("src/changed"), own)["base_sha256"], sha256("new word\n"));
    }
    for other in [None, Some(world.dispatch("coder").as_str())] {
        let on_disk = json!(["src/changed:1:old word", "src/deleted:1:old word"]);
        assert_eq!(seen("grep", pattern("word"), other)["matches"], on_disk);
    }
}

#[test]
fn a_server_without_an_agent_reads_for_the_one_that_each_call_names() {
    let (world, _) = project(&[("a", "word"), (".env", "word")]);
    let mut command = world.command(world.path(".agentteams/bin/agentteams-mcp"));
    let mut mcp = Mcp::start(command.args(["--tools", "read_file_hashed"]));
    assert_eq!(mcp.ok("grep", json!({"agent": "coder", "pattern": "word"})), json!({"matches": ["a:1:word"]}));
    mcp.refused("read_file", json!({"agent": "coder", "path": ".env"}), "credentials");
}
