//! The verdicts that the audit is tested against are what the real harnesses do, and narrowing changes them.

#[path = "../blackbox/audit/cases.rs"]
mod cases;

use cases::Gets;
use serde_json::Value;

use crate::harness::{Call, Harness};
use crate::model::{Scripts, Seen};
use crate::stage::{Stage, with_nothing};

const WRITING: [&str; 9] = ["Write", "Edit", "NotebookEdit", "Bash", "Agent", "write", "edit", "shell", "delegate"];

/// The names of the tools that the agent was offered.
fn tools(seen: &Seen, agent: &str) -> Vec<String> {
    let request: Value = seen.requests.get(agent).map(|text| serde_json::from_str(text).unwrap()).unwrap_or_default();
    let name = |tool: &Value| tool.get("function").unwrap_or(tool)["name"].as_str().map(String::from);
    request["tools"].as_array().into_iter().flatten().filter_map(name).collect()
}

fn check(stage: &Stage, cases: &[(&'static str, String, String, Gets)], start_all: impl Fn() -> Seen) {
    let world = &stage.world;
    world.write("brief.json", r#"{"write_policy": "orchestrator-only", "privilege_profile": "confined"}"#);
    for (name, path, text, _) in cases {
        world.write(path, text.replace("Do the work.", &format!("Do @@{name}")));
    }
    let writes = |seen: &Seen, agent| tools(seen, agent).iter().any(|tool| WRITING.contains(&tool.as_str()));
    let (before, audit) = (start_all(), world.ctl(&["audit"]).stdout);
    for (name, path, _, gets) in cases {
        assert_eq!(writes(&before, name), matches!(gets, Gets::Writing(_)), "{path}: {:?}", tools(&before, name));
        if let Gets::Writing(words) | Gets::Doubtful(words) = gets {
            assert!(audit.lines().any(|line| line.starts_with(path) && line.contains(words)), "{path}");
        }
    }
    world.ctl(&["init", "--yes"]).ok();
    world.ctl(&["narrow", "--write"]).ok();
    let after = start_all();
    for (name, path, ..) in cases.iter().filter(|(name, ..)| writes(&before, name)) {
        let left = tools(&after, name);
        let reads = left.iter().any(|tool| tool == "Read" || tool.ends_with("read_file"));
        assert!(reads && !writes(&after, name), "{path}: {left:?}");
    }
}

#[test]
fn claude_reads_agent_files_as_the_audit_does() {
    with_nothing(Harness::Claude, |stage| {
        let cases = cases::claude();
        check(stage, &cases, || {
            stage.unconfined(cases.iter().fold(Scripts::default(), |scripts, &(name, ..)| {
                let dispatch = move |_: &Seen| Call::Dispatch { agent: Some(name), script: name, nonce: String::new() };
                scripts.step("main", name, dispatch)
            }))
        });
    });
}

#[test]
fn goose_reads_recipes_as_the_audit_does() {
    with_nothing(Harness::Goose, |stage| {
        let cases = cases::goose();
        let start = |path| stage.run_in(&stage.world.root, &["goose", "run", "--no-session", "--recipe", path], "");
        let start_all = || cases.iter().for_each(|(_, path, ..)| drop(start(path)));
        check(stage, &cases, || stage.model.follow(Scripts::default(), start_all).0);
    });
}
