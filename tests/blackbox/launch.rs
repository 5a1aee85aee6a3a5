//! `launch`: the wrapper, work trees, and what it refuses. tests/live starts the real harnesses.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Ran, World, as_normal_user, assert_has, binary, run, wait_until};

fn brief(profile: &str) -> Value {
    let mut brief = World::usual_brief();
    brief["privilege_profile"] = json!(profile);
    brief
}

/// A committed project that is served.
fn project(profile: &str) -> World {
    let mut world = World::new();
    world.git(&["init", "-q"]);
    world.write(".claude/agents/coder.md", "---\nname: coder\ndescription: d\ntools: Read, Bash\n---\nWork.\n");
    world.write("src/a", "a\n");
    world.enrol(&brief(profile));
    world.git(&["add", "."]);
    world.git(&["commit", "-qm", "start"]);
    world.start();
    world
}

fn wrapped(world: &World, script: &str) -> Ran {
    world.ctl(&["launch", "--", "sh", "-c", script])
}

fn ctl_in(world: &World, folder: &Path, args: &[&str]) -> Ran {
    run(world.command(binary("agentteams-ctl")).args(args).current_dir(folder), b"")
}

/// Installs a stand-in for a harness that prints its folder and its arguments, one a line.
fn with_echoing(world: &mut World, name: &str) {
    let program = world.outside(&format!("bin/{name}"));
    world.write(&program, "#!/bin/sh\npwd\nprintf '%s\\n' \"$@\"\n");
    world.run(&["chmod", "+x", program.to_str().unwrap()]).ok();
    world.env.push(("PATH".into(), format!("{}:/usr/bin:/bin", world.outside("bin").display()).into()));
}

#[test]
fn the_wrapper_holds_what_an_unwrapped_shell_reaches() {
    as_normal_user(|| {
        let mut world = project("exclusive");
        world.write(world.home.join(".ssh/id_made_up"), "made up");
        world.stop();
        for attempt in [
            "cat ~/.config/agentteams/keys/proposal-ledger.key",
            "ls ~/.local/state/agentteams/*",
            "cat ~/.ssh/id_made_up",
            "touch ~/.profile",
            "touch brief.json",
            "touch .claude/agents/coder.md",
            "touch .agentteams/bin/agentteams-mcp",
            "touch .agentteams-status/results/forged",
            "touch .git/hooks/pre-commit",
            "mkdir -p .codex && touch .codex/config.toml",
            "echo {} >.mcp.json",
            "mkdir -p .github && mv .github moved",
            "mv .git moved-git",
        ] {
            assert_ne!(wrapped(&world, attempt).code, 0, "{attempt}");
            world.run(&["sh", "-c", attempt]).ok();
        }
    });
}

#[test]
fn the_wrapper_lets_work_go_on_and_leaves_nothing_behind() {
    let world = project("confined");
    world.write(world.home.join(".ssh/id_made_up"), "made up");
    let entries = || world.run(&["ls", "-A"]).ok();
    let before = entries();
    let work = "cat ~/.ssh/id_made_up; echo b >src/a; touch /tmp/x; git -c user.name=t -c user.email=t@example.com commit -qam b; exit 7";
    let ran = ctl_in(&world, &world.path("src"), &["launch", "--", "sh", "-ec", work]);
    assert_eq!((ran.code, &*ran.stdout), (7, "made up"), "{}", ran.stderr);
    assert_eq!(world.git(&["show", "HEAD:src/a"]), "b\n");
    assert_eq!(entries(), before);
}

#[test]
fn the_wrapper_keeps_the_terminal() {
    let world = project("confined");
    let command = format!(
        "'{}' launch -- sh -c 'stty rows 33 cols 77 && stty size </dev/tty'",
        binary("agentteams-ctl").display()
    );
    assert_has(world.run(&["script", "-qec", &command, "/dev/null"]).ok(), "33 77");
}

