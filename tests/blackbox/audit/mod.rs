//! `audit`, and what the tests of `narrow` and `import` share with it.

pub mod cases;

use std::os::unix::fs::{PermissionsExt, symlink};

use cases::Gets;
use serde_json::{Value, json};

use crate::support::{World, as_normal_user, assert_has, text, under_user_manager, wait_until};

/// A project with a brief and no enrolment. `coder` has the runner's tools.
pub fn project() -> World {
    let world = World::new();
    world.write("brief.json", brief().to_string());
    world
}

fn brief() -> Value {
    let mut brief = World::usual_brief();
    brief["privilege_profile"] = "confined".into();
    brief["agent_policies"]["researcher"] = json!({"keep_tools": ["WebFetch", "mcp__docs__search"]});
    brief
}

pub fn edit_brief(world: &World, key: &str, value: Value) {
    let mut brief: Value = serde_json::from_str(&world.read("brief.json")).unwrap();
    brief[key] = value;
    world.write("brief.json", brief.to_string());
}

pub fn agent(name: &str, keys: &str) -> String {
    format!("---\nname: {name}\ndescription: d\n{keys}---\nDo the work.\n")
}

pub fn findings(world: &World) -> Vec<Value> {
    let ran = world.ctl(&["audit", "--json"]);
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let findings = report["findings"].as_array().unwrap_or_else(|| panic!("{ran:?}")).clone();
    assert_eq!(ran.code, i32::from(!findings.is_empty()));
    findings
}

pub fn flagged(world: &World) -> Vec<String> {
    let mut files: Vec<_> = findings(world).iter().map(|finding| text(finding, "file")).collect();
    files.dedup();
    files
}

/// The messages of the findings for one file that is alone in its project.
fn judged(path: &str, content: &str) -> String {
    let world = project();
    world.write(path, content);
    findings(&world).iter().map(|finding| format!("{}: {}\n", finding["line"], text(finding, "message"))).collect()
}

#[test]
fn each_file_is_judged_as_its_harness_reads_it() {
    let (world, all) = (project(), [cases::claude(), cases::goose()].concat());
    all.iter().for_each(|(_, path, content, _)| world.write(path, content));
    let findings = findings(&world);
    for (_, path, _, gets) in &all {
        let found: String = findings.iter().filter(|it| it["file"] == *path).map(|it| text(it, "message")).collect();
        match gets {
            Gets::Reading => assert_eq!(found, "", "{path}"),
            Gets::Writing(words) | Gets::Doubtful(words) => assert!(found.contains(words), "{path}: {found:?}"),
        }
    }
}

#[test]
fn a_finding_has_its_line_and_fix_in_every_format() {
    let world = project();
    world.write(".claude/agents/my agent.md", agent("a", "model: opus\ntools: Read, \"Edit\u{202e}\"\n"));
    let [finding] = &findings(&world)[..] else { panic!() };
    assert_eq!((&finding["code"], &finding["line"]), (&json!("AR_WRITE_POLICY"), &json!(5)));
    assert_eq!(finding["fix"], "write `tools: Read`");
    let plain = world.ctl(&["audit"]).stdout;
    assert_has(&plain, ".claude/agents/my agent.md:5: AR_WRITE_POLICY: ");
    assert_has(&plain, r"Edit\u{202e}");
    let ran = world.ctl(&["audit", "--sarif"]);
    let sarif: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!((ran.code, &sarif["version"]), (1, &json!("2.1.0")));
    assert_eq!(
        sarif["runs"][0]["results"][0]["locations"][0]["physicalLocation"],
        json!({"artifactLocation": {"uri": ".claude/agents/my%20agent.md"}, "region": {"startLine": 5}})
    );
}

