//! Signed grants: issuing, spending and revoking.

mod adoption;
mod void;

use std::fs;
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::{Sent, World, assert_has, binary, run, text, under_user_manager, wait_until};

const AGENTS: [&str; 4] = ["coder", "second", "third", "fourth"];

/// Four agents that may be granted direct writes, and a gate that runs for `*.checked`.
fn brief() -> Value {
    let mut brief = World::usual_brief();
    brief["proposal_gates"] = json!({"check": {"argv": ["grep", "-q", "good", "{file}"], "glob": "*.checked"}});
    brief["mcp_grants"]["coder"]["approval"] = "direct".into();
    for agent in AGENTS {
        brief["agent_policies"][agent] = brief["agent_policies"]["coder"].clone();
        brief["mcp_grants"][agent] = brief["mcp_grants"]["coder"].clone();
    }
    brief
}

fn grants_file(world: &World) -> PathBuf {
    world.config(&format!("mcp-grants/{}.json", world.id()))
}

fn records(world: &World) -> Vec<Value> {
    serde_json::from_str(&world.read(grants_file(world))).unwrap()
}

/// Writes one of the operator's files, whatever the umask.
fn install(world: &World, path: &std::path::Path, content: &str) {
    let script = r#"umask 077; mkdir -p "${0%/*}" && cat > "$0.new" && mv "$0.new" "$0""#;
    run(world.command("sh").args(["-c", script]).arg(path), content.as_bytes()).ok();
}

fn put(world: &World, records: &[Value]) {
    install(world, &grants_file(world), &json!(records).to_string());
}

/// Issues a grant and gives its record.
fn grant(world: &World, agent: &str, writes: u32) -> Value {
    world.ctl(&["grant", agent, "--max-writes", &writes.to_string(), "--yes"]).ok();
    records(world).pop().unwrap()
}

fn listed(world: &World) -> Vec<Value> {
    world.ctl(&["grants", "--json"]).json()["grants"].as_array().unwrap().clone()
}

/// Writes the bytes that a record's signature covers to a file.
fn payload(world: &World, record: &Value) -> String {
    let (mut fields, file) = (record.clone(), world.outside("payload"));
    fields.as_object_mut().unwrap().remove("signature");
    fields.sort_all_objects();
    world.write(&file, format!("agentteams-mcp-direct-grant-v1|{fields}"));
    file.display().to_string()
}

fn new_key(world: &World, name: &str, options: &[&str]) -> String {
    let key = world.outside(name).display().to_string();
    world.run(&[&["openssl", "genpkey", "-algorithm", "ed25519", "-out", &key], options].concat()).ok();
    key
}

fn signed_with(world: &World, key: &str, mut record: Value) -> Value {
    let (payload, out) = (payload(world, &record), world.outside("signature").display().to_string());
    world.run(&["openssl", "pkeyutl", "-sign", "-rawin", "-inkey", key, "-in", &payload, "-out", &out]).ok();
    record["signature"] = hex::encode(fs::read(out).unwrap()).into();
    record
}

fn changed(record: &Value, changes: Value) -> Value {
    let mut record = record.clone();
    record.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    record
}

/// The record with other terms, signed by openssl with the operator's key.
fn reissued(world: &World, record: &Value, changes: Value) -> Value {
    signed_with(world, world.config("keys/operator-signing.pem").to_str().unwrap(), changed(record, changes))
}

fn in_seconds(seconds: i64) -> String {
    (Timestamp::now() + SignedDuration::from_secs(seconds)).strftime("%Y-%m-%dT%H:%M:%S+00:00").to_string()
}

/// Has `coder` write a new file, and checks that the receipt tells the truth.
#[track_caller]
fn write(world: &World) -> Value {
    let nonce = world.dispatch("coder");
    let path = format!("src/{}.txt", Timestamp::now().as_nanosecond());
    let receipt = world.stage(&nonce, &path, "text").ok();
    assert_eq!(receipt["written"], world.path(&path).exists(), "{receipt}");
    receipt
}

#[track_caller]
fn assert_direct(world: &World) {
    let receipt = write(world);
    assert_eq!(receipt["written"], true, "{receipt}");
}

/// The write is staged, and `grants` says why.
#[track_caller]
fn assert_staged(world: &World, reason: &str) {
    let receipt = write(world);
    assert_eq!((&receipt["written"], &receipt["staged"]), (&json!(false), &json!(true)), "{reason}: {receipt}");
    assert_has(text(&receipt, "staged_because"), "grant");
    assert_has(world.ctl(&["grants"]).ok(), reason);
}

