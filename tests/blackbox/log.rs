//! What the operator can see: `log`, `status` and the progress of `verify`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Terminal, World, assert_has, binary, text, wait_for};

fn rows(world: &World, options: &[&str]) -> Vec<Value> {
    world.ctl(&[&["log", "--json"], options].concat()).json()["rows"].as_array().unwrap().clone()
}

#[test]
fn rows_are_filtered_by_agent_path_action_dispatch_and_time() {
    let world = World::usual();
    let (coder, producer) = (world.dispatch("coder"), world.dispatch("producer"));
    let dispatch = text(&world.stage(&coder, "src/é \"x\"/a.rs", "a").ok(), "dispatch_id");
    world.stage(&coder, "src/coder.rs", "b").ok();
    world.apply(&producer, "src/coder.rs.bak", "c").ok();
    world.apply(&producer, "src2/coder.rs", "d").refused("scope");
    let paths = |options: &[&str]| {
        let rows = rows(&world, options);
        rows.iter().filter_map(|row| row["path"].as_str()).collect::<Vec<_>>().join(",")
    };
    let (staged, all) = ("src/é \"x\"/a.rs,src/coder.rs", paths(&[]));
    assert_eq!(all, format!("{staged},src/coder.rs.bak,src2/coder.rs"));
    let absolute = world.path("src/coder.rs");
    for (options, expected) in [
        (&["--agent", "coder"][..], staged),
        (&["--dispatch", &dispatch], staged),
        (&["--action", "apply-proposal"], "src/coder.rs.bak"),
        (&["--action", "refused"], "src2/coder.rs"),
        (&["--path", "./src/coder.rs"], "src/coder.rs"),
        (&["--path", absolute.to_str().unwrap()], "src/coder.rs"),
        (&["--path", "src/é \"x\"/"], "src/é \"x\"/a.rs"),
        (&["--path", "src", "--agent", "producer"], "src/coder.rs.bak"),
        (&["--path", "*.bak"], "src/coder.rs.bak"),
        (&["--since", "1h", "--until", "2999-01-01"], &all),
        (&["--since", "2999-01-01 14:00"], ""),
        (&["--until", "2d"], ""),
    ] {
        assert_eq!(paths(options), expected, "{options:?}");
    }
    assert_eq!(world.ctl(&["log", "--since", "yesterday-ish"]).code, 2);
}

#[test]
fn a_path_with_brackets_finds_its_own_rows() {
    let world = World::usual();
    world.stage(&world.dispatch("coder"), "src/[id]/page.tsx", "a").ok();
    for path in ["src/[id]/page.tsx", "src/[id]"] {
        assert_eq!(rows(&world, &["--path", path]).len(), 1, "{path}");
    }
}

#[test]
fn the_last_page_has_the_numbers_of_the_whole_ledger() {
    let world = World::usual();
    let nonce = world.dispatch("coder");
    let sent: Vec<_> = (0..300).map(|number| world.stage(&nonce, &format!("src/{number}"), "x")).collect();
    sent.iter().for_each(|sent| drop(sent.ok()));
    let all = rows(&world, &["--all"]);
    assert!(all.iter().map(|row| row["row"].as_u64().unwrap()).eq(1..=302));
    assert_eq!(rows(&world, &[]), all[202..]);
    assert_eq!(rows(&world, &["-n", "250"]), all[52..]);
    assert_eq!(rows(&world, &["-n", "1", "--action", "issue-dispatch"]), all[1..2]);
    assert_has(world.ctl(&["log"]).stderr, "--all");
}

