use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::{Sent, World, allow, as_normal_user, assert_has, brief_running, wait_until};

#[track_caller]
fn undeclared(sent: Sent) -> Value {
    let mut envelope = sent.answer();
    assert_eq!((&envelope["ok"], &envelope["exit"]), (&json!(false), &json!(3)), "{envelope}");
    envelope["result"]["undeclared_writes"].take()
}

#[test]
fn outputs_are_staged_and_land_only_on_approval() {
    as_normal_user(|| {
        let world = World::serving(&brief_running(&[]));
        ["src/edited", "src/removed", "src/touched", "README"].iter().for_each(|path| world.write(path, "old"));
        let shell = world.shell();
        shell
            .script(
                "echo new >src/edited; rm src/removed; touch src/touched README; echo x >src/tool; chmod 4755 src/tool",
            )
            .ok();
        assert_eq!(world.staged_paths(), ["src/edited", "src/removed", "src/tool"]);
        assert_eq!((world.read("src/edited"), world.read("src/removed")), ("old".into(), "old".into()));

        assert_eq!(shell.script("ls src; echo more >>src/edited").ok(), "edited\ntool\ntouched\n");
        world.staged_paths().iter().for_each(|path| world.decide("approve", path));
        assert_eq!(world.read("src/edited"), "new\nmore\n");
        assert_eq!(fs::metadata(world.path("src/tool")).unwrap().permissions().mode() & 0o7100, 0o100);
        assert!(!world.path("src/removed").exists());

        world.write("README", "the operator's");
        assert_eq!(shell.script("cat README").ok(), "the operator's");
    });
}

#[test]
fn one_stray_write_fails_the_run_and_nothing_is_kept() {
    let mut brief = brief_running(&[]);
    brief["protected_paths"] = json!(["src/locked"]);
    let world = World::serving(&brief);
    world.write(".gitignore", "cache/\n");
    let shell = world.shell();
    let script = "mkdir -p src cache .claude; touch src/fine src/locked cache/x stray .claude/settings.json";
    assert_eq!(undeclared(shell.send_script(script)), json!([".claude/settings.json", "src/locked", "stray"]));
    assert_eq!(shell.script("ls").ok(), "brief.json\n");
    assert!(world.staged().is_empty() && !world.path("stray").exists());
}

#[test]
fn expected_writes_narrow_what_is_staged_and_beat_ignore_rules() {
    let mut brief = brief_running(&[]);
    let script = "mkdir -p gen src; echo >gen/a; echo >src/out.o; echo >src/other.o";
    allow(&mut brief, json!({"prefix": ["timeout", "60", "sh", "-c", script], "writes": ["gen/*"]}));
    let world = World::serving(&brief);
    world.write(".gitignore", "*.o\n");
    let (shell, expected) = (world.shell(), json!({"expected_writes": ["src/out.o"]}));
    shell.send(&["timeout", "60", "sh", "-c", script], expected.clone()).ok();
    assert_eq!(world.staged_paths(), ["gen/a", "src/out.o"]);
    assert_eq!(undeclared(shell.send(&["env", "touch", "src/surprise"], expected)), json!(["src/surprise"]));
}

#[test]
fn a_staged_gitignore_does_not_cover_a_stray_write() {
    let mut brief = brief_running(&[]);
    brief["agent_policies"]["coder"]["write_scopes"] = json!([".gitignore"]);
    let world = World::serving(&brief);
    let shell = world.shell();
    shell.stage(".gitignore", "stray\n");
    assert_eq!(undeclared(shell.send_script("touch stray")), json!(["stray"]));
}

#[test]
fn a_tracked_file_is_not_a_cache_whatever_the_rules_say() {
    let world = World::serving(&brief_running(&[]));
    world.write(".gitignore", "dist/\n");
    world.write("dist/kept.js", "old");
    world.git(&["init", "-q"]);
    world.git(&["add", "-f", "dist/kept.js"]);
    assert_eq!(undeclared(world.shell().send_script("echo >dist/kept.js; echo >dist/map")), json!(["dist/kept.js"]));
}

