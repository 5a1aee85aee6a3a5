//! The runner as a user service, under a real systemd, D-Bus and journald.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;

use crate::support::*;

const BUS: [&str; 3] = ["dev.agentteams.Runner1", "/dev/agentteams/Runner1", "dev.agentteams.Runner1"];

fn property(world: &World, name: &str) -> String {
    world.run(&["systemctl", "--user", "show", "agentteams-runner", "--value", "-p", name]).ok().trim().into()
}

#[test]
fn the_service_serves_reports_and_survives_a_kill() {
    under_user_manager(|| {
        let world = World::in_session();
        world.git(&["init", "-q"]);
        world.enrol(&World::usual_brief());
        world.start_service();
        assert_eq!(
            [property(&world, "UnitFileState"), property(&world, "StatusText")],
            ["enabled", "serving 1 project"]
        );
        assert_ne!(property(&world, "WatchdogTimestampMonotonic"), "0");

        let nonce = world.dispatch("coder");
        let [landed, waiting] =
            ["src/a", "src/b"].map(|path| text(&world.stage(&nonce, path, "secret content").ok(), "sid"));
        world.ctl(&["staged", "approve", &landed]).ok();
        assert_eq!(world.git(&["status", "--porcelain", "-uall"]), "?? brief.json\n?? src/a\n");
        let status = world.ctl(&["status", "--json"]).json();
        assert!(
            status["bus"] == true
                && status["projects"][0]["staged"] == 1
                && status["projects"][0]["state"] == "serving",
            "{status}"
        );

        let journal = |more: &[&str]| {
            world.run(&[&["journalctl", "--user-unit", "agentteams-runner", "-o", "json"], more].concat()).stdout
        };
        let entry: Value =
            wait_for("the journal", || serde_json::from_str(&journal(&["AGENTTEAMS_ACTION=apply-staged"])).ok());
        let ledger = world.read(world.state("proposal-ledger.jsonl"));
        let line = ledger.lines().nth(text(&entry, "AGENTTEAMS_ROW").parse::<usize>().unwrap() - 1).unwrap();
        let fields = ["PROJECT", "AGENT", "PATH", "HASH"].map(|name| text(&entry, &format!("AGENTTEAMS_{name}")));
        assert_eq!(fields, [world.id(), "coder".into(), "src/a".into(), sha256(line)]);
        assert_has(text(&entry, "MESSAGE"), "apply-staged by coder: src/a");
        assert!(!journal(&[]).contains(&nonce) && !journal(&[]).contains("secret content"));

        let killed = property(&world, "MainPID");
        world.run(&["systemctl", "--user", "kill", "--signal=KILL", "agentteams-runner"]).ok();
        world.ctl(&["staged", "approve", &waiting]).ok();
        assert_eq!((world.read("src/b").as_str(), property(&world, "NRestarts").as_str()), ("secret content", "1"));
        assert_ne!(property(&world, "MainPID"), killed);

        world.write("brief.json", "{}");
        wait_until("systemd to hear of the pause", || property(&world, "StatusText").contains("paused"));
        world.run(&["systemctl", "--user", "stop", "agentteams-runner"]).ok();
        assert_eq!(
            (property(&world, "Result").as_str(), world.path(".agentteams-status/heartbeat").exists()),
            ("success", false)
        );
    });
}

#[test]
fn the_bus_starts_the_service_and_signals_each_row() {
    under_user_manager(|| {
        let world = World::in_session();
        world.enrol(&World::usual_brief());
        world.start_service();
        world.run(&["systemctl", "--user", "stop", "agentteams-runner"]).ok();
        assert_eq!(world.ctl(&["status", "--json"]).json()["running"], false);
        assert_has(world.run(&[&["busctl", "--user", "call"], &BUS[..], &["Status"]].concat()).ok(), "serving");
        wait_until("the unit to be active", || property(&world, "ActiveState") == "active");

        let mut monitor = world.command("timeout");
        monitor.args(["60", "busctl", "--user", "monitor", "--json=short", "--match", "type=signal,member=Row"]);
        let mut monitor = monitor.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(monitor.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        world.stage(&world.dispatch("coder"), "src/a", "a").ok();
        let signals = BufReader::new(monitor.stdout.take().unwrap()).lines().map_while(Result::ok);
        let signal = signals.into_iter().find(|line| line.contains("stage-proposal")).unwrap();
        assert_has(signal, &format!(r#"["{}",3,"stage-proposal","coder","src/a"]"#, world.id()));
        monitor.kill().and_then(|()| monitor.wait()).unwrap();
    });
}
