//! Asks the kernel what a command can reach. Each probe also runs outside the sandbox, where it must succeed, and
//! aims only at files, listeners and processes that the test has set up.

mod files;
mod sockets;

use serde_json::json;

use crate::support::{Shell, World, as_normal_user, assert_has, brief_running};

/// Runs `test` with all that the kernel has, then with Landlock held to the oldest ABI that is supported.
fn at_each_abi(test: impl Fn(World, bool)) {
    for held in [false, true] {
        let mut world = World::new();
        world.env.extend(held.then(|| ("AGENTTEAMS_LANDLOCK_ABI".into(), "3".into())));
        test(world, held);
    }
}

/// Inside first, so that the control cannot have spoilt the probe.
#[track_caller]
fn only_outside(world: &World, shell: &Shell<'_>, script: &str) {
    let inside = shell.script(script);
    assert_ne!(inside.code, 0, "`{script}` succeeded in the sandbox: {inside:?}");
    let outside = world.run(&["sh", "-c", script]);
    assert_eq!(outside.code, 0, "the control `{script}` failed: {outside:?}");
}

#[test]
fn a_command_cannot_see_or_signal_the_runner() {
    as_normal_user(|| {
        at_each_abi(|mut world, _| {
            world.enrol(&brief_running(&[]));
            world.start();
            let (shell, runner) = (world.shell(), world.runner_pid());
            only_outside(&world, &shell, &format!("kill -0 {runner}"));
            only_outside(&world, &shell, "grep -qx agentteams-runn /proc/[0-9]*/comm");
        });
    });
}

#[test]
fn a_command_has_no_privilege_and_inherits_nothing() {
    at_each_abi(|mut world, _| {
        world.env.push(("CLOUD_TOKEN".into(), "secret".into()));
        world.enrol(&brief_running(&[]));
        // The runner starts with a descriptor that is not closed on exec.
        let mut runner = world.command("sh");
        runner.args(["-c", r#"exec "$0" 9<brief.json"#]).arg(crate::support::binary("agentteams-runner"));
        world.start_as(runner);
        let shell = world.shell();
        let status = shell.script("cat /proc/self/status").ok();
        for set in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"] {
            assert_has(&status, &format!("{set}:\t0000000000000000\n"));
        }
        assert_has(&status, "NoNewPrivs:\t1\nSeccomp:\t2\n");
        assert_eq!(shell.run(&["env", "ls", "/proc/self/fd"]).ok(), "0\n1\n2\n3\n");
        assert_eq!(shell.script("kill -INT $$").code, 130);
        only_outside(&world, &shell, "env | grep -q CLOUD_TOKEN");
        only_outside(&world, &shell, "unshare --user true");
        only_outside(&world, &shell, &format!("fallocate -l 4096 {0}/space && rm {0}/space", "\"$HOME\""));
        // Process 1 is the launcher, whose program file is the host's.
        assert_ne!(shell.script("cat /proc/1/exe").code, 0);
    });
}

#[test]
fn nothing_runs_where_landlock_is_too_old() {
    let mut world = World::new();
    world.env.push(("AGENTTEAMS_LANDLOCK_ABI".into(), "2".into()));
    let mut brief = brief_running(&[]);
    brief["agent_policies"]["coder"]["allow_unconfined_runs"] = json!(true);
    world.enrol(&brief);
    world.start();
    let mark = world.outside("ran");
    world.shell().send(&["env", "touch", mark.to_str().unwrap()], json!({})).refused("agentteams-ctl doctor");
    assert!(!mark.exists());
}
