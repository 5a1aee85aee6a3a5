use serde_json::json;

use crate::audit::{agent, edit_brief, project};
use crate::narrow::narrow;
use crate::support::{Ran, World, assert_has};

const PROMPT: &str = "Use {{ name }}, {% x %} and ${#list}. Say \"\"\" or ''' or \\n.\n\n  ---\nDone.";

fn import(world: &World, from: &str, to: &str) -> Ran {
    world.ctl(&["import", "--from", from, "--to", to])
}

#[test]
fn an_agent_survives_every_framework_and_arrives_narrowed() {
    let world = project();
    let keys =
        "description: 'Builds --- \"fast\": yes'\ntools: ['edit/editFiles', 'search', 'githubRepo']\nmodel: m1\n";
    world.write(".github/agents/coder.agent.md", format!("---\nname: The Coder\n{keys}---\n{PROMPT}\n"));
    let said = import(&world, ".github/agents", "goose").ok();
    assert_has(said, "coder.yaml loses developer, githubRepo, the model m1");
    import(&world, ".goose/recipes", "codex").ok();
    import(&world, ".codex/agents", "claude").ok();
    assert_has(narrow(&world), "Nothing to change");
    let arrived = world.read(".claude/agents/coder.md");
    assert_has(&arrived, &format!("\n{PROMPT}\n\n## Write Policy: "));
    assert_has(&arrived, r#"description: "Builds -\u002d- \"fast\": yes""#);
    assert_has(&arrived, "tools: Read, Grep, Glob, mcp__agentteams_runner__write_file");
    assert_has(import(&world, ".codex/agents", "claude").ok(), "Nothing to change");
}

#[test]
fn without_any_policy_the_tools_are_kept() {
    let world = World::new();
    world.write("old/.claude/agents/a.md", agent("a", "tools: Read, Edit\n"));
    assert_has(import(&world, "old", "codex").ok(), "keep their tools");
    let role = world.read(".codex/agents/a.toml");
    assert!(role.contains("workspace-write") && role.contains("shell_tool = false") && !role.contains("Write Policy"));
    world.write("notes/AGENTS.md", "Keep it small.\n");
    import(&world, "notes", "claude").ok();
    assert_has(world.read(".claude/agents/general.md"), "Keep it small.");
    import(&world, "old", "copilot").refused("use claude, goose or codex");
}

#[test]
fn a_team_under_the_policy_is_not_converted_without_a_brief() {
    let on = r#"{"write_policy": "orchestrator-only"}"#;
    for (path, content) in [
        ("old/.claude/agents/references/build-log.json", on),
        ("old/.claude/agents/references/build-log.json", "{cut"),
        (".goose/recipes/references/build-log.json", on),
        ("old/brief.json", on),
        ("old/.claude/agents/b.md", &(agent("b", "") + "## Write Policy: Return Proposals, Never Write\n")),
    ] {
        let world = World::new();
        world.write("old/.claude/agents/a.md", agent("a", ""));
        world.write(path, content);
        import(&world, "old/.claude/agents", "goose").refused("would give the agents their tools back");
        assert!(!world.path(".goose/recipes/a.yaml").exists());
        world.write("new.json", project().read("brief.json"));
        world.ctl(&["import", "--from", "old/.claude/agents", "--to", "goose", "--brief", "new.json"]).ok();
        world.ctl(&["audit", "--brief", "new.json"]).ok();
    }
    let world = project();
    world.write(".claude/agents/a.md", agent("a", ""));
    edit_brief(&world, "write_policy_frameworks", json!(["claude"]));
    import(&world, ".claude/agents", "goose").refused("puts the source under the write policy");
}

#[test]
fn what_cannot_be_imported_is_named_and_nothing_is_replaced_unasked() {
    let world = project();
    world.write("old/a.toml", "name = 'a'\n");
    world.write("old/b.toml", "name = ");
    world.write("old/c.toml", "name = 'c'\n");
    world.write("old/d.toml", "name = 'c'\n");
    world.write(".claude/agents/a.md", "Mine.\n");
    let ran = import(&world, "old", "claude");
    for words in ["a.md exists and differs", "b.toml: not imported", "d.toml: not imported: another agent"] {
        assert_has(&ran.stdout, words);
    }
    assert_eq!((ran.code, world.read(".claude/agents/a.md").as_str()), (1, "Mine.\n"));
    assert_has(world.read(".claude/agents/c.md"), "name: c");
    world.ctl(&["import", "--from", "old/a.toml", "--to", "claude", "--overwrite"]).ok();
    assert_has(world.read(".claude/agents/a.md"), "name: a");
}
