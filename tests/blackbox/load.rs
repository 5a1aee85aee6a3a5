//! Many agents, floods and stuck projects. The full sizes run with `cargo test --test blackbox load -- --ignored`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Sent, World, memory, skip, text, wait_until};

/// The runner under a hard limit on descriptors, so that a leak turns into failed requests.
fn serving_within(descriptors: usize, brief: &Value) -> World {
    let mut world = World::new();
    world.enrol(brief);
    world.start_under(&["prlimit", &format!("--nofile={descriptors}")]);
    world
}

fn brief_with_commands() -> Value {
    let mut brief = World::usual_brief();
    brief["agent_policies"]["coder"]["commands"] =
        json!([{"prefix": ["sleep", "600"]}, {"prefix": ["dd", "if=/dev/zero", "of=cache", "bs=1M", "count=4"]}]);
    brief
}

fn command(world: &World, nonce: &str, argv: &[&str]) -> Sent {
    let artifact = json!({"kind": "command-request", "dispatch": nonce, "argv": argv, "purpose": "a test"});
    world.send_as("coder", json!({"kind": "run-request", "artifact": artifact}))
}

fn entries(directory: &Path) -> usize {
    fs::read_dir(directory).unwrap().count()
}

fn kibibytes(world: &World, directory: &Path) -> u64 {
    let usage = world.run(&["du", "-sk", directory.to_str().unwrap()]).stdout;
    usage.split_whitespace().next().unwrap().parse().unwrap()
}

fn crowd(projects: usize, agents: usize, writes: usize) {
    let first = serving_within(32 + 24 * projects, &World::usual_brief());
    let others: Vec<_> = (1..projects).map(|_| first.beside(&World::usual_brief())).collect();
    let worlds: Vec<_> = [&first].into_iter().chain(&others).collect();
    std::thread::scope(|scope| {
        for (agent, world) in (0..agents).zip(worlds.iter().cycle()) {
            scope.spawn(move || {
                let (mut server, nonce) = (world.mcp("coder"), world.dispatch("coder"));
                let path = |write: usize| format!("src/{agent}/{write}");
                let stage = |write: usize| {
                    let call = json!({"dispatch": nonce, "path": path(write), "content": path(write), "base_sha256": "absent", "rationale": "a test"});
                    text(&server.ok("write_file", call), "sid")
                };
                let names: Vec<_> = (0..writes).map(stage).collect();
                world.send(json!({"kind": "apply-set", "names": names})).ok();
                (0..writes).map(path).for_each(|path| assert_eq!(world.read(&path), path));
            });
        }
    });
    for world in &worlds {
        world.ctl(&["verify"]).ok();
        assert_eq!(world.rows("apply-staged").len(), entries(&world.path("src")) * writes);
    }
    let peak = memory(first.runner_pid(), "VmHWM");
    println!("{agents} agents on {projects} projects: peak {peak:.0} MiB");
    assert!(peak < 128.0, "{peak} MiB");
}

#[test]
fn agents_on_several_projects_all_land_their_changes() {
    crowd(3, 9, 12);
}

#[test]
#[ignore = "full size"]
fn sixty_four_agents_on_twenty_projects_all_land_their_changes() {
    crowd(20, 64, 50);
}

/// Queues while the runner is frozen, which overflows inotify's queue. One request in a hundred is a real write.
fn burst(requests: usize) {
    let mut world = serving_within(128, &brief_with_commands());
    let (calm, nonce) = (world.beside(&World::usual_brief()), world.dispatch("coder"));
    calm.dispatch("coder");
    let withdrawn = command(&world, &world.dispatch("coder"), &["sleep", "600"]);
    wait_until("the command's start", || !world.rows("run-request-start").is_empty());
    world.signal(Signal::STOP);
    let queue = |number: usize| match number % 100 {
        0 => world.stage(&nonce, &format!("src/{number}"), "real"),
        _ => world.send_bytes(b"junk"),
    };
    let sent: Vec<_> = (0..requests).map(queue).collect();
    fs::remove_file(&withdrawn.file).unwrap();
    let neighbour = calm.send(json!({"kind": "list-staged"}));
    world.signal(Signal::CONT);

    wait_until("the neighbour's answer", || neighbour.poll().is_some());
    for (number, sent) in sent.iter().enumerate() {
        wait_until("an answer", || !sent.file.exists());
        assert_eq!(sent.poll().unwrap()["ok"], number % 100 == 0);
    }
    let written = |file: std::path::PathBuf| file.metadata().unwrap().modified().unwrap();
    let last = written(world.path(".agentteams/queue-results"));
    assert!(written(calm.path(".agentteams-status/results")) < last, "the neighbour had to wait for the flood");
    wait_until("the withdrawn command's end", || !world.rows("run-request-stopped").is_empty());
    let peak = memory(world.runner_pid(), "VmHWM");
    world.stop();

    let (staged, writes) = (world.rows("stage-proposal"), requests.div_ceil(100));
    let paths: BTreeSet<_> = staged.iter().map(|row| text(row, "path")).collect();
    assert_eq!((staged.len(), paths.len()), (writes, writes));
    let omitted: u64 = world.rows("refusals-omitted").iter().map(|row| row["count"].as_u64().unwrap()).sum();
    assert_eq!((world.rows("request-refused").len(), omitted as usize), (500, requests - writes - 500));
    let ledger = world.state("proposal-ledger.jsonl").metadata().unwrap().len() as usize >> 10;
    println!("{requests} requests: peak {peak:.0} MiB, ledger {ledger} KiB");
    assert!(peak < 64.0 && ledger < 300 + writes, "{peak} MiB of memory, {ledger} KiB of ledger");
}