#[test]
fn one_session_ending_does_not_open_another() {
    let world = project("confined");
    let mut first = world.command(binary("agentteams-ctl"));
    first.args(["launch", "--", "sh", "-c", "echo ready; read end; mkdir -p .codex/x"]);
    let mut first = first.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(first.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    wrapped(&world, "true").ok();
    assert!(!first.wait().unwrap().success());
    assert!(!world.path(".codex").exists());
}

#[test]
fn nothing_runs_on_a_kernel_that_cannot_confine_it() {
    let mut world = project("confined");
    world.env.push(("AGENTTEAMS_LANDLOCK_ABI".into(), "5".into()));
    wrapped(&world, "touch ran").refused("Landlock ABI 6");
    assert!(!world.path("ran").exists());
}

#[test]
fn claude_gets_the_narrowed_team_and_no_file_changes() {
    let mut world = project("confined");
    with_echoing(&mut world, "claude");
    let printed = ctl_in(&world, &world.path("src"), &["launch", "claude", "-p", "--json"]).ok();
    assert!(printed.starts_with(&format!("{}\n", world.root.display())) && printed.ends_with("\n-p\n--json\n"));
    let agents: Value =
        serde_json::from_str(printed.lines().skip_while(|it| *it != "--agents").nth(1).unwrap()).unwrap();
    let tools = agents["coder"]["tools"].as_array().unwrap();
    assert!(tools.contains(&json!("mcp__agentteams_runner__edit_file")) && !tools.contains(&json!("Bash")));
    assert_eq!(world.git(&["status", "--porcelain"]), "");
}

#[test]
fn a_set_up_that_would_not_hold_is_refused() {
    let mut world = project("confined");
    with_echoing(&mut world, "claude");
    with_echoing(&mut world, "codex");
    let refused = |args: &[&str], cause| world.ctl(&[&["launch"], args].concat()).refused(cause);
    assert_eq!(world.ctl(&["launch", "vim"]).code, 2);
    refused(&["goose"], "no program goose");
    refused(&["claude", "--safe-mode"], "would turn the hook off");
    refused(&["codex", "exec", "--sandbox=workspace-write"], "out of its confinement");
    world.write(".claude/settings.json", json!({"sandbox": {"excludedCommands": ["git"]}}).to_string());
    refused(&["claude"], "sandbox.excludedCommands");
    world.write(".codex/agents/a.toml", "name = ");
    refused(&["codex"], ".codex/agents/a.toml");
    world.write("brief.json", brief("cooperative").to_string());
    refused(&["claude"], "agentteams-ctl reload");
    world.enrol(&brief("cooperative"));
    refused(&["claude"], "privilege_profile");
    World::new().ctl(&["launch", "--", "true"]).refused("agentteams-ctl init");
}

#[test]
fn a_linked_work_tree_is_enrolled_under_its_parents_approval() {
    let world = project("confined");
    let ctl = binary("agentteams-ctl");
    let enrolments = || std::fs::read_dir(world.config("projects")).unwrap().count();
    let dispatch = ["launch", "--", ctl.to_str().unwrap(), "dispatch", "coder"];
    for (tree, enrolled) in [(world.home.join("beside"), 2), (world.path(".claude/worktrees/inside"), 3)] {
        world.git(&["worktree", "add", "-q", tree.to_str().unwrap()]);
        ctl_in(&world, &tree, &dispatch).ok();
        assert_eq!(enrolments(), enrolled);
        assert_has(ctl_in(&world, &tree, &["log", "--json"]).ok(), "issue-dispatch");
    }
    assert!(world.rows("issue-dispatch").is_empty());
    world.git(&["worktree", "remove", "--force", "inside"]);
    wait_until("the work tree's retirement", || enrolments() == 2);
}

#[test]
fn a_work_tree_gains_nothing_that_was_not_approved() {
    let world = project("confined");
    let (tree, launch) = (world.home.join("side"), ["launch", "--", "true"]);
    world.git(&["worktree", "add", "-q", tree.to_str().unwrap()]);
    world.write(tree.join("brief.json"), brief("exclusive").to_string());
    ctl_in(&world, &tree, &launch).refused("differs");

    let pretender = world.home.join("pretender");
    world.write(pretender.join(".git"), world.read(tree.join(".git")));
    ctl_in(&world, &pretender, &launch).refused("not enrolled");

    // A brief that was never committed is not in the work tree, so the parent's serves.
    std::fs::remove_file(tree.join("brief.json")).unwrap();
    ctl_in(&world, &tree, &launch).ok();

    world.write(".claude/settings.local.json", json!({"sandbox": {"excludedCommands": ["git"]}}).to_string());
    ctl_in(&world, &tree, &["wiring", "check", "--launch"]).refused("sandbox.excludedCommands");
}
