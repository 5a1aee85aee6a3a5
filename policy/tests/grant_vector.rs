//! The example grant of the shared formats.

use agentteams_policy::grant::{self, Facts};
use agentteams_policy::{Brief, Sha256, json};
use serde_json::Value;

fn vector(name: &str) -> String {
    std::fs::read_to_string(format!("{}/../tests/vectors/grant/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn the_example_grant_verifies_only_inside_its_window() {
    let records: Vec<Value> = json::read(vector("grants.json").as_bytes()).unwrap();
    let (terms, _) = grant::parse(&records[0]).unwrap();
    assert_eq!(terms.payload(), vector("signed-payload.txt").trim_end().as_bytes());
    let verdict = |now: &str| {
        let facts = Facts {
            brief: &Brief::parse(vector("brief.json").as_bytes()).unwrap(),
            project: "bench-000000000000",
            keys: &|id| Ok(vector(&format!("{id}.pub.pem"))),
            pinned: &[terms.server_sha256].into(),
            adopted: &[(terms.grant_id.clone(), Sha256::of(terms.payload()))].into(),
            revoked: &|_| false,
            recovered: None,
            now: now.parse().unwrap(),
        };
        grant::judge(&records, &facts).remove(0).map(|_| ()).map_err(|fault| fault.0)
    };
    assert_eq!(verdict("2027-01-15T00:00:00Z"), Ok(()));
    assert!(verdict("2027-01-02T10:42:38Z").unwrap_err().contains("future"));
    assert!(verdict("2027-02-01T10:42:39Z").unwrap_err().contains("expired"));
}