#[test]
fn a_burst_is_answered_once_each_and_starves_no_other_project() {
    burst(8400);
}

/// More than the runner keeps in mind at once.
#[test]
#[ignore = "full size"]
fn a_burst_of_over_100_000_is_answered_once_each() {
    burst(110_000);
}

#[test]
fn a_stuck_project_holds_up_no_other() {
    let mut world = World::usual();
    let stuck = world.beside(&World::usual_brief());
    world.stop();
    // Opening it never returns, as on a disk that hangs.
    let head = stuck.state("proposal-ledger.head");
    fs::remove_file(&head).unwrap();
    stuck.run(&["mkfifo", head.to_str().unwrap()]).ok();
    world.start();
    world.apply(&world.dispatch("producer"), "src/a", "served").ok();
    assert_eq!(world.read("src/a"), "served");
}

#[test]
fn a_project_is_served_when_the_inotify_instances_are_used_up() {
    let mut world = World::new();
    // The limit is that of the runner's own user namespace. The watch on enrolments takes the one instance.
    let limited = ["unshare", "-Ur", "sh", "-c", r#"echo 1 > /proc/sys/user/max_inotify_instances && exec "$0""#];
    if world.run(&[&limited[..], &["true"]].concat()).code != 0 {
        return skip("a user namespace cannot set its own limits here");
    }
    world.enrol(&World::usual_brief());
    world.start_under(&limited);
    world.stage(&world.dispatch("coder"), "src/a", "polled").ok();
    wait_until("the answers' removal", || entries(&world.path(".agentteams/queue-results")) == 0);
}

#[test]
fn a_nonce_buys_only_its_attempts_in_the_ledger() {
    let mut brief = World::usual_brief();
    brief["agent_policies"]["coder"]["max_uses"] = 2.into();
    let world = World::serving(&brief);
    let nonce = world.dispatch("coder");
    let sent: Vec<_> = (0..600).map(|_| world.stage(&nonce, "elsewhere", "x")).collect();
    sent.iter().for_each(|sent| sent.refused(""));
    let rows = world.rows("stage-proposal-refused");
    assert_eq!(rows.iter().filter(|row| row["dispatch_id"].is_string()).count(), 8);
    // The others share the rows of senders without a nonce: 500, and one for each minute.
    assert!((508..520).contains(&rows.len()), "{}", rows.len());
}

#[test]
fn stored_content_takes_no_more_disk_than_it_holds() {
    let world = serving_within(64, &World::usual_brief());
    let nonce = world.dispatch("coder");
    for version in 0..40 {
        let sid = text(&world.stage(&nonce, "src/a", &format!("{version:10}").repeat(10_240)).ok(), "sid");
        world.send(json!({"kind": "apply-staged", "sid": sid})).ok();
    }
    // Each version is kept as it was staged, and again as what the next one replaced.
    let used = kibibytes(&world, &world.state("content"));
    assert!((4000..8000 + 1100).contains(&used), "{used} KiB");
    assert_eq!(entries(&world.path("src")), 1);
}

#[test]
fn layers_go_with_their_dispatch() {
    let world = World::serving(&brief_with_commands());
    world.write(".gitignore", "cache\n");
    let issued = world.send(json!({"kind": "issue-dispatch", "agent": "coder"})).ok();
    command(&world, &text(&issued, "nonce"), &["dd", "if=/dev/zero", "of=cache", "bs=1M", "count=4"]).ok();
    let layers = world.state("layers");
    let has_cache = || !world.run(&["find", layers.to_str().unwrap(), "-name", "cache"]).stdout.is_empty();
    assert!(has_cache() && !world.path("cache").exists());
    world.send(json!({"kind": "end-dispatch", "dispatch_id": issued["dispatch_id"]})).ok();
    wait_until("the layers' removal", || !has_cache());
}

#[test]
fn requests_that_wait_for_a_command_are_bounded() {
    let world = World::serving(&brief_with_commands());
    let nonce = world.dispatch("coder");
    let sent: Vec<_> = (0..1030).map(|_| command(&world, &nonce, &["sleep", "600"])).collect();
    let answered = || sent.iter().filter_map(Sent::poll).collect::<Vec<_>>();
    wait_until("the refusals", || answered().len() >= 6);
    world.stage(&world.dispatch("coder"), "src/a", "not held up").ok();
    let errors: Vec<_> = answered().iter().map(|answer| text(answer, "error")).collect();
    assert!(errors.len() == 6 && errors.iter().all(|error| error.contains("too many requests")), "{errors:?}");
}

#[test]
#[ignore = "full size"]
fn answers_that_nobody_reads_do_not_fill_the_disk() {
    let world = World::usual();
    let sid = text(&world.stage(&world.dispatch("coder"), "src/a", &"a".repeat(1 << 17)).ok(), "sid");
    let sent: Vec<_> = (0..270).map(|_| world.send(json!({"kind": "show-staged", "sid": sid}))).collect();
    sent.iter().for_each(|sent| wait_until("an answer", || !sent.file.exists()));
    wait_until("the oldest answers' removal", || kibibytes(&world, &world.path(".agentteams-status")) < 515 << 10);
    sent[269].ok();
}
