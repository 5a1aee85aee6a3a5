//! What happens around a running runner: `git clean`, a folder that goes, a bus restart, a clock that jumps.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::{assert_rows_explain_files, assert_sound};
use crate::support::{World, binary, skip, text, under_user_manager, wait_until};

fn wait_for_service(world: &World) {
    wait_until("the project to be served", || {
        world.ctl(&["status", "--json"]).json()["projects"][0]["state"] == "serving"
    });
}

fn approve(world: &World, sid: &str) {
    world.ctl(&["staged", "approve", sid]).ok();
    assert_eq!(world.read("src/staged"), "staged");
    assert_sound(world);
}

fn stage(world: &World) -> String {
    text(&world.stage(&world.dispatch("coder"), "src/staged", "staged").ok(), "sid")
}

#[test]
fn git_clean_under_load_loses_no_staged_change_and_no_answered_write() {
    let world = World::usual();
    world.git(&["init", "-q"]);
    world.git(&["add", "brief.json"]);
    let (sid, nonce) = (stage(&world), world.dispatch("producer"));
    let write = |turn: usize| {
        let (content, artifact) = (turn.to_string(), |content| world.proposal(&nonce, "src/a", Some(content)));
        let landed = world.ctl_with(&["apply", "-"], artifact(&content).to_string().as_bytes()).code == 0;
        assert!(!landed || world.read("src/a") == content);
        landed
    };
    for round in 0..3 {
        std::thread::scope(|scope| {
            scope.spawn(|| (0..10).for_each(|turn| _ = write(100 * round + turn)));
            wait_until("a write", || world.rows("apply-proposal").len() > 3 * round);
            // It fails if a file appears in a folder that it is removing.
            wait_until("git clean", || world.run(&["git", "clean", "-fdx", "-e", "/src"]).code == 0);
        });
        wait_for_service(&world);
        assert!((50..54).all(|turn| write(100 * round + turn)));
    }
    assert!(world.path(".agentteams/bin/agentteams-mcp").exists());
    assert_rows_explain_files(&world, &world.rows("apply-proposal"));
    approve(&world, &sid);
}

#[test]
fn a_project_that_is_moved_or_deleted_waits_and_is_served_when_it_is_back() {
    let mut world = World::usual();
    let (sid, nonce, away) = (stage(&world), world.dispatch("producer"), world.outside("away"));
    let wait_for_pause = |world: &World, pauses: usize| {
        wait_until("the pause", || world.runner_log().matches("was moved or deleted").count() > pauses);
        assert!(!world.root.exists());
    };
    fs::rename(&world.root, &away).unwrap();
    wait_for_pause(&world, 0);
    fs::rename(&away, &world.root).unwrap();
    wait_for_service(&world);
    world.apply(&nonce, "src/a", "a").ok();

    let (brief, pauses) = (world.read("brief.json"), world.runner_log().matches("was moved or deleted").count());
    wait_until("the removal", || fs::remove_dir_all(&world.root).is_ok());
    wait_for_pause(&world, pauses);
    world.write("brief.json", brief);
    wait_for_service(&world);
    approve(&world, &sid);
    world.stop();
}

#[test]
fn the_runner_outlasts_a_restart_of_the_bus() {
    under_user_manager(|| {
        let world = World::in_session();
        world.enrol(&World::usual_brief());
        world.start_service();
        let process = || world.run(&["systemctl", "--user", "show", "-p", "MainPID", "agentteams-runner"]).ok();
        let (sid, before) = (stage(&world), process());
        world.run(&["systemctl", "--user", "restart", "dbus.service"]).ok();
        world.apply(&world.dispatch("producer"), "src/a", "a").ok();
        wait_until("the runner on the new bus", || world.ctl(&["status", "--json"]).json()["bus"] == true);
        assert_eq!(process(), before);
        approve(&world, &sid);
    });
}

#[test]
fn a_clock_that_jumps_stops_nothing_and_destroys_nothing() {
    let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    if !Path::new(&library).exists() {
        return skip("libfaketime is not installed");
    }
    let mut world = World::new();
    let (clock, mut runner) = (world.outside("clock"), world.command(binary("agentteams-runner")));
    let jump = |offset: &str| {
        fs::write(clock.with_extension("new"), offset)
            .and_then(|()| fs::rename(clock.with_extension("new"), &clock))
            .unwrap();
    };
    jump("+0");
    runner.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", &clock);
    runner.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    world.enrol(&World::usual_brief());
    world.write("src/a", "first");
    world.start_as(runner);
    let dispatch = |request| world.send(request).ok();
    let [coder, producer] =
        ["coder", "producer"].map(|agent| dispatch(json!({"kind": "issue-dispatch", "agent": agent})));
    world.stage(&text(&coder, "nonce"), "src/staged", "staged").ok();

    jump("-400d");
    let row = world.apply(&text(&producer, "nonce"), "src/a", "second").ok()["row"].take();
    let year = |row: &serde_json::Value| text(row, "time")[..4].to_owned();
    assert!(year(&world.rows("apply-proposal")[0]) < year(&world.rows("stage-proposal")[0]));

    jump("+400d");
    world.apply(&text(&producer, "nonce"), "src/b", "b").refused("expired");
    assert_eq!(world.rows("expire-staged").len(), 1);

    jump("+0");
    world.send(json!({"kind": "undo", "rows": [row]})).ok();
    assert_eq!(world.read("src/a"), "first");
    dispatch(json!({"kind": "issue-dispatch", "agent": "coder", "from": coder["dispatch_id"]}));
    wait_for_service(&world);
    approve(&world, &text(&world.staged()[0], "sid"));
}
