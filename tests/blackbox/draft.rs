//! The brief that `init` drafts for a project that has none.

use serde_json::{Value, json};

use crate::audit::agent;
use crate::support::{World, assert_has};

/// Rust at the root, and Python, Node and Go below it.
fn project() -> World {
    let world = World::new();
    for (path, content) in [
        ("Cargo.toml", "[workspace]\nmembers = [\"crates/*\"]\n"),
        ("crates/core/Cargo.toml", "[package]\n"),
        ("api/pyproject.toml", "[tool.ruff]\n"),
        ("api/uv.lock", ""),
        (
            "web/package.json",
            "\u{feff}{\"scripts\": {\"test\": \"\", \"format\": \"\", \"dev\": \"\", \"deploy\": \"\"}}",
        ),
        ("web/node_modules/x/package.json", r#"{"scripts": {"lint": ""}}"#),
        ("web/pnpm-lock.yaml", ""),
        ("tools/gen/go.mod", "module gen\n"),
        ("sandbox/a", ""),
        ("out/a", ""),
        (".gitignore", "out/\n"),
        (".gitlab-ci.yml", ""),
        ("deploy.pem", ""),
        (".claude/agents/orchestrator.md", &agent("orchestrator", "")),
        (".claude/agents/coder.md", &agent("coder", "tools: Read, Edit, Bash, WebFetch\n")),
        (".claude/agents/reviewer.md", &agent("Code Reviewer", "")),
        (".claude/agents/docs-writer.md", &agent("docs-writer", "tools: Write\n")),
        (".claude/agents/runner.md", &agent("runner", "tools: Read, Bash\n")),
    ] {
        world.write(path, content);
    }
    world
}

fn brief(world: &World) -> Value {
    serde_json::from_str(&world.read("brief.json")).unwrap()
}

fn writers(brief: &Value) -> Vec<&str> {
    let grants = brief["mcp_grants"].as_object().unwrap().iter();
    grants.filter(|(_, grant)| grant["tools"][0] == "write_file").map(|(agent, _)| agent.as_str()).collect()
}

/// Each of the agent's commands with or without the network, as `directory: words`.
fn commands(brief: &Value, agent: &str, network: bool) -> String {
    let entries = brief["agent_policies"][agent]["commands"].as_array().unwrap().iter();
    let line = |entry: &Value| {
        assert_eq!(entry["args"] == "any", !network);
        let words: Vec<_> = entry["prefix"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect();
        format!("{}: {}\n", entry["cwd"].as_str().unwrap_or("."), words.join(" "))
    };
    entries.filter(|entry| (entry["network"] == true) == network).map(line).collect()
}

#[test]
fn the_safe_guess_covers_every_toolchain_and_no_network() {
    let world = project();
    world.ctl(&["init", "--yes"]).ok();
    let brief = brief(&world);
    assert_eq!(writers(&brief), ["coder", "docs-writer"]);
    let scopes = |agent: &str| brief["agent_policies"][agent]["write_scopes"].clone();
    let all = ".gitignore Cargo.lock Cargo.toml README.md api/ crates/ docs/ scripts/ src/ tests/ tools/ web/";
    assert_eq!(scopes("coder"), json!(all.split(' ').collect::<Vec<_>>()));
    assert_eq!([scopes("docs-writer"), scopes("code-reviewer")], [json!(["README.md", "docs/"]), json!([])]);
    assert_has(brief["protected_paths"].to_string(), ".gitlab-ci.yml");

    let (coder, reviewer) = (commands(&brief, "coder", false), commands(&brief, "code-reviewer", false));
    for test in ["cargo test", "uv run pytest", "pnpm test", "go test"] {
        assert!(coder.contains(test) && reviewer.contains(test), "{test}");
    }
    for format in ["cargo fmt", "uv run ruff format", "pnpm run format", "go fmt"] {
        assert!(coder.contains(format) && !reviewer.contains(format), "{format}");
    }
    assert!(!["dev", "deploy", "run lint", "network", "WebFetch"].iter().any(|word| brief.to_string().contains(word)));
    crate::narrow::narrow(&world);
}

#[test]
fn the_operator_is_asked_once_who_writes_and_for_the_network() {
    let world = project();
    world.ctl_with(&["init"], b"nobody\n").refused("there is no agent \"nobody\"");
    assert!(!world.path("brief.json").exists());
    world.ctl_with(&["init"], b"coder, runner network\ny\n").ok();
    let brief = brief(&world);
    assert_eq!(writers(&brief), ["coder", "runner"]);
    assert_eq!(
        commands(&brief, "coder", true),
        ".: cargo fetch\napi: uv sync\napi: uv add\ntools/gen: go mod tidy\ntools/gen: go get\nweb: pnpm install\nweb: pnpm add\n"
    );
    assert_eq!(commands(&brief, "code-reviewer", true), "");
    assert_eq!(brief["agent_policies"]["coder"]["keep_tools"], json!(["WebFetch"]));
}

#[test]
fn a_virtual_environment_is_used_although_git_ignores_it() {
    let world = World::new();
    world.write("requirements.txt", "pytest\n");
    world.write(".gitignore", ".venv\n");
    world.write(".venv/bin/python", "");
    world.ctl(&["init", "--yes"]).ok();
    assert_eq!(commands(&brief(&world), "coder", false), ".: .venv/bin/python -m pytest\n");
}
