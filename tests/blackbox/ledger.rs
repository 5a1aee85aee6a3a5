//! Tampering, repair, and taking over an existing ledger.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

const ROWS: &str = "proposal-ledger.jsonl";
const HEAD: &str = "proposal-ledger.head";
const EXAMPLE: &str = include_str!("../vectors/ledger/proposal-ledger.jsonl");

fn with_example_ledger(rows: &str) -> World {
    let world = World::new();
    world.write("brief.json", World::usual_brief().to_string());
    world.write(".agentteams/proposal-ledger.jsonl", rows);
    world.write(".agentteams/proposal-ledger.head", include_str!("../vectors/ledger/proposal-ledger.head"));
    world.write(".agentteams/staged/waiting.json", "{}");
    world.write(world.config("keys/proposal-ledger.key"), include_str!("../vectors/ledger/example-key.txt"));
    fs::set_permissions(world.config("keys"), Permissions::from_mode(0o700)).unwrap();
    fs::set_permissions(world.config("keys/proposal-ledger.key"), Permissions::from_mode(0o600)).unwrap();
    world
}

#[test]
fn an_existing_ledger_is_verified_and_continued() {
    let mut world = with_example_ledger(EXAMPLE);
    assert_has(world.ctl(&["init", "--yes"]).ok(), "staged/waiting.json");
    assert_has(world.ctl(&["verify"]).ok(), "26 rows");
    world.start();
    world.apply(&world.dispatch("producer"), "src/a", "a").ok();
    world.ctl(&["verify"]).ok();
    assert_has(world.ctl(&["log"]).ok(), "src/café.py");
    assert_eq!((world.staged().len(), world.read(".agentteams/proposal-ledger.jsonl").as_str()), (0, EXAMPLE));
    assert!(world.read(world.state(ROWS)).strip_prefix(EXAMPLE).unwrap().contains("apply-proposal"));
}

#[test]
fn an_altered_ledger_is_not_adopted() {
    let world = with_example_ledger(&EXAMPLE.replace("src/d.txt", "src/e.txt"));
    world.ctl(&["init", "--yes"]).refused("row 10 was altered");
    assert!(!world.state(ROWS).exists());
}

#[test]
fn damage_up_to_the_head_is_reported_and_never_signed_over() {
    let damages: [fn(&World); 5] = [
        |world| {
            world.write(
                world.state(ROWS),
                world.read(world.state(ROWS)).split_inclusive('\n').take(2).collect::<String>(),
            )
        },
        |world| world.write(world.state(ROWS), world.read(world.state(ROWS)).replace("src/a", "src/b")),
        |world| fs::remove_file(world.state(ROWS)).unwrap(),
        |world| fs::remove_file(world.state(HEAD)).unwrap(),
        |world| [ROWS, HEAD].iter().for_each(|name| fs::remove_file(world.state(name)).unwrap()),
    ];
    for damage in damages {
        let mut world = World::usual();
        let nonce = world.dispatch("producer");
        world.apply(&nonce, "src/a", "a").ok();
        // Older kernels stamp files from a clock that ticks only this often.
        std::thread::sleep(std::time::Duration::from_millis(11));
        damage(&world);
        let files = |world: &World| [ROWS, HEAD].map(|name| fs::read(world.state(name)).ok());
        let damaged = files(&world);
        for _ in ["while running", "after a restart"] {
            world.apply(&nonce, "src/c", "c").refused("agentteams-ctl recover");
            world.ctl(&["verify"]).refused("damaged");
            world.ctl(&["init", "--yes"]).refused("damaged");
            assert_has(world.ctl(&["status"]).ok(), "paused");
            world.stop();
            world.ctl(&["verify"]).refused("damaged");
            world.start();
        }
        assert_eq!((files(&world), world.path("src/c").exists()), (damaged, false));
    }
}

#[test]
fn an_older_copy_of_both_files_is_noticed_and_recovered_from() {
    let world = World::usual();
    let nonce = world.dispatch("producer");
    let older = [ROWS, HEAD].map(|name| (name, world.read(world.state(name))));
    world.apply(&nonce, "src/a", "a").ok();
    older.iter().for_each(|(name, content)| world.write(world.state(name), content));
    world.ctl(&["dispatch", "producer"]).refused("which this runner wrote, is gone");
    let evidence = text(&world.ctl(&["recover", "--yes", "--json"]).json(), "evidence");
    assert_eq!(world.read(format!("{evidence}/{ROWS}")), older[0].1);
    world.apply(&nonce, "src/b", "b").refused("unknown");
    world.apply(&world.dispatch("producer"), "src/b", "b").ok();
    world.ctl(&["verify"]).ok();
    world.ctl(&["recover", "--yes"]).refused("not damaged");
}

#[test]
fn a_torn_last_line_is_set_aside() {
    let mut world = World::usual();
    let nonce = world.dispatch("producer");
    world.kill();
    let (whole, torn) = (world.read(world.state(ROWS)), r#"{"action": "apply-prop"#);
    world.write(world.state(ROWS), whole.clone() + torn);
    world.start();
    world.apply(&nonce, "src/a", "a").ok();
    world.ctl(&["verify"]).ok();
    assert!(world.read(world.state(ROWS)).starts_with(&whole));
    let reason = text(&world.rows("repair")[0], "reason");
    assert_eq!(world.read(world.state(reason.rsplit(' ').next().unwrap())), torn);
}

#[test]
fn a_served_request_that_is_still_queued_is_answered_and_not_served_again() {
    let mut world = World::usual();
    let nonce = world.dispatch("coder");
    world.stop();
    let sent = world.stage(&nonce, "src/a", "a");
    let request = fs::read(&sent.file).unwrap();
    world.start();
    let first = sent.ok();
    wait_until("the result to go", || sent.poll().is_none());
    world.kill();
    fs::write(&sent.file, request).unwrap();
    world.start();
    assert_eq!((sent.ok(), world.rows("stage-proposal").len()), (first, 1));
}
