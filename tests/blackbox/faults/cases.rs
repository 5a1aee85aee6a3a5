//! Faults at one exact step, with a real signal where the sweep only models one.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::json;

use super::disk::Loss;
use super::sweep::exhaustive_depth;
use super::trace::{Call, Traced, is_available};
use super::trial::Trial;
use super::{SET, approving_a_set, world};
use crate::support::{Sent, World, text, wait_until};

/// A world whose runner was killed in an apply, on entering its `ordinal`-th `call`.
fn killed_at(call: &str, ordinal: usize) -> (World, Sent) {
    let mut world = world();
    let nonce = world.dispatch("producer");
    world.stop();
    let sent = world.apply(&nonce, "src/changed", "new");
    let mut traced = Traced::start(&world, &[format!("{call}:signal=KILL:when={ordinal}")]);
    wait_until("the kill", || traced.has_ended());
    assert_eq!((world.rows("write-start").len(), world.rows("apply-proposal").len()), (1, 0));
    (world, sent)
}

/// The control for the sweeps: strace leaves out one sync, and tells the runner that it succeeded.
#[test]
fn a_sync_that_is_left_out_is_caught() {
    if !is_available() {
        return;
    }
    let mut trial = approving_a_set();
    let steps = trial.trace(&trial.start.clone(), &[]).unwrap();
    let caught = |trial: &mut Trial, injections: &[String]| {
        let (_, end) = trial.trace(&trial.start.clone(), injections).unwrap().pop().unwrap();
        catch_unwind(AssertUnwindSafe(|| trial.check(&trial.cut_power(&end, Loss::Everything)))).is_err()
    };
    assert!(!caught(&mut trial, &[]));
    for ending in [".jsonl", "-0.part", "src/lib"] {
        let is_its_sync = |it: &&Call| it.name.ends_with("sync") && it.path.to_str().unwrap().ends_with(ending);
        let Call { name, ordinal, .. } = steps.iter().map(|(call, _)| call).find(is_its_sync).unwrap();
        assert!(caught(&mut trial, &[format!("{name}:retval=0:when={ordinal}")]), "{ending}");
    }
}

#[test]
fn a_kill_between_the_row_and_the_write_is_taken_back_and_served_again() {
    if !is_available() {
        return;
    }
    let (mut world, sent) = killed_at("renameat2", 2);
    assert_ne!(world.read("src/changed"), "new");
    world.start();
    assert_eq!(sent.ok()["written"], true);
    assert_eq!(world.read("src/changed"), "new");
    assert_eq!(["write-abort", "apply-proposal"].map(|action| world.rows(action).len()), [1, 1]);
}

#[test]
fn a_kill_between_the_write_and_its_outcome_is_finished() {
    if !is_available() {
        return;
    }
    // After those of the content's folder and file, and of the new file.
    let (mut world, sent) = killed_at("fsync", 5);
    assert_eq!(world.read("src/changed"), "new");
    world.start();
    assert_eq!(sent.ok()["written"], true);
    assert_eq!(["write-start", "apply-proposal"].map(|action| world.rows(action).len()), [1, 1]);
}

#[test]
fn an_edit_between_a_crash_and_the_restart_survives() {
    if !is_available() {
        return;
    }
    let mut trial = approving_a_set();
    let steps = trial.trace(&trial.start.clone(), &[]).unwrap();
    let cases = steps.iter().flat_map(|(_, moment)| SET.map(|path| (moment, path)));
    for (moment, path) in cases.step_by(if exhaustive_depth() > 1 { 1 } else { 13 }) {
        trial.check_with_edit(moment, path);
    }
}

#[test]
fn an_edit_in_the_instant_before_the_exchange_survives() {
    if !is_available() {
        return;
    }
    for killed in [false, true] {
        let mut world = world();
        let nonce = world.dispatch("producer");
        world.stop();
        let sent = world.apply(&nonce, "src/changed", "new");
        // The runner has made its last check and is held up. It may then die before it can put the edit back.
        let traced = Traced::start(&world, &["renameat2:delay_enter=300ms:when=2+".into()]);
        wait_until("the exchange", || traced.output().any(|calls| calls.contains("RENAME_EXCHANGE")));
        world.write("src/saved", "the operator's");
        fs::rename(world.path("src/saved"), world.path("src/changed")).unwrap();
        if killed {
            wait_until("the exchange to end", || traced.output().any(|calls| calls.contains("RENAME_EXCHANGE) = 0")));
            drop(traced);
            world.start();
        }
        let landed = sent.answer()["ok"] == true;
        assert_eq!(world.read("src/changed"), "the operator's");
        assert_eq!(world.rows("apply-proposal").len(), usize::from(landed));
        assert_eq!(fs::read_dir(world.path("src")).unwrap().count(), 4);
    }
}

#[test]
fn a_torn_last_line_is_set_aside_and_both_neighbours_stay() {
    let mut world = world();
    let (nonce, ledger) = (world.dispatch("producer"), world.state("proposal-ledger.jsonl"));
    world.kill();
    let whole = world.read(&ledger);
    world.write(&ledger, format!("{whole}{{\"action\": \"apply-pro"));
    world.start();
    world.apply(&nonce, "src/new", "new").ok();
    assert!(world.read(&ledger).starts_with(&whole));
    let reason = text(&world.rows("repair")[0], "reason");
    assert_eq!(world.read(world.state(reason.rsplit(' ').next().unwrap())), "{\"action\": \"apply-pro");
    assert_eq!(world.send(json!({"kind": "verify-ledger"})).ok()["problems"], json!([]));
}
