mod generated;

use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use crate::audit::{agent, cases, edit_brief, flagged, project};
use crate::support::{Mcp, World, assert_has};

const PROPOSALS: &str = "## Write Policy: Return Proposals, Never Write";
const APPLYING: &str = "## Write Policy: Applying Proposals";

/// Narrows, and checks that the audit is then clean and that a second run finds nothing to do.
#[track_caller]
pub fn narrow(world: &World) -> String {
    let said = world.ctl(&["narrow", "--write"]).ok();
    world.ctl(&["audit"]).ok();
    assert_eq!(world.ctl(&["narrow", "--json"]).json()["changes"], json!([]));
    said
}

/// The file after narrowing, up to its section.
#[track_caller]
fn narrowed(path: &str, content: &str) -> String {
    let world = project();
    world.write(path, content);
    narrow(&world);
    world.read(path).split("## Write Policy").next().unwrap().into()
}

#[test]
fn every_kind_of_file_can_be_narrowed() {
    let world = project();
    [cases::claude(), cases::goose()].concat().iter().for_each(|(_, path, content, _)| world.write(path, content));
    assert_has(narrow(&world), "spilled.md: its description is not valid YAML");
    assert!(!world.read(".claude/agents/README.md").contains("Write Policy"));
}

#[test]
fn it_shows_a_diff_and_the_losses_and_writes_only_when_told() {
    let (world, path) = (project(), ".claude/agents/producer.md");
    let before = agent("producer", "tools: Read, Grep, Edit, Bash(git log:*)\nmemory: project\n");
    world.write(path, &before);
    world.write("CLAUDE.md", "# Shop\n");
    std::fs::set_permissions(world.path(path), PermissionsExt::from_mode(0o640)).unwrap();
    let shown = world.ctl(&["narrow"]).ok();
    assert_has(&shown, "\n+tools: Read, Grep\n");
    assert_has(&shown, "producer.md loses Edit, Bash(git log:*), `memory`");
    assert_eq!((world.read(path), world.path(".claude/agents/references").exists()), (before, false));

    narrow(&world);
    assert!(world.read(path).starts_with(&format!("{}\n{PROPOSALS}\n", agent("producer", "tools: Read, Grep\n"))));
    assert_eq!(world.path(path).metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert!(world.read("CLAUDE.md").starts_with(&format!("# Shop\n\n{APPLYING}\n")));
    assert_has(world.read(".claude/agents/references/write-policy.reference.md"), "change-proposal");
}

#[test]
fn tools_keep_their_style() {
    for (name, before, after) in [
        ("a", "", "tools: Read, Grep, Glob\n"),
        ("a", "tools: Bash\n", "tools: Read\n"),
        ("a", "tools: [Edit, TodoWrite]\n", "tools: [Read, TodoWrite]\n"),
        ("a", "tools:\n  - Glob\n  - Edit\n# why\nmodel: opus\n", "tools:\n  - Read\n  - Glob\n# why\nmodel: opus\n"),
        ("a", "tools: ['read', 'search', 'edit']\n", "tools: [Read, Grep, Glob]\n"),
        ("a", "tools: \"Grep Read\" # enough\n", "tools: \"Grep Read\" # enough\n"),
        ("a", "tools: Read, WebFetch\n", "tools: Read\n"),
        ("researcher", "tools: Read, WebFetch, Write\n", "tools: Read, WebFetch\n"),
        ("orchestrator", "tools: Edit\nmemory: user\n", "tools: Edit\nmemory: user\n"),
    ] {
        assert_eq!(narrowed(".claude/agents/a.md", &agent(name, before)), agent(name, after) + "\n");
    }
}

#[test]
fn recipes_and_roles_keep_their_other_lines() {
    let recipe = "# mine\ntitle: t\ninstructions: >\n    Plan,\n    then act.\n\nextensions:\n- type: builtin\n  name: developer\n\
                  - type: platform # notes\n  name: todo\nsub_recipes:\n- name: x\nsettings: {temperature: 0.2}\n";
    let world = project();
    world.write(".goose/recipes/a.yaml", recipe);
    world.write(".goose/recipes/orchestrator.yaml", recipe);
    narrow(&world);
    let after = world.read(".goose/recipes/a.yaml");
    assert!(after.starts_with("# mine\ntitle: t\ninstructions: >\n    Plan,\n    then act.\n\n"), "{after}");
    assert_has(
        &after,
        "\nextensions:\n- type: platform # notes\n  name: todo\n- type: stdio\n  name: agentteams_readfs\n",
    );
    assert!(after.ends_with("stat]\nsettings: {temperature: 0.2}\n"), "{after}");
    assert_has(
        world.read(".goose/recipes/orchestrator.yaml"),
        "name: developer\n- type: platform # notes\n  name: todo\nsettings",
    );
    assert_has(world.read("AGENTS.md"), APPLYING);

    let role = "name = 'a' # me\nsandbox_mode  = \"workspace-write\" # was\ndeveloper_instructions = \"\"\"\nA \\\"b\\\"\n\"\"\"\n";
    assert_eq!(
        narrowed(".codex/agents/a.toml", role),
        role.replace("workspace-write", "read-only").replace("\n\"\"\"\n", "\n\n")
    );
}

#[test]
fn a_file_that_cannot_be_narrowed_is_named_and_the_others_are_done() {
    let (world, path) = (project(), |name: &str| format!(".claude/agents/{name}.md"));
    let bad = [
        ("anchored", agent("anchored", "x: &k Edit\ntools: *k\n").into_bytes(), "anchor"),
        ("latin", b"---\nname: caf\xe9\n---\n".to_vec(), "UTF-8"),
        ("one-line", b"---\n{name: one-line, description: d, tools: Edit}\n---\n".to_vec(), "one key a line"),
        ("own", (agent("own", "") + "## Write Policy: Anything Goes\n").into_bytes(), "Anything Goes"),
    ];
    bad.iter().for_each(|(name, content, _)| world.write(path(name), content));
    world.write(path("good"), agent("good", ""));
    let ran = world.ctl(&["narrow", "--write"]);
    assert_eq!(ran.code, 1);
    for (name, content, cause) in &bad {
        assert!(ran.stdout.lines().any(|line| line.starts_with(&path(name)) && line.contains(cause)), "{}", ran.stdout);
        assert_eq!(&std::fs::read(world.path(&path(name))).unwrap(), content);
    }
    assert_eq!(flagged(&world), bad.map(|(name, ..)| path(name)));
}

#[test]
fn a_changed_grant_changes_the_server_entry_and_the_section() {
    let world = project();
    let paths = [".claude/agents/coder.md", ".goose/recipes/coder.yaml", ".codex/agents/coder.toml"];
    let fenced = agent("coder", "") + "<!-- AGENTTEAMS:BEGIN role v=1 -->\n<!-- AGENTTEAMS:END role -->\n";
    paths
        .iter()
        .zip([&fenced, "title: t\n", "name = 'coder'\n"])
        .for_each(|(path, content)| world.write(path, content));
    narrow(&world);
    assert_has(world.read(paths[0]), "mcp__agentteams_runner__edit_file");
    assert!(world.read(paths[0]).ends_with("<!-- AGENTTEAMS:END write_policy -->\n"));
    edit_brief(&world, "mcp_grants", json!({}));
    assert_eq!(flagged(&world), paths[..2]);
    narrow(&world);
    for path in paths {
        let after = world.read(path);
        assert!(after.matches(PROPOSALS).count() == 1 && !after.contains("agentteams_runner"), "{after}");
    }
}

#[test]
fn a_link_is_written_through_only_inside_the_project() {
    let world = project();
    world.write(".claude/agents/a.md", agent("a", ""));
    world.write(world.outside("shared.md"), "Mine.\n");
    symlink(world.outside("shared.md"), world.path("CLAUDE.md")).unwrap();
    world.ctl(&["narrow", "--write"]).refused("CLAUDE.md: left as it is");
    assert_eq!(world.read(world.outside("shared.md")), "Mine.\n");

    std::fs::remove_file(world.path("CLAUDE.md")).and_then(|()| symlink("AGENTS.md", world.path("CLAUDE.md"))).unwrap();
    world.write("AGENTS.md", "Ours.\n");
    world.write(".codex/agents/a.toml", "name = 'a'\n");
    narrow(&world);
    assert!(world.path("CLAUDE.md").is_symlink());
    assert_eq!(world.read("AGENTS.md").matches(APPLYING).count(), 1);
}

/// The JSON list after `key` in a narrowed file.
fn words_at(file: &str, key: &str) -> Vec<String> {
    serde_json::from_str(file.split_once(key).unwrap().1.lines().next().unwrap()).unwrap()
}

#[test]
fn the_server_entries_work_in_a_clone_at_another_path() {
    let (first, mut clone) = (project(), World::new());
    first.write(".claude/agents/coder.md", agent("coder", ""));
    first.write(".goose/recipes/deep/producer.yaml", "title: t\nprompt: p\n");
    narrow(&first);
    first.run(&["cp", "-r", ".", clone.root.to_str().unwrap()]).ok();
    drop(first);
    clone.ctl(&["init", "--yes"]).ok();
    clone.start();

    let arguments = words_at(&clone.read(".claude/agents/coder.md"), "args: ");
    let mut command = clone.command("/bin/sh");
    let mut server = Mcp::start(command.args(arguments).env("CLAUDE_PROJECT_DIR", &clone.root).current_dir("/"));
    let nonce = clone.dispatch("coder");
    let write = json!({"dispatch": nonce, "path": "src/a", "content": "", "base_sha256": "absent", "rationale": "r"});
    assert_eq!(server.ok("write_file", write)["staged"], true);

    clone.write("notes.txt", "found\n");
    let recipe = clone.read(".goose/recipes/deep/producer.yaml");
    let program = recipe.split_once("cmd: \"{{ recipe_dir }}/").unwrap().1.split('"').next().unwrap();
    let mut command = clone.command(clone.path(".goose/recipes/deep").join(program));
    let mut reader = Mcp::start(command.args(words_at(&recipe, "args: ")).current_dir("/"));
    assert_has(reader.call("read_file", json!({"path": "notes.txt"})).unwrap(), "found");
    assert!(!reader.request("tools/list", json!({})).to_string().contains("\"write_file\""));
}
