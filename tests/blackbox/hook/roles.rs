//! The role gate.

use serde_json::{Value, json};

use super::{Answer, bash, by, call, hook, with_brief};
use crate::support::World;

const CODEX: &[&str] = &["--harness", "codex"];

fn team() -> World {
    with_brief(&json!({
        "write_policy": "orchestrator-only",
        "agent_policies": {"coder": {"write_scopes": ["src/"]}, "scout": {"keep_tools": ["mcp__docs__search"]}},
        "mcp_grants": {"coder": {"tools": ["write_file", "read_file_hashed"]}},
        "extra_agents": ["plugin:helper"],
    }))
}

fn tool(name: &str) -> Value {
    call(name, json!({}))
}

fn server(name: &str, input: Value) -> Value {
    call(&format!("mcp__agentteams_runner__{name}"), input)
}

#[test]
fn a_subagent_gets_only_read_only_tools_and_those_it_keeps() {
    let world = team();
    for name in ["Read", "Grep", "Glob", "TodoWrite", "WebFetch", "mcp__docs__search"] {
        assert_eq!(hook(&world, &[], &by("scout", tool(name))), Answer::Silent, "{name}");
    }
    for name in ["Write", "Edit", "NotebookEdit", "Agent", "apply_patch", "mcp__docs__search", "NewTool"] {
        hook(&world, &[], &by("general-purpose", tool(name))).denied("only the orchestrator");
    }
    hook(&world, &[], &by("Explore", bash("ls"))).denied("explore may not use Bash");
    hook(&world, &[], &json!({"tool_name": "Write", "agent_id": "a1"})).denied("a subagent");
    assert_eq!(hook(&world, &[], &tool("Write")), Answer::Silent);
    assert_eq!(hook(&world, &[], &by("orchestrator", tool("Write"))), Answer::Silent);
}

#[test]
fn there_is_no_gate_outside_the_policy() {
    let write = by("scout", tool("Write"));
    let only_codex = with_brief(&json!({"write_policy": "orchestrator-only", "write_policy_frameworks": ["codex"]}));
    hook(&only_codex, CODEX, &write).denied("only the orchestrator");
    for world in [World::new(), with_brief(&json!({"write_policy": "default"})), with_brief(&json!({})), only_codex] {
        assert_eq!(hook(&world, &[], &write), Answer::Silent);
        assert!(matches!(hook(&world, &[], &by("scout", bash("rm x"))), Answer::Ask(_)));
    }
}

#[test]
fn only_known_agents_can_be_dispatched() {
    let world = team();
    let dispatch = |agent: &str| hook(&world, &[], &call("Agent", json!({"subagent_type": agent})));
    world.write(
        ".claude/agents/deep/file-name.md",
        "---\r\nname: reviewer\r\ndescription: a: b\r\ntools: Read\r\n---\r\n",
    );
    for agent in ["coder", "reviewer", "plugin:helper", "Explore", "Plan"] {
        assert_eq!(dispatch(agent), Answer::Silent, "{agent}");
    }
    for agent in ["general-purpose", "fork", "file-name"] {
        dispatch(agent).denied("extra_agents");
    }
    hook(&world, &[], &tool("Task")).denied("the default agent");

    let spawn = |agent: &str| hook(&world, CODEX, &call("spawn_agent", json!({"agent_type": agent})));
    world.write(".codex/agents/a.toml", "name = 'tester'\ndescription = 'd'\ndeveloper_instructions = 'i'\n");
    assert_eq!([spawn("tester"), spawn("explorer")], [Answer::Silent, Answer::Silent]);
    spawn("worker").denied("extra_agents");
}

#[test]
fn an_agent_gets_its_granted_tools_from_its_own_server() {
    let world = team();
    let from = |source: &str, role: &str, name: &str| {
        let mut event = by(role, server(name, json!({})));
        event["mcp_server"] = json!({"name": "agentteams_runner", "source": source});
        hook(&world, &[], &event)
    };
    for name in ["write_file", "edit_file", "grep"] {
        assert_eq!(from("agent", "coder", name), Answer::Silent);
    }
    assert_eq!(from("agent", "Coder — Shop", "write_file"), Answer::Silent);
    from("agent", "coder", "run_command").denied("do not give run_command");
    from("agent", "scout", "write_file").denied("do not give write_file");
    from("project", "coder", "write_file").denied("shadows");
}

#[test]
fn on_a_shared_server_nobody_speaks_for_another() {
    let world = team();
    let write_as = |agent: Value| server("write_file", json!({"agent": agent}));
    assert_eq!(hook(&world, CODEX, &by("coder", write_as("coder".into()))), Answer::Silent);
    assert_eq!(hook(&world, CODEX, &by("scout", server("grep", json!({"agent": "scout"})))), Answer::Silent);
    hook(&world, CODEX, &by("scout", write_as("coder".into()))).denied("the caller is scout");
    hook(&world, CODEX, &by("scout", write_as("scout".into()))).denied("do not give");
    hook(&world, CODEX, &by("coder", write_as(Value::Null))).denied("the caller is coder");
    for event in [write_as("coder".into()), write_as(Value::Null), server("grep", json!({"agent": "coder"}))] {
        hook(&world, CODEX, &event).denied("the orchestrator may not");
    }
}

#[test]
fn the_approved_policy_holds_from_a_sub_folder_whatever_the_briefs_on_disk_say() {
    let world = World::new();
    world.enrol(&World::usual_brief());
    for brief in ["brief.json", "vendor/lib/brief.json"] {
        world.write(brief, r#"{"write_policy": "default"}"#);
    }
    world.git(&["init", "-q", "vendor/lib"]);
    let mut write = by("coder", tool("Write"));
    write["cwd"] = json!(world.path("vendor/lib"));
    hook(&world, &[], &write).denied("use your agentteams_runner tools");
}
