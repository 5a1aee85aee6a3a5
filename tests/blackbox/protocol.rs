//! The queue as a client that knows only its description sees it.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

#[track_caller]
fn assert_keys(value: &Value, keys: &str) {
    keys.split(' ').for_each(|key| assert!(value.get(key).is_some(), "no {key} in {value}"));
}

#[test]
fn the_test_client_opens_the_sealed_example() {
    let vector: Value = serde_json::from_slice(include_bytes!("../vectors/sealed/vector.json")).unwrap();
    let file = include_bytes!("../vectors/sealed/9ddf8105aa805536a9171dcdb77f1816.sealed");
    let key = hex::decode(text(&vector, "reply_key_hex")).unwrap();
    assert_eq!(unseal(&key, &text(&vector, "request_id"), file), text(&vector, "plaintext").as_bytes());
}

#[test]
fn every_kind_gets_its_documented_result() {
    let world = World::usual();
    let envelope = world.send(json!({"kind": "issue-dispatch", "agent": "producer"})).answer();
    assert_keys(&envelope, "id kind ok result queue_wait_ms serve_ms");
    let applied = world.apply(&text(&envelope["result"], "nonce"), "src/a", "a").ok();
    assert_keys(&applied, "agent path base_sha256 new_sha256 gates written");

    let nonce = world.dispatch("coder");
    let [first, second] = ["src/b", "src/c"].map(|path| world.stage(&nonce, path, "é").ok());
    assert_keys(&first, "agent path base_sha256 new_sha256 gates written staged sid kind bytes expires");
    let listed = world.send(json!({"kind": "list-staged"})).ok();
    assert_keys(&listed["staged"][1], "sid agent kind path bytes content_sha256 gates expires");
    let shown = world.send(json!({"kind": "show-staged", "sid": first["sid"]})).ok();
    assert_eq!(
        (&shown["artifact"]["content"], shown["artifact"].get("dispatch"), &shown["bytes"]),
        (&json!("é"), None, &json!(2))
    );
    let landed = world.send(json!({"kind": "apply-staged", "sid": first["sid"]})).ok();
    assert_eq!((&landed["sid"], &landed["written"], world.read("src/b")), (&first["sid"], &json!(true), "é".into()));
    let rejected = world.send(json!({"kind": "reject-staged", "sid": second["sid"], "reason": "no"})).ok();
    assert_eq!(
        [&rejected["sid"], &rejected["path"], &rejected["rejected"]],
        [&second["sid"], &json!("src/c"), &json!(true)]
    );
    assert_eq!(world.send(json!({"kind": "verify-ledger"})).ok()["problems"], json!([]));

    let folders = [
        ".agentteams-queue/requests",
        ".agentteams-queue/acks",
        ".agentteams-status/results",
        ".agentteams/queue-results",
    ];
    wait_until("acknowledged results to go", || {
        folders.iter().all(|it| fs::read_dir(world.path(it)).unwrap().count() == 0)
    });
}

#[test]
fn a_result_over_the_limit_is_cut() {
    let world = World::usual();
    let staged = world.stage(&world.dispatch("coder"), "src/big", &"x".repeat(3 << 20)).ok();
    let envelope = world.send(json!({"kind": "show-staged", "sid": staged["sid"]})).answer();
    assert_eq!((&envelope["result_cut"], &envelope["result"]["path"]), (&json!(true), &json!("src/big")));
}

