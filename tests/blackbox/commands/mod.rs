//! Commands: what they see of a dispatch's changes, what becomes of theirs, and how they end.

mod ending;
mod outputs;
mod repositories;
mod toolchains;

use serde_json::json;

use crate::support::{World, allow, as_normal_user, assert_has, brief_running, text};

#[test]
fn a_dispatch_sees_its_own_staged_changes_and_no_others() {
    as_normal_user(|| {
        let world = World::serving(&brief_running(&["cat"]));
        world.write("src/old", "on disk");
        world.write("src/doomed", "");
        world.write("src/tool", "#!/bin/sh\necho on disk");
        world.run(&["chmod", "755", "src/tool"]).ok();
        let (mine, other) = (world.shell(), world.shell());
        mine.stage("src/old", "staged");
        mine.stage("src/new/deep", " and new");
        mine.stage("src/tool", "#!/bin/sh\necho staged tool");
        let delete = world.proposal(&mine.nonce, "src/doomed", None);
        world.send_as("coder", json!({"kind": "stage-proposal", "artifact": delete})).ok();

        assert_eq!(mine.run(&["cat", "src/old", "src/new/deep"]).ok(), "staged and new");
        assert_eq!(mine.script("src/tool; ls src").ok(), "staged tool\nnew\nold\ntool\n");
        assert_eq!(other.script("cat src/old; ls src").ok(), "on diskdoomed\nold\ntool\n");
        assert_eq!(world.read("src/old"), "on disk");

        ["src/old", "src/new/deep", "src/doomed"].iter().for_each(|path| world.decide("reject", path));
        assert_eq!(mine.script("cat src/old; ls src").ok(), "on diskdoomed\nold\ntool\n");
    });
}

#[test]
fn a_sandbox_that_was_built_ahead_shows_the_project_as_it_is_now() {
    let world = World::serving(&brief_running(&[]));
    let shell = world.shell();
    for round in 0..20 {
        let _ = std::fs::remove_dir_all(world.path("data"));
        world.write(format!("data/{round}/value"), round.to_string());
        world.write(format!("data/{round}/.env"), "secret");
        shell.stage("src/staged", &round.to_string());
        let listing = shell.script("find data -type f; cat data/*/value src/staged").ok();
        assert_eq!(listing, format!("data/{round}/value\n{round}{round}"));
    }
}

#[test]
fn the_orchestrator_runs_a_command_and_gets_its_output_and_status() {
    let world = World::serving(&brief_running(&[]));
    world.write("src/sub/here", "");
    let argv = ["env", "sh", "-c", "ls; echo complaint >&2; exit 7"];
    let artifact = json!({
        "kind": "command-request", "dispatch": world.dispatch("producer"), "argv": argv, "purpose": "x", "cwd": "src/sub"
    });
    let ran = world.ctl_with(&["run", "-"], artifact.to_string().as_bytes());
    assert_eq!((ran.code, &*ran.stdout), (7, "here\n"));
    assert_has(ran.stderr, "complaint");

    world.ctl_with(&["run", "-", "--dry-run"], artifact.to_string().as_bytes()).ok();
    assert_eq!(world.rows("run-request").len(), 1);
}

#[test]
fn an_agent_runs_a_command_through_mcp() {
    let world = World::serving(&brief_running(&["echo"]));
    let call = json!({"dispatch": world.dispatch("coder"), "argv": ["echo", "$HOME", "a b"], "purpose": "x"});
    assert_eq!(text(&world.mcp("coder").ok("run_command", call), "stdout"), "$HOME a b\n");
}

#[test]
fn programs_come_from_the_operators_path_and_never_from_the_project() {
    let mut world = World::new();
    let script = |path: std::path::PathBuf, says: &str| {
        world.write(&path, format!("#!/bin/sh\necho {says}"));
        world.run(&["chmod", "755", path.to_str().unwrap()]).ok();
    };
    script(world.path("bin/tool"), "project");
    script(world.path("bin/only-here"), "project");
    script(world.home.join("bin/tool"), "operator");
    script(world.home.join("apps/linked/bin/linked"), "linked");
    std::os::unix::fs::symlink("../apps/linked/bin/linked", world.home.join("bin/linked")).unwrap();
    world.add_to_path(&world.home.join("bin"));
    world.add_to_path(&world.path("bin"));
    world.enrol(&brief_running(&["tool", "only-here", "linked", "bin/tool", "bin/missing"]));
    world.start();
    let shell = world.shell();
    assert_eq!(shell.run(&["tool"]).ok(), "operator\n");
    assert_eq!(shell.run(&["linked"]).ok(), "linked\n");
    assert_eq!(shell.run(&["bin/tool"]).ok(), "project\n");
    shell.send(&["only-here"], json!({})).refused("not on the operator's PATH");
    shell.send(&["bin/missing"], json!({})).refused("cannot execute");
    shell.send(&["tool"], json!({"cwd": "nowhere"})).refused("cwd that exists");
    shell.send(&["rm", "x"], json!({})).refused("allowlist");
}

#[test]
fn exec_limits_where_programs_may_lie() {
    let mut world = World::new();
    world.write(world.home.join("tools/own"), "#!/bin/sh\necho own");
    world.run(&["chmod", "755", world.home.join("tools/own").to_str().unwrap()]).ok();
    let mut brief = brief_running(&[]);
    allow(&mut brief, json!({"prefix": ["~/tools/own"]}));
    brief["confined_programs"] = json!({"coder": {"exec": ["~/tools"]}});
    world.enrol(&brief);
    world.start();
    assert_eq!(world.shell().run(&["~/tools/own"]).ok(), "own\n");
    world.shell().send_script("true").refused("not under an `exec` path");
}

#[test]
fn a_failure_that_the_sandbox_caused_names_the_key_that_opens_it() {
    let mut world = World::new();
    let data = world.home.join("data/table.csv");
    world.write(&data, "rows");
    world.write(".env", "A=1");
    let mut brief = brief_running(&["cat", "python3"]);
    world.enrol(&brief);
    world.start();
    let hint = |argv: &[&str]| world.shell().send(argv, json!({})).ok()["hint"].as_str().unwrap_or_default().to_owned();
    assert_has(hint(&["cat", data.to_str().unwrap()]), "agent_policies.coder.read");
    assert_has(hint(&["cat", ".env"]), ".env is hidden");
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let connect =
        format!("import socket; socket.create_connection(('127.0.0.1', {}))", listener.local_addr().unwrap().port());
    assert_has(hint(&["python3", "-c", &connect]), "\"network\": true");
    assert_eq!(hint(&["cat", "src/typo"]), "");

    brief["agent_policies"]["coder"]["read"] = json!(["~/data", world.path(".env")]);
    brief["agent_policies"]["coder"]["env"] = json!({"MODE": "test"});
    world.write("brief.json", brief.to_string());
    world.ctl(&["reload", "--yes"]).ok();
    assert_eq!(world.shell().script("cat ~/data/table.csv .env; echo $MODE").ok(), "rowsA=1test\n");
}
