//! A dispatch's caches stay warm, are never stale, and never reach the project.

mod packages;
mod stale;

use std::fs;

use serde_json::json;

use crate::support::{Shell, World, brief_running, wait_until, with_rust};

fn program(word: &str) -> String {
    format!("fn main() {{ print!(\"{word}\"); }}")
}

fn with_cargo(test: impl FnOnce(&World)) {
    with_rust(|| {
        let mut world = World::new();
        world.install_rust();
        world.write("Cargo.toml", "[package]\nname = 'app'\nversion = '1.0.0'\nedition = '2021'\n");
        world.write("src/main.rs", program("real"));
        world.write(".gitignore", "/target\n");
        world.run(&["cargo", "generate-lockfile"]).ok();
        world.enrol(&brief_running(&["cargo"]));
        world.start();
        test(&world);
    });
}

/// What the program prints, and whether it had to be compiled.
#[track_caller]
fn cargo_run(shell: &Shell<'_>) -> (String, bool) {
    let ran = shell.run(&["cargo", "run"]);
    let compiled = ran.stderr.contains("Compiling");
    (ran.ok(), compiled)
}

#[test]
fn a_build_in_the_view_never_reaches_the_operators_build() {
    with_cargo(|world| {
        let operators = || world.run(&["cargo", "run"]).ok();
        let (_, shell) = (operators(), world.shell());
        assert_eq!(cargo_run(&shell), ("real".into(), false));
        shell.stage("src/main.rs", &program("unapproved"));
        assert_eq!(cargo_run(&shell), ("unapproved".into(), true));
        assert_eq!(cargo_run(&shell), ("unapproved".into(), false));
        assert_eq!(operators(), "real");
        assert_eq!(cargo_run(&world.shell()).0, "real");
    });
}

#[test]
fn a_cache_does_not_outlive_the_source_it_was_built_from() {
    with_cargo(|world| {
        let shell = world.shell();
        shell.stage("src/main.rs", &program("rejected"));
        assert_eq!(cargo_run(&shell).0, "rejected");
        world.decide("reject", "src/main.rs");
        assert_eq!(cargo_run(&shell).0, "real");

        let build = |word: &str| format!("cp src/main.rs /tmp; sed -i s/real/{word}/ src/main.rs; cargo run");
        assert_eq!(shell.send_script(&(build("dropped") + "; touch stray")).answer()["exit"], 3);
        assert_eq!(cargo_run(&shell).0, "real");

        assert_eq!(shell.script(&(build("restored") + "; cp /tmp/main.rs src")).ok(), "restored");
        assert_eq!(cargo_run(&shell), ("real".into(), true));
        assert_eq!(cargo_run(&shell), ("real".into(), false));
    });
}

#[test]
fn the_operators_builds_edits_and_approvals_leave_nothing_stale() {
    with_cargo(|world| {
        let shell = world.shell();
        shell.stage("src/main.rs", &program("staged"));
        shell.script("true").ok();
        // This build is newer than the staged file, and made from the real one.
        world.run(&["cargo", "build"]).ok();
        assert_eq!(cargo_run(&shell).0, "staged");

        world.decide("approve", "src/main.rs");
        shell.script("test -s target/debug/app").ok();
        assert_eq!(cargo_run(&shell).0, "staged");
        fs::remove_dir_all(world.path("target")).unwrap();
        world.write("src/main.rs", program("edited"));
        assert_eq!(cargo_run(&shell).0, "edited");
        world.write("src/main.rs", program("restored"));
        world.run(&["touch", "-d", "1 hour ago", "src/main.rs"]).ok();
        assert_eq!(cargo_run(&shell).0, "restored");
    });
}

#[test]
fn python_sees_each_of_several_edits_within_one_second() {
    let world = World::serving(&brief_running(&["python3"]));
    world.write("src/value.py", "print(0)");
    let shell = world.shell();
    for value in 1..6 {
        assert_eq!(shell.run(&["python3", "-c", "import src.value"]).ok(), format!("{}\n", value - 1));
        shell.stage("src/value.py", &format!("print({value})"));
    }
}

#[test]
fn a_staged_output_is_made_again_when_its_input_changes() {
    let world = World::serving(&brief_running(&["make"]));
    world.write("Makefile", "src/made: src/source\n\t@cp $< $@; cat $@\n");
    world.write("src/source", "one");
    let shell = world.shell();
    assert_eq!(shell.run(&["make", "-s"]).ok(), "one");
    assert_eq!(shell.run(&["make", "-s"]).ok(), "");
    world.write("src/source", "the operator's");
    assert_eq!(shell.run(&["make", "-s"]).ok(), "the operator's");
    shell.stage("src/source", "the agent's");
    assert_eq!(shell.run(&["make", "-s"]).ok(), "the agent's");
}

#[test]
fn caches_are_private_survive_edits_and_approvals_and_go_with_the_dispatch() {
    let world = World::serving(&brief_running(&[]));
    world.write(".gitignore", "build/\nlocal.ini\n");
    let (shell, read) = (world.shell(), "cat build/a node_modules/b ~/.cache/c local.ini");
    shell.script("mkdir build node_modules; echo 1 | tee build/a node_modules/b ~/.cache/c local.ini").ok();
    for content in ["one", "two"] {
        shell.stage("src/a", content);
        assert_eq!(shell.script(read).ok(), "1\n1\n1\n1\n");
    }
    world.decide("approve", "src/a");
    world.write("local.ini", "the operator's\n");
    assert_eq!(shell.script(read).ok(), "1\n1\n1\nthe operator's\n");
    assert!(world.staged().is_empty() && !world.path("build").exists() && !world.home.join(".cache").exists());

    let id = world.rows("issue-dispatch")[0]["dispatch_id"].clone();
    world.ctl(&["dispatch", "--end", id.as_str().unwrap()]).ok();
    wait_until("the layers to go", || fs::read_dir(world.state("layers")).unwrap().count() == 0);
    assert_eq!(world.shell().send_script(read).ok()["stdout"], json!("the operator's\n"));
}
