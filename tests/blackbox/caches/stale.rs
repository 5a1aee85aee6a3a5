//! Events after which a build tool would take an old result for a current one.

use serde_json::json;

use crate::support::{Shell, World, allow, assert_has, brief_running, wait_until};

const MAKE: &str = "make -s; cat out";

fn project() -> World {
    let mut brief = brief_running(&[]);
    allow(&mut brief, json!({"prefix": ["nice"], "args": "any", "timeout": 1}));
    let world = World::new();
    world.write(".gitignore", "out\nbuild/\nzz/\n");
    world.write("Makefile", "out: src/a\n\tcp $< $@\n");
    world.write("src/a", "real");
    world.write("lock", "old");
    world.run(&["touch", "-d", "1 hour ago", "src/a", "lock"]).ok();
    world.enrol(&brief);
    world
}

fn serving() -> World {
    let mut world = project();
    world.start();
    world
}

/// Runs `before`, lets the operator save `path`, then runs `after`. Gives the answer.
fn around_a_save(world: &World, shell: &Shell<'_>, before: &str, path: &str, after: &str) -> serde_json::Value {
    let sent = shell.send_script(&format!(
        "{before}; touch ~/.cache/waiting; until grep -q saved {path}.signal; do sleep 0.01; done; {after}"
    ));
    let layers = world.state("layers");
    wait_until("the command", || !world.run(&["find", layers.to_str().unwrap(), "-name", "waiting"]).stdout.is_empty());
    world.write(path, "saved");
    world.write(format!("{path}.signal"), "saved");
    sent.answer()
}

#[test]
fn a_private_copy_does_not_outlast_a_large_real_change() {
    let world = serving();
    world.write("build/0", "");
    let shell = world.shell();
    shell.script("mkdir zz; printf private >zz/v").ok();
    (0..5000).for_each(|name| world.write(format!("build/{name}"), ""));
    world.write("zz/v", "real");
    assert_eq!(shell.script("cat zz/v").ok(), "real");
}

#[test]
fn without_watches_caches_are_kept_and_still_follow_the_project() {
    let mut world = project();
    world.start_under(&["unshare", "-Ur", "sh", "-c", r#"echo 1 > /proc/sys/user/max_inotify_watches && exec "$0""#]);
    let shell = world.shell();
    shell.script("mkdir zz build; printf private | tee zz/v build/v").ok();
    assert_eq!(shell.script("cat zz/v").ok(), "private");
    world.write("zz/v", "real ");
    assert_eq!(shell.script("cat zz/v build/v").ok(), "real private");
}

#[test]
fn a_timeout_keeps_no_half_written_result() {
    let world = serving();
    let shell = world.shell();
    assert_eq!(shell.send(&["nice", "sh", "-c", "printf half >out; sleep 600"], json!({})).answer()["exit"], 3);
    assert_eq!(shell.script(MAKE).ok(), "real");
}

#[test]
fn a_file_that_is_put_back_with_its_old_time_is_built_again() {
    let world = serving();
    let shell = world.shell();
    let mutate = format!("cp -p src/a /tmp/a; printf mutant >src/a; {MAKE}; cp -p /tmp/a src/a");
    assert_eq!(shell.script(&mutate).ok(), "mutant");
    assert_eq!(shell.script(MAKE).ok(), "real");
}

#[test]
fn a_file_that_is_saved_during_a_build_is_built_again() {
    let world = serving();
    world.write("src/a.signal", "");
    let shell = world.shell();
    let answer = around_a_save(&world, &shell, "mkdir zz; cp src/a zz/read", "src/a", "cp zz/read out");
    assert_eq!(answer["ok"], true, "{answer}");
    assert_eq!(shell.script(&format!("{MAKE} zz/read")).ok(), "savedreal");
    world.write("src/a", "later");
    assert_eq!(shell.script("cat src/a").ok(), "later");
}

#[test]
fn a_command_is_not_blamed_for_a_save_of_a_file_that_it_only_opened() {
    let world = serving();
    world.write("lock.signal", "");
    let shell = world.shell();
    let answer = around_a_save(&world, &shell, "exec 3<>lock", "lock", "true");
    assert_eq!(answer["ok"], true, "{answer}");
    assert_eq!(shell.script("cat lock").ok(), "saved");
}

#[test]
fn a_move_onto_a_file_that_is_saved_meanwhile_stages_no_delete() {
    let world = serving();
    world.write("src/b.signal", "");
    let answer = around_a_save(&world, &world.shell(), "mv src/a src/b", "src/b", "true");
    assert_has(answer.to_string(), "src/b was saved");
    assert!(world.staged().is_empty());
}