#[test]
fn the_channel_and_the_nonce_decide_who_asks() {
    let world = World::usual();
    let (coder, producer) = (world.dispatch("coder"), world.dispatch("producer"));
    let stage = |nonce: &str| json!({"kind": "stage-proposal", "artifact": world.proposal(nonce, "src/a", Some("a"))});
    let [unknown, anothers] =
        [&"0".repeat(32), &producer].map(|nonce| world.send_as("coder", stage(nonce)).answer()["error"].take());
    assert!(unknown.is_string() && unknown == anothers);
    world.send_as("producer", stage(&producer)).refused("not in mcp_grants");
    world.apply(&coder, "src/a", "a").refused("must ask through its own MCP tools");
    world.send(stage(&coder)).refused("not served on the orchestrator channel");
    let sid = world.send_as("coder", stage(&coder)).ok()["sid"].take();
    for request in [
        json!({"kind": "apply-staged", "sid": sid}),
        json!({"kind": "issue-dispatch", "agent": "coder"}),
        json!({"kind": "verify-ledger"}),
    ] {
        world.send_as("coder", request).refused("not served on the MCP channel");
    }
    world.send_bytes(json!({"kind": "apply-staged", "sid": sid}).to_string().as_bytes()).refused("no reply_key");
    let mut claimed = world.proposal(&producer, "src/a", Some("a"));
    claimed["agent"] = "coder".into();
    world.send(json!({"kind": "apply-proposal", "artifact": claimed})).refused("another agent");
    world.ctl(&["dispatch", "codr"]).refused("its agents are: coder, producer");
    assert!(!world.path("src").exists());
}

#[test]
fn a_tool_that_is_not_granted_is_refused_by_the_runner() {
    let mut brief = World::usual_brief();
    brief["mcp_grants"]["coder"]["tools"] = json!(["write_file"]);
    let world = World::serving(&brief);
    world.write("src/a", "a");
    let (nonce, mut mcp) = (world.dispatch("coder"), world.mcp("coder"));
    mcp.refused(
        "delete_file",
        json!({"dispatch": nonce, "path": "src/a", "base_sha256": sha256("a"), "rationale": "r"}),
        "does not have delete_file",
    );
    world.stage(&nonce, "src/a", "b").ok();
}

#[test]
fn uses_and_attempts_run_out_and_a_restart_gives_none_back() {
    let mut brief = World::usual_brief();
    brief["agent_policies"]["coder"]["max_uses"] = 2.into();
    let mut world = World::serving(&brief);
    let (spender, fumbler) = (world.dispatch("coder"), world.dispatch("coder"));
    world.stage(&spender, "src/a", "a").ok();
    (0..8).for_each(|_| world.stage(&fumbler, "elsewhere", "a").refused("write_scopes"));
    world.kill();
    world.start();
    world.stage(&spender, "src/b", "b").ok();
    world.stage(&spender, "src/c", "c").refused("spent its 2 uses");
    world.stage(&fumbler, "src/c", "c").refused("8 of its attempts");
}

