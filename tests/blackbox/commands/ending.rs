use std::fs;

use serde_json::json;

use crate::support::{
    World, allow, as_normal_user, assert_has, binary, brief_running, text, wait_until, with_own_mounts,
};

/// Whether any process has `marker` in its command line.
pub fn is_running(marker: &str) -> bool {
    let lines =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| fs::read(entry.path().join("cmdline")).ok());
    lines.into_iter().any(|line| String::from_utf8_lossy(&line).contains(marker))
}

/// A script that leaves a child in a session of its own, then goes on with `rest`.
fn with_daemon(marker: &str, rest: &str) -> String {
    format!("setsid sh -c 'touch /tmp/up; sleep 600; : {marker}' & until [ -e /tmp/up ]; do sleep 0.01; done; {rest}")
}

#[test]
fn no_process_outlives_an_exit_or_a_timeout() {
    as_normal_user(|| {
        let mut brief = brief_running(&[]);
        allow(&mut brief, json!({"prefix": ["nice"], "args": "any", "timeout": 1}));
        let world = World::serving(&brief);
        let shell = world.shell();
        assert_eq!(shell.script(&with_daemon(&shell.nonce, "kill -TERM $$")).code, 143);
        assert!(!is_running(&shell.nonce));

        let script = with_daemon(&shell.nonce, "mkdir src; touch src/half; echo so far; sleep 600");
        let envelope = shell.send(&["nice", "sh", "-c", &script], json!({})).answer();
        assert_eq!((&envelope["exit"], &envelope["result"]["stdout"]), (&json!(3), &json!("so far\n")), "{envelope}");
        assert!(!is_running(&shell.nonce) && world.staged().is_empty());
        assert_eq!(shell.script("ls").ok(), "brief.json\n");
    });
}

#[test]
fn no_process_outlives_a_cancel_or_the_runner() {
    let mut world = World::serving(&brief_running(&[]));
    let (marker, mut mcp) = (format!("marker-{}", world.id()), world.mcp("coder"));
    let script = with_daemon(&marker, "sleep 600");
    let arguments = json!({"dispatch": world.dispatch("coder"), "argv": ["env", "sh", "-c", script], "purpose": "x"});
    let call = mcp.begin("tools/call", json!({"name": "run_command", "arguments": arguments}));
    wait_until("the command", || is_running(&marker));
    mcp.notify("notifications/cancelled", json!({"requestId": call}));
    wait_until("the cancel", || !is_running(&marker));

    world.shell().send_script(&script);
    wait_until("the command", || is_running(&marker));
    world.kill();
    wait_until("the command's end", || !is_running(&marker));
    let layers = || fs::read_dir(world.state("layers")).unwrap().count();
    assert_ne!(layers(), 0);
    world.start();
    wait_until("the layers to go", || fs::read_dir(world.state("layers")).unwrap().count() == 0);
}

#[test]
fn a_running_command_holds_up_no_other_dispatch() {
    let world = World::serving(&brief_running(&[]));
    let (slow, quick) = (world.shell(), world.shell());
    let sent = slow.send_script(&format!("sleep 600; : {}", slow.nonce));
    wait_until("the command", || is_running(&slow.nonce));
    quick.stage("src/a", "written");
    assert_eq!(quick.script("cat src/a").ok(), "written");
    assert!(sent.poll().is_none());
}

#[test]
fn long_output_keeps_its_head_and_tail_and_any_bytes_become_text() {
    let world = World::serving(&brief_running(&[]));
    let shell = world.shell();
    let result = shell.send_script("echo first; yes | head -c 50000000; echo last; printf 'a\\377b' >&2").ok();
    let stdout = text(&result, "stdout");
    assert!(stdout.starts_with("first\ny\n") && stdout.ends_with("y\nlast\n") && stdout.len() <= 256 << 10);
    assert_has(stdout, "bytes left out");
    assert_eq!((&result["truncated"], &result["stderr"]), (&json!(true), &json!("a\u{fffd}b")));

    let exact = shell.send_script("yes | head -c 262144").ok();
    assert_eq!((&exact["truncated"], text(&exact, "stdout").len()), (&json!(false), 256 << 10));
}

#[test]
fn processes_and_temporary_space_are_limited() {
    as_normal_user(|| {
        let world = World::serving(&brief_running(&[]));
        let shown = world.shell().script("grep processes /proc/self/limits; df -k --output=size /tmp /dev/shm ~").ok();
        assert_has(&shown, " 4096 ");
        assert_eq!(shown.matches("2097152").count(), 3, "{shown}");
    });
}

#[test]
fn a_command_ends_before_it_fills_the_ledgers_disk() {
    with_own_mounts(|| {
        let mut world = World::new();
        world.enrol(&brief_running(&[]));
        world.write(".gitignore", "junk*\n");
        // The small disk exists only in the runner's own mount namespace.
        let start = r#"mkdir -p "$1" && mount -t tmpfs -o size=200m,mode=700 small "$1" && exec "$2""#;
        let mut runner = world.command("unshare");
        runner.args(["-m", "sh", "-c", start, "sh"]).args([world.state("layers"), binary("agentteams-runner")]);
        world.start_as(runner);
        let shell = world.shell();
        for script in ["exec cat /dev/zero >junk", "for i in $(seq 999); do head -c 1M /dev/zero >junk$i; done"] {
            let envelope = shell.send_script(script).answer();
            assert_eq!(envelope["ok"], false, "{envelope}");
            assert_has(envelope.to_string(), "disk");
            assert!(!envelope.to_string().contains("No space left"), "{envelope}");
        }
        assert_eq!(shell.script("ls").ok(), "brief.json\n");
    });
}
