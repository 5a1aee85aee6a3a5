//! Input at each limit is served, and input past it is refused, by a runner whose memory is capped.

use std::fs::File;

use serde_json::{Value, json};

use crate::support::{Sent, World, assert_has, memory, text, wait_until};

const MIB: usize = 1 << 20;
/// 192 MiB.
const CAP: &[&str] = &["prlimit", "--data=201326592"];

/// With a nonce of `producer`.
fn capped(brief: &Value) -> (World, String) {
    let mut world = World::new();
    world.enrol(brief);
    world.start_under(CAP);
    let nonce = world.dispatch("producer");
    (world, nonce)
}

fn grow(file: std::path::PathBuf, bytes: u64) {
    File::options().write(true).open(file).unwrap().set_len(bytes).unwrap();
}

fn apply(world: &World, artifact: Value) -> Sent {
    world.send(json!({"kind": "apply-proposal", "artifact": artifact}))
}

#[test]
fn a_request_may_have_8_mib() {
    let (mut world, _) = capped(&World::usual_brief());
    let request = json!({"kind": "list-staged", "reply_key": "07".repeat(32)}).to_string();
    let padded = |bytes: usize| request.clone() + &" ".repeat(bytes - request.len());
    world.send_bytes(padded(8 * MIB).as_bytes()).ok();
    world.send_bytes(padded(8 * MIB + 1).as_bytes()).refused("larger than 8 MiB");

    world.stop();
    let sparse = world.send_bytes(request.as_bytes());
    grow(sparse.file.clone(), 1 << 36);
    world.start_under(CAP);
    sparse.refused("larger than 8 MiB");
    world.ctl(&["apply", "/dev/zero"]).refused("larger than 8 MiB");
}

#[test]
fn a_request_of_tiny_values_is_refused_before_it_takes_much_memory() {
    let (world, nonce) = capped(&World::usual_brief());
    let deep = r#"{"":"#.repeat(60) + "0" + &"}".repeat(60);
    for value in ["0", "[[0]]", r#"{"":0}"#, &deep] {
        let hundred = format!("[{}0],", format!("{value},").repeat(100));
        let request = format!("[{}0]", hundred.repeat((8 * MIB - 3) / hundred.len()));
        world.send_bytes(request.as_bytes()).refused("too many values");
    }
    // Just below the limit, a request gets as far as having its artifact read.
    let artifact = json!({"kind": "change-proposal", "dispatch": nonce, "gates": vec![json!({"": 0}); 40_000]});
    apply(&world, artifact).refused("gates[0]");
    let peak = memory(world.runner_pid(), "VmHWM");
    assert!(peak < 128.0, "{peak} MiB");
}

#[test]
fn json_may_be_64_levels_deep() {
    let (world, _) = capped(&World::usual_brief());
    let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    world.send_bytes(nested(64).as_bytes()).refused("one JSON object");
    for depth in [65, 4 * MIB] {
        world.send_bytes(nested(depth).as_bytes()).refused("more than 64 levels");
    }
    world.ctl_with(&["apply", "-"], nested(MIB).as_bytes()).refused("more than 64 levels");
}

#[test]
fn a_file_may_have_4_mib() {
    let (world, nonce) = capped(&World::usual_brief());
    let full = "a".repeat(4 * MIB - 1) + "z";
    world.apply(&nonce, "src/a", &format!("{full}!")).refused("larger than 4 MiB");
    world.apply(&nonce, "src/a", &full).ok();
    let edit = json!({
        "kind": "edit-proposal", "dispatch": nonce, "path": "src/a", "base_sha256": world.base("src/a"),
        "edits": [{"old": "z", "new": "zz"}], "rationale": "a test"
    });
    apply(&world, edit).refused("larger than 4 MiB");
    assert!(world.read("src/a") == full);

    let delete = world.proposal(&nonce, "src/a", None);
    grow(world.path("src/a"), 1 << 36);
    apply(&world, delete).refused("larger than 4 MiB");
}

