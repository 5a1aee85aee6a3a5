//! A grant that the Python runner was using.

use serde_json::{Value, json};

use super::*;
use crate::support::sha256;

fn vector(name: &str) -> String {
    fs::read_to_string(format!("{}/tests/vectors/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn init_adopts_it_and_counts_its_earlier_writes() {
    let mut world = World::new();
    // The example ledger has one direct write under g1.
    for file in ["proposal-ledger.jsonl", "proposal-ledger.head"] {
        world.write(format!(".agentteams/{file}"), vector(&format!("ledger/{file}")));
    }
    install(&world, &world.config("keys/proposal-ledger.key"), &vector("ledger/example-key.txt"));
    world.write(".agentteams/bin/agentteams-runner-mcp.py", "pass\n");
    let key = new_key(&world, "op.pem", &[]);
    let public = world.run(&["openssl", "pkey", "-pubout", "-in", &key]).ok();
    install(&world, &world.config("verify-keys/op.pub.pem"), &public);
    let example: Value = serde_json::from_str(&vector("grant/grants.json")).unwrap();
    let terms = json!({
        "agent": "coder", "max_writes": 3, "issued": in_seconds(-60), "expires": in_seconds(3600),
        "server_sha256": sha256("pass\n"),
        "gates": {"check": sha256(r#"{"argv": ["grep", "-q", "good", "{file}"], "glob": "*.checked"}"#)},
    });
    let record = signed_with(&world, &key, changed(&example[0], terms));
    put(&world, std::slice::from_ref(&record));

    world.write("brief.json", brief().to_string());
    assert_has(world.ctl(&["init", "--yes"]).ok(), "Grant g1 lets coder make 3 writes to src/");
    assert_eq!(listed(&world)[0]["writes_left"], 2);
    world.start();
    assert_direct(&world);

    // Only the terms that were shown are adopted, not the id.
    put(&world, &[signed_with(&world, &key, changed(&record, json!({"max_writes": 500})))]);
    assert_staged(&world, "nor adopted");
    put(&world, &[record]);
    assert_direct(&world);
    assert_staged(&world, "spent");
}
