//! Paths that have led other tools to write in the wrong place.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::*;

fn create(world: &World, nonce: &str, path: &str) -> Sent {
    let artifact = json!({"kind": "change-proposal", "dispatch": nonce, "path": path, "base_sha256": "absent", "content": "x", "rationale": "r"});
    world.send_as("coder", json!({"kind": "stage-proposal", "artifact": artifact}))
}

#[test]
fn a_path_that_is_out_of_bounds_or_no_file_is_refused() {
    let world = World::usual();
    world.write("src/file", "");
    world.write("src/directory/a", "");
    world.run(&["mkfifo", "src/fifo"]).ok();
    let (nonce, outside) = (world.dispatch("coder"), world.outside("x"));
    for (path, cause) in [
        ("src2/a", "outside coder's write_scopes"),
        ("SRC/a", "outside coder's write_scopes"),
        ("src/../a", "`..`"),
        (outside.to_str().unwrap(), "outside the project"),
        ("src/.git/config", "control plane"),
        (".CLAUDE/x", "control plane"),
        ("brief.json", "control plane"),
        ("src/directory", "is a directory"),
        ("src/directory/", "names a directory"),
        ("src/file/a", "not a directory"),
        ("src/fifo", "not a regular file"),
        ("src/a\0b", "NUL"),
        (&format!("src/{}", "n".repeat(300)), "255 bytes"),
        ("", "names no file"),
    ] {
        create(&world, &nonce, path).refused(cause);
    }
    create(&world, &nonce, "src/a").ok();
    assert_eq!((world.staged().len(), world.rows("stage-proposal-refused").len()), (1, 14));
}

#[test]
fn every_spelling_and_every_legal_name_is_written() {
    let world = World::usual();
    let (nonce, longest) = (world.dispatch("coder"), format!("src/{}", "n".repeat(255)));
    let absolute = world.path("src/c");
    for (spelling, path) in [
        ("./src/a", "src/a"),
        ("src//b", "src/b"),
        (absolute.to_str().unwrap(), "src/c"),
        (&longest, &longest),
        ("src/a b/é ∅.txt", "src/a b/é ∅.txt"),
    ] {
        let staged = create(&world, &nonce, spelling).ok();
        assert_eq!(staged["path"], path);
        world.ctl(&["staged", "approve", &text(&staged, "sid")]).ok();
        assert_eq!(world.read(path), "x");
    }
}

#[test]
fn no_write_follows_a_link() {
    let world = World::usual();
    world.write("src/real/a", "");
    fs::create_dir(world.outside("elsewhere")).unwrap();
    symlink(world.outside("elsewhere/new"), world.path("src/dangling")).unwrap();
    symlink(world.outside("elsewhere"), world.path("src/out")).unwrap();
    symlink("real", world.path("src/alias")).unwrap();
    let nonce = world.dispatch("coder");
    create(&world, &nonce, "src/dangling").refused("link");
    create(&world, &nonce, "src/out/new").refused("link");
    create(&world, &nonce, "src/alias/new").refused("use the real path src/real/new");

    let staged = create(&world, &nonce, "src/later/new").ok();
    symlink(world.outside("elsewhere"), world.path("src/later")).unwrap();
    world.ctl(&["staged", "approve", &text(&staged, "sid")]).refused("link");
    assert_eq!(fs::read_dir(world.outside("elsewhere")).unwrap().count(), 0);
}

#[test]
fn the_other_name_of_a_hard_link_keeps_its_content() {
    let world = World::usual();
    world.write("src/a", "shared");
    fs::hard_link(world.path("src/a"), world.outside("other")).unwrap();
    world.apply(&world.dispatch("producer"), "src/a", "changed").ok();
    assert_eq!((world.read("src/a"), world.read(world.outside("other"))), ("changed".into(), "shared".into()));
}