#[test]
fn only_the_single_shallowest_orchestrator_is_exempt() {
    let (world, writer) = (project(), agent("orchestrator", "tools: Edit, Bash\n"));
    world.write(".claude/agents/a/lead.md", &writer);
    assert_eq!(flagged(&world), [""; 0]);
    world.write(".claude/agents/b/lead.md", &writer);
    assert_eq!(flagged(&world), [".claude/agents/a/lead.md", ".claude/agents/b/lead.md"]);
    world.write(".claude/agents/top.md", &writer);
    assert_eq!(flagged(&world), [".claude/agents/a/lead.md", ".claude/agents/b/lead.md"]);

    let developer = "title: t\nextensions:\n  - {type: builtin, name: developer}\n";
    assert_eq!(judged(".goose/recipes/bridge-orchestrator.yaml", developer), "");
    assert_has(judged(".claude/agents/b.md", &agent("bridge-orchestrator", "tools: Edit\n")), "Edit");
    let delegating = format!("{developer}  - {{type: platform, name: summon}}\nsub_recipes: [a]\n");
    assert_eq!(judged(".goose/recipes/orchestrator.yaml", &delegating).lines().count(), 2);
}

#[test]
fn links_namesakes_and_unreadable_files_are_findings() {
    as_normal_user(|| {
        let (world, reader) = (project(), |name| agent(name, "tools: Read\n"));
        let path = |name: &str| world.path(".claude/agents").join(name);
        for (file, name) in [("fine.md", "fine"), ("one.md", "twin"), ("two.md", "twin"), ("shut.md", "shut")] {
            world.write(path(file), reader(name));
        }
        world.write(path("cr.md"), reader("cr").replace('\n', "\r"));
        world.write(path("c1.md"), reader("C++ expert"));
        world.write(path("c2.md"), reader("C# expert"));
        world.write("elsewhere/x.md", reader("x"));
        symlink(world.path("elsewhere/x.md"), path("link.md")).unwrap();
        symlink(world.path("elsewhere"), path("folder")).unwrap();
        world.write(path("latin.md"), b"---\nname: caf\xe9\n---\n");
        world.write(path("broken.md"), agent("broken", "tools: \"Read\", \"Edit\" x\n"));
        world.run(&["mkfifo", ".claude/agents/pipe.md"]).ok();
        std::fs::set_permissions(path("shut.md"), PermissionsExt::from_mode(0o000)).unwrap();
        let expected =
            ["broken.md", "cr.md", "folder", "latin.md", "link.md", "one.md", "pipe.md", "shut.md", "two.md"];
        assert_eq!(flagged(&world), expected.map(|name| format!(".claude/agents/{name}")));
    });
}