#[test]
fn grant_shows_what_it_signs_and_openssl_verifies_it() {
    let world = World::serving(&brief());
    world.ctl_with(&["grant", "coder"], b"n\n").refused("not approved");
    world.ctl(&["grant", "coder"]).refused("--yes");
    assert_staged(&world, "No grants");

    let shown = world.ctl_with(&["grant", "coder"], b"y\n").ok();
    let record = records(&world).remove(0);
    for (key, value) in record.as_object().unwrap().iter().filter(|(key, _)| *key != "signature") {
        assert_has(&shown, &format!("{key}: {value}"));
    }
    let [issued, expires] = ["issued", "expires"].map(|key| text(&record, key).parse::<Timestamp>().unwrap());
    assert_eq!((expires.duration_since(issued).as_secs(), &record["max_writes"]), (7 * 86_400, &json!(50)));

    let key = world.config(&format!("verify-keys/{}.pub.pem", text(&record, "key_id")));
    let signature = world.outside("signature");
    world.write(&signature, hex::decode(text(&record, "signature")).unwrap());
    let verifies = |record: &Value| {
        let mut openssl = world.command("openssl");
        openssl.args(["pkeyutl", "-verify", "-rawin", "-pubin", "-in", &payload(&world, record), "-inkey"]).arg(&key);
        run(openssl.arg("-sigfile").arg(&signature), b"").code == 0
    };
    assert!(verifies(&record) && !verifies(&changed(&record, json!({"max_writes": 51}))));
    assert_direct(&world);
}

#[test]
fn a_key_of_the_operators_signs_with_or_without_a_passphrase() {
    let world = World::serving(&brief());
    let locked = new_key(&world, "locked.pem", &["-aes-256-cbc", "-pass", "pass:open sesame"]);
    let with = |key: &str, typed: &str| world.ctl_with(&["grant", "coder", "--yes", "--key", key], typed.as_bytes());
    with(&locked, "wrong\n").refused("passphrase");
    with("brief.json", "").refused("not an Ed25519 key");
    assert_has(with(&locked, "open sesame\n").ok(), "This key is new");
    assert_direct(&world);

    let plain = new_key(&world, "plain.pem", &[]);
    world.write(&plain, format!("\u{feff}{}\r\n", world.read(&plain).replace('\n', "\r\n")));
    with(&plain, "").ok();
    assert_direct(&world);
    assert_eq!(records(&world).len(), 1);
}

#[test]
fn grant_refuses_what_the_policy_or_the_limits_do_not_allow() {
    let (world, mut brief) = (World::new(), brief());
    world.enrol(&brief);
    world.ctl(&["grant", "producer", "--yes"]).refused("\"approval\": \"direct\"");
    for (option, value) in [("--days", "31"), ("--days", "0"), ("--max-writes", "501"), ("--max-writes", "0")] {
        assert_eq!(world.ctl(&["grant", "coder", "--yes", option, value]).code, 2);
    }
    world.ctl(&["grant", "coder", "--yes", "--days", "30", "--max-writes", "500"]).ok();
    for agent in ["second", "third", "third"] {
        grant(&world, agent, 1);
    }
    world.ctl(&["grant", "fourth", "--yes"]).refused("a fourth would void all");
    assert_eq!(listed(&world).iter().filter(|it| it["active"] == true).count(), 3);

    brief["proposal_gates"] = json!({});
    brief["agent_policies"]["second"]["write_scopes"] = json!(["src/one.txt"]);
    world.write("brief.json", brief.to_string());
    world.ctl(&["grant", "second", "--yes"]).refused("agentteams-ctl reload");
    world.enrol(&brief);
    world.ctl(&["grant", "coder", "--yes"]).refused("need a gate");
    grant(&world, "second", 1);
}

#[test]
fn a_grant_lifts_only_approval_and_only_for_its_agents_writes() {
    let world = World::serving(&brief());
    let (nonce, _) = (world.dispatch("coder"), grant(&world, "coder", 5));
    world.stage(&nonce, "outside.txt", "x").refused("scope");
    world.stage(&nonce, "src/a.checked", "bad").refused("gate check");
    assert_eq!(world.stage(&nonce, "src/a.checked", "good").ok()["written"], true);

    let ask = |agent, artifact| world.send_as(agent, json!({"kind": "stage-proposal", "artifact": artifact})).ok();
    let delete = ask("coder", world.proposal(&nonce, "src/a.checked", None));
    assert_has(text(&delete, "staged_because"), "always staged");
    assert_eq!(ask("second", world.proposal(&world.dispatch("second"), "src/b", Some("x")))["staged"], true);
    assert!(world.read("src/a.checked") == "good" && !world.path("src/b").exists());
    assert_eq!(listed(&world)[0]["writes_left"], 4);
}

