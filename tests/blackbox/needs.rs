use serde_json::{Value, json};

use crate::support::{World, assert_has};

const REGISTER: &str = ".claude/agents/references/mcp-needs.csv";
const HEADER: &str = "id,agent,capability,source,verified,evidence,decision,kind,tools,security,status,updated";

fn add(world: &World, capability: &str) {
    world.ctl(&["needs", "add", "--agent", "coder", "--capability", capability, "--evidence", "-2+3;=4"]).ok();
}

fn listed(world: &World, column: &str) -> Vec<Value> {
    let needs = world.ctl(&["needs", "list", "--json"]).json();
    needs["needs"].as_array().unwrap().iter().map(|need| need[column].clone()).collect()
}

#[test]
fn a_gap_note_is_unverified_and_stays_text() {
    let world = World::new();
    add(&world, "=HYPERLINK(\"x\")\n2,b\x1b[2J");
    let register = world.read(REGISTER);
    assert_eq!((register.lines().next(), register.lines().count()), (Some(HEADER), 2));
    assert_has(register, r#""1","coder","'=HYPERLINK(""x"")\n2,b\u{1b}[2J","gap-note","no","'-2+3;=4""#);
    assert_has(world.ctl(&["needs", "list"]).ok(), "verified: no");
}

#[test]
fn notes_added_at_once_all_arrive() {
    let world = World::new();
    std::thread::scope(|scope| (0..6).for_each(|_| drop(scope.spawn(|| add(&world, "a database")))));
    assert_eq!(listed(&world, "id"), ["1", "2", "3", "4", "5", "6"]);
}

#[test]
fn a_register_saved_by_a_spreadsheet_keeps_its_layout() {
    let world = World::new();
    let saved = format!("\u{feff}Owner;{}\r\nme;7;a;\"x\ny\";;yes\r\n;;;", HEADER.replace(',', ";").to_uppercase());
    world.write(REGISTER, &saved);
    add(&world, "a database");
    assert!(world.read(REGISTER).starts_with(&format!("{saved}\r\n\"\";\"8\";\"coder\"")));
    assert_eq!(listed(&world, "verified"), ["yes", "no"]);
    world.write(REGISTER, "id,agent\n1,a\n");
    world.ctl(&["needs", "add", "--agent", "a", "--capability", "b"]).refused("restore the header");
    assert_eq!(world.read(REGISTER), "id,agent\n1,a\n");
}

#[test]
fn the_report_ranks_refusals_and_its_entries_allow_them() {
    let world = World::usual();
    let nonce = world.dispatch("producer");
    let write = |path| {
        let artifact = json!({
            "kind": "change-proposal", "dispatch": nonce, "path": path, "base_sha256": "absent", "content": "", "rationale": "r"
        });
        world.ctl_with(&["apply", "-"], artifact.to_string().as_bytes()).code
    };
    let run = |argv: &[&str]| {
        let artifact = json!({"kind": "command-request", "dispatch": nonce, "argv": argv, "purpose": "p"});
        world.ctl_with(&["run", "-"], artifact.to_string().as_bytes()).code
    };
    let ask = || [write("docs/a.md"), run(&["true", "x"])];
    assert_eq!([ask(), ask(), [write(".claude/x"), run(&["true", "x"])]], [[1, 1]; 3]);
    assert_eq!(run(&["sh", "-c", "true"]), 1);

    let report = world.ctl(&["needs", "report", "--json"]).json();
    let refusals = report["refusals"].as_array().unwrap();
    let ranked: Vec<_> =
        refusals.iter().map(|need| (need["count"].as_u64().unwrap(), need["entry"].is_object())).collect();
    assert_eq!(ranked, [(3, true), (2, true), (1, false), (1, false)]);
    assert_has(world.ctl(&["needs", "report"]).ok(), r#"{"commands":[{"prefix":["true","x"]}]}"#);

    let mut brief = World::usual_brief();
    for (need, key) in refusals.iter().zip(["commands", "write_scopes"]) {
        brief["agent_policies"]["producer"][key] = need["entry"]["agent_policies"]["producer"][key].clone();
    }
    world.write("brief.json", brief.to_string());
    world.ctl(&["reload", "--yes"]).ok();
    assert_eq!(ask(), [0, 0]);
    assert_eq!(world.ctl(&["needs", "report", "--json"]).json()["commands"][0]["argv"], json!(["true", "x"]));
}