#[test]
fn a_malformed_request_is_refused_and_the_runner_goes_on() {
    let world = World::usual();
    let key = format!(r#""reply_key": "{}""#, "07".repeat(32));
    for (request, cause) in [
        (format!(r#"{{{key}, "kind": {}{}}}"#, "[".repeat(5000), "]".repeat(5000)), "levels deep"),
        (format!(r#"{{{key}, "kind": "issue-dispatch", "agent": "\ud800"}}"#), "not valid JSON"),
        (format!(r#"{{{key}, "kind": "list-staged", "kind": "verify-ledger"}}"#), "duplicate key"),
        (format!(r#"{{{key}, "kind": "apply-proposal", "artifact": {{}}, "dryrun": true}}"#), "unknown field `dryrun`"),
        (format!(r#"{{{key}, "kind": "format-disk"}}"#), "unknown variant"),
        (format!(r#"{{{key}, "kind": "apply-proposal", "artifact": 7}}"#), "no \"dispatch\""),
        ("[]".into(), "one JSON object"),
        (String::new(), "not valid JSON"),
    ] {
        world.send_bytes(request.as_bytes()).refused(cause);
    }
    world.send_bytes(b"\xff\xfe{").refused("not UTF-8");
    let mut artifact = world.proposal(&world.dispatch("producer"), "src/a", Some("a"));
    artifact["content"] = 7.into();
    world.send(json!({"kind": "apply-proposal", "artifact": artifact})).refused("content: invalid type");
}

#[test]
fn a_request_that_is_withdrawn_rewritten_or_no_file_does_no_harm() {
    let world = World::usual();
    let nonce = world.dispatch("producer");
    world.write(".agentteams-queue/requests/notes.txt", "not a request");
    world.signal(Signal::STOP);
    let [withdrawn, rewritten, fifo, link] =
        ["src/a", "src/b", "src/c", "src/d"].map(|path| world.apply(&nonce, path, "x"));
    fs::write(&rewritten.file, "{").unwrap();
    fs::rename(&link.file, world.outside("request")).unwrap();
    [&withdrawn, &fifo].iter().for_each(|sent| fs::remove_file(&sent.file).unwrap());
    world.run(&["mkfifo", fifo.file.to_str().unwrap()]).ok();
    std::os::unix::fs::symlink(world.outside("request"), &link.file).unwrap();
    world.signal(Signal::CONT);
    [rewritten, fifo, link].iter().for_each(|sent| sent.refused("cannot be read"));
    assert_eq!((withdrawn.poll(), world.path("src").exists()), (None, false));
    assert_eq!(world.read(".agentteams-queue/requests/notes.txt"), "not a request");
}

#[test]
fn dependent_writes_are_served_in_order() {
    let mut world = World::usual();
    let nonce = world.dispatch("producer");
    let chain = |world: &World, steps: std::ops::Range<usize>, pause: Duration| {
        let link = |step: usize| {
            let mut artifact = world.proposal(&nonce, "src/a", Some(&(step + 1).to_string()));
            artifact["base_sha256"] = sha256(step.to_string()).into();
            std::thread::sleep(pause);
            world.send(json!({"kind": "apply-proposal", "artifact": artifact}))
        };
        steps.map(link).collect::<Vec<_>>()
    };
    world.write("src/a", "0");
    world.signal(Signal::STOP);
    let while_running = chain(&world, 0..50, Duration::ZERO);
    world.signal(Signal::CONT);
    while_running.iter().for_each(|sent| drop(sent.ok()));
    world.stop();
    // Without inotify the order comes from file times, which the kernel keeps only to a few milliseconds.
    let while_stopped = chain(&world, 50..60, Duration::from_millis(11));
    world.start();
    while_stopped.iter().for_each(|sent| drop(sent.ok()));
    assert_eq!(world.read("src/a"), "60");
}

#[test]
fn requests_behind_an_overflow_of_inotify_are_served() {
    let world = World::usual();
    let limit: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
    let names = ["a", "b"].map(|name| world.path(".agentteams-queue/requests").join(name));
    fs::write(&names[0], "").unwrap();
    world.signal(Signal::STOP);
    (0..limit).for_each(|turn| fs::rename(&names[turn % 2], &names[1 - turn % 2]).unwrap());
    let sent: Vec<_> = (0..20).map(|_| world.send(json!({"kind": "issue-dispatch", "agent": "coder"}))).collect();
    world.signal(Signal::CONT);
    sent.iter().for_each(|sent| drop(sent.ok()));
}

#[test]
fn the_queue_may_be_removed_and_made_again() {
    let world = World::usual();
    let nonce = world.dispatch("coder");
    fs::remove_dir(world.path(".agentteams-queue/mcp-requests")).unwrap();
    fs::create_dir_all(world.path(".agentteams-queue/mcp-requests")).unwrap();
    world.stage(&nonce, "src/a", "a").ok();
    world.git(&["init", "-q"]);
    assert_eq!(world.git(&["status", "--porcelain"]), "?? brief.json\n");
    world.git(&["clean", "-fdxq", "-e", "brief.json"]);
    assert_eq!(world.staged().len(), 1);
    assert_eq!(world.mcp("coder").ok("read_file_hashed", json!({"path": "src/a", "dispatch": nonce}))["content"], "a");
}

#[test]
fn unmarked_requests_and_unread_results_are_dropped_in_time() {
    let mut world = World::usual();
    world.stop();
    assert!(
        !world.path(".agentteams-status/heartbeat").exists() && !world.path(".agentteams/runner.heartbeat").exists()
    );
    let aged = [
        ("-queue/requests", "json", 61),
        ("-queue/requests", "json", 10),
        ("-status/results", "sealed", 301),
        ("-status/results", "sealed", 200),
    ];
    let files = aged.map(|(folder, suffix, age)| {
        let path = world.path(&format!(".agentteams{folder}/{age:032}.{suffix}"));
        File::create(&path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
        path
    });
    world.start();
    world.dispatch("coder");
    assert_eq!(files.map(|path| path.exists()), [false, true, false, true]);
}
