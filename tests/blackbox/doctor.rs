//! `doctor` on hosts that really lack something.

use serde_json::Value;

use crate::support::{Ran, World, as_normal_user, assert_has, binary, brief_running, run, under_user_manager};

/// The finding with this name, on one line.
#[track_caller]
fn finding(ran: &Ran, name: &str) -> String {
    let report: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    let found = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name);
    let found = found.unwrap_or_else(|| panic!("no {name:?} in {report:#}"));
    format!("{}: {} => {}", found["ok"], found["detail"], found["fix"])
}

/// Runs doctor in namespaces of its own, after `setup` has taken something away there.
fn doctor_after(world: &World, setup: &str) -> Ran {
    let script = format!("{setup} && exec \"$0\" doctor --json");
    run(world.command("unshare").args(["-Urm", "sh", "-c", &script]).arg(binary("agentteams-ctl")), b"")
}

#[test]
fn a_host_that_has_everything_passes_once_the_unit_runs() {
    under_user_manager(|| {
        let world = World::in_session();
        world.enrol(&brief_running(&["git"]));
        world.ctl(&["doctor"]).refused("fix: agentteams-ctl install-service");
        world.start_service();
        let report = world.ctl(&["doctor"]).ok();
        assert_has(&report, "built one");
        assert_has(&report, "loginctl enable-linger tester");
    });
}

#[test]
fn the_bus_the_keys_and_programs_each_get_their_fix() {
    as_normal_user(|| {
        let world = World::new();
        assert_has(finding(&world.ctl(&["doctor", "--json"]), "keys"), "agentteams-ctl init");
        assert_eq!(world.run(&["ls", "-A", world.home.to_str().unwrap()]).ok(), "my projé\n");
        world.enrol(&brief_running(&["no-such-tool"]));
        world.run(&["chmod", "644", world.config("keys/proposal-ledger.key").to_str().unwrap()]).ok();
        let ran = world.ctl(&["doctor", "--json"]);
        assert_eq!(ran.code, 1);
        assert!(finding(&ran, "sandbox").starts_with("true"));
        for (name, fix) in [("bus", "dbus-user-session"), ("keys", "chmod 600"), ("program", "no-such-tool")] {
            assert_has(finding(&ran, name), fix);
            assert!(finding(&ran, name).starts_with("false"));
        }
    });
}

#[test]
fn what_the_kernel_refuses_gets_its_fix() {
    let mut world = World::new();
    world.enrol(&brief_running(&[]));
    for (setup, name, fix) in [
        ("echo 0 >/proc/sys/user/max_user_namespaces", "user namespaces", "sysctl -w user.max_user_namespaces="),
        ("mount --bind /dev/null /proc/version", "proc", "systempaths=unconfined"),
        ("mkdir -p data && mount -t tmpfs none data", "overlay", "umount"),
    ] {
        assert_has(finding(&doctor_after(&world, setup), name), fix);
    }
    for (abi, verdict, fix) in
        [("0", "false", "lsm=landlock"), ("2", "false", "Linux 6.2"), ("3", "true", "Linux 6.12")]
    {
        world.env.push(("AGENTTEAMS_LANDLOCK_ABI".into(), abi.into()));
        let found = finding(&world.ctl(&["doctor", "--json"]), "landlock");
        assert!(found.starts_with(verdict) && found.contains(fix), "{found}");
    }
}
