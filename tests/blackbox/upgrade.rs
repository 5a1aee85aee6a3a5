//! New programs under a running service.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{Mcp, Ran, World, binary, run, sha256, text, under_user_manager};

const SERVER: &str = ".agentteams/bin/agentteams-mcp";

/// A directory with the four programs.
struct Installation(PathBuf);

impl Installation {
    /// Puts each program in place by a rename, as cargo and dpkg do. `release` makes its bytes differ.
    fn put(&self, release: &str) {
        fs::create_dir_all(&self.0).unwrap();
        for name in ["agentteams-ctl", "agentteams-mcp", "agentteams-runner", "agentteams-sandbox"] {
            let new = self.0.join("new");
            fs::copy(binary(name), &new).unwrap();
            fs::File::options().append(true).open(&new).unwrap().write_all(release.as_bytes()).unwrap();
            fs::rename(new, self.0.join(name)).unwrap();
        }
    }

    fn ctl(&self, world: &World, arguments: &[&str], answers: &str) -> Ran {
        run(world.command(self.0.join("agentteams-ctl")).args(arguments), answers.as_bytes())
    }

    fn enrol(&self, world: &World) {
        let mut brief = World::usual_brief();
        brief["agent_policies"]["coder"]["commands"] = json!([{"prefix": ["cat"], "args": "any"}]);
        brief["mcp_grants"]["coder"]["approval"] = "direct".into();
        brief["proposal_gates"] = json!({"any": {"argv": ["true"], "glob": "*"}});
        world.write("brief.json", brief.to_string());
        self.ctl(world, &["init", "--yes"], "").ok();
    }

    fn server(&self) -> String {
        sha256(fs::read(self.0.join("agentteams-mcp")).unwrap())
    }
}

fn write(mcp: &mut Mcp, nonce: &str, path: &str) -> Value {
    mcp.ok(
        "write_file",
        json!({"dispatch": nonce, "path": path, "content": path, "base_sha256": "absent", "rationale": "a test"}),
    )
}

fn cat(mcp: &mut Mcp, nonce: &str, path: &str) -> Value {
    mcp.ok("run_command", json!({"dispatch": nonce, "argv": ["cat", path], "purpose": "a test"}))["stdout"].take()
}

fn grant(world: &World) -> Value {
    let mut grants = world.ctl(&["grants", "--json"]).json()["grants"].take();
    assert_eq!(grants.as_array().unwrap().len(), 1, "{grants}");
    grants[0].take()
}

fn service_pid(world: &World) -> String {
    world.run(&["systemctl", "--user", "show", "--property=MainPID", "agentteams-runner"]).ok()
}

#[test]
fn an_upgrade_loses_nothing_and_reload_carries_pins_and_grants_over() {
    under_user_manager(|| {
        let (granted, staging) = (World::in_session(), World::in_session());
        let programs = Installation(granted.outside("bin"));
        programs.put("old");
        [&granted, &staging].iter().for_each(|world| programs.enrol(world));
        programs.ctl(&granted, &["install-service"], "").ok();
        let (old_pid, old_server) = (service_pid(&granted), programs.server());
        programs.ctl(&granted, &["install-service"], "").ok();
        assert_eq!(service_pid(&granted), old_pid, "nothing was new, so nothing is restarted");

        granted.ctl(&["grant", "coder", "--days", "3", "--max-writes", "9", "--yes"]).ok();
        let (direct, mut direct_mcp) = (granted.dispatch("coder"), granted.mcp("coder"));
        let (staged, mut staged_mcp) = (staging.dispatch("coder"), staging.mcp("coder"));
        let first = write(&mut direct_mcp, &direct, "src/before");
        let sid = text(&write(&mut staged_mcp, &staged, "src/waiting"), "sid");
        let ledgers = [&granted, &staging].map(|world| world.read(world.state("proposal-ledger.jsonl")));

        // The old service goes on, with the new launcher.
        programs.put("new");
        assert_eq!(write(&mut direct_mcp, &direct, "src/replaced")["written"], true);
        assert_eq!(cat(&mut direct_mcp, &direct, "src/replaced"), "src/replaced");

        // Requests wait in the queue while one runner gives way to the next.
        let producer = staging.dispatch("producer");
        let queued: Vec<_> = std::thread::scope(|scope| {
            let restart = scope.spawn(|| programs.ctl(&granted, &["install-service"], "").ok());
            let paced = (0..).inspect(|_| std::thread::sleep(std::time::Duration::from_millis(2)));
            let numbers = paced.take_while(|&n| n < 5 || n < 500 && !restart.is_finished());
            numbers.map(|n| staging.apply(&producer, &format!("src/{n}"), "queued")).collect()
        });
        assert_ne!(service_pid(&granted), old_pid);
        queued.iter().for_each(|sent| drop(sent.ok()));
        assert_eq!(staging.rows("apply-proposal").len(), queued.len());
        assert_eq!(write(&mut direct_mcp, &direct, "src/restarted")["written"], true);
        assert_eq!(granted.base(SERVER), old_server);

        let old = grant(&granted);
        programs.ctl(&staging, &["reload", "--all", "--yes"], "").ok();
        let new = grant(&granted);
        assert_ne!(programs.server(), old_server);
        assert_ne!(new["grant_id"], old["grant_id"]);
        assert_eq!((&new["active"], &new["expires"], &new["writes_left"]), (&json!(true), &old["expires"], &json!(6)));
        for (world, ledger) in [&granted, &staging].into_iter().zip(ledgers) {
            assert_eq!(world.base(SERVER), programs.server());
            assert!(world.read(world.state("proposal-ledger.jsonl")).starts_with(&ledger));
            world.ctl(&["verify"]).ok();
        }

        // Nonces, servers that were open, staged changes and undo content have all lasted.
        assert_eq!(write(&mut granted.mcp("coder"), &direct, "src/after")["written"], true);
        assert_eq!(grant(&granted)["writes_left"], 5);
        assert_eq!(cat(&mut staged_mcp, &staged, "src/waiting"), "src/waiting");
        staging.ctl(&["staged", "approve", &sid]).ok();
        assert_eq!(staging.read("src/waiting"), "src/waiting");
        granted.ctl(&["undo", &first["row"].to_string()]).ok();
        assert_eq!(granted.base("src/before"), "absent");
    });
}

#[test]
fn a_grant_is_signed_again_only_if_the_operator_agrees_and_it_still_held() {
    under_user_manager(|| {
        let world = World::in_session();
        let programs = Installation(world.outside("bin"));
        programs.put("first");
        programs.enrol(&world);
        programs.ctl(&world, &["install-service"], "").ok();
        world.ctl(&["grant", "coder", "--yes"]).ok();
        let nonce = world.dispatch("coder");
        assert_eq!(write(&mut world.mcp("coder"), &nonce, "src/control")["written"], true);
        for (release, arguments, answers) in
            [("second", &["reload", "--all"][..], "y\nn\n"), ("third", &["reload", "--all", "--yes"], "")]
        {
            programs.put(release);
            programs.ctl(&world, arguments, answers).ok();
            assert_eq!(world.base(SERVER), programs.server());
            assert_eq!(write(&mut world.mcp("coder"), &nonce, &format!("src/{release}"))["staged"], true);
        }
    });
}
