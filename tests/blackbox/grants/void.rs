//! Records that must not hold. Each test also sees a write land under the record that does.

use serde_json::{Value, json};

use super::*;

/// A project in which `coder`'s grant works.
fn granted() -> (World, Value) {
    let world = World::serving(&brief());
    let record = grant(&world, "coder", 50);
    put(&world, &[reissued(&world, &record, json!({"max_writes": 49}))]);
    assert_direct(&world);
    (world, record)
}

#[test]
fn a_change_to_any_signed_field() {
    let (world, record) = granted();
    let key = world.read(world.config(&format!("verify-keys/{}.pub.pem", text(&record, "key_id"))));
    install(&world, &world.config("verify-keys/same.pub.pem"), &key);
    let changes = json!({
        "grant_id": "g1", "agent": "second", "server": "other", "map_version": "2", "tools": ["write_file"],
        "approval": "staged", "write_scopes": ["docs/", "src/"], "gates": {}, "server_sha256": "0".repeat(64),
        "issued": in_seconds(-3600), "expires": in_seconds(3600), "max_writes": 51, "key_id": "same",
        "signature": "0".repeat(128),
    });
    assert!(changes.as_object().unwrap().keys().eq(record.as_object().unwrap().keys()));
    for (key, value) in changes.as_object().unwrap() {
        put(&world, &[changed(&record, json!({key: value}))]);
        assert_staged(&world, "signature does not verify");
    }
    put(&world, &[changed(&record, json!({"deletes": true}))]);
    assert_staged(&world, "malformed");
}

#[test]
fn another_signing_key() {
    let (world, record) = granted();
    let key = new_key(&world, "other.pem", &[]);
    for (key_id, reason) in
        [(&*text(&record, "key_id"), "another key"), ("other", "is missing"), ("../x", "no verify key")]
    {
        put(&world, &[signed_with(&world, &key, changed(&record, json!({"key_id": key_id})))]);
        assert_staged(&world, reason);
    }
}

#[test]
fn drift_in_the_policy() {
    let (world, _) = granted();
    for (pointer, value, reason) in [
        ("/agent_policies/coder/write_scopes", json!(["src/", "docs/"]), "in write_scopes"),
        ("/mcp_grants/coder/tools", json!(["write_file"]), "in tools"),
        ("/proposal_gates/check/glob", json!("*.never"), "in gates"),
        ("/mcp_grants/coder/approval", json!("staged"), "\"approval\": \"direct\""),
    ] {
        let mut drifted = brief();
        *drifted.pointer_mut(pointer).unwrap() = value;
        world.enrol(&drifted);
        assert_staged(&world, reason);
    }
}

#[test]
fn well_signed_terms_outside_the_limits() {
    const DAY: i64 = 86_400;
    let (world, record) = granted();
    for (changes, reason) in [
        (json!({"server_sha256": "0".repeat(64)}), "pinned server"),
        (json!({"issued": in_seconds(-DAY), "expires": in_seconds(29 * DAY + 1)}), "at most 30 days"),
        (json!({"max_writes": 501}), "1 to 500 writes"),
        (json!({"max_writes": 0}), "1 to 500 writes"),
        (json!({"issued": in_seconds(DAY)}), "in the future"),
        (json!({"issued": in_seconds(-DAY), "expires": in_seconds(-1)}), "expired"),
    ] {
        put(&world, &[reissued(&world, &record, changes)]);
        assert_staged(&world, reason);
    }
}

#[test]
fn a_fourth_grant_or_two_for_one_agent() {
    let (world, record) = granted();
    let fourth = grant(&world, "fourth", 1);
    put(&world, std::slice::from_ref(&record));
    let [second, third] = ["second", "third"].map(|agent| grant(&world, agent, 1));
    assert_direct(&world);
    put(&world, &[record.clone(), second, third, fourth.clone()]);
    assert_staged(&world, "more than 3");
    assert!(listed(&world).iter().all(|grant| grant["active"] == false));

    put(&world, &[record, reissued(&world, &fourth, json!({"agent": "coder"}))]);
    assert_staged(&world, "two grants for coder");
}

#[test]
fn a_revoked_or_replaced_record_put_back() {
    let (mut world, replaced) = granted();
    let revoked = grant(&world, "coder", 5);
    world.stop();
    world.ctl(&["revoke", "coder"]).ok();
    put(&world, &[revoked]);
    world.start();
    assert_staged(&world, "was revoked");

    // The ledger remembers when the whole configuration comes back from a backup.
    fs::remove_file(grants_file(&world).with_extension("revoked")).unwrap();
    put(&world, &[replaced]);
    world.kill();
    world.start();
    assert_staged(&world, "was revoked");
}

#[test]
fn a_grant_copied_from_another_project() {
    let (mut world, record) = granted();
    world.root = world.home.join("twin");
    world.enrol(&brief());
    put(&world, &[record]);
    assert_staged(&world, "not issued for this project");
    world.enrol(&brief());
    assert_staged(&world, "not issued for this project");
}

#[test]
fn a_grants_file_that_is_damaged_or_open_to_others() {
    let (world, _) = granted();
    run(world.command("chmod").arg("666").arg(grants_file(&world)), b"").ok();
    assert_staged(&world, "chmod 600");
    install(&world, &grants_file(&world), "[{");
    assert_staged(&world, ".json");
}

#[test]
fn a_grant_from_before_the_ledger_was_recovered() {
    let (world, record) = granted();
    world.ctl(&["recover", "--yes"]).refused("not damaged");
    let ledger = world.state("proposal-ledger.jsonl");
    let damaged = world.read(&ledger).replace("apply-direct", "apply-staged");
    // Out of the file while the ledger is recovered, so only its age can void it.
    let hidden = grant(&world, "second", 1);
    let hidden = reissued(&world, &hidden, json!({"agent": "coder", "issued": in_seconds(-60)}));
    put(&world, std::slice::from_ref(&record));
    world.write(&ledger, &damaged);
    world.ctl(&["verify"]).refused("damaged");

    let recovered = world.ctl(&["recover", "--yes", "--json"]).json();
    assert_eq!(world.read(format!("{}/proposal-ledger.jsonl", text(&recovered, "evidence"))), damaged);
    world.ctl(&["verify"]).ok();
    assert_staged(&world, "writes are staged");
    put(&world, &[hidden]);
    assert_staged(&world, "recovered");
    grant(&world, "coder", 1);
    assert_direct(&world);
}