#[test]
fn every_delete_in_a_directory_that_was_made_again_is_reported() {
    let world = World::serving(&brief_running(&[]));
    ["src/d/a", "src/d/deep/b", "src/d/same", "src/d/.env", "src/file"].iter().for_each(|path| world.write(path, "x"));
    let shell = world.shell();
    shell.script("rm -r src/d src/file; mkdir -p src/d/deep src/d/__pycache__; printf x >src/d/same; touch src/d/__pycache__/c").ok();
    assert_eq!(world.staged_paths(), ["src/d/a", "src/d/deep/b", "src/file"]);
    world.write("src/d/later", "");
    assert_eq!(shell.script("find src -type f | sort").ok(), "src/d/__pycache__/c\nsrc/d/later\nsrc/d/same\n");
}

#[test]
fn ten_thousand_deletes_are_all_reported() {
    let world = World::serving(&brief_running(&[]));
    (0..10_000).for_each(|number| world.write(format!("docs/{}/{number}", number % 50), ""));
    assert_eq!(undeclared(world.shell().send_script("rm -r docs")).as_array().unwrap().len(), 10_000);
}

#[test]
fn an_output_must_be_a_regular_file_within_the_limit() {
    as_normal_user(|| {
        let world = World::serving(&brief_running(&[]));
        world.write("src/a", "");
        world.write(world.outside("secret"), "never read");
        let shell = world.shell();
        for (script, cause) in [
            (format!("ln -s {} src/out", world.outside("secret").display()), "is a link"),
            ("mkfifo src/out".into(), "is a FIFO"),
            ("truncate -s 5M src/out".into(), "more than the limit"),
            ("touch src/$(printf '\\377')".into(), "not UTF-8"),
            (
                "cd src; n=$(printf %0200d 0); for i in $(seq 30); do mkdir $n; cd -P $n; done; touch x".into(),
                "too long",
            ),
        ] {
            let envelope = shell.send_script(&format!("touch src/beside; {script}")).answer();
            assert_eq!(envelope["ok"], false, "{envelope}");
            assert_has(envelope.to_string(), cause);
            assert!(world.staged().is_empty());
        }
        assert_eq!(shell.script("ls src").ok(), "a\n");
    });
}

#[test]
fn modes_that_shut_the_runner_out_do_not_stop_it() {
    as_normal_user(|| {
        let world = World::serving(&brief_running(&[]));
        let shell = world.shell();
        shell
            .script("mkdir -p src/d node_modules/x/y; echo a >src/d/f; chmod 0 src/d/f src/d node_modules/x ~/.cache .")
            .ok();
        assert_eq!(shell.script("cat src/d/f").ok(), "a\n");
        world.decide("reject", "src/d/f");
        assert_eq!(shell.script("ls").ok(), "brief.json\n");
    });
}

#[test]
fn what_the_operator_saves_meanwhile_is_neither_blamed_nor_overwritten() {
    let world = World::serving(&brief_running(&[]));
    world.write("src/shared", "old");
    let shell = world.shell();
    // The command lists a directory until the operator's file shows in it. Only a real directory is listed afresh.
    let during = |round: &str, script: &str, save: &dyn Fn()| {
        world.write(format!("{round}/.keep"), "");
        let marker = format!("{round}-{}", shell.nonce);
        let sent =
            shell.send_script(&format!("{script}; until ls {round} | grep -q saved; do sleep 0.01; done # {marker}"));
        wait_until("the command", || super::ending::is_running(&marker));
        save();
        world.write(format!("{round}/saved"), "");
        sent.answer()
    };
    assert_eq!(during("one", "true", &|| world.write("README", "saved"))["ok"], true);
    let saved = during("two", "echo ours >src/shared", &|| world.write("src/shared", "theirs"));
    assert_eq!(world.read("src/shared"), "theirs");
    let removed = during("three", "echo ours >src/shared", &|| fs::remove_file(world.path("src/shared")).unwrap());
    for envelope in [saved, removed] {
        assert_eq!(envelope["ok"], false, "{envelope}");
        assert_has(envelope.to_string(), "stale");
    }
    assert!(world.staged().is_empty());
}