#[test]
fn issuing_loading_spending_and_revoking_are_rows() {
    let world = World::serving(&brief());
    let id = text(&grant(&world, "coder", 5), "grant_id");
    assert_direct(&world);
    world.ctl(&["revoke", "coder"]).ok();
    for action in ["issue-grant", "apply-direct", "revoke-grant"] {
        let rows = world.rows(action);
        assert_eq!((rows.len(), text(&rows[0], "grant"), &rows[0]["agent"]), (1, id.clone(), &json!("coder")));
    }
    let loaded: Vec<_> = world.rows("direct-grants-loaded").iter().map(|row| row["active"].clone()).collect();
    assert_eq!(loaded, [json!([id]), json!([])]);
    assert_has(text(&write(&world), "staged_because"), "revoked");
    world.ctl(&["revoke", "coder"]).refused("has no grant");
}

#[test]
fn writes_are_staged_again_once_the_grant_is_spent_or_has_expired() {
    let world = World::serving(&brief());
    grant(&world, "coder", 1);
    assert_direct(&world);
    assert_has(text(&write(&world), "staged_because"), "spent");

    // The files do not change again, so only the check on each write can notice.
    let (record, expires) = (grant(&world, "coder", 5), in_seconds(5));
    put(&world, &[reissued(&world, &record, json!({"expires": expires}))]);
    let is_over = || Timestamp::now() >= expires.parse().unwrap();
    assert!(write(&world)["written"] == true || is_over());
    wait_until("the grant's end", is_over);
    assert_has(text(&write(&world), "staged_because"), "expired");
    assert_staged(&world, "expired");
}

#[test]
fn a_grant_lands_exactly_its_writes_under_concurrent_writers_and_kills() {
    const ALLOWED: usize = 40;
    let mut world = World::serving(&brief());
    grant(&world, "coder", ALLOWED as u32);
    let nonces: Vec<_> = (0..4).map(|_| world.dispatch("coder")).collect();
    let mut sent: Vec<Sent> = Vec::new();
    let landed = |world: &World| fs::read_dir(world.path("src")).map_or(0, Iterator::count);
    for round in 0..5 {
        let (before, shared) = (landed(&world), &world);
        // Gated writes wait side by side, each having seen that the grant has room.
        let writer = |(writer, nonce): (usize, &String)| -> Vec<Sent> {
            let path = |number: usize| format!("src/{round}-{writer}-{number}.{}", ["txt", "checked"][number % 2]);
            (0..3).map(|number| shared.stage(nonce, &path(number), "good")).collect()
        };
        std::thread::scope(|scope| {
            let writers: Vec<_> = nonces.iter().enumerate().map(|it| scope.spawn(move || writer(it))).collect();
            sent.extend(writers.into_iter().flat_map(|writer| writer.join().unwrap()));
        });
        wait_until("a write", || landed(&world) > before || before >= ALLOWED);
        world.kill();
        world.start();
    }
    let written = sent.iter().filter(|sent| sent.ok()["written"] == true).count();
    assert_eq!([written, landed(&world), world.rows("apply-direct").len()], [ALLOWED; 3]);
    assert_eq!(world.staged().len(), sent.len() - ALLOWED);
    world.stop();
    assert_eq!(listed(&world)[0]["writes_left"], 0);
}

#[test]
fn a_new_server_has_what_is_left_of_a_grant_signed_again() {
    let (world, mut brief) = (World::serving(&brief()), brief());
    let old = grant(&world, "coder", 5);
    grant(&world, "second", 5);
    assert_direct(&world);

    let upgrade = world.outside("upgrade");
    world.write(upgrade.join("agentteams-mcp"), "a later release");
    run(world.command("cp").arg(binary("agentteams-ctl")).arg(&upgrade), b"").ok();
    let reload =
        |more: &[&str]| run(world.command(upgrade.join("agentteams-ctl")).args(["reload", "--yes"]).args(more), b"");
    reload(&["--key", "missing.pem"]).refused("missing.pem");
    assert_direct(&world);

    brief["agent_policies"]["second"]["write_scopes"] = json!(["src/", "docs/"]);
    world.write("brief.json", brief.to_string());
    reload(&[]).ok();
    let [widened, renewed] = listed(&world).try_into().unwrap();
    assert_eq!((&widened["agent"], &widened["active"]), (&json!("second"), &json!(false)));
    assert_eq!((&renewed["max_writes"], &renewed["expires"]), (&json!(3), &old["expires"]));
    assert_direct(&world);
}

#[test]
fn grant_works_against_the_service() {
    under_user_manager(|| {
        let world = World::in_session();
        world.enrol(&brief());
        world.start_service();
        let pid = || world.run(&["systemctl", "--user", "show", "-p", "MainPID", "agentteams-runner"]).ok();
        let (before, record) = (pid(), grant(&world, "coder", 2));
        assert_eq!(world.rows("issue-grant")[0]["grant"], record["grant_id"]);
        assert_direct(&world);
        let status = world.ctl(&["status", "--json"]).json();
        assert_eq!((&status["bus"], &status["projects"][0]["grants"][0]["writes_left"]), (&json!(true), &json!(1)));
        world.ctl(&["revoke", "coder"]).ok();
        assert_staged(&world, "No grants");
        assert_eq!(pid(), before);
    });
}