#[test]
fn a_path_may_have_4096_bytes_with_its_terminator() {
    let (world, nonce) = capped(&World::usual_brief());
    let path = |bytes: usize| format!("src/{}", format!("{}/", "d".repeat(199)).repeat(20)) + &"f".repeat(bytes - 4004);
    world.apply(&nonce, &path(4095), "deep").ok();
    assert_eq!(world.run(&["cat", &path(4095)]).ok(), "deep");
    for long in [path(4096), path(4097), "src/".repeat(MIB) + "a"] {
        world.apply(&nonce, &long, "").refused("use a shorter one");
    }
    world.apply(&nonce, &format!("src/{}", "n".repeat(255)), "").ok();
    world.apply(&nonce, &format!("src/{}", "n".repeat(256)), "").refused("longer than 255 bytes");
}

#[test]
fn what_goes_into_the_ledger_is_short() {
    let mut brief = World::usual_brief();
    brief["agent_policies"]["producer"]["commands"] = json!([{"prefix": ["echo"], "args": "any"}]);
    let (world, nonce) = capped(&brief);
    let with_rationale = |bytes: usize| {
        let mut artifact = world.proposal(&nonce, "src/a", Some("a"));
        artifact["rationale"] = "r".repeat(bytes).into();
        apply(&world, artifact)
    };
    with_rationale((16 << 10) + 1).refused("longer than 16 KiB");
    let artifact =
        json!({"kind": "command-request", "dispatch": nonce, "argv": ["echo", "a".repeat(MIB)], "purpose": ""});
    world.send(json!({"kind": "run-request", "artifact": artifact})).refused("longer than 64 KiB");
    apply(&world, json!({"kind": "k".repeat(MIB), "dispatch": nonce, "path": "p".repeat(MIB)})).refused("malformed");
    world.send(json!({"kind": "k".repeat(MIB)})).refused("malformed");
    let ledger = world.state("proposal-ledger.jsonl").metadata().unwrap().len();
    assert!(ledger < 12 << 10, "{ledger} bytes");
    with_rationale(16 << 10).ok();
}

#[test]
fn a_command_keeps_256_kib_of_each_stream_and_ends_at_its_timeout() {
    let mut brief = World::usual_brief();
    brief["agent_policies"]["producer"]["commands"] =
        json!([{"prefix": ["head", "-c", "300M", "/dev/zero"]}, {"prefix": ["yes"], "timeout": 1}]);
    let (world, nonce) = capped(&brief);
    for (argv, exit) in [(json!(["head", "-c", "300M", "/dev/zero"]), Value::Null), (json!(["yes"]), json!(3))] {
        let artifact = json!({"kind": "command-request", "dispatch": nonce, "argv": argv, "purpose": "a test"});
        let answer = world.send(json!({"kind": "run-request", "artifact": artifact})).answer();
        assert_eq!(answer["exit"], exit, "{}", answer["error"]);
        assert!(text(&answer["result"], "stdout").len() <= 256 << 10);
        assert!(answer["result"]["truncated"] == true || exit == 3);
    }
}

#[test]
fn a_timeout_may_be_7200_seconds() {
    let (world, mut brief) = (World::new(), World::usual_brief());
    brief["agent_policies"]["producer"]["commands"] = json!([{"prefix": ["true"], "timeout": 7200}]);
    world.enrol(&brief);
    world.write("brief.json", brief.to_string().replace("7200", "7201"));
    world.ctl(&["reload", "--yes"]).refused("1 to 7200 seconds");
}

#[test]
fn a_huge_brief_pauses_its_project_and_nothing_else() {
    let (world, nonce) = capped(&World::usual_brief());
    let brief = world.read("brief.json");
    grow(world.path("brief.json"), 1 << 36);
    world.apply(&nonce, "src/a", "a").refused("larger than 8 MiB");
    world.ctl(&["reload", "--yes"]).refused("larger than 8 MiB");
    world.write("brief.json", brief);
    wait_until("the project to resume", || !world.rows("resume").is_empty());
    world.apply(&nonce, "src/a", "a").ok();
}

#[test]
fn the_mcp_server_refuses_too_much_and_goes_on() {
    let world = World::usual();
    let (mut server, nonce) = (world.mcp("coder"), world.dispatch("coder"));
    let mut write = |bytes: usize| {
        let call = json!({"dispatch": nonce, "path": "src/a", "content": "a".repeat(bytes), "base_sha256": "absent", "rationale": ""});
        server.call("write_file", call)
    };
    assert_has(write(8 * MIB).unwrap_err(), "larger than 8 MiB");
    write(1).unwrap();
}
