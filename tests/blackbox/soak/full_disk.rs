//! File systems that are really full: small tmpfs mounts in a namespace of the test's own.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{assert_rows_explain_files, assert_sound};
use crate::support::{World, assert_has, text, wait_until, with_own_mounts};

const PAGE: u64 = 4096;

struct Small(PathBuf);

impl Small {
    fn mount(world: &World, path: PathBuf, options: &str) -> Self {
        fs::create_dir_all(&path).unwrap();
        world
            .run(&["mount", "-t", "tmpfs", "-o", &format!("mode=700,{options}"), "tmpfs", path.to_str().unwrap()])
            .ok();
        Self(path)
    }

    /// Takes all the space but `pages`.
    fn fill(&self, pages: u64) {
        let mut filler = File::create(self.0.join("filler")).unwrap();
        while filler.write_all(&[1; 1 << 16]).is_ok() {}
        filler.set_len(filler.metadata().unwrap().len() - pages * PAGE).unwrap();
    }

    fn free(&self) {
        fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for Small {
    fn drop(&mut self) {
        rustix::mount::unmount(&self.0, rustix::mount::UnmountFlags::DETACH).unwrap();
    }
}

/// Approves a set of three files again and again, with more room each time. Until it fits, nothing may be left of it.
fn approve_in_growing_room(options: &str, leave: impl Fn(&Small, u64)) {
    let world = World::usual();
    let (source, nonce) = (Small::mount(&world, world.path("src"), options), world.dispatch("coder"));
    world.write("src/old", "old");
    let sids = ["src/old", "src/new/a", "src/new/b"]
        .map(|path| text(&world.stage(&nonce, path, &"x".repeat(5000)).ok(), "sid"));
    let listing = || world.run(&["find", "src", "-not", "-name", "filler*"]).ok();
    let before = listing();
    let fits = |room: &u64| {
        leave(&source, *room);
        let answer = world.send(json!({"kind": "apply-set", "names": sids})).answer();
        let Some(error) = answer["error"].as_str() else { return true };
        assert_has(error, "No space left");
        assert_eq!((listing(), world.read("src/old")), (before.clone(), "old".into()));
        false
    };
    assert!((0..20).find(fits).unwrap() > 2);
    assert_eq!(world.rows("apply-staged").len(), 3);
    assert_sound(&world);
}

#[test]
fn a_set_that_does_not_fit_leaves_nothing() {
    with_own_mounts(|| approve_in_growing_room("size=2m", Small::fill));
}

#[test]
fn a_set_that_gets_no_inodes_leaves_nothing() {
    with_own_mounts(|| {
        approve_in_growing_room("nr_inodes=32", |source, inodes| {
            let filler = |number: u64| source.0.join(format!("filler{number}"));
            (0..).find(|number| File::create(filler(*number)).is_err());
            (0..inodes).try_for_each(|number| fs::remove_file(filler(number))).unwrap();
        });
    });
}

#[test]
fn a_full_ledger_disk_refuses_with_the_cause_and_serves_again_once_there_is_room() {
    with_own_mounts(|| {
        let mut world = World::new();
        let state = Small::mount(&world, world.home.join(".local"), "size=256m");
        world.enrol(&World::usual_brief());
        world.start();
        let (coder, producer) = (world.dispatch("coder"), world.dispatch("producer"));
        let sid = text(&world.stage(&coder, "src/staged", "staged").ok(), "sid");
        state.fill(0);
        let (reason, rows) = ("x".repeat(3 * PAGE as usize), world.rows("stage-proposal"));
        world.send(json!({"kind": "reject-staged", "sid": sid, "reason": reason})).refused("No space left");
        assert_has(world.apply(&producer, "src/a", "a").answer()["error"].to_string().to_lowercase(), "space");
        world.kill();
        world.start();
        assert_eq!(world.stage(&coder, "src/b", "b").answer()["ok"], false);
        assert!(!world.path("src").exists());
        state.free();
        wait_until("the runner to serve again", || world.apply(&producer, "src/a", "a").answer()["ok"] == true);
        world.send(json!({"kind": "apply-staged", "sid": sid})).ok();
        assert_eq!((world.read("src/staged"), world.rows("stage-proposal")), ("staged".into(), rows));
        assert_eq!(world.rows("reject-staged"), [] as [Value; 0]);
        assert_sound(&world);
    });
}

#[test]
fn an_answer_that_does_not_fit_comes_once_there_is_room() {
    with_own_mounts(|| {
        let mut world = World::new();
        let results = Small::mount(&world, world.path(".agentteams-status"), "size=1m");
        world.enrol(&World::usual_brief());
        world.start();
        let nonce = world.dispatch("producer");
        let is_empty = |folder: &Path| fs::read_dir(folder).unwrap().next().is_none();
        wait_until("the last answer to be cleared", || is_empty(&results.0.join("results")));
        // Answers on the other channel have room. Once one has come, the runner is done with what it did before.
        let catch_up = || world.stage(&nonce, "src/b", "b").refused("nonce");
        catch_up();
        results.fill(0);
        let sent = world.apply(&nonce, "src/a", "a");
        wait_until("the write", || !world.rows("apply-proposal").is_empty());
        catch_up();
        assert_eq!(sent.poll(), None);
        results.free();
        assert_eq!(sent.ok()["written"], true);
        assert_rows_explain_files(&world, &world.rows("apply-proposal"));
    });
}