#[test]
fn syntax_that_can_hide_a_key_is_a_finding() {
    for (keys, words) in [
        ("base: &b\n  memory: project\ntools: Read\n<<: *b\n", "merge key"),
        ("x: &t Read\ntools: *t\n", "anchor"),
        ("tools: !!str Read\n", "tag"),
        ("\"t\\x6fols\": Read\n", "escaped key"),
    ] {
        assert_has(judged(".claude/agents/a.md", &agent("a", keys)), words);
    }
    let swallowed = "---\nname: a\ndescription: \"one\ntools: Read\ncolor: two\"\n---\n";
    assert_ne!(judged(".claude/agents/a.md", swallowed), "");
    for (keys, words) in [
        ("# {% if false %}\nextensions: []\n# {% endif %}\n", "covers `extensions`"),
        ("# {#\nextensions: []\n# #}\n", "covers `extensions`"),
        ("prompt: |\n  {{ x -}}\nextensions: []\n", "hide a key"),
        ("prompt: |\n  {% include 'more.yaml' %}\nextensions: []\n", "another file"),
        ("extensions: []\nparameters:\n  - {key: a, default: \"x\\nsub_recipes: []\"}\n", "default"),
        ("prompt: a\u{2028}sub_recipes: []\nextensions: []\n", "separator"),
    ] {
        assert_has(judged(".goose/recipes/a.yaml", &format!("title: t\n{keys}")), words);
    }
    let ordinary = "title: t\nprompt: |\n  {% if a %}{{ a }}{% endif %} {# b #}\nextensions: []\n";
    assert_eq!(judged(".goose/recipes/a.yaml", ordinary), "");
    assert_has(judged(".goose/recipes/deep/a.json", r#"{"title": "t", "prompt": "p"}"#), "no `extensions`");
    assert_eq!(judged(".goose/recipes/references/build-log.json", r#"{"files": []}"#), "");
}

#[test]
fn a_server_entry_must_be_the_one_for_the_agents_grant() {
    let tools = "write_file,delete_file,run_command,request_status,read_file_hashed";
    let python = format!(
        "tools: Read, mcp__agentteams_runner__write_file\nmcpServers:\n  - agentteams_runner:\n      type: stdio\n      \
         command: \"/usr/bin/python3\"\n      args: [-I, -S, .agentteams/bin/agentteams-runner-mcp.py, --agent, coder, \
         --approval, staged, --tools, \"{tools}\"]\n"
    );
    assert_eq!(judged(".claude/agents/coder.md", &agent("coder", &python)), "");
    assert_eq!(judged(".claude/agents/coder.md", &agent("The Builder — Shop", &python)), "");
    assert_has(judged(".claude/agents/coder.md", &agent("producer", &python)), "`mcpServers`");
    for (old, new) in [
        ("--agent, coder", "--agent, producer"),
        ("staged", "direct"),
        ("/usr/bin/python3", "python3"),
        ("type: stdio", "type: stdio\n      env: {A: b}"),
        ("mcpServers:", "mcpServers:\n  - db"),
    ] {
        assert_has(judged(".claude/agents/coder.md", &agent("coder", &python.replace(old, new))), "`mcpServers`");
    }
    let kept = "tools: Read, mcp__docs__search\n";
    assert_eq!(judged(".claude/agents/a.md", &agent("researcher", kept)), "");
    assert_has(judged(".claude/agents/a.md", &agent("producer", kept)), "mcp__docs__search");
}

#[test]
fn a_codex_role_needs_a_read_only_sandbox_and_no_shell_or_server() {
    let good = "name = \"a\"\nsandbox_mode = \"read-only\"\n[features]\nshell_tool = false\n";
    let role = |text: &str| judged(".codex/agents/a.toml", text);
    assert_eq!(role(good), "");
    assert_has(role(&good.replace("read-only", "workspace-write")), "2: `sandbox_mode`");
    assert_has(role(&good.replace("false", "\"false\"")), "4: the role has a shell");
    assert_has(role(&format!("{good}[mcp_servers.db]\ncommand = \"db\"\n")), "5: `mcp_servers`");
    assert_eq!(role(&format!("developer_instructions = '''\n{good}'''\n")).lines().count(), 2);
    assert_has(role("name = "), "cannot be read");
    assert_eq!(role("name = \"orchestrator\"\n"), "");
}

#[test]
fn the_brief_decides_what_is_audited() {
    let world = project();
    world.write(".claude/agents/a.md", agent("a", ""));
    world.write(".codex/agents/a.toml", "name = \"a\"\n");
    edit_brief(&world, "write_policy_frameworks", json!(["codex"]));
    assert_eq!(flagged(&world), [".codex/agents/a.toml"]);
    assert_has(world.ctl(&["audit"]).stdout, "does not put .claude/agents under the policy");
    edit_brief(&world, "goose_tool_scoping", "legacy".into());
    world.ctl(&["audit"]).refused("legacy");
    edit_brief(&world, "goose_tool_scoping", Value::Null);
    edit_brief(&world, "privilege_profile", "cooperative".into());
    world.ctl(&["audit"]).refused("privilege_profile");
    std::fs::remove_file(world.path("brief.json")).unwrap();
    world.ctl(&["audit"]).refused("cannot read the brief");
}

#[test]
fn a_serving_runner_records_the_result_and_shows_it() {
    under_user_manager(|| {
        let mut world = World::in_session();
        world.enrol(&brief());
        world.write(".claude/agents/a.md", agent("a", "memory: project\n"));
        world.start();
        wait_until("the runner on the bus", || findings(&world).len() == 2 && !world.rows("audit").is_empty());
        assert_eq!(world.rows("audit")[0]["count"], 2);
        assert_has(world.ctl(&["status"]).ok(), "2 findings");
    });
}