#[test]
fn follow_prints_new_rows_with_agents_text_made_visible() {
    let world = World::usual();
    let nonce = world.dispatch("coder");
    let mut log =
        world.command(binary("agentteams-ctl")).args(["log", "-f", "-n1"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(log.stdout.take().unwrap()).lines().map(Result::unwrap);
    let first = lines.next().unwrap();
    world.stage(&nonce, "src/a\x1b[2J\nb\u{202e}", "x").answer();
    let second = lines.next().unwrap();
    log.kill().and_then(|()| log.wait()).unwrap();
    assert_has(first, "issue-dispatch");
    assert_has(second, r"src/a\u{1b}[2J\nb\u{202e}");
}

#[test]
fn export_writes_the_pair_and_overwrites_no_other_ledger() {
    let mut world = World::usual();
    for _ in 0..2 {
        world.dispatch("coder");
        world.ctl(&["log", "--export", "out"]).ok();
    }
    world.stop();
    world.ctl(&["log", "--export", "out"]).ok();
    for file in ["proposal-ledger.jsonl", "proposal-ledger.head"] {
        assert_eq!(world.read(format!("out/{file}")), world.read(world.state(file)));
    }
    world.write("other/proposal-ledger.jsonl", "{}\n");
    world.ctl(&["log", "--export", "other"]).refused("another ledger");
    assert_eq!(world.read("other/proposal-ledger.jsonl"), "{}\n");
}

#[test]
fn a_damaged_ledger_is_shown_and_reported_but_not_exported() {
    let world = World::usual();
    world.dispatch("coder");
    let ledger = world.state("proposal-ledger.jsonl");
    world.write(&ledger, world.read(&ledger).replacen('{', "?", 1));
    assert_has(world.ctl(&["log"]).ok(), "(unreadable)");
    world.ctl(&["log", "--export", "out"]).refused("damaged");
    let status = world.ctl(&["status"]).stdout;
    assert!(status.contains("paused") && status.contains("damaged") && !status.contains("intact"), "{status}");
}

#[test]
fn verify_does_not_send_the_operator_to_recover_for_a_torn_row() {
    let mut world = World::usual();
    world.stop();
    let ledger = world.state("proposal-ledger.jsonl");
    world.write(&ledger, world.read(&ledger) + "{\"action\": \"sta");
    world.ctl(&["verify"]).refused("repairs");
    world.ctl(&["recover", "--yes"]).refused("not damaged");
    world.start();
    world.ctl(&["verify"]).ok();
}

#[test]
fn verify_shows_progress_only_on_a_terminal() {
    let mut world = World::usual();
    world.stop();
    let Some(terminal) = Terminal::open(&world, (80, 24), &["sh"]) else { return };
    let drawn = terminal.record();
    terminal.keys(&[&format!("'{}' verify", binary("agentteams-ctl").display()), "Enter"]);
    terminal.wait_for("The ledger verifies");
    wait_for("the bar", || fs::read_to_string(&drawn).ok().filter(|drawn| drawn.contains("verifying")));
    assert_eq!(world.ctl(&["verify"]).stderr, "");
}

#[test]
fn status_shows_each_projects_work() {
    let mut brief = World::usual_brief();
    brief["agent_policies"]["producer"]["commands"] = json!([{"prefix": ["sleep", "600"]}]);
    brief["agent_policies"]["coder"]["write_scopes"] = json!(["src/a"]);
    brief["mcp_grants"]["coder"]["approval"] = "direct".into();
    let mut world = World::serving(&brief);
    let nonce = world.dispatch("coder");
    world.stage(&nonce, "src/a", "staged").ok();
    world.ctl(&["grant", "coder", "--max-writes", "3", "--yes"]).ok();
    world.stage(&world.dispatch("coder"), "src/a", "direct").ok();
    let artifact = json!({"kind": "command-request", "dispatch": world.dispatch("producer"), "argv": ["sleep", "600"], "purpose": "wait"});
    let _running = world.send(json!({"kind": "run-request", "artifact": artifact}));
    let status = wait_for("the command", || Some(world.ctl(&["status"]).ok()).filter(|it| it.contains("sleep 600")));
    for part in ["serving", "0 waiting, 3 dispatches live", "1 change", "2 of 3 direct writes left", "intact"] {
        assert_has(&status, part);
    }
    world.stop();
    assert_has(world.ctl(&["status"]).ok(), "not running");
    assert_eq!(world.ctl(&["status", "--json"]).json()["projects"][0]["state"], "stopped");
}
