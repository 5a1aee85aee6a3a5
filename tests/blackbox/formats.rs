//! What earlier versions wrote must open whole.

use serde_json::json;

use crate::support::{World, assert_has, text, with_own_mounts};

/// The project's path is part of its id and of its grant, so the files go back to the paths that they were written at.
fn restore(fixture: &str) -> World {
    let mut world = World::new();
    let script = r#"cd "$0" && mount -t tmpfs tmpfs /mnt && mkdir -p /mnt/home/.config /mnt/home/.local/state &&
        cp -r config /mnt/home/.config/agentteams && cp -r state /mnt/home/.local/state/agentteams &&
        cp -r project /mnt && chmod -R u+w,go= /mnt"#;
    world.run(&["sh", "-c", script, &format!("{}/tests/fixtures/{fixture}", env!("CARGO_MANIFEST_DIR"))]).ok();
    (world.home, world.root) = ("/mnt/home".into(), "/mnt/project".into());
    world.env.push(("HOME".into(), world.home.clone().into()));
    world
}

#[test]
fn format_1_verifies_lists_shows_and_undoes() {
    with_own_mounts(|| {
        let mut world = restore("format-1");
        let written = world.read(world.state("proposal-ledger.jsonl"));
        world.start();
        world.ctl(&["verify"]).ok();
        assert_has(world.ctl(&["status", "--json"]).ok(), r#""state": "serving""#);
        let log = world.ctl(&["log"]).ok();
        for part in ["src/applied.txt", "apply-direct", "not needed", "outside.txt", "run-request", "issue-grant"] {
            assert_has(&log, part);
        }
        let grants = world.ctl(&["grants", "--json"]).stdout;
        for part in ["scribe", "expired"] {
            assert_has(&grants, part);
        }

        assert_eq!(world.staged(), [] as [serde_json::Value; 0]);
        let staged = world.rows("stage-proposal");
        for (row, name) in staged.iter().zip(["approved", "rejected", "waiting"]) {
            assert_eq!(world.ctl(&["staged", "show", &text(row, "sid"), "--content"]).ok(), format!("after: {name}\n"));
        }
        let expired = &world.rows("expire-staged")[0];
        assert_eq!((staged.len(), &expired["sid"]), (3, &staged[2]["sid"]));

        // An upgrade ends with this, to pin the new server.
        world.ctl(&["init", "--yes"]).ok();
        world.ctl(&["dispatch", "coder", "--from", &text(expired, "dispatch_id")]).ok();
        world.ctl(&["staged", "approve", &text(&world.staged()[0], "sid")]).ok();
        assert_eq!(world.read("src/waiting.txt"), "after: waiting\n");

        for action in ["apply-proposal", "apply-staged", "apply-direct"] {
            world.send(json!({"kind": "undo", "dispatch_id": world.rows(action)[0]["dispatch_id"]})).ok();
        }
        for name in ["applied", "deleted", "approved", "undone"] {
            assert_eq!(world.read(format!("src/{name}.txt")), format!("before: {name}\n"));
        }
        assert!(!world.path("src/new").exists() && !world.path("NOTES.md").exists());
        world.ctl(&["verify"]).ok();
        assert!(world.read(world.state("proposal-ledger.jsonl")).starts_with(&written));
    });
}
